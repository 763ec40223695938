"""Which cells of a table a filled-in worklist changes, and the frame that results.

Nothing here touches a file.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bdl_pymc.data.cases import Net, unknown_state
from bdl_pymc.data.cells import Doubt, is_pending, says_no_value
from bdl_pymc.data.design import joined, read_rounds
from bdl_pymc.data.design_files import PlannedRound
from bdl_pymc.data.formats.headers import ROW_NAMES
from bdl_pymc.data.labels import MAX_MEASURED_STATES, distinct, find_state, is_missing, label
from bdl_pymc.data.measurements import state_of_cell
from bdl_pymc.data.parsing import has_decimal_commas, limits_of, measurement
from bdl_pymc.data.row_order import has_gaps
from bdl_pymc.data.scales import Bins
from bdl_pymc.data.settling import doubts_about_codes, is_literal, spelled_as
from bdl_pymc.data.study import Study
from bdl_pymc.data.table import (
    OWN_DESIGN_COLUMN,
    OWN_ID_COLUMN,
    OWN_PLAN_COLUMN,
    MissingCodes,
    Roster,
    Table,
)
from bdl_pymc.data.worklists.identity import case_ids, planned_cases, with_new_case_named
from bdl_pymc.data.worklists.lines import Result, texts
from bdl_pymc.errors import BDLError, listing, warn

type Cells = dict[int, dict[int, str]]  # the text to put in, by new row and column


@dataclass(frozen=True, eq=False)
class Merge:
    """The new table: each old row one or more times, then the new cases."""

    sources: np.ndarray  # for each row of the new table but the new cases, the old row it copies
    new_cases: list[str]
    new_columns: list[str]
    cells: Cells
    recorded: int
    repeated: int  # results that the table already held
    pending: int
    measured: set[int]  # the columns that hold measured numbers


class ResultColumn:
    """One variable's column while results go into it: what is empty, and what is the same value.

    `states` are the net's. With no net, they are the values that the column holds.
    """

    def __init__(
        self, table: Table, position: int, name: str, states: tuple[str, ...] | None, study: Study
    ) -> None:
        self.position, self.name, self.declared = position, name, states is not None
        self._study, self._missing = study, MissingCodes(table, study.missing)
        values: list[object]
        if position < len(table.names):
            self.codes, values = distinct(table.column(position))
        else:  # the column is yet to be added
            self.codes, values = np.full(len(table.frame), -1), [None]
        self.texts = [self.meant(label(value)) for value in values]
        self.states = states or tuple(dict.fromkeys(filter(self._is_value, self.texts)))
        self.decimal_commas = has_decimal_commas(self.texts)
        self._has_points = any("." in text and not is_missing(text) for text in self.texts)
        self.is_measured = isinstance(states, Bins) or (not states and self._looks_measured())

    def meant(self, text: str) -> str:
        return spelled_as(text, self._study.spellings.get(self.name, ()))

    def codes_among(self, results: list[str]) -> set[str]:
        """Find the values that may stand for none, as -99 does, among the old and the new."""
        held = Counter(self.texts[code] for code in self.codes)
        counts = Counter(results) + held
        filled = {text: count for text, count in counts.items() if not self.is_open(text)}
        suspects = [doubt.value for doubt in doubts_about_codes(filled)]
        return {text for text in suspects if not is_literal(self._study, self.name, text)}

    def held(self, row: int) -> str:
        """Give the text that the old table has in a row."""
        return self.texts[self.codes[row]]

    def _is_value(self, text: str) -> bool:
        is_marker = is_missing(text) and (text != "None" or self.declared)
        is_marker |= says_no_value(text) and not is_literal(self._study, self.name, text)
        return not is_marker and not self._missing.code(self.position, text)

    def _looks_measured(self) -> bool:
        commas = self.decimal_commas
        amounts = [measurement(text, commas) for text in self.states if not limits_of(text, commas)]
        is_fractional = any(amount and amount % 1 for amount in amounts)
        return None not in amounts and (is_fractional or len(amounts) > MAX_MEASURED_STATES)

    def is_open(self, text: str) -> bool:
        if self._missing.code(self.position, text):
            return True
        return not self._is_value(text) and find_state(text, self.states) is None

    def spelled(self, result: str, decimal_commas: bool) -> str | None:
        """Return a measured number with the column's own decimal mark; None for anything else.

        `decimal_commas` says whether the variable's other results have them.
        """
        has_comma = "," in result and self.decimal_commas
        commas = decimal_commas or has_comma
        if not self.is_measured:
            return None
        if measurement(result, commas) is None:
            if limits_of(result, commas) is None:
                return None
            if self.declared and state_of_cell(result, self.states, commas) is None:
                return None  # the range spans several bins
        if self.decimal_commas:
            return result.replace(".", ",")
        return result.replace(",", ".") if self._has_points else result

    def agree(self, first: str, second: str) -> bool:
        amounts = {
            limits_of(text, "," in text) or measurement(text, "," in text)
            for text in (first, second)
        }
        if self.is_measured and None not in amounts:  # not merely in the same bin
            return len(amounts) == 1
        positions = {state_of_cell(text, self.states, "," in text) for text in (first, second)}
        if positions == {None}:
            return find_state(first, [second]) is not None
        return len(positions) == 1


def merge(
    table: Table,
    study: Study,
    net: Net | None,
    worklist: Table,
    results: list[Result],
    by_position: bool,
    planned: list[PlannedRound],
) -> Merge:
    """Work out the change that some results make, or refuse them all if any is at fault."""
    cases = planned_cases(table, study, net, worklist, results, by_position)
    results = with_new_case_named(table, cases, worklist, results)
    given = [result for result in results if result.value]
    columns = _columns(table, cases, worklist, given, net, study)
    filled, unknown = _filled_and_unknown(given, columns)

    counts = np.ones(len(table.frame), dtype=int) if cases.counts is None else cases.counts
    sources = np.repeat(np.arange(len(counts)), np.maximum(counts, 1))  # a count of 0 stays
    case_rows = np.flatnonzero(counts[sources])
    rows = dict(zip(map(str, cases.ids), case_rows.tolist(), strict=True))
    ids = case_ids(table, cases, worklist, filled)
    new_cases = sorted({*ids.values()} - rows.keys(), key=_enrolment_order)
    rows |= {name: len(sources) + position for position, name in enumerate(new_cases)}
    placed = [(result, rows[ids[result.row]]) for result in filled]
    cells = _result_cells(table, worklist, placed, columns, sources)
    recorded = sum(len(in_row) for in_row in cells.values())

    # The table says which results are awaited, so that no plan buys them again.
    waiting = [result for result in unknown if not result.is_new]
    waiting_ids = case_ids(table, cases, worklist, waiting)
    for result in waiting:
        column, row = columns[result.variable], rows[waiting_ids[result.row]]
        held = column.held(sources[row])
        if column.is_open(held) and is_pending(held) != is_pending(result.value):
            cells[row].setdefault(column.position, result.value)

    names = {column.position: name for name, column in columns.items()}
    added = [name for position, name in names.items() if position >= len(table.names)]
    # These digests will not survive the results, so the table must keep them, and its ids.
    checks = [result.check for result in results if result.check]
    orders = {check.order for check in checks if recorded and has_gaps(check.order)}
    _identify(table, cases, sources, rows, added, cells, bool(orders))
    plans = {row: result.plan for result, row in placed if result.plan and row >= len(sources)}
    if orders:
        kept = texts(table, OWN_PLAN_COLUMN)[0].split()
        plans[0] = " ".join(dict.fromkeys([*kept, *sorted(orders)]))
    _note_plans(table, plans, added, cells)
    if filled and planned:
        _note_rounds(table, planned, rows, sources, added, cells)
    return Merge(
        sources=sources,
        new_cases=new_cases,
        new_columns=added,
        cells=dict(cells),
        recorded=recorded,
        repeated=len(filled) - recorded,
        pending=len(results) - len(filled),
        measured={column.position for column in columns.values() if column.is_measured},
    )


def _filled_and_unknown(
    results: list[Result], columns: dict[str, ResultColumn]
) -> tuple[list[Result], list[Result]]:
    """Respell the results as the study says, and set apart those that give no value."""
    filled, unknown = [], []
    for typed in results:
        column = columns[typed.variable]
        result = typed._replace(value=column.meant(typed.value))
        if column.is_open(result.value):
            unknown.append(result)
        else:
            filled.append(result)
    if unknown:
        words = sorted({result.value for result in unknown})
        warn(f"Results that read {listing(map(repr, words))} count as not yet known.")
    return filled, unknown


def _result_cells(
    table: Table,
    worklist: Table,
    placed: list[tuple[Result, int]],
    columns: dict[str, ResultColumn],
    sources: np.ndarray,
) -> Cells:
    """Give the empty cells that the results fill. Each is `placed` with its new row."""
    values = defaultdict(list)
    for result, _ in placed:
        values[result.variable].append(result.value)
    with_commas = {name for name, typed in values.items() if has_decimal_commas(typed)}
    codes = {
        name: column.codes_among(values[name])
        for name, column in columns.items()
        if column.is_measured or not column.declared
    }
    cells: Cells = defaultdict(dict)
    faults: list[tuple[Result, str]] = []
    for result, row in placed:
        column = columns[result.variable]
        if result.value in codes.get(result.variable, ()):
            cures = "; ".join(Doubt(result.value).cures(column.name))
            fault = f"{result.value} may be a code for no value. Correct it; or {cures}."
            faults.append((result, fault))
            continue
        amount = column.spelled(result.value, result.variable in with_commas)
        value = amount or _checked(result, column)
        if value is None:
            faults.append((result, _no_such_state(result, column)))
            continue
        if column.position in cells.get(row, {}):
            held, holder = cells[row][column.position], "an earlier line gives"
        else:
            held = column.held(sources[row]) if row < len(sources) else ""
            holder = f"{table.source or 'the table'} already has"
        if column.is_open(held):
            cells[row][column.position] = value
        elif not column.agree(held, value):
            fault = (
                f"the result for {result.variable} is {value!r}, but {holder} {held!r}. Correct "
                "one of the two, or give a code for no value as missing (--missing)."
            )
            faults.append((result, fault))
    if faults:
        lines = [
            str(worklist.error(f"For case {result.listed_as}, {fault}", result.row))
            for result, fault in faults
        ]
        raise BDLError("\n".join([*lines, "Nothing was recorded."]))
    return cells


def _enrolment_order(name: str) -> tuple[int, str]:
    number, _, plan = name.removeprefix("new-").partition(".")
    return int(number), plan


def _note_plans(table: Table, plans: dict[int, str], new_columns: list[str], cells: Cells) -> None:
    """Write down which plan enrolled each new case, and in the first row any digests to keep."""
    position = table.find([OWN_PLAN_COLUMN]).get(OWN_PLAN_COLUMN)
    if position is None:
        position = len(table.names) + len(new_columns)
        if plans:
            new_columns.append(OWN_PLAN_COLUMN)
    for row, plan in plans.items():
        cells[row][position] = plan


def _note_rounds(
    table: Table,
    planned: list[PlannedRound],
    rows: dict[str, int],
    sources: np.ndarray,
    new_columns: list[str],
    cells: Cells,
) -> None:
    """Add some rounds to each case's record of how it was sampled. `rows` are by id."""
    position = table.find([OWN_DESIGN_COLUMN]).get(OWN_DESIGN_COLUMN)
    if position is None:
        position = len(table.names) + len(new_columns)
        new_columns.append(OWN_DESIGN_COLUMN)
    before = texts(table, OWN_DESIGN_COLUMN)
    last = max((each.number for each in read_rounds(table)), default=0)
    for number, (_, ids, samples) in enumerate(planned, last + 1):
        numbered = [sample._replace(number=number) for sample in samples]
        for place, case in enumerate(ids):
            row = rows.get(case, len(sources))
            if row < len(sources):  # the case is still in the table
                held = cells[row].get(position, before[sources[row]])
                cells[row][position] = joined([held, *(each.entry(place) for each in numbered)])


