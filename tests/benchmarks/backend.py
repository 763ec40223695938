"""The step method and `fit`, each beside a peer in the same run. Times are CPU seconds."""

import subprocess
import sys
import tarfile
import tempfile
import time
import warnings
from io import BytesIO
from pathlib import Path

import numpy as np
import pymc as pm

import bdl_pymc as bdl
from bdl_pymc.posterior.summary import diagnostic
from bdl_pymc.posterior.trace import from_trace
from tests.benchmarks.common import figure, header, row, run_parts, study, timed
from tests.benchmarks.real_data import nhefs

RELEASE = "8d2f630"
TUNE, DRAWS = 300, 700


def by_nutpie(model, tune, draws):
    """One chain, and its seconds without compilation."""
    import nutpie

    compiled = nutpie.compile_pymc_model(model)
    options = {"tune": tune, "draws": draws, "chains": 1, "seed": 1, "progress_bar": False}
    return timed(lambda: nutpie.sample(compiled, **options))


def beside_nuts(model, tune, draws):
    """The same, by the step and PyMC's NUTS. All is compiled by the end of the first draw."""
    clock = []
    idata = pm.sample(
        draws,
        tune=tune,
        chains=1,
        model=model,
        step=[bdl.ConjugateGibbs(model=model)],
        callback=lambda **_: clock.append(time.process_time()),
        random_seed=1,
        quiet=True,
        compute_convergence_checks=False,
    )
    return clock[-1] - clock[0], idata


def shared_concentration(folder):
    """Alarm, with one unknown count for every entry."""
    net, cases = study(folder, "alarm")
    with pm.Model() as model:
        count = pm.LogNormal("concentration", 0, 1)
        bdl.build_model(net, cases, True, prior=dict.fromkeys(net.variables, count))
    names = ["ESS a second, tables: median / least", "Concentration", "Its mean (MCSE)"]
    header("Sampler", "Seconds", *names)
    rates = []
    for name, sampler in {"ConjugateGibbs and NUTS": beside_nuts, "nutpie": by_nutpie}.items():
        seconds, idata = sampler(model, TUNE, DRAWS)
        tables = diagnostic("ess", from_trace(bdl.attach(idata, net, cases)).theta) / seconds
        counts = idata["posterior"]["concentration"].to_numpy()[..., None]
        rates.append([np.median(tables), diagnostic("ess", counts).item() / seconds])
        row(
            name,
            figure(seconds),
            f"{figure(np.median(tables))} / {figure(tables.min())}",
            figure(rates[-1][1]),
            f"{counts.mean():.4f} ({diagnostic('mcse', counts).item():.4f})",
        )
    row("Ratio", "", *map(figure, np.divide(*rates)), "")


def pooled_nhefs(folder):
    """P(death) under pooled tables. Warm-up counts, and compilation does not."""
    net, cases = nhefs(folder, joined=False)
    net = net.replace(prior=bdl.Pooled())
    options = {"chains": 1, "cores": 1, "random_seed": 1, "progressbar": False}
    bdl.fit(net, cases, draws=10, tune=10, **options)
    runs = {
        "fit": timed(lambda: bdl.fit(net, cases, draws=4 * DRAWS, **options)),
        "nutpie": by_nutpie(bdl.build_model(net, cases, marginalize=True), TUNE, 2 * DRAWS),
    }
    header("Sampler", "Seconds", "P(death) (MCSE)", "ESS a second", "Divergences")
    rates = []
    for name, (seconds, idata) in runs.items():
        found = bdl.query_summary(bdl.attach(idata, net, cases), "P(death=1)").iloc[0]
        rates.append(found["ess_bulk"] / seconds)
        estimate = f"{found['mean']:.4f} ({found['mcse_mean']:.4f})"
        divergences = int(np.sum(idata["sample_stats"].get("diverging", 0)))
        row(name, figure(seconds), estimate, figure(rates[-1]), divergences)
    row("Ratio", "", "", figure(rates[0] / rates[1]), "")


_TIME_FITS = """
import hashlib, sys, warnings
import bdl_pymc as bdl
from tests.benchmarks.common import study, timed

warnings.simplefilter("ignore")
for net, cases in [bdl.load_example("wilms"), *(study(sys.argv[1], n) for n in ("asia", "alarm"))]:
    fit = lambda: bdl.fit(net, cases, cores=1, random_seed=1, progressbar=False)
    seconds, idata = timed(fit, 5)
    draws = b"".join(bdl.cpt(idata, v).to_numpy().tobytes() for v in net.variables)
    print(seconds, hashlib.sha256(draws).hexdigest())
"""


def against_the_release(folder):
    """A default `fit`, best of 5, by this checkout and by the release in its history."""
    root = Path(__file__).parents[2]

    def timings(checkout):
        command = [sys.executable, "-c", _TIME_FITS, folder.resolve()]
        printed = subprocess.check_output(command, cwd=checkout, text=True)
        return [line.split() for line in printed.splitlines()]

    with tempfile.TemporaryDirectory() as released:
        archive = subprocess.check_output(["git", "archive", RELEASE], cwd=root)
        with tarfile.open(fileobj=BytesIO(archive)) as files:
            files.extractall(released, filter="data")
        results = zip(["Wilms", "asia", "Alarm"], timings(root), timings(released), strict=True)
    header("Study", "Seconds", "The release's", "Ratio", "Same draws")
    for name, (now, draws), (before, old_draws) in results:
        seconds = float(now), float(before)
        row(name, *map(figure, seconds), figure(seconds[0] / seconds[1]), draws == old_draws)


if __name__ == "__main__":
    warnings.simplefilter("ignore", bdl.BDLWarning)
    parts = (shared_concentration, pooled_nhefs, against_the_release)
    run_parts(__doc__, {part.__name__: part for part in parts})
