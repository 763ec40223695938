"""Each cell's inclusion probability, and the exploring that gives every cell one.

The planner fixes how many cases of each stratum get each cell, and takes them at random. So a cell
is planned with the probability p = those cases over all that were like them at the start. Exploring
then draws from the cells that are left, each with the same probability q, and in all

    probability = p + (1 - p) q

References
----------
Horvitz and Thompson (1952), "A generalization of sampling without replacement from a finite
universe", Journal of the American Statistical Association 47.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

import numpy as np

from bdl_pymc.buying.problem import affordable
from bdl_pymc.buying.sampling import after_two_rounds, explore
from bdl_pymc.model_based.fisher.candidates import NEW_CASE, Stratum
from bdl_pymc.model_based.fisher.gaussian import Prediction
from bdl_pymc.model_based.fisher.planner import Batch, Planner
from bdl_pymc.propagation.information import Bundle


class Selection:
    """Runs a planner with the problem's share `explore` held back, and then spends that."""

    def __init__(self, planner: Planner, rng: np.random.Generator) -> None:
        self._planner, self._explore, self._rng = planner, planner.problem.explore, rng
        self._explored_probability = 0.0  # q
        self._planned_probability: dict[tuple[int, int], float] = {}  # p by cell, where it is not 0
        self.ran_out_of_gains = False

    def batches(self) -> Iterator[Batch]:
        planner = self._planner
        yield from self._planned(planner.budget)
        self.ran_out_of_gains = planner.ran_out_of_gains()
        self._note_planned_probabilities()
        if self._explore:
            orders = self._explored(planner.budget)
            if orders:
                yield planner.forecast_batch(orders)

    def predictions(self, budgets: Iterable[float]) -> Iterator[Prediction]:
        """Predict where some ascending budgets lead, with exploring. It replaces `batches`."""
        for budget in budgets:
            for _ in self._planned(budget):
                pass
            yield self._planner.forecast_batch(self._explored(budget)).prediction

    def _planned(self, budget: float) -> Iterator[Batch]:
        planner, reserve = self._planner, self._first_reserve(budget)
        leave_change = budget < planner.budget
        yield from planner.batches(budget - reserve, leave_change)
        while True:  # what cannot be explored is planned
            needed = self._cost_of_the_rest()
            if needed >= reserve:
                break
            reserve, before = needed, planner.spent
            yield from planner.batches(budget - reserve, leave_change)
            if planner.spent == before:
                break

    def probabilities(self, rows: np.ndarray, variables: np.ndarray) -> np.ndarray:
        """Return the inclusion probability of each of some cells. Call it after `batches`."""
        cells = zip(rows.tolist(), variables.tolist(), strict=True)
        planned = np.array([self._planned_probability.get(cell, 0.0) for cell in cells])
        return after_two_rounds(planned, self._explored_probability)

    def _first_reserve(self, budget: float) -> float:
        """The share to explore, or if that is more, enough to give the dearest cell a chance."""
        problem = self._planner.problem
        if not self._explore or budget == np.inf:
            return 0.0
        is_on_offer = problem.for_sale.any(axis=0) | bool(problem.new_cases)
        prices = problem.costs[is_on_offer & affordable(problem.costs, 0, budget)]
        return min(max(self._explore * budget, prices.max(initial=0)), budget)

    def _cost_of_the_rest(self) -> float:
        price = self._planner.problem.price
        return sum(len(stratum.cases) * price(stratum.open) for stratum in self._strata())

    def _note_planned_probabilities(self) -> None:
        alike: dict[tuple[int, frozenset[int]], list[Stratum]] = defaultdict(list)
        for stratum in self._strata():
            if stratum.group == NEW_CASE:  # each gets the same cells under every seed
                cells = ((case, v) for case in stratum.cases for v in stratum.bought)
                self._planned_probability.update(dict.fromkeys(cells, 1.0))
            else:
                alike[stratum.group, frozenset(stratum.open + stratum.bought)].append(stratum)
        for strata in alike.values():
            cases = [case for stratum in strata for case in stratum.cases]
            counts: Counter[int] = Counter()
            for stratum in strata:
                counts.update(dict.fromkeys(stratum.bought, len(stratum.cases)))
            for variable, count in counts.items():
                cells = ((case, variable) for case in cases)
                self._planned_probability.update(dict.fromkeys(cells, count / len(cases)))

    def _explored(self, budget: float) -> list[tuple[Stratum, Bundle, list[int]]]:
        """Draw among the cells left, with what is left of a budget."""
        planner, strata = self._planner, self._strata()
        cells = [
            (number, case, variable)
            for number, stratum in enumerate(strata)
            for variable in stratum.open
            for case in stratum.cases
        ]
        prices = planner.problem.costs[[variable for _, _, variable in cells]]
        drawn, self._explored_probability = explore(prices, planner.spent, budget, self._rng)
        bundles: dict[tuple[int, int], list[int]] = defaultdict(list)
        for number, case, variable in (cells[place] for place in drawn):
            bundles[number, case].append(variable)
        orders: dict[tuple[int, Bundle], list[int]] = defaultdict(list)
        for (number, case), variables in bundles.items():
            orders[number, tuple(sorted(variables))].append(case)
        return [(strata[number], bundle, cases) for (number, bundle), cases in orders.items()]

    def _strata(self) -> list[Stratum]:
        return [stratum for stratum in self._planner.candidates.strata.values() if stratum.cases]
