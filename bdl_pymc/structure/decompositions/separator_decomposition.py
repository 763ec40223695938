"""Separator decomposition: for each order of a separator, solve its sides apart.

A cycle through two sides would have to run against that order in one of them. Sides are split
again in their turn, until they are small or have no small separator.

    total = max over orders of the separator of the sum over sides of total(side | that order)

References
----------
Friedman, Nachman and Pe'er (1999). Learning Bayesian network structure from massive datasets:
the "Sparse Candidate" algorithm. UAI.
"""

import itertools
import math

import networkx as nx
import numpy as np
from networkx.algorithms.approximation import treewidth_min_fill_in

from bdl_pymc.structure.constraints import Constraints
from bdl_pymc.structure.dag import Dag
from bdl_pymc.structure.decompositions.restricted import (
    Choices,
    dag_from,
    family_of,
    moral_graph,
    tabulate,
    too_tangled,
)
from bdl_pymc.structure.decompositions.strongly_connected_components import MAX_PIECE, solve_piece
from bdl_pymc.structure.scores.bdeu import Scores

SMALL_PIECE = 14  # quicker to solve than to split
MAX_SEPARATOR = 6  # 720 orders
MAX_WORK = 200_000_000  # subsets visited
_WORK_A_CALL = 2_000  # Python's overhead in solving a piece, counted in subsets
_WORK_A_LOOKUP = 200  # the same, in asking a side for its answer
_SPLIT_ALLOWANCE = 8  # a split may look this much dearer, since its sides split again

type Precedence = frozenset[tuple[int, int]]


def separator_decomposition(
    scores: Scores, rules: Constraints, start: Dag, rng: np.random.Generator
) -> Dag:
    choices, components = tabulate(scores, rules)
    pieces = [_Piece(choices, moral_graph(choices, own), own, set(), 1) for own in components]
    if sum(piece.work for piece in pieces) > MAX_WORK:
        raise too_tangled("separator", "its separators have too many orders between them")
    before: dict[int, int] = {}
    for piece in pieces:
        before |= piece.solve(frozenset())[1]
    return dag_from(choices, before)


class _Piece:
    """Part of the moral graph. It is solved up to `calls` times, for orders of `ordered`."""

    def __init__(
        self,
        choices: list[Choices],
        graph: nx.Graph,
        owned: list[int],
        ordered: set[int],
        calls: int,
    ) -> None:
        self.choices, self.members, self.owned = choices, sorted(graph), owned
        self.solved: dict[Precedence, tuple[float, dict[int, int]]] = {}
        self.separator = _separator(graph) if len(graph) > SMALL_PIECE else []
        self.sides: list[_Piece] = []
        calls = min(calls, math.factorial(len(ordered & set(graph))))
        if not self.separator:
            if len(graph) > MAX_PIECE:
                cause = f"{len(graph)} variables have no separator of {MAX_SEPARATOR} or fewer"
                raise too_tangled("separator", cause)
            self.work = calls * (_WORK_A_CALL + 2 ** len(graph))
            return
        calls *= math.factorial(len(self.separator))
        for part in _parts(graph, self.separator):
            members = {*part, *self.separator}
            side = graph.subgraph(sorted(members)).copy()
            side.add_edges_from(itertools.combinations(self.separator, 2))
            own = [v for v in owned if family_of(choices, v) <= members]
            owned = [v for v in owned if v not in own]
            self.sides.append(_Piece(choices, side, own, {*ordered, *self.separator}, calls))
        self.work = sum(side.work + calls * _WORK_A_LOOKUP for side in self.sides)

    def solve(self, precedence: Precedence) -> tuple[float, dict[int, int]]:
        members = set(self.members)
        precedence = frozenset(pair for pair in precedence if members.issuperset(pair))
        if precedence not in self.solved:
            self.solved[precedence] = (
                self._best_order(precedence)
                if self.sides
                else solve_piece(self.choices, self.members, self.owned, precedence)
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
            return separator if pays or len(graph) > MAX_PIECE else []
    return []
