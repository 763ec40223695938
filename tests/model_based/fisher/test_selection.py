from collections import Counter

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bdl_pymc as bdl
from bdl_pymc.cli.app import main
from tests.tolerances import FALSE_ALARM, errors_allowed

pytestmark = pytest.mark.filterwarnings("ignore::bdl_pymc.BDLWarning")
BINARY = ("0", "1")


@pytest.fixture(scope="module")
def study():
    """Two kinds of case with two open cells each, and a few with one."""
    states = dict.fromkeys("ABC", BINARY)
    net = bdl.BeliefNet(states, {"B": ["A"], "C": ["B"]}, 10, {"B": 1, "C": 3})
    cases = pd.DataFrame({"A": ["0"] * 10 + ["1"] * 4, "B": None, "C": None})
    cases.loc[[0, 1, 2], "B"] = "1"
    # With these draws the money runs out among like cases. --reseed leaves a generator alone.
    return cases, bdl.fit(net, cases, "exact", draws=50, random_seed=np.random.default_rng(0))


@pytest.mark.parametrize(
    ("explore", "new_cases", "runs"), [(0, 0, 40), (0.4, 0, 100), (0.4, 2, 40)]
)
@pytest.mark.slow
def test_each_cell_is_chosen_as_often_as_its_probability_says(study, explore, new_cases, runs):
    cases, idata = study
    chosen, chances = Counter(), {}
    for seed in range(runs):
        options = {"explore": explore, "unavailable": [(5, "C")], "progressbar": False}
        plan = bdl.plan_probes(idata, 20, None, new_cases, random_seed=seed, **options)
        assert 16 < plan["cost"].sum() <= 20 and not plan.duplicated(["case", "variable"]).any()
        for case, variable, chance in plan[["case", "variable", "probability"]].to_numpy():
            chosen[case, variable] += 1
            assert chances.setdefault((case, variable), chance) == chance
    p_values = [stats.binomtest(chosen[cell], runs, chances[cell]).pvalue for cell in chances]
    assert min(p_values) > FALSE_ALARM / len(p_values) and min(chances.values()) < 1
    assert (5, "C") not in chosen
    if explore and not new_cases:
        assert len(chosen) == cases.isna().sum().sum() - 1
        assert sum(chosen.values()) / runs == pytest.approx(sum(chances.values()), abs=0.2)


def test_exploring_lets_weights_recover_a_total_that_the_plan_alone_misses(wilms_trace):
    (_, cases), (_, truth) = bdl.load_example("wilms"), bdl.load_example("wilms_complete")
    is_unfavourable = (truth["central"] == "unfavourable")[cases["central"].isna()]
    totals = []
    for seed in range(12):
        plan = bdl.plan_probes(wilms_trace, 400, None, False, explore=0.5, random_seed=seed)
        totals.append(is_unfavourable[plan["case"]] @ (1 / plan["probability"].to_numpy()))
    assert abs(np.mean(totals) - is_unfavourable.sum()) < errors_allowed(1, 11) * stats.sem(totals)
    weights = 1 / plan["probability"]  # whose sum varies by 0.55% from seed to seed
    assert weights.sum() == pytest.approx(len(is_unfavourable), rel=errors_allowed(1, 11) * 0.0055)
    assert (1 / bdl.plan_probes(wilms_trace, 400, None, False)["probability"]).sum() < 1000


def test_money_that_cannot_be_explored_is_planned():
    net = bdl.BeliefNet({"A": BINARY, "B": BINARY}, {"B": ["A"]}, {"A": 20, "B": 10})
    plan = bdl.plan_probes(bdl.fit(net, None, "exact", random_seed=0), 100, explore=0.3)
    assert len(plan) == 100 and (plan["probability"] == 1).all()


@pytest.mark.parametrize("explore", [-0.1, 1.5, "all", np.nan])
def test_explore_must_be_a_share(study, explore):
    with pytest.raises(bdl.BDLError, match="explore"):
        bdl.plan_probes(study[1], 5, explore=explore)


def test_the_plan_holds_the_probabilities_and_the_worklist_does_not(study, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    bdl.write_trace(study[1], "study.nc")
    assert main(["next", "study.nc", "--budget=20", "--explore=1", "-o", "work.csv"]) == 0
    plan, work = bdl.plan_probes(study[1], 20, explore=1), pd.read_csv("work.csv")
    assert plan["probability"].nunique() == 1
    assert len(work) == len(plan) and "probability" not in work
