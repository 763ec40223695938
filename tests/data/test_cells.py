"""Cells as laboratories, clinics and survey tools write them, in tables and in worklists."""

import json

import numpy as np
import pandas as pd
import pytest

import bdl_pymc as bdl
from bdl_pymc.data.cases import encode_cases
from bdl_pymc.data.cells import suspected_codes
from bdl_pymc.data.parsing import limits_of, spelled_range

pytestmark = pytest.mark.filterwarnings("ignore::bdl_pymc.BDLWarning")


def table(counts, name="x"):
    cells = [value for value, count in counts.items() for _ in range(count)]
    cells = np.random.default_rng(0).permutation(np.array(cells, dtype=object))
    return pd.DataFrame({"id": range(len(cells)), "age": np.arange(len(cells)) % 17, name: cells})


def as_read(frame, question, **study):
    return (
        bdl.read_cases(frame, bdl.net_for(question, frame, **study))["x"].value_counts().to_dict()
    )


@pytest.mark.parametrize("word", ["pending", "Awaiting result", "UNK", "NASK", "Not recorded"])
def test_a_word_for_no_value_is_a_gap(word):
    assert as_read(table({"pos": 8, "neg": 12, word: 9}), "P(x=pos)") == {"pos": 8, "neg": 12}


def test_a_word_that_the_question_names_is_a_state():
    counts = {"closed": 8, "open": 12, "pending": 9}
    assert as_read(table(counts), "P(x=pending)") == counts


@pytest.mark.parametrize("named", ["yes", "Y", "YES"])
def test_plain_spellings_are_one_state(named):
    frame = table({"Y": 3, "Yes": 4, "yes": 5, "N": 6, "no": 7})
    assert sorted(as_read(frame, f"P(x={named})").values()) == [12, 13]


def test_plain_spellings_are_one_level_of_a_condition():
    frame = table({"F": 3, "female": 4, "Male": 5, "M": 6}).assign(ill=["no", "yes", None] * 6)
    assert as_read(frame, "P(ill=yes | x=Female)") == {"female": 7, "M": 11}


def test_genotypes_are_never_merged():
    frame = table(counts := {"AA": 5, "Aa": 9, "aa": 4})
    with pytest.raises(bdl.BDLError, match="--literal x=aa"):
        as_read(frame, "P(x=aa)")
    assert as_read(frame, "P(x=aa)", literal={"x": ["aa", "AA"]}) == counts


def test_every_uncertain_value_is_listed_at_once_and_its_answer_is_kept(tmp_path):
    frame = table({"pos": 20, "neg": 30, "+": 5, "n.d.": 4, "-99": 3, "equivocal": 2})
    with pytest.raises(bdl.BDLError) as caught:
        bdl.net_for("P(x=pos)", frame)
    for part in ("'+' in 5 cells", "--spellings x=pos,+", "'n.d.' in 4", "--missing x=-99"):
        assert part in str(caught.value)
    net = bdl.net_for("P(x=pos)", frame, spellings={"x": ["pos", "+"]}, missing=["n.d.", -99])
    bdl.write_network(net, tmp_path / "study.toml")
    cells = bdl.read_cases(frame, bdl.read_network(tmp_path / "study.toml"))["x"]
    assert cells.value_counts().to_dict() == {"pos": 25, "neg": 30, "equivocal": 2}


@pytest.mark.parametrize(
    ("counts", "question", "doubted"),
    [
        ({"0": 9, "1": 9, "9": 2}, "P(x=1)", "9"),
        ({"0": 9, "1": 9, "yes": 2}, "P(x=1)", "yes"),
        ({"yes": 9, "no": 9, "lost": 2}, "P(x=yes)", "lost"),
        ({"mild": 19, "severe": 19, "sevre": 1}, "P(x=mild)", "sevre"),
        ({"a": 9, "b": 9, "Don't know": 2}, "P(x=a)", "Don't know"),
        ({"1.5": 3, "2.5": 3, "0.7": 1, "BLQ": 2}, "mean(x)", "BLQ"),
    ],
)
def test_an_uncertain_value_stops_a_study_but_not_as_a_covariate(counts, question, doubted):
    frame = table(counts)
    with pytest.raises(bdl.BDLError, match=f"x holds .{doubted}. in"):
        bdl.net_for(question, frame)
    assert "x" in bdl.net_for("mean(age)", frame).covariates


