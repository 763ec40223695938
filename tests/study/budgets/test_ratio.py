"""A logistic or Cox study, sized from a stated ratio in a cohort with nothing measured."""

import json
import shlex

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit

import bdl_pymc as bdl
from bdl_pymc.cli.app import main
from bdl_pymc.data.scales import Numbers
from tests.tolerances import errors_allowed

SIZE = 2_000
NO_YES, NUMBER = ("no", "yes"), Numbers([0])
COX, LOGISTIC = "cox(years, ill=1 ~ x)[x]", "logistic(ill=1 ~ x)[x]"
Z, Z_POWER = stats.norm.ppf([0.975, 0.8])


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(5)
    age, end = rng.normal(size=SIZE), rng.uniform(2, 8, SIZE)
    time = rng.exponential(40 / np.exp(0.5 * age))
    columns = {"years": np.minimum(time, end), "ill": 1 * (time < end), "age": age}
    return pd.DataFrame(columns | {"site": rng.choice(["a", "b"], SIZE), "x": np.nan})


def net_of(question, states):
    return bdl.BeliefNet(
        {"x": states},
        prior={"x": bdl.Regression(["years", "ill", "age", "site"])},
        costs=30,
        study={"question": question, "corrected": True, "new_cases": False},
    )


def needed(question, states, table, **stated):
    return bdl.budget_needed(net_of(question, states), cases=table, power=0.8, **stated)


@pytest.mark.parametrize(
    ("states", "stated", "variance"),
    [
        (NO_YES, {"ratio": 1.3, "share": 0.5}, 0.25),
        (NO_YES, {"ratio": 1.05, "share": 0.2}, 0.16),
        (NUMBER, {"ratio": 0.95, "spread": 2.5}, 6.25),
    ],
)
def test_with_everyone_tested_the_power_is_schoenfelds(table, states, stated, variance):
    result = needed("cox(years, ill=1 ~ x + age)[x]", states, table, **stated)
    z = abs(np.log(stated["ratio"])) * np.sqrt(table["ill"].sum() * variance)
    power = stats.norm.cdf(z - Z) + stats.norm.cdf(-z - Z)
    assert result.attrs["cohort_best"] == pytest.approx(power, abs=0.02)
    assert np.isinf(result["cohort"]).all()
    assert "too small" in result.attrs["verdict"]


def test_a_logistic_design_has_the_variance_of_a_case_control_study(table):
    """Woolf's variance, halfway to no effect, for the numbers that each design tests."""
    result = needed(LOGISTIC, NO_YES, table, ratio=2, share=0.3)
    ill, odds = table["ill"].mean(), np.geomspace(0.1, 1, 100_000)
    exposed = np.array([np.sqrt(2) * odds, odds]) / (1 + np.array([np.sqrt(2) * odds, odds]))
    exposed = exposed[:, np.argmin(abs(np.array([ill, 1 - ill]) @ exposed - 0.3))]
    planned = np.array([stratum["tested"] for stratum in result.attrs["strata"]])
    random = result.at["random", "cases"] * np.array([ill, 1 - ill])
    for tested in (planned, random):
        error = np.sqrt(np.sum(1 / (tested * exposed * (1 - exposed))))
        assert np.log(2) / error == pytest.approx(Z + Z_POWER, rel=0.005)
    assert result["cohort"].tolist() == (30 * result["cases"]).tolist()
    assert result.at["planned", "cases"] < 0.55 * result.at["random", "cases"]


def test_simulated_case_control_studies_have_the_power(table):
    result, rng = needed(LOGISTIC, NO_YES, table, ratio=2, share=0.3), np.random.default_rng(1)
    studies, risks = 1_000, expit(-2.15 + np.log(2) * np.array([0, 1]))
    joint = np.array([0.7, 0.3]) * np.array([risks, 1 - risks])
    assert joint[0].sum() == pytest.approx(table["ill"].mean(), abs=0.02)
    inclusion = [stratum["chance"] for stratum in result.attrs["strata"]]
    shares = (joint * np.array(inclusion)[:, None]).ravel()
    cells = rng.multinomial(int(result.at["planned", "cases"]), shares / shares.sum(), studies)
    z = np.log(cells) @ [-1, 1, 1, -1] / np.sqrt((1 / cells).sum(axis=1))
    assert abs(np.mean(z > Z) - 0.8) < errors_allowed() * np.sqrt(0.8 * 0.2 / studies)


def test_the_design_is_that_of_the_first_round(table):
    net = net_of(COX, NO_YES)
    idata = bdl.fit(net, table, draws=500, tune=20, chains=1, random_seed=1, progressbar=False)
    result = bdl.budget_needed(idata, power=0.8, ratio=1.8, share=0.3)
    assert result.equals(needed(COX, NO_YES, table, ratio=1.8, share=0.3))
    plan = bdl.plan_probes(idata, result.at["planned", "cohort"])
    events = table["ill"][plan["case"]].sum()
    assert events == pytest.approx(result.attrs["strata"][0]["tested"], rel=0.03)


