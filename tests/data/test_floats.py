"""A narrow float means its shortest decimal, wherever it comes from."""

import numpy as np
import pandas as pd
import pytest

import bdl_pymc as bdl
from bdl_pymc.data.cases import read
from bdl_pymc.data.covariates import covariate
from bdl_pymc.questions.applicability import does_not_apply

TYPED = [5.6, 5.7, 5.8, 0.7, np.nan]
NET = bdl.BeliefNet(
    {"binned": bdl.Bins([0.7, 5.7])},
    prior={"binned": bdl.Regression(["level"])},
    study={"applies": {"binned": "level >= 5.7"}},
)


def source_of(kind, folder):
    frame = pd.DataFrame({"binned": TYPED, "level": TYPED})
    if kind == "parquet":
        frame.astype("float32").to_parquet(folder / "t.parquet")
    elif kind == "dta":
        frame.astype("float32").to_stata(folder / "t.dta", write_index=False)
    else:
        return frame.astype(kind)
    return folder / f"t.{kind}"


@pytest.mark.parametrize(
    "kind",
    ["float16", "float32", "Float32", "float32[pyarrow]", "Sparse[float32]", "parquet", "dta"],
)
def test_a_number_on_a_cut_stays_on_it(kind, tmp_path):
    cases = read(source_of(kind, tmp_path), NET).cases
    np.testing.assert_array_equal(cases.covariates["level"], TYPED)
    assert cases.codes[:, 0].tolist() == [1, 2, 2, 1, -1]
    assert does_not_apply(NET, cases)[:, 0].tolist() == [True, False, False, True, False]


def test_categories_cuts_and_single_cells():
    frame = pd.DataFrame({"dose": pd.Categorical(np.float32([0.7, 0.1]))})
    assert bdl.BeliefNet.from_arcs([("dose",)], frame).states["dose"] == ("0.1", "0.7")
    assert frame["dose"].cat.categories.dtype == "float32"
    assert bdl.Bins(np.float32([0.1, 5.7])).cuts == (0.1, 5.7)
    assert covariate(pd.Series([np.float32(5.7)]))[0] == 5.7
