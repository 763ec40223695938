import json

import numpy as np
import pandas as pd
import pytest

import bdl_pymc as bdl
from bdl_pymc.cli.app import main
from bdl_pymc.network import case_tables
from bdl_pymc.posterior.trace import from_trace
from tests import oracles
from tests.questions.random_questions import enumerated, ordered_net

NET = bdl.BeliefNet(
    {"age": bdl.Bins([40]), "ill": ["no", "=yes"], "test": ["-", "+"], "coin": [0, 1]},
    {"ill": ["age"], "test": ["ill"]},
    {"ill": [[1, 0], [2, 2]], "test": [[9, 0], [1, 4]]},
    {"coin": 0, "test": 4},
)


@pytest.fixture(scope="module")
def idata():
    return bdl.fit(NET, method="exact", draws=200, random_seed=0)


def cells(net, row, but=()):
    return [(v, {net.state_index(v, s)}) for v, s in row.dropna().items() if v not in but]


@pytest.mark.parametrize("seed", range(4))
def test_predictions_match_enumeration_draw_by_draw(seed, monkeypatch):
    monkeypatch.setattr(case_tables, "_VALUES_A_BATCH", 20)
    net = ordered_net(seed, zeros=seed % 2)
    cases, wanted = oracles.masked_sample(net, 9, 0.5, seed), list(net.variables[1::2])
    idata = bdl.fit(net, method="exact", draws=3, chains=1, random_seed=seed)
    draws = [net.unflatten(theta) for theta in from_trace(idata).draws]
    found, certain = bdl.predict(idata, cases, wanted, 0.5), bdl.predict(net, cases, wanted)
    assert len(found) == 9 * sum(len(net.states[v]) for v in wanted)
    for row, point in zip(found.itertuples(), certain.itertuples(), strict=True):
        event = [(row.variable, {net.state_index(row.variable, row.state)})]
        given = cells(net, cases.loc[row.case], but=wanted)
        *values, truth = (enumerated(net, own, event, given) for own in [*draws, net.tables])
        expected = (np.mean(values), *np.quantile(values, [0.25, 0.75]), np.std(values) / 2**0.5)
        assert row[4:] == pytest.approx(expected, abs=1e-12)
        assert point[4:] == pytest.approx((truth, truth, truth, 0), abs=1e-12)


@pytest.mark.filterwarnings("error")
def test_new_cases_need_no_outcome_and_may_hold_numbers(idata):
    new = pd.DataFrame({"age": [61.5], "test": ["-"], "coin": [None]}, index=["Ann"])
    found = bdl.predict(idata, new, "ill")
    assert list(found) == ["case", "variable", "state", "probability", "lower", "upper", "mcse"]
    asked = bdl.query_summary(idata, "P(ill | age >= 40, test=-)")[["mean", "lower", "upper"]]
    assert found.iloc[:, 3:6].to_numpy() == pytest.approx(asked.to_numpy())
    assert bdl.predict(idata, new[:0], "ill").shape == (0, 7)


@pytest.mark.parametrize("seed", range(3))
def test_information_matches_enumeration(seed):
    net = ordered_net(seed, zeros=seed % 2)
    target, seen, *others = np.random.default_rng(seed).permutation(net.variables).tolist()
    case = net.sample(1, seed).iloc[0].where(lambda row: row.index == seen)
    found = bdl.rank_findings(net, target, case, dict.fromkeys(others, 2) | {others[0]: 0.1})
    assert set(found["variable"]) == set(others) and found["per_cost"].is_monotonic_decreasing
    for row in found.itertuples():
        joint = np.empty((len(net.states[target]), len(net.states[row.variable])))
        for t, x in np.ndindex(joint.shape):
            event = [(target, {t}), (row.variable, {x})]
            joint[t, x] = enumerated(net, net.tables, event, cells(net, case))
        apart, possible = np.outer(joint.sum(axis=1), joint.sum(axis=0)), joint > 0
        expected = joint[possible] @ np.log(joint[possible] / apart[possible])
        assert (row.information, row.per_cost * row.cost) == pytest.approx([expected] * 2, abs=1e-9)


def test_a_free_finding_that_tells_nothing_comes_last(idata):
    found = bdl.rank_findings(idata, "ill", {"age": 50})
    assert list(found) == ["variable", "cost", "information", "per_cost", "lower", "upper"]
    assert found["variable"].tolist() == ["test", "coin"] and not found.iloc[1, 1:].any()
    assert 0 < found["lower"][0] < found["information"][0] < found["upper"][0] < np.log(2)
    assert 0 < found.attrs["mcse"]["test"] < 0.01
    assert bdl.rank_findings(idata, "ill", {"age": 50, "coin": 0}, {"test": np.inf}).empty


@pytest.mark.filterwarnings("ignore:No column")
def test_refusals(idata):
    young = pd.DataFrame({"age": [50, 20], "test": ["+", "+"]}, index=["Ann", "Bo"])
    for call, message in [
        (lambda: bdl.predict(idata, young, "ill"), "Case Bo is impossible"),
        (lambda: bdl.predict(idata, young, "il"), "Did you mean 'ill'"),
        (lambda: bdl.predict(idata, young, []), "at least one"),
        (lambda: bdl.predict(idata, young, "ill", 95), "ci_prob"),
        (lambda: bdl.predict(idata, "new.csv", "ill"), "read_cases"),
        (lambda: bdl.predict(NET, young, "ill"), "Fit it"),
        (lambda: bdl.rank_findings(idata, "ill", young.loc["Bo"]), "impossible"),
        (lambda: bdl.rank_findings(idata, "ill", {"ill": "no"}), "nothing is left"),
        (lambda: bdl.rank_findings(idata, "ill", {"test": "plus"}), "no state 'plus'"),
    ]:
        with pytest.raises(bdl.BDLError, match=message):
            call()


def test_the_command(idata, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    bdl.write_trace(idata, "study.nc")
    bdl.write_network(bdl.posterior_mean(idata), "mean.toml")
    (tmp_path / "new.csv").write_text("id,age,test\n@Ann,50,+\nBo,20,\n")
    (tmp_path / "other.csv").write_text("a,b\n1,2\n")
    rest = ["new.csv", "ill", "--id-column", "id"]
    for source in ("study.nc", "mean.toml"):
        assert main(["predict", source, *rest, "--json", "-o", "out.csv"]) == 0
        rows = json.loads(capsys.readouterr().out)["predictions"]
        assert [row["probability"] for row in rows] == pytest.approx([0, 1, 1, 0])
    assert (tmp_path / "out.csv").read_text().splitlines()[2].startswith("'@Ann,ill,'=yes,1")
    assert main(["predict", "study.nc", *rest, "-o", "out.xlsx"]) == 0
    assert pd.read_excel("out.xlsx")["state"].tolist() == ["no", "=yes"] * 2
    assert main(["predict", "study.nc", *rest, "-o", "other.csv"]) == 1
    assert main(["predict", "study.nc", "new.csv", "--variable", "ill"]) == 0
    assert "1.0000" in capsys.readouterr().out
