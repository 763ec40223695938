"""The one reader, from a file or a frame to `Cases`.

`open_cases` reads the table as the study says, empties its codes for missing and finds its ids.
It needs no net. `encode_table` then turns each cell into the position of its state.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np
import pandas as pd

from bdl_pymc.data.cells import is_pending, lacks_value
from bdl_pymc.data.covariates import covariate
from bdl_pymc.data.design import Round, are_phase_two_weights, as_column, read_design
from bdl_pymc.data.design_files import unrecorded
from bdl_pymc.data.formats.sources import TableSource, read_table
from bdl_pymc.data.id_column import find_id_column
from bdl_pymc.data.labels import (
    column_key,
    distinct,
    folded,
    label,
    matching_states,
    states_from_column,
    states_from_frame,
)
from bdl_pymc.data.measurements import (
    amounts_and_limits,
    declared_states,
    not_a_number,
    state_of_cell,
)
from bdl_pymc.data.parsing import ParsedColumn, measurement, spelled_range
from bdl_pymc.data.row_order import FIRST_ROW, POSITIONS, Numbering, order_of, row_numbers
from bdl_pymc.data.scales import Bins, Numbers
from bdl_pymc.data.settling import (
    doubts_about_codes,
    is_asked,
    refuse_doubts,
    respelled,
    settled,
    value_counts,
)
from bdl_pymc.data.study import Study
from bdl_pymc.data.table import (
    OWN_CLUSTER_COLUMN,
    OWN_COLUMNS,
    OWN_DESIGN_COLUMN,
    OWN_ID_COLUMN,
    OWN_ORDER_COLUMN,
    OWN_PENDING_COLUMN,
    OWN_ROW_COLUMN,
    OWN_STRATA_COLUMN,
    OWN_TYPED_COLUMN,
    OWN_WEIGHT_COLUMN,
    TABLE_FILE,
    TOTALS,
    Missing,
    MissingCodes,
    Roster,
    Table,
    may_name_weights,
    read_groups,
    read_weights,
    roster,
    warn_of_ignored_weights,
    weight_position,
)
from bdl_pymc.data.typed_cells import Notes, Typed, notes_column, notes_on, tallied
from bdl_pymc.errors import BDLError, listing, suggest, warn
from bdl_pymc.propagation.layout import MISSING

COUNT_NAMES = {"count", "counts", "n", "freq", "frequency", "numcases"}


@runtime_checkable
class Net(Protocol):
    """What a table needs to know of a `BeliefNet`."""

    @property
    def variables(self) -> tuple[str, ...]: ...
    @property
    def states(self) -> Mapping[str, tuple[str, ...]]: ...
    @property
    def covariates(self) -> tuple[str, ...]: ...
    @property
    def study(self) -> Study: ...
    def index(self, variable: str) -> int: ...
    def decode(self, codes: np.ndarray, ids: pd.Index | None = None) -> pd.DataFrame: ...


@dataclass(frozen=True, eq=False)
class Cases:
    codes: np.ndarray  # (N, V) int16 state positions in the net's variable order, or MISSING
    ids: pd.Index  # (N,) unique, named "case"; all int64 or all text
    numbering: Numbering | None = None  # None if the ids are the user's own
    weights: np.ndarray | None = None  # (N,) survey weights
    covariates: pd.DataFrame | None = None  # a column for each of the net's, indexed by id
    numbers: pd.DataFrame | None = None  # likewise, for the variables that keep their numbers
    clusters: np.ndarray | None = None  # (N,) numbered from 0, and each within one stratum
    strata: np.ndarray | None = None  # (N,) likewise
    limits: np.ndarray | None = None  # (N, numbers, 2) the ends of each range; NaN for other cells
    pending: np.ndarray | None = None  # (N, V) the empty cells whose results are on their way
    rounds: tuple[Round, ...] = ()  # in which cells were drawn with known probabilities
    typed: tuple[Typed, ...] = ()  # the covariates' cells that lost something when they were read

    def covariate_table(self) -> pd.DataFrame:
        """Give the covariates, as a table with no columns if there are none."""
        return pd.DataFrame(index=self.ids) if self.covariates is None else self.covariates

    def limits_of(self, name: str) -> np.ndarray | None:
        """Give the ends (N, 2) of a variable's ranges, or None if it has no range.

        For a case with a range, `numbers` holds only a stand-in.
        """
        if self.limits is None or self.numbers is None or name not in self.numbers:
            return None
        limits = self.limits[:, self.numbers.columns.get_loc(name)]
        return None if np.isnan(limits).all() else limits

    def numbers_as_written(self, name: str) -> np.ndarray:
        """Give a variable's numbers (N,), with each range as text."""
        assert self.numbers is not None
        if (limits := self.limits_of(name)) is None:
            return self.numbers[name].to_numpy()
        cells, is_range = self.numbers[name].to_numpy(dtype=object), ~np.isnan(limits[:, 0])
        cells[is_range] = [spelled_range(*ends) for ends in limits[is_range]]
        return cells


