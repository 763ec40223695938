"""A study that buys one cell at a time: its set-up, what a policy sees of it, and its result."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

import numpy as np
import pandas as pd
import xarray as xr

from bdl_pymc.buying.problem import Problem, affordable
from bdl_pymc.data.cases import Cases
from bdl_pymc.data.table import OWN_WEIGHT_COLUMN
from bdl_pymc.display import as_html
from bdl_pymc.errors import TooLargeError
from bdl_pymc.estimation.answers import store_answers
from bdl_pymc.estimation.sampling import warn_about_draws
from bdl_pymc.network.beliefnet import BeliefNet
from bdl_pymc.posterior.draws import Posterior
from bdl_pymc.posterior.feasibility import refuse_impossible_cases
from bdl_pymc.posterior.labelling import aligned
from bdl_pymc.posterior.trace import to_trace
from bdl_pymc.propagation.layout import MISSING
from bdl_pymc.study.carried import CarriedPosterior, WeightedDraws, checked_draws
from bdl_pymc.validation import checked_price

Cell = tuple[int, str]  # a row of the table, and a variable
REFIT_AT = (0.125, 0.25, 0.5)  # shares of the budget; early results change a design most
_SPARE_ROWS = 16  # for new cases; the table doubles when they are used up
MAX_PURCHASES = 100_000


class Policy(Protocol):
    """A function that chooses the next cell to buy, for `run_study` and `simulate`.

    It takes a `StudyState`, and returns one of the (row, variable) pairs in `study.offers()`. It
    may return None to stop early.

    Examples
    --------
    >>> import bdl_pymc as bdl
    >>> net = bdl.BeliefNet({"coin": ["heads", "tails"]}, costs=2)
    >>> def first_offer(study):
    ...     return study.offers()[0]
    >>> bdl.run_study(net, lambda case, variable: "heads", 5, first_offer, progressbar=False).spent
    4.0
    """

    def __call__(self, study: StudyState, /) -> Cell | None: ...


class Purchase(NamedTuple):
    row: int
    variable: str
    state: int  # a position in `net.states[variable]`
    cost: float  # with the enrolment cost, for a new case's first cell
    spent: float  # in all, with this one


class StudyState:
    """A study in progress, which `run_study` builds and hands to a policy to read.

    `offers()` lists the (row, variable) pairs that are for sale and affordable, and `price(row,
    variable)` gives the price of one. `draws()` gives the posterior so far, as draws of the
    `tables` with their `weights`.

    Attributes
    ----------
    net
        The net that is being learned.
    target
        The target that `run_study` was given, or the study's question. None for the whole net.
    budget
        The most that may be spent.
    spent
        The money gone so far.
    cases
        The table as it stands, indexed by row.
    purchases
        Everything bought, in order.
    probes
        The number of cells bought of each variable.
    next_rows
        For each variable that can be bought now, the first row in the queue that lacks it. The
        queue holds the starting cases in random order, and then the new ones.
    new_row
        The row that a new case would get.
    rng
        The generator to use, so that a seed repeats the run.

    Examples
    --------
    >>> import bdl_pymc as bdl
    >>> net = bdl.BeliefNet({"coin": ["heads", "tails"]}, costs=2)
    >>> def report(study):
    ...     print(study.spent, study.offers())
    ...     return study.offers()[0]
    >>> result = bdl.run_study(net, lambda case, variable: "heads", 5, report, progressbar=False)
    0.0 [(0, 'coin')]
    2.0 [(1, 'coin')]
    """

    def __init__(
        self,
        problem: Problem,
        budget: float,
        rng: np.random.Generator,
        posterior: CarriedPosterior,
    ) -> None:
        net, codes = problem.net, problem.cases.codes
        self.problem, self.net, self.target = problem, net, problem.target
        self.budget, self.rng = budget, rng
        self.spent, self.new_row, self._posterior = 0.0, len(codes), posterior
        self.purchases: list[Purchase] = []
        self.costs: dict[str, float] = dict(zip(net.variables, problem.costs.tolist(), strict=True))
        self.probes = dict.fromkeys(net.variables, 0)
        # For the roots alone: the prior plus the states seen, which is exact in a net with no arcs.
        self.starting_counts: dict[str, tuple[float, ...]] = {}
        for column, (name, variable) in zip(codes.T, net.specification.items(), strict=True):
            if not variable.parents:
                seen = np.bincount(column[column >= 0], minlength=len(variable.states))
                self.starting_counts[name] = tuple((variable.prior.counts + seen).tolist())
        self.counts = dict(self.starting_counts)
        self._codes = np.concatenate(
            [codes, np.full((_SPARE_ROWS, codes.shape[1]), MISSING, np.int16)]
        )
        queue = rng.permutation(len(codes))
        self.place_in_queue: list[int] = [*np.argsort(queue).tolist(), len(codes)]
        self._open: dict[str, list[int]] = {
            v: queue[problem.for_sale[queue, i]].tolist()
            for i, v in enumerate(net.variables)
            if math.isfinite(self.costs[v])
        }
        self._first_cell_prices = {
            v: problem.price([i], enrols=True) if problem.may_enrol_with([i]) else math.inf
            for i, v in enumerate(net.variables)
        }
        self._dearest = max((self._first_cell_prices[v] for v in self._open), default=0.0)
        self._update_next_rows()

    @property
    def codes(self) -> np.ndarray:
        """The table (cases, variables) as state positions, with -1 for an empty cell."""
        view = self._codes[: self.new_row]
        view.flags.writeable = False
        return view

    @property
    def cases(self) -> pd.DataFrame:
        """The table with labels, indexed by row."""
        return self.net.decode(self.codes)

    def draws(self) -> WeightedDraws:
        """The posterior given every cell so far. Nothing is sampled until a policy asks."""
        return self._posterior(self.codes)

    def refitted(self) -> Posterior:
        """A fresh fit to every cell so far, which also serves for a net with covariates."""
        return self._posterior.equally_weighted(self.codes)

    def offers(self) -> list[Cell]:
        """Every cell that is for sale and affordable."""
        return [(row, variable) for variable in self.next_rows for row in self.rows(variable)]

    def rows(self, variable: str) -> list[int]:
        """The rows in which a variable can be bought now, in the queue's order."""
        if variable not in self.next_rows:
            return []
        new_rows = [self.new_row] if self._can_enrol(variable) else []
        return self._open[variable] + new_rows

    def on_offer(self, row: int, variable: str) -> bool:
        if variable not in self.next_rows:
            return False
        return self._can_enrol(variable) if row == self.new_row else row in self._open[variable]

    def price(self, row: int, variable: str) -> float:
        if row == self.new_row:
            return self._first_cell_prices[variable]
        return self.costs[variable]

    def present_problem(self) -> Problem:
        """The problem that is left, with the cases as they are now."""
        for_sale = np.zeros(self.codes.shape, dtype=bool)
        for variable in self.next_rows:
            for_sale[self._open[variable], self.net.index(variable)] = True
        cases = Cases(np.array(self.codes), pd.RangeIndex(self.new_row))
        return replace(self.problem, cases=cases, for_sale=for_sale, new_cases=self.places_left)

    def end_of_round(self, refit_at: Sequence[float]) -> float:
        """The money spent by the next refit, given the shares of the budget at which they come."""
        ends = [share * self.budget for share in refit_at]
        return min((end for end in ends if end > self.spent), default=math.inf)

    def record(self, row: int, variable: str, state: int) -> None:
        cost = self.price(row, variable)
        self.spent += cost
        self.purchases.append(Purchase(row, variable, state, cost, self.spent))
        if row == self.new_row:
            self._enrol()
        self._codes[row, self.net.index(variable)] = state
        rows = self._open[variable]
        rows.remove(row)
        self.probes[variable] += 1
        if seen := self.counts.get(variable):
            self.counts[variable] = (*seen[:state], seen[state] + 1, *seen[state + 1 :])
        if self.places_left > 0 and self._fits(self._dearest):  # no offer has lapsed
            self.next_rows[variable] = rows[0] if rows else self.new_row
        else:
            self._update_next_rows()

    @property
    def places_left(self) -> float:
        return self.problem.new_cases - (self.new_row - len(self.problem.for_sale))

    def _can_enrol(self, variable: str) -> bool:
        price = self._first_cell_prices[variable]
        return self._fits(price) and self.places_left > 0

    def _fits(self, price: float) -> bool:
        return price < math.inf and affordable(price, self.spent, self.budget)

    def _enrol(self) -> None:
        if self.new_row == len(self._codes):
            self._codes = np.concatenate([self._codes, np.full_like(self._codes, MISSING)])
        for rows in self._open.values():
            rows.append(self.new_row)
        self.new_row += 1
        self.place_in_queue.append(self.new_row)

    def _update_next_rows(self) -> None:
        next_rows: dict[str, int] = {}
        for variable, rows in self._open.items():
            if not rows:
                if self._can_enrol(variable):
                    next_rows[variable] = self.new_row
            elif affordable(self.costs[variable], self.spent, self.budget):
                next_rows[variable] = rows[0]
        self.next_rows: dict[str, int] = next_rows


