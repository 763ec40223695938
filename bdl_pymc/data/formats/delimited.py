"""CSV and TSV files. The first lines show the delimiter and the header; pandas reads the rest."""

import csv
import io
import itertools
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from bdl_pymc.data.formats.headers import HEAD_ROWS, find_header, refuse_unclear_header, tidy
from bdl_pymc.data.formats.remarks import filled
from bdl_pymc.data.labels import label
from bdl_pymc.data.table import MAX_CELLS, Table
from bdl_pymc.errors import TooLargeError, listing
from bdl_pymc.files import decode, error_at, read_bytes

MAX_BYTES = 1_000_000_000
MAX_COLUMNS = 20_000
HEAD_CHARACTERS = 2_000_000
DELIMITERS = (",", ";", "\t", "|", " ")
_FILLER = "_"


@dataclass(frozen=True)
class Record:
    cells: list[str]
    text: str  # as typed, with its line ending
    blank: bool  # no delimiter either, so that pandas gives it no number


def records(text: str, delimiter: str) -> Iterator[Record]:
    taken: list[str] = []

    def lines() -> Iterator[str]:
        for line in io.StringIO(text, newline=""):
            taken.append(line)
            yield line

    for cells in csv.reader(lines(), delimiter=delimiter, skipinitialspace=True):
        typed = "".join(taken)
        yield Record(cells, typed, not typed.strip(" \t\r\n".replace(delimiter.strip(" "), "")))
        taken.clear()


