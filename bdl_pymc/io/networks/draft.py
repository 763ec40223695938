"""What the readers share: parsing, and a draft of the net that refuses each fault with its line."""

import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import lark
import numpy as np

from bdl_pymc import validation
from bdl_pymc.errors import BDLError, TooLargeError, listing, suggest, warn
from bdl_pymc.files import error_at
from bdl_pymc.graphs import topological_order
from bdl_pymc.network.beliefnet import BeliefNet
from bdl_pymc.network.variable import checked_states

MAX_NESTING = 64
STRING = r'"(?:[^"\\\n]|\\.)*+"'
_NESTING = {"{": 1, "}": -1}


def refuse_cycle(
    path: Path, parents: Mapping[str, Sequence[str]], line_of: Callable[[str, str], int | None]
) -> None:
    """Refuse a cycle at the line of one of its arcs."""
    try:
        topological_order(parents)
    except BDLError as error:
        cycle = getattr(error.__context__, "args", ((), ()))[1]  # as graphlib found it
        raise error_at(path, line_of(*cycle[-2:]) if cycle else None, error) from None


class Draft:
    """Declare every variable, then give each its parents and its table."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.states: dict[str, tuple[str, ...]] = {}
        self.parents: dict[str, tuple[str, ...]] = {}
        self.tables: dict[str, np.ndarray] = {}
        self._lines: dict[str, int | None] = {}
        self._entries = 0
        self._rescaled: list[str] = []
        self._skipped: dict[str, list[str]] = {}

    @contextmanager
    def at(self, line: int | None) -> Iterator[None]:
        """Put the file and line before a refusal that has neither."""
        try:
            yield
        except BDLError as error:
            if str(error).startswith((f"{self.path}:", f"{self.path}, line")):
                raise
            raise error_at(self.path, line, error) from None

    def declare(self, variable: str, states: Any, line: int | None) -> None:
        with self.at(line):
            if variable in self.states:
                raise BDLError(f"The variable {variable} is declared twice.")
            self.states |= checked_states({variable: states})
        self._lines[variable] = line

    def link(self, variable: str, parents: Sequence[str], line: int | None) -> tuple[int, ...]:
        """Give a variable its parents. Returns its table's shape, once that is known to fit."""
        with self.at(line):
            for name in (variable, *parents):
                if name not in self.states:
                    raise BDLError(
                        f"The table of {variable} names {name!r}, which is not a declared "
                        f"variable. {suggest(name, self.states)}"
                    )
            if variable in self.parents:
                raise BDLError(f"{variable} has a second table.")
            if len(set(parents)) < len(parents):
                raise BDLError(f"{variable} lists a parent more than once: {listing(parents)}.")
            if len(parents) > validation.MAX_PARENTS:
                raise TooLargeError(
                    f"{variable} has {len(parents)} parents; the limit is {validation.MAX_PARENTS}."
                )
            self.parents[variable], self._lines[variable] = tuple(parents), line
            self._entries += math.prod(self.shape(variable))
            if self._entries > validation.MAX_ENTRIES:
                raise TooLargeError(
                    f"With the table of {variable}, the net would hold {self._entries:,} entries; "
                    f"the limit is {validation.MAX_ENTRIES:,}."
                )
        return self.shape(variable)

    def shape(self, variable: str) -> tuple[int, ...]:
        return tuple(len(self.states[axis]) for axis in (*self.parents[variable], variable))

    def row_name(self, variable: str, row: int) -> str:
        parents, index = self.parents[variable], np.unravel_index(row, self.shape(variable)[:-1])
        given = [f"{p}={self.states[p][i]}" for p, i in zip(parents, index, strict=True)]
        return f"P({variable} | {', '.join(given)})" if given else f"P({variable})"

    def numbers(self, words: Sequence[str], count: int, what: str, line: int | None) -> list[float]:
        """Read exactly `count` finite numbers, or refuse the words."""
        values = []
        for word in words:
            try:
                values.append(math.nan if "_" in word else float(word))
            except ValueError:
                values.append(math.nan)
            if not math.isfinite(values[-1]):
                raise error_at(self.path, line, f"{what} holds {word[:40]!r}, which is no number.")
        if len(values) != count:
            raise error_at(self.path, line, f"{what} needs {count:,} numbers, not {len(values):,}.")
        return values

    def fill(self, variable: str, table: Any, lines: Any, *, weights: bool = False) -> None:
        """Give a variable its table, from one line or one a row. A row of NaN was left out.

        With `weights`, a row may have any positive sum.
        """
        shape = self.shape(variable)
        rows = np.reshape(np.asarray(table, dtype=float), (-1, shape[-1]))
        with np.errstate(over="ignore"):
            totals = rows.sum(axis=1)
        off = np.abs(totals - 1) > validation.ROW_SUM_TOLERANCE
        faults = {
            "is missing": np.isnan(totals),
            "has a negative number": (rows < 0).any(axis=1),
            "sums to {:.6g}, not 1": (totals == 0) | np.isinf(totals) if weights else off,
        }
        for fault, bad in faults.items():
            if bad.any():
                row = int(np.argmax(bad))
                line = np.ravel(lines)[row] if np.ndim(lines) else lines
                message = f"The row {self.row_name(variable, row)} {fault.format(totals[row])}."
                raise error_at(self.path, line, message)
        if off.any():
            rows = rows / totals[:, None]
            self._rescaled.append(variable)
        self.tables[variable] = rows.reshape(shape)

    def fill_deterministic(self, variable: str, positions: Sequence[int], line: int | None) -> None:
        """Give a variable the table in which each row is sure of the state at its position."""
        *axes, size = self.shape(variable)
        if len(positions) != math.prod(axes):
            message = f"{variable} needs {math.prod(axes)} resulting states, not {len(positions)}."
            raise error_at(self.path, line, message)
        self.fill(variable, np.equal.outer(positions, np.arange(size)), line)

    def skip(self, what: str, name: str) -> None:
        """Note something that could change an answer, for a warning once the net is read."""
        self._skipped.setdefault(what, []).append(name)

    def net(self, *, needs_tables: bool = True, **extras: Any) -> BeliefNet:
        if not self.states:
            raise error_at(self.path, None, "This file declares no variable.")
        refuse_cycle(self.path, self.parents, lambda _, child: self._lines[child])
        for variable in self.states:
            if variable not in self.tables and (needs_tables or self.tables):
                message = f"{variable} has no table. Tables must cover every variable."
                raise error_at(self.path, self._lines[variable], message)
        with self.at(None):
            net = BeliefNet(self.states, self.parents, tables=self.tables or None, **extras)
        if self._rescaled:
            warn(f"{self.path}: rescaled the weights of {listing(self._rescaled)} to sum to 1.")
        for what, names in self._skipped.items():
            warn(f"{self.path}: skipped {what} {listing(names)}.")
        return net


