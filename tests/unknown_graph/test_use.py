"""An unknown graph wherever a user would try it."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bdl_pymc as bdl
from bdl_pymc.cli.app import main

QUIET = {"random_seed": 1, "progressbar": False}
STATES = dict.fromkeys("ABC", ("no", "yes"))
NET = bdl.BeliefNet(STATES, bdl.UnknownGraph())
TRUE = bdl.BeliefNet(
    STATES, {"B": ["A"]}, tables={"A": [0.5, 0.5], "B": [[0.9, 0.1], [0.2, 0.8]], "C": [0.7, 0.3]}
)
FULL = TRUE.sample(600, 1)
CASES = FULL[:300].mask(np.random.default_rng(1).random((300, 3)) < 0.2)
FORMATS = Path(__file__).parents[1] / "formats"


@pytest.fixture(scope="module")
def idata():
    return bdl.fit(NET, CASES, draws=500, **QUIET)


def test_an_undecided_direction_gives_an_effect_two_humps(idata):
    effect = bdl.query(idata, "P(B=yes | do(A=yes)) - P(B=yes | do(A=no))")
    is_forward = idata["posterior"]["arc"].sel(parent="A", child="B").to_numpy() == 1
    assert 0.35 < is_forward.mean() < 0.65
    assert np.median(effect.to_numpy()[is_forward]) == pytest.approx(0.7, abs=0.1)
    assert np.median(effect.to_numpy()[~is_forward]) == pytest.approx(0, abs=1e-12)
    assert "no hidden common cause" in effect.attrs["caveats"]


def test_a_prediction_is_the_query_with_the_case_as_its_condition(idata):
    new = pd.DataFrame({"A": ["yes", None, "yes"], "C": ["no", "no", "no"]})
    found = bdl.predict(idata, new, "B").query("state == 'yes'")
    asked = bdl.query_summary(idata, ["P(B=yes | A=yes, C=no)", "P(B=yes | C=no)"]).iloc[[0, 1, 0]]
    assert found[["probability", "lower"]].to_numpy() == pytest.approx(
        asked[["mean", "lower"]].to_numpy()
    )


def test_imputations_keep_the_cells_and_the_dependence(idata):
    tables = pd.concat(bdl.impute(idata, 20, random_seed=1))
    seen = pd.concat([CASES] * 20)
    assert tables.notna().all(axis=None) and (tables.eq(seen) | seen.isna()).all(axis=None)
    filled = tables["B"][(seen["B"].isna() & (seen["A"] == "no")).to_numpy()]
    assert (filled == "no").mean() == pytest.approx(0.9, abs=0.08)


def test_an_unlikely_arc_keeps_its_probability_as_its_answer():
    net = NET.replace(parents=bdl.UnknownGraph(strength=0.01))
    idata = bdl.fit(net, FULL, draws=2000, **QUIET)
    probability = bdl.arcs(idata).set_index(["parent", "child"]).at[("A", "C"), "probability"]
    assert 0 < probability < 0.025  # so that the 95% interval of its draws is just 0
    found = bdl.query_summary(idata, "arc(A -> C)").iloc[0]
    assert (found["mean"], found["lower"], found["upper"]) == (probability, 0, 1)


@pytest.mark.parametrize(
    "name", ["blood pressure", "x-ray", "a, b", "a->b", "weight (kg)", "chain"]
)
def test_awkward_names_can_be_the_ends_of_arcs(name):
    net = bdl.BeliefNet({name: [0, 1], "parent": [0, 1]}, bdl.UnknownGraph([(name, "parent")]))
    idata = bdl.fit(net, draws=30, tune=0, **QUIET)
    found = bdl.query_summary(idata, [f'arc("{name}" -> parent)', f"arc(parent->{name})"])
    assert found["mean"].tolist() == [1, 0]
    assert bdl.query_summary(idata, list(found.index))["mean"].tolist() == [1, 0]


@pytest.mark.parametrize("target", [None, "joined(A, B)"])
@pytest.mark.parametrize("lacks_both", [False, True])
def test_a_plan_buys_together_what_was_never_seen_together(target, lacks_both):
    cases = FULL[:200].copy()
    cases.loc[:99, "A"] = cases.loc[100:, "B"] = None
    lost = cases.isna().stack()
    unavailable = list(lost.index[lost]) if lacks_both else None
    idata = bdl.fit(NET, cases, draws=500, **QUIET)
    plan = bdl.plan_probes(idata, 60, target=target, unavailable=unavailable, **QUIET)
    cells = pd.crosstab(plan["case"], plan["variable"]).reindex(columns=["A", "B"], fill_value=0)
    shown = cases.notna().reindex(cells.index, fill_value=False)[["A", "B"]]
    assert ((cells > 0) | shown).all(axis=1).mean() > 0.9
    assert plan["predicted_kl"].iloc[-1] < 0.97 * bdl.expected_kl(idata, target=target).mean


def test_no_purchase_is_promised_to_decide_a_direction_that_none_can():
    idata = bdl.fit(bdl.BeliefNet(TRUE.states, bdl.UnknownGraph(max_parents=1)), FULL, **QUIET)
    plan = bdl.plan_probes(idata, 600, target="arc(A -> B)", **QUIET)
    assert plan["predicted_kl"].iloc[-1] == pytest.approx(0.25, abs=0.02)


@pytest.mark.slow
@pytest.mark.parametrize("target", [None, "P(B=yes | A=yes)", "joined(A, C)"])
def test_the_forecast_agrees_with_simulated_studies(idata, target):
    forecast = bdl.budget_curve(idata, [400], target=target, **QUIET).iloc[0]
    options = {"checkpoints": [400], "match_up_to": 1, "draws": 400, "cores": 1, **QUIET}
    race = bdl.simulate(NET, "round_robin", 400, 16, cases=CASES, target=target, **options)
    losses = race["expected_kl"].to_numpy().ravel()
    error = np.hypot(forecast["round_robin_mcse"], losses.std(ddof=1) / 4)
    # A linear forecast is an approximation, which may miss by a fifth.
    assert forecast["round_robin"] == pytest.approx(
        losses.mean(), abs=4 * error + 0.2 * losses.mean()
    )


def test_the_strength_can_be_a_target_and_an_arc_has_no_width(idata):
    assert bdl.rank_probes(idata, target="strength").attrs["loss"] == "variance"
    with pytest.raises(bdl.BDLError, match="no interval"):
        bdl.budget_curve(idata, [10], queries="joined(A, B)")


def test_a_plan_from_no_cases_says_that_its_forecast_is_rough():
    with pytest.warns(bdl.BDLWarning, match="Refit after"):
        plan = bdl.plan_probes(bdl.fit(NET, draws=200, **QUIET), 60, **QUIET)
    assert "far too little" in " ".join(plan.attrs["caveats"])


@pytest.mark.parametrize(
    ("policy", "budget", "cases"), [("planned", 150, None), ("greedy", 12, CASES[:60])]
)
def test_a_study_finds_the_arc(policy, budget, cases):
    def probe(case, variable):
        is_new = isinstance(case, str)
        return FULL.at[300 + int(case.removeprefix("new-")) if is_new else case, variable]

    result = bdl.run_study(NET, probe, budget, policy, cases=cases, draws=400, **QUIET)
    assert result.spent == budget
    assert bdl.query(result.trace, "joined(A, B)").mean() > 0.9


def test_a_race_measures_the_real_divergence_from_a_true_net():
    shuffled = bdl.BeliefNet(dict.fromkeys("CBA", STATES["A"]), bdl.UnknownGraph())
    options = {"checkpoints": [0], "match_up_to": 1, "draws": 1000, "cores": 1, "truth": TRUE}
    race = bdl.simulate(shuffled, "round_robin", 900, 2, **options, **QUIET)["true_kl"]
    joint = np.einsum("a,ab,c->abc", *TRUE.tables.values())
    assert race.sel(spent=0).mean() == pytest.approx((joint * np.log(8 * joint)).sum(), abs=0.06)
    assert race.sel(spent=900).max() < 0.04


def test_chains_that_disagree_about_a_pair_are_named(idata):
    stuck = idata.copy(deep=True)
    is_forward = stuck["posterior"]["arc"].sel(parent="A", child="B").to_numpy().ravel()
    order = np.argsort(is_forward, kind="stable")
    for path in ("posterior/arc", "tables/theta", "tables/mean"):
        values = stuck[path].to_numpy()
        values[...] = np.concatenate(values)[order].reshape(values.shape)
    arcs = bdl.arcs(stuck).set_index(["parent", "child"])
    assert arcs.at[("A", "B"), "r_hat"] > 2 and arcs.at[("A", "B"), "mcse"] > 0.2
    with pytest.warns(bdl.BDLWarning, match="disagree about the arc between [AB] and [AB]"):
        bdl.query(stuck, "P(B=yes)")


def test_a_seed_gives_one_result_on_any_number_of_cores():
    one, two = (bdl.fit(NET, CASES, draws=40, tune=20, cores=n, **QUIET) for n in (1, 2))
    assert one["tables"].equals(two["tables"])


def test_nets_and_traces_survive_their_files(idata, tmp_path):
    graph = bdl.UnknownGraph([["A", "B"]], [["C", "A"]], max_parents=2, strength=2.5)
    net = bdl.BeliefNet(STATES, graph, costs={"C": 9}, study={"question": "joined(B, C)"})
    bdl.write_network(net, tmp_path / "net.toml")
    assert bdl.read_network(tmp_path / "net.toml") == net == pickle.loads(pickle.dumps(net))
    assert bdl.read_network(FORMATS / "unknown_graph_v4.toml") == net
    bdl.write_trace(idata, tmp_path / "trace.nc")
    assert (
        bdl.expected_kl(bdl.read_trace(tmp_path / "trace.nc")).mean == bdl.expected_kl(idata).mean
    )


def test_a_stored_trace_keeps_its_answers():
    idata = bdl.read_trace(FORMATS / "trace-4-unknown-graph.nc")
    asked = bdl.query(idata, "P(B=yes | do(A=yes), C=no)")  # stored with the trace
    assert bdl.query(idata, "P(B=yes | C=no, do(A=yes)) * 1").to_numpy() == pytest.approx(
        asked.to_numpy()
    )


def test_a_sliced_trace_keeps_each_graph_with_its_tables(idata):
    part = {"chain": [3, 1], "draw": slice(100, 200)}
    expected = bdl.query(idata, "P(B=yes | do(A=no))").sel(part).to_numpy()
    assert bdl.query(idata.sel(part), "P(B=yes | do(A=no))").to_numpy() == pytest.approx(expected)
    damaged = idata.copy(deep=True)
    damaged["posterior"]["arc"][...] = 0
    with pytest.raises(bdl.BDLError, match="damaged"):
        bdl.arcs(damaged)


@pytest.mark.parametrize(
    "attempt",
    [
        lambda idata: bdl.build_model(NET, CASES),
        lambda idata: bdl.fit(NET, CASES, "nuts"),
        lambda idata: bdl.fit(NET, CASES.assign(w=np.arange(300) % 3 + 1), weight_column="w"),
        lambda idata: bdl.cpt(idata, "A"),
        lambda idata: bdl.summary(idata),
        lambda idata: bdl.posterior_mean(idata),
        lambda idata: bdl.design_protocol(idata, 100),
        lambda idata: bdl.budget_needed(idata, expected_kl=0.01),
        lambda idata: bdl.query(idata, "logistic(B=yes ~ A)"),
        lambda idata: bdl.rank_findings(idata, "A"),
        lambda idata: NET.sample(3),
        lambda idata: bdl.checks.add_log_prior(idata),
        lambda idata: bdl.checks.pairwise_fit(idata),
        lambda idata: bdl.checks.add_log_likelihood(idata),
        lambda idata: bdl.checks.missing_sensitivity(idata, "P(B=yes)", {"B": "yes"}),
        lambda idata: bdl.write_network(NET, "net.bif"),
    ],
)
def test_what_needs_one_graph_is_refused_with_the_way_on(idata, attempt):
    with pytest.raises(bdl.BDLError, match="Fit a chosen graph"):
        attempt(idata)


@pytest.mark.parametrize(
    ("graph", "more", "message"),
    [
        (bdl.UnknownGraph([("A", "B"), ("B", "A")]), {}, "cycle"),
        (bdl.UnknownGraph([("A", "B")], [("A", "B")]), {}, "Both required and forbidden"),
        (bdl.UnknownGraph([("A", "X")]), {}, "'X'"),
        (bdl.UnknownGraph([("A", "B")], max_parents=0), {}, "max_parents is 0"),
        (bdl.UnknownGraph(strength=0), {}, "strength must lie"),
        (bdl.UnknownGraph(), {"prior": 1}, "belongs to one graph"),
        (bdl.UnknownGraph(), {"study": {"cluster_column": "site"}}, "cluster_column"),
        (
            bdl.UnknownGraph(),
            {"states": {f"v{n}": range(20) for n in range(4)}},
            "Lower max_parents",
        ),
        (bdl.UnknownGraph(), {"states": {f"v{n}": [0, 1] for n in range(64)}}, "63 variables"),
    ],
)
def test_a_prior_that_cannot_be_is_refused_by_name(graph, more, message):
    with pytest.raises(bdl.BDLError, match=message):
        bdl.BeliefNet(**{"states": STATES, "parents": graph} | more)


def test_a_round_of_commands(tmp_path, monkeypatch, capsys):
    def run(*arguments):
        assert main(list(arguments)) == 0
        return capsys.readouterr().out

    monkeypatch.chdir(tmp_path)
    CASES.rename_axis("id").to_csv("cases.csv")
    fit = ["fit", "cases.csv", "--unknown-graph", "--forbidden", "B -> A", "--draws", "300"]
    questions = ["--question", "arc(A -> B)", "--question", "P(B=yes | A=yes)"]
    assert "an arc from A to B is about 1.00" in run(*fit, *questions, "-o", "t.nc")
    first = json.loads(run("arcs", "t.nc", "--json", "--plot", "arcs.png"))["arcs"][0]
    assert (first["parent"], first["child"], first["probability"]) == ("A", "B", 1)
    run("report", "t.nc", "-o", "report.html")
    page = Path("report.html").read_text()
    assert "We forbade B \u2192 A." in page and "The likeliest arcs" in page

    run("next", "t.nc", "--budget", "20", "-o", "list.csv")
    pd.read_csv("list.csv", dtype=str).assign(result="yes").to_csv("list.csv", index=False)
    run("record", "cases.csv", "list.csv", "-o", "more.csv")
    assert pd.read_csv("more.csv")[["A", "B", "C"]].count().sum() == CASES.count().sum() + 20
