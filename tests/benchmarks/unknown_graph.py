"""The posterior over graphs: its accuracy, its chains' agreement and time, and a race from no data.

python -m tests.benchmarks.unknown_graph FOLDER [--only accuracy time race]
"""

import itertools
import resource
import time
import warnings
from functools import partial

import joblib
import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import logsumexp

import bdl_pymc as bdl
from bdl_pymc.data.cases import encode_cases
from bdl_pymc.posterior.trace import from_trace
from bdl_pymc.propagation.inference import case_log_likelihoods
from bdl_pymc.propagation.program import compile_cases
from bdl_pymc.study.policies import Planned
from tests.benchmarks.common import figure, header, row, run_parts, timed

STUDIES = [("asia", 300, 0.4), ("sachs", 300, 0.4), ("child", 500, 0.3)]
SAMPLES, TEST_CASES, QUESTIONS = 3, 10_000, 60
RACES = {"asia": 2_000, "sachs": 3_000}  # their budgets
REPLICATES, REFITS = 6, (0.125, 0.25, 0.5, 1)
QUIET = {"progressbar": False}


def sample(folder, name, size, empty, seed):
    """The true net, one with its variables shuffled and its graph unknown, and some cases."""
    true, rng = bdl.read_network(folder / "networks" / f"{name}.bif"), np.random.default_rng(seed)
    names = rng.permutation(true.variables).tolist()
    cases = true.sample(size, rng)[names]
    net = bdl.BeliefNet({v: true.states[v] for v in names}, bdl.UnknownGraph())
    return true, net, cases.mask(rng.random(cases.shape) < empty)


def log_likelihoods(net, cases):
    program = compile_cases(net.layout, encode_cases(net, cases).codes)
    return case_log_likelihoods(program, net.flatten(net.tables)[None])[:, 0]


def real_kl(true, idata):
    """From the true net to the posterior's mean distribution, over fresh cases."""
    cases, posterior = true.sample(TEST_CASES, 0), from_trace(idata)
    codes = encode_cases(posterior.net, cases).codes
    by_part = (logsumexp(posterior.log_likelihoods(part), 1) for part in np.split(codes, 20))
    estimated = np.concatenate(list(by_part)) - np.log(len(posterior.draws))
    return (log_likelihoods(true, cases) - estimated).mean()


def brier(true, joined):
    """`joined` gives the probability of each pair that has any."""
    pairs = map(frozenset, itertools.combinations(true.variables, 2))
    arcs = set(map(frozenset, true.arcs))
    return sum((joined.get(pair, 0) - (pair in arcs)) ** 2 for pair in pairs)


def cover(true, idata, rng):
    """Of the intervals for P(X=x | Y=y), with the variables and their states taken at random."""
    texts = set()
    while len(texts) < QUESTIONS:
        names = rng.choice(true.variables, 2, replace=False)
        terms = [f'{name}="{rng.choice(true.states[name])}"' for name in names]
        texts.add("P({} | {})".format(*terms))
    known = true.replace(prior={v: bdl.Known(table) for v, table in true.tables.items()})
    truths = bdl.query_summary(bdl.fit(known, draws=2, chains=1), sorted(texts))["mean"]
    # No interval from a Dirichlet holds a probability of just 0 or 1.
    truths = truths[truths.between(1e-9, 1 - 1e-9)]
    found = bdl.query_summary(idata, sorted(texts)).loc[truths.index]
    return truths.between(found["lower"], found["upper"]).mean()


def one_learned_graph(net, cases, seed):
    learned = bdl.learn_structure(cases, random_seed=seed, **QUIET).network
    return bdl.BeliefNet(net.states, learned.parents, costs=net.costs)


def accuracy(folder):
    header(
        "Net, cases, cells empty",
        "One learned graph: KL, J, Brier",
        "The posterior: KL, J, Brier",
        "J over KL",
        "Cover",
        "Largest gap between two seeds, by sample",
    )
    for name, size, empty in STUDIES:
        of_one, of_all, covers, gaps = [], [], [], []
        for seed in range(SAMPLES):
            true, net, cases = sample(folder, name, size, empty, seed)
            chosen = one_learned_graph(net, cases, seed)
            idata = bdl.fit(chosen, cases, random_seed=seed, **QUIET)
            joined = dict.fromkeys(map(frozenset, chosen.arcs), 1)
            of_one.append([real_kl(true, idata), bdl.expected_kl(idata).mean, brier(true, joined)])

            idata, other = (bdl.fit(net, cases, random_seed=each, **QUIET) for each in (1, 2))
            arcs, others = (
                bdl.arcs(each).set_index(["parent", "child"]) for each in (idata, other)
            )
            joined = {frozenset(arc): share for arc, share in arcs["joined"].items()}
            of_all.append([real_kl(true, idata), bdl.expected_kl(idata).mean, brier(true, joined)])
            covers.append(cover(true, idata, np.random.default_rng(seed)))
            gaps.append((arcs - others)[["probability", "joined"]].abs().max(axis=None))
        one, every = np.mean(of_one, axis=0), np.mean(of_all, axis=0)
        row(
            f"{name}, {size}, {empty:.0%}",
            ", ".join(map(figure, one)),
            ", ".join(map(figure, every)),
            f"{every[1] / every[0]:.2f}",
            f"{np.mean(covers):.2f}",
            ", ".join(f"{gap:.2f}" for gap in gaps),
        )


