"""Checks on single arguments. Each returns its argument in the one stored form."""

import math
import numbers
from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np

from bdl_pymc.errors import BDLError, whole_number

MAX_STATES = 10_000
MAX_PARENTS = 24
MAX_ENTRIES = 5_000_000
MAX_FAMILY_ENTRIES = 100_000  # of a table that is scored, which then fits the processor's cache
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
