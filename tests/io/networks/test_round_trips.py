"""What is written reads back the same, and what is damaged is refused."""

import random
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bdl_pymc as bdl
from bdl_pymc.data.worklists.worklist import record, write_worklist
from tests.oracles import lopsided_net

FORMATS = [".toml", ".bif", ".xmlbif", ".net", ".xdsl"]
AWKWARD = ["<5", "a,b", "very low", "é/ü", 'say "x"', "a\\", "//", "/*", "%", "*", "table", "node"]
AWKWARD += ["1.5", "(0, 2]", "a|b", "a;b", "{x}", "=1", "&", "a_b", "a b", "#", "a.b", "x->y"]
names = st.sampled_from(AWKWARD) | st.text(
    st.characters(exclude_categories=("C", "Zl", "Zp")), min_size=1, max_size=5
).map(str.strip).filter(bool)
quick = settings(max_examples=25, derandomize=True, deadline=None, database=None)
pytestmark = pytest.mark.filterwarnings("ignore::bdl_pymc.errors.BDLWarning")


@st.composite
def nets(draw):
    """A lopsided net under awkward names."""
    net = lopsided_net(draw(st.integers(0, 1000)), zeros=draw(st.booleans()))

    def some(count):
        return draw(st.lists(names, min_size=count, max_size=count, unique=True))

    new = dict(zip(net.variables, some(len(net.variables)), strict=True))
    return bdl.BeliefNet(
        {new[v]: some(len(states)) for v, states in net.states.items()},
        {new[v]: [new[parent] for parent in parents] for v, parents in net.parents.items()},
        *({new[v]: part[v] for v in new} for part in (net.prior, net.costs, net.tables)),
    )


def through(net, path):
    bdl.write_network(net, path)
    return bdl.read_network(path)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("trips")


@quick
@given(nets())
def test_any_net_survives_every_format(folder, net):
    assert through(net, folder / "net.toml") == net
    for suffix in FORMATS[1:]:
        back = through(net, folder / f"net{suffix}")
        assert back.replace(prior=1) == net.replace(prior=1, costs=1), suffix


@pytest.mark.parametrize("suffix", FORMATS)
def test_each_awkward_name_survives_as_a_variable_and_as_a_state(tmp_path, suffix):
    parents = {name: [AWKWARD[0]] for name in AWKWARD[1:]}
    table = np.arange(1, len(AWKWARD) + 1) / sum(range(len(AWKWARD) + 1))
    net = bdl.BeliefNet(
        dict.fromkeys(AWKWARD, AWKWARD), parents, tables=dict.fromkeys(AWKWARD, table)
    )
    assert through(net, tmp_path / f"net{suffix}") == net


def test_an_arc_list_keeps_names_and_orders(tmp_path):
    parents = {AWKWARD[0]: [AWKWARD[5], AWKWARD[2]], AWKWARD[-1]: AWKWARD[1:4]}
    net = bdl.BeliefNet({name: ["a", "b"] for name in AWKWARD}, parents)
    bdl.write_network(net, tmp_path / "net.dag")
    frame = pd.DataFrame({name: ["a", "b"] for name in AWKWARD})
    assert bdl.read_network(tmp_path / "net.dag", frame) == net


@pytest.mark.slow
def test_every_public_network_survives_every_format(shared, tmp_path):
    paths = sorted((shared / "networks").iterdir())
    assert len(paths) >= 12
    for path in paths:
        net = bdl.read_network(path)
        for suffix in FORMATS:
            back = through(net, tmp_path / f"net{suffix}")
            assert (back.states, back.parents) == (net.states, net.parents), (path, suffix)
            assert back.variables == net.variables
            assert np.array_equal(back.flatten(back.tables), net.flatten(net.tables))
            if suffix in (".toml", ".net"):
                np.testing.assert_allclose(back.flat_prior, net.flat_prior, rtol=1e-12)


@quick
@given(
    st.lists(
        names | st.sampled_from(["007", "1e5", "'x", "MAR1", "12"]),
        min_size=2,
        max_size=4,
        unique=True,
    )
)
def test_any_id_survives_a_worklist(folder, ids):
    cases = pd.DataFrame({"A": [None] * len(ids)}, index=ids)
    results = [f"r{position}" for position in range(len(ids))]
    plan = pd.DataFrame({"case": ids, "variable": "A", "cost": range(len(ids))})
    write_worklist(plan, folder / "list.csv", overwrite=True)
    header, *lines = (folder / "list.csv").read_text(encoding="utf-8").splitlines()
    # The lines are shuffled, so each is known by its cost.
    filled = [header, *(line + results[int(float(line.split(",")[-2]))] for line in lines)]
    (folder / "list.csv").write_text("\n".join(filled), encoding="utf-8")
    assert record(cases, folder / "list.csv")["A"].to_dict() == dict(zip(ids, results, strict=True))


def mutated(content, rng):
    tokens = re.findall(rb"\w+|\s+|.", content, re.DOTALL)
    junk = [
        b'"',
        b"(",
        b"}",
        b"-1",
        b"nan",
        b"1e999",
        b"9" * 400,
        b"\xff",
        b"[]",
        b"/*",
        b"\n",
        b",",
    ]
    for _ in range(rng.randint(1, 3)):
        at, other = rng.randrange(len(tokens)), rng.randrange(len(tokens))
        match rng.randrange(6):
            case 0:
                tokens[at] = b""
            case 1 | 2:
                tokens[at] = tokens[other]
            case 3:
                tokens[at] = rng.choice(junk)
            case 4:
                tokens[at:at] = tokens[other : other + rng.randint(1, 40)]
            case 5:
                tokens[at + 1 : at + rng.randint(2, 40)] = []
    return b"".join(tokens)


def outcomes(path, read, rounds=120):
    """How many mutants of a file are read and how many refused. Anything else is raised."""
    content, rng, refused = path.read_bytes(), random.Random(1), 0
    for _ in range(rounds):
        path.write_bytes(mutated(content, rng))
        try:
            read(path)
        except bdl.BDLError as error:
            assert path.name in str(error)
            refused += 1
    return rounds - refused, refused


@pytest.mark.parametrize("suffix", FORMATS)
def test_a_damaged_net_is_refused_or_valid(tmp_path, suffix):
    net = bdl.read_network(Path(__file__).parents[2] / "formats" / "network_v1.toml")
    path = tmp_path / f"net{suffix}"
    bdl.write_network(net.replace(prior={v: 5 * t for v, t in net.tables.items()}), path)
    assert min(outcomes(path, bdl.read_network)) > 0


@pytest.mark.parametrize("suffix", [".csv", ".xlsx"])
def test_a_damaged_table_is_refused_or_valid(tmp_path, garden, suffix):
    frame = pd.DataFrame(
        {"id": ["a", "b,c", "007"], "Soil": ["sand", None, "clay"], "n": [1, 3, 0]}
    )
    path = tmp_path / f"cases{suffix}"
    (frame.to_csv if suffix == ".csv" else frame.to_excel)(path)
    assert outcomes(path, lambda path: bdl.read_cases(path, garden, "id", "n"), 60)[1] > 0
