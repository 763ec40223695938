"""From a grid of text to a `Table`: its header, any title above that, and its empty rows."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from bdl_pymc.data.formats.remarks import Rows, below_hashes, filled, is_a_case, possible_headers
from bdl_pymc.data.labels import column_key, label
from bdl_pymc.data.table import Table, counted
from bdl_pymc.errors import listing
from bdl_pymc.files import error_at

HEAD_ROWS = 200
ROW_NAMES = "row.names"
_QUALTRICS = {"ResponseId": "Response ID", "StartDate": "Start Date", "V1": "ResponseID"}
_SEARCHED_ROWS = 50  # for the wanted names, below any remarks


def find_header(rows: Rows, wanted: Collection[str]) -> tuple[int, int]:
    """Return the header's position, and how many of the wanted names it holds."""
    keys, first = set(map(column_key, wanted)), below_hashes(rows)
    searched = rows[: first + _SEARCHED_ROWS] if keys else []
    matches = [len(keys.intersection(map(column_key, row))) for row in searched]
    if first and matches and matches[first] and not is_a_case(rows, first):
        matches[:first] = [0] * first  # remarks often repeat the headings below them
    if best := max(matches, default=0):
        tied = [position for position, count in enumerate(matches) if count == best]
        # A title can be the name of a variable.
        return next((at for at in tied if filled(rows[at]) > 1), tied[0]), best
    if possible := possible_headers(rows):
        return possible[0], 0
    return first + _first_wide_row(rows[first:]), 0


def refuse_unclear_header(rows: Rows, wanted: Collection[str], path: Path) -> None:
    """Stop if lines that start with # leave several that could be the header."""
    possible = possible_headers(rows)
    if len(possible) > 1 and not find_header(rows, wanted)[1]:
        starts = [repr(" ".join(rows[place]).strip()[:40]) for place in possible]
        message = (
            f"Any of the lines {listing(starts, 5)} could be the header. Delete those that start "
            "with # and are remarks. If the header itself starts with #, delete that sign."
        )
        raise error_at(path, None, message)


def _first_wide_row(rows: Rows) -> int:
    sizes = [filled(row) for row in rows]
    widest = max(sizes, default=0)
    for position, (row, size) in enumerate(zip(rows, sizes, strict=True)):
        lacks_one_cell = len(row) == widest and size == widest - 1
        after_row_names = lacks_one_cell and size > 0 and not label(row[0])
        set_apart = sizes[position + 1 : position + 2] == [0]
        if size == widest or after_row_names or (2 * size > widest and not set_apart):
            return position
    return 0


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
