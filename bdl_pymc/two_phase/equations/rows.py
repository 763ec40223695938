"""What an estimating equation is solved over, and what solving it gives.

An estimand is the solution of sum_i w_i U(row_i; theta) = 0. It is solved once, which also gives
the *influence function*: how far one more case like each row would move the answer. A draw is then
the sum of the influences over that draw's completed cases, under its bootstrap weights.

Shapes: N cases, K columns of mass, and n rows.

References
----------
Stefanski and Boos (2002), "The calculus of M-estimation", The American Statistician 56.
"""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit, logit

from bdl_pymc.questions.measures import Measure
from bdl_pymc.questions.terms import Term
from bdl_pymc.two_phase.completion import Completion


class Rows:
    """A row for each case in each state that it may have, where some conditions hold.

    `counts` (n,) are the mean masses, so under AIPW some are negative. `expected` are what the
    outcome model alone would give, and never are. `weighted` are those of the tested cases alone,
    over their propensities. `size` is the number of equal, complete cases that they are worth.
    """

    def __init__(self, completion: Completion, conditions: Iterable[Term]) -> None:
        self.completion, self.net = completion, completion.model.cohort.net
        self.mask = completion.is_used
        self.mask = self.by_case(self.holds(conditions)) > 0
        self.counts = completion.mean_masses[self.mask]
        self.expected = completion.expected[self.mask]
        self.weighted = self.expected * self.of_cases(completion.weighting.inverse_propensities)
        self.size = max(completion.effective_size(self.by_case(self.expected).sum(axis=1)), 1)
        self.shared_work: dict[Any, Any] = {}  # such as one regression, for all its coefficients

    def by_case(self, values: np.ndarray) -> np.ndarray:
        """From (n,) to (N, K), with zeros where there is no row."""
        table = np.zeros(self.mask.shape)
        table[self.mask] = values
        return table

    def of_cases(self, values: np.ndarray) -> np.ndarray:
        """From (N,) to (n,), with each case's value in all of its rows."""
        return np.repeat(values, self.mask.sum(axis=1))

    @property
    def shares(self) -> np.ndarray:
        """Each row's share (n,) of its case, whatever that case's weight."""
        return self.expected / self.of_cases(self.completion.weights)

    @property
    def is_augmented(self) -> bool:
        """Whether the outcome model's masses make some counts negative."""
        return bool(self.completion.weighting.variables) and bool((self.counts < 0).any())

    def numbers(self, column: str) -> np.ndarray:
        return self.completion.numbers(column)[self.mask]

    def positions(self, column: str) -> np.ndarray:
        return self.completion.positions(column)[self.mask]

    def holds(self, terms: Iterable[Term]) -> np.ndarray:
        holds = np.ones(self.mask.sum(), dtype=bool)
        for term in terms:
            holds &= term.holds_in(self)
        return holds

    def values(self, what: Measure | Term) -> np.ndarray:
        """A measure's numbers, or 1 where a term holds and 0 elsewhere."""
        if isinstance(what, Term):
            return self.holds([what]).astype(float)
        return what.values(self.numbers, len(self.counts))


class RakedInfluence(NamedTuple):
    """The influence (n,) of a raked estimate, in two parts."""

    explained: np.ndarray  # which is summed over the masses
    residual: np.ndarray  # which is summed over the tested cases, and has their weights in it


class Solution(NamedTuple):
    value: float
    influence: np.ndarray  # (n,), whose sum over the rows' counts is zero
    # From the sum of the influences in each draw to the draws; by default, the value plus that.
    finish: Callable[[np.ndarray], np.ndarray] | None = None
    prior_noise: np.ndarray = np.empty(0)  # what a unit change in each of its priors would add
    raked: RakedInfluence | None = None  # for the draws, in place of `influence`

    @classmethod
    def one_step_from(cls, start: float, influence: np.ndarray, rows: Rows) -> "Solution":
        """A first estimate, moved by the sum of its influences over the rows' counts."""
        step = rows.counts @ influence
        return cls(start + step, influence - step / rows.counts.sum())

    def as_probability(self, size: float) -> "Solution":
        """The same, with its draws taken on the logit scale, which keeps them within 0 and 1."""
        value = float(np.clip(self.value, 0.1 / size, 1 - 0.1 / size))

        def finish(change: np.ndarray) -> np.ndarray:
            return expit(logit(value) + change / (value * (1 - value)))

        return self._replace(value=value, finish=finish)
