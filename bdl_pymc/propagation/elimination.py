"""Kernels that turn cases (N, V) into elimination steps. `program.py` describes what they build.

Within a group, the next variable to sum out is the one with the least weighted fill:

    fill(X) = sum over pairs of X's neighbours not yet joined of states(one) * states(other)

References
----------
Koller and Friedman (2009). Probabilistic Graphical Models, section 9.4.3.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.typed import Dict

from bdl_pymc.compiled import kernel
from bdl_pymc.propagation.layout import MISSING

# The columns of a step and of an operand, which `program.Steps` explains.
VARIABLE, CARD, MESSAGE, ROWS, FIRST_OPERAND = range(5)
BASE, MAP, CHILD = range(3)

_KEY = types.UniTuple(types.uint64, 2)
# The hash's constants are arbitrary, with well-mixed bits; its multipliers are odd.
_SEED = (np.uint64(0x243F6A8885A308D3), np.uint64(0x13198A2E03707344))


class Built(NamedTuple):
    """Each array named `_start` cuts the next into runs, one for each group or case."""

    steps: np.ndarray  # (steps, 5)
    operands: np.ndarray  # (operands, 3)
    maps: np.ndarray
    group_start: np.ndarray
    group_step: np.ndarray
    case_group_start: np.ndarray
    case_group: np.ndarray
    case_entry_start: np.ndarray
    case_entry: np.ndarray  # those of the fully observed families
    too_wide: np.ndarray  # (N,)


@kernel
def _mix(key: Any, value: int) -> Any:
    """Extend a 128-bit hash: wide enough that equal keys can be taken for equal things."""
    low = (key[0] ^ np.uint64(value)) * np.uint64(0x9E3779B97F4A7C15)
    high = (key[1] + np.uint64(value)) * np.uint64(0xD6E8FEB86659FD93)
    return low ^ (low >> np.uint64(29)), high ^ (high >> np.uint64(32))


@kernel
def _root(link: np.ndarray, node: int) -> int:
    while link[node] != node:
        link[node] = link[link[node]]
        node = link[node]
    return node


@kernel
def _find_groups(
    layout: Any, case: np.ndarray, hidden: np.ndarray, base: np.ndarray, group: np.ndarray
) -> None:
    """Split one case (V,) into groups of missing cells that share no family.

    Fills `hidden` (missing and not barren), `base` (each family's entry with its hidden members
    at state 0; -1 if barren) and `group` (the first member of a family's group; -1 for none).
    """
    start, members, strides = layout.family_start, layout.family_member, layout.family_stride
    link = np.arange(len(case))
    for variable in range(len(case)):
        hidden[variable] = case[variable] < MISSING  # wanted, even if barren
    for position in range(len(case) - 1, -1, -1):
        variable = layout.order[position]
        base[variable], group[variable] = -1, -1
        if case[variable] < 0 and not hidden[variable]:
            continue
        base[variable] = layout.table_start[variable]
        for axis in range(start[variable], start[variable + 1]):
            member = members[axis]
            if case[member] >= 0:
                base[variable] += case[member] * strides[axis]
                continue
            hidden[member] = True
            if group[variable] >= 0:
                one, other = _root(link, member), _root(link, group[variable])
                link[max(one, other)] = min(one, other)
            group[variable] = member
    for variable in range(len(case)):
        if group[variable] >= 0:
            group[variable] = _root(link, group[variable])


@kernel
def _neighbours(adjacent: np.ndarray, node: int, found: np.ndarray) -> int:
    count = 0
    for other in range(len(adjacent)):
        if adjacent[node, other] and other != node:
            found[count] = other
            count += 1
    return count


@kernel
def _eliminate(adjacent: np.ndarray, cards: np.ndarray, limit: int) -> Any:
    """Order the nodes of a graph (M, M) by least weighted fill, then by table size.

    Returns each step's clique, with the eliminated node last, as (starts, nodes); or no steps at
    all once their tables pass `limit` entries. The graph is used up.
    """
    size = len(cards)
    score, stale = np.zeros(size), np.ones(size, np.bool_)
    near = np.empty(size, np.int64)
    starts, nodes, total = [0], [0][:0], 0.0  # [0][:0] is an empty list whose type numba knows
    for _ in range(size):
        best = 0
        for node in range(size):
            if stale[node] and score[node] < np.inf:
                fill, log_table = 0.0, np.log(cards[node])
                for i in range(_neighbours(adjacent, node, near)):
                    log_table += np.log(cards[near[i]])
                    for j in range(i):
                        if not adjacent[near[i], near[j]]:
                            fill += cards[near[i]] * cards[near[j]]
                tie_break = log_table / (1 + log_table)  # below 1, and fills are whole numbers
                score[node], stale[node] = fill + tie_break, False
            if score[node] < score[best]:
                best = node
        table = float(cards[best])
        for i in range(_neighbours(adjacent, best, near)):
            node = near[i]
            nodes.append(node)
            table *= cards[node]
            stale[node], adjacent[node, best] = True, False
            for j in range(i):
                if not adjacent[node, near[j]]:
                    adjacent[node, near[j]] = adjacent[near[j], node] = True
                    for other in range(size):
                        stale[other] |= adjacent[node, other] & adjacent[near[j], other]
        nodes.append(best)
        starts.append(len(nodes))
        score[best] = np.inf
        total += table
        if total > limit:
            return np.zeros(1, np.int64), np.zeros(0, np.int64)
    return np.array(starts), np.array(nodes)


@kernel
def _index_map(
    maps: Any, known: Any, clique: np.ndarray, cards: np.ndarray, stride: np.ndarray
) -> int:
    """Where in `maps` the offsets lie that take each entry of a clique to an operand's entry."""
    key = _SEED
    for node in clique:
        key = _mix(_mix(key, cards[node]), stride[node])
    if key not in known:
        first = known[key] = len(maps)
        maps.append(np.uint32(0))
        for axis in range(len(clique) - 1, -1, -1):
            filled = len(maps)
            for state in range(1, cards[clique[axis]]):
                for entry in range(first, filled):
                    maps.append(np.uint32(maps[entry] + state * stride[clique[axis]]))
    return known[key]


@kernel
def _group_graph(layout: Any, families: np.ndarray, hidden: np.ndarray, local: np.ndarray) -> Any:
    """A group's members, their cards and their moral graph. `local` gets their positions."""
    members = np.array([family for family in families if hidden[family]])
    cards = np.empty(len(members), np.int64)
    for position, member in enumerate(members):
        local[member], cards[position] = position, layout.cards[member]
    adjacent = np.zeros((len(members), len(members)), np.bool_)
    for family in families:
        axes = layout.family_member[layout.family_start[family] : layout.family_start[family + 1]]
        for one in axes:
            for other in axes:
                if hidden[one] and hidden[other]:
                    adjacent[local[one], local[other]] = True
    return members, cards, adjacent


@kernel
def _add_steps(
    layout: Any,
    families: np.ndarray,
    hidden: np.ndarray,
    base: np.ndarray,
    limit: int,
    built: Any,
) -> bool:
    """Append one group's steps, sharing any that another group has. False if it is too wide."""
    steps, operands, maps, group_steps, known_steps, known_maps, local = built
    members, cards, adjacent = _group_graph(layout, families, hidden, local)
    starts, nodes = _eliminate(adjacent, cards, limit)
    size = len(starts) - 1
    if size == 0:
        return False
    turn = np.empty(size, np.int64)
    for position in range(size):
        turn[nodes[starts[position + 1] - 1]] = position
    # A factor, whether a CPT or a step's message, waits for the first step that needs it.
    # Each step has a linked list of them: `waiting` holds its head, and `behind` the links.
    waiting = np.full(size, -1)
    behind = np.empty(len(families) + size, np.int64)
    for factor, family in enumerate(families):
        first = size
        for axis in range(layout.family_start[family], layout.family_start[family + 1]):
            if hidden[layout.family_member[axis]]:
                first = min(first, turn[local[layout.family_member[axis]]])
        behind[factor], waiting[first] = waiting[first], factor

    stride, made = np.zeros(size, np.int64), len(group_steps)
    for position in range(size):
        clique = nodes[starts[position] : starts[position + 1]]
        key = _mix(_SEED, members[clique[-1]])
        factor, first_operand = waiting[position], len(operands)
        while factor >= 0:
            for node in clique:
                stride[node] = 0
            if factor < len(families):
                family, child = families[factor], -1
                offset = base[family]
                for axis in range(layout.family_start[family], layout.family_start[family + 1]):
                    if hidden[layout.family_member[axis]]:
                        stride[local[layout.family_member[axis]]] = layout.family_stride[axis]
            else:
                earlier, length = factor - len(families), 1
                child = group_steps[made + earlier]
                offset = steps[child][MESSAGE]
                for axis in range(starts[earlier + 1] - 2, starts[earlier] - 1, -1):
                    stride[nodes[axis]] = length
                    length *= cards[nodes[axis]]
            index_map = _index_map(maps, known_maps, clique, cards, stride)
            operands.append((offset, index_map, child))
            key, factor = _mix(_mix(key, offset), index_map), behind[factor]

        rows, first = 1, size
        for node in clique[:-1]:
            rows, first = rows * cards[node], min(first, turn[node])
        if key in known_steps:
            while len(operands) > first_operand:
                operands.pop()
        else:
            known_steps[key] = len(steps)
            message = layout.table_start[-1]
            if len(steps):
                message = steps[-1][MESSAGE] + steps[-1][ROWS]
            variable = members[clique[-1]]
            steps.append((variable, cards[clique[-1]], message, rows, first_operand))
        group_steps.append(known_steps[key])
        if first < size:
            factor = len(families) + position
            behind[factor], waiting[first] = waiting[first], factor
    return True


@kernel
def _as_table(rows: Any, width: int) -> np.ndarray:
    table = np.empty((len(rows), width), np.int64)  # np.array refuses an empty list of tuples
    for row in range(len(rows)):
        for column in range(width):
            table[row, column] = rows[row][column]
    return table


@kernel
def build(layout: Any, codes: np.ndarray, group_limit: int, total_limit: int) -> Built:
    """Plan every case of `codes` (N, V)."""
    count = codes.shape[1]
    steps, operands = [(0, 0, 0, 0, 0)][:0], [(0, 0, 0)][:0]
    maps, group_steps, group_start = [np.uint32(0)][:0], [0][:0], [0]
    known_groups = Dict.empty(_KEY, types.int64)
    known_steps, known_maps = Dict.empty(_KEY, types.int64), Dict.empty(_KEY, types.int64)
    built = (steps, operands, maps, group_steps, known_steps, known_maps, np.zeros(count, np.int64))
    used, used_start, seen, seen_start = [0][:0], [0], [0][:0], [0]
    too_wide = np.zeros(len(codes), np.bool_)

    hidden, base = np.empty(count, np.bool_), np.empty(count, np.int64)
    group, behind, families = np.empty_like(base), np.empty_like(base), np.empty_like(base)
    first = np.full(count, -1)
    for case in range(len(codes)):
        _find_groups(layout, codes[case], hidden, base, group)
        for family in range(count - 1, -1, -1):
            if group[family] >= 0:
                behind[family], first[group[family]] = first[group[family]], family
            elif base[family] >= 0:
                seen.append(base[family])
        for leader in range(count):
            key, size = _SEED, 0
            while first[leader] >= 0:
                family = families[size] = first[leader]
                key = _mix(key, 2 * base[family] + (1 if hidden[family] else 0))
                first[leader], size = behind[family], size + 1
            if size == 0:
                continue
            if key not in known_groups:
                known_groups[key] = -1
                room = len(steps) == 0 or steps[-1][MESSAGE] + len(maps) < total_limit
                if room and _add_steps(layout, families[:size], hidden, base, group_limit, built):
                    known_groups[key] = len(group_start) - 1
                    group_start.append(len(group_steps))
            if known_groups[key] < 0:
                too_wide[case] = True
            else:
                used.append(known_groups[key])
        used_start.append(len(used))
        seen_start.append(len(seen))
    return Built(
        _as_table(steps, 5),
        _as_table(operands, 3),
        np.array(maps),
        np.array(group_start),
        np.array(group_steps),
        np.array(used_start),
        np.array(used),
        np.array(seen_start),
        np.array(seen),
        too_wide,
    )
