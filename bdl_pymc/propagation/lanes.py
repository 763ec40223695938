"""Kernels that run a group for many sets of tables, or of evidence, side by side.

Those B *lanes*, as in a vector register, are the innermost axis of every array. The forward pass
sums each step's table (rows * states, B) into its message (rows, B), and leaves p(state | row) in
the table. The backward pass multiplies out

    p(row, state | evidence) = p(row | evidence) * p(state | row)

and adds it to the marginals, to the expected counts, and to the rows of the earlier steps.

References
----------
Koller and Friedman (2009). Probabilistic Graphical Models, chapter 10.
"""

from typing import Any

import numpy as np

from bdl_pymc.compiled import kernel

_OPERANDS_A_LOGARITHM = 12  # a longer product could underflow
_RESCALE_BELOW = 1e-10  # so that a product of 12 messages stays far from underflow
_LOG_OF_NOTHING = -1e300  # finite, since the difference of two infinities is no number
_SMALLEST_DOUBLE = 5e-324  # as a divisor, leaves an impossible row at zero


@kernel(_nrt=False)
def _multiply(
    steps: Any,
    step: int,
    theta: np.ndarray,
    slot: np.ndarray,
    messages: np.ndarray,
    message_at: np.ndarray,
    table: np.ndarray,
    logarithms: np.ndarray,
) -> bool:
    """Fill a step's `table` (entries, B). True if it had to be left as logarithms."""
    start, stop = np.int64(steps.operand_start[step]), np.int64(steps.operand_start[step + 1])
    in_logarithms, lanes = stop - start > _OPERANDS_A_LOGARITHM, range(table.shape[1])
    for entry in range(len(table)):
        for operand in range(start, stop):
            offset, child = np.int64(steps.maps[steps.map[operand] + entry]), steps.child[operand]
            if child < 0:
                source = theta[slot[steps.base[operand] + offset]]
            else:
                source = messages[message_at[child] + offset]
            turn = (operand - start) % _OPERANDS_A_LOGARITHM
            if turn == 0:
                for lane in lanes:
                    table[entry, lane] = source[lane]
            else:
                for lane in lanes:
                    table[entry, lane] *= source[lane]
            if in_logarithms and (turn == _OPERANDS_A_LOGARITHM - 1 or operand == stop - 1):
                for lane in lanes:
                    before = logarithms[lane] if operand - start >= _OPERANDS_A_LOGARITHM else 0.0
                    table[entry, lane] = logarithms[lane] = before + np.log(table[entry, lane])
    return in_logarithms


@kernel(_nrt=False)
def _exponentiate(table: np.ndarray, log_likelihood: np.ndarray) -> None:
    for lane in range(table.shape[1]):
        largest = _LOG_OF_NOTHING
        for entry in range(len(table)):
            largest = max(largest, table[entry, lane])
        for entry in range(len(table)):
            table[entry, lane] = np.exp(table[entry, lane] - largest)
        log_likelihood[lane] += largest


@kernel(_nrt=False)
def _sum_out(
    table: np.ndarray, message: np.ndarray, log_likelihood: np.ndarray, largest: np.ndarray
) -> None:
    """Sum the rows of `table` into `message`, and turn each into a conditional distribution."""
    card, lanes = len(table) // len(message), range(table.shape[1])
    for lane in lanes:
        largest[lane] = 0.0
    for row in range(len(message)):
        for lane in lanes:
            message[row, lane] = table[row * card, lane]
        for entry in range(row * card + 1, (row + 1) * card):
            for lane in lanes:
                message[row, lane] += table[entry, lane]
        for entry in range(row * card, (row + 1) * card):
            for lane in lanes:
                table[entry, lane] /= max(message[row, lane], _SMALLEST_DOUBLE)
        for lane in lanes:
            largest[lane] = max(largest[lane], message[row, lane])
    for lane in lanes:
        if 0 < largest[lane] < _RESCALE_BELOW:
            log_likelihood[lane] += np.log(largest[lane])
            for row in range(len(message)):
                message[row, lane] /= largest[lane]


