import numpy as np
import pytest
from scipy import stats
from scipy.special import digamma

import bdl_pymc as bdl
from bdl_pymc.study.policies import Planned
from tests import oracles

QUERY = "P(relapse=yes | central=unfavourable)"
POLICIES = ["planned", "random", "round_robin"]


def coin_kl(prior, flips):
    """J for a Beta(prior, prior) coin after some flips, averaged over their outcomes."""
    heads = np.arange(flips + 1)
    a, total = prior + heads, 2 * prior + flips
    one_side = a / total * (digamma(a + 1) - digamma(total + 1) - np.log(a / total))
    return 2 * stats.betabinom.pmf(heads, flips, prior, prior) @ one_side


def coin(prior, **options):
    return bdl.BeliefNet({"A": ["tails", "heads"]}, prior=prior, **options)


@pytest.fixture(scope="module")
def wilms_curve(wilms_trace):
    return bdl.budget_curve(wilms_trace, [200, 0, 1000, 2874], new_cases=False, queries=QUERY)


def test_wilms_curves_match_the_refitted_reference_values(wilms_curve):
    assert wilms_curve.index.tolist() == [200, 0, 1000, 2874]
    assert wilms_curve.attrs["method"] == "gaussian"
    for policy, budget, value in [
        ("planned", 200, 423),
        ("random", 200, 468),
        ("random", 1000, 428),
    ]:
        error = wilms_curve.at[budget, f"{policy}_mcse"]
        assert abs(wilms_curve.at[budget, policy] - value * 1e-5) < 4 * error
    assert np.ptp(wilms_curve.loc[2874, POLICIES]) < 1e-9
    assert len(bdl.plots.plot_budget(wilms_curve).axes) == 2


def test_the_predicted_narrowing_is_what_the_complete_table_gives(wilms_curve):
    complete = bdl.fit(*bdl.load_example("wilms_complete"), "exact", draws=10_000, random_seed=0)
    realised = np.ptp(bdl.query(complete, QUERY).quantile([0.025, 0.975]).to_numpy())
    now, predicted = wilms_curve.loc[[0, 2874], f"planned_width {QUERY}"]
    assert now - predicted == pytest.approx(now - realised, rel=0.15)


@pytest.mark.parametrize(("prior", "method"), [(1, "simulation"), (30, "gaussian")])
def test_from_the_prior_alone_the_curve_matches_the_closed_form(prior, method):
    curve = bdl.budget_curve(
        coin(prior, costs=2), [0, 15, 150], enrolment_cost=1, cores=1, progressbar=False
    )
    assert curve.attrs["method"] == method
    for policy in POLICIES:
        errors = curve[policy] - [coin_kl(prior, flips) for flips in (0, 5, 50)]
        assert np.all(np.abs(errors) <= 4 * curve[f"{policy}_mcse"] + 1e-12)


def test_a_goal_from_the_prior_matches_the_closed_form():
    needed = bdl.budget_needed(coin(30, costs=2), expected_kl=coin_kl(30, 400), enrolment_cost=3)
    assert needed["cohort"].isna().all()
    assert np.all(np.abs(needed["with_new_cases"] - 2000) < 4 * needed["with_new_cases_mcse"])
    needed = bdl.budget_needed(coin(30), width=0.1, queries="A=heads")
    flips = (2 * 1.96 / 0.1) ** 2 / 4 - 60
    assert np.all(np.abs(needed["with_new_cases"] - flips) < 4 * needed["with_new_cases_mcse"])


@pytest.mark.slow
def test_goals_within_beyond_and_behind_the_cohort(wilms_trace):
    within = bdl.budget_needed(wilms_trace, expected_kl=0.00423, new_cases=False)
    assert abs(within.at["planned", "cohort"] - 200) < 4 * within.at["planned", "cohort_mcse"]
    assert within.at["random", "cohort"] > 5 * within.at["planned", "cohort"]
    beyond = bdl.budget_needed(wilms_trace, expected_kl=0.003, new_cases=False)
    assert np.isinf(beyond["cohort"]).all() and np.isfinite(beyond["with_new_cases"]).all()
    assert "cannot reach J = 0.003" in beyond.attrs["verdict"]
    assert "without spending" in bdl.budget_needed(wilms_trace, expected_kl=1).attrs["verdict"]
    hopeless = bdl.budget_needed(wilms_trace, expected_kl=0.0005, costs={"relapse": np.inf})
    assert "New cases do not reach" in hopeless.attrs["verdict"]


