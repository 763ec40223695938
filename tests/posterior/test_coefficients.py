"""`coefficients[X]` against statsmodels, and against the trace's own predictions."""

import arviz as az
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import xarray as xr
from scipy import special

import bdl_pymc as bdl
from tests.network.tables.test_regression import chain_study

QUIET = {"random_seed": 1, "progressbar": False, "cores": 1, "chains": 2, "draws": 300}
pytestmark = pytest.mark.filterwarnings("ignore:The chains have not mixed")
GRADES = ["low", "mid", "high"]


def cohort(by_state, size=12_000):
    """An outcome whose logits are a score times `by_state`, and the design of that score."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "stage": rng.choice(["i", "ii", "iii"], size, p=[0.5, 0.3, 0.2]),
            "sex": rng.choice(["F", "M"], size, p=[0.7, 0.3]),
            "site": rng.choice(["north", "south", "west", None], size, p=[0.2, 0.4, 0.25, 0.15]),
            "age": rng.normal(50, 12, size).round(1),
        }
    )
    design = pd.DataFrame(
        {
            "stage=ii vs i": frame["stage"] == "ii",
            "stage=iii vs i": frame["stage"] == "iii",
            "sex=M vs F": frame["sex"] == "M",
            "site=south vs north": frame["site"] == "south",
            "site=west vs north": frame["site"] == "west",
            "site empty vs north": frame["site"].isna(),
            "age (average slope per unit)": frame["age"] - 50,
        },
        dtype=float,
    )
    score = design.to_numpy() @ [0.5, -0.7, 1.2, -0.4, 0.8, 0.6, 0.04] - 0.4
    logits = np.outer(score, by_state)
    frame["Y"] = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    return frame, design


def coefficients(idata, variable="Y"):
    draws = idata["posterior"][f"coefficients[{variable}]"]
    return draws.mean(("chain", "draw")).to_series()


def fit_regression(frame, states):
    prior = {"Y": bdl.Regression(["sex", "site", "age"])}
    net = bdl.BeliefNet({"stage": ["i", "ii", "iii"], "Y": states}, {"Y": ["stage"]}, prior)
    return bdl.fit(net, frame.assign(Y=np.array(states)[frame["Y"]]), **QUIET)


def assert_close(found, estimates, errors, outcome):
    """Both fits see the same cases, so they differ by less than a standard error."""
    for cause in estimates.index.drop("const"):
        difference = found[f"{cause} on log odds of {outcome}"] - estimates[cause]
        assert abs(difference) < errors[cause], (cause, outcome)


@pytest.mark.parametrize("by_state", [[0, 1], [0, -0.8, 1.1]])
def test_they_are_the_log_odds_ratios_of_a_multinomial_logit(by_state):
    frame, design = cohort(by_state)
    states = GRADES[: len(by_state)]
    found = coefficients(fit_regression(frame, states))
    peer = sm.MNLogit(frame["Y"], sm.add_constant(design)).fit(disp=False)
    assert len(found) == design.shape[1] * (len(states) - 1)
    for column, state in enumerate(states[1:]):
        assert_close(found, peer.params[column], peer.bse[column], f"Y={state} vs low")


def test_an_ordered_outcome_has_one_ratio_for_all_adjacent_states():
    frame, design = cohort([0, 1, 2])
    found = coefficients(fit_regression(frame, bdl.Ordered(GRADES)))
    assert len(found) == design.shape[1]
    pair = frame["Y"] < 2  # two adjacent states alone follow a logistic regression
    peer = sm.Logit(frame["Y"][pair], sm.add_constant(design[pair])).fit(disp=False)
    assert_close(found, peer.params, 3 * peer.bse, "each state of Y vs the one before")


@pytest.mark.parametrize("scale", [list, bdl.Ordered])
def test_a_pooled_table_has_the_log_odds_ratios_of_its_regression(scale):
    """The rows scatter, so the posterior's own deviation is the unit here."""
    rng, size = np.random.default_rng(0), 40_000
    a, b, c = rng.integers(3, size=size), rng.integers(2, size=size), rng.integers(4, size=size)
    logits = np.outer(np.array([0, 0.9, -0.6])[a] + 1.2 * b, [0, 1, -0.7])
    y = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    states = {"A": scale([0, 1, 2]), "B": [0, 1], "C": range(4), "Y": scale([0, 1, 2])}
    net = bdl.BeliefNet(states, {"Y": ["B", "A", "C"]}, {"Y": bdl.Pooled()})
    idata = bdl.fit(net, pd.DataFrame({"A": a, "B": b, "C": c, "Y": y}), **QUIET)
    draws = idata["posterior"]["coefficients[Y]"]
    last = {"2 vs 0": -0.7} if scale is list else {"2 vs 1": -1.7}
    for outcome, factor in {"1 vs 0": 1, **last}.items():
        for cause, effect in {"A=1": 0.9, "A=2": -0.6, "B=1": 1.2, "C=3": 0}.items():
            term = draws.loc[:, :, f"{cause} vs 0 on log odds of Y={outcome}"]
            assert abs(term.mean() - effect * factor) < 4 * term.std() < 0.5


