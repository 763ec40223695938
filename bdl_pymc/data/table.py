"""A user's table as it was typed, and what its special columns say.

`Table` holds the cells and words errors by their place. `roster` reads the ids and the counts,
`MissingCodes` empties the cells that hold a code such as -9, and `read_weights` reads the survey
weights.
"""

import dataclasses
import re
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from bdl_pymc.data.floats import with_wide_floats
from bdl_pymc.data.labels import (
    column_key,
    distinct,
    find_columns,
    folded,
    is_missing,
    label,
    may_group_thousands,
    number,
)
from bdl_pymc.data.parsing import ParsedColumn
from bdl_pymc.errors import BDLError, TooLargeError, listing, suggest, warn

MAX_CASES = 20_000_000
MAX_CELLS = 500_000_000
# `record` adds this column to a table that has no ids, so it needs no option to be found.
OWN_ID_COLUMN = "bdl_case"
# And this one says which plan enrolled each new case, since plans reuse the names new-1, new-2, ...
OWN_PLAN_COLUMN = "bdl_plan"
# `read_cases` puts the weights here, so that they follow their rows through any change of a frame.
OWN_WEIGHT_COLUMN = "bdl_weight"
# For a table with no ids, a command's frame also has each row's number and the digest of the order.
OWN_CLUSTER_COLUMN, OWN_STRATA_COLUMN = "bdl_cluster", "bdl_stratum"
OWN_ROW_COLUMN, OWN_ORDER_COLUMN = "bdl_row", "bdl_order"
# And this names the variables whose results are on their way, one on each line.
OWN_PENDING_COLUMN = "bdl_pending"
# This says what a covariate's odd cells were before they were read, as `typed_cells.py` describes.
OWN_TYPED_COLUMN = "bdl_typed"
# `record` keeps here the probabilities with which each round drew, as `design.py` describes.
OWN_DESIGN_COLUMN = "bdl_design"
OWN_COLUMNS = (
    OWN_DESIGN_COLUMN,
    OWN_PENDING_COLUMN,
    OWN_TYPED_COLUMN,
    OWN_ID_COLUMN,
    OWN_PLAN_COLUMN,
    OWN_WEIGHT_COLUMN,
    OWN_ROW_COLUMN,
    OWN_ORDER_COLUMN,
    OWN_CLUSTER_COLUMN,
    OWN_STRATA_COLUMN,
)
_WEIGHT = "(weights?|wts?|wgts?|wghts?)"
_OF_A_SURVEY = "(p|samp|sampl(e|ing)|survey|svy|design|final|pop|population|person|per|hh|ipw?)"
# Such as sampling_weight and NHANES's WTMEC2YR. A plain "weight" may be the patient's.
SURVEY_WEIGHTS = re.compile(
    rf"{_OF_A_SURVEY} ?{_WEIGHT}|{_WEIGHT} ?{_OF_A_SURVEY}|wt(mec|int|saf)\w*"
)
TABLE_FILE = "bdl_table"  # the attribute of a frame, a trace or a plan that names the cases' file
EVERY_COLUMN = "*"
NEW_CASE = "new"  # what a ranking calls a case that does not exist yet, so no table may use it
TOTALS = ("total", "totals", "total:", "grand total", "sum")

_TIDY = r"[0-9A-Za-z]([ -~]*[!-~])?"  # text that `label` would leave as it is
_INTEGER = r"0|-?[1-9][0-9]{0,17}"

type Missing = Iterable[Any] | Mapping[str, Iterable[Any]] | None


