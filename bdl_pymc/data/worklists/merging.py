"""Which cells of a table a filled-in worklist changes, and the frame that results.

Nothing here touches a file.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bdl_pymc.data.cases import Net, unknown_state
from bdl_pymc.data.cells import Doubt, is_pending, says_no_value
from bdl_pymc.data.formats.headers import ROW_NAMES
from bdl_pymc.data.labels import MAX_MEASURED_STATES, distinct, find_state, is_missing, label
from bdl_pymc.data.measurements import state_of_cell
from bdl_pymc.data.parsing import has_decimal_commas, limits_of, measurement
from bdl_pymc.data.row_order import has_gaps
from bdl_pymc.data.scales import Bins
from bdl_pymc.data.settling import doubts_about_codes, is_literal, spelled_as
from bdl_pymc.data.study import Study
from bdl_pymc.data.table import OWN_ID_COLUMN, OWN_PLAN_COLUMN, MissingCodes, Roster, Table
from bdl_pymc.data.worklists.identity import case_ids, planned_cases, with_new_case_named
from bdl_pymc.data.worklists.lines import Result, texts
from bdl_pymc.errors import BDLError, listing, warn


@dataclass(frozen=True, eq=False)
class Merge:
    """The new table: each old row one or more times, then the new cases."""

    sources: np.ndarray  # for each row of the new table but the new cases, the old row it copies
    new_cases: list[str]
    new_columns: list[str]
    cells: dict[int, dict[int, str]]  # the text to put in, by new row and column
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
        exists = position < len(table.names)
        blank: tuple[np.ndarray, list[object]] = np.full(len(table.frame), -1), [None]
        self.codes, values = distinct(table.column(position)) if exists else blank
        self.texts = [self.meant(label(value)) for value in values]
        self.states = states or tuple(dict.fromkeys(filter(self._is_value, self.texts)))
        self.decimal_commas = has_decimal_commas(self.texts)
        self._has_points = any("." in text and not is_missing(text) for text in self.texts)
        self.is_measured = isinstance(states, Bins) or (not states and self._looks_measured())

    def meant(self, text: str) -> str:
        return spelled_as(text, self._study.spellings.get(self.name, ()))

    def codes_among(self, results: list[str]) -> set[str]:
        """Those that may stand for no value, as -99 does, beside the column's own numbers."""
        held = Counter(self.texts[code] for code in self.codes)
        counts = Counter(results) + held
        doubts = doubts_about_codes({t: n for t, n in counts.items() if not self.is_open(t)})
        return {own.value for own in doubts if not is_literal(self._study, self.name, own.value)}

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
        """A measured number with the column's own decimal mark; None for anything else.

        `decimal_commas` says whether the variable's other results have them.
        """
        has_comma = "," in result and self.decimal_commas
        commas = decimal_commas or has_comma
        is_range = limits_of(result, commas) and not (
            self.declared and state_of_cell(result, self.states, commas) is None
        )
        if not self.is_measured or (measurement(result, commas) is None and not is_range):
            return None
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
) -> Merge:
    cases = planned_cases(table, study, net, worklist, results, by_position)
    results = with_new_case_named(table, cases, worklist, results)
    counts = np.ones(len(table.frame), dtype=int) if cases.counts is None else cases.counts
    sources = np.repeat(np.arange(len(counts)), np.maximum(counts, 1))  # a count of 0 stays
    case_rows = np.flatnonzero(counts[sources])
    rows = dict(zip(map(str, cases.ids), case_rows.tolist(), strict=True))
    given = [result for result in results if result.value]
    columns = _columns(table, cases, worklist, given, net, study)
    given = [r._replace(value=columns[r.variable].meant(r.value)) for r in given]
    filled = [r for r in given if not columns[r.variable].is_open(r.value)]
    if marked := {r.value for r in given if columns[r.variable].is_open(r.value)}:
        warn(f"Results that read {listing(map(repr, sorted(marked)))} count as not yet known.")
    ids = case_ids(table, cases, worklist, filled)
    new_cases = sorted({*ids.values()} - rows.keys(), key=_enrolment_order)
    rows |= {name: len(sources) + position for position, name in enumerate(new_cases)}
    cells: dict[int, dict[int, str]] = defaultdict(dict)
    recorded = 0
    with_commas = {r.variable for r in filled if has_decimal_commas([r.value])}
    codes = {
        name: own.codes_among([r.value for r in filled if r.variable == name])
        for name, own in columns.items()
        if own.is_measured or not own.declared
    }
    faults: list[tuple[Result, str]] = []
    for result in filled:
        column, row = columns[result.variable], rows[ids[result.row]]
        amount = column.spelled(result.value, result.variable in with_commas)
        if result.value in codes.get(result.variable, ()):
            cures = "; ".join(Doubt(result.value).cures(column.name))
            faults.append(
                (result, f"{result.value} may be a code for no value. Correct it; or {cures}.")
            )
            continue
        if (value := amount or _checked(result, column)) is None:
            faults.append((result, _no_such_state(result, column)))
            continue
        held = column.texts[column.codes[sources[row]]] if row < len(sources) else ""
        holder = f"{table.source or 'the table'} already has"
        if column.position in cells.get(row, {}):
            held, holder = cells[row][column.position], "an earlier line gives"
        if column.is_open(held):
            cells[row][column.position] = value
            recorded += 1
        elif not column.agree(held, value):
            fault = (
                f"the result for {result.variable} is {value!r}, but {holder} {held!r}. Correct "
                "one of the two, or give a code for no value as missing (--missing)."
            )
            faults.append((result, fault))
    if faults:
        lines = [worklist.error(f"For case {r.listed_as}, {why}", r.row) for r, why in faults]
        raise BDLError("\n".join([*map(str, lines), "Nothing was recorded."]))
    # The table says which results are awaited, so that no plan buys them again.
    waiting = [r for r in given if columns[r.variable].is_open(r.value) and not r.is_new]
    ids |= case_ids(table, cases, worklist, waiting)
    for result in waiting:
        column, row = columns[result.variable], rows[ids[result.row]]
        held = column.texts[column.codes[sources[row]]]
        if column.is_open(held) and is_pending(held) != is_pending(result.value):
            cells[row].setdefault(column.position, result.value)
    new_columns = {c.position: v for v, c in columns.items() if c.position >= len(table.names)}
    added = list(new_columns.values())
    # These digests will not survive the results, so the table must keep them, and its ids.
    orders = {r.check.order for r in results if recorded and r.check and has_gaps(r.check.order)}
    _identify(table, cases, sources, rows, added, cells, bool(orders))
    plans = {
        rows[ids[r.row]]: r.plan for r in filled if r.plan and rows[ids[r.row]] >= len(sources)
    }
    if orders:
        kept = texts(table, OWN_PLAN_COLUMN)[0].split()
        plans[0] = " ".join(dict.fromkeys([*kept, *sorted(orders)]))
    _note_plans(table, plans, added, cells)
    repeated, pending = len(filled) - recorded, len(results) - len(filled)
    measured = {column.position for column in columns.values() if column.is_measured}
    return Merge(sources, new_cases, added, dict(cells), recorded, repeated, pending, measured)


