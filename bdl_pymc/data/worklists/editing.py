"""Writing a merge into the user's own file or a copy of it, and changing nothing else.

Whatever cannot be kept whole is not written over: the results go into a new file beside it.
"""

import gzip
import re
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path

from bdl_pymc.data.cells import lacks_value
from bdl_pymc.data.formats.delimited import Delimited, Record
from bdl_pymc.data.formats.sources import WORKBOOKS, TableFile
from bdl_pymc.data.formats.writing import DELIMITERS, defused, joined, typed
from bdl_pymc.data.labels import label, natural_order
from bdl_pymc.data.parsing import measurement
from bdl_pymc.data.study import Study
from bdl_pymc.data.table import Table
from bdl_pymc.data.worklists.merging import Merge
from bdl_pymc.errors import BDLError, listing, warn
from bdl_pymc.files import DEFAULT_ENCODING, extension, is_gzipped, locked, replacing


def write_merge(
    file: TableFile, table: Table, change: Merge, study: Study, output: Path, overwrite: bool
) -> Path:
    """Write the new table, and return where it went."""
    source, asked = Path(table.source), output
    suffix = extension(output)
    is_imported = isinstance(file, Table)
    is_packed = suffix in WORKBOOKS and is_gzipped(output)
    if is_packed or suffix not in (extension(source), ".xlsx", *DELIMITERS):
        raise BDLError(f"Cannot write {output}: a table's name ends in .csv, .tsv or .xlsx.")
    if is_imported and suffix not in (".xlsx", *DELIMITERS):
        if is_gzipped(output):
            output = output.with_suffix("")
        output = output.with_suffix(".csv")
    encoding = DEFAULT_ENCODING if is_imported else study.encoding or DEFAULT_ENCODING
    # What is lost can be seen only from the finished file.
    with tempfile.TemporaryDirectory() as folder:
        draft = Path(folder, output.name)
        losses = listing(_write_draft(file, table, change, draft, encoding))
        if losses and _is_same(output, source) and not overwrite:
            output = output.with_stem(f"{output.stem}-recorded")

        def would_lose(old: Path) -> str | None:
            return None if _is_same(old, source) else _loss(old, draft, table, study, encoding)

        with (
            nullcontext() if output == asked else locked(output),  # the caller locks the other
            replacing(output, would_lose, overwrite) as temporary,
        ):
            shutil.copyfile(draft, temporary)
    if output != asked:
        warn(f"{source} is unchanged, since it would lose {losses}. From now on, use {output}.")
    elif losses:
        warn(f"{output} leaves out {losses}.")
    return output


def _is_same(path: Path, other: Path) -> bool:
    return path.exists() and path.samefile(other)


def _write_draft(
    file: TableFile, table: Table, change: Merge, draft: Path, encoding: str
) -> list[str]:
    """Write the new table to `draft`, and return what that lacks of the user's file."""
    is_same_kind = extension(draft) == extension(Path(table.source))
    if isinstance(file, Table):
        _write_values(file, table, change, draft, encoding)
        return ["all but the values and their labels", *_lost_orders(table)]
    if isinstance(file, Delimited):
        if is_same_kind:
            _write_text(draft, "".join(_edited_lines(file, table, change)), encoding)
        else:
            _write_values(file, table, change, draft, encoding)
        return []
    if not is_same_kind or len(change.sources) > len(table.frame):
        _write_values(file, table, change, draft, encoding)
        return [f"all but the values of the sheet {file.name!r}"]

    from bdl_pymc.data.worklists.editing_workbooks import edit_workbook  # loads openpyxl

    rows = {position: changes[0] for position, changes in _copies(table, change).items()}
    rows |= dict(enumerate(_appended(change), max(rows, default=-1) + 1))
    cells = {
        row: {at: _workbook_cell(text, at, change) for at, text in changes.items()}
        for row, changes in rows.items()
    }
    width, new_rows = len(table.names), len(change.new_cases)
    return edit_workbook(file, cells, width, new_rows, change.new_columns, draft)


def _lost_orders(table: Table) -> list[str]:
    """Plain text is sorted when it is read, which can change a regression's reference level."""
    names = [
        name for name, levels in table.states.items() if levels != sorted(levels, key=natural_order)
    ]
    return [f"the order of the levels of {listing(names, 5)}"] if names else []


def _write_values(file: TableFile, table: Table, change: Merge, draft: Path, encoding: str) -> None:
    rows = _plain_rows(file, table, change)
    if extension(draft) in WORKBOOKS:
        from bdl_pymc.data.formats.workbooks import write_rows  # loads openpyxl

        cells = [[_workbook_cell(text, at, change) for at, text in enumerate(row)] for row in rows]
        write_rows(draft, cells, getattr(file, "name", "cases"))
    else:
        lines = (joined(map(defused, row), DELIMITERS[extension(draft)]) for row in rows)
        _write_text(draft, "".join(lines), encoding)


