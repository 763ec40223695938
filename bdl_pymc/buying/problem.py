"""The buying problem: what is for sale, at what price, and to what end.

This file alone lays a caller's arguments over the study's, and knows the rules of purchase:

- An empty cell costs its variable's price, unless that is infinite, or the cell is unavailable,
  pending, or does not apply.
- A value that belongs to a cluster is sold once, in the cluster's first row.
- The first purchase in a new case also pays the enrolment cost, and uses up one of `new_cases`.
- Where enrolment is free and unlimited, free cells alone cannot enrol a case: that would never end.

It also tells whether the aim stays open however much is bought. Where the data cannot identify the
aim, the posterior narrows onto a curved ridge, and not onto a point. A Gaussian forecast takes that
ridge for a straight line, and so promises too much.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bdl_pymc.buying.losses.kl import require_cases
from bdl_pymc.buying.losses.loss import Loss
from bdl_pymc.buying.losses.targets import Target, loss_of
from bdl_pymc.data.cases import Cases
from bdl_pymc.errors import BDLError, TooLargeError, listing
from bdl_pymc.network.beliefnet import BeliefNet
from bdl_pymc.network.variable import checked_costs
from bdl_pymc.posterior.labelling import hidden_variables
from bdl_pymc.questions.applicability import cannot_be_bought
from bdl_pymc.questions.identification import Identification
from bdl_pymc.questions.question import Question

type Cells = Iterable[tuple[Any, str]] | pd.DataFrame | None
Costs = Mapping[str, float] | None
MAX_PURCHASES = 1_000_000  # cells in one plan
_ROUNDING = 1e-12
RIDGE_CAVEAT = "The data cannot identify the aim, so a Gaussian forecast may promise too much."


def spendable(budget: Any) -> Any:
    """A budget with rounding forgiven, so that 0.3 buys three cells at 0.1."""
    return budget * (1 + _ROUNDING)


def affordable(cost: Any, spent: Any, budget: Any) -> Any:
    return spent + cost <= spendable(budget)


def per_cost(gains: np.ndarray, prices: np.ndarray) -> np.ndarray:
    """What is free has an infinite rate."""
    return np.divide(gains, prices, out=np.full(len(gains), np.inf), where=prices > 0)


@dataclass(frozen=True, eq=False)
class Problem:
    net: BeliefNet
    cases: Cases
    costs: np.ndarray  # (V,) infinite where not for sale
    for_sale: np.ndarray  # (N, V) the empty cells that can be bought
    new_cases: float  # how many may be enrolled; may be infinite
    enrolment_cost: float
    loss: Loss
    target: Target  # as the user or the study gave it; None for the whole net
    explore: float  # the share of a plan's budget that is spent at random

    @classmethod
    def of(
        cls,
        net: BeliefNet,
        cases: Cases,
        costs: Costs = None,
        new_cases: bool | int | None = None,
        enrolment_cost: float | None = None,
        unavailable: Cells = None,
        target: Target = None,
        explore: float | None = None,
    ) -> "Problem":
        """Check the arguments that all the buying functions share. None means the study's."""
        require_cases(net, len(cases.ids))
        new_cases = bool(new_cases) if isinstance(new_cases, np.bool_) else new_cases
        study = net.study.but(new_cases=new_cases, enrolment_cost=enrolment_cost, explore=explore)
        if target is None:
            target = list(study.question) or None
        loss = loss_of(net, target)
        if loss.names == loss_of(net).names:
            target = None
        prices = np.array(list(checked_costs(net.costs, costs).values()))
        for_sale = (cases.codes < 0) & np.isfinite(prices) & ~cannot_be_bought(net, cases)
        if cases.clusters is not None:
            is_shared = np.isin(net.variables, study.per_cluster)
            for_sale &= ~np.outer(pd.Index(cases.clusters).duplicated(), is_shared)
        if unavailable is not None:
            for_sale[_positions(net, cases, unavailable)] = False
        cap = math.inf if study.new_cases is True else int(study.new_cases)
        return cls(
            net, cases, prices, for_sale, cap, study.enrolment_cost, loss, target, study.explore
        )

    @cached_property
    def variables(self) -> np.ndarray:
        """The variables that can be bought at all."""
        return np.flatnonzero(np.isfinite(self.costs))

    @cached_property
    def hidden(self) -> np.ndarray:
        """A mask (V,) of the variables that a fit would call hidden, or that will never be seen.

        One that merely waits for its first purchase is not: its states have names of their own.
        """
        codes = self.cases.codes
        never_seen = (codes < 0).all(axis=0) & np.isinf(self.costs)
        return hidden_variables(self.net, codes) | (never_seen & (not self.net.graph))

    @property
    def enrols_freely(self) -> bool:
        """Whether another new case is always to be had, for nothing but the price of its cells."""
        return self.new_cases == math.inf and self.enrolment_cost == 0

    def price(self, variables: Iterable[int], enrols: bool = False) -> float:
        """The price of some cells of one case, which `enrols` if it does not exist yet."""
        cells = sum(self._cost_list[variable] for variable in variables)
        return cells + self.enrolment_cost if enrols else cells

    def cell_prices(self, variables: Sequence[int] | np.ndarray, enrols: Any) -> np.ndarray:
        """The price of each of many cells. `enrols` marks those that start a new case."""
        return self.costs[variables] + np.where(enrols, self.enrolment_cost, 0)

    def case_prices(self, variables: Sequence[int], measured: np.ndarray) -> np.ndarray:
        """The price of each of many new cases, given a mask (cases, variables) of their cells."""
        return measured @ self.costs[list(variables)] + self.enrolment_cost

    def price_tiers(self, variables: Sequence[int], most: int) -> list[tuple[int, ...]]:
        """All of some variables, and then those up to each of a few lower prices."""
        ceilings = sorted({self._cost_list[variable] for variable in variables}, reverse=True)
        stride = max(math.ceil(len(ceilings) / most), 1)
        return [
            tuple(variable for variable in variables if self._cost_list[variable] <= ceiling)
            for ceiling in ceilings[::stride]
        ]

    def may_enrol_with(self, variables: Iterable[int]) -> bool:
        return self.price(variables) > 0 or not self.enrols_freely

    @cached_property
    def cohort_cost(self) -> float:
        """The price of every cell for sale in the present cases."""
        return float(self.for_sale.sum(axis=0)[self.variables] @ self.costs[self.variables])

    @cached_property
    def case_cost(self) -> float:
        """The price of a new case with everything measured."""
        return self.price(self.variables, enrols=True)

    def cheapest_purchase(self) -> float:
        """The least price above zero; infinite if there is none."""
        prices = self.cell_prices(self.variables, enrols=not self.for_sale.any())
        return prices[prices > 0].min(initial=math.inf)

    def typical_purchases(self, budget: float) -> float:
        """About how many cells a budget buys, if it is spread over all variables."""
        if not len(self.variables):
            return 0
        cohort_share = min(1, budget / self.cohort_cost) if self.cohort_cost else 1
        enrolled = min(self.new_cases, budget / self.case_cost) if self.case_cost else 0
        return cohort_share * self.for_sale.sum() + enrolled * len(self.variables)

    def most_purchases(self, budget: float) -> float:
        """A bound on the cells that a budget buys, however it is spent."""
        prices = self.costs[self.variables]
        if not len(prices):
            return 0
        cheapest = prices[prices > 0].min(initial=math.inf)
        paid = budget / cheapest if cheapest < math.inf else 0
        cost_of_enrolling = cheapest if self.enrols_freely else self.enrolment_cost
        enrolled = self.new_cases
        if cost_of_enrolling > 0:
            enrolled = min(enrolled, budget / cost_of_enrolling)
        free = self.for_sale[:, self.costs == 0].sum()
        if free_variables := np.count_nonzero(prices == 0):
            free += enrolled * free_variables
        return min(paid + free, self.for_sale.sum() + enrolled * len(prices))

    @property
    def nothing_informs(self) -> str:
        """The reason to give when no purchase gains anything."""
        if self.net.graph:
            return f"All the draws agree on {listing(self.loss.names)}, so no cell gains."
        return (
            f"Nothing for sale can tell more about {listing(self.loss.names)}: the graph and the "
            "prior make it independent of every cell on offer. Put a related variable on sale, or "
            "check the arcs."
        )

    def refuse_if_endless(self) -> None:
        if len(self.variables) and not self.may_enrol_with(self.variables):
            raise BDLError(
                "New cases are free and unlimited, and every variable for sale is free, so no "
                "budget limits the study. Cap `new_cases`, or set an `enrolment_cost`."
            )

    @cached_property
    def _cost_list(self) -> list[float]:
        return self.costs.tolist()  # a plan prices many small bundles, where lists beat arrays


