"""Budget curves from the Gaussian forecast, with no refit."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
from threadpoolctl import threadpool_limits

from bdl_pymc.acquisition.objective import Objective, Target
from bdl_pymc.acquisition.planning.candidates import NEW_CASE, Offers
from bdl_pymc.acquisition.planning.forecast import Forecast, Outlook
from bdl_pymc.acquisition.planning.information import Bundle, Information, cached_by_size
from bdl_pymc.acquisition.planning.plan import TRUSTED_FALL
from bdl_pymc.acquisition.planning.planner import Planner
from bdl_pymc.acquisition.problem import Market, affordable
from bdl_pymc.posterior.jackknife import Blocks
from bdl_pymc.posterior.trace import Posterior
from bdl_pymc.questions.queries import Query

_SHUFFLE_WORK = 100_000  # CPT entries times cases, shared among the random orders


class GaussianCurves:
    """Each result is (values, errors), both (budget, 1 + Q): the loss, then each query's width."""

    def __init__(
        self, posterior: Posterior, market: Market, target: Target, queries: Sequence[Query]
    ) -> None:
        self.posterior, self.market, self.queries = posterior, market, queries
        self.objective = Objective.of(posterior, target)
        self.forecast = Forecast(posterior, self.objective, queries)
        self.offers = Offers(posterior, market)
        self._unsafe_fall = 0.0
        self._information = cached_by_size(self._fresh_information)

        draws = posterior.draws
        answers = np.reshape([q.draws(posterior.net, draws) for q in queries], (-1, len(draws)))
        by_block = [_width(answers[:, block]) for block in Blocks(answers.shape[1], 16).slices]
        self._widths = _width(answers)
        errors = np.append(
            self.forecast.mcse, np.std(by_block, axis=0, ddof=1) / np.sqrt(len(by_block))
        )
        self._relative_errors = errors / (np.append(self.forecast.start, self._widths) + 1e-300)

    def planned(self, budgets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        forecast = Forecast(self.posterior, self.objective, self.queries)
        planner = Planner(self.posterior, self.market, forecast, budgets.max())
        values = np.tile(self._measure(forecast.outlook), (len(budgets), 1))
        with threadpool_limits(1):
            for _ in planner.picks():
                values[affordable(0, planner.spent, budgets)] = self._measure(forecast.outlook)
        return values, values * self._relative_errors

    def blind(
        self, whole_cases: bool, budgets: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Random cells or whole cases, the cohort's first, averaged over a few random orders."""
        work = self.posterior.net.layout.size * (1 + len(self.market.open) / 100)
        shuffles = int(np.clip(_SHUFFLE_WORK / work, 3, 16))
        runs = np.array(
            [list(self._one_order(whole_cases, budgets, own)) for own in rng.spawn(shuffles)]
        )
        values, spread = runs.mean(axis=0), runs.std(axis=0, ddof=1) / np.sqrt(shuffles)
        return values, np.hypot(spread, values * self._relative_errors)

    @property
    def is_rough(self) -> bool:
        """Whether any curve so far leans too hard on CPT rows with few counts."""
        return self._unsafe_fall > TRUSTED_FALL * self.forecast.start

    def _one_order(
        self, whole_cases: bool, budgets: np.ndarray, rng: np.random.Generator
    ) -> Iterator[np.ndarray]:
        market, cohort_cost = self.market, self.market.cohort_cost
        cohort = _Order(market.open, self._groups, market.costs, 0, whole_cases, rng)
        # Random cells keep about as many new cases unfinished as there are variables.
        variables = tuple(market.variables.tolist())
        wave = 1 if whole_cases else len(variables)
        for budget in budgets:
            kinds, left = cohort.kinds(budget), budget - cohort_cost
            if variables and market.new_cases and affordable(0, cohort_cost, budget):
                price = market.case_cost
                paid_for = min(market.new_cases, left / price * (1 + 1e-12) if price else np.inf)
                finished = int(paid_for) // wave * wave
                cells = np.tile(
                    np.isfinite(market.costs), (int(min(wave, market.new_cases - finished)), 1)
                )
                groups = np.full(cells.shape, NEW_CASE)
                last = _Order(cells, groups, market.costs, market.enrolment_cost, whole_cases, rng)
                kinds += last.kinds(left - finished * price) + Counter(
                    {(NEW_CASE, variables): finished}
                )
            purchases = ((self._information(*kind), count) for kind, count in kinds.items())
            yield self._measure(self.forecast.outlook_after(purchases))

    @cached_property
    def _groups(self) -> np.ndarray:
        """The group (N, V) of each open cell."""
        program, groups = self.offers.program, np.zeros(self.market.open.shape, dtype=int)
        case, place = program.cells()
        variable = program.steps.variable[program.steps.group_step[place]]
        groups[case, variable] = np.searchsorted(program.steps.group_start, place, "right") - 1
        return groups

    def _fresh_information(self, group: int, cells: Bundle) -> Information:
        return self.offers.information_of(group, (), [cells])

    def _measure(self, outlook: Outlook) -> np.ndarray:
        self._unsafe_fall = max(self._unsafe_fall, outlook.unsafe_fall)
        return np.append(outlook.loss, self._widths * outlook.shrinkage)


class _Order:
    """The open cells (N, V) of some cases, in a random order or case by case. Free ones lead."""

    def __init__(
        self,
        cells: np.ndarray,
        groups: np.ndarray,
        costs: np.ndarray,
        fee: float,
        whole_cases: bool,
        rng: np.random.Generator,
    ) -> None:
        rows, columns = np.nonzero(cells)
        turn = rng.permutation(len(cells))[rows] if whole_cases else rng.permutation(len(rows))
        order = np.lexsort((turn, costs[columns] + fee > 0))
        rows, columns = rows[order], columns[order]
        prices = costs[columns]
        prices[np.unique(rows, return_index=True)[1]] += fee
        self._spent = prices.cumsum()
        self._cells = list(
            zip(rows.tolist(), groups[rows, columns].tolist(), columns.tolist(), strict=True)
        )

    def kinds(self, budget: float) -> Counter[tuple[int, Bundle]]:
        """How many cases get each set of cells in each group."""
        bought: dict[tuple[int, int], list[int]] = {}
        for row, group, column in self._cells[: affordable(0, self._spent, budget).sum()]:
            bought.setdefault((row, group), []).append(column)
        return Counter((group, tuple(sorted(cells))) for (_, group), cells in bought.items())


def _width(answers: np.ndarray) -> np.ndarray:
    low, high = np.quantile(answers, [0.025, 0.975], axis=1).reshape(2, -1)
    return high - low
