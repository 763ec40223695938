"""A study remembers how its cells were drawn, and tells the laboratory nothing of it."""

import shutil
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import bdl_pymc as bdl
from bdl_pymc.cli.app import main
from bdl_pymc.data.design import Round, Status
from bdl_pymc.estimation.answers import Answers
from bdl_pymc.two_phase.inclusion import History

FIT = {"draws": 300, "chains": 2, "random_seed": 1, "progressbar": False}
INTERACTION = "linear(out ~ x*z)[x:z]"


def assert_near(idata, question, truth):
    found = bdl.query_summary(idata, question).iloc[0]
    assert abs(found["mean"] - truth) < 4 * found["sd"], found


def filled(path, truth):
    work = pd.read_csv(path, dtype=str)
    return work.assign(result=[truth.at[case, name] for case, name in work.to_numpy()[:, :2]])


@pytest.fixture(scope="module")
def whole():
    rng, size = np.random.default_rng(0), 3000
    x, z = 1 * (rng.random(size) < 0.3), rng.normal(size=size).round(2)
    table = pd.DataFrame({"z": z, "out": (x * z + rng.normal(size=size)).round(2), "x": x})
    return table.rename(index=lambda row: f"P{row:04}").rename_axis("id")


@pytest.fixture(scope="module")
def pilot(whole):
    is_tested = np.random.default_rng(1).random(len(whole)) < 0.05
    return whole.assign(x=whole["x"].astype("Int64").where(is_tested))


@pytest.fixture(scope="module")
def net(pilot):
    return bdl.net_for("P(x=1)", pilot, costs={"x": 1}, new_cases=False, explore=0.1)


@pytest.fixture(scope="module")
def plan(net, pilot):
    return bdl.plan_probes(bdl.fit(net, pilot, **FIT), 450, target=INTERACTION)


def test_a_plan_for_another_target_leaves_the_answer_right(net, pilot, plan, whole):
    table = bdl.record(pilot, plan.assign(result=whole["x"][plan["case"]].to_numpy()))
    idata = bdl.fit(net, table.sample(frac=1, random_state=0), **FIT)
    assert_near(idata, INTERACTION, 1)

    # The pilot was at random, and the rest is on record.
    propensities = idata["propensities"]["propensity"].sel(phase="x").to_series()[plan["case"]]
    rate = pilot["x"].notna().mean()
    expected = rate + (1 - rate) * plan["probability"].to_numpy()
    assert np.abs(propensities - expected).mean() < 4 * np.sqrt(rate / len(pilot))


def test_a_tested_case_has_the_probability_of_an_open_case_like_it(net, pilot):
    twins = pilot.dropna().head(40)
    table = pd.concat([pilot, twins.assign(x=None).rename(index=lambda case: f"twin {case}")])
    plan = bdl.plan_probes(bdl.fit(net, table, **FIT), 450, target=INTERACTION)
    recorded = bdl.record(table, plan.assign(result="1"))
    inclusion = recorded["bdl_design"].str.split().str[2].astype(float)
    tested, still_open = inclusion[twins.index], inclusion["twin " + twins.index]
    assert np.corrcoef(tested, still_open)[0, 1] > 0.98
    assert tested.mean() == pytest.approx(still_open.mean(), rel=0.1)


def test_a_worklist_tells_nothing_of_the_other_cells(plan, whole, tmp_path):
    in_telling_order = plan.sort_values("probability")
    bdl.write_worklist(in_telling_order, tmp_path / "work.csv")
    work = pd.read_csv(tmp_path / "work.csv")
    assert work.drop(columns="case").nunique(dropna=False).eq(1).all()
    probabilities = plan.set_index("case")["probability"][work["case"]]
    assert abs(np.corrcoef(work.index, probabilities)[0, 1]) < 4 / np.sqrt(len(work))


