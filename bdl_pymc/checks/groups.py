"""The groups that ArviZ needs for model comparison, predictive plots and prior sensitivity.

References
----------
Kallioinen, Paananen, Burkner and Vehtari (2024), "Detecting and diagnosing prior and likelihood
sensitivity with power-scaling", Statistics and Computing 34.
"""

from typing import Any

import numpy as np
import xarray as xr
from scipy import special

from bdl_pymc.checks.replicates import replicate, tables_of_all
from bdl_pymc.data.stored_cases import case_coordinate
from bdl_pymc.errors import BDLError, TooLargeError, warn, whole_number
from bdl_pymc.network.case_tables import CaseTables, Evidence, evidence_at, in_batches
from bdl_pymc.posterior.draws import DRAWN_CELLS, Posterior
from bdl_pymc.posterior.names import hyperparameter_names, names_of, table_dims
from bdl_pymc.posterior.sweep import draw_prior
from bdl_pymc.posterior.trace import from_trace, migrated, sample_labels, tables_dataset
from bdl_pymc.propagation.inference import case_log_likelihoods, impute
from bdl_pymc.propagation.layout import MISSING
from bdl_pymc.propagation.program import compile_cases, wanting
from bdl_pymc.validation import generator

MAX_GROUP_VALUES = 500_000_000
_NEARLY_CONSTANT = 1e-8  # nats

# ArviZ fails on a density that is constant, so a flat prior's exponent is this and not zero.
_NEARLY_FLAT = 1e-9


def add_log_likelihood(idata: xr.DataTree) -> xr.DataTree:
    """Add the log-likelihood of each case's observed cells, for `az.loo` and `az.compare`.

    A case with no observed cell has nothing to predict, and gets no column. Covariates are taken
    as given, so nets with different covariates can be compared. Any `evidence` of your own model is
    part of a case's likelihood.

    Parameters
    ----------
    idata
        A trace from `fit`, `attach` or `read_trace`.

    Returns
    -------
    xarray.DataTree
        `idata`, which is changed in place to have the group `log_likelihood`.

    Examples
    --------
    >>> import pandas as pd
    >>> import bdl_pymc as bdl
    >>> cases = pd.DataFrame({"A": ["no", "yes", None]})
    >>> idata = bdl.fit(bdl.BeliefNet({"A": ["no", "yes"]}), cases, "exact")
    >>> bdl.checks.add_log_likelihood(idata)["log_likelihood"]["cases"].shape
    (4, 1000, 2)
    """
    posterior = from_trace(idata)
    codes, ids = posterior.cases.codes, case_coordinate(posterior.cases)
    evidence, informative = _likelihoods(posterior), (codes >= 0).any(axis=1)
    for piece in evidence.values():
        informative |= piece.any(axis=(0, 2))
    _check_size(int(informative.sum()) * len(posterior.draws))
    net, covariates, parts = posterior.net, posterior.cases.covariates, []
    for rows, tables, draws in in_batches(
        net, posterior.parameters, codes, covariates, evidence=evidence
    ):
        program = compile_cases(tables.layout, tables.codes, ids[rows])
        scales = [tables.scaled(key, piece[:, rows])[1].T for key, piece in evidence.items()]
        parts.append((case_log_likelihoods(program, draws) + sum(scales))[informative[rows]])
    values = np.vstack(parts).T
    # ArviZ fails on a likelihood that is the same in every draw, as it is for a case that reads
    # only known tables. Such a case still counts when nets are compared, so it gets a slight tilt.
    constant = np.ptp(values, axis=0) < _NEARLY_CONSTANT
    values[:, constant] -= np.linspace(0, _NEARLY_CONSTANT, len(values))[:, None]
    idata["log_likelihood"] = xr.Dataset(
        {"cases": (("chain", "draw", "case"), values.reshape(*posterior.theta.shape[:2], -1))},
        sample_labels(idata) | {"case": ids[informative]},
    )
    return idata


def add_predictive(idata: xr.DataTree, draws: int = 400, random_seed: Any = None) -> xr.DataTree:
    """Add replicates of the study, for ArviZ's prior and posterior predictive checks.

    Each variable X gets `cells_X`: state positions, for the cases in which X was observed. Cases
    are often chosen by what was already known of them, such as an outcome. So a variable is
    replicated given the case's covariates, its cells in the variables that are seen more often, and
    (for the posterior, if it has gaps) any `evidence`. Those seen most often are drawn afresh.
    Variables seen equally often are drawn together; to check other pairs, use `pairwise_fit`. The
    prior is the net's own.

    Parameters
    ----------
    idata
        A trace from `fit`, `attach` or `read_trace`.
    draws
        The number of replicates of the study, from the prior and again from the posterior.
    random_seed
        A number or a NumPy generator, which makes the result repeatable.

    Returns
    -------
    xarray.DataTree
        `idata`, which is changed in place to have the groups `prior`, `prior_predictive`,
        `posterior_predictive` and `observed_data`.

    Examples
    --------
    >>> import pandas as pd
    >>> import bdl_pymc as bdl
    >>> cases = pd.DataFrame({"A": ["no", "yes", None]})
    >>> idata = bdl.fit(bdl.BeliefNet({"A": ["no", "yes"]}), cases, "exact")
    >>> bdl.checks.add_predictive(idata, draws=50)["posterior_predictive"]["cells_A"].shape
    (1, 50, 2)
    """
    posterior, rng = from_trace(migrated(idata)), generator(random_seed)
    net, codes = posterior.net, posterior.cases.codes
    _check_size(2 * whole_number("draws", draws, 1) * codes.size)
    prior, spaced = draw_prior(net, draws, rng), posterior.spaced(draws)
    sources = {
        "prior": (prior, {}),
        "posterior": (posterior.parameters[spaced], evidence_at(_likelihoods(posterior), spaced)),
    }
    idata["prior"] = tables_dataset(net, *np.split(prior[None], [net.layout.size], axis=-1))
    idata["observed_data"] = _observed_cells(posterior, codes, {})
    for group, (states, evidence) in sources.items():
        replicates = _replicates(posterior, states, evidence, rng)
        samples = {"chain": [0], "draw": np.arange(draws)}
        idata[f"{group}_predictive"] = _observed_cells(posterior, replicates[None], samples)
    return idata


