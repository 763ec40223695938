import math
import socket
import sys

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats

import bdl_pymc as bdl
from bdl_pymc.acquisition.allocation import allocation_kl, policy_value
from bdl_pymc.posterior.exact import exact_mixture
from bdl_pymc.study.policies import compare_policies
from tests import oracles
from tests.benchmarks.paper import drawn_net

NET = oracles.lopsided_net(2, size=3).replace(costs=1)
COINS = bdl.BeliefNet(
    {"A": [0, 1], "B": [0, 1, 2]}, prior={"A": [0.3, 2], "B": [1, 0.5, 2]}, costs={"B": 2}
)


def race(net, policies, budget, replicates, **options):
    quiet = {"random_seed": 1, "cores": 1, "progressbar": False, "draws": 400, "match_up_to": 1}
    return bdl.simulate(net, policies, budget, replicates, **quiet | {"checkpoints": []} | options)


def within_error(values, exact):
    values = np.ravel(values)
    return abs(values.mean() - exact) < 4 * stats.sem(values) + 1e-12


def test_the_result_has_the_promised_shape():
    result = race(NET, ["greedy", "round-robin"], 3.5, 2, checkpoints=None)
    assert result.expected_kl.dims == result.true_kl.dims == ("policy", "replicate", "spent")
    assert list(result.policy) == ["greedy", "round_robin"]
    assert result.spent[0] == 0 and result.spent[-1] == 3.5
    np.testing.assert_allclose(result.expected_kl.sel(spent=0), allocation_kl(NET, {}))
    assert (result.paid == 3).all() and (result.probes.sum("variable") == 3).all()


def test_independent_policies_average_to_their_exact_values():
    result = race(COINS, ["iga", "aga", "optimal", "round_robin"], 6, 300, checkpoints=[1, 2, 3])
    exact = {
        "iga": bdl.allocate(COINS, 6, "iga").attrs["expected_kl"],
        "aga": policy_value(COINS, 6, "aga").expected_kl,
        "optimal": policy_value(COINS, 6).expected_kl,
        "round_robin": allocation_kl(COINS, {("A", "B"): 2}),
    }
    for loss in ("expected_kl", "true_kl"):
        for policy, value in exact.items():
            assert within_error(result[loss].sel(policy=policy, spent=6), value)
    for spent, probes in [(1, {"A": 1}), (2, {"A": 1}), (3, {"A": 1, "B": 1})]:
        curve = result.expected_kl.sel(policy="round_robin", spent=spent)
        assert within_error(curve, allocation_kl(COINS, probes))


def test_the_evaluator_averages_to_the_exact_j_of_incomplete_cases():
    leaf = NET.variables[NET.layout.order[-1]]
    result = race(NET, {"leaf": lambda study: (study.new_row, leaf)}, 4, 100)
    assert (result.mcse > 0).all()
    assert within_error(result.expected_kl, allocation_kl(NET, {leaf: 4}))
    assert within_error(result.true_kl, allocation_kl(NET, {leaf: 4}))


def test_with_starting_cases_the_truth_comes_from_their_posterior():
    net, frame = oracles.two_node_study()
    result = race(net, "round_robin", 40, 100, cases=frame, new_cases=False, checkpoints=[0])
    for loss in (result.expected_kl, result.true_kl):
        assert within_error(loss.sel(spent=0), 0.04697860)
    # Both agree again only if the empty cells were filled from the same truth.
    assert within_error((result.true_kl - result.expected_kl).sel(spent=40), 0)
    assert (result.probes.sel(variable="A") == 40).all()


def test_the_evaluator_thins_slow_chains_or_warns():
    # The lopsided prior keeps the states of A from being aligned, which the mixture is not.
    net = bdl.BeliefNet({"A": [0, 1], "B": [0, 1]}, {"B": ["A"]}, {"A": [1, 1.1]})

    def only_b(cases):
        return pd.DataFrame({"A": None, "B": np.arange(cases) % 2})

    exact = exact_mixture(net, np.array([[-1, 0], [-1, 1]] * 100)).expected_kl
    assert within_error(
        race(net, "random", 0, 20, cases=only_b(200), draws=1000).expected_kl, exact
    )
    with pytest.warns(bdl.BDLWarning, match="mixed slowly"):
        race(net, "random", 0, 1, cases=only_b(20_000), draws=100)


