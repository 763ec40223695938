"""The two halves of a round: writing the cells to buy, and recording their results."""

import secrets
import zlib
from collections.abc import Mapping
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bdl_pymc.data import design_files
from bdl_pymc.data.cases import Net, headings, refuse_numbered_states, with_named_states
from bdl_pymc.data.cells import lacks_value
from bdl_pymc.data.design import read_rounds
from bdl_pymc.data.design_files import DESIGN_ATTRIBUTE, PlannedRound
from bdl_pymc.data.formats.sources import TableSource, open_file
from bdl_pymc.data.formats.writing import check_table_name, shielded, typed, write_table
from bdl_pymc.data.labels import label
from bdl_pymc.data.measurements import state_of_cell
from bdl_pymc.data.scales import Numbers
from bdl_pymc.data.study import Study
from bdl_pymc.data.table import NEW_CASE, TABLE_FILE, Missing, MissingCodes, Table
from bdl_pymc.data.worklists.editing import write_merge
from bdl_pymc.data.worklists.lines import (
    A_NUMBER,
    CHECK_COLUMN,
    COLUMNS,
    ENTER_COLUMN,
    PLACE_COLUMN,
    ROUND_COLUMN,
    STUDY_COLUMN,
    Check,
    Result,
    plan_tag,
    read_results,
    texts,
)
from bdl_pymc.data.worklists.lines import read_cells as read_cells
from bdl_pymc.data.worklists.merging import Merge, merge, merged_frame
from bdl_pymc.errors import BDLError, listing, warn
from bdl_pymc.files import DEFAULT_ENCODING, PathLike, as_path, locked

_OUR_COLUMNS = (*COLUMNS, ENTER_COLUMN, "probability", STUDY_COLUMN, ROUND_COLUMN, CHECK_COLUMN)


def write_worklist(
    plan: pd.DataFrame,
    path: PathLike,
    *,
    overwrite: bool = False,
    known: pd.DataFrame | None = None,
    table: PathLike | None = None,
) -> None:
    """Write a plan's case, variable and cost, and an empty result column, as CSV, TSV or xlsx.

    The list tells a laboratory nothing else about a case. So its cases come in random order, and a
    two-phase plan's inclusion probabilities go in a file `design-....json`, which `record` reads.

    Parameters
    ----------
    plan
        A frame from `plan_probes`, or some rows from `rank_probes`. Where a variable has bins, a
        plan's worklist asks for a number. Where the table has no ids, it lists each case by its
        row, as "row 7".
    path
        The file. Its extension names its format.
    overwrite
        Replace the file even if that loses results, columns or sheets.
    known
        Cases as `read_cases` gives them. Results that they hold are not lost with an old list.
    table
        The file of the cases, beside which that design is kept. The default is the one that
        `read_cases` read for the fit. With none, the design is kept beside the worklist.

    Examples
    --------
    >>> import pandas as pd
    >>> import bdl_pymc as bdl
    >>> plan = pd.DataFrame({"case": [7], "variable": ["biopsy"], "cost": [50]})
    >>> bdl.write_worklist(plan, "worklist.csv")
    >>> pd.read_csv("worklist.csv").columns.tolist()
    ['case', 'variable', 'cost', 'result']
    """
    path = as_path(path)
    if not isinstance(plan, pd.DataFrame) or not set(COLUMNS[:3]) <= set(plan.columns):
        raise BDLError("A worklist is written from a plan: a frame with case, variable and cost.")
    check_worklist_name(path)
    attributes, plan = plan.attrs, _in_blind_order(plan)
    is_workbook, lines = path.suffix.lower() == ".xlsx", Table(plan)
    cases, checks = _cases_and_checks(lines)
    columns: dict[str, list] = {
        "case": [typed(case) if is_workbook else shielded(case) for case in cases],
        "variable": [name if is_workbook else shielded(name) for name in plan["variable"]],
        "cost": [float(cost) for cost in plan["cost"]],
        "result": [""] * len(plan),
    }
    if any(hints := texts(lines, ENTER_COLUMN)):
        columns[ENTER_COLUMN] = [A_NUMBER if hint else "" for hint in hints]
    if ROUND_COLUMN in plan:
        columns[ROUND_COLUMN] = texts(lines, ROUND_COLUMN)
    if STUDY_COLUMN in plan:
        names = plan[STUDY_COLUMN]
        columns[STUDY_COLUMN] = [name if is_workbook else shielded(name) for name in names]
    if any(checks):
        columns[CHECK_COLUMN] = checks
    rows = [list(columns), *zip(*columns.values(), strict=True)]
    write_table(path, rows, "worklist", lambda old: would_lose(old, known), overwrite)
    if DESIGN_ATTRIBUTE in attributes:
        planned = PlannedRound.parse(attributes[DESIGN_ATTRIBUTE], "The plan's design")
        design_files.save(planned, *design_place(path, table or attributes.get(TABLE_FILE)))


