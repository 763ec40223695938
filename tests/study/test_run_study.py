import math

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bdl_pymc as bdl
from bdl_pymc.buying.losses.targets import loss_of
from bdl_pymc.buying.problem import Problem
from bdl_pymc.data.cases import encode_cases
from bdl_pymc.posterior.exact import exact_mixture
from bdl_pymc.posterior.trace import from_trace
from bdl_pymc.propagation.inference import case_log_likelihoods
from bdl_pymc.propagation.program import compile_cases
from bdl_pymc.study.paper_policies import figure_6
from bdl_pymc.study.policies import PaperGreedy, scored_offers
from bdl_pymc.study.state import Setup
from tests import oracles
from tests.tolerances import FALSE_ALARM

NET = oracles.lopsided_net(2, size=3).replace(costs={"v0": 1, "v1": 2, "v2": 3})
POLICIES = ["greedy", "round_robin", "random", "paper_greedy"]


class Laboratory:
    """A probe that keeps its own account, and may fail."""

    def __init__(self, net=NET, seed=0, fail_after=math.inf, error=None):
        self.supply = iter(net.sample(60, random_seed=seed).to_dict("records"))
        self.patients, self.sold, self.fail_after, self.error = {}, [], fail_after, error

    def __call__(self, case, variable):
        if len(self.sold) >= self.fail_after:
            raise self.error
        if case not in self.patients:
            self.patients[case] = next(self.supply)
        self.sold.append((case, variable, self.patients[case][variable]))
        return self.sold[-1][2]


def run(probe, budget, policy="greedy", net=NET, **options):
    options = {"draws": 400, "random_seed": 1, "progressbar": False} | options
    return bdl.run_study(net, probe, budget, policy, **options)


def cells(study):
    return list(study.purchases[["case", "variable", "state"]].itertuples(index=False, name=None))


def begin(net, frame, draws, seed=4):
    cases = encode_cases(net, frame)
    return Setup(Problem.of(net, cases), 100, draws).begin(np.random.default_rng(seed))


@pytest.mark.parametrize("policy", POLICIES)
def test_a_study_spends_its_budget_and_records_what_the_probe_sold(policy):
    probe = Laboratory()
    study = run(probe, 17.5, policy)
    assert cells(study) == probe.sold and study.finished
    assert len({cell[:2] for cell in probe.sold}) == len(probe.sold) == study.cases.count().sum()
    assert all(study.cases.loc[case, variable] == state for case, variable, state in probe.sold)
    assert study.spent == sum(NET.costs[variable] for _, variable, _ in probe.sold) == 17
    assert cells(run(Laboratory(), 17.5, policy)) == probe.sold


def test_round_robin_completes_cases_and_then_spends_the_change():
    study = run(Laboratory(), 10, "round_robin")
    assert [f"{case[-1]}{v}" for case, v, _ in cells(study)] == [
        *("1v0", "1v1", "1v2", "2v0", "2v1", "3v0")
    ]


def test_an_error_in_the_probe_carries_the_study_which_can_go_on():
    start = pd.DataFrame({"v0": ["s0", None], "v1": None, "v2": None}, index=[7, 9])
    probe = Laboratory(fail_after=6, error=ConnectionError("the lab is shut"))
    with pytest.raises(ConnectionError, match="the lab is shut") as caught:
        run(probe, 30, "round_robin", cases=start.iloc[:1])
    kept = caught.value.study
    assert cells(kept) == probe.sold and len(probe.sold) == 6 and not kept.finished
    assert list(kept.cases.index) == [7, "new-1", "new-2"]

    probe.fail_after, cases = math.inf, kept.cases.copy()
    cases.loc[7, "v1"] = None
    rest = run(probe, 8, "round_robin", cases=cases, draws=2000)
    assert {case for case, _, _ in cells(rest)} == {7, "new-2", "new-3"}
    assert list(rest.trace["study"]["case"]) == ["7", "new-1", "new-2", "new-3"]


def test_an_interrupt_returns_the_study():
    probe = Laboratory(fail_after=4, error=KeyboardInterrupt())
    with pytest.warns(bdl.BDLWarning, match="4 cells"):
        study = run(probe, 30)
    assert cells(study) == probe.sold and not study.finished


@pytest.mark.parametrize("answer", ["s9", None])
def test_an_answer_that_is_no_state_is_named(answer):
    answers = iter(["s0", "s1", answer])
    with pytest.raises(bdl.BDLError, match=rf"'new-1', 'v2'\) returned {answer!r}") as caught:
        run(lambda case, variable: next(answers), 30, "round_robin")
    assert list(caught.value.study.purchases["state"]) == ["s0", "s1"]


