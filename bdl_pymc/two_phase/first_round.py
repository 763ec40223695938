"""The first round of a study, or any in which its questions still have no cases to rest on.

Neyman's allocation needs each case's influence only up to a common factor, which the working model
of `no_effect.py` supplies. A width needs that factor too, so this forecast gives none.

Shapes: N cases, and A aims: the parts of the loss, then the watched questions.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NoReturn

import numpy as np

from bdl_pymc.buying.forecast import Advance, CellGains, Curve
from bdl_pymc.buying.plan import Plan
from bdl_pymc.buying.problem import Problem
from bdl_pymc.buying.protocol import Protocol
from bdl_pymc.constants import FIRST_ROUND_AT_RANDOM
from bdl_pymc.errors import BDLError, listing
from bdl_pymc.questions.arithmetic import on_its_scale
from bdl_pymc.questions.estimator import Answering
from bdl_pymc.questions.question import Question
from bdl_pymc.questions.regressions import Coefficient
from bdl_pymc.two_phase.aims import Aim, Aims, InfluenceVariances, QuestionAim, aim_of
from bdl_pymc.two_phase.allocation import Allocator
from bdl_pymc.two_phase.bundles import VariableBundle
from bdl_pymc.two_phase.estimator import CaseEstimator
from bdl_pymc.two_phase.forecast import TwoPhase
from bdl_pymc.two_phase.influence import InfluencePart, parts_at_solution, variance_over_states
from bdl_pymc.two_phase.no_effect import NoEffect, stand_ins_for
from bdl_pymc.two_phase.unmeasured import WHAT_TO_DO, Lack

_ROUNDING = 1e-9  # of the mean squared influence


class FirstRound(TwoPhase):
    """A two-phase forecast that says whom to test, but not what that will bring."""

    def __init__(
        self,
        answers: Answering,
        lack: Lack,
        problem: Problem,
        watched: Sequence[Question] | None = None,
    ) -> None:
        posterior, questions = answers.posterior, [*problem.loss.queries, *(watched or ())]
        stand_ins = stand_ins_for(posterior.net, lack.variables, questions)
        estimator = NoEffect(posterior, lack.variables, stand_ins)
        problem = replace(problem, explore=max(problem.explore, FIRST_ROUND_AT_RANDOM))
        super().__init__(answers, estimator, problem, watched)
        self.lack = lack

    @cached_property
    def aims(self) -> Aims:
        return _RelativeAims(self.answers, self.estimator, self.problem, self.watched)

    @cached_property
    def allocator(self) -> Allocator:
        return _CohortFirst(self.estimator, self.aims)

    @property
    def is_rough(self) -> bool:
        """There is no prediction that could be."""
        return False

    def plan(
        self,
        budget: float,
        rng: np.random.Generator,
        bundles: bool = True,
        advance: Advance = float,
    ) -> Plan:
        plan = super().plan(budget, rng, bundles, advance)
        unknown = np.full_like(plan.trajectory.values, np.nan)
        caveat = (
            f"{self.lack.reason} So no width can be forecast. {self._assumption} Record the "
            "results and fit again, and keep some money for a second round, which can aim better."
        )
        trajectory = plan.trajectory._replace(values=unknown)
        return replace(plan, trajectory=trajectory, caveats=[caveat, *plan.caveats])

    def gains(self, top: int | None) -> CellGains:
        cells = super().gains(top)
        relative = cells.gains / (cells.gains.max(initial=0) or 1)
        caveat = f"{self.lack.reason} So each gain is a share of the largest. {self._assumption}"
        return cells._replace(gains=relative, caveats=[caveat, *cells.caveats])

    def curve(self, budgets: np.ndarray, design: str, rng: np.random.Generator) -> Curve:
        self._refuse("what a budget would teach")

    def protocol(self, budget: float, cap: float, max_gap: float | None) -> Protocol:
        self._refuse("which rules would serve new cases")

    @property
    def _assumption(self) -> str:
        sentence = "Cases count by how far they could move the answer"
        if not self.lack.variables:
            return f"{sentence}."
        return f"{sentence} if {listing(self.lack.variables)} had no link to anything else."

    def _refuse(self, what: str) -> NoReturn:
        raise BDLError(f"{self.lack.reason} So the cases cannot say {what}. {WHAT_TO_DO}")


class _CohortFirst(Allocator):
    """The working model finds no use in the cheap columns, and so undervalues the cases at hand.

    New cases therefore get only the money that those leave.
    """

    def most_enrolled(self, budget: float) -> float:
        return super().most_enrolled(max(budget - self.prices.sum(), 0))


class _RelativeAims(Aims):
    """Each part of the loss is worth 1 today, and no question has a width."""

    def _measure(self, answers: Answering, watched: Sequence[Question]) -> None:
        self._shares = np.ones(len(self.problem.loss.names))
        self.relative_errors = np.full(1 + len(watched), np.nan)

    def _aim(self, estimator: CaseEstimator, subject: Question | str) -> Aim:
        if isinstance(subject, str):
            return aim_of(estimator, subject)
        return _AimUnderNoEffect(estimator, subject)

    def _widths_after(self, shrinkage: np.ndarray) -> np.ndarray:
        return np.full(len(shrinkage), np.nan)


class _AimUnderNoEffect(QuestionAim):
    """An unmeasured confounder with no effect cannot move the answer, though a real one could.

    So a coefficient that is adjusted for one takes the influence of the confounder's own. In any
    other such question, all cases count alike.
    """

    def __init__(self, estimator: CaseEstimator, question: Question) -> None:
        scaled = on_its_scale(question)
        candidates = (
            parts_at_solution(estimator, each) for each in [scaled, *_other_coefficients(scaled)]
        )
        moved = next(filter(_depends_on_results, candidates), None)
        self._is_moved = moved is not None
        self._follow(moved or parts_at_solution(estimator, scaled))

    def variance_now(self, by_formula: float) -> float:
        return by_formula

    def variances(self, bundles: Sequence[VariableBundle]) -> InfluenceVariances:
        if self._is_moved:
            return super().variances(bundles)
        alike = []
        for bundle in bundles:
            is_needed = any(needs & bundle.bought for needs in self.needs)
            alike.append(np.full(bundle.cohort.size, float(is_needed)))
        return InfluenceVariances(np.sum(alike) or 1.0, alike, alike)


def _other_coefficients(question: Question) -> Iterator[Coefficient]:
    for estimand in question.estimands:
        if isinstance(estimand, Coefficient):
            # The intercept is listed first, and would depend on the stand-ins' arbitrary origin.
            yield from reversed(estimand.of_every_term())


def _depends_on_results(parts: Sequence[InfluencePart]) -> bool:
    for part in parts:
        within = variance_over_states(part.values, part.model.probabilities).mean()
        if within > _ROUNDING * np.mean(part.values**2):
            return True
    return False
