import json
import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from matplotlib.patches import FancyArrowPatch

import bdl_pymc as bdl
from bdl_pymc.cli.app import main
from bdl_pymc.plots.structure import plot_structure
from bdl_pymc.structure import score_structure, shd
from bdl_pymc.structure.search import METHODS
from bdl_pymc.structure.sparse_candidate import MAXIMIZERS, MEASURES
from tests import oracles
from tests.structure.brute_force import garden

NET = garden()
CASES = NET.sample(2000, random_seed=1)


def learn(*arguments, cases=CASES, **options):
    return bdl.learn_structure(cases, *arguments, **{"random_seed": 1} | options)


@pytest.mark.parametrize(
    "options",
    [{}, {"score": "mdl"}, {"method": "pc"}, {"score": "bde", "prior_network": NET}]
    + [{"method": "sparse_candidate", "maximizer": name} for name in list(MAXIMIZERS)[1:]],
    ids=str,
)
def test_the_garden_is_recovered(options):
    learned = learn(**options)
    assert shd(NET, learned.network) == 0
    assert learned.network.variables == NET.variables
    scoring = {key: options[key] for key in options.keys() & {"score", "prior_network"}}
    assert learned.score == pytest.approx(score_structure(NET, CASES, **scoring))
    counts = pd.crosstab([CASES.rain, CASES.hose], CASES.wet, normalize="index").to_numpy()
    assert learned.network.tables["wet"].reshape(4, 2) == pytest.approx(counts, abs=2e-3)


@pytest.mark.parametrize("stop", ["score", "candidates"])
@pytest.mark.parametrize("measure", MEASURES)
def test_sparse_candidates_score_never_falls(measure, stop):
    cases = oracles.lopsided_net(1, 12).sample(3000, random_seed=1)
    learned = learn("sparse_candidate", cases=cases, k=2, measure=measure, stop=stop, max_rounds=8)
    history = learned.history
    assert history.index[0] == 1 < len(history)
    assert all(
        history[name].is_monotonic_increasing for name in ("score", "count_tables", "seconds")
    )
    assert history["score"].iloc[0] < history["score"].iloc[-1] == learned.score
    assert learned.score == pytest.approx(score_structure(learned.network, cases))
    assert max(map(len, learned.network.parents.values())) <= 2


@pytest.mark.filterwarnings("ignore:The tests gave too many")
@pytest.mark.parametrize("missing", [0, 0.1])
@pytest.mark.parametrize("method", [name for name in METHODS if name != "naive_bayes"])
def test_constraints_hold(method, missing):
    required, forbidden = {("slip", "wet"), ("sun", "rain")}, {("sun", "heat"), ("wet", "hose")}
    cases = oracles.masked_sample(NET, 400, missing, 1)
    network = learn(
        method, cases=cases, required=required, forbidden=forbidden, max_parents=1
    ).network
    assert required <= set(network.arcs)
    assert not forbidden & set(network.arcs)
    assert max(map(len, network.parents.values())) == 1


def test_naive_bayes():
    arcs = learn("naive_bayes", target="wet", forbidden=[("wet", "sun")]).network.arcs
    assert arcs == tuple(("wet", v) for v in ("rain", "hose", "slip", "heat"))
    gappy = oracles.masked_sample(NET, 300, 0.1, 1)
    useless = learn("naive_bayes", cases=gappy, target="sun", required=[("wet", "slip")])
    assert len(useless.arcs) == 6


def test_a_starting_net_gives_its_arcs_states_and_costs():
    start = NET.replace(costs={"slip": 9}, parents={"sun": ["heat"]}, tables=None, prior=1)
    network = learn("hill_climbing", cases=CASES.astype(str), start=start).network
    assert ("heat", "sun") in network.arcs
    assert ("sun", "heat") in learn("hill_climbing", start=NET.arcs).network.arcs
    assert (network.states["heat"], network.costs["slip"]) == (("low", "mid", "high"), 9)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"required": [("rain", "wet")], "forbidden": [("rain", "wet")]}, "forbidden: rain -> wet"),
        ({"required": [("rain", "wet"), ("wet", "rain")]}, "required arcs form a cycle: .*rain"),
        ({"required": [("rain", "rain")]}, "cycle: rain -> rain"),
        ({"required": [("rain", "wet"), ("sun", "wet")], "max_parents": 1}, "give wet the parents"),
        ({"required": [("rain", "wet"), ("sun", "wet")], "method": "chow_liu"}, "one parent"),
        ({"start": NET, "forbidden": [("wet", "slip")]}, "forbidden wet -> slip"),
        ({"start": NET, "required": [("slip", "rain")]}, "starting and required arcs form a cycle"),
        ({"required": [("rian", "wet")]}, "Did you mean 'rain'"),
        ({"forbidden": ("rain", "wet")}, "pairs"),
        ({"method": "tabu", "k": 3}, "`k` does not apply"),
        ({"method": "oder"}, "Did you mean 'order'"),
        ({"method": "naive_bayes"}, "target"),
        ({"score": "bde"}, "prior_network"),
        ({"strength": 0}, "above zero"),
        ({"k": 63}, "at most 62"),
        ({"cases": CASES[:0]}, "no cases"),
        ({"cases": "cases.csv"}, "DataFrame"),
        ({"cases": CASES.assign(id=range(2000))}, "'id' has 2,000 different values"),
    ],
)
def test_refusals_name_their_cause(options, message):
    with pytest.raises(bdl.BDLError, match=message):
        learn(**options)


