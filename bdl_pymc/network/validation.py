"""Checks on single arguments. Each returns its argument in the one stored form."""

import math
import numbers
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from bdl_pymc.errors import BDLError, TooLargeError, whole_number
from bdl_pymc.network.scales import Bins, Ordered, from_plain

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


def checked_cores(cores: Any) -> int:
    import joblib  # slow to import, but unlike os.cpu_count it knows a container's limit

    return joblib.cpu_count() if cores is None else whole_number("cores", cores, 1)


def checked_states(states: Mapping[str, Iterable[Any]]) -> dict[str, tuple[str, ...]]:
    if not isinstance(states, Mapping) or not states:
        raise BDLError("A net needs at least one variable: give `states` as {variable: [states]}.")
    checked = {}
    for variable, names in states.items():
        if not isinstance(variable, str) or not variable.strip():
            raise BDLError(
                f"A variable's name must be text and not blank, but one is {variable!r}."
            )
        labels = from_plain(names)
        if isinstance(labels, Bins) and not labels.cuts:
            raise BDLError(
                f"{labels!r} for {variable} needs a table to find its cut points: use "
                "`BeliefNet.from_arcs(arcs, frame, states=...)`. Or give them: Bins([40, 55])."
            )
        if not isinstance(labels, Ordered):
            labels = tuple(map(str, as_tuple(labels, f"The states of {variable}")))
        if not labels or not all(label.strip() for label in labels):
            raise BDLError(f"{variable} needs at least one state, and none may be blank.")
        if len(labels) > MAX_STATES:
            raise TooLargeError(
                f"{variable} has {len(labels):,} states; the limit is {MAX_STATES:,}."
            )
        refuse_repeats(labels, f"{variable} lists the state")
        checked[variable] = labels
    return checked


def checked_price(what: str, price: Any, *, finite: bool = False) -> float:
    is_number = isinstance(price, numbers.Real) and not isinstance(price, bool)
    if not is_number or not float(price) >= 0 or (finite and math.isinf(price)):
        kind = "a finite number" if finite else "a number"
        raise BDLError(f"{what} must be {kind} that is not negative, but is {price!r}.")
    return float(price)


def as_tuple(items: Any, what: str) -> tuple[Any, ...]:
    if isinstance(items, str | bytes | set | frozenset) or not isinstance(items, Iterable):
        raise BDLError(f"{what} must be a list, not {items!r}.")
    return tuple(items)


def refuse_repeats(names: Iterable[str], what: str) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise BDLError(f"{what} {name!r} more than once.")
