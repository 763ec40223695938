"""Plans from the forecast of `factors.py`: take the best gains for their cost, update, and repeat.

A case may have more of its lot bought later. That gains what the larger offer adds to the smaller.
Shapes: M cells in their order, L lots with X offers among them, and A aims.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

from bdl_pymc.buying.plan import Plan, Trajectory
from bdl_pymc.buying.problem import (
    MAX_PURCHASES,
    affordable,
    per_cost,
    spendable,
    too_many_purchases,
)
from bdl_pymc.buying.sampling import after_two_rounds, explore
from bdl_pymc.model_based.bayes_linear.factors import FactorModel, Factors
from bdl_pymc.propagation.program import ranges
from bdl_pymc.questions.estimator import Answering
from bdl_pymc.questions.question import causal_caveats
from bdl_pymc.questions.widths import Widths

NAME = "Bayes linear"
NEW_CASE_CAVEAT = "A new case is valued for its cells alone, without any data for your own model."
NOISE_CAVEAT = "These draws cannot tell this plan's gain from noise. Sample again with more."
ROUGH_CAVEAT = (
    "This plan dwarfs the present cases. Its forecast is linear, and may promise far too little. "
    "`budget_curve` and `bdl budget` simulate it."
)
_POINTS = 24  # at which the forecast is worked out
_NO_GAIN = 1e-12  # of the starting loss


class Purchases(NamedTuple):
    rows: np.ndarray  # (M,) new cases follow the last of the table
    variables: np.ndarray  # (M,)


class DrawPlanner:
    def __init__(self, answers: Answering, model: FactorModel, widths: Widths) -> None:
        problem = model.problem
        self.posterior, self.problem, self._size = answers.posterior, problem, len(problem.for_sale)
        self.forecast, self.offers, self._widths = model, model.offers, widths
        self._start = problem.loss.estimate(answers).mean

    def plan(self, budget: float, rng: np.random.Generator, bundles: bool = True) -> Plan:
        problem, seed = self.problem, rng.integers(2**63)
        # The halves share the seed, so that their plans differ only by their draws.
        (bought, probabilities), *by_half = (
            self._with_exploring(factors, budget, np.random.default_rng(seed), bundles)
            for factors in (self.forecast.factors, *self.forecast.halves)
        )
        spent = np.append(0, self._prices(bought).cumsum())
        steps = np.unique(np.ceil(np.linspace(0, 1, _POINTS) ** 2 * len(bought.rows)).astype(int))
        designs = [self.offers.taken(bought.rows[:n], bought.variables[:n]) for n in steps]
        remaining, errors = self.forecast.remaining(designs)
        luck = self.forecast.luck(
            [self._designs(purchases, spent[steps]) for purchases, _ in by_half]
        )
        linear = np.maximum.accumulate(np.maximum(1 / remaining - luck, 1))
        remaining, errors = self.forecast.nonlinear(designs, 1 / linear, errors)
        growth = np.maximum.accumulate(1 / remaining)
        errors = np.hypot(errors.max(axis=0), luck[-1] / 2 / linear[-1])

        cells = np.arange(len(spent))
        by_cell = np.column_stack([np.interp(cells, steps, of_aim) for of_aim in growth.T])
        trajectory = Trajectory(
            cells,
            spent,
            self._values(1 / by_cell),
            self._errors(errors),
            self.forecast.is_rough(cells),
        )
        notes = causal_caveats(problem.loss.queries)
        if self.posterior.evidence and (bought.rows >= self._size).any():
            notes.append(NEW_CASE_CAVEAT)
        if trajectory.is_rough[-1]:
            notes.append(ROUGH_CAVEAT)
        if len(bought.rows) and linear[-1, 0] - 1 <= 2 * luck[-1, 0]:
            notes.append(NOISE_CAVEAT)
        unsold = problem.for_sale.sum() > (bought.rows < self._size).sum()
        could_buy = affordable(problem.costs[problem.variables].max(initial=0), spent[-1], budget)
        stopped = "No other cell would gain anything." if unsold and could_buy else None
        return Plan(NAME, problem, *bought, probabilities, trajectory, notes, stopped)

    def at_random(
        self, budgets: np.ndarray, rng: np.random.Generator, whole_cases: bool, orders: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """The values (B, A) and their errors, over some random orders. The cohort comes first."""
        rows, variables = self._cells(
            budgets.max() - self.problem.cohort_cost, self.problem.case_cost
        )
        designs = []
        for _ in range(orders):
            tickets = rng.random(len(rows) + self._size)
            turns = tickets[rows] if whole_cases else tickets[: len(rows)]
            is_paid = self.problem.costs[variables] > 0
            order = np.lexsort((turns, is_paid, np.maximum(rows - self._size, -1)))
            designs += self._designs(Purchases(rows[order], variables[order]), budgets)
        remaining, errors = self.forecast.nonlinear(designs, *self.forecast.remaining(designs))
        shape = orders, len(budgets), -1
        remaining, errors = remaining.reshape(shape), errors.reshape(shape)
        runs = self._values(remaining)
        values, spread = runs.mean(axis=0), runs.std(axis=0, ddof=1) / np.sqrt(orders)
        return values, np.hypot(spread, values * self._errors(errors.mean(axis=0)))

    def _with_exploring(
        self, factors: Factors, budget: float, rng: np.random.Generator, bundles: bool
    ) -> tuple[Purchases, np.ndarray]:
        """The purchases, and each one's inclusion probability (M,)."""
        problem, size = self.problem, self._size
        held_back = min(problem.explore * budget, problem.cohort_cost) if problem.explore else 0
        planned = self._greedy(factors, budget - held_back, rng, bundles)
        is_planned = np.zeros_like(problem.for_sale)
        is_planned[planned.rows[planned.rows < size], planned.variables[planned.rows < size]] = True
        by_kind = pd.DataFrame(is_planned).groupby(self.offers.kinds[:-1])
        inclusion, bought = by_kind.transform("mean").to_numpy(), planned
        if problem.explore:
            rows, variables = np.nonzero(problem.for_sale & ~is_planned)
            spent = self._prices(planned).sum()
            drawn, probability = explore(problem.costs[variables], spent, budget, rng)
            inclusion = after_two_rounds(inclusion, probability)
            bought = Purchases(
                np.append(planned.rows, rows[drawn]), np.append(planned.variables, variables[drawn])
            )
        with_new_case = np.vstack([inclusion, np.ones(len(problem.costs))])
        return bought, with_new_case[np.minimum(bought.rows, size), bought.variables]

    def _greedy(
        self, factors: Factors, budget: float, rng: np.random.Generator, bundles: bool
    ) -> Purchases:
        problem, size = self.problem, self._size
        cheapest = problem.enrolment_cost or problem.costs[problem.costs > 0].min(initial=np.inf)
        case_price = cheapest if cheapest < np.inf else 0
        market = _Market(self, *self._cells(budget, case_price))
        turns = np.where(market.row < size, rng.random(len(market.row)), market.row)
        taken = np.zeros(self.offers.count, dtype=int)
        least = _NO_GAIN * factors.variances(taken)[0]
        batch = min(budget, market.cost_of_everything) / self.forecast.batches
        while True:
            gains, prices = market.further(factors.gains(taken) * self.forecast.trust, bundles)
            is_wanted = affordable(prices, market.spent, budget) & ((gains > least) | (prices == 0))
            wanted = np.flatnonzero(is_wanted)
            if not len(wanted):
                return market.purchases()
            rates = per_cost(gains, prices)
            end, visited = market.spent + batch, set()
            for choice in wanted[np.lexsort((turns[wanted], -rates[wanted]))]:
                row = market.row[choice]
                if row not in visited and affordable(prices[choice], market.spent, budget):
                    market.buy(choice, prices[choice])
                    visited.add(row)
                if market.spent > end:
                    break
            taken = market.taken()

    def _cells(self, money: float, case_price: float) -> tuple[np.ndarray, np.ndarray]:
        """The cohort's cells on sale, and those of as many new cases as some money might start."""
        on_sale = self.offers.on_sale
        paid_for = np.ceil(spendable(max(money, 0)) / case_price) if case_price else np.inf
        count = min(self.problem.new_cases, paid_for) if on_sale[-1].any() else 0
        if count * max(on_sale[-1].sum(), 1) > MAX_PURCHASES:
            raise too_many_purchases(money)
        rows, variables = np.nonzero(
            np.vstack([on_sale[:-1], np.tile(on_sale[-1], (int(count), 1))])
        )
        return rows, variables

    def _prices(self, bought: Purchases) -> np.ndarray:
        enrols = (bought.rows >= self._size) & ~pd.Index(bought.rows).duplicated()
        return self.problem.cell_prices(bought.variables, enrols)

    def _designs(self, bought: Purchases, budgets: np.ndarray) -> list[np.ndarray]:
        """The offers that are taken by the time that each budget is spent."""
        counts = np.searchsorted(self._prices(bought).cumsum(), spendable(budgets), side="right")
        return [self.offers.taken(bought.rows[:n], bought.variables[:n]) for n in counts]

    def _values(self, remaining: np.ndarray) -> np.ndarray:
        """Turn shares of the aims' variances (..., A) into the loss and the intervals' widths."""
        widths = self._widths.after(np.sqrt(remaining[..., 1:]))
        return np.concatenate([self._start * remaining[..., :1], widths], axis=-1)

    def _errors(self, of_variances: np.ndarray) -> np.ndarray:
        """Turn the variances' relative errors into those of the loss and the widths."""
        of_widths = np.maximum(of_variances[..., 1:] / 2, self._widths.relative_errors)
        return np.concatenate([of_variances[..., :1], of_widths], axis=-1)


