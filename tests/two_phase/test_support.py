"""With few cases behind it an answer widens, with none it is refused, and a plan buys there."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import stats

import bdl_pymc as bdl
from bdl_pymc.cli.app import main

FIT = {"draws": 2000, "tune": 20, "chains": 2, "random_seed": 1, "progressbar": False}
pytestmark = pytest.mark.filterwarnings("ignore:The chains have not mixed")


def fitted(question, table, **options):
    return bdl.fit(bdl.net_for(question, table, **options), table, **FIT | {"draws": 200})


def width(idata, question):
    row = bdl.query_summary(idata, question).iloc[0]
    return row["upper"] - row["lower"]


@pytest.fixture(scope="module")
def groups():
    rng = np.random.default_rng(0)
    site = np.repeat(["big", "five", "one", "tied"], [280, 5, 1, 14])
    level = np.where(site == "tied", 100, rng.normal(120, 15, 300).round(1))
    rating = np.repeat([1, 2, 3, 4, 5], [30, 50, 73, 90, 57])
    cost = np.where(np.arange(300) < 169, 0, 400 + np.arange(300))
    return pd.DataFrame({"site": site, "level": level, "rating": rating, "cost": cost})


@pytest.fixture(scope="module")
def complete(groups):
    return bdl.fit(bdl.net_for("P(site=big)", groups, literal={"cost": [0]}), groups, **FIT)


def test_a_small_group_gets_students_interval(complete, groups):
    values = groups.loc[groups["site"] == "five", "level"]
    # The width's MCSE is 3%, and the bootstrap of five cases is a little skewed.
    expected = 2 * stats.t.ppf(0.975, 4) * values.sem()
    assert width(complete, "mean(level | site=five)") == pytest.approx(expected, rel=0.15)


def test_cases_that_show_no_spread_borrow_the_columns(complete, groups):
    spread = groups["level"].std()
    assert width(complete, "mean(level | site=one)") > 2 * 1.96 * spread
    assert 2 * 1.96 * spread / 14 < width(complete, "mean(level | site=tied)") < spread


def test_a_rare_level_gets_the_interval_of_bell_and_mccaffrey(complete, groups):
    robust = smf.ols("level ~ site", groups).fit(cov_type="HC2").bse["site[T.five]"]
    expected = 2 * stats.t.ppf(0.975, 4.1) * robust
    assert width(complete, "linear(level ~ site)[site=five]") == pytest.approx(expected, rel=0.15)
    classical = smf.ols("level ~ site", groups).fit().bse["site[T.one]"]
    assert width(complete, "linear(level ~ site)[site=one]") > 2 * 1.96 * classical


def test_a_tied_median_has_the_interval_of_the_order_statistics(complete, groups):
    for column in ("rating", "cost"):
        ranks = stats.binom.ppf([0.025, 0.975], 300, 0.5).astype(int)
        row = bdl.query_summary(complete, f"median({column})").iloc[0]
        assert [row["lower"], row["upper"]] == np.sort(groups[column])[ranks].tolist()
        assert row["lower"] <= row["mean"] <= row["upper"]


@pytest.mark.parametrize("question", ["median(level | site=one)", "quantile(level, 0.995)"])
def test_a_quantile_that_may_lie_beyond_the_cases_is_refused(complete, question):
    with pytest.raises(bdl.BDLError, match="Too few cases"):
        bdl.query(complete, question)


def test_a_subgroup_has_the_freedom_of_its_own_clusters():
    rng, village = np.random.default_rng(0), np.arange(60).repeat(10)
    area = np.select([village < 4, village == 4], ["hills", "island"], "plain")
    height = rng.normal(size=60)[village] + rng.normal(size=600)
    table = pd.DataFrame({"village": village, "area": area, "height": height})
    idata = bdl.fit(bdl.net_for("P(area=plain)", table, cluster_column="village"), table, **FIT)
    means = table[area == "hills"].groupby("village")["height"].mean()
    expected = 2 * stats.t.ppf(0.975, 3) * means.sem()
    assert width(idata, "mean(height | area=hills)") == pytest.approx(expected, rel=0.15)
    with pytest.raises(bdl.BDLError, match="one cluster"):
        bdl.query(idata, "mean(height | area=island)")


def test_a_group_with_no_tested_case_is_refused_and_then_bought():
    rng, is_rare = np.random.default_rng(0), np.arange(400) < 25
    crp = np.where(~is_rare & (rng.random(400) < 0.3), rng.lognormal(size=400), np.nan)
    table = pd.DataFrame({"group": np.where(is_rare, "dialysis", "other"), "crp": crp})
    question = "mean(crp | group=dialysis)"
    idata = fitted(question, table, costs={"crp": 1}, new_cases=False)
    with pytest.raises(bdl.BDLError, match="crp is never seen where group=dialysis"):
        bdl.query(idata, question)
    plan = bdl.plan_probes(idata, 20, progressbar=False)
    assert is_rare[plan["case"].to_numpy(int)].sum() >= 10


@pytest.mark.parametrize("is_learned", [False, True])
def test_columns_that_are_never_seen_together_are_refused_and_bought_together(is_learned):
    rng, has_a = np.random.default_rng(0), np.arange(300) < 150
    a, b, c = rng.choice(["no", "yes"], (3, 300))
    table = pd.DataFrame({"A": np.where(has_a, a, None), "B": np.where(has_a, None, b), "C": c})
    question = "P(B=yes | A=yes)"
    if is_learned:
        net = bdl.learn_structure(table, random_seed=1).network
    else:
        net = bdl.net_for(question, table, costs={"A": 1, "B": 1})
    idata = bdl.fit(net, table, **FIT | {"draws": 200})
    with pytest.raises(bdl.BDLError, match="never seen together"):
        bdl.query(idata, question)
    plan = bdl.plan_probes(idata, 20, new_cases=False, target=question, progressbar=False)
    assert (has_a[plan["case"].to_numpy(int)] == (plan["variable"] == "B")).all()
    assert len(plan) >= 19


def test_separation_among_the_tested_refuses_only_that_term():
    rng, row = np.random.default_rng(0), np.arange(300)
    margin = np.where(row < 50, np.where(row < 3, "yes", "no"), None)
    table = pd.DataFrame({"age": rng.normal(60, 8, 300), "recur": 1 * (row % 6 == 5)})
    model = "logistic(recur=1 ~ margin + age)"
    idata = fitted(model, table.assign(margin=margin), costs={"margin": 1}, new_cases=False)
    with pytest.raises(bdl.BDLError, match=r"margin=yes separates .* among the tested"):
        bdl.query(idata, f"{model}[margin=yes]")
    assert width(idata, f"{model}[age]") < 0.5
    plan = bdl.plan_probes(idata, 30, progressbar=False)
    assert table["recur"][plan["case"].to_numpy(int)].mean() > 2 / 6


def test_the_counts_and_the_reference_are_printed(tmp_path, capsys):
    cells = pd.DataFrame(
        [("never", 0, 90), ("never", 1, 30), ("now", 0, 40), ("now", 1, 40), (None, 0, 100)],
        columns=["smoking", "ill", "n"],
    )
    cells.loc[cells.index.repeat(cells["n"]), ["smoking", "ill"]].to_csv(
        cases := str(tmp_path / "cases.csv"), index=False
    )
    study, question = str(tmp_path / "study.toml"), "logistic(ill=1 ~ smoking)"
    main(["init", cases, "--question", question, "-o", study])
    main(["fit", study, cases, "--draws", "200", "--random-seed", "1", "--no-progressbar"])
    printed = " ".join(capsys.readouterr().out.split())
    assert "The odds ratio of ill=1 for smoking=now is about 3." in printed
    assert "The reference is smoking=never." in printed
    assert (
        "200 complete cases (70 with ill=1, 80 with smoking=now, 40 with smoking=now and ill=1)"
    ) in printed
    assert "The tested cases, weighted: " in printed


def test_a_small_arm_with_no_event_is_no_certainty():
    table = pd.DataFrame({"drug": 1 * (np.arange(400) < 10), "ill": 1 * (np.arange(400) >= 360)})
    table["age"] = np.arange(400) % 37
    idata = bdl.fit(bdl.net_for("P(drug=1)", table), table, **FIT)
    assert bdl.query_summary(idata, "linear(ill ~ drug)")["upper"].item() > 0
    share = bdl.query_summary(idata, "mean(ill | drug=1)").iloc[0]
    assert share["lower"] >= 0
    assert share["upper"] == pytest.approx(stats.beta.ppf(0.975, 0.5, 10.5), rel=0.15)
    with pytest.raises(bdl.BDLError, match="Too few cases"):
        bdl.query(idata, "linear(ill ~ age | drug=1, age < 2)")


def test_a_fit_fails_if_no_test_could_bring_its_answer(tmp_path, capsys):
    cases, study, trace = (str(tmp_path / name) for name in ("cases.csv", "study.toml", "study.nc"))
    pd.DataFrame({"pay": np.arange(30) * 1.7, "grade": np.arange(30) % 3}).to_csv(
        cases, index=False
    )
    main(["init", cases, "--question", "quantile(pay, 0.99)", "-o", study])
    assert main(["fit", study, cases, "-o", trace, "--draws", "20", "--no-progressbar"]) != 0
    assert "Too few cases" in capsys.readouterr().err
    assert "posterior" in bdl.read_trace(trace)