def design_place(worklist: Path, table: PathLike | None) -> tuple[Path, Path | None]:
    """The folder for a worklist's design, and the table's file if that is still there."""
    if table is not None and as_path(table).is_file():
        return as_path(table).parent, as_path(table)
    return worklist.parent, None


def _in_blind_order(plan: pd.DataFrame) -> pd.DataFrame:
    """A plan's own order follows its cases' other cells. Each case's lines stay together.

    The order is random, and not that of the ids, so that any start of the list is a fair sample.
    """
    cases = plan["case"].map(label).to_numpy(dtype=str)
    names, place = np.unique(cases, return_inverse=True)
    turns = np.random.default_rng(zlib.crc32(names.tobytes())).permutation(len(names))[place]
    is_new = np.char.startswith(cases, f"{NEW_CASE}-") | (cases == NEW_CASE)
    return plan.iloc[np.argsort(np.where(is_new, len(names), turns), kind="stable")]


def check_worklist_name(path: Path) -> None:
    check_table_name(path, "worklist")


def _cases_and_checks(plan: Table) -> tuple[list[str], list[str]]:
    # The tag is random because two lists that read the same may still enrol different subjects.
    salt = secrets.token_bytes(8)
    cases, checks = [], []
    columns = (texts(plan, name) for name in ("case", PLACE_COLUMN, CHECK_COLUMN))
    for case, place, text in zip(*columns, strict=True):
        check = Check.parse(text, case) if text else None
        if case == NEW_CASE:  # its tag lets `record` know the case when it meets the list again
            text = str(Check(plan=plan_tag(salt + NEW_CASE.encode())))
        elif check and check.plan:
            text = str(Check(plan=plan_tag(salt + check.plan.encode())))
        elif check and place:
            text = check.for_line(place, case)
        cases.append(place or case)
        checks.append(text)
    return cases, checks


def would_lose(path: Path, known: pd.DataFrame | None) -> str | None:
    """Return what the user has put in an old worklist, apart from results that are `known`."""
    try:
        table, results = read_results(path, DEFAULT_ENCODING)
    except BDLError:
        return "cannot be read as a worklist"
    if added := [name for name in table.names if name not in _OUR_COLUMNS]:
        return f"has added columns ({listing(added)})"
    if path.suffix.lower() == ".xlsx":
        from bdl_pymc.data.worklists.editing_workbooks import unkept_parts, workbook_contents

        contents = workbook_contents(path)
        has_other_sheets = len({place[0] for place in contents}) > 1
        has_comments = any(len(place) > 2 for place in contents)
        has_formulas = any(text.startswith("=") for text in contents.values())
        if has_other_sheets or has_comments or has_formulas or unkept_parts(path):
            return "has added sheets, comments, formulas or other parts"
    has_title = any(note.startswith("Skipped the title") for note in table.notes)
    has_other_hints = set(texts(table, ENTER_COLUMN)) - {"", A_NUMBER}
    if has_title or has_other_hints or len(results) < len(table.frame):
        return "has added notes"
    held = pd.DataFrame() if known is None else known.set_axis(known.index.astype(str))
    for result in results:
        if result.value and not _is_held(result, held):
            lacker = "" if known is None else " that this trace lacks"
            return f"holds a result{lacker}: {result.variable} of case {result.listed_as}"
    return None


def _is_held(result: Result, known: pd.DataFrame) -> bool:
    """Say whether these cases have the result, or it only says that there is none."""
    if result.variable not in known:
        return lacks_value(result.value)
    column = known[result.variable].astype("category")
    states = _with_cuts(tuple(map(label, column.cat.categories)))
    state = state_of_cell(result.value, states, "," in result.value)
    if state is None:
        return lacks_value(result.value)
    names = [name for name in (result.tagged_id, *result.spellings) if name in known.index]
    return bool(names) and label(column[names[0]]) == states[state]


def _with_cuts(states: tuple[str, ...]) -> tuple[str, ...]:
    """A frame keeps only the names of bins, but each after the first starts with its cut point."""
    with suppress(BDLError, ValueError, IndexError):
        if (bins := Numbers([float(state.split()[0]) for state in states[1:]])) == states:
            return bins
    return states


