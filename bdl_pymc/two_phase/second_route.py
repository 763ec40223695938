"""A second route to each two-phase answer, and the choice of the safer one.

The tested cases, weighted by their propensities, need no outcome model and no imputation. Both
routes share their bootstrap, so the spread of their difference is what chance allows. If they
disagree, nothing says which is at fault, and the answer covers both. If AIPW is much the wider, the
weighted answer serves.

That route also shows what the cases can support. Whatever it cannot estimate, AIPW could take only
from the net.

Shapes: S draws.
"""

from collections.abc import Sequence

import numpy as np

from bdl_pymc.constants import (
    CLEAR_DIFFERENCE,
    FOLDS,
    LEAST_QUANTILE_COVER,
    MUCH_WIDER,
    SMALL_PILOT,
    SURELY_MISSED,
)
from bdl_pymc.errors import BDLError, NoSupportError, listing
from bdl_pymc.posterior.summary import interval_width
from bdl_pymc.questions.arithmetic import on_its_scale
from bdl_pymc.questions.confounders import columns_behind
from bdl_pymc.questions.estimator import Caveats, Estimator
from bdl_pymc.questions.means import Quantile
from bdl_pymc.questions.probability import Probability
from bdl_pymc.questions.question import Estimand, Question
from bdl_pymc.questions.regressions import Coefficient, Risk
from bdl_pymc.questions.support import smallest_group, support
from bdl_pymc.two_phase.estimator import CaseEstimator
from bdl_pymc.two_phase.unmeasured import Lack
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

    def lack(self, question: Question) -> Lack | None:
        """Why the cases have nothing to say of a part of it, if that is so."""
        for estimand in question.estimands:
            if reason := self._why_unsupported(estimand):
                return Lack(list(self.usual.scope_of(estimand).variables), reason)
        return None

    def _why_unsupported(self, estimand: Estimand) -> str | None:
        scope = self.usual.scope_of(estimand)
        if any(self.usual.cohort.is_seen[name].sum() < FOLDS for name in scope.variables):
            return None  # a hidden variable is judged by whether the data identify it
        if reason := _why_too_few(self.usual, estimand):
            return reason
        if self.usual.completion(scope).weighting.variables != scope.variables:
            return (
                f"Too few cases show {estimand}: it needs {FOLDS} in which "
                f"{listing(scope.variables)} are seen together."
            )
        estimators = [self.usual]
        has_gaps = set(estimand.focus) & {*scope.variables, *scope.incomplete}
        if has_gaps and isinstance(estimand, Coefficient | Risk):
            estimators.insert(0, self.weighted)
        for estimator in estimators:
            try:
                estimator.solved(estimand)
            except NoSupportError as error:
                return str(error)
            except BDLError:  # whoever asks for the draws is told what is wrong with the question
                continue
        return self._why_unbounded(estimand)

    def _why_unbounded(self, estimand: Estimand) -> str | None:
        """If a whole level never shows a column. For a costly one, a share is given its bounds."""
        try:
            groups = self.usual.groups_behind(estimand)
        except BDLError:  # whoever asks for the draws is told what is wrong with the question
            return None
        cohort = self.usual.cohort
        is_share = isinstance(estimand, Probability) and not estimand.interventions
        for name, group in groups:
            has_bounds = is_share and name in cohort.net.states
            expected = group.members.sum() * (1 - cohort.gaps_in(name).mean())
            # A recorded design shows that they had a chance, however small.
            if (
                group.is_level
                and expected >= SURELY_MISSED
                and not (has_bounds or cohort.rounds(name))
            ):
                return (
                    f"{estimand} is not identified, since {name} is never seen where {group.words} "
                    f"({group.members.sum():,} cases). Add a condition that leaves those out, or, "
                    "if the column does not apply there, say so in the study (applies=, --applies)."
                )
        return None


def _why_too_few(estimator: CaseEstimator, estimand: Estimand) -> str | None:
    found, cohort = support(estimator.posterior, estimand), estimator.cohort
    if not found.possible:
        return None
    lacking = f"{estimand} is not identified, since"
    where = ", ".join(map(str, estimand.subgroup + estimand.interventions))
    read = columns_behind(cohort.net, [estimand])
    gappy = [name for name in read if cohort.gaps_in(name).any()]
    if not found.members:
        return f"{lacking} no tested case has {where}."
    if not found.direct:
        if len(gappy) > 1:
            unseen = f"{listing(gappy)} are never seen together"
        else:
            unseen = f"{listing(gappy)} is never seen"
        return f"{lacking} {unseen}{f' where {where}' if where else ''}."
    if isinstance(estimand, Coefficient):
        count = len(estimand.regression.labels())
        if found.direct <= count:
            return f"Too few cases show all the columns of {estimand}: it has {count} coefficients."
        if set(estimand.focus) & set(gappy) and not smallest_group(estimator.posterior, estimand):
            return f"{lacking} no complete case has its level, or none has the reference."
    if found.clusters == 1:
        return (
            f"{estimand} has no interval, since all the cases that show it are in one cluster, and "
            "nothing says how such clusters differ."
        )
    if isinstance(estimand, Quantile):
        inner = max(estimand.level, 1 - estimand.level)
        needed = int(np.ceil(np.log(1 - LEAST_QUANTILE_COVER) / np.log(inner)))
        if found.direct < needed:
            return (
                f"Too few cases show {estimand}: it needs {needed:,}, or it may well lie beyond "
                "all the values that were seen."
            )
    return None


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
