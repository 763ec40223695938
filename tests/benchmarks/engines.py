"""One sampler on one study, alone in its process. `speed.py` starts these and reads their files.

Each engine returns its draws (chain, draw, F) and the CPU seconds that sampling took, warm-up
included. Whatever else the process spends is set-up.
"""

import itertools
import resource
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

import bdl_pymc as bdl
from tests.benchmarks.common import study, timed
from tests.oracles import codes_of

JAGS_DRAWS, JAGS_TUNE = 3000, 500
IMPUTATION_CAP = 15  # seconds of sampling


def ours(net, frame, work):
    from bdl_pymc.posterior.trace import from_trace

    options = {"cores": 1, "random_seed": 1, "progressbar": False}
    bdl.fit(net, frame[:5], draws=10, chains=1, **options)  # loads the cached kernels
    seconds, idata = timed(lambda: bdl.fit(net, frame, **options))
    return from_trace(idata).theta, seconds


def jags(net, frame, work):
    """One loop over cases for each variable, parents first: the form that compiles fastest."""
    layout, codes = net.layout, codes_of(net, frame)
    model, data = [], [f"N <- {len(codes)}"]
    for v in layout.order:
        *parents, _ = layout.family(v)
        card = layout.cards[v]
        for states in itertools.product(*(range(1, layout.cards[p] + 1) for p in parents)):
            model.append(f"p{v}[{''.join(f'{s}, ' for s in states)}1:{card}] ~ ddirch(a{v})")
        given = "".join(f"x{p}[n], " for p in parents)
        model.append(f"for (n in 1:N) {{ x{v}[n] ~ dcat(p{v}[{given}1:{card}]) }}")
        data.append(f"a{v} <- c({', '.join('1' * card)})")
        data.append(f"x{v} <- c({', '.join(str(x + 1) if x >= 0 else 'NA' for x in codes[:, v])})")
    script = ['model in "model.bug"', 'data in "data.R"', "compile, nchains(1)"]
    script += ['parameters in "seed.R"', "initialize", 'parameters to "started.R"']
    script += [f"update {JAGS_TUNE}", *(f"monitor p{v}" for v in layout.order)]
    script += [f"update {JAGS_DRAWS}", 'parameters to "finished.R"', "coda *"]
    (work / "model.bug").write_text("model {\n" + "\n".join(model) + "\n}\n")
    (work / "data.R").write_text("\n".join(data) + "\n")
    (work / "seed.R").write_text('.RNG.name <- "base::Mersenne-Twister"\n.RNG.seed <- 1\n')
    (work / "run.jags").write_text("\n".join(script) + "\n")
    subprocess.run(["jags", "run.jags"], cwd=work, check=True, capture_output=True)

    values = np.loadtxt(work / "CODAchain1.txt", usecols=1)
    theta = np.empty((1, JAGS_DRAWS, layout.size))
    for line in (work / "CODAindex.txt").read_text().splitlines():
        name, first, last = line.split()
        v, *place = map(int, name[1:-1].replace("[", ",").split(","))
        shape = layout.cards[layout.family(v)]
        entry = layout.table_start[v] + np.ravel_multi_index(np.subtract(place, 1), shape)
        theta[0, :, entry] = values[int(first) - 1 : int(last)]
    # JAGS has no clock, but it has the core to itself, so the files' times are its CPU time.
    return theta, (work / "finished.R").stat().st_mtime - (work / "started.R").stat().st_mtime


def nutpie_by_hand(net, frame, work):
    """The whole joint as one tensor, summed over each distinct pattern's completions."""
    import nutpie
    import pymc as pm
    import pytensor.tensor as pt

    layout = net.layout
    joint = np.array(list(itertools.product(*map(range, layout.cards))))
    patterns, repeats = np.unique(codes_of(net, frame), axis=0, return_counts=True)
    fits = ((patterns[:, None] == joint) | (patterns[:, None] < 0)).all(axis=-1).astype(float)
    with pm.Model() as model:
        tables = [pm.Dirichlet(f"p{i}", counts) for i, counts in enumerate(net.prior.values())]
        factors = [
            table.ravel()[layout.entries(joint, v) - layout.table_start[v]]
            for v, table in enumerate(tables)
        ]
        pm.Potential("cases", pt.dot(repeats, pt.log(pt.dot(fits, pt.mul(*factors)))))
    compiled = nutpie.compile_pymc_model(model)
    options = {"draws": 1000, "chains": 4, "cores": 1, "seed": 1, "progress_bar": False}
    seconds, idata = timed(lambda: nutpie.sample(compiled, **options))
    draws = [idata["posterior"][table.name].to_numpy().reshape(4, 1000, -1) for table in tables]
    return np.concatenate(draws, axis=-1), seconds


def pymc_imputation(net, frame, work):
    """Too slow for any ESS, so this only logs when each sweep ends."""
    import pymc as pm

    ends = []

    def log(**_):
        ends.append(time.process_time())
        np.save(work / "sweeps.npy", ends)
        if ends[-1] - ends[0] > IMPUTATION_CAP:
            sys.exit()

    model = bdl.build_model(net, frame)
    pm.sample(model=model, chains=1, cores=1, callback=log, quiet=True, random_seed=1)
    sys.exit()


if __name__ == "__main__":
    engine, folder, name, missing, cases, work = sys.argv[1:]
    net, frame = study(folder, name, float(missing), int(cases))
    theta, seconds = globals()[engine](net, frame, Path(work))
    usage = resource.getrusage(
        resource.RUSAGE_CHILDREN if engine == "jags" else resource.RUSAGE_SELF
    )
    total, megabytes = usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024
    np.savez(
        Path(work) / "result.npz", theta=theta, sampling=seconds, total=total, memory=megabytes
    )
