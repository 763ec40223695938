"""A file's order of its levels is kept, since the first is a regression's reference."""

import pandas as pd
import pyreadstat
import pytest

import bdl_pymc as bdl

pytestmark = pytest.mark.filterwarnings("ignore::bdl_pymc.errors.BDLWarning")

LABELS = {0: "never", 1: "former", 2: "current", 3: "asked later"}
LEVELS = ["never", "former", "current"]
CODES = pd.DataFrame({"smoking": [2, 1, 0, 3, 2, 0], "ill": [0, 1, 1, 0, 1, 0]})
NET = bdl.BeliefNet({"ill": ["0", "1"]}, prior={"ill": bdl.Regression(["smoking"])})


def source_of(kind, folder):
    path = folder / f"t.{kind}"
    frame = CODES.assign(smoking=pd.Categorical.from_codes(CODES["smoking"], [*LABELS.values()]))
    if kind == "frame":
        return frame
    if kind == "dta":
        CODES.to_stata(path, value_labels={"smoking": LABELS}, write_index=False)
    elif kind == "sav":
        labels, measure = {"smoking": LABELS}, {"smoking": "ordinal"}
        pyreadstat.write_sav(CODES, path, variable_value_labels=labels, variable_measure=measure)
    elif kind == "parquet":
        frame.assign(smoking=frame["smoking"].cat.as_ordered()).to_parquet(path)
    else:
        head = "@relation r\n@attribute smoking {never,former,current,'asked later'}\n"
        rows = frame.to_csv(header=False, index=False).replace("asked later", "'asked later'")
        path.write_text(f"{head}@attribute ill {{0,1}}\n@data\n{rows}")
    return path


@pytest.mark.parametrize("kind", ["frame", "dta", "sav", "parquet", "arff"])
def test_covariates_and_variables_keep_the_order(kind, tmp_path):
    source, missing = source_of(kind, tmp_path), {"smoking": ["asked later"]}
    smoking = bdl.read_cases(source, NET, missing=missing)["smoking"]
    assert smoking.cat.categories.tolist() == LEVELS
    assert smoking.cat.codes.tolist() == [2, 1, 0, -1, 2, 0]
    assert smoking.cat.ordered == (kind in ("sav", "parquet"))
    states = bdl.net_for("P(smoking=never)", source, missing=missing).states["smoking"]
    assert list(states) == LEVELS
    assert isinstance(states, bdl.Ordered) == smoking.cat.ordered


def test_recording_into_plain_text_says_that_the_order_is_lost(tmp_path):
    path, nothing = source_of("dta", tmp_path), pd.DataFrame(columns=["case", "variable", "result"])
    with pytest.warns(bdl.BDLWarning, match="the order of the levels of smoking"):
        bdl.record(path, nothing, path)


def test_a_study_keeps_the_order_for_plain_text(tmp_path):
    frame = pd.DataFrame({"smoking": pd.Categorical(LEVELS * 10, LEVELS), "ill": [0, 1] * 15})
    bdl.write_network(bdl.net_for("P(ill=1)", frame), tmp_path / "study.toml")
    frame.to_csv(tmp_path / "cases.csv", index=False)
    cases = bdl.read_cases(tmp_path / "cases.csv", bdl.read_network(tmp_path / "study.toml"))
    assert cases["smoking"].cat.categories.tolist() == LEVELS
    chosen = bdl.net_for("P(ill=1)", tmp_path / "cases.csv", levels={"smoking": ["former"]})
    assert chosen.study.levels == {"smoking": ("former", "current", "never")}
    with pytest.raises(bdl.BDLError, match="no level 'ex'"):
        bdl.net_for("P(ill=1)", frame, levels={"smoking": ["ex"]})


def test_a_code_with_no_label_stands_in_its_place(tmp_path):
    labels = {"smoking": {0: "never", 1: "former", 3: "current"}}
    CODES.to_stata(path := tmp_path / "t.dta", value_labels=labels, write_index=False)
    levels = bdl.read_cases(path, NET)["smoking"].cat.categories.tolist()
    assert levels == ["never", "former", "2", "current"]