def _write_text(draft: Path, text: str, encoding: str) -> None:
    try:
        content = text.encode(encoding)
    except UnicodeEncodeError as error:
        fault = f"{encoding} has no {text[error.start]!r}"
        raise BDLError(f"Cannot write {draft.name}: {fault}. Use UTF-8.") from None
    draft.write_bytes(gzip.compress(content) if is_gzipped(draft) else content)


def _loss(old: Path, new: Path, table: Table, study: Study, encoding: str) -> str | None:
    """Another file may be replaced only by one that holds all of it, each cell in its place."""
    try:
        if extension(new) in WORKBOOKS:
            from bdl_pymc.data.worklists.editing_workbooks import unkept_parts, workbook_contents

            was, now = workbook_contents(old), workbook_contents(new)
            if parts := unkept_parts(old):
                return f"holds {listing(parts)}, which cannot be kept"
        else:
            was, now = (_text_contents(path, table, encoding) for path in (old, new))
    except BDLError:
        return "cannot be read as a table"
    codes = {code for of_column in study.missing.values() for code in of_column}
    for place, text in was.items():
        # A case's record of its rounds only grows.
        is_kept = f"{now.get(place)}; ".startswith(f"{text}; ")
        if not is_kept and not lacks_value(text) and text not in codes:
            return f"holds something that the new table would not ({', '.join(place)})"
    return None


def _text_contents(path: Path, table: Table, encoding: str) -> dict[tuple[str, ...], str]:
    file = Delimited.read(path, table.names, encoding)
    rows = [*file.title, file.headings, *(record.cells for _, record in file.rows())]
    return {
        (f"line {line}", f"column {column}"): label(cell)
        for line, cells in enumerate(rows, 1)
        for column, cell in enumerate(cells, 1)
    }


def _workbook_cell(text: str, column: int, change: Merge) -> object:
    amount = measurement(text, "," in text) if column in change.measured else None
    return typed(text) if amount is None else amount


def _copies(table: Table, change: Merge) -> dict[int, list[dict[int, str]]]:
    """Map the position of a file's row to the changes to each row that it becomes."""
    copies = defaultdict(list)
    for row, position in enumerate(table.frame.index[change.sources].tolist()):
        copies[position].append(change.cells.get(row, {}))
    return copies


def _appended(change: Merge) -> list[dict[int, str]]:
    return [change.cells[len(change.sources) + row] for row in range(len(change.new_cases))]


def _with(cells: list[str], changes: dict[int, str], width: int) -> list[str]:
    padded = [*cells, *[""] * (width - len(cells))]
    return [changes.get(position, cell) for position, cell in enumerate(padded)]


def _plain_rows(file: TableFile, table: Table, change: Merge) -> Iterator[list[str]]:
    frame = table.frame.astype(object).fillna("") if isinstance(file, Table) else file.frame
    copies = _copies(table, change)
    width = frame.shape[1] + len(change.new_columns)
    if isinstance(file, Table):
        headings = ["" if name in table.unnamed else name for name in table.names]
    else:
        headings = file.headings
        yield from file.title
    yield _with(headings, dict(enumerate(change.new_columns, frame.shape[1])), width)
    for position, cells in enumerate(frame.to_numpy(dtype=object).tolist()):
        for changes in copies.get(position, [{}]):
            yield _with(cells, changes, width)
    for changes in _appended(change):
        yield _with([], changes, width)


def _edited_lines(file: Delimited, table: Table, change: Merge) -> Iterator[str]:
    delimiter, copies = file.delimiter, _copies(table, change)
    width = len(table.names) + len(change.new_columns)
    ending = file.header.text[len(file.header.text.rstrip("\r\n")) :] or "\n"
    cell = re.compile(rf'[{delimiter}]((?: *"(?:[^"]|"")*+")?[^{delimiter}]*)')

    def quoted(text: str) -> str:
        return joined([defused(text)], delimiter, "") if text or delimiter == " " else ""

    def line(record: Record | None, changes: dict[int, str], lead: int = 0) -> str:
        text = record.text.rstrip("\r\n") if record else ""
        if record and not changes and not change.new_columns:
            return record.text if record.text != text else text + ending
        # The cells as typed, quotes and spaces included.
        cells = cell.findall(delimiter + text)
        if record and len(cells) != len(record.cells):
            cells = list(map(quoted, record.cells))
        if record is None:
            cells = []
        cells = [quoted("")] * lead + cells
        cells += [quoted("")] * (width - len(cells))
        for position, new_text in changes.items():
            cells[position] = quoted(new_text)
        return delimiter.join(cells) + ending

    yield file.mark + "".join(record.text for record in file.above)
    headings = dict(enumerate(change.new_columns, len(table.names)))
    yield line(file.header, headings, lead=1 if file.has_row_names else 0)
    position = 0
    for _, record in file.rows():
        if record.blank:
            yield record.text if record.text[-1] in "\r\n" else record.text + ending
            continue
        for changes in copies.get(position, [{}]):
            yield line(record, changes)
        position += 1
    for changes in _appended(change):
        yield line(None, changes)
