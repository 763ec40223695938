"""A study can start before its costly column has any result."""

import numpy as np
import pandas as pd
import pytest

import bdl_pymc as bdl
from bdl_pymc.cli.app import main
from bdl_pymc.posterior.trace import net_of

QUICK = {"draws": 200, "tune": 50, "chains": 2, "random_seed": 1, "progressbar": False}
SIZE = 1000
pytestmark = pytest.mark.filterwarnings("ignore::bdl_pymc.errors.BDLWarning")


@pytest.fixture
def cohort():
    rng = np.random.default_rng(0)
    columns = {"age": rng.normal(50, 10, SIZE).round(), "years": rng.uniform(1, 8, SIZE).round(2)}
    return pd.DataFrame(
        {"id": np.arange(SIZE), **columns, "died": rng.integers(2, size=SIZE), "x": np.nan}
    )


@pytest.mark.parametrize(
    ("question", "states"),
    [
        ("P(x=pos)", ("neg", "pos")),
        ("P(died=1 | x=Yes) - P(died=1 | x=No)", ("No", "Yes")),
        ("logistic(died=1 ~ x + age)[x=yes]", ("no", "yes")),
        ("mean(x)", None),
        ("P(x >= 3)", None),
        ("linear(x ~ age)", None),
        ("cox(years, died=1 ~ log(x) + age)", None),
        ("logistic(died=1 ~ x + age)[x]", None),
    ],
)
def test_the_question_shows_what_an_empty_column_holds(cohort, question, states):
    net = bdl.net_for(question, cohort, costs={"x": 5})
    if states is None:
        assert net.is_number("x") and net.study.recut == ("x",)
    else:
        assert net.states["x"] == states
    assert bdl.read_cases(cohort, net)["x"].isna().all()


@pytest.mark.parametrize("question", ["P(x=severe)", "P(x)", "logistic(died=1 ~ x)", "mean(age)"])
def test_states_that_the_question_leaves_open_are_asked_for(cohort, question):
    with pytest.raises(bdl.BDLError, match=r"(?s)--states x=A,B.*--states x=number"):
        bdl.net_for(question, cohort, costs={"x": 5})
    net = bdl.net_for(question, cohort, states={"x": ["mild", "severe"]})
    assert net.states["x"] == ("mild", "severe")


def test_a_number_needs_no_column_yet(cohort):
    net = bdl.net_for("logistic(died=1 ~ x)", cohort.drop(columns="x"), states={"x": "number"})
    assert net.is_number("x")


@pytest.mark.parametrize("has_covariates", [True, False])
def test_the_first_results_choose_the_cut_points(cohort, tmp_path, monkeypatch, has_covariates):
    monkeypatch.chdir(tmp_path)
    level = (200 + 4 * cohort["age"] + np.random.default_rng(1).normal(0, 10, SIZE)).round(1)
    (cohort if has_covariates else cohort[["id", "x"]]).to_csv("cases.csv", index=False)
    questions = ["--question", "mean(x)", "--question", "P(x >= 412.5)"]
    assert main(["init", "cases.csv", *questions, "--states", "x=number", "-o", "study.toml"]) == 0
    net = bdl.read_network("study.toml")
    assert net_of(bdl.fit(net, bdl.read_cases("cases.csv", net), **QUICK)).states == net.states

    work = pd.DataFrame({"case": cohort["id"], "variable": "x", "cost": 1, "result": level})
    bdl.record("cases.csv", work.iloc[::5], "cases.csv", net=net)
    quick = ["--draws", "200", "--chains", "2", "--random-seed", "1", "--no-progressbar"]
    assert main(["fit", "study.toml", "cases.csv", "-o", "study.nc", *quick]) == 0
    idata = bdl.read_trace("study.nc")
    cuts = net_of(idata).states["x"].cuts
    assert len(cuts) == 12 and 412.5 in cuts and level.min() < cuts[0] < cuts[-1] < level.max()
    found = bdl.query_summary(idata, "mean(x)").iloc[0]
    assert abs(found["mean"] - 400) < 3 * found["sd"]
    if has_covariates:  # one stand-in bin would leave the 200 results' own standard error
        assert found["sd"] < 0.7 * level.std() / 200**0.5