def too_many_purchases(budget: float) -> TooLargeError:
    return TooLargeError(
        f"A budget of {budget:g} would buy more than the {MAX_PURCHASES:,} cells that one plan may "
        "hold. Plan a smaller round, or cap new_cases."
    )


def _positions(net: BeliefNet, cases: Cases, cells: Any) -> tuple[np.ndarray, np.ndarray]:
    try:
        pairs = cells[["case", "variable"]].to_numpy() if isinstance(cells, pd.DataFrame) else cells
        named = [(str(case), variable) for case, variable in pairs]
    except (KeyError, TypeError, ValueError):
        raise BDLError(
            "`unavailable` must list (case, variable) pairs, or be a table with those two columns."
        ) from None
    rows = cases.ids.astype(str).get_indexer(pd.Index([case for case, _ in named], dtype=str))
    if (rows < 0).any():
        unknown = named[int(np.argmin(rows))][0]
        raise BDLError(f"`unavailable` names the case {unknown!r}, which the study lacks.")
    return rows, np.array([net.index(variable) for _, variable in named], dtype=int)


def on_offer(problem: Problem) -> np.ndarray:
    """The one pattern (1, V) of a new case with everything measured."""
    return np.isfinite(problem.costs)[None]


def is_unsettled(problem: Problem, queries: Sequence[Question], patterns: np.ndarray) -> bool:
    """Whether endless cases with these patterns would leave the loss or a query open."""
    net, loss = problem.net, problem.loss
    identification = Identification(net, patterns)
    if identification.unsettled([*queries, *loss.queries]):
        return True
    tables = [net.index(name) for name in loss.names if name in net.variables]
    return bool(tables) and identification.leaves_open(np.isin(net.layout.entry_variable, tables))


def lies_on_a_ridge(problem: Problem, queries: Sequence[Question] = ()) -> bool:
    """Whether a hidden variable leaves the loss or a query open, given cases like the present."""
    seen = problem.cases.codes >= 0
    patterns = seen if seen.any() else on_offer(problem)
    return bool(problem.hidden.any()) and is_unsettled(problem, queries, patterns)


def forecast_caveats(problem: Problem) -> list[str]:
    """What must be said beside the widths that a plan or a protocol predicts."""
    if not lies_on_a_ridge(problem):
        return []
    return [f"{RIDGE_CAVEAT} `budget_curve` and `bdl budget` simulate it."]