def _columns(
    table: Table,
    cases: Roster,
    worklist: Table,
    results: list[Result],
    net: Net | None,
    study: Study,
) -> dict[str, ResultColumn]:
    columns: dict[str, ResultColumn] = {}
    added: list[str] = []
    in_table = table.find(net.variables) if net else {}
    for result in results:
        if result.variable in columns:
            continue
        name = result.variable
        if net is not None:
            known = find_state(name, net.variables)
            try:
                name = net.variables[net.index(name) if known is None else known]
            except BDLError as error:
                raise worklist.error(str(error), result.row) from None
        position = in_table.get(name) if net else table.find([name]).get(name)
        if position is None:
            if find_state(name, added) is None:
                warn(f"{table.source or 'The table'} has no column {name!r}, so one is added.")
                added.append(name)
            position = len(table.names) + (find_state(name, added) or 0)
        elif position in (cases.id_column, cases.count_column):
            raise worklist.error(f"{name!r} is the column of ids or counts.", result.row)
        columns[result.variable] = ResultColumn(
            table, position, name, net.states[name] if net else None, study
        )
    return columns


def _checked(result: Result, column: ResultColumn) -> str | None:
    """Return the text to record: the net's spelling if there is a net, and otherwise as typed."""
    if not column.declared:
        if column.states and result.value not in column.states:
            warn(
                f"The result {result.value!r} is new to {result.variable}, which so far holds "
                f"{listing(map(repr, column.states))}. Give the net (--net) to check results."
            )
            column.states += (result.value,)
        return result.value
    position = state_of_cell(result.value, column.states)
    return None if position is None else column.states[position]


