"""Every cycle lies inside one strongly connected component of H, so each is solved alone.

A component of M variables is solved by dynamic programming over its 2^M subsets S, with `best`
and H as in `restricted.py`:

    total(S) = max over X in S of total(S - X) + best_X(S - X)

References
----------
Friedman, Nachman and Pe'er (1999). Learning Bayesian network structure from massive datasets:
the "Sparse Candidate" algorithm. UAI.
Silander and Myllymaki (2006). A simple approach for finding the globally optimal Bayesian network
structure. UAI.
"""

from collections.abc import Iterable

import numpy as np

from bdl_pymc.compiled import kernel
from bdl_pymc.structure.constraints import Constraints
from bdl_pymc.structure.dag import Dag
from bdl_pymc.structure.decompositions.restricted import (
    Choices,
    dag_from,
    stacked,
    tabulate,
    too_tangled,
)
from bdl_pymc.structure.scores.bdeu import Scores
from bdl_pymc.structure.searches.parent_sets import mask_of

MAX_PIECE = 22  # variables: four million subsets


def strongly_connected_components(
    scores: Scores, rules: Constraints, start: Dag, rng: np.random.Generator
) -> Dag:
    choices, components = tabulate(scores, rules)
    if (largest := max(map(len, components))) > MAX_PIECE:
        cause = f"a component has {largest} variables, and the limit is {MAX_PIECE}"
        raise too_tangled("components", cause)
    before: dict[int, int] = {}
    for members in components:
        before |= solve_piece(choices, members, members)[1]
    return dag_from(choices, before)


def solve_piece(
    choices: list[Choices],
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
    """For each subset (2^M,): the best total if it comes first, and which member ends it."""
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
