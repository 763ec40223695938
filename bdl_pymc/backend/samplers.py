"""The two samplers that check the sweep, by `pm.sample` on the models of `build_model`.

- NUTS follows the gradient of the likelihood with the empty cells summed out.
- PyMC's stock steps update the empty cells one at a time, and share nothing with our kernels.
"""

from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from bdl_pymc.backend.model import add_study
from bdl_pymc.data.cases import Cases
from bdl_pymc.errors import BDLError, warn
from bdl_pymc.network.beliefnet import BeliefNet
from bdl_pymc.posterior.draws import Posterior
from bdl_pymc.posterior.names import hyperparameter_names, names_of
from bdl_pymc.posterior.sweep import Run
from bdl_pymc.posterior.trace import flat_draws, flat_hyperparameters
from bdl_pymc.propagation.inference import impute
from bdl_pymc.propagation.program import compile_cases, wanting

SLOW_STOCK_WORK = 2e9  # cell updates times cells read: about a minute of PyMC's stock steps
_SMALL_COUNT = 0.05  # below this, a Dirichlet's tails are too long for NUTS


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


def sample_nuts(net: BeliefNet, cases: Cases, run: Run) -> Posterior:
    kinds = [variable.prior for variable in net.specification.values()]
    fixed_counts = [kind.counts[kind.counts > 0] for kind in kinds if kind.is_dirichlet]
    smallest = min((counts.min() for counts in fixed_counts), default=np.inf)
    if smallest < _SMALL_COUNT:
        warn(
            f"The prior has counts as small as {smallest:.2g}. NUTS can mix badly there without "
            "reporting any divergence; the Gibbs sampler is not affected in this way."
        )
    model = _model(net, cases, marginalize=True)
    try:
        idata = _pm_sample(model, run, nuts_sampler=run.nuts_sampler)
    except ImportError as error:
        raise BDLError(f"nuts_sampler={run.nuts_sampler!r} is not installed: {error}") from error
    if divergences := int(idata["sample_stats"]["diverging"].sum()):
        warn(f"NUTS diverged in {divergences} draws, so its estimates may be biased.")
    return _posterior_of(idata, net, cases, "nuts")


def _posterior_of(idata: xr.DataTree, net: BeliefNet, cases: Cases, method: str) -> Posterior:
    theta, stats = flat_draws(idata, net), idata["sample_stats"].to_dataset()
    return Posterior(net, cases, theta, method, stats, {}, flat_hyperparameters(idata, net))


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
    model = _model(net, cases, marginalize=False)
    names = names_of(net)
    kept = [of_variable.table for of_variable in names.values()]
    kept += [named.name for named in hyperparameter_names(net, names)]
    start = {} if (net.flat_prior > 0).all() else _possible_cells(net, cases, run.rng)
    idata = _pm_sample(model, run, initvals=start, var_names=kept)
    return _posterior_of(idata, net, cases, "pymc")


def _model(net: BeliefNet, cases: Cases, marginalize: bool) -> pm.Model:
    with pm.Model(model=None) as model:
        add_study(net, cases, marginalize, {}, {}, {})
    return model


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
