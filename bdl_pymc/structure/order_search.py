"""Search over orders of the variables (after Teyssier and Koller 2005).

Given an order, each variable takes its best parent set among those before it, whatever the others
take. So one move, of one variable to its best place, can turn many arcs round at once.
"""

from collections.abc import Iterator

import numpy as np

from bdl_pymc.graphs import topological_order
from bdl_pymc.structure.constraints import Constraints, matrix_of
from bdl_pymc.structure.hill_climbing import hill_climbing
from bdl_pymc.structure.order_moves import Menu, shake_and_settle
from bdl_pymc.structure.parent_sets import MAX_CANDIDATES, members_of, promising_sets
from bdl_pymc.structure.scores import Dag, Scores, as_base

BEAM = 30
SHAKES_A_VARIABLE = 10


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
        dag = hill_climbing(scores, rules, best_order(scores, restricted, dag, rng, restarts), rng)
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
    menu = Menu(first, masks, values, bit, np.ascontiguousarray(bit.T), rules.required)

    def improve(order: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        shakes = rng.random((SHAKES_A_VARIABLE * size, 25))
        choice = shake_and_settle(menu, order, shakes, scores.tolerance)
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
    """Parents, children and the children's other parents; then the best of the rest, in turn by
    their score beside the present parents and by their score alone."""
    arcs, chosen = matrix_of(dag), rules.allowed.copy()
    for child, parents in enumerate(dag):
        others = np.flatnonzero(rules.allowed[child])
        if len(others) <= k:
            continue
        beside, alone = (
            np.argsort(-scores.extended(child, as_base(given), others)[0], kind="stable").argsort()
            for given in (parents, ())
        )
        children = arcs[:, child]
        kinship = 4 * arcs[child] + 2 * children + arcs[children].any(axis=0)
        ranking = np.lexsort((alone, np.minimum(beside, alone), -kinship[others]))
        room = min(max(k, np.count_nonzero(kinship[others]) + k // 4), MAX_CANDIDATES)
        chosen[child, others[ranking[room:]]] = False
    return chosen
