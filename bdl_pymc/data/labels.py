"""Matching what people type to declared states, taking states from data, and the positive state."""

import re
import shlex
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from decimal import Decimal
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd

from bdl_pymc.data.floats import widened
from bdl_pymc.data.words import MISSING_MARKERS, NEGATIVE, POSITIVE
from bdl_pymc.errors import BDLError, listing, suggest, warn

MAX_FOUND_STATES = 100
MAX_MEASURED_STATES = 20

_INVISIBLE = dict.fromkeys(map(ord, "\u200b\u2060\ufeff"))
_TYPOGRAPHY = str.maketrans("\u2018\u2019\u201c\u201d\u2013\u2212", "''\"\"--")
_TYPOGRAPHY |= {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}  # full-width ASCII
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d{1,3})?", re.ASCII | re.IGNORECASE)
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}", re.ASCII)
_FLOAT = re.compile(r"-?(0|[1-9]\d{0,14})([.,]0+|(\.\d+)?e[-+]\d\d?|\.\d+e\d\d?)")
_SPREADSHEET_ERROR = re.compile(r"#(DIV/0!|VALUE!|REF!|NAME\?|NUM!|NULL!)")


def label(value: object) -> str:
    """Return a cell as text, without outer spaces; "" if it is empty."""
    if isinstance(value, str):
        text = value.strip() if value.isascii() else value.translate(_INVISIBLE).strip()
        # An apostrophe is how a spreadsheet is told that what follows is no formula.
        return text[1:] if text[:2] in ("'=", "'+", "'-", "'@") else text
    if value is None or value is pd.NA or value is pd.NaT:
        return ""
    if isinstance(value, float | np.floating):
        return "" if np.isnan(value) else str(value).removesuffix(".0")
    return str(value)


def is_missing(value: object) -> bool:
    """Say whether a value that is no declared state stands for an empty cell."""
    text = label(value)
    return text == "None" or text.casefold() in MISSING_MARKERS


def folded(text: str) -> str:
    """Strip a text of its letter case, its spacing, and typographic quotes and dashes."""
    plain = unicodedata.normalize("NFC", label(text)).translate(_TYPOGRAPHY)
    return " ".join(plain.casefold().split())


def number(text: str, decimal_commas: bool = False) -> Decimal | None:
    """Give the number that a text spells, or None. Every number in a cell is parsed here.

    A point and a comma are both decimal marks. But where the mark may group thousands, it is read
    only if it is the usual one: a point, or with `decimal_commas` a comma.
    """
    text = label(text) if text.isascii() else folded(text)
    if not _NUMBER.fullmatch(text):
        return None
    unusual_mark = "." if decimal_commas else ","
    if unusual_mark in text and may_group_thousands(text):
        return None
    return Decimal(text.replace(",", "."))


def may_group_thousands(text: str) -> bool:
    """Say whether a number is like 1,250 or 1.250, which some would read as over a thousand."""
    return bool(_GROUPED.fullmatch(text))


