"""A study that starts with nothing measured: no answer, no width, and a first round that aims."""

import json
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import optimize
from scipy.special import expit

import bdl_pymc as bdl
from bdl_pymc.acquisition.choice import forecast_for
from bdl_pymc.buying.problem import Problem
from bdl_pymc.cli.app import main
from bdl_pymc.constants import FIRST_ROUND_AT_RANDOM, FOLDS, MODEL_DOUBT
from bdl_pymc.data.scales import Numbers
from bdl_pymc.estimation.answers import Answers

pytestmark = pytest.mark.filterwarnings("ignore:The chains have not mixed")

SIZE = 1_200
YES_NO, NUMBER = ("no", "yes"), Numbers([-1, 0])  # cut points that would have no logarithms
COX = "cox(years, died=1 ~ log(x))[log(x)]"


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(3)
    age = rng.normal(0, 1, SIZE)
    return pd.DataFrame(
        {
            "age": age,
            "site": rng.choice(["a", "b"], SIZE, p=[0.7, 0.3]),
            "years": rng.uniform(0.1, 8, SIZE),
            "died": 1 * (rng.random(SIZE) < expit(age - 2.5)),
            "visits": rng.poisson(3, SIZE),
            "weight": 70 + 3 * age + rng.gamma(2, 5, SIZE),
            "x": np.nan,
        }
    )


def net_of(question, states):
    return bdl.BeliefNet(
        {"x": states},
        prior={"x": bdl.Regression(["age", "site", "years", "died", "visits", "weight"])},
        study={"corrected": True, "question": question, "new_cases": False},
    )


def fitted(question, states, table):
    net = net_of(question, states)
    return bdl.fit(net, table, draws=50, tune=20, chains=1, random_seed=1, progressbar=False)


def allocator_of(idata):
    answers = Answers.of(idata)
    problem = Problem.of(answers.posterior.net, answers.posterior.cases)
    return forecast_for(answers, problem).allocator


def martingale_residuals(table):
    years, died = table["years"].to_numpy(), table["died"].to_numpy()
    has_reached = years[:, None] >= years
    return died - has_reached @ (died / has_reached.sum(axis=0))


def logistic_residuals(table):
    design = np.column_stack([np.ones(SIZE), table["age"]])

    def residuals(coefficients):
        return table["died"].to_numpy() - expit(design @ coefficients)

    return residuals(optimize.fsolve(lambda point: residuals(point) @ design, np.zeros(2)))


def linear_residuals(table):
    line = np.polyfit(table["age"], table["weight"], 1)
    return table["weight"] - np.polyval(line, table["age"])


def centred(name):
    return lambda table: table[name] - table[name].mean()


def within_site(table):
    is_in = table["site"] == "b"
    return is_in * (table["died"] - table["died"][is_in].mean())


def alike(table):
    return np.ones(SIZE)


@pytest.mark.parametrize(
    ("question", "states", "residuals"),
    [
        (COX, NUMBER, martingale_residuals),
        ("exp(cox(years, died=1 ~ x)[x])", YES_NO, martingale_residuals),
        ("logistic(died=1 ~ x + age)[x]", YES_NO, logistic_residuals),
        ("logistic(died=1 ~ age + x)[age]", NUMBER, logistic_residuals),
        ("logistic(died=1 ~ spline(x) + age)", NUMBER, logistic_residuals),
        ("linear(weight ~ x + age)[x]", NUMBER, linear_residuals),
        ("linear(x ~ age)[age]", NUMBER, centred("age")),
        ("poisson(visits ~ x)[x]", ("low", "mid", "high"), centred("visits")),
        ("P(died=1 | x=yes) - P(died=1 | x=no)", YES_NO, centred("died")),
        ("P(died=1 | x > 30) / P(died=1 | x <= 30)", NUMBER, centred("died")),
        ("logistic(died=1 ~ x | site=b)[x]", YES_NO, within_site),
        ("P(x=yes | site=b)", YES_NO, lambda table: 1.0 * (table["site"] == "b")),
        ("mean(x)", NUMBER, alike),
        ("median(x)", NUMBER, alike),
    ],
)
def test_a_case_counts_by_its_residual_without_the_exposure(table, question, states, residuals):
    squares = np.asarray(residuals(table)) ** 2
    expected = np.sqrt(squares + MODEL_DOUBT * squares.mean())
    deviations = allocator_of(fitted(question, states, table)).deviations
    assert deviations / deviations.mean() == pytest.approx(expected / expected.mean(), rel=1e-4)


def test_a_few_results_change_nothing_but_who_is_open(table):
    pilot = table.assign(x=[9e5, 0.01, 3, 3] + [np.nan] * (SIZE - 4))
    before, after = (allocator_of(fitted(COX, NUMBER, each)) for each in (table, pilot))
    assert after.rows.tolist() == list(range(4, SIZE))
    assert np.corrcoef(before.deviations[4:], after.deviations)[0, 1] > 0.9999
    with pytest.raises(bdl.BDLError, match=f"x in 4 of the cases, where {FOLDS} are needed"):
        bdl.query(fitted(COX, NUMBER, pilot), COX)


