"""A trace's coefficients keep their meaning, in every format and however it is opened."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import special

import bdl_pymc as bdl
from bdl_pymc.data import features
from bdl_pymc.posterior.trace import TRACE_FORMAT, from_trace

FORMATS = Path(__file__).parents[1] / "formats"
pytestmark = pytest.mark.filterwarnings("ignore:The chains have not mixed")


def study(size=400):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "age": rng.gamma(9, 5, size),
            "stage": rng.integers(5, size=size),
            "dose": rng.choice([2.5, 10], size),
            "site": rng.choice(["north", "south", "west"], size),
            "never": np.nan,
            "always": 1,
        }
    )
    ill = rng.random(size) < special.expit(np.abs(frame["age"] - 45) / 10 - frame["stage"] % 2)
    net = bdl.BeliefNet({"ill": [0, 1]}, prior={"ill": bdl.Regression(list(frame))})
    return net, frame.mask(rng.random(frame.shape) < 0.1).assign(ill=ill * 1)


def fitted(size=400):
    return bdl.fit(*study(size), draws=20, tune=20, chains=1, random_seed=1, progressbar=False)


def test_predictions_outlast_a_change_to_how_encodings_are_chosen(tmp_path, monkeypatch):
    idata, new = fitted(), study(30)[1].drop(columns="ill")
    before = bdl.predict(idata, new, "ill")
    bdl.write_trace(idata, tmp_path / "study.nc")
    monkeypatch.setattr(features, "_EXTREMES", (-1, 1))
    monkeypatch.setattr(features, "FEW_LEVELS", 2)
    monkeypatch.setattr(features, "_COMMON_GAPS", 0.9)
    stored = bdl.read_trace(tmp_path / "study.nc")
    pd.testing.assert_frame_equal(bdl.predict(stored, new, "ill"), before, check_exact=True)
    net = from_trace(stored).net
    assert pickle.loads(pickle.dumps(net)).plain_encodings() == net.plain_encodings()
    assert from_trace(fitted()).net.plain_encodings() != net.plain_encodings()


def test_the_encodings_do_not_grow_with_the_cases():
    assert len(fitted(5000)["study"].attrs["encodings"]) < 2000


def test_lost_encodings_and_other_covariates_are_refused():
    idata = fitted()
    encodings = json.loads(idata["study"].attrs["encodings"])
    fewer = {**encodings, "age": {**encodings["age"], "features": []}}
    for text in (None, "[", "null", "{}", json.dumps(fewer)):
        damaged = idata.copy()
        damaged["study"].attrs["encodings"] = text
        with pytest.raises(bdl.BDLError, match="damaged: the encoding"):
            bdl.summary(damaged)
    with pytest.raises(bdl.BDLError, match="values of age are not those"):
        bdl.summary(idata.isel(case=slice(100)))


@pytest.mark.filterwarnings("ignore:.*weights")
@pytest.mark.parametrize(
    "path", sorted(FORMATS.glob("trace-[123]*.nc")), ids=lambda path: path.name
)
def test_an_old_trace_is_the_same_through_xarray_and_after_saving(path, tmp_path):
    read = bdl.read_trace(path)
    assert read["study"].attrs["bdl_format"] == TRACE_FORMAT
    bdl.write_trace(read, tmp_path / "again.nc")
    opened = xr.load_datatree(path, engine="h5netcdf")
    untouched, expected = opened.copy(deep=True), from_trace(read)
    for idata in (opened, bdl.read_trace(tmp_path / "again.nc")):
        found = from_trace(idata)
        assert np.array_equal(found.parameters, expected.parameters)
        xr.testing.assert_equal(found.variables, expected.variables)
        pd.testing.assert_frame_equal(bdl.summary(idata), bdl.summary(read))
    xr.testing.assert_identical(opened, untouched)


def test_an_old_regression_gains_the_log_odds_ratios_of_its_predictions():
    path = FORMATS / "trace-3-regression.nc"
    draw = bdl.read_trace(path).isel(chain=[0], draw=[3, 3])
    new = pd.DataFrame({"age": 50, "site": ["north", "west"]})
    new = new.assign(**{name: states[0] for name, states in from_trace(draw).net.states.items()})
    risks = bdl.predict(draw, new.drop(columns="ill"), "ill").query("state == 'yes'")["probability"]
    ratios = draw["posterior"]["coefficients[ill]"][0, 0].to_series()
    expected = np.diff(special.logit(risks.to_numpy())).item()
    assert ratios["site=west vs north on log odds of ill=yes vs no"] == pytest.approx(expected)
    with_prior = bdl.checks.add_log_prior(xr.load_datatree(path, engine="h5netcdf"))
    assert set(with_prior["log_prior"].data_vars) < set(with_prior["posterior"].data_vars)


def test_an_old_ordered_factor_under_a_group_heading_gains_no_curve():
    idata = bdl.read_trace(FORMATS / "trace-3-ordered.nc")
    sites = np.random.default_rng(0).integers(1, 13, 120)[:3]
    risks = bdl.predict(idata, pd.DataFrame({"site": sites}), "Y").query("state == 'yes'")
    as_released = [0.627822, 0.300121, 0.449469]
    assert risks["probability"].tolist() == pytest.approx(as_released, abs=1e-6)
