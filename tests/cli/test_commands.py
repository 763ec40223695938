import json
import subprocess
import sys

import pandas as pd
import pytest

import bdl_pymc as bdl
from bdl_pymc.cli.app import COMMANDS, main
from tests import oracles


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        assert main([str(argument) for argument in arguments]) == status
        printed = capsys.readouterr()
        return printed.err if status == 1 else printed.out

    return run


@pytest.fixture
def wilms(run, wilms_trace):
    bdl.write_trace(wilms_trace, "wilms.nc")
    return "wilms.nc"


@pytest.fixture
def small(run):
    net, frame = oracles.two_node_study()
    bdl.write_network(net, "net.toml")
    frame.to_csv("cases.csv", index=False)
    return "net.toml", "cases.csv"


def test_help_loads_nothing_heavy():
    script = (
        "import sys; from bdl_pymc.cli.app import main; main(['--help']); "
        "print([m for m in ('numpy', 'pandas', 'numba', 'pymc') if m in sys.modules])"
    )
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert printed.endswith("[]\n") and all(name in printed for name in COMMANDS)


def test_the_demo(run):
    printed = run("demo")
    assert "dropping the incomplete rows gives 0.212" in printed
    assert "200 cells in 200 cases cost 200 of 200" in printed
    assert "Results recorded: 200" in printed and printed.count("with 95% probability") == 2


def test_fit_prints_json_alone_on_stdout(run, small):
    result = json.loads(run("fit", *small, "-o", "study.nc", "--json", "--random-seed", 1))
    assert abs(result["expected_kl"] - 0.04697860) < 4 * result["mcse"]
    assert result["summary"][0]["entry"] == "P(A=0)" and result["prior"].startswith("flat")
    assert bdl.expected_kl(bdl.read_trace("study.nc")).mean == result["expected_kl"]


def test_three_rounds_of_fit_next_and_record(run, tmp_path):
    (net, cases), (_, truth) = bdl.load_example("wilms"), bdl.load_example("wilms_complete")
    bdl.write_network(net, "net.toml")
    cases.to_csv("cases.csv", index=False)
    losses = []
    for _ in range(3):
        fitted = run("fit", "net.toml", "cases.csv", "-o", "study.nc", "--json", "--random-seed", 1)
        losses.append(json.loads(fitted)["expected_kl"])
        run("next", "study.nc", "--budget", 70, "--no-new-cases", "-o", "work.csv")
        work = pd.read_csv("work.csv")
        assert work.columns[:4].tolist() == ["case", "variable", "cost", "result"]
        assert len(work) == 70
        positions = work["case"].str.removeprefix("row ").astype(int) - 2  # row 1 is the heading
        work.assign(result=truth.loc[positions, "central"].tolist()).to_csv("work.csv", index=False)
        filled = (tmp_path / "work.csv").read_bytes()
        assert "holds a result" in run(
            "next", "study.nc", "--budget", 5, "-o", "work.csv", status=1
        )
        assert (tmp_path / "work.csv").read_bytes() == filled
        run("record", "cases.csv", "work.csv", "-o", "cases.csv")
    assert losses[0] > losses[1] > losses[2]
    assert pd.read_csv("cases.csv")["central"].isna().sum() == 2874 - 210


def test_next_takes_prices_targets_and_lost_cells(run, wilms, tmp_path):
    first = json.loads(run("next", wilms, "--budget", 3, "--json"))["plan"][0]
    (tmp_path / "lost.csv").write_text(f"case,variable\n{first['case']},central\n")
    flags = [
        "--cost",
        "central=2",
        "--unavailable",
        "lost.csv",
        "--target",
        "central",
        "--no-new-cases",
    ]
    result = json.loads(run("next", wilms, "--budget", 401, "--json", *flags))
    assert result["spent"] == 400 and first["case"] not in {row["case"] for row in result["plan"]}
    assert result["predicted_kl"] < result["expected_kl"] < 0.001
    assert "local=unfavourable" in run("next", wilms, "--budget", 50)
    assert "Nothing to buy" in run("next", wilms, "--budget", 0.5)
    assert len(run("next", wilms, "--top", 4).splitlines()) == 5


def test_query_budget_and_report(run, wilms, wilms_trace, tmp_path):
    printed = run("query", wilms, "relapse=yes", "--given", "central=unfavourable", "--json")
    (row,) = json.loads(printed)["queries"]
    assert row["mean"] == pytest.approx(bdl.query(wilms_trace, row["query"]).mean().item())
    printed = run(
        "budget",
        wilms,
        "--budgets",
        100,
        200,
        "--goal-kl",
        0.0043,
        "--no-new-cases",
        "--plot",
        "b.png",
    )
    assert "Gaussian forecast" in printed and "A plan reaches J = 0.0043 for about 1" in printed
    assert (tmp_path / "b.png").read_bytes().startswith(b"\x89PNG")
    run("report", wilms, "-o", "report.html")
    assert "No budget was given" in (tmp_path / "report.html").read_text()


@pytest.mark.usefixtures("rare_false_alarms")
def test_crosscheck_exits_with_3_on_disagreement(run, small):
    assert "All methods agree" in run(
        "crosscheck", *small, "--methods", "exact,gibbs", "--random-seed", 1
    )
    printed = run(
        "crosscheck", *small, "--methods", "exact", "prior_imputation", "--json", status=3
    )
    assert json.loads(printed)["agrees"] is False


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["next", "cases.csv", "--budget", 5], "cases.csv is not a trace"),
        (["fit", "net.toml", "absent.csv"], "absent.csv"),
        (["fit", "net.toml", "cases.csv", "-o", "cases.csv"], "also an input"),
        (["fit", "net.toml", "-o", "nowhere/study.nc"], "no folder nowhere"),
        (["fit", "net.toml", "--cost", "A=-1"], "not negative"),
        (["next", "study.nc", "-o", "work.csv"], "needs a --budget"),
        (["budget", "net.toml"], "--budgets"),
        (["budget", "net.toml", "--budgets", 5, "--plot", "b.doc"], ".png"),
    ],
)
def test_bad_input_gets_a_message_and_no_traceback(run, small, arguments, message):
    assert message in run(*arguments, status=1)