@pytest.mark.slow
def test_the_record_survives_moves_sorting_and_a_half_finished_list(
    pilot, whole, tmp_path, monkeypatch, capsys
):
    (first := tmp_path / "study").mkdir()
    monkeypatch.chdir(first)
    pilot.to_csv("cases.csv")
    fit = "fit study.toml cases.csv -o study.nc --draws 300 --chains 2 --random-seed 1"
    assert (
        main(["init", "cases.csv", "--question", "P(x=1)", "--no-new-cases", "-o", "study.toml"])
        == 0
    )
    assert main(fit.split()) == 0
    monkeypatch.chdir(shutil.move(first, tmp_path / "moved"))
    (lab := tmp_path / "lab").mkdir()
    options = ["--budget", "600", "--target", INTERACTION, "-o", str(lab / "work.csv")]
    assert main(["next", "study.nc", *options]) == 0
    assert [path.name for path in lab.iterdir()] == ["work.csv"]

    # The laboratory has done only the cases with a high z, and the table has been sorted.
    work = filled(lab / "work.csv", whole)
    is_done = np.random.default_rng(0).random(600) < expit(2 * whole["z"][work["case"]].to_numpy())
    work.assign(result=work["result"].astype(str).where(is_done)).to_csv(lab / "a.csv", index=False)
    pd.read_csv("cases.csv", dtype=str).sort_values("out").to_csv("cases.csv", index=False)
    for _ in range(2):
        assert main(["record", "cases.csv", str(lab / "a.csv"), "-o", "cases.csv"]) == 0
    assert not pd.read_csv("cases.csv")["bdl_design"].str.contains(";").any()
    assert main(fit.split()) == 0
    assert "the record of 1 planned round" in capsys.readouterr().out

    idata = bdl.read_trace("study.nc")
    assert_near(idata, INTERACTION, 1)
    weights = idata["study"]["cases"][:, 0].to_numpy() >= 0
    weights = weights / idata["propensities"]["propensity"][0].to_numpy()
    assert abs(weights.sum() - len(whole)) < 4 * np.sqrt(weights @ weights)
    assert main(["report", "study.nc", "-o", "report.html"]) == 0
    page = Path("report.html").read_text()
    assert page.count("Round 1 drew 600 of") == 2
    assert f"{(~is_done).sum()} of them have no result" in page


def test_a_lost_design_is_said_and_can_be_restored(net, pilot, plan, whole, tmp_path):
    (tmp_path / "out").mkdir()
    bdl.write_worklist(plan, tmp_path / "out" / "work.csv")
    filled(tmp_path / "out" / "work.csv", whole).to_csv(work := tmp_path / "work.csv", index=False)
    pilot.to_csv(cases := tmp_path / "cases.csv")
    with pytest.warns(bdl.BDLWarning, match="lost.*fitted"):
        assert "bdl_design" not in bdl.record(cases, work, cases, net=net)
    (design,) = (tmp_path / "out").glob("design-*.json")
    (tmp_path / design.name).write_text(design.read_text().replace("P0001", "P0002"))
    with pytest.raises(bdl.BDLError, match="damaged"):
        bdl.record(cases, work, cases, net=net)
    shutil.copy(design, tmp_path)
    with pytest.warns(bdl.BDLWarning, match="record that list again"):
        bdl.read_cases(cases, net)
    assert "bdl_design" in bdl.record(cases, work, cases, net=net)
    with warnings.catch_warnings(action="error", category=bdl.BDLWarning):
        bdl.read_cases(cases, net)


def test_inclusion_probabilities_are_the_frequencies_of_a_simulated_study():
    """A pilot, a plan with lost samples and nonresponse, more tests, a new intake, and a plan."""
    rng, size = np.random.default_rng(0), 400_000
    group, is_late = rng.integers(2, size=size), rng.random(size) < 0.25

    def happens(*by_group):
        return rng.random(size) < np.array(by_group)[group]

    def planned(number, by_group, has_result, is_present, is_available):
        status = np.where(happens(*by_group), Status.DRAWN, Status.OPEN)
        status = np.where(is_available, status, Status.UNAVAILABLE)
        status = np.where(has_result, Status.HAD, status) * is_present
        return Round(number, "", "x", np.array(by_group)[group] * is_present, status)

    has_result = happens(0.05, 0.2) & ~is_late
    first = planned(1, (0.3, 0.1), has_result, ~is_late, happens(0.9, 0.5))
    has_result |= (first.status == Status.DRAWN) & happens(0.5, 0.8)
    has_result |= np.where(is_late, happens(0.6, 0.3), happens(0.1, 0.02))
    second = planned(2, (0.2, 0.4), has_result, True, True)
    has_result |= second.status == Status.DRAWN

    def by_group(event, among):
        return np.array([event[among & (group == each)].mean() for each in (0, 1)])[group]

    inclusion = History([first, second], has_result, np.ones(size, bool)).inclusion(by_group)
    for each in (0, 1):
        rate = has_result[group == each].mean()
        assert np.abs(inclusion[group == each] - rate).max() < 5 * np.sqrt(rate / (size / 8))


