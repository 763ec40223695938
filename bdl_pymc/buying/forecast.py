"""What a forecast must provide. `acquisition/choice.py` says which one is in force.

A forecast says what purchases would do to a problem's loss, and so which to make.

Shapes: N cases, V variables, M cells, B budgets, and Q watched questions.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import ClassVar, NamedTuple

import numpy as np

from bdl_pymc.buying.plan import Plan
from bdl_pymc.buying.problem import Problem, lies_on_a_ridge
from bdl_pymc.buying.protocol import Protocol
from bdl_pymc.questions.estimator import Answering
from bdl_pymc.questions.question import Question

type Advance = Callable[[float], object]  # is told of each sum that a plan spends


class CellGains(NamedTuple):
    """The expected fall in the loss from each cell alone. A new case has the row number N."""

    rows: np.ndarray  # (M,)
    variables: np.ndarray
    gains: np.ndarray
    mcse: np.ndarray
    is_informative: np.ndarray  # false where the gain is zero, or no more than noise
    tie_break: np.ndarray  # among equal gains for their cost, the highest comes first
    doubts: list[str]
    caveats: list[str]


class Curve(NamedTuple):
    """Both are (B, 1 + Q): the loss, and then the width of each question's interval."""

    values: np.ndarray
    errors: np.ndarray


class NextCells(NamedTuple):
    """Cells to buy before the next refit, as (row, variable)."""

    cells: list[tuple[int, int]]
    has_explored: bool  # whether the problem's share of random cells is among them


class Workload(NamedTuple):
    """What a budget buys, on average."""

    tests: np.ndarray  # (V,)
    present_cases: float  # in which something is bought
    new_cases: float


class Forecast(ABC):
    """Its curves follow the widths of the `watched` questions; by default, those of the loss."""

    name: ClassVar[str]
    uses_survey_design: ClassVar[bool] = False
    # Why a simulation of the tables cannot stand in for it; None if one can.
    why_not_simulated: ClassVar[str | None] = None

    def __init__(
        self, answers: Answering, problem: Problem, watched: Sequence[Question] | None = None
    ) -> None:
        self.answers, self.posterior, self.problem = answers, answers.posterior, problem
        self.watched = problem.loss.queries if watched is None else watched

    @abstractmethod
    def plan(
        self,
        budget: float,
        rng: np.random.Generator,
        bundles: bool = True,
        advance: Advance = float,
    ) -> Plan:
        """Without `bundles`, a greedy planner weighs paid cells only one at a time."""

    @abstractmethod
    def gains(self, top: int | None) -> CellGains:
        """Of every cell for sale. Only the `top` so many need be scored in full."""

    @abstractmethod
    def curve(self, budgets: np.ndarray, design: str, rng: np.random.Generator) -> Curve:
        """For "planned", "random", "round_robin", "balanced" or "neyman", at ascending budgets."""

    @abstractmethod
    def protocol(self, budget: float, cap: float, max_gap: float | None) -> Protocol:
        """Rules for new cases, of which at most `cap` may be enrolled, unless that is 0."""

    @property
    def is_rough(self) -> bool:
        """Whether a curve so far has rested on too few cases to be trusted."""
        return False

    @cached_property
    def is_unidentified(self) -> bool:
        """Whether a hidden variable leaves the aim open, so that the forecast promises too much."""
        return lies_on_a_ridge(self.problem, self.watched)

    def next_round(self, allowance: float, budget: float, rng: np.random.Generator) -> NextCells:
        """The cells for about the first `allowance` of a budget, but for one case at least."""
        plan = self.plan(min(max(allowance, self.problem.case_cost), budget), rng)
        cells = zip(plan.rows.tolist(), plan.variables.tolist(), strict=True)
        return NextCells(list(cells), has_explored=True)

    def workload(self, budget: float, rng: np.random.Generator) -> Workload:
        """Of a plan."""
        plan = self.plan(budget, rng)
        is_new = np.unique(plan.rows) >= len(self.problem.for_sale)
        tests = np.bincount(plan.variables, minlength=len(self.problem.costs))
        return Workload(tests, int((~is_new).sum()), int(is_new.sum()))
