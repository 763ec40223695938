"""Writing a new table as CSV, TSV or xlsx, by its file's extension."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from bdl_pymc.errors import BDLError
from bdl_pymc.io.files import write_text
from bdl_pymc.io.tables.spreadsheet_text import DELIMITERS, joined
from bdl_pymc.network.labels import label


def check_table_name(path: Path, what: str) -> None:
    if path.suffix.lower() not in (".xlsx", *DELIMITERS):
        raise BDLError(f"Cannot write {path}: a {what}'s name ends in .csv, .tsv or .xlsx.")


def write_table(path: Path, rows: Sequence[Iterable[object]], title: str) -> None:
    """Text is written as it is given, so the caller must make it safe for a CSV file."""
    if path.suffix.lower() == ".xlsx":
        from bdl_pymc.io.tables.workbooks import write_rows  # loads openpyxl

        write_rows(path, rows, title)
        return
    lines = ([cell if isinstance(cell, str) else label(cell) for cell in row] for row in rows)
    text = "".join(joined(line, DELIMITERS[path.suffix.lower()]) for line in lines)
    # Without a byte-order mark, Excel misreads anything but ASCII.
    write_text(path, text if text.isascii() else "\ufeff" + text)