class Opened(NamedTuple):
    """A table whose codes for missing are emptied."""

    table: Table
    study: Study  # with the caller's arguments, and the id column that was found
    variables: list[str]


@dataclass(frozen=True, eq=False)
class Reading:
    """Cases, and an account of how a table became them."""

    cases: Cases  # with no numbering yet, since only a fit needs one
    table: Table
    roster: Roster
    markers: dict[str, int]  # cells that were read as missing, by their text
    doubts: list[str]  # whatever was skipped, ignored or absent
    typed: Notes  # the cases' `typed`, row by row

    def frame(self, net: Net, *, numbered: bool = False) -> pd.DataFrame:
        """Return the cases as categorical columns.

        If `numbered`, two more pass on their numbering. They do so too for a file with no ids
        whose numbers are respelled, since a worklist could not then be checked by the frame.
        """
        frame = net.decode(self.cases.codes, self._index())
        if self.cases.covariates is not None:
            frame = frame.join(self.cases.covariates.set_axis(frame.index))
        if self.cases.numbers is not None:
            for name in self.cases.numbers:
                frame[name] = self.cases.numbers_as_written(name)
        if self.cases.pending is not None:
            names = np.array(net.variables)
            frame[OWN_PENDING_COLUMN] = [
                "\n".join(names[is_awaited]) for is_awaited in self.cases.pending
            ]
        if self.typed:
            frame[OWN_TYPED_COLUMN] = notes_column(self.typed, len(frame))
        design = {
            OWN_WEIGHT_COLUMN: self.cases.weights,
            OWN_CLUSTER_COLUMN: self.cases.clusters,
            OWN_STRATA_COLUMN: self.cases.strata,
        }
        for name, values in design.items():
            if values is not None:
                frame[name] = values
        if self.cases.rounds:
            frame[OWN_DESIGN_COLUMN] = as_column(self.cases.rounds)
        if self.table.source:
            frame.attrs[TABLE_FILE] = str(Path(self.table.source).absolute())
        numbered = numbered or (self._has_no_ids() and self._respells_numbers())
        if numbered and (numbering := self.numbering(net)) is not None:
            frame[OWN_ROW_COLUMN], frame[OWN_ORDER_COLUMN] = numbering
        return frame

    def numbering(self, net: Net) -> Numbering | None:
        table, cases = self.table, self.roster
        if cases.ids.empty:
            return None
        if OWN_ORDER_COLUMN in table.names:
            order = label(table.frame[OWN_ORDER_COLUMN].iloc[0])
        elif self._has_no_ids():
            order = order_of(table, cases, table.find(self._last_resorts(net)).values())
        elif table.source and table.find([OWN_ID_COLUMN]) == {OWN_ID_COLUMN: cases.id_column}:
            order = ""
        else:
            return None
        return Numbering(row_numbers(table, cases), order)

    def _last_resorts(self, net: Net) -> list[str]:
        """List the variables that the digest of the rows' order should do without, if it can."""
        has_gaps = (self.cases.codes == MISSING).any(axis=0)
        for_sale = [name for name, is_open in zip(net.variables, has_gaps, strict=True) if is_open]
        # If only one can be bought, a stray result finds its cell taken, or a row like its own.
        names = for_sale if len(for_sale) == 1 else []
        if self.table.source:
            return names
        # A frame may hold bins for the file's numbers, and a cluster's value in all of its rows.
        binned = [name for name in net.variables if isinstance(net.states[name], Bins)]
        exact = self._exact_numbers()
        return [*names, *(name for name in binned if name not in exact), *net.study.per_cluster]

    def _exact_numbers(self) -> list[str]:
        """List the variables that keep their numbers, and have no range."""
        names = [] if self.cases.numbers is None else list(self.cases.numbers)
        return [name for name in names if self.cases.limits_of(name) is None]

    def _respells_numbers(self) -> bool:
        """Say whether a file's column of numbers holds dates, units or any other text."""
        if not self.table.source:
            return False
        numeric = self._exact_numbers()
        if self.cases.covariates is not None:
            numeric += list(self.cases.covariates.select_dtypes("number"))
        return any(
            measurement(value) is None and not lacks_value(value)
            for position in self.table.find(numeric).values()
            for value in distinct(self.table.column(position))[1]
        )

    def _has_no_ids(self) -> bool:
        """A frame's index holds ids if it is text or has a name, but for our own range."""
        index = self.table.frame.index
        is_our_range = index.name == "case" and isinstance(index, pd.RangeIndex)
        is_numbered = index.name in (None, POSITIONS) or is_our_range
        return self.roster.id_column is None and self.roster.ids.dtype.kind == "i" and is_numbered

    def _index(self) -> pd.Index:
        """Return the ids in a form that `_has_no_ids` and `row_numbers` will recognise."""
        ids = self.cases.ids
        if not self._has_no_ids():
            return pd.Index(ids.array, name="case")
        rows = row_numbers(self.table, self.roster)
        is_plain = rows is not None and np.array_equal(rows, ids + FIRST_ROW)
        if (is_plain or self.roster.counts is not None) and ids.equals(pd.RangeIndex(len(ids))):
            return pd.RangeIndex(len(ids), name="case")
        return ids.rename(POSITIONS)


