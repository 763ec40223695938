"""Results reach the subject that the worklist showed, and the worklist shows nothing else."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bdl_pymc as bdl
from bdl_pymc.cli.app import main
from bdl_pymc.posterior.trace import from_trace, net_of

pytestmark = pytest.mark.filterwarnings("ignore::bdl_pymc.errors.BDLWarning")

FORMATS = Path(__file__).parents[1] / "formats"
NET = bdl.BeliefNet({"ill": ["no", "yes"], "test": ["neg", "pos"]}, {"test": ["ill"]})
SIZE = 80
SERIAL = np.arange(1, SIZE + 1)


@pytest.fixture
def people(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    bdl.write_network(NET, "net.toml")
    rng = np.random.default_rng(0)
    return pd.DataFrame({"ill": rng.choice(["no", "yes"], SIZE), "test": ["neg", *[None] * 79]})


def planned(name="list.csv", table="cases.csv", seed="1"):
    fit = ["fit", "net.toml", table, "-o", "fit.nc", "--method", "exact", "--random-seed", "1"]
    assert main(fit) == 0
    buy = ["next", "fit.nc", "--budget", "10", "--no-new-cases", "--random-seed", seed]
    assert main([*buy, "-o", name]) == 0
    return pd.read_csv(name)


def recorded(work, table="cases.csv"):
    work.assign(result="pos").to_csv("back.csv", index=False)
    return main(["record", table, "back.csv", "-o", table])


def rows_of(work):
    return sorted(work["case"].str.removeprefix("row ").astype(int))


def rows_with_results():
    lines = Path("cases.csv").read_text().splitlines()
    return [row for row, line in enumerate(lines, 1) if "pos" in line]


@pytest.mark.parametrize(
    ("heading", "ids"),
    [
        *((name, SERIAL * 7) for name in ["MRN", "record_id", "Patient No.", "SubjectID", "id"]),
        ("NHS number", SERIAL * 7),
        ("Nummer", SERIAL[::-1]),
        ("tube", [f"T-{7 * number:03}" for number in SERIAL]),
    ],
)
def test_an_id_is_found_wherever_it_stands(people, heading, ids):
    people = people.assign(site_id=SERIAL % 4, **{heading: ids})
    people.to_csv("cases.csv", index=False)
    for source in (people, "cases.csv"):
        assert bdl.read_cases(source, NET).index.tolist() == list(ids)


def test_what_is_no_id(people):
    people.insert(0, "income", np.sort(np.random.default_rng(1).choice(90_000, SIZE, False)))
    people = people.assign(site_id=SERIAL % 4, patient_id=SERIAL // 2, case=SERIAL % 2)
    people["name"] = [f"Ann {chr(0x100 + number)}" for number in SERIAL]
    assert bdl.read_cases(people, NET).index.tolist() == list(range(SIZE))
    own = people.assign(MRN=SERIAL).set_index("name")
    assert bdl.read_cases(own, NET).index.tolist() == people["name"].tolist()


@pytest.mark.parametrize(
    ("cell", "message"), [("3", "'3' is repeated in line 4, line 12"), ("", "no id in line 12")]
)
def test_an_id_with_a_repeat_or_a_blank_is_refused(people, cell, message):
    people["MRN"] = SERIAL.astype(str)
    people.loc[10, "MRN"] = cell
    people.to_csv("cases.csv", index=False)
    with pytest.raises(bdl.BDLError, match=message):
        bdl.read_cases("cases.csv", NET)


@pytest.mark.parametrize("route", ["commands", "raw frame", "read_cases"])
def test_results_reach_the_ids_on_the_worklist(people, route):
    people.assign(MRN=SERIAL).to_csv("cases.csv", index=False)
    if route != "commands":
        cases = pd.read_csv("cases.csv")
        cases = cases if route == "raw frame" else bdl.read_cases(cases, NET)
        idata = bdl.fit(NET, cases, method="exact", random_seed=1)
        bdl.write_worklist(bdl.plan_probes(idata, 10, new_cases=False), "list.csv")
    work = planned() if route == "commands" else pd.read_csv("list.csv")
    pd.read_csv("cases.csv").sort_values("ill").to_csv("cases.csv", index=False)
    assert recorded(work) == 0
    assert set(pd.read_csv("cases.csv").query("test == 'pos'")["MRN"]) == set(work["case"])


@pytest.mark.parametrize("is_sorted", [False, True])
def test_without_ids_the_spreadsheets_rows_are_listed_and_filled(people, is_sorted):
    people = people.sort_values("ill") if is_sorted else people
    lines = people.to_csv(index=False).splitlines()
    Path("cases.csv").write_text("\n".join(["My study", "", *lines[:30], "", *lines[30:], ""]))
    first, second = planned(), planned("other.csv", seed="2")
    for work in (first[:4], second, first):
        assert recorded(work) == 0
    assert rows_with_results() == sorted({*rows_of(first), *rows_of(second)})
    assert ("bdl_case" in Path("cases.csv").read_text()) == is_sorted
    before, later = rows_with_results(), planned()
    assert recorded(later) == 0
    assert rows_with_results() == sorted(before + rows_of(later))


def test_a_sort_by_a_column_with_gaps_is_noticed(people, capsys):
    people = people.sort_values("ill").assign(age=[None, *range(179, 100, -1)])
    people.to_csv("cases.csv", index=False)
    work = planned()
    people.sort_values(["ill", "age"]).to_csv("cases.csv", index=False)
    assert recorded(work) == 1 and "sorted" in capsys.readouterr().err


@pytest.mark.parametrize("is_variable", [False, True])
def test_a_column_with_a_gap_still_tells_two_rows_apart(people, capsys, is_variable):
    if is_variable:
        bdl.write_network(bdl.BeliefNet({**NET.states, "age": bdl.Bins([140])}), "net.toml")
    people = people.assign(age=[None, *range(179, 100, -1)])
    people.to_csv("cases.csv", index=False)
    work = planned().query("variable == 'test'")[:1]
    row = rows_of(work)[0] - 2
    other = people.index[people["ill"] == people["ill"][row]].drop([0, row], errors="ignore")[0]
    people.rename(index={row: other, other: row}).sort_index().to_csv("cases.csv", index=False)
    assert recorded(work) == 1 and "sorted" in capsys.readouterr().err
    people.to_csv("cases.csv", index=False)
    assert recorded(work) == 0 and rows_with_results() == [row + 2]


def test_a_line_that_is_given_another_row_is_refused_until_its_check_is_gone(people):
    people.to_csv("cases.csv", index=False)
    work = planned()[:1].assign(case="row 81")
    assert recorded(work) == 1
    assert recorded(work.drop(columns="bdl_check")) == 0 and rows_with_results() == [81]


def test_leftover_lines_serve_as_unavailable_cells(people):
    people.to_csv("cases.csv", index=False)
    lost = planned()
    buy = "next fit.nc --budget 79 --no-new-cases --unavailable list.csv -o more.csv"
    assert main(buy.split()) == 0
    assert set(rows_of(pd.read_csv("more.csv"))) == set(range(3, 82)) - set(rows_of(lost))


def test_no_file_says_anything_of_one_rows_other_cells(people):
    """With other secrets, both files differ only in one short digest that all rows share."""
    traces, lists = [], []
    for seed in (1, 2):
        rng = np.random.default_rng(seed)
        secrets = {"hiv": rng.integers(2, size=SIZE), "zip": rng.integers(9, size=SIZE)}
        people.assign(**secrets).to_csv("cases.csv", index=False)
        lists.append(planned())
        traces.append(bdl.read_trace("fit.nc")["study"].to_dataset())
    assert traces[0].equals(traces[1])
    orders = [trace["cases"].attrs["order"] for trace in traces]
    assert orders[0][:-6] == orders[1][:-6]
    assert lists[0].replace(orders[0], orders[1], regex=True).equals(lists[1])


def test_a_frame_is_listed_by_its_rows_only_if_they_are_known(people):
    Path("cases.csv").write_text("My study\n\n" + people.to_csv(index=False))
    for cases, word, offset in [(people, "row", 2), (bdl.read_cases("cases.csv", NET), "index", 0)]:
        plan = bdl.plan_probes(bdl.fit(NET, cases, method="exact"), 5, new_cases=False)
        bdl.write_worklist(plan, "list.csv")
        work = pd.read_csv("list.csv")
        assert sorted(work["case"]) == sorted(f"{word} {case + offset}" for case in plan["case"])
        merged = bdl.record("cases.csv", work.assign(result="pos"))
        assert set(merged.index[merged["test"] == "pos"]) == set(plan["case"])


def test_older_positions_are_not_taken_for_ids(saved):
    table = saved("cases.csv", "name,Group,X,MRN\nbo,a,,1\nal,b,,2\n")
    assert bdl.record(table, FORMATS / "worklist_v2.csv")["X"].tolist() == ["", "s1", "s2"]
    unchecked = pd.DataFrame({"case": [1], "variable": "X", "result": "s1"})
    with pytest.raises(bdl.BDLError, match="could be the ids"):
        bdl.record(table, unchecked)
    table = saved("cases.csv", "X,MRN\n,501\n,502\n")
    assert bdl.record(table, unchecked)["X"].tolist() == ["", "s1"]


@pytest.mark.parametrize("name", ["trace-1.nc", "trace-2.nc", "trace-2-study.nc"])
def test_a_stored_trace_plans_a_list_that_records(name, tmp_path):
    idata = bdl.read_trace(FORMATS / name)
    net, cases = net_of(idata), from_trace(idata).cases
    plan = bdl.plan_probes(idata, 20, new_cases=False)
    bdl.write_worklist(plan, path := tmp_path / "list.csv")
    work = pd.read_csv(path)
    work["result"] = [net.states[name][0] for name in work["variable"]]
    before = net.decode(cases.codes, cases.ids)
    assert before.count().sum() + len(plan) == bdl.record(before, work, net=net).count().sum()


def test_version_3_of_the_worklist(tmp_path):
    table = Path(shutil.copy(FORMATS / "worklist_v3_cases.csv", tmp_path))
    merged = bdl.record(table, FORMATS / "worklist_v3.csv", net=NET)
    assert merged["test"].tolist() == ["neg", "pos", "neg", "pos"]
    table.write_text(table.read_text().replace("bo,no,neg\nal,yes,", "al,yes,\nbo,no,neg"))
    with pytest.raises(bdl.BDLError, match="sorted"):
        bdl.record(table, FORMATS / "worklist_v3.csv", net=NET)
