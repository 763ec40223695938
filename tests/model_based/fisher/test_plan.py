import arviz as az
import numpy as np
import pytest
from scipy import stats

import bdl_pymc as bdl
from bdl_pymc.posterior import covariance
from bdl_pymc.posterior.exact import exact_mixture
from bdl_pymc.propagation import information
from bdl_pymc.propagation.information import FisherInformation
from tests import oracles

QUIET = {"random_seed": 2, "progressbar": False}


def wilms_after(plan, **settings):
    (net, cases), (_, truth) = bdl.load_example("wilms"), bdl.load_example("wilms_complete")
    cases.loc[plan["case"], "central"] = truth.loc[plan["case"], "central"]
    return bdl.fit(net, cases, **QUIET | settings)


@pytest.fixture(scope="module")
def pair():
    net = bdl.BeliefNet({"A": ["0", "1"], "B": ["0", "1"]}, {"B": ["A"]}, {"A": 20, "B": 10})
    return net, bdl.fit(net, None, "exact", draws=5000, random_seed=0)


def test_200_planned_wilms_assays_keep_their_promise(wilms_trace):
    plan = bdl.plan_probes(wilms_trace, 200)
    assert len(plan) == plan["case"].nunique() == 200 and set(plan["variable"]) == {"central"}
    assert plan["predicted_kl"].is_monotonic_decreasing and plan.attrs["refit_after"] is None
    realised = bdl.expected_kl(wilms_after(plan)).mean
    assert realised <= 0.00430
    assert plan["predicted_kl"].iloc[-1] == pytest.approx(realised, rel=0.04)


def test_buying_everything_promises_no_more_than_the_complete_table_gives(wilms_trace):
    plan = bdl.plan_probes(wilms_trace, np.inf, new_cases=False)
    assert len(plan) == 2874
    assert abs(plan["predicted_kl"].iloc[-1] - 0.00380) < 4 * plan["mcse"].iloc[-1]


@pytest.mark.parametrize("room", [1, 2_000])
def test_a_plan_does_not_depend_on_what_its_cache_holds(wilms_trace, monkeypatch, room):
    roomy = bdl.plan_probes(wilms_trace, 30)
    monkeypatch.setattr(information, "CACHE_BYTES", room)
    assert bdl.plan_probes(wilms_trace, 30).equals(roomy)


def test_the_cache_forgets_by_size_and_not_by_count(monkeypatch):
    monkeypatch.setattr(information, "CACHE_BYTES", 1_000)
    computed = []

    @information.cached_by_size
    def compute(length):
        computed.append(length)
        return information.Information(np.arange(length), np.ones(length), np.zeros(1, int))

    for length in [1, 2, 3, 1, 2, 3, 122, 3, 1]:  # 8 bytes each
        assert len(compute(length).rows) == length
    assert computed == [1, 2, 3, 122, 1]


def test_cells_of_one_case_are_planned_jointly(pair):
    net, idata = pair
    plan, rng, finals = bdl.plan_probes(idata, 400), np.random.default_rng(0), []
    assert plan.groupby("case").size().tolist() == [2] * 200
    assert plan["case"].unique()[:2].tolist() == ["new-1", "new-2"]
    for _ in range(20):
        tables = {"A": rng.dirichlet([20, 20]), "B": rng.dirichlet([10, 10], 2)}
        codes = oracles.codes_of(net, net.replace(tables=tables).sample(200, rng))
        finals.append(exact_mixture(net, codes).expected_kl)
    error = np.hypot(plan["mcse"].iloc[-1], stats.sem(finals))
    assert np.mean(finals) == pytest.approx(0.0062, abs=5e-5)
    assert abs(plan["predicted_kl"].iloc[-1] - np.mean(finals)) < 4 * error


def test_cell_by_cell_purchases_add_up_to_the_whole_case(pair):
    whole = bdl.plan_probes(pair[1], np.inf, new_cases=30)
    by_cell = bdl.plan_probes(pair[1], np.inf, new_cases=30, bundles=False)
    assert len(whole) == len(by_cell) == 60
    assert by_cell["predicted_kl"].iloc[-1] == pytest.approx(whole["predicted_kl"].iloc[-1])


def fisher_information(net, case, cells):
    """By enumeration: the covariance of the score over the outcomes of some cells."""
    theta, total = net.flatten(net.tables), oracles.likelihood(net, net.tables, case)
    centre, result = net.flatten(oracles.expected_counts(net, net.tables, case)), 0
    for outcome in np.ndindex(*net.layout.cards[list(cells)]):
        filled = case.copy()
        filled[list(cells)] = outcome
        score = (net.flatten(oracles.expected_counts(net, net.tables, filled)) - centre) / theta
        result += oracles.likelihood(net, net.tables, filled) / total * np.outer(score, score)
    return result


@pytest.mark.parametrize(
    ("bought", "bundle"), [((), (1,)), ((), (0, 3)), ((2,), (1, 3)), ((0, 1), (2,))]
)
@pytest.mark.parametrize("sampled", [None, "bought", "both"])
def test_information_matches_enumeration(bought, bundle, sampled):
    net, case = oracles.lopsided_net(6, size=5), np.array([-1, -1, -1, -1, 1], dtype=np.int16)
    theta = net.flatten(net.tables)
    fisher = FisherInformation(net.layout, theta)
    fisher.lists_bought = lambda *_: sampled != "bought"
    fisher.lists_bundle = lambda *_: sampled != "both"
    direction = net.layout.normalize(net.flat_prior) - theta  # keeps every row's sum
    added = fisher_information(net, case, bought + bundle) - fisher_information(net, case, bought)
    found = fisher.of_case(case, bought, bundle, information.Sampling(500))
    squares = (found.rows @ direction[found.entries]) ** 2
    if sampled == "bought":  # each sample has a row for each outcome of the bundle
        squares = squares.reshape(-1, 500).sum(axis=0)
    error = 1e-9 + (4 * np.sqrt(len(squares)) * squares.std() if sampled else 0)
    assert abs(squares.sum() - direction @ added @ direction) < error


