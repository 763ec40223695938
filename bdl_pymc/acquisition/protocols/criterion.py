"""The loss that a design leaves, as a function of its Fisher information I.

    L(I) = trace(W M^-1),   M = C^-1 + I

The covariance C is singular, since rows sum to one and tables may be known or tied. So the work is
done in *whitened* coordinates, in which C is the identity: with C = A A', a score s becomes s A.
With W = R'R there,

    L = trace(R N^-1 R'),   N = 1 + A' I A

and a further score s lowers L, to first order, by s' G s = |s A H|^2, where H = N^-1 R'.
Each matrix is a list of blocks, as the forecast's covariance is.

References
----------
Pukelsheim (2006). Optimal Design of Experiments, chapter 11.
"""

from collections.abc import Sequence

import numpy as np
from scipy import linalg

from bdl_pymc.acquisition.planning.forecast import Forecast
from bdl_pymc.acquisition.planning.information import Information

Blocks = list[np.ndarray]


class Criterion:
    def __init__(self, forecast: Forecast) -> None:
        self._forecast = forecast
        self._whiteners: Blocks = []  # A
        self._roots: Blocks = []  # R
        for whitener, weights, slopes in forecast.quadratic_forms():
            weighted = np.sqrt(weights)[:, None] * whitener
            root = np.vstack([weighted[weights > 0], slopes @ whitener])
            self._whiteners.append(whitener)
            self._roots.append(np.linalg.qr(root, mode="r") if len(root) > root.shape[1] else root)
        quadratic = sum(float((root**2).sum()) for root in self._roots)
        self._irreducible = forecast.start - quadratic  # what the quadratic form does not see
        self.start = forecast.start
        self.size = sum(root.shape[1] for root in self._roots)  # of a whitened score
        self.work = sum(root.size for root in self._roots)  # multiplications in one s' G s

    def whitened(self, information: Information) -> Blocks:
        """Its rows (R, E) in whitened coordinates."""
        blocks = [np.zeros((len(information.rows), own.shape[1])) for own in self._whiteners]
        for number, places, rows in self._forecast.by_block(information):
            blocks[number] = rows @ self._whiteners[number][places]
        return blocks

    def evaluate(self, information: Blocks) -> tuple[float, Blocks]:
        """The loss L and its sensitivity H, given the whitened information A' I A."""
        loss, sensitivity = self._irreducible, []
        for root, own in zip(self._roots, information, strict=True):
            factor = linalg.cho_factor(own + np.eye(len(own)), check_finite=False)
            sensitivity.append(linalg.cho_solve(factor, root.T, check_finite=False))
            loss += float(np.vdot(root.T, sensitivity[-1]))
        return loss, sensitivity


def gains(scores: Blocks, sensitivity: Blocks) -> np.ndarray:
    """s' G s (R,) for each of some whitened scores."""
    projections = (own @ h.astype(own.dtype) for own, h in zip(scores, sensitivity, strict=True))
    return np.sum([np.vecdot(own, own) for own in projections], axis=0, dtype=float)


def weighted_sum(matrices: Sequence[Blocks], weights: Sequence[float] | np.ndarray) -> Blocks:
    totals = [np.zeros_like(block) for block in matrices[0]]
    for matrix, weight in zip(matrices, weights, strict=True):
        for total, block in zip(totals, matrix, strict=True):
            total += weight * block
    return totals
