"""Reading a column's cells as numbers, and as ranges such as `<0.5`.

`labels.number` is the one parser of a number. What a mark in it means depends on the rest of the
column, so a `ParsedColumn` settles that once, and parses each different value once.

Shapes: N rows, and D different values.
"""

import math
import re
from collections.abc import Iterable
from functools import cached_property

import numpy as np
import pandas as pd

from bdl_pymc.data import dates
from bdl_pymc.data.labels import distinct, folded, label, number
from bdl_pymc.data.units import thousands_mark, without_mark, without_unit

_RANGES = (
    re.compile(r"(<|less than|below|under) ?(?P<high>\S+)"),
    re.compile(r"(<=|=<|\u2264) ?(?P<most>\S+)"),
    re.compile(r"(>=?|=>|\u2265|more than|greater than|above|over) ?(?P<low>[^=\s]+)"),
    re.compile(r"(?P<low>\S+?)(\+| or more| and over)"),
    re.compile(r"(?P<low>\S+?)( to | ?- ?)(?P<high>\d\S*)"),
)
_DECORATION = re.compile(r"^[<>\u2264\u2265$\u20ac\u00a3]=?\s*|\s*%$")


class ParsedColumn:
    """A column's different values, and what each of them says.

    Index any of its arrays by `codes` (N,) to get an entry for each row. The last of the `values`
    is None, and stands for the empty cells.
    """

    def __init__(self, cells: pd.Series, date_order: str | None = None) -> None:
        self.codes, self.values = distinct(cells)
        if cells.dtype.kind == "m":  # durations read as they do once they are saved as text
            self.values = [label(value) or None for value in self.values]
        self._date_order = date_order

    @cached_property
    def texts(self) -> list[str]:
        return [label(value) for value in self.values]

    @cached_property
    def counts(self) -> np.ndarray:
        """The number of rows (D,) that hold each value. It is 0 for an unused category."""
        size = len(self.values)
        return np.bincount(self.codes.astype(np.int64) % size, minlength=size)

    @cached_property
    def bare(self) -> list[object]:
        """The values (D,) without the column's unit and thousands separators."""
        if not any(isinstance(value, str) for value in self.values):
            return self.values
        texts = self._without_unit
        if self._thousands_mark:
            texts = without_mark(texts, self._thousands_mark)
        return [
            text if isinstance(value, str) else value
            for value, text in zip(self.values, texts, strict=True)
        ]

    @cached_property
    def _without_unit(self) -> list[str]:
        return without_unit([value if isinstance(value, str) else "" for value in self.values])

    @cached_property
    def _thousands_mark(self) -> str | None:
        return thousands_mark(self._without_unit)

    @cached_property
    def decimal_commas(self) -> bool:
        return self._thousands_mark == "." or has_decimal_commas(self.bare)

    @cached_property
    def amounts(self) -> np.ndarray:
        """The number (D,) that each value is, or NaN if it is anything else."""
        amounts = [measurement(value, self.decimal_commas) for value in self.bare]
        return np.array(amounts, dtype=float)

    @cached_property
    def limits(self) -> np.ndarray:
        """The two ends (D, 2) of each value that is a range, and NaN for the others."""
        limits = np.full((len(self.values), 2), np.nan)
        for code in np.flatnonzero(np.isnan(self.amounts)):
            if ends := limits_of(self.bare[code], self.decimal_commas):
                limits[code] = ends
        return limits

    @property
    def is_number(self) -> np.ndarray:
        return ~np.isnan(self.amounts)

    @property
    def is_range(self) -> np.ndarray:
        return ~np.isnan(self.limits[:, 0])

    @property
    def is_date(self) -> np.ndarray:
        """Whether each value (D,) is written as a date, even if its order is in doubt."""
        kinds = zip(self.values, self.is_number, strict=True)
        return np.array([not is_number and bool(dates.date_in(label(v))) for v, is_number in kinds])

    @cached_property
    def days(self) -> np.ndarray:
        """The day (D,) of each value that is a date, and NaN for the others."""
        days, others = np.full(len(self.values), np.nan), np.flatnonzero(~self.is_number)
        texts = [label(self.values[code]) for code in others]
        if any(map(dates.date_in, texts)):
            days[others] = dates.days(texts, self._date_order)
        return days

    @cached_property
    def lenient_amounts(self) -> np.ndarray:
        """The `amounts` (D,), and a number too for each date, price, percentage and limit.

        These serve for covariates, in which an odd cell must not stop a study.
        """
        amounts = np.where(self.is_number, self.amounts, self.days)
        others = np.flatnonzero(np.isnan(amounts))
        texts = without_unit([label(self.bare[code]) for code in others], fewest=1)
        commas = self.decimal_commas or has_decimal_commas(texts)
        amounts[others] = [_lenient_amount(text, commas) for text in texts]
        return amounts

    def first_row(self, code: int) -> int:
        return int(np.argmax(self.codes == code))


def has_decimal_commas(values: Iterable[object]) -> bool:
    """Say whether any of a column's values has a comma that can only be a decimal mark."""
    for value in values:
        if isinstance(value, str) and "," in value:
            bare = folded(value).lstrip("<>=\u2264\u2265 ")
            if number(bare) is not None:
                return True
    return False


def measurement(value: object, decimal_commas: bool = False) -> float | None:
    """Give the one finite number that a cell can mean, under the decimal mark of its column."""
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    # Only text can have been typed with the column's marks.
    exact = number(value, decimal_commas) if isinstance(value, str) else number(label(value))
    if exact is None:
        return None
    amount = float(exact)
    return amount if math.isfinite(amount) else None


def limits_of(value: object, decimal_commas: bool = False) -> tuple[float, float] | None:
    """Give the ends of the range that a cell spells. As in a bin, the upper one is not included."""
    if not isinstance(value, str):
        return None
    text = folded(value)
    for pattern in _RANGES:
        found = pattern.fullmatch(text)
        if found is None:
            continue
        spelled = found.groupdict()
        amounts = {end: measurement(spelled[end], decimal_commas) for end in spelled}
        ends = {end: amount for end, amount in amounts.items() if amount is not None}
        if len(ends) < len(spelled):
            continue
        low, high = ends.get("low", -math.inf), ends.get("high", math.inf)
        if "most" in ends:
            high = math.nextafter(ends["most"], math.inf)
        return (low, high) if low < high else None
    return None


def spelled_range(low: float, high: float) -> str:
    """Write a range as text from which `limits_of` gives the same ends back."""
    if math.isinf(low):
        return f"<{label(high)}"
    if math.isinf(high):
        return f">{label(low)}"
    return f"{label(low)} to {label(high)}"


def _lenient_amount(text: str, decimal_commas: bool) -> float:
    """Take `<0.1` as just under its limit. A word gives NaN."""
    bare = _DECORATION.sub("", text)
    if not decimal_commas:
        (bare,) = without_mark([bare], ",")
    amount = measurement(bare, decimal_commas)
    if amount is None:
        return math.nan
    if text[0] in "<>" and text[1] != "=":
        return math.nextafter(amount, -math.inf if text[0] == "<" else math.inf)
    return amount