def read_cases(
    path_or_frame: TableSource,
    net: Net,
    id_column: str | None = None,
    count_column: str | None = None,
    *,
    encoding: str | None = None,
    sheet: str | None = None,
    missing: Missing = None,
    weight_column: str | None = None,
    cluster_column: str | None = None,
    strata_column: str | None = None,
    probability_column: Mapping[str, str] | None = None,
    spellings: Mapping[str, Any] | None = None,
    literal: Missing = None,
) -> pd.DataFrame:
    """Read a table of cases, and match its columns and values to a net by name.

    Parameters
    ----------
    path_or_frame
        A DataFrame, or a file: CSV, TSV, columns parted by spaces, .xlsx, .dta (Stata), .sav
        (SPSS), .xpt or .sas7bdat (SAS), .jsonl, .parquet, .arff or .cas (Netica). A text file may
        be gzipped.
    net
        The net whose variables head the columns. Other columns are ignored, with a warning.
        If it comes from a study file, that gives the defaults for the other arguments.
    id_column
        The column of case ids. By default it is found by its heading, such as `MRN` or `record_id`,
        or by its serial numbers. Failing that, the ids are a frame's index, or the positions of
        a file's data rows, counted from 0.
    count_column
        The column that says how many cases each row stands for.
    encoding
        The text encoding of a CSV or TSV file. The default is UTF-8.
    sheet
        The sheet of a workbook, if more than one could be meant.
    missing
        Codes that stand for an empty cell: one list for all variables, or lists by column, where
        "*" means all. They add to the study's own. A warning says how many cells each emptied.
    weight_column
        The column of survey weights, by which questions are answered for the population. They
        come back as a last column, `bdl_weight`.
    cluster_column, strata_column
        The columns of a survey's clusters and strata, for which intervals then allow. Several rows
        for one subject are a cluster too. They come back as `bdl_cluster` and `bdl_stratum`.
    probability_column
        By costly variable, the column of the probabilities with which cases were chosen for it, as
        {"pcr": "p"}. It may be filled for the tested alone. They come back within `bdl_design`.
    spellings
        By column, a state and then its other spellings, as {"marker": ["pos", "+"]}, or several
        such lists.
    literal
        By column, values that are just what they say, though they look like codes for missing.

    Returns
    -------
    DataFrame
        One categorical column a variable and one row a case, indexed by case id. A range such as
        `<0.5` stays text among its numbers, and `bdl_pending` names any results that are awaited.
        `bdl_typed` notes the ranges and words that a covariate's numbers no longer show.

    Examples
    --------
    >>> import pandas as pd
    >>> import bdl_pymc as bdl
    >>> net = bdl.BeliefNet({"age": bdl.Bins([40, 55])})
    >>> bdl.read_cases(pd.DataFrame({"age": [39.5, 55]}), net)["age"].tolist()
    ['below 40', '55 or more']
    """
    if not isinstance(net, Net):
        raise BDLError(f"read_cases takes a table and then a BeliefNet, not {type(net).__name__}.")
    reading = read(
        path_or_frame,
        net,
        id_column=id_column,
        count_column=count_column,
        weight_column=weight_column,
        cluster_column=cluster_column,
        strata_column=strata_column,
        probability_column=probability_column,
        encoding=encoding,
        sheet=sheet,
        missing=missing,
        spellings=spellings,
        literal=literal,
    )
    for doubt in reading.doubts:
        warn(doubt)
    return reading.frame(net)


