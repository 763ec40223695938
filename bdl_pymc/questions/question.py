"""What anything that can be asked of a net must provide.

A question is a formula in some *estimands*, such as probabilities, means and coefficients. An
estimator gives the estimands' values under the S draws, and the question combines them. Its slope
lets a plan forecast how its posterior will narrow.

A question that is made of probabilities is also a function of the F CPT entries.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from bdl_pymc.errors import BDLError
from bdl_pymc.network.beliefnet import BeliefNet
from bdl_pymc.questions.measures import FollowUp
from bdl_pymc.questions.terms import Term

ROUNDING = 1e-12  # a result this small beside the numbers that made it is zero
CAUSAL_CAVEAT = "do() holds only if the arcs are causal and no common cause is left out."

type ByEstimand = Mapping[Any, np.ndarray]


class Question(ABC):
    """Subclasses are frozen dataclasses, so that equal questions are asked once."""

    @abstractmethod
    def combined(self, values: ByEstimand) -> np.ndarray:
        """Its values, from those (S,) of its estimands. If it has none, a BDLError says why."""

    @abstractmethod
    def slope(self, values: ByEstimand, slopes: ByEstimand) -> Any:
        """The chain rule, from its estimands' values (1,) and their slopes in anything."""

    @abstractmethod
    def formula(self) -> str:
        """Text that reads back as this question, also as a part of a longer one."""

    @property
    def operands(self) -> tuple["Question", ...]:
        return ()

    @property
    def is_positive(self) -> bool:
        """Whether its form keeps it from being negative."""
        return False

    @property
    def is_ratio(self) -> bool:
        """Whether it is a positive quotient, whose uncertainty is measured on the log scale."""
        return False

    @property
    def is_causal(self) -> bool:
        return any(operand.is_causal for operand in self.operands)

    @property
    def is_constant(self) -> bool:
        return all(operand.is_constant for operand in self.operands)

    @property
    def is_function_of_tables(self) -> bool:
        """Whether `values` and `gradient` exist, in a net without covariates."""
        return all(operand.is_function_of_tables for operand in self.operands)

    def __str__(self) -> str:
        return self.formula()

    @property
    def estimands(self) -> list["Estimand"]:
        return list(dict.fromkeys(part for part in self.parts() if isinstance(part, Estimand)))

    def values(self, net: BeliefNet, draws: np.ndarray) -> np.ndarray:
        """Its value (S,) under each set of tables (S, F)."""
        return self.combined({estimand: estimand.values(net, draws) for estimand in self.estimands})

    def gradient(self, net: BeliefNet, theta: np.ndarray) -> np.ndarray:
        """Its slope (F,) in the CPT entries, along changes that keep each row's sum."""
        values = {estimand: estimand.values(net, theta[None]) for estimand in self.estimands}
        slopes = {estimand: estimand.gradient(net, theta) for estimand in self.estimands}
        return np.zeros(len(theta)) + self.slope(values, slopes)

    def value(self, net: BeliefNet, theta: np.ndarray) -> float:
        return float(self.values(net, theta[None])[0])

    def depends_on(self, net: BeliefNet, theta: np.ndarray) -> np.ndarray:
        """A mask (F,) of the entries that move it. The graph leaves the others no slope at all."""
        slope = theta * self.gradient(net, theta)
        within_row = np.abs(slope - theta * net.layout.row_totals(slope))
        sizes = [abs(part.value(net, theta)) for part in self.parts() if not part.is_constant]
        return within_row > ROUNDING * max(sizes, default=0)

    def parts(self) -> Iterator["Question"]:
        """Itself, and all that it is made of."""
        yield self
        for operand in self.operands:
            yield from operand.parts()


class Estimand(Question):
    """A question that is not made of others."""

    given: tuple[Term, ...]
    interventions: tuple[Term, ...]

    is_constant = False

    @property
    @abstractmethod
    def subject(self) -> tuple[str, ...]:
        """The columns that it is about, apart from its conditions and interventions."""

    @abstractmethod
    def in_words(self) -> str:
        """Plain English, to follow a capital letter."""

    @property
    def columns(self) -> tuple[str, ...]:
        """The variables and covariates that it names."""
        return (*self.subject, *(term.variable for term in self.interventions + self.given))

    @property
    def follow_up(self) -> FollowUp | None:
        """Its times, if it is about the time to an event."""
        return None

    @property
    def focus(self) -> tuple[str, ...]:
        """Those of its columns that it is not merely adjusted for."""
        return self.columns

    @property
    def exposures(self) -> list[str]:
        """The columns that do() sets."""
        return [term.variable for term in self.interventions]

    @property
    def is_causal(self) -> bool:
        return bool(self.interventions)

    @property
    def is_function_of_tables(self) -> bool:
        return False

    @property
    def among_exposed(self) -> tuple[Term, ...]:
        """Its conditions on what do() sets, as in the effect among the treated."""
        return tuple(term for term in self.given if term.variable in self.exposures)

    @property
    def subgroup(self) -> tuple[Term, ...]:
        """Its other conditions, which choose the cases that it is estimated from."""
        return tuple(term for term in self.given if term.variable not in self.exposures)

    def conditions_text(self) -> str:
        """What follows the subject in its formula."""
        parts = list(map(str, self.given))
        if self.interventions:
            parts.insert(0, f"do({', '.join(map(str, self.interventions))})")
        return f" | {', '.join(parts)}" if parts else ""

    def conditions_in_words(self) -> str:
        words = ""
        if self.given:
            words += " where " + " and ".join(map(Term.in_words, self.given))
        if self.interventions:
            words += ", if it were arranged that "
            words += " and ".join(map(Term.in_words, self.interventions))
        return words

    def combined(self, values: ByEstimand) -> np.ndarray:
        return values[self]

    def slope(self, values: ByEstimand, slopes: ByEstimand) -> np.ndarray:
        return slopes[self]

    def values(self, net: BeliefNet, draws: np.ndarray) -> np.ndarray:
        raise BDLError(f"{self} is a question of the cases, so this cannot be done with it.")

    def gradient(self, net: BeliefNet, theta: np.ndarray) -> np.ndarray:
        return self.values(net, theta)


def estimands_of(questions: Iterable[Question]) -> list[Estimand]:
    """The different estimands of some questions, in order of appearance."""
    return list(dict.fromkeys(leaf for question in questions for leaf in question.estimands))


def causal_caveats(questions: Iterable[Question]) -> list[str]:
    """What must be said wherever their answers or forecasts are shown."""
    return [CAUSAL_CAVEAT] if any(question.is_causal for question in questions) else []
