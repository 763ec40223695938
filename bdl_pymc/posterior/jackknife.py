"""Bias and Monte Carlo error of a smooth function of means, from blocks of consecutive draws.

With t the estimate from all draws and t_g the one without block g of G equal blocks,

    corrected = t + (G - 1) (t - mean t_g),      error^2 = (G - 1) var(t_g)

References
----------
Kunsch (1989), "The jackknife and the bootstrap for general stationary observations", Annals of
Statistics 17.
"""

import itertools

import numpy as np

from bdl_pymc.errors import BDLError

BLOCKS = 32  # enough to estimate an error to about 13%, and few enough to stay long


class Blocks:
    """Nearly equal runs of S draws, long enough to be taken as independent of each other."""

    def __init__(self, draws: int, most: int = BLOCKS) -> None:
        if draws < 2:
            raise BDLError("This needs a trace with at least 2 draws.")
        self.edges = np.linspace(0, draws, min(most, draws) + 1).round().astype(int)
        self.sizes = np.diff(self.edges)
        self.slices = [slice(*pair) for pair in itertools.pairwise(self.edges)]

    def __len__(self) -> int:
        return len(self.sizes)

    def means(self, values: np.ndarray) -> np.ndarray:
        """Means (1 + G, X) of values (S, X): over all draws, then without each block."""
        sums = np.stack([values[block].sum(axis=0) for block in self.slices])
        # Adding up the other blocks, unlike subtracting, keeps the digits of a tiny remainder.
        weights = np.vstack([np.ones(len(self)), 1 - np.eye(len(self))])
        return weights @ sums / (weights @ self.sizes)[:, None]

    def correct(self, estimates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The estimate without its 1/S bias, and its error, from values in the order of `means`."""
        whole, parts = estimates[0], estimates[1:]
        kept = 1 - self.sizes / self.sizes.sum()
        corrected = whole + np.tensordot(kept, whole - parts, axes=1)
        return corrected, np.sqrt(len(self) - 1) * parts.std(axis=0)
