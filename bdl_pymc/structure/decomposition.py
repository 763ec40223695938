"""Sparse Candidate's exact maximisers by strongly connected components, and by separators.

H is the digraph with an arc from each candidate to its variable. For each of the 2^K subsets W of
a variable's K candidates,

    best(W) = max over U within W of score(variable | U)

A solution is given as each variable's mask of the candidates that come before it in some order.
A subproblem of M variables is solved by dynamic programming over its 2^M subsets S:

    total(S) = max over X in S of total(S - X) + best_X(S - X)

References
----------
Friedman, Nachman and Pe'er (1999). Learning Bayesian network structure from massive datasets:
the "Sparse Candidate" algorithm. UAI.
Silander and Myllymaki (2006). A simple approach for finding the globally optimal Bayesian network
structure. UAI.
"""

import itertools
import math
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import networkx as nx
import numpy as np
from networkx.algorithms.approximation import treewidth_min_fill_in
from scipy.sparse.csgraph import connected_components

from bdl_pymc.compiled import kernel
from bdl_pymc.errors import TooLargeError
from bdl_pymc.network.constraints import Constraints, Dag
from bdl_pymc.structure.order_search import bases_of, mask_of, members_of
from bdl_pymc.structure.scores import Scores

MAX_TABULATED = 12  # candidates of one variable: 4,096 subsets to score
MAX_SUBPROBLEM = 22  # variables: four million subsets

SMALL_SUBPROBLEM = 14  # quicker to solve than to split
MAX_SEPARATOR = 6  # 720 orders
MAX_WORK = 200_000_000  # subsets visited
_WORK_A_CALL = 2_000  # Python's overhead in solving a subproblem, counted in subsets
_WORK_A_LOOKUP = 200  # the same, in asking a side for its answer
_SPLIT_ALLOWANCE = 8  # a split may look this much dearer, since its sides split again

type Precedence = frozenset[tuple[int, int]]  # (earlier, later) pairs


def strongly_connected_components(
    scores: Scores, rules: Constraints, start: Dag, rng: np.random.Generator
) -> Dag:
    """Every cycle lies inside one strongly connected component of H, so each is solved alone."""
    choices, components = tabulate(scores, rules)
    if (largest := max(map(len, components))) > MAX_SUBPROBLEM:
        cause = f"a component has {largest} variables, and the limit is {MAX_SUBPROBLEM}"
        raise too_dense("components", cause)
    before: dict[int, int] = {}
    for members in components:
        before |= _solve_by_subsets(choices, members, members)[1]
    return dag_from(choices, before)


def separator_decomposition(
    scores: Scores, rules: Constraints, start: Dag, rng: np.random.Generator
) -> Dag:
    """For each order of a separator, solve its sides apart.

    A cycle through two sides would have to run against that order in one of them. Sides are split
    again in their turn, until they are small or have no small separator.

        total = max over orders of the separator of the sum over sides of total(side | that order)
    """
    choices, components = tabulate(scores, rules)
    subproblems = [
        _Subproblem(choices, moral_graph(choices, members), members, set(), 1)
        for members in components
    ]
    if sum(subproblem.work for subproblem in subproblems) > MAX_WORK:
        raise too_dense("separator", "its separators have too many orders between them")
    before: dict[int, int] = {}
    for subproblem in subproblems:
        before |= subproblem.solve(frozenset())[1]
    return dag_from(choices, before)


class BestParents(NamedTuple):
    """One variable's best parent set for each subset of its K candidates."""

    candidates: np.ndarray  # (K,)
    best: np.ndarray  # (2^K,) scores; minus infinity without a required parent
    winner: np.ndarray  # (2^K,) masks over `pool`
    pool: np.ndarray  # the candidates before any was set aside

    def keeping(self, kept: np.ndarray) -> "BestParents":
        """Maximise out the other candidates: they are always on offer."""
        bits = 1 << np.arange(len(kept))
        count = int(kept.sum())
        subsets = (np.arange(1 << count)[:, None] >> np.arange(count)) & 1  # (2^count, count)
        masks = subsets @ bits[kept] + bits[~kept].sum()
        return BestParents(self.candidates[kept], self.best[masks], self.winner[masks], self.pool)


