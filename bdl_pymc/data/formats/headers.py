"""From a grid of text to a `Table`: its header, any title above that, and its empty rows."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from bdl_pymc.data.labels import column_key, label
from bdl_pymc.data.table import Table, counted
from bdl_pymc.errors import listing

HEAD_ROWS = 200
ROW_NAMES = "row.names"
_QUALTRICS = {"ResponseId": "Response ID", "StartDate": "Start Date", "V1": "ResponseID"}

type Rows = Sequence[Sequence[str]]


def filled(row: Sequence[str]) -> int:
    return sum(1 for cell in row if label(cell))


def find_header(rows: Rows, wanted: Collection[str]) -> tuple[int, int]:
    """Return the header's position, and how many of the wanted names it holds."""
    keys = set(map(column_key, wanted))
    matches = [len(keys.intersection(map(column_key, row))) for row in rows[:50]] if keys else []
    if best := max(matches, default=0):
        tied = [position for position, count in enumerate(matches) if count == best]
        # A title can be the name of a variable.
        return next((at for at in tied if filled(rows[at]) > 1), tied[0]), best
    if remarks := _remarks(rows):
        return remarks, 0
    sizes = [filled(row) for row in rows]
    widest = max(sizes, default=0)
    for position, (row, size) in enumerate(zip(rows, sizes, strict=True)):
        lacks_one_cell = len(row) == widest and size == widest - 1
        after_row_names = lacks_one_cell and size > 0 and not label(row[0])
        set_apart = sizes[position + 1 : position + 2] == [0]
        if size == widest or after_row_names or (2 * size > widest and not set_apart):
            return position, 0
    return 0, 0


def _remarks(rows: Rows) -> int:
    """Count the first lines that begin with #. Only one such line may itself be the header."""
    count = next((at for at, row in enumerate(rows) if not row or not row[0].startswith("#")), 0)
    # Below a header, the cases may be numbered #1, #2 and so on.
    are_remarks = count > 1 and not rows[1][0].lstrip("#").isdecimal()
    return count if are_remarks and filled(rows[count]) == max(map(filled, rows)) else 0


def column_names(header: Sequence[str], width: int) -> list[str]:
    """Return the header's cells, with a stand-in for each that is blank."""
    cells = [*header, *[""] * (width - len(header))]
    stand_ins = [ROW_NAMES, *(f"column {number}" for number in range(2, len(cells) + 1))]
    return [cell if label(cell) else stand_ins[position] for position, cell in enumerate(cells)]


def tidy(grid: Table, above: Rows, headings: Sequence[str], every_column: bool) -> Table:
    """Name the columns, and leave out the rows and unnamed columns that hold nothing."""
    frame, notes = grid.frame, list(grid.notes)
    if title := [" ".join(row).strip()[:60] for row in above if filled(row)]:
        notes.append(f"Skipped the title above the header: {listing(map(repr, title), 3)}.")
    empty_rows = np.arange(len(frame))
    for position in frame:
        empty_rows = empty_rows[_is_blank(frame[position].iloc[empty_rows])]
    keep = [
        position
        for position in range(frame.shape[1])
        if every_column
        or filled(headings[position : position + 1])
        or not _is_blank(frame[position]).all()
    ]
    frame = frame.set_axis(column_names(headings, frame.shape[1]), axis=1).iloc[:, keep]
    if len(empty_rows):
        frame = frame.drop(index=empty_rows)
        notes.append(f"Skipped {counted(len(empty_rows), 'empty row')}.")
    if extra := _extra_headings(frame):
        frame = frame.iloc[extra:]
        notes.append(f"Skipped {counted(extra, 'more heading row')} below the header.")
    return replace(grid, frame=frame, notes=notes, unnamed=frozenset(frame.columns) - set(headings))


def _extra_headings(frame: pd.DataFrame) -> int:
    """Below its header, Qualtrics writes the wording of each question, and then a row of tags."""
    head = [list(map(label, row)) for row in frame.head(2).to_numpy(dtype=object)]
    for count, row in reversed(list(enumerate(head, 1))):
        for name, cell in zip(frame.columns, row, strict=True):
            if _QUALTRICS.get(name) == cell or cell.replace("'", '"').startswith('{"ImportId"'):
                return count
    return 0


def _is_blank(column: pd.Series) -> np.ndarray:
    if isinstance(column.dtype, pd.CategoricalDtype):
        blank = [not label(value) for value in column.cat.categories.tolist()]
        return np.array([*blank, True])[column.array.codes]
    return (column.str.strip() == "").to_numpy(dtype=bool)
