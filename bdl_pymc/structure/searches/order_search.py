"""Search over orders of the variables.

    score(order) = sum over X of the best score(X | U), for U among the candidates before X

Each variable chooses whatever the others take, since no cycle can arise. So one move, of one
variable to its best place in the order (V,), can turn many arcs round at once.

References
----------
Teyssier and Koller (2005). Ordering-based search: a simple and effective algorithm for learning
Bayesian networks. UAI.
"""

from collections.abc import Iterator

import numpy as np

from bdl_pymc.graphs import topological_order
from bdl_pymc.structure.constraints import Constraints
from bdl_pymc.structure.dag import Dag, matrix_of
from bdl_pymc.structure.scores.bdeu import Scores, as_base
from bdl_pymc.structure.searches.hill_climbing import hill_climbing
from bdl_pymc.structure.searches.order_moves import ParentSets, iterated_local_search
from bdl_pymc.structure.searches.parent_sets import MAX_CANDIDATES, members_of, promising_sets

BEAM = 30  # parent sets of each size that are grown further
PERTURBATIONS_A_VARIABLE = 10
_UNIFORMS_A_PERTURBATION = 25  # enough for a walk over 11 variables


def order_search(
    scores: Scores,
    rules: Constraints,
    start: Dag,
    rng: np.random.Generator,
    k: int = 16,
    restarts: int = 4,
) -> Iterator[Dag]:
    """Each round picks candidates, searches the orders, and then climbs with every arc allowed."""
    dag, score = start, -np.inf
    while True:
        restricted = rules.within(_candidates(scores, rules, dag, k))
        dag = best_order(scores, restricted, dag, rng, restarts)
        dag = hill_climbing(scores, rules, dag, rng)
        yield dag
        previous, score = score, scores.total(dag)
        if score <= previous + scores.tolerance:
            return


def best_order(
    scores: Scores, rules: Constraints, start: Dag, rng: np.random.Generator, restarts: int = 4
) -> Dag:
    """Improve the start's own order, and `restarts` random ones."""
    size, candidates = len(start), [np.flatnonzero(row) for row in rules.allowed]
    sets = [promising_sets(scores, rules, v, start[v], BEAM, rng) for v in range(size)]
    masks, values = map(np.concatenate, zip(*sets, strict=True))
    bit = np.zeros((size, size), dtype=np.int64)
    for child, own in enumerate(candidates):
        bit[child, own] = 1 << np.arange(len(own))
    first = np.cumsum([0, *(len(own) for own, _ in sets)])
    parent_sets = ParentSets(first, masks, values, bit, np.ascontiguousarray(bit.T), rules.required)

    def improve(order: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        perturbations = rng.random((PERTURBATIONS_A_VARIABLE * size, _UNIFORMS_A_PERTURBATION))
        choice = iterated_local_search(parent_sets, order, perturbations, scores.tolerance)
        return values[choice].sum(), order, choice

    orders = [topological_order(dict(enumerate(start)))]
    orders += [_random_order(rules.required, rng) for _ in range(restarts)]
    score, order, choice = max((improve(np.array(o)) for o in orders), key=lambda run: run[0])
    if restarts:
        score, order, choice = improve(order)
    if score <= scores.total(start) + scores.tolerance:
        return start
    return tuple(members_of(own, mask) for own, mask in zip(candidates, masks[choice], strict=True))


def _random_order(required: np.ndarray, rng: np.random.Generator) -> list[int]:
    shuffled = rng.permutation(len(required)).tolist()
    return topological_order({v: np.flatnonzero(required[v]).tolist() for v in shuffled})


def _candidates(scores: Scores, rules: Constraints, dag: Dag, k: int) -> np.ndarray:
    """Each variable's Markov blanket and then the best of the rest, as (V, V) [child, parent].

    The rest come in turn by their score beside the present parents and by their score alone.
    """
    arcs, chosen = matrix_of(dag), rules.allowed.copy()
    for child, parents in enumerate(dag):
        others = np.flatnonzero(rules.allowed[child])
        if len(others) <= k:
            continue
        beside = _ranks(scores.extended(child, as_base(parents), others)[0])
        alone = _ranks(scores.extended(child, as_base(()), others)[0])
        is_parent, is_child = arcs[child, others], arcs[others, child]
        is_coparent = arcs[arcs[:, child]].any(axis=0)[others]
        # The last key sorts first.
        keys = (alone, np.minimum(beside, alone), ~is_coparent, ~is_child, ~is_parent)
        ranking = np.lexsort(keys)
        blanket = np.count_nonzero(is_parent | is_child | is_coparent)
        room = max(k, blanket + k // 4)  # a large blanket still leaves places for new candidates
        chosen[child, others[ranking[min(room, MAX_CANDIDATES) :]]] = False
    return chosen


def _ranks(values: np.ndarray) -> np.ndarray:
    """0 for the greatest value, 1 for the next, and so on."""
    return np.argsort(-values, kind="stable").argsort()
