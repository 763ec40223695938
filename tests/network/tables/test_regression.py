import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytest
from scipy import special, stats

import bdl_pymc as bdl
from bdl_pymc.data.covariates import covariate
from bdl_pymc.data.features import Features
from bdl_pymc.errors import TooLargeError
from bdl_pymc.posterior.trace import from_trace
from tests.backend.test_step import run_alone
from tests.tolerances import errors_allowed

QUIET = {"random_seed": 1, "progressbar": False, "cores": 1}
pytestmark = pytest.mark.filterwarnings("ignore:The chains have not mixed")


def chain_study(size=60):
    """A regression between a parent and a child, with gaps in all three and in a covariate."""
    rng = np.random.default_rng(0)
    age, site = rng.gamma(9, 5, size), rng.choice(["north", "south", "west"], size)
    cause = rng.integers(2, size=size)
    grade = np.digitize((age - 45) / 15 + cause + rng.logistic(size=size), [0, 1.5])
    reading = np.where(rng.random(size) < 0.8, grade > 0, grade == 0)
    frame = pd.DataFrame({"reading": reading * 1, "cause": cause, "grade": grade, "age": age})
    frame = frame.mask(rng.random(frame.shape) < 0.2).assign(site=site)
    states = {"reading": [0, 1], "grade": [0, 1, 2], "cause": [0, 1]}
    prior = {"grade": bdl.Regression(["site", "age"]), "reading": [[3, 1], [1, 2], [1, 4]]}
    return bdl.BeliefNet(states, {"grade": ["cause"], "reading": ["grade"]}, prior), frame


def assert_same_means(one, other):
    for first, second in zip(one.T, other.T, strict=True):
        error = np.hypot(az.mcse(first[None]), az.mcse(second[None]))
        assert abs(first.mean() - second.mean()) < errors_allowed(one.shape[1]) * error


def test_the_posterior_is_that_of_quadrature_with_a_hidden_step():
    rng = np.random.default_rng(1)
    male = rng.random(80) < 0.4
    ill = rng.random(80) < np.where(male, 0.7, 0.2)
    test = rng.random(80) < np.where(ill, 0.9, 0.2)
    seen = np.arange(80) < 25
    frame = pd.DataFrame({"male": male * 1, "ill": np.where(seen, ill, np.nan), "test": test * 1})
    prior = {"ill": bdl.Regression(["male"]), "test": bdl.Known([[0.8, 0.2], [0.1, 0.9]])}
    net = bdl.BeliefNet({"ill": [0, 1], "test": [0, 1]}, {"test": ["ill"]}, prior)
    posterior = bdl.fit(net, frame, draws=3000, chains=2, **QUIET)["posterior"]

    a, b, t = np.meshgrid(
        np.linspace(-4, 3, 71), np.linspace(-2, 5, 701), np.arange(0.01, 3, 0.02), sparse=True
    )
    chance = special.expit(a + b * 2 * (male - male.mean()))
    if_ill, if_well = chance * np.where(test, 0.9, 0.1), (1 - chance) * np.where(test, 0.2, 0.8)
    likelihood = np.where(seen, np.where(ill, if_ill, if_well), if_ill + if_well).prod(axis=-1)
    density = likelihood[..., None] * stats.norm.pdf(a, 0, 3)
    density = density * stats.t.pdf(b, 3, scale=t) * stats.halfnorm.pdf(t, scale=0.5)
    for name, grid in {
        "standardised_effects[ill]": a,
        "standardised_coefficients[ill]": b,
        "scale[ill]": t,
    }.items():
        for power in (1, 2):
            draws = posterior[name].to_numpy()[..., 0] ** power
            truth = (density * grid**power).sum() / density.sum()
            assert abs(draws.mean() - truth) < errors_allowed(6) * az.mcse(draws)


