"""Buying where answers come from the cases, against textbook formulas and seeded frequencies."""

import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import bdl_pymc as bdl
from bdl_pymc.acquisition.choice import forecast_for
from bdl_pymc.acquisition.shopping import shopping_list
from bdl_pymc.buying.problem import Problem
from bdl_pymc.errors import BDLError
from bdl_pymc.estimation.answers import Answers
from bdl_pymc.posterior.trace import from_trace

SHARE, OTHER, JOINT = "P(z=yes)", "P(w=yes)", "P(w=yes | z=yes)"
RISKS = {"low": 0.03, "high": 0.5}
HIGH = 0.25  # the share of the cases at high risk
# The pilot has 3 events at low risk. Its model smooths that risk, which widens a forecast by 5%,
# and a forecast from its 3,000 draws varies by 1.6% from seed to seed.
PILOT_TOLERANCE = 0.05 + 4 * 0.016


def cohort(size, seed):
    rng = np.random.default_rng(seed)
    risk = np.where(rng.random(size) < HIGH, "high", "low")
    psa = rng.lognormal(1, 0.8, size).round(2)
    z = rng.random(size) < pd.Series(risk).map(RISKS)
    w = rng.random(size) < expit(2.5 * np.log(psa) - 6 + z)
    frame = pd.DataFrame({"risk": risk, "psa": psa, "age": rng.integers(30, 80, size)})
    return frame.assign(z=np.where(z, "yes", "no"), w=np.where(w, "yes", "no"))


def hidden(full, tested, columns=("z",)):
    table = full[["risk", "psa", "age", *columns]].copy()
    table.loc[tested:, list(columns)] = None
    return table


def fitted(net, table, draws=500, **more):
    return bdl.fit(net, table, draws=draws, chains=2, random_seed=1, progressbar=False, **more)


def trace_of(table, question=SHARE, draws=500, **study):
    costs = {name: cost for name, cost in {"z": 10, "w": 3}.items() if name in table}
    states = {name: ["no", "yes"] for name in costs}
    return fitted(bdl.net_for(question, table, states=states, costs=costs, **study), table, draws)


def width(idata, question=SHARE):
    return bdl.budget_curve(idata, [0], target=question)[f"planned_width {question}"].item()


@pytest.fixture(scope="module")
def full():
    return cohort(3000, 1)


@pytest.fixture(scope="module")
def pilot(full):
    return trace_of(hidden(full, 400), draws=1500)


@pytest.fixture(scope="module")
def pair(full):
    table = hidden(full[:600], 150, ("z", "w"))
    table.loc[150:250, "w"] = full["w"]
    return trace_of(table, JOINT)


def deviation(risk):
    return np.sqrt(RISKS[risk] * (1 - RISKS[risk]))


def two_phase_width(size, low, high):
    """Cochran's, for the pilot's risks and the chances of being tested at low and at high risk."""
    seen = cohort(3000, 1)[:400]
    risks, shares = (seen["z"] == "yes").groupby(seen["risk"]).mean(), np.array([HIGH, 1 - HIGH])
    mean = shares @ risks
    extra = shares @ (risks * (1 - risks) * (1 / np.array([high, low]) - 1))
    return 3.92 * np.sqrt((mean * (1 - mean) + extra) / size)


def test_a_plan_is_neymans_allocation(full, pilot):
    plan = bdl.plan_probes(pilot, 6000, new_cases=False)
    is_tested = (full.index < 400) | full.index.isin(plan["case"])
    rates = pd.Series(is_tested).groupby(full["risk"]).mean()
    seen = (full["z"][:400] == "yes").groupby(full["risk"]).std()
    # Smoothing may move the log of a deviation that rests on 3 events by its standard error.
    # From seed to seed the ratio varies by 1.1%.
    excess = np.log(rates["high"] / rates["low"]) - np.log(seen["high"] / seen["low"])
    assert abs(excess) < 1 / (2 * np.sqrt(3)) + 4 * 0.011
    expected = two_phase_width(3000, rates["low"], rates["high"])
    assert plan[f"predicted_width {SHARE}"].iloc[-1] == pytest.approx(expected, rel=PILOT_TOLERANCE)
    assert plan["cost"].sum() == 6000


@pytest.mark.slow
@pytest.mark.parametrize("explore", [0, 0.3, 1])
def test_probabilities_are_frequencies_and_nothing_overspends(pair, explore):
    posterior, runs = from_trace(pair), 150
    problem = Problem.of(posterior.net, posterior.cases, new_cases=False, explore=explore)
    forecast = forecast_for(Answers(posterior), problem)
    chances, counts = forecast.allocator.within(1000).inclusion, np.zeros(600)
    assert set(forecast.allocator.prices) == {10, 13}
    for seed in range(runs):
        plan = forecast.plan(1000, np.random.default_rng(seed))
        assert 1000 - 26 <= plan.prices.sum() <= 1000
        assert plan.probabilities == pytest.approx(chances[plan.rows - 150])
        counts[np.unique(plan.rows)] += 1
    errors = np.sqrt(chances * (1 - chances) / runs) + 1 / runs
    assert (np.abs(counts[150:] / runs - chances) < 4.5 * errors).all()


