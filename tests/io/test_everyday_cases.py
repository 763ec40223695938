"""Small inputs of the kinds that users of other tools report as failing."""

import json
from pathlib import Path

import pytest

import bdl_pymc as bdl

FOLDERS = sorted(path.parent for path in (Path(__file__).parents[1] / "cases").glob("*/*.json"))
pytestmark = pytest.mark.filterwarnings("ignore::bdl_pymc.errors.BDLWarning")


def load(folder, expected):
    cases = folder / expected["data"] if expected.get("states_from_data") else None
    net = bdl.read_network(folder / expected["network"], cases)
    return net, bdl.read_cases(folder / expected["data"], net) if "data" in expected else None


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_case(folder):
    expected = json.loads((folder / "expected.json").read_text(encoding="utf-8"))
    if expected["expect"] == "error":
        with pytest.raises(bdl.BDLError) as refusal:
            load(folder, expected)
        # The folder's name must not be what satisfies the check.
        message = str(refusal.value).replace(str(folder), "").lower()
        assert [part for part in expected["message_mentions"] if part.lower() not in message] == []
        assert (", sheet " if expected.get("data", "").endswith(".xlsx") else ", line ") in message
        return
    net, cases = load(folder, expected)
    for variable, states in expected.get("states", {}).items():
        assert list(net.states[variable]) == states
    for variable, parents in expected.get("parents", {}).items():
        arranged = sorted if expected.get("states_from_data") else list
        assert arranged(net.parents[variable]) == arranged(parents)
    assert set(net.variables) == set(expected.get("variables", net.variables))
    for spot in expected.get("probabilities", []):
        node, labels = spot["node"], {**spot["given"], spot["node"]: spot["state"]}
        index = tuple(net.states[v].index(labels[v]) for v in (*net.parents[node], node))
        assert net.tables[node][index] == pytest.approx(spot["p"], abs=1e-6)
    for variable, counts in expected.get("observed", {}).items():
        assert cases[variable].value_counts().to_dict() == counts
    if "rows" in expected:
        assert cases.notna().any(axis=1).sum() == expected["rows"]
