"""Kernels that run a program's steps for one set of tables: sample, sum or impute.

One Gibbs sweep is data augmentation, which alternates two draws:

    missing cells ~ p(missing cells | observed cells, theta), jointly within each case
    each row of theta ~ Dirichlet(prior + counts of the completed cases)

`values` holds the F CPT entries and then every message. `flow` has the same layout, and holds
how many cases pass through each: its first F places end up as the counts. Indices are unsigned,
which spares numba its check for negative ones.

References
----------
Tanner and Wong (1987). The calculation of posterior distributions by data augmentation. JASA 82.
"""

from typing import Any

import numpy as np
from numpy import uint64 as index

from bdl_pymc.compiled import kernel

SMALLEST_ENTRY = 1e-150  # keeps logarithms finite, and the product of two entries above zero
_MOST_PLAIN_OPERANDS = 12  # longer products are taken through logarithms
_RESCALE_BELOW = 1e-10  # so that a product of 12 messages stays far from underflow
_SMALLEST_PRODUCT = 1e-100  # times SMALLEST_ENTRY, it is still a normal double
_LOG_OF_NOTHING = -1e300  # finite, since the difference of two infinities is no number
# The least rows of a message that is computed. Those with a single row cancel in sampling.
_FOR_SAMPLING, _FOR_LIKELIHOOD = np.int64(2), np.int64(1)
_MOST_SINGLE_DRAWS = 24  # beyond this, binomials are cheaper than one draw a case


@kernel
def _buffers(steps: Any, theta: np.ndarray) -> Any:
    size, largest = len(theta), 1
    for step in range(len(steps.rows)):
        size += np.int64(steps.rows[step])
        largest = max(largest, np.int64(steps.rows[step] * steps.card[step]))
    values = np.empty(size)
    for entry in range(len(theta)):
        values[entry] = theta[entry]
    return values, np.zeros(size), np.empty(largest), np.zeros(len(steps.rows))


@kernel(_nrt=False)
def _long_products(
    steps: Any, values: np.ndarray, step: int, first: int, count: int, table: np.ndarray
) -> float:
    largest = _LOG_OF_NOTHING
    for j in range(count):
        logarithm, product = 0.0, 1.0
        for operand in range(steps.operand_start[step], steps.operand_start[step + 1]):
            product *= values[steps.base[operand] + steps.maps[steps.map[operand] + first + j]]
            if product < _SMALLEST_PRODUCT:
                logarithm, product = logarithm + np.log(product), 1.0
        table[j] = logarithm + np.log(product)
        largest = max(largest, table[j])
    for j in range(count):
        table[j] = np.exp(table[j] - largest)
    return largest


@kernel(inline="always")
def _products(
    steps: Any, values: np.ndarray, step: int, first: int, count: int, table: np.ndarray
) -> float:
    """Put `count` entries of a step's table, from `first` on, in `table`; return the log scale."""
    start, stop = index(steps.operand_start[step]), index(steps.operand_start[step + index(1)])
    if stop - start > _MOST_PLAIN_OPERANDS:
        return _long_products(steps, values, step, first, count, table)
    base, offsets = index(steps.base[start]), steps.map[start] + first
    for j in range(count):
        table[j] = values[base + steps.maps[offsets + j]]
    for operand in range(start + index(1), stop):
        base, offsets = index(steps.base[operand]), steps.map[operand] + first
        for j in range(count):
            table[j] *= values[base + steps.maps[offsets + j]]
    return 0.0


@kernel(_nrt=False)
def _collect(
    steps: Any, values: np.ndarray, table: np.ndarray, log_scale: np.ndarray, least_rows: int
) -> None:
    """Compute the messages that have at least `least_rows` rows."""
    for step in range(index(len(steps.rows))):
        rows, card = index(steps.rows[step]), index(steps.card[step])
        message = index(steps.message[step])
        if rows < least_rows:
            values[message] = 1.0
            continue
        log_scale[step] = _products(steps, values, step, index(0), rows * card, table)
        largest = 0.0
        for row in range(rows):
            total = 0.0
            for state in range(card):
                total += table[row * card + state]
            values[message + row] = total
            largest = max(largest, total)
        if 0 < largest < _RESCALE_BELOW:
            log_scale[step] += np.log(largest)
            for row in range(rows):
                values[message + row] /= largest