def encode_cases(
    net: Net,
    frame: pd.DataFrame | None,
    weight_column: str | None = None,
    uses_weights: bool = False,
    **design: Any,
) -> Cases:
    """Encode a raw frame, or None for no cases.

    Unless the caller `uses_weights`, any survey weights are dropped, with a warning.
    """
    frame = pd.DataFrame() if frame is None else Table.of(frame).frame
    reading = read(frame, net, weight_column=weight_column, **design)
    for doubt in reading.doubts:
        warn(doubt)
    cases = replace(reading.cases, numbering=reading.numbering(net))
    if cases.weights is not None and not uses_weights:
        warn_of_ignored_weights()
        return replace(cases, weights=None)
    return cases


def read(source: TableSource, net: Net, **given: Any) -> Reading:
    """Read by the net's study, with the `given` arguments laid over it."""
    table, study, _ = open_cases(source, net.study, [*net.variables, *net.covariates], **given)
    return encode_table(net, table, study)


def open_cases(
    source: TableSource,
    study: Study,
    variables: Sequence[str] | None = None,
    *,
    not_ids: Iterable[str] = (),
    skips_repeated: bool = False,
    **given: Any,
) -> Opened:
    """Open a table by a study, with the `given` arguments laid over that.

    With no `variables`, every column is one but for the ids, counts and weights. `not_ids` then
    names any that must not be taken for the ids, and one may skip the headings that are repeated.
    """
    study = study.for_source(source).but(**given)
    roles = (study.id_column, study.count_column, study.weight_column, study.cluster_column)
    table = read_table(source, headings(variables or [], *roles), study.encoding, study.sheet)
    study = with_id_column(study, table, [*(variables or []), *not_ids])
    if variables is None:
        variables = variable_columns(
            table, study.id_column, *roles[1:], *study.probability_column.values()
        )
        variables = [name for name in variables if not (skips_repeated and name in table.repeated)]
    codes = MissingCodes(table, study.missing)
    # Every case has a cluster, so there a code such as 99 is only a name.
    coded = [name for name in variables if name != study.cluster_column]
    table = codes.emptied(coded, note_unused=given.get("missing") is not None)
    return Opened(respelled(table, study), study, list(variables))


