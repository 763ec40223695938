"""The parent sets of one variable that are worth having, as bit masks over its candidates."""

import numpy as np

from bdl_pymc.structure.constraints import Constraints
from bdl_pymc.structure.scores.bdeu import Scores

MAX_CANDIDATES = 62  # so that a mask fits a signed 64-bit integer
_TRIALS_A_SET = 4  # several trials find the same winner
_MOST_BARRED = 0.8  # share of the candidates; past this, hardly any set is left


def mask_of(candidates: np.ndarray, members: tuple[int, ...] | np.ndarray) -> int:
    return sum(1 << bit for bit, other in enumerate(candidates.tolist()) if other in members)


def members_of(candidates: np.ndarray, mask: int) -> tuple[int, ...]:
    return tuple(other for bit, other in enumerate(candidates.tolist()) if mask >> bit & 1)


def bases_of(candidates: np.ndarray, masks: np.ndarray) -> np.ndarray:
    """Masks (B,) with D bits each, as members (B, D)."""
    held = np.nonzero(masks[:, None] >> np.arange(len(candidates)) & 1)[1]
    return candidates[held].reshape(len(masks), -1)


def promising_sets(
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
            own = scores.extended(child, bases_of(candidates, seeds), scores.nothing)[:, 0]
            found.append((seeds, own))
            masks, to_beat = np.append(masks, seeds), np.append(to_beat, own)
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
            masks, to_beat = _varied(grown[better], values[better], bits, beam, rng)
    masks, values = map(np.concatenate, zip(*found, strict=True))
    masks, first = np.unique(masks, return_index=True)
    order = np.argsort(-values[first], kind="stable")
    return masks[order], values[first][order]


def _varied(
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