def test_planned_rounds_respect_every_price():
    net = oracles.lopsided_net(2, size=5)
    cases, costs = oracles.masked_sample(net, 10, 0.4, 2), {"v0": 0, "v1": np.inf}
    options = {"cases": cases, "costs": costs, "enrolment_cost": 2, "new_cases": 6, "draws": 400}
    study = bdl.run_study(net, lambda case, variable: "s0", 60, Planned(), random_seed=0, **options)
    assert 60 - 5 < study.spent <= 60 and len(study.cases) <= 16
    assert "v1" not in set(study.purchases["variable"]) and study.cases["v0"].notna().all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda net: bdl.budget_curve(net, 100), "list of sums"),
        (lambda net: bdl.budget_curve(net, [-1]), "not negative"),
        (lambda net: bdl.budget_curve(net, [1], method="gauss"), "Did you mean 'gaussian'"),
        (lambda net: bdl.budget_curve(net, [1], {"A": 0}), "free and unlimited"),
        (lambda net: bdl.budget_curve(net, [5e5]), "too many cells to simulate"),
        (lambda net: bdl.budget_needed(net), "one goal"),
        (lambda net: bdl.budget_needed(net, width=0.1), "needs queries"),
    ],
)
def test_bad_requests_are_refused(call, message):
    with pytest.raises(bdl.BDLError, match=message):
        call(coin(1))


@pytest.mark.slow
def test_one_dear_variable_does_not_blur_a_small_budget(wilms_trace):
    costs = {"central": 40, "age": 5000}
    needed = bdl.budget_needed(wilms_trace, expected_kl=0.0043, costs=costs).loc["planned"]
    plan = bdl.plan_probes(wilms_trace, 8000, costs)
    spent = plan["cost"].cumsum()[plan["predicted_kl"] <= 0.0043].iloc[0]
    assert abs(needed["with_new_cases"] - spent) < needed["with_new_cases_mcse"]


def test_the_cohort_counts_towards_a_goal_that_new_cases_cannot_reach_alone():
    net = bdl.BeliefNet({"A": ["0", "1"], "B": ["0", "1"]}, {"B": ["A"]}, 10, {"A": np.inf})
    idata = bdl.fit(net, net.decode(np.array([[0, -1], [1, -1]] * 100)), "exact", random_seed=0)
    needed = bdl.budget_needed(idata, expected_kl=0.01)
    assert needed.at["planned", "cohort"] < 200 and np.isfinite(needed["with_new_cases"]).all()
    free = bdl.budget_needed(idata, expected_kl=0.01, costs={"B": 0}, new_cases=False)
    assert "once its free cells are collected" in free.attrs["verdict"]


def test_a_forced_forecast_says_when_it_is_rough():
    with pytest.warns(bdl.BDLWarning, match="rough"):
        bdl.budget_curve(coin(1), [50], method="gaussian")


@pytest.mark.parametrize(("goal", "cases"), [(0.066, 5), (0.06, np.inf)])
def test_a_goal_within_a_few_cases_is_judged_by_simulation(goal, cases):
    assert coin_kl(1, 5) == pytest.approx(0.0638, abs=1e-4)
    needed = bdl.budget_needed(coin(1), expected_kl=goal, new_cases=5, cores=1, progressbar=False)
    assert np.ceil(needed.at["planned", "with_new_cases"]) == cases


@pytest.mark.slow
def test_a_goal_may_be_for_a_parameter(wilms_trace):
    aim = {"target": bdl.query(wilms_trace, QUERY).to_numpy(), "new_cases": False}
    variance = bdl.budget_curve(wilms_trace, [600], **aim).at[600, "round_robin"]
    needed = bdl.budget_needed(wilms_trace, expected_kl=variance, **aim)
    whole = needed.loc["whole_cases"]
    assert abs(whole["cohort"] - 600) < 4 * whole["cohort_mcse"]
    assert 0 < needed.at["planned", "cases"] <= needed.at["planned", "cohort"] < whole["cohort"]
