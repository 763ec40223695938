"""Cells to buy, under the names by which the user knows their cases."""

import itertools
from collections.abc import Iterator

import numpy as np
import pandas as pd

from bdl_pymc.network.beliefnet import BeliefNet
from bdl_pymc.network.cases import Cases


def purchase_list(
    net: BeliefNet, cases: Cases, rows: np.ndarray, variables: np.ndarray
) -> pd.DataFrame:
    """The `case` and `variable` of some cells. Rows past the table's end are new cases."""
    enrolled = max(rows.max(initial=-1) + 1 - len(cases.ids), 0)
    new_ids = list(itertools.islice(new_case_ids(cases.ids), enrolled))
    return pd.DataFrame(
        {
            "case": case_column(cases.ids, rows, new_ids),
            "variable": np.array(net.variables)[variables],
        }
    )


def case_column(ids: pd.Index, rows: np.ndarray, new_ids: list[str]) -> np.ndarray:
    """The ids of some rows, where those past the table's end are new cases."""
    if (rows < len(ids)).all():
        return ids.to_numpy()[rows]
    return np.concatenate([ids.to_numpy(dtype=object), np.array(new_ids, dtype=object)])[rows]


def new_case_ids(taken: pd.Index) -> Iterator[str]:
    return (name for number in itertools.count(1) if (name := f"new-{number}") not in taken)