def both_clocks(function):
    start = time.process_time()
    seconds, result = timed(function, clock=time.perf_counter)
    return np.array([seconds, time.process_time() - start]), result


def speed(folder):
    _, net, cases = sample(folder, "sachs", 50, 0.4, 0)  # so that the kernels are loaded
    bdl.fit(net, cases, draws=20, tune=20, **QUIET)
    bdl.learn_structure(cases, **QUIET)
    header(
        "Net",
        "`fit`, seconds",
        "Over `learn_structure`'s",
        "In CPU time",
        "Largest MCSE",
        "Peak MB",
    )
    for name, size, empty in [*STUDIES, ("alarm", 1000, 0.3)]:
        of_fit, of_search, errors = np.zeros(2), np.zeros(2), []
        samples = 1 if name == "alarm" else SAMPLES
        for seed in range(samples):
            _, net, cases = sample(folder, name, size, empty, seed)
            of_search += both_clocks(partial(bdl.learn_structure, cases, random_seed=1, **QUIET))[0]
            seconds, idata = both_clocks(partial(bdl.fit, net, cases, random_seed=1, **QUIET))
            of_fit += seconds
            errors.append(bdl.arcs(idata)["mcse"].max())
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000
        ratios = (f"{ratio:.1f}" for ratio in of_fit / of_search)
        row(name, figure(of_fit[0] / samples), *ratios, f"{max(errors):.2f}", f"{peak:.0f}")


def _one_race(folder, name, budget, seed):
    """The real KL that each way of buying leaves, by its own analysis and by the posterior's."""
    warnings.simplefilter("ignore", bdl.BDLWarning)
    true, net, _ = sample(folder, name, 0, 0, seed)
    rng = np.random.default_rng(seed)
    net = net.replace(
        costs=dict(zip(net.variables, rng.choice([1, 2, 5, 20], len(net.variables)), strict=True))
    )
    world, options = true.sample(budget + 1, rng), {"random_seed": seed, **QUIET}

    def probe(case, variable):
        return world.at[int(case.removeprefix("new-")), variable]

    planned = bdl.run_study(net, probe, budget, "planned", **options).cases
    in_turn = bdl.run_study(net, probe, budget, "round_robin", **options).cases
    # One graph cannot be learned from nothing, so that study starts with round robin.
    study = bdl.run_study(net, probe, REFITS[0] * budget, "round_robin", **options)
    cases, spent = study.cases, study.spent
    for share in REFITS[1:]:
        chosen = one_learned_graph(net, cases, seed)
        money = share * budget - spent
        study = bdl.run_study(chosen, probe, money, Planned(refit_at=[]), cases=cases, **options)
        cases, spent = study.cases, spent + study.spent
    fits = [
        (net, planned),
        (one_learned_graph(net, cases, seed), cases),
        (net, cases),
        (net, in_turn),
    ]
    return [real_kl(true, bdl.fit(*each, draws=500, thin=2, cores=1, **options)) for each in fits]


def race(folder):
    ways = [
        "Planned under an unknown graph",
        "Planned for one learned graph",
        "The same cells, averaged over graphs",
    ]
    header("Net, budget", *ways, "Round robin, averaged over graphs", "First less last")
    for name, budget in RACES.items():
        jobs = (joblib.delayed(_one_race)(folder, name, budget, seed) for seed in range(REPLICATES))
        found = pd.DataFrame(joblib.Parallel(-1)(jobs))
        found["difference"] = found[0] - found[3]
        cells = [f"{found[way].mean():.3f} ± {stats.sem(found[way]):.3f}" for way in found]
        row(f"{name}, {budget:,}", *cells)


if __name__ == "__main__":
    warnings.simplefilter("ignore", bdl.BDLWarning)
    run_parts(__doc__, {"time": speed, "accuracy": accuracy, "race": race})
