"""The PC algorithm: drop the edge between two variables that some set makes independent.

X is tested against Y given Z on their count table (strata of Z, states of X, states of Y):

    G^2 = 2 * sum of n_xyz log(n_xyz n_z / (n_xz n_yz))

A test uses every case that shows all of its variables. Neighbours are frozen within each level
(Colombo and Maathuis), and a collider is judged by the set with the highest p-value (Ramsey).

References
----------
Spirtes and Glymour (1991). An algorithm for fast recovery of sparse causal graphs. Social Science
Computer Review 9.
Colombo and Maathuis (2014). Order-independent constraint-based causal structure learning. JMLR 15.
Ramsey (2016). Improving accuracy and scalability of the PC algorithm by maximizing p-value.
"""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc, xlogy

from bdl_pymc.errors import listing, warn
from bdl_pymc.network.constraints import Constraints, Dag, dag_of
from bdl_pymc.structure.counting import count_table
from bdl_pymc.structure.independence import apply_meek_rules, direct
from bdl_pymc.validation import MAX_FAMILY_ENTRIES

MOST_GIVEN = 4  # larger sets leave too few cases in a stratum
MOST_GIVEN_FOR_COLLIDER = 2  # every set up to this size is tried, not just until one separates
MOST_SETS = 100  # of one size, for one end of an edge; the closest neighbours come first


class TestResult(NamedTuple):
    statistic: float
    p_value: float


class GSquared:
    """Tests on cases (N, V) that may have empty cells."""

    def __init__(self, codes: np.ndarray, cards: np.ndarray) -> None:
        self.codes, self.cards = np.asfortranarray(codes), cards
        self.results: dict[tuple[int, ...], TestResult] = {}

    def __call__(self, x: int, y: int, given: tuple[int, ...]) -> TestResult:
        """A test that the cases cannot bear separates nothing."""
        key = (*sorted(given), *sorted((x, y)))
        if key not in self.results:
            self.results[key] = self._run(list(key))
        return self.results[key]

    def _run(self, members: list[int]) -> TestResult:
        shape = self.cards[members]
        if shape.prod() > MAX_FAMILY_ENTRIES:
            return TestResult(0.0, 0.0)
        table = count_table(self.codes, self.cards, members).reshape(-1, *shape[-2:])
        if len(members) > 2 and table.sum() < table.size:
            return TestResult(0.0, 0.0)
        rows, columns = table.sum(axis=2), table.sum(axis=1)
        strata = rows.sum(axis=1)
        log_ratio = _n_log_n(table) + _n_log_n(strata) - _n_log_n(rows) - _n_log_n(columns)
        statistic = max(2 * log_ratio, 0)
        # Empty rows and columns of a stratum are no evidence, so they add no freedom.
        free_rows = np.maximum(np.count_nonzero(rows, axis=1) - 1, 0)
        free_columns = np.maximum(np.count_nonzero(columns, axis=1) - 1, 0)
        freedom = free_rows @ free_columns
        return TestResult(statistic, chdtrc(freedom, statistic) if freedom else 1.0)


def _n_log_n(counts: np.ndarray) -> float:
    return xlogy(counts, counts).sum()


def pc(test: GSquared, rules: Constraints, significance: float = 0.01) -> Dag:
    """Choose one DAG from the class that the tests point to."""
    graph = rules.allowed | rules.allowed.T
    association = np.zeros(graph.shape)
    for x, y in np.argwhere(np.triu(graph)).tolist():
        association[x, y] = association[y, x] = test(x, y, ()).statistic

    def sets(x: int, y: int, size: int, joined: np.ndarray) -> Iterator[tuple[int, ...]]:
        for end, other in ((x, y), (y, x)):
            near = np.flatnonzero(joined[end])
            near = near[near != other]
            ranking = np.argsort(
                -np.minimum(association[x, near], association[y, near]), kind="stable"
            )
            yield from itertools.islice(
                itertools.combinations(near[ranking].tolist(), size), MOST_SETS
            )

    separating: dict[tuple[int, int], tuple[int, ...]] = {}
    for size in range(MOST_GIVEN + 1):
        frozen = graph.copy()
        for x, y in np.argwhere(np.triu(graph & ~(rules.required | rules.required.T))).tolist():
            for given in sets(x, y, size, frozen):
                if test(x, y, given).p_value > significance:
                    graph[x, y] = graph[y, x] = False
                    separating[x, y] = given
                    break

    colliders = []
    for middle, row in enumerate(graph):
        for x, y in itertools.combinations(np.flatnonzero(row).tolist(), 2):
            if not graph[x, y]:
                tried = [separating.get((x, y), ())]
                for size in range(MOST_GIVEN_FOR_COLLIDER + 1):
                    tried.extend(sets(x, y, size, graph))
                p_value, given = max((test(x, y, given).p_value, given) for given in tried)
                if p_value > significance and middle not in given:
                    colliders.append((p_value, x, middle, y))
    _orient(graph, rules, [collider[1:] for collider in sorted(colliders, reverse=True)])
    _limit_parents(graph, rules, association, test.cards)
    return dag_of(graph)


def _orient(graph: np.ndarray, rules: Constraints, colliders: list[tuple[int, int, int]]) -> None:
    """Constraints first, then the surest colliders, then what follows; the rest at will."""
    graph &= ~rules.required.T
    for head, tail in np.argwhere(graph & ~rules.allowed.T & ~rules.required).tolist():
        if not direct(graph, tail, head):
            graph[head, tail] = graph[tail, head] = False
    for x, middle, y in colliders:
        if graph[middle, x] and graph[middle, y]:
            direct(graph, x, middle)
            direct(graph, y, middle)
    apply_meek_rules(graph)
    while len(undirected := np.argwhere(graph & graph.T)):
        one, other = undirected[0].tolist()
        if not direct(graph, one, other):
            direct(graph, other, one)
        apply_meek_rules(graph)


def _limit_parents(
    graph: np.ndarray, rules: Constraints, association: np.ndarray, cards: np.ndarray
) -> None:
    trimmed = {}
    for child, row in enumerate(graph):
        while (
            row.sum() > rules.max_parents
            or cards[row].prod(dtype=float) * cards[child] > MAX_FAMILY_ENTRIES
        ):
            optional = np.flatnonzero(row & ~rules.required[child])
            row[optional[association[child, optional].argmin()]] = False
            trimmed[child] = rules.names[child]
    if trimmed:
        warn(f"The tests gave too many parents to {listing(trimmed.values())}: the weakest went.")
