"""Netica, DSC, noisy-MAX, gzip, and the warnings for what is skipped."""

import gzip
import itertools
from pathlib import Path

import numpy as np
import pytest

import bdl_pymc as bdl
from bdl_pymc.io.networks import formats

CASES = Path(__file__).parents[2] / "cases"


def test_netica_levels_functions_and_long_strings(saved):
    text = """bnet N {
    node Title { kind = CONSTANT; discrete = FALSE; parents = (); };
    node Heat { kind = NATURE; discrete = FALSE; levels = (-INFINITY, 0, 20.5, INFINITY);
        parents = (); probs = (0.2, 0.5, 0.3); comment = "one; \\
        two // {"; };
    node Ice { discrete = TRUE; statetitles = ("no ice", "some \\
        ice"); parents = (Heat); functable = (#1, #0, #0); };
    node Melt { discrete = FALSE; levels = (0, 1, 5); parents = (Ice); functable = (0, 1);
        evidence = 3; };
    };"""
    with pytest.warns(bdl.BDLWarning) as caught:
        net = bdl.read_network(saved("n.dne", text))
    said = [str(warning.message).split(": ")[-1] for warning in caught]
    assert said == ["skipped the constant node Title.", "skipped the finding of Melt."]
    assert net.states["Heat"].cuts == (0, 20.5)
    assert net.states["Ice"] == ("no ice", "some ice")
    assert net.tables["Ice"].tolist() == [[0, 1], [1, 0], [1, 0]]
    assert net.tables["Melt"].tolist() == [[1, 0], [0, 1]]


def test_dsc_takes_defaults_and_attributes(saved):
    text = """belief network "x"
    properties { type note = string, "a { b"; }
    node A { name: "first"; type: discrete[3] = {"a", "b", "c"}; position: (1, 2); }
    node B { type = discrete[2] { "no", "yes" }; } // a comment
    probability(A) { 0.2, 0.3, 0.5; }
    probability(B | A) { (1): 0.9, 0.1; default: 0.4, 0.6; }"""
    table = bdl.read_network(saved("n.dsc", text)).tables["B"]
    assert table.tolist() == [[0.4, 0.6], [0.9, 0.1], [0.4, 0.6]]
    with pytest.raises(bdl.BDLError, match=r"line 6: .*position"):
        bdl.read_network(saved("n.dsc", text.replace("(1):", "(3):")))


def test_noisy_max_against_enumeration(saved):
    rows = np.random.default_rng(0).dirichlet(np.ones(3), 6)  # 3 for A, 2 for B, and the leak
    strengths = [2, 0, 1], [1, 0]
    states = '<state id="x"/><state id="y"/>'
    text = f"""<smile><nodes>
    <cpt id="A">{states}<state id="z"/><probabilities>.2 .3 .5</probabilities></cpt>
    <cpt id="B">{states}<probabilities>.4 .6</probabilities></cpt>
    <noisymax id="C">{states}<state id="z"/><parents>A B</parents><strengths>2 0 1 1 0</strengths>
    <parameters>{" ".join(map(str, rows.ravel()))}</parameters></noisymax></nodes></smile>"""
    expected = np.zeros((3, 2, 3))
    for a, b, *caused in itertools.product(range(3), range(2), *[range(3)] * 3):
        causes = [strengths[0].index(a), 3 + strengths[1].index(b), 5]
        expected[a, b, min(caused)] += rows[causes, caused].prod()
    np.testing.assert_allclose(bdl.read_network(saved("n.xdsl", text)).tables["C"], expected)


@pytest.mark.parametrize(
    ("suffix", "old", "new", "skipped"),
    [
        (".xdsl", "</cpt>", "<obscost>5</obscost></cpt>", "observation cost of A"),
        (".xdsl", "</nodes>", '<utility id="U"/></nodes>', "utility node U"),
        (".net", "data =", "model_data = (Distribution (1, 2)); data =", "expression.* A"),
        (".bif", "  type", "property observed no; type", "finding of A"),
        (".xmlbif", "position =", "observed no", "finding of A"),
    ],
)
def test_what_is_skipped_gets_a_warning(tmp_path, suffix, old, new, skipped):
    net, path = (
        bdl.BeliefNet({"A": ["no", "yes"]}, tables={"A": [0.3, 0.7]}),
        tmp_path / f"n{suffix}",
    )
    bdl.write_network(net, path)
    path.write_text(path.read_text().replace(old, new))
    with pytest.warns(bdl.BDLWarning, match=f"skipped the {skipped}"):
        assert bdl.read_network(path) == net


def test_a_bif_with_awkward_names_points_to_a_format_that_pyagrum_reads(tmp_path):
    gum = pytest.importorskip("pyagrum")
    net = bdl.BeliefNet({"Seed age": ["<5", "5, or more"]}, tables={"Seed age": [0.3, 0.7]})
    with pytest.warns(bdl.BDLWarning, match="pyAgrum or JavaBayes.*xmlbif"):
        bdl.write_network(net, tmp_path / "n.bif")
    bdl.write_network(net, tmp_path / "n.bifxml")
    read = gum.loadBN(str(tmp_path / "n.bifxml"))
    assert read.variable("Seed age").labels() == net.states["Seed age"]


def test_the_size_limit_holds_for_what_gzip_unpacks_to(tmp_path, monkeypatch):
    monkeypatch.setattr(formats, "MAX_BYTES", 10_000)
    (path := tmp_path / "n.bif.gz").write_bytes(gzip.compress(b" " * 6_000) * 2)
    with pytest.raises(bdl.BDLError, match="unpacks to more than"):
        bdl.read_network(path)