@cache
def _parser(grammar: str) -> lark.Lark:
    return lark.Lark(grammar, parser="lalr", maybe_placeholders=False)


def parse(grammar: str, text: str, path: Path, kind: str) -> lark.Tree:
    try:
        parser, depth, token = _parser(grammar).parse_interactive(text), 0, None
        for token in parser.iter_parse():
            depth += _NESTING.get(token, 0)
            if depth > MAX_NESTING:
                raise TooLargeError(f"{path} is nested deeper than the limit of {MAX_NESTING}.")
        return parser.feed_eof(token)
    except lark.UnexpectedInput as error:
        lines = text.split("\n")
        if getattr(getattr(error, "token", None), "type", "") == "$END":
            line, fault = text.rstrip().count("\n") + 1, "the file ends too soon"
        else:
            line = error.line
            found = lines[line - 1][error.column - 1 :][:40]
            fault = (
                f"{found!r} is not expected here. Is a semicolon or a bracket missing before it?"
            )
        raise error_at(path, line, f"Cannot read this as {kind}: {fault.rstrip('.')}") from None


def list_items(value: Any, what: str) -> tuple[list[str], list[int]]:
    """Return the words of a nested list, and the line of each."""
    words, lines, depth = [], [], 0
    for line, text in enumerate(value.split("\n"), value.line):
        for word in re.findall(r"[()]|[^\s(),]+", text):
            if word in "()":
                depth += 1 if word == "(" else -1
                if depth > MAX_NESTING:
                    raise TooLargeError(f"{what} is nested deeper than the limit of {MAX_NESTING}.")
            else:
                words.append(word)
                lines.append(line)
    if depth:
        raise BDLError(f"{what} has unbalanced brackets.")
    return words, lines
