"""What a study file holds beside the net: the question, how to read the table, and how to buy."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from bdl_pymc.data.dates import EVIDENT, ORDERS
from bdl_pymc.data.labels import label
from bdl_pymc.data.table import EVERY_COLUMN, Table, codes_by_column
from bdl_pymc.errors import BDLError, listing, suggest, whole_number
from bdl_pymc.validation import as_tuple, checked_price

COLUMN_SETTINGS = ("id_column", "count_column", "weight_column", "cluster_column", "strata_column")
_OF_CELLS = ("missing", "spellings", "literal")


@dataclass(frozen=True)
class Study:
    """Each setting is the default for the argument, or the flag, of the same name."""

    question: tuple[str, ...] = ()
    id_column: str | None = None
    count_column: str | None = None
    weight_column: str | None = None
    cluster_column: str | None = None
    strata_column: str | None = None
    # By costly variable, the column of the probabilities with which cases were chosen for it.
    probability_column: Mapping[str, str] = field(default_factory=dict)
    per_cluster: tuple[str, ...] = ()  # variables with one value for a whole cluster, bought once
    left_out: tuple[str, ...] = ()  # columns that are ignored without a warning
    keep: tuple[str, ...] = ()  # columns that are covariates, whatever else they look like
    recut: tuple[str, ...] = ()  # numbers whose cut points each fit chooses from the results
    dates: Mapping[str, str] = field(default_factory=dict)  # by column, the order of their parts
    levels: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # a covariate's, in order
    encoding: str | None = None
    sheet: str | None = None
    new_cases: bool | int = True
    enrolment_cost: float = 0.0
    explore: float = 0.0
    adjust: tuple[str, ...] | None = None  # what do() adjusts for; by default, what the graph says
    corrected: bool | None = None  # whether answers allow for the net being wrong, if that is said
    learned: bool = False  # whether a search chose the graph from data
    missing: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    # By column: groups of spellings, each read as its first; values that are just what they say;
    # and the condition under which the column applies.
    spellings: Mapping[str, tuple[tuple[str, ...], ...]] = field(default_factory=dict)
    literal: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    applies: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, settings: "Study | Mapping[str, Any] | None") -> "Study":
        """Check settings that a user or a file gave."""
        if isinstance(settings, Study):
            return settings
        if not isinstance(settings, Mapping | None):
            raise BDLError(f"`study` maps settings to their values, but is {settings!r:.60}.")
        checked = {}
        for name, value in (settings or {}).items():
            if name not in _CHECKS:
                raise BDLError(f"A study has no setting {name!r}. {suggest(name, _CHECKS)}")
            if value is not None:
                checked[name] = _CHECKS[name](f"The study's `{name}`", value)
        if checked.get("applies"):  # only the cases can say where that is
            checked["corrected"] = True
        return cls(**checked)

    def to_plain(self) -> dict[str, Any]:
        """The settings that differ from the defaults."""
        defaults = vars(Study())
        return {
            name: value
            for name, value in vars(self).items()
            if value != defaults[name] or type(value) is not type(defaults[name])  # 1 is not True
        }

    def __bool__(self) -> bool:
        return bool(self.to_plain())

    def but(self, **settings: Any) -> "Study":
        """Lay a caller's arguments over the study. None means that one was not given.

        Each replaces the study's own, except that what is said of cells adds up.
        """
        given = {name: value for name, value in settings.items() if value is not None}
        for setting in given.keys() & _OF_CELLS:
            own, added = getattr(self, setting), _CHECKS[setting](f"`{setting}`", given[setting])
            given[setting] = {
                name: tuple(dict.fromkeys([*own.get(name, ()), *added.get(name, ())]))
                for name in {**own, **added}
            }
        return Study.of(self.to_plain() | given)

    def for_source(self, source: object) -> "Study":
        """Without the settings for columns that this source need not have.

        A frame may have lost the file's other columns already, as one from `read_cases` has.
        """
        if not self or not isinstance(source, pd.DataFrame):
            used = {name: own for name, own in self.missing.items() if name not in self.left_out}
            return dataclasses.replace(self, missing=used)
        table = Table(source)
        settings: dict[str, Any] = {}
        for setting in COLUMN_SETTINGS:
            name = getattr(self, setting)
            settings[setting] = name if name and table.find([name]) else None
        for setting in _OF_CELLS:
            settings[setting] = {
                name: own
                for name, own in getattr(self, setting).items()
                if name == EVERY_COLUMN or table.find([name])
            }
        return dataclasses.replace(self, **settings)


def _text(what: str, value: Any) -> str:
    if not isinstance(value, str) or not value.strip():
        raise BDLError(f"{what} must be text, but is {value!r:.60}.")
    return value


def _texts(what: str, value: Any) -> tuple[str, ...]:
    items = [value] if isinstance(value, str) else as_tuple(value, what)
    return tuple(_text(what, item) for item in items)


def _by_column(what: str, value: Any) -> Mapping[str, Any]:
    if not isinstance(value, Mapping):
        raise BDLError(f"{what} is given by column, but is {value!r:.60}.")
    return value


def _spellings(what: str, value: Any) -> dict[str, tuple[tuple[str, ...], ...]]:
    """A column has one list of spellings, or several."""
    checked = {}
    for name, own in _by_column(what, value).items():
        lists = own if isinstance(own, list | tuple) else [own]
        lists = lists if all(map(pd.api.types.is_list_like, lists)) else [lists]
        groups = tuple(codes_by_column(what, {name: group}).get(name, ()) for group in lists)
        states = {(text, group[0]) for group in groups for text in group}
        if isinstance(own, Mapping) or any(len(group) < 2 for group in groups):
            raise BDLError(
                f"{what} lists a state and then its other spellings, as ['pos', '+'], but for "
                f"{name} has {own!r:.60}."
            )
        if len(dict(states)) < len(states):
            raise BDLError(f"{what} gives one spelling in {name} to two states.")
        checked[name] = groups
    return checked


def _texts_by_column(what: str, value: Any) -> dict[str, str]:
    return {name: _text(what, own) for name, own in _by_column(what, value).items()}


def _levels(what: str, value: Any) -> dict[str, tuple[str, ...]]:
    by_column = _by_column(what, value).items()
    return {name: tuple(map(label, as_tuple(levels, what))) for name, levels in by_column}


def _date_orders(what: str, value: Any) -> dict[str, str]:
    orders = _texts_by_column(what, value)
    for name, order in orders.items():
        if order not in (*ORDERS, EVIDENT):
            raise BDLError(f"{what} is one of {listing(ORDERS)}, but for {name} is {order!r:.60}.")
    return orders


def _new_cases(what: str, value: Any) -> bool | int:
    return value if isinstance(value, bool) else whole_number(f"{what}, unless a switch,", value, 0)


def _switch(what: str, value: Any) -> bool:
    if not isinstance(value, bool):
        raise BDLError(f"{what} must be true or false, but is {value!r:.60}.")
    return value


def _share(what: str, value: Any) -> float:
    if checked_price(what, value) > 1:
        raise BDLError(f"{what} is a share of the budget, from 0 to 1, but is {value!r}.")
    return float(value)


_CHECKS: dict[str, Any] = {
    "question": _texts,
    **dict.fromkeys(COLUMN_SETTINGS, _text),
    "probability_column": _texts_by_column,
    "per_cluster": _texts,
    "left_out": _texts,
    "keep": _texts,
    "recut": _texts,
    "dates": _date_orders,
    "levels": _levels,
    "encoding": _text,
    "sheet": _text,
    "new_cases": _new_cases,
    "enrolment_cost": lambda what, value: checked_price(what, value, finite=True),
    "explore": _share,
    "missing": codes_by_column,
    "spellings": _spellings,
    "literal": codes_by_column,
    "applies": _texts_by_column,
    "adjust": _texts,
    "corrected": _switch,
    "learned": _switch,
}
