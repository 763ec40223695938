"""Answers as a reader wants them: in plain words, and beside the figures that put them in context.

Those are the counts behind it, the answers from the tested cases with weights and without, and for
an effect the crude figure and both absolute risks. The coefficients of one regression make one
finding. A coefficient that is the logarithm of a ratio is shown as that ratio.
"""

import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bdl_pymc.buying.groups import SMALLEST_GROUP
from bdl_pymc.checks.counts import count_in_words
from bdl_pymc.checks.opinion import unseen_behind
from bdl_pymc.errors import BDLError, listing
from bdl_pymc.estimation.answers import Answers
from bdl_pymc.posterior.summary import tails
from bdl_pymc.questions.arcs import Arc, is_about_arcs
from bdl_pymc.questions.arithmetic import Chain, Exp, Log, Odds, Sum, no_effect
from bdl_pymc.questions.estimator import Estimator
from bdl_pymc.questions.means import Quantile
from bdl_pymc.questions.question import Estimand, Question, estimands_of
from bdl_pymc.questions.regressions import INTERCEPT, Coefficient
from bdl_pymc.questions.support import reference_of, support
from bdl_pymc.questions.terms import Term
from bdl_pymc.two_phase.aipw import AIPW
from bdl_pymc.two_phase.what_if import CompleteCases

_MOST_FORECASTS, _MOST_COUNTED = 3, 4
_LARGEST_LOGARITHM = 100


class Interval(NamedTuple):
    middle: float
    lower: float
    upper: float

    @classmethod
    def of(cls, draws: np.ndarray, by_median: bool, ci_prob: float = 0.95) -> "Interval":
        """The median serves too if a long tail or a tie puts the mean outside the interval."""
        lower, upper = np.quantile(draws, tails(ci_prob)).tolist()
        has_mean = not by_median and lower <= draws.mean() <= upper
        return cls(float(draws.mean() if has_mean else np.median(draws)), lower, upper)

    def texts(self) -> list[str]:
        """Format the three numbers. Two digits of the interval's reach say all that is known."""
        reach = (self.upper - self.lower) / 2
        spread = min(reach, self.middle - self.lower) or reach or abs(self.middle) / 100
        magnitude = math.floor(math.log10(spread)) if spread > 0 else 0
        places = int(np.clip(1 - magnitude, 0, 10))
        return [f"{value:z,.{places}f}" for value in self]

    def __str__(self) -> str:
        return "{} ({} to {})".format(*self.texts())


class Line(NamedTuple):
    label: str
    answer: Interval
    weighted: Interval | None = None  # the tested cases, over their propensities
    tested_alone: Interval | None = None
    support: str = ""  # the counts behind it


class Finding(NamedTuple):
    words: str  # the question
    formula: str
    lines: list[Line]  # one, or one for each term of a regression
    is_ratio: bool
    no_effect: int | None
    measure: str | None = None  # what a regression's lines are, such as "odds ratio"
    crude: Interval | None = None  # an effect with nothing adjusted for
    sides: Sequence[Line] = ()  # what a difference or a ratio compares
    notes: Sequence[str] = ()  # such as the reference levels
    mcse: float | None = None  # where the mean is the whole answer, and it has no interval

    @property
    def footnotes(self) -> list[str]:
        """The `notes`, and what each line rests on."""
        by_support: dict[str, list[str]] = {}
        for line in self.lines:
            if line.support:
                by_support.setdefault(line.support, []).append(line.label)
        sentences = list(self.notes)
        for counts, labels in by_support.items():
            subject = "it" if len(by_support) == 1 else listing(labels)
            sentences.append(f"Behind {subject} are {counts}.")
        return sentences

    @property
    def sentence(self) -> str:
        if self.measure:
            return f"{self.words}: the {self.measure} for each term."
        found = self.lines[0].answer
        subject = f"{self.words}," if ", " in self.words else self.words
        if self.mcse is not None:
            return f"{subject} is about {found.middle:.2f} (MCSE {self.mcse:.2g})."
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


def _of_arcs(answers: Answers, question: Question) -> Finding:
    estimate = answers.summary([question]).iloc[0]
    words = in_words(question) if isinstance(question, Arc) else f"the mean of {question}"
    found = Interval(*estimate[["mean", "lower", "upper"]])
    line = Line(words, found, support=support_in_words(answers, question))
    return Finding(
        _capitalised(words), str(question), [line], False, None, mcse=estimate["mcse_mean"]
    )


def _single(answers: Answers, question: Question) -> Finding:
    if is_about_arcs(question):
        return _of_arcs(answers, question)
    shown = question
    if isinstance(question, Coefficient) and question.is_log_ratio and question.term != INTERCEPT:
        shown = Exp(question)
    estimator, words, level = answers.estimator(question), in_words(shown), no_effect(shown)
    (line,) = _lines(answers, [question], [words], as_ratios=shown is not question)
    sides = []
    if level is not None and len(question.estimands) > 1:
        for side in question.estimands:
            found = Interval.of(estimator.draws(side), _by_median(side))
            sides.append(Line(_capitalised(in_words(side)), found))
    draws = _crude(estimator, question)
    crude = None if draws is None else Interval.of(draws, _by_median(question))
    notes = _references(answers, [question])
    if shown is not question:
        notes.append(f"Its logarithm is {Interval.of(answers.draws(question), False)}.")
    return Finding(
        _capitalised(words), str(question), [line], shown.is_ratio, level, None, crude, sides, notes
    )


