"""Generalised raking: positive weights for the tested cases that do what AIPW does.

AIPW's counts may be negative, which a risk set cannot bear. So an equation is first solved under
the outcome model, which gives each row an influence h. The tested cases' weights w are then tilted,

    w -> 1 + (w - 1) exp(lambda h)

until their sum of h is AIPW's, and the equation is solved again with those weights. The answer is
consistent if the propensities are right, and as precise as AIPW's if the outcome model is too. A
case that was certain to be tested stands only for itself, and keeps its weight.

Shapes: n rows, P coefficients, and Q of the different influences, with a constant.

References
----------
Deville and Sarndal (1992), "Calibration estimators in survey sampling", JASA 87.
Breslow, Lumley, Ballantyne, Chambless and Kulich (2009), "Improved Horvitz-Thompson estimation of
model parameters from two-phase stratified samples", Statistics in Biosciences 1.
"""

import numpy as np

from bdl_pymc.constants import RECALIBRATION_PRIOR
from bdl_pymc.two_phase.equations.rows import RakedInfluence, Rows

_NEWTON_STEPS = 50
_IDLE = 1e-10  # of the largest variance; such an influence is the same in all the tested


class Raking:
    """The `weights` (n,) that match AIPW's sums of some `influences` (n, P)."""

    def __init__(self, rows: Rows, influences: np.ndarray) -> None:
        self._rows = rows
        own = np.minimum(rows.expected, rows.weighted)
        others = rows.weighted - own  # the untested cases for which a row stands
        self._is_tilted = others > 0
        self._scores = _standardised(influences, others)
        # As if a few more cases had been tested, which makes any sums reachable.
        one_case = others @ others / (others.sum() or 1)
        self._prior = RECALIBRATION_PRIOR * (one_case or 1) * np.eye(self._scores.shape[1])

        scores, start = self._scores[self._is_tilted], others[self._is_tilted]
        target = (rows.counts - own) @ self._scores
        tilt = np.zeros(len(target))
        for _ in range(_NEWTON_STEPS):
            self._tilted = start * np.exp(scores @ tilt)
            self._curvature = scores.T * self._tilted @ scores + self._prior
            shortfall = target - self._tilted @ scores - self._prior @ tilt
            step = np.linalg.solve(self._curvature, shortfall)
            largest_change = np.abs(scores @ step).max(initial=0)
            if largest_change < 1e-6:
                break
            tilt += step / max(largest_change, 1)
        self.weights = own
        self.weights[self._is_tilted] += self._tilted

    def split(self, influence: np.ndarray) -> RakedInfluence:
        """What the raking explains of the weighted estimate's influence (n,), and the rest."""
        influence = np.where(self.weights > 0, influence, 0)
        products = (self._tilted * influence[self._is_tilted]) @ self._scores[self._is_tilted]
        explained = self._scores @ np.linalg.solve(self._curvature, products)
        residual = self.weights * (influence - explained)
        leftover = self._rows.counts @ explained + residual.sum()
        return RakedInfluence(explained - leftover / self._rows.counts.sum(), residual)


def _standardised(influences: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """A constant, and uncorrelated combinations (n, Q) with a variance of one."""
    shares = weights / (weights.sum() or 1)
    centred = influences - shares @ influences
    spreads = np.sqrt(shares @ centred**2)
    centred = centred / np.where(spreads > 0, spreads, np.inf)
    variances, directions = np.linalg.eigh(centred.T * shares @ centred)
    is_kept = variances > _IDLE * variances.max()
    combinations = centred @ (directions[:, is_kept] / np.sqrt(variances[is_kept]))
    return np.column_stack([np.ones(len(weights)), combinations])
