"""The cases with their gaps completed, draw by draw.

The variables with gaps that a question reads have C joint states. In each draw, each case spreads a
*mass* of one over those states. Under imputation, all of it goes to one state drawn from the net.
AIPW, in `aipw.py`, weights the tested cases and gives the rest of the mass to the outcome model.

A variable that keeps its numbers has bins for states, and the mean of the numbers seen in a bin
stands for it. The masses then have one more column, for a case's own numbers. A result such as
`<0.5` has several such columns, with numbers from inside its range, and takes one in each draw.

A covariate with gaps takes its cells from `filled`, which is one of several imputations.

Shapes: N cases; K columns of mass, of which the first C are the joint states; T of the S draws.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from bdl_pymc.data.covariates import is_factor, levels_of, positions_in
from bdl_pymc.two_phase.cohort import NUMBERS_A_RANGE, Cohort, OutcomeModel, Scope

_HUGE = 1e37  # and yet within single precision


class Weighting(NamedTuple):
    """How the tested cases are weighted for some `variables`; by default, not at all."""

    variables: tuple[str, ...]
    propensities: np.ndarray  # (N,) of having all those variables
    inverse_propensities: np.ndarray  # (N,) one over that in the cases that have them; otherwise 0
    augmentation: np.ndarray | None = None  # (N, C, T) the masses from the outcome model

    @classmethod
    def none(cls, size: int) -> "Weighting":
        return cls((), np.ones(size), np.ones(size))


@dataclass(frozen=True, eq=False)
class Completion:
    scope: Scope
    model: OutcomeModel
    weights: np.ndarray  # (N,) with a mean of 1, such as the survey's
    weighting: Weighting
    masses: np.ndarray  # (N, K, T)
    as_seen: np.ndarray  # (N, K) for the cases with no gap, 1 where their cells are as seen
    inside: dict[str, np.ndarray] = field(default_factory=dict)  # numbers (N, K - C) in ranges
    uses_every_state: bool = False  # even those that a case's cells rule out
    filled: Mapping[str, pd.Series] = field(default_factory=dict)  # covariates, with no gaps

    @property
    def state_count(self) -> int:
        return len(self.model.states)

    def positions(self, column: str) -> np.ndarray:
        """A variable's state, or a covariate's level, as (N, K)."""
        cohort = self.model.cohort
        if column in self.filled:
            levels = levels_of(cohort.covariates[column])
            return self._repeated(positions_in(levels, self.filled[column]))
        table = self._repeated(cohort.posterior.positions(column))
        if column in self.scope.variables:
            table[:, : self.state_count] = self.model.states_of(column)
        return table

    def numbers(self, column: str) -> np.ndarray:
        """A column's numbers (N, K)."""
        posterior = self.model.cohort.posterior
        if column in self.filled:
            if is_factor(self.filled[column]):
                return posterior.numbers_of_states(column)[self.positions(column)]
            return self._repeated(self.filled[column].to_numpy())
        if column in self.inside:
            table = self._repeated(self.inside[column][:, 0])
            table[:, self.state_count :] = self.inside[column]
        else:
            table = self._repeated(posterior.numbers(column))
        if column in self.scope.variables:
            by_state = posterior.numbers_of_states(column)
            table[:, : self.state_count] = by_state[self.model.states_of(column)]
        return table

    def _repeated(self, by_case: np.ndarray) -> np.ndarray:
        return np.repeat(by_case[:, None], self.masses.shape[1], axis=1)

    @cached_property
    def is_used(self) -> np.ndarray:
        """A mask (N, K) of what is possible or has some mass, where the columns all apply."""
        is_used = self.masses.any(axis=2) | (self.as_seen > 0)
        is_used[:, : self.state_count] |= self.model.is_possible | self.uses_every_state
        for term in self.scope.conditions:
            is_used &= term.holds_in(self)
        return is_used & (self.weights > 0)[:, None]

    @property
    def is_tested(self) -> np.ndarray:
        """A mask (N,) of the cases that have no gap in any of its columns."""
        cohort, is_tested = self.model.cohort, self.model.is_complete
        for name in self.scope.incomplete:
            is_tested = is_tested & ~cohort.gaps_in(name)
        return is_tested

    @cached_property
    def expected(self) -> np.ndarray:
        """(N, K): the masses that the outcome model alone would give, times the cases' weights."""
        masses, has_gap = self.as_seen.copy(), ~self.model.is_complete
        masses[has_gap, : self.state_count] = self.model.probabilities[has_gap]
        return self.weights[:, None] * masses

    @cached_property
    def mean_masses(self) -> np.ndarray:
        """(N, K), times the cases' weights. Under AIPW some are negative. They add up to N."""
        return self.weights[:, None] * self.masses.mean(axis=2, dtype=float)

    def totals(self, values: np.ndarray) -> np.ndarray:
        """The sum (S,) of some values (N, K) over the masses, under the Bayesian bootstrap."""
        units, multipliers, _ = self.model.cohort.bootstrap
        # A row with no mass may have any value, such as an influence beyond a separation.
        weighted = (self.weights[:, None] * values).clip(-_HUGE, _HUGE).astype(np.float32)
        by_table = (units @ np.einsum("nk,nkt->nt", weighted, self.masses)).T  # (T, units)
        stride = self.model.stride
        runs = np.split(multipliers, np.arange(stride, len(multipliers), stride))
        return np.concatenate([run @ totals for run, totals in zip(runs, by_table, strict=True)])

    def effective_size(self, counts: np.ndarray) -> float:
        """Kish's effective number of the tests among some weighted counts (N,)."""
        cohort, inverse_propensities = self.model.cohort, self.weighting.inverse_propensities
        tested, weights = counts * inverse_propensities, self.weights * inverse_propensities
        clusters, variables = cohort.cases.clusters, set(self.scope.variables)
        if clusters is not None and variables and variables <= set(cohort.net.study.per_cluster):
            tested, weights = np.bincount(clusters, tested), np.bincount(clusters, weights)
        squares = tested @ weights
        return float(tested.sum() ** 2 / squares) if squares else 0.0