def test_a_plan_that_only_explores_is_random_testing(table):
    result = needed(COX, NO_YES, table, ratio=1.8, share=0.3, explore=1)
    assert result["cases"].nunique() == 1


def test_only_the_cases_that_can_take_part_count(table):
    stated = {"ratio": 1.5, "spread": 1}
    question, in_site = "cox(years, ill=1 ~ x + age)[x]", table["site"] == "a"
    alone = needed(question, NUMBER, table[in_site], **stated)
    subgroup = needed(question.replace("age", "age | site=a"), NUMBER, table, **stated)
    gappy = needed(question, NUMBER, table.assign(age=table["age"].where(in_site)), **stated)
    assert alone["cases"].tolist() == subgroup["cases"].tolist() == gappy["cases"].tolist()
    assert f"{(~in_site).sum():,} cases have gaps" in repr(gappy)


@pytest.mark.parametrize(
    ("question", "states", "stated", "message"),
    [
        ("linear(age ~ x)[x]", NO_YES, {"ratio": 2, "share": 0.2}, "logistic or Cox"),
        ("logistic(ill=1 ~ x + age)[age]", NO_YES, {"ratio": 2, "share": 0.2}, "not for age"),
        ("logistic(ill=1 ~ x + x:age)[x]", NO_YES, {"ratio": 2, "share": 0.2}, "one plain term"),
        ("logistic(x=yes ~ age)[age]", NO_YES, {"ratio": 2, "share": 0.2}, "one plain term"),
        ("logistic(ill=1 ~ age)[age]", NO_YES, {"ratio": 2, "spread": 1}, "has results"),
        ("logistic(ill=1 ~ x)[x=c]", ("a", "b", "c"), {"ratio": 2, "share": 0.2}, "x has 3"),
        (COX, (0, 5), {"ratio": 2, "share": 0.2}, r"factor\(x\)"),
        (COX, NO_YES, {"ratio": 2, "spread": 1}, "give the share"),
        (COX, NO_YES, {"ratio": 2, "share": 20}, "between 0 and 1"),
        (COX, NO_YES, {"ratio": 1, "share": 0.2}, "least that would matter"),
        (COX, NO_YES, {"share": 0.2}, "ratio is missing"),
        (COX, NO_YES, {"ratio": 2, "share": 0.2, "costs": {"x": np.inf}}, "not for sale"),
        (COX, NO_YES, {}, "--ratio"),
        (COX, NUMBER, {"ratio": 2, "share": 0.2}, "standard deviation"),
        (COX, NUMBER, {"ratio": 2, "spread": 40}, "its unit"),
    ],
)
def test_what_is_not_supported_is_refused(table, question, states, stated, message):
    with pytest.raises(bdl.BDLError, match=message):
        needed(question, states, table, **stated)


def test_the_command_takes_flags_or_a_study_file(table, tmp_path, monkeypatch, capsys):
    def run(line, status=0):
        assert main(shlex.split(f"budget --cases cohort.csv --goal-power 0.8 {line}")) == status
        return capsys.readouterr()

    monkeypatch.chdir(tmp_path)
    table.to_csv("cohort.csv", index=False)
    bdl.write_network(net_of(COX, NO_YES), "study.toml")
    verdict = needed(COX, NO_YES, table, ratio=2, share=0.25).attrs["verdict"]
    flags = f"--question '{COX}' --cost x=30 --ratio 2"
    assert verdict in run(f"{flags} --rate 'P(x=yes)=25%'").out
    printed = run("study.toml --ratio 2 --rate 'P(x=no)=0.75' --json").out
    assert json.loads(printed)["goal"]["verdict"] == verdict
    absent = "--question 'cox(years, ill=1 ~ log(crp))' --cost crp=5 --ratio 1.3 --spread 1"
    assert "It measures crp in" in run(absent).out
    assert "--spread" in run(flags, 1).err
    assert "--ratio" in run(f"--question '{COX}' --rate 'P(x=yes)=25%'", 1).err
    rates = "--rate 'P(x=yes | ill=1)=40%' --rate 'P(x=yes | ill=0)=25%'"
    assert "A design reaches" in run(f"--question 'P(ill=1 | x=yes) / P(ill=1 | x=no)' {rates}").out
    assert "no range" in run(f"{flags} --rate 'P(x=yes)=10% to 30%'", 1).err
    assert "ill is not that" in run(f"{flags} --rate 'P(ill=1)=10%'", 1).err
