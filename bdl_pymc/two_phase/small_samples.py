"""How far an interval must widen, when few cases or clusters bear on its estimand.

The bootstrap takes the spread of the influences as known, and that spread is too small by what was
fitted. With b the square of how much each unit's outcome counts in the answer, over its propensity,
the units are worth

    m = sum(b)^2 / sum(b^2)

equal ones. For a mean that is Kish's number of tested cases in the group, and for the coefficient
of a rare level it is about the number that have that level. The variance is scaled by m / (m - 1),
and the draws get the tails of Student's t on m - 1 degrees of freedom. A survey's clusters are
counted in the same way, and each of its strata takes one degree.

Shapes: N cases in G clusters, n rows, and S draws.

References
----------
Bell and McCaffrey (2002), "Bias reduction in standard errors for linear regression with
multi-stage samples", Survey Methodology 28.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import chdtri

from bdl_pymc.constants import POOLED_CASES
from bdl_pymc.questions.question import Estimand
from bdl_pymc.questions.regressions import Coefficient
from bdl_pymc.two_phase.equations.regressions import bearing_on, classical_variance
from bdl_pymc.two_phase.equations.rows import Rows

_RAREST_SCALE = 0.005  # the tails beyond would leave the draws without a usable mean


class Widening(NamedTuple):
    variance: float = 1.0  # the factor on it
    freedom: float = np.inf

    def factors(self, levels: np.ndarray) -> np.ndarray | float:
        """What multiplies each draw's deviation, given uniform numbers (S,)."""
        if self.freedom == np.inf:
            return np.sqrt(self.variance)
        chi_squares = chdtri(self.freedom, 1 - np.maximum(levels, _RAREST_SCALE))
        return np.sqrt(self.variance * self.freedom / chi_squares)


def widening(estimand: Estimand, rows: Rows, is_exact_for_cases: bool = False) -> Widening:
    """A share's draws are exact however few its cases, so only its clusters need be counted."""
    shown = _shown(estimand, rows)
    if not shown.any():  # as for a hidden variable, whose uncertainty is all in the net's draws
        return Widening()
    squares, parameters = shown * rows.holds(estimand.interventions), 1
    if isinstance(estimand, Coefficient):
        squares = shown * bearing_on(estimand, rows, shown) ** 2
        parameters = len(estimand.regression.labels())
    by_case = rows.by_case(squares).sum(axis=1)
    if _is_weighted(estimand, rows):
        by_case *= rows.completion.weighting.inverse_propensities
    if not by_case.any():
        return Widening()
    by_design = _by_design(by_case, rows)
    if is_exact_for_cases:
        return by_design

    cases = min(_worth(by_case), shown.sum())
    spare = max(shown.sum() - parameters, 1)
    # Under AIPW the residuals are the outcome model's, which one case cannot shrink to nothing.
    fewest = 2 if rows.is_augmented or parameters == 1 else 1 + 1 / shown.sum()
    variance = max(1 / (1 - 1 / max(cases, fewest)), shown.sum() / spare)
    freedom = max(min(cases - 1, spare), 1)
    return Widening(max(variance, by_design.variance), min(freedom, by_design.freedom))


def pooled_variance(estimand: Estimand, rows: Rows, robust: float, freedom: float) -> float:
    """What to add to the `robust` variance of a linear coefficient on which few cases bear."""
    if not isinstance(estimand, Coefficient) or estimand.regression.family != "linear":
        return 0.0
    excess = max(classical_variance(estimand, rows) - robust, 0)
    return excess * (POOLED_CASES / (POOLED_CASES + freedom)) ** 2


def _is_weighted(estimand: Estimand, rows: Rows) -> bool:
    """Whether it rests on the tested cases. If it is only adjusted for their results, all count."""
    return bool(set(estimand.focus) & set(rows.completion.scope.variables))


def _shown(estimand: Estimand, rows: Rows) -> np.ndarray:
    """Each row's share (n,) of its case; or 0, if that does not show what the estimand is about."""
    completion = rows.completion
    cohort = completion.model.cohort
    is_shown = np.ones(cohort.size, dtype=bool)
    if _is_weighted(estimand, rows):
        is_shown &= completion.weighting.inverse_propensities > 0
    for name in set(estimand.focus) & set(completion.scope.incomplete):
        is_shown &= ~cohort.gaps_in(name)
    return rows.shares * rows.of_cases(is_shown)


def _by_design(by_case: np.ndarray, rows: Rows) -> Widening:
    cohort = rows.completion.model.cohort
    strata, clusters = cohort.bootstrap.strata, cohort.cases.clusters
    if strata is None:
        return Widening()
    by_cluster = by_case if clusters is None else np.bincount(clusters, by_case)
    worth = max(_worth(by_cluster), 1 + 1 / np.count_nonzero(by_case))
    in_group, in_all = np.bincount(strata, by_cluster > 0), np.bincount(strata)
    freedom = min(np.minimum(in_group, in_all - 1).sum(), worth - 1)
    # The multipliers allow for a mean over all the clusters already.
    variance = (1 - 1 / len(strata)) / (1 - 1 / worth)
    return Widening(max(variance, 1), max(freedom, 1))


def _worth(squares: np.ndarray) -> float:
    shares = squares / squares.sum()
    return float(1 / (shares @ shares))