@dataclass(frozen=True, eq=False)
class Setup:
    problem: Problem
    budget: float
    draws: int  # of the posterior, for each choice and each evaluation

    def __post_init__(self) -> None:
        checked_price("The budget", self.budget)
        checked_draws(self.problem.net, self.draws)
        refuse_impossible_cases(self.problem.net, self.problem.cases)
        self.problem.refuse_if_endless()
        if self.problem.most_purchases(self.budget) > MAX_PURCHASES:
            raise TooLargeError(
                f"A budget of {self.budget:g} could buy more than the limit of {MAX_PURCHASES:,} "
                "cells, one at a time. Lower it, cap `new_cases`, or use `plan_probes`."
            )

    def begin(
        self, rng: np.random.Generator, budget: float | None = None
    ) -> tuple[StudyState, CarriedPosterior]:
        problem = self.problem
        posterior = CarriedPosterior(problem.net, self.draws, rng, problem.hidden, problem.cases)
        money = self.budget if budget is None else budget
        return StudyState(self.problem, money, rng, posterior), posterior


class StudyResult:
    """What a study bought, as `run_study` returns it.

    Its `trace` holds the posterior given all the cases.

    Attributes
    ----------
    cases
        The starting cases and the new ones, with every cell bought. Pass it as `cases` to go on.
    purchases
        In order: `case`, `variable`, `state`, `cost`, and the total `spent`.
    spent
        The money gone.
    finished
        False if the study was interrupted or failed.

    Examples
    --------
    >>> import bdl_pymc as bdl
    >>> net = bdl.BeliefNet({"coin": ["heads", "tails"]}, costs=2)
    >>> result = bdl.run_study(net, lambda case, variable: "heads", budget=5, progressbar=False)
    >>> result.purchases["state"].tolist(), result.spent
    (['heads', 'heads'], 4.0)
    """

    def __init__(
        self,
        net: BeliefNet,
        study: StudyState,
        posterior: CarriedPosterior,
        ids: list[Any],
        finished: bool,
    ) -> None:
        self._net, bought, start = net, study.purchases, study.problem.cases
        # From the list of purchases, which is written first, in case an interrupt split a record.
        size = max([study.new_row, *(purchase.row + 1 for purchase in bought[-1:])])
        codes = np.full((size, len(net.variables)), -1, dtype=np.int16)
        codes[: study.new_row] = study.codes
        for purchase in bought[-1:]:
            codes[purchase.row, net.index(purchase.variable)] = purchase.state
        self._codes, self._posterior = codes, posterior
        self._trace: xr.DataTree | None = None
        self.cases = net.decode(codes, pd.Index(ids[:size], name="case"))
        if start.covariates is not None:
            self.cases = self.cases.join(start.covariates.set_axis(self.cases.index))
        if start.weights is not None:
            self.cases[OWN_WEIGHT_COLUMN] = start.weights
        self.purchases = pd.DataFrame(
            [(ids[row], v, net.states[v][state], *money) for row, v, state, *money in bought],
            columns=["case", "variable", "state", "cost", "spent"],
        ).astype({"cost": float, "spent": float})
        self.spent = bought[-1].spent if bought else 0.0
        self.finished = finished

    @property
    def trace(self) -> xr.DataTree:
        """Posterior draws given all the cases, as from `fit`. They are made on first use."""
        if self._trace is None:
            net, index = self._net, self.cases.index
            ids = index if index.dtype.kind == "i" else index.astype(str)
            refuse_impossible_cases(net, Cases(self._codes, ids))
            posterior = self._posterior.equally_weighted(self._codes)
            if not net.covariates:
                posterior = replace(posterior, net=net, cases=Cases(self._codes, ids))
            posterior = aligned(posterior)
            self._trace = to_trace(posterior)
            store_answers(self._trace)
            warn_about_draws(posterior)
        return self._trace

    def __repr__(self) -> str:
        return (
            f"<StudyResult: {len(self.purchases):,} cells bought for {self.spent:g}; "
            f"{len(self.cases):,} cases{'' if self.finished else '; stopped early'}>"
        )

    def _repr_html_(self) -> str:
        by_variable = self.purchases.groupby("variable")["cost"]
        return as_html(self, by_variable.agg(cells="size", spent="sum"))
