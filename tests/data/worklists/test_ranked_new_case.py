"""A ranking calls the case that does not exist yet "new", and `record` enrols it."""

import pandas as pd
import pytest

import bdl_pymc as bdl

pytestmark = pytest.mark.filterwarnings("ignore::bdl_pymc.errors.BDLWarning")


def results(*rows):
    return pd.DataFrame(rows, columns=["case", "variable", "result"])


def written(path, *rows):
    """Write a worklist for these cells, and give it back with their results filled in."""
    bought = results(*rows)
    bdl.write_worklist(bought.assign(cost=1), path)
    read = pd.read_excel if path.suffix == ".xlsx" else pd.read_csv
    return read(path, dtype=str).assign(result=bought["result"])


@pytest.fixture(params=["frame", "frame with an index", "frame with ids", "file", "file with ids"])
def record(request, tmp_path, garden):
    """Records into one growing table of two cases, and gives its cases as they are then read."""
    table = pd.DataFrame({"Soil": ["loam", "clay"], "Crop": ["good", None]})
    if request.param.endswith("ids"):
        table.insert(0, "id", ["a", "b"])
    if request.param.endswith("index"):
        table.index = ["a", "b"]
    path = tmp_path / "cases.csv"
    table.to_csv(path, index=False)

    def record(worklist):
        nonlocal table
        if request.param.startswith("file"):
            bdl.record(path, worklist, path, net=garden)
            cases = bdl.read_cases(path, garden)
        else:
            table = bdl.record(table, worklist, net=garden)
            cases = bdl.read_cases(table, garden)
        cells = cases[["Soil", "Crop"]].astype(object).fillna("")
        assert cells[:2].to_numpy().tolist() == [["loam", "good"], ["clay", ""]]
        return {case: tuple(row) for case, row in cells[2:].iterrows()}

    return record


def test_the_best_probe_can_be_recorded():
    net, _ = bdl.load_example("sprinkler")
    cases = net.sample(20, random_seed=1)
    best = bdl.rank_probes(bdl.fit(net, cases, method="exact", random_seed=1)).head(1)
    assert best["case"].tolist() == ["new"]
    variable = best["variable"].iloc[0]
    merged = bdl.record(cases, best.assign(result=net.states[variable][0]))
    assert len(merged) == 21
    assert merged.loc["new-1"].dropna().to_dict() == {variable: net.states[variable][0]}


def test_each_list_enrols_one_case(record):
    both = results(("new", "Soil", "sand"), ("new", "Crop", "poor"))
    assert record(results(("new", "Soil", ""))) == {}
    assert record(both[:1]) == {"new-1": ("sand", "")}
    assert record(both) == {"new-1": ("sand", ""), "new-2": ("sand", "poor")}


def test_the_names_of_the_other_lines_are_left_to_them(record):
    bought = results(("new", "Soil", "sand"), ("new-1", "Soil", ""), ("new-2", "Crop", "good"))
    assert record(bought) == {"new-2": ("", "good"), "new-3": ("sand", "")}


@pytest.mark.parametrize("suffix", [".csv", ".xlsx"])
def test_a_written_list_finds_its_case_again(record, tmp_path, suffix):
    record(results(("new-1", "Soil", "clay")))
    first = written(tmp_path / f"a{suffix}", ("new", "Soil", "sand"), ("new", "Crop", "poor"))
    second = written(tmp_path / f"b{suffix}", ("new", "Soil", "sand"))
    for worklist in (first[:1], second, first, second):
        enrolled = record(worklist)
    assert enrolled == {"new-1": ("clay", ""), "new-2": ("sand", "poor"), "new-3": ("sand", "")}
    with pytest.raises(bdl.BDLError, match="several worklists"):
        record(pd.concat([first, second], ignore_index=True))


def test_no_result_goes_into_a_real_case_of_that_name():
    cases = pd.DataFrame({"Soil": [None, None]}, ["New", "old"])
    merged = bdl.record(cases, results(("new", "Soil", "sand"), ("New", "Soil", "clay")))
    assert merged["Soil"].dropna().to_dict() == {"New": "clay", "new-1": "sand"}
    cases.index = ["new", "old"]
    for table in (cases, cases.rename_axis("id").reset_index()):
        with pytest.raises(bdl.BDLError, match="The id 'new' is kept"):
            bdl.record(table, results(("new", "Soil", "sand")))
