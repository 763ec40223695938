"""Raw numbers for bins, and codes for missing, from the table to the worklist and back."""

import numpy as np
import openpyxl
import pandas as pd
import pytest

import bdl_pymc as bdl
from bdl_pymc.cli.app import main
from bdl_pymc.data.row_order import cell_keys

NET = bdl.BeliefNet({"age": bdl.Bins([40, 55.5]), "ill": ["no", "yes"]}, {"ill": ["age"]})
LOW, MIDDLE, HIGH = NET.states["age"]


def results(*lines):
    return pd.DataFrame(lines, columns=["case", "variable", "result"])


def codes(frame, variable="age"):
    return frame[variable].cat.codes.tolist()


@pytest.mark.parametrize(
    "text",
    [
        "age,ill\n39.99,no\n40,no\nNA,no\n55.500,yes\n-1e2,no\n40 to 55.5,no\n",
        "age;ill\n39,99;no\n40;no\n;no\n55,500;yes\n\u2212100;no\n 41,0 ;no\n",
    ],
)
def test_numbers_fall_in_bins_that_are_closed_on_the_left(saved, text):
    assert codes(bdl.read_cases(saved("cases.csv", text), NET)) == [0, 1, -1, 2, 0, 1]


@pytest.mark.parametrize("dtype", ["float32", "float64", "Float64", object, "category"])
def test_a_number_on_a_cut_goes_up_whatever_its_type(dtype):
    net = bdl.BeliefNet({"x": bdl.Bins([0.7])})
    frame = pd.DataFrame({"x": pd.Series([0.7, 0.69, None], dtype=dtype)})
    assert codes(bdl.read_cases(frame, net), "x") == [1, 0, -1]


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        ("1,250", "thousands"),
        ("1.250;no\n2,5", "thousands"),
        ("<50", "bin"),
        ("inf", "takes a number"),
    ],
)
def test_what_is_not_clearly_one_number_is_refused(saved, cells, cause):
    with pytest.raises(bdl.BDLError, match=f"line 2, column 'age': .*{cause}"):
        bdl.read_cases(saved("cases.csv", f"age;ill\n{cells};no\n"), NET)


def test_a_range_inside_one_bin_falls_in_it(saved):
    assert codes(bdl.read_cases(saved("cases.csv", "age,ill\n<5,no\n>60,no\n"), NET)) == [0, 2]


def test_bins_have_equal_counts_and_keep_ties_together():
    frame = pd.DataFrame({"x": np.random.default_rng(1).lognormal(size=1000)})
    frame["tied"] = [0] * 700 + list(range(1, 301))
    states = {"x": bdl.Bins(10), "tied": bdl.Bins(10), "hidden": ["a", "b"]}
    net = bdl.BeliefNet.from_arcs([("hidden", "x"), ("x", "tied")], frame, states, bdl.Pooled())
    with pytest.warns(bdl.BDLWarning, match="No column for 'hidden'"):
        cases = bdl.read_cases(frame, net)
    assert codes(cases, "x") == pd.qcut(frame["x"], 10, labels=False).tolist()
    assert cases["tied"].value_counts(sort=False).tolist() == [700, 100, 100, 100]
    assert net.prior_description == "pooled"
    with pytest.raises(bdl.BDLError, match=r"bdl\.Bins\(5\).*--bins x=5"):
        bdl.BeliefNet.from_arcs([], frame)


def test_bins_count_cases_and_not_rows_or_codes(saved):
    table = saved("cases.csv", "x,n\n1,50\n2,10\n3,10\n4,30\n-9,500\n")
    options = {"count_column": "n", "missing": [-9], "states": {"x": bdl.Bins(2)}}
    assert bdl.read_network(saved("net.dag", "x"), table, **options).states["x"].cuts == (2,)