def regression(answers: Answers, terms: list[Coefficient], ci_prob: float = 0.95) -> Finding:
    """The intercept is no ratio or difference, so it has no line."""
    first, shown = terms[0], [term for term in terms if term.term != INTERCEPT]
    is_ratio, measure = first.is_log_ratio, first.ratio_name or "coefficient"
    lines = _lines(answers, shown, [term.term for term in shown], is_ratio, ci_prob)
    words, notes = _capitalised(regression_in_words(first)), _references(answers, shown)
    return Finding(words, first.model, lines, is_ratio, int(is_ratio), measure, notes=notes)


def _lines(
    answers: Answers,
    questions: Sequence[Question],
    labels: list[str],
    as_ratios: bool,
    ci_prob: float = 0.95,
) -> list[Line]:
    """The questions must all be about the same columns."""

    def interval(question: Question, draws: np.ndarray) -> Interval:
        values = np.exp(draws.clip(max=_LARGEST_LOGARITHM)) if as_ratios else draws
        return Interval.of(values, as_ratios or _by_median(question), ci_prob)

    lines, alone = [], _tested_alone(answers, questions)
    for question, label in zip(questions, labels, strict=True):
        others: list[np.ndarray | None] = [None, None]
        if alone and isinstance(answers.usual_estimator(question), AIPW):
            others[0] = answers.routes.second(question)
        if alone:
            with suppress(BDLError):  # such as a term that those cases alone cannot fit
                others[1] = alone.draws(question)
        weighted, unweighted = (None if d is None else interval(question, d) for d in others)
        answer = interval(question, answers.draws(question))
        lines.append(Line(label, answer, weighted, unweighted, support_in_words(answers, question)))
    return lines


def _by_median(question: Question) -> bool:
    """A ratio's mean follows its tail, and a quantile's may be no value that can occur."""
    return question.is_ratio or isinstance(question, Quantile)


def _references(answers: Answers, questions: Sequence[Question]) -> list[str]:
    coefficients = [each for each in estimands_of(questions) if isinstance(each, Coefficient)]
    levels = dict.fromkeys(str(term) for each in coefficients for term in reference_of(each))
    return [f"The reference is {listing(levels, 20)}."] if levels else []


def support_in_words(answers: Answers, question: Question) -> str:
    """The counts behind a question's first few estimands. None under ten is given exactly."""
    if not len(answers.posterior.cases.ids):
        return ""
    parts = []
    for estimand in question.estimands[:_MOST_COUNTED]:
        found = support(answers.posterior, estimand)
        words = f"{count_in_words(found.direct)} cases"
        if found.direct < found.possible:
            words = f"{count_in_words(found.direct)} complete cases"
        if conditions := estimand.subgroup + estimand.interventions:
            words += f" where {_all(conditions)}"
        if found.clusters is not None:
            words += f" in {found.clusters:,} clusters"
        counts = [
            f"{count_in_words(count, found.direct)} with {what}"
            for what, count in found.counts.items()
        ]
        parts.append(f"{words} ({', '.join(counts)})" if counts else words)
    return "; ".join(dict.fromkeys(parts))


def regression_in_words(coefficient: Coefficient) -> str:
    formula = coefficient.regression
    name = formula.family.capitalize() if formula.family in ("cox", "poisson") else formula.family
    terms = ", ".join(formula.term_names) or "a constant"
    outcome = f"the time to {formula.outcome} ({formula.time})" if formula.time else formula.outcome
    if formula.strata:
        terms += f", within strata of {listing(formula.strata)}"
    if formula.offsets:
        terms += f", with the offset {' + '.join(map(str, formula.offsets))}"
    return f"the {name} regression of {outcome} on {terms}{coefficient.conditions_in_words()}"


def _tested_alone(answers: Answers, questions: Sequence[Question]) -> CompleteCases | None:
    """The estimator for the tested cases alone; None if all were tested, or too few."""
    if not unseen_behind(answers.posterior, questions):
        with suppress(BDLError):  # as where the question reads too many variables with gaps
            weighted = answers.instance(AIPW)
            tested = [each.is_tested for each in weighted.completions(questions)]
            if not np.all(tested) and np.sum(tested, axis=1).min() >= SMALLEST_GROUP:
                return CompleteCases(weighted)
    return None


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
    sentences, with_widths = [], [each for each in questions if not is_about_arcs(each)]
    asked = [
        each for each in with_widths if getattr(each, "term", None) != INTERCEPT
    ] or with_widths
    for question in asked[:_MOST_FORECASTS]:
        before, after = plan.attrs["widths"][str(question)], plan[f"predicted_width {question}"]
        name = in_words(question)
        if isinstance(question, Coefficient):
            name = f"the coefficient of {question.term}"
        which = f" for {name}" if len(questions) > 1 else ""
        if isinstance(question, Coefficient) and question.is_log_ratio:
            which = f" for the log {question.ratio_name} of {question.term}"
        sentences.append(
            f"The 95% interval{which} should narrow from a width of {before:.3g} to "
            f"{after.iloc[-1]:.3g}."
        )
    return sentences
