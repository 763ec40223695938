"""Reading a sheet of an Excel workbook, and writing a new workbook."""

import datetime
import io
import posixpath
import re
import warnings
import zipfile
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import openpyxl
import pandas as pd
from defusedxml.ElementTree import fromstring
from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE
from openpyxl.utils import get_column_letter, range_boundaries

from bdl_pymc.data.formats.headers import HEAD_ROWS, find_header, refuse_unclear_header, tidy
from bdl_pymc.data.formats.remarks import filled
from bdl_pymc.data.labels import column_key, find_state, label
from bdl_pymc.data.table import Table
from bdl_pymc.errors import BDLError, TooLargeError, listing, suggest
from bdl_pymc.files import error_at, read_bytes

MAX_UNPACKED_BYTES = 500_000_000
MAX_SHEET_CELLS = 20_000_000
MAX_SHEET_ROWS = 1_048_576

# openpyxl's streaming reader shows both of these as plain empty cells.
_MERGED = re.compile(rb'<(?:\w+:)?mergeCell ref="([A-Z]+\d+:[A-Z]+\d+)"')
_UNCOMPUTED = re.compile(
    rb'<c r="([A-Z]+\d+)"(?![^<>]*t="str")[^<>]*><f[^<>]*(?:/>|>[^<]*</f>)(?:<v ?/>|<v></v>)?</c>'
)
_UNCOMPUTED_ARRAY = re.compile(
    rb'<c (?![^<>]*t="str")[^<>]*><f t="array" ref="([A-Z0-9:]+)"[^<>]*>[^<]*</f>(?:<v ?/>|<v></v>)'
)
# XlsxWriter stores 0 for each formula, and asks the spreadsheet to compute them on loading.
_RECALCULATE = re.compile(rb'fullCalcOnLoad="(?:1|true)"')
_PLACEHOLDER = re.compile(
    rb'<c r="([A-Z]+\d+)"[^<>]*><f[^<>]*(?:/>|>[^<]*</f>)(?:<v>0</v>|<v ?/>|<v></v>)</c>'
)


@dataclass(frozen=True)
class Sheet:
    """One sheet's cells as text, split at its header."""

    path: Path
    name: str
    title: list[list[str]]
    headings: list[str]
    body: list[list[str]]

    @classmethod
    def read(cls, path: Path, wanted: Collection[str], name: str | None) -> "Sheet":
        with opened(path, read_only=True, data_only=True) as book:
            sheet = _choose(book, path, wanted, name)
            rows = list(_rows(sheet, path))
            with zipfile.ZipFile(path) as archive:
                markup = archive.read(sheet_parts(archive)[sheet.title])
                is_stale = awaits_calculation(archive)
        refuse_unclear_header(rows[:HEAD_ROWS], wanted, path)
        at, _ = find_header(rows[:HEAD_ROWS], wanted)
        if not any(map(filled, rows[at : at + 1])):
            raise error_at(path, None, f"The sheet {sheet.title!r} has no header row near its top.")
        found = cls(path, sheet.title, rows[:at], rows[at], rows[at + 1 :])
        found._refuse_hidden_values(markup, wanted, is_stale)
        return found

    @property
    def header_row(self) -> int:
        return len(self.title) + 1

    def table(self, *, every_column: bool = False) -> Table:
        numbers = np.arange(len(self.body)) + self.header_row + 1
        table = Table(self.frame, str(self.path), numbers, f"sheet {self.name!r}, row")
        return tidy(table, self.title, self.headings, every_column)

    @property
    def frame(self) -> pd.DataFrame:
        width = max(len(self.headings), *map(len, self.body), 0)
        _check_size(self.path, width * len(self.body))
        padded = [row + [""] * (width - len(row)) for row in self.body]
        return pd.DataFrame(padded, columns=range(width), dtype=object)

    def _refuse_hidden_values(self, markup: bytes, wanted: Collection[str], is_stale: bool) -> None:
        keys = set(map(column_key, wanted))
        used = [i + 1 for i, h in enumerate(self.headings) if not keys or column_key(h) in keys]
        unsaved = (
            "The formula in {} has no saved value. Open the workbook in a spreadsheet and save it."
        )
        faults = [
            (_MERGED, "The cells {} are merged. Unmerge them, and give each its value."),
            (_UNCOMPUTED, unsaved),
            (_UNCOMPUTED_ARRAY, unsaved),
        ]
        if is_stale:
            advice = "Open the workbook in a spreadsheet, recalculate it and save it."
            faults.append((_PLACEHOLDER, f"The formula in {{}} was never computed. {advice}"))
        for pattern, message in faults:
            for cells in map(bytes.decode, pattern.findall(markup)):
                left, top, right, _ = range_boundaries(cells)
                if top > self.header_row and any(left <= column <= right for column in used):
                    raise BDLError(f"{self.path}, sheet {self.name!r}: {message.format(cells)}")