def complete(cohort: Cohort, scope: Scope, weights: np.ndarray, weighting: Weighting) -> Completion:
    """Gaps in any variables that the `weighting` leaves out are drawn from the net."""
    model = cohort.outcome_model(scope.variables, bool(scope.ranged))
    states = len(model.states)
    if scope.ranged:
        columns_for_numbers = NUMBERS_A_RANGE
    else:
        columns_for_numbers = int(any(map(cohort.net.is_number, scope.variables)))

    as_seen = np.zeros((cohort.size, states + columns_for_numbers))
    seen_state = model.is_possible[model.is_complete].argmax(axis=1)
    as_seen[model.is_complete, -1 if columns_for_numbers else seen_state] = 1

    inverse_propensities = weighting.inverse_propensities
    masses = np.zeros((*as_seen.shape, len(model.tables)), dtype=np.float32)
    if weighting.augmentation is not None:
        masses[:, :states] = weighting.augmentation
    masses += (as_seen * inverse_propensities[:, None])[..., None]
    _impute(model, inverse_propensities, masses)

    inside: dict[str, np.ndarray] = {}
    if scope.ranged:
        inside, rows, is_drawn = _draw_inside_ranges(model, scope)
        masses[rows, states:] = is_drawn * inverse_propensities[rows, None, None]
        as_seen[rows, states:] = is_drawn.mean(axis=2)
    weighting = weighting._replace(augmentation=None)  # it is large, and is in the masses now
    return Completion(scope, model, weights, weighting, masses, as_seen, inside)


def _impute(model: OutcomeModel, case_masses: np.ndarray, masses: np.ndarray) -> None:
    """In each draw, add the mass (N,) of each case that has a gap to a state drawn from the net."""
    rows = np.flatnonzero(~model.is_complete & (case_masses > 0))
    if not len(rows):
        return
    cohort = model.cohort
    cumulative = model.by_draw(cohort.cases.codes, rows).cumsum(axis=1)
    uniform = cohort.posterior.generator(None).random(cumulative[:, 0].shape, np.float32)
    drawn = (cumulative < (uniform * cumulative[:, -1])[:, None]).sum(axis=1)
    masses[rows[:, None], drawn, np.arange(len(model.tables))] += case_masses[rows, None]


def _draw_inside_ranges(
    model: OutcomeModel, scope: Scope
) -> tuple[dict[str, np.ndarray], np.ndarray, np.ndarray]:
    """Numbers (N, K - C) by column; the rows with a range; and which (rows, K - C, T) is drawn."""
    cohort, posterior = model.cohort, model.cohort.posterior
    rng = np.random.default_rng([int(posterior.generator(None).integers(2**63)), len(model.states)])
    log_weights = np.zeros((cohort.size, NUMBERS_A_RANGE, len(model.tables)), dtype=np.float32)
    inside, has_range = {}, np.zeros(cohort.size, dtype=bool)
    for name in scope.ranged:
        regression = cohort.range_model(name, scope.read)
        is_range = regression.is_range
        candidates, their_log_weights = regression.draw(log_weights.shape[1:], rng)
        inside[name] = np.repeat(posterior.numbers(name)[:, None], NUMBERS_A_RANGE, axis=1)
        inside[name][is_range] = candidates
        log_weights[is_range] += their_log_weights
        has_range |= is_range
    rows = np.flatnonzero(has_range & model.is_complete)
    drawn = (log_weights[rows] + rng.gumbel(size=log_weights[rows].shape)).argmax(axis=1)
    return inside, rows, drawn[:, None] == np.arange(NUMBERS_A_RANGE)[:, None]
