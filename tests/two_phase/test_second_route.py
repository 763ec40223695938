"""Raking and plain weighting, and the choice between the routes to an answer."""

import numpy as np
import pandas as pd
import pytest

import bdl_pymc as bdl
from bdl_pymc.estimation.answers import Answers
from bdl_pymc.questions.binding import one_query
from bdl_pymc.two_phase.equations.raking import Raking
from tests.benchmarks import solvers
from tests.tolerances import errors_allowed

FIT = {"draws": 300, "chains": 2, "random_seed": 1, "progressbar": False}
HAZARD = "cox(years, died=1 ~ x | drug=0)[x]"
pytestmark = pytest.mark.filterwarnings("ignore:The chains have not mixed")


@pytest.fixture(scope="module")
def whole():
    """The drug reverses the marker's effect, which the net cannot know."""
    rng, size = np.random.default_rng(0), 9000
    x, drug = rng.random(size) < 0.3, rng.random(size) < 0.5
    time = rng.exponential(1 / (0.15 * np.where(x, np.where(drug, 1 / 6, 6), 1)))
    end = rng.uniform(2, 12, size)
    columns = {"drug": 1 * drug, "years": np.minimum(time, end), "died": 1 * (time < end)}
    return pd.DataFrame(columns | {"x": 1.0 * x, "p": np.where(time < 1, 0.6, 0.25)})


@pytest.fixture(scope="module")
def table(whole):
    return whole.assign(x=whole["x"].where(np.random.default_rng(1).random(9000) < whole["p"]))


@pytest.fixture(scope="module")
def idata(table):
    net = bdl.net_for(HAZARD, table, costs={"x": 1}, probability_column={"x": "p"})
    return bdl.fit(net, table, **FIT)


@pytest.mark.parametrize(
    ("question", "truth"),
    [(HAZARD, np.log(6)), ("risk(years, died=1, 2 | x=1, drug=0)", 1 - np.exp(-1.8))],
)
def test_times_to_events_do_not_lean_on_a_wrong_net(idata, question, truth):
    draws = bdl.query(idata, question)
    assert draws.attrs["estimator"] == "AIPW"
    assert abs(draws.mean() - truth) < errors_allowed() * draws.std()


def test_the_second_route_is_plain_weighting(idata, table):
    tested = table.dropna().query("drug == 0")
    weights = (1 / tested["p"] / (1 / tested["p"]).sum()).to_numpy()
    arrays = (tested[columns].to_numpy() for columns in (["x"], "years", "died"))
    value, influence = solvers.cox(*arrays, weights)
    answers = Answers.of(idata)
    draws = answers.routes.second(one_query(answers.posterior.net, HAZARD))
    assert abs(draws.mean() - value) < errors_allowed() * draws.std() / np.sqrt(len(draws))
    error = np.linalg.norm(weights * influence)
    assert draws.std() == pytest.approx(error, rel=errors_allowed() / np.sqrt(2 * len(draws)))


def test_raked_weights_are_positive_and_reproduce_the_totals(idata):
    answers = Answers.of(idata)
    solved = answers.routes.usual.solved(one_query(answers.posterior.net, HAZARD))
    rows, influence = solved.rows, solved.solution.influence
    weights = Raking(rows, influence[:, None]).weights
    assert rows.counts.min() < 0 <= weights.min()
    before, after = ((each - rows.counts) @ influence for each in (rows.weighted, weights))
    assert abs(after) < 0.05 * abs(before)


@pytest.mark.parametrize(
    ("shift", "stretch", "name"),
    [(0, 1, "AIPW"), (0, 2, "weighting"), (8, 1, "AIPW and weighting")],
)
def test_the_safer_route_is_taken_and_named(idata, monkeypatch, shift, stretch, name):
    answers = Answers.of(idata)
    question, usual = one_query(answers.posterior.net, "P(x=1)"), answers.routes.usual
    sound = usual.draws(question)
    faulty = sound.mean() + shift * sound.std() + stretch * (sound - sound.mean())
    monkeypatch.setattr(usual, "draws", lambda _: faulty)
    row = answers.summary([question]).iloc[0]
    assert row["estimator"] == name
    assert row["lower"] < sound.mean() < row["upper"]
    doubts = answers.caveats([question]).doubts
    assert any("more than chance allows" in doubt for doubt in doubts) == bool(shift)
