import itertools
import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bdl_pymc as bdl
from bdl_pymc.checks.answer import answer
from bdl_pymc.cli.app import main
from bdl_pymc.estimation.answers import Answers
from bdl_pymc.questions.binding import all_queries
from tests.tolerances import errors_allowed

pytestmark = pytest.mark.filterwarnings("ignore::bdl_pymc.BDLWarning")
QUIET = {"random_seed": 1, "progressbar": False}
NET = bdl.BeliefNet(
    {"Z": [0, 1], "X": [0, 1], "Y": [0, 1, 2]}, {"X": ["Z"], "Y": ["Z", "X"]}, prior=1
)


def odds(share):
    return share / (1 - share)


# Each takes the function p(event, condition), and the columns of a filled table.
ONE_SHARE = {
    "P(Y in {1, 2} | Y != 1, Z=1)": lambda p, z, x, y: p(y > 0, (y != 1) & (z == 1)),
    "log(odds(X=1, Y=2))": lambda p, z, x, y: np.log(odds(p((x == 1) & (y == 2), True))),
    "1 - 2 * P(Y=2 | do(Z=1), X=0)": lambda p, z, x, y: 1 - 2 * p(y == 2, (z == 1) & (x == 0)),
    "P(Y=2 | do(Z=0, X=1))": lambda p, z, x, y: p(y == 2, (z == 0) & (x == 1)),
}
BY_HAND = ONE_SHARE | {
    "P(Y=2 | X=1) - P(Y=2 | X=0)": lambda p, z, x, y: p(y == 2, x == 1) - p(y == 2, x == 0),
    "P(Y=2 | X=1) / P(Y=2 | X=0)": lambda p, z, x, y: p(y == 2, x == 1) / p(y == 2, x == 0),
    "odds(X=1 | do(Z=1)) / odds(X=1 | do(Z=0))": lambda p, z, x, y: (
        odds(p(x == 1, z == 1)) / odds(p(x == 1, z == 0))
    ),
    "P(Y=2) * P(X=1 | Y=2) + P(Y=0)": lambda p, z, x, y: (
        p(y == 2, True) * p(x == 1, y == 2) + p(y == 0, True)
    ),
    "P(Z=1) / (P(Y=0) - P(X=1))": lambda p, z, x, y: (
        p(z == 1, True) / (p(y == 0, True) - p(x == 1, True))
    ),
    "log(P(X=1) - P(Y=2))": lambda p, z, x, y: np.log(p(x == 1, True) - p(y == 2, True)),
}


@pytest.fixture(scope="module")
def votes():
    cases = pd.DataFrame({"vote": ["Y"] * 60 + ["N"] * 40 + [None] * 100})
    return bdl.fit(bdl.BeliefNet({"vote": ["N", "Y"]}), cases, "exact", random_seed=1)


@pytest.mark.parametrize("size", [4, 7, 20])  # in a small table, a filling can empty a condition
@pytest.mark.parametrize("columns", [[2], [1, 2], [0, 1, 2], [0, 1]], ids=str)
@pytest.mark.parametrize("seed", range(3))
def test_bounds_hold_every_filling_and_are_reached_if_they_say_so(seed, columns, size):
    rng = np.random.default_rng([seed, size])
    table = rng.integers(NET.layout.cards, size=(size, 3))
    weights = rng.integers(1, 5, size) if seed else np.ones(size)
    gaps = tuple(np.transpose(list({(rng.integers(4), rng.choice(columns)) for _ in range(6)})))
    table[gaps] = -1
    cases = NET.decode(table).assign(w=weights)
    idata = bdl.fit(NET, cases, "exact", 10, weight_column="w", random_seed=1)

    def share(event, condition):
        return (weights @ (event & condition)) / np.sum(weights * condition)

    for question, by_hand in BY_HAND.items():
        answers = []
        for states in itertools.product(*map(range, NET.layout.cards[gaps[1]])):
            table[gaps] = states
            with np.errstate(all="ignore"):
                answers.append(by_hand(share, *table.T))
        answers = np.array(answers)[np.isfinite(answers)]
        found = bdl.checks.bounds(idata, question)
        assert np.all((found.lower - 1e-9 <= answers) & (answers <= found.upper + 1e-9)), question
        if found.sharp:
            assert (found.lower, found.upper) == pytest.approx((min(answers), max(answers)))
        assert ("not sharp" in str(found)) != found.sharp
        assert found.sharp or size < 20 or question not in ONE_SHARE


