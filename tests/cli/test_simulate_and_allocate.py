import json

import numpy as np
import pytest
import xarray as xr
from matplotlib.figure import Figure

import bdl_pymc as bdl
from bdl_pymc.cli.app import main
from bdl_pymc.io.examples import models_folder
from bdl_pymc.plots.race import plot_race, plot_race_convergence, plot_race_differences

FIGURE3, CANCER = (str(models_folder() / f"{name}.toml") for name in ("figure3", "cancer"))
QUICK = ["--replicates", "3", "--cores", "1", "--random-seed", "1", "--draws", "200"]


def test_allocate_prints_the_allocation(capsys):
    assert main(["allocate", FIGURE3, "--budget", "2"]) == 0
    assert "to 0.0169985 nats" in capsys.readouterr().out
    assert main(["allocate", FIGURE3, "--budget", "2", "--cost", "B=inf", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert [(row["probes"], row["cost"]) for row in result["allocation"]] == [(2, 2), (0, 0)]
    assert result["expected_kl"] == pytest.approx(0.008157557 + 0.008848865, abs=1e-9)


def test_allocate_points_to_plans_for_a_net_with_arcs(capsys):
    assert main(["allocate", CANCER, "--budget", "2"]) == 1
    assert "plan_probes" in capsys.readouterr().err


def test_simulate_prints_and_saves_what_python_returns(capsys, tmp_path):
    files = ["-o", str(tmp_path / "race.nc"), "--plot", str(tmp_path / "race.png")]
    assert main(["simulate", CANCER, "--budget", "3", "--json", *QUICK, *files]) == 0
    printed, policies = json.loads(capsys.readouterr().out), ["greedy", "round_robin", "random"]
    race = bdl.simulate(
        bdl.read_network(CANCER), policies, 3, 3, 1, 1, draws=200, progressbar=False
    )
    xr.testing.assert_identical(xr.load_dataset(tmp_path / "race.nc"), race)
    means = race.expected_kl.sel(spent=3).mean("replicate")
    assert [row["mean"] for row in printed["expected_kl"]] == pytest.approx(list(means.values))
    assert (tmp_path / "race.png").read_bytes().startswith(b"\x89PNG")


def test_simulate_replays_a_table(capsys, tmp_path):
    (tmp_path / "all.csv").write_text("A,B\nyes,no\nno,no\n")
    replay = ["--replay", str(tmp_path / "all.csv"), "--policy", "aga,round_robin"]
    assert main(["simulate", FIGURE3, "--budget", "9", *replay, *QUICK]) == 0
    assert "round_robin needs" in capsys.readouterr().out
    assert main(["simulate", FIGURE3, "--budget", "9", *replay, "-o", replay[1]]) == 1
    assert "also an input" in capsys.readouterr().err


def test_the_plots_draw_the_means_and_keep_names_as_text():
    policies = {r"_$\nonsense$": "aga", "plain": "round_robin"}
    race = bdl.simulate(bdl.read_network(FIGURE3), policies, 6, 5, 1, 1, progressbar=False)
    figure, means = Figure(), race.true_kl.mean("replicate").to_numpy()
    curves, differences, running = (
        plot(race, loss="true_kl", ax=figure.add_subplot(1, 3, place))
        for place, plot in enumerate((plot_race, plot_race_differences, plot_race_convergence), 1)
    )
    np.testing.assert_allclose([line.get_ydata() for line in curves.lines], means)
    np.testing.assert_allclose(differences.lines[0].get_ydata(), means[0] - means[1], atol=1e-15)
    np.testing.assert_allclose([line.get_ydata()[-1] for line in running.lines], means[:, -1])
    assert len(curves.get_legend().get_texts()) == 2
    figure.draw_without_rendering()