def test_codes_empty_cells_and_are_counted(saved):
    table = saved("cases.csv", "id,age,ill\n-9,-9.0,no\n2,99,Refused\n3,-9,-9\n")
    missing = {"*": [-9, 77], "ill": ["refused"]}
    with pytest.warns(bdl.BDLWarning) as caught:
        cases = bdl.read_cases(table, NET, "id", missing=missing)
    assert (codes(cases), codes(cases, "ill")) == ([-1, 2, -1], [0, -1, -1])
    assert cases.index.tolist() == [-9, 2, 3]
    assert [str(warning.message) for warning in caught] == [
        "The code '-9' for missing emptied 2 cells of age, 1 cell of ill.",
        "The code '77' for missing emptied no cell.",
        "The code 'refused' for missing emptied 1 cell of ill.",
    ]
    with pytest.raises(bdl.BDLError, match="no column 'agee'"):
        bdl.read_cases(table, NET, "id", missing={"agee": [99]})


def test_a_result_replaces_a_code_and_keeps_the_decimal_mark(saved):
    table = saved("cases.csv", "age;ill\n41,5;no\n-9;yes\n-9;no\n")
    found = results((1, "age", 47.125), (2, "age", -9), (0, "age", "41.50"))
    for _ in range(2):
        with pytest.warns(bdl.BDLWarning, match="not yet known"):
            bdl.record(table, found, table, net=NET, missing=[-9])
        assert table.read_text() == "age;ill\n41,5;no\n47,125;yes\n-9;no\n"
    with pytest.raises(bdl.BDLError, match="already has '41,5'"):  # though in the same bin
        bdl.record(table, results((0, "age", 42)), net=NET)


@pytest.mark.parametrize("net", [NET, None])
def test_a_number_stays_a_number_in_a_frame_and_a_workbook(tmp_path, net):
    frame = pd.DataFrame({"age": [41.5, None], "ill": ["no", "yes"]})
    found = results((1, "age", "47,25"))
    assert bdl.record(frame, found, net=net)["age"].tolist() == [41.5, 47.25]
    frame.to_excel(path := tmp_path / "cases.xlsx", index=False)
    bdl.record(path, found, path, net=net)
    assert openpyxl.load_workbook(path).active["A3"].value == 47.25


def test_a_study_takes_numbers():
    net = bdl.BeliefNet({"age": NET.states["age"]})
    study = bdl.run_study(net, lambda case, variable: 47.2, budget=2, progressbar=False)
    assert study.cases["age"].tolist() == [MIDDLE, MIDDLE]


def test_a_round_of_commands(saved, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    rows = [f"{20 + 1.5 * row},{'yes' if row % 3 else 'no'}" for row in range(30)]
    table = saved("cases.csv", "\n".join(["age,ill", "-9,no", *rows, ""]))
    saved("net.dag", "age -> ill")
    for command in (
        "convert net.dag net.toml --cases cases.csv --bins age=3 --missing -9,99 --prior pooled",
        "fit net.toml cases.csv -o fit.nc --missing age=-9 --prior flat --method exact",
        "next fit.nc --budget 1 --no-new-cases -o list.csv",
        "learn cases.csv --bins age=40, --missing -9 --prior pooled --method chow_liu -o l.toml",
    ):
        assert not main(command.split()), capsys.readouterr().err
    assert "emptied 1 cell of age" in capsys.readouterr().err
    assert bdl.read_network("net.toml").states["age"].cuts == (35, 50)
    learned = bdl.read_network("l.toml")
    assert (learned.states["age"].cuts, learned.prior_description) == ((40,), "pooled")
    worklist = pd.read_csv("list.csv")
    assert worklist[["case", "variable", "enter"]].to_numpy().tolist() == [
        ["row 2", "age", "a number"]
    ]
    worklist.assign(result=33.3).to_csv("list.csv", index=False)
    command = "record cases.csv list.csv -o cases.csv --net net.toml --missing -9"
    assert not main(command.split()), capsys.readouterr().err
    recorded = pd.read_csv(table, dtype=str)
    assert recorded[["age", "ill"]][:2].to_numpy().tolist() == [["33.3", "no"], ["20.0", "no"]]


def test_a_number_has_one_digest_however_it_is_saved():
    spellings = [1234.56789, "1234.56789", " 1234,56789", "1.23456789e3", "1234.57"]
    assert len(set(cell_keys(pd.Series(spellings), 4))) == 1
