"""Each kind of question is a target, and the width that a plan predicts is the one reached."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import bdl_pymc as bdl

pytestmark = pytest.mark.filterwarnings("ignore::bdl_pymc.BDLWarning")
# With some hundreds of tested cases, a width varies by about 5% from sample to sample.
TOLERANCE = 0.15


def fitted(net, table, draws):
    return bdl.fit(net, table, draws=draws, chains=2, random_seed=1, progressbar=False)


def width(idata, question):
    answer = bdl.query_summary(idata, question).iloc[0]
    return answer["upper"] - answer["lower"]


def one_round(full, is_tested, question, budget, draws=500, **study):
    """The plan, and the width before it, as predicted, and after it."""
    table = full.assign(z=full["z"].where(is_tested))
    net = bdl.net_for(question, table, costs={"z": 1}, **study)
    before = fitted(net, table, draws)
    plan = bdl.plan_probes(before, budget, new_cases=False, random_seed=1)
    curve = bdl.budget_curve(before, [budget], new_cases=False)
    table.loc[plan["case"], "z"] = full["z"]
    predicted = curve[f"planned_width {question}"].item()
    return plan, width(before, question), predicted, width(fitted(net, table, draws), question)


@pytest.mark.parametrize(
    "question",
    [
        "mean(z)",
        "median(z)",
        "linear(y ~ z + x)[z]",
        "logistic(ill=1 ~ z + x)[z]",
        "cox(years, ill=1 ~ z + x)[z]",
        "risk(years, ill=1, 1 | z >= 1)",
    ],
)
@pytest.mark.slow
def test_the_predicted_width_is_reached(question):
    rng, size = np.random.default_rng(0), 3000
    x = rng.normal(size=size)
    z = x + rng.normal(size=size)
    onset, end = rng.exponential(4 * np.exp(-0.5 * z)), rng.uniform(0, 3, size)
    full = pd.DataFrame({"x": x, "z": z, "y": z + rng.normal(size=size)}).round(3)
    full = full.assign(ill=(onset < end) * 1, years=np.minimum(onset, end).round(3))
    _, before, predicted, reached = one_round(full, full.index < 300, question, 700, draws=2000)
    assert predicted < 0.8 * before
    # A median's width rests on the density at one point, which is twice as noisy.
    assert reached == pytest.approx(predicted, rel=TOLERANCE * (1 + ("median" in question)))


@pytest.mark.slow
def test_no_purchase_lowers_what_the_clusters_add():
    rng, school = np.random.default_rng(0), np.arange(12_000) // 30
    z = rng.random(12_000) < expit(rng.normal(0, 1.5, 400)[school])
    full = pd.DataFrame({"school": school, "z": z * 1})
    is_tested = rng.random(12_000) < 0.1
    _, _, predicted, reached = one_round(full, is_tested, "P(z=1)", 12_000, cluster_column="school")
    textbook = 2 * 1.966 * full.groupby("school")["z"].mean().sem()  # t on 399 degrees of freedom
    assert reached == pytest.approx(textbook, rel=TOLERANCE)
    # The forecast varies by 4% from pilot to pilot. It also has the error of the width before
    # buying, 1 / sqrt(2 * 1000 draws), doubled since half the variance is then taken away.
    # That width is 41% more, and one that ignored the schools would be 67% less.
    assert predicted == pytest.approx(textbook, rel=4 * np.hypot(0.04, 2 / np.sqrt(2 * 1000)))


def test_a_subjects_value_is_bought_once_and_most_often_where_it_settles_many_rows():
    rng = np.random.default_rng(0)
    visits = np.where(np.arange(1000) % 2, 6, 1)
    subject = np.arange(1000).repeat(visits)
    full = pd.DataFrame({"subject": subject, "z": (rng.random(1000) < 0.4)[subject] * 1})
    plan, _, predicted, reached = one_round(
        full, subject < 150, "P(z=1)", 200, draws=2000, cluster_column="subject"
    )
    bought = subject[plan["case"]]
    assert len(plan) == len(set(bought)) == 200
    assert (visits[bought] == 6).mean() > 0.8
    assert reached == pytest.approx(predicted, rel=TOLERANCE)
