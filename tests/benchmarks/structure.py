"""How well and how fast known nets are recovered, beside pyAgrum and pgmpy.

python -m tests.benchmarks.structure [folder] [--parts alarm andes ...] [--cap SECONDS]

The folder holds networks/*.bif. Columns are shuffled, times are CPU seconds on one thread from a
DataFrame to the arcs, and every net is scored and compared by the same code.
"""

import argparse
import importlib.util
import logging
import multiprocessing
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

import bdl_pymc as bdl
from bdl_pymc.structure import score_structure, shd


def ours(cases, **options):
    return bdl.learn_structure(cases, random_seed=1, **options).network.arcs


def pyagrum(cases, strength=None):
    """Hill climbing under BDeu; without a strength, MIIC."""
    import pyagrum as gum

    gum.setNumberOfThreads(1)
    learner = gum.BNLearner(cases)
    learner.setNumberOfThreads(1)
    if strength is None:
        learner.useMIIC()
    else:
        learner.useGreedyHillClimbing()
        learner.useScoreBD()
        learner.useBDeuPrior(strength)
    return [tuple(map(learner.nameFromId, arc)) for arc in learner.learnDAG().arcs()]


def pgmpy(cases):
    from pgmpy.causal_discovery import HillClimbSearch
    from pgmpy.structure_score import BDeu

    logging.getLogger("pgmpy").setLevel(logging.ERROR)
    score = BDeu(cases, equivalent_sample_size=1)
    search = HillClimbSearch(scoring_method=score, return_type="dag", show_progress=False)
    return list(search.fit(cases).causal_graph_.edges())


PYAGRUM = "pyAgrum hill climbing"
LEARNERS = {
    "order (default)": ours,
    "sparse_candidate": partial(ours, method="sparse_candidate"),
    "hill_climbing": partial(ours, method="hill_climbing"),
    "pc": partial(ours, method="pc"),
    PYAGRUM: partial(pyagrum, strength=1),
    "pyAgrum MIIC": pyagrum,
    "pgmpy hill climbing": pgmpy,
}
OURS = list(LEARNERS)[:4]
# Net, cases, samples, share of cells missing, learners.
PARTS = {
    "alarm": ("alarm", 10_000, 5, 0, list(LEARNERS)),
    "child": ("child", 10_000, 3, 0, list(LEARNERS)),
    "insurance": ("insurance", 10_000, 3, 0, list(LEARNERS)),
    "hailfinder": ("hailfinder", 10_000, 3, 0, list(LEARNERS)),
    "andes": ("andes", 5_000, 1, 0, [*OURS, PYAGRUM, "pyAgrum MIIC"]),
    "pigs": ("pigs", 5_000, 1, 0, [*OURS[:3], PYAGRUM]),
    "missing": ("alarm", 10_000, 3, 0.2, [OURS[0], OURS[1], OURS[3]]),
}


def sample(truth, size, seed, missing=0):
    cases = truth.sample(size, random_seed=seed).sample(frac=1, axis=1, random_state=seed)
    return cases.mask(np.random.default_rng([seed, 1]).random(cases.shape) < missing)


def timed(name, cases):
    with threadpool_limits(1):
        began = time.process_time()
        return LEARNERS[name](cases), time.process_time() - began


def warm_up(name, cases):
    """Imports and the loading of kernels are not timed."""
    warnings.simplefilter("ignore")
    LEARNERS[name](cases.iloc[:500, :4])


def runs(name, samples, cap):
    """Arcs and seconds for each sample. A peer runs apart, and gets `cap` seconds for them all."""
    if name in OURS:
        warm_up(name, samples[0])
        return [timed(name, cases) for cases in samples]
    found = []
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        pool.apply(warm_up, (name, samples[0]))
        deadline = time.monotonic() + cap
        for cases in samples:
            if found and time.monotonic() + found[-1][1] > deadline:
                break
            try:
                found.append(
                    pool.apply_async(timed, (name, cases)).get(deadline - time.monotonic())
                )
            except multiprocessing.TimeoutError:
                break
    return found


def compare(folder, part, cap, peers):
    net_name, size, count, missing, names = PARTS[part]
    truth = bdl.read_network(folder / "networks" / f"{net_name}.bif")
    samples = [sample(truth, size, seed, missing) for seed in range(1, count + 1)]
    true_scores = [score_structure(truth, cases) for cases in samples]
    title = f"{net_name}: {len(truth.variables)} variables, {len(truth.arcs)} arcs, {size:,} cases"
    print(f"\n### {title}" + f", {missing:.0%} of cells missing" * bool(missing), end="\n\n")
    print("| Learner | Mean SHD | By sample | Score less the truth's | CPU s | Over pyAgrum's |")
    print("|---|--:|---|--:|--:|--:|")
    present = [
        n for n in names if n in OURS or (peers and importlib.util.find_spec(n.split()[0].lower()))
    ]
    results = {name: runs(name, samples, cap) for name in present}
    seconds = {name: np.mean([run[1] for run in own]) for name, own in results.items() if own}
    for name, own in results.items():
        if not own:
            print(f"| {name} | | stopped after {cap:g} s | | | |")
            continue
        nets = [
            bdl.BeliefNet(
                truth.states, {v: [p for p, c in arcs if c == v] for v in truth.variables}
            )
            for arcs, _ in own
        ]
        distances = [shd(truth, net) for net in nets]
        gaps = [
            score_structure(n, c) - t for n, c, t in zip(nets, samples, true_scores, strict=False)
        ]
        ratio = f"{seconds[name] / seconds[PYAGRUM]:.3g}" if PYAGRUM in seconds else ""
        print(
            f"| {name} | {np.mean(distances):.1f} | {', '.join(map(str, distances))} "
            f"| {np.mean(gaps):+,.0f} | {seconds[name]:.3g} | {ratio} |",
            flush=True,
        )


def compare_scores(folder):
    """The measurements behind the default score and strength."""
    settings = [("bdeu", 0.25), ("bdeu", 1), ("bdeu", 4), ("bdeu", 10), ("bic", 1)]
    print("\n### Mean SHD of the order search on two samples, by score\n")
    print("| Net | Cases | BDeu 0.25 | BDeu 1 | BDeu 4 | BDeu 10 | BIC |\n|---" + "|--:" * 6 + "|")
    rows = []
    for name in ("sachs", "child", "insurance", "alarm", "hailfinder", "win95pts"):
        truth = bdl.read_network(folder / "networks" / f"{name}.bif")
        for size in (500, 5_000):
            distances = [
                [shd(truth, bdl.learn_structure(cases, "order", *s, 1).network) for s in settings]
                for cases in (sample(truth, size, seed) for seed in (11, 12))
            ]
            rows.append(np.mean(distances, axis=0))
            print(f"| {name} | {size:,} | {' | '.join(f'{d:g}' for d in rows[-1])} |", flush=True)
    print(f"| Total | | {' | '.join(f'{d:g}' for d in np.sum(rows, axis=0))} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=Path("../shared"))
    parser.add_argument("--parts", nargs="+", choices=[*PARTS, "scores"], default=list(PARTS))
    parser.add_argument("--cap", type=float, default=35, help="seconds for one peer on one net")
    parser.add_argument("--no-peers", action="store_true")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", bdl.BDLWarning)
    for part in arguments.parts:
        if part == "scores":
            compare_scores(arguments.folder)
        else:
            compare(arguments.folder, part, arguments.cap, not arguments.no_peers)


if __name__ == "__main__":
    main()
