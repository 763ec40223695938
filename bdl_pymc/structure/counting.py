"""Kernels that count the cases over sets of variables, and cache two sums for each set.

A small table is counted 64 cases at a time, from one row of bits for each state. A large one is
counted case by case. Variable V, one past the last, has a single state: it pads a set.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba.extending import intrinsic

from bdl_pymc.compiled import kernel
from bdl_pymc.validation import MAX_FAMILY_ENTRIES

_MOST_BIT_ROWS = 256  # past this many, a pass over the cases is quicker
_SCRATCH_WORDS = 4_000_000  # 32 MB for each half of the scratch
_CELLS_AT_ONCE = 4_000_000  # 16 MB of indicators
_EMPTY_SET_KEY = np.uint64(0x9E3779B97F4A7C15)  # arbitrary, but not the zero of a free slot


class Columns(NamedTuple):
    codes: np.ndarray  # (V + 1, N) int16
    cards: np.ndarray  # (V + 1,)
    first_state: np.ndarray  # (V + 2,) into `bits`
    bits: np.ndarray  # (states, W) uint64: the cases that have each state
    tags: np.ndarray  # (V + 1,) random uint64; a set's key is the XOR of its members' tags
    scratch: np.ndarray  # (2, rows, W)

    @classmethod
    def of(cls, codes: np.ndarray, cards: np.ndarray) -> "Columns":
        """Lay out complete cases (N, V) for counting."""
        columns = np.zeros((len(cards) + 1, len(codes)), dtype=np.int16)
        columns[:-1] = codes.T
        cards = np.append(cards, 1).astype(np.int64)
        first_state = np.append(0, cards.cumsum())
        words = math.ceil(len(codes) / 64)
        bits = np.zeros((first_state[-1], 8 * words), dtype=np.uint8)
        for column, first, card in zip(columns, first_state, cards, strict=False):
            for state in range(card):
                packed = np.packbits(column == state)
                bits[first + state, : len(packed)] = packed
        tags = np.random.default_rng(0).integers(2**64, size=len(cards), dtype=np.uint64)
        tags[-1] = 0
        rows = max(1, min(_MOST_BIT_ROWS, _SCRATCH_WORDS // words))
        scratch = np.empty((2, rows + 1, words), dtype=np.uint64)
        return cls(columns, cards, first_state, bits.view(np.uint64), tags, scratch)


@intrinsic
def _popcount(_: Any, word: Any) -> Any:
    return word(word), lambda context, builder, signature, values: builder.ctpop(values[0])


@kernel
def _slot(keys: np.ndarray, key: Any) -> Any:
    """Open addressing in a table whose length is a power of two. Zero marks a free slot."""
    slot = np.int64(key >> np.uint64(1)) & (len(keys) - 1)
    while keys[slot] != key and keys[slot] != 0:
        slot = (slot + 1) & (len(keys) - 1)
    return slot


@kernel
def rehash(keys: np.ndarray, sums: np.ndarray, new_keys: np.ndarray, new_sums: np.ndarray) -> None:
    for old in range(len(keys)):
        if keys[old]:
            new = _slot(new_keys, keys[old])
            new_keys[new] = keys[old]
            new_sums[new, 0], new_sums[new, 1] = sums[old, 0], sums[old, 1]


@kernel
def _split(data: Any, base: np.ndarray, totals: np.ndarray) -> tuple[int, int]:
    """The bit rows of a set's occupied cells: which half of the scratch, and how many."""
    bits, scratch, side, cells = data.bits, data.scratch, 0, 1
    for word in range(bits.shape[1]):
        scratch[0, 0, word] = bits[-1, word]
    totals[0] = data.codes.shape[1]
    for member in base:
        found = 0
        for cell in range(cells):
            for state in range(data.first_state[member], data.first_state[member + 1]):
                source, mask, target = scratch[side, cell], bits[state], scratch[1 - side, found]
                count = np.uint64(0)
                for word in range(len(mask)):
                    both = source[word] & mask[word]
                    target[word] = both
                    count += _popcount(both)
                totals[found] = count
                if count:
                    found += 1
        side, cells = 1 - side, found
    return side, cells


@kernel
def _count_bits(rows: np.ndarray, totals: np.ndarray, masks: np.ndarray, out: np.ndarray) -> None:
    """Split each cell by the states in `masks`. The last state takes what is left."""
    card = len(masks)
    for cell in range(len(rows)):
        row, left = rows[cell], totals[cell]
        for state in range(card - 1):
            mask, count = masks[state], np.uint64(0)
            for word in range(len(row)):
                count += _popcount(row[word] & mask[word])
            out[cell * card + state] = count
            left -= np.int64(count)
        out[cell * card + card - 1] = left