def test_the_edges_of_a_plan(pair):
    assert bdl.plan_probes(pair, 0).empty
    assert bdl.plan_probes(pair, 2, new_cases=False).empty
    assert len(bdl.plan_probes(pair, np.inf, new_cases=False)) == 450 + 349
    assert len(bdl.plan_probes(pair, np.inf, new_cases=5)) == 450 + 349 + 10
    with pytest.raises(BDLError, match="cap new_cases"):
        bdl.plan_probes(pair, np.inf, new_cases=True)
    free = bdl.plan_probes(pair, 0, {"w": 0}, new_cases=False, target=OTHER)
    assert (free["variable"] == "w").sum() == 349
    gone = [(case, "z") for case in range(150, 500)]
    plan = bdl.plan_probes(pair, 500, new_cases=False, unavailable=gone)
    assert plan["case"].min() >= 500


def test_cells_that_cannot_be_had_stay_in_the_forecast(full, pilot):
    """If only the low risks can be tested, the high risks' part of the variance is left whole."""
    gone = [(case, "z") for case in full.index[400:] if full["risk"][case] == "high"]
    curve = bdl.budget_curve(pilot, [1e6], new_cases=False, unavailable=gone)
    expected = two_phase_width(3000, 1, 400 / 3000)
    assert curve[f"planned_width {SHARE}"].item() == pytest.approx(expected, rel=PILOT_TOLERANCE)


def test_a_group_that_was_never_tested_comes_first(full):
    table = hidden(full[:1200], 1200)
    table["z"] = table["z"].where((table["age"] < 65) & (table.index % 3 == 0))
    plan = bdl.plan_probes(trace_of(table), 1500, new_cases=False)
    assert (full["age"][plan["case"][:50]] >= 65).all()


@pytest.mark.slow
@pytest.mark.parametrize("target", [SHARE, "P(z=yes | age >= 55) - P(z=yes | age < 55)", "z"])
def test_forecasts_are_what_refits_reach(target):
    ratios = []
    for seed in range(12):
        whole = cohort(2000, seed)
        table = hidden(whole, 300)
        plan = bdl.plan_probes(trace_of(table), 4000, new_cases=False, target=target)
        table.loc[plan["case"], "z"] = whole["z"]
        reached = bdl.expected_kl(trace_of(table), target=target).mean
        ratios.append(np.sqrt(reached / plan["predicted_kl"].iloc[-1]))  # on the scale of a width
    assert np.mean(ratios) == pytest.approx(1, abs=0.1)


def test_separate_questions_buy_separately(pair):
    plan = bdl.plan_probes(pair, 1500, new_cases=False, target=[SHARE, OTHER])
    assert set(plan["variable"]) == {"z", "w"}
    assert plan["cost"].sum() <= 1500
    for question, before in plan.attrs["widths"].items():
        assert plan[f"predicted_width {question}"].iloc[-1] < before


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_with_nobody_tested_all_have_a_like_chance(full):
    idata = trace_of(hidden(full[:500], 0))
    plan = bdl.plan_probes(idata, 1000, new_cases=False)
    assert plan["probability"].to_numpy() == pytest.approx(0.2, abs=0.05)
    assert plan[f"predicted_width {SHARE}"].isna().all()


def test_with_no_gaps_only_new_cases_help_and_their_columns_are_named(full):
    question = "P(z=yes | risk=high)"
    idata = trace_of(hidden(full[:300], 300), question)
    assert bdl.plan_probes(idata, 9000, new_cases=False).empty
    plan = bdl.plan_probes(idata, 9000, new_cases=True)
    halved = pytest.approx(width(idata, question) / 2, rel=0.05)
    assert plan[f"predicted_width {question}"].iloc[-1] == halved
    assert "needs its risk" in plan.attrs["caveats"][0]
    assert "psa" in plan.attrs["caveats"][1]


def test_weights_are_used_without_a_warning(full):
    table = hidden(full[:1500], 300).assign(wt=np.where(full["age"][:1500] > 60, 5.0, 1.0))
    idata = trace_of(table, weight_column="wt")
    with warnings.catch_warnings(action="error"):
        plan = bdl.plan_probes(idata, 2000, new_cases=False)
        best = bdl.rank_probes(idata, new_cases=False, top=20)
        bdl.budget_needed(idata, width=0.07)
        bdl.design_protocol(idata, 5000, enrolment_cost=1)
        bdl.expected_kl(idata, target=SHARE)
    assert (full["age"][plan["case"]] > 60).mean() > 0.7
    assert (full["age"][best["case"]] > 60).all()