@pytest.fixture(scope="module")
def by_hand():
    """Cases were chosen by a score that is not in the table, so no fit could find the design."""
    rng, size = np.random.default_rng(0), 4000
    ill = rng.random(size) < 0.2
    p = np.where(rng.random(size) < np.where(ill, 0.8, 0.1), 0.8, 0.1)
    is_chosen = rng.random(size) < p
    columns = {"age": rng.normal(size=size).round(1), "pcr": np.where(is_chosen, ill, np.nan)}
    return pd.DataFrame(columns | {"p": p})


def given(table):
    net = bdl.net_for("P(pcr=1)", table, costs={"pcr": 4}, probability_column={"pcr": "p"})
    assert net.covariates == ("age",)
    return bdl.fit(net, bdl.read_cases(table, net), **FIT)


def test_a_users_own_probabilities_serve_for_all_or_for_the_tested_alone(by_hand):
    assert_near(given(by_hand), "P(pcr=1)", 0.2)
    of_chosen = by_hand.assign(p=by_hand["p"].where(by_hand["pcr"].notna()))
    assert_near(given(of_chosen), "P(pcr=1)", 0.2)
    half_done = of_chosen.assign(pcr=of_chosen["pcr"].where(of_chosen.index % 2 == 0))
    assert_near(given(half_done), "P(pcr=1)", 0.2)


def test_probabilities_that_cannot_be_right_are_refused(by_hand):
    with pytest.raises(bdl.BDLError, match="one over each"):
        given(by_hand.assign(p=1 / by_hand["p"]))
    with pytest.raises(bdl.BDLError, match="but is empty"):
        given(by_hand.assign(p=by_hand["p"].where(by_hand.index > 50)))
    with pytest.raises(bdl.BDLError, match="add up to"):
        bdl.query(given(by_hand.assign(p=by_hand["p"] / 2)), "P(pcr=1)")


@pytest.mark.parametrize("of_untested", [None, np.nan, 1.0])
def test_phase_two_weights_are_not_taken_for_a_surveys(by_hand, of_untested):
    weights = 1 / by_hand["p"]
    if of_untested is not None:
        weights = weights.where(by_hand["pcr"].notna(), of_untested)
    table, net = by_hand[["pcr"]].assign(w=weights), bdl.BeliefNet({"pcr": [0, 1]})
    with pytest.raises(bdl.BDLError, match="probability_column"):
        bdl.read_cases(table, net, weight_column="w")


@pytest.mark.parametrize("kind", ["rescaled", "nonresponse", "probabilities"])
def test_nor_are_other_forms_of_them(by_hand, kind):
    weights = {"rescaled": 0.2 / by_hand["p"], "probabilities": by_hand["p"]}
    table = by_hand[["pcr"]].assign(w=weights.get(kind, 1 / by_hand["p"]))
    if kind == "nonresponse":
        table.loc[::3, "pcr"] = np.nan
    with pytest.raises(bdl.BDLError, match="probability_column"):
        bdl.net_for("P(pcr=1)", table, weight_column="w")
    net = bdl.net_for("P(pcr=1)", table, weight_column="w", keep=["w"])
    cases = bdl.read_cases(table, net)
    assert "bdl_weight" in cases and net.covariates == ("w",)
    if kind == "rescaled":
        # As a survey's, they give the weighted share: 0.2 * 3 / (0.2 * 3 + 0.8 * 9.125).
        assert_near(bdl.fit(net, cases, **FIT), "P(pcr=1)", 0.0759)


@pytest.mark.parametrize("of_untested", [None, 0])
def test_two_assays_may_share_one_sample(by_hand, of_untested):
    table = by_hand[["pcr", "p"]].assign(other=1 - by_hand["pcr"])
    table.loc[::50, "other"] = np.nan
    if of_untested is not None:
        table["p"] = table["p"].where(table["pcr"].notna(), of_untested)
    columns = {"pcr": "p", "other": "p"}
    net = bdl.net_for("P(other=0)", table, costs={"pcr": 1, "other": 1}, probability_column=columns)
    assert_near(bdl.fit(net, table, **FIT), "P(pcr=1, other=0)", 0.2)


