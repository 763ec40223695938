"""What a report says of an answer: nothing of a few people, and only what was done."""

import html
import re

import numpy as np
import pandas as pd
import pytest

import bdl_pymc as bdl
from bdl_pymc.checks.methods import methods
from bdl_pymc.estimation.answers import Answers
from bdl_pymc.questions.binding import all_queries

FIT = {"draws": 100, "tune": 50, "chains": 2, "random_seed": 1, "progressbar": False}
pytestmark = pytest.mark.filterwarnings("ignore:The chains have not mixed")


def page_of(idata, path, **options):
    bdl.plots.write_report(idata, path, progressbar=False, **options)
    return html.unescape(re.sub(r'base64,[^"]*', "", path.read_text()))


@pytest.mark.parametrize(
    "question",
    ["mean(pay | job)", "linear(pay ~ job)", "linear(pay ~ boss)", "quantile(pay, 0.97)"],
)
def test_one_persons_value_is_not_shown(question, tmp_path):
    rng = np.random.default_rng(0)
    jobs = ["director", *rng.choice(["clerk", "nurse"], 99)]
    table = pd.DataFrame({"job": jobs, "pay": [987_000, *rng.normal(40_000, 500, 99).round()]})
    table["boss"] = 1 + (table["job"] == "director")
    idata = bdl.fit(bdl.net_for([question, "P(job=nurse)"], table), table, **FIT)
    page = page_of(idata, tmp_path / "page.html")
    assert "pay" in re.search("The answer to (.*) is not shown", page)[1]
    assert not re.search(r"\b9\d\d,\d{3}\b", page)
    assert "job is nurse is about" in page


def test_a_record_of_the_costly_column_gets_its_table(tmp_path):
    net, cases = bdl.load_example("wilms")
    net = bdl.net_for("P(relapse=yes | central=unfavourable)", cases, new_cases=False)
    page = page_of(bdl.fit(net, cases, **FIT), tmp_path / "page.html")
    section = page.partition("How well local agrees with central")[2]
    for count in pd.crosstab(cases["local"], cases["central"]).to_numpy().ravel():
        assert f"<td>{count}</td>" in section
    # In the whole cohort, the local pathologist found 330 of the 459 unfavourable tumours.
    found = re.search(r"Sensitivity for unfavourable.*?\(([\d.]+) to ([\d.]+)\)", section)
    assert float(found[1]) < 330 / 459 < float(found[2])


@pytest.mark.parametrize(
    ("question", "options", "said", "unsaid"),
    [
        ("P(x=1)", {}, ["AIPW", "Bayesian bootstrap"], ["raked", "augmentation", "imputed"]),
        ("mean(x)", {}, ["Jeffreys's prior"], ["Student's t"]),
        ("cox(years, died=1 ~ x)", {}, ["raked"], ["either the outcome model"]),
        ("linear(years ~ age)", {}, ["imputed 10 times", "Student's t"], ["propensit"]),
        ("mean(lead)", {}, ["censored normal regression"], ["propensit"]),
        (
            "mean(packs)",
            {"applies": {"packs": "died=1"}},
            ["cases in which died is 1"],
            ["propensit", "packs for"],
        ),
        (
            "P(died=1)",
            {"cluster_column": "village", "strata_column": "region"},
            ["normal multipliers to the 21 clusters", "within 2 strata", "has 3 strata"],
            ["Bayesian bootstrap"],
        ),
    ],
)
def test_the_methods_are_those_that_ran(question, options, said, unsaid):
    rng, row = np.random.default_rng(0), np.arange(210)
    lead = rng.lognormal(size=210).round(2)
    whole = {
        "x": np.where(rng.random(210) < 0.5, rng.integers(2, size=210), np.nan),
        "years": rng.exponential(size=210),
        "died": row % 2,
        "age": np.where(row < 8, np.nan, rng.normal(50, 10, 210)),
        "lead": np.where(lead < 0.5, "<0.5", lead.astype(str)),
        "packs": np.where(row % 2, rng.lognormal(size=210), np.nan),
        "village": row // 10,
        "region": row // 100,
    }
    named = [name for name in whole if name in f"x years died {question} {options}"]
    table = pd.DataFrame({name: whole[name] for name in named})
    answers = Answers.of(
        bdl.fit(bdl.net_for(question, table, costs={"x": 1}, **options), table, **FIT)
    )
    paragraph, _ = methods(answers, all_queries(answers.posterior.net, question), {})
    assert [words for words in said if words not in paragraph] == []
    assert [words for words in unsaid if words in paragraph] == []
    assert "[" not in paragraph
