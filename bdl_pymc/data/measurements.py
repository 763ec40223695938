"""The bins that measured numbers and ranges fall in, and the choice of their cut points."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from bdl_pymc.data.cells import Doubt, lacks_value, state_meant
from bdl_pymc.data.labels import label, may_group_thousands
from bdl_pymc.data.parsing import ParsedColumn, limits_of, measurement
from bdl_pymc.data.scales import Bins, Numbers
from bdl_pymc.data.table import Table
from bdl_pymc.errors import BDLError, suggest

_FLOAT_DIGITS = 17  # enough to spell any float exactly


def stand_in(low: float, high: float) -> float:
    """Return a number inside a range, which tells the net its bin. Answers use the range itself."""
    if math.isinf(low):
        return high / 2 if high > 0 else math.nextafter(high, low)
    if math.isinf(high):
        return math.nextafter(low, high)
    return (low + high) / 2


def state_of_cell(value: object, states: Sequence[str], decimal_commas: bool = False) -> int | None:
    """Return the position of the state that a result names or, with bins, that it falls in."""
    if not isinstance(states, Bins):
        return state_meant(value, states)
    if (amount := measurement(value, decimal_commas)) is not None:
        return states.position(amount)
    if limits := limits_of(value, decimal_commas):
        is_split = any(limits[0] < cut < limits[1] for cut in states.cuts)
        if isinstance(states, Numbers) or not is_split:
            return states.position(stand_in(*limits))
    return state_meant(value, states)


def not_a_number(variable: str, value: object) -> str:
    """Say why a value is not accepted for a variable that has bins."""
    text = label(value)[:80]
    if may_group_thousands(text):
        whole, decimal = re.sub("[.,]", "", text), f"{text}0"
        return (
            f"In {text!r}, the mark could be a decimal mark or group thousands. "
            f"Write {whole} or {decimal}."
        )
    if limits_of(text):
        return (
            f"{text!r} spans several bins of {variable}. Move the cut points out of it, or start "
            "the study without bins for it (`net_for`, `bdl init`), which keeps the range."
        )
    cures = "; ".join(Doubt(text, among_numbers=True).cures(variable, can_stay=False))
    return (
        f"{variable} takes a number, with no unit or thousands separator, but this is {text!r}. "
        f"Correct it; or {cures}."
    )


def declared_states(
    table: Table, variables: Sequence[str], given: Any, counts: np.ndarray | None = None
) -> dict[str, Any]:
    """Check the `given` states, and take cut points from the table for each `Bins(n)`."""
    if given is not None and not isinstance(given, Mapping):
        raise BDLError(f"`states` must map variable names to states, but is {given!r:.80}.")
    states = {
        name if isinstance(name, str) else label(name): declared
        for name, declared in (given or {}).items()
    }
    for variable, declared in states.items():
        if variable not in variables:
            raise BDLError(
                f"States are given for {variable!r}, which is not a variable. "
                + suggest(variable, variables)
            )
        if isinstance(declared, Bins) and not declared.cuts:
            column = table.require(variable, "to take the cut points from")
            amounts = amounts_in(table, variable, column)
            weights = np.ones(len(amounts)) if counts is None else counts
            seen = ~np.isnan(amounts) & (weights > 0)
            cuts = equal_count_cuts(amounts[seen], weights[seen], declared.wanted)
            if not cuts:
                message = "Bins of equal count need two different numbers. Give the cut points."
                raise table.error(message, column=column)
            states[variable] = Bins(cuts)
    return states


def amounts_in(table: Table, variable: str, column: int) -> np.ndarray:
    """Return a column's numbers, with NaN for each empty cell and a stand-in for each range."""
    return amounts_and_limits(table, variable, column)[:, 0]


def amounts_and_limits(table: Table, variable: str, column: int) -> np.ndarray:
    """Give each row's number, and then the two ends of its range if it has one (N, 3)."""
    parsed = ParsedColumn(table.column(column))
    found = np.column_stack([parsed.amounts, parsed.limits])
    for code in np.flatnonzero(parsed.is_range):
        found[code, 0] = stand_in(*parsed.limits[code])
    seen = pd.unique(parsed.codes)  # in order of appearance, so the first fault is the one named
    for code in seen[np.isnan(found[seen, 0])]:
        value = parsed.values[code]
        if not lacks_value(value):
            raise table.error(not_a_number(variable, value), parsed.first_row(code), column)
    return found[parsed.codes]


def equal_count_cuts(amounts: np.ndarray, weights: np.ndarray, bins: int) -> list[float]:
    """Return the cut points that come nearest to equal counts.

    Ties stay together, and no bin is empty.
    """
    values, positions = np.unique(amounts, return_inverse=True)
    if len(values) <= bins:
        gaps = np.arange(len(values) - 1)  # gap i lies between values i and i + 1
    else:
        totals = np.cumsum(np.bincount(positions, weights))
        below, goals = totals[:-1], totals[-1] * np.arange(1, bins) / bins
        gaps = np.unique(np.searchsorted((below[:-1] + below[1:]) / 2, goals))
    return [_roundest(values[gap], values[gap + 1]) for gap in gaps]


def normal_cuts(amounts: np.ndarray, bins: int) -> list[float]:
    """Cut at even steps of a normal score, so that the tails have bins of their own."""
    from scipy.special import ndtr

    values, reach = np.unique(amounts), min(0.22 * (bins - 2), 2.2)
    shares = ndtr(np.linspace(-reach, reach, bins - 1))
    above = np.searchsorted(values, np.quantile(amounts, shares, method="higher"))
    if len(values) < 2:
        return []
    gaps = np.unique(np.clip(above, 1, len(values) - 1))
    return [_roundest(values[gap - 1], values[gap]) for gap in gaps]


def _roundest(low: float, high: float) -> float:
    """Round `high` to the fewest digits that part it from `low`, since a cut names its bins."""
    rounded = (float(f"{high:.{digits}g}") for digits in range(1, _FLOAT_DIGITS + 1))
    return next(cut for cut in rounded if low < cut <= high)