def _enrolment_order(name: str) -> tuple[int, str]:
    number, _, plan = name.removeprefix("new-").partition(".")
    return int(number), plan


def _note_plans(
    table: Table, plans: dict[int, str], new_columns: list[str], cells: dict[int, dict[int, str]]
) -> None:
    """Write down which plan enrolled each new case, and in the first row any digests to keep."""
    position = table.find([OWN_PLAN_COLUMN]).get(OWN_PLAN_COLUMN)
    if position is None:
        position = len(table.names) + len(new_columns)
        if plans:
            new_columns.append(OWN_PLAN_COLUMN)
    for row, plan in plans.items():
        cells[row][position] = plan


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
        position = (in_table if net else table.find([name])).get(name)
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
    """The text to record: the net's spelling if there is a net, and otherwise as typed."""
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
    cells: dict[int, dict[int, str]],
    keeps_ids: bool,
) -> None:
    """Give each row its id and count, so that the next round knows every case by the same id."""
    id_column, grows = cases.id_column, max(rows.values(), default=-1) >= len(sources)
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
    """The new table as a frame, whose columns keep their types where they can."""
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
    """The column with these cells set, in its own type where it has such a value already."""
    values = [value for value in distinct(column)[1] if label(value)]
    known = dict(zip(map(label, values), values, strict=True))
    cells = column.astype(object).to_numpy(copy=True)
    cells[list(results)] = [known.get(text, text) for text in results.values()]
    novel = [text for text in dict.fromkeys(results.values()) if text not in known]
    if isinstance(column.dtype, pd.CategoricalDtype):
        return pd.Series(cells, dtype=column.cat.add_categories(novel).dtype)
    return pd.Series(cells).infer_objects() if novel else pd.Series(cells, dtype=column.dtype)