def with_id_column(study: Study, table: Table, variables: Sequence[str]) -> Study:
    """Find the id column, unless one is named or a frame has an index of the user's own."""
    index = table.frame.index
    has_own_index = index.name is not None or index.dtype.kind not in "iu"
    if study.id_column or has_own_index:
        return study
    others = headings(variables, study.count_column or table.count_column, study.weight_column)
    others += headings([*study.left_out, *study.keep], study.cluster_column, study.strata_column)
    others += study.probability_column.values()
    return study.but(id_column=find_id_column(table, set(others) - table.repeated))


def encode_table(net: Net, table: Table, study: Study) -> Reading:
    cases = roster(table, study.id_column, study.count_column, len(net.variables))
    table = with_named_states(table, net.states)
    columns = table.find(net.variables)
    if not columns and not table.find(net.covariates) and table.frame.shape != (0, 0):
        raise table.error(
            f"No column is a variable of the net. The columns are {listing(map(repr, table.names))}"
            f", and the variables are {listing(map(repr, net.variables))}."
        )
    codes = np.full((len(table.frame), len(net.variables)), MISSING, dtype=np.int16)
    markers: dict[str, int] = {}
    for variable, column in columns.items():
        if column in (cases.id_column, cases.count_column):
            message = "This is a variable of the net, so it cannot also hold the ids or counts."
            raise table.error(message, column=column)
        codes[:, net.index(variable)] = encode_column(net, variable, table, column, markers)
    has_result = dict(zip(net.variables, (codes != MISSING).T, strict=True))
    weights, weight_at = None, weight_position(table, study.weight_column)
    if weight_at is not None:
        if weight_at in (*columns.values(), cases.id_column, cases.count_column):
            message = "This holds a variable, ids or counts, so it cannot also hold the weights."
            raise table.error(message, column=weight_at)
        if weight_at not in table.find(study.keep).values():
            _refuse_phase_two_weights(table, weight_at, has_result, cases)
        weights = cases.expand(read_weights(table, weight_at))
    plain = settled(table, [name for name in net.covariates if is_asked(study, name)], study)
    doubts = [*plain.notes, *_unmatched(net, study, table, columns, cases, weight_at)]
    pending = _pending(net, table, codes)
    rows = cases.expand(np.arange(len(table.frame)))
    rounds = read_design(table, dict(study.probability_column), has_result)
    covariates = _covariates(net.covariates, plain, study, cases)
    typed = notes_on(plain, covariates, rows)
    encoded = Cases(
        cases.expand(codes),
        cases.ids,
        weights=weights,
        covariates=covariates,
        typed=tallied(typed),
        pending=cases.expand(pending) if pending.any() else None,
        rounds=tuple(each.of_rows(rows) for each in rounds),
        **_numbers(net, table, study, cases),
        **_design(table, study, cases),
    )
    if table.source:
        by_case = {name: mask[rows] for name, mask in has_result.items()}
        doubts += unrecorded(Path(table.source), cases.ids, by_case, encoded.rounds)
    encoded = _shared_within_clusters(net, table, encoded)
    return Reading(encoded, table, cases, markers, doubts, typed)


def _refuse_phase_two_weights(
    table: Table, position: int, has_result: dict[str, np.ndarray], cases: Roster
) -> None:
    """As survey weights, they would count the untested twice: as they are, and through others."""
    column = ParsedColumn(table.column(position))
    weights = cases.expand(column.amounts[column.codes])
    for variable, is_tested in has_result.items():
        if are_phase_two_weights(weights, cases.expand(is_tested)):
            fault = (
                f"These weights follow the probability of having {variable}, so they are no survey "
                "weights: the untested cases are in the table already. Put each case's probability "
                "of being tested in a column p, and give that instead, as "
                f"probability_column={{{variable!r}: 'p'}} (--probability-column {variable}=p). "
                "If they are a survey's after all, also name their column in the study's `keep` "
                "(--keep)."
            )
            raise table.error(fault, column=position)


