"""The cases as a two-phase sample: what was known of them, and in which order it was bought.

Planned rounds are on record, and `order.py` finds the order of the other results. The *outcome
model* is the net's distribution for the variables with gaps, given a case's other cells.

Shapes: N cases, V variables, C joint states of some variables, and T of the S draws.
"""

import math
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bdl_pymc.constants import FOLDS, LEAST_PROPENSITY
from bdl_pymc.data.design import Round, drawn_in
from bdl_pymc.data.features import Features
from bdl_pymc.data.ranges import RangeModel
from bdl_pymc.errors import BDLError, TooLargeError, listing
from bdl_pymc.posterior.draws import Posterior
from bdl_pymc.posterior.missing import joint_probabilities
from bdl_pymc.propagation.layout import MISSING
from bdl_pymc.questions.applicability import conditions_of_all, does_not_apply, fails_to_apply
from bdl_pymc.questions.binding import queries_of
from bdl_pymc.questions.question import Question, estimands_of
from bdl_pymc.questions.terms import Term
from bdl_pymc.questions.times import durations
from bdl_pymc.two_phase.bootstrap import Bootstrap, bootstrap_of
from bdl_pymc.two_phase.order import purchase_order

MAX_MASSES = 400_000_000  # cases times states times draws: 1.6 GB
NUMBERS_A_RANGE = 8  # that stand for the inside of a result such as `<0.5`
_FEWEST_DRAWS = 100


class Scope(NamedTuple):
    """What has to be completed before some columns can be read."""

    variables: tuple[str, ...]  # those with gaps, in order of purchase
    incomplete: tuple[str, ...]  # covariates with gaps
    ranged: tuple[str, ...]  # columns in which some results are ranges
    conditions: tuple[Term, ...]  # under which all of the columns apply
    read: tuple[str, ...] = ()  # all the columns, if any are ranged, since they predict its inside