class _Market:
    """Each offer (X,) of each case, with its `row`; and what has been bought so far."""

    def __init__(self, planner: DrawPlanner, rows: np.ndarray, variables: np.ndarray) -> None:
        self.problem, offers = planner.problem, planner.offers
        self._size, self._offer_count = len(self.problem.for_sale), offers.count
        cells = np.minimum(rows, self._size), variables
        places = np.log2(offers.bit[cells]).astype(int)  # of each cell in its lot
        lot = np.cumsum(places == 0) - 1
        self._first, self._rows = offers.first[cells][places == 0], rows[places == 0]
        self._variables = np.zeros((len(self._first), places.max(initial=0) + 1), dtype=int)
        self._variables[lot, places] = variables
        costs = np.zeros(self._variables.shape)
        costs[lot, places] = self.problem.costs[variables]
        self.cost_of_everything = costs.sum()

        sizes = offers.menu_size[cells][places == 0]
        self._lot, self._offer = np.repeat(np.arange(len(sizes)), sizes), ranges(self._first, sizes)
        self._bits, self.row = offers.bits[self._offer], self._rows[self._lot]
        self._prices = np.zeros(len(self._lot))
        for place, of_place in enumerate(costs.T):
            self._prices += of_place[self._lot] * (self._bits >> place & 1)
        self._held = np.full(len(self._first), -1)  # each lot's choice so far, if it has one
        self.spent, self._bought = 0.0, list[tuple[int, int]]()

    def further(self, gains: np.ndarray, bundles: bool) -> tuple[np.ndarray, np.ndarray]:
        """What each offer adds to the gain (from (O,)) and the price of what its case has had.

        The price is NaN if it adds no cell, lacks one that was bought, or cannot start a new case.
        """
        choice = self._held[self._lot]
        has_some = choice >= 0
        held = self._bits[choice] * has_some
        added = gains[self._offer] - gains[self._offer[choice]] * has_some
        prices = self._prices - self._prices[choice] * has_some
        enrols = (self.row >= self._size) & ~np.isin(self.row, self._rows[self._held >= 0])
        is_open = (self._bits & held == held) & (self._bits != held)
        is_open &= bundles | (np.bitwise_count(self._bits ^ held) == 1)
        is_open &= ~(enrols & (prices == 0) & self.problem.enrols_freely)
        return added, np.where(is_open, prices + enrols * self.problem.enrolment_cost, np.nan)

    def buy(self, choice: int, price: float) -> None:
        lot, bits = self._lot[choice], self._bits[choice]
        if self._held[lot] >= 0:
            bits -= self._bits[self._held[lot]]
        is_bought = bits >> np.arange(self._variables.shape[1]) & 1 > 0
        self._bought += [(self.row[choice], each) for each in self._variables[lot, is_bought]]
        self._held[lot], self.spent = choice, self.spent + price

    def taken(self) -> np.ndarray:
        return np.bincount(self._offer[self._held[self._held >= 0]], minlength=self._offer_count)

    def purchases(self) -> Purchases:
        """New cases are numbered in the order in which they are started."""
        rows, variables = np.array(self._bought, dtype=int).reshape(-1, 2).T
        rows[rows >= self._size] = self._size + pd.factorize(rows[rows >= self._size])[0]
        return Purchases(rows, variables)
