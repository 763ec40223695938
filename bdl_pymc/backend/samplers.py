"""The three samplers that run through `pm.sample`."""

from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from bdl_pymc.backend.model import add_cells, add_likelihood, add_tables, dirichlet_entries
from bdl_pymc.backend.step import ConjugateGibbs, Interrupted, PointRecorder, running
from bdl_pymc.errors import BDLError, warn
from bdl_pymc.network.beliefnet import BeliefNet
from bdl_pymc.network.cases import Cases
from bdl_pymc.posterior.names import names_of
from bdl_pymc.posterior.samplers.gibbs import Gibbs
from bdl_pymc.posterior.samplers.sampler import Run
from bdl_pymc.posterior.trace import Posterior, flat_draws
from bdl_pymc.progress import progress
from bdl_pymc.propagation.inference import impute
from bdl_pymc.propagation.program import compile_cases, wanting

SLOW_STOCK_WORK = 2e9  # cell updates times cells read: about a minute of PyMC's stock steps


def _pm_sample(model: pm.Model, run: Run, **options: Any) -> xr.DataTree:
    settings = {"cores": run.cores, "progressbar": run.progressbar, "quiet": not run.progressbar}
    idata = pm.sample(
        run.draws,
        tune=run.tune,
        chains=run.chains,
        random_seed=run.rng,
        model=model,
        compute_convergence_checks=False,
        **settings | options,
    )
    sizes = idata["posterior"].sizes
    if (sizes["chain"], sizes["draw"]) != (run.chains, run.draws):
        raise KeyboardInterrupt  # PyMC took it, and returned the draws so far
    return idata


def sample_conjugate(net: BeliefNet, cases: Cases, run: Run) -> Posterior:
    gibbs, length = Gibbs(net, cases.codes), run.tune + run.draws
    entries = _entries_by_name(net)
    free = np.concatenate(list(entries.values()), axis=None)
    with (
        progress("Sampling", run.chains * length, run.progressbar) as advance,
        running(gibbs.chains(run), run.cores, advance) as chains,
    ):
        with pm.Model(model=None) as model:
            add_likelihood(add_tables(net, {}, {}, default_transform=None), gibbs.program)
        step = ConjugateGibbs(
            model.value_vars, model=model, entries=entries, chains=chains, thin=gibbs.thin(run)
        )
        try:
            idata = _pm_sample(
                model,
                run,
                step=step,
                trace=PointRecorder.of(model, len(free)),
                initvals=_start_from(net, entries, gibbs.counts),
                cores=1,
                blas_cores=None,
                quiet=True,
            )
        except (Interrupted, ValueError):
            # After Ctrl-C, PyMC goes on to the next chain, or complains that it has too few draws.
            if step.steps_left and not step.failed:
                raise KeyboardInterrupt from None
            raise
    theta = idata["posterior"]["theta"].to_numpy()
    if not np.array_equal(free, np.arange(net.layout.size)):  # some entries are fixed at 0 or 1
        sampled, theta = theta, np.tile(1.0 * (net.flat_prior > 0), (run.chains, run.draws, 1))
        theta[..., free] = sampled
    return Posterior(net, cases, theta, "gibbs", idata["sample_stats"].to_dataset())


def sample_nuts(net: BeliefNet, cases: Cases, run: Run) -> Posterior:
    smallest = net.flat_prior[net.flat_prior > 0].min()
    if smallest < 0.05:
        warn(
            f"The prior has counts as small as {smallest:.2g}. NUTS can mix badly there without "
            "reporting any divergence; the Gibbs sampler is not affected in this way."
        )
    program = compile_cases(net.layout, cases.codes, cases.ids)
    with pm.Model(model=None) as model:
        add_likelihood(add_tables(net, {}, {}), program)
    # From the prior's centre, every chain can settle in one minor mode, which R-hat cannot see.
    start = _start_from(net, _entries_by_name(net), net.flat_prior + program.observed_counts)
    try:
        idata = _pm_sample(model, run, nuts_sampler=run.nuts_sampler, initvals=start)
    except ImportError as error:
        raise BDLError(f"nuts_sampler={run.nuts_sampler!r} is not installed: {error}") from error
    stats = idata["sample_stats"].to_dataset()
    if divergences := int(stats["diverging"].sum()):
        warn(f"NUTS diverged in {divergences} draws, so its estimates may be biased.")
    return Posterior(net, cases, flat_draws(idata, net), "nuts", stats)


def stock_work(cases: Cases, sweeps: int) -> float:
    """PyMC's stock steps read the whole table again for each missing cell that they update."""
    return float(sweeps * (cases.codes < 0).sum() * (cases.codes.size + 500))


def sample_stock(net: BeliefNet, cases: Cases, run: Run) -> Posterior:
    work = stock_work(cases, run.chains * (run.tune + run.draws))
    if work > SLOW_STOCK_WORK:
        warn(
            f'method="pymc" updates {(cases.codes < 0).sum():,} missing cells one at a time, and '
            f"may take {work / SLOW_STOCK_WORK:,.0f} minutes or more. It is for small studies."
        )
    with pm.Model(model=None) as model:
        add_cells(net, add_tables(net, {}, {}), cases)
    tables = [names.table for names in names_of(net).values()]
    start = {} if (net.flat_prior > 0).all() else _possible_cells(net, cases, run.rng)
    idata = _pm_sample(model, run, initvals=start, var_names=tables)
    return Posterior(net, cases, flat_draws(idata, net), "pymc", idata["sample_stats"].to_dataset())


def _entries_by_name(net: BeliefNet) -> dict[str, np.ndarray]:
    return {k: held for parts in dirichlet_entries(net).values() for k, held in parts.items()}


def _start_from(
    net: BeliefNet, entries: dict[str, np.ndarray], counts: np.ndarray
) -> dict[str, np.ndarray]:
    mean = net.layout.normalize(counts)
    return {name: mean[held] for name, held in entries.items()}


def _possible_cells(net: BeliefNet, cases: Cases, rng: np.random.Generator) -> dict[str, Any]:
    """A start for the missing cells, since PyMC's own can break a structural zero."""
    program = compile_cases(net.layout, wanting(cases.codes), cases.ids)
    filled = impute(program, cases.codes, net.layout.normalize(net.flat_prior), rng)
    return {
        names.cells + ("" if missing.all() else "_unobserved"): column[missing].astype(np.int64)
        for names, missing, column in zip(
            names_of(net).values(), cases.codes.T < 0, filled.T, strict=True
        )
        if missing.any()
    }