def test_a_replay_ends_at_the_complete_table():
    full = NET.sample(9, random_seed=2)
    start = full.iloc[[6, 2, 4]].mask(np.eye(3, dtype=bool))
    result = race(NET, ["greedy", "random"], 100, 2, truth=full, cases=start)
    exact = exact_mixture(NET, oracles.codes_of(NET, full)).expected_kl
    np.testing.assert_allclose(result.expected_kl, exact)
    np.testing.assert_allclose(result.true_kl, 0, atol=1e-12)
    assert (result.paid == 3 + 6 * 3).all()


def test_known_tables_give_the_true_divergence():
    net, _ = bdl.load_example("sprinkler")  # its tables hold a zero, and its prior is flat
    joint = [oracles.joint(net, net.tables, full) for full in oracles.completions(net, [-1] * 4)]
    result = race(net, "round_robin", 600, 3, truth="tables", checkpoints=[0])
    np.testing.assert_allclose(result.true_kl.sel(spent=0), stats.entropy(joint, [1] * 16))
    assert (result.true_kl.sel(spent=600) < 0.15).all()


def test_a_target_is_the_loss_and_queries_get_intervals():
    net = bdl.BeliefNet({"A": [0, 1], "B": [0, 1]}, {"B": ["A"]}, {"A": [3, 4]})
    start = pd.DataFrame({"A": [0, 0, 1], "B": [0, 1, 1]})
    options = {"cases": start, "draws": 2000}
    exact = allocation_kl(bdl.BeliefNet({"A": [0, 1]}, prior={"A": [5, 5]}), {})
    for target in ("A", "P(A=1)"):
        result = race(net, "random", 0, 20, target=target, queries=["P(A=0)", "B=0|A"], **options)
        assert within_error(result.expected_kl, exact)
    assert list(result["query"].values) == ["P(A=0)", "P(B=0 | A=0)", "P(B=0 | A=1)"]
    for query, counts in zip(result["query"], [(5, 5), (2, 2), (1, 2)], strict=True):
        width = np.ptp(stats.beta.interval(0.95, *counts))
        assert within_error(result.interval_width.sel(query=query), width)


def test_policies_share_their_cases_and_do_not_disturb_each_other():
    def backwards(study):
        return min(study.offers(), key=lambda cell: (cell[0], -NET.index(cell[1])))

    together = race(NET, ["random", backwards, "round_robin"], 9, 4)
    table = compare_policies(together, loss="true_kl")
    assert table.loc["backwards", "difference"] == 0 and table.loc["backwards", "se"] > 0
    alone = race(NET, "random", 9, 2)
    xr.testing.assert_equal(alone, together.isel(policy=[0], replicate=[0, 1]))


def test_a_policys_notes_do_not_outlive_a_replicate():
    class Twice:
        calls = 0

        def __call__(self, study):
            self.calls += 1
            return study.offers()[0] if self.calls <= 2 else None

    assert (race(COINS, [Twice()], 9, 3).probes.sum("variable") == 2).all()


def test_greedy_wins_on_cancer_where_priors_are_uneven():
    cancer, _ = bdl.load_example("cancer")
    policies = ["greedy", "paper_greedy", "round_robin"]
    result = race(lambda rng: drawn_net(cancer, False, rng), policies, 10, 24, draws=2000)
    greedy, paper, _ = (row for _, row in compare_policies(result).iterrows())
    assert greedy.wilcoxon_p < 0.01 and greedy.difference < paper.difference
    assert greedy.difference < (0.1147 - 0.1185) + 2 * greedy.difference_se  # a prototype's lead


