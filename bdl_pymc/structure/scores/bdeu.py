"""The BDeu score in nats, higher being better; the other scores are variants of it.

For a set of variables with q cells and counts n, and a = strength / q,

    term = sum over cells of lgamma(a + n) - lgamma(a)

A family scores term(parents and child) - term(parents), and a DAG the sum of its families. So
equivalent DAGs score alike, and one count table serves every family of the same variables.
Cases are (N, V). Sets are scored in batches: B bases of D members, each with K extras in turn.

References
----------
Heckerman, Geiger and Chickering (1995). Learning Bayesian networks: the combination of knowledge
and statistical data. Machine Learning 20.
"""

from collections.abc import Sequence

import numpy as np
from scipy.special import gammaln

from bdl_pymc.propagation.layout import Layout
from bdl_pymc.structure.dag import Dag
from bdl_pymc.structure.scores.counting import Columns, rehash, set_sums

_FIRST_CACHE_SIZE = 4096  # sets; a power of two, as the hash table needs


class BDeu:
    """The log marginal likelihood of complete cases (N, V), each of which counts as `weight`."""

    def __init__(
        self, codes: np.ndarray, cards: np.ndarray, strength: float, weight: float = 1.0
    ) -> None:
        self.codes, self.cards = codes, cards
        self.strength, self.weight = float(strength), float(weight)
        self.cases = len(codes) * weight
        self.tolerance = 1e-10 * (self.cases + 10)  # a smaller gain may be rounding
        self.count_tables = 0
        self.nothing = np.array([len(cards)])  # as `extras`, leaves each base as it is
        self._columns = Columns.of(codes, cards)
        self._keys = np.zeros(_FIRST_CACHE_SIZE, dtype=np.uint64)
        self._sums = np.empty((_FIRST_CACHE_SIZE, 2))

    def extended(self, child: int, bases: np.ndarray, extras: np.ndarray) -> np.ndarray:
        """The scores (B, K) of `child` given each parent set (B, D) with each extra (K,) added.

        Minus infinity stands for a repeated variable, or a table that is too large.
        """
        families = np.column_stack([bases, np.full(len(bases), child)])
        values = self._terms(families, extras) - self._terms(bases, extras)
        values[np.isnan(values)] = -np.inf
        return values

    def family(self, child: int, parents: Sequence[int]) -> float:
        return float(self.extended(child, as_base(parents), self.nothing)[0, 0])

    def total(self, dag: Dag) -> float:
        return sum(self.family(child, parents) for child, parents in enumerate(dag))

    def information(self, child: int, given: Sequence[int], others: np.ndarray) -> np.ndarray:
        """I(child; other | given) in nats, for each of `others`."""
        extras = np.append(others, self.nothing)
        fit = self._set_sums(as_base([*given, child]), extras)[1, 0]
        fit -= self._set_sums(as_base(given), extras)[1, 0]
        return np.nan_to_num((fit[:-1] - fit[-1]) / self.cases, nan=-np.inf)

    def prior_counts(self, dag: Dag, layout: Layout) -> np.ndarray:
        """The Dirichlet counts (F,) that the score gives to the net's entries."""
        return self.strength / np.diff(layout.table_start)[layout.entry_variable]

    def of_counts(self, layout: Layout, counts: np.ndarray, prior: np.ndarray) -> float:
        """A whole net's score from its counts (F,), which need not be whole numbers."""
        rows = layout.row_start[:-1]
        row_counts, row_prior = np.add.reduceat(counts, rows), np.add.reduceat(prior, rows)
        by_entry = gammaln(prior + counts) - gammaln(prior)
        return float(by_entry.sum() - (gammaln(row_prior + row_counts) - gammaln(row_prior)).sum())

    def _terms(self, bases: np.ndarray, extras: np.ndarray) -> np.ndarray:
        return self._set_sums(bases, extras)[0]

    def _set_sums(self, bases: np.ndarray, extras: np.ndarray) -> np.ndarray:
        # A hash table is quick while it is at most half full.
        needed = 2 * (self.count_tables + len(bases) * len(extras))
        if needed > len(self._keys):
            size = 2 << needed.bit_length()
            keys, sums = np.zeros(size, dtype=np.uint64), np.empty((size, 2))
            rehash(self._keys, self._sums, keys, sums)
            self._keys, self._sums = keys, sums
        out = np.empty((3, len(bases), len(extras)))
        bases, extras = (np.ascontiguousarray(part, dtype=np.int64) for part in (bases, extras))
        self.count_tables += set_sums(
            self._columns, self._keys, self._sums, self.weight, self.strength, bases, extras, out
        )
        return out


type Scores = BDeu  # or one of its variants


def as_base(members: Sequence[int]) -> np.ndarray:
    return np.array([members], dtype=np.int64)


def net_counts(layout: Layout, codes: np.ndarray) -> np.ndarray:
    """The counts (F,) of complete cases."""
    counts = np.zeros(layout.size)
    for variable in range(len(layout.cards)):
        table = layout.table(variable)
        entries = layout.entries(codes, variable) - table.start
        counts[table] = np.bincount(entries, minlength=table.stop - table.start)
    return counts


def mean_tables(scores: Scores, dag: Dag) -> tuple[Layout, np.ndarray]:
    """The posterior mean (F,) of a DAG's tables, under the score's prior."""
    layout = Layout.of(scores.cards.tolist(), dag)
    counts = net_counts(layout, scores.codes) * scores.weight
    return layout, layout.normalize(counts + scores.prior_counts(dag, layout))
