"""What must be said beside an answer that comes from the cases. Shapes: N cases and S draws."""

import itertools
from collections.abc import Sequence

import numpy as np

from bdl_pymc.data.cases import Cases
from bdl_pymc.errors import BDLError, listing
from bdl_pymc.questions.confounders import confounders
from bdl_pymc.questions.means import Quantile
from bdl_pymc.questions.probability import Probability
from bdl_pymc.questions.question import Estimand, Question
from bdl_pymc.questions.regressions import Risk
from bdl_pymc.two_phase.cohort import Cohort
from bdl_pymc.two_phase.equations.rows import Rows
from bdl_pymc.two_phase.estimates import SolvedEstimand
from bdl_pymc.two_phase.positivity import Group

_MOST_BOUNDED = 10  # probabilities in one question, whose bounds are combined in every way


def of_survey(cases: Cases) -> list[str]:
    sentences = []
    if cases.weights is not None:
        sentences.append("For the population, by the survey weights.")
    if cases.clusters is not None:
        sentences.append(f"The interval allows for {cases.clusters.max() + 1:,} clusters.")
    if cases.strata is not None:
        sentences.append(f"The interval allows for {cases.strata.max() + 1:,} strata.")
    return sentences


def of_estimand(solved: SolvedEstimand, draws: np.ndarray) -> list[str]:
    """What one estimand's answer assumes, given its draws (S,)."""
    estimand, completion, sentences = solved.estimand, solved.completion, []
    cohort, scope = completion.model.cohort, completion.scope
    if estimand.interventions:
        adjusted = listing(confounders(cohort.net, estimand), 20)
        sentences.append(f"The effect is adjusted for {adjusted or 'nothing'}.")
    if isinstance(estimand, Risk) and estimand.competing is None:
        sentences.append(
            "The risk takes any other end of follow-up as censoring. If one rules the event out, "
            "as death does, name it in competing()."
        )
    if isinstance(estimand, Risk) and estimand.time.has_late_entries:
        sentences.append(
            "The risk counts from the earliest entry among the cases that it is about."
        )
    for name in completion.weighting.variables:
        sentences.append(f"The answer is corrected for each case's chance of having {name}.")
        if cohort.rounds(name):
            sentences.append(_recorded_design(cohort, name))
    if completion.filled:
        sentences.append(f"Gaps in {listing(scope.incomplete)} are imputed from the other columns.")
    elif scope.incomplete:
        names = listing(scope.incomplete)
        sentences.append(f"Cases that have {names} stand for the like cases that lack it.")
    if scope.conditions:
        where = " and ".join(dict.fromkeys(term.in_words() for term in scope.conditions))
        sentences.append(f"The answer is for the cases in which {where}.")
    for name in scope.ranged:
        if count := _ranges_that_matter(cohort.cases, estimand, draws, name):
            sentences.append(
                f"The answer rests on what lies inside {count:,} results of {name} that are "
                "ranges. Those follow a normal regression, on the log scale if that fits better."
            )
    return sentences


def _recorded_design(cohort: Cohort, variable: str) -> str:
    plans, sources = len(cohort.planned_in(variable)), []
    if len(cohort.rounds(variable)) > plans:
        sources.append("the probabilities that you gave")
    if plans:
        sources.append(f"the record of {plans} planned {'round' if plans == 1 else 'rounds'}")
    return f"That chance comes from {' and '.join(sources)}. Whatever is not on record is fitted."


def _ranges_that_matter(cases: Cases, estimand: Estimand, draws: np.ndarray, name: str) -> int:
    """All do in a mean or a regression. A cut or a quantile has to fall inside one."""
    limits = cases.limits_of(name)
    assert limits is not None
    is_probability = isinstance(estimand, Probability)
    terms = [*estimand.given, *estimand.interventions]
    if isinstance(estimand, Probability):
        terms += estimand.event
    cuts = [cut for term in terms if term.variable == name for cut in term.numbers]
    if isinstance(estimand, Quantile) and name in estimand.subject:
        cuts += list(np.quantile(draws, [0.025, 0.5, 0.975]))
    elif not cuts or (name in estimand.subject and not is_probability):
        return int((~np.isnan(limits[:, 0])).sum())
    lower, upper = limits[:, :1], np.nextafter(limits[:, 1:], -np.inf)
    return int(((lower < cuts) & (upper > cuts)).any(axis=1).sum())


def positivity_doubts(
    question: Question,
    solved: Sequence[SolvedEstimand],
    untested: Sequence[tuple[str, Group]],
) -> list[str]:
    """A sentence, if there are groups that bear on a question and never show one of its columns."""
    if not untested:
        return []
    places = [
        f"{name} is never seen where {group.words} ({group.members.sum():,} cases)"
        for name, group in untested
    ]
    advice = ""
    if all(name in solved[0].rows.net.states for name, _ in untested):
        is_unknown = np.any([group.members for _, group in untested], axis=0)
        advice = (
            f"{_bounds_in_words(question, solved, is_unknown)}The next plan will buy there first. "
        )
    return [
        f"{question} is not identified: {listing(dict.fromkeys(places), 3)}. Its interval assumes "
        f"that the other cases speak for those. {advice}"
        "If the column does not apply there, say so in the study (applies=, --applies)."
    ]


def _bounds_in_words(
    question: Question, solved: Sequence[SolvedEstimand], is_unknown: np.ndarray
) -> str:
    """Only for shares, each of which appears once, so that the extremes lie at corners."""
    appearances = sum(isinstance(part, Estimand) for part in question.parts())
    if appearances > len(solved) or appearances > _MOST_BOUNDED:
        return ""
    ends = []
    for each in solved:
        if each.has_event is None:
            return ""
        ends.append(_bounds_of_share(each.has_event, each.rows, is_unknown))
    corners = np.array(list(itertools.product(*ends))).T
    try:
        values = question.combined(dict(zip(question.estimands, corners, strict=True)))
    except BDLError:
        return "Without that, it has no bounds. "
    low, high = values.min(), values.max()
    return f"Without that, it could be anything from about {low:.2g} to {high:.2g}. "


def _bounds_of_share(
    has_event: np.ndarray, rows: Rows, is_unknown: np.ndarray
) -> tuple[float, float]:
    """Its extremes, if the gaps of some cases (N,) could hold anything."""
    completion, is_possible = rows.completion, rows.completion.model.is_possible
    weights = completion.weights * is_unknown

    def least_and_most(is_counted: np.ndarray) -> tuple[float, float]:
        side = rows.by_case(is_counted)
        known = max((side * completion.mean_masses)[~is_unknown].sum(), 0)
        meets = side[:, : completion.state_count] > 0
        must, may = (meets | ~is_possible).all(axis=1), (meets & is_possible).any(axis=1)
        return known + weights @ must, known + weights @ may

    least_events, most_events = least_and_most(has_event)
    least_others, most_others = least_and_most(~has_event)
    lower = least_events / (least_events + most_others or 1)
    return lower, 1 - least_others / (most_events + least_others or 1)