@pytest.mark.parametrize(
    ("numbers", "codes"),
    [
        ([*range(11)], []),
        ([*range(-3, 4)], []),
        ([*range(60, 140)], []),
        ([*range(1, 6), 8, 9], [8, 9]),
        ([*range(18, 90), -1, 999], [-1, 999]),
        ([0.4, 1.2, 3.1, 7], []),
    ],
)
def test_codes_stand_apart(numbers, codes):
    assert suspected_codes(dict.fromkeys(map(float, numbers), 1)) == codes


@pytest.mark.parametrize(
    ("seen", "named", "states"),
    [("pass", "pass", ("fail", "pass")), ("neg", "Neg", ("neg", "pos")), ("a", "b", ("a", "b"))],
)
def test_one_value_seen_leaves_room_for_another(seen, named, states):
    assert bdl.net_for(f"P(x={named})", table({seen: 20, None: 9})).states["x"] == states


@pytest.mark.parametrize(
    ("text", "limits"),
    [("<0.5", (-np.inf, 0.5)), ("> 100", (100, np.inf)), ("≥2,5", (2.5, np.inf)), ("1-5", (1, 5))],
)
def test_ranges(text, limits):
    assert limits_of(text) == limits == limits_of(spelled_range(*limits))


def test_a_range_inside_a_bin_is_that_bin():
    net = bdl.BeliefNet({"x": bdl.Bins([0.5, 2])})
    found = bdl.read_cases(pd.DataFrame({"x": ["<0.5", ">2", 1]}), net)["x"]
    assert found.tolist() == ["below 0.5", "2 or more", "0.5 to 2"]
    with pytest.raises(bdl.BDLError, match="spans several bins"):
        bdl.read_cases(pd.DataFrame({"x": ["<1"]}), net)


def results(**by_case):
    lines = [(case[1:], "x", result) for case, result in by_case.items()]
    return pd.DataFrame(lines, columns=["case", "variable", "result"])


def test_a_worklist_names_every_bad_line_and_leaves_pending_ones_open():
    frame = pd.DataFrame({"id": range(6), "x": ["pos", "neg", None, None, None, None]})
    net = bdl.net_for("P(x=pos)", frame)
    with pytest.raises(bdl.BDLError, match=r"case 3, .*'equivocal'.*`states`.*\n.*case 5, .*-99"):
        bdl.record(frame, results(c2="pending", c3="equivocal", c4="pos", c5="-99"), net=net)
    frame = bdl.record(frame, results(c2="pending", c3="Positive"), net=net)
    assert frame["x"].tolist()[2:4] == ["pending", "pos"]
    assert encode_cases(net, bdl.read_cases(frame, net)).pending.ravel().nonzero()[0].tolist() == [
        2
    ]
    frame = bdl.record(frame, results(c2="neg"), net=net)
    assert frame["x"][2] == "neg" and encode_cases(net, frame).pending is None


def test_a_measured_result_may_be_a_range_but_not_a_code():
    frame = pd.DataFrame({"id": range(12), "x": [*np.linspace(0.6, 5, 9), None, None, None]})
    net = bdl.net_for("mean(x)", frame)
    with pytest.raises(bdl.BDLError, match=r"-99 may be a code.*\n.*999999 may be a code"):
        bdl.record(frame, results(c9="-99", c10="999999"), net=net)
    for _ in range(2):
        frame = bdl.record(frame, results(c9="<0.5", c10="99"), net=net, literal={"x": [99]})
    assert bdl.read_cases(frame, net)["x"].tolist()[9:11] == ["<0.5", 99]