@kernel(inline="always")
def _send(steps: Any, flow: np.ndarray, step: int, entry: int, cases: float) -> None:
    for operand in range(index(steps.operand_start[step]), steps.operand_start[step + index(1)]):
        flow[steps.base[operand] + steps.maps[steps.map[operand] + entry]] += cases


@kernel(inline="always")
def _accumulate(table: np.ndarray, card: int) -> None:
    for state in range(index(1), card):
        table[state] += table[state - index(1)]


@kernel(inline="always")
def _choose(cumulative: np.ndarray, card: int, rng: Any) -> int:
    """Draw a state, by counting the sums below a threshold: a branch here is mispredicted."""
    last = card - index(1)
    threshold, chosen = rng.random() * cumulative[last], index(0)
    for state in range(last):
        chosen += index(cumulative[state] <= threshold)
    return chosen


@kernel(inline="always")
def _start_flow(steps: Any, flow: np.ndarray) -> None:
    for group in range(len(steps.weight)):
        last = steps.group_step[steps.group_start[group + 1] - 1]
        flow[steps.message[last]] += steps.weight[group]


@kernel(_nrt=False)
def _distribute(
    steps: Any, values: np.ndarray, table: np.ndarray, flow: np.ndarray, rng: Any
) -> None:
    """Draw all hidden cells of all cases jointly, and add their counts to `flow[:F]`."""
    _start_flow(steps, flow)
    for backwards in range(len(steps.rows)):
        step = index(len(steps.rows) - 1 - backwards)
        card, message = index(steps.card[step]), index(steps.message[step])
        for row in range(index(steps.rows[step])):
            cases = flow[message + row]
            if cases == 0:
                continue
            flow[message + row] = 0.0
            _products(steps, values, step, row * card, card, table)
            _accumulate(table, card)
            if cases <= _MOST_SINGLE_DRAWS:
                for _ in range(int(cases)):
                    _send(steps, flow, step, row * card + _choose(table, card, rng), 1.0)
                continue
            for state in range(np.int64(card) - 1, 0, -1):
                if cases > 0:
                    lower = float(rng.binomial(int(cases), table[state - 1] / table[state]))
                    _send(steps, flow, step, row * card + index(state), cases - lower)
                    cases = lower
            _send(steps, flow, step, row * card, cases)


@kernel(_nrt=False)
def draw_tables(row_start: np.ndarray, counts: np.ndarray, rng: Any, theta: np.ndarray) -> None:
    """Fill `theta` (F,) with one Dirichlet draw a row. A count of zero gives exactly zero."""
    for row in range(len(row_start) - 1):
        entries = range(index(row_start[row]), index(row_start[row + 1]))
        small, total, largest = False, 0.0, -np.inf
        for entry in entries:
            small |= 0 < counts[entry] < 1
        for entry in entries:
            count = counts[entry]
            if count == 0:
                theta[entry] = -np.inf if small else 0.0
            elif small:  # in log space, where a tiny count does not round its draw to zero
                # Gamma(a) is Gamma(a + 1) times a uniform to the power 1 / a.
                logarithm = np.log(rng.standard_gamma(count + 1))
                theta[entry] = max(logarithm - rng.standard_exponential() / count, _LOG_OF_NOTHING)
                largest = max(largest, theta[entry])
            else:
                theta[entry] = rng.standard_gamma(count)
        for entry in entries:
            if small:
                theta[entry] = np.exp(theta[entry] - largest)
            total += theta[entry]
        for entry in entries:
            if counts[entry] > 0:
                theta[entry] = max(theta[entry] / total, SMALLEST_ENTRY)


