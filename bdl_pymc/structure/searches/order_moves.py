"""Kernels of the order search: iterated local search, where a move reinserts one variable.

A state is (4, V): the order, each variable's place in it, the mask of its candidates that come
before it, and the position in `ParentSets` of the best set within that mask.
"""

from typing import Any, NamedTuple

import numpy as np

from bdl_pymc.compiled import kernel

_ORDER, _PLACE, _BEFORE, _CHOICE = range(4)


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
def _slide(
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
            own = _rechoose(masks, first[variable], choice, before, mine)
            new = _rechoose(masks, first[other], their_choice, their_before, theirs)
            gain += values[own] - values[choice] + values[new] - values[their_choice]
            if commit:
                state[_BEFORE, other], state[_CHOICE, other] = their_before, new
                pending[other] |= own != choice or new != their_choice
            choice = own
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
                early, early_place = _slide(parent_sets, state, variable, front, pending, look)
                late, late_place = _slide(parent_sets, state, variable, size - 1, pending, look)
                if max(early, late) > tolerance:
                    target = early_place if early > late else late_place
                    _slide(parent_sets, state, variable, target, pending, commit)
                    moved = True
    score = 0.0
    for variable in range(size):
        score += parent_sets.values[state[_CHOICE, variable]]
    return score


@kernel
def _random_neighbour(parent_sets: Any, state: np.ndarray, variable: int, uniform: float) -> int:
    """One of a variable's present parents and children; itself if it has none."""
    found, count = np.empty(state.shape[1], np.int64), 0
    found[0], own = variable, parent_sets.masks[state[_CHOICE, variable]]
    for other in range(len(found)):
        theirs = parent_sets.bit_in[variable, other]
        if own & parent_sets.bit[variable, other] or (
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
            _slide(parent_sets, trial, variable, target, pending, np.bool_(True))
            pending[variable] = True
            variable = _random_neighbour(parent_sets, state, variable, uniforms[2 * step + 1])
        value = _climb(parent_sets, trial, pending, tolerance)
        if value >= score - tolerance:
            state, score = trial, max(score, value)
    for place in range(size):
        order[place] = state[_ORDER, place]
    return state[_CHOICE]