class Cohort:
    """An outcome model uses as many draws as `most_masses` allows, in cases times states."""

    def __init__(self, posterior: Posterior, most_masses: int) -> None:
        self.posterior, self.most_masses = posterior, most_masses
        self.net, self.cases, self.size = posterior.net, posterior.cases, len(posterior.cases.ids)
        self.is_seen = dict(zip(self.net.variables, (self.cases.codes != MISSING).T, strict=True))
        self._outcome_models: dict[tuple[tuple[str, ...], bool], OutcomeModel] = {}
        # By some columns, the groups in which they are never seen, which all estimators share.
        self.untested: dict[tuple[str, ...], Any] = {}
        self._gaps: dict[str, np.ndarray] = {}
        self._range_models: dict[tuple[str, tuple[str, ...]], RangeModel] = {}

    @cached_property
    def order(self) -> list[str]:
        """The variables in order of purchase, as the results that no plan drew show it."""
        names = self.net.variables
        unplanned = np.column_stack([self.is_seen[name] & ~self.was_drawn(name) for name in names])
        counts = unplanned.sum(axis=0)

        def by_default(variable: int) -> tuple[float, ...]:
            name = names[variable]
            return -counts[variable], min(self.planned_in(name), default=0), self.net.costs[name]

        def features() -> np.ndarray:
            known = self.posterior.frame().loc[:, counts == self.size].join(self._common_covariates)
            return Features(known).of(known)

        codes = np.where(unplanned, self.cases.codes, MISSING)
        order = purchase_order(codes, sorted(range(len(names)), key=by_default), features)
        return [names[variable] for variable in order]

    @property
    def _common_covariates(self) -> pd.DataFrame:
        """Those that were known before every variable."""
        lists = [self.net.specification[name].prior.covariates for name in self.net.varying]
        return self.covariates[
            [name for name in self.covariates if all(name in each for each in lists)]
        ]

    def rounds(self, variable: str) -> list[Round]:
        return [each for each in self.cases.rounds if each.variable == variable]

    def rounds_after(self, variable: str, earlier: Sequence[str]) -> list[Round]:
        """Its rounds, for the cases that have some earlier variables.

        If the user gave one of those the same probabilities, there was one sample for both.
        """
        counted = [each for name in earlier for each in self.rounds(name) if each.number == 0]
        return [
            each
            for each in self.rounds(variable)
            if each.number or not any(np.array_equal(each.inclusion, x.inclusion) for x in counted)
        ]

    def planned_in(self, variable: str) -> list[int]:
        """The numbers of the planned rounds that drew a variable."""
        return [each.number for each in self.rounds(variable) if each.number > 0]

    def was_drawn(self, variable: str, since: int = 1) -> np.ndarray:
        """A mask (N,) of the cases in which a plan drew it, from some round on."""
        return drawn_in([each for each in self.rounds(variable) if each.number >= since], self.size)

    @cached_property
    def covariates(self) -> pd.DataFrame:
        return self.cases.covariate_table()

    @cached_property
    def survey_weights(self) -> np.ndarray:
        """(N,), with a mean of 1."""
        weights = self.cases.weights
        return np.ones(self.size) if weights is None else weights / weights.mean()

    @cached_property
    def bootstrap(self) -> Bootstrap:
        return bootstrap_of(self.posterior)

    @cached_property
    def may_apply(self) -> dict[str, np.ndarray]:
        """For each variable, a mask (N,) that leaves out the cases where it is known not to."""
        return dict(zip(self.net.variables, ~does_not_apply(self.net, self.cases).T, strict=True))

    def scope(self, columns: Iterable[str], with_earlier_phases: bool) -> Scope:
        """An earlier phase is a variable that a case must have had before it got one of these."""
        columns = tuple(dict.fromkeys(columns))
        names = set(columns)
        conditions = conditions_of_all(self.net, sorted(names))
        names.update(term.variable for term in conditions)
        ranged = tuple(name for name in sorted(names) if self.has_ranges(name))
        with_gaps = [name for name in self.order if not self.is_seen[name].all()]
        if with_earlier_phases:
            for place, later in reversed(list(enumerate(with_gaps))):
                if later in names:
                    names.update(name for name in with_gaps[:place] if self._follows(later, name))
        variables = tuple(name for name in with_gaps if name in names)
        return Scope(
            variables, self.incomplete(names), ranged, conditions, columns if ranged else ()
        )

    def incomplete(self, columns: Collection[str]) -> tuple[str, ...]:
        """The covariates among some columns that have gaps."""
        named = [name for name in self.net.covariates if name in columns]
        return tuple(name for name in named if self.gaps_in(name).any())

    def gaps_in(self, column: str) -> np.ndarray:
        """A mask (N,) of a column's empty cells, but for those in which it does not apply."""
        if column not in self._gaps:
            is_empty = self.posterior.positions(column) < 0
            self._gaps[column] = is_empty & ~fails_to_apply(self.net, self.cases, column)
        return self._gaps[column]

    def has_ranges(self, column: str) -> bool:
        return self.cases.limits_of(column) is not None

    def range_model(self, column: str, read: tuple[str, ...]) -> RangeModel:
        """For the inside of a column's ranges, in a question that has to `read` some columns."""
        if (column, read) not in self._range_models:
            numbers, limits = self.posterior.numbers(column), self.cases.limits_of(column)
            assert limits is not None
            known = self.posterior.frame().join(self.covariates).drop(columns=column)
            self._range_models[column, read] = RangeModel(numbers, limits, known, read)
        return self._range_models[column, read]

    def outcome_model(self, variables: tuple[str, ...], has_ranges: bool) -> "OutcomeModel":
        if (variables, has_ranges) not in self._outcome_models:
            self._outcome_models[variables, has_ranges] = OutcomeModel(self, variables, has_ranges)
        return self._outcome_models[variables, has_ranges]

    def bought_before(self, variable: str) -> list[str]:
        return self.order[: self.order.index(variable)]

    def codes_before(self, variable: str, phases: Iterable[str] = ()) -> np.ndarray:
        """The table (N, V) as it stood when the first cases were chosen for a variable.

        A cell that a plan drew since then may follow this variable's result. It counts only if it
        is of an earlier one of some `phases`, for whose choice the cases are weighted.
        """
        has_unplanned = (self.is_seen[variable] & ~self.was_drawn(variable)).any()
        first_round = 1 if has_unplanned else min(self.planned_in(variable), default=1)
        codes = np.full_like(self.cases.codes, MISSING)
        for name in self.bought_before(variable):
            is_known = True if name in phases else ~self.was_drawn(name, since=first_round)
            column = self.net.index(name)
            codes[:, column] = np.where(is_known, self.cases.codes[:, column], MISSING)
        return codes

    def known_before(self, variable: str, phases: Iterable[str] = ()) -> pd.DataFrame:
        """The columns by which cases can have been chosen for a variable."""
        is_unknown = self.codes_before(variable, phases) == MISSING
        earlier = self.posterior.frame().mask(is_unknown)[self.bought_before(variable)]
        # A column that comes with this variable's result is a covariate only of later ones.
        covariates = self.net.specification[variable].prior.covariates or self.covariates.columns
        known = earlier.join([self.covariates[list(covariates)], self._durations])
        return self.with_survey_weights(known)

    @cached_property
    def own_questions(self) -> list[Question]:
        """The study's, but for any that cannot be read. Whoever asks such a one is told why."""
        questions = []
        for text in self.net.study.question:
            with suppress(BDLError):
                questions += queries_of(self.net, text)
        return questions

    @cached_property
    def _durations(self) -> pd.DataFrame:
        """A nested case-control sample follows these, and not the dates that they are made of."""
        return durations(self.posterior, estimands_of(self.own_questions))

    def with_survey_weights(self, columns: pd.DataFrame) -> pd.DataFrame:
        if self.cases.weights is None:
            return columns
        return columns.assign(**{"survey weight": self.cases.weights})

    def _follows(self, later: str, earlier: str) -> bool:
        """Whether one variable is hardly ever bought in a case that lacks another."""
        has_later, lacks_earlier = self.is_seen[later], ~self.is_seen[earlier]
        expected = has_later.mean() * lacks_earlier.sum()
        found = has_later[lacks_earlier].sum()
        return bool(expected >= FOLDS and found < LEAST_PROPENSITY * expected)


