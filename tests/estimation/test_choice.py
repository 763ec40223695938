"""Which estimator is in force, and that everything agrees about it."""

import warnings

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import bdl_pymc as bdl
from bdl_pymc.cli.app import main

FIT = {"draws": 400, "chains": 2, "random_seed": 1, "progressbar": False}
STATES = {"A": [0, 1], "B": [0, 1]}
NET = bdl.BeliefNet(STATES, {"B": ["A"]})
DIFFERENCE = "P(B=1 | A=1) - P(B=1 | A=0)"


def pairs(size, seen=1.0):
    rng = np.random.default_rng(0)
    a = rng.random(size) < 0.5
    b = rng.random(size) < np.where(a, 0.9, 0.1)
    return pd.DataFrame({"A": 1 * a, "B": np.where(rng.random(size) < seen, b, np.nan)})


@pytest.mark.parametrize(
    ("net", "design", "question", "estimator", "forecast"),
    [
        (NET, {}, DIFFERENCE, "plug-in", "Fisher"),
        (NET, {}, "mean(B) - P(A=1)", "imputation", "two-phase"),
        (NET, {"weight_column": "w"}, DIFFERENCE, "AIPW", "two-phase"),
        (NET.replace(study={"corrected": True}), {}, DIFFERENCE, "AIPW", "two-phase"),
        (NET.replace(study={"learned": True}), {}, DIFFERENCE, "AIPW", "two-phase"),
        (NET.replace(study={"learned": True, "corrected": False}), {}, "B=1", "plug-in", "Fisher"),
        (NET.replace(prior={"B": bdl.Regression(["w"])}), {}, "B=1", "imputation", "two-phase"),
    ],
)
def test_answers_and_plans_name_their_method(net, design, question, estimator, forecast):
    table = pairs(300, 0.5)
    if design or net.covariates:
        table["w"] = np.resize([1.0, 2.0, 4.0], 300)
    idata = bdl.fit(net, table, **design, **FIT)
    assert bdl.query_summary(idata, question)["estimator"].item() == estimator
    assert bdl.query(idata, question).attrs["estimator"] == estimator
    assert bdl.plan_probes(idata, 20, target=question).attrs["forecast"] == forecast
    assert bdl.rank_probes(idata, target=question).attrs["forecast"] == forecast


