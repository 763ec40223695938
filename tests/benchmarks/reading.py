"""Reading speed, as a ratio to pgmpy and to pandas in the same run.

Run as `python -m tests.benchmarks.reading FOLDER [--rows N]`, where FOLDER holds networks/.
"""

import argparse
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import bdl_pymc as bdl


def seconds(task, repeats=3):
    """The least CPU time of a few runs, so that neither side pays for its imports."""
    times = []
    for _ in range(repeats):
        start = time.process_time()
        task()
        times.append(time.process_time() - start)
    return min(times)


def report(name, peer, ours, theirs, target):
    ours, theirs = seconds(ours), seconds(theirs)
    print(f"| {name} | {ours:.3f} | {peer} | {theirs:.3f} | {ours / theirs:.2f} | {target} |")


def networks(folder):
    try:
        from pgmpy.readwrite import BIFReader
    except ImportError:
        print("| pigs.bif | | pgmpy is not installed | | | |")
        return
    path = folder / "networks" / "pigs.bif"
    theirs = lambda: BIFReader(str(path)).get_model()  # noqa: E731
    report("pigs.bif", "pgmpy", partial(bdl.read_network, path), theirs, 0.2)


def traces(folder, path):
    """A trace of pigs must cost little more for each variable than one of Alarm."""
    reading, writing = {}, {}
    for name in ("alarm", "pigs"):
        net = bdl.read_network(folder / "networks" / f"{name}.bif")
        idata = bdl.fit(net, None, draws=50, chains=2, random_seed=1, progressbar=False)
        writing[name] = seconds(partial(bdl.write_trace, idata, path), 2) / len(net.variables)
        reading[name] = seconds(partial(bdl.read_trace, path), 2) / len(net.variables)
    for task, times in (("reading", reading), ("writing", writing)):
        pigs, alarm = times["pigs"], times["alarm"]
        subject = f"{task} a trace of pigs, for each variable"
        print(f"| {subject} | {pigs:.4f} | Alarm | {alarm:.4f} | {pigs / alarm:.2f} | 5 |")


def tables(rows, path):
    net, cases = bdl.load_example("wilms")
    rng = np.random.default_rng(1)
    words = cases.iloc[rng.integers(len(cases), size=rows)].reset_index(drop=True)
    numbered = bdl.BeliefNet({v: range(len(states)) for v, states in net.states.items()})
    digits = words.apply(lambda column: column.cat.codes.astype("Int8").mask(column.isna()))
    kinds = {
        "words": (net, words, None),
        "digits": (numbered, digits, None),
        "words, whole-number ids": (net, words.assign(id=rng.permutation(rows)), "id"),
        "words, text ids": (net, words.assign(id=[f"P{i:07}" for i in range(rows)]), "id"),
    }
    for name, (states, frame, id_column) in kinds.items():
        frame.to_csv(path, index=False)
        ours = partial(bdl.read_cases, path, states, id_column)
        report(f"{rows:,} rows of {name}", "pandas", ours, partial(pd.read_csv, path), 3)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?")
    parser.add_argument("--rows", type=int, default=1_000_000)
    arguments = parser.parse_args()
    print("| Input | CPU seconds | Peer | Its CPU seconds | Ratio | At most |\n" + "|---" * 6 + "|")
    if arguments.folder:
        networks(arguments.folder)
    with tempfile.TemporaryDirectory() as scratch:
        if arguments.folder:
            traces(arguments.folder, Path(scratch) / "trace.nc")
        tables(arguments.rows, Path(scratch) / "cases.csv")


if __name__ == "__main__":
    main()
