"""Budget curves from the Gaussian forecast, with no refit.

The planned curve follows one plan, and each budget explores a share of its own. The curves for
random cells and for whole cases add up the information of everything that a budget buys in a random
order, and update the forecast once.

Shapes: B budgets and Q queries.
"""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from bdl_pymc.buying.forecast import Curve
from bdl_pymc.buying.problem import Problem, affordable, spendable
from bdl_pymc.model_based.fisher import baselines
from bdl_pymc.model_based.fisher.candidates import NEW_CASE, Candidates
from bdl_pymc.model_based.fisher.gaussian import GaussianPosterior, Prediction
from bdl_pymc.model_based.fisher.planner import Planner, trajectory_of
from bdl_pymc.model_based.fisher.selection import Selection
from bdl_pymc.propagation.information import Bundle, Information, cached_by_size
from bdl_pymc.questions.estimator import Answering
from bdl_pymc.questions.question import Question
from bdl_pymc.questions.widths import Widths

_SHUFFLE_WORK = 100_000  # CPT entries times hundreds of cases, shared among the random orders
_FEWEST_SHUFFLES, _MOST_SHUFFLES = 3, 16
Kinds = Counter[tuple[int, Bundle]]  # how many cases get each bundle in each group


class GaussianCurves:
    def __init__(self, answers: Answering, problem: Problem, queries: Sequence[Question]) -> None:
        self.answers, self.problem, self._widths = answers, problem, Widths(answers, queries)
        self.forecast = GaussianPosterior(answers, problem.loss, self._widths.watched)
        self.candidates = Candidates(problem, answers.posterior.mean)
        self.is_rough = False  # whether a curve so far leans too hard on rows with few counts
        self._information = cached_by_size(self._fresh_information)
        self._relative_errors = np.append(
            self.forecast.relative_error, self._widths.relative_errors
        )

    def planned(self, budgets: np.ndarray, rng: np.random.Generator) -> Curve:
        forecast = GaussianPosterior(self.answers, self.problem.loss, self._widths.watched)
        planner = Planner(self.problem, forecast, budgets.max(), rng)
        with threadpool_limits(1):
            if self.problem.explore:
                predictions = Selection(planner, rng).predictions(budgets)
                values = np.array([self._measure(prediction) for prediction in predictions])
            else:
                trajectory = trajectory_of(forecast, list(planner.batches()), self._widths)
                values = trajectory.at(budgets)
                self.is_rough |= bool(trajectory.is_rough.any())
        return Curve(values, values * self._relative_errors)

    def unplanned(self, budgets: np.ndarray, rng: np.random.Generator, design: str) -> Curve:
        """Random cells or whole cases, the cohort's first, averaged over a few random orders."""
        order = self._order_of_cases(design)
        work = self.problem.net.layout.size * (1 + len(self.problem.for_sale) / 100)
        shuffles = int(np.clip(_SHUFFLE_WORK / work, _FEWEST_SHUFFLES, _MOST_SHUFFLES))
        runs = np.array(
            [self._one_order(budgets, generator, order) for generator in rng.spawn(shuffles)]
        )
        values, spread = runs.mean(axis=0), runs.std(axis=0, ddof=1) / np.sqrt(shuffles)
        return Curve(values, np.hypot(spread, values * self._relative_errors))

    def _order_of_cases(self, design: str) -> baselines.Order | None:
        if design == "balanced":
            return baselines.balanced(self.problem)
        if design == "neyman":
            return baselines.neyman(self.answers, self.problem)
        if design == "random":
            return None
        cases = len(self.problem.for_sale)
        return lambda rng: rng.permutation(cases)

    def _one_order(
        self, budgets: np.ndarray, rng: np.random.Generator, order: baselines.Order | None
    ) -> list[np.ndarray]:
        problem, points, whole_cases = self.problem, [], order is not None
        cohort = _Order(problem, problem.for_sale, self._groups, order(rng) if order else None, rng)
        for budget in budgets:
            kinds = cohort.kinds(budget)
            can_enrol = len(problem.variables) and problem.new_cases
            if can_enrol and affordable(0, problem.cohort_cost, budget):
                kinds += self._new_cases(budget - problem.cohort_cost, rng, whole_cases)
            purchases = ((self._information(*kind), count) for kind, count in kinds.items())
            points.append(self._measure(self.forecast.prediction_after(purchases)))
        return points

    def _new_cases(self, money: float, rng: np.random.Generator, whole_cases: bool) -> Kinds:
        problem, price = self.problem, self.problem.case_cost
        # Random cells keep about as many new cases unfinished as there are variables.
        at_a_time = 1 if whole_cases else len(problem.variables)
        paid_for = min(problem.new_cases, spendable(money) / price if price else np.inf)
        finished = int(paid_for) // at_a_time * at_a_time
        unfinished = int(min(at_a_time, problem.new_cases - finished))
        cells = np.tile(np.isfinite(problem.costs), (unfinished, 1))
        cases = np.arange(unfinished) if whole_cases else None
        last = _Order(problem, cells, np.full(cells.shape, NEW_CASE), cases, rng)
        whole = Counter({(NEW_CASE, tuple(problem.variables.tolist())): finished})
        return last.kinds(money - finished * price) + whole

    @cached_property
    def _groups(self) -> np.ndarray:
        """The group (N, V) of each open cell."""
        program, groups = self.candidates.program, np.zeros(self.problem.for_sale.shape, dtype=int)
        case, place = program.cells()
        variable = program.steps.variable[program.steps.group_step[place]]
        groups[case, variable] = np.searchsorted(program.steps.group_start, place, "right") - 1
        return groups

    def _fresh_information(self, group: int, cells: Bundle) -> Information:
        return self.candidates.information_of(group, (), [cells])

    def _measure(self, prediction: Prediction) -> np.ndarray:
        self.is_rough |= prediction.is_rough
        return np.append(prediction.loss, self._widths.after(prediction.shrinkage))


class _Order:
    """The open cells (N, V) of some cases, at random or in the order of `cases`. Free ones lead."""

    def __init__(
        self,
        problem: Problem,
        cells: np.ndarray,
        groups: np.ndarray,
        cases: np.ndarray | None,
        rng: np.random.Generator,
    ) -> None:
        rows, columns = np.nonzero(cells)
        if cases is None:
            turn = rng.permutation(len(rows))
        else:
            turn = pd.Index(cases).get_indexer(pd.Index(rows))
        is_paid = problem.cell_prices(columns, enrols=groups[rows, columns] == NEW_CASE) > 0
        order = np.lexsort((turn, is_paid))
        rows, columns = rows[order], columns[order]
        groups = groups[rows, columns]
        enrols = np.zeros(len(rows), dtype=bool)
        enrols[np.unique(rows, return_index=True)[1]] = True
        self._spent = problem.cell_prices(columns, enrols & (groups == NEW_CASE)).cumsum()
        self._cells = list(zip(rows.tolist(), groups.tolist(), columns.tolist(), strict=True))

    def kinds(self, budget: float) -> Kinds:
        bought: dict[tuple[int, int], list[int]] = {}
        for row, group, column in self._cells[: affordable(0, self._spent, budget).sum()]:
            bought.setdefault((row, group), []).append(column)
        return Counter((group, tuple(sorted(cells))) for (_, group), cells in bought.items())
