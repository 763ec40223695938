import re

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

import bdl_pymc as bdl
from bdl_pymc.checks.cohort import cohort_table, propensity_bands, who_was_tested
from bdl_pymc.checks.findings import findings
from bdl_pymc.checks.methods import methods
from bdl_pymc.cli.app import main
from bdl_pymc.estimation.answers import Answers
from bdl_pymc.questions.binding import all_queries

EFFECT = "P(ill=1 | do(drug=1)) - P(ill=1 | do(drug=0))"


@pytest.fixture(scope="module")
def frame():
    """The drug does nothing. The old take it, fall ill and are tested more often."""
    rng, size = np.random.default_rng(0), 3000
    old = rng.random(size) < 0.5
    drug, ill = (rng.random(size) < np.where(old, 0.7, 0.2) for _ in range(2))
    seen = rng.random(size) < np.where(old, 0.7, 0.2)
    ward = np.resize(["east", "west", "north"], size)
    ward[:4] = "attic"
    columns = {"old": old * 1, "drug": drug * 1, "ill": np.where(seen, ill, np.nan), "ward": ward}
    return pd.DataFrame(columns)


@pytest.fixture(scope="module")
def answers(frame):
    net = bdl.net_for(EFFECT, frame, adjust=["old"])
    return Answers.of(bdl.fit(net, frame, draws=400, chains=2, random_seed=1, progressbar=False))


def test_the_figures_beside_an_answer_are_those_of_plain_means(frame, answers):
    share, effect = findings(answers, all_queries(answers.posterior.net, ["ill=1", EFFECT]))
    alone, tested = share.lines[0].tested_alone, frame["ill"].dropna()
    assert abs(alone.middle - tested.mean()) < 0.2 * tested.sem()
    assert alone.upper - alone.lower == pytest.approx(3.92 * tested.sem(), rel=0.15)

    filled = frame.groupby(["old", "drug"])["ill"].transform("mean")
    crude = filled.groupby(frame["drug"]).mean().diff().iloc[-1]
    assert abs(effect.crude.middle - crude) < 0.1 * (effect.crude.upper - effect.crude.lower)
    assert effect.words.endswith("if it were arranged that drug is 1 rather than that drug is 0")
    first, second = (own.answer.middle for own in effect.sides)
    assert first - second == pytest.approx(effect.lines[0].answer.middle)
    assert effect.lines[0].answer.upper < effect.crude.lower


def test_no_small_group_can_be_read_or_worked_out_from_who_was_tested(frame, answers):
    tested = who_was_tested(answers, all_queries(answers.posterior.net, EFFECT))
    table = cohort_table(answers.posterior, tested).set_index("")
    counts = table.map(lambda cell: int(cell.split()[0].replace(",", "")))
    assert (
        counts.loc["old=1"].tolist() == pd.crosstab(frame["ill"].isna(), frame["old"])[1].tolist()
    )
    assert counts.min().min() >= 10 and "ward=attic" not in counts.index
    totals = [frame["ill"].count(), frame["ill"].isna().sum()]
    assert counts.filter(like="ward", axis=0).sum().tolist() == totals
    bands = np.array([own[1:] for own in propensity_bands(tested)])
    assert bands.sum(axis=0).tolist() == totals and bands[bands > 0].min() >= 10


def test_the_methods_claim_only_what_was_run(frame, answers):
    paragraph, references = methods(answers, all_queries(answers.posterior.net, EFFECT), {})
    assert "standardised over old by an outcome regression" in paragraph and "seed" not in paragraph
    assert len(references) == len(re.findall(r" \d{4}\)", paragraph)) == 6

    net = bdl.BeliefNet({"ill": [0, 1], "drug": [0, 1]}, {"ill": ["drug"]})
    own = Answers.of(bdl.fit(net, frame[["ill", "drug"]].dropna(), "exact", random_seed=1))
    paragraph, references = methods(own, all_queries(net, EFFECT), {"random_seed": "1"})
    assert "was not adjusted" in paragraph and "seed 1." in paragraph and not references
    assert not re.search("AIPW|Gibbs|missing|bootstrap", paragraph)


@pytest.fixture(scope="module")
def assays():
    rng, size = np.random.default_rng(0), 800
    age = rng.normal(size=size)
    crp = np.exp(age / 2 + rng.normal(size=size))
    ill = rng.random(size) < 1 / (1 + np.exp(-np.log(crp)))
    seen = rng.random(size) < np.where(ill, 0.7, 0.3)
    table = pd.DataFrame({"age": age, "ill": ill * 1, "crp": np.where(seen, crp, np.nan)})
    net = bdl.net_for("logistic(ill=1 ~ log(crp) + age)", table)
    return table, bdl.fit(net, table, draws=300, chains=2, random_seed=1, progressbar=False)


def test_a_regression_is_a_table_of_ratios_beside_those_of_the_tested(assays, tmp_path, capsys):
    table, idata = assays
    answers = Answers.of(idata)
    (found,) = findings(
        answers, all_queries(answers.posterior.net, answers.posterior.net.study.question)
    )
    tested = table.dropna()
    design = np.column_stack([np.log(tested["crp"]), tested["age"]])
    slopes = sm.Logit(tested["ill"].to_numpy(float), sm.add_constant(design)).fit(disp=0).params[1:]
    assert found.measure == "odds ratio"
    for line, slope in zip(found.lines, slopes, strict=True):
        middle, lower, upper = np.log(line.tested_alone)
        assert abs(middle - slope) < 0.1 * (upper - lower)

    bdl.write_trace(idata, trace := str(tmp_path / "study.nc"))
    assert main(["query", trace]) == 0
    assert "odds ratio (95% interval)" in capsys.readouterr().out
    assert main(["report", trace, "-o", str(tmp_path / "report.html")]) == 0
    assert str(found.lines[0].answer) in (tmp_path / "report.html").read_text()

    table.head().to_csv(tmp_path / "new.csv", index=False)
    predict = ["predict", trace, str(tmp_path / "new.csv"), "crp", "-o", str(tmp_path / "out.csv")]
    assert main(predict) == main(predict) == main(predict[:4]) == 0


def test_a_kept_number_has_bounds_at_any_cut_and_refuses_what_it_lacks(assays):
    table, idata = assays
    above, gaps = (table["crp"] >= 1.234).mean(), table["crp"].isna().mean()
    found = bdl.checks.bounds(idata, "crp >= 1.234")
    assert (found.lower, found.upper) == pytest.approx((above, above + gaps))
    with pytest.raises(bdl.BDLError, match="no bounds"):
        bdl.checks.bounds(idata, "mean(crp)")
    with pytest.raises(bdl.BDLError, match="no second opinion"):
        bdl.checks.second_opinion(idata, "mean(crp)")
