"""The prior's log density at each draw, for ArviZ's prior sensitivity.

References
----------
Kallioinen, Paananen, Burkner and Vehtari (2024), "Detecting and diagnosing prior and likelihood
sensitivity with power-scaling", Statistics and Computing 34.
"""

from collections.abc import Sequence

import numpy as np
import xarray as xr
from scipy import special, stats

from bdl_pymc.errors import BDLError, warn
from bdl_pymc.network.tables.pooled import HYPERPRIORS, INTERCEPT, Pooled
from bdl_pymc.posterior.names import hyperparameter_names, names_in, table_dims
from bdl_pymc.posterior.trace import from_trace

# ArviZ fails on a density that is constant, so a flat prior's exponent is this and not zero.
_NEARLY_FLAT = 1e-9


def add_log_prior(idata: xr.DataTree) -> xr.DataTree:
    """Add the group `log_prior`, which `az.psense_summary` needs beside the log-likelihood.

    Each learned table `theta_X` gets the log density of each of its rows. A pooled table's rows
    are taken given its hyperparameters, and those get densities of their own.

    Parameters
    ----------
    idata
        A trace from `fit`, `attach` or `read_trace`.

    Returns
    -------
    xarray.DataTree
        `idata`, which is changed in place.

    Examples
    --------
    >>> import bdl_pymc as bdl
    >>> net = bdl.BeliefNet({"A": [0, 1], "B": [0, 1]}, {"B": ["A"]}, prior=5)
    >>> idata = bdl.checks.add_log_prior(bdl.fit(net, method="exact", random_seed=1))
    >>> idata["log_prior"]["theta_B"].dims
    ('chain', 'draw', 'A')
    """
    posterior = from_trace(idata)
    if posterior.method == "attached":
        raise BDLError(
            "This trace comes from your own PyMC model, whose prior need not be the net's. Use "
            "`pm.stats.compute_log_prior(trace, model=model)` on the trace from `pm.sample`."
        )
    net, draws = posterior.net, idata["posterior"].to_dataset()
    if net.is_dirichlet and (net.flat_prior[net.free] == 1).all():
        warn(
            "Every power of a flat prior is flat, so ArviZ will find no sensitivity to it, however "
            "much it weighs. Use `prior_movement`, or compare with a fit under `Pooled()`."
        )
    names, densities = names_in(draws.variables, net), {}
    hyperparameters = hyperparameter_names(net, names)
    for variable, table in net.unflatten(posterior.theta).items():
        kind = net.specification[variable].prior
        if kind.source or not kind.is_learned:
            continue
        counts = kind.counts
        if isinstance(kind, Pooled) and kind.hyperparameters:
            own = [named.name for named in hyperparameters if named.variable == variable]
            if lost := [name for name in own if name not in draws]:
                raise BDLError(f"The trace has no draws of {lost[0]}. Fit again to get them.")
            stored = [draws[name].transpose("chain", "draw", ...) for name in own]
            values = [array.to_numpy() for array in stored]
            counts = _pooled_counts(kind, values)
            for array, density in zip(stored, _hyperprior_densities(kind, values), strict=True):
                densities[array.name] = array.dims, density
        rows = ("chain", "draw", *table_dims(net, names, variable)[:-1])
        densities[names[variable].table] = rows, _row_densities(table, counts, kind.counts > 0)
    group = xr.Dataset(densities)
    idata["log_prior"] = group.assign_coords({dim: draws[dim] for dim in group.dims})
    return idata


def _row_densities(table: np.ndarray, counts: np.ndarray, allowed: np.ndarray) -> np.ndarray:
    """Each row is a Dirichlet on its possible states."""
    exponents = np.where(counts == 1, _NEARLY_FLAT, counts - 1)
    by_entry = special.xlogy(exponents, table) - special.gammaln(np.where(allowed, counts, 1))
    return np.where(allowed, by_entry, 0).sum(axis=-1) + special.gammaln(counts.sum(axis=-1))


def _pooled_counts(kind: Pooled, values: Sequence[np.ndarray]) -> np.ndarray:
    """(chain, draw, *parents, variable)"""
    coefficients, _, concentration = values
    samples = concentration.shape
    logits = kind.design @ (coefficients.reshape(*samples, *kind.groups.shape) @ kind.contrasts)
    possible = np.where(kind.allowed.reshape(logits.shape[2:]), logits, -np.inf)
    counts = concentration[..., None, None] * special.softmax(possible, axis=-1)
    return counts.reshape(*samples, *kind.allowed.shape)


def _hyperprior_densities(kind: Pooled, values: Sequence[np.ndarray]) -> list[np.ndarray]:
    coefficients, scales, concentration = values
    groups, priors = kind.groups.ravel(), HYPERPRIORS
    deviations = np.where(groups == INTERCEPT, priors.intercept_sd, scales[..., groups])
    variances = stats.invgamma(priors.variance_shape, scale=priors.variance_scale)
    median = np.exp(priors.log_concentration_mean)
    return [
        stats.norm.logpdf(coefficients, scale=deviations),
        variances.logpdf(scales**2) + np.log(2 * scales),
        stats.lognorm.logpdf(concentration, priors.log_concentration_sd, scale=median),
    ]