@dataclass(frozen=True, eq=False)
class Table:
    frame: pd.DataFrame  # its index holds the default ids
    source: str = ""  # the file's name; "" for a frame
    row_numbers: np.ndarray | None = None  # by default id, as a spreadsheet shows them; for a file
    row_word: str = "row"  # what a message puts before such a number
    notes: list[str] = field(default_factory=list)  # what was skipped on the way in
    unnamed: frozenset[str] = frozenset()  # stand-in names of columns that have no heading
    # What some formats say of their columns, each of which goes by its heading.
    states: Mapping[str, list[str]] = field(default_factory=dict)
    value_codes: Mapping[str, Mapping[str, str]] = field(default_factory=dict)  # behind each label
    count_column: str | None = None
    numbers_states: bool = False  # whether #0 stands for the first state, as in Netica

    @classmethod
    def of(cls, frame: object) -> "Table":
        if not isinstance(frame, pd.DataFrame):
            raise BDLError(
                f"Cases must be a pandas DataFrame, not {type(frame).__name__}. "
                "`read_cases` makes one from a file."
            )
        return cls(with_wide_floats(frame))

    @property
    def names(self) -> list[str]:
        return [name if isinstance(name, str) else label(name) for name in self.frame.columns]

    def column(self, position: int) -> pd.Series:
        return self.frame.iloc[:, position]

    def declares_levels(self, position: int) -> bool:
        """Say whether a column is a factor by its author's choice.

        Readers of text only save memory.
        """
        is_categorical = isinstance(self.column(position).dtype, pd.CategoricalDtype)
        return is_categorical and (not self.source or self.names[position] in self.states)

    def where(self, row: int) -> str:
        key = self.frame.index[row : row + 1].tolist()[0]
        if self.row_numbers is None:
            return f"{self.row_word} {key!r}"
        return f"{self.row_word} {self.row_numbers[key]}"

    def error(self, message: str, row: int | None = None, column: int | None = None) -> BDLError:
        parts = [self.source or "The table"]
        if row is not None:
            parts.append(self.where(row))
        if column is not None:
            parts.append(f"column {self.names[column]!r}")
        return BDLError(f"{', '.join(parts)}: {message}")

    @property
    def repeated(self) -> set[str]:
        """The headings that several columns share."""
        return {name for name, count in Counter(self.names).items() if count > 1}

    def find(self, wanted: Iterable[str]) -> dict[str, int]:
        try:
            return find_columns(self.names, wanted)
        except BDLError as error:
            raise self.error(str(error)) from None

    def require(self, name: str, purpose: str) -> int:
        name = label(name)
        found = self.find([name])
        if not found:
            raise self.error(f"There is no column {name!r} {purpose}. {suggest(name, self.names)}")
        return found[name]


@dataclass(frozen=True, eq=False)
class Roster:
    """Which cases a table holds."""

    ids: pd.Index  # one a case
    counts: np.ndarray | None  # cases in each row; None for one each
    id_column: int | None
    count_column: int | None

    def expand(self, by_row: np.ndarray) -> np.ndarray:
        return by_row if self.counts is None else np.repeat(by_row, self.counts, axis=0)


def roster(table: Table, id_column: str | None, count_column: str | None, width: int) -> Roster:
    """Read a table's ids and counts. `width` is the number of cells that each case will take."""
    if id_column is None:
        id_at = table.find([OWN_ID_COLUMN]).get(OWN_ID_COLUMN)
    else:
        id_at = table.require(id_column, "for the case ids")
    count_column = table.count_column if count_column is None else count_column
    count_at = None if count_column is None else table.require(count_column, "for the counts")
    if id_at is not None and id_at == count_at:
        raise table.error("One column cannot hold both the ids and the counts.", column=id_at)
    counts = None if count_at is None else _counts(table, count_at)
    total = len(table.frame) if counts is None else int(counts.sum())
    if total > MAX_CASES or total * width > MAX_CELLS:
        raise TooLargeError(
            f"{table.source or 'The table'} holds {total:,} cases of {width:,} variables. "
            f"The limits are {MAX_CASES:,} cases and {MAX_CELLS:,} cells."
        )
    if counts is not None and id_at is None and table.frame.index.dtype.kind in "iu":
        return Roster(pd.RangeIndex(total, name="case"), counts, id_at, count_at)
    rows = np.arange(len(table.frame)) if counts is None else np.flatnonzero(counts)
    ids = _ids(table, id_at, rows)
    if counts is not None and (counts > 1).any():
        members = [
            str(name) if count == 1 else f"{name}#{member + 1}"
            for name, count in zip(ids, counts[rows].tolist(), strict=True)
            for member in range(count)
        ]
        ids, rows = pd.Index(members, dtype=str), np.repeat(rows, counts[rows])
    if len(ids.unique()) < len(ids):  # on text, several times as fast as is_unique
        second = int(np.argmax(ids.duplicated()))
        first = int(np.argmax(ids == ids[second]))
        cure = "" if id_at is not None else " The index gives the ids: try reset_index(drop=True)."
        other = f" (the other is {table.where(rows[first])})" if id_at is not None else ""
        raise table.error(
            f"The case id {str(ids[second])!r} is a duplicate{other}; ids must be unique.{cure}",
            rows[second],
            id_at,
        )
    return Roster(ids.rename("case"), counts, id_at, count_at)


