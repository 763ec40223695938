"""A later question is answered as the study's own would be, or is refused."""

import numpy as np
import pandas as pd
import pytest

import bdl_pymc as bdl
from bdl_pymc.data.cases import encode_cases
from bdl_pymc.questions.binding import all_queries
from bdl_pymc.questions.unsettled import Unsettled

pytestmark = pytest.mark.filterwarnings("ignore::bdl_pymc.errors.BDLWarning")

SIZE = 120
OWN = "P(test=yes)"


def with_odd(cells, odd, count=6):
    return [*cells[count:], *[odd] * count]


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)

    def numbers():
        return rng.uniform(20, 70, SIZE).round(1).tolist()

    def words(*levels):
        return rng.choice(levels, SIZE).tolist()

    columns = {
        "test": words("yes", "no", ""),
        "clean": numbers(),
        "age": with_odd(numbers(), -99),
        "lead": with_odd(numbers(), "<1"),
        "bmi": with_odd(numbers(), "broken"),
        "pulse": with_odd(numbers(), "not done"),
        "smoker": with_odd(words("yes", "no"), "Y"),
        "town": with_odd(words("Leeds", "York"), "unknown"),
        "stage": with_odd(words("1", "2", "3"), "not done"),
        "band": words("<40", "40-60", ">60"),
        "seen": [f"2021-03-{day:02}" for day in rng.integers(1, 29, SIZE)],
    }
    return pd.DataFrame({name: rng.permutation(np.array(c, str)) for name, c in columns.items()})


@pytest.fixture(scope="module")
def net(table):
    return bdl.net_for(OWN, table, keep=list(table)[1:])


def examine(net, frame, text):
    cases = encode_cases(net, frame)
    net = net.for_cases(cases.covariates)
    for question in all_queries(net, text):
        Unsettled(net, cases).refuse(question)


@pytest.mark.parametrize(
    ("question", "fault"),
    [
        ("mean(age)", r"'-99' in age \(6 cells\)"),
        ("P(lead < 0.5)", r"'<1' in lead \(6 cells\) is a range"),
        ("P(test=yes | bmi >= 30)", r"'broken' in bmi \(6 cells\) is no number"),
        ("logistic(test=yes ~ smoker)", "'Y' in smoker .* spelling of 'yes'"),
        ("P(test=yes | town)", "'unknown' in town"),
        ("P(stage=1)", "'not done' in stage"),
    ],
)
def test_an_odd_value_is_named(table, net, question, fault):
    for frame in (table, bdl.read_cases(table, net)):
        with pytest.raises(bdl.BDLError, match=f"{fault}.*bdl init"):
            examine(net, frame, question)


@pytest.mark.parametrize("question", ["mean(clean)", "mean(pulse)", "P(band)", "median(seen)"])
def test_a_plain_column_is_not_refused(table, net, question):
    examine(net, bdl.read_cases(table, net), question)


def test_what_settles_the_studys_question_settles_it_here(table):
    questions = [OWN, "mean(age)", "mean(bmi)", "P(smoker=Y)", "P(town=unknown)", "P(stage=1)"]
    settings = {"literal": {"age": [-99]}, "missing": {"bmi": ["broken"]}}
    net = bdl.net_for(questions, table, keep=["lead"], **settings)
    examine(net, bdl.read_cases(table, net), questions)


def test_a_confounder_is_examined_for_codes(table, net):
    effect = "P(test=yes | do(clean >= 40))"
    examine(net.replace(study=net.study.but(adjust=["band"])), table, effect)
    with pytest.raises(bdl.BDLError, match="'-99' in age"):
        examine(net.replace(study=net.study.but(adjust=["age"])), table, effect)


def test_notes_follow_their_rows_and_yield_to_a_correction(table, net):
    frame = bdl.read_cases(table, net)
    examine(net, frame[frame["lead"] > 1], "mean(lead)")
    examine(net, frame.assign(lead=frame["lead"].clip(lower=5)), "mean(lead)")
    with pytest.raises(bdl.BDLError, match="'<1' in lead"):
        examine(net, frame.sort_values("clean"), "mean(lead)")


def test_a_code_behind_a_label_is_remembered(tmp_path):
    codes = pd.DataFrame({"ill": [0, 1] * 6, "town": [1, 2, 3, 99] * 3})
    labels = {"town": {1: "Leeds", 2: "York", 3: "Hull", 99: "Elsewhere"}}
    codes.to_stata(path := tmp_path / "t.dta", value_labels=labels, write_index=False)
    net = bdl.BeliefNet({"ill": ["0", "1"]}, prior={"ill": bdl.Regression(["town"])})
    with pytest.raises(bdl.BDLError, match="'Elsewhere' in town"):
        examine(net, bdl.read_cases(path, net), "P(town=York)")


def test_a_stored_trace_refuses_answers_and_plans(table, tmp_path):
    table = table[["test", "lead", "age"]]
    net = bdl.net_for(OWN, table, missing={"age": [-99]})
    run = {"draws": 50, "tune": 20, "chains": 1, "random_seed": 1, "progressbar": False}
    bdl.write_trace(bdl.fit(net, bdl.read_cases(table, net), **run), tmp_path / "fit.nc")
    idata = bdl.read_trace(tmp_path / "fit.nc")
    ages = table["age"].astype(float)
    assert bdl.query(idata, "mean(age)").mean() == pytest.approx(ages[ages > 0].mean(), abs=1)
    with pytest.raises(bdl.BDLError, match="'<1' in lead"):
        bdl.query_summary(idata, "mean(lead)")
    with pytest.raises(bdl.BDLError, match="'<1' in lead"):
        bdl.plan_probes(idata, 5, target="P(test=yes | lead < 30)")
