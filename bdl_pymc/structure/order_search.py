"""Search over orders of the variables.

    score(order) = sum over X of the best score(X | U), for U among the candidates before X

Each variable chooses whatever the others take, since no cycle can arise. So one move, of one
variable to its best place in the order (V,), can turn many arcs round at once.

First each variable's parent sets are pruned to those worth having, and held as bit masks over its
candidates. Then the kernels run an iterated local search. Their state is (4, V): the order, each
variable's place in it, the mask of its candidates that come before it, and the position in
`ParentSets` of the best set within that mask.

References
----------
Teyssier and Koller (2005). Ordering-based search: a simple and effective algorithm for learning
Bayesian networks. UAI.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from bdl_pymc.compiled import kernel
from bdl_pymc.graphs import topological_order
from bdl_pymc.network.constraints import Constraints, Dag, matrix_of
from bdl_pymc.structure.local_search import hill_climbing
from bdl_pymc.structure.scores import Scores, as_base

BEAM = 30  # parent sets of each size that are grown further
PERTURBATIONS_A_VARIABLE = 10
_UNIFORMS_A_PERTURBATION = 25  # enough for a walk over 11 variables

MAX_CANDIDATES = 62  # so that a mask fits a signed 64-bit integer
_TRIALS_A_SET = 4  # several trials find the same winner
_MOST_BARRED = 0.8  # share of the candidates; past this, hardly any set is left

_ORDER, _PLACE, _BEFORE, _CHOICE = range(4)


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
    sets = [_pruned_parent_sets(scores, rules, v, start[v], BEAM, rng) for v in range(size)]
    masks, values = map(np.concatenate, zip(*sets, strict=True))
    bit = np.zeros((size, size), dtype=np.int64)
    for child, pool in enumerate(candidates):
        bit[child, pool] = 1 << np.arange(len(pool))
    first = np.cumsum([0, *(len(of_child) for of_child, _ in sets)])
    parent_sets = ParentSets(first, masks, values, bit, np.ascontiguousarray(bit.T), rules.required)

    def improve(order: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        perturbations = rng.random((PERTURBATIONS_A_VARIABLE * size, _UNIFORMS_A_PERTURBATION))
        choice = iterated_local_search(parent_sets, order, perturbations, scores.tolerance)
        return values[choice].sum(), order, choice

    orders = [topological_order(dict(enumerate(start)))]
    orders += [_random_order(rules.required, rng) for _ in range(restarts)]
    runs = [improve(np.array(order)) for order in orders]
    score, order, choice = max(runs, key=lambda run: run[0])
    if restarts:
        score, order, choice = improve(order)
    if score <= scores.total(start) + scores.tolerance:
        return start
    return tuple(
        members_of(pool, mask) for pool, mask in zip(candidates, masks[choice], strict=True)
    )


def _random_order(required: np.ndarray, rng: np.random.Generator) -> list[int]:
    shuffled = rng.permutation(len(required)).tolist()
    return topological_order({v: np.flatnonzero(required[v]).tolist() for v in shuffled})


def _candidates(scores: Scores, rules: Constraints, dag: Dag, k: int) -> np.ndarray:
    """Mark (V, V) [child, parent] each variable's Markov blanket, and the best of the rest.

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
    """Give 0 to the greatest value, 1 to the next, and so on."""
    return np.argsort(-values, kind="stable").argsort()


def mask_of(candidates: np.ndarray, members: tuple[int, ...] | np.ndarray) -> int:
    return sum(1 << bit for bit, other in enumerate(candidates.tolist()) if other in members)


def members_of(candidates: np.ndarray, mask: int) -> tuple[int, ...]:
    return tuple(other for bit, other in enumerate(candidates.tolist()) if mask >> bit & 1)


def bases_of(candidates: np.ndarray, masks: np.ndarray) -> np.ndarray:
    """Turn masks (B,) with D bits each into their members (B, D)."""
    held = np.nonzero(masks[:, None] >> np.arange(len(candidates)) & 1)[1]
    return candidates[held].reshape(len(masks), -1)


