"""Kernels of the order search.

A state is (4, V): the order, each variable's place in it, the mask of its candidates that come
before it, and the position in the menu of the best parent set within that mask.
"""

from typing import Any, NamedTuple

import numpy as np

from bdl_pymc.compiled import kernel

_ORDER, _PLACE, _BEFORE, _CHOICE = range(4)


class Menu(NamedTuple):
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
    menu: Any, state: np.ndarray, variable: int, target: int, unsettled: np.ndarray, commit: bool
) -> tuple[float, int]:
    """Slide a variable towards a place, as far as the required arcs let it.

    Returns the greatest gain on the way, and its place. Only `commit` changes the state.
    """
    first, masks, values = menu.first, menu.masks, menu.values
    place, before, choice = (
        state[_PLACE, variable],
        state[_BEFORE, variable],
        state[_CHOICE, variable],
    )
    step = 1 if target > place else -1
    gain, best_gain, best_place = 0.0, 0.0, place
    while place != target:
        other = state[_ORDER, place + step]
        mine, theirs = menu.bit[variable, other], menu.bit_in[variable, other]
        if mine | theirs:
            if menu.required[variable, other] or menu.required[other, variable]:
                break
            before ^= mine
            their_before, their_choice = state[_BEFORE, other] ^ theirs, state[_CHOICE, other]
            own = _rechoose(masks, first[variable], choice, before, mine)
            new = _rechoose(masks, first[other], their_choice, their_before, theirs)
            gain += values[own] - values[choice] + values[new] - values[their_choice]
            if commit:
                state[_BEFORE, other], state[_CHOICE, other] = their_before, new
                unsettled[other] |= own != choice or new != their_choice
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
def _settle(menu: Any, state: np.ndarray, unsettled: np.ndarray, tolerance: float) -> float:
    """Move unsettled variables to their best places until none is left. Returns the score."""
    size, moved = len(unsettled), True
    look, commit, front = np.bool_(False), np.bool_(True), np.int64(0)  # no literals: one compile
    while moved:
        moved = False
        for variable in range(size):
            if unsettled[variable]:
                unsettled[variable] = False
                early, early_place = _slide(menu, state, variable, front, unsettled, look)
                late, late_place = _slide(menu, state, variable, size - 1, unsettled, look)
                if max(early, late) > tolerance:
                    target = early_place if early > late else late_place
                    _slide(menu, state, variable, target, unsettled, commit)
                    moved = True
    score = 0.0
    for variable in range(size):
        score += menu.values[state[_CHOICE, variable]]
    return score


@kernel
def _random_neighbour(menu: Any, state: np.ndarray, variable: int, uniform: float) -> int:
    """One of a variable's present parents and children; itself if it has none."""
    found, count = np.empty(state.shape[1], np.int64), 0
    found[0], own = variable, menu.masks[state[_CHOICE, variable]]
    for other in range(len(found)):
        theirs = menu.bit_in[variable, other]
        if own & menu.bit[variable, other] or (
            theirs and theirs & menu.masks[state[_CHOICE, other]]
        ):
            found[count] = other
            count += 1
    return found[int(uniform * count)]


@kernel
def shake_and_settle(
    menu: Any, order: np.ndarray, shakes: np.ndarray, tolerance: float
) -> np.ndarray:
    """Improve `order` (V,) in place, and return each variable's position in the menu.

    Each row of uniforms in `shakes` throws the variables on a short random walk to random places.
    The order then settles, and is kept unless it is worse.
    """
    size = len(order)
    state, unsettled = np.zeros((4, size), np.int64), np.ones(size, np.bool_)
    for place in range(size):
        variable = order[place]
        state[_ORDER, place], state[_PLACE, variable] = variable, place
        for earlier in order[:place]:
            state[_BEFORE, variable] |= menu.bit[variable, earlier]
        first, before = menu.first[variable], state[_BEFORE, variable]
        state[_CHOICE, variable] = _rechoose(menu.masks, first, first, before, 0)
    score = _settle(menu, state, unsettled, tolerance)
    for uniforms in shakes:
        trial, variable = state.copy(), int(uniforms[1] * size)
        for step in range(1, 2 + int(uniforms[0] * (len(uniforms) // 2 - 1))):
            target = int(uniforms[2 * step] * size)
            _slide(menu, trial, variable, target, unsettled, np.bool_(True))
            unsettled[variable] = True
            variable = _random_neighbour(menu, state, variable, uniforms[2 * step + 1])
        value = _settle(menu, trial, unsettled, tolerance)
        if value >= score - tolerance:
            state, score = trial, max(score, value)
    for place in range(size):
        order[place] = state[_ORDER, place]
    return state[_CHOICE]
