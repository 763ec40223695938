import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bdl_pymc as bdl
from bdl_pymc.cli.app import main
from bdl_pymc.posterior.trace import net_of

QUESTION = "P(death=1 | assay >= 5) - P(death=1 | assay < 5)"
INIT = ["init", "data/people.csv", "--question", QUESTION, "--cost", "assay=10", "-o", "study.toml"]
FIT = ["fit", "study.toml", "data/people.csv", "-o", "study.nc", "--draws", "300", "--cores", "1"]


@pytest.fixture
def whole(tmp_path, monkeypatch):
    """The truth behind data/people.csv, in which -9 stands for an assay that was not done."""
    monkeypatch.chdir(tmp_path)
    rng, size = np.random.default_rng(0), 400
    assay = rng.normal(5, 2, size).round(2)
    frame = pd.DataFrame(
        {
            "person": [f"p{i}" for i in range(size)],
            "assay": assay,
            "death": (rng.random(size) < np.where(assay >= 5, 0.5, 0.2)).astype(int),
            "note\n[x]": [f"call back {i // 2}" for i in rng.permutation(size)],
        }
    )
    Path("data").mkdir()
    frame.assign(assay=frame["assay"].where(frame.index < 100, -9)).to_csv(INIT[1], index=False)
    return frame.set_index("person")


