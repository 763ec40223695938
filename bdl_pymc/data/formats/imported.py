"""Tables in other programs' formats, which we read but never rewrite. Their cells are text.

- Columns parted by any run of spaces or tabs: R's unquoted tables, and Netica's case files.
- Weka's ARFF, dense or sparse.
- Stata, SPSS, SAS, Parquet and JSON. Where a value has a label, the label is its state, unless the
  column is one of numbers with a few labels.
"""

import importlib
import io
import json
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bdl_pymc.data.cells import may_lack_value, suspected_codes
from bdl_pymc.data.formats.delimited import MAX_BYTES
from bdl_pymc.data.formats.headers import (
    HEAD_ROWS,
    column_names,
    find_header,
    refuse_unclear_header,
)
from bdl_pymc.data.labels import distinct, label, natural_order
from bdl_pymc.data.table import Table
from bdl_pymc.errors import BDLError, TooLargeError, listing
from bdl_pymc.files import error_at, extension, read_bytes

MAX_TEXT_CELLS = 20_000_000  # each is a Python string while it is read
MAX_CELLS = 100_000_000  # of a binary file; the libraries take eight bytes for each
_STATA_MISSING = 2_147_483_621  # labels from here up belong to the missing values ., .a, .b, ...
NETICA_COUNTS = "NumCases"

_QUOTED = r'"[^"\r\n]*"'
_CELL = re.compile(rf"{_QUOTED}(?!\S)|\S+")
_NETICA_CELL = re.compile(rf"{_QUOTED}|\{{[^{{}}]*\}}|\[[^\[\]]*\]|[^\s,]+")
_NETICA_COMMENT = re.compile(rf"({_QUOTED})|//[^\r\n]*|/\*(?s:.*?)(?:\*/|\Z)")
_LINE = re.compile(r"([^\r\n]*)(?:\r\n?|\n|\Z)")
# The ARFF library knows no dates, rounds integers down, and wants one space after a keyword.
_KEYWORD = re.compile(r"^[ \t]*(@\w+)[ \t]*", re.MULTILINE)
_KEPT_AS_TEXT = re.compile(
    r"""^(@attribute ('[^'\n]*'|"[^"\n]*"|\S+))[ \t]+(date|integer)\b.*""", re.M | re.I
)
_ATTRIBUTE = re.compile("^@attribute ", re.M | re.I)

type Labels = Mapping[str, Mapping[Any, str]]  # by column, and then by code


class Contents(NamedTuple):
    """What a binary file holds. A column whose levels the file itself lists is categorical."""

    frame: pd.DataFrame
    labels: Labels
    notes: list[str]  # on the reading
    ordinal: Collection[str] = ()  # the columns whose levels run from lowest to highest


def check_cells(path: Path, cells: int, limit: int) -> None:
    if cells > limit:
        raise TooLargeError(f"{path} has more than the limit of {limit:,} cells. Use CSV.")


def _of_rows(
    path: Path, header: Sequence[str], rows: Sequence[Sequence[str]], **extras: Any
) -> Table:
    names = column_names(header, len(header))
    frame = pd.DataFrame(list(rows), columns=names, dtype=object)
    return Table(frame, str(path), unnamed=frozenset(names) - set(header), **extras)


def _data_rows(count: int) -> dict[str, Any]:
    """These formats have no header row, and their programs count the cases from 1."""
    return {"row_numbers": np.arange(count) + 1, "row_word": "data row"}


def _rows(text: str, cell: re.Pattern[str]) -> Iterator[tuple[int, list[str]]]:
    """Yield the line and the cells of each row that is not blank."""
    for line, found in enumerate(_LINE.finditer(text), 1):
        if cells := cell.findall(found[1]):
            yield line, [text[1:-1] if text[0] == text[-1] == '"' else text for text in cells]


def is_spaced(head: str, wanted: Collection[str], rival: list[str]) -> bool:
    """Say whether spaces make a better header of this text than `rival`, which a delimiter gave."""
    rows = [cells for _, cells in _rows(head, _CELL)][:HEAD_ROWS]
    at, matches = find_header(rows, wanted)
    if matches or find_header([rival], wanted)[1]:
        return matches > find_header([rival], wanted)[1] and (len(rival) == 1 or "\t" in head)
    widths = {len(row) - len(rows[at]) for row in rows[at + 1 : -1]}  # the last may be cut short
    return len(rival) == 1 and widths in ({0}, {1}) and len(rows[at]) > 1


