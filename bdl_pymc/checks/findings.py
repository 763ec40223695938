"""Answers as a reader wants them: in plain words, and beside the figures that put them in context.

Those are the answer from the tested cases alone and, for an effect, the crude figure and both
absolute risks. The coefficients of one regression make one finding, with ratios for their logs.
"""

import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bdl_pymc.buying.groups import SMALLEST_GROUP
from bdl_pymc.checks.opinion import unseen_behind
from bdl_pymc.errors import BDLError
from bdl_pymc.estimation.answers import Answers
from bdl_pymc.posterior.summary import tails
from bdl_pymc.questions.arithmetic import Chain, Exp, Log, Odds, Sum, no_effect
from bdl_pymc.questions.estimator import Estimator
from bdl_pymc.questions.question import Estimand, Question
from bdl_pymc.questions.regressions import INTERCEPT, Coefficient
from bdl_pymc.questions.terms import Term
from bdl_pymc.two_phase.aipw import AIPW
from bdl_pymc.two_phase.what_if import CompleteCases

_MOST_FORECASTS = 3


class Interval(NamedTuple):
    middle: float
    lower: float
    upper: float

    @classmethod
    def of(cls, draws: np.ndarray, is_ratio: bool, ci_prob: float = 0.95) -> "Interval":
        middle = np.median(draws) if is_ratio else draws.mean()
        return cls(float(middle), *np.quantile(draws, tails(ci_prob)).tolist())

    def texts(self) -> list[str]:
        """Format the three numbers. Two digits of the interval's reach say all that is known."""
        spread = min((self.upper - self.lower) / 2, self.middle - self.lower)
        magnitude = math.floor(math.log10(spread)) if spread > 0 else 0
        places = int(np.clip(1 - magnitude, 0, 10))
        return [f"{value:z,.{places}f}" for value in self]

    def __str__(self) -> str:
        return "{} ({} to {})".format(*self.texts())


class Line(NamedTuple):
    label: str
    answer: Interval
    tested_alone: Interval | None = None


class Finding(NamedTuple):
    words: str  # the question
    formula: str
    lines: list[Line]  # one, or one for each term of a regression
    is_ratio: bool
    no_effect: int | None
    measure: str | None = None  # what a regression's lines are, such as "odds ratio"
    crude: Interval | None = None  # an effect with nothing adjusted for
    sides: Sequence[Line] = ()  # what a difference or a ratio compares

    @property
    def sentence(self) -> str:
        if self.measure:
            return f"{self.words}: the {self.measure} for each term."
        found = self.lines[0].answer
        subject = f"{self.words}," if ", " in self.words else self.words
        middle, lower, upper = found.texts()
        sentence = (
            f"{subject} is about {middle}, and with 95% probability it lies between {lower} and "
            f"{upper}."
        )
        if self.no_effect is not None and found.lower < self.no_effect < found.upper:
            sentence += (
                f" That includes {self.no_effect}, so the data leave open which side is the larger."
            )
        return sentence


def findings(answers: Answers, questions: Sequence[Question]) -> list[Finding]:
    tables = regressions_among(questions)
    others = [each for each in questions if not any(each in terms for terms in tables)]
    return [
        *(_single(answers, question) for question in others),
        *(regression(answers, terms) for terms in tables),
    ]


def regressions_among(questions: Sequence[Question]) -> list[list[Coefficient]]:
    """The coefficients of each regression of which several are asked."""
    by_model: dict[str, list[Coefficient]] = {}
    for question in questions:
        if isinstance(question, Coefficient):
            by_model.setdefault(question.model, []).append(question)
    return [terms for terms in by_model.values() if len(terms) > 1]


def _single(answers: Answers, question: Question) -> Finding:
    def interval(draws: np.ndarray | None) -> Interval | None:
        return None if draws is None else Interval.of(draws, question.is_ratio)

    estimator, words, level = answers.estimator(question), in_words(question), no_effect(question)
    (alone,) = _of_tested_alone(answers, [question])
    line = Line(words, Interval.of(answers.draws(question), question.is_ratio), interval(alone))
    sides = []
    if level is not None and len(question.estimands) > 1:
        for side in question.estimands:
            found = Interval.of(estimator.draws(side), side.is_ratio)
            sides.append(Line(_capitalised(in_words(side)), found))
    crude = interval(_crude(estimator, question))
    return Finding(
        _capitalised(words), str(question), [line], question.is_ratio, level, None, crude, sides
    )