def _spaced(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", label(text)).split())


def column_key(text: str) -> str:
    """Return a heading as R and pandas users respell it: spaces, dots and underscores are alike."""
    return re.sub(r"[\s_.]+", " ", folded(text))


_KEYS: tuple[Callable[[str], Hashable], ...] = (str, _spaced, folded, number)


@lru_cache(maxsize=1024)
def _positions(states: tuple[str, ...], level: int) -> dict[Hashable, list[int]]:
    found = defaultdict(list)
    for position, state in enumerate(states):
        found[_KEYS[level](state)].append(position)
    return {key: positions for key, positions in found.items() if key is not None}


def matching_states(value: object, states: Sequence[str]) -> list[int]:
    """Return the states that a value could name, at the strictest level at which it names any."""
    text = value if isinstance(value, str) else label(value)
    for level, key in enumerate(_KEYS):
        if found := _positions(tuple(states), level).get(key(text)):
            return found
    return []


def find_state(value: object, states: Sequence[str]) -> int | None:
    """Return the position of the one state that a value names, or None.

    Never matches by position.
    """
    found = matching_states(value, states)
    return found[0] if len(found) == 1 else None


def find_columns(names: Sequence[str], wanted: Iterable[str]) -> dict[str, int]:
    """Return the position among `names` of each wanted column that is there."""
    found: dict[str, int] = {}
    wanted = list(dict.fromkeys(wanted))
    for key in (str, _spaced, folded, column_key):
        free, claims, taken = defaultdict(list), defaultdict(list), set(found.values())
        for position, name in enumerate(names):
            if position not in taken:
                free[key(name)].append(position)
        for name in wanted:
            if name not in found:
                claims[key(name)].append(name)
        for shared in [shared for shared in claims if shared in free]:
            columns, claimants = free[shared], claims[shared]
            if len(columns) > 1:
                raise BDLError(
                    f"More than one column is headed {claimants[0]!r}: columns "
                    f"{listing(position + 1 for position in columns)}. Rename or remove one."
                )
            if len(claimants) > 1:
                raise BDLError(
                    f"The column {names[columns[0]]!r} could be any of "
                    f"{listing(map(repr, claimants))}. Spell it as the net does."
                )
            found[claimants[0]] = columns[0]
    return found


def distinct(column: pd.Series) -> tuple[np.ndarray, list[object]]:
    """Give each cell's position among the column's values, and then those values.

    The last of them is None, so that the position -1 of an empty cell finds it.
    """
    if isinstance(column.dtype, pd.CategoricalDtype):
        return column.array.codes, [*widened(column).cat.categories.tolist(), None]
    if column.dtype == object and pd.api.types.infer_dtype(column) != "string":
        # True and 1 are equal to Python, and are different labels.
        column = pd.Series([label(value) for value in column], dtype=object)
    codes, values = pd.factorize(widened(column))
    return codes, [*np.asarray(values, dtype=object), None]


def states_from_frame(frame: pd.DataFrame, variables: Sequence[str] | None) -> dict[str, list[str]]:
    """Return the states that occur in each variable's column; every column if `variables` is None.

    A categorical column declares its states and their order.
    """
    if not isinstance(frame, pd.DataFrame):
        raise BDLError(f"States are taken from a pandas DataFrame, not {type(frame).__name__}.")
    names = [label(name) for name in frame.columns]
    variables = names if variables is None else variables
    columns, states = find_columns(names, variables), {}
    for variable in variables:
        if variable not in columns:
            raise BDLError(
                f"There is no column {variable!r} to take its states from. "
                + suggest(variable, names)
            )
        column = frame.iloc[:, columns[variable]]
        if isinstance(column.dtype, pd.CategoricalDtype) and len(column.cat.categories):
            states[variable] = [text for text in map(label, column.cat.categories) if text]
        else:
            states[variable] = states_from_column(variable, column)
    return states


def states_from_column(
    variable: str, column: pd.Series, counts: np.ndarray | None = None
) -> list[str]:
    """Return the values in a column, in natural order.

    Each row stands for `counts` cases, or one.
    """
    codes, values = distinct(column)
    positions = codes.astype(np.int64) % len(values)
    rows = np.bincount(positions, minlength=len(values))
    cases = np.bincount(positions, counts, minlength=len(values))
    found: dict[str, float] = defaultdict(float)
    for position in np.flatnonzero(rows):
        text = label(values[position])
        if _SPREADSHEET_ERROR.fullmatch(text):
            raise BDLError(f"The column {variable!r} holds the spreadsheet error {text}.")
        if text == "None" or not is_missing(text):
            found[_state_name(text)] += cases[position]
    _refuse_unless_discrete(variable, list(found), sum(found.values()))
    states = sorted(found, key=natural_order)
    for doubt in _doubts(states):
        warn(f"The states of {variable} come from the data, and {doubt}")
    return states


def _state_name(text: str) -> str:
    """Give one spelling to texts that look the same, and to 3 and 3.0."""
    value = number(text) if _FLOAT.fullmatch(folded(text)) else None
    return str(int(value)) if value is not None and value == int(value) else _spaced(text)


def natural_order(state: str) -> tuple[object, ...]:
    value = number(state)
    parts = re.split(r"(\d{1,18})", folded(state))
    words = [int(part) if position % 2 else part for position, part in enumerate(parts)]
    return (value is None, value or 0, words, state)


def _refuse_unless_discrete(variable: str, states: list[str], cases: float) -> None:
    if not states:
        raise BDLError(
            f"The column {variable!r} is empty, so its states cannot come from the data. "
            "Declare them in a network file, or with states= or --states."
        )
    values = [number(state) for state in states[:1000]]
    fractional = any(value and value != value.to_integral_value() for value in values)
    unique = len(states) == cases and cases >= 10
    crowded = len(states) > MAX_MEASURED_STATES and (fractional or 2 * len(states) > cases)
    if unique or crowded or len(states) > MAX_FOUND_STATES:
        kind = "continuous" if fractional else "like an id, or continuous"
        raise BDLError(
            f"The column {variable!r} has {len(states):,} different values in {cases:,.0f} cases "
            f"({listing(states[:3])}, ...), so it looks {kind}. "
            "Name it as the id column, leave it out, declare its states, or cut it into bins: "
            f"states={{{variable!r}: bdl.Bins(5)}} in `BeliefNet.from_arcs` or `read_network`, "
            f"or --bins {shlex.quote(f'{variable}=5')}."
        )


def _doubts(states: list[str]) -> Iterable[str]:
    alike = defaultdict(list)
    for state in states:
        value = number(state)
        letters = re.sub(r"(?<=\w)[\s_.-]+(?=[^\W\d])|\.$|\s", "", folded(state))
        alike[letters if value is None else value].append(state)
    groups = [group for group in alike.values() if len(group) > 1]
    words = [key for key in alike if isinstance(key, str) and key.isalpha() and len(key) >= 4]
    groups += [
        [alike[first][0], alike[second][0]]
        for position, first in enumerate(words)
        for second in words[:position]
        if one_slip_apart(first, second)
    ]
    for group in groups:
        yield f"{listing(map(repr, group))} look alike. They are kept as different states."
    texts = [state for state in states if number(state) is None]
    odd = [state for state in states if state == "None" or (state == "-" and "+" not in states)]
    if len(texts) == 1 and len(states) > 2:  # one word among numbers, unless it is a range
        is_range = texts[0].startswith(("<", ">")) or texts[0].endswith("+")
        if not is_range:
            odd.append(texts[0])
    for state in dict.fromkeys(odd):
        yield f"{state!r} is taken as a state. Empty those cells if they are missing."


def one_slip_apart(first: str, second: str) -> bool:
    """Say whether two words differ by one letter that is added, dropped, changed or swapped.

    A change of the last letter is no slip (type A and type B), nor is a longer Roman numeral.
    """
    letters = enumerate(zip(first, second, strict=False))
    parting = next((position for position, (one, other) in letters if one != other), None)
    if parting is None:  # one word starts the other
        return abs(len(first) - len(second)) == 1 and not max(first, second).endswith(("i", "v"))
    rest, other_rest = first[parting:], second[parting:]
    is_added = rest[1:] == other_rest or rest == other_rest[1:]
    is_changed = len(rest) > 1 and rest[1:] == other_rest[1:]
    is_swapped = rest[:2] == other_rest[:2][::-1] and rest[2:] == other_rest[2:]
    return is_added or is_changed or is_swapped


def evident_positive(states: Sequence[str]) -> int | None:
    """Return the position of the positive one of two states, if their names leave no doubt."""
    names = [folded(state) for state in states]
    if len(names) == 2:
        for position in (0, 1):
            if names[position] in POSITIVE and names[1 - position] in NEGATIVE:
                return position
    return None


def _as_names(positive: Any) -> Iterable[Any]:
    if positive is None:
        return []
    if isinstance(positive, str) or not np.iterable(positive):
        return [positive]
    return positive


def positive_states(variable: str, states: tuple[str, ...], positive: Any) -> np.ndarray:
    """Mark (K,) the states that `positive` names, or else the evident one."""
    named = {find_state(name, states) for name in _as_names(positive)} - {None}
    chosen = named or {evident_positive(states)}
    mask = np.array([position in chosen for position in range(len(states))])
    if mask.all() or not mask.any():
        raise BDLError(
            f"Say which states of {variable} are the positive ones, by listing some but not all of "
            f"{listing(map(repr, states))} in `positive`."
        )
    return mask


def refuse_unknown_positives(positive: Any, states: Sequence[tuple[str, ...]]) -> None:
    """Refuse a name that no variable has as a state, so that a slip does not get the default."""
    for name in _as_names(positive):
        if all(find_state(name, of_variable) is None for of_variable in states):
            choices = dict.fromkeys(state for of_variable in states for state in of_variable)
            raise BDLError(
                f"`positive` names {name!r:.80}, which is none of {listing(map(repr, choices))}."
            )
