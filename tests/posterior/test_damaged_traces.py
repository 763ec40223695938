import numpy as np
import pandas as pd
import pytest
import xarray as xr

import bdl_pymc as bdl
from bdl_pymc.posterior.trace import from_trace

NET = bdl.BeliefNet({"A": ["a", "b"], "B": ["x", "y", "z"]}, prior={"B": [1, 2, 0]})


@pytest.fixture
def idata():
    cases = pd.DataFrame({"A": ["a", "b"], "B": ["y", None]})
    return bdl.fit(NET, cases, "exact", draws=20, random_seed=0)


@pytest.mark.parametrize(
    ("path", "values", "message"),
    [
        ("posterior/theta_A", [0.9, 0.9], "not probability distributions"),
        ("posterior/theta_A", [1.5, -0.5], "not probability distributions"),
        ("posterior/theta_A", [np.nan, 1], "not numbers"),
        ("posterior/theta_B", [0.2, 0.3, 0.5], "structural zero"),
        ("study/cases", [2, 0], "a state of A that the net lacks"),
        ("study/cases", [0, -2], "a state of B that the net lacks"),
        ("study/cases", [0, 2**16], "a state of B that the net lacks"),
        ("study/cases", [0.5, 0], "not state positions"),
        ("study/cases", [0, 2], "impossible"),
    ],
)
def test_damaged_values_are_refused(idata, path, values, message):
    idata[path] = idata[path].copy(data=np.broadcast_to(values, idata[path].shape))
    with pytest.raises(bdl.BDLError, match=message):
        bdl.expected_kl(idata)


@pytest.mark.parametrize(
    "damage",
    [
        lambda study: study.isel(variable=[1, 0]),
        lambda study: study.isel(case=[0, 0]),
        lambda study: study.drop_vars("cases"),
        lambda study: study.assign_attrs(net="{"),
        lambda study: study.assign_attrs(method=None),
        lambda study: study.assign_attrs(bdl_format="one"),
    ],
)
def test_a_damaged_study_is_refused(idata, damage):
    idata["study"] = damage(idata["study"].to_dataset())
    with pytest.raises(bdl.BDLError, match="damaged"):
        bdl.summary(idata)


def test_attaching_keeps_hyperparameters_and_claims_no_prior(idata):
    draws = idata["posterior"].to_dataset()
    named = draws.rename(theta_A="m::theta_A", theta_B="m::theta_B")
    own = xr.DataTree.from_dict({"posterior": named.assign(kappa=draws["theta_A"][..., 0])})
    attached = bdl.attach(own, NET, name="m")
    assert set(attached["posterior"].data_vars) == {"theta_A", "theta_B", "kappa"}
    assert "m::theta_A" in own["posterior"] and "study" not in own.children
    assert from_trace(attached).prior_description == "that of your own PyMC model"
    assert from_trace(idata).prior_description == NET.prior_description
