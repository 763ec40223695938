"""Imputation, a block of cells at a time, for cases too wide to impute at once."""

import numpy as np

from bdl_pymc.errors import BDLError
from bdl_pymc.posterior.dependence import with_ancestors
from bdl_pymc.propagation.inference import impute
from bdl_pymc.propagation.layout import MISSING, Layout
from bdl_pymc.propagation.program import WANTED, Program, compile_what_fits

_SEARCH_SWEEPS = 200  # to find a first completion that breaks no structural zero
_MOST_IDLE = 0.05  # the share of cases that may sit a round out
_PENALTY = 1e-6  # stands in for a structural zero during the search for a first completion


class WideCases:
    """One chain's current values for those cells.

    Every sweep deals the cells into blocks at random and draws each block jointly, given the
    rest. A group that is still too wide sits the round out. Neither choice looks at the cells'
    values, so the posterior is unchanged.
    """

    def __init__(
        self,
        layout: Layout,
        codes: np.ndarray,
        widest_group: int,
        theta: np.ndarray,
        rng: np.random.Generator,
    ) -> None:
        self.layout = layout
        self.widest_group = max(widest_group, int(layout.cards.max()))
        self.relevant = with_ancestors(layout, codes != MISSING)
        self.hidden = self.relevant & (codes == MISSING)
        guesses = layout.sample_cases(theta, len(codes), rng)
        self.state = np.where(self.hidden, guesses, codes)

        self.block_count = 2
        while (
            self._plan(rng.random(codes.shape) * self.block_count < 1).too_wide.mean() > _MOST_IDLE
        ):
            self.block_count *= 2
        for _ in range(_SEARCH_SWEEPS):
            if not self.sweep(np.where(theta > 0, theta, _PENALTY), rng)[theta == 0].any():
                return
        raise BDLError(
            "Some cases are too wide to impute exactly, and no way was found to fill their empty "
            "cells without breaking a structural zero. Replace the zeros by small counts."
        )

    def sweep(self, theta: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Redraw the hidden cells, and return the cases' counts (F,)."""
        blocks = rng.integers(self.block_count, size=self.state.shape)
        for block in range(self.block_count):
            self.state = impute(self._plan(blocks == block), self.state, theta, rng)
        entries = [
            self.layout.entries(self.state[self.relevant[:, variable]], variable)
            for variable in range(len(self.layout.cards))
        ]
        return np.bincount(np.concatenate(entries), minlength=self.layout.size)

    def _plan(self, block: np.ndarray) -> Program:
        codes = np.where(block & self.hidden, WANTED, self.state)
        return compile_what_fits(self.layout, codes, self.widest_group)
