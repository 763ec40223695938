"""Where a table has no ids: its rows' numbers, and one digest that shows whether they have moved.

The digest is of whole columns at once, and has only 24 bits, so it says nothing about any one row.
It starts with the columns that have no gap, since recording a result cannot change those, and goes
on to the others while some rows still look alike. A cell is taken in a spelling that survives a
spreadsheet.
"""

import hashlib
import math
import re
import zlib
from collections.abc import Collection, Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd

from bdl_pymc.data.cells import in_full, says_no_value
from bdl_pymc.data.labels import column_key, distinct, folded, is_missing, label, number
from bdl_pymc.data.table import OWN_COLUMNS, OWN_ROW_COLUMN, Roster, Table

EMPTY = 0  # the key of an empty cell, and of nothing else
FIRST_ROW = 2  # of the cases in a spreadsheet that has only a header above them
POSITIONS = "position"  # names a frame's index if that counts a file's rows in any other way
ORDER = re.compile(r"([cg])(-?\d{1,18})\.((?:[0-9a-f]{4})*)\.[0-9a-f]{6}")

_DIGITS = 4  # of a fraction; a spreadsheet saves only those that it shows
_MOST_COLUMNS = 12  # each makes a worklist's check longer
_MANY_CHANGES = 20  # down a column: too many to guess, or for a sort to leave as they were
_FRACTION = re.compile(r"-?[0-9]+\.[0-9]+")
# Stored digests took these for text, and not for numbers, so their keys must stay those of text.
_KEYED_AS_TEXT = re.compile(r",\d{3}$|(?<!\d),|,(?!\d)")
_DATE = re.compile(r"(\d{1,4})[-/.](\d{1,2})[-/.](\d{1,4})([ t]\d\d?:\d\d.*)?")


class Numbering(NamedTuple):
    """How cases are known where the user gave them no ids."""

    rows: np.ndarray | None  # (N,) each one's row in the spreadsheet, if that is known
    order: str  # from `order_of`; "" if `record` has since written the ids into the table


def row_numbers(table: Table, cases: Roster) -> np.ndarray | None:
    """Return the spreadsheet's row for each case.

    A frame has one only while it has the default index.
    """
    index = table.frame.index
    if table.row_numbers is not None:
        return cases.expand(table.row_numbers[index])
    if OWN_ROW_COLUMN in table.names:
        return cases.expand(table.frame[OWN_ROW_COLUMN].to_numpy(dtype=np.int64))
    if index.name != POSITIONS and index.equals(pd.RangeIndex(len(index))):
        return cases.expand(np.arange(len(index)) + FIRST_ROW)
    return None


def row_names(rows: np.ndarray, chosen: Iterable[int]) -> list[str]:
    """Name some cases as a worklist does: "row 7", or "row 7 #2" if that row has a count."""
    member = pd.Series(rows).groupby(rows).cumcount().to_numpy()
    return [
        f"row {rows[at]} #{member[at] + 1}" if member[at] else f"row {rows[at]}" for at in chosen
    ]


def order_of(table: Table, cases: Roster, last_resorts: Collection[int] = ()) -> str:
    """Return the digest, after the last id and the marks of the headings that it covers.

    It starts with c if those columns are complete, and with g if some have gaps. The columns
    that are `last_resorts` are taken only if a sort would not show without them.
    """
    chosen: dict[int, np.ndarray] = {}
    groups = np.zeros(len(cases.ids), dtype=np.int64)  # of the rows that look alike so far

    def add(mark: int, keys: np.ndarray) -> None:
        finer = pd.factorize(groups << 24 | keys)[0]
        if finer.max() > groups.max():
            chosen[mark], groups[:] = keys, finer

    def tells_rows_apart() -> bool:
        return bool(groups.max() + 1 == len(groups))

    def shows_any_sort() -> bool:
        """A sort shows unless like rows stand together, as in a table that is sorted already."""
        return tells_rows_apart() or _changes(groups) - int(groups.max()) >= _MANY_CHANGES

    def is_enough() -> bool:
        return tells_rows_apart() or (len(chosen) >= _MOST_COLUMNS and shows_any_sort())

    with_gaps, reserve = {}, {}
    for mark, position in _marks(table, cases).items():
        if is_enough():
            break
        if _counts_rows(table.column(position)):  # it may be written afresh after a sort
            continue
        keys = cases.expand(_keys_as_read(table.column(position)))
        if position in last_resorts or _changes(keys) < _MANY_CHANGES:
            reserve[mark] = keys
        elif EMPTY in keys:
            with_gaps[mark] = keys
        else:
            add(mark, keys)
    for mark in sorted(with_gaps, key=lambda mark: np.count_nonzero(with_gaps[mark] == EMPTY)):
        if not is_enough():
            add(mark, with_gaps[mark])
    for mark in sorted(reserve, key=lambda mark: EMPTY in reserve[mark]):
        if not shows_any_sort():
            add(mark, reserve[mark])
    kind = "g" if any(EMPTY in keys for keys in chosen.values()) else "c"
    marks = "".join(f"{mark:04x}" for mark in chosen)
    return f"{kind}{cases.ids.max()}.{marks}.{_digest(cases.ids.to_numpy(), chosen.values())}"


