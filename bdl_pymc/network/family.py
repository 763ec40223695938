"""A variable with its parents, which are the axes of its table."""

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np

from bdl_pymc.errors import BDLError
from bdl_pymc.validation import ROW_SUM_TOLERANCE

_ROUNDING = 1e-12  # a row that is this near 1 is left alone, so that saving changes no bit


@dataclass(frozen=True)
class Family:
    """The axes (*parents, variable) of one table, and the checks on numbers given for it."""

    members: tuple[str, ...]  # the parents, and then the variable
    states: tuple[tuple[str, ...], ...]  # of each member

    @property
    def variable(self) -> str:
        return self.members[-1]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.states))

    def conditions(self) -> list[str]:
        """Spell the parents' states in each row, as " | A=no, B=low". A root's row gets ""."""
        parents = zip(self.members[:-1], self.states[:-1], strict=True)
        axes = [[f"{parent}={state}" for state in states] for parent, states in parents]
        return [" | " + ", ".join(row) if row else "" for row in itertools.product(*axes)]

    def array(self, given: Any, what: str) -> np.ndarray:
        """Turn one number, one row or a whole table into a read-only array of the table's shape."""
        subject, shape = f"The {what} of {self.variable}", self.shape
        try:
            values = np.array(given, dtype=float)
        except (TypeError, ValueError, OverflowError):
            raise BDLError(f"{subject} must be numbers with shape {shape}.") from None
        if values.shape not in (shape, shape[-1:], ()):
            axes = ", ".join(self.members)
            raise BDLError(
                f"{subject} has shape {values.shape}, but its axes ({axes}) need {shape}."
            )
        values = np.broadcast_to(values, shape).copy()
        self.refuse_rows((values < 0).any(axis=-1), what, "has a negative number")
        self.refuse_rows(~np.isfinite(values.sum(axis=-1)), what, "is not finite")
        return frozen(values)

    def probabilities(self, given: Any, what: str = "table") -> np.ndarray:
        """Like `array`, for rows that must sum to 1. Rounded rows are rescaled."""
        table = self.array(given, what)
        totals = table.sum(axis=-1, keepdims=True)
        wrong = np.abs(totals - 1) > ROW_SUM_TOLERANCE
        if wrong.any():
            self.refuse_rows(wrong, what, f"sums to {totals[wrong][0]:.6g}, not 1")
        return frozen(np.where(np.abs(totals - 1) < _ROUNDING, table, table / totals))

    def refuse_rows(self, bad: np.ndarray, what: str, fault: str) -> None:
        if bad.any():
            row = f"P({self.variable}{self.conditions()[int(np.argmax(bad))]})"
            raise BDLError(f"In the {what} of {self.variable}, the row {row} {fault}.")


def frozen(values: np.ndarray) -> np.ndarray:
    values.flags.writeable = False
    return values