def test_a_table_without_ids_survives_its_placeholders_being_filled(tmp_path):
    path, worklist = tmp_path / "cases.csv", tmp_path / "worklist.csv"
    table({"pos": 20, "+": 4, "Neg": 9, "neg": 9, "not done": 30})[["x"]].to_csv(path, index=False)
    net = bdl.net_for("P(x=pos)", path, spellings={"x": ["pos", "+"]})
    idata = bdl.fit(net, bdl.read_cases(path, net), draws=50, chains=1, progressbar=False)
    bdl.write_worklist(bdl.plan_probes(idata, 4, new_cases=False, progressbar=False), worklist)
    lines = pd.read_csv(worklist)
    for result in ("pending", "pos"):
        found = bdl.record(path, lines.assign(result=result), path, net=net)
    assert (found["x"] == "not done").sum() == 30 - len(lines) < 30


def test_extra_heading_rows_are_skipped_or_named(tmp_path):
    path, net = tmp_path / "survey.csv", bdl.BeliefNet({"Q1": ["No", "Yes"]})
    path.write_text('Q1,Q2\nDo you?,Age?\n"{""ImportId"":""QID1""}",{}\nYes,3\nNo,4\n')
    assert bdl.read_cases(path, net)["Q1"].tolist() == ["Yes", "No"]
    path.write_text("Q1,Q2\nDo you?,Age?\nYes,3\nNo,4\nNo,5\n")
    with pytest.raises(bdl.BDLError, match="line 2: This seems to be another heading row"):
        bdl.net_for("P(Q1=Yes)", path)
    path.write_text("Q1,Q2\n1.5,lost\n2.5,3\n3.5,4\n4.5,5\n")
    assert bdl.net_for("mean(Q1)", path).covariates == ("Q2",)


def test_a_repeated_heading_matters_only_if_it_is_used(tmp_path):
    (path := tmp_path / "cases.csv").write_text("Done?,x,Done?\n1,no,1\n2,yes,1\n")
    assert len(bdl.read_cases(path, bdl.net_for("P(x=yes)", path))) == 2
    with pytest.raises(bdl.BDLError, match="More than one column"):
        bdl.net_for("P(Done?=1)", path)


def test_json_lines_keep_their_text(tmp_path):
    records = [{"id": "007", "x": True, "spans": [1]}, {"id": "008", "x": None}]
    (path := tmp_path / "cases.jsonl").write_text("\n".join(map(json.dumps, records)))
    found = bdl.read_cases(path, bdl.BeliefNet({"x": ["False", "True"]}))["x"]
    assert found.dropna().to_dict() == {"007": "True"} and len(found) == 2


def test_sas_transport_files(tmp_path):
    pytest.importorskip("pyreadstat").write_xport(
        pd.DataFrame({"x": [0, 1, None]}), tmp_path / "a.xpt"
    )
    found = bdl.read_cases(tmp_path / "a.xpt", bdl.BeliefNet({"x": ["0", "1"]}))["x"]
    assert found.cat.codes.tolist() == [0, 1, -1]


def test_a_number_with_a_few_labels_keeps_its_numbers_but_not_its_codes(tmp_path):
    frame, path = pd.DataFrame({"x": [*range(60, 86), -2]}), tmp_path / "ages.dta"
    frame.to_stata(path, write_index=False, value_labels={"x": {85: "85 and over", -2: "Filter"}})
    with pytest.raises(bdl.BDLError, match="x holds 'Filter' in 1 cell"):
        bdl.net_for("mean(x)", path)
    net = bdl.net_for("mean(x)", path, missing={"x": ["Filter"]})
    assert bdl.read_cases(path, net)["x"].mean() == 72.5
