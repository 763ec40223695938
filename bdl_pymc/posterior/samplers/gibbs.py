"""The conjugate Gibbs sampler: impute the missing cells jointly, then draw the Dirichlets."""

from collections.abc import Iterator

import numpy as np

from bdl_pymc.network.beliefnet import BeliefNet
from bdl_pymc.posterior.samplers.wide_cases import WideCases
from bdl_pymc.propagation import sweeps
from bdl_pymc.propagation.layout import Layout
from bdl_pymc.propagation.program import compile_what_fits

WIDEST_EXACT_GROUP = 100_000  # table entries; a case with a wider group is imputed in blocks
_WORK_A_DRAW = 3_000  # table entries that take about as long as recording one draw
_WORK_A_BLOCK = 4_000_000
_MOST_AUTOMATIC_THINNING = 10


class Gibbs:
    """One study (N, V), planned once for any number of chains."""

    def __init__(
        self, net: BeliefNet, codes: np.ndarray, widest_group: int = WIDEST_EXACT_GROUP
    ) -> None:
        self.layout, self.widest_group = net.layout, widest_group
        self.program = compile_what_fits(net.layout, codes, widest_group)
        self.wide_codes = codes[self.program.too_wide]
        if len(self.wide_codes):
            self.program = compile_what_fits(
                net.layout, codes[~self.program.too_wide], widest_group
            )
        self.counts = net.flat_prior + self.program.observed_counts
        steps = self.program.steps
        self.work = int((steps.rows * steps.card).sum()) + 2 * net.layout.size

    @property
    def automatic_thin(self) -> int:
        """Where a sweep costs less than recording it, more sweeps a draw are almost free."""
        if len(self.wide_codes) or not len(self.program.steps.rows):
            return 1
        return int(np.clip(_WORK_A_DRAW // self.work, 1, _MOST_AUTOMATIC_THINNING))

    def start(self, rng: np.random.Generator) -> np.ndarray:
        """A random start, kept away from zero so that every possible case has weight."""
        return draw_tables(self.layout, self.counts + (self.counts > 0), rng)

    def blocks(
        self, theta: np.ndarray, draws: int, rng: np.random.Generator, thin: int = 1
    ) -> Iterator[np.ndarray]:
        """The `draws` draws that follow `theta`, in blocks (n, F) that each take a moment."""
        if len(self.wide_codes):
            yield from self._with_wide_cases(theta, draws, rng, thin)
            return
        length = max(1, _WORK_A_BLOCK // (self.work * thin))
        for done in range(0, draws, length):
            block = np.empty((min(length, draws - done), self.layout.size))
            sweeps.gibbs(
                self.program.steps, self.layout.row_start, self.counts, theta, thin, rng, block
            )
            theta = block[-1]
            yield block

    def run(
        self, theta: np.ndarray, draws: int, rng: np.random.Generator, thin: int = 1
    ) -> np.ndarray:
        return np.concatenate(list(self.blocks(theta, draws, rng, thin)))

    def sample(
        self, draws: int, tune: int, chains: int, rng: np.random.Generator, thin: int = 1
    ) -> np.ndarray:
        """Whole chains (chain, draw, F), one after another and without PyMC."""
        return np.stack(
            [self.run(self.start(own), tune + draws, own, thin)[tune:] for own in rng.spawn(chains)]
        )

    def _with_wide_cases(
        self, theta: np.ndarray, draws: int, rng: np.random.Generator, thin: int
    ) -> Iterator[np.ndarray]:
        wide = WideCases(self.layout, self.wide_codes, self.widest_group, theta, rng)
        for _ in range(draws):
            for _ in range(thin):
                narrow = sweeps.sampled_counts(self.program.steps, theta, rng)
                theta = draw_tables(self.layout, self.counts + narrow + wide.sweep(theta, rng), rng)
            yield theta[None]


def draw_tables(layout: Layout, counts: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """One Dirichlet draw for each row of `counts`, which is (F,) or (S, F)."""
    flat = np.array(counts, dtype=float).ravel()
    starts = np.arange(0, flat.size, layout.size)[:, None] + layout.row_start[:-1]
    theta = np.empty_like(flat)
    sweeps.draw_tables(np.append(starts, flat.size), flat, rng, theta)
    return theta.reshape(counts.shape)
