"""Greedy planning: take the bundle with the best gain per cost, update the forecast, repeat."""

import heapq
import itertools
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from bdl_pymc.acquisition.planning.candidates import Lot, Menu, Offers
from bdl_pymc.acquisition.planning.forecast import Forecast
from bdl_pymc.acquisition.planning.information import Bundle
from bdl_pymc.acquisition.problem import Market, affordable
from bdl_pymc.errors import TooLargeError
from bdl_pymc.posterior.trace import Posterior
from bdl_pymc.propagation.program import TooWideError

MAX_PURCHASES = 1_000_000
_WORTHLESS = 1e-12  # as a share of the starting loss
_STRIDE = 100  # once a bundle has been taken this often, it is taken 1% more at a time
_CLOSE_ENOUGH = 0.995  # a rescored bundle this near the best stale score is taken


class Pick(NamedTuple):
    cases: list[int]  # rows of the table; new cases follow its last
    bundle: Bundle
    enrols: bool


class Planner:
    """Gains mostly fall as a plan grows, so a menu is rescored only when its last score leads."""

    def __init__(
        self,
        posterior: Posterior,
        market: Market,
        forecast: Forecast,
        budget: float,
        bundles: bool = True,
    ) -> None:
        enrolled = min(market.new_cases, budget / market.case_cost if market.case_cost else 0)
        cohort = min(1, budget / market.cohort_cost) if market.cohort_cost else 1
        if cohort * market.open.sum() + sum(enrolled for _ in market.variables) > MAX_PURCHASES:
            raise _too_many(budget)
        self.market, self.forecast, self.budget, self.bundles = market, forecast, budget, bundles
        self.offers = Offers(posterior, market)
        self.spent, self.enrolled, self._cells = 0.0, 0, 0
        self._heap: list[tuple[float, int, Menu]] = []
        self._menus: dict[Lot, list[Menu]] = {}
        self._queued: set[Menu] = set()
        self._taken: Counter[tuple[Menu, int]] = Counter()
        self._ticket = itertools.count()

    def picks(self) -> Iterator[Pick]:
        """Each purchase in order. The forecast has taken it in by the time it is yielded."""
        for lot in self.offers.first_lots():
            self._open(lot)
        while self._heap:
            menu = heapq.heappop(self._heap)[2]
            self._queued.remove(menu)
            rate, choice = self._best(menu)
            if rate > 0 and (not self._heap or rate >= -self._heap[0][0] * _CLOSE_ENOUGH):
                yield self._take(menu, choice)
            self._queue(menu, rate)

    def _take(self, menu: Menu, choice: int) -> Pick:
        lot, bundle, cost = menu.lot, menu.bundles[choice], float(menu.costs[choice])
        room = self.market.new_cases - self.enrolled if lot.enrols else len(lot.cases)
        repeats = int(min(1 + self._taken[menu, choice] // _STRIDE, room))
        if not affordable(repeats * cost, self.spent, self.budget):
            repeats = 1
        # A sampled score that led may have been lucky, so the forecast gets a new sample.
        source = self.offers.information if menu.exact else self.offers.fresh_information
        self.forecast.observe(source(menu).only(choice), repeats)
        first_new = len(self.market.open) + self.enrolled
        cases = [first_new + i if lot.enrols else lot.cases.popleft() for i in range(repeats)]
        self.spent += repeats * cost
        self.enrolled += repeats * lot.enrols
        self._taken[menu, choice] += repeats
        self._cells += repeats * len(bundle)
        if self._cells > MAX_PURCHASES:  # cheap cells can outrun the estimate made at the start
            raise _too_many(self.budget)
        following = self.offers.after(lot, bundle)
        following.cases.extend(cases)
        self._open(following)
        return Pick(cases, bundle, lot.enrols)

    def _open(self, lot: Lot) -> None:
        if lot not in self._menus:
            menus = self.offers.menus(lot)
            self._menus[lot] = [
                menu for menu in menus if self.bundles or _paid_cells(menu, self.market) <= 1
            ]
        for menu in self._menus[lot]:
            if menu not in self._queued:
                self._queue(menu, self._best(menu)[0])

    def _queue(self, menu: Menu, rate: float) -> None:
        if rate > 0:
            self._queued.add(menu)
            heapq.heappush(self._heap, (-rate, next(self._ticket), menu))

    def _best(self, menu: Menu) -> tuple[float, int]:
        """The best gain per cost among a menu's affordable bundles; zero if it has nothing left."""
        in_stock = self.enrolled < self.market.new_cases if menu.lot.enrols else menu.lot.cases
        fits = affordable(menu.costs, self.spent, self.budget)
        if not in_stock or not fits.any():
            return 0.0, 0
        if menu.costs[0] == 0:
            return np.inf, 0
        try:
            gains = self.forecast.gains(self.offers.information(menu))
        except TooWideError:  # smaller bundles remain on offer
            return 0.0, 0
        rates = (fits & (gains > _WORTHLESS * self.forecast.start)) * gains / menu.costs
        return float(rates.max()), int(rates.argmax())


def _too_many(budget: float) -> TooLargeError:
    return TooLargeError(
        f"A budget of {budget:g} would buy more than the {MAX_PURCHASES:,} cells that one plan may "
        "hold. Plan a smaller round, or cap new_cases."
    )


def _paid_cells(menu: Menu, market: Market) -> int:
    return int(np.count_nonzero(market.costs[list(menu.bundles[0])]))