@pytest.mark.parametrize("budget", [2, 150])
def test_every_open_case_keeps_an_inclusion_probability(table, budget):
    inclusion = allocator_of(fitted(COX, NUMBER, table)).within(budget).inclusion
    assert inclusion.min() >= 0.9 * FIRST_ROUND_AT_RANDOM * budget / SIZE
    assert inclusion.sum() == pytest.approx(budget, abs=0.01)


def test_a_first_round_favours_events_and_promises_nothing(table):
    idata = fitted(COX, NUMBER, table)
    plan = bdl.plan_probes(idata, 150)
    assert len(plan) == 150
    assert table["died"][plan["case"]].mean() > 3 * table["died"].mean()
    assert plan.filter(regex="predicted|mcse").isna().all(axis=None)
    assert "Nothing is measured yet" in repr(plan)
    ranking = bdl.rank_probes(idata, top=10)
    assert table["died"][ranking["case"]].all()
    assert ranking["gain"].max() == 1


@pytest.mark.parametrize("question", [COX, "mean(x)"])
def test_new_cases_get_only_what_the_cohort_leaves(table, question):
    idata = fitted(question, NUMBER, table)
    assert bdl.plan_probes(idata, 300, new_cases=True)["case"].isin(table.index).all()
    assert len(bdl.plan_probes(idata, SIZE + 50, new_cases=True)) == SIZE + 50


def test_an_effect_that_is_adjusted_for_the_empty_column_still_buys_it(table):
    net = net_of("P(died=1 | do(site=a)) - P(died=1 | do(site=b))", YES_NO)
    net = net.replace(study=net.study.but(adjust=["x"]))
    idata = bdl.fit(net, table, draws=50, tune=20, chains=1, random_seed=1, progressbar=False)
    assert len(bdl.plan_probes(idata, 100)) == 100


def test_whatever_needs_a_result_says_what_to_do(table):
    idata = fitted(COX, NUMBER, table)
    assert "answer" not in idata["posterior"]
    for ask in (
        lambda: bdl.query_summary(idata, COX),
        lambda: bdl.query(idata, "mean(x)"),
        lambda: bdl.budget_curve(idata, [100]),
        lambda: bdl.budget_needed(idata, width=0.5),
        lambda: bdl.design_protocol(idata, 100),
    ):
        with pytest.raises(bdl.BDLError, match=r"Nothing is measured yet.*bdl next"):
            ask()
    with pytest.warns(bdl.BDLWarning, match="the loss is unknown"):
        assert np.isnan(bdl.expected_kl(idata, target=COX).mean)
    mean = bdl.query(idata, "mean(age)")
    assert abs(mean.mean() - table["age"].mean()) < 4 * mean.std() / np.sqrt(mean.size)


def test_a_variable_known_through_its_children_is_still_answered():
    net, cases = bdl.load_example("strongyloides")
    net = net.replace(study={"corrected": True})
    idata = bdl.fit(net, cases, draws=100, chains=1, random_seed=1, progressbar=False)
    with pytest.warns(bdl.BDLWarning, match="cannot identify"):
        assert bdl.accuracy(idata, "infection")["mean"].notna().all()


@pytest.mark.parametrize("others", [[], ["mean(age)"]])
def test_the_commands_start_from_an_empty_column(table, tmp_path, monkeypatch, capsys, others):
    def run(*words):
        assert not main(list(words))
        return capsys.readouterr().out

    monkeypatch.chdir(tmp_path)
    table.to_csv("cases.csv", index=False)
    bdl.write_network(net_of([COX, *others], NUMBER), "study.toml")
    fit = ["fit", "study.toml", "cases.csv", "--draws", "50", "--chains", "1", "--random-seed", "1"]
    printed = json.loads(run(*fit, "--json"))
    assert len(printed["answers"] or []) == len(others)
    assert "Nothing is measured yet" in printed["unanswered"]
    outputs = [
        run(*fit, "-o", "study.nc"),
        run("next", "study.nc", "--budget", "100", "-o", "list.csv"),
        run("next", "study.nc"),
    ]
    run("report", "study.nc", "-o", "report.html")
    for output in [*outputs, (tmp_path / "report.html").read_text()]:
        assert "Nothing is measured yet" in output
        assert "should narrow" not in output
        assert " nan" not in output
    assert json.loads(run("next", "study.nc", "--budget", "9", "--json"))["predicted_kl"] is None


def test_a_stored_study_with_two_results_keeps_its_answer():
    idata = bdl.read_trace(Path(__file__).parents[1] / "formats" / "trace-2-study.nc")
    with warnings.catch_warnings(action="ignore", category=bdl.BDLWarning):
        found = bdl.query_summary(idata, "P(ill=yes | age >= 50)").iloc[0]
    assert found["mean"] == pytest.approx(0.720105, abs=1e-5)
