"""Codes such as -9 or 99, which stand for an empty cell."""

import dataclasses
from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from bdl_pymc.errors import BDLError, listing
from bdl_pymc.network.labels import distinct, folded, label, number
from bdl_pymc.network.table import Table

type Missing = Iterable[Any] | Mapping[str, Iterable[Any]] | None

EVERY_COLUMN = "*"


class MissingCodes:
    """The argument `missing`, checked against a table: a list for all, or lists by column."""

    def __init__(self, table: Table, missing: Missing) -> None:
        given = missing if isinstance(missing, Mapping) else {EVERY_COLUMN: missing}
        self._table = table
        self._value_codes = {at: table.value_codes.get(n, {}) for at, n in enumerate(table.names)}
        self._shared = _checked(given.get(EVERY_COLUMN))
        self._own: dict[int, dict[Hashable, str]] = {}
        for name, codes in given.items():
            if name != EVERY_COLUMN and table.names:
                column = table.require(name, "for its codes for missing")
                self._own[column] = self._own.get(column, {}) | _checked(codes)

    def code(self, column: int, value: object) -> str | None:
        """The code that a value spells in this column, if any."""
        if not self._shared and column not in self._own:
            return None
        text, own = label(value), self._own.get(column, {})
        behind_label = self._value_codes.get(column, {}).get(text, text)
        for key in map(_key, dict.fromkeys([text, behind_label])):
            if found := own.get(key) or self._shared.get(key):
                return found
        return None

    def emptied(self, variables: Iterable[str], note_unused: bool = True) -> Table:
        """The table with these variables' coded cells empty, and a note that counts them."""
        table = self._table
        if not self._shared and not self._own:
            return table
        frame, states = table.frame.copy(deep=False), dict(table.states)
        found: dict[str, list[str]] = {
            code: [] for codes in (self._shared, *self._own.values()) for code in codes.values()
        }
        for column in table.find(variables).values():
            if self._shared or column in self._own:
                cells, counts = self._without_codes(column)
                frame.isetitem(column, cells)
                if (name := table.names[column]) in states:
                    states[name] = [s for s in states[name] if not self.code(column, s)]
                for code, count in counts.items():
                    found[code].append(f"{_cells(count)} of {table.names[column]}")
        notes = [
            f"The code {code!r} for missing emptied {listing(places, 20) if places else 'no cell'}."
            for code, places in found.items()
            if places or note_unused
        ]
        return dataclasses.replace(table, frame=frame, states=states, notes=[*table.notes, *notes])

    def _without_codes(self, column: int) -> tuple[pd.Series, dict[str, int]]:
        cells = self._table.column(column)
        positions, values = distinct(cells)
        coded = {at: code for at, value in enumerate(values) if (code := self.code(column, value))}
        counts: dict[str, int] = {}
        for at, code in coded.items():
            if count := int((positions == at).sum()):
                counts[code] = counts.get(code, 0) + count
        if isinstance(cells.dtype, pd.CategoricalDtype):
            return cells.cat.remove_categories([values[at] for at in coded]), counts
        return cells.mask(np.isin(positions, list(coded))), counts


def _checked(codes: Any) -> dict[Hashable, str]:
    is_list = isinstance(codes, Iterable) and not isinstance(codes, str)
    listed = list(codes) if is_list else [codes]
    if not all(map(pd.api.types.is_scalar, listed)):
        raise BDLError(
            "`missing` is a list of codes, such as [-9, 99], or maps columns to such lists, "
            f"but holds {codes!r:.80}."
        )
    return {_key(text): text for text in map(label, listed) if text}


def _key(text: str) -> Hashable:
    """-9 is the same code as -9.0, and Refused as refused."""
    amount = number(text)
    return folded(text) if amount is None else amount


def _cells(count: int) -> str:
    return "1 cell" if count == 1 else f"{count:,} cells"
