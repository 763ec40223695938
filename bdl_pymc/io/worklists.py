"""Worklists: the cells to buy, and the way back into the table for their results."""

import pandas as pd

from bdl_pymc.errors import BDLError
from bdl_pymc.io.cases import headings
from bdl_pymc.io.editing import write_merge
from bdl_pymc.io.files import DEFAULT_ENCODING, PathLike, as_path, write_text
from bdl_pymc.io.merged_frames import merged_frame
from bdl_pymc.io.merging import Merge, Result, merge
from bdl_pymc.io.spreadsheet_text import DELIMITERS, joined, shielded, typed, unshielded
from bdl_pymc.io.tables import WORKBOOKS, TableSource, open_table, read_table, tidy
from bdl_pymc.network.beliefnet import BeliefNet
from bdl_pymc.network.labels import label
from bdl_pymc.network.table import Table, roster

COLUMNS = ("case", "variable", "cost", "result")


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
    elif suffix in DELIMITERS:
        lines = [(shielded(case), shielded(name), label(cost), "") for case, name, cost in cells]
        text = "".join(joined(line, DELIMITERS[suffix]) for line in [COLUMNS, *lines])
        # Without a byte-order mark, Excel misreads anything but ASCII.
        write_text(path, text if text.isascii() else "\ufeff" + text)
    else:
        raise BDLError(f"Cannot write {path}: a worklist's name ends in .csv, .tsv or .xlsx.")


def record(
    cases: TableSource,
    worklist: TableSource,
    output: PathLike | None = None,
    *,
    net: BeliefNet | None = None,
    id_column: str | None = None,
    count_column: str | None = None,
    by_position: bool = False,
    encoding: str = DEFAULT_ENCODING,
    worklist_encoding: str = DEFAULT_ENCODING,
    sheet: str | None = None,
) -> pd.DataFrame:
    """Merge a worklist's results into a table of cases.

    Empty results are left for later, and results that the table already holds change nothing, so
    this is safe to repeat. A result that differs from the table's value is refused.

    Parameters
    ----------
    cases
        The table that was fitted: a file, or a frame, which is not changed.
    worklist
        A file or frame with the columns case, variable and result.
    output
        Where to write the new table, if `cases` is a file. It may be that same file.
    net
        A net whose states the results must be.
    id_column, count_column, encoding, sheet
        How `cases` was read for the fit, as in `read_cases`. A table of counts comes back with
        one row a case, each with a count of 1.
    by_position
        Confirm that cases are row numbers, in a table that seems to have ids or counts.
    worklist_encoding
        The text encoding of the worklist.

    Returns
    -------
    DataFrame
        The new table, with all its columns. A file's cells are text.
    """
    results = read_results(worklist, worklist_encoding)
    table, change = record_results(
        cases, results, output, net, id_column, count_column, by_position, encoding, sheet
    )
    return merged_frame(table, change)


def read_results(source: TableSource, encoding: str) -> tuple[Table, list[Result]]:
    try:
        table = read_table(source, COLUMNS, encoding)
    except BDLError as error:
        raise type(error)(str(error).replace("--encoding", "--worklist-encoding")) from None
    positions = [table.require(name, "in this worklist") for name in ("case", "variable", "result")]
    is_csv = bool(table.source) and not table.source.lower().endswith(WORKBOOKS)
    results = []
    for row, cells in enumerate(zip(*(table.column(p).tolist() for p in positions), strict=True)):
        case, variable, value = map(label, cells)
        if value and not (case and variable):
            raise table.error(f"The result {value!r} has no case or no variable.", row)
        # A spreadsheet may keep the apostrophe that shields a CSV cell, or drop it.
        spellings = (unshielded(case), case) if is_csv else (case, unshielded(case))
        if case and variable:
            results.append(Result(row, spellings, unshielded(variable), value))
    return table, results


def record_results(
    cases: TableSource,
    results: tuple[Table, list[Result]],
    output: PathLike | None,
    net: BeliefNet | None,
    id_column: str | None,
    count_column: str | None,
    by_position: bool,
    encoding: str,
    sheet: str | None,
) -> tuple[Table, Merge]:
    """`record`, with an account of what it did in place of the new table."""
    if net is not None and not isinstance(net, BeliefNet):
        raise BDLError(f"`net` must be a BeliefNet, not {type(net).__name__}.")
    worklist, listed = results
    variables = net.variables if net else list(dict.fromkeys(r.variable for r in listed))
    if isinstance(cases, pd.DataFrame):
        if output is not None:
            raise BDLError("`output` is for cases in a file. For a frame, save the one returned.")
        file, table = None, Table(cases)
    else:
        file = open_table(
            as_path(cases), headings(variables, id_column, count_column), encoding, sheet
        )
        table = tidy(file, every_column=True)
    known = roster(table, id_column, count_column, len(table.names))
    change = merge(table, known, worklist, listed, net, by_position)
    if file is not None and output is not None:
        target = as_path(output)
        if worklist.source and target.exists() and target.samefile(worklist.source):
            raise BDLError(f"{target} is the worklist. Give the new table another name.")
        write_merge(file, table, change, target, encoding)
    return table, change
