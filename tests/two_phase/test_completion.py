"""Questions of the cases, and their correction."""

import re

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import bdl_pymc as bdl
from bdl_pymc.estimation.answers import Answers
from bdl_pymc.two_phase.positivity import never_tested
from bdl_pymc.two_phase.propensities import fitted_propensities

QUICK = {"draws": 400, "tune": 160, "chains": 2, "random_seed": 1, "progressbar": False}
pytestmark = pytest.mark.filterwarnings("ignore:The chains have not mixed")


def answer(net, frame, question):
    return bdl.query_summary(bdl.fit(net, frame, **QUICK), question).iloc[0]


def test_a_wrong_graph_is_corrected_to_the_post_stratified_share():
    rng = np.random.default_rng(0)
    site = rng.integers(2, size=3000)
    ill = (rng.random(3000) < np.where(site, 0.6, 0.1)) * 1.0
    frame = pd.DataFrame({"site": site, "ill": ill})
    frame["ill"] = frame["ill"].where(rng.random(3000) < np.where(site, 0.7, 0.15))
    by_site = frame.groupby("site")["ill"].agg(["mean", "count", "size"])
    shares = by_site["size"] / 3000
    mean = shares @ by_site["mean"]
    within = shares**2 @ (by_site["mean"] * (1 - by_site["mean"]) / by_site["count"])
    error = np.sqrt(within + shares @ (by_site["mean"] - mean) ** 2 / 3000)

    no_arc = bdl.BeliefNet(dict.fromkeys(frame, (0, 1)))
    assert answer(no_arc, frame, "ill=1")["lower"] > mean + 5 * error  # a user's net is trusted
    found = answer(no_arc.replace(study={"corrected": True}), frame, "ill=1")
    assert abs(found["mean"] - mean) < 4 * found["mcse_mean"] + 0.5 * error
    assert found["sd"] == pytest.approx(error, rel=4 / np.sqrt(2 * found["ess_bulk"]))


def test_two_costly_variables_are_corrected_in_the_order_of_buying():
    rng = np.random.default_rng(0)
    first = rng.random(6000) < 0.3
    second = rng.random(6000) < np.where(first, 0.7, 0.1)
    has_first = rng.random(6000) < 0.5
    has_second = has_first & (rng.random(6000) < np.where(first, 0.9, 0.2))
    frame = pd.DataFrame(
        {"b": np.where(has_second, second, np.nan), "a": np.where(has_first, first, np.nan)}
    )
    net = bdl.BeliefNet(dict.fromkeys(frame, (0, 1)), study={"corrected": True})
    idata = bdl.fit(net, frame, **QUICK)
    for question, truth in {"b=1": 0.28, "a=1 | b=1": 0.75, "a=1, b=0": 0.09}.items():
        draws = bdl.query(idata, question)
        assert abs(draws.mean() - truth) < 3 * draws.std() < 0.15


def test_a_trusted_regression_gives_the_mean_of_its_probabilities():
    rng = np.random.default_rng(0)
    age = rng.normal(50, 10, 1500)
    ill = np.where(
        rng.random(1500) < expit((age - 50) / 8), rng.random(1500) < expit(age / 10 - 6), np.nan
    )
    net = bdl.BeliefNet({"ill": [0, 1]}, prior={"ill": bdl.Regression(["age"])})
    idata = bdl.fit(net, pd.DataFrame({"age": age, "ill": ill}), **QUICK)
    gaps = bdl.missing_cells(idata).query("state == '1'")
    found = bdl.query_summary(idata, "ill=1").iloc[0]
    expected = (np.nansum(ill) + gaps["probability"].sum() + 0.5) / 1501
    assert abs(found["mean"] - expected) < 4 * found["mcse_mean"]
    assert found["lower"] < expit(age / 10 - 6).mean() < found["upper"]


def test_an_effect_is_standardised_over_a_number_with_a_curve():
    rng = np.random.default_rng(0)
    age = rng.uniform(20, 90, 6000)
    drug = rng.random(6000) < expit(np.abs(age - 55) / 10 - 2)
    risks = [expit(np.abs(age - 55) / 12 - 2.5 + 0.5 * given) for given in (0, 1)]
    frame = pd.DataFrame(
        {"age": age, "drug": drug * 1, "death": (rng.random(6000) < np.choose(drug, risks)) * 1}
    )
    question = "P(death=1 | do(drug=1)) - P(death=1 | do(drug=0))"
    found = answer(bdl.net_for(question, frame, adjust=["age"]), frame, question)
    crude = frame.groupby("drug")["death"].mean().diff().iloc[1]
    assert abs(found["mean"] - np.mean(risks[1] - risks[0])) < 2.5 * found["sd"] < 0.04
    assert crude > found["upper"] + 0.04


