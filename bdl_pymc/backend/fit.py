"""`fit`: from a net and its cases to a trace, by any method."""

from typing import Any

import joblib
import numpy as np
import pandas as pd
import xarray as xr

from bdl_pymc.backend import samplers
from bdl_pymc.errors import BDLError, TooLargeError, suggest, warn, whole_number
from bdl_pymc.network.beliefnet import BeliefNet
from bdl_pymc.network.validation import generator
from bdl_pymc.posterior import summary
from bdl_pymc.posterior.feasibility import checked_cases
from bdl_pymc.posterior.samplers.exact import exact_mixture
from bdl_pymc.posterior.samplers.prior_imputation import prior_imputation
from bdl_pymc.posterior.trace import Posterior, to_trace

METHODS = ("gibbs", "exact", "nuts", "pymc", "prior_imputation")
MAX_TRACE_VALUES = 500_000_000


def fit(
    net: BeliefNet,
    cases: pd.DataFrame | None = None,
    method: str = "gibbs",
    draws: int = 1000,
    tune: int | None = None,
    chains: int = 4,
    cores: int | None = None,
    random_seed: Any = None,
    progressbar: bool = True,
    *,
    thin: int | None = None,
    nuts_sampler: str | None = None,
    S: int | None = None,
) -> xr.DataTree:
    """Draw from the posterior of the net's CPTs, using every row however incomplete.

    Parameters
    ----------
    cases
        One row a case, with empty cells where nothing is known. None gives the prior.
    method
        "gibbs" is the conjugate sampler. The others check it: "exact" draws from the Dirichlet
        mixture (small studies), "nuts" samples the marginalised model, and "pymc" runs PyMC's
        stock steps on the explicit one (slow). "prior_imputation" is the paper's Figure 6, a
        baseline that does not target the posterior.
    draws, tune, chains, cores, random_seed, progressbar
        As in `pm.sample`. `tune` defaults to 250 for "gibbs" and 1,000 for "nuts" and "pymc".
    thin
        Gibbs sweeps a draw. By default 1, or up to 10 where a sweep costs less than recording it.
    nuts_sampler
        "pymc" or "nutpie". By default nutpie, if it is installed.
    S
        The number of rounds in Figure 6: short for `draws=S, chains=1`.

    Returns
    -------
    xarray.DataTree
        A trace for ArviZ. It also carries the net and the cases, so it is all that scoring needs.
    """
    _check_options(
        method, gibbs=("thin", thin), nuts=("nuts_sampler", nuts_sampler), prior_imputation=("S", S)
    )
    if S is not None:
        draws, chains = whole_number("S", S, 1), 1
    if nuts_sampler not in (None, "pymc", "nutpie"):
        raise BDLError(f'nuts_sampler must be "pymc" or "nutpie", not {nuts_sampler!r}.')
    run = samplers.Run(
        draws=whole_number("draws", draws, 1),
        tune=(250 if method == "gibbs" else 1000)
        if tune is None
        else whole_number("tune", tune, 0),
        chains=whole_number("chains", chains, 1),
        cores=joblib.cpu_count() if cores is None else whole_number("cores", cores, 1),
        rng=generator(random_seed),
        progressbar=progressbar,
    )
    encoded = checked_cases(net, cases)
    values = run.chains * (run.tune + run.draws) * net.layout.size
    if values > MAX_TRACE_VALUES:
        raise TooLargeError(
            f"The trace would hold {values:,} numbers; the limit is {MAX_TRACE_VALUES:,}. Take "
            "fewer draws, and raise thin instead."
        )
    summary.warn_about_label_switching(net, encoded.codes)

    stats, settings, total = None, {}, run.chains * run.draws
    if method == "prior_imputation":
        warn(
            "prior_imputation is the paper's Figure 6, kept as a baseline. It fills the empty "
            "cells from the prior, so it does not target the posterior."
        )
        theta = prior_imputation(net, encoded.codes, total, run.rng)
    elif not summary.free_entries(net).any():
        theta = np.tile(net.layout.normalize(net.flat_prior), (total, 1))
    elif method == "exact":
        mixture = exact_mixture(net, encoded.codes)
        theta = mixture.sample(total, run.rng)
        settings = {
            "components": len(mixture.weights),
            "log_evidence": mixture.log_evidence,
            "exact_expected_kl": mixture.expected_kl,
        }
    elif method == "gibbs":
        sweeps = None if thin is None else whole_number("thin", thin, 1)
        theta, stats = samplers.sample_gibbs(net, encoded, run, sweeps)
    elif method == "nuts":
        theta, stats = samplers.sample_nuts(net, encoded, run, nuts_sampler)
    else:
        theta, stats = samplers.sample_stock(net, encoded, run)

    posterior = Posterior(net, encoded, theta.reshape(run.chains, run.draws, -1), method)
    if stats is not None:  # the other methods give independent draws
        summary.warn_about_convergence(posterior)
    return to_trace(posterior, stats, **settings)


def _check_options(method: str, **owners: tuple[str, object]) -> None:
    if method not in METHODS:
        raise BDLError(f"There is no method {method!r}. {suggest(method, METHODS)}")
    for owner, (option, value) in owners.items():
        if value is not None and method != owner:
            raise BDLError(f"{option} applies to method={owner!r} only, not to {method!r}.")
