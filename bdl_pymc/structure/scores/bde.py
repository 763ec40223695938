"""The BDe score: BDeu, with a prior net in place of the uniform distribution.

A cell's prior count is a = strength * P(cell) under that net, found by exact inference, and

    term = sum over cells of lgamma(a + n) - lgamma(a)

Only cells with a count n above zero add anything, so only their probabilities are computed.

References
----------
Heckerman, Geiger and Chickering (1995). Learning Bayesian networks: the combination of knowledge
and statistical data. Machine Learning 20.
"""

import numpy as np
from scipy.special import gammaln

from bdl_pymc.errors import BDLError
from bdl_pymc.network.beliefnet import BeliefNet
from bdl_pymc.propagation.inference import case_log_likelihoods
from bdl_pymc.propagation.layout import MISSING, Layout
from bdl_pymc.propagation.program import compile_cases
from bdl_pymc.structure.dag import Dag
from bdl_pymc.structure.scores.bdeu import BDeu
from bdl_pymc.structure.scores.counting import count_table

_CELLS_AT_ONCE = 5_000  # bounds the size of one inference program


class PriorJoint:
    """Exact marginals of a net's known tables. `variables` names the search's positions."""

    def __init__(self, net: BeliefNet, variables: list[str]) -> None:
        if net.tables is None:
            raise BDLError("prior_network needs known tables, and this net has none.")
        self.layout, self.theta = net.layout, net.flatten(net.tables)
        self.place = np.array([net.index(variable) for variable in variables])

    def probabilities(self, sets: list[list[int]], cells: list[np.ndarray]) -> list[np.ndarray]:
        """For each set, the probabilities of the given positions in its flattened table."""
        ends = np.cumsum([len(own) for own in cells])
        cases = np.full((ends[-1], len(self.layout.cards)), MISSING, dtype=np.int16)
        for members, own, end in zip(sets, cells, ends, strict=True):
            if members:
                columns = self.place[members]
                states = np.unravel_index(own, self.layout.cards[columns])
                cases[end - len(own) : end, columns] = np.transpose(states)
        logs = [
            case_log_likelihoods(compile_cases(self.layout, block), self.theta[None])[:, 0]
            for block in np.split(cases, range(_CELLS_AT_ONCE, len(cases), _CELLS_AT_ONCE))
        ]
        return np.split(np.exp(np.concatenate(logs)), ends[:-1])


class BDe(BDeu):
    def __init__(
        self,
        codes: np.ndarray,
        cards: np.ndarray,
        strength: float,
        weight: float,
        joint: PriorJoint,
    ) -> None:
        super().__init__(codes, cards, strength, weight)
        self.joint = joint
        self._known: dict[tuple[int, ...], float] = {}

    def prior_counts(self, dag: Dag, layout: Layout) -> np.ndarray:
        families = [[*parents, child] for child, parents in enumerate(dag)]
        cells = [np.arange(size) for size in np.diff(layout.table_start)]
        return self.strength * np.concatenate(self.joint.probabilities(families, cells))

    def _terms(self, bases: np.ndarray, extras: np.ndarray) -> np.ndarray:
        terms = super()._terms(bases, extras)  # for its tally and its refusals
        for base, row in zip(bases.tolist(), terms, strict=True):
            wanted = np.flatnonzero(~np.isnan(row))
            keys = [tuple(sorted({*base, j} - {len(self.cards)})) for j in extras[wanted].tolist()]
            if new := [list(key) for key in keys if key not in self._known]:
                self._compute_terms(new)
            row[wanted] = [self._known[key] for key in keys]
        return terms

    def _compute_terms(self, sets: list[list[int]]) -> None:
        tables = [count_table(self.codes, self.cards, members).ravel() for members in sets]
        shares = self.joint.probabilities(sets, [np.flatnonzero(table) for table in tables])
        for members, table, share in zip(sets, tables, shares, strict=True):
            prior, counts = self.strength * share, self.weight * table[table > 0]
            self._known[tuple(members)] = (gammaln(prior + counts) - gammaln(prior)).sum()