def test_a_question_may_name_any_covariate_even_one_with_gaps():
    rng = np.random.default_rng(0)
    age, sex = rng.integers(20, 80, 4000), rng.choice(["F", "M"], 4000)
    ill = rng.random(4000) < np.where(age >= 50, 0.5, 0.1)
    frame = pd.DataFrame(
        {"age": age, "sex": sex, "ill": pd.Series(ill * 1).where(rng.random(4000) < 0.5)}
    )
    frame["sex"] = frame["sex"].where(rng.random(4000) < np.where(age >= 50, 0.3, 1))
    idata = bdl.fit(bdl.net_for("P(ill=1)", frame), frame, **QUICK)
    table = bdl.query_summary(idata, ["P(ill=1 | sex)", "P(ill=1 | age >= 50)", "P(age < 35)"])
    assert table.index[:2].tolist() == ["P(ill=1 | sex=F)", "P(ill=1 | sex=M)"]
    assert (abs(table["mean"] - [0.3, 0.3, 0.5, 0.25]) < 3 * table["sd"]).all()
    assert np.allclose(bdl.query(idata, "ill=1") + bdl.query(idata, "ill=0"), 1)


@pytest.mark.parametrize("share", ["P(ill=1)", "mean(ill)"])
def test_a_group_that_is_never_tested_gets_bounds_and_the_next_purchases(share):
    rng = np.random.default_rng(0)
    site = np.repeat(["north", "south", "west"], 200)
    ill = pd.Series((rng.random(600) < 0.02) * 1).where((site != "west") & (rng.random(600) < 0.6))
    frame = pd.DataFrame({"site": site, "age": rng.normal(size=600), "ill": ill})
    idata = bdl.fit(bdl.net_for(share, frame), frame, **QUICK)
    with pytest.warns(
        bdl.BDLWarning, match="not identified: ill is never seen where site=west"
    ) as said:
        bdl.query(idata, share)
    low, high = map(float, re.search(r"about (\S+) to (\S+)\. ", str(said[0].message)).groups())
    assert (low, high) == pytest.approx(ill.mean() * 2 / 3 + np.array([0, 1 / 3]), abs=0.01)
    assert set(site[bdl.plan_probes(idata, 40, new_cases=False)["case"]]) == {"west"}


def test_fitted_propensities_follow_a_threshold_and_a_slope():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(4000, 6))
    for truth in (np.where(x[:, 0] > 1.7, 1, 0.08), expit(x[:, :3].sum(axis=1) / 2 - 2)):
        chances = fitted_propensities(x, rng.random(4000) < truth)
        assert np.mean(np.abs(np.log(chances / truth))) < 0.15


def test_chance_alone_makes_no_untested_group():
    for seed in range(10):
        rng = np.random.default_rng(seed)
        known = pd.DataFrame(rng.normal(size=(2000, 20)), columns=list("abcdefghijklmnopqrst"))
        assert never_tested(known, rng.random(2000) < 0.05 + 0.2 * expit(2 * known["a"])) == []


def test_cases_that_look_alike_get_like_chances_whether_or_not_they_were_tested():
    (_, cases), (_, whole) = map(bdl.load_example, ("wilms", "wilms_complete"))
    question = "P(central=unfavourable)"
    net = bdl.net_for(question, cases)
    idata = bdl.fit(net, cases, draws=250, random_seed=1, progressbar=False)
    chances = idata["propensities"]["propensity"].sel(phase="central").to_numpy()
    # The subcohort was drawn at random, so among those who did not relapse there is one chance.
    is_tested, is_well = cases["central"].notna(), cases["relapse"] == "no"
    for group in (is_tested & is_well, ~is_tested):
        assert chances[group].mean() == pytest.approx(is_tested[is_well].mean(), abs=0.01)
    answer = bdl.query_summary(idata, question).iloc[0]
    assert answer["lower"] < (whole["central"] == "unfavourable").mean() < answer["upper"]


def test_cells_that_are_bought_together_leave_no_group_untested():
    frame = pd.DataFrame(np.random.default_rng(0).integers(0, 2, (900, 3)), columns=[*"xzw"])
    frame[["z", "w"]] = frame[["z", "w"]].where(frame.index.to_series() < 300)
    net = bdl.BeliefNet({"z": [0, 1], "w": [0, 1]}, {"w": ["z"]}, bdl.Regression(["x"]))
    idata = bdl.fit(net, frame, draws=200, random_seed=1, progressbar=False)
    assert not Answers.of(idata).case_estimator.untested_groups(("z", "w"))