@kernel
def gibbs(
    steps: Any,
    row_start: np.ndarray,
    counts: np.ndarray,
    theta: np.ndarray,
    thin: int,
    rng: Any,
    draws: np.ndarray,
) -> None:
    """Fill `draws` (S, F) with every `thin`-th sweep after `theta`.

    `counts` (F,) holds the prior and the fully observed families.
    """
    values, flow, table, log_scale = _buffers(steps, theta)
    for draw in range(len(draws)):
        for _ in range(thin):
            for entry in range(len(theta)):
                flow[entry] = counts[entry]
            _collect(steps, values, table, log_scale, _FOR_SAMPLING)
            _distribute(steps, values, table, flow, rng)
            draw_tables(row_start, flow, rng, values)
        for entry in range(len(theta)):
            draws[draw, entry] = values[entry]


@kernel
def sampled_counts(steps: Any, theta: np.ndarray, rng: Any) -> np.ndarray:
    """The counts (F,) that the groups add in one joint imputation."""
    values, flow, table, log_scale = _buffers(steps, theta)
    _collect(steps, values, table, log_scale, _FOR_SAMPLING)
    _distribute(steps, values, table, flow, rng)
    return flow[: len(theta)]


@kernel
def expected_counts(steps: Any, theta: np.ndarray) -> Any:
    """The log-likelihood of all the groups, and the counts (F,) that they add on average."""
    values, flow, table, log_scale = _buffers(steps, theta)
    _collect(steps, values, table, log_scale, _FOR_LIKELIHOOD)
    _start_flow(steps, flow)
    log_likelihood = 0.0
    for group in range(len(steps.weight)):
        last = steps.group_step[steps.group_start[group + 1] - 1]
        log_likelihood += steps.weight[group] * np.log(values[steps.message[last]])
    for backwards in range(len(steps.rows)):
        step = index(len(steps.rows) - 1 - backwards)
        card, message = index(steps.card[step]), index(steps.message[step])
        for row in range(index(steps.rows[step])):
            cases, total = flow[message + row], 0.0
            if cases == 0:
                continue
            log_likelihood += cases * log_scale[step]
            _products(steps, values, step, row * card, card, table)
            for state in range(card):
                total += table[state]
            if total > 0:
                for state in range(card):
                    _send(steps, flow, step, row * card + state, cases * (table[state] / total))
    return log_likelihood, flow[: len(theta)]


@kernel
def marginal_likelihood(steps: Any, observed: np.ndarray, theta: np.ndarray) -> Any:
    """The log-likelihood of all cases, and its gradient (F,): expected count over entry."""
    log_likelihood, gradient = expected_counts(steps, theta)
    for entry in range(len(theta)):
        if observed[entry] > 0:
            log_likelihood += observed[entry] * np.log(theta[entry])
        if theta[entry] > 0:
            gradient[entry] = (gradient[entry] + observed[entry]) / theta[entry]
    return log_likelihood, gradient


@kernel
def impute(
    steps: Any,
    case_start: np.ndarray,
    case_group: np.ndarray,
    theta: np.ndarray,
    rng: Any,
    codes: np.ndarray,
) -> None:
    """Draw each case's hidden cells jointly, into `codes` (N, V)."""
    values, _, table, log_scale = _buffers(steps, theta)
    _collect(steps, values, table, log_scale, _FOR_SAMPLING)
    row = np.zeros(len(steps.rows), np.uint64)
    for case in range(len(codes)):
        for group in case_group[case_start[case] : case_start[case + 1]]:
            for place in range(steps.group_start[group + 1] - 1, steps.group_start[group] - 1, -1):
                step = index(steps.group_step[place])
                card = index(steps.card[step])
                _products(steps, values, step, row[step] * card, card, table)
                _accumulate(table, card)
                state = _choose(table, card, rng)
                codes[case, steps.variable[step]] = state
                for operand in range(
                    steps.operand_start[step], steps.operand_start[step + index(1)]
                ):
                    if steps.child[operand] >= 0:
                        entry = steps.map[operand] + row[step] * card + state
                        row[steps.child[operand]] = steps.maps[entry]
