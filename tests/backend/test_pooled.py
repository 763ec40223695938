"""Pooled, known and tied tables as PyMC variables."""

import arviz as az
import numpy as np
import pymc as pm
import pytensor
import pytest

import bdl_pymc as bdl
from bdl_pymc.posterior.sweep import Run, sample_gibbs
from bdl_pymc.posterior.trace import from_trace
from bdl_pymc.validation import generator
from tests import oracles
from tests.backend.test_step import assert_moments, run_alone
from tests.tolerances import errors_allowed

QUIET = {"random_seed": 1, "progressbar": False}
pytestmark = pytest.mark.filterwarnings("ignore:The chains have not mixed")


@pytest.fixture(scope="module")
def study():
    """Every kind at once: an ordered parent, structural zeros, a known table and a tied one."""
    states = {"again": ["a", "b", "c"], "dose": bdl.Ordered(["low", "mid", "high"])}
    states |= {"test": ["no", "yes"], "reading": ["a", "b", "c"]}
    parents = dict.fromkeys(["again", "test", "reading"], ("dose",))
    accuracy = [[0.9, 0.1], [0.6, 0.4], [0, 1]]
    readings = np.array([[0.7, 0.3, 0], [0.3, 0.5, 0.2], [0.1, 0.3, 0.6]])
    prior = {"again": bdl.SameAs("reading"), "dose": [2, 1, 3], "test": bdl.Known(accuracy)}
    prior["reading"] = bdl.Pooled(readings > 0)
    tables = {"again": readings, "dose": [0.5, 0.3, 0.2], "test": accuracy, "reading": readings}
    net = bdl.BeliefNet(states, parents, prior, tables=tables)
    return net, oracles.masked_sample(net, 25, 0.3, 1)


@pytest.mark.slow
@pytest.mark.usefixtures("rare_false_alarms")
def test_gibbs_and_nuts_agree_on_the_tables_and_the_hyperparameters(study):
    traces = {}

    def gibbs(net, cases, random_seed):
        traces["gibbs"] = bdl.fit(net, cases, thin=3, cores=1, **QUIET)
        return traces["gibbs"]

    def nuts(net, cases, random_seed):
        traces["nuts"] = bdl.fit(net, cases, "nuts", tune=500, chains=2, cores=1, **QUIET)
        return traces["nuts"]

    assert bdl.crosscheck(*study, [gibbs, nuts], **QUIET)["agrees"].all()
    assert traces["nuts"]["sample_stats"]["diverging"].mean() < 0.01
    assert traces["gibbs"]["posterior"].keys() == traces["nuts"]["posterior"].keys()
    for part, scale in [
        ("standardised_coefficients", np.arcsinh),
        ("scale", np.log),
        ("concentration", np.log),
    ]:
        one, other = (scale(trace["posterior"][f"{part}[reading]"]) for trace in traces.values())
        error = np.hypot(az.mcse(one), az.mcse(other))
        difference = one.mean(("chain", "draw")) - other.mean(("chain", "draw"))
        assert (abs(difference) < errors_allowed(3 * difference.size) * error).all()


def test_fit_gives_the_sweeps_own_draws_on_any_number_of_cores(study):
    idata = bdl.fit(*study, draws=20, tune=5, chains=3, cores=2, thin=2, **QUIET)
    posterior = from_trace(idata)
    run = Run(generator(1), draws=20, tune=5, chains=3, thin=2)
    assert np.array_equal(posterior.theta, sample_gibbs(posterior.net, posterior.cases, run).theta)
    assert idata["sample_stats"]["sweeps"].to_numpy().tolist() == [[2] * 20] * 3


def test_the_step_draws_pooled_rows_given_the_points_hyperparameters(study):
    net, frame = study
    frame = frame[frame["dose"].notna()]  # so that the posterior is one Dirichlet
    with pytensor.config.change_flags(mode="FAST_COMPILE"):
        model = bdl.build_model(net, frame, marginalize=True)
        held = {"concentration[reading]_log__": np.log(np.array(4.0))}
        step = bdl.ConjugateGibbs([rv for rv in model.free_RVs if "theta" in rv.name], model=model)
        draws = run_alone(model, step, ["theta_again"], held, 300)
    counts = 4 * net.specification["reading"].prior.counts  # the coefficients start at zero
    for again, dose, _, reading in oracles.codes_of(net, frame):
        counts[dose] += (np.arange(3) == again) * 1 + (np.arange(3) == reading)
    totals = counts.sum(axis=1, keepdims=True)
    mean = counts / totals
    assert_moments(draws, mean.ravel(), (mean * (1 - mean) / (totals + 1)).ravel())


@pytest.mark.slow
def test_the_step_draws_the_hyperparameters_as_fit_does(study):
    names = ["theta_reading", "scale[reading]", "concentration[reading]"]
    with pytensor.config.change_flags(mode="FAST_COMPILE"):
        model = bdl.build_model(*study, marginalize=True)
        step = bdl.ConjugateGibbs(model=model, thin=3, rng=5)
        assert set(step.vars) == set(model.value_vars)
        stepped = np.log(run_alone(model, step, names, draws=400)[50:] + 0.01)
    fitted = bdl.fit(*study, chains=1, draws=4000, **QUIET)["posterior"]
    swept = np.log(np.hstack([fitted[name].to_numpy().reshape(4000, -1) for name in names]) + 0.01)
    limit = errors_allowed(stepped.shape[1])
    for one, other in zip(stepped.T, swept.T, strict=True):
        if np.ptp(other):
            assert abs(one.mean() - other.mean()) < limit * np.hypot(
                az.mcse(one[None]), az.mcse(other[None])
            )


def test_hyperparameters_that_something_else_uses_are_left_to_nuts(study):
    with pytensor.config.change_flags(mode="FAST_COMPILE"), bdl.build_model(*study, True) as model:
        pm.Normal("elsewhere", model["concentration[reading]"], observed=3)
        assert all("theta" in value.name for value in bdl.ConjugateGibbs().vars)


def test_a_users_prior_replaces_any_kind_and_ties_follow_it(study):
    model = bdl.build_model(*study, marginalize=True, prior={"reading": 2, "test": 1})
    assert {rv.name for rv in model.free_RVs} == {
        "theta_dose",
        "theta_test[rows of 2]",
        "theta_reading[rows of 2]",
        "theta_reading[rows of 3]",
    }
    again, reading = pm.draw([model["theta_again"], model["theta_reading"]], mode="FAST_COMPILE")
    assert np.array_equal(again, reading)


def test_the_exact_mixture_refuses_them(study):
    with pytest.raises(bdl.BDLError, match="needs Dirichlet counts"):
        bdl.crosscheck(*study, ["exact", "gibbs"])
