"""Columns that were written after a costly test, and so must not be used to predict it.

Such a column gives itself away by holding one value, or none, in every case that lacks the result.
So does the outcome of a case-cohort study, in which everyone with the outcome is tested. But among
the tested, an outcome takes that value too, and is no function of the result.
"""

import re
import shlex
from typing import NamedTuple

import numpy as np
import pandas as pd

from bdl_pymc.data.covariates import FEW_LEVELS, is_factor, levels_of, positions_in
from bdl_pymc.data.labels import column_key, folded, label
from bdl_pymc.data.words import FINDINGS
from bdl_pymc.errors import BDLError

_ABOUT_TESTING = re.compile(
    r"\b((un|not|is|was|in)? ?(tested|measured|sampled|selected|assayed|verified|validated"
    r"|reviewed|labell?ed|analy[sz]ed|subcohort|subsample|phase ?(2|two|ii))"
    r"|done|available|missing|pending)\b"
)
_CHANCE = 1e-4  # a pattern that luck would give more often than this proves nothing
_MANY_RESULTS, _MANY_OF_EACH = 100, 10  # after so many, no real test agrees with another every time


class Leak(NamedTuple):
    reason: str
    only_with_result: bool = False  # it is sound in itself, but is empty wherever the result is


def leak_in(column: pd.Series, result: pd.Series) -> Leak | None:
    """Say how a column gives a costly result away, or None if it does not.

    Both are as `covariate` reads them. If it cannot be told, this stops and asks the user.
    """
    name, is_tested = result.name, result.notna().to_numpy()
    levels = levels_of(column)
    values = positions_in(levels, column)
    tested, untested = values[is_tested], values[~is_tested]
    if not len(tested) or not len(untested):
        return None
    words = [column_key(str(column.name)), *map(folded, map(label, levels[:FEW_LEVELS]))]
    if any(map(_ABOUT_TESTING.search, words)) and _parts_off_a_group(values, is_tested):
        return Leak(f"records who was tested for {name}")

    is_computed = _is_function(tested, result[is_tested])
    usual, is_other = untested[0], tested != untested[0]
    if (untested != usual).any() or not _is_no_accident(is_other.sum(), is_tested):
        counts = np.unique(tested, return_counts=True)[1]
        if (
            is_computed
            and len(tested) >= _MANY_RESULTS
            and len(tested) - counts.max() >= _MANY_OF_EACH
        ):
            raise _ask(
                column,
                f"follows from {name} in every tested case, but is filled in the others",
                "was known before the test",
            )
        return None
    if is_computed:
        return Leak(f"computed from {name}")
    if usual < 0:
        return Leak(f"filled only where {name} is", only_with_result=True)
    where = f"{column.name}={label(levels[usual])}"
    if is_other.all() and folded(label(levels[usual])) not in FINDINGS:
        raise _ask(
            column,
            f"may merely record who was tested: {name} is never seen where {where}, and only there",
            "is a finding that decided who was tested, which leaves the answer not identified",
        )
    results = result[is_tested][is_other]
    if results.nunique() != 1:
        return None
    share_with_that_result = (result[is_tested] == results.iloc[0]).mean()
    if share_with_that_result ** len(results) < _CHANCE:
        raise _ask(
            column,
            f"may be computed from {name}: unless {where}, that is always {label(results.iloc[0])}",
            "was known before the test",
        )
    return None


def _parts_off_a_group(values: np.ndarray, is_tested: np.ndarray) -> bool:
    """Say whether the cases with some value are all tested, or all untested, beyond chance."""
    sizes, tests = np.bincount(values + 1), np.bincount(values + 1, is_tested)
    all_tested, none_tested = sizes[tests == sizes].max(initial=0), sizes[tests == 0].max(initial=0)
    return _is_no_accident(all_tested, is_tested) or _is_no_accident(none_tested, ~is_tested)


def _is_no_accident(count: int, marked: np.ndarray) -> bool:
    """Say whether luck would hardly ever put so many cases all among the marked ones."""
    return bool(marked.mean() ** count < _CHANCE)


def _is_function(values: np.ndarray, results: pd.Series) -> bool:
    """Say whether each result always goes with the same value, and the values are not all one."""
    pairs = pd.DataFrame({"result": results.to_numpy(), "value": values}).drop_duplicates()
    if pairs["value"].nunique() < 2 or pairs["result"].duplicated().any():
        return False
    if is_factor(results) or len(pairs) <= len(values) / 2:
        return True
    # Numbers that never repeat would make anything a function of them, but for the order.
    steps = np.diff(pairs.sort_values("result")["value"])
    keeps_order = (steps >= 0).all() or (steps <= 0).all()
    runs = np.count_nonzero(steps) + 1
    is_cut = runs == pairs["value"].nunique() and runs <= FEW_LEVELS
    return len(values) >= 2 * FEW_LEVELS and bool(keeps_order or is_cut)


def _ask(column: pd.Series, doubt: str, innocent: str) -> BDLError:
    name, price = str(column.name), shlex.quote(f"{column.name}=inf")
    return BDLError(
        f"The column {name!r} {doubt}. If it was written after the test, leave it out "
        f"(leave_out=[{name!r}], --leave-out {shlex.quote(name)}). If it {innocent}, keep it by "
        f"saying that it is not for sale (costs={{{name!r}: math.inf}}, --cost {price})."
    )
