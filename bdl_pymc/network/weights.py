"""Survey weights: how much of a population each case stands for. Only their ratios matter."""

import re

import numpy as np

from bdl_pymc.errors import warn
from bdl_pymc.network.labels import distinct, label, number
from bdl_pymc.network.table import Table

# `read_cases` puts the weights here, so that they follow their rows through any change of a frame.
OWN_WEIGHT_COLUMN = "bdl_weight"
WEIGHT_NAMES = {"weight", "weights", "pweight", "survey_weight"}
_GROUPED = re.compile(r"[1-9][0-9]{0,2},[0-9]{3}")  # a thousand or so, or a decimal comma


def weight_position(table: Table, weight_column: str | None) -> int | None:
    if weight_column is None:
        return table.find([OWN_WEIGHT_COLUMN]).get(OWN_WEIGHT_COLUMN)
    return table.require(weight_column, "for the survey weights")


def read_weights(table: Table, position: int) -> np.ndarray:
    """One weight a row."""
    column = table.column(position)
    if column.dtype.kind in "iuf":
        weights = column.to_numpy(dtype=float, na_value=np.nan)
    else:
        codes, values = distinct(column)
        texts = list(map(label, values))
        commas = [text for text in texts if "," in text]
        if commas and all(map(_GROUPED.fullmatch, commas)):
            fault = (
                f"The comma in {commas[0]!r} may mark thousands or decimals. Write the weights "
                "with a decimal point, and no thousands separator."
            )
            raise table.error(fault, column=position)
        weights = np.array(list(map(number, texts)), dtype=float)[codes]
    if (bad := ~np.isfinite(weights) | (weights < 0)).any():
        row = int(bad.argmax())
        text = label(column.iloc[row])
        fault = "A survey weight must be a number that is not negative, but this is "
        raise table.error(f"{fault}{repr(text) if text else 'empty'}.", row, position)
    if len(weights) and not weights.any():
        raise table.error("Every survey weight is zero.", column=position)
    return weights


def warn_of_ignored_weights() -> None:
    warn(
        "Only the answers to questions (query, query_summary, bdl query) use the survey weights. "
        "Tables, predictions, plans and checks ignore them, and so describe the sample. So do "
        "forecast widths, which are usually narrower than the weighted answer's."
    )
