"""Columns that may have been written after a costly test, and would then give it away.

Such a column holds one value, or none, in every case that lacks the result. But so does a screen
that decided who was tested, and the outcome of a case-cohort study. Where the cells cannot tell
these apart, we ask.
"""

from collections.abc import Collection, Iterator, Mapping

import numpy as np
import pandas as pd

from bdl_pymc.data.covariates import FEW_LEVELS, is_factor, levels_of, positions_in
from bdl_pymc.data.labels import folded, label
from bdl_pymc.data.words import FINDINGS
from bdl_pymc.two_phase.question_first.columns import ColumnProfile
from bdl_pymc.two_phase.question_first.selection import Selection
from bdl_pymc.two_phase.question_first.stops import Stop

_NEARLY_ALL = 0.9  # of the untested; some who were chosen never get a result
_FEWEST_CASES = 5  # in a group that was never tested
_CHANCE = 1e-4  # a pattern that luck would give more often than this proves nothing
_MANY_RESULTS, _MANY_OF_EACH = 100, 10  # after so many, no real test agrees with another every time


def leak_in(column: pd.Series, result: pd.Series) -> Stop | None:
    """Ask about a column that may follow from a result. Both are as `covariate` reads them."""
    name, is_tested = result.name, result.notna().to_numpy()
    levels = levels_of(column)
    values = positions_in(levels, column)
    tested, untested = values[is_tested], values[~is_tested]
    is_computed = _is_function(tested, result[is_tested])
    usual, is_other = untested[0], tested != untested[0]
    if (untested != usual).any() or not _is_no_accident(is_other.sum(), is_tested):
        rarer = len(tested) - np.unique(tested, return_counts=True)[1].max()
        if is_computed and len(tested) >= _MANY_RESULTS and rarer >= _MANY_OF_EACH:
            return _stop(column, f"follows from {name} in every tested case")
        return None
    if usual < 0:
        return _stop(column, f"is filled only where {name} is")
    where = f"{column.name}={label(levels[usual])}"
    if is_computed:
        return _stop(column, f"follows from {name} in every tested case, and elsewhere {where}")
    results = result[is_tested][is_other]
    if results.nunique() != 1:
        return None
    share_with_that_result = (result[is_tested] == results.iloc[0]).mean()
    if share_with_that_result ** len(results) < _CHANCE:
        always = label(results.iloc[0])
        return _stop(
            column, f"may be computed from {name}: unless {where}, that is always {always}"
        )
    return None


def filled_after(column: ColumnProfile, result: pd.Series, selection: Selection) -> Stop | None:
    """Ask about a column whose being filled goes both with having a result, and with that result.

    So it would if a finding led to its measurement, and then its gaps would give the result away.
    """
    is_filled, others = column.is_filled, selection.without(column.name)
    if is_filled[selection.is_tested].nunique() < 2 or not others.is_told_by(is_filled):
        return None
    usual = result.mode().iloc[0] if is_factor(result) else result.median()
    is_high = result == usual if is_factor(result) else result > usual
    if not is_factor(result) and not is_high.any():
        is_high = result == usual
    of_results = others.among_tested(is_high.to_numpy())
    if not of_results.is_told_by(is_filled[selection.is_tested].reset_index(drop=True)):
        return None
    return Stop(
        column.name,
        f"is filled in a way that goes with who was tested for {result.name}, and with the result",
        "it is of no use",
        "it was measured before that test",
        "If the result led to its measurement, give it a price (--cost, costs=).",
    )


def comes_with(column: pd.Series, result: pd.Series) -> bool:
    """Say whether a column is filled only where a result is, beyond chance."""
    is_tested, is_filled = result.notna().to_numpy(), column.notna().to_numpy()
    return not is_filled[~is_tested].any() and _is_no_accident(is_filled.sum(), is_tested)


def records_of_testing(
    columns: Mapping[str, pd.Series], doubted: Collection[str], result: pd.Series
) -> Iterator[Stop]:
    """Ask about the `doubted` columns that, alone or with one other, say who was not tested.

    A flag does so alone. The mark of a subcohort does so together with the outcome.
    """
    is_tested = result.notna().to_numpy()
    usual = {name: _usual_among(column, ~is_tested) for name, column in columns.items()}
    marks = {name: found for name, found in usual.items() if found is not None}
    alone = [name for name, (_, mark) in marks.items() if _marks_the_untested(mark, is_tested)]
    for name in [name for name in marks if name in doubted]:
        value, mark = marks[name]
        where, records, other_way = f"{name}={value}", "it records who was chosen", ""
        if name in alone and folded(value) in FINDINGS:
            continue  # no record of testing says "negative", and the fit will name the group
        if name not in alone:
            partners = [
                other
                for other in marks
                if other not in alone and _marks_the_untested(mark & marks[other][1], is_tested)
            ]
            if not partners:
                continue
            where += f" and {partners[0]}={marks[partners[0]][0]}"
            records = f"it, and not {partners[0]}, records the draw, as a subcohort's mark does"
            other_way = "To leave out one of the two settles this. An outcome must stay."
        yield Stop(
            name,
            f"may merely record who was tested: {result.name} is never seen where {where}",
            records,
            "it is a finding by which they were chosen (the answer may then be not identified)",
            other_way,
        )


def _usual_among(column: pd.Series, rows: np.ndarray) -> tuple[str, np.ndarray] | None:
    """Give the value that nearly all of some rows have, and mark every case that has it."""
    levels = levels_of(column)
    values = positions_in(levels, column)
    counts = np.bincount(values[rows] + 1)
    if counts.max() < _NEARLY_ALL * rows.sum():
        return None
    usual = counts.argmax() - 1
    return "(empty)" if usual < 0 else label(levels[usual]), values == usual


def _marks_the_untested(is_marked: np.ndarray, is_tested: np.ndarray) -> bool:
    """Say whether some cases are nearly all of the untested, and by no accident none other."""
    marked = int(is_marked.sum())
    if is_marked[is_tested].any() or marked < max(_NEARLY_ALL * (~is_tested).sum(), _FEWEST_CASES):
        return False
    from scipy.stats import hypergeom

    return bool(hypergeom.pmf(0, len(is_tested), marked, is_tested.sum()) < _CHANCE)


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


def _stop(column: pd.Series, doubt: str) -> Stop:
    return Stop(str(column.name), doubt, "it was written after the test", "it was known before")
