"""Regression tables and questions of the cases: their speed, their growth, and their peers."""

import resource
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import arviz as az
import numpy as np
import pandas as pd
from scipy.special import expit

import bdl_pymc as bdl
from tests.benchmarks import real_data
from tests.benchmarks.common import figure, header, row, run_parts, timed

QUIET = {"cores": 1, "progressbar": False, "random_seed": 1}
EFFECT = "P(death=1 | do(qsmk=1)) - P(death=1 | do(qsmk=0))"


def cohort(rows, columns):
    """A tenth are tested, more often where the marker is likely."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(rows, columns))).add_prefix("x")
    score = frame["x0"] + frame["x1"] / 2 - 1
    marker = pd.Series((rng.random(rows) < expit(score)) * 1)
    return frame.assign(marker=marker.where(rng.random(rows) < 0.06 + 0.13 * expit(score)))


def nutpie(folder):
    """Each sampler runs twice, so that the run that counts finds its code compiled."""
    frame = pd.read_csv(folder / "data" / "nhefs.csv")
    frame["death"] = frame["death"].where(np.random.default_rng(0).random(len(frame)) < 0.3)
    net, rates = bdl.net_for("P(death=1)", frame), {}
    header("Sampler", "CPU seconds, with set-up", "ESS a second: median", "Least")
    for method in ("gibbs", "nuts"):
        bdl.fit(net, frame, method, draws=20, **QUIET)
        seconds, idata = timed(lambda method=method: bdl.fit(net, frame, method, **QUIET))
        sizes = az.ess(
            idata,
            var_names=[
                "standardised_effects[death]",
                "standardised_coefficients[death]",
                "scale[death]",
            ],
        )
        sizes = np.concatenate([own.to_numpy().ravel() for own in sizes.data_vars.values()])
        rates[method] = np.array([np.median(sizes), sizes.min()]) / seconds
        row(method, figure(seconds), *map(figure, rates[method]))
    row("Ratio", "", *map(figure, rates["gibbs"] / rates["nuts"]))


def growth(_):
    def answer(frame):
        net = bdl.net_for("P(marker=1)", frame)
        return bdl.query_summary(bdl.fit(net, frame, **QUIET), "P(marker=1)")

    answer(cohort(1000, 3))
    header("Rows", "Columns", "CPU seconds for `net_for`, `fit` and an answer", "Peak MB")
    for rows, columns in [(4000, 15), (4000, 150), (40_000, 15), (400_000, 15)]:
        frame = cohort(rows, columns)
        seconds, _ = timed(lambda frame=frame: answer(frame))
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024  # so far, on Linux
        row(f"{rows:,}", columns, figure(seconds), figure(peak))


def commands(folder):
    def elapsed(*arguments):
        def run():
            subprocess.run([sys.executable, *arguments], cwd=here, check=True, capture_output=True)

        return timed(run, 3, time.perf_counter)[0]

    def command(*arguments):
        return elapsed("-m", "bdl_pymc", *arguments)

    table = str(folder.resolve() / "data" / "nhefs.csv")
    adjust = ["--adjust", "sex,race,age,education,smokeintensity,exercise,active,bmi"]
    questions = ["mean(sbp)", "cox(age, death=1 ~ sbp + qsmk + sex)[sbp]", "P(death=1 | sex=1)"]
    with tempfile.TemporaryDirectory() as here:
        importing = elapsed("-c", "import pymc")
        header("`init` and `fit` on NHEFS", "Seconds", "Times the import of PyMC", "Trace, MB")
        for question, options in [(EFFECT, adjust), *((own, []) for own in questions)]:
            seconds = command("init", table, "--question", question, *options, "-o", "study.toml")
            seconds += command("fit", "study.toml", table, "-o", "study.nc")
            size = (Path(here) / "study.nc").stat().st_size / 1e6
            row(f"`{question}`", figure(seconds), figure(seconds / importing), figure(size))


def prediction_powered(folder, repeats=40, labels=300):
    """A mean from a model's score and some labels, which are random or else half planned."""
    from ppi_py import ppi_mean_ci

    whole = real_data.alphafold(folder)[["score", "disordered"]].astype(float)
    truth, found = whole["disordered"].mean(), {}

    def trace(frame, seen):
        cases = frame.assign(disordered=frame["disordered"].where(seen))
        net = bdl.net_for("mean(disordered)", cases)
        return bdl.fit(net, cases, draws=1000, chains=2, **QUIET)

    def interval(idata):
        return bdl.query_summary(idata, "mean(disordered)").iloc[0][["lower", "upper"]].tolist()

    for seed in range(repeats):
        frame = whole.sample(5000, replace=True, random_state=seed, ignore_index=True)
        seen = frame.index < labels
        score, label = frame["score"].to_numpy(), frame["disordered"].to_numpy()
        peer = ppi_mean_ci(label[seen], score[seen], score[~seen], alpha=0.05)
        found.setdefault("ppi_py, random labels", []).append(np.ravel(peer))
        found.setdefault("Ours, random labels", []).append(interval(trace(frame, seen)))
        pilot = frame.index < labels // 2
        plan = bdl.plan_probes(trace(frame, pilot), labels // 2, new_cases=False, explore=0.1)
        planned = pilot | frame.index.isin(plan["case"])
        found.setdefault("Ours, half planned", []).append(interval(trace(frame, planned)))

    header("Analysis", "95% intervals that cover", "Mean width")
    for name, intervals in found.items():
        low, high = np.transpose(intervals)
        row(name, f"{np.mean((low < truth) & (truth < high)):.0%}", f"{np.mean(high - low):.4f}")


if __name__ == "__main__":
    warnings.simplefilter("ignore", bdl.BDLWarning)
    parts = (nutpie, growth, commands, prediction_powered)
    run_parts(__doc__, {part.__name__: part for part in parts})
