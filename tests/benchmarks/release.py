"""Seeded outputs of the public API, and the sampler's speed, beside those of an earlier commit.

A seed fixes a chain only on one machine, so both sides are run here.

    python -m tests.benchmarks.release 19d9473 [--only NAME ...] [--keep FOLDER]
"""

import argparse
import contextlib
import io
import json
import os
import pickle
import subprocess
import sys
import tarfile
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

import bdl_pymc as bdl

PROJECT = Path(__file__).resolve().parents[2]
FIT = {"draws": 300, "chains": 2, "cores": 1, "progressbar": False, "random_seed": 1}
QUIET = {"progressbar": False}
SHARE = "P(central=unfavourable)"
RISK = "P(relapse=yes | central=unfavourable)"


def cohort(size=1200):
    """A made-up cohort with a costly marker, a costly number, follow-up and a survey design."""
    rng = np.random.default_rng(0)
    age, male = rng.normal(50, 10, size).round(), rng.random(size) < 0.5
    marker = rng.random(size) < expit(-1 + 0.05 * (age - 50) + male)
    drug = rng.random(size) < expit(0.04 * (age - 50))
    time = rng.exponential(8 / np.exp(0.7 * marker - 0.3 * drug))
    is_tested = rng.random(size) < np.where(time < 3, 0.5, 0.2)
    columns = {
        "age": age,
        "sex": np.where(male, "M", "F"),
        "drug": 1 * drug,
        "years": np.minimum(time, 3).round(2),
        "died": 1 * (time < 3),
        "marker": np.where(is_tested, np.where(marker, "yes", "no"), None),
        "crp": np.where(is_tested, np.exp(rng.normal(0.5 * marker, 0.6)).round(2), np.nan),
        "w": rng.uniform(1, 4, size).round(2),
        "village": rng.integers(30, size=size),
    }
    return pd.DataFrame(columns)


def buying(idata, budget, **options):
    yield "rank", lambda: bdl.rank_probes(idata, top=20, **options)
    yield "plan", lambda: bdl.plan_probes(idata, budget, **options, **QUIET)
    yield "explore", lambda: bdl.plan_probes(idata, budget, explore=0.2, **options, **QUIET)
    budgets, gaussian = [0, budget, 2 * budget], {"method": "gaussian", **QUIET}
    yield "curve", lambda: bdl.budget_curve(idata, budgets, **options, **gaussian)


def asking(idata, *questions):
    for question in questions:
        yield question, lambda question=question: bdl.query_summary(idata, question)


def tables():
    net, cases = bdl.load_example("wilms")
    idata = bdl.fit(net, cases, **FIT)
    yield "summary", lambda: bdl.summary(idata)
    yield "J", lambda: repr(bdl.expected_kl(idata))
    yield from asking(idata, SHARE, RISK, "P(relapse=yes | do(central=unfavourable))")
    yield from buying(idata, 60)
    yield "aimed plan", lambda: bdl.plan_probes(idata, 60, target=RISK, **QUIET)
    yield "baselines", lambda: bdl.budget_curve(idata, [50], baselines=True, method="gaussian")
    yield "protocol", lambda: repr(bdl.design_protocol(idata, 500, target=RISK, enrolment_cost=1))
    yield "goal", lambda: bdl.budget_needed(idata, width=0.02, queries=SHARE, method="gaussian")
    yield "far goal", lambda: bdl.budget_needed(idata, width=0.005, queries=SHARE, **QUIET)
    yield "opinion", lambda: repr(bdl.checks.second_opinion(idata, RISK))
    yield "bounds", lambda: repr(bdl.checks.bounds(idata, SHARE))
    tilt = {"central": "unfavourable"}
    yield "tilt", lambda: bdl.checks.missing_sensitivity(idata, SHARE, tilt, [0.5, 2])
    yield "cells", lambda: bdl.missing_cells(idata).head(50)


def hidden():
    idata = bdl.fit(*bdl.load_example("strongyloides"), **FIT)
    yield "accuracy", lambda: bdl.accuracy(idata, "infection")
    yield "plan", lambda: bdl.plan_probes(idata, 20, target="P(infection=positive)", **QUIET)


def parameter():
    idata = bdl.fit(*bdl.load_example("wilms"), **FIT)
    yield from buying(idata, 40, target=bdl.query(idata, RISK).to_numpy())