def test_a_whole_round_needs_no_flags(whole, capsys):
    assert main([*INIT, "--missing", "assay=-9", "--no-new-cases"]) == 0
    assert "The case ids are in person." in capsys.readouterr().out
    assert main([*FIT, "--random-seed", "1"]) == 0
    first, *others = capsys.readouterr().out.splitlines()
    assert first.startswith("The difference in the probability that death is 1, between cases")
    assert "with 95% probability" in first and not any("nats" in line for line in others)
    assert "The table lacks 75% of assay" in "".join(others)
    assert any("should narrow from a width of" in line for line in others)

    assert main(["next", "study.nc", "--budget", "500", "-o", "list.csv"]) == 0
    work = pd.read_csv("list.csv")
    assert set(work["variable"]) == {"assay"} and len(work) == 50
    work.assign(result=whole.loc[work["case"], "assay"].to_numpy()).to_csv("list.csv", index=False)
    assert main(["record", INIT[1], "list.csv", "-o", INIT[1]]) == 0
    table = pd.read_csv(INIT[1], index_col="person")
    assert table.loc[work["case"], "assay"].equals(whole.loc[work["case"], "assay"])
    assert (table["assay"] == -9).sum() == 250

    capsys.readouterr()
    assert main(["budget", "study.nc", "--budgets", "500", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["loss"] == "variance"
    assert main(["report", "study.nc", "-o", "report.html"]) == 0
    page = Path("report.html").read_text()
    order = ["with 95% probability", "Doubts", "Who was", "should narrow", "seed 1.", "R-hat is"]
    assert sorted(order, key=page.index) == order and "nats" not in page

    Path("study.toml").rename("moved.toml")
    assert main(["record", INIT[1], "list.csv", "-o", INIT[1]]) == 1
    assert "study file ../study.toml, which cannot be found" in capsys.readouterr().err


def test_the_study_file_reads_back_as_the_net_for_the_question(whole, capsys):
    assert main([*INIT, "--missing", "-9", "--enrolment-cost", "25"]) == 0
    net = bdl.read_network("study.toml")
    settings = {"missing": [-9], "enrolment_cost": 25, "explore": 0.1, "id_column": "person"}
    with pytest.warns(bdl.BDLWarning, match="free text"):
        assert net == bdl.net_for(QUESTION, INIT[1], costs={"assay": 10}, **settings)
    bdl.write_network(net, "copy.toml")
    assert bdl.read_network("copy.toml") == net == pickle.loads(pickle.dumps(net))

    before = Path("study.toml").read_text() + "# Agreed with the laboratory.\n"
    Path("study.toml").write_text(before)
    assert main(["convert", "copy.toml", "study.toml"]) == 1
    assert main(INIT) == 1 and Path("study.toml").read_text() == before
    Path("study.toml").write_text(before.replace("explore =", "explor ="))
    assert main(FIT) == 1
    assert "Did you mean 'explore'" in capsys.readouterr().err


def test_a_graph_that_forces_the_answer_is_doubted_beside_it(whole, capsys):
    whole.to_csv("whole.csv")
    Path("apart.dag").write_text("assay\ndeath\n")
    arguments = ["apart.dag", "whole.csv", "--bins", "assay=5,", "--question", QUESTION]
    assert main(["fit", *arguments, "--draws", "300", "--cores", "1", "--json"]) == 0
    doubts = " ".join(json.loads(capsys.readouterr().out)["doubts"])
    assert "The graph forces" in doubts and "more than chance allows" in doubts


def test_an_intervention_on_a_range_gets_its_cut_point_and_names_the_confounders_gaps(
    whole, capsys
):
    whole.assign(sex=np.resize(["F", "M", None, "M"], len(whole))).to_csv(INIT[1])
    effect = "P(death=1 | do(assay >= 5)) - P(death=1 | do(assay < 5))"
    assert main([*INIT[:3], effect, "--adjust", "sex", "-o", "study.toml"]) == 0
    assert "Covariates: assay, death" in capsys.readouterr().out
    assert main(FIT) == 0
    assert "The table lacks 25% of sex" in capsys.readouterr().out


def test_a_column_that_looks_like_weights_is_asked_about_unless_it_has_a_role(whole, capsys):
    whole.assign(weight=np.resize([1, 2, 3], len(whole))).to_csv(INIT[1])
    for flags, is_asked in [([], True), (["--weight-column", "weight"], False)]:
        assert main([*INIT[:-1], f"{is_asked}.toml", *flags]) == 0
        assert ("holds survey weights" in capsys.readouterr().err) == is_asked
    assert main([*INIT[:3], "P(death=1 | weight >= 2)", "-o", "study.toml"]) == 0
    assert "holds survey weights" not in capsys.readouterr().err


def test_a_cut_point_typed_as_a_number_of_bins_gets_a_warning(whole, capsys):
    whole.assign(sbp=np.linspace(100, 180, len(whole))).to_csv(INIT[1])
    init = [*INIT[:3], "P(death=1 | sbp)", "--bins"]
    assert main([*init, "sbp=140", "-o", "many.toml"]) == 0
    assert "write 140.0" in capsys.readouterr().err
    assert main([*init, "sbp=140.0", "-o", "one.toml"]) == 0
    assert bdl.read_network("one.toml").states["sbp"].cuts == (140,)


def test_a_cap_of_one_new_case_is_not_mistaken_for_a_switch():
    net = bdl.BeliefNet({"A": [0, 1]}, study={"new_cases": 1})
    assert bdl.BeliefNet(**net.to_dict()).study.new_cases is not True


def test_a_stored_study_file_trace_and_worklist_open_whole(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    formats = Path(__file__).parents[1] / "formats"
    net = bdl.read_network(shutil.copy(formats / "study_v2.toml", "."))
    assert net.study.question == ("P(ill=yes | age >= 50)",) and net.study.explore == 0.1
    assert net.states["age"].cuts == (50,) and net.costs["ill"] == 5

    idata = bdl.read_trace(formats / "trace-2-study.nc")
    assert net_of(idata) == net
    assert idata["study"]["weights"].to_numpy().tolist() == [1, 2, 1, 3]

    Path("people.csv").write_text("id,age,ill,weight\na,31,no,1\nb,62,yes,2\nc,45,-9,1\nd,70,,3\n")
    pd.read_csv(formats / "worklist_v2_study.csv").assign(result="yes").to_csv("list.csv")
    assert main(["record", "people.csv", "list.csv", "-o", "people.csv"]) == 0
    assert pd.read_csv("people.csv")["ill"].tolist() == ["no", "yes", "yes", "yes"]