def _pruned_parent_sets(
    scores: Scores,
    rules: Constraints,
    child: int,
    parents: tuple[int, ...],
    beam: int,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """Masks and their scores, best first: the present `parents`, and sets that beat their subsets.

    Sets grow one member at a time. Every single candidate is grown, to find pairs that tell only
    together. After that about `beam` sets of each size are, and those next to the present one.
    """
    candidates = np.flatnonzero(rules.allowed[child])
    bits, required = 1 << np.arange(len(candidates)), np.flatnonzero(rules.required[child])
    required_mask, present = mask_of(candidates, required), mask_of(candidates, parents)
    masks, to_beat = np.array([required_mask]), np.array([scores.family(child, required.tolist())])
    found = [(masks, to_beat), (np.array([present]), np.array([scores.family(child, parents)]))]
    removable = bits[(bits & present & ~required_mask) > 0]
    near = np.append(present, present ^ removable)
    for size in range(len(required), min(rules.max_parents, len(candidates))):
        seeds = near[np.bitwise_count(near) == size]
        if len(seeds):
            seed_scores = scores.extended(child, bases_of(candidates, seeds), scores.nothing)[:, 0]
            found.append((seeds, seed_scores))
            masks, to_beat = np.append(masks, seeds), np.append(to_beat, seed_scores)
        if not len(masks):
            if size > len(parents):
                break
            continue
        values = scores.extended(child, bases_of(candidates, masks), candidates)
        rows, columns = np.nonzero(values > -np.inf)
        grown, first, inverse = np.unique(
            masks[rows] | bits[columns], return_index=True, return_inverse=True
        )
        values, best_subset = values[rows[first], columns[first]], np.full(len(grown), -np.inf)
        np.maximum.at(best_subset, inverse, to_beat[rows])
        better = values > best_subset + scores.tolerance
        found.append((grown[better], values[better]))
        if size == len(required):
            masks, to_beat = grown, np.maximum(values, best_subset)
        else:
            masks, to_beat = _diverse_beam(grown[better], values[better], bits, beam, rng)
    masks, values = map(np.concatenate, zip(*found, strict=True))
    masks, first = np.unique(masks, return_index=True)
    order = np.argsort(-values[first], kind="stable")
    return masks[order], values[first][order]


def _diverse_beam(
    masks: np.ndarray, values: np.ndarray, bits: np.ndarray, beam: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The sets that win when random candidates are ruled out, as an order rules some out.

    The top scorers alone would all hold the variable's children.
    """
    if len(masks) <= beam:
        return masks, values
    order = np.argsort(-values, kind="stable")
    trials = _TRIALS_A_SET * beam
    is_barred = rng.random((trials, len(bits))) < rng.uniform(0, _MOST_BARRED, (trials, 1))
    in_every_set = np.bitwise_and.reduce(masks)
    barred = (is_barred @ bits) & ~in_every_set
    is_open = (masks[order] & barred[:, None]) == 0  # (trials, sets), best set first
    winners = order[np.unique(is_open.argmax(axis=1))]
    winners = rng.permutation(winners)[:beam]
    return masks[winners], values[winners]


class ParentSets(NamedTuple):
    """Each variable's parent sets, best first. One of them holds only its required parents."""

    first: np.ndarray  # (V + 1,) into the next two
    masks: np.ndarray
    values: np.ndarray
    bit: np.ndarray  # (V, V) [child, parent]: the parent's bit in the child's masks, or 0
    bit_in: np.ndarray  # its transpose
    required: np.ndarray  # (V, V) [child, parent]


@kernel(inline="always")
def _rechoose(masks: np.ndarray, first: int, choice: int, before: int, flipped: int) -> int:
    """The best set within `before`, which has just gained or lost the bit `flipped`."""
    if before & flipped:
        choice = first
    while masks[choice] & ~before:
        choice += 1
    return choice


@kernel
def _reinsert(
    parent_sets: Any,
    state: np.ndarray,
    variable: int,
    target: int,
    pending: np.ndarray,
    commit: bool,
) -> tuple[float, int]:
    """Slide a variable towards a place, as far as the required arcs let it.

    Returns the greatest gain on the way, and its place. Only `commit` changes the state.
    """
    first, masks, values = parent_sets.first, parent_sets.masks, parent_sets.values
    place = state[_PLACE, variable]
    before = state[_BEFORE, variable]
    choice = state[_CHOICE, variable]
    step = 1 if target > place else -1
    gain, best_gain, best_place = 0.0, 0.0, place
    while place != target:
        other = state[_ORDER, place + step]
        mine, theirs = parent_sets.bit[variable, other], parent_sets.bit_in[variable, other]
        if mine | theirs:
            if parent_sets.required[variable, other] or parent_sets.required[other, variable]:
                break
            before ^= mine
            their_before, their_choice = state[_BEFORE, other] ^ theirs, state[_CHOICE, other]
            my_new = _rechoose(masks, first[variable], choice, before, mine)
            their_new = _rechoose(masks, first[other], their_choice, their_before, theirs)
            gain += values[my_new] - values[choice] + values[their_new] - values[their_choice]
            if commit:
                state[_BEFORE, other], state[_CHOICE, other] = their_before, their_new
                pending[other] |= my_new != choice or their_new != their_choice
            choice = my_new
            if gain > best_gain:
                best_gain, best_place = gain, place + step
        if commit:
            state[_ORDER, place], state[_PLACE, other] = other, place
        place += step
    if commit:
        state[_ORDER, place], state[_PLACE, variable] = variable, place
        state[_BEFORE, variable], state[_CHOICE, variable] = before, choice
    return best_gain, best_place


@kernel
def _climb(parent_sets: Any, state: np.ndarray, pending: np.ndarray, tolerance: float) -> float:
    """Move pending variables to their best places until none is left. Returns the score."""
    size, moved = len(pending), True
    look, commit, front = np.bool_(False), np.bool_(True), np.int64(0)  # no literals: one compile
    while moved:
        moved = False
        for variable in range(size):
            if pending[variable]:
                pending[variable] = False
                early, early_place = _reinsert(parent_sets, state, variable, front, pending, look)
                late, late_place = _reinsert(parent_sets, state, variable, size - 1, pending, look)
                if max(early, late) > tolerance:
                    target = early_place if early > late else late_place
                    _reinsert(parent_sets, state, variable, target, pending, commit)
                    moved = True
    score = 0.0
    for variable in range(size):
        score += parent_sets.values[state[_CHOICE, variable]]
    return score


@kernel
def _random_neighbour(parent_sets: Any, state: np.ndarray, variable: int, uniform: float) -> int:
    """Pick one of a variable's present parents and children, or itself if it has none."""
    found, count = np.empty(state.shape[1], np.int64), 0
    found[0], parents_mask = variable, parent_sets.masks[state[_CHOICE, variable]]
    for other in range(len(found)):
        theirs = parent_sets.bit_in[variable, other]
        if parents_mask & parent_sets.bit[variable, other] or (
            theirs and theirs & parent_sets.masks[state[_CHOICE, other]]
        ):
            found[count] = other
            count += 1
    return found[int(uniform * count)]


@kernel
def iterated_local_search(
    parent_sets: Any, order: np.ndarray, perturbations: np.ndarray, tolerance: float
) -> np.ndarray:
    """Improve `order` (V,) in place, and return each variable's position in `parent_sets`.

    Each row of `perturbations` holds uniforms: one for the length of a random walk along the arcs,
    one for its start, and two a step. The variables on the walk move to random places. The order
    then climbs to a local maximum, which is kept unless it is worse.
    """
    size = len(order)
    state, pending = np.zeros((4, size), np.int64), np.ones(size, np.bool_)
    for place in range(size):
        variable = order[place]
        state[_ORDER, place], state[_PLACE, variable] = variable, place
        for earlier in order[:place]:
            state[_BEFORE, variable] |= parent_sets.bit[variable, earlier]
        first, before = parent_sets.first[variable], state[_BEFORE, variable]
        state[_CHOICE, variable] = _rechoose(parent_sets.masks, first, first, before, 0)
    score = _climb(parent_sets, state, pending, tolerance)
    for uniforms in perturbations:
        trial, variable = state.copy(), int(uniforms[1] * size)
        longest = len(uniforms) // 2 - 1
        length = 1 + int(uniforms[0] * longest)
        for step in range(1, length + 1):
            target = int(uniforms[2 * step] * size)
            _reinsert(parent_sets, trial, variable, target, pending, np.bool_(True))
            pending[variable] = True
            variable = _random_neighbour(parent_sets, state, variable, uniforms[2 * step + 1])
        value = _climb(parent_sets, trial, pending, tolerance)
        if value >= score - tolerance:
            state, score = trial, max(score, value)
    for place in range(size):
        order[place] = state[_ORDER, place]
    return state[_CHOICE]
