"""A user's own likelihood, against sums over the states that are written out."""

import itertools
from pathlib import Path

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from pymc.model.transform.conditioning import remove_value_transforms
from scipy import special, stats

import bdl_pymc as bdl

QUIET = {"chains": 2, "cores": 1, "random_seed": 1, "quiet": True}
QUIET |= {"compute_convergence_checks": False}
COIN = bdl.BeliefNet({"X": [0, 1]})


def regression_data(size=90, beta=3.0):
    rng = np.random.default_rng(1)
    x = (rng.random(size) < 0.4).astype(int)
    cases = pd.DataFrame({"X": np.where(np.arange(size) < size // 3, x, np.nan)})
    return x, beta * x + rng.normal(size=size), cases


def regression(y, cases, **options):
    with pm.Model() as model:
        own = pm.logp(pm.Normal.dist(pm.Normal("beta", 0, 5) * np.arange(2), 1), y[:, None])
        bdl.build_model(COIN, cases, evidence={"X": own}, **options)
    return model


def on_a_grid(y, cases):
    """The posterior means of beta, of P(X=1), and of each X."""
    beta, share = np.linspace(1, 5, 161)[:, None, None], np.linspace(0.005, 0.995, 100)[:, None]
    x = cases["X"].to_numpy()
    one = share * stats.norm.pdf(y, beta) * (x != 0)
    both = one + (1 - share) * stats.norm.pdf(y) * (x != 1)
    mass = special.softmax(np.log(both).sum(axis=2, keepdims=True) + stats.norm.logpdf(beta, 0, 5))
    return (mass * beta).sum(), (mass * share).sum(), (mass * one / both).sum(axis=(0, 1))


@pytest.fixture(scope="module")
def sampled():
    _, y, cases = regression_data()
    with regression(y, cases, marginalize=True) as model:
        trace = pm.sample(600, tune=300, step=[bdl.ConjugateGibbs()], **QUIET)
    return model, trace, bdl.attach(trace.copy(), COIN, cases, model=model)


def assert_gaps_agree(idata):
    _, y, cases = regression_data()
    found = bdl.missing_cells(idata).query("state == '1'")
    exact = on_a_grid(y, cases)[2][found["case"]]
    drawn = np.sqrt(exact * (1 - exact) / 1200) if "cells_X" in idata["posterior"] else 0
    assert (abs(found["probability"] - exact) < 5 * np.maximum(found["mcse"], drawn)).all()


def test_the_density_and_its_gradient_sum_out_several_pieces_of_evidence():
    net = bdl.BeliefNet({"Z": [0, 1, 2], "A": [0, 1], "B": [0, 1]}, {"A": ["Z"], "B": ["A"]})
    codes = np.array([[0, 1, 1], [-1, -1, 0], [2, -1, -1], [-1, -1, -1], [-1, 0, -1]])
    rng = np.random.default_rng(0)
    of_b, of_both = rng.normal(size=(5, 2)) - 2000, rng.normal(size=(5, 2, 3))
    of_b[0, 1] -= 3000  # the state that was seen is by far the less likely
    with pm.Model() as model:
        slope = pm.Flat("slope")
        evidence = {"B": slope * of_b, ("A", "Z"): slope**2 * of_both}
        cases = pd.DataFrame(np.where(codes < 0, np.nan, codes), columns=list(net.variables))
        bdl.build_model(net, cases, marginalize=True, evidence=evidence)
    tables = {f"theta_{v}": rng.dirichlet([1] * net.shape(v)[-1], net.shape(v)[:-1]) for v in "ZAB"}

    def by_hand(slope):
        z, a, b = np.array(list(itertools.product(range(3), range(2), range(2)))).T
        prior = tables["theta_Z"][z] * tables["theta_A"][z, a] * tables["theta_B"][a, b]
        terms = np.log(prior) + slope * of_b[:, b] + slope**2 * of_both[:, a, z]
        is_open = ((codes[:, None] == np.c_[z, a, b]) | (codes[:, None] < 0)).all(axis=2)
        return special.logsumexp(np.where(is_open, terms, -np.inf), axis=1)

    plain, point = remove_value_transforms(model), tables | {"slope": 0.7}
    by_case = plain.compile_logp(plain["likelihood"], sum=False, mode="FAST_COMPILE")(point)[0]
    np.testing.assert_allclose(by_case, by_hand(0.7))
    slope = plain.compile_dlogp([plain["slope"]], mode="FAST_COMPILE")(point)
    np.testing.assert_allclose(slope, (by_hand(0.7001) - by_hand(0.6999)).sum() / 0.0002)


def test_the_step_and_nuts_find_the_posterior_and_the_gaps(sampled):
    _, y, cases = regression_data()
    idata, (beta, share, _) = sampled[2], on_a_grid(y, cases)
    for draws, exact in [(idata["posterior"]["beta"], beta), (bdl.query(idata, "P(X=1)"), share)]:
        assert abs(draws.mean() - exact) < 4 * az.mcse(draws.to_numpy())
    assert_gaps_agree(idata)


def test_imputations_keep_the_effect(sampled):
    _, y, cases = regression_data()
    tables = [table["X"].astype(int) for table in bdl.impute(sampled[2], 40, random_seed=1)]
    effects = [y[x == 1].mean() for x in tables]
    assert abs(np.mean(effects) - on_a_grid(y, cases)[0]) < 4 * stats.sem(effects) + 0.01


def test_pymcs_tools_take_the_model(sampled):
    model, trace, _ = sampled
    few = trace.isel(draw=slice(200))
    pm.compute_log_likelihood(few, model=model, progressbar=False)
    assert az.loo(few).n_data_points == 90
    ours = bdl.checks.add_log_likelihood(sampled[2].isel(draw=slice(200)))["log_likelihood"]
    np.testing.assert_allclose(ours["cases"], few["log_likelihood"]["likelihood"], rtol=1e-5)
    replicates = pm.sample_posterior_predictive(few, model, progressbar=False, random_seed=1)
    cells = replicates["posterior_predictive"]["likelihood"]
    assert set(np.unique(cells[..., :30, :])) == {0, 1} and (cells[..., 30:, :] == -1).all()


def test_replicates_of_the_tested_cases_follow_their_outcomes(sampled):
    idata, (_, y, _) = (
        bdl.checks.add_predictive(sampled[2].copy(), random_seed=1),
        regression_data(),
    )
    beta, share = idata["posterior"]["beta"].to_numpy(), bdl.query(idata, "P(X=1)").to_numpy()
    odds = (special.logit(share) - beta**2 / 2)[..., None] + beta[..., None] * y[:30]
    exact = special.expit(odds).mean(axis=(0, 1))
    found = idata["posterior_predictive"]["cells_X"].mean(["chain", "draw"])
    assert (abs(found - exact) < 4 * np.sqrt(exact * (1 - exact) / 400) + 1 / 400).all()


def test_the_evidence_is_saved_and_sliced_with_the_draws(sampled, tmp_path):
    bdl.write_trace(sampled[2], tmp_path / "own.nc")
    again = bdl.read_trace(tmp_path / "own.nc")
    assert bdl.missing_cells(again).equals(bdl.missing_cells(sampled[2]))
    whole = bdl.missing_cells(again.isel(draw=slice(100, None)))
    again["posterior"] = again["posterior"].isel(draw=slice(100, None))
    assert bdl.missing_cells(again).equals(whole)
    with pytest.raises(bdl.BDLError, match="evidence is lost"):
        bdl.missing_cells(again.drop_nodes("evidence"))


def test_a_stored_trace_with_evidence_opens():
    idata = bdl.read_trace(Path(__file__).parents[1] / "formats" / "trace-3-evidence.nc")
    # P(X=1) is 0.2, and the evidence favours it fourfold.
    np.testing.assert_allclose(bdl.missing_cells(idata)["probability"], 0.5, rtol=1e-6)


def test_what_would_ignore_the_evidence_refuses(sampled):
    for use in (
        lambda idata: bdl.query(idata, "mean(X)"),
        lambda idata: bdl.checks.second_opinion(idata, "P(X=1)"),
    ):
        with pytest.raises(bdl.BDLError, match="rest of your PyMC model says of X"):
            use(sampled[2])


def test_attach_refuses_what_it_cannot_know(sampled):
    (model, trace, _), (_, _, cases) = sampled, regression_data()
    with pytest.raises(bdl.BDLError, match="pass `model=`"):
        bdl.attach(trace, COIN, cases)
    with pytest.raises(bdl.BDLError, match="not the cases"):
        bdl.attach(trace, COIN, cases[::-1], model=model)
    with pytest.raises(bdl.BDLError, match="model that was sampled"):
        bdl.attach(trace, COIN, cases, model=pm.Model())
    without = trace.copy()
    without["posterior"] = trace["posterior"].to_dataset().drop_vars("beta")
    with pytest.raises(bdl.BDLError, match="no draws of beta"):
        bdl.attach(without, COIN, cases, model=model)


@pytest.mark.slow
def test_an_explicit_model_gives_its_own_draws_of_the_cells():
    _, y, cases = regression_data()
    with pm.Model() as model:
        bdl.build_model(COIN, cases)
        pm.Normal("y", pm.Normal("beta", 0, 5) * model["cells_X"], 1, observed=y)
        trace = pm.sample(600, tune=200, **QUIET)
    for given in (model, None, regression(y, cases)):
        assert_gaps_agree(bdl.attach(trace.copy(), COIN, cases, model=given))
    idata = bdl.attach(trace.copy(), COIN, cases, model=model)
    chances = on_a_grid(y, cases)[2][
        bdl.plan_probes(idata, 5, new_cases=False, target="beta")["case"]
    ]
    # Noise in a gain does not depend on the cell's doubt, so any one choice may be a poor one.
    # Of the 60 cells, 18 have a doubt above 0.03 and 7 above 0.2.
    doubts = np.minimum(chances, 1 - chances)
    assert np.median(doubts) > 0.03 and doubts.max() > 0.2
    alone = bdl.build_model(COIN, cases)
    assert "evidence" not in bdl.attach(trace.copy(), COIN, cases, model=alone).children
    draws = trace["posterior"].to_dataset()[["theta_X", "beta"]]
    bare = xr.DataTree.from_dict({"posterior": draws, "observed_data": trace["observed_data"]})
    with pytest.raises(bdl.BDLError, match="no draws of cells_X"):
        bdl.attach(bare, COIN, cases)


def test_evidence_sits_beside_a_regression_table():
    _, y, cases = regression_data()
    cases["age"] = np.arange(90.0) % 7
    net = COIN.replace(prior={"X": bdl.Regression(["age"])})
    own = stats.norm.logpdf(y[:, None], [0, 3])
    with bdl.build_model(net, cases, marginalize=True, evidence={"X": own}):
        idata = bdl.attach(pm.sample(30, tune=30, step=[bdl.ConjugateGibbs()], **QUIET), net, cases)
    found = bdl.missing_cells(idata).query("state == '1'")
    assert np.corrcoef(special.logit(found["probability"]), y[30:])[0, 1] > 0.98


@pytest.mark.parametrize(
    ("evidence", "message"),
    [
        ({"X": np.zeros((2, 3))}, r"has shape \(2, 3\), but needs \(3, 2\)"),
        ({"X": np.full((3, 2), np.nan)}, "holds NaN"),
        ({"Y": np.zeros((3, 2))}, "Y"),
        (np.zeros((3, 2)), "maps variables"),
    ],
)
def test_bad_evidence_is_refused(evidence, message):
    with pytest.raises(bdl.BDLError, match=message):
        bdl.build_model(COIN, pd.DataFrame({"X": [0, 1, None]}), True, evidence=evidence)