def test_a_plan_is_described_in_words_that_hold(full, pair):
    plan = bdl.plan_probes(pair, 180, new_cases=False, target=OTHER)
    words = shopping_list(plan, from_trace(pair))["kind of case"].item()
    assert words.startswith(("mostly high psa (", "all high psa ("))
    cut = float(words.split("(")[1].split()[0])
    assert f"{(full['psa'][plan['case']] >= cut).mean():.0%} against" in words
    few = shopping_list(plan[:9], from_trace(pair), show_cases=False)
    assert few["kind of case"].item() == "others: see the worklist"


def test_gains_are_the_slope_of_the_two_phase_variance(full, pilot):
    ranking = bdl.rank_probes(pilot, new_cases=False)
    assert ranking["kind"].iloc[0].startswith("risk=high")
    gains = ranking["gain"].groupby(full["risk"][ranking["case"]].to_numpy()).mean()
    # One more of n tests in a stratum with the share W takes W^2 S^2 / n^2 off the variance.
    mean = HIGH * RISKS["high"] + (1 - HIGH) * RISKS["low"]
    assert gains["high"] == pytest.approx(0.25 / 400**2 / (2 * mean * (1 - mean)), rel=0.3)
    assert gains["high"] > 4 * gains["low"]
    assert (ranking["mcse"] > 0).all()


def test_budgets_follow_the_formula(pilot):
    curve = bdl.budget_curve(pilot, [0, 6000, 26_000, 1e9], new_cases=False, baselines=True)
    widths = curve.filter(like="_width P").set_axis(list(curve)[:5], axis=1)
    assert widths["random"][6000] == pytest.approx(two_phase_width(3000, 1 / 3, 1 / 3), rel=0.1)
    assert widths.loc[1e9].to_numpy() == pytest.approx(two_phase_width(3000, 1, 1), rel=0.1)
    assert widths["planned"][6000] < widths["random"][6000]
    assert widths["neyman"][6000] == pytest.approx(widths["planned"][6000], rel=0.02)
    needed = bdl.budget_needed(pilot, width=widths["planned"][6000], new_cases=False)
    assert needed["cohort"]["planned"] == pytest.approx(6000, rel=0.02)
    far = bdl.budget_needed(pilot, width=0.01)
    assert far["cohort"]["planned"] == np.inf
    cases = 3000 * (widths["planned"][1e9] / 0.01) ** 2
    assert far["with_new_cases"]["round_robin"] == pytest.approx(10 * (cases - 400), rel=0.2)


def test_j_is_averaged_over_the_cases(full):
    """With two groups and many cases, each group's coin leaves 1 / (2 n)."""
    table = full[:1600].assign(z=full["z"].where(full["age"] % 2 == 0, "yes")[:800])
    net = bdl.BeliefNet({"z": ["no", "yes"]}, prior={"z": bdl.Regression(["risk"])})
    idata = fitted(net, table[["risk", "z"]])
    found = bdl.expected_kl(idata)
    assert found.mean == pytest.approx(2 / (2 * 800), abs=4 * found.mcse + 1e-4)
    plan = bdl.plan_probes(idata, 800, new_cases=False)
    assert plan["predicted_kl"].iloc[-1] == pytest.approx(found.mean / 2, rel=0.15)


def test_a_strong_prior_slows_the_fall_of_j(full):
    """A coin with 1,000 imagined cases and 200 real ones halves its J with 1,200 more."""
    states, prior = dict.fromkeys("zw", ("no", "yes")), {"z": bdl.Regression(["risk"]), "w": 500}
    idata = fitted(bdl.BeliefNet(states, prior=prior), hidden(full, 200, "zw")[["risk", "z", "w"]])
    before, after = bdl.budget_curve(idata, [0, 1200], new_cases=False, target="w")["planned"]
    assert after / before == pytest.approx(0.5, abs=0.1)


