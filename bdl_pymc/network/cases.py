"""A table of cases, from labels to state positions."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from bdl_pymc.errors import listing, suggest, warn
from bdl_pymc.network.beliefnet import BeliefNet
from bdl_pymc.network.fingerprints import Fingerprints, remember_origin, take_fingerprints
from bdl_pymc.network.labels import distinct, folded, is_missing, label, matching_states
from bdl_pymc.network.measurements import has_decimal_commas, measurement, not_a_number
from bdl_pymc.network.missing_codes import MissingCodes
from bdl_pymc.network.scales import Bins
from bdl_pymc.network.table import OWN_PLAN_COLUMN, Roster, Table, roster
from bdl_pymc.network.weights import (
    OWN_WEIGHT_COLUMN,
    WEIGHT_NAMES,
    read_weights,
    warn_of_ignored_weights,
    weight_position,
)
from bdl_pymc.propagation.layout import MISSING

COUNT_NAMES = {"count", "counts", "n", "freq", "frequency", "numcases"}
_ID_NAMES = {"id", "case", "case_id", "patient", "subject", "idnum", "row.names"}


@dataclass(frozen=True, eq=False)
class Cases:
    codes: np.ndarray  # (N, V) int16 state positions in the net's variable order, or MISSING
    ids: pd.Index  # (N,) unique, named "case"; all int64 or all text
    fingerprints: Fingerprints | None = None  # of the user's own rows, where ids are row numbers
    weights: np.ndarray | None = None  # (N,) survey weights


@dataclass(frozen=True, eq=False)
class Reading:
    """Cases, and an account of how a table became them."""

    cases: Cases
    rows: int
    markers: dict[str, int]  # cells that were read as missing, by their text
    doubts: list[str]  # whatever was skipped, ignored or absent

    def frame(self, net: BeliefNet) -> pd.DataFrame:
        """The cases as categorical columns, from which a fit recovers their fingerprints."""
        frame = net.decode(self.cases.codes, self.cases.ids)
        remember_origin(frame, self.cases.fingerprints)
        if self.cases.weights is not None:
            frame[OWN_WEIGHT_COLUMN] = self.cases.weights
        return frame


def encode_cases(
    net: BeliefNet,
    frame: pd.DataFrame | None,
    weight_column: str | None = None,
    uses_weights: bool = False,
) -> Cases:
    """Encode a raw frame, or None for no cases. Its index gives the case ids.

    Unless the caller `uses_weights`, any survey weights are dropped, with a warning.
    """
    table = Table.of(pd.DataFrame() if frame is None else frame)
    study = net.study.for_source(table.frame)
    table = MissingCodes(table, study.missing).emptied(net.variables, note_unused=False)
    weights = weight_column or study.weight_column
    reading = encode_table(net, table, study.id_column, study.count_column, weights)
    for doubt in reading.doubts:
        warn(doubt)
    if reading.cases.weights is not None and not uses_weights:
        warn_of_ignored_weights()
        return replace(reading.cases, weights=None)
    return reading.cases


def encode_table(
    net: BeliefNet,
    table: Table,
    id_column: str | None = None,
    count_column: str | None = None,
    weight_column: str | None = None,
) -> Reading:
    cases = roster(table, id_column, count_column, len(net.variables))
    table = with_named_states(table, net.states)
    columns = table.find(net.variables)
    if not columns and table.frame.shape != (0, 0):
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
    weights, weight_at = None, weight_position(table, weight_column)
    if weight_at is not None:
        if weight_at in (*columns.values(), cases.id_column, cases.count_column):
            message = "This holds a variable, ids or counts, so it cannot also hold the weights."
            raise table.error(message, column=weight_at)
        weights = cases.expand(read_weights(table, weight_at))
    doubts = [*table.notes, *_unmatched(net, table, columns, cases, weight_at)]
    fingerprints = take_fingerprints(table, cases, set(columns.values()))
    encoded = Cases(cases.expand(codes), cases.ids, fingerprints, weights)
    return Reading(encoded, len(table.frame), markers, doubts)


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
    for column in columns if table.numbers_states else ():
        numbered = table.column(column).str.fullmatch("#[0-9]+", na=False).to_numpy(dtype=bool)
        if numbered.any():
            message = "This gives a state by its position, so it needs a net that declares it."
            raise table.error(message, int(numbered.argmax()), column)


def unknown_state(variable: str, value: object, states: tuple[str, ...]) -> str:
    """Why a value is not accepted as a state."""
    if isinstance(states, Bins):
        return not_a_number(variable, value)
    if rivals := [repr(states[position]) for position in matching_states(value, states)]:
        return f"{label(value)!r} could be any of {listing(rivals)}. Spell it as the net does."
    shown = label(value)[:80]
    return f"{variable} has no state {shown!r}. {suggest(shown, states)}"


def encode_column(
    net: BeliefNet, variable: str, table: Table, column: int, markers: dict[str, int]
) -> np.ndarray:
    codes, values = distinct(table.column(column))
    positions = np.full(len(values), MISSING, dtype=np.int16)
    states, unmatched = net.states[variable], pd.unique(codes)
    if isinstance(states, Bins):
        decimal_commas = has_decimal_commas(values)
        amounts = np.array([measurement(value, decimal_commas) for value in values], dtype=float)
        is_number = ~np.isnan(amounts)
        positions[is_number] = states.positions(amounts[is_number])
        unmatched = unmatched[~is_number[unmatched]]
    for code in unmatched:  # in order of appearance, so the first fault is the one named
        value = values[code]
        found = matching_states(value, states)
        if len(found) == 1:
            positions[code] = found[0]
        elif found or not is_missing(value):
            row = int(np.argmax(codes == code))
            raise table.error(unknown_state(variable, value, states), row, column)
        elif text := label(value):
            markers[text] = markers.get(text, 0) + int((codes == code).sum())
    return positions[codes]


def _unmatched(
    net: BeliefNet, table: Table, columns: dict[str, int], cases: Roster, weight_at: int | None
) -> list[str]:
    used = {*columns.values(), cases.id_column, cases.count_column, weight_at}
    used.update(table.find([OWN_PLAN_COLUMN, *net.study.left_out]).values())
    ignored = [name for position, name in enumerate(table.names) if position not in used]
    absent = [variable for variable in net.variables if variable not in columns]
    doubts = []
    if ignored:
        doubt = f"Ignored columns that are not in the net: {listing(map(repr, ignored), 20)}."
        for name in ignored:
            if cases.count_column is None and folded(name) in COUNT_NAMES:
                doubt += f" Each row was read as one case: is {name!r} the count column?"
            if cases.id_column is None and folded(name) in _ID_NAMES:
                doubt += f" Is {name!r} the id column?"
            if weight_at is None and folded(name) in WEIGHT_NAMES:
                doubt += f" If {name!r} holds survey weights, name it as the weight column."
        doubts.append(doubt)
    if absent and columns:
        doubts.append(f"No column for {listing(map(repr, absent), 20)}: missing in every case.")
    return doubts