def _no_such_state(result: Result, column: ResultColumn) -> str:
    message = unknown_state(result.variable, result.value, column.states)
    if isinstance(column.states, Bins):
        return message
    cures = "; ".join(Doubt(result.value).cures(column.name, can_stay=False))
    return (
        f"{message} If it is a new state, add it to the `states` of {column.name} in the study or "
        f"network file; {cures}."
    )


def _identify(
    table: Table,
    cases: Roster,
    sources: np.ndarray,
    rows: dict[str, int],
    new_columns: list[str],
    cells: Cells,
    keeps_ids: bool,
) -> None:
    """Give each row its id and count, so that the next round knows every case by the same id."""
    id_column = cases.id_column
    grows = max(rows.values(), default=-1) >= len(sources)
    # A frame's index holds ids of any kind, but a file's row numbers cannot say new-1.
    loses_ids = grows if table.source else cases.counts is not None
    needs_ids = id_column is None and (keeps_ids or loses_ids)
    if needs_ids:
        id_column = len(table.names) + len(new_columns)
        new_columns.append(OWN_ID_COLUMN)
    has_row_names = ROW_NAMES in table.unnamed and id_column != 0
    for name, row in rows.items():
        is_new = row >= len(sources)
        is_split = not is_new and cases.counts is not None and cases.counts[sources[row]] > 1
        if id_column is not None and (needs_ids or is_new or is_split):
            cells[row][id_column] = name
        if cases.count_column is not None and (is_new or is_split):
            cells[row][cases.count_column] = "1"
        if has_row_names and (is_new or is_split):
            cells[row][0] = name if is_new else f"case-{name}"