class OutcomeModel:
    """The net's probabilities for the joint `states` (C, variables) of some variables.

    `is_possible` (N, C) marks the states that agree with each case's cells. Each run of `stride`
    draws shares one of the T sets of `tables`, and the MCSE of an answer shows what that loses.
    """

    def __init__(self, cohort: Cohort, variables: tuple[str, ...], has_ranges: bool) -> None:
        self.cohort, self.variables = cohort, variables
        self.columns = [cohort.net.index(name) for name in variables]
        cards = cohort.net.layout.cards[self.columns].tolist()
        count = math.prod(cards)
        self.stride = self._stride(count + NUMBERS_A_RANGE if has_ranges else count)
        self.tables = cohort.posterior.states[:: self.stride]
        self.states = np.indices(cards).reshape(len(cards), count).T
        cells = cohort.cases.codes[:, self.columns][:, None]
        self.is_possible = ((cells == self.states) | (cells == MISSING)).all(axis=2)
        self._before: dict[str, np.ndarray] = {}

    @cached_property
    def is_complete(self) -> np.ndarray:
        """A mask (N,) of the cases that have all the variables."""
        return self.is_possible.sum(axis=1) == 1

    @cached_property
    def probabilities(self) -> np.ndarray:
        """(N, C), given all of each case's cells."""
        return self.by_draw(self.cohort.cases.codes).mean(axis=2, dtype=float)

    def probabilities_before(self, variable: str) -> np.ndarray:
        """(N, C), given only the cells that were bought before a variable."""
        if variable not in self._before:
            by_draw = self.by_draw(self.cohort.codes_before(variable, self.variables))
            self._before[variable] = by_draw.mean(axis=2, dtype=float)
        return self._before[variable]

    def by_draw(
        self,
        codes: np.ndarray,
        rows: np.ndarray | slice = slice(None),
        tables: np.ndarray | None = None,
    ) -> np.ndarray:
        """(rows, C, T), given some cells (N, V), and by default under its own tables."""
        covariates = self.cohort.cases.covariates
        return joint_probabilities(
            self.cohort.net,
            self.tables if tables is None else tables,
            codes[rows],
            None if covariates is None else covariates.iloc[rows],
            self.columns,
        )

    def states_of(self, variable: str) -> np.ndarray:
        """One variable's state (C,) in each joint state."""
        return self.states[:, self.variables.index(variable)]

    def _stride(self, states: int) -> int:
        draws, size = len(self.cohort.posterior.draws), states * self.cohort.size
        if size * min(_FEWEST_DRAWS, draws) > MAX_MASSES:
            raise TooLargeError(
                f"The question reads {listing(self.variables)}, which have gaps and {states:,} "
                "joint states. Times the cases, that passes the limit of "
                f"{MAX_MASSES // _FEWEST_DRAWS:,}."
            )
        if states == 1:
            return draws
        return math.ceil(draws / max(self.cohort.most_masses // size, _FEWEST_DRAWS))