@pytest.mark.parametrize("method", [name for name in METHODS if name != "naive_bayes"])
def test_the_smallest_tables(method):
    assert learn(method, cases=CASES[["rain"]]).network.arcs == ()
    with pytest.warns(bdl.BDLWarning, match="fewer than two states: site, unseen"):
        cases = CASES[["sun", "heat"]][:200].assign(
            site="a", unseen=pd.Categorical([None] * 200, ["x", "y"])
        )
        assert len(learn(method, cases=cases).network.arcs) == 1


def test_the_order_of_rows_and_columns_changes_nothing():
    cases = oracles.lopsided_net(2, 10).sample(500, random_seed=1)
    for method in ("order", "hill_climbing", "pc"):
        one, other = (learn(method, cases=c).network for c in (cases, cases.iloc[::-1, ::-1]))
        assert set(one.arcs) == set(other.arcs)


def test_directions_support_and_their_plot():
    learned = learn("tabu", bootstrap=10)
    arcs = learned.arcs.set_index("direction")
    assert {*arcs.loc["undecided", ["parent", "child"]]} == {"sun", "heat"}
    assert list(arcs.loc["data", "child"]) == ["wet", "wet", "slip"]
    assert (arcs["support"] == 1).all()
    assert (arcs["mcse"] > 0).all()
    assert (learned.support.query("not learned")["support"] < 0.8).all()
    assert "undecided" not in set(learn(forbidden=[("heat", "sun")]).arcs["direction"])
    ax = plot_structure(learned, Figure().add_subplot())
    styles = [patch.get_linestyle() for patch in ax.patches if isinstance(patch, FancyArrowPatch)]
    assert sorted(styles) == ["dashed", "solid", "solid", "solid"]


@pytest.mark.parametrize("missing", [0, 0.1])
@pytest.mark.parametrize("method", METHODS)
def test_the_net_remembers_the_arcs_that_nothing_decides(method, missing):
    cases = oracles.masked_sample(NET, 1000, missing, 1)[["rain", "wet", "slip"]]
    options = {"target": "wet"} if method == "naive_bayes" else {}
    chain = learn(method, cases=cases, **options).network
    assert chain.undecided == chain.arcs and len(chain.arcs) == 2
    half = learn(method, cases=cases, required=[("wet", "slip")], **options).network
    assert [set(arc) for arc in half.undecided] == [{"rain", "wet"}]
    if not options:  # with rain -> wet, slip -> wet would make a collider
        assert not learn(method, cases=cases, forbidden=[("wet", "rain")]).network.undecided


def test_the_net_goes_straight_into_a_fit_and_a_plan():
    cases = oracles.masked_sample(NET, 200, 0.2, 1)
    idata = bdl.fit(
        learn(cases=cases).network, cases, draws=500, cores=1, random_seed=1, progressbar=False
    )
    assert bdl.plan_probes(idata, 5)["cost"].sum() == 5


def test_alarm(shared):
    net = bdl.read_network(shared / "networks" / "alarm.bif")
    assert shd(net, learn(cases=net.sample(10_000, random_seed=9)).network) <= 10


@pytest.mark.filterwarnings("ignore::bdl_pymc.BDLWarning")
@pytest.mark.parametrize("suffix", ["toml", "bif", "xmlbif", "net", "xdsl", "dag"])
def test_the_command_writes_any_format(suffix, tmp_path, capsys):
    table, output = tmp_path / "cases.csv", tmp_path / f"net.{suffix}"
    CASES.to_csv(table, index=False)
    assert (
        main(["learn", str(table), "-o", str(output), "--required", "heat -> sun", "--json"]) == 0
    )
    written = bdl.read_network(output, table if suffix == "dag" else None)
    printed = {(arc["parent"], arc["child"]) for arc in json.loads(capsys.readouterr().out)["arcs"]}
    assert ("heat", "sun") in printed
    assert printed == set(written.arcs)
    assert shd(NET, written) == 0


def test_the_command_refuses_before_it_reads(tmp_path, capsys):
    assert main(["learn", "absent.csv", "-o", str(tmp_path / "net.txt")]) == 1
    assert main(["learn", "absent.csv", "--forbidden", "rain"]) == 1
    first, second = capsys.readouterr().err.splitlines()
    assert ".bif" in first
    assert "--forbidden" in second


@pytest.mark.slow
def test_one_seed_gives_one_result_whatever_the_hash_seed(tmp_path):
    table, results = tmp_path / "cases.csv", []
    oracles.masked_sample(oracles.lopsided_net(4, 7), 150, 0.05, 1).to_csv(table, index=False)
    flags = "--random-seed 3 --json --method sparse_candidate --maximizer cluster_tree -k 3"
    for hash_seed in "12":
        command = [sys.executable, "-m", "bdl_pymc", "learn", table, *flags.split()]
        environment = os.environ | {"PYTHONHASHSEED": hash_seed}
        printed = json.loads(subprocess.check_output(command, env=environment))
        results.append((printed["arcs"], printed["score"]))
    assert results[0] == results[1]
    assert np.isfinite(results[0][1])
    assert results[0][0]