@kernel
def _locate(data: Any, base: np.ndarray, cell_of_case: np.ndarray) -> None:
    for case in range(len(cell_of_case)):
        cell_of_case[case] = 0
    for member in base:
        column, card = data.codes[member], np.int32(data.cards[member])
        for case in range(len(column)):
            cell_of_case[case] = cell_of_case[case] * card + column[case]


@kernel
def _count_cases(cell_of_case: np.ndarray, column: np.ndarray, card: int, out: np.ndarray) -> None:
    for cell in range(len(out)):
        out[cell] = 0
    for case in range(len(column)):
        out[np.uint32(cell_of_case[case] * card + column[case])] += 1


@kernel
def _reduce(counts: np.ndarray, weight: float, alpha: float) -> tuple[float, float]:
    evidence, fit, empty = 0.0, 0.0, math.lgamma(alpha)
    for count in counts:
        if count:
            cases = count * weight
            evidence += math.lgamma(alpha + cases) - empty
            fit += cases * math.log(cases)
    return evidence, fit


@kernel
def set_sums(
    data: Any,
    keys: np.ndarray,
    sums: np.ndarray,
    weight: float,
    strength: float,
    bases: np.ndarray,
    extras: np.ndarray,
    out: np.ndarray,
) -> int:
    """Fill `out` (3, B, K) for each of the sets `bases` (B, D) with each of `extras` (K,) added.

    With n a cell's weighted count and a = strength / cells, the three are the sum of
    lgamma(a + n) - lgamma(a), the sum of n log n, and the number of cells. They are NaN if the
    extra is in the base already or the table is too large. Returns how many tables were counted.
    """
    padding, most_rows = len(data.cards) - 1, data.scratch.shape[1] - 1
    cell_of_case = np.empty(data.codes.shape[1], np.int32)
    counts, totals = np.empty(MAX_FAMILY_ENTRIES, np.int64), np.empty(most_rows + 1, np.int64)
    counted = 0
    for row in range(len(bases)):
        base, base_key, base_size = bases[row], _EMPTY_SET_KEY, 1.0
        for member in base:
            base_key ^= data.tags[member]
            base_size *= data.cards[member]
        side, cells, located = 0, 0, False
        for position in range(len(extras)):
            extra = extras[position]
            card, key = data.cards[extra], base_key ^ data.tags[extra]
            size = base_size * card
            refused = size > MAX_FAMILY_ENTRIES
            for member in base:
                refused |= member == extra and extra != padding
            if refused:
                out[0, row, position] = out[1, row, position] = out[2, row, position] = np.nan
                continue
            slot = _slot(keys, key)
            if not keys[slot]:
                if not cells and base_size <= most_rows:
                    side, cells = _split(data, base, totals)
                if cells and cells * (card - 1) <= 2 * _MOST_BIT_ROWS:
                    table, first = counts[: cells * card], data.first_state[extra]
                    masks = data.bits[first : first + card]
                    _count_bits(data.scratch[side][:cells], totals, masks, table)
                else:
                    if not located:
                        _locate(data, base, cell_of_case)
                    table, located = counts[: int(size)], True
                    _count_cases(cell_of_case, data.codes[extra], card, table)
                keys[slot] = key
                sums[slot, 0], sums[slot, 1] = _reduce(table, weight, strength / size)
                counted += 1
            out[0, row, position], out[1, row, position] = sums[slot, 0], sums[slot, 1]
            out[2, row, position] = size
    return counted


def count_table(codes: np.ndarray, cards: np.ndarray, members: list[int]) -> np.ndarray:
    """The counts with axes `members`, over those of the cases (N, V) that show them all."""
    cell, seen = np.zeros(len(codes), dtype=np.int64), np.ones(len(codes), dtype=bool)
    for member in members:
        cell = cell * cards[member] + codes[:, member]
        seen &= codes[:, member] >= 0
    return np.bincount(cell[seen], minlength=cards[members].prod()).reshape(cards[members])


def pair_counts(codes: np.ndarray, cards: np.ndarray) -> np.ndarray:
    """Count the cases that have each pair of states, over all the variables' states."""
    first, states = np.cumsum(cards) - cards, int(cards.sum())
    counts = np.zeros((states, states))
    for block in np.array_split(codes, 1 + len(codes) * states // _CELLS_AT_ONCE):
        indicators = np.zeros((len(block), states), dtype=np.float32)
        np.put_along_axis(indicators, block + first, 1, axis=1)
        counts += indicators.T @ indicators
    return counts