def _numbers(net: Net, table: Table, study: Study, cases: Roster) -> dict[str, Any]:
    """Read the fields `numbers` and `limits` of `Cases`."""
    names = [name for name in net.variables if isinstance(net.states[name], Numbers)]
    found, columns = np.full((len(cases.ids), len(names), 3), np.nan), table.find(names)
    for name, column in columns.items():
        found[:, names.index(name)] = cases.expand(amounts_and_limits(table, name, column))
    if table.source:  # a frame may come from `read_cases`, where its codes were settled
        doubts = {
            name: doubts_about_codes(value_counts(table.column(column)))
            for name, column in columns.items()
        }
        refuse_doubts(table, study, doubts)
    return {
        "numbers": pd.DataFrame(found[..., 0], cases.ids, names) if names else None,
        "limits": None if np.isnan(found[..., 1:]).all() else found[..., 1:],
    }


def _pending(net: Net, table: Table, codes: np.ndarray) -> np.ndarray:
    """Mark (rows, V) the awaited results, by the cells' words or the column of `read_cases`."""
    pending = np.zeros(codes.shape, dtype=bool)
    for name, column in table.find([*net.variables, OWN_PENDING_COLUMN]).items():
        if table.column(column).dtype.kind in "iufb":
            continue
        places, values = distinct(table.column(column))
        if name == OWN_PENDING_COLUMN:
            listed = [np.isin(net.variables, label(value).split("\n")) for value in values]
            pending |= np.array(listed)[places]
        else:
            pending[:, net.index(name)] |= np.array(list(map(is_pending, values)))[places]
    return pending & (codes == MISSING)


def _design(table: Table, study: Study, cases: Roster) -> dict[str, Any]:
    """Read the `clusters` and `strata` of `Cases`. Surveys number clusters within strata."""
    strata = read_groups(table, study.strata_column, OWN_STRATA_COLUMN, "strata")
    clusters = read_groups(table, study.cluster_column, OWN_CLUSTER_COLUMN, "clusters")
    if clusters is not None and strata is not None:
        clusters = clusters + strata * (clusters.max(initial=0) + 1)
    found = {"clusters": clusters, "strata": strata}
    return {
        name: pd.factorize(cases.expand(groups))[0]
        for name, groups in found.items()
        if groups is not None
    }


def _shared_within_clusters(net: Net, table: Table, cases: Cases) -> Cases:
    """A value that belongs to a cluster holds for all of its rows, wherever it was entered."""
    if cases.clusters is None or not net.study.per_cluster:
        return cases
    codes = cases.codes.copy()
    numbers = None if cases.numbers is None else cases.numbers.copy()
    limits = None if cases.limits is None else cases.limits.copy()
    for name in net.study.per_cluster:
        positions = pd.Series(codes[:, net.index(name)], cases.ids)
        states = positions.where(positions != MISSING)
        cells = states if numbers is None or name not in numbers else numbers[name]
        if (differs := cells.groupby(cases.clusters).transform("nunique") > 1).any():
            raise table.error(
                f"{name} has one value for each cluster, but differs among the cases "
                f"{listing(cases.ids[differs & cells.notna()], 6)}. Correct those, or take it out "
                "of the study's `per_cluster`."
            )
        codes[:, net.index(name)] = (
            states.groupby(cases.clusters).transform("first").fillna(MISSING)
        )
        if numbers is not None and name in numbers:
            numbers[name] = cells.groupby(cases.clusters).transform("first")
            if limits is not None:
                ends = limits[:, numbers.columns.get_loc(name)]
                ends[:] = pd.DataFrame(ends).groupby(cases.clusters).transform("first")
    return replace(cases, codes=codes, numbers=numbers, limits=limits)


def _covariates(
    names: Sequence[str], table: Table, study: Study, cases: Roster
) -> pd.DataFrame | None:
    if not names or not table.names:
        return None
    rows = cases.expand(np.arange(len(table.frame)))
    positions = {name: table.require(name, "to serve as a covariate") for name in names}
    columns = {name: covariate_at(table, at, name, study)[rows] for name, at in positions.items()}
    return pd.DataFrame(columns, cases.ids)