def merged_frame(table: Table, change: Merge) -> pd.DataFrame:
    """Return the new table as a frame, whose columns keep their types where they can."""
    old = table.frame.iloc[change.sources]
    frame = old.reset_index(drop=True).reindex(range(len(old) + len(change.new_cases)))
    for name in change.new_columns:
        frame[name] = pd.Series(None, index=frame.index, dtype=object)
    by_column: dict[int, dict[int, str]] = defaultdict(dict)
    for row, cells in change.cells.items():
        for position, text in cells.items():
            by_column[position][row] = text
    for position in range(frame.shape[1]):
        if position in by_column and position in change.measured:
            frame.isetitem(
                position, _with_numbers(frame.iloc[:, position], by_column[position], table)
            )
        elif position in by_column:
            frame.isetitem(position, _updated(frame.iloc[:, position], by_column[position]))
        elif (
            change.new_cases
            and position < old.shape[1]
            and old.dtypes.iloc[position] in ("int64", "bool")
        ):
            # A gap turns whole numbers into floats, which cannot hold a long one.
            whole = old.iloc[:, position].reset_index(drop=True).convert_dtypes()
            frame.isetitem(position, whole.reindex(frame.index))
    if old.index.is_unique and not (table.source and change.new_cases):
        new = pd.Index(change.new_cases, name=old.index.name)
        frame.index = old.index.append(new) if len(new) else old.index
    return frame


def _with_numbers(column: pd.Series, results: dict[int, str], table: Table) -> pd.Series:
    """Measured numbers go into a frame as numbers, unless its column holds text."""
    amounts = [measurement(text, "," in text) for text in results.values()]
    is_numeric = column.dtype.kind in "iuf" or column.isna().all()
    if table.source or None in amounts or not is_numeric:
        return _updated(column, results)
    numbers = column.copy() if column.dtype.kind == "f" else column.astype(float)
    numbers.iloc[list(results)] = np.array(amounts, dtype=numbers.to_numpy(na_value=np.nan).dtype)
    return numbers


def _updated(column: pd.Series, results: dict[int, str]) -> pd.Series:
    """Return the column with these cells set, in its own type where it has such a value already."""
    values = [value for value in distinct(column)[1] if label(value)]
    known = dict(zip(map(label, values), values, strict=True))
    cells = column.astype(object).to_numpy(copy=True)
    cells[list(results)] = [known.get(text, text) for text in results.values()]
    novel = [text for text in dict.fromkeys(results.values()) if text not in known]
    if isinstance(column.dtype, pd.CategoricalDtype):
        return pd.Series(cells, dtype=column.cat.add_categories(novel).dtype)
    return pd.Series(cells).infer_objects() if novel else pd.Series(cells, dtype=column.dtype)