@pytest.mark.parametrize("marginalize", [True, False])
def test_the_model_has_the_enumerated_likelihood(marginalize):
    net, frame = chain_study(12)
    frame = frame if marginalize else frame.dropna(subset=list(net.variables))
    model = bdl.build_model(net, frame, marginalize)
    values = pm.draw(model.free_RVs, random_seed=1, mode="FAST_COMPILE")
    point = {rv.name: value for rv, value in zip(model.free_RVs, values, strict=True)}
    plain = pm.model.transform.conditioning.remove_value_transforms(model)
    found = plain.compile_logp(plain.observed_RVs, mode="FAST_COMPILE")(point)

    covariates = pd.DataFrame({name: covariate(frame[name]) for name in ("site", "age")})
    contrasts = np.array([[-1, 1, 0] / np.sqrt(4), [-1, -1, 2] / np.sqrt(12)])
    intercept, effect = point["standardised_effects[grade]"].reshape(2, 2) @ contrasts
    slopes = point["standardised_coefficients[grade]"].reshape(2, -1).T @ contrasts
    expected = 0
    for features, case in zip(Features(covariates).of(covariates), frame.itertuples(), strict=True):
        grade = special.softmax(intercept + np.outer([-0.5, 0.5], effect) + features @ slopes, 1)
        joint = np.einsum("c,cg,gr->cgr", point["theta_cause"], grade, point["theta_reading"])
        cells = (case.cause, case.grade, case.reading)
        expected += np.log(
            joint[tuple(slice(None) if np.isnan(c) else int(c) for c in cells)].sum()
        )
    assert found == pytest.approx(expected)


def test_the_step_method_draws_what_fit_draws():
    names = ["standardised_effects[grade]", "scale[grade]", "theta_reading", "theta_grade"]
    with pytensor.config.change_flags(mode="FAST_COMPILE"):
        model = bdl.build_model(*chain_study(), marginalize=True)
        step = bdl.ConjugateGibbs(model=model, thin=2)
        assert set(step.vars) == set(model.value_vars)
        stepped = run_alone(model, step, names, draws=700)[100:]
    fitted = bdl.fit(*chain_study(), chains=1, draws=2000, **QUIET)["posterior"]
    assert_same_means(stepped, np.hstack([fitted[n].to_numpy().reshape(2000, -1) for n in names]))


@pytest.mark.slow
@pytest.mark.parametrize("ordered", [False, True])
def test_gibbs_and_nuts_agree_on_every_parameter(ordered):
    net, frame = chain_study()
    if ordered:
        net = net.replace(states={**net.states, "grade": bdl.Ordered([0, 1, 2])})
    gibbs = from_trace(bdl.fit(net, frame, chains=1, draws=8000, **QUIET))
    nuts = from_trace(bdl.fit(net, frame, "nuts", chains=1, draws=4000, **QUIET))
    assert_same_means(np.arcsinh(gibbs.states), np.arcsinh(nuts.states))
    assert_same_means(np.arcsinh(gibbs.states) ** 2, np.arcsinh(nuts.states) ** 2)


@pytest.mark.parametrize("mode", ["FAST_COMPILE", pytest.param("NUMBA", marks=pytest.mark.slow)])
def test_replicates_follow_each_cases_covariates(mode):
    frame = pd.DataFrame({"male": [0, 1, 1, 0], "ill": [0, 1, None, 1]})
    net = bdl.BeliefNet({"ill": [0, 1]}, prior={"ill": bdl.Regression(["male"])})
    fixed = {
        "standardised_effects[ill]": np.zeros(1),
        "standardised_coefficients[ill]": np.array([30.0]),
    }
    model = pm.do(bdl.build_model(net, frame, marginalize=True), fixed)
    assert pm.draw(model["likelihood"], random_seed=1, mode=mode)[:, 0].tolist() == [0, 1, 0]


def test_a_saved_trace_keeps_the_covariates_and_the_coefficients(tmp_path):
    idata = bdl.fit(*chain_study(), draws=10, tune=10, **QUIET)
    bdl.write_trace(idata, tmp_path / "study.nc")
    before, after = from_trace(idata), from_trace(bdl.read_trace(tmp_path / "study.nc"))
    pd.testing.assert_frame_equal(before.cases.covariates, after.cases.covariates)
    assert np.array_equal(before.states, after.states)
    assert "P(grade=1 | cause=0, a typical case)" in bdl.summary(idata).index


def test_a_covariate_cannot_be_a_variable_or_absent_or_too_wide():
    with pytest.raises(bdl.BDLError, match="Make it a parent"):
        bdl.BeliefNet({"A": [0, 1], "B": [0, 1]}, prior={"B": bdl.Regression(["A"])})
    net = bdl.BeliefNet({"B": [0, 1]}, prior={"B": bdl.Regression(["site"])})
    with pytest.raises(bdl.BDLError, match="no column 'site'"):
        bdl.fit(net, pd.DataFrame({"B": [0, 1]}))
    with pytest.raises(TooLargeError, match="such as site"):
        bdl.fit(net, pd.DataFrame({"B": 0, "site": [f"s{n}" for n in range(2000)]}))