def tabulate(scores: Scores, rules: Constraints) -> tuple[list[BestParents], list[list[int]]]:
    """Every variable's choices within its own strongly connected component of H, and those.

    Candidates that no best set holds are dropped first, which changes no optimum.
    """
    if (widest := int(rules.allowed.sum(axis=1).max())) > MAX_TABULATED:
        raise TooLargeError(
            f"This maximizer scores every subset of a variable's candidates, so it takes at most "
            f"{MAX_TABULATED} of them, not {widest}. Lower k, or use the maximizer 'order'."
        )
    choices = [_best_parents(scores, rules, child) for child in range(len(rules.names))]
    arcs = np.zeros_like(rules.allowed)
    for child, choice in enumerate(choices):
        arcs[child, choice.candidates] = True
    count, component = connected_components(arcs, connection="strong")
    inner = [
        choice.keeping(component[choice.candidates] == component[v])
        for v, choice in enumerate(choices)
    ]
    return inner, [np.flatnonzero(component == number).tolist() for number in range(count)]


def dag_from(choices: list[BestParents], before: Mapping[int, int]) -> Dag:
    return tuple(
        members_of(choice.pool, choice.winner[before[v]]) for v, choice in enumerate(choices)
    )


def stacked(
    choices: list[BestParents], variables: list[int], members: list[int]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The variables' candidates (O, K) as positions in `members`, padded with their own position;
    where each one's scores start; and the scores end to end."""
    local = {member: position for position, member in enumerate(members)}
    width = max((len(choices[v].candidates) for v in variables), default=0)
    candidates = np.empty((len(variables), width), dtype=np.int64)
    for row, v in zip(candidates, variables, strict=True):
        row[:] = local[v]
        row[: len(choices[v].candidates)] = [local[other] for other in choices[v].candidates]
    tables = [choices[v].best for v in variables]
    return candidates, np.cumsum([0, *map(len, tables)])[:-1], np.concatenate([[], *tables])


def family_of(choices: list[BestParents], variable: int) -> set[int]:
    return {variable, *choices[variable].candidates.tolist()}


def moral_graph(choices: list[BestParents], variables: Iterable[int]) -> nx.Graph:
    graph = nx.Graph()
    for variable in variables:
        graph.add_node(variable)
        graph.add_edges_from(itertools.combinations(sorted(family_of(choices, variable)), 2))
    return graph


def too_dense(maximizer: str, cause: str) -> TooLargeError:
    return TooLargeError(
        f"The candidates are too densely joined for the exact maximizer {maximizer!r}: {cause}. "
        "Lower k, or use the maximizer 'cluster_tree_heuristic' or 'order'."
    )


def _best_parents(scores: Scores, rules: Constraints, child: int) -> BestParents:
    pool = np.flatnonzero(rules.allowed[child])
    masks, least = np.arange(1 << len(pool)), mask_of(pool, np.flatnonzero(rules.required[child]))
    best, winner = np.full(len(masks), -np.inf), masks.copy()
    for size in range(least.bit_count(), min(len(pool), rules.max_parents) + 1):
        chosen = masks[(np.bitwise_count(masks) == size) & (masks & least == least)]
        best[chosen] = scores.extended(child, bases_of(pool, chosen), scores.nothing)[:, 0]
    for bit in 1 << np.arange(len(pool)):
        has_bit = (masks & bit) > 0
        beaten = masks[has_bit & (best[masks & ~bit] >= best)]  # no better than without it
        best[beaten], winner[beaten] = best[beaten ^ bit], winner[beaten ^ bit]
    in_some_winner = np.bitwise_or.reduce(winner[best > -np.inf])
    used = (in_some_winner >> np.arange(len(pool))) & 1
    return BestParents(pool, best, winner, pool).keeping(used > 0)


def _solve_by_subsets(
    choices: list[BestParents],
    members: list[int],
    owned: list[int],
    precedence: Iterable[tuple[int, int]] = (),
) -> tuple[float, dict[int, int]]:
    """The best total of `owned`, and their masks, over the orders of `members` that keep each
    (earlier, later) pair."""
    row, needs = np.full(len(members), -1), np.zeros(len(members), dtype=np.int64)
    row[[members.index(variable) for variable in owned]] = np.arange(len(owned))
    for earlier, later in precedence:
        needs[members.index(later)] |= 1 << members.index(earlier)
    totals, last = _best_by_subset(row, needs, *stacked(choices, owned, members))
    before, subset = {}, len(totals) - 1
    while subset and totals[-1] > -np.inf:
        position = int(last[subset])
        subset ^= 1 << position
        if row[position] >= 0:
            earlier_ones = tuple(v for bit, v in enumerate(members) if subset >> bit & 1)
            before[members[position]] = mask_of(choices[members[position]].candidates, earlier_ones)
    return float(totals[-1]), before


@kernel
def _best_by_subset(
    row: np.ndarray, needs: np.ndarray, candidates: np.ndarray, first: np.ndarray, best: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Give each subset (2^M,) its best total if it comes first, and the member that ends it."""
    totals, last = np.empty(1 << len(row)), np.empty(1 << len(row), np.int8)
    totals[0] = 0
    for subset in range(1, len(totals)):
        totals[subset] = -np.inf
        for member in range(len(row)):
            rest = subset & ~(1 << member)
            if rest == subset or needs[member] & ~rest:
                continue
            total, mask = totals[rest], 0
            if row[member] >= 0:
                for bit in range(candidates.shape[1]):
                    mask |= (rest >> candidates[row[member], bit] & 1) << bit
                total += best[first[row[member]] + mask]
            if total > totals[subset]:
                totals[subset], last[subset] = total, member
    return totals, last


class _Subproblem:
    """Part of the moral graph. It is solved up to `calls` times, for orders of `ordered`."""

    def __init__(
        self,
        choices: list[BestParents],
        graph: nx.Graph,
        owned: list[int],
        ordered: set[int],
        calls: int,
    ) -> None:
        self.choices, self.members, self.owned = choices, sorted(graph), owned
        self.solved: dict[Precedence, tuple[float, dict[int, int]]] = {}
        self.separator = _separator(graph) if len(graph) > SMALL_SUBPROBLEM else []
        self.sides: list[_Subproblem] = []
        calls = min(calls, math.factorial(len(ordered & set(graph))))
        if not self.separator:
            if len(graph) > MAX_SUBPROBLEM:
                cause = f"{len(graph)} variables have no separator of {MAX_SEPARATOR} or fewer"
                raise too_dense("separator", cause)
            self.work = calls * (_WORK_A_CALL + 2 ** len(graph))
            return
        calls *= math.factorial(len(self.separator))
        for part in _parts(graph, self.separator):
            members = {*part, *self.separator}
            side = graph.subgraph(sorted(members)).copy()
            side.add_edges_from(itertools.combinations(self.separator, 2))
            owned_by_side = [v for v in owned if family_of(choices, v) <= members]
            owned = [v for v in owned if v not in owned_by_side]
            self.sides.append(
                _Subproblem(choices, side, owned_by_side, {*ordered, *self.separator}, calls)
            )
        self.work = sum(side.work + calls * _WORK_A_LOOKUP for side in self.sides)

    def solve(self, precedence: Precedence) -> tuple[float, dict[int, int]]:
        members = set(self.members)
        precedence = frozenset(pair for pair in precedence if members.issuperset(pair))
        if precedence not in self.solved:
            self.solved[precedence] = (
                self._best_order(precedence)
                if self.sides
                else _solve_by_subsets(self.choices, self.members, self.owned, precedence)
            )
        return self.solved[precedence]

    def _best_order(self, precedence: Precedence) -> tuple[float, dict[int, int]]:
        best: tuple[float, dict[int, int]] = (-np.inf, {})
        for order in itertools.permutations(self.separator):
            if precedence.isdisjoint(itertools.combinations(order[::-1], 2)):
                pairs = precedence.union(itertools.combinations(order, 2))
                sides = [side.solve(pairs) for side in self.sides]
                if (total := sum(value for value, _ in sides)) > best[0]:
                    best = total, {v: mask for _, masks in sides for v, mask in masks.items()}
        return best


def _parts(graph: nx.Graph, separator: list[int]) -> list[set[int]]:
    return sorted(nx.connected_components(graph.subgraph(set(graph) - set(separator))), key=min)


def _separator(graph: nx.Graph) -> list[int]:
    """The most even of the smallest separators in a triangulation; none if all are large."""
    overlaps = {tuple(sorted(one & other)) for one, other in treewidth_min_fill_in(graph)[1].edges}
    for size in range(1, MAX_SEPARATOR + 1):
        options = []
        for overlap in overlaps:
            parts = _parts(graph, list(overlap)) if len(overlap) == size else []
            if len(parts) > 1:
                options.append((max(map(len, parts)), list(overlap)))
        if options:
            largest, separator = min(options)
            split_work = math.factorial(size) * 2 ** (largest + size)
            pays = split_work <= _SPLIT_ALLOWANCE * 2 ** len(graph)
            return separator if pays or len(graph) > MAX_SUBPROBLEM else []
    return []