def read_spaced(text: str, path: Path, wanted: Collection[str]) -> Table:
    return _read_words(text, path, wanted, _CELL)


def read_netica(text: str, path: Path, wanted: Collection[str]) -> Table:
    text = _NETICA_COMMENT.sub(lambda found: found[1] or " " + "\n" * found[0].count("\n"), text)
    return _read_words(text, path, wanted, _NETICA_CELL)


def _read_words(text: str, path: Path, wanted: Collection[str], cell: re.Pattern[str]) -> Table:
    is_netica = cell is _NETICA_CELL
    lines, rows, cells = [], [], 0
    check_cells(path, text.count("\n"), MAX_TEXT_CELLS)
    for line, row in _rows(text, cell):
        cells += len(row)
        check_cells(path, cells, MAX_TEXT_CELLS)
        lines.append(line)
        rows.append(row)
    if not rows:
        raise error_at(path, None, "This is empty, or is no table with a header row.")
    refuse_unclear_header(rows[:HEAD_ROWS], wanted, path)
    at, _ = find_header(rows[:HEAD_ROWS], wanted)
    header, body, lines = rows[at], rows[at + 1 :], lines[at + 1 :]
    # R's write.table starts each row with a name that has no heading.
    is_one_longer = body and all(len(row) == len(header) + 1 for row in body)
    if is_one_longer and not is_netica and len({row[0] for row in body}) == len(body):
        header = ["", *header]
    for line, row in zip(lines, body, strict=True):
        if len(row) != len(header):  # there is no telling which cell is absent, or split
            message = (
                f"This row has {len(row)} cells, but the header has {len(header)}. Between spaces, "
                "write * or NA for an empty cell, and quote a value that holds a space."
            )
            raise error_at(path, line, message)
    title = [f"Skipped the title above the header: {' '.join(row)[:60]!r}." for row in rows[:at]]
    return _of_rows(
        path,
        header,
        body,
        row_numbers=np.array(lines),
        row_word="line",
        notes=title,
        count_column=NETICA_COUNTS if is_netica and NETICA_COUNTS in header else None,
        numbers_states=is_netica,
    )


def read_arff(text: str, path: Path) -> Table:
    import arff

    text = _KEPT_AS_TEXT.sub(r"\1 string", _KEYWORD.sub(r"\1 ", re.sub(r"\r\n?", "\n", text)))
    columns = len(_ATTRIBUTE.findall(text))
    check_cells(path, columns * (text.count("\n") - columns), MAX_TEXT_CELLS)
    try:
        content = arff.loads(text)
    except (arff.ArffException, ValueError, IndexError) as error:
        raise error_at(path, getattr(error, "line", None), _arff_fault(error)) from None
    header = [name for name, _ in content["attributes"]]
    rows = [list(map(label, row)) for row in content["data"]]
    nominal = {name: kind for name, kind in content["attributes"] if isinstance(kind, list)}
    declared = {name: [text for text in map(label, kind) if text] for name, kind in nominal.items()}
    table = _of_rows(path, header, rows, states=declared, **_data_rows(len(rows)))
    for name, levels in declared.items():
        cells = table.frame[name]
        table.frame[name] = _in_order(cells.tolist(), _used(levels, cells))
    return table


def _arff_fault(error: Exception) -> str:
    try:
        return f"Cannot read this as ARFF. {error}"
    except (TypeError, ValueError):  # the library's message fails on a % in the data
        return f"Cannot read this as ARFF ({type(error).__name__})."


def read_binary(path: Path) -> Table:
    kind, reader = READERS[extension(path)]
    content = io.BytesIO(read_bytes(path, MAX_BYTES))
    try:
        frame, labels, notes, ordinal = reader(content, path)
    except BDLError:
        raise
    except Exception as error:  # each library passes on whatever its parser raises
        message = f"This is no {kind} file, or is damaged ({str(error)[:200]})."
        raise error_at(path, None, message) from None
    states, codes = {}, {}
    for position, name in enumerate(frame.columns):
        named = _distinct_labels(labels.get(name, {}))
        cells = frame.iloc[:, position]
        positions, values = distinct(cells)
        shown = _shown_labels(named, cells)
        texts = [shown.get(text, text) for text in map(label, values)]
        if named:
            codes[name] = {text: code for code, text in named.items()}
        if levels := _declared_levels(named, shown, values):
            states[name] = levels
            # Columns share sets of labels, so a label that no case has need not be a level.
            is_factor = isinstance(cells.dtype, pd.CategoricalDtype)
            column = _in_order(texts, levels if is_factor else _used(levels, texts))
        else:
            column = pd.Categorical(texts)
        is_ordered = name in ordinal and name in states
        frame.isetitem(position, pd.Categorical(column, ordered=is_ordered).take(positions))
    rows = _data_rows(len(frame))
    return Table(frame, str(path), notes=notes, states=states, value_codes=codes, **rows)


