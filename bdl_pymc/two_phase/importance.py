"""How much each case's result matters to the study's questions, judged before any weighting.

A plan tests most where this is high. For a regression that is where leverage and residual are both
large, which no general propensity model would find among the columns. It must depend on nothing
but what was known of a case before its test, or that model would learn who was tested.

Shapes: N cases, and C joint states of the variables that have gaps.
"""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

import numpy as np

from bdl_pymc.errors import BDLError
from bdl_pymc.questions.arithmetic import on_its_scale
from bdl_pymc.questions.question import Question
from bdl_pymc.two_phase.cohort import Cohort, OutcomeModel, Scope
from bdl_pymc.two_phase.completion import Completion, Weighting, complete
from bdl_pymc.two_phase.estimator import CaseEstimator, Propensities
from bdl_pymc.two_phase.influence import by_purchase, parts_at_solution, variance_over_states


class Importance:
    def __init__(self, cohort: Cohort, propensities: Propensities) -> None:
        self.cohort, self._estimator = cohort, _Preliminary(cohort, propensities)

    def of(self, variable: str) -> np.ndarray:
        """The variance (N,) of each case's influence before this test, over its mean."""
        by_question = []
        for question in self.cohort.own_questions:
            with suppress(BDLError):  # whoever asks that question is told why it has no answer
                variance = self._variance(on_its_scale(question), variable)
                if variance.any():
                    by_question.append(variance / variance.mean())
        return np.mean(by_question, axis=0) if by_question else np.ones(self.cohort.size)

    def _variance(self, question: Question, variable: str) -> np.ndarray:
        by_model: dict[OutcomeModel, list[np.ndarray]] = defaultdict(list)
        for part in parts_at_solution(self._estimator, question):
            if variable in part.model.variables:
                by_model[part.model].append(part.values)
        total = np.zeros(self.cohort.size)
        for model, parts in by_model.items():
            influence = by_purchase(self.cohort, {variable}, np.sum(parts, axis=0))
            total += variance_over_states(influence, model.probabilities_before(variable))
        return total


class _Preliminary(CaseEstimator):
    """Imputation that gives each case an influence in every state, even those that it lacks."""

    name = "preliminary"

    def scope(self, columns: Iterable[str]) -> Scope:
        return self.cohort.scope(columns, with_earlier_phases=True)._replace(ranged=(), read=())

    def _complete(self, scope: Scope) -> Completion:
        unweighted = Weighting.none(self.cohort.size)
        completion = complete(self.cohort, scope, self.cohort.survey_weights, unweighted)
        return replace(completion, uses_every_state=True)
