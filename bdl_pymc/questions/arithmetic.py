"""Questions made of others. Values combine draw by draw, and gradients by the chain rule."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bdl_pymc.errors import BDLError
from bdl_pymc.questions.probability import Probability
from bdl_pymc.questions.question import ROUNDING, ByEstimand, Question
from bdl_pymc.questions.regressions import INTERCEPT, Coefficient, Risk


@dataclass(frozen=True)
class Number(Question):
    number: float

    @property
    def is_positive(self) -> bool:
        return self.number > 0

    def formula(self) -> str:
        return repr(self.number).removesuffix(".0")

    def combined(self, values: ByEstimand) -> np.ndarray:
        return np.array([self.number])

    def slope(self, values: ByEstimand, slopes: ByEstimand) -> Any:
        return 0.0


@dataclass(frozen=True)
class Chain(Question):
    """Operands in a row. Those marked `inverted` are subtracted, or divided by."""

    items: tuple[Question, ...]
    inverted: tuple[bool, ...]

    @property
    def operands(self) -> tuple[Question, ...]:
        return self.items

    @property
    def direct(self) -> list[Question]:
        return [item for item, inverted in self._steps() if not inverted]

    @property
    def inverse(self) -> list[Question]:
        return [item for item, inverted in self._steps() if inverted]

    def _steps(self) -> list[tuple[Question, bool]]:
        return list(zip(self.items, self.inverted, strict=True))


class Sum(Chain):
    @property
    def is_positive(self) -> bool:
        if self.direct == [Number(1.0)] and len(self.inverse) == 1:
            return isinstance(self.inverse[0], Probability | Risk)
        return not self.inverse and all(item.is_positive for item in self.items)

    def formula(self) -> str:
        text = ""
        for item, subtracted in self._steps():
            if text:
                text += (" - " if subtracted else " + ") + _bracketed(item, Sum)
            else:
                text = f"-{_bracketed(item, Chain)}" if subtracted else _bracketed(item, Sum)
        return text

    def combined(self, values: ByEstimand) -> np.ndarray:
        total, size = np.zeros(1), np.zeros(1)
        for item, subtracted in self._steps():
            operand = item.combined(values)
            with np.errstate(over="ignore"):
                total = total - operand if subtracted else total + operand
            size = np.maximum(size, np.abs(operand))
        # Equal terms must cancel exactly, or a ratio over their difference would pass for huge.
        return np.where(np.abs(_finite(self, total)) > ROUNDING * size, total, 0)

    def slope(self, values: ByEstimand, slopes: ByEstimand) -> Any:
        terms = [(item.slope(values, slopes), subtracted) for item, subtracted in self._steps()]
        return sum(-slope if subtracted else slope for slope, subtracted in terms)


class Product(Chain):
    @property
    def is_positive(self) -> bool:
        return all(item.is_positive for item in self.items)

    @property
    def is_ratio(self) -> bool:
        divides = any(not item.is_constant for item in self.inverse)
        return self.is_positive and (divides or any(item.is_ratio for item in self.items))

    def formula(self) -> str:
        text = ""
        for item, divides in self._steps():
            if text:
                text += " / " if divides else " * "
            text += _bracketed(item, Chain)
        return text

    def combined(self, values: ByEstimand) -> np.ndarray:
        product = np.ones(1)
        for item, divides in self._steps():
            operand = item.combined(values)
            if divides:
                self._check_divisor(item, operand)
            with np.errstate(over="ignore", invalid="ignore"):
                product = product / operand if divides else product * operand
        return _finite(self, product)

    def slope(self, values: ByEstimand, slopes: ByEstimand) -> Any:
        product, slope = 1.0, 0.0
        for item, divides in self._steps():
            value, inner = item.combined(values).item(), item.slope(values, slopes)
            if divides:
                self._check_divisor(item, np.array([value]))
                product /= value
                slope = (slope - product * inner) / value
            else:
                slope = slope * value + product * inner
                product *= value
        return slope

    def _check_divisor(self, divisor: Question, values: np.ndarray) -> None:
        if (values == 0).any():
            raise BDLError(
                f"{self} is undefined: it divides by {divisor}, which is zero{_where(values == 0)}."
            )


@dataclass(frozen=True)
class Odds(Question):
    probability: Probability

    is_positive = True
    is_ratio = True

    @property
    def operands(self) -> tuple[Question, ...]:
        return (self.probability,)

    def formula(self) -> str:
        return "odds" + self.probability.formula().removeprefix("P")

    def combined(self, values: ByEstimand) -> np.ndarray:
        probability = values[self.probability]
        certain = 1 - probability <= ROUNDING
        if certain.any():
            raise BDLError(
                f"{self} is undefined: {self.probability} is 1{_where(certain)}, so its odds "
                "divide by zero."
            )
        return probability / (1 - probability)

    def slope(self, values: ByEstimand, slopes: ByEstimand) -> Any:
        return slopes[self.probability] * (1 + self.combined(values).item()) ** 2


@dataclass(frozen=True)
class Log(Question):
    """The natural logarithm."""

    operand: Question

    @property
    def operands(self) -> tuple[Question, ...]:
        return (self.operand,)

    def formula(self) -> str:
        return f"log({self.operand.formula()})"

    def combined(self, values: ByEstimand) -> np.ndarray:
        return np.log(self._argument(values))

    def slope(self, values: ByEstimand, slopes: ByEstimand) -> Any:
        return self.operand.slope(values, slopes) / self._argument(values).item()

    def _argument(self, values: ByEstimand) -> np.ndarray:
        argument = self.operand.combined(values)
        if (argument <= 0).any():
            raise BDLError(
                f"{self} is undefined: {self.operand} is zero or negative{_where(argument <= 0)}."
            )
        return argument


@dataclass(frozen=True)
class Exp(Question):
    """It turns a regression's coefficient into a ratio."""

    operand: Question

    is_positive = True
    is_ratio = True

    @property
    def operands(self) -> tuple[Question, ...]:
        return (self.operand,)

    def formula(self) -> str:
        return f"exp({self.operand.formula()})"

    def combined(self, values: ByEstimand) -> np.ndarray:
        with np.errstate(over="ignore"):
            return _finite(self, np.exp(self.operand.combined(values)))

    def slope(self, values: ByEstimand, slopes: ByEstimand) -> Any:
        return self.operand.slope(values, slopes) * self.combined(values).item()


