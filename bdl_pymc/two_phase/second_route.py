"""A second route to each two-phase answer, and the choice of the safer one.

The tested cases, weighted by their propensities, need no outcome model and no imputation. Both
routes share their bootstrap, so the spread of their difference is what chance allows. If they
disagree, nothing says which is at fault, and the answer covers both. If AIPW is much the wider, the
weighted answer serves.

Shapes: S draws.
"""

from collections.abc import Sequence

import numpy as np

from bdl_pymc.constants import (
    CLEAR_DIFFERENCE,
    MUCH_WIDER,
    SMALL_PILOT,
)
from bdl_pymc.errors import BDLError, listing
from bdl_pymc.posterior.summary import interval_width
from bdl_pymc.questions.arithmetic import on_its_scale
from bdl_pymc.questions.estimator import Caveats, Estimator
from bdl_pymc.questions.question import Estimand, Question
from bdl_pymc.questions.support import support
from bdl_pymc.two_phase.estimator import CaseEstimator
from bdl_pymc.two_phase.what_if import Weighted

_ERRORS_A_WIDTH = 3.92


class Routes:
    """The `usual` estimator, which is AIPW, and the two that may take its place."""

    def __init__(self, usual: CaseEstimator) -> None:
        self.usual, self.weighted = usual, Weighted(usual)
        self.both = _Both(usual, self.weighted)

    def second(self, question: Question) -> np.ndarray | None:
        """The weighted answer's draws (S,); None if nobody is weighted, or if it has none."""
        completions = self.usual.completions([question])
        if all(each.is_tested.all() for each in completions):
            return None
        if any(each.weighting.variables != each.scope.variables for each in completions):
            return None
        try:
            return self.weighted.draws(question)
        except BDLError:  # such as a level of the regression that no complete case has
            return None

    def safer(self, question: Question) -> Estimator:
        scaled = on_its_scale(question)
        if (weighted := self.second(scaled)) is None:
            return self.usual
        usual = self.usual.draws(scaled)
        width, difference = interval_width(usual), usual - weighted
        # From a few cases either width is rough, and taking the narrower would often miss.
        fewest = min(support(self.usual.posterior, each).direct for each in question.estimands)
        factor = MUCH_WIDER if fewest >= SMALL_PILOT else 2 * MUCH_WIDER
        is_wider = width > factor * interval_width(weighted) > 0
        # Weighting passes over a group that was never tested, and so is falsely sure there.
        if is_wider and not self.usual.positivity_doubts(question):
            return self.weighted
        allowed = max(CLEAR_DIFFERENCE * interval_width(difference), width) / _ERRORS_A_WIDTH
        return self.both if abs(np.median(difference)) > allowed > 0 else self.usual

    def named(self, name: str) -> Estimator:
        return {each.name: each for each in (self.weighted, self.both)}.get(name, self.usual)


class _Both(Estimator):
    name = "AIPW and weighting"
    description = (
        "The answer covers two that disagree: the usual one, by AIPW, and that of the tested cases "
        "weighted by their chance of being tested."
    )

    def __init__(self, usual: CaseEstimator, weighted: Weighted) -> None:
        super().__init__(usual.posterior)
        self._usual, self._weighted = usual, weighted
        self._is_usual = usual.posterior.generator(None).random(len(usual.posterior.draws)) < 0.5

    def _estimand_draws(self, estimand: Estimand) -> np.ndarray:
        return np.where(self._is_usual, self._usual.draws(estimand), self._weighted.draws(estimand))

    def sampled_quantities(self, question: Question) -> np.ndarray:
        return self._usual.sampled_quantities(question)

    def imputations(self, question: Question) -> list[int]:
        return self._usual.imputations(question)

    def caveats(self, questions: Sequence[Question]) -> Caveats:
        found = self._usual.caveats(questions)
        for question in questions:
            usual, weighted = (np.median(e.draws(question)) for e in (self._usual, self._weighted))
            found.doubts.append(
                f"For {question}, AIPW gives {usual:.3g} and plain weighting gives {weighted:.3g}. "
                "That is more than chance allows, so one of the models for the gaps is wrong, and "
                "the interval covers both. If the chances of being tested are known, give them "
                "(probability_column, --probability-column)."
            )
        return found

    def methods(self, questions: Sequence[Question]) -> list[str]:
        return [
            *self._usual.methods(questions),
            f"For {listing(questions, 4)}, that disagreed with inverse probability weighting of "
            "the complete cases by more than chance allows, so we pooled the draws of the two "
            "equally.",
        ]