def has_gaps(order: str) -> bool:
    """Say whether recording a result may change the digest."""
    return order.startswith("g")


def is_in_order(table: Table, cases: Roster, order: str) -> bool:
    """Say whether the cases up to the digest's last one are still those that it was taken from."""
    last, marks, digest = order[1:].split(".")
    positions = _marks(table, cases)
    wanted = [int(mark, 16) for mark in re.findall("....", marks)]
    if not set(wanted) <= set(positions):
        return False
    ids = pd.to_numeric(cases.ids.to_numpy(), errors="coerce")  # new cases are not numbers
    covered = ids <= int(last)
    columns = [cases.expand(_keys_as_read(table.column(positions[mark]))) for mark in wanted]
    return digest == _digest(ids[covered], [keys[covered] for keys in columns])


def _digest(ids: np.ndarray, columns: Iterable[np.ndarray]) -> str:
    by_id = np.column_stack([ids, *columns])[np.argsort(ids)]
    return hashlib.sha256(by_id.astype("<i8").tobytes()).hexdigest()[:6]


def _marks(table: Table, cases: Roster) -> dict[int, int]:
    """Map a short mark of each heading to its position, for the columns of the user's cells."""
    positions: dict[int, int] = {}
    for position, name in enumerate(table.names):
        if position != cases.count_column and name not in (*OWN_COLUMNS, *table.unnamed):
            positions.setdefault(key_of(column_key(name)) % 16**4, position)
    return positions


def _changes(keys: np.ndarray) -> int:
    return int(np.count_nonzero(np.diff(keys)))


def _counts_rows(column: pd.Series) -> bool:
    head = [label(value) for value in column.iloc[:_MANY_CHANGES]]
    return any(head == [str(first + row) for row in range(len(head))] for first in (0, 1))


def key_of(text: str) -> int:
    return zlib.crc32(text.encode(errors="replace")) % (16**6 - 1) + 1


def _keys_as_read(column: pd.Series) -> np.ndarray:
    """Give keys like `cell_keys`, but alike for a cell as it was typed and as it was read."""
    codes, values = distinct(column)
    return np.array([_cell_key(_as_read(value), _DIGITS) for value in values], np.int64)[codes]


def _as_read(value: object) -> object:
    if is_missing(value) or says_no_value(value):
        return None
    return in_full(value) if isinstance(value, str) else value


def cell_keys(column: pd.Series, digits: int) -> np.ndarray:
    """Return a number for each cell that is the same however a spreadsheet spells it.

    Never store it.
    """
    codes, values = distinct(column)
    return np.array([_cell_key(value, digits) for value in values], dtype=np.int64)[codes]


def _cell_key(value: object, digits: int) -> int:
    # Every cell of a measured column may differ, so plain fractions take a shortcut.
    is_plain = isinstance(value, float) or (isinstance(value, str) and _FRACTION.fullmatch(value))
    if is_plain and math.isfinite(plain := float(str(value))) and not plain.is_integer():
        return key_of(f"{plain:.{digits}g}")
    if is_missing(value):
        return EMPTY
    text = folded(label(value))
    amount = number(text)
    if amount is not None and not _KEYED_AS_TEXT.search(text):
        # A spreadsheet drops leading zeros.
        text = str(int(amount)) if amount == int(amount) else f"{float(amount):.{digits}g}"
    elif date := _DATE.fullmatch(text):
        # It also puts day, month and year in the local order, and may drop the century.
        text = str(sorted(int(part) % 100 for part in date.group(1, 2, 3)))
    return key_of(text)