def record(
    cases: TableSource,
    worklist: TableSource,
    output: PathLike | None = None,
    *,
    net: Net | None = None,
    id_column: str | None = None,
    count_column: str | None = None,
    by_position: bool = False,
    encoding: str | None = None,
    worklist_encoding: str | None = None,
    sheet: str | None = None,
    missing: Missing = None,
    spellings: Mapping[str, Any] | None = None,
    literal: Missing = None,
    overwrite: bool = False,
) -> pd.DataFrame:
    """Merge a worklist's results into a table of cases.

    Empty results are left for later, and results that the table already holds change nothing, so
    this is safe to repeat. A result that differs from the table's value is refused. One that
    reads `pending` holds its cell until the real one comes.

    After a two-phase plan, the table also gains each case's inclusion probability, in the column
    `bdl_design`. Keep that column: `fit` uses it.

    All the lines for a ranking's case "new" are one new case, which gets an unused id. Unless
    `write_worklist` wrote them, they enrol another case each time that they are recorded.

    Parameters
    ----------
    cases
        The table that was fitted: a file, or a frame, which is not changed.
    worklist
        A file or frame with the columns case, variable and result.
    output
        Where to write the new table, if `cases` is a file. It may be that same file. One that
        cannot be kept whole, such as a workbook with charts, gets a new file beside it.
    net
        A net whose states the results must be. A variable with bins takes a number, which is kept.
        If it comes from a study file, that gives the defaults for the other arguments.
    id_column, count_column, encoding, sheet
        How `cases` was read for the fit, as in `read_cases`. A table of counts comes back with
        one row a case, each with a count of 1.
    by_position
        Confirm that cases are row numbers, in a table that seems to have ids or counts.
    worklist_encoding
        The text encoding of the worklist.
    missing
        Codes for an empty cell, as in `read_cases`. A result takes the place of such a code.
    spellings, literal
        As in `read_cases`. They settle results whose meaning is uncertain.
    overwrite
        Replace `output` even if something in it is lost.

    Returns
    -------
    DataFrame
        The new table, with all its columns. A file's cells are text.

    Examples
    --------
    >>> import pandas as pd
    >>> import bdl_pymc as bdl
    >>> cases = pd.DataFrame({"weight": [61.5, -9]})
    >>> results = pd.DataFrame({"case": [1], "variable": ["weight"], "result": [72.25]})
    >>> bdl.record(cases, results, missing=[-9])["weight"].tolist()
    [61.5, 72.25]
    """
    table, change, _ = record_results(
        cases,
        read_results(worklist, worklist_encoding),
        output,
        net,
        by_position,
        overwrite,
        id_column=id_column,
        count_column=count_column,
        encoding=encoding,
        sheet=sheet,
        missing=missing,
        spellings=spellings,
        literal=literal,
    )
    return merged_frame(table, change)


def record_results(
    cases: TableSource,
    results: tuple[Table, list[Result]],
    output: PathLike | None,
    net: Net | None,
    by_position: bool,
    overwrite: bool,
    **given: Any,
) -> tuple[Table, Merge, Path | None]:
    """Do as `record` does. Returns the old table, the change, and any file that was written."""
    if net is not None and not isinstance(net, Net):
        raise BDLError(f"`net` must be a BeliefNet, not {type(net).__name__}.")
    study = (net.study if net else Study()).for_source(cases).but(**given)
    worklist, lines = results
    if isinstance(cases, pd.DataFrame):
        if output is not None:
            raise BDLError("`output` is for cases in a file. For a frame, save the one returned.")
        table = Table(cases)
        planned = _planned_rounds(table, worklist)
        return table, merge(table, study, net, worklist, lines, by_position, planned), None
    target = None if output is None else as_path(output)
    if target and worklist.source and target.exists() and target.samefile(worklist.source):
        raise BDLError(f"{target} is the worklist. Give the new table another name.")
    variables = net.variables if net else [line.variable for line in lines]
    wanted = headings(variables, study.id_column, study.count_column)
    # The lock covers the reading too, or two commands would each add to the same old table.
    with locked(target) if target else nullcontext():
        file = open_file(as_path(cases), wanted, study.encoding, study.sheet)
        if isinstance(file, Table):
            table = _self_contained(file, net, study)
        else:
            table = file.table(every_column=True)
        planned = _planned_rounds(table, worklist)
        change = merge(table, study, net, worklist, lines, by_position, planned)
        if target is None:
            return table, change, None
        return table, change, write_merge(file, table, change, study, target, overwrite)


def _planned_rounds(table: Table, worklist: Table) -> list[PlannedRound]:
    """The designs that a worklist names, and that the table does not hold yet."""
    held = {each.tag for each in read_rounds(table)}
    files = table.source or table.frame.attrs.get(TABLE_FILE), worklist.source
    folders = [Path(file).parent for file in files if file] + [Path()]
    found = []
    for tag in dict.fromkeys(filter(None, texts(worklist, ROUND_COLUMN))):
        if tag in held:
            continue
        if planned := design_files.find(tag, worklist.frame.attrs, folders):
            found.append(planned)
        else:
            warn(
                f"The probabilities with which this round was drawn are lost, since there is no "
                f"{design_files.file_name(tag)} beside the table or the worklist. They will be "
                "fitted from the table, which can bias any question but the one that the study "
                "names. If you find that file, put it beside the table and record this list again."
            )
    return found


def _self_contained(table: Table, net: Net | None, study: Study) -> Table:
    """Spell out the positions of states and the codes behind labels, which CSV cannot hold."""
    table = with_named_states(table, net.states if net else {})
    refuse_numbered_states(table, range(len(table.names)))
    return MissingCodes(table, study.missing).emptied(table.value_codes)