def unsafe_divisions(question: Question, values: ByEstimand) -> list[str]:
    """A sentence for each divisor whose draws lie on both sides of zero."""
    sentences = []
    for part in question.parts():
        if not isinstance(part, Product):
            continue
        for divisor in part.inverse:
            draws = divisor.combined(values)
            if draws.min() < 0 < draws.max():
                sentences.append(
                    f"{part} divides by {divisor}, which may lie on either side of zero. Such a "
                    "ratio has no mean or variance, and its interval misleads: ask for the divisor "
                    "itself."
                )
    return sentences


def on_its_scale(question: Question) -> Question:
    """A ratio's logarithm, whose posterior is far nearer to a Gaussian; anything else as it is."""
    if isinstance(question, Exp):
        return question.operand
    return Log(question) if question.is_ratio else question


def no_effect(question: Question) -> int | None:
    """The value at which the two sides of a difference or a ratio are equal; None for others."""
    if isinstance(question, Coefficient):
        return None if question.term == INTERCEPT else 0
    if isinstance(question, Exp):
        return 1 if no_effect(question.operand) == 0 else None
    if isinstance(question, Log):
        return 0 if no_effect(question.operand) == 1 else None
    if not isinstance(question, Chain) or not len(question.direct) == len(question.inverse) == 1:
        return None
    if any(side.is_constant for side in question.items):
        return 0 if isinstance(question, Sum) and question.inverse[0].is_constant else None
    return 0 if isinstance(question, Sum) else 1


def _bracketed(item: Question, loose: type) -> str:
    return f"({item.formula()})" if isinstance(item, loose) else item.formula()


def _finite(question: Question, values: np.ndarray) -> np.ndarray:
    overflows = ~np.isfinite(values)
    if overflows.any():
        raise BDLError(f"{question} is too large a number to hold{_where(overflows)}.")
    return values


def _where(faulty: np.ndarray) -> str:
    return "" if faulty.all() else f" in {faulty.sum():,} of the {len(faulty):,} draws"
