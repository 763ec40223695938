import math
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bdl_pymc as bdl
from bdl_pymc.errors import TooLargeError
from bdl_pymc.files import replacing
from bdl_pymc.io.networks import formats

TESTS = Path(__file__).parents[2]
BIF = """variable A { type discrete [ 2 ] { x, y }; }
variable B { type discrete [ 2 ] { u, v }; }
probability ( A ) { table 0.3, 0.7; }
probability ( B | A ) {
  (x) 0.1, 0.9;
  (y) 0.6, 0.4;
}
"""
NET = """node A { states = ("x" "y"); }
node B { states = ("u" "v"); }
potential (A) { data = (0.3 0.7); }
potential (B | A) {
  data = ((0.1 0.9)
          (0.6 0.4));
}
"""
TOML = """format = 1
[variables.A]
states = ["x", "y"]
table = [0.3, 0.7]
[variables.B]
states = ["u", "v"]
parents = ["A"]
table.x = [0.1, 0.9]
table.y = [0.6, 0.4]
"""
XMLBIF = """<BIF VERSION="0.3"><NETWORK>
<VARIABLE TYPE="nature"><NAME>A</NAME><OUTCOME>x</OUTCOME><OUTCOME>y</OUTCOME></VARIABLE>
<VARIABLE><NAME>B</NAME><OUTCOME>u</OUTCOME><OUTCOME>v</OUTCOME></VARIABLE>
<DEFINITION><FOR>A</FOR><TABLE>0.3 0.7</TABLE></DEFINITION>
<DEFINITION><FOR>B</FOR><GIVEN>A</GIVEN><TABLE>0.1 0.9 0.6 0.4</TABLE></DEFINITION>
</NETWORK></BIF>
"""
XDSL = """<smile><nodes>
<cpt id="A"><state id="x"/><state id="y"/><probabilities>0.3 0.7</probabilities></cpt>
<cpt id="B"><state id="u"/><state id="v"/><parents>A</parents>
<probabilities>0.1 0.9 0.6 0.4</probabilities></cpt>
</nodes></smile>
"""
TEXTS = {"bif": BIF, "net": NET, "toml": TOML, "xmlbif": XMLBIF, "xdsl": XDSL}
PAIR = bdl.BeliefNet(
    {"A": ["x", "y"], "B": ["u", "v"]},
    {"B": ["A"]},
    tables={"A": [0.3, 0.7], "B": [[0.1, 0.9], [0.6, 0.4]]},
)


@pytest.mark.parametrize("kind", TEXTS)
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_probabilities_become_tables_and_no_prior(saved, kind, ending):
    text = "\ufeff" + TEXTS[kind].replace("\n", ending)
    assert bdl.read_network(saved(f"net.{kind.upper()}", text)) == PAIR


@pytest.mark.parametrize(
    ("kind", "old", "new"),
    [
        ("bif", "(y) 0.6, 0.4;", "default 0.6, 0.4;"),
        ("bif", "(x) 0.1, 0.9;", "default .1 .9; /* } */"),
        ("bif", "(x) 0.1, 0.9;\n  (y) 0.6, 0.4;", "table 1e-1 0.6 // u\n 0.9 0.4;"),
        ("bif", "{ table", "{ property url http://a.b/c ; table"),
        ("net", NET, f"class garden {{ inputs = (); {NET} }}"),
        ("net", "node A {", 'discrete node A { label = "a; {b} % c";'),
        ("toml", "table.x", 'table."*"'),
        ("xmlbif", "<BIF ", "<!DOCTYPE BIF [<!ELEMENT BIF ( NETWORK )*>]>\n<BIF "),
        ("xmlbif", "DEFINITION", "probability"),
    ],
)
def test_other_spellings_give_the_same_net(saved, kind, old, new):
    assert old in TEXTS[kind]
    assert bdl.read_network(saved(f"net.{kind}", TEXTS[kind].replace(old, new))) == PAIR


@pytest.mark.parametrize("states", [("very low", "very high"), ("[0_1.5]", "(1.5_3]")])
def test_bare_bif_states_may_hold_spaces_and_brackets(saved, states):
    text = BIF.replace("x, y", ", ".join(states))
    text = text.replace("(x)", f"({states[0]})").replace("(y)", f"({states[1]})")
    net = bdl.read_network(saved("net.bif", text))
    assert net == PAIR.replace(states={"A": states, "B": ["u", "v"]})