def _likelihoods(posterior: Posterior) -> Evidence:
    """An explicit model's draws of the gaps say nothing of how likely the observed cells were."""
    if DRAWN_CELLS in posterior.settings:
        posterior.refuse_evidence()
    return posterior.evidence


def _replicates(
    posterior: Posterior, states: np.ndarray, evidence: Evidence, rng: np.random.Generator
) -> np.ndarray:
    """The observed cells (S, N, V) drawn again under some states (S, F + H)."""
    net, cases = posterior.net, posterior.cases
    tables = tables_of_all(net, cases)
    replicates = np.stack([replicate(tables, state, rng) for state in states])
    is_seen = cases.codes >= 0
    counts = is_seen.sum(axis=0)
    for count in np.unique(counts[counts > 0]):
        if count == (len(is_seen) if evidence else counts.max()):
            continue  # nothing was known when these were measured
        wanted = is_seen & (counts == count)
        rows = np.flatnonzero(wanted.any(axis=1))
        known = wanting(np.where(counts > count, cases.codes, MISSING), wanted)[rows]
        covariates = None if cases.covariates is None else cases.covariates.iloc[rows]
        tables, columns = (
            CaseTables(net, known, covariates, evidence),
            np.flatnonzero(counts == count),
        )
        program = compile_cases(tables.layout, tables.codes, cases.ids[rows])
        for draw, replicated in enumerate(replicates):
            theta = tables.tables(states[[draw]], evidence_at(evidence, [draw], rows))[0]
            replicated[np.ix_(rows, columns)] = impute(program, tables.codes, theta, rng)[
                :, columns
            ]
    return replicates


def _observed_cells(posterior: Posterior, values: np.ndarray, samples: dict) -> xr.Dataset:
    ids, arrays = case_coordinate(posterior.cases), {}
    for column, names in enumerate(names_of(posterior.net).values()):
        seen = posterior.cases.codes[:, column] >= 0
        if seen.any():
            coords = samples | {f"{names.cells}[case]": ids[seen]}
            arrays[names.cells] = xr.DataArray(values[..., seen, column], coords, list(coords))
    return xr.Dataset(arrays)


def _check_size(values: int) -> None:
    if values == 0:
        raise BDLError("This trace has no cases with an observed cell.")
    if values > MAX_GROUP_VALUES:
        raise TooLargeError(
            f"That would add {values:,} numbers to the trace; the limit is {MAX_GROUP_VALUES:,}. "
            "Use fewer draws."
        )


def add_log_prior(idata: xr.DataTree) -> xr.DataTree:
    """Add the group `log_prior`, which `az.psense_summary` needs beside the log-likelihood.

    Each learned table `theta_X` gets the log density of each of its rows. A pooled table's rows
    are taken given its hyperparameters, and those get densities of their own. A regression
    has only those of its coefficients and scales.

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
    posterior = from_trace(migrated(idata))
    posterior.net.require_graph()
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
    if posterior.hyperparameters is None:
        raise BDLError("The trace has no draws of some hyperparameters. Fit again to get them.")
    names, densities = names_of(net), {}
    of_hyperparameters = np.empty_like(posterior.hyperparameters)
    for variable, table in net.unflatten(posterior.theta).items():
        kind = net.specification[variable].prior
        places = net.hyperparameter_places.get(variable, slice(0))
        values = posterior.hyperparameters[..., places]
        if kind.hyperparameters:
            of_hyperparameters[..., places] = kind.log_hyperprior(values)
        if kind.is_learned and not kind.source and not kind.varies_by_case:
            rows = ("chain", "draw", *table_dims(net, names, variable)[:-1])
            of_rows = _row_densities(table, kind.counts_given(values), kind.counts > 0)
            densities[names[variable].table] = rows, of_rows
    for named in hyperparameter_names(net, names):
        densities[named.name] = (
            ("chain", "draw", *named.coords),
            of_hyperparameters[..., named.places],
        )
    group = xr.Dataset(densities)
    idata["log_prior"] = group.assign_coords({dim: draws[dim] for dim in group.dims})
    return idata


def _row_densities(table: np.ndarray, counts: np.ndarray, allowed: np.ndarray) -> np.ndarray:
    """Give the log density of each row, which is a Dirichlet on its possible states."""
    exponents = np.where(counts == 1, _NEARLY_FLAT, counts - 1)
    by_entry = special.xlogy(exponents, table) - special.gammaln(np.where(allowed, counts, 1))
    return np.where(allowed, by_entry, 0).sum(axis=-1) + special.gammaln(counts.sum(axis=-1))