def covariate_at(
    table: Table, position: int, name: str, study: Study
) -> np.ndarray | pd.Categorical:
    """Read one column as a covariate, with what the study says of it."""
    groups = headings([], study.cluster_column, study.strata_column)
    cells = covariate(
        table.column(position),
        table.declares_levels(position),
        is_group=column_key(name) in map(column_key, groups),
        date_order=study.dates.get(name),
    )
    if isinstance(cells, pd.Categorical) and name in study.levels:
        first = [level for level in study.levels[name] if level in cells.categories]
        cells = cells.reorder_categories(list(dict.fromkeys([*first, *cells.categories])))
    return cells


def with_named_states(table: Table, states: Mapping[str, Sequence[str]]) -> Table:
    """Where a format writes #0 for the first state, put these variables' names in its place."""
    if not table.numbers_states:
        return table
    frame = table.frame.copy(deep=False)
    for variable, column in table.find(states).items():
        names = {f"#{position}": state for position, state in enumerate(states[variable])}
        frame.isetitem(column, table.column(column).replace(names))
    return replace(table, frame=frame)


def refuse_numbered_states(table: Table, columns: Iterable[int]) -> None:
    if not table.numbers_states:
        return
    for column in columns:
        numbered = table.column(column).str.fullmatch("#[0-9]+", na=False).to_numpy(dtype=bool)
        if numbered.any():
            message = "This gives a state by its position, so it needs a net that declares it."
            raise table.error(message, int(numbered.argmax()), column)


def unknown_state(variable: str, value: object, states: tuple[str, ...]) -> str:
    """Say why a value is not accepted as a state."""
    if isinstance(states, Bins):
        return not_a_number(variable, value)
    if rivals := [repr(states[position]) for position in matching_states(value, states)]:
        return f"{label(value)!r} could be any of {listing(rivals)}. Spell it as the net does."
    shown = label(value)[:80]
    return f"{variable} has no state {shown!r}. {suggest(shown, states)}"


def encode_column(
    net: Net, variable: str, table: Table, column: int, markers: dict[str, int]
) -> np.ndarray:
    """Give each row's state as a position. Texts that were read as empty add to `markers`."""
    parsed = ParsedColumn(table.column(column))
    positions = np.full(len(parsed.values), MISSING, dtype=np.int16)
    states, unmatched = net.states[variable], pd.unique(parsed.codes)
    labels = {code: text for text, code in table.value_codes.get(table.names[column], {}).items()}
    if isinstance(states, Bins):
        positions[parsed.is_number] = states.positions(parsed.amounts[parsed.is_number])
        unmatched = unmatched[~parsed.is_number[unmatched]]
    for code in unmatched:  # in order of appearance, so the first fault is the one named
        value = parsed.values[code]
        spelled = parsed.bare[code] if isinstance(states, Bins) else value
        position = state_of_cell(spelled, states, parsed.decimal_commas)
        if position is None and label(value) in labels:  # a number that the file has a label for
            position = state_of_cell(labels[label(value)], states)
        if position is not None:
            positions[code] = position
        elif matching_states(value, states) or not lacks_value(value):
            fault = unknown_state(variable, value, states)
            raise table.error(fault, parsed.first_row(code), column)
        elif text := label(value):
            markers[text] = markers.get(text, 0) + int(parsed.counts[code])
    return positions[parsed.codes]