@pytest.mark.parametrize(
    ("kind", "old", "new", "message"),
    [
        ("bif", "0.6, 0.4", "0.6, 0.3", r"line 6: .*P\(B \| A=y\) sums to 0.9"),
        ("bif", "0.6, 0.4", "0,6, 0,4", "line 6: .*B needs 2 numbers, not 4"),
        ("bif", "0.6, 0.4", "1.2, -0.2", "line 6: .*negative"),
        ("bif", "0.6, 0.4", "nan, nan", "line 6: .*no number"),
        ("bif", "(y)", "(x)", "line 6: .*given twice"),
        ("bif", "(y)", "(z)", "line 6: .*A has no state 'z'"),
        ("bif", "[ 2 ] { u", "[ 3 ] { u", "line 2: B is said to have 3 states"),
        ("bif", "discrete [ 2 ] { u, v }", "continuous", "line 2: B is continuous"),
        ("bif", "B | A", "B | C", "line 4: .*'C'"),
        ("bif", "probability ( A ) { table 0.3, 0.7; }", "", "line 1: A has no table"),
        ("bif", "0.9;", "0.9", "line 5: .*semicolon"),
        ("bif", "0.4;\n}", "0.4;", "line 6: .*ends too soon"),
        ("net", "(0.6 0.4)", "(0 0)", r"line 6: .*P\(B \| A=y\) sums to 0"),
        ("net", "0.9)\n          (0.6", "0.9 0.6)\n          (", "line 4: A row of B has 3"),
        ("net", "node B", "decision B", "line 2: B is a decision node"),
        ("net", "node B", "continuous node B", "line 2: B is a continuous node"),
        ("net", "data = (0.3 0.7)", "model_data = (Binomial(1, 0.7))", "line 3: A .*expression"),
        ("net", "data = (0.3 0.7);", "", "line 3: A has no table"),
        ("net", "node B", "instance C : other (x = A; y = z) {}\nnode B", "line 2: C is an inst"),
        ("xmlbif", "0.6 0.4", "0.6", "line 5: .*B needs 4 numbers"),
        ("xmlbif", "nature", "utility", "line 2: A is a utility node"),
        ("xmlbif", "<BIF ", '<!DOCTYPE BIF [<!ENTITY a "b">]><BIF ', "entities"),
        ("xmlbif", "</NETWORK>", "", "line 6: .*not well-formed"),
        ("xmlbif", XMLBIF, XDSL, "root element is <smile>"),
        ("xdsl", "0.6 0.4", "0.6 0.6", r"line 4: .*P\(B \| A=y\) sums to 1.2"),
        ("xdsl", "cpt", "noisyadder", "line 2: A is a noisyadder node"),
        ("xdsl", "</nodes>", "</nodes><dynamic/>", "line 5: .*dynamic"),
        ("toml", "format = 1", "format = 5", "format 5.*newer"),
        ("toml", "format = 1", "", "format = 4"),
        ("toml", "parents", "parent", "line 5: B has the unknown key 'parent'. Did you mean"),
        ("toml", "table.y = [0.6, 0.4]", "", r"line 5: .*P\(B \| A=y\) is missing"),
        ("toml", "table.y", "table.y.z", "line 5: .*labelled by one state of each parent"),
        ("toml", "table.y", "table.w", "line 5: .*A has no state 'w'"),
        ("toml", "table = [0.3, 0.7]", "", "line 2: A has no table"),
        ("toml", "table = [", "cost = -1\ntable = [", "line 2: The cost of A"),
        ("toml", "table = [", "prior = [1, -1]\ntable = [", "line 2: .*`prior` of A"),
        ("toml", "table = [", 'impossible = ["x", "y"]\ntable = [', "A.*no positive count"),
        ("toml", '["A"]', "[\u201cA\u201d]", "line 7: .*curly"),
        ("toml", "= 1\n", "= 1\n[prior]\ncount = 1\nstrength = 2\n", "either"),
    ],
)
def test_faults_are_refused_with_file_line_and_variable(saved, kind, old, new, message):
    assert old in TEXTS[kind]
    with pytest.raises(bdl.BDLError, match=rf"net\.{kind}.*{message}"):
        bdl.read_network(saved(f"net.{kind}", TEXTS[kind].replace(old, new)))


@pytest.mark.parametrize(
    ("kind", "text"),
    [
        ("toml", "a = " + "[" * 5000),
        ("toml", "a." * 5000 + "a = 1"),
        ("xmlbif", "<a>" * 5000),
        ("net", NET.replace("(0.3 0.7)", "(" * 5000)),
    ],
    ids=["brackets", "keys", "elements", "lists"],
)
def test_deep_nesting_is_refused(saved, kind, text):
    with pytest.raises(TooLargeError, match="nested deeper"):
        bdl.read_network(saved(f"net.{kind}", text))


def test_a_huge_table_or_file_is_refused(saved, monkeypatch):
    listed = f"[ 3000 ] {{ {', '.join(map(str, range(3000)))} }}"
    text = "".join(f"variable {v} {{ type discrete {listed}; }}\n" for v in "ABC")
    path = saved("net.bif", text + "probability ( C | A, B ) { default 1; }")
    with pytest.raises(TooLargeError, match=r"line 4: .*C.*27,000,000,000 entries"):
        bdl.read_network(path)
    monkeypatch.setattr(formats, "MAX_BYTES", 1000)
    with pytest.raises(TooLargeError, match="larger than the limit"):
        bdl.read_network(path)


