"""What a covariate's cells said, where the number or the level that they became does not show it.

Among numbers, `<1` becomes just under 1 and a word becomes a gap. A value label hides its code,
which may be -9. That will do for a predictor, but not for a column that a later question is about.

A frame from `read_cases` keeps each row's notes in one column, as {"lead": ["<1", 0.99...]}.
A trace keeps only their counts.
"""

import json
import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from bdl_pymc.data.cells import lacks_value
from bdl_pymc.data.covariates import is_factor
from bdl_pymc.data.labels import label
from bdl_pymc.data.parsing import ParsedColumn
from bdl_pymc.data.settling import doubts_about_codes, value_counts
from bdl_pymc.data.table import OWN_TYPED_COLUMN, Table

type Read = float | str | None  # a number, a level or a gap
type Notes = dict[int, dict[str, tuple[str, Read]]]  # by the case's position, and then by column


class Typed(NamedTuple):
    """Some cells of a covariate that were typed alike."""

    column: str
    text: str  # a range, a word, or the code behind a level
    read: Read
    cells: int


def notes_on(table: Table, covariates: pd.DataFrame | None, rows: np.ndarray) -> Notes:
    """Note the cells that lost something as covariates. `rows` (N,) has each case's row."""
    if covariates is None:
        return {}
    notes: Notes = defaultdict(dict)
    for case, name, text, read in _carried(table, rows):
        # The user may have corrected the frame's cell since.
        if name in covariates and _is_same(read, _plain(covariates[name].iat[case])):
            notes[case][name] = text, read
    for name, position in table.find(covariates).items():
        if table.column(position).dtype.kind in "iufbM":
            continue
        parsed = ParsedColumn(table.column(position))
        if is_factor(covariates[name]):
            texts = _hidden_codes(table, position, parsed)
        else:
            texts = _ranges_and_words(parsed)
        codes, cells = parsed.codes[rows], covariates[name].to_numpy()
        for case in np.flatnonzero(np.isin(codes, list(texts))).tolist():
            notes[case][name] = texts[codes[case]], _plain(cells[case])
    return dict(notes)


def tallied(notes: Notes) -> tuple[Typed, ...]:
    counts = Counter((name, *note) for row in notes.values() for name, note in row.items())
    return tuple(Typed(*note, count) for note, count in counts.items())


def notes_column(notes: Notes, size: int) -> list[str]:
    return [json.dumps(notes[case]) if case in notes else "" for case in range(size)]


def as_typed(covariate: pd.Series, typed: tuple[Typed, ...]) -> tuple[Counter[str], dict[str, str]]:
    """Count a covariate's values as they were typed, and give the codes behind its levels."""
    counts = value_counts(covariate)
    noted = [each for each in typed if each.column == covariate.name]
    if is_factor(covariate):
        return counts, {label(each.read): each.text for each in noted}
    for each in noted:
        counts[label(each.read)] -= each.cells
        counts[each.text] += each.cells
    return +counts, {}


def _ranges_and_words(parsed: ParsedColumn) -> dict[int, str]:
    """Give them by their positions among the values. A date loses nothing that is asked about."""
    is_plain = np.isfinite(pd.to_numeric(parsed.texts, errors="coerce"))
    if all(lacks_value(parsed.values[code]) for code in np.flatnonzero(~is_plain)):
        return {}  # the usual case, which need not be parsed again
    others = np.flatnonzero(~parsed.is_number & ~parsed.is_date).tolist()
    return {
        code: label(parsed.bare[code]) if parsed.is_range[code] else parsed.texts[code]
        for code in others
        if not lacks_value(parsed.values[code])
    }


def _hidden_codes(table: Table, position: int, parsed: ParsedColumn) -> dict[int, str]:
    """Give the codes behind a column's labels, if any of them may stand for no value."""
    behind = table.value_codes.get(table.names[position])
    if not behind or not doubts_about_codes(value_counts(table.column(position)), behind):
        return {}
    return {code: behind[text] for code, text in enumerate(parsed.texts) if text in behind}


def _carried(table: Table, rows: np.ndarray) -> Iterator[tuple[int, str, str, Read]]:
    """Yield the notes that `read_cases` has left in a frame."""
    position = table.find([OWN_TYPED_COLUMN]).get(OWN_TYPED_COLUMN)
    if position is None:
        return
    for case, cell in enumerate(map(label, table.column(position).to_numpy()[rows])):
        try:
            notes = [
                (name, str(text), read) for name, (text, read) in json.loads(cell or "{}").items()
            ]
        except (AttributeError, TypeError, ValueError):
            message = "This is not as `read_cases` wrote it. Read the original table again."
            raise table.error(message, rows[case], position) from None
        for note in notes:
            yield case, *note


def _plain(cell: str | float) -> Read:
    if isinstance(cell, str):
        return cell
    return None if pd.isna(cell) else float(cell)


def _is_same(noted: Read, cell: Read) -> bool:
    if isinstance(noted, float) and isinstance(cell, float):
        return math.isclose(noted, cell)  # a round trip through CSV may move the last digit
    return noted == cell