@dataclass(frozen=True)
class Delimited:
    """A file's text, split at its header."""

    path: Path
    delimiter: str
    mark: str  # the byte-order mark, or ""
    above: list[Record]
    header: Record
    body: str
    sample: list[list[str]]  # the first rows of the body

    @classmethod
    def read(cls, path: Path, wanted: Collection[str], encoding: str) -> "Delimited":
        text = decode(read_bytes(path, MAX_BYTES), encoding, path)
        mark = text[:1] if text.startswith("\ufeff") else ""
        readings = []
        for delimiter in DELIMITERS:
            try:
                lines = records(text[len(mark) : HEAD_CHARACTERS], delimiter)
                head = list(itertools.islice(lines, HEAD_ROWS))
            except csv.Error:
                continue
            if len(head) < HEAD_ROWS and len(text) > HEAD_CHARACTERS:
                head.pop()  # it was cut short
            rows = [record.cells for record in head]
            if not any(map(filled, rows)):
                continue
            at, matches = find_header(rows, wanted)
            width = len(rows[at])
            regular = sum(len(row) - width in (0, 1) for row in rows[at:]) if width > 1 else 0
            # Spaces are in much ordinary text: they delimit only R's fully quoted headers.
            if delimiter != " " or '" "' in head[at].text:
                readings.append(((matches, regular, width), delimiter, head, at))
        if not readings:
            raise error_at(path, None, "This is empty, or is no table with a header row.")
        _, delimiter, head, at = max(readings, key=lambda reading: reading[0])
        refuse_unclear_header([record.cells for record in head], wanted, path)
        body = text[len(mark) + sum(len(record.text) for record in head[: at + 1]) :]
        sample = [record.cells for record in head[at + 1 :] if filled(record.cells)]
        return cls(path, delimiter, mark, head[:at], head[at], body, sample)

    @cached_property
    def has_row_names(self) -> bool:
        """R's write.table starts each row with a name that has no heading."""
        rows, width = self.sample, len(self.header.cells)
        return (
            all(len(row) == width + 1 for row in rows)
            and any(label(row[-1]) for row in rows)
            and len({row[0] for row in rows}) == len(rows)
        )

    @property
    def headings(self) -> list[str]:
        if self.has_row_names:
            return ["", *self.header.cells]
        return list(self.header.cells)

    @property
    def title(self) -> list[list[str]]:
        return [record.cells for record in self.above]

    def text(self, most: int | None = None) -> str:
        """Return the file as typed, with at most this many characters of its body."""
        return "".join(record.text for record in (*self.above, self.header)) + self.body[:most]

    def rows(self) -> Iterator[tuple[int, Record]]:
        """Yield the rows of the body, numbered as a spreadsheet would.

        Slow, so only where needed.
        """
        number = len(self.above) + 1
        try:
            for record in records(self.body, self.delimiter):
                number += 1
                yield number, record
        except csv.Error:
            message = "A cell near here is too long. Is a quotation mark left open?"
            raise error_at(self.path, number + 1, message) from None

    def table(self, *, every_column: bool = False) -> Table:
        frame, lines = self.frame, self._lines
        if lines == len(frame) and self.body.count(self.delimiter) == lines * (frame.shape[1] - 1):
            numbers, notes = np.arange(lines) + len(self.above) + 2, list[str]()
        else:
            numbers, notes = self._uneven_rows()
            self._refuse_footnote(numbers)
        table = Table(frame, str(self.path), numbers, "line", notes)
        return tidy(table, self.title, self.headings, every_column)

    @cached_property
    def _lines(self) -> int:
        """Count the lines of the body, without any blank ones at its end."""
        return self.body.rstrip("\r\n").count("\n") + 1

    @cached_property
    def frame(self) -> pd.DataFrame:
        """Every cell as text, under column numbers."""
        width = max(len(self.headings), *map(len, self.sample), 0)
        if width > MAX_COLUMNS or width * self._lines > MAX_CELLS:
            raise TooLargeError(
                f"{self.path} has more than {MAX_COLUMNS:,} columns or {MAX_CELLS:,} cells."
            )
        # Categories are the fastest way in, unless nearly every value differs.
        seen = [{row[at] for row in self.sample if at < len(row)} for at in range(width)]
        kinds = {at: str if 2 * len(seen[at]) > HEAD_ROWS else "category" for at in range(width)}
        # A first row of text fixes the width, and stops pandas from reading 007 as a number.
        content = f"{self.delimiter.join(_FILLER * width)}\n{self.body}".encode(errors="replace")
        if b"\r" in content:
            content = content.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        try:
            frame = pd.read_csv(
                io.BytesIO(content),
                sep=self.delimiter,
                header=None,
                dtype=kinds,
                na_filter=False,
                skipinitialspace=True,
            ).iloc[1:]
        except pd.errors.ParserError:
            numbers, _ = self._uneven_rows(width)
            raise error_at(
                self.path, numbers[-1], "A quotation mark opens here and never closes."
            ) from None
        if any(filled(frame[at].unique()) for at in range(len(self.headings), width)):
            self._uneven_rows()
        for at, cells in frame.select_dtypes("category").items():
            if not (cells == _FILLER).any():
                frame[at] = cells.cat.remove_categories(_FILLER)
        return frame.reset_index(drop=True)

    def _refuse_footnote(self, numbers: np.ndarray) -> None:
        """Refuse a last line that has no delimiter, and whose text is in no other row."""
        last = self.body.rstrip().rpartition("\n")[2].strip()
        if len(self.headings) > 1 and len(self.frame) and self.delimiter not in last:
            first_cells = self.frame[0].astype(str).str.strip()
            if first_cells.iloc[-1] == last.strip('"') and not first_cells.duplicated().iloc[-1]:
                message = f"{last[:40]!r} looks like a footnote. Delete it, or complete its row."
                raise error_at(self.path, numbers[-1], message)

    def _uneven_rows(self, most_cells: int = MAX_COLUMNS) -> tuple[np.ndarray, list[str]]:
        """Number the rows where they are not one to a line, note odd ones, and refuse long ones."""
        numbers, short, joined, width = [], [], [], len(self.headings)
        for number, record in self.rows():
            if len(record.cells) > most_cells or filled(record.cells[width:]):
                raise error_at(
                    self.path,
                    number,
                    f"This row has {len(record.cells)} cells, but the header has {width}. "
                    f"Head every column, and quote a value that holds {self.delimiter!r}.",
                )
            if not record.blank:
                numbers.append(number)
            if len(record.cells) < width and filled(record.cells):
                short.append(number)
            inner = [part for cell in record.cells for part in cell.splitlines()[1:]]
            if any(part.count(self.delimiter) >= max(width - 1, 1) for part in inner):
                joined.append(number)
        notes = {
            "Rows with fewer cells than the header were read as ending in empty ones": short,
            "A quoted cell seems to hold whole rows. Look for a stray quotation mark": joined,
        }
        found = [f"{note}: line {listing(rows, 5)}." for note, rows in notes.items() if rows]
        return np.array(numbers, dtype=int), found
