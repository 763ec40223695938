"""Independent routes from a complete table, and weights that sum to 1, to an answer.

Columns and terms are expressions for `DataFrame.eval`.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tests.benchmarks import solvers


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


def hazard(*terms):
    return _route(solvers.cox, terms, "years", "died")


def risk(horizon):
    def solver(time, event, weights):
        return solvers.risk(time, event, horizon, weights)

    return _route(solver, "years", "died")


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
