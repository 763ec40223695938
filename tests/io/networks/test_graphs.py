"""DAGitty, DOT and model strings."""

import math
import random

import pytest

import bdl_pymc as bdl
from bdl_pymc.cli.app import main
from bdl_pymc.io.networks.formats import read_graph

pytestmark = pytest.mark.filterwarnings("ignore:.*holds no states")


@pytest.mark.parametrize(
    ("name", "text", "arcs"),
    [
        ("g.dagitty", "dag { {a b} -> c <- d; c -> {e -> f} }", "ac bc dc ce cf ef"),
        ("g.dagitty", "a -> b [beta=-.3] c <- b", "ab bc"),
        ("g.dag", 'dag G {\nbb="0,0,1,1"\na [e]\na -> b\n}', "ab"),
        ("g.dag", '[1] "[b|a][a]\n[c|a:b]"', "ab ac bc"),
        ("g.dot", 'strict DiGraph "x" { a:n -> b:p:s; /* c -> a */ a, b -> "" + "c" }', "ab ac bc"),
        ("g.dot", "digraph { a [label=<<b>x</b>>]; a -> subgraph s { rank=same; b c } }", "ab ac"),
        ("g.gv", "digraph { {edge [dir=none] c} a -> b\n# b -> a\n}", "ab"),
        ("g.dot", 'digraph { edge [dir=forward] "a" -> "b" ; }', "ab"),
    ],
)
def test_arcs(saved, name, text, arcs):
    assert set(read_graph(saved(name, text), "utf-8").arcs) == set(map(tuple, arcs.split()))


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("g.dagitty", "dag {\na <-> b }", "hidden common cause"),
        ("g.dot", "digraph {\na -> b [dir=both] }", "hidden common cause"),
        ("g.dag", "\na <-> b", "hidden common cause"),
        ("g.dagitty", "pdag {\na -- b }", "no certain direction"),
        ("g.dot", "digraph {\nedge [dir=none] a -> b }", "no certain direction"),
        ("g.dot", "digraph {\na -> b -> a }", "cycle"),
        ("g.dag", "[a]\n[b|c]", "no brackets of its own"),
    ],
)
def test_refusals(saved, name, text, cause):
    with pytest.raises(bdl.BDLError, match=f"line 2: .*{cause}"):
        read_graph(saved(name, text), "utf-8")


def test_deep_nesting_is_refused(saved):
    with pytest.raises(bdl.BDLError, match="nested deeper"):
        read_graph(saved("g.dot", "digraph " + "{" * 100_000), "utf-8")


@pytest.mark.parametrize("suffix", [".dagitty", ".dot", ".dag.gz"])
def test_awkward_names_survive(tmp_path, suffix):
    names = ["node", "a b", 'say "x"', "a\\", "x->y", "{", "é", "//", "#", "[a]", "1.5", "dag {"]
    rng = random.Random(0)
    for _ in range(10):
        rng.shuffle(names)
        parents = {name: rng.sample(names[:at], min(at, 2)) for at, name in enumerate(names)}
        net = bdl.BeliefNet({name: [0, 1] for name in names}, parents)
        bdl.write_network(net, tmp_path / f"g{suffix}")
        assert bdl.read_network(tmp_path / f"g{suffix}", states=net.states) == net


def test_marks_are_kept_and_a_latent_variable_is_not_for_sale(saved, tmp_path, capsys):
    graph = saved("g.dagitty", "dag { x [exposure] y [outcome] u [latent] u -> {x -> y} }")
    cases = saved("cases.csv", "x,y\n0,1\n1,0\n")
    with pytest.raises(bdl.BDLError, match=r"no column 'u'.*--states"):
        bdl.read_network(graph, cases)
    assert bdl.read_network(graph, cases, states={"u": [0, 1]}).costs["u"] == math.inf
    target = tmp_path / "g.dot"
    assert not main(["convert", str(graph), str(target), f"--cases={cases}", "--states=u=0,1"])
    assert "marks x as exposure" in capsys.readouterr().err
    assert read_graph(target, "utf-8").roles == {"x": "exposure", "y": "outcome", "u": "latent"}
