"""The conjugate Gibbs sampler. Each sweep takes two exact steps:

    the empty cells of each case, jointly  ~  p(cells | the case's observed cells, theta)
    each row of theta                      ~  Dirichlet(prior + the completed counts)

Joint draws cross deterministic tables, where a sampler of one cell at a time sticks. Shapes: N
cases of V variables, and F CPT entries.

References
----------
Tanner and Wong (1987), "The calculation of posterior distributions by data augmentation", JASA 82.
"""

from collections.abc import Iterator

import numpy as np

from bdl_pymc.network.beliefnet import BeliefNet
from bdl_pymc.network.cases import Cases
from bdl_pymc.posterior.samplers.sampler import Run
from bdl_pymc.posterior.samplers.wide_cases import WideCases
from bdl_pymc.posterior.trace import Posterior
from bdl_pymc.propagation import sweeps
from bdl_pymc.propagation.layout import Layout
from bdl_pymc.propagation.program import compile_what_fits

WIDEST_EXACT_GROUP = 100_000  # table entries; a case with a wider group is imputed in blocks
_WORK_A_DRAW = 3_000  # table entries that take about as long as recording one draw
_WORK_A_BLOCK = 4_000_000  # some milliseconds, after which Ctrl-C is heard
_MOST_AUTOMATIC_THINNING = 10


def sample_gibbs(net: BeliefNet, cases: Cases, run: Run) -> Posterior:
    """The `Sampler` for inner loops: the sweeps of `fit`, without a PyMC model around them."""
    return Posterior(net, cases, Gibbs(net, cases.codes).sample(run))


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

    def chains(self, run: Run) -> list[Iterator[np.ndarray]]:
        """Each chain's draws, warm-up included, in blocks. Each has a generator of its own."""
        chains = []
        for number, rng in enumerate(run.rng.spawn(run.chains)):
            start = self.start(rng) if run.starts is None else run.starts[number]
            chains.append(self.blocks(start, run.tune + run.draws, rng, self.thin(run)))
        return chains

    def sample(self, run: Run) -> np.ndarray:
        """Whole chains (chain, draw, F), one after another."""
        return np.stack([np.concatenate(list(chain))[run.tune :] for chain in self.chains(run)])

    def thin(self, run: Run) -> int:
        """Where a sweep costs less than recording it, more sweeps a draw are almost free."""
        if run.thin is not None:
            return run.thin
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