def test_the_commands_and_the_report_name_the_estimator(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    pairs(300, 0.5).to_csv("cases.csv", index=False)
    for corrected, name in ((False, "plug-in"), (True, "AIPW")):
        net = NET.replace(study={"question": DIFFERENCE, "corrected": corrected})
        bdl.write_network(net, "net.toml", overwrite=True)
        for command in ("fit net.toml cases.csv -o a.nc --draws 200", "query a.nc"):
            assert main(command.split()) == 0
            assert f"Estimator: {name}." in capsys.readouterr().out
        assert main(["report", "a.nc", "-o", "a.html"]) == 0
        assert f"Estimator: {name}." in (tmp_path / "a.html").read_text()


def test_a_strong_prior_on_a_learned_net_is_used_or_waived_and_never_passed_over():
    table, question = pairs(40), "P(B=1 | A=1)"
    learned = bdl.learn_structure(table, required=[("A", "B")], progressbar=False).network

    def answer(prior, **study):
        net = learned.replace(prior={"B": prior}, study=study)
        return bdl.query_summary(bdl.fit(net, table, **FIT), question)

    assert answer(2)["estimator"].item() == "AIPW"
    for prior in (20, bdl.Known([[0.7, 0.3], [0.4, 0.6]])):
        with pytest.raises(bdl.BDLError, match=r"ignore the prior of B.*corrected = false"):
            answer(prior)
    found = answer(20, corrected=False).iloc[0]
    exact = (20 + table["B"][table["A"] == 1].sum()) / (40 + table["A"].sum())
    assert abs(found["mean"] - exact) < 4.5 * found["mcse_mean"]
    assert "not the prior of B" in repr(answer(20, corrected=True))


def test_a_question_of_the_cases_does_not_pass_over_a_strong_prior():
    net = NET.replace(prior={"B": [[700, 300], [400, 600]]}, study={"adjust": []})
    idata = bdl.fit(net, pairs(12), "exact", **FIT)
    effect = bdl.query(idata, "P(B=1 | do(A=1)) - P(B=1 | do(A=0))")
    assert effect.attrs["estimator"] == "plug-in" and abs(effect.mean() - 0.3) < effect.std()
    with pytest.raises(bdl.BDLError, match="ignore the prior of B"):
        bdl.query(idata, "P(B=1 | do(A=0), A=1)")


@pytest.mark.parametrize("question", ["P(A=1 | do(B=1))", "mean(A | do(B=1))"])
def test_an_effect_that_a_learned_graph_forces_to_zero_is_refused(question):
    table = pairs(300)
    learned = bdl.learn_structure(table, required=[("A", "B")], progressbar=False).network
    with pytest.raises(bdl.BDLError, match="no directed path from B to A"):
        bdl.query(bdl.fit(learned, table, **FIT), question)
    corrected = NET.replace(study={"corrected": True})
    with pytest.raises(bdl.BDLError, match="adjusted for its own outcome"):
        bdl.query(bdl.fit(corrected, table, **FIT), question)

    trusted = learned.replace(study={"adjust": [], "corrected": False})
    with pytest.raises(bdl.BDLError, match="no directed path"):
        bdl.query(bdl.fit(trusted, table, **FIT), question)

    named = learned.replace(study={"adjust": []})
    found = bdl.query_summary(bdl.fit(named, table, **FIT), question).iloc[0]
    assert abs(found["mean"] - table["A"][table["B"] == 1].mean()) < found["sd"]


def test_a_mean_under_do_is_refused_where_the_direction_is_undecided():
    table = pairs(300)
    learned = bdl.learn_structure(table, progressbar=False).network
    ((cause, effect),) = learned.undecided
    with pytest.raises(bdl.BDLError, match="undecided"):
        bdl.query(bdl.fit(learned, table, **FIT), f"mean({effect} | do({cause}=1))")


def test_the_confounders_that_a_study_names_are_used_by_any_net():
    """C confounds A and B, but is no parent of A in the graph. A has no effect."""
    rng, size = np.random.default_rng(0), 4000
    c = rng.random(size) < 0.5
    a, b = (rng.random(size) < expit(3 * c - 1.5) for _ in range(2))
    table = pd.DataFrame({"A": 1 * a, "B": 1 * b, "C": 1 * c})
    net = bdl.BeliefNet(STATES | {"C": [0, 1]}, {"B": ["A"]}, study={"adjust": ["C"]})
    effect = bdl.query(bdl.fit(net, table, **FIT), "P(B=1 | do(A=1)) - P(B=1 | do(A=0))")
    assert abs(effect.mean()) < 4 * effect.std()


def test_a_plan_calls_an_answer_forced_only_if_its_estimator_trusts_the_graph():
    no_arc, table = bdl.BeliefNet(STATES), pairs(300, 0.5)
    with pytest.warns(bdl.BDLWarning) as said:
        bdl.plan_probes(bdl.fit(no_arc, table, **FIT), 20, target=DIFFERENCE)
    assert any("whatever the data" in str(each.message) for each in said)
    weighted = bdl.fit(no_arc, table.assign(w=2.0), weight_column="w", **FIT)
    with warnings.catch_warnings(action="error", category=bdl.BDLWarning):
        assert len(bdl.plan_probes(weighted, 20, target=DIFFERENCE)) == 20


def test_the_policy_planned_buys_as_plan_probes_does_on_a_corrected_net():
    """The graph says that B is no use for this difference, so Fisher's plan would buy none."""
    net = bdl.BeliefNet(STATES, study={"corrected": True, "question": DIFFERENCE})
    table, whole = pairs(400, 0.2), pairs(400)
    options = {"new_cases": False, "draws": 400, "random_seed": 1, "progressbar": False}
    result = bdl.run_study(net, lambda case, name: whole[name][case], 80, cases=table, **options)
    assert result.spent == 80
    # With so wrong an outcome model, AIPW is about as wide as is allowed beside plain weighting.
    assert result.trace.posterior["answer"].attrs["estimator"] in ("AIPW", "weighting")


def test_a_plan_looks_for_a_group_that_no_case_is_in_yet():
    table = pairs(60).assign(A=0)
    idata = bdl.fit(NET.replace(study={"corrected": True}), table, **FIT)
    with warnings.catch_warnings(action="ignore", category=bdl.BDLWarning):
        plan = bdl.plan_probes(idata, 20, target="P(B=1 | A=1)")
    assert plan["case"].str.startswith("new").all() and plan["cost"].sum() == 20