def test_a_curve_has_the_average_slope_of_its_predictions():
    rng = np.random.default_rng(0)
    dose = rng.lognormal(size=300).round(1)
    frame = pd.DataFrame({"dose": dose, "Y": (rng.random(300) < special.expit(np.log1p(dose))) * 1})
    frame.loc[:39, "dose"] = np.nan
    net = bdl.BeliefNet({"Y": [0, 1]}, prior={"Y": bdl.Regression(["dose"])})
    one_draw = bdl.fit(net, frame, **QUIET).isel(chain=[0], draw=[5, 5])
    predicted = bdl.predict(one_draw, frame[["dose"]], "Y").query("state == '1'")
    logits = special.logit(predicted["probability"].to_numpy())
    rises, runs = (np.subtract.outer(values[40:], values[40:]) for values in (logits, dose))
    slope, gap = rises[runs > 0].mean() / runs[runs > 0].mean(), logits[0] - logits[40:].mean()
    assert coefficients(one_draw).tolist() == pytest.approx([slope, gap])


@pytest.mark.parametrize("name", ["", "north"])
def test_attach_adds_what_fit_adds(name):
    net, frame = chain_study()
    fitted = bdl.fit(net, frame, **QUIET)["posterior"].to_dataset()
    sampled = fitted.drop_dims("coefficients[grade][term]")
    prefix = f"{name}::" if name else ""
    sampled = sampled.rename({variable: prefix + variable for variable in sampled.data_vars})
    model = bdl.build_model(net, frame, marginalize=True, name=name)
    assert {rv.name for rv in model.free_RVs} <= set(sampled.data_vars)
    tree = xr.DataTree.from_dict({"posterior": sampled})
    attached = bdl.attach(tree, net, frame, name=name, model=model)
    xr.testing.assert_equal(attached["posterior"].to_dataset(), fitted)
    assert len(bdl.predict(attached, frame.head(2), "grade")) == 6


def test_one_of_them_can_be_a_target():
    idata = bdl.fit(*chain_study(), **QUIET)
    term = "site=west vs north on log odds of grade=2 vs 0"
    draws = idata["posterior"]["coefficients[grade]"].loc[:, :, term]
    loss = bdl.expected_kl(idata, target=f"coefficients[grade][{term}]")
    assert abs(loss.mean - draws.var().item()) < 4 * loss.mcse
    assert len(az.summary(idata, var_names=["coefficients[grade]"])) == 10


@pytest.mark.slow
@pytest.mark.parametrize("method", ["nuts", "pymc"])
def test_pymcs_samplers_give_them_too(method):
    frame = cohort([0, 1], 1500)[0]
    net = bdl.BeliefNet({"Y": [0, 1]}, prior={"Y": bdl.Regression(["sex"])})
    gibbs, other = (
        bdl.fit(net, frame, way, **QUIET)["posterior"]["coefficients[Y]"].to_numpy()[..., 0]
        for way in ("gibbs", method)
    )
    assert abs(gibbs.mean() - other.mean()) < 4 * np.hypot(az.mcse(gibbs), az.mcse(other))