def test_an_impossible_answer_is_named_and_kept():
    net = bdl.BeliefNet({"A": [0, 1], "B": [0, 1]}, {"B": ["A"]}, {"B": [[1, 1], [1, 0]]})
    with pytest.raises(bdl.BDLError, match="new-1 is impossible") as caught:
        run(lambda case, variable: 1, 9, "round_robin", net)
    assert len(caught.value.study.purchases) == 2


@pytest.mark.parametrize("policy", POLICIES)
def test_free_cells_come_with_each_case_and_priceless_ones_never(policy):
    study = run(Laboratory(), 8, policy, costs={"v0": 0, "v2": math.inf})
    assert study.cases.count().to_dict() == {"v0": 4, "v1": 4, "v2": 0} and len(study.cases) == 4
    capped = run(Laboratory(), 0, policy, costs={"v0": 0}, new_cases=3)
    assert capped.cases.count().to_dict() == {"v0": 3, "v1": 0, "v2": 0}
    with_fee = run(
        Laboratory(), 11, policy, costs=dict.fromkeys(NET.variables, 0), enrolment_cost=5
    )
    assert with_fee.cases.count().sum() == 6 and with_fee.spent == 10


@pytest.mark.parametrize("policy", POLICIES)
def test_a_study_stops_when_nothing_is_left_for_sale(policy):
    start = pd.DataFrame({"v0": ["s0", None], "v1": None, "v2": "s1"}, index=["ann", "bo"])
    options = {"cases": start, "new_cases": 1, "enrolment_cost": 10, "unavailable": [("bo", "v1")]}
    study = run(Laboratory(), math.inf, policy, **options)
    assert study.cases.isna().sum().sum() == 1 and pd.isna(study.cases.loc["bo", "v1"])
    assert study.spent == 2 + 1 + 10 + 6


def test_a_policy_of_ones_own():
    def v1_until_s0_shows(study):
        return None if (study.cases["v1"] == "s0").any() else (study.new_row, "v1")

    answers = iter(["s1", "s1", "s0"])
    assert run(lambda *_: next(answers), 50, v1_until_s0_shows).spent == 6
    with pytest.raises(bdl.BDLError, match=r"chose \(0, 'v1'\), which is not on offer") as caught:
        run(Laboratory(), 50, lambda study: (0, "v1"))
    assert caught.value.study.spent == 2


def test_greedy_aims_at_the_target():
    net, _ = bdl.load_example("cancer")
    study = run(Laboratory(net), 12, net=net, target="P(Cancer=yes)", draws=2000)
    assert set(study.purchases["variable"]) == {"Cancer"}


def test_the_carried_posterior_follows_the_exact_one_with_few_refreshes():
    study, carried = begin(NET, None, 20_000)
    values = oracles.codes_of(NET, NET.sample(8, random_seed=3))
    for row, column in [(row, (row + step) % 3) for row in range(8) for step in (0, 1)]:
        study.record(row, NET.variables[column], int(values[row, column]))
        draws, exact = study.draws(), exact_mixture(NET, study.codes)
        weighted = draws.weights[:, None] * (draws.fitted.draws - exact.mean)
        blocks = weighted.reshape(40, -1, NET.layout.size).sum(axis=1)
        assert np.abs(blocks.mean(axis=0) / stats.sem(blocks)).max() < 5
        assert 1 / (draws.weights**2).sum() >= 10_000
    assert 2 <= carried.refreshes <= 8


def test_gains_from_weighted_draws_are_the_exact_falls_in_j():
    estimates = []
    for seed in range(20):
        study, carried = begin(NET, oracles.masked_sample(NET, 2, 0.6, 1), 4000, seed)
        study.draws()
        study.record(2, "v2", 1)
        study.record(3, "v0", 0)
        rows, variables, prices, gains = scored_offers(study)
        assert carried.refreshes == 1 and np.ptp(study.draws().weights) > 0
        estimates.append(gains)
    assert set(zip(rows, np.array(NET.variables)[variables], strict=True)) == set(study.offers())
    assert list(prices) == list(variables + 1)
    now = exact_mixture(NET, study.codes)
    for row, variable, gains in zip(rows, variables, np.transpose(estimates), strict=True):
        fall = now.expected_kl
        for state in range(NET.layout.cards[variable]):
            codes = np.vstack([study.codes, np.full((1, 3), -1)])
            codes[row, variable] = state
            after = exact_mixture(NET, codes)
            fall -= np.exp(after.log_evidence - now.log_evidence) * after.expected_kl
        assert abs(gains.mean() - fall) < 4 * stats.sem(gains) < 0.1 * fall