def _declared_levels(
    named: dict[str, str], shown: dict[str, str], values: Sequence[object]
) -> list[str]:
    """List a labelled column's levels in the file's order; none if it is a column of numbers."""
    found = set(filter(None, map(label, values)))
    if found <= named.keys():
        return list(named.values())
    meaningful = [code for code in found & named.keys() if not may_lack_value(named[code])]
    if shown != named or len(meaningful) < 2 or len(found - named.keys()) > len(meaningful):
        return []
    return [named.get(code, code) for code in sorted({*named, *found}, key=natural_order)]


def _used(levels: Sequence[str], texts: Iterable[str]) -> list[str]:
    found = set(texts)
    return [level for level in levels if level in found]


def _in_order(texts: Sequence[str], levels: Sequence[str]) -> pd.Categorical:
    """Make a factor whose first level is the file's, since that is a regression's reference."""
    return pd.Categorical(texts, list(dict.fromkeys([*levels, *texts])))


def _shown_labels(named: dict[str, str], cells: pd.Series) -> dict[str, str]:
    """Among plain numbers, a label stands only where its number may be a code for missing."""
    if not named or cells.dtype.kind not in "iuf":
        return named
    counts = cells.value_counts().to_dict()
    codes = set(map(label, suspected_codes(counts)))
    if len(set(map(label, counts)) - codes - named.keys()) < 2:
        return named
    return {code: text for code, text in named.items() if code in codes or may_lack_value(text)}


def _distinct_labels(labels: Mapping[Any, str]) -> dict[str, str]:
    """Give the labels by their codes as text. Codes that share a label are kept apart."""
    named = {label(code): label(text) for code, text in labels.items() if label(text)}
    uses = Counter(named.values())
    return {code: text if uses[text] == 1 else f"{text} ({code})" for code, text in named.items()}


