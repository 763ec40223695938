"""The constants that change answers, each with its reason.

The others, which only cap work or size a batch, stay beside the code that they limit. The priors of
pooled and regression tables are part of those models, in `network/tables/`.
"""

# Propensities

FOLDS = 5
"""A case's propensity comes from fits to the other folds, so that it cannot have learnt that case.
A variable with fewer results than folds is not corrected for. If its children or a stated prior
speak for it, it rests on the net alone. Otherwise its questions have no answer yet."""

RIDGE_VARIANCES = (0.003, 0.03, 1.0)
"""The prior variances of a standardised coefficient in the candidate ridge regressions. They span
testing that is almost at random to testing by one strong column, and held-out cases choose."""

LEAST_LEAF = 15
"""The fewest cases in a leaf of the candidate tree. A smaller leaf's rate is mostly noise."""

LEAST_PROPENSITY = 0.1
"""A floor on each fitted propensity, as a share of the overall rate. Without one, a single tested
case with odd covariates could be made to stand for thousands."""

LOWEST_TESTED = 10
"""That floor is never above half the rate at which the least likely cases were really tested, taken
up to this many tested ones. A higher one would make an interval narrower than they support."""

CLEAR_ORDER = 3.0
"""Variables are taken to have been bought from the most often seen to the least, unless the other
order explains their gaps better by this many nats, which is a Bayes factor of 20."""

MISSED_TESTS = 12
"""Positivity fails in a group with no result that would have had this many at the overall rate, for
each condition that it takes to describe it. Luck leaves such a group empty with probability
exp(-12), which allows for the many groups that a tree tries."""

SURELY_MISSED = 40
"""An answer with no bounds is refused if such a group is a whole level of some column, and would
have had this many results. Below that, or in a number's tail, it may merely have been unlucky."""

# Estimating equations

JEFFREYS = 0.5
"""The imagined cases for an event and against it. With them a share has the Jeffreys interval, and
seeing no event is no certainty."""

RECALIBRATION_PRIOR = 10.0
"""The imagined cases for which the net is right, in the regression of its errors on the propensity.
They keep a small pilot from bending the outcome model, or from tilting the raked weights far."""

CONFOUNDER_SD = {"intercept": 5.0, "main effect": 2.5, "curve": 0.5, "interaction": 0.1}
"""Prior standard deviations in the outcome regression behind do(), in log odds or in those of the
outcome. The main effects' are wide, since shrinkage would leave confounding."""

CONFOUNDER_KNOTS = (-1.5, -0.75, 0.0, 0.75, 1.5)
"""Where a numeric confounder's curve may bend, as normal scores. A table's regression has only two,
but here a curve that is too stiff would leave confounding."""

MOST_CURVATURE = 2.0
"""AIPW weights may be negative, and so may the information that they give. In each direction it is
held within this factor of the outcome model's own, since beyond that it is noise."""

FEWEST_EVENTS = 5
"""With fewer events, or fewer than it has coefficients, a regression is refused."""

SMALL_STRATUM = 10
"""Cox's model is refused if most events are in strata with fewer tested cases, unless all were
tested and each stratum lies in one cluster. For pairs, the variance would be half of what it is."""

POOLED_CASES = 20
"""A linear coefficient's robust variance may be too small by luck, as when a small group has no
event. If the classical one is larger, the share (this / (this + m))^2 of the excess is added, for m
cases. That is two fifths at 12 cases, and nothing to speak of at 200."""

LEAST_QUANTILE_COVER = 0.95
"""A quantile's interval lies among the values that were seen. It is refused unless the most extreme
of them lies beyond the quantile with this probability, which takes 5 cases for a median, and 29 for
the 90% point."""

CLEAR_DIFFERENCE = 4.0
"""AIPW and plain weighting disagree if they differ by this many standard errors of their
difference, and also by one of AIPW's own. The weights make that error rough, and at 3.3 luck alone
passed it in real tables."""

MUCH_WIDER = 1.5
"""AIPW is seldom any wider than plain weighting. At this factor its outcome model is adding noise,
and the weighted answer is given instead. With under `SMALL_PILOT` cases it takes twice that."""

# Gaps in covariates

IMPUTATIONS = (10, 50)
"""The fewest and the most imputed tables. Between them there is one for each percent of the cases
that have a gap, which keeps their Monte Carlo error near a tenth of a standard error."""

IMPUTATION_SD = 2.5
"""The widest prior standard deviation of a standardised coefficient in an imputation model. The
question's own columns always have it, since shrinkage there would bias the answer."""

DONORS = 10
"""A number's gap takes its residual from one of so many nearest cases. Fewer would use the same
cases too often, and more would blur a residual's shape."""

# Plans

MODEL_DOUBT = 0.05
"""This share of the mean variance of the influence function is added to each case's own. The net
may be wrong about a case, so none gets an inclusion probability near zero."""

FIRST_ROUND_AT_RANDOM = 0.05
"""The least share of a first round's money that is spread evenly. That round rests on a guess of no
effect, so every open case must keep some inclusion probability, however small the budget."""

LEAST_INCLUSION_PROBABILITY = 0.02
"""The least with which a protocol or a grant tests any stratum, so that positivity holds even if
the pilot or the stated rates are wrong."""

SMALL_PILOT = 30
"""With fewer tested cases, the net hardly knows which cases matter, and a plan says to refit."""
