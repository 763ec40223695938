"""The scores BDeu, BIC and BDe, in nats, higher being better.

Each gives a term to a set of variables. A family scores term(parents and child) - term(parents),
and a DAG the sum of its families. So equivalent DAGs score alike, and one count table serves every
family of the same variables. For a set with q cells, whose counts n add up to N,

    BDeu   sum over cells of lgamma(a + n) - lgamma(a),  with a = strength / q
    BDe    the same, with a = strength * P(cell) under a prior net
    BIC    sum over cells of n log n, less q log(N) / 2

Cases are (N, V). Sets are scored in batches: B bases of D members, each with K extras in turn.

References
----------
Heckerman, Geiger and Chickering (1995). Learning Bayesian networks: the combination of knowledge
and statistical data. Machine Learning 20.
Schwarz (1978). Estimating the dimension of a model. Annals of Statistics 6.
"""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.special import gammaln, xlogy

from bdl_pymc.errors import BDLError
from bdl_pymc.network.beliefnet import BeliefNet
from bdl_pymc.network.constraints import Dag
from bdl_pymc.propagation.inference import case_log_likelihoods
from bdl_pymc.propagation.layout import MISSING, Layout
from bdl_pymc.propagation.program import compile_cases
from bdl_pymc.structure.counting import Columns, count_table, rehash, set_sums

_FIRST_CACHE_SIZE = 4096  # sets; a power of two, as the hash table needs

_CELLS_AT_ONCE = 5_000  # bounds the size of one inference program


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

    def log_likelihood(self, child: int, parents: Sequence[int]) -> float:
        """Give a family's maximised log-likelihood, which is its score without any penalty."""
        of_parents, of_family = self._set_sums(as_base(parents), np.append(self.nothing, child))[
            1, 0
        ]
        return float(of_family - of_parents)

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
type Scorer = Callable[..., Scores]  # from complete cases, and weight=


class BIC(BDeu):
    """The maximised log-likelihood, less half of log N for each free parameter: minus MDL.

    Its strength only smooths estimates of the tables.
    """

    def of_counts(self, layout: Layout, counts: np.ndarray, prior: np.ndarray) -> float:
        rows = np.add.reduceat(counts, layout.row_start[:-1])
        fit = xlogy(counts, counts).sum() - xlogy(rows, rows).sum()
        return float(fit - np.log(self.cases) / 2 * (len(counts) - len(rows)))

    def _terms(self, bases: np.ndarray, extras: np.ndarray) -> np.ndarray:
        _, fit, cells = self._set_sums(bases, extras)
        return fit - np.log(self.cases) / 2 * cells


class PriorJoint:
    """Exact marginals of a net's known tables. `variables` names the search's positions."""

    def __init__(self, net: BeliefNet, variables: list[str]) -> None:
        if net.tables is None:
            raise BDLError("prior_network needs known tables, and this net has none.")
        self.layout, self.theta = net.layout, net.flatten(net.tables)
        self.place = np.array([net.index(variable) for variable in variables])

    def probabilities(self, sets: list[list[int]], cells: list[np.ndarray]) -> list[np.ndarray]:
        """Give the probabilities of the listed positions in each set's flattened table."""
        ends = np.cumsum([len(positions) for positions in cells])
        cases = np.full((ends[-1], len(self.layout.cards)), MISSING, dtype=np.int16)
        for members, positions, end in zip(sets, cells, ends, strict=True):
            if members:
                columns = self.place[members]
                states = np.unravel_index(positions, self.layout.cards[columns])
                cases[end - len(positions) : end, columns] = np.transpose(states)
        logs = [
            case_log_likelihoods(compile_cases(self.layout, block), self.theta[None])[:, 0]
            for block in np.split(cases, range(_CELLS_AT_ONCE, len(cases), _CELLS_AT_ONCE))
        ]
        return np.split(np.exp(np.concatenate(logs)), ends[:-1])


class BDe(BDeu):
    """Only cells with a count above zero add anything, so only their probabilities are computed."""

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


def as_base(members: Sequence[int]) -> np.ndarray:
    return np.array([members], dtype=np.int64)


def _net_counts(layout: Layout, codes: np.ndarray) -> np.ndarray:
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
    counts = _net_counts(layout, scores.codes) * scores.weight
    return layout, layout.normalize(counts + scores.prior_counts(dag, layout))
