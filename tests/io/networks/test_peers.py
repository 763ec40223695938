"""Other programs read what we write, and we read what they write."""

import importlib
import itertools
import sys

import networkx as nx
import numpy as np
import pandas as pd
import pytest

import bdl_pymc as bdl
from bdl_pymc.io import interop
from tests.oracles import lopsided_net

NET = lopsided_net(3, size=5).replace(prior=1, costs=1)
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def entries(net):
    """Each probability, by the states of its family, whatever order the axes are in."""
    for variable, table in net.tables.items():
        family = (*net.parents[variable], variable)
        labels = itertools.product(*(net.states[v] for v in family))
        for states, value in zip(labels, table.ravel(), strict=True):
            yield variable, dict(zip(family, states, strict=True)), value


def assert_same_as_pyagrum(net, model):
    assert set(model.names()) == set(net.variables)
    for variable, states, value in entries(net):
        assert model.cpt(variable)[states] == pytest.approx(value, abs=1e-5)


def assert_same_as_pgmpy(net, model):
    assert set(model.edges) == set(net.arcs)
    for variable, states, value in entries(net):
        assert model.get_cpds(variable).get_value(**states) == pytest.approx(value, abs=1e-4)


def test_the_fixture_has_a_table_whose_axes_cannot_be_confused():
    assert any(len(shape) > 2 and shape[0] != shape[1] for shape in map(NET.shape, NET.variables))


@pytest.mark.parametrize("suffix", [".bif", ".bifxml", ".net"])  # it reverses XDSL's parents
def test_files_to_and_from_pyagrum(tmp_path, suffix):
    gum = pytest.importorskip("pyagrum")
    path = tmp_path / f"net{suffix}"
    bdl.write_network(NET, path)
    model = gum.loadBN(str(path))
    assert_same_as_pyagrum(NET, model)
    gum.saveBN(model, str(path))
    assert_same_as_pyagrum(bdl.read_network(path), model)


@pytest.mark.parametrize("kind", ["BIF", "XMLBIF", "NET", "XDSL"])
def test_files_to_and_from_pgmpy(tmp_path, kind):
    readwrite = pytest.importorskip("pgmpy.readwrite")
    path = tmp_path / f"net.{kind.lower()}"
    bdl.write_network(NET, path)
    model = getattr(readwrite, f"{kind}Reader")(str(path)).get_model()
    assert_same_as_pgmpy(NET, model)
    getattr(readwrite, f"{kind}Writer")(model).write(str(path))
    assert_same_as_pgmpy(bdl.read_network(path), model)


def test_pyagrum_objects():
    pytest.importorskip("pyagrum")
    assert_same_as_pyagrum(NET, interop.to_pyagrum(NET))
    assert interop.from_pyagrum(interop.to_pyagrum(NET)) == NET.replace(prior=None)


def test_pgmpy_objects():
    pytest.importorskip("pgmpy")
    model = interop.to_pgmpy(NET)
    assert model.check_model()
    assert_same_as_pgmpy(NET, model)
    assert interop.from_pgmpy(model) == NET.replace(prior=None)
    parent, child = NET.arcs[0]
    cpd = model.get_cpds(child)  # the same CPD, with a parent's states listed backwards
    cpd.values = np.flip(cpd.values, cpd.variables.index(parent))
    cpd.state_names[parent] = cpd.state_names[parent][::-1]
    assert interop.from_pgmpy(model) == NET.replace(prior=None)


def test_networkx_graphs():
    net = lopsided_net(3)
    graph = interop.to_networkx(net)
    assert set(graph.edges) == set(net.arcs)
    assert interop.from_networkx(graph) == net
    graph.remove_edge(*net.arcs[0])
    with pytest.raises(bdl.BDLError, match="no longer match"):
        interop.from_networkx(graph)
    bare, frame = nx.DiGraph([("a", "b")]), pd.DataFrame({"a": [2, 1], "b": ["x", "y"]})
    expected = bdl.BeliefNet({"a": [1, 2], "b": ["x", "y"]}, {"b": ["a"]})
    assert interop.from_networkx(bare, frame) == expected
    with pytest.raises(bdl.BDLError, match="Give `cases`"):
        interop.from_networkx(bare)


def test_the_module_loads_without_either_peer(monkeypatch):
    for name in ("pgmpy", "pgmpy.models", "pgmpy.factors.discrete", "pyagrum"):
        monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(bdl.BDLError, match="pip install pyagrum"):
        importlib.reload(interop).to_pyagrum(NET)


def test_an_xdsl_file_of_pyagrum_with_three_parents_keeps_its_tables(tmp_path):
    gum = pytest.importorskip("pyagrum")
    gum.initRandom(1)
    theirs = gum.fastBN("C[4]->D[3]<-A[2];B[3]->D")
    gum.saveBN(theirs, str(tmp_path / "net.xdsl"))
    net = bdl.read_network(tmp_path / "net.xdsl")
    for index in np.ndindex(net.shape("D")):
        states = dict(zip((*net.parents["D"], "D"), index, strict=True))
        assert net.tables["D"][index] == pytest.approx(theirs.cpt("D")[states], abs=1e-5)
