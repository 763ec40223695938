"""Checks of a fitted model, and of the sampler that fitted it."""

from bdl_pymc.posterior.movement import prior_movement
from bdl_pymc.posterior.pairwise import pairwise_fit
from bdl_pymc.posterior.predictive import add_log_likelihood, add_predictive
from bdl_pymc.study.calibration import calibrate

__all__ = ["add_log_likelihood", "add_predictive", "calibrate", "pairwise_fit", "prior_movement"]
