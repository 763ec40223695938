"""A condition on a column, of which events, groups and interventions are made."""

from dataclasses import dataclass
from operator import eq, ge, gt, le, lt, ne
from typing import Protocol

import numpy as np

from bdl_pymc.questions.grammar import (
    SET_OPERATORS,
    spelled_state,
    spelled_variable,
)

COMPARISONS = {"<": lt, "<=": le, ">": gt, ">=": ge, "=": eq, "!=": ne}
_IN_WORDS = {"=": "is", "!=": "is not", "in": "is", "not in": "is not", "<": "is below"}
_IN_WORDS |= {"<=": "is at most", ">": "is above", ">=": "is at least"}


class Cells(Protocol):
    """Whatever gives a column's cells, as numbers and as the positions of their states."""

    def numbers(self, column: str) -> np.ndarray: ...

    def positions(self, column: str) -> np.ndarray: ...


@dataclass(frozen=True)
class Term:
    """That a column is in one of some states, with the words that said so."""

    variable: str
    states: frozenset[int]
    operator: str
    words: tuple[str, ...]
    numbers: tuple[float, ...] = ()  # the same words, for a column that is compared by value

    @property
    def variables(self) -> tuple[str, ...]:
        return (self.variable,)

    @property
    def is_exact(self) -> bool:
        return self.operator == "=" if self.numbers else len(self.states) == 1

    def holds_for(self, numbers: np.ndarray) -> np.ndarray:
        if self.operator in SET_OPERATORS:
            holds = np.isin(numbers, self.numbers, invert=self.operator == "not in")
        else:
            holds = COMPARISONS[self.operator](numbers, self.numbers[0])
        return holds & ~np.isnan(numbers)

    def holds_in(self, cells: Cells) -> np.ndarray:
        """A mask in the shape of its column's cells, which is False in a gap."""
        if self.numbers:
            return self.holds_for(cells.numbers(self.variable))
        return np.isin(cells.positions(self.variable), list(self.states))

    def in_words(self) -> str:
        return f"{self.variable} {_IN_WORDS[self.operator]} {' or '.join(self.words)}"

    def __str__(self) -> str:
        variable, words = spelled_variable(self.variable), ", ".join(map(spelled_state, self.words))
        if self.operator in SET_OPERATORS:
            return f"{variable} {self.operator} {{{words}}}"
        if self.operator == "=":
            return f"{variable}={words}"
        return f"{variable} {self.operator} {words}"
