from pathlib import Path

import arviz as az
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import bdl_pymc as bdl
from tests import oracles

AWKWARD = {
    "Rain mm/day": ["(0, 2.5]", "é/ü"],
    "Rain mm_day": ["<5", "a,b", "x|y=z"],
    "draw": ["0", "1"],
    "theta_draw": ["no", "yes"],
    "group": ["a", "b"],
}


@pytest.fixture(scope="module")
def awkward():
    names = list(AWKWARD)
    net = bdl.BeliefNet(AWKWARD, {names[1]: names[:1], "group": names[2:4]}, costs={"draw": np.inf})
    frame = net.decode(np.array([[0, 2, 1, 0, 1], [-1, 1, -1, 1, 0]]), pd.Index(["007", "=x"]))
    return bdl.fit(net, frame, draws=500, chains=2, random_seed=0, progressbar=False)


@pytest.mark.filterwarnings("ignore::bdl_pymc.BDLWarning")
def test_a_saved_trace_is_all_that_scoring_needs(awkward, tmp_path):
    awkward.to_netcdf(tmp_path / "plain.nc")
    bdl.write_trace(awkward, tmp_path / "ours.nc")
    for loaded in (xr.open_datatree(tmp_path / "plain.nc"), bdl.read_trace(tmp_path / "ours.nc")):
        for score in (bdl.summary, bdl.rank_probes, lambda idata: bdl.plan_probes(idata, 6)):
            pd.testing.assert_frame_equal(score(loaded), score(awkward))
        assert len(az.summary(loaded)) == 2 + 6 + 2 + 2 + 8


def test_awkward_names_survive(awkward):
    assert bdl.cpt(awkward, "Rain mm_day").dims == ("chain", "draw", "Rain mm/day", "Rain mm_day")
    assert bdl.cpt(awkward, "group").dims == ("chain", "draw", "draw_2", "theta_draw", "group")
    entry = bdl.cpt(awkward, "Rain mm_day").sel({"Rain mm/day": "(0, 2.5]", "Rain mm_day": "x|y=z"})
    label = "P(Rain mm_day=x|y=z | Rain mm/day=(0, 2.5])"
    assert bdl.summary(awkward).loc[label, "mean"] == pytest.approx(entry.mean().item())
    assert bdl.query(awkward, label).to_numpy() == pytest.approx(entry.to_numpy())


def test_format_1_opens_whole():
    idata = bdl.read_trace(Path(__file__).parents[1] / "formats" / "trace-1.nc")
    net = bdl.posterior_mean(idata)
    assert net.states == {"A/a": ("no", "yes"), "draw": ("low", "é", "high")}
    assert net.costs == {"A/a": 2.5, "draw": np.inf}
    assert net.prior["draw"].tolist() == [[1, 2, 0], [3, 1, 1]]
    assert bdl.missing_cells(idata)["case"].unique().tolist() == ["007", "b"]
    assert bdl.cpt(idata, "draw").shape == (2, 20, 2, 3)
    assert bdl.cpt(idata, "draw").sel({"A/a": "no", "draw_2": "high"}).max() == 0


def test_what_is_no_trace_is_refused_by_name(tmp_path, awkward):
    (tmp_path / "text.nc").write_text("a,b\n1,2\n")
    xr.Dataset({"x": ("i", [1])}).to_netcdf(tmp_path / "other.nc")
    bdl.write_trace(awkward, tmp_path / "cut.nc")
    (tmp_path / "cut.nc").write_bytes((tmp_path / "cut.nc").read_bytes()[:5000])
    for name in ("text.nc", "other.nc", "cut.nc", "absent.nc"):
        with pytest.raises(bdl.BDLError, match=name):
            bdl.read_trace(tmp_path / name)
    with pytest.raises(bdl.BDLError, match="got a str"):
        bdl.expected_kl("study.nc")
    newer = awkward.copy(deep=True)
    newer["study"].attrs["bdl_format"] = 99
    with pytest.raises(bdl.BDLError, match="format 99"):
        bdl.summary(newer)


def test_a_failed_write_keeps_the_old_trace(tmp_path, awkward):
    bdl.write_trace(awkward, tmp_path / "study.nc")
    broken = awkward.copy(deep=True)
    broken.attrs["unsavable"] = {"a": 1}
    with pytest.raises(TypeError):
        bdl.write_trace(broken, tmp_path / "study.nc")
    assert [path.name for path in tmp_path.iterdir()] == ["study.nc"]
    assert bdl.read_trace(tmp_path / "study.nc")["posterior"].equals(awkward["posterior"])


def test_summary_agrees_with_arviz_and_omits_fixed_entries():
    net = oracles.lopsided_net(1, zeros=True)
    idata = bdl.fit(net, None, draws=500, random_seed=0, progressbar=False)
    ours, variable = bdl.summary(idata), net.variables[0]
    assert np.isfinite(ours).all(axis=None) and 0 < len(ours) < net.layout.size
    theirs = az.ess(idata, var_names=f"theta_{variable}")[f"theta_{variable}"].to_numpy().ravel()
    labels = net.entry_labels()[: len(theirs)]
    kept = [label in ours.index for label in labels]
    assert ours.loc[np.array(labels)[kept], "ess_bulk"].to_numpy() == pytest.approx(theirs[kept])
