"""The coefficients of linear, logistic, Poisson and Cox regressions, and the risk by a time."""

import itertools
from dataclasses import dataclass

from bdl_pymc.errors import TooLargeError
from bdl_pymc.questions.grammar import spelled_column
from bdl_pymc.questions.question import Estimand
from bdl_pymc.questions.terms import Measure, Term

INTERCEPT = "intercept"
MAX_COEFFICIENTS = 300
SPLINE_KNOTS = (0.05, 0.35, 0.65, 0.95)  # quantiles
_RATIOS = {"logistic": "odds ratio", "poisson": "rate ratio", "cox": "hazard ratio"}


@dataclass(frozen=True)
class Predictor:
    """A column as it enters a formula: a number, a spline of one, or a factor with its `levels`."""

    measure: Measure
    text: str
    levels: tuple[Term, ...] = ()
    is_spline: bool = False

    def coded_levels(self, in_full: bool) -> tuple[Term, ...]:
        """The levels that get a column. Unless it is coded in full, the first is the reference."""
        return self.levels if in_full else self.levels[1:]

    def labels(self, in_full: bool) -> list[str]:
        if self.is_spline:
            return [f"{self.text}{number}" for number in range(1, len(SPLINE_KNOTS))]
        if not self.levels:
            return [self.text]
        name = spelled_column(self.measure.variable)
        return [f"{name}={level.words[0]}" for level in self.coded_levels(in_full)]


@dataclass(frozen=True)
class Formula:
    family: str  # "linear", "logistic", "poisson" or "cox"
    outcome: Measure | Term
    terms: tuple[tuple[Predictor, ...], ...]  # an interaction has several predictors
    time: Measure | None = None

    def __str__(self) -> str:
        response = f"{self.time}, {self.outcome}" if self.time else str(self.outcome)
        return f"{response} ~ {' + '.join(self.term_names)}"

    @property
    def term_names(self) -> list[str]:
        return [":".join(predictor.text for predictor in term) for term in self.terms]

    @property
    def has_intercept(self) -> bool:
        return self.family != "cox"

    def labels(self) -> list[tuple[str, str]]:
        """For each coefficient, its term and its own name."""
        found = [(INTERCEPT, INTERCEPT)] if self.has_intercept else []
        for term, name in zip(self.terms, self.term_names, strict=True):
            by_predictor = [each.labels(self.codes_in_full(term, each)) for each in term]
            combinations = itertools.islice(itertools.product(*by_predictor), MAX_COEFFICIENTS + 1)
            found += [(name, ":".join(labels)) for labels in combinations]
        if len(found) > MAX_COEFFICIENTS:
            raise TooLargeError(
                f"{self} has more than the limit of {MAX_COEFFICIENTS} coefficients."
            )
        return found

    def codes_in_full(self, term: tuple[Predictor, ...], predictor: Predictor) -> bool:
        """As in R, a factor keeps its first level if the rest of its term is not in the model."""
        rest = set(term) - {predictor}
        return bool(rest) and rest not in map(set, self.terms)


@dataclass(frozen=True)
class Coefficient(Estimand):
    regression: Formula
    term: str
    given: tuple[Term, ...] = ()
    interventions = ()

    @property
    def model(self) -> str:
        return f"{self.regression.family}({self.regression}{self.conditions_text()})"

    @property
    def is_log_ratio(self) -> bool:
        return self.regression.family in _RATIOS

    @property
    def ratio_name(self) -> str | None:
        return _RATIOS.get(self.regression.family)

    @property
    def subject(self) -> tuple[str, ...]:
        formula = self.regression
        predictors = [predictor.measure for term in formula.terms for predictor in term]
        measures = [formula.outcome, formula.time, *predictors]
        return tuple(dict.fromkeys(measure.variable for measure in measures if measure))

    @property
    def predictors(self) -> tuple[Predictor, ...]:
        """Those of its own term; none for the intercept."""
        formula = self.regression
        by_name = dict(zip(formula.term_names, formula.terms, strict=True))
        return next(by_name.get(term, ()) for term, name in formula.labels() if name == self.term)

    @property
    def focus(self) -> tuple[str, ...]:
        if self.regression.time:  # a risk set needs all the terms of its cases
            return self.columns
        named = [self.regression.outcome, *self.given, *(each.measure for each in self.predictors)]
        return tuple(each.variable for each in named)

    def formula(self) -> str:
        return f"{self.model}[{self.term}]"

    def in_words(self) -> str:
        what = f"log {self.ratio_name} of" if self.ratio_name else "difference in"
        others = ", given the regression's other terms" if len(self.regression.terms) > 1 else ""
        where = self.conditions_in_words()
        return f"the {what} {self.regression.outcome} for {self.term}{others}{where}"


@dataclass(frozen=True)
class Risk(Estimand):
    """One less the Kaplan-Meier estimate of staying free of an event up to a time."""

    time: Measure
    event: Measure | Term
    horizon: float
    given: tuple[Term, ...] = ()
    interventions = ()

    is_positive = True

    @property
    def subject(self) -> tuple[str, ...]:
        return self.event.variable, self.time.variable

    def formula(self) -> str:
        return f"risk({self.time}, {self.event}, {self.horizon:.15g}{self.conditions_text()})"

    def in_words(self) -> str:
        return (
            f"the risk of {self.event} by {self.time} {self.horizon:g}{self.conditions_in_words()}"
        )
