"""The PC algorithm (Spirtes and Glymour 1991), with G-squared tests of independence.

Neighbours are frozen within each level (Colombo and Maathuis 2014), and a collider is judged by
the separating set with the highest p-value (Ramsey 2016). A test uses every case that shows all
of its variables.
"""

import itertools
from collections.abc import Iterator

import numpy as np
from scipy.special import chdtrc, xlogy

from bdl_pymc.errors import listing, warn
from bdl_pymc.structure.constraints import Constraints, dag_of
from bdl_pymc.structure.counting import MAX_CELLS, count_table
from bdl_pymc.structure.equivalence import apply_meek_rules, direct
from bdl_pymc.structure.scores import Dag

MOST_GIVEN = 4
MOST_SETS = 100  # of one size, for one end of an edge; the closest neighbours come first


class GSquared:
    """Tests on cases (N, V) that may have empty cells."""

    def __init__(self, codes: np.ndarray, cards: np.ndarray) -> None:
        self.codes, self.cards = np.asfortranarray(codes), cards
        self.results: dict[tuple[int, ...], tuple[float, float]] = {}

    def __call__(self, x: int, y: int, given: tuple[int, ...]) -> tuple[float, float]:
        """The statistic and its p-value. A test that the cases cannot bear separates nothing."""
        key = (*sorted(given), *sorted((x, y)))
        if key not in self.results:
            self.results[key] = self._run(list(key))
        return self.results[key]

    def _run(self, members: list[int]) -> tuple[float, float]:
        shape = self.cards[members]
        if shape.prod() > MAX_CELLS:
            return 0.0, 0.0
        table = count_table(self.codes, self.cards, members).reshape(-1, *shape[-2:])
        if len(members) > 2 and table.sum() < table.size:
            return 0.0, 0.0
        rows, columns = table.sum(axis=2), table.sum(axis=1)
        sums = [xlogy(part, part).sum() for part in (table, rows.sum(axis=1), rows, columns)]
        statistic = max(2 * (sums[0] + sums[1] - sums[2] - sums[3]), 0)
        # Empty rows and columns of a stratum are no evidence, so they add no freedom.
        spans = [np.maximum((part > 0).sum(axis=1) - 1, 0) for part in (rows, columns)]
        freedom = spans[0] @ spans[1]
        return statistic, chdtrc(freedom, statistic) if freedom else 1.0


def pc(test: GSquared, rules: Constraints, significance: float = 0.01) -> Dag:
    """One DAG from the class that the tests point to."""
    graph = rules.allowed | rules.allowed.T
    closeness = np.zeros(graph.shape)
    for x, y in np.argwhere(np.triu(graph)).tolist():
        closeness[x, y] = closeness[y, x] = test(x, y, ())[0]

    def sets(x: int, y: int, size: int, joined: np.ndarray) -> Iterator[tuple[int, ...]]:
        for end, other in ((x, y), (y, x)):
            near = np.flatnonzero(joined[end])
            near = near[near != other]
            ranking = np.argsort(-np.minimum(closeness[x, near], closeness[y, near]), kind="stable")
            yield from itertools.islice(
                itertools.combinations(near[ranking].tolist(), size), MOST_SETS
            )

    separating: dict[tuple[int, int], tuple[int, ...]] = {}
    for size in range(MOST_GIVEN + 1):
        frozen = graph.copy()
        for x, y in np.argwhere(np.triu(graph & ~(rules.required | rules.required.T))).tolist():
            for given in sets(x, y, size, frozen):
                if test(x, y, given)[1] > significance:
                    graph[x, y] = graph[y, x] = False
                    separating[x, y] = given
                    break

    colliders = []
    for middle, row in enumerate(graph):
        for x, y in itertools.combinations(np.flatnonzero(row).tolist(), 2):
            if not graph[x, y]:
                tried = [given for size in range(3) for given in sets(x, y, size, graph)]
                tried.append(separating.get((x, y), ()))
                p_value, given = max((test(x, y, given)[1], given) for given in tried)
                if p_value > significance and middle not in given:
                    colliders.append((p_value, x, middle, y))
    _orient(graph, rules, [collider[1:] for collider in sorted(colliders, reverse=True)])
    _limit_parents(graph, rules, closeness, test.cards)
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
    while len(loose := np.argwhere(graph & graph.T)):
        one, other = loose[0].tolist()
        if not direct(graph, one, other):
            direct(graph, other, one)
        apply_meek_rules(graph)


def _limit_parents(
    graph: np.ndarray, rules: Constraints, closeness: np.ndarray, cards: np.ndarray
) -> None:
    trimmed = {}
    for child, row in enumerate(graph):
        while (
            row.sum() > rules.max_parents or cards[row].prod(dtype=float) * cards[child] > MAX_CELLS
        ):
            optional = np.flatnonzero(row & ~rules.required[child])
            row[optional[closeness[child, optional].argmin()]] = False
            trimmed[child] = rules.names[child]
    if trimmed:
        warn(f"The tests gave too many parents to {listing(trimmed.values())}: the weakest went.")
