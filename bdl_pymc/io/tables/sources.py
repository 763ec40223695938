"""Any table of text, from a file or a frame."""

from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from bdl_pymc.errors import listing
from bdl_pymc.io.files import DEFAULT_ENCODING, PathLike, as_path, error_at
from bdl_pymc.io.tables.delimited import Delimited
from bdl_pymc.io.tables.headers import column_names, filled
from bdl_pymc.network.labels import label
from bdl_pymc.network.table import Table

if TYPE_CHECKING:
    from bdl_pymc.io.tables.workbooks import Sheet

type TableSource = PathLike | pd.DataFrame

WORKBOOKS = (".xlsx", ".xlsm")
_OTHER_KINDS = (
    ".xls",
    ".ods",
    ".numbers",
    ".parquet",
    ".sav",
    ".dta",
    ".rds",
    ".gz",
    ".zip",
    ".nc",
)


def open_table(
    path: Path, wanted: Collection[str], encoding: str, sheet: str | None
) -> "Delimited | Sheet":
    suffix = path.suffix.lower()
    if suffix in _OTHER_KINDS:
        raise error_at(path, None, f"A {suffix} file is not read as a table. Use CSV, TSV or xlsx.")
    if suffix in WORKBOOKS:
        from bdl_pymc.io.tables.workbooks import Sheet  # loads openpyxl

        return Sheet.read(path, wanted, sheet)
    return Delimited.read(path, wanted, encoding)


def read_table(
    source: TableSource,
    wanted: Collection[str],
    encoding: str = DEFAULT_ENCODING,
    sheet: str | None = None,
) -> Table:
    """Read a table whose header is the row that holds most of the `wanted` names."""
    if isinstance(source, pd.DataFrame):
        return Table(source)
    return tidy(open_table(as_path(source), wanted, encoding, sheet))


def tidy(file: "Delimited | Sheet", *, every_column: bool = False) -> Table:
    """Name the columns, and leave out the rows and unnamed columns that hold nothing."""
    frame, headings, notes = file.frame(), file.headings, file.irregularities()
    if title := [" ".join(row).strip()[:60] for row in file.title if filled(row)]:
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
        notes.append(f"Skipped {len(empty_rows):,} empty row{'s' * (len(empty_rows) > 1)}.")
    return Table(frame, str(file.path), file.place, notes, frozenset(frame.columns) - set(headings))


def _is_blank(column: pd.Series) -> np.ndarray:
    if isinstance(column.dtype, pd.CategoricalDtype):
        blank = [not label(value) for value in column.cat.categories.tolist()]
        return np.array([*blank, True])[column.array.codes]
    return (column.str.strip() == "").to_numpy(dtype=bool)
