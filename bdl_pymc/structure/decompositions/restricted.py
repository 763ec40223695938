"""The restricted problem as tables, for the maximisers that divide and conquer.

H is the digraph with an arc from each candidate to its variable. For each of the 2^K subsets W of
a variable's K candidates,

    best(W) = max over U within W of score(variable | U)

A solution is given as each variable's mask of the candidates that come before it in some order.

References
----------
Friedman, Nachman and Pe'er (1999). Learning Bayesian network structure from massive datasets:
the "Sparse Candidate" algorithm. UAI.
"""

import itertools
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import networkx as nx
import numpy as np
from scipy.sparse.csgraph import connected_components

from bdl_pymc.errors import TooLargeError
from bdl_pymc.structure.constraints import Constraints
from bdl_pymc.structure.dag import Dag
from bdl_pymc.structure.scores.bdeu import Scores
from bdl_pymc.structure.searches.parent_sets import bases_of, mask_of, members_of

MAX_TABULATED = 12  # candidates of one variable: 4,096 subsets to score


class Choices(NamedTuple):
    """One variable's best parent set for each subset of its K candidates."""

    candidates: np.ndarray  # (K,)
    best: np.ndarray  # (2^K,) scores; minus infinity without a required parent
    winner: np.ndarray  # (2^K,) masks over `pool`
    pool: np.ndarray  # the candidates before any was set aside

    def keeping(self, kept: np.ndarray) -> "Choices":
        """Maximise out the other candidates: they are always on offer."""
        bits = 1 << np.arange(len(kept))
        count = int(kept.sum())
        subsets = (np.arange(1 << count)[:, None] >> np.arange(count)) & 1  # (2^count, count)
        masks = subsets @ bits[kept] + bits[~kept].sum()
        return Choices(self.candidates[kept], self.best[masks], self.winner[masks], self.pool)


def tabulate(scores: Scores, rules: Constraints) -> tuple[list[Choices], list[list[int]]]:
    """Every variable's choices within its own strongly connected component of H, and those.

    Candidates that no best set holds are dropped first, which changes no optimum.
    """
    if (widest := int(rules.allowed.sum(axis=1).max())) > MAX_TABULATED:
        raise TooLargeError(
            f"This maximizer scores every subset of a variable's candidates, so it takes at most "
            f"{MAX_TABULATED} of them, not {widest}. Lower k, or use the maximizer 'order'."
        )
    choices = [_choices(scores, rules, child) for child in range(len(rules.names))]
    arcs = np.zeros_like(rules.allowed)
    for child, own in enumerate(choices):
        arcs[child, own.candidates] = True
    count, component = connected_components(arcs, connection="strong")
    inner = [
        own.keeping(component[own.candidates] == component[v]) for v, own in enumerate(choices)
    ]
    return inner, [np.flatnonzero(component == number).tolist() for number in range(count)]


def dag_from(choices: list[Choices], before: Mapping[int, int]) -> Dag:
    return tuple(members_of(own.pool, own.winner[before[v]]) for v, own in enumerate(choices))


def stacked(
    choices: list[Choices], variables: list[int], members: list[int]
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


def family_of(choices: list[Choices], variable: int) -> set[int]:
    return {variable, *choices[variable].candidates.tolist()}


def moral_graph(choices: list[Choices], variables: Iterable[int]) -> nx.Graph:
    graph = nx.Graph()
    for variable in variables:
        graph.add_node(variable)
        graph.add_edges_from(itertools.combinations(sorted(family_of(choices, variable)), 2))
    return graph


def too_tangled(maximizer: str, cause: str) -> TooLargeError:
    return TooLargeError(
        f"The candidates are too tangled for the exact maximizer {maximizer!r}: {cause}. "
        "Lower k, or use the maximizer 'cluster_tree_heuristic' or 'order'."
    )


def _choices(scores: Scores, rules: Constraints, child: int) -> Choices:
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
    return Choices(pool, best, winner, pool).keeping(used > 0)
