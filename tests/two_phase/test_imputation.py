"""Gaps in cheap columns, and completed tables, against the whole table's answers."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy.special import expit

import bdl_pymc as bdl
from bdl_pymc.two_phase.imputation.chain import Chain
from tests.tolerances import errors_allowed

FIT = {"draws": 200, "chains": 2, "random_seed": 1, "progressbar": False}
pytestmark = pytest.mark.filterwarnings("ignore:The chains have not mixed")


def assert_near(idata, question, truth):
    row = bdl.query_summary(idata, question).iloc[0]
    assert row["estimator"] == "AIPW"
    assert abs(row["mean"] - truth) < errors_allowed() * row["sd"]
    return row


@pytest.mark.parametrize("share", [0.04, 0.3])
def test_gaps_in_a_confounder_leave_no_confounding_and_are_not_sold(share):
    rng, size = np.random.default_rng(0), 3000
    bmi = rng.normal(size=size)
    table = pd.DataFrame(
        {
            "bmi": np.where(rng.random(size) < share, np.nan, bmi),
            "drug": 1 * (rng.random(size) < expit(1.5 * bmi)),
            "sbp": 2 * bmi + 0.5 * rng.normal(size=size),
            "gene": np.where(rng.random(size) < 0.1, rng.integers(2, size=size), np.nan),
        }
    )
    question = "mean(sbp | do(drug=1)) - mean(sbp | do(drug=0))"
    net = bdl.net_for(question, table, ["bmi"], costs={"gene": 5})
    assert net.variables == ("gene",)
    assert assert_near(bdl.fit(net, table, **FIT), question, 0)["sd"] < 0.03


def test_a_later_question_is_imputed_from_the_nets_variables_too():
    rng, size = np.random.default_rng(0), 2000
    ill = rng.random(size) < 0.3
    is_seen = rng.random(size) < np.where(ill, 0.9, 0.2)
    bmi = np.where(is_seen, rng.normal(25 + 5 * ill, 3), np.nan)
    table = pd.DataFrame({"ill": 1 * ill, "bmi": bmi})
    row = assert_near(bdl.fit(bdl.net_for("P(ill=1)", table), table, **FIT), "mean(bmi)", 26.5)
    # Post-stratified on `ill`; the variance between 50 tables is known to a fifth.
    by_group = table.groupby("ill")["bmi"]
    within = (by_group.sem() ** 2 * (by_group.size() / size) ** 2).sum()
    assert row["sd"] == pytest.approx(np.sqrt(within + 25 * 0.21 / size), rel=0.3)
    assert row["mcse_mean"] > 1.5 * row["sd"] / np.sqrt(400)


def test_a_column_that_may_have_followed_the_test_is_a_variable_and_is_not_sold():
    rng = np.random.default_rng(0)
    test = np.where(np.arange(400) < 200, rng.integers(2, size=400), np.nan)
    biopsy = np.where(np.arange(400) < 80, rng.integers(2, size=400), np.nan)
    table = pd.DataFrame({"test": test, "biopsy": biopsy})
    with pytest.warns(bdl.BDLWarning, match="biopsy has gaps and no price"):
        net = bdl.net_for("P(biopsy=1 | test=1)", table, costs={"test": 5})
    assert dict(net.costs) == {"test": 5, "biopsy": np.inf}


@pytest.mark.parametrize("column", ["dose", "arm", "stage"])
def test_the_chain_keeps_an_interaction(column):
    rng, size = np.random.default_rng(0), 6000
    dose, arm, stage = rng.normal(size=size), rng.integers(2, size=size), rng.integers(3, size=size)
    out = dose * (0.5 + arm) + 0.5 * stage + rng.normal(size=size)
    whole = pd.DataFrame({"out": out, "dose": dose, "arm": 1.0 * arm, "stage": stage})
    whole["stage"] = whole["stage"].astype(str).astype("category")
    is_gap = rng.random(size) < expit(out - 1.5)
    table = whole.assign(**{column: whole[column].mask(is_gap)})
    chain = Chain(table, {column: is_gap}, list(table), None, rng)
    fits = [
        smf.ols("out ~ dose * arm + stage", table.assign(**chain.next_table())).fit()
        for _ in range(8)
    ]
    estimates = pd.DataFrame([fit.params for fit in fits])
    errors = np.sqrt(fits[0].bse ** 2 + estimates.var() * 9 / 8)
    truth = pd.Series({"dose": 0.5, "dose:arm": 1, "stage[T.2]": 1})
    assert ((estimates.mean() - truth) / errors).abs().max() < errors_allowed(3)


def test_completed_tables_keep_the_studys_question_and_have_no_gap_or_stand_in():
    rng, size = np.random.default_rng(0), 3000
    x, z, lead = 1.0 * (rng.random(size) < 0.3), rng.normal(size=size), rng.lognormal(size=size)
    table = pd.DataFrame(
        {
            "z": np.where(rng.random(size) < 0.03, np.nan, z),
            "out": x * z + rng.normal(size=size),
            "x": np.where(rng.random(size) < 0.2, x, np.nan),
            "lead": np.where(lead < 0.5, "<0.5", lead.round(2).astype(str)),
        }
    )
    net = bdl.net_for(["linear(out ~ x*z)[x:z]", "mean(lead)"], table, costs={"x": 1})
    tables = bdl.impute(bdl.fit(net, table, **FIT | {"draws": 50}), 8, random_seed=1)
    assert all(each.notna().all(axis=None) for each in tables)
    slopes = [smf.ols("out ~ x*z", each.astype(float)).fit().params["x:z"] for each in tables]
    assert abs(np.mean(slopes) - 1) < errors_allowed() * 0.08  # the error of the 600 tested
    inside = tables[0]["lead"][lead < 0.5]
    assert inside.between(0, 0.5).all()
    assert inside.std() == pytest.approx(lead[lead < 0.5].std(), rel=0.15)


@pytest.mark.parametrize("odd", ["0", "-0.01"])
def test_one_odd_value_does_not_change_the_scale_of_ranges(odd):
    values = np.random.default_rng(0).lognormal(size=4000)
    cells = np.select([values < 0.5, values > 4], ["<0.5", ">4"], values.round(2).astype(str))
    table = pd.DataFrame({"x": np.append(cells, odd)})
    net = bdl.net_for("mean(x)", table, costs={"x": 1}, literal={"x": [odd]})
    assert_near(bdl.fit(net, table, **FIT), "mean(x)", np.exp(0.5))


def test_a_test_that_followed_a_confounder_does_not_bias_its_imputation():
    rng, size = np.random.default_rng(0), 6000
    age, has_age = rng.normal(size=size), rng.random(size) < 0.6
    is_tested = rng.random(size) < np.where(has_age & (age > 0.2), 0.95, 0.05)
    table = pd.DataFrame(
        {
            "age": np.where(has_age, age, np.nan),
            "drug": 1 * (rng.random(size) < expit(1.4 * age)),
            "out": age + rng.normal(size=size),
            "x": np.where(is_tested, rng.random(size) < 0.3, np.nan),
        }
    )
    question = "linear(out ~ drug + age)[drug]"
    idata = bdl.fit(bdl.net_for(question, table, costs={"x": 1}), table, **FIT | {"draws": 100})
    assert_near(idata, question, 0)


def test_a_cheap_column_that_may_follow_the_result_is_asked_about():
    rng, size = np.random.default_rng(0), 2000
    x, is_tested = rng.random(size) < 0.3, rng.random(size) < 0.3
    has_z = rng.random(size) < np.where(is_tested & x, 0.95, 0.2)
    table = pd.DataFrame({"x": np.where(is_tested, x, np.nan), "z": rng.normal(size=size)})
    with pytest.raises(bdl.BDLError, match=r"(?s)'z' is filled in a way .* give it a price"):
        bdl.net_for("P(x=1)", table.assign(z=table["z"].where(has_z)), costs={"x": 1})
    with_words = table.assign(z=table["z"].round(2).astype(str).where(has_z, "undetectable"))
    assert bdl.net_for("P(x=1)", with_words, costs={"x": 1}).covariates == ("z",)
    with_none = table.assign(z=np.where(has_z, "Cough", "None"))
    assert bdl.net_for("P(x=1)", with_none, costs={"x": 1}).covariates == ("z",)


@pytest.mark.parametrize(
    "question",
    ["mean(bmi)", "linear(out ~ drug + bmi)[drug]", "mean(out | do(drug=1))", "linear(bmi ~ drug)"],
)
def test_a_cheap_column_that_a_whole_level_lacks_is_not_made_up(question):
    rng, drug = np.random.default_rng(0), np.arange(400) % 2
    bmi = np.where(drug, np.nan, rng.normal(size=400))
    gene = np.where(np.arange(400) % 5 == 0, rng.integers(2, size=400), np.nan)
    table = pd.DataFrame({"drug": drug, "bmi": bmi, "out": rng.normal(size=400), "gene": gene})
    net = bdl.net_for(question, table, ["bmi"] if "do(" in question else [], costs={"gene": 1})
    with pytest.raises(bdl.BDLError, match="not identified"):
        bdl.query(bdl.fit(net, table, **FIT | {"draws": 20, "tune": 20}), question)


def test_ranges_keep_the_questions_interaction():
    rng, size = np.random.default_rng(0), 3000
    level, group = rng.normal(size=size), rng.integers(2, size=size)
    cells = np.where(np.exp(level) < 0.8, "<0.8", np.exp(level).round(3).astype(str))
    out = level * (2 * group - 1) + 0.5 * rng.normal(size=size)
    table, question = pd.DataFrame({"x": cells, "g": group, "out": out}), "linear(out ~ log(x)*g)"
    idata = bdl.fit(bdl.net_for("mean(x)", table, costs={"x": 1}), table, **FIT | {"draws": 100})
    assert_near(idata, f"{question}[log(x):g]", 2)
