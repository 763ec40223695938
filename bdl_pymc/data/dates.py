"""Dates as numbers: the days since 1970, with any time of day as a fraction.

pandas parses them. This module only says which texts are dates, since pandas would also take "May"
or "3rd" for one, and whether a column shows which of its numbers is the day.
"""

import re
import shlex
from collections.abc import Sequence

import numpy as np
import pandas as pd

ORDERS = {"dmy": "the day is first", "mdy": "the month is first", "ymd": "the year is first"}
EVIDENT = "evident"  # in place of an order, for a column whose dates show their own

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY, _YEAR, _GAP = r"\d\d?(?:st|nd|rd|th)?", r"(?:\d{4}|\d\d)", r"[-/., ]*"
_TIME = r"(?:[ T:,]+\d\d?:\d\d.*)?"
_IN_DOUBT = re.compile(rf"(\d\d?)([-/.])(\d\d?)\2({_YEAR})")
_DATE = re.compile(
    rf"(\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]{_YEAR}|{_DAY}{_GAP}{_MONTH}{_GAP}{_YEAR}"
    rf"|{_MONTH}{_GAP}{_DAY}[-/., ]+{_YEAR}|{_MONTH}{_GAP}\d{{4}}|\d{{4}}-{_MONTH}-\d\d?){_TIME}",
    re.IGNORECASE,
)
_MONTHS, _MOST_DAYS = 12, 31


def date_in(text: str) -> str:
    """Return a date without its time of day, or "" if the text is no date."""
    found = _DATE.fullmatch(text)
    return found[1] if found else ""


def possible_orders(texts: Sequence[str]) -> list[str]:
    """List the `ORDERS` that a column's dates may have. It is empty if none of them needs one."""
    by_date = [orders for text in texts if (orders := _orders_of(date_in(text)))]
    if not by_date:
        return []
    # Where the dates contradict each other, only the user can choose.
    return sorted(set.intersection(*by_date) or set.union(*by_date))


def _orders_of(date: str) -> set[str]:
    found = _IN_DOUBT.fullmatch(date)
    if not found:
        return set()
    first, second, last = int(found[1]), int(found[3]), int(found[4])
    may_start_with_year = found[2] == "-" and len(found[1]) == len(found[4])
    fits = {
        "dmy": first <= _MOST_DAYS and second <= _MONTHS,
        "mdy": first <= _MONTHS and second <= _MOST_DAYS,
        "ymd": may_start_with_year and second <= _MONTHS and last <= _MOST_DAYS,
    }
    return {order for order in ORDERS if fits[order]}


def days(texts: Sequence[str], order: str | None = None) -> np.ndarray:
    """Give each text's day, or NaN if it is no date, or if its order is neither given nor shown."""
    if order in (None, EVIDENT):
        orders = possible_orders(texts)
        order = orders[0] if len(orders) == 1 else None
    dates = pd.Series([date_in(text) for text in texts], dtype=str)
    needs_order = dates.str.fullmatch(_IN_DOUBT.pattern)
    found = _parsed(dates.where(~needs_order, ""), None)
    if order is not None:
        found = found.fillna(_parsed(dates.where(needs_order, ""), order))
    return found.to_numpy(dtype=float) + _times_of_day(texts, dates)


def _times_of_day(texts: Sequence[str], dates: pd.Series) -> np.ndarray:
    """Give what follows each date as a fraction of a day, which is 0 if nothing does."""
    clocks = [
        text[len(date) :].lstrip(" T:,") if date else ""
        for text, date in zip(texts, dates, strict=True)
    ]
    if not any(clocks):
        return np.zeros(len(texts))
    spelled = pd.Series([f"1970-01-01 {clock}" for clock in clocks])
    times = pd.to_datetime(spelled, errors="coerce", format="mixed", utc=True)
    return ((times - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(days=1)).fillna(0).to_numpy()


def has_short_year(text: str) -> bool:
    """Say whether a text is a date that does not show its century."""
    return bool(date := date_in(text)) and not re.search(r"\d{4}", date)


def _parsed(dates: pd.Series, order: str | None) -> pd.Series:
    times = pd.to_datetime(
        dates, errors="coerce", format="mixed", dayfirst=order == "dmy", yearfirst=order == "ymd"
    )
    return (times - pd.Timestamp("1970-01-01")).dt.days


def ways_to_settle(column: str, orders: Sequence[str]) -> list[str]:
    """Return each order that a column may have, with the flag and the argument that say so."""
    return [
        f"if {ORDERS[order]}: --dates {shlex.quote(f'{column}={order}')} "
        f"(dates={{{column!r}: {order!r}}})"
        for order in orders
    ]
