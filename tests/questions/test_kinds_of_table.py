"""Questions as the aim of a study whose tables are pooled, known and tied, on bins and orders."""

import numpy as np
import pytest

import bdl_pymc as bdl

YES_NO, SEEN = ("no", "yes"), [[0.9, 0.1], [0.15, 0.85]]
NET = bdl.BeliefNet(
    {"age": bdl.Bins([40, 55]), "stage": bdl.Ordered(["I", "II", "III"])}
    | dict.fromkeys(["ill", "test", "first", "second"], YES_NO),
    {"stage": ["age"], "ill": ["age", "stage"]} | {v: ["ill"] for v in ("test", "first", "second")},
    {"ill": bdl.Pooled(), "test": bdl.Known(SEEN), "second": bdl.SameAs("first")},
    tables={
        "age": [0.3, 0.3, 0.4],
        "stage": [0.4, 0.3, 0.3],
        "ill": [[[0.8, 0.2], [0.6, 0.4], [0.4, 0.6]]] * 3,
        **dict.fromkeys(["test", "first", "second"], SEEN),
    },
)
FAST = {"chains": 1, "draws": 2000, "random_seed": 0, "progressbar": False}
pytestmark = pytest.mark.filterwarnings("ignore::bdl_pymc.BDLWarning")


def width(idata, question):
    return np.ptp(np.quantile(bdl.query(idata, question), [0.025, 0.975]))


@pytest.fixture(scope="module")
def study():
    truth = NET.sample(1200, 0)
    cases = truth.copy()
    cases.loc[300:, ["ill", "test", "first", "second"]] = None
    return truth, cases, bdl.fit(NET, cases, **FAST)


@pytest.mark.parametrize(
    "question",
    [
        "P(ill=yes | do(stage=III), age >= 55) - P(ill=yes | stage <= II, age >= 55)",
        "log(odds(second=yes | ill=yes) / odds(second=yes | ill=no))",
        "100 * P(test=yes | age < 55)",
    ],
    ids=["pooled", "tied", "known"],
)
def test_a_plan_forecasts_the_width_that_follows(study, question):
    truth, cases, idata = study
    plan = bdl.plan_probes(idata, 600, new_cases=False, target=question)
    bought = cases.copy()
    for variable, own in plan.groupby("variable"):
        bought.loc[own["case"], variable] = truth.loc[own["case"], variable]
    before, after = width(idata, question), width(bdl.fit(NET, bought, **FAST), question)
    assert after < 0.85 * before
    assert plan[f"predicted_width {question}"].iloc[-1] == pytest.approx(after, rel=0.2)


def test_nothing_is_bought_for_what_is_known(study):
    question = "P(test=yes | ill=yes) - P(test=yes | ill=no)"
    assert np.allclose(bdl.query(study[2], question), 0.75)
    plan = bdl.plan_probes(study[2], 10, target=question)
    assert plan.empty and plan.attrs["stopped"]


def test_budgets_and_simulations_take_such_a_question(study):
    question = "P(ill=yes | stage >= II) - P(ill=yes | stage=I)"
    options = {"new_cases": False, "target": question, "method": "gaussian"}
    curve = bdl.budget_curve(study[2], [300], **options)
    goal = curve.at[300, f"planned_width {question}"]
    assert goal < curve.at[300, f"random_width {question}"] < width(study[2], question)
    needed = bdl.budget_needed(study[2], width=goal, **options)
    assert needed.at["planned", "cohort"] == pytest.approx(300, rel=0.05)
    options = {"target": question, "queries": question, "draws": 200, "progressbar": False}
    # A truth from the prior may have almost nobody at stage I, and then no width falls.
    race = bdl.simulate(
        NET, "round_robin", 600, 2, 0, 1, truth="tables", checkpoints=[60], **options
    )
    assert (race["interval_width"].diff("spent") < 0).all()