@kernel
def propagate(
    steps: Any,
    groups: np.ndarray,
    theta: np.ndarray,
    slot: np.ndarray,
    evidence: np.ndarray,
    log_likelihood: np.ndarray,
    marginals: np.ndarray,
    counts: np.ndarray,
) -> None:
    """Run G groups in B lanes, adding to three outputs that start as zeros.

    Entry f of the tables is row `slot[f]` of `theta` (E, B) and of `counts` (E, B), its expected
    count. `evidence` (steps of a group, B) fixes a step's variable where it is not negative.
    `log_likelihood` is (G, B). `marginals` has a row for each state of each step of each group.
    `evidence`, `marginals` and `counts` are skipped if they have no rows.
    """
    width, most_entries, most_rows = theta.shape[1], 0, 0
    for group in groups:
        entries = rows = 0
        for step in steps.group_step[steps.group_start[group] : steps.group_start[group + 1]]:
            entries += np.int64(steps.rows[step] * steps.card[step])
            rows += np.int64(steps.rows[step])
        most_entries, most_rows = max(most_entries, entries), max(most_rows, rows)
    tables, messages = np.empty((most_entries, width)), np.empty((most_rows, width))
    message_at, scratch = np.empty(len(steps.rows), np.int64), np.empty(width)
    lanes, marginal_end = range(width), 0

    for place, group in enumerate(groups):
        order = steps.group_step[steps.group_start[group] : steps.group_start[group + 1]]
        table_end = message_end = 0
        for turn, step in enumerate(order):
            rows, card = np.int64(steps.rows[step]), np.int64(steps.card[step])
            table, message_at[step] = tables[table_end : table_end + rows * card], message_end
            in_logarithms = _multiply(
                steps, step, theta, slot, messages, message_at, table, scratch
            )
            if len(evidence):
                for entry in range(len(table)):
                    state = entry % card
                    for lane in lanes:
                        if evidence[turn, lane] >= 0 and evidence[turn, lane] != state:
                            table[entry, lane] = -np.inf if in_logarithms else 0.0
            if in_logarithms:
                _exponentiate(table, log_likelihood[place])
            _sum_out(
                table, messages[message_end : message_end + rows], log_likelihood[place], scratch
            )
            table_end, message_end = table_end + rows * card, message_end + rows
            marginal_end += card
        for lane in lanes:
            log_likelihood[place, lane] += np.log(messages[message_end - 1, lane])
        if len(marginals) == 0 and len(counts) == 0:
            continue

        # Going back, each message's place holds the posterior of its row.
        for row in range(message_end):
            for lane in lanes:
                messages[row, lane] = 1.0 if row == message_end - 1 else 0.0
        marginal = marginal_end
        for step in order[::-1]:
            rows, card = np.int64(steps.rows[step]), np.int64(steps.card[step])
            table_end, marginal = table_end - rows * card, marginal - card
            for entry in range(rows * card):
                row = message_at[step] + entry // card
                for lane in lanes:
                    scratch[lane] = tables[table_end + entry, lane] * messages[row, lane]
                if len(marginals):
                    row = marginal + entry % card
                    for lane in lanes:
                        marginals[row, lane] += scratch[lane]
                for operand in range(steps.operand_start[step], steps.operand_start[step + 1]):
                    offset = np.int64(steps.maps[steps.map[operand] + entry])
                    if steps.child[operand] >= 0:
                        row = message_at[steps.child[operand]] + offset
                        for lane in lanes:
                            messages[row, lane] += scratch[lane]
                    elif len(counts):
                        row = slot[steps.base[operand] + offset]
                        for lane in lanes:
                            counts[row, lane] += scratch[lane]


@kernel
def entries_of(steps: Any, group: int, size: int) -> np.ndarray:
    """A mask (F,) of the CPT entries that a group reads."""
    read = np.zeros(size, np.bool_)
    for step in steps.group_step[steps.group_start[group] : steps.group_start[group + 1]]:
        for operand in range(steps.operand_start[step], steps.operand_start[step + 1]):
            if steps.child[operand] < 0:
                for entry in range(steps.rows[step] * steps.card[step]):
                    read[steps.base[operand] + steps.maps[steps.map[operand] + entry]] = True
    return read