@contextmanager
def opened(path: Path, **options: bool) -> Iterator[Any]:
    """Open a workbook, within the size limit. A fault in reading it becomes a refusal."""
    content = io.BytesIO(read_bytes(path, MAX_UNPACKED_BYTES))
    try:
        with zipfile.ZipFile(content) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
                limit = MAX_UNPACKED_BYTES // 10**6
                raise TooLargeError(f"{path} unpacks to more than the limit of {limit:,} MB.")
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="openpyxl")  # about styles and extensions
            yield openpyxl.load_workbook(content, **options)
    except BDLError:
        raise
    except Exception as error:  # openpyxl passes on whatever zipfile, zlib or its parser raises
        message = f"This is no xlsx workbook, or is damaged or has a password ({error})."
        raise error_at(path, None, message) from None


def sheet_parts(archive: zipfile.ZipFile) -> dict[str, str]:
    """Map the title of each sheet to the name of its XML file in the workbook's archive."""
    folder, book = posixpath.split(_book_part(archive))
    links = fromstring(archive.read(posixpath.join(folder, "_rels", f"{book}.rels")))
    targets = {link.get("Id"): posixpath.join(folder, link.get("Target")) for link in links}
    return {
        sheet.get("name"): posixpath.normpath(targets[link]).lstrip("/")
        for sheet in fromstring(archive.read(_book_part(archive))).iterfind("{*}sheets/{*}sheet")
        for attribute, link in sheet.items()
        if attribute.endswith("}id")
    }


def awaits_calculation(archive: zipfile.ZipFile) -> bool:
    """Say whether a saved 0 may be a placeholder. openpyxl says so wherever a file is silent."""
    return bool(_RECALCULATE.search(archive.read(_book_part(archive))))


def _book_part(archive: zipfile.ZipFile) -> str:
    return next(name for name in archive.namelist() if re.search(r"workbook\d*\.xml$", name))


def _choose(book: Any, path: Path, wanted: Collection[str], name: str | None) -> Any:
    sheets = {sheet.title: sheet for sheet in book.worksheets}
    if name is not None:
        position = find_state(name, list(sheets))
        if position is None:
            raise error_at(path, None, f"There is no sheet {name!r}. {suggest(name, sheets)}")
        return book.worksheets[position]
    matches = {}
    for title, sheet in sheets.items():
        head = list(_rows(sheet, path, HEAD_ROWS))
        if any(map(filled, head)):
            matches[title] = find_header(head, wanted)[1]
    # A code book names one variable a row; any sheet with a row of them may hold cases.
    least = min(2, max(matches.values(), default=0))
    likely = [title for title, count in matches.items() if count >= least]
    if len(likely) > 1:
        message = (
            f"Any of the sheets {listing(map(repr, likely))} could be meant. Name one (--sheet)."
        )
        raise error_at(path, None, message)
    if not likely:
        raise error_at(path, None, "This workbook is empty.")
    return sheets[likely[0]]


def _rows(sheet: Any, path: Path, most: int = MAX_SHEET_ROWS) -> Iterator[list[str]]:
    sheet.reset_dimensions()  # the stated size can be wrong either way
    cells = 0
    for number, values in enumerate(sheet.iter_rows(values_only=True)):
        if number == most:
            return
        cells += len(values)
        _check_size(path, cells)
        row = [_text(value) for value in values]
        while row and not row[-1]:
            row.pop()
        yield row


def _check_size(path: Path, cells: int) -> None:
    if cells > MAX_SHEET_CELLS:
        raise TooLargeError(f"{path} has more than {MAX_SHEET_CELLS:,} cells in a sheet. Use CSV.")


def _text(value: object) -> str:
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    return value if isinstance(value, str) else label(value)


def put(sheet: Any, row: int, column: int, value: object) -> None:
    """Set a cell. Text stays text, whatever it looks like and even after it is edited."""
    if isinstance(value, str) and ILLEGAL_CHARACTERS_RE.search(value):
        raise BDLError(f"A workbook cannot hold the control character in {value!r}. Use CSV.")
    cell = sheet.cell(row, column)
    cell.value = None if value == "" else value
    if isinstance(value, str):
        cell.data_type = "s" if value else "n"
        cell.number_format = "@"


def write_rows(path: Path, rows: Sequence[Iterable[object]], title: str) -> None:
    if len(rows) > MAX_SHEET_ROWS:
        raise TooLargeError(f"A sheet holds at most {MAX_SHEET_ROWS:,} rows. Use CSV.")
    book = openpyxl.Workbook()
    sheet = book.active
    sheet.title = title
    widths: dict[int, int] = {}
    for row, values in enumerate(rows, 1):
        for column, value in enumerate(values, 1):
            put(sheet, row, column, value)
            widths[column] = max(widths.get(column, 10), min(len(str(value)), 40))
    for column, width in widths.items():
        sheet.column_dimensions[get_column_letter(column)].width = width + 2
    book.save(path)
