"""Independent routes from a complete table, and weights that sum to 1, to an answer.

Columns and terms are expressions for `DataFrame.eval`.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tests.benchmarks import solvers

ZERO = "0 * age"


@dataclass
class Solution:
    value: float
    influence: np.ndarray
    inverse: Callable | None = None  # from an error on the influence's scale to a value

    def limits(self, margin):
        if self.inverse:
            return self.inverse(-margin), self.inverse(margin)
        return self.value - margin, self.value + margin


def mean(column):
    return _route(solvers.mean, column)


def difference(column, group):
    return _route(solvers.difference, column, group)


def regression(family, outcome, *terms):
    return _route(lambda *arrays: solvers.regression(family, *arrays), terms, outcome)


def effect(family, outcome, exposure, *confounders):
    return _route(lambda *arrays: solvers.effect(family, *arrays), exposure, confounders, outcome)


def rate(outcome, exposure, *terms):
    """Poisson regression with an offset is that of the rate, weighted by the exposure."""

    def solver(terms, counts, exposures, weights):
        value, influence = solvers.regression(
            "poisson", terms, counts / exposures, weights * exposures
        )
        return value, influence * exposures

    return _route(solver, terms, outcome, exposure)


def hazard(*terms, time="years", event="died", entry=ZERO, strata=ZERO):
    def solver(terms, time, event, entry, strata, weights):
        return solvers.cox(terms, time, event, weights, entry, strata)

    return _route(solver, terms, time, event, entry, strata)


def risk(horizon, time="years", event="died", entry=ZERO, competing=ZERO):
    def solver(time, event, entry, competing, weights):
        return solvers.risk(time, event, horizon, weights, entry, competing)

    return _route(solver, time, event, entry, competing)


def quantile(column, level):
    """The interval inverts that of the distribution function (Woodruff 1952), so ties are safe."""

    def solve(table, weights):
        values = _numbers(table, column)

        def inverse(error):
            shifted = np.clip(level + error, 0, 1)
            return np.quantile(values, shifted, weights=weights, method="inverted_cdf")

        value = inverse(0)
        return Solution(value, solvers.mean(1.0 * (values <= value), weights)[1], inverse)

    return solve


def _route(solver, *arguments):
    def solve(table, weights):
        return Solution(*solver(*(_numbers(table, argument) for argument in arguments), weights))

    return solve


def _numbers(table, expression):
    """A vector for one expression, or a matrix for a tuple of them."""
    if isinstance(expression, tuple):
        return np.column_stack([_numbers(table, term) for term in expression])
    return table.eval(expression).to_numpy(float)
