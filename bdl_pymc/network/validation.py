"""Checks on the parts of a belief net. Each returns its part in the one stored form."""

from __future__ import annotations

import math
import numbers
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from bdl_pymc.errors import BDLError, TooLargeError, listing, suggest

if TYPE_CHECKING:
    from bdl_pymc.network.beliefnet import BeliefNet

MAX_STATES = 10_000
MAX_PARENTS = 24
MAX_ENTRIES = 5_000_000
ROW_SUM_TOLERANCE = 0.011  # three thirds printed to two places sum to 0.99


def generator(random_seed: Any) -> np.random.Generator:
    try:
        return np.random.default_rng(random_seed)
    except (TypeError, ValueError):
        raise BDLError(
            f"random_seed must be a whole number of at least 0, not {random_seed!r}."
        ) from None


def checked_states(states: Mapping[str, Iterable[Any]]) -> dict[str, tuple[str, ...]]:
    if not isinstance(states, Mapping) or not states:
        raise BDLError("A net needs at least one variable: give `states` as {variable: [states]}.")
    checked = {}
    for variable, names in states.items():
        if not isinstance(variable, str) or not variable.strip():
            raise BDLError(
                f"A variable's name must be text and not blank, but one is {variable!r}."
            )
        labels = tuple(map(str, _ordered(names, f"The states of {variable}")))
        if not labels or not all(label.strip() for label in labels):
            raise BDLError(f"{variable} needs at least one state, and none may be blank.")
        if len(labels) > MAX_STATES:
            raise TooLargeError(
                f"{variable} has {len(labels):,} states; the limit is {MAX_STATES:,}."
            )
        _refuse_repeats(labels, f"{variable} lists the state")
        checked[variable] = labels
    return checked


def checked_parents(net: BeliefNet, parents: Any) -> dict[str, tuple[str, ...]]:
    checked = {}
    for variable, given in _by_variable(net, "parents", parents, ()).items():
        checked[variable] = _ordered(given, f"The parents of {variable}")
        for parent in checked[variable]:
            if not isinstance(parent, str) or parent not in net.states:
                raise BDLError(
                    f"{variable} has the parent {parent!r}, which is not a variable. "
                    + suggest(parent, net.variables)
                )
        _refuse_repeats(checked[variable], f"{variable} lists the parent")
    return checked


def check_size(net: BeliefNet) -> None:
    sizes = {variable: math.prod(net.shape(variable)) for variable in net.variables}
    largest = max(sizes, key=sizes.__getitem__)
    if sum(sizes.values()) > MAX_ENTRIES:
        raise TooLargeError(
            f"The tables would hold more than the limit of {MAX_ENTRIES:,} entries. The largest is "
            f"that of {largest}, with {len(net.parents[largest])} parents."
        )
    for variable, parents in net.parents.items():
        if len(parents) > MAX_PARENTS:
            raise TooLargeError(
                f"{variable} has {len(parents)} parents; the limit is {MAX_PARENTS}."
            )


def checked_prior(net: BeliefNet, prior: Any) -> dict[str, np.ndarray]:
    checked = {}
    for variable, given in _by_variable(net, "prior", prior, 1.0).items():
        counts = _table(net, variable, given, "prior")
        _refuse_rows(net, variable, counts.sum(axis=-1) == 0, "prior", "has no positive count")
        checked[variable] = frozen(counts)
    return checked


def checked_tables(net: BeliefNet, tables: Any) -> dict[str, np.ndarray]:
    by_variable = _by_variable(net, "tables", tables, None)
    if absent := [variable for variable, table in by_variable.items() if table is None]:
        raise BDLError(
            f"Known tables must cover every variable; none is given for {listing(absent)}."
        )
    checked = {}
    for variable, given in by_variable.items():
        table = _table(net, variable, given, "table")
        totals = table.sum(axis=-1, keepdims=True)
        wrong = np.abs(totals - 1) > ROW_SUM_TOLERANCE
        if wrong.any():
            _refuse_rows(net, variable, wrong, "table", f"sums to {totals[wrong][0]:.6g}, not 1")
        # Rows that already sum to 1 stay as they are, so that saving and loading changes no bit.
        checked[variable] = frozen(np.where(np.abs(totals - 1) < 1e-12, table, table / totals))
    return checked


def checked_costs(net: BeliefNet, costs: Any) -> dict[str, float]:
    return {
        variable: checked_price(f"The cost of {variable}", cost)
        for variable, cost in _by_variable(net, "costs", costs, 1.0).items()
    }


def checked_price(what: str, price: Any, *, finite: bool = False) -> float:
    is_number = isinstance(price, numbers.Real) and not isinstance(price, bool)
    if not is_number or not float(price) >= 0 or (finite and math.isinf(price)):
        kind = "a finite number" if finite else "a number"
        raise BDLError(f"{what} must be {kind} that is not negative, but is {price!r}.")
    return float(price)


def _by_variable(net: BeliefNet, what: str, given: Any, default: Any) -> dict[str, Any]:
    if given is None or isinstance(given, numbers.Real):
        return dict.fromkeys(net.variables, default if given is None else given)
    if not hasattr(given, "items"):
        raise BDLError(f"`{what}` must map variable names to values, but is {given!r}.")
    given = dict(given.items())
    for name in given:
        if name not in net.states:
            raise BDLError(
                f"`{what}` names {name!r}, which is not a variable. {suggest(name, net.variables)}"
            )
    return {variable: given.get(variable, default) for variable in net.variables}


def _ordered(items: Any, what: str) -> tuple[Any, ...]:
    if isinstance(items, str | bytes | set | frozenset) or not isinstance(items, Iterable):
        raise BDLError(f"{what} must be a list, not {items!r}.")
    return tuple(items)


def _refuse_repeats(names: Iterable[str], what: str) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise BDLError(f"{what} {name!r} more than once.")


def _table(net: BeliefNet, variable: str, given: Any, what: str) -> np.ndarray:
    shape = net.shape(variable)
    try:
        values = np.array(given, dtype=float)
    except (TypeError, ValueError, OverflowError):
        raise BDLError(f"The {what} of {variable} must be numbers with shape {shape}.") from None
    if values.shape not in (shape, shape[-1:], ()):
        axes = ", ".join((*net.parents[variable], variable))
        raise BDLError(
            f"The {what} of {variable} has shape {values.shape}, "
            f"but its axes ({axes}) need {shape}."
        )
    values = np.broadcast_to(values, shape).copy()
    _refuse_rows(net, variable, (values < 0).any(axis=-1), what, "has a negative number")
    _refuse_rows(net, variable, ~np.isfinite(values.sum(axis=-1)), what, "is not finite")
    return values


def _refuse_rows(net: BeliefNet, variable: str, bad: np.ndarray, what: str, fault: str) -> None:
    if bad.any():
        given = net.conditions(variable)[int(np.argmax(bad))]
        raise BDLError(f"In the {what} of {variable}, the row P({variable}{given}) {fault}.")


def frozen(values: np.ndarray) -> np.ndarray:
    values.flags.writeable = False
    return values
