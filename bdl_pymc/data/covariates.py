"""Covariates: columns that a table may be a regression on, and that are never modelled.

They are held as a frame with one row for each case, whose columns are floats or categories.
`features.py` turns such a frame into the columns of a design matrix.
"""

import json
import re
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bdl_pymc.data.floats import widened
from bdl_pymc.data.labels import distinct, find_state, is_missing, label, natural_order
from bdl_pymc.data.parsing import ParsedColumn

FEW_LEVELS = 10
_MOST_LEVELS, _CASES_A_LEVEL = 1_000, 2.5  # of a factor; with more or fewer, it is like free text
# What is no number by its digits alone: a unit, or a date that does not start with its year.
_MAY_BE_A_NAME = re.compile(r"(?!\d{4}-\d\d-).*[^\W\d_].*|\d\d?[-/.]\d\d?[-/.]\d+.*")
_NAMES_A_GROUP = re.compile(
    r"(.*[\s_.])?(id|code|site|clinic|cent(re|er)|district|region|hospital|school|ward|stratum|zip)",
    re.IGNORECASE,
)


def covariate(
    cells: pd.Series,
    has_levels: bool = False,
    *,
    is_group: bool = False,
    date_order: str | None = None,
) -> np.ndarray | pd.Categorical:
    """Read a column as numbers or as levels. It is always levels if it `has_levels`.

    Among numbers, `<0.1` counts as just under its limit, a date as its day, and a word as a gap.
    Numbers are levels if the column `is_group`, or if its heading says so. A heading may mislead,
    so many such levels are ordered, and then get a curve as any number does.
    """
    has_group_heading = names_a_group(str(cells.name))
    is_group = is_group or has_group_heading
    if cells.dtype.kind in "iuf" and not is_group:
        numbers = widened(cells).to_numpy(dtype=float, na_value=np.nan)
        return np.where(np.isfinite(numbers), numbers, np.nan)
    parsed = ParsedColumn(cells, date_order)
    texts = [None if is_missing(text) and text != "None" else text for text in parsed.texts]
    levels = list(dict.fromkeys(filter(None, texts)))
    if has_levels and not date_order:
        return pd.Categorical(texts, levels, ordered=cells.cat.ordered)[parsed.codes]
    is_numeric = bool(date_order) or _is_mostly_numbers(parsed)
    if is_numeric and (not is_group or are_too_many(len(levels), len(cells))):
        return parsed.lenient_amounts[parsed.codes]
    is_ordered = has_group_heading and is_numeric and len(levels) > FEW_LEVELS
    return pd.Categorical(texts, sorted(levels, key=natural_order), is_ordered)[parsed.codes]


def names_a_group(heading: str) -> bool:
    return bool(_NAMES_A_GROUP.fullmatch(heading))


def are_too_many(levels: int, cells: int) -> bool:
    """Say whether so many levels among so many cells are too thin to have an effect each."""
    return levels > min(_MOST_LEVELS, max(cells / _CASES_A_LEVEL, FEW_LEVELS))


def _is_mostly_numbers(parsed: ParsedColumn) -> bool:
    """Beside a word, a few different numbers are more likely the codes of levels.

    A few doses or dates stay levels too, so that a question can name them as they are written.
    """
    is_amount = ~np.isnan(parsed.lenient_amounts)
    number_count = int(np.count_nonzero(is_amount))
    word_count = sum(not is_missing(value) for value in parsed.values) - number_count
    others = np.flatnonzero(is_amount & ~parsed.is_number)
    if word_count or any(_MAY_BE_A_NAME.fullmatch(parsed.texts[code]) for code in others):
        return number_count > max(word_count, FEW_LEVELS)
    return number_count > 0


def is_factor(column: pd.Series) -> bool:
    return isinstance(column.dtype, pd.CategoricalDtype)


def levels_of(column: pd.Series) -> pd.Index:
    """Return a factor's levels, or a number's different values from lowest to highest."""
    return column.cat.categories if is_factor(column) else pd.Index(np.unique(column.dropna()))


def positions_in(levels: pd.Index, column: pd.Series) -> np.ndarray:
    """Return each cell's position among some levels; -1 for a gap, or for any other value."""
    if levels.dtype.kind == "f":
        return levels.get_indexer(as_numbers(column))
    codes, values = distinct(column)
    positions = levels.get_indexer([label(value) for value in values])
    if column.dtype.kind == "f":  # among new cases, the level 03 may have been read as a number
        names = tuple(map(label, levels))
        for code in np.flatnonzero(positions < 0):
            if (position := find_state(values[code], names)) is not None:
                positions[code] = position
    return positions[codes]


def as_numbers(column: pd.Series) -> np.ndarray:
    """Give a column as numbers. Among a few new cases, it may have been read as a factor."""
    if not is_factor(column):
        return column.to_numpy(dtype=float)
    parsed = ParsedColumn(column)
    return parsed.lenient_amounts[parsed.codes]


def to_arrays(frame: pd.DataFrame | None) -> dict[str, Any]:
    """Give the covariates as one array for a trace, in which a level is its position."""
    if frame is None:
        return {}
    numbers, factors = np.empty(frame.shape), {}
    for place, (name, column) in enumerate(frame.items()):
        if is_factor(column):
            factors[name] = [column.cat.categories.tolist(), bool(column.cat.ordered)]
        numbers[:, place] = column.cat.codes if name in factors else column
    attrs = {"names": json.dumps(list(frame)), "factors": json.dumps(factors)}
    return {"covariates": (("case", "covariate"), numbers, attrs)}


def from_dataset(study: xr.Dataset, ids: pd.Index) -> pd.DataFrame | None:
    if "covariates" not in study:
        return None
    stored = study["covariates"].transpose("case", "covariate")
    frame = pd.DataFrame(stored.to_numpy(), ids, json.loads(stored.attrs["names"]))
    for name, (levels, ordered) in json.loads(stored.attrs["factors"]).items():
        frame[name] = pd.Categorical.from_codes(frame[name].astype(int), levels, ordered)
    return frame