def test_two_lists_that_were_out_together_combine_as_independent_draws():
    rng, size = np.random.default_rng(0), 2000
    is_drawn = rng.random((2, size)) < 0.7
    rounds = [
        Round(number, "", "x", np.full(size, 0.7), np.where(drawn, Status.DRAWN, Status.OPEN))
        for number, drawn in enumerate(is_drawn, 1)
    ]
    history = History(rounds, is_drawn.any(axis=0), np.ones(size, bool))
    inclusion = history.inclusion(lambda event, among: np.full(size, event[among].mean()))
    assert inclusion == pytest.approx(1 - 0.3**2)


@pytest.mark.slow
def test_the_record_still_serves_when_a_second_variable_is_bought(pilot, whole):
    rng = np.random.default_rng(2)
    whole = whole.assign(w=rng.integers(2, size=len(whole)))
    pilot = pilot.assign(w=whole["w"].astype("Int64").where(rng.random(len(whole)) < 0.9))
    net = bdl.net_for("P(x=1 | w=1)", pilot, costs={"x": 1, "w": 0.1}, new_cases=False)
    question = "linear(out ~ x*z + w)[x:z]"
    plan = bdl.plan_probes(bdl.fit(net, pilot, **FIT), 450, target=question)
    assert set(plan["variable"]) == {"x", "w"}
    results = [whole.at[case, name] for case, name in plan[["case", "variable"]].to_numpy()]
    assert_near(bdl.fit(net, bdl.record(pilot, plan.assign(result=results)), **FIT), question, 1)


def test_a_record_that_no_longer_fits_its_table_is_refused(net, pilot, plan, whole):
    table = bdl.record(pilot, plan.assign(result=whole["x"][plan["case"]].to_numpy()))
    with pytest.raises(bdl.BDLError, match="untested cases have been deleted"):
        bdl.fit(net, table.dropna(subset="x"), **FIT)
    assert_near(bdl.fit(net, table[table["z"] > 0], **FIT), "P(x=1)", 0.3)
    renamed = table.rename(columns={"x": "marker"})
    with pytest.raises(bdl.BDLError, match="replace 'x' by 'marker'"):
        bdl.net_for("P(marker=1)", renamed)
    renamed["bdl_design"] = renamed["bdl_design"].str.replace("x", "marker")
    idata = bdl.fit(bdl.net_for("P(marker=1)", renamed), renamed, **FIT)
    assert_near(idata, INTERACTION.replace("x", "marker"), 1)


def test_survey_weights_that_happen_to_add_up_are_let_through():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"pcr": np.where(rng.random(2000) < 0.2, 1, np.nan)})
    table["w"] = rng.uniform(2, 8, 2000)
    assert "bdl_weight" in bdl.read_cases(table, bdl.BeliefNet({"pcr": [0, 1]}), weight_column="w")


@pytest.mark.slow
@pytest.mark.parametrize("names", ["AB", "BA"])
def test_a_second_test_that_follows_the_first_is_put_second(names):
    """The second is seen more often, so the counts alone would put it first."""
    rng, size = np.random.default_rng(0), 4000
    first, has_first = rng.random(size) < 0.3, rng.random(size) < 0.2
    second = rng.random(size) < np.where(first, 0.8, 0.05)
    has_second = (has_first & first) | (rng.random(size) < 0.2)
    cells = np.where(has_first, first, np.nan), np.where(has_second, second, np.nan)
    table = pd.DataFrame(dict(zip(names, cells, strict=True)) | {"age": rng.normal(size=size)})
    question = f"P({names[1]}=1)"
    idata = bdl.fit(bdl.net_for(question, table, costs={"A": 5, "B": 5}), table, **FIT)
    assert Answers.of(idata).case_estimator.cohort.order == list(names)
    assert_near(idata, question, 0.275)
    assert_near(idata, f"P({names[0]}=1)", 0.3)


def test_no_floor_makes_an_interval_narrower_than_the_tested_cases_support():
    rng, is_positive = np.random.default_rng(0), np.arange(6000) % 2 == 0
    level = rng.normal(np.where(is_positive, 60, 50), 10).round(1)
    is_tested = is_positive | (np.arange(6000) < 80)
    table = pd.DataFrame({"screen": 1 * is_positive, "level": np.where(is_tested, level, np.nan)})
    idata = bdl.fit(bdl.net_for("mean(level | screen=0)", table), table, **FIT)
    error = level[is_tested & ~is_positive].std(ddof=1) / np.sqrt(40)
    # An sd from 600 draws has a relative error of 3%.
    assert bdl.query(idata, "mean(level | screen=0)").std() > (1 - 4 * 0.03) * error