def _unmatched(
    net: Net,
    study: Study,
    table: Table,
    columns: dict[str, int],
    cases: Roster,
    weight_at: int | None,
) -> list[str]:
    used = {*columns.values(), cases.id_column, cases.count_column, weight_at}
    others = headings(net.covariates, study.cluster_column, study.strata_column)
    others += study.probability_column.values()
    left_out = set(net.study.left_out)
    used.update(table.find([*OWN_COLUMNS, *left_out - table.repeated, *others]).values())
    used.update(position for position, name in enumerate(table.names) if name in left_out)
    ignored = [name for position, name in enumerate(table.names) if position not in used]
    absent = [variable for variable in net.variables if variable not in columns]
    doubts = []
    if ignored:
        doubt = f"Ignored columns that are not in the net: {listing(map(repr, ignored), 20)}."
        for name in ignored:
            if cases.count_column is None and folded(name) in COUNT_NAMES:
                doubt += f" Each row was read as one case: is {name!r} the count column?"
            if weight_at is None and may_name_weights(name):
                doubt += f" If {name!r} holds survey weights, name it as the weight column."
        doubts.append(doubt)
    if absent and table.names:
        doubts.append(f"No column for {listing(map(repr, absent), 20)}: missing in every case.")
    return doubts


def headings(variables: Sequence[str], *others: str | None) -> list[str]:
    """Return the names by which a header row is recognised."""
    return [*variables, *(label(name) for name in others if name is not None)]


def variable_columns(
    table: Table, id_column: str | None, count_column: str | None, *design: str | None
) -> list[str]:
    """Where there is no net, every named column is a variable, but for those with other roles."""
    others = headings(OWN_COLUMNS, id_column, count_column or table.count_column, *design)
    skipped = table.find(others).values()
    return [
        label(name)
        for position, name in enumerate(table.names)
        if position not in skipped and name not in table.unnamed
    ]


def states_from_table(
    table: Table,
    variables: Sequence[str],
    id_column: str | None = None,
    count_column: str | None = None,
    given: Mapping[str, Any] | None = None,
    study: Study | None = None,
) -> dict[str, Any]:
    """Return each variable's states: those `given`, or else those that occur in its column."""
    cases = roster(table, id_column, count_column, len(variables))
    found = table.find(variables)
    _refuse_heading_as_value(table, list(found.values()))
    _check_last_row(table, sorted(found.values()))
    states = declared_states(table, variables, given, cases.counts)
    table = settled(table, [name for name in variables if name not in states], study or Study())
    for variable in [variable for variable in variables if variable not in states]:
        if variable not in found:
            table.require(
                variable, "to take its states from, and none are given (states=, --states)"
            )
        column = table.column(found[variable])
        refuse_numbered_states(table, [found[variable]])
        try:
            if declared := table.states.get(table.names[found[variable]]):
                states[variable] = declared
            elif not table.source and isinstance(column.dtype, pd.CategoricalDtype):
                states |= states_from_frame(column.to_frame(variable), [variable])
            else:
                states[variable] = states_from_column(variable, column, cases.counts)
        except BDLError as error:
            raise table.error(str(error)) from None
    return {variable: states[variable] for variable in variables}


def _refuse_heading_as_value(table: Table, columns: list[int]) -> None:
    """Refuse a row that repeats the header, whose headings would otherwise become states."""
    same = np.full(len(table.frame), bool(table.source) and len(columns) > 1)
    for column in columns:
        if same.any():
            codes, values = distinct(table.column(column))
            same &= np.array([label(v) == label(table.names[column]) for v in values])[codes]
    if same.any():
        message = "This row repeats the header. Delete it, or add a header if the table has none."
        raise table.error(message, int(same.argmax()))


def _check_last_row(table: Table, columns: list[int]) -> None:
    """Look for a footer, which is a last row whose first value is in no other row."""
    last = len(table.frame) - 1
    if not table.source or len(columns) < 2 or last < 1:
        return
    first = table.column(columns[0])
    text, *others = (label(table.frame.iat[last, column]) for column in columns)
    if not text or measurement(text) is not None or (first == first.iat[last]).sum() > 1:
        return
    if text.casefold() in TOTALS:
        raise table.error("This is a row of totals, not a case. Delete it.", last)
    if not any(others) and last >= 10:
        warn(
            f"{table.source}, {table.where(last)}: {text!r} is taken as a state. Is it a footnote?"
        )