def two_phase():
    table = cohort().drop(columns=["crp", "w", "village"])
    question = "logistic(died=1 ~ marker + age)[marker=yes]"
    net = bdl.net_for(question, table, adjust=["age", "sex"], costs={"marker": 10})
    idata = bdl.fit(net, table, **FIT)
    yield from asking(
        idata,
        question,
        "P(marker=yes | sex)",
        "cox(years, died=1 ~ marker + age)",
        "risk(years, died=1, 2 | marker=yes)",
        "P(died=1 | do(marker=yes)) / P(died=1 | do(marker=no))",
    )
    yield from buying(idata, 900)
    yield "baselines", lambda: bdl.budget_curve(idata, [500], baselines=True)
    yield "protocol", lambda: repr(bdl.design_protocol(idata, 5000, enrolment_cost=1))
    yield "goal", lambda: bdl.budget_needed(idata, width=0.8, **QUIET)
    tilt = {"marker": "yes"}
    yield "tilt", lambda: bdl.checks.missing_sensitivity(idata, "P(marker=yes)", tilt, [0.5, 2])
    yield "J", lambda: repr(bdl.expected_kl(idata))
    yield "predict", lambda: bdl.predict(idata, table.head(5), "marker")
    yield "impute", lambda: bdl.impute(idata, 1, 1)[0].head(40)


def numbers():
    table = cohort().drop(columns=["marker", "w", "village"])
    table["crp"] = table["crp"].astype(object).mask(table["crp"] < 0.5, "<0.5")
    idata = bdl.fit(bdl.net_for("mean(crp)", table, costs={"crp": 5}), table, **FIT)
    yield from asking(idata, "mean(crp)", "median(crp | sex=M)", "linear(log(crp) ~ age + sex)")
    yield from buying(idata, 300)


def survey():
    table = cohort()[["sex", "died", "marker", "w", "village"]]
    states = {"sex": ["F", "M"], "died": [0, 1], "marker": ["no", "yes"]}
    net = bdl.BeliefNet(states, {"marker": ["sex", "died"]})
    idata = bdl.fit(net, table, weight_column="w", cluster_column="village", **FIT)
    yield from asking(idata, "P(marker=yes)", "P(died=1 | marker)")
    yield from buying(idata, 50, target="P(marker=yes)", new_cases=False)


def imputation():
    table = cohort()[["age", "sex", "marker"]]
    prior = {"marker": bdl.Regression(["age", "sex"])}
    idata = bdl.fit(bdl.BeliefNet({"marker": ["no", "yes"]}, prior=prior), table, **FIT)
    yield from asking(idata, "P(marker=yes)", "mean(age | marker=yes)")
    yield from buying(idata, 50, target="P(marker=yes)")


def learned():
    table = cohort()[["sex", "drug", "died", "marker"]]
    net = bdl.learn_structure(table, random_seed=1, **QUIET).network
    idata = bdl.fit(net, table, **FIT)
    yield "arcs", lambda: repr(net.arcs)
    yield from asking(idata, "P(marker=yes | drug=1)")
    yield from buying(idata, 50, target="P(marker=yes | drug=1)")
    yield "J plan", lambda: bdl.plan_probes(idata, 30, **QUIET)


def no_data():
    net, _ = bdl.load_example("sprinkler")
    names = net.variables
    event = f"{names[-1]}={net.states[names[-1]][0]}"
    costly = {"costs": {names[-1]: 20}, "explore": 0.1}
    yield "grant", lambda: bdl.budget_needed(net, width=0.1, queries=event, **costly)
    policies = ["planned", "greedy", "protocol", "neyman"]
    race = {"random_seed": 1, "cores": 1, "draws": 400, **QUIET}
    yield "race", lambda: bdl.simulate(net, policies, 24, 2, **race).to_dataframe()

    def probe(case, variable):
        return net.states[variable][len(str(case)) % 2]

    yield "study", lambda: bdl.run_study(net, probe, 30, random_seed=1, **QUIET).purchases


def stored():
    for path in sorted((PROJECT / "tests" / "formats").glob("trace-[123]*.nc")):
        idata = bdl.read_trace(path)
        net = bdl.BeliefNet(**json.loads(idata["study"].attrs["net"]))
        questions = [*net.study.question, f'P("{net.variables[-1]}")']
        yield f"{path.name} summary", lambda idata=idata: bdl.summary(idata)
        for name, output in asking(idata, *questions):
            yield f"{path.name} {name}", output