def test_the_comparison_on_figures_made_by_hand():
    shifts = np.array([0, 5, 1, 3, 2, 4.0])[:, None]
    lead = np.array([1, 2, 3, 4, 5, 9.0])[:, None] * [0, 0.5, 1]
    baseline = shifts + np.array([30, 20, 14])
    losses = np.stack([baseline - lead, baseline + 3, baseline - 9, baseline])
    result = xr.Dataset(
        {
            "expected_kl": (("policy", "replicate", "spent"), losses),
            "overtime_expected_kl": (("replicate", "overtime"), shifts + np.array([12, 8])),
        },
        {"policy": ["good", "bad", "best", "rr"], "spent": [0, 5, 10], "overtime": [15, 25]},
        {"baseline": "rr"},
    )
    table = compare_policies(result)
    assert list(table["difference"]) == [-4, 3, -9, 0]
    assert list(table["money_to_match"]) == [20, 7.5, math.inf, 10]
    assert table.loc["good", "difference_se"] == pytest.approx((8 / 6) ** 0.5)
    assert table.loc["good", "wilcoxon_p"] == 2 / 2**6 and np.isnan(table.loc["rr", "wilcoxon_p"])
    assert table.loc["bad", "money_to_match_se"] == pytest.approx(0, abs=1e-9)  # pairs stay paired
    halfway = compare_policies(result, spent=5).loc["good"]  # on a slope of 6 in 5
    assert halfway.money_to_match_se == pytest.approx(halfway.difference_se * 5 / 6, rel=0.25)
    assert compare_policies(result, "bad", spent=5).loc["good", "difference"] == -5
    with pytest.raises(bdl.BDLError, match="0, 5, 10"):
        compare_policies(result, spent=7)


def test_round_robin_runs_on_until_it_matches():
    net = bdl.BeliefNet({"A": [0, 1], "B": [0, 1]}, prior={"A": [5, 5], "B": [5000, 5000]})
    row = compare_policies(race(net, ["iga", "round_robin"], 20, 30, match_up_to=3)).loc["iga"]
    assert row.money_to_match == pytest.approx(40, abs=1.5)  # it wastes every other probe


SMALL_RACE = (NET, ["greedy", "random", "round_robin"], 4, 3)


@pytest.mark.slow
def test_joblib_gives_the_same_results_without_loading_pymc():
    def frugal(study):
        return None if "pytensor" in sys.modules else study.offers()[0]

    in_process = race(*SMALL_RACE)
    xr.testing.assert_identical(race(*SMALL_RACE, cores=2), in_process)
    assert not race(*SMALL_RACE, random_seed=2).equals(in_process)
    assert (race(NET, frugal, 2, 4, cores=2).paid == 2).all()


def test_a_cluster_gives_the_same_results():
    distributed = pytest.importorskip("distributed")
    with distributed.LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        processes=False,
        protocol="tcp://",
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    ) as cluster:
        assert cluster.scheduler_address.startswith("tcp://127.0.0.1:")
        result = race(*SMALL_RACE, scheduler=cluster.scheduler_address)
        assert sum(worker.state.executed_count for worker in cluster.workers.values()) == 3
    xr.testing.assert_identical(result, race(*SMALL_RACE))


def test_an_absent_scheduler_is_named(monkeypatch):
    pytest.importorskip("distributed")
    monkeypatch.setattr("bdl_pymc.study.simulation.race._CONNECT_SECONDS", 0.2)
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))  # held, but not listening
        with pytest.raises(bdl.BDLError, match="Cannot reach"):
            race(*SMALL_RACE, scheduler=f"tcp://127.0.0.1:{ours.getsockname()[1]}")


FULL = NET.sample(4, random_seed=1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"policies": []}, "at least one"),
        ({"policies": ["random", "random"]}, "Two policies"),
        ({"policies": ["aga"]}, "has arcs"),
        ({"budget": math.inf}, "finite"),
        ({"replicates": 0}, "replicates"),
        ({"replicates": 10**9}, "limits"),
        ({"checkpoints": [1, 6]}, "past the budget"),
        ({"checkpoints": 3}, "list"),
        ({"match_up_to": 0.5}, "match_up_to"),
        ({"truth": "table"}, "Did you mean 'tables'"),
        ({"truth": "tables", "net": COINS}, "known tables"),
        ({"truth": FULL.mask(np.eye(4, 3, dtype=bool))}, "case 0 has no value for v0"),
        ({"truth": FULL[:2], "cases": FULL}, "lacks the cases 2, 3"),
        ({"truth": FULL.assign(v1="s0"), "cases": FULL.assign(v1="s1")}, "another v1"),
        ({"net": lambda rng: oracles.lopsided_net(rng.integers(99))}, "same variables"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(bdl.BDLError, match=message):
        race(**{"net": NET, "policies": "random", "budget": 5, "replicates": 2} | options)