def test_version_1_of_the_native_format():
    net = bdl.read_network(TESTS / "formats" / "network_v1.toml")
    assert net.parents["Crop"] == ("Soil", "Rain mm/day")
    assert net.costs == {"Soil": 2.5, "Rain mm/day": math.inf, "Crop": 0}
    assert net.prior["Soil"].tolist() == [1, 2, 3]
    assert net.prior["Rain mm/day"].tolist() == [6, 6]
    assert net.prior["Crop"].ravel().tolist() == [1, 0] + [1] * 10
    assert net.tables["Crop"][..., 1].tolist() == [[0, 0.7], [0.7, 0.7], [0.7, 0.2]]


def test_a_strength_is_read_and_written_as_one_line(saved, tmp_path):
    text = TOML.replace("= 1\n", '= 1\n[prior]\nstrength = 10\ncenter = "tables"\n')
    np.testing.assert_allclose(
        bdl.read_network(saved("bde.toml", text)).prior["B"], [[0.3, 2.7], [4.2, 2.8]]
    )
    bdl.write_network(PAIR.with_prior(7), tmp_path / "bdeu.toml")
    assert "strength = 7\n" in (tmp_path / "bdeu.toml").read_text()
    assert bdl.read_network(tmp_path / "bdeu.toml") == PAIR.with_prior(7)


def test_hugin_experience_is_the_strength_of_each_row():
    net = bdl.read_network(TESTS / "cases" / "net-comments-experience" / "net.net")
    np.testing.assert_allclose(net.prior["Soil"], [8, 20, 12])
    np.testing.assert_allclose(net.prior["Crop"][1, 0], [12 * 0.15, 12 * 0.85])
    assert net.prior["Light"].tolist() == [1, 1]


def test_hugin_weights_are_rescaled_with_a_warning(saved):
    with pytest.warns(bdl.BDLWarning, match="rescaled the weights of A"):
        assert bdl.read_network(saved("net.net", NET.replace("0.3 0.7", "3 7"))) == PAIR


def test_encodings(saved):
    declared = '<?xml version="1.0" encoding="ISO-8859-1"?>' + XMLBIF.replace(">u<", ">ü<")
    assert bdl.read_network(saved("net.xml", declared, "latin-1")).states["B"][0] == "ü"
    path = saved("net.bif", BIF.replace("u, v", "ü, v"), "cp1252")
    with pytest.raises(bdl.BDLError, match=r"line 2: .*encoding"):
        bdl.read_network(path)
    assert bdl.read_network(path, encoding="cp1252").states["B"][0] == "ü"


def test_arc_lists(saved):
    frame = pd.DataFrame({name: ["p", "q"] for name in ("a", "b c", "d", "e", "f")})
    path = saved("net.dag", "# notes\na, b c -> d -> e  # a chain\n\ne <- a;\nf\n")
    parents = bdl.read_network(path, frame).parents
    assert parents == {"a": (), "b c": (), "d": ("a", "b c"), "e": ("d", "a"), "f": ()}
    with pytest.raises(bdl.BDLError, match="give the cases"):
        bdl.read_network(path)
    faults = {
        "a -> d\na ->": "line 2",
        "a -> d\nd -> a": "line [12]: .*cycle",
        "a -> d, e -> f": "separate lines",
        "a -> ee": "no column 'ee'",
    }
    for text, message in faults.items():
        with pytest.raises(bdl.BDLError, match=message):
            bdl.read_network(saved("bad.dag", text), frame)


def test_a_writer_says_what_it_cannot_hold(tmp_path):
    with pytest.warns(bdl.BDLWarning, match="cannot hold the prior or the costs"):
        bdl.write_network(PAIR.replace(prior=2, costs=3), tmp_path / "net.bif")
    with pytest.warns(bdl.BDLWarning, match="prior's mean"):
        bdl.write_network(PAIR.replace(tables=None), tmp_path / "net.xmlbif")
    with pytest.warns(bdl.BDLWarning, match="'<5' as x_5"):
        bdl.write_network(
            PAIR.replace(states={"A": ["<5", "y"], "B": ["u", "v"]}), tmp_path / "n.xdsl"
        )
    with pytest.raises(bdl.BDLError, match="cannot hold the name"):
        bdl.write_network(bdl.BeliefNet({"a\nb": [1, 2]}), tmp_path / "net.net")
    with pytest.raises(bdl.BDLError, match=r"ends in one of \.toml"):
        bdl.write_network(PAIR, tmp_path / "net.txt")


def test_replacing_is_atomic_and_keeps_permissions_and_links(saved, tmp_path):
    target = saved("old.txt", "old")
    target.chmod(0o640)
    with pytest.raises(KeyboardInterrupt), replacing(target) as temporary:
        temporary.write_text("half")
        raise KeyboardInterrupt
    assert (target.read_text(), list(tmp_path.iterdir())) == ("old", [target])
    (tmp_path / "link.txt").symlink_to(target)
    with replacing(tmp_path / "link.txt") as temporary:
        temporary.write_text("new")
    assert (target.read_text(), target.stat().st_mode & 0o777) == ("new", 0o640)
    for path in (tmp_path / "absent" / "new.txt", tmp_path):
        with pytest.raises(bdl.BDLError, match="Cannot write"), replacing(path):
            pass
