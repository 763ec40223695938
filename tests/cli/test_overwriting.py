"""A file is replaced only if nothing that the user put there is lost, or on request."""

import gzip
import os
import stat
from pathlib import Path

import h5py
import openpyxl
import pandas as pd
import pytest
from matplotlib import pyplot as plt

import bdl_pymc as bdl
from bdl_pymc.cli.app import main
from bdl_pymc.files import locked

pytestmark = pytest.mark.filterwarnings("ignore::bdl_pymc.errors.BDLWarning")

NET = bdl.BeliefNet({"A": ["no", "yes"], "B": ["x", "y"]}, {"B": ["A"]}, prior=20)
FIT = "fit net.toml cases.csv --method exact --draws 100 -o"
NETS = ["toml", "bif", "xmlbif", "net", "xdsl", "dag", "dagitty", "dot", "bif.gz"]
COMMANDS = [
    *(f"convert net.toml out.{suffix}" for suffix in NETS),
    *(f"learn cases.csv --method chow_liu --plot out.{suffix}" for suffix in ("png", "svg", "pdf")),
    "learn cases.csv --method chow_liu -o out.toml",
    "init cases.csv --question P(B=x|A=no) -o out.toml",
    f"{FIT} out.nc",
    "protocol study.nc --budget 50 -o out.json",
    "report study.nc --budget 2 -o out.html",
    "predict study.nc cases.csv B -o out.csv",
    "predict study.nc cases.csv B -o out.xlsx",
    "next study.nc --budget 2 -o out.csv",
    "simulate net.toml --budget 2 --replicates 2 --cores 1 --policy random -o out.nc",
]


@pytest.fixture(autouse=True)
def idata(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("cases.csv").write_text("A,B\n" + "no,x\nyes,y\nno,y\nyes,\n" * 5)
    bdl.write_network(NET, "net.toml")
    idata = bdl.fit(NET, bdl.read_cases("cases.csv", NET), "exact", draws=100, random_seed=0)
    bdl.write_trace(idata, "study.nc")
    return idata


def edit(path):
    if path.suffix == ".nc":
        with h5py.File(path, "r+") as file:
            file.attrs["note"] = "mine"
    elif path.suffix == ".xlsx":
        book = openpyxl.load_workbook(path)
        book.create_sheet("mine")["A1"] = "note"
        book.save(path)
    elif path.suffix == ".csv":
        pd.read_csv(path).assign(note="mine").to_csv(path, index=False)
    elif path.suffix in (".png", ".svg", ".pdf"):
        plt.figure().savefig(path)
    elif path.suffix == ".gz":
        path.write_bytes(gzip.compress(b"// mine\n" + gzip.decompress(path.read_bytes())))
    else:
        path.write_bytes(path.read_bytes().replace(b"B", b"C"))


@pytest.mark.parametrize("command", COMMANDS)
def test_a_command_runs_again_until_its_output_is_edited(command, capsys):
    words = command.split()
    output = Path(words[-1])
    assert [main(words), main(words)] == [0, 0]
    edit(output)
    edited = output.read_bytes()
    capsys.readouterr()
    assert main(words) == 1 and output.read_bytes() == edited
    printed = capsys.readouterr()
    assert not printed.out and "--overwrite" in printed.err
    assert main([*words, "--overwrite"]) == 0 and output.read_bytes() != edited


@pytest.mark.parametrize("name", ["mine.toml", "mine.nc", "mine.json", "mine.html"])
def test_python_keeps_a_file_that_was_written_by_hand(name, idata):
    def write(**options):
        match Path(name).suffix:
            case ".toml":
                bdl.write_network(NET, name, **options)
            case ".nc":
                bdl.write_trace(idata, name, **options)
            case ".json":
                bdl.write_protocol(bdl.design_protocol(idata, 50), name, **options)
            case ".html":
                bdl.plots.write_report(idata, name, 2, **options)

    text = 'format = 1\n[variables.A]\nstates = ["no", "yes"]\n'
    Path(name).write_text(text)
    with pytest.raises(bdl.BDLError, match="overwrite=True"):
        write()
    assert Path(name).read_text() == text
    write(overwrite=True)
    write()


def test_one_kind_of_output_does_not_replace_another():
    assert main(["init", "cases.csv", "--question", "P(B=x|A=no)", "-o", "study.toml"]) == 0
    assert main(["convert", "net.toml", "study.toml"]) == 1
    assert main(["simulate", "net.toml", "--budget", "2", "-o", "study.nc"]) == 1


def test_a_changed_prediction_is_kept():
    words = ["predict", "study.nc", "cases.csv", "B", "-o", "out.csv"]
    assert main(words) == 0
    table = pd.read_csv("out.csv")
    table.loc[0, "probability"] = 1
    table.to_csv("out.csv", index=False)
    assert main(words) == 1


def mode(name):
    return stat.S_IMODE(Path(name).stat().st_mode)


@pytest.fixture
def other_group():
    groups = {12345} if os.geteuid() == 0 else set(os.getgroups()) - {os.getegid()}
    if not groups:
        pytest.skip("this user has only one group")
    return min(groups)


@pytest.mark.parametrize("table_mode", [0o600, 0o640])
def test_a_trace_is_no_more_open_than_its_table(table_mode, capsys):
    assert mode("study.nc") == 0o600  # Python does not know the table
    Path("study.nc").chmod(0o666)
    Path("cases.csv").chmod(table_mode)
    for name in ("study.nc", "new.nc"):
        assert main([*FIT.split(), name]) == 0
        assert mode(name) == table_mode and "holds the cases" in capsys.readouterr().err


@pytest.mark.may_skip
def test_a_trace_is_open_only_to_the_group_of_its_table(other_group):
    os.chown("cases.csv", -1, other_group)
    for name in ("cases.csv", "study.nc"):
        Path(name).chmod(0o660)
    assert [main([*FIT.split(), name]) for name in ("study.nc", "new.nc")] == [0, 0]
    assert (mode("new.nc"), Path("new.nc").stat().st_gid) == (0o660, other_group)
    assert mode("study.nc") == 0o600  # it keeps its own group, which may not read the table


@pytest.mark.may_skip
def test_recording_keeps_the_group_and_leaves_no_lock(other_group):
    Path("lab.csv").write_text("id,A,B\np1,no,\n")
    os.chown("lab.csv", -1, other_group)
    Path("lab.csv").chmod(0o660)
    before = set(Path().iterdir())
    results = pd.DataFrame({"case": ["p1"], "variable": "B", "result": "x"})
    bdl.record("lab.csv", results, "lab.csv", id_column="id")
    assert (mode("lab.csv"), Path("lab.csv").stat().st_gid) == (0o660, other_group)
    assert set(Path().iterdir()) == before


def test_a_lock_that_a_crash_leaves_is_open_to_everyone():
    with locked(Path("cases.csv")):
        assert list(map(mode, Path().glob(".*lock"))) == [0o666]
    assert not list(Path().glob(".*lock"))