def _counts(table: Table, position: int) -> np.ndarray:
    parsed = ParsedColumn(table.column(position))
    codes = parsed.codes
    counts = np.full(len(parsed.values), -1, dtype=np.int64)
    for code, text in enumerate(parsed.texts):
        count = parsed.amounts[code]
        # 1.000 is one to some people and a thousand to others.
        if count >= 0 and count.is_integer() and not may_group_thousands(text):
            counts[code] = min(int(count), 10**11)
    if (bad := counts[codes] < 0).any():
        row = int(np.argmax(bad))
        text = parsed.texts[codes[row]]
        raise table.error(
            "A count must be a whole number that is not negative, with no thousands separator, "
            f"but this is {repr(text) if text else 'empty'}.",
            row,
            position,
        )
    return counts[codes]


def _ids(table: Table, position: int | None, rows: np.ndarray) -> pd.Index:
    given = table.frame.index if position is None else pd.Index(table.column(position).array)
    if isinstance(given, pd.MultiIndex):
        raise table.error("A MultiIndex cannot give the case ids. Try reset_index().")
    given = given if len(rows) == len(given) else given[rows]
    if not len(given) or (given.dtype.kind == "i" and not given.hasnans):
        return given.astype(np.int64)
    if isinstance(given.dtype, pd.StringDtype) and given.str.fullmatch(_TIDY).all():
        texts = given.astype(str)
    else:
        texts = pd.Index(list(map(label, given.tolist())), dtype=str)
    faults = {
        "": "This row has no case id.",
        NEW_CASE: f"The id {NEW_CASE!r} is kept for a case that does not exist yet. "
        "Give it another.",
    }
    for text, fault in faults.items():
        if (found := texts == text).any():
            raise table.error(fault, rows[np.argmax(found)], position)
    if texts[-1].casefold() in TOTALS:
        raise table.error("This is a row of totals, not a case. Delete it.", rows[-1], position)
    may_be_numbers = table.source or given.inferred_type not in ("string", "categorical")
    if may_be_numbers and texts.str.fullmatch(_INTEGER).all():
        return texts.astype("Int64").astype(np.int64)
    return texts


def codes_by_column(what: str, missing: Any) -> dict[str, tuple[str, ...]]:
    """Codes for missing as text, from a list for all columns or from lists by column."""
    codes = {}
    by_column = missing if isinstance(missing, Mapping) else {EVERY_COLUMN: missing}
    for name, given in by_column.items():
        listed = list(given) if pd.api.types.is_list_like(given) else [given]
        if not all(map(pd.api.types.is_scalar, listed)):
            raise BDLError(
                f"{what} is a list of codes, such as [-9, 99], or maps columns to such lists, "
                f"but holds {given!r:.80}."
            )
        if texts := tuple(filter(None, map(label, listed))):
            codes[label(name)] = texts
    return codes


