"""Any table, from a frame or from a file whose extension names its format."""

from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from bdl_pymc.data.formats import imported
from bdl_pymc.data.formats.delimited import MAX_BYTES, Delimited
from bdl_pymc.data.table import Table
from bdl_pymc.files import (
    DEFAULT_ENCODING,
    PathLike,
    as_path,
    decode,
    error_at,
    extension,
    is_gzipped,
    read_bytes,
)

if TYPE_CHECKING:
    from bdl_pymc.data.formats.workbooks import Sheet

type TableSource = PathLike | pd.DataFrame
type TableFile = Delimited | Sheet | Table  # the first two can be edited

WORKBOOKS = (".xlsx", ".xlsm")
_OTHER_KINDS = (".xls", ".ods", ".numbers", ".rds", ".zip", ".nc")
_HEAD_CHARACTERS = 20_000  # enough to see whether spaces part the columns


def read_table(
    source: TableSource,
    wanted: Collection[str],
    encoding: str | None = None,
    sheet: str | None = None,
) -> Table:
    """Read a table whose header is the row that holds most of the `wanted` names."""
    if isinstance(source, pd.DataFrame):
        return Table.of(source)
    file = open_file(as_path(source), wanted, encoding, sheet)
    return file if isinstance(file, Table) else file.table()


def open_file(
    path: Path, wanted: Collection[str], encoding: str | None, sheet: str | None
) -> TableFile:
    suffix, encoding = extension(path), encoding or DEFAULT_ENCODING
    if suffix in _OTHER_KINDS or (suffix in WORKBOOKS and is_gzipped(path)):
        message = f"A {path.suffix} file is not read as a table. Use CSV, TSV or xlsx."
        raise error_at(path, None, message)
    if suffix in WORKBOOKS:
        from bdl_pymc.data.formats.workbooks import Sheet  # loads openpyxl

        return Sheet.read(path, wanted, sheet)
    if suffix in imported.READERS:
        return imported.read_binary(path)
    if suffix == ".arff":
        return imported.read_arff(_text(path, encoding), path)
    if suffix == ".cas":
        return imported.read_netica(_text(path, encoding), path, wanted)
    file = Delimited.read(path, wanted, encoding)
    head = file.text(_HEAD_CHARACTERS)
    if file.delimiter != " " and imported.is_spaced(head, wanted, file.header.cells):
        return imported.read_spaced(file.text(), path, wanted)
    return file


def _text(path: Path, encoding: str) -> str:
    return decode(read_bytes(path, MAX_BYTES), encoding, path).removeprefix("\ufeff")