def test_a_protocol_is_the_two_phase_optimum(full, tmp_path):
    idata = trace_of(hidden(full[:600], 600))
    protocol = bdl.design_protocol(idata, 200_000, enrolment_cost=1)
    between = HIGH * (1 - HIGH) * (RISKS["high"] - RISKS["low"]) ** 2
    rows = [row for _, row in full[:300].drop(columns="z").iterrows()]
    chances = pd.Series([protocol.choices(row)["z"] for row in rows])
    for risk, own in chances.groupby(full["risk"][:300]):
        assert own.mean() == pytest.approx(deviation(risk) * np.sqrt(0.1 / between), rel=0.3)
    assert protocol.cost_per_case == pytest.approx(1 + 10 * chances.mean(), rel=0.1)
    assert protocol.rules["cases"][1:].sum() == pytest.approx(
        (protocol.budget - protocol.cases) / 10
    )
    assert protocol.lead > 1.1

    bdl.write_protocol(protocol, tmp_path / "protocol.json")
    again = bdl.read_protocol(tmp_path / "protocol.json")
    assert str(again) == str(protocol)
    assert again.choices({"risk": None, "psa": "<0.1", "age": np.nan, "id": 7})["z"] > 0
    bdl.plots.plot_protocol(again)


def test_the_stored_protocol_of_format_3_takes_raw_rows():
    protocol = bdl.read_protocol(Path(__file__).parents[1] / "formats" / "protocol_v3.json")
    assert "1.4 <= kappa < 1.8, death=0" in protocol.rules["when"].tolist()
    assert protocol.choices({}) == {"kappa": 1}
    assert protocol.choices({"kappa": 1.4, "death": 0.0, "sex": "F"})["hi"] == 0.47
    assert protocol.choices({"kappa": "<1.4", "death": "1"})["hi"] == 0.66
    assert protocol.choices({"kappa": np.nan, "death": ""})["hi"] == 0.3
    assert protocol.choices({"kappa": 2, "death": 1, "hi": "no"}) == {None: 1}
    with pytest.raises(BDLError, match="kappa has no state 'lots'"):
        protocol.choices({"kappa": "lots", "death": 0})


@pytest.mark.slow
def test_studies_under_a_protocol_cover_at_the_forecast_width():
    truth, covered, ratios = HIGH * RISKS["high"] + (1 - HIGH) * RISKS["low"], [], []
    for seed in range(20):
        rng, start = np.random.default_rng(seed), hidden(cohort(200, seed), 200)
        protocol = bdl.design_protocol(trace_of(start), 8000, enrolment_cost=1)
        new = hidden(cohort(round(protocol.cases), 100 + seed), 10**6)
        chances = [protocol.choices(row)["z"] for row in new.drop(columns="z").to_dict("records")]
        new["z"] = new["z"].where(rng.random(len(new)) < chances)
        draws = bdl.query(trace_of(pd.concat([start, new], ignore_index=True)), SHARE)
        lower, upper = np.quantile(draws, [0.025, 0.975])
        covered.append(lower < truth < upper)
        ratios.append((upper - lower) / protocol.widths[SHARE].predicted)
    assert sum(covered) >= 17
    assert np.mean(ratios) == pytest.approx(1, abs=0.1)


def test_a_planned_study_keeps_its_covariates(full):
    table = hidden(full[:600], 100)
    net = bdl.net_for(SHARE, table, costs={"z": 10})
    study = bdl.run_study(
        net, lambda case, name: full.loc[case, name], 1000, cases=table, draws=200, random_seed=1
    )
    assert study.spent == 1000
    assert (full["risk"][study.purchases["case"]] == "high").mean() > 1.5 * HIGH
    assert study.cases["psa"].tolist() == table["psa"].tolist()
    assert width(study.trace) == pytest.approx(width(fitted(net, study.cases)), rel=0.25)


def test_what_cannot_work_says_so(full, pilot):
    table = hidden(full[:200], 100)
    net = bdl.net_for(SHARE, table, costs={"z": 10})
    with pytest.raises(BDLError, match="needs a table of cases"):
        bdl.budget_curve(net, [100])
    with pytest.raises(BDLError, match="a simulation cannot"):
        bdl.budget_curve(pilot, [100], method="simulation")
    with pytest.raises(BDLError, match="cannot invent cases"):
        bdl.simulate(net, "planned", 100, cases=table)
    for policy in ("greedy", "neyman", "protocol", "aga", "paper_greedy"):
        with pytest.raises(BDLError, match="plain tables"):
            bdl.run_study(net, print, 100, policy, cases=table)


def test_a_learned_net_races_as_a_written_one_does():
    written = bdl.BeliefNet({"A": [0, 1], "B": [0, 1]}, {"B": ["A"]}, prior=5)
    learned = written.replace(study={"corrected": True})
    one, other = (
        bdl.simulate(net, ["planned", "greedy"], 8, 2, 1, 1, target="P(B=1)", draws=200)
        for net in (written, learned)
    )
    assert one.equals(other)
    study = bdl.run_study(learned, lambda case, name: 1, 6, target="P(B=1)", draws=200)
    assert bdl.query(study.trace, "P(B=1)").attrs["estimator"] == "AIPW"