def test_figure_6_has_its_known_faults():
    rng, (sprinkler, _) = np.random.default_rng(0), bdl.load_example("sprinkler")
    estimates = figure_6(
        sprinkler, np.empty((4000, 0, 4), dtype=np.int16), 5, rng, loss_of(sprinkler)
    )[0]
    assert abs(estimates.mean() - 0.635) < 4 * stats.sem(estimates) + 0.0005  # J is 0.7726
    net, frame = oracles.two_node_study()
    estimates, means = figure_6(
        net, np.tile(oracles.codes_of(net, frame), (10, 1, 1)), 400, rng, loss_of(net)
    )
    assert abs(estimates.mean() - 0.0336) < 4 * stats.sem(estimates) + 0.0001  # J is 0.0470
    assert abs(means[:, 0].mean() - 0.5) < 4 * stats.sem(means[:, 0])  # the mean is 0.611


def test_the_papers_greedy_seeks_the_smallest_j_given_enough_rounds():
    net, _ = bdl.load_example("figure5a")
    study = run(lambda *_: "yes", 2, PaperGreedy(S=4000), net)
    assert list(study.purchases["variable"]) == ["X", "X"]


@pytest.mark.slow
def test_calibration_holds_on_data_bought_by_greedy():
    net = bdl.BeliefNet(
        {"A": [0, 1], "B": [0, 1], "C": [0, 1]},
        {"B": ["A"], "C": ["B"]},
        {"A": [3, 5], "B": [[2, 0.5], [0.7, 2]], "C": [[1, 0.6], [0.5, 1.5]]},
        {"A": 3, "B": 2, "C": 1},
    )
    rng, ranks, ignoring, incomplete = np.random.default_rng(5), [], [], 0

    def from_prior(size):
        weights = rng.gamma(net.flat_prior, size=(size, net.layout.size))
        return net.layout.normalize(weights)

    def rank_of(truth, draws, program):
        both = np.vstack([truth, draws])
        values = np.column_stack([both[:, ::2], case_log_likelihoods(program, both).sum(axis=0)])
        return ((values[1:] < values[0]).sum(axis=0) + rng.random()) / len(both)

    for seed, truth in enumerate(from_prior(120)):
        probe = Laboratory(net.replace(tables=net.unflatten(truth)), seed)
        study = run(probe, 16, net=net, random_seed=seed)
        posterior = study._posterior.equally_weighted(study._codes)  # `trace`, less its diagnostics
        program = compile_cases(net.layout, posterior.cases.codes)
        ranks.append(rank_of(truth, posterior.draws[::8], program))
        ignoring.append(rank_of(truth, from_prior(50), program))
        incomplete += len(program.steps.rows) > 0
    assert incomplete > 60
    assert stats.kstest(ranks, "uniform").pvalue.min() > FALSE_ALARM / 6
    assert stats.kstest(np.array(ignoring)[:, -1], "uniform").pvalue < 1e-6


def test_the_trace_is_the_posterior_of_the_cases_bought():
    study = run(Laboratory(), 14, "random", draws=8000)
    posterior = from_trace(study.trace)
    assert list(posterior.cases.ids) == list(study.cases.index)
    estimate = bdl.expected_kl(study.trace)
    exact = exact_mixture(NET, oracles.codes_of(NET, study.cases)).expected_kl
    assert abs(estimate.mean - exact) < 4 * estimate.mcse


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"policy": "gready"}, "Did you mean 'greedy'"),
        ({"policy": PaperGreedy}, "instance"),
        ({"policy": "iga"}, "has arcs"),
        ({"probe": "lab"}, "function"),
        ({"budget": math.nan}, "budget"),
        ({"budget": math.inf}, "limit"),
        ({"budget": 1, "costs": {"v0": 0}, "enrolment_cost": 1e-9}, "limit"),
        ({"costs": dict.fromkeys(NET.variables, 0)}, "free"),
        ({"target": "v9"}, "no variable"),
        ({"draws": 5}, "draws"),
        ({"net": "cancer"}, "BeliefNet"),
    ],
)
def test_bad_input_is_refused_before_anything_is_bought(options, message):
    probe = Laboratory()
    with pytest.raises(bdl.BDLError, match=message):
        run(**{"probe": probe, "budget": 5} | options)
    assert not probe.sold
