import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest

import bdl_pymc as bdl

NET = bdl.BeliefNet(
    {"A": ["a", "b"], "B": ["x", "y", "z"]}, {"B": ["A"]}, prior={"B": [[1, 2, 0], [3, 1, 1]]}
)
GOOD = [[0.25, 0.75, 0], [0.5, 0.125, 0.375]]


@pytest.mark.parametrize(
    ("argument", "value", "message"),
    [
        ("cpts", [[3, 4, 0], [1, 2, 4]], "sums to 7, not to 1"),
        ("cpts", 7 * pt.as_tensor(GOOD), "sums to 7, not to 1"),
        ("cpts", [GOOD[0], [1.5, -0.5, 0]], r"-0.5 for P\(B=y \| A=b\)"),
        ("cpts", [GOOD[0], [np.nan, 1, 0]], r"nan for P\(B=x \| A=b\)"),
        ("cpts", GOOD[1], r"allows P\(B=z \| A=a\), a structural zero"),
        ("prior", -1, r"-1 for P\(B=x \| A=a\)"),
        ("prior", [1, np.inf, 1], r"inf for P\(B=y \| A=a\)"),
        ("prior", [1, 1, 0], r"count of 0 for P\(B=z \| A=b\)"),
    ],
)
def test_constants_that_are_no_table_or_prior_are_refused(argument, value, message):
    with pytest.raises(bdl.BDLError, match=message):
        bdl.build_model(NET, **{argument: {"B": value}})


def test_data_is_checked_and_random_variables_are_left_to_the_sampler():
    with pm.Model():
        with pytest.raises(bdl.BDLError, match="sums to 2"):
            bdl.build_model(NET, cpts={"A": pm.Data("known", [1.0, 1.0])}, name="data")
        undrawable = pm.HalfFlat("strength")
        assert "theta_A" in bdl.build_model(NET, prior={"A": undrawable}).named_vars


def test_good_constants_are_kept():
    model = bdl.build_model(NET, cpts={"B": np.float32(GOOD)}, prior={"A": 4})
    assert model["theta_B"].eval(mode="FAST_COMPILE").tolist() == GOOD
    rounded = bdl.build_model(NET, cpts={"A": [0.33, 0.66]})["theta_A"]
    assert rounded.eval(mode="FAST_COMPILE") == pytest.approx([1 / 3, 2 / 3])
    for counts in (4, NET.prior["B"]):
        assert "theta_B" in bdl.build_model(NET, prior={"B": counts}).named_vars
