from .calibration import calibrate as calibrate
from .log_prior import add_log_prior as add_log_prior
from .movement import prior_movement as prior_movement
from .opinion import second_opinion as second_opinion
from .pairwise import pairwise_fit as pairwise_fit
from .predictive import add_log_likelihood as add_log_likelihood
from .predictive import add_predictive as add_predictive
