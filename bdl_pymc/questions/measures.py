"""A number for each case: a column's own, or some arithmetic on columns. Shapes: n rows."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bdl_pymc.errors import BDLError, listing
from bdl_pymc.questions.grammar import spelled_column

FUNCTIONS = {"log": np.log, "log2": np.log2, "log10": np.log10, "sqrt": np.sqrt, "exp": np.exp}
_BINDING = {"sum": 0, "product": 1, "power": 2}  # how tightly; anything else binds more still

type Numbers = Callable[[str], np.ndarray]  # from a column's name to its numbers (n,)


@dataclass(frozen=True)
class Measure:
    """The `operation` is "column", "constant", "sum", "product", "power" or one of `FUNCTIONS`."""

    operation: str
    operands: tuple["Measure", ...] = ()
    inverted: tuple[bool, ...] = ()  # the operands that are subtracted, or divided by
    column: str = ""
    constant: float = 0.0

    @classmethod
    def of(cls, column: str) -> "Measure":
        return cls("column", column=column)

    @property
    def variables(self) -> tuple[str, ...]:
        """The columns that it reads."""
        if self.column:
            return (self.column,)
        return tuple(dict.fromkeys(name for part in self.operands for name in part.variables))

    @property
    def steps(self) -> list[tuple["Measure", bool]]:
        """Of a sum or a product: each operand, and whether it is inverted."""
        return list(zip(self.operands, self.inverted, strict=True))

    def values(self, numbers: Numbers, size: int) -> np.ndarray:
        """(n,), with NaN wherever a column has a gap. Any other undefined value is refused."""
        if self.column:
            return numbers(self.column)
        with np.errstate(all="ignore"):
            values = np.zeros(size) + self._computed(numbers)
        is_undefined = ~np.isfinite(values)
        for name in self.variables:
            is_undefined &= ~np.isnan(numbers(name))
        if is_undefined.any():
            row = int(np.argmax(is_undefined))
            held = listing(f"{name} holds {numbers(name)[row]:g}" for name in self.variables)
            raise BDLError(f"{self} is undefined: {held or 'it is no finite number'}.")
        return values

    def _computed(self, numbers: Numbers) -> np.ndarray:
        if self.column:
            return numbers(self.column)
        if self.operation == "constant":
            return np.array(self.constant)
        if self.operation in FUNCTIONS:
            return FUNCTIONS[self.operation](self.operands[0]._computed(numbers))
        if self.operation == "power":
            base, exponent = (operand._computed(numbers) for operand in self.operands)
            return base**exponent
        total = np.array(0.0 if self.operation == "sum" else 1.0)
        for operand, is_inverted in self.steps:
            value = operand._computed(numbers)
            if self.operation == "sum":
                total = total - value if is_inverted else total + value
            else:
                total = total / value if is_inverted else total * value
        return total

    def __str__(self) -> str:
        if self.column:
            return spelled_column(self.column)
        if self.operation == "constant":
            return f"{self.constant:.15g}"
        if self.operation in FUNCTIONS:
            return f"{self.operation}({self.operands[0]})"
        if self.operation == "power":
            return "^".join(map(self._bracketed, self.operands))
        direct, inverse = ("+", "-") if self.operation == "sum" else ("*", "/")
        (first, is_negated), *others = self.steps
        text = f"-{self._bracketed(first)}" if is_negated else self._bracketed(first)
        for operand, is_inverted in others:
            text += f" {inverse if is_inverted else direct} {self._bracketed(operand)}"
        return text

    def _bracketed(self, operand: "Measure") -> str:
        is_looser = _BINDING.get(operand.operation, np.inf) <= _BINDING[self.operation]
        return f"({operand})" if is_looser else str(operand)


@dataclass(frozen=True)
class FollowUp:
    """A case is at risk after its `entry`, or else from 0, up to and including its `exit`."""

    exit: Measure
    entry: Measure | None = None

    @property
    def variables(self) -> tuple[str, ...]:
        return self.exit.variables + (self.entry.variables if self.entry else ())

    @property
    def has_late_entries(self) -> bool:
        """An entry at 0 only says that each row is a spell of its own."""
        return self.entry not in (None, Measure("constant"))

    def __str__(self) -> str:
        return f"{self.entry}, {self.exit}" if self.entry else str(self.exit)
