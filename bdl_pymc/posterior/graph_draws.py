"""A posterior in which each draw has a graph of its own, and what it says of the arcs.

Shapes: V variables, N cases and S draws.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bdl_pymc.data.cases import Cases
from bdl_pymc.network.case_tables import Evidence
from bdl_pymc.posterior.draws import Posterior
from bdl_pymc.posterior.missing import Summariser
from bdl_pymc.propagation.inference import impute
from bdl_pymc.propagation.nets import Nets
from bdl_pymc.propagation.program import WANTED, compile_cases, ranges, wanting

# Each graph needs its own elimination steps, so work on many cases takes only some of the draws.
_CELLS_TIMES_DRAWS, _FEWEST_DRAWS = 6_000_000, 500
_VALUES_AT_ONCE = 8_000_000


@dataclass(frozen=True, eq=False, kw_only=True)
class GraphPosterior(Posterior):
    """Its `theta` holds each draw's own tables, as `Nets` lays them out.

    The net has no `layout`, so whatever takes them for the tables of one graph is refused.
    """

    arcs: np.ndarray  # (chain, draw, V, V) true at [chain, draw, parent, child]
    means: np.ndarray  # like `theta`: its mean, given that draw's graph, strength and filled cells
    strengths: np.ndarray  # (chain, draw)

    @cached_property
    def nets(self) -> Nets:
        return Nets(self.net.cards, self.arcs.reshape(-1, *self.arcs.shape[2:]), self.draws)

    @cached_property
    def mean_nets(self) -> Nets:
        """These have the same mixture as `nets`, and differ much less from each other."""
        return replace(self.nets, theta=np.concatenate(self.means))

    @cached_property
    def joined(self) -> np.ndarray:
        """The probability (V, V) that a pair has an arc, either way."""
        return (self.nets.arcs | self.nets.arcs.mT).mean(axis=0)

    def affordable_draws(self, cells: int) -> slice:
        """Evenly spaced draws, under each of which so many cells can be worked out."""
        count = max(_CELLS_TIMES_DRAWS // max(cells, 1), _FEWEST_DRAWS)
        return slice(None, None, max(round(len(self.draws) / count), 1))

    def log_likelihoods(self, codes: np.ndarray) -> np.ndarray:
        return self.nets.log_likelihoods(codes)

    def cell_summaries(self, cases: Cases, summarise: Summariser, evidence: Evidence) -> np.ndarray:
        is_asked = (cases.codes == WANTED).any(axis=1)
        kinds, kind = np.unique(cases.codes[is_asked], axis=0, return_inverse=True)
        nets = self.nets[self.affordable_draws(kinds.size)]
        summaries = [summarise(np.empty((0, len(nets))))]
        summaries += map(summarise, cell_probabilities(nets, kinds))
        states = (kinds == WANTED) @ nets.cards
        return np.concatenate(summaries)[ranges((states.cumsum() - states)[kind], states[kind])]

    def completed(self, draws: np.ndarray, rng: np.random.Generator) -> Iterator[np.ndarray]:
        codes = wanting(self.cases.codes)
        for draw in draws:
            net = self.nets[[draw]]
            yield impute(compile_cases(net.layout, codes, self.cases.ids), codes, net.entries, rng)

    def picked(self, draws: np.ndarray, cases: Cases) -> "GraphPosterior":
        nets, strengths = self.nets[draws], self.strengths.ravel()[None, draws]
        return GraphPosterior(
            self.net,
            cases,
            nets.theta[None],
            arcs=nets.arcs[None],
            means=self.mean_nets.theta[None, draws],
            strengths=strengths,
        )


def cell_probabilities(nets: Nets, codes: np.ndarray) -> Iterator[np.ndarray]:
    """`Nets.cell_probabilities`, for as many cases at a time as take little memory."""
    chunk = ((codes == WANTED) @ nets.cards).cumsum() * len(nets) // _VALUES_AT_ONCE
    for some in np.split(codes, np.flatnonzero(np.diff(chunk)) + 1):
        yield nets.cell_probabilities(some)
