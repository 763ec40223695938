"""Writing a new table as CSV, TSV or xlsx, in which users' text stays text in a spreadsheet."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from bdl_pymc.data.labels import label, number
from bdl_pymc.errors import BDLError
from bdl_pymc.files import WouldLose, replacing

DELIMITERS = {".csv": ",", ".tsv": "\t"}

_PLAIN_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,14}")
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
# What a spreadsheet would take for a formula, a number, a date or a truth value.
_RETYPED = re.compile(
    rf"[=+\-@'].*|[$(.]?\d[\d\s.,:/%e+\-)]*|(\d+[\s/-]?)?{_MONTH}[\s/-]?\d+|\d+[\s/-]?{_MONTH}"
    r"|true|false",
    re.IGNORECASE | re.DOTALL,
)


def typed(text: str) -> int | str:
    """Give a text as a workbook's cell, which is a number only if that spells the same."""
    return int(text) if _PLAIN_INTEGER.fullmatch(text) else text


def shielded(text: str) -> str:
    """Put a CSV cell behind an apostrophe if a spreadsheet would not leave it as it is."""
    return "'" + text if _RETYPED.fullmatch(text) and not _PLAIN_INTEGER.fullmatch(text) else text


def unshielded(text: str) -> str:
    return text[1:] if shielded(text[1:]) == text else text


def defused(text: str) -> str:
    """Put a CSV cell behind an apostrophe only if a spreadsheet would run it."""
    is_formula = text[:1] in tuple("=+-@") and text.strip("+-") and number(text) is None
    return "'" + text if is_formula else text


def joined(cells: Iterable[str], delimiter: str, ending: str = "\n") -> str:
    line = io.StringIO()
    csv.writer(line, delimiter=delimiter, lineterminator="\r\n").writerow(cells)
    return line.getvalue().removesuffix("\r\n") + ending


def check_table_name(path: Path, what: str) -> None:
    if path.suffix.lower() not in (".xlsx", *DELIMITERS):
        raise BDLError(f"Cannot write {path}: a {what}'s name ends in .csv, .tsv or .xlsx.")


def write_table(
    path: Path,
    rows: Sequence[Iterable[object]],
    title: str,
    would_lose: WouldLose | None = None,
    overwrite: bool = False,
) -> None:
    """Text is written as it is given, so the caller must make it safe for a CSV file."""
    with replacing(path, would_lose, overwrite) as temporary:
        if path.suffix.lower() == ".xlsx":
            from bdl_pymc.data.formats.workbooks import write_rows  # loads openpyxl

            write_rows(temporary, rows, title)
            return
        lines = ([cell if isinstance(cell, str) else label(cell) for cell in row] for row in rows)
        text = "".join(joined(line, DELIMITERS[path.suffix.lower()]) for line in lines)
        # Without a byte-order mark, Excel misreads anything but ASCII.
        temporary.write_bytes(text.encode("ascii" if text.isascii() else "utf-8-sig"))