def test_an_adjusted_effect_gets_no_bounds():
    # Nobody with Z=0 has Y=2. Filling X with the outcome leaves none of them exposed, and the
    # model's risk for them is then far above the 0 that every other filling would show.
    rows = [(0, None, 0)] * 60 + [(1, None, 0)] * 10 + [(1, None, 2)] * 10
    rows += [(1, 0, 0), (1, 0, 2), (1, 1, 0), (1, 1, 2)]
    idata = bdl.fit(NET, pd.DataFrame(rows, columns=["Z", "X", "Y"]), draws=100, **QUIET)
    effect = "odds(Y=2 | do(X=1)) / odds(Y=2 | do(X=0))"
    with pytest.raises(bdl.BDLError, match=r"no bounds .* `missing_sensitivity`"):
        bdl.checks.bounds(idata, effect)
    curve = bdl.checks.missing_sensitivity(idata, effect, {"X": 1}, [1, 2])
    assert curve.attrs["bounds"] == []
    bdl.plots.plot_missing_sensitivity(curve)
    said = answer(Answers.of(idata), all_queries(NET, [effect, "P(Y=2 | X=1)"])).assumptions
    (sentence,) = (own for own in said if "However the gaps" in own)
    assert "do(" not in sentence


def test_one_variable_matches_the_closed_form_the_usual_answer_and_the_bounds(votes):
    ratios = [3, 1, 1.0001, 1e-9, 1e9]
    found = bdl.checks.missing_sensitivity(votes, "vote=Y", {"vote": "Y"}, ratios)
    for ratio, (_, row) in zip(ratios, found.iterrows(), strict=True):
        filled = stats.beta(61, 41).expect(lambda p, r=ratio: r * p / (r * p + 1 - p))
        assert abs(row["mean"] - (61 + 100 * filled) / 202) < 4 * row["mcse"]
    usual = bdl.query_summary(votes, "vote=Y").iloc[0]
    # A normal's 2.5% quantile has 2.67 times the error of its mean, in each of two sets of draws.
    limit = errors_allowed(3) * 2.67 * np.sqrt(2) * usual["mcse_mean"]
    for name in ("mean", "lower", "upper"):
        assert found.at[1, name] == pytest.approx(usual[name])
        assert found.at[1.0001, name] == pytest.approx(usual[name], abs=limit)
    assert found.attrs["bounds"] == pytest.approx([0.3, 0.8])
    assert found.loc[[1e-9, 1e9], "mean"].tolist() == pytest.approx([0.3, 0.8], abs=0.005)


def test_other_empty_cells_follow_the_tilted_one():
    prior = {"A": [7, 3], "B": bdl.Known([[0.9, 0.1], [0.2, 0.8]])}
    prior["C"] = bdl.Known([[0.6, 0.4], [0.1, 0.9]])
    net = bdl.BeliefNet(dict.fromkeys("ABC", (0, 1)), {"B": ["A"], "C": ["A"]}, prior)
    cases = pd.DataFrame({"A": [None] * 10, "B": None, "C": 1})
    idata = bdl.fit(net, cases, **QUIET)
    p = bdl.query(idata, "A=1").to_numpy()
    ill, well = p * 0.9 * (0.2 + 0.8 * 4), (1 - p) * 0.4 * (0.9 + 0.1 * 4)
    found = bdl.checks.missing_sensitivity(idata, "A=1", {"B": 1}, [4]).iloc[0]
    assert abs(found["mean"] - (3 + 10 * np.mean(ill / (ill + well))) / 20) < 4 * found["mcse"]


def test_at_the_tipping_point_the_interval_ends_on_the_threshold(votes):
    arguments = (votes, "vote=Y", {"vote": "Y"})
    curve = bdl.checks.missing_sensitivity(*arguments, [0.5, 0.75, 1, 2], threshold=0.48)
    (point,) = curve.attrs["tipping_points"]
    there = bdl.checks.missing_sensitivity(*arguments, [point])
    assert there["lower"].item() == pytest.approx(0.48, abs=0.008)
    assert "comes to include 0.48" in curve.attrs["verdict"]
    lines = bdl.plots.plot_missing_sensitivity(curve).lines
    assert any(line.get_xdata()[0] == point for line in lines)


@pytest.mark.parametrize(
    "states, ratios, cause",
    [
        ({"vote": "y?"}, [2], "no state"),
        ("vote", [2], "Name the"),
        ({"vote": "Y"}, [0], "positive"),
    ],
)
def test_bad_input_is_refused(votes, states, ratios, cause):
    with pytest.raises(bdl.BDLError, match=cause):
        bdl.checks.missing_sensitivity(votes, "vote=Y", states, ratios)


def test_the_command_and_the_report_show_the_gaps(votes, tmp_path, capsys):
    trace, picture, page = (tmp_path / name for name in ("votes.nc", "tip.png", "page.html"))
    bdl.write_trace(votes, trace)
    flags = f"--bounds --missing-sensitivity vote=Y --odds-ratios 1 3 --json --plot {picture}"
    assert main(["query", str(trace), "vote=Y", *flags.split()]) == 0
    result = json.loads(capsys.readouterr().out)
    assert result["bounds"][0]["upper"] == 0.8 and picture.exists()
    assert result["missing_sensitivity"]["curve"][1]["mean"] == pytest.approx(0.709, abs=0.006)
    bdl.plots.write_report(votes, page, 10, target="vote=Y")
    assert "between 0.3 and 0.8" in page.read_text()