def _stata(content: io.BytesIO, path: Path) -> Contents:
    with pd.read_stata(content, iterator=True, convert_categoricals=False) as reader:
        width = len(reader.variable_labels())
        frame, label_sets = reader.read(MAX_CELLS // width + 1), reader.value_labels()
    check_cells(path, frame.size, MAX_CELLS)
    labels = {}
    for name, set_name in zip(frame, _stata_label_names(content.getvalue(), width), strict=True):
        label_set = sorted(label_sets.get(set_name, {}).items())
        labels[name] = {code: text for code, text in label_set if code < _STATA_MISSING}
    return Contents(frame, labels, [])


def _stata_label_names(content: bytes, width: int) -> list[str]:
    """Say which set of labels each column uses. The file's header says, but pandas does not."""
    if content.startswith(b"<stata_dta>"):
        start = content.index(b"<value_label_names>") + len(b"<value_label_names>")
        size = (content.index(b"</value_label_names>") - start) // width
    elif (version := content[0]) >= 110:
        # After a fixed part come each column's type, name, sort key and display format.
        start, size = 111 + width * (1 + 33 + 2 + (49 if version >= 114 else 12)), 33
    else:
        raise ValueError("its format is older than Stata 7")
    names = [content[at : at + size] for at in range(start, start + size * width, size)]
    return [name.partition(b"\0")[0].decode("utf-8" if size > 33 else "latin-1") for name in names]


def _readstat(function: str, content: io.BytesIO, path: Path, **options: Any) -> Contents:
    from joblib.externals.loky import BrokenProcessPool, ProcessPoolExecutor

    read = getattr(_library("pyreadstat", path), function)
    try:
        with ProcessPoolExecutor(1) as worker:  # a damaged file can crash the library's process
            _, header = worker.submit(read, content, metadataonly=True).result()
            check_cells(path, (header.number_rows or 0) * header.number_columns, MAX_CELLS)
            # A header need not give the number of rows.
            most = 0 if header.number_rows else MAX_CELLS // header.number_columns + 1
            frame, about = worker.submit(read, content, row_limit=most, **options).result()
    except BrokenProcessPool:
        raise error_at(
            path,
            None,
            f"This {READERS[extension(path)][0]} file is damaged, and stopped its reader.",
        ) from None
    check_cells(path, frame.size, MAX_CELLS)
    labels = {
        name: dict(sorted(by_code.items())) for name, by_code in about.variable_value_labels.items()
    }
    emptied = []
    for name, ranges in about.missing_ranges.items():
        is_gap = np.any([frame[name].between(r["lo"], r["hi"]) for r in ranges], axis=0)
        frame[name] = frame[name].mask(is_gap)
        labels[name] = {
            code: text
            for code, text in labels.get(name, {}).items()
            if not any(r["lo"] <= code <= r["hi"] for r in ranges)
        }
        if is_gap.any():
            emptied.append(f"{name} ({is_gap.sum():,})")
    note = f"The file's own codes for missing emptied cells of {listing(emptied, 20)}."
    ordinal = [name for name, level in about.variable_measure.items() if level == "ordinal"]
    return Contents(frame, labels, [note] if emptied else [], ordinal)


def _parquet(content: io.BytesIO, path: Path) -> Contents:
    parquet = _library("pyarrow.parquet", path)
    file = parquet.ParquetFile(content)
    about = file.metadata
    groups = [about.row_group(group) for group in range(about.num_row_groups)]
    check_cells(path, sum(group.num_rows for group in groups) * about.num_columns, MAX_CELLS)
    if sum(group.total_byte_size for group in groups) > MAX_BYTES:
        raise TooLargeError(f"{path} unpacks to more than the limit of {MAX_BYTES // 10**6:,} MB.")
    flat = [field.name for field in file.schema_arrow if not field.type.num_fields]
    nested = [name for name in file.schema_arrow.names if name not in flat]
    # Read as a dictionary, a long text that many rows repeat is held only once.
    stored = parquet.ParquetFile(content, read_dictionary=flat).read(flat)
    frame = stored.to_pandas(ignore_metadata=True, integer_object_nulls=True)
    labels = {
        field.name: {value: label(value) for value in frame[field.name].cat.categories}
        for field in file.schema_arrow
        if hasattr(field.type, "ordered") and frame[field.name].dtype == "category"
    }
    ordinal = [name for name in labels if file.schema_arrow.field(name).type.ordered]
    notes = [f"Skipped the nested columns {listing(nested)}."] if nested else []
    return Contents(frame, labels, notes, ordinal)


def _json(content: io.BytesIO, path: Path) -> Contents:
    """Read one record from each line or, in a .json file, a list of records."""
    text = content.getvalue().decode("utf-8-sig")
    lines = [] if extension(path) == ".json" else filter(str.strip, text.split("\n"))
    records = list(map(json.loads, lines)) or json.loads(text)
    if not isinstance(records, list) or not all(isinstance(record, dict) for record in records):
        raise ValueError("it is no list of records")
    check_cells(path, len(records) * len(set().union(*records)), MAX_TEXT_CELLS)
    frame = pd.DataFrame(records, dtype=object)
    nested = [name for name in frame if any(isinstance(cell, list | dict) for cell in frame[name])]
    notes = [f"Skipped the nested columns {listing(nested)}."] if nested else []
    return Contents(frame.drop(columns=nested).map(label), {}, notes)


def _library(name: str, path: Path) -> ModuleType:
    try:
        return importlib.import_module(name)
    except ImportError:
        message = f"Reading this needs {name.split('.')[0]}: pip install 'bdl-pymc[tables]'."
        raise error_at(path, None, message) from None


READERS: dict[str, tuple[str, Callable[[io.BytesIO, Path], Contents]]] = {
    ".dta": ("Stata", _stata),
    **dict.fromkeys([".sav", ".zsav"], ("SPSS", partial(_readstat, "read_sav", user_missing=True))),
    ".xpt": ("SAS", partial(_readstat, "read_xport")),
    ".sas7bdat": ("SAS", partial(_readstat, "read_sas7bdat")),
    ".parquet": ("Parquet", _parquet),
    **dict.fromkeys([".json", ".jsonl", ".ndjson"], ("JSON", _json)),
}
