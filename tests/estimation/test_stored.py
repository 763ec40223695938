"""The answers and propensities that a trace holds, and an answer's diagnostics."""

import arviz as az
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import bdl_pymc as bdl
from bdl_pymc.two_phase import aipw

FIT = {"draws": 300, "chains": 2, "random_seed": 1, "progressbar": False}
QUESTIONS = ["P(marker=1)", "linear(y ~ marker + age)"]


@pytest.fixture(scope="module")
def table():
    rng, size = np.random.default_rng(0), 1500
    age = rng.normal(size=size).round(2)
    marker = rng.random(size) < expit(age)
    is_tested = rng.random(size) < np.where(age > 0, 0.5, 0.15)
    y = (marker + rng.normal(size=size)).round(2)
    return pd.DataFrame({"age": age, "y": y, "marker": np.where(is_tested, marker, np.nan)})


@pytest.fixture(scope="module")
def idata(table):
    return bdl.fit(bdl.net_for(QUESTIONS, table, costs={"marker": 5}), table, **FIT)


def test_arviz_sees_the_numbers_that_are_printed(idata):
    printed = bdl.query_summary(idata, QUESTIONS)
    seen = az.summary(idata, var_names=["answer"], round_to="none")
    assert seen.index.tolist() == [f"answer[{question}]" for question in printed.index]
    assert seen["mean"].to_numpy() == pytest.approx(printed["mean"].to_numpy())


def test_a_saved_trace_fits_no_propensity_again(idata, tmp_path, monkeypatch):
    bare = idata.copy()
    bare["posterior"] = bare["posterior"].to_dataset().drop_vars("answer")
    questions = [*QUESTIONS, "P(marker=1 | age > 0)"]
    afresh = bdl.query_summary(bare, questions)

    bdl.write_trace(idata, tmp_path / "study.nc")
    saved = bdl.read_trace(tmp_path / "study.nc")
    monkeypatch.delattr(aipw, "fitted_propensities")
    pd.testing.assert_frame_equal(bdl.query_summary(saved, questions), afresh)
    assert bdl.query_summary(saved, QUESTIONS).attrs == afresh.attrs
    assert len(bdl.plan_probes(saved, 100, new_cases=False)) == 20
    bdl.plots.write_report(saved, tmp_path / "report.html")


def test_stored_answers_are_not_used_once_the_draws_or_the_cases_change(idata, tmp_path):
    assert bdl.query(idata.sel(phase="marker"), QUESTIONS[0]).equals(bdl.query(idata, QUESTIONS[0]))
    shorter = idata.sel(draw=slice(100, None))
    assert bdl.query(shorter, QUESTIONS[0]).shape == (2, 200)

    edited = idata.copy(deep=True)
    cells = edited["study"]["cases"].to_numpy()
    cells[cells == 0] = 1
    assert bdl.query(edited, QUESTIONS[0]).mean() > 0.9
    bdl.write_trace(edited, tmp_path / "edited.nc")
    assert bdl.read_trace(tmp_path / "edited.nc").posterior["answer"][..., 0].mean() > 0.9


def test_an_answer_is_no_parameter_to_plan_for(idata):
    with pytest.raises(bdl.BDLError, match="answer"):
        bdl.plan_probes(idata, 100, target="answer")


def test_variables_may_be_called_answer_and_question():
    net = bdl.BeliefNet({"answer": [0, 1], "question": [0, 1]}, study={"question": "answer=1"})
    idata = bdl.fit(net, None, "exact", **FIT)
    stored = idata.posterior["study_answer"].to_numpy()[..., 0]
    assert stored == pytest.approx(bdl.cpt(idata, "answer").to_numpy()[..., 1])


def test_a_question_with_no_answer_does_not_lose_the_fit(table):
    net = bdl.net_for("P(marker=1)", table).replace(study={"question": "P(marker=1 | age > 9)"})
    idata = bdl.fit(net, table, **FIT)
    assert "answer" not in idata.posterior
    with pytest.raises(bdl.BDLError, match="no case has age > 9"):
        bdl.query(idata, "P(marker=1 | age > 9)")


@pytest.mark.parametrize("name", ["standardised_effects", "standardised_coefficients"])
def test_chains_that_disagree_show_in_the_answer(idata, name):
    assert (bdl.query_summary(idata, QUESTIONS)["r_hat"] < 1.1).all()
    stuck = idata.copy(deep=True)
    stuck["posterior"][f"{name}[marker]"].to_numpy()[0] += 0.5
    found = bdl.query_summary(stuck, QUESTIONS)
    assert found["r_hat"].max() > 1.3 and found["ess_bulk"].min() < 20
