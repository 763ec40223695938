"""From an estimand's equation over the completed cases to its draws.

A new kind of question needs an `Estimand` in `questions/`, and a line in `solve`.

Shapes: N cases, C joint states of the variables that have gaps, n rows, and S draws.
"""

import zlib
from functools import cached_property

import numpy as np

from bdl_pymc.constants import JEFFREYS
from bdl_pymc.posterior.draws import Posterior
from bdl_pymc.questions.means import Mean, Quantile
from bdl_pymc.questions.probability import Probability
from bdl_pymc.questions.question import Estimand
from bdl_pymc.questions.regressions import Coefficient, Risk
from bdl_pymc.two_phase.equations.means import solve_mean, solve_mean_of_numbers, solve_quantile
from bdl_pymc.two_phase.equations.regressions import solve_coefficient
from bdl_pymc.two_phase.equations.rows import Rows, Solution
from bdl_pymc.two_phase.equations.survival import solve_risk
from bdl_pymc.two_phase.small_samples import Widening, pooled_variance, widening


def solve(estimand: Estimand, rows: Rows, is_share: bool) -> Solution:
    """Its value and its influence function, among the rows that meet its conditions."""
    match estimand:
        case Probability():
            return solve_mean(estimand, rows, rows.holds(estimand.event)).as_probability(rows.size)
        case Mean() if is_share:
            return solve_mean(estimand, rows, rows.values(estimand.measure))
        case Mean():
            return solve_mean_of_numbers(estimand, rows)
        case Quantile():
            return solve_quantile(estimand, rows)
        case Coefficient():
            return solve_coefficient(estimand, rows)
        case Risk():
            return solve_risk(estimand, rows)
    raise NotImplementedError(f"{type(estimand).__name__} has no estimating equation")


class SolvedEstimand:
    """`columns` are those that it reads, with any confounders that are variables of the net."""

    def __init__(self, estimand: Estimand, columns: list[str], rows: Rows) -> None:
        self.estimand, self.columns, self.rows = estimand, columns, rows
        # For a share, a mask (n,) of the rows that it counts. For anything else, None.
        self.has_event = _event_of_share(estimand, rows)
        self.completion, self.solution = rows.completion, solve(estimand, rows, self.is_share)

    @property
    def is_share(self) -> bool:
        return self.has_event is not None

    @cached_property
    def influence(self) -> np.ndarray:
        """(N, C): the influence function, for each case in each state."""
        by_case = self.rows.by_case(self.solution.influence)
        return len(by_case) * by_case[:, : self.completion.state_count]

    def draws(self) -> np.ndarray:
        if self.has_event is not None:
            return self._draws_of_share(self.has_event)
        posterior, solution = self.completion.model.cohort.posterior, self.solution
        shape = len(posterior.draws), len(solution.prior_noise)
        from_priors = _generator(posterior, b"prior").standard_normal(shape) @ solution.prior_noise
        sums = self._sums_of_influence()
        widened = widening(self.estimand, self.rows)
        pooled = pooled_variance(self.estimand, self.rows, float(sums.var()), widened.freedom)
        own_rng = _generator(posterior, self.estimand.formula().encode())
        from_others = np.sqrt(pooled) * own_rng.standard_normal(len(sums))
        change = (sums + from_priors + from_others) * self._factors(widened)
        return solution.finish(change) if solution.finish else solution.value + change

    def _sums_of_influence(self) -> np.ndarray:
        rows, completion, raked = self.rows, self.completion, self.solution.raked
        if raked is None:
            return completion.totals(rows.by_case(self.solution.influence))
        of_tested = completion.model.cohort.bootstrap.totals(rows.by_case(raked.residual).sum(1))
        return completion.totals(rows.by_case(raked.explained)) + of_tested

    def _factors(self, widened: Widening) -> np.ndarray | float:
        """Student's t (S,), from evenly spread levels that all estimands share."""
        posterior = self.completion.model.cohort.posterior
        size = len(posterior.draws)
        levels = (_generator(posterior, b"scale").permutation(size) + 0.5) / size
        return widened.factors(levels)

    def _draws_of_share(self, has_event: np.ndarray) -> np.ndarray:
        """A plain share is a ratio of two totals, which is exact however few the events."""
        posterior, rows = self.completion.model.cohort.posterior, self.rows
        one_case = rows.expected.sum() / rows.size
        factors = self._factors(widening(self.estimand, rows, is_exact_for_cases=True))

        def total(is_counted: np.ndarray) -> np.ndarray:
            # Seeded by the event, so that its probability and its opposite's add up to 1.
            side, mean = rows.by_case(is_counted), rows.counts @ is_counted
            rng = _generator(posterior, side.tobytes())
            imagined = rng.gamma(JEFFREYS, one_case, len(posterior.draws))
            return np.maximum(mean + factors * (self.completion.totals(side) - mean), 0) + imagined

        events, others = total(has_event), total(~has_event)
        return events / (events + others)


def _event_of_share(estimand: Estimand, rows: Rows) -> np.ndarray | None:
    """A share is a probability, or the mean of a column of only 0 and 1, and has no do()."""
    if estimand.interventions:
        return None
    if isinstance(estimand, Probability):
        return rows.holds(estimand.event)
    if isinstance(estimand, Mean) and estimand.measure.column:
        numbers = rows.completion.numbers(estimand.measure.column)[rows.completion.is_used]
        if np.isin(numbers, (0, 1)).all():
            return rows.values(estimand.measure) == 1
    return None


def _generator(posterior: Posterior, purpose: bytes) -> np.random.Generator:
    """The same numbers for the same trace and purpose, so that answers combine draw by draw."""
    seed = int(posterior.generator(None).integers(2**63))
    return np.random.default_rng([seed, zlib.crc32(purpose)])