def regression(answers: Answers, terms: list[Coefficient], ci_prob: float = 0.95) -> Finding:
    """The intercept is no ratio or difference, so it has no line."""
    first, shown = terms[0], [term for term in terms if term.term != INTERCEPT]

    def interval(draws: np.ndarray) -> Interval:
        values = np.exp(draws) if first.is_log_ratio else draws
        return Interval.of(values, first.is_log_ratio, ci_prob)

    lines = [
        Line(term.term, interval(answers.draws(term)), None if alone is None else interval(alone))
        for term, alone in zip(shown, _of_tested_alone(answers, shown), strict=True)
    ]
    words, measure = _capitalised(regression_in_words(first)), first.ratio_name or "coefficient"
    return Finding(words, first.model, lines, first.is_log_ratio, int(first.is_log_ratio), measure)


def regression_in_words(coefficient: Coefficient) -> str:
    formula = coefficient.regression
    name = formula.family.capitalize() if formula.family in ("cox", "poisson") else formula.family
    terms = ", ".join(formula.term_names)
    outcome = f"the time to {formula.outcome} ({formula.time})" if formula.time else formula.outcome
    return f"the {name} regression of {outcome} on {terms}{coefficient.conditions_in_words()}"


def _of_tested_alone(answers: Answers, questions: Sequence[Question]) -> list[np.ndarray | None]:
    """Answer from the tested cases alone, or give None if all were tested, or too few.

    The questions must all be about the same columns.
    """
    if not unseen_behind(answers.posterior, questions):
        with suppress(BDLError):  # such as a regression that those cases alone cannot fit
            weighted = answers.instance(AIPW)
            tested = [each.tested.any(axis=1) for each in weighted.completions(questions)]
            if not np.all(tested) and np.sum(tested, axis=1).min() >= SMALLEST_GROUP:
                return list(map(CompleteCases(weighted).draws, questions))
    return [None] * len(questions)


def _crude(estimator: Estimator, question: Question) -> np.ndarray | None:
    """Evaluate the same formula, with each do() as a plain condition."""
    if question.is_causal:
        with suppress(BDLError):
            plain = {each: _as_seen(each) for each in question.estimands}
            return question.combined({each: estimator.draws(plain[each]) for each in plain})
    return None


def _as_seen(estimand: Any) -> Estimand:
    if not estimand.interventions:
        return estimand
    return replace(estimand, given=estimand.subgroup + estimand.interventions, interventions=())


def in_words(question: Question) -> str:
    """A phrase such as "the probability that ill is yes where sex is F"; at worst, the formula."""
    match question:
        case Estimand():
            return question.in_words()
        case Odds(probability):
            return probability.in_words().replace("the probability", "the odds", 1)
        case Exp(Coefficient() as term) if term.is_log_ratio:
            return term.in_words().replace("the log ", "the ", 1)
        case Log(operand):
            return f"the logarithm of {in_words(operand)}"
        case Chain(direct=[first], inverse=[second]) if no_effect(question) is not None:
            return _contrast(first, second, isinstance(question, Sum))
    return str(question)


def _contrast(first: Question, second: Question, is_difference: bool) -> str:
    measure = "difference in" if is_difference else "ratio of"
    one, other = first, second
    if isinstance(first, Odds) and isinstance(second, Odds):
        one, other = first.probability, second.probability
    if isinstance(one, Estimand) and isinstance(other, Estimand):
        subject = in_words(first).removesuffix(one.conditions_in_words())
        if subject == in_words(second).removesuffix(other.conditions_in_words()):
            subject = f"the {measure} {subject}"
            if one.given == other.given and one.interventions and other.interventions:
                where = f" where {_all(one.given)}" if one.given else ""
                return (
                    f"{subject}{where}, if it were arranged that {_all(one.interventions)} rather "
                    f"than that {_all(other.interventions)}"
                )
            if one.given and other.given and not one.interventions + other.interventions:
                return (
                    f"{subject}, between cases where {_all(one.given)} and cases where "
                    f"{_all(other.given)}"
                )
    form = "the difference between {} and {}" if is_difference else "the ratio of {} to {}"
    return form.format(in_words(first), in_words(second))


def _all(terms: Iterable[Term]) -> str:
    return " and ".join(map(Term.in_words, terms))


def _capitalised(words: str) -> str:
    return "T" + words[1:] if words.startswith("the ") else words


def forecast_in_words(plan: pd.DataFrame, questions: Sequence[Question]) -> list[str]:
    """What a plan that is not empty should do for the first few intervals."""
    if plan["predicted_kl"].isna().all():  # a first round promises nothing, and says why
        return plan.attrs["caveats"][:1]
    sentences = []
    asked = [each for each in questions if getattr(each, "term", None) != INTERCEPT] or questions
    for question in asked[:_MOST_FORECASTS]:
        before, after = plan.attrs["widths"][str(question)], plan[f"predicted_width {question}"]
        name = in_words(question)
        if isinstance(question, Coefficient):
            name = f"the coefficient of {question.term}"
        which = f" for {name}" if len(questions) > 1 else ""
        sentences.append(
            f"The 95% interval{which} should narrow from a width of {before:.3g} to "
            f"{after.iloc[-1]:.3g}."
        )
    return sentences