def test_a_net_cut_into_blocks_is_forecast_much_like_a_whole_one(monkeypatch):
    net = oracles.lopsided_net(3, size=8)
    idata = bdl.fit(net, oracles.masked_sample(net, 800, 0.2, 3), **QUIET)
    monkeypatch.setattr(covariance, "LARGEST_BLOCK", 60)
    plan = bdl.plan_probes(idata, np.inf, new_cases=False)
    complete = exact_mixture(net, oracles.codes_of(net, net.sample(800, 3))).expected_kl
    start = bdl.expected_kl(idata).mean
    assert start - plan["predicted_kl"].iloc[-1] == pytest.approx(start - complete, rel=0.15)


@pytest.mark.filterwarnings("ignore:Refit after")
@pytest.mark.parametrize("seed", range(6))
def test_a_plan_is_feasible_and_spends_what_it_can(seed):
    rng, net = np.random.default_rng(seed), oracles.lopsided_net(seed, size=7, zeros=seed % 2)
    frame = oracles.masked_sample(net, 12, 0.5, seed).rename(index={0: "new-1"}).rename(index=str)
    costs = dict(zip(net.variables, rng.permutation([0, np.inf, 0.1, 0.7, 1, 2.5, 4]), strict=True))
    gone = [cell for cell, empty in frame.isna().stack().items() if empty][::4]
    budget, cap, fee = rng.uniform(10, 70), [0, 2, True][seed % 3], 1.5 * (seed > 2)
    idata = bdl.fit(net, frame, draws=300, **QUIET)
    plan = bdl.plan_probes(idata, budget, costs, cap, enrolment_cost=fee, unavailable=gone)

    cells = list(zip(plan["case"], plan["variable"], strict=True))
    new = set(plan["case"]) - set(frame.index)
    assert len(set(cells)) == len(cells) and not set(cells) & set(gone)
    assert all(case in new or frame.isna().at[case, variable] for case, variable in cells)
    assert new == {f"new-{number + 2}" for number in range(len(new))}
    assert cap is True or len(new) <= cap
    assert plan["cost"].sum() == pytest.approx(sum(costs[v] for _, v in cells) + fee * len(new))
    assert plan["cost"].sum() <= budget
    assert cap is not True or plan["cost"].sum() > budget - 4 - fee
    free = next(v for v in costs if costs[v] == 0)
    wanted = {(case, free) for case in [*frame.index[frame[free].isna()], *new]} - set(gone)
    assert wanted <= set(cells)


def test_small_and_fractional_budgets(pair):
    assert bdl.plan_probes(pair[1], 0).empty and bdl.plan_probes(pair[1], 0.99).empty
    assert len(bdl.plan_probes(pair[1], 0.3, {"A": 0.1, "B": 0.1})) == 3
    for budget, message in (
        (-1, "budget"),
        (np.nan, "budget"),
        (np.inf, "1,000,000"),
        (1e9, "1,000,000"),
    ):
        with pytest.raises(bdl.BDLError, match=message):
            bdl.plan_probes(pair[1], budget)


def test_a_plan_from_a_flat_prior_says_when_to_refit():
    idata = bdl.fit(bdl.load_example("sprinkler")[0], None, **QUIET)
    with pytest.warns(bdl.BDLWarning, match=r"Refit after the first \d+ of these"):
        assert 0 < bdl.plan_probes(idata, 60).attrs["refit_after"] < 20


def test_a_plan_for_a_query_narrows_it_more_than_the_plan_for_j(wilms_trace):
    query = "P(central=unfavourable | local=favourable)"

    def spread_after(target, seed):
        plan = bdl.plan_probes(wilms_trace, 500, None, False, target=target, random_seed=seed)
        draws = bdl.query(wilms_after(plan, random_seed=seed), query).to_numpy()
        return draws.std(), az.mcse(draws, method="sd")

    # One pair of plans differs by about 4.5 errors. Four pairs halve the error, which leaves the
    # lead as far beyond the limit as the limit is beyond zero.
    spreads, errors = np.transpose([[spread_after(t, s) for t in (query, None)] for s in range(4)])
    aimed, general = spreads.mean(axis=1)
    assert aimed < general - 4 * np.linalg.norm(errors) / errors.shape[1]


def test_bundles_beat_single_cells_behind_an_enrolment_cost():
    # No one cheap cell repays an enrolment, so single cells only fill in the costly Y.
    cheap = [f"X{i}" for i in range(8)]
    prior = dict.fromkeys(cheap, 20) | {"Y": 40}
    net = bdl.BeliefNet(dict.fromkeys(prior, ("0", "1")), prior=prior, costs={"Y": 4})
    frame = net.decode(np.array([[case % 2] * 8 + [-1] for case in range(40)]))
    idata, falls = bdl.fit(net, frame, "exact", random_seed=0), []
    for bundles in (True, False):
        plan = bdl.plan_probes(idata, 144, enrolment_cost=10, bundles=bundles)
        after = net.replace(prior={v: 40 + (plan["variable"] == v).sum() / 2 for v in prior})
        falls.append(
            idata["study"].attrs["exact_expected_kl"]
            - exact_mixture(after, np.empty((0, 9))).expected_kl
        )
    assert falls[0] > 2 * falls[1] > 0