class MissingCodes:
    """The argument `missing`, checked against a table: a list for all, or lists by column."""

    def __init__(self, table: Table, missing: Missing) -> None:
        given = {
            name: {_key(code): code for code in codes}
            for name, codes in codes_by_column("`missing`", missing).items()
        }
        self._table = table
        self._value_codes = {at: table.value_codes.get(n, {}) for at, n in enumerate(table.names)}
        self._shared = given.get(EVERY_COLUMN, {})
        self._by_column: dict[int, dict[Hashable, str]] = {}
        for name, codes in given.items():
            if name != EVERY_COLUMN and table.names:
                column = table.require(name, "for its codes for missing")
                self._by_column[column] = self._by_column.get(column, {}) | codes

    def code(self, column: int, value: object) -> str | None:
        """Return the code that a value spells in this column, if any."""
        if not self._shared and column not in self._by_column:
            return None
        text, of_column = label(value), self._by_column.get(column, {})
        behind_label = self._value_codes.get(column, {}).get(text, text)
        for key in map(_key, dict.fromkeys([text, behind_label])):
            if found := of_column.get(key) or self._shared.get(key):
                return found
        return None

    def emptied(self, variables: Iterable[str], note_unused: bool = True) -> Table:
        """Return the table with these variables' coded cells empty, and a note that counts them."""
        table = self._table
        if not self._shared and not self._by_column:
            return table
        frame, states = table.frame.copy(deep=False), dict(table.states)
        found: dict[str, list[str]] = {
            code: []
            for codes in (self._shared, *self._by_column.values())
            for code in codes.values()
        }
        for column in table.find(variables).values():
            if self._shared or column in self._by_column:
                cells, counts = self._without_codes(column)
                frame.isetitem(column, cells)
                if (name := table.names[column]) in states:
                    states[name] = [s for s in states[name] if not self.code(column, s)]
                for code, count in counts.items():
                    found[code].append(f"{counted(count, 'cell')} of {table.names[column]}")
        notes = [
            f"The code {code!r} for missing emptied {listing(places, 20) if places else 'no cell'}."
            for code, places in found.items()
            if places or note_unused
        ]
        return dataclasses.replace(table, frame=frame, states=states, notes=[*table.notes, *notes])

    def _without_codes(self, column: int) -> tuple[pd.Series, dict[str, int]]:
        cells = self._table.column(column)
        positions, values = distinct(cells)
        coded = {at: code for at, value in enumerate(values) if (code := self.code(column, value))}
        counts: dict[str, int] = {}
        for at, code in coded.items():
            if count := int((positions == at).sum()):
                counts[code] = counts.get(code, 0) + count
        if isinstance(cells.dtype, pd.CategoricalDtype):
            # `remove_categories` would sort the rest, and so change the reference level.
            kept = cells.cat.categories.delete(list(coded))
            return cells.mask(np.isin(positions, list(coded))).cat.set_categories(kept), counts
        return cells.mask(np.isin(positions, list(coded))), counts


def _key(text: str) -> Hashable:
    """Give the key under which -9 is the same code as -9.0, and Refused the same as refused."""
    amount = number(text)
    return folded(text) if amount is None else amount


def counted(count: int, noun: str) -> str:
    """Put a count before a regular noun, as in "1 cell" and "1,200 cells"."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def may_name_weights(heading: str) -> bool:
    key = column_key(heading)
    return bool(SURVEY_WEIGHTS.fullmatch(key) or re.fullmatch(_WEIGHT, key))


def weight_position(table: Table, weight_column: str | None) -> int | None:
    if weight_column is None:
        return table.find([OWN_WEIGHT_COLUMN]).get(OWN_WEIGHT_COLUMN)
    return table.require(weight_column, "for the survey weights")


def read_weights(table: Table, position: int) -> np.ndarray:
    """Read the survey weights, one for each row."""
    column = table.column(position)
    if column.dtype.kind in "iuf":
        weights = column.to_numpy(dtype=float, na_value=np.nan)
    else:
        parsed = ParsedColumn(column)
        for text, is_number in zip(parsed.texts, parsed.is_number, strict=True):
            if not is_number and may_group_thousands(text):
                mark = "comma" if "," in text else "point"
                fault = (
                    f"The {mark} in {text!r} may mark thousands or decimals. Write the weights "
                    "with a decimal point, and no thousands separator."
                )
                raise table.error(fault, column=position)
        weights = parsed.amounts[parsed.codes]
    if (bad := ~np.isfinite(weights) | (weights < 0)).any():
        row = int(bad.argmax())
        text = label(column.iloc[row])
        fault = "A survey weight must be a number that is not negative, but this is "
        raise table.error(f"{fault}{repr(text) if text else 'empty'}.", row, position)
    if len(weights) and not weights.any():
        raise table.error("Every survey weight is zero.", column=position)
    return weights


def read_groups(table: Table, name: str | None, default_name: str, what: str) -> np.ndarray | None:
    """Number each row's cluster or stratum, by the column named or else the default one."""
    if name:
        position: int | None = table.require(name, f"for the {what}")
    else:
        position = table.find([default_name]).get(default_name)
    if position is None:
        return None
    codes, values = distinct(table.column(position))
    names = [None if is_missing(value) else label(value) for value in values]
    group_of_value, _ = pd.factorize(np.array(names))
    groups = group_of_value[codes]
    if (groups < 0).any():
        raise table.error(
            f"Every case must be in one of the {what}.", int(groups.argmin()), position
        )
    return groups


def warn_of_ignored_weights() -> None:
    warn(
        "Only questions use the survey weights, in their answers and in plans for them. Tables, J, "
        "predictions and checks ignore them, and so describe the sample."
    )
