"""Worklists: the cells to buy, with an empty column for their results."""

import csv
import io
import re
from collections.abc import Iterable

import pandas as pd

from bdl_pymc.errors import BDLError
from bdl_pymc.io.files import PathLike, as_path, write_text
from bdl_pymc.network.labels import label

COLUMNS = ("case", "variable", "cost", "result")
_DELIMITERS = {".csv": ",", ".tsv": "\t"}

_PLAIN_INTEGER = re.compile(r"0|-?[1-9]\d{0,14}")
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
# What a spreadsheet would take for a formula, a number, a date or a truth value.
_RETYPED = re.compile(
    rf"[=+\-@'].*|[$(.]?\d[\d\s.,:/%e+\-)]*|(\d+[\s/-]?)?{_MONTH}[\s/-]?\d+|\d+[\s/-]?{_MONTH}"
    r"|true|false",
    re.IGNORECASE | re.DOTALL,
)


def write_worklist(plan: pd.DataFrame, path: PathLike) -> None:
    """Write a plan's case, variable and cost, and an empty result column, as CSV, TSV or xlsx."""
    path = as_path(path)
    if not isinstance(plan, pd.DataFrame) or not set(COLUMNS[:3]) <= set(plan.columns):
        raise BDLError("A worklist is written from a plan: a frame with case, variable and cost.")
    cells = zip(map(label, plan["case"]), plan["variable"], map(float, plan["cost"]), strict=True)
    suffix = path.suffix.lower()
    if suffix == ".xlsx":
        from bdl_pymc.io.workbooks import write_rows  # loads openpyxl

        rows = [(typed(case), variable, cost, "") for case, variable, cost in cells]
        write_rows(path, [COLUMNS, *rows], "worklist")
    elif suffix in _DELIMITERS:
        lines = [(shielded(case), shielded(name), label(cost), "") for case, name, cost in cells]
        text = "".join(joined(line, _DELIMITERS[suffix]) for line in [COLUMNS, *lines])
        # Without a byte-order mark, Excel misreads anything but ASCII.
        write_text(path, text if text.isascii() else "\ufeff" + text)
    else:
        raise BDLError(f"Cannot write {path}: a worklist's name ends in .csv, .tsv or .xlsx.")


def typed(text: str) -> int | str:
    """A workbook's cell: a number only if that spells the same."""
    return int(text) if _PLAIN_INTEGER.fullmatch(text) else text


def shielded(text: str) -> str:
    """A CSV cell, behind an apostrophe if a spreadsheet would not leave it as it is."""
    return "'" + text if _RETYPED.fullmatch(text) and not _PLAIN_INTEGER.fullmatch(text) else text


def joined(cells: Iterable[str], delimiter: str, ending: str = "\n") -> str:
    line = io.StringIO()
    csv.writer(line, delimiter=delimiter, lineterminator="\r\n").writerow(cells)
    return line.getvalue().removesuffix("\r\n") + ending
