"""CSV and TSV files."""

import csv
import io
import itertools
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from bdl_pymc.errors import BDLError
from bdl_pymc.io.files import decode, error_at, read_bytes
from bdl_pymc.io.headers import HEAD_ROWS, filled, find_header
from bdl_pymc.network.labels import label

MAX_BYTES = 1_000_000_000
DELIMITERS = (",", ";", "\t", "|", " ")


@dataclass(frozen=True)
class Record:
    cells: list[str]
    line: int  # the first of its lines
    text: str  # as typed, with its line ending
    blank: bool  # no delimiter either, so that pandas gives it no number


def records(text: str, delimiter: str) -> Iterator[Record]:
    taken: list[str] = []

    def lines() -> Iterator[str]:
        for line in io.StringIO(text, newline=""):
            taken.append(line)
            yield line

    line = 1
    for cells in csv.reader(lines(), delimiter=delimiter, skipinitialspace=True):
        typed = "".join(taken)
        yield Record(
            cells, line, typed, not typed.strip(" \t\r\n".replace(delimiter.strip(" "), ""))
        )
        line += len(taken)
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
        text, readings = text[len(mark) :], []
        for delimiter in DELIMITERS:
            try:
                head = list(itertools.islice(records(text[:2_000_000], delimiter), HEAD_ROWS))
            except csv.Error:
                continue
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
        start = sum(len(record.text) for record in head[: at + 1])
        sample = [record.cells for record in head[at + 1 :] if filled(record.cells)]
        return cls(path, delimiter, mark, head[:at], head[at], text[start:], sample)

    @property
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
        return [""] * self.has_row_names + self.header.cells

    @property
    def title(self) -> list[list[str]]:
        return [record.cells for record in self.above]

    def rows(self) -> Iterator[tuple[int, Record]]:
        """The rows of the body with their line numbers. Slow: for messages and for editing."""
        offset = self.header.line + len(io.StringIO(self.header.text, newline="").readlines()) - 1
        line = offset + 1
        try:
            for record in records(self.body, self.delimiter):
                line = offset + record.line
                yield line, record
        except csv.Error:
            message = "A cell near here is too long. Is a quotation mark left open?"
            raise error_at(self.path, line, message) from None

    def place(self, position: int) -> str:
        lines = (line for line, record in self.rows() if not record.blank)
        return f"line {next(itertools.islice(lines, position, None), '?')}"

    def frame(self) -> pd.DataFrame:
        """Every cell as text, under column numbers, with rows numbered as pandas would."""
        width = max(len(self.headings), *map(len, self.sample), 0)
        kinds: dict[int, object] = {}
        for column in range(width):
            values = {row[column] for row in self.sample if column < len(row)}
            # Categories are the fastest way in, unless nearly every value differs.
            kinds[column] = object if 2 * len(values) > HEAD_ROWS else "category"
        # A first row of full width keeps pandas from taking a longer one's first cell as an index.
        padding = self.delimiter.join(['""'] * width) + "\n"
        body = self.body.replace("\r\n", "\n").replace("\r", "\n")
        try:
            frame = pd.read_csv(
                io.BytesIO((padding + body).encode(errors="replace")),
                sep=self.delimiter,
                header=None,
                dtype=kinds,
                na_filter=False,
                skipinitialspace=True,
            )
        except pd.errors.ParserError:
            raise self._fault(width) from None
        return frame.iloc[1:].reset_index(drop=True)

    def _fault(self, width: int) -> BDLError:
        line = self.header.line
        for line, record in self.rows():
            if len(record.cells) > width:
                return error_at(
                    self.path,
                    line,
                    f"This row has {len(record.cells)} cells, but the header has "
                    f"{len(self.header.cells)}. Quote a value that holds {self.delimiter!r}.",
                )
        return error_at(self.path, line, "A quotation mark opens here and never closes.")
