import itertools

import numpy as np
import pandas as pd
import pytest

import bdl_pymc as bdl
from tests.benchmarks.real_data import CONFOUNDERS

QUICK = {"draws": 300, "tune": 50, "chains": 2, "random_seed": 1, "progressbar": False}
EFFECT = "P(death=1 | do(qsmk=1)) - P(death=1 | do(qsmk=0))"
pytestmark = pytest.mark.filterwarnings("ignore:The chains have not mixed", "ignore:Left out")


def mediated(size=3000):
    """z confounds x and y, whose whole effect, 0.8 * 0.5, passes through m."""
    rng = np.random.default_rng(0)
    z = rng.random(size) < 0.5
    x = rng.random(size) < 0.2 + 0.6 * z
    m = rng.random(size) < 0.1 + 0.8 * x
    y = rng.random(size) < 0.1 + 0.5 * m + 0.3 * z
    noise = rng.normal(size=size)
    return pd.DataFrame({"z": z, "x": x, "m": m, "y": y}).astype(int).assign(noise=noise)


def test_the_column_that_decided_the_gaps_enters():
    _, cases = bdl.load_example("wilms")
    truth = (bdl.load_example("wilms_complete")[1]["central"] == "unfavourable").mean()
    net = bdl.net_for("P(central=unfavourable)", cases)
    found = bdl.query_summary(bdl.fit(net, cases, **QUICK), net.study.question).iloc[0]
    assert "relapse" in net.covariates
    assert found["lower"] < truth < found["upper"] < 0.15  # the tested alone give 0.21


def test_a_mediator_that_predicts_the_outcome_is_not_adjusted_for():
    frame, question = mediated(), "P(y=1 | do(x=1)) - P(y=1 | do(x=0))"
    frame.loc[1000:, "y"] = None
    net = bdl.net_for(question, frame, adjust=["z"])
    assert net.variables == ("y",) and net.covariates == ("z", "x", "m", "noise")
    draws = bdl.query(bdl.fit(net, frame, **QUICK), question)
    assert abs(draws.mean() - 0.4) < 3 * draws.std()
    # The measured cases alone, in cells of 100, 400, 400 and 100, give an error of at most this.
    stratified = np.sqrt(0.5**2 * 0.25 * (2 / 100 + 2 / 400))
    assert draws.std() < stratified * (1 + 4 / np.sqrt(2 * draws.size))


def test_the_effect_of_quitting_is_the_regressions(nhefs):
    net = bdl.net_for(EFFECT, nhefs, CONFOUNDERS)
    found = bdl.query_summary(bdl.fit(net, nhefs, **QUICK), EFFECT).iloc[0]
    assert found[["mean", "lower", "upper"]].tolist() == pytest.approx(
        [-0.008, -0.044, 0.030], abs=0.01
    )


def test_columns_become_the_variables_that_their_values_suggest():
    size = 60
    frame = pd.DataFrame(
        {
            "entry": np.arange(size)[::-1] + 100,
            "patient_id": np.arange(size),
            "remark": [f"seen by nurse {i % 50}" for i in range(size)],
            "site": "north",
            "age": np.linspace(20, 80, size),
            "grade": np.arange(size) % 4,
            "dose": np.arange(size) % 12,
            "ill": ["no", "yes", None] * (size // 3),
        }
    )
    with pytest.warns(bdl.BDLWarning) as caught:
        net = bdl.net_for(
            "P(ill=yes, assay >= 2 | age >= 55, grade, dose)", frame, [], {"assay": bdl.Bins([2])}
        )
    assert [str(own.message) for own in caught] == [
        "Left out: entry (looks like an id).",
        "Left out: remark (free text, or too many levels).",
        "Left out: site (the same in every case).",
    ]
    assert net.variables == ("ill", "assay") and net.covariates == ("age", "grade", "dose")
    assert net.states["ill"] == ("no", "yes") and net.study.id_column == "patient_id"


def test_a_likely_code_for_missing_is_asked_about_and_then_kept_with_the_net():
    frame = pd.DataFrame({"age": [*np.arange(20.5, 60), -9, -9], "ill": [0, 1] * 21})
    with pytest.raises(bdl.BDLError, match="age holds '-9' in 2 cells"):
        bdl.net_for("P(ill=1 | age >= 40)", frame)
    net = bdl.net_for("P(ill=1 | age >= 40)", frame, missing=[-9])
    with pytest.warns(bdl.BDLWarning, match="emptied 2 cells of age"):
        assert bdl.read_cases(frame, net)["age"].isna().sum() == 2
    with pytest.warns(bdl.BDLWarning, match="emptied 2 cells of age"):
        assert (bdl.fit(net, frame, **QUICK)["study"]["cases"] < 0).sum() == 2


@pytest.mark.parametrize(
    ("question", "options", "message"),
    [
        ("P(why=1)", {}, "no column 'why'"),
        ("P(y=2)", {}, "y has no state '2'"),
        ("P(y=1 | do(x=1))", {"adjust": ["zed"]}, "no column 'zed' to adjust for"),
        ("P(y=1 | do(x=1))", {"adjust": ["y"]}, "cannot also be adjusted for"),
        ("P(y=1)", {"costs": {"q": 1}}, "`costs` names 'q'"),
        ("P(y=1)", {"id_colum": "z"}, "Did you mean 'id_column'"),
        ("P(y=1)", {"leave_out": ["zed"]}, "no column 'zed' to leave out"),
        ("P(y=1)", {"leave_out": ["y"]}, "y cannot be left out"),
        ([], {}, "Give a question"),
    ],
)
def test_refusals(question, options, message):
    with pytest.raises(bdl.BDLError, match=message):
        bdl.net_for(question, mediated(50), **options)


def test_adjusting_without_do_is_pointed_out():
    with pytest.warns(bdl.BDLWarning, match="not adjusted for z"):
        bdl.net_for("P(y=1 | x=1)", mediated(50), adjust="z")


@pytest.mark.filterwarnings("ignore:The graph")
def test_the_second_opinion_tells_a_wrong_graph_from_a_right_one():
    frame = mediated(800).drop(columns="noise")
    arcs = [("z", "x"), ("x", "m"), ("z", "y"), ("m", "y")]
    question = "P(y=1 | do(x=1)) - P(y=1 | do(x=0))"
    for kept, agrees in [(arcs, True), (arcs[:-1], False)]:
        idata = bdl.fit(bdl.BeliefNet.from_arcs(kept, frame), frame, "exact", **QUICK)
        opinion = bdl.checks.second_opinion(idata, question)
        assert opinion.agrees is agrees
        second = opinion.table.loc[question, "question first"]
        assert second["lower"] < 0.4 < second["upper"]


def test_agreement_with_a_graph_that_forces_the_answer_says_how_little_it_means():
    frame = pd.DataFrame(list(itertools.product([0, 1], repeat=2)) * 10, columns=["x", "y"])
    idata = bdl.fit(bdl.BeliefNet.from_arcs([], frame), frame, "exact", **QUICK)
    opinion = bdl.checks.second_opinion(idata, "P(y=1 | x=1) - P(y=1 | x=0)")
    assert opinion.agrees and "precision comes from its graph" in repr(opinion)
