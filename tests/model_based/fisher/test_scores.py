import numpy as np
import pytest
from scipy import stats

import bdl_pymc as bdl
from bdl_pymc.posterior.exact import exact_mixture
from tests import oracles
from tests.tolerances import errors_allowed


def exact_gain(net, codes, case, variable):
    """J now, less J after each outcome weighted by its chance."""
    now, after = exact_mixture(net, codes), 0
    bought = np.vstack([codes, np.full(codes.shape[1], -1)])
    for state in range(len(net.states[variable])):
        bought[len(codes) if case == "new" else case, net.index(variable)] = state
        if oracles.likelihood(net, net.tables, bought[len(codes) if case == "new" else case]) > 0:
            then = exact_mixture(net, bought)
            after += np.exp(then.log_evidence - now.log_evidence) * then.expected_kl
    return now.expected_kl - after


@pytest.mark.parametrize("seed", range(4))
def test_j_and_every_gain_match_the_exact_mixture(seed):
    net = oracles.lopsided_net(seed, zeros=seed % 2)
    frame = oracles.masked_sample(net, 6, 0.3, seed)
    codes = oracles.codes_of(net, frame)
    idata = bdl.fit(net, frame, draws=4000, random_seed=seed, progressbar=False)
    kl, ranking = bdl.expected_kl(idata), bdl.rank_probes(idata)
    assert abs(kl.mean - exact_mixture(net, codes).expected_kl) < 4 * kl.mcse
    assert kl.by_variable.sum() == pytest.approx(kl.mean)
    assert len(ranking) == (codes < 0).sum() + 4
    assert ranking["gain_per_cost"].is_monotonic_decreasing
    limit = stats.t.isf(1e-4, 9)  # the MCSE comes from ten blocks
    for row in ranking.itertuples():
        assert (
            abs(row.gain - exact_gain(net, codes, row.case, row.variable))
            <= limit * row.mcse + 1e-12
        )
        assert row.gain_per_cost == pytest.approx(row.gain / net.costs[row.variable])


@pytest.mark.filterwarnings("ignore::bdl_pymc.BDLWarning")
def test_few_draws_leave_no_bias():
    net = oracles.lopsided_net(0, size=5)
    codes, runs = np.empty((0, 5), int), []
    for seed in range(150):
        idata = bdl.fit(net, None, "exact", draws=100, chains=1, random_seed=seed)
        runs.append([bdl.expected_kl(idata).mean, bdl.rank_probes(idata)["gain"].sum()])
    truth = [
        exact_mixture(net, codes).expected_kl,
        sum(exact_gain(net, codes, "new", v) for v in net.variables),
    ]
    assert np.all(
        np.abs(np.mean(runs, axis=0) - truth) < errors_allowed(2, len(runs) - 1) * stats.sem(runs)
    )


def test_too_few_draws_bring_a_warning():
    idata = bdl.fit(
        oracles.lopsided_net(0, size=12), None, "exact", draws=30, chains=1, random_seed=0
    )
    with pytest.warns(bdl.BDLWarning, match="30 draws are too few"):
        bdl.rank_probes(idata)


def test_shares_and_targets_match_the_closed_form():
    net, _ = bdl.load_example("figure3")
    idata = bdl.fit(net, None, "exact", draws=20_000, random_seed=0)
    kl, (first, second) = bdl.expected_kl(idata), net.variables
    assert np.all(np.abs(kl.by_variable - [0.008455007, 0.008848865]) < 4 * kl.mcse_by_variable)
    # A root's only row and the query for one of its two states are the same target.
    for target in (first, f"P({first}={net.states[first][0]})"):
        assert bdl.expected_kl(idata, target=target).mean == pytest.approx(kl.by_variable[first])
        gains = bdl.rank_probes(idata, target=target).set_index("variable")
        assert (
            abs(gains.at[first, "gain"] - (0.008455007 - 0.008303545)) < 5 * gains.at[first, "mcse"]
        )
        assert gains.at[second, "gain"] < gains.at[first, "gain"] / 100


def test_wilms_j(wilms_trace):
    kl = bdl.expected_kl(wilms_trace)
    assert abs(kl.mean - 0.00488) < 4 * kl.mcse


def test_prices_decide_what_is_ranked(wilms_trace):
    gone = bdl.rank_probes(wilms_trace).loc[0, "case"]
    costs = {"age": np.inf, "stage": 0, "central": 4}
    ranking = bdl.rank_probes(wilms_trace, costs, enrolment_cost=2, unavailable=[(gone, "central")])
    new = ranking[ranking["case"] == "new"].set_index("variable")["cost"]
    assert new.to_dict() == {"stage": 2, "central": 6, "local": 3, "relapse": 3}
    assert len(ranking) == 2873 + 4 and gone not in ranking["case"].tolist()
    assert bdl.rank_probes(wilms_trace, {"central": np.inf}, new_cases=False).empty


def test_the_leaders_alone_are_the_head_of_the_full_ranking():
    net = oracles.lopsided_net(3, size=10)
    idata = bdl.fit(net, oracles.masked_sample(net, 300, 0.3, 3), random_seed=0, progressbar=False)
    leaders, full = bdl.rank_probes(idata, top=20), bdl.rank_probes(idata)
    assert leaders["gain_per_cost"].tolist() == pytest.approx(
        full["gain_per_cost"][:20].tolist(), rel=1e-4
    )
    both = leaders.astype({"case": object}).merge(full, on=["case", "variable"])
    assert len(both) == 20 and both["gain_x"].tolist() == pytest.approx(
        both["gain_y"].tolist(), rel=1e-4
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"costs": {"central": -1}}, "cost of central"),
        ({"costs": {"centrl": 1}}, "Did you mean 'central'"),
        ({"new_cases": -2}, "new_cases"),
        ({"enrolment_cost": np.inf}, "enrolment_cost"),
        ({"unavailable": [(10**6, "central")]}, "1000000"),
        ({"unavailable": [3]}, "pairs"),
        ({"target": "relaps"}, "Did you mean 'relapse'"),
        ({"target": []}, "A target is"),
    ],
)
def test_bad_prices_and_targets_are_refused(wilms_trace, options, message):
    with pytest.raises(bdl.BDLError, match=message):
        bdl.rank_probes(wilms_trace, **options)
