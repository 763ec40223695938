"""Taking a column's unit and its thousands separators off its numbers.

Neither can be judged from one cell. A lone "5 kg" may stand among pounds, and "1,250" may be a
little over one. So they come off only where the column as a whole shows what they mean.
"""

import re
from collections import Counter
from collections.abc import Sequence
from decimal import Decimal

from bdl_pymc.data.labels import number

MANY_VALUES = 10  # with no more, "5 mg" and "10 mg" may well be the names of groups

_WITH_UNIT = re.compile(
    r"(?P<sign>[<>\u2264\u2265]?=? ?[-+]?)(?P<currency>[$\u20ac\u00a3\u00a5]?) ?"
    r"(?P<digits>\.?\d(?:[\d.,'\s]*\d)?)\s?"
    r"(?P<unit>(?![eE][-+]?\d)(?:[^\W\d_]|[%\u00b0$\u20ac\u00a3/])[^\s\d]*[23]?)?"
)
_GROUPED = re.compile(
    r"[<>\u2264\u2265]?=? ?[-+]?[1-9]\d{0,2}(?P<mark>[,.'\s])\d{3}"
    r"(?P<rest>((?P=mark)\d{3})*((?!(?P=mark))[.,]\d+)?)"
)
_DAYS_AND_CLOCK = re.compile(r"(-?\d+) days?,? \+?(\d\d?):(\d\d):(\d\d(?:\.\d+)?)")
_HUNDREDS = re.compile(r"-?[1-9]\d\d")


def without_unit(texts: Sequence[str], fewest: int = MANY_VALUES + 1) -> list[str]:
    """Take off the unit, if there is only one and at least the `fewest` of the texts have it."""
    found = [_WITH_UNIT.fullmatch(_in_days(text)) for text in texts]
    units = Counter((parts["currency"] + (parts["unit"] or "")).lower() for parts in found if parts)
    del units[""]
    if len({_singular(unit) for unit in units}) != 1 or units.total() < fewest:
        return list(texts)
    return [
        parts["sign"] + parts["digits"] if parts else text
        for text, parts in zip(texts, found, strict=True)
    ]


def units_in(texts: Sequence[str]) -> set[str]:
    """List the units of the numbers among some texts, with "" for any but 0 that has none."""
    found = filter(None, (_WITH_UNIT.fullmatch(_in_days(text)) for text in texts))
    counted = (parts for parts in found if parts["unit"] or number(parts["digits"]) != 0)
    return {_singular((parts["unit"] or "").lower()) for parts in counted}


def numbers_spelled(states: Sequence[str]) -> list[Decimal | None]:
    """Give the number that each state spells, if any. A unit must be on all of them but 0."""
    if len(units_in(states)) <= 1:  # beside "500", the state "5k" is not 5
        states = without_unit(states, fewest=1)
    return [number(state) for state in states]


def _in_days(text: str) -> str:
    """Spell a duration such as "412 days 06:00:00" with its one unit."""
    if not (parts := _DAYS_AND_CLOCK.fullmatch(text)):
        return text
    days, hours, minutes, seconds = map(float, parts.groups())
    return f"{days + (hours + (minutes + seconds / 60) / 60) / 24:.10f} days"


def _singular(unit: str) -> str:
    """Give "1 day" and "2 days" one unit, but not "ms" and "m"."""
    return re.sub(r"(?<=\w\w)s\b", "", unit)


def thousands_mark(texts: Sequence[str]) -> str | None:
    """Return the mark by which these texts plainly group thousands, if there is one."""
    grouped = [parts for text in texts if (parts := _GROUPED.fullmatch(text))]
    marks = {parts["mark"] for parts in grouped if parts["rest"] or parts["mark"] not in ",."}
    with_commas = sum(parts["mark"] == "," for parts in grouped)
    # Decimals would not stop short at 980, and then have three places from 1,000 on.
    if with_commas > MANY_VALUES and any(map(_HUNDREDS.fullmatch, texts)):
        marks.add(",")
    if len(marks) != 1:
        return None
    (mark,) = marks
    is_decimal_too = any(
        mark in text and number(text) is not None and not _GROUPED.fullmatch(text) for text in texts
    )
    return None if is_decimal_too else mark


def without_mark(texts: Sequence[str], mark: str) -> list[str]:
    """Take a thousands separator out of the numbers that it groups."""
    found = map(_GROUPED.fullmatch, texts)
    return [
        text.replace(mark, "") if parts and parts["mark"] == mark else text
        for text, parts in zip(texts, found, strict=True)
    ]
