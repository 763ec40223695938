import warnings

import numpy as np
import pytest

import bdl_pymc as bdl
from bdl_pymc.posterior.prior_shift import prior_shift_problem
from bdl_pymc.posterior.trace import from_trace
from tests import oracles
from tests.benchmarks.real_data import alphafold, nhefs_study

QUICK = {"draws": 200, "tune": 30, "chains": 2, "random_seed": 1, "progressbar": False}
pytestmark = pytest.mark.filterwarnings("ignore:The chains have not mixed")


def test_nhefs_is_flagged_under_a_flat_prior_and_mended_by_pooling(nhefs):
    net, frame = nhefs_study(nhefs, joined=False)
    with pytest.warns(bdl.BDLWarning, match=r"P\(death=1\) = 0.32\d, .* give 0.195\..*Pooled"):
        bdl.fit(net.replace(prior=1), frame, **QUICK)
    net, frame = nhefs_study(nhefs)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "The prior outweighs")
        idata = bdl.fit(net.replace(prior=bdl.Pooled()), frame, **QUICK)
    assert bdl.query(idata, "death=1").mean() == pytest.approx(0.195, abs=0.005)


def test_a_few_labels_in_many_bins_are_flagged(shared):
    frame = alphafold(shared)
    frame["score"] = frame["score"].rank(method="first").sub(1) * 30 // len(frame)
    frame["disordered"] = frame["disordered"].sample(200, random_state=0)
    net = bdl.BeliefNet.from_arcs([("score", "disordered")], frame)
    with pytest.warns(bdl.BDLWarning, match="outweighs the data for disordered"):
        bdl.fit(net.replace(prior=1), frame, **QUICK)


def test_the_gaps_of_a_case_cohort_design_are_no_fault_of_the_prior(wilms_trace):
    assert prior_shift_problem(from_trace(wilms_trace)) is None


def test_a_strong_prior_that_is_right_is_seldom_flagged_and_a_wrong_one_is():
    net = oracles.lopsided_net(0, size=3).with_prior(200, "tables")
    rng, flagged = np.random.default_rng(0), 0
    for _ in range(30):
        tables = net.unflatten(net.layout.normalize(rng.gamma(net.flat_prior) + 1e-12))
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            bdl.fit(net, net.replace(tables=tables).sample(60, rng), "exact", **QUICK)
        flagged += len(caught)
    assert flagged <= 5  # of 30, where about 1.5 are expected
    coin = bdl.BeliefNet({"A": ["0", "1"]}, prior={"A": [90, 10]}, tables={"A": [0.5, 0.5]})
    with pytest.warns(bdl.BDLWarning, match="outweighs the data for A"):
        bdl.fit(coin, coin.sample(60, 0), "exact", **QUICK)
