"""The order in which the variables were bought, where no record says.

Each order is a model of the pattern of gaps, in which a later test may follow the earlier results.
For two variables A and B, with x the columns that every case has,

    A first:  P(has A | x) P(has B | x, and A's result or its absence)

and the order with the better held-out likelihood is taken. It matters only where one's gaps follow
the other's results, so a table of counts picks the pairs that are worth those fits.

Shapes: N cases, V variables, and P features.
"""

import itertools
from collections.abc import Callable
from graphlib import CycleError, TopologicalSorter

import numpy as np
from scipy.special import xlogy

from bdl_pymc.constants import CLEAR_ORDER
from bdl_pymc.two_phase.propensities import fitted_propensities

_MOST_FITTED_PAIRS = 6  # for weaker pairs, the tables of counts decide


def purchase_order(
    codes: np.ndarray, by_default: list[int], features: Callable[[], np.ndarray]
) -> list[int]:
    """The variables of a table (N, V), from the first to the last. `features` gives x (N, P)."""
    has_result = codes >= 0
    with_gaps = [each for each in by_default if 0 < has_result[:, each].sum() < len(codes)]
    pairs = []
    for first, second in itertools.combinations(with_gaps, 2):
        forward = _gain(codes[:, first], has_result[:, second])
        backward = _gain(codes[:, second], has_result[:, first])
        if max(forward, backward) > CLEAR_ORDER:
            pairs.append((max(forward, backward), first, second, forward - backward))
    if not pairs:
        return by_default

    earlier: dict[int, set[int]] = {variable: set() for variable in by_default}
    known = features()
    for rank, (_, first, second, advantage) in enumerate(sorted(pairs, reverse=True)):
        if rank < _MOST_FITTED_PAIRS and known.shape[1]:
            advantage = _log_likelihood(codes, first, second, known)
            advantage -= _log_likelihood(codes, second, first, known)
        if advantage < -CLEAR_ORDER:
            first, second = second, first
        earlier[second].add(first)
        if _has_circle(earlier):  # the stronger pairs have settled it
            earlier[second].remove(first)

    order: list[int] = []
    while len(order) < len(by_default):
        ready = (each for each in by_default if each not in order and earlier[each] <= set(order))
        order.append(next(ready))
    return order


def _gain(results: np.ndarray, has_other: np.ndarray) -> float:
    """How much one variable's results tell of another's gaps: the gain in BIC, or else 0."""
    is_seen = results >= 0
    cases = np.bincount(results[is_seen])
    tested = np.bincount(results[is_seen], has_other[is_seen])[cases > 0]
    cases = cases[cases > 0]

    def log_likelihood(hits: np.ndarray, trials: np.ndarray) -> float:
        return np.sum(xlogy(hits, hits / trials) + xlogy(trials - hits, 1 - hits / trials))

    gain = log_likelihood(tested, cases) - log_likelihood(
        tested.sum(keepdims=True), cases.sum(keepdims=True)
    )
    return max(gain - (len(cases) - 1) * np.log(cases.sum()) / 2, 0)


def _log_likelihood(codes: np.ndarray, first: int, second: int, features: np.ndarray) -> float:
    """Of the gaps of two variables, on held-out cases, if they were bought in this order."""
    results = codes[:, [first]] == np.unique(codes[:, first])
    total = 0.0
    for variable, known in ((first, features), (second, np.hstack([features, 2.0 * results]))):
        is_tested = codes[:, variable] >= 0
        propensities = fitted_propensities(known, is_tested)
        total += np.log(np.where(is_tested, propensities, 1 - propensities) + 1e-12).sum()
    return total


def _has_circle(earlier: dict[int, set[int]]) -> bool:
    try:
        TopologicalSorter(earlier).prepare()
    except CycleError:
        return True
    return False
