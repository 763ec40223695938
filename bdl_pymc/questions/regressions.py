"""The coefficients of linear, logistic, Poisson and Cox regressions, and the risk by a time."""

import itertools
from dataclasses import dataclass, replace

from bdl_pymc.errors import TooLargeError
from bdl_pymc.questions.grammar import spelled_column
from bdl_pymc.questions.measures import FollowUp, Measure
from bdl_pymc.questions.question import Estimand
from bdl_pymc.questions.terms import Term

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
        name = spelled_column(self.measure.column)
        return [f"{name}={level.words[0]}" for level in self.coded_levels(in_full)]


@dataclass(frozen=True)
class Formula:
    family: str  # "linear", "logistic", "poisson" or "cox"
    outcome: Measure | Term
    terms: tuple[tuple[Predictor, ...], ...]  # an interaction has several predictors
    time: FollowUp | None = None
    strata: tuple[str, ...] = ()  # columns, within whose levels Cox's model compares cases
    offsets: tuple[Measure, ...] = ()

    def __str__(self) -> str:
        response = f"{self.time}, {self.outcome}" if self.time else str(self.outcome)
        strata = [f"strata({spelled_column(name)})" for name in self.strata]
        offsets = [f"offset({offset})" for offset in self.offsets]
        return f"{response} ~ {' + '.join([*self.term_names, *strata, *offsets])}"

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
        parts = [formula.outcome, formula.time, *predictors, *formula.offsets]
        names = [name for part in parts if part for name in part.variables]
        return tuple(dict.fromkeys([*names, *formula.strata]))

    @property
    def follow_up(self) -> FollowUp | None:
        return self.regression.time

    def of_every_term(self) -> list["Coefficient"]:
        """All the coefficients of its regression, with any intercept first."""
        return [replace(self, term=name) for _, name in self.regression.labels()]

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
        return tuple(name for each in named for name in each.variables)

    def formula(self) -> str:
        return f"{self.model}[{self.term}]"

    def in_words(self) -> str:
        what = f"log {self.ratio_name} of" if self.ratio_name else "difference in"
        others = ", given the regression's other terms" if len(self.regression.terms) > 1 else ""
        where = self.conditions_in_words()
        return f"the {what} {self.regression.outcome} for {self.term}{others}{where}"


@dataclass(frozen=True)
class Risk(Estimand):
    """The probability of an event by a time: Aalen and Johansen's, or one less Kaplan and Meier's.

    Any of the `competing` events ends the risk. None means that the question does not say.
    """

    time: FollowUp
    event: Measure | Term
    horizon: float
    given: tuple[Term, ...] = ()
    competing: tuple[Measure | Term, ...] | None = None
    interventions = ()

    is_positive = True

    @property
    def follow_up(self) -> FollowUp:
        return self.time

    @property
    def subject(self) -> tuple[str, ...]:
        parts = [self.event, self.time, *(self.competing or ())]
        return tuple(dict.fromkeys(name for part in parts for name in part.variables))

    def formula(self) -> str:
        arguments = f"{self.time}, {self.event}, {self.horizon:.15g}"
        if self.competing is not None:
            arguments += f", competing({', '.join(map(str, self.competing))})"
        return f"risk({arguments}{self.conditions_text()})"

    def in_words(self) -> str:
        words = f"the risk of {self.event} by {self.time.exit} = {self.horizon:g}"
        if self.competing:
            words += f" (with {' and '.join(map(str, self.competing))} competing)"
        return words + self.conditions_in_words()
