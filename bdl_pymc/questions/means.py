"""Means and quantiles of a column's numbers, as they are or under do()."""

from dataclasses import dataclass

from bdl_pymc.questions.measures import Measure
from bdl_pymc.questions.question import Estimand
from bdl_pymc.questions.terms import Term


@dataclass(frozen=True)
class Mean(Estimand):
    measure: Measure
    given: tuple[Term, ...] = ()
    interventions: tuple[Term, ...] = ()

    @property
    def subject(self) -> tuple[str, ...]:
        return self.measure.variables

    def formula(self) -> str:
        return f"mean({self.measure}{self.conditions_text()})"

    def in_words(self) -> str:
        return f"the mean of {self.measure}{self.conditions_in_words()}"


@dataclass(frozen=True)
class Quantile(Estimand):
    measure: Measure
    level: float
    given: tuple[Term, ...] = ()
    interventions: tuple[Term, ...] = ()

    @property
    def subject(self) -> tuple[str, ...]:
        return self.measure.variables

    def formula(self) -> str:
        if self.level == 0.5:
            return f"median({self.measure}{self.conditions_text()})"
        return f"quantile({self.measure}, {self.level:.15g}{self.conditions_text()})"

    def in_words(self) -> str:
        name = "median" if self.level == 0.5 else f"{100 * self.level:g}% point"
        return f"the {name} of {self.measure}{self.conditions_in_words()}"