def speed():
    """Seconds for the sampler alone, so the net has no question to answer."""
    table = cohort(4000)[["age", "sex", "years", "died", "marker"]]
    prior = {"marker": bdl.Regression(["age", "sex", "years", "died"])}
    studies = {
        "flat": bdl.load_example("wilms"),
        "pooled": bdl.load_example("nhefs"),
        "regression": (bdl.BeliefNet({"marker": ["no", "yes"]}, prior=prior), table),
    }

    def seconds(net, cases):
        times = []
        for _ in range(4):
            start = time.process_time()
            bdl.fit(net.replace(study=None), cases, cores=1, random_seed=1, **QUIET)
            times.append(time.process_time() - start)
        return min(times)

    for name, study in studies.items():
        yield name, lambda study=study: seconds(*study)


MODES = (tables, hidden, parameter, two_phase, numbers, survey, imputation, learned, no_data)
PARTS = {part.__name__: part for part in (*MODES, stored, speed)}


def outputs_of(part):
    """By name, each output as plain data, with the warnings that came with it."""
    found = {}
    with warnings.catch_warnings(action="ignore"):
        for name, make in part():
            with warnings.catch_warnings(record=True, action="always") as said:
                try:
                    output = make()
                except bdl.BDLError as error:
                    output = f"Refused: {error}"
            notes = [str(each.message) for each in said if each.category is bdl.BDLWarning]
            if isinstance(output, pd.DataFrame):
                notes += output.attrs.get("caveats", [])
                notes += [output.attrs["verdict"]] if "verdict" in output.attrs else []
                output = {str(key): list(column) for key, column in output.reset_index().items()}
            found[name] = output, list(dict.fromkeys(notes))
    return found


def recorded(source, name, path):
    """Run one part in a process that imports the package from the folder `source`."""
    if not path.exists():
        environment = os.environ | {"PYTHONPATH": str(source), "OMP_NUM_THREADS": "1"}
        command = [sys.executable, "-P", __file__, "--record", name, str(path)]
        subprocess.run(command, env=environment, check=True)
    return pickle.loads(path.read_bytes())


def differences(before, now):
    (old, old_notes), (new, new_notes) = before, now
    if isinstance(old, dict) and isinstance(new, dict):
        changed = [name for name in old if not are_equal(old[name], new.get(name, []))]
        if changed:
            yield f"columns {changed}"
    elif old != new:
        yield f"was {old}\n    now {new}"
    yield from (f"no longer says: {note}" for note in old_notes if note not in new_notes)
    yield from (f"now says: {note}" for note in new_notes if note not in old_notes)


def are_equal(old, new):
    if len(old) != len(new):
        return False
    if all(isinstance(value, float) for value in old):
        return np.allclose(old, new, rtol=1e-5, atol=1e-12, equal_nan=True)
    return list(map(str, old)) == list(map(str, new))


def compare(commit, names, folder):
    release = folder / commit
    if not release.exists():
        archive = subprocess.check_output(["git", "archive", commit], cwd=PROJECT)
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(release, filter="data")
    for name in names:
        with tempfile.TemporaryDirectory() as scratch:
            kept = Path(scratch) if name == "speed" else folder
            before = recorded(release, name, kept / f"{commit}-{name}.pickle")
            now = recorded(PROJECT, name, Path(scratch) / "now.pickle")
        if name == "speed":
            for key, (seconds, _) in now.items():
                print(f"speed, {key}: {seconds / before[key][0]:.2f} of the time at {commit}")
            continue
        changes = {key: list(differences(before[key], now[key])) for key in before}
        print(f"{name}: {sum(not each for each in changes.values())} of {len(changes)} are equal")
        for key, lines in changes.items():
            for line in lines:
                print(f"  {key}: {line}", flush=True)


def main():
    if sys.argv[1:2] == ["--record"]:
        Path(sys.argv[3]).write_bytes(pickle.dumps(outputs_of(PARTS[sys.argv[2]])))
        return
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit")
    parser.add_argument("--only", nargs="+", choices=list(PARTS), default=list(PARTS))
    parser.add_argument("--keep", type=Path, help="a folder for that commit's outputs, to reuse")
    given = parser.parse_args()
    with contextlib.ExitStack() as stack:
        folder = given.keep or Path(stack.enter_context(tempfile.TemporaryDirectory()))
        folder.mkdir(exist_ok=True)
        compare(given.commit, given.only, folder)


if __name__ == "__main__":
    main()
