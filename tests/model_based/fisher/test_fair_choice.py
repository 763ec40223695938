"""A plan must not follow the order of the table, nor the noise of the draws."""

import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bdl_pymc as bdl
from bdl_pymc.cli.app import main
from bdl_pymc.propagation import information
from bdl_pymc.study.policies import Planned
from tests import oracles
from tests.tolerances import FALSE_ALARM

pytestmark = pytest.mark.filterwarnings("ignore:Refit after")
QUIET = {"random_seed": 0, "progressbar": False}
BINARY = ("0", "1")


@pytest.fixture(scope="module")
def alike():
    net = bdl.BeliefNet({"A": BINARY, "B": BINARY}, {"B": ["A"]}, prior=20)
    cases = pd.DataFrame({"A": ["0"] * 20, "B": None})
    return net, cases, bdl.fit(net, cases, "exact", draws=50, random_seed=0)


def first_choices(alike, way, seed):
    net, cases, idata = alike
    if way == "plan":
        return bdl.plan_probes(idata, 5, new_cases=False, random_seed=seed)["case"]
    if way == "ranking":
        return bdl.rank_probes(idata, new_cases=False, top=5, random_seed=seed)["case"]
    policy = Planned(refit_at=()) if way == "planned" else way
    options = {"cases": cases, "new_cases": False, "draws": 100} | QUIET | {"random_seed": seed}
    return bdl.run_study(net, lambda *_: "1", 5, policy, **options).purchases["case"]


@pytest.mark.filterwarnings("ignore:.*too few to rank")
@pytest.mark.parametrize("way", ["plan", "ranking", "planned", "greedy", "paper_greedy"])
def test_like_cases_are_chosen_equally_often(alike, way):
    chosen = np.concatenate([first_choices(alike, way, seed) for seed in range(30)])
    assert stats.chisquare(np.bincount(chosen.astype(int), minlength=20)).pvalue > FALSE_ALARM


def test_without_a_seed_the_trace_decides(alike, tmp_path):
    net, cases, idata = alike
    bdl.write_trace(idata, tmp_path / "study.nc")
    refit = bdl.fit(net, cases, "exact", draws=50, random_seed=1)
    plan, again, other = (
        bdl.plan_probes(trace, 8, new_cases=False)["case"].tolist()
        for trace in (idata, bdl.read_trace(tmp_path / "study.nc"), refit)
    )
    assert plan == again != other


@pytest.mark.parametrize("order", ["sorted", "reversed", "shuffled"])
def test_the_alphafold_study_finds_the_truth_in_any_order(shared, order, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    counts = pd.read_csv(shared / "data" / "alphafold.csv")
    full = counts.loc[counts.index.repeat(counts["count"])]
    full = {"sorted": full, "reversed": full[::-1], "shuffled": full.sample(frac=1, random_state=0)}
    full = full[order].reset_index(drop=True)
    labels = full["disordered"].sample(60, random_state=1).astype("Int64")
    band = pd.cut(full["score"], [-1, 1 / 3, 2 / 3, 2], labels=["low", "middle", "high"])
    pd.DataFrame({"band": band, "disordered": labels}).to_csv("cases.csv", index=False)
    (tmp_path / "net.dag").write_text("band -> disordered")

    fit = "fit net.dag cases.csv -o study.nc --random-seed 1 --no-progressbar"
    assert main(fit.split()) == 0
    assert main(["next", "study.nc", "--budget", "400", "--no-new-cases", "-o", "work.csv"]) == 0
    work = pd.read_csv("work.csv")
    positions = work["case"].str.removeprefix("row ").astype(int) - 2  # row 1 is the heading
    work.assign(result=full.loc[positions, "disordered"].tolist()).to_csv("work.csv", index=False)
    assert main(["record", "cases.csv", "work.csv", "-o", "cases.csv"]) == 0
    assert main(fit.split()) == 0
    answer = bdl.query(bdl.read_trace("study.nc"), "disordered=1")
    assert abs(answer.mean() - full["disordered"].mean()) < 3 * answer.std() < 0.06


@pytest.fixture(scope="module")
def chain():
    links = [f"x{number}" for number in range(12)]
    net = bdl.BeliefNet(
        dict.fromkeys([*links, "lone"], BINARY),
        {child: [parent] for parent, child in itertools.pairwise(links)},
        costs={"lone": np.inf},
        tables=dict.fromkeys([*links, "lone"], (0.3, 0.7)),
    )
    cases = oracles.masked_sample(net, 100, 0.4, 0)
    return net, cases, bdl.fit(net, cases, draws=300, **QUIET)


@pytest.mark.parametrize("target", ["lone", "P(lone=1 | x3=0)"])
def test_nothing_is_bought_for_a_target_that_nothing_informs(chain, target):
    net, cases, idata = chain
    with pytest.warns(bdl.BDLWarning, match="spends only 0 of 200. Nothing for sale .*lone"):
        plan = bdl.plan_probes(idata, 200, target=target)
    assert plan.empty and "lone" in plan.attrs["stopped"]
    with pytest.warns(bdl.BDLWarning, match="Every gain is zero"):
        assert not bdl.rank_probes(idata, target=target)["gain"].any()
    curve = bdl.budget_curve(idata, [0, 200], target=target)[["planned", "random", "round_robin"]]
    np.testing.assert_allclose(curve, curve.iloc[0, 0])
    for policy in ("greedy", "planned"):
        with pytest.warns(bdl.BDLWarning, match="spent only 0 of 9"):
            bdl.run_study(net, lambda *_: "0", 9, policy, cases=cases, target=target, **QUIET)


def test_a_plan_stops_once_the_informative_cells_are_gone():
    net = bdl.BeliefNet({"A": BINARY, "B": BINARY}, {"B": ["A"]}, prior=10)
    cases = pd.DataFrame({"A": ["0"] * 30 + ["1"] * 7, "B": None})
    idata = bdl.fit(net, cases, "exact", draws=100, random_seed=0)
    with pytest.warns(bdl.BDLWarning, match="spends only 7 of 20"):
        plan = bdl.plan_probes(idata, 20, new_cases=False, target="P(B=1 | A=1)")
    assert sorted(plan["case"]) == list(range(30, 37))


@pytest.mark.filterwarnings("ignore:No case has a value")
def test_a_cell_that_informs_only_through_earlier_gaps_is_still_bought():
    net = bdl.BeliefNet({"A": BINARY, "B": BINARY}, {"B": ["A"]}, {"A": 2, "B": [[8, 1], [1, 8]]})
    cases = pd.DataFrame({"A": None, "B": ["0"] * 40 + ["1"] * 20})
    idata = bdl.fit(net, cases, **QUIET)
    # The cases tie P(A) to the table of B, so A alone, in a new case, tells of that table.
    options = {"costs": {"B": np.inf}, "target": "B", "unavailable": [(i, "A") for i in range(60)]}
    assert len(bdl.plan_probes(idata, 5, **options)) == 5
    (cell,) = bdl.rank_probes(idata, **options).itertuples()
    assert cell.gain > 3 * cell.mcse


def test_a_plan_with_sampled_outcomes_does_not_depend_on_its_cache(monkeypatch):
    net = oracles.lopsided_net(4, size=7)
    idata = bdl.fit(net, oracles.masked_sample(net, 30, 0.6, 4), draws=200, **QUIET)
    monkeypatch.setattr(information, "_LISTED_PER_SAMPLE", 0.03)
    roomy = bdl.plan_probes(idata, 60)
    monkeypatch.setattr(information, "CACHE_BYTES", 1)
    assert bdl.plan_probes(idata, 60).equals(roomy)
