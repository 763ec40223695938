"""What lies behind an estimand: counts of the cases, the events and the clusters that show it.

Shapes: N cases.
"""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from bdl_pymc.data.labels import label
from bdl_pymc.posterior.draws import Posterior
from bdl_pymc.questions.applicability import conditions_of_all, fails_to_apply
from bdl_pymc.questions.confounders import confounders
from bdl_pymc.questions.means import Quantile
from bdl_pymc.questions.measures import Measure
from bdl_pymc.questions.probability import Probability
from bdl_pymc.questions.question import Estimand
from bdl_pymc.questions.regressions import Coefficient, Predictor, Risk
from bdl_pymc.questions.terms import Term


class Support(NamedTuple):
    possible: int  # the cases that may meet its conditions, whatever their gaps hold
    members: int  # those that are seen to meet them
    direct: int  # those of them that show all of its columns
    clusters: int | None  # in which the direct ones lie
    counts: dict[str, int]  # of the direct ones, by what they have, such as "relapse=yes"


def support(posterior: Posterior, estimand: Estimand) -> Support:
    is_possible, is_member, is_direct = _cases_behind(posterior, estimand)
    clusters = posterior.cases.clusters
    return Support(
        int(is_possible.sum()),
        int(is_member.sum()),
        int(is_direct.sum()),
        None if clusters is None else len(np.unique(clusters[is_direct])),
        {words: int((is_direct & mask).sum()) for words, mask in _counted(posterior, estimand)},
    )


def _cases_behind(posterior: Posterior, estimand: Estimand) -> tuple[np.ndarray, ...]:
    """Masks (N,) of the first three counts."""
    applying = conditions_of_all(posterior.net, estimand.columns)
    conditions = [*estimand.subgroup, *estimand.interventions, *applying]
    is_possible = np.ones(len(posterior.cases.ids), dtype=bool)
    for term in conditions:
        is_possible &= seen_to_hold(posterior, [term]) | (posterior.positions(term.variable) < 0)
    is_member = seen_to_hold(posterior, conditions)
    is_direct = is_member.copy()
    for column in estimand.columns:
        is_direct &= posterior.positions(column) >= 0
    for column in confounders(posterior.net, estimand):
        is_excused = fails_to_apply(posterior.net, posterior.cases, column)
        is_direct &= (posterior.positions(column) >= 0) | is_excused
    return is_possible, is_member, is_direct


def smallest_group(posterior: Posterior, estimand: Estimand) -> int:
    """The fewest cases that an answer describes: its group, a level that it compares, or a tail."""
    *_, is_direct = _cases_behind(posterior, estimand)
    if isinstance(estimand, Quantile):
        return math.ceil(is_direct.sum() * min(estimand.level, 1 - estimand.level) - 1e-9)
    sides = _compared(posterior, estimand) if isinstance(estimand, Coefficient) else []
    return min(int((is_direct & seen_to_hold(posterior, terms)).sum()) for terms in [(), *sides])


def reference_of(coefficient: Coefficient) -> list[Term]:
    """The levels with which the factors of its term are compared."""
    formula, term = coefficient.regression, coefficient.predictors
    compared = [each for each in term if each.levels and not formula.codes_in_full(term, each)]
    return [predictor.levels[0] for predictor in compared]


def seen_to_hold(posterior: Posterior, terms: Iterable[Term]) -> np.ndarray:
    holds = np.ones(len(posterior.cases.ids), dtype=bool)
    for term in terms:
        holds &= term.holds_in(posterior)
    return holds


def _counted(posterior: Posterior, estimand: Estimand) -> Iterator[tuple[str, np.ndarray]]:
    """Its positives and events, each in words and as a mask (N,)."""
    match estimand:
        case Probability():
            yield _in_words(estimand.event), seen_to_hold(posterior, estimand.event)
        case Risk():
            exits = estimand.time.exit.values(posterior.numbers, len(posterior.cases.ids))
            for event in (estimand.event, *(estimand.competing or ())):
                words, has_it = _events(posterior, event)
                yield f"{words} by {estimand.horizon:g}", has_it & (exits <= estimand.horizon)
        case Coefficient():
            formula = estimand.regression
            events = [] if formula.family == "linear" else [_events(posterior, formula.outcome)]
            yield from events
            for level in _compared(posterior, estimand)[:1]:
                has_level = seen_to_hold(posterior, level)
                yield _in_words(level), has_level
                for words, has_it in events:
                    yield f"{_in_words(level)} and {words}", has_level & has_it


def _compared(posterior: Posterior, coefficient: Coefficient) -> list[tuple[Term, ...]]:
    """The levels that a coefficient is of, and then their references; nothing for a slope."""
    labels = coefficient.term.split(":") if len(coefficient.predictors) > 1 else [coefficient.term]
    pairs = [_level_and_reference(posterior, each, labels) for each in coefficient.predictors]
    return list(zip(*filter(None, pairs), strict=True))


def _level_and_reference(
    posterior: Posterior, predictor: Predictor, labels: list[str]
) -> tuple[Term, Term] | None:
    if predictor.levels:
        named = zip(predictor.labels(in_full=True), predictor.levels, strict=True)
        level = next((level for label, level in named if label in labels), None)
        return (level, predictor.levels[0]) if level else None
    if len(predictor.measure.variables) > 1:
        return None
    (name,) = predictor.measure.variables
    numbers = posterior.numbers(name)
    if len(values := np.unique(numbers[~np.isnan(numbers)])) != 2:
        return None
    lower, higher = (Term(name, frozenset(), "=", (label(value),), (value,)) for value in values)
    return higher, lower


def has_event(posterior: Posterior, outcome: Measure | Term) -> np.ndarray:
    """A mask (N,) of the cases that are seen to have an event, or a count above 0."""
    if isinstance(outcome, Term):
        return seen_to_hold(posterior, [outcome])
    return outcome.values(posterior.numbers, len(posterior.cases.ids)) > 0


def _events(posterior: Posterior, outcome: Measure | Term) -> tuple[str, np.ndarray]:
    words = str(outcome) if isinstance(outcome, Term) else f"{outcome} > 0"
    return words, has_event(posterior, outcome)


def _in_words(terms: Iterable[Term]) -> str:
    return " and ".join(map(str, terms))
