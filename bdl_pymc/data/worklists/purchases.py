"""Cells to buy, under the names by which the user knows their cases."""

import itertools
from collections.abc import Iterator

import numpy as np
import pandas as pd

from bdl_pymc.data.cases import Cases, Net
from bdl_pymc.data.row_order import row_names
from bdl_pymc.data.scales import Bins
from bdl_pymc.data.worklists.lines import (
    A_NUMBER,
    CHECK_COLUMN,
    ENTER_COLUMN,
    PLACE_COLUMN,
    Check,
    plan_tag,
)


def purchase_list(net: Net, cases: Cases, rows: np.ndarray, variables: np.ndarray) -> pd.DataFrame:
    """Return the `case` and `variable` of some cells. Rows past the table's end are new cases.

    Further columns hold what a worklist needs: `enter` if any variable has bins, `place` if the
    table has no ids, and `bdl_check`.
    """
    enrolled = max(rows.max(initial=-1) + 1 - len(cases.ids), 0)
    new_ids = list(itertools.islice(new_case_ids(cases.ids), enrolled))
    purchases = pd.DataFrame(
        {
            "case": case_column(cases.ids, rows, new_ids),
            "variable": np.array(net.variables)[variables],
        }
    )
    if binned := [name for name, states in net.states.items() if isinstance(states, Bins)]:
        purchases[ENTER_COLUMN] = np.where(purchases["variable"].isin(binned), A_NUMBER, "")
    is_new, numbering = rows >= len(cases.ids), cases.numbering
    if numbering is not None:
        places = np.full(len(rows), "", dtype=object)
        if numbering.rows is None:
            places[~is_new] = [f"index {case}" for case in cases.ids[rows[~is_new]]]
        else:
            places[~is_new] = row_names(numbering.rows, rows[~is_new])
        purchases[PLACE_COLUMN] = places
    old = Check(order=numbering.order if numbering else "")
    new = Check(plan=plan_tag(np.concatenate([rows, variables]).tobytes()))
    purchases[CHECK_COLUMN] = np.where(is_new, str(new), str(old))
    return purchases


def case_column(ids: pd.Index, rows: np.ndarray, new_ids: list[str]) -> np.ndarray:
    """Return the ids of some rows, where those past the table's end are new cases."""
    if (rows < len(ids)).all():
        return ids.to_numpy()[rows]
    return np.concatenate([ids.to_numpy(dtype=object), np.array(new_ids, dtype=object)])[rows]


def new_case_ids(taken: pd.Index) -> Iterator[str]:
    return (name for number in itertools.count(1) if (name := f"new-{number}") not in taken)
