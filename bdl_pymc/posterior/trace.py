"""Draws to and from a DataTree, which also carries the study that they belong to."""

import json
import math
from functools import lru_cache
from importlib.metadata import version
from typing import Any

import numpy as np
import xarray as xr

from bdl_pymc.data import stored_cases
from bdl_pymc.data.cases import Cases
from bdl_pymc.data.covariates import is_factor
from bdl_pymc.data.features import choose_encoding
from bdl_pymc.data.table import warn_of_ignored_weights
from bdl_pymc.errors import BDLError, listing
from bdl_pymc.network.beliefnet import BeliefNet
from bdl_pymc.network.case_tables import Evidence
from bdl_pymc.posterior.coefficients import with_coefficients, with_standardised_names
from bdl_pymc.posterior.draws import DRAWN_CELLS, LABELLING, Posterior, describe_prior
from bdl_pymc.posterior.feasibility import refuse_impossible_cases
from bdl_pymc.posterior.graph_draws import GraphPosterior
from bdl_pymc.posterior.names import (
    hyperparameter_names,
    names_of,
    plain_names,
    state_coords,
    table_dims,
)
from bdl_pymc.propagation.nets import Nets
from bdl_pymc.propagation.sweeps import SMALLEST_ENTRY

TRACE_FORMAT = 4
ENCODINGS = "encodings"  # the attribute that says how the covariates became features
MAX_TRACE_VALUES = 500_000_000
ROW_SUM_TOLERANCE = 2e-5  # allows for draws in single precision


def sample_labels(idata: xr.DataTree) -> dict[str, np.ndarray]:
    """The trace's own chain and draw numbers, which slicing may have changed."""
    return {dim: idata["posterior"].to_dataset()[dim].to_numpy() for dim in ("chain", "draw")}


def tables_dataset(
    net: BeliefNet, theta: np.ndarray, hyperparameters: np.ndarray | None = None
) -> xr.Dataset:
    """Draws (chain, draw, F) as one labelled variable a CPT, and likewise any (chain, draw, H)."""
    names = names_of(net)
    tables = {
        names[v].table: (("chain", "draw", *table_dims(net, names, v)), draws)
        for v, draws in net.unflatten(theta).items()
    }
    coords = _sample_coords(theta) | state_coords(net, names)
    if hyperparameters is None:
        return xr.Dataset(tables, coords)
    for named in hyperparameter_names(net, names):
        values = hyperparameters[..., named.places]
        tables[named.name] = (("chain", "draw", *named.coords), values)
        coords |= named.coords
    return with_coefficients(xr.Dataset(tables, coords), net)


def to_trace(posterior: Posterior) -> xr.DataTree:
    if isinstance(posterior, GraphPosterior):
        groups = _graph_groups(posterior)
    else:
        draws = tables_dataset(posterior.net, posterior.theta, posterior.hyperparameters)
        groups = {"posterior": draws}
    settings = {**posterior.settings}
    groups["study"] = _study_group(posterior.net, posterior.cases, posterior.method, settings)
    if posterior.sample_stats is not None:
        groups["sample_stats"] = posterior.sample_stats
    return xr.DataTree.from_dict(groups)


def from_trace(idata: xr.DataTree, uses_weights: bool = False) -> Posterior:
    """Unless the caller `uses_weights`, a warning says that any survey weights are ignored."""
    idata = _in_present_format(idata)
    net, study = net_of(idata), idata["study"]
    if "weights" in study and not uses_weights:
        warn_of_ignored_weights()
    if net.graph:
        return _graph_posterior(idata, net)
    theta = flat_draws(idata, net)
    cases = _stored_cases(idata, net)
    refuse_impossible_cases(net, cases)
    settings = {key: study.attrs[key] for key in (LABELLING, DRAWN_CELLS) if key in study.attrs}
    net = _with_stored_encodings(net, cases, study.attrs.get(ENCODINGS))
    values = flat_hyperparameters(idata, net)
    return Posterior(
        net,
        cases,
        theta,
        study.attrs["method"],
        settings=settings,
        hyperparameters=values,
        variables=idata["posterior"].to_dataset(),
        evidence=_evidence(idata, net, cases),
    )


def _graph_groups(posterior: GraphPosterior) -> dict[str, xr.Dataset]:
    """An entry means something else in each graph, so the tables stay out of ArviZ's sight."""
    samples, variables = _sample_coords(posterior.theta), list(posterior.net.variables)
    axes = (*samples, "entry")
    draws = {
        "arc": ((*samples, "parent", "child"), posterior.arcs.astype(np.int8)),
        "strength": (tuple(samples), posterior.strengths),
    }
    return {
        "posterior": xr.Dataset(draws, samples | {"parent": variables, "child": variables}),
        "tables": xr.Dataset(
            {"theta": (axes, posterior.theta), "mean": (axes, posterior.means)}, samples
        ),
    }


def _graph_posterior(idata: xr.DataTree, net: BeliefNet) -> GraphPosterior:
    group, variables = _draws_of(idata), list(net.variables)
    labels = sample_labels(idata)
    try:
        stored = group["arc"].sel(parent=variables, child=variables)
        arcs = stored.transpose(*labels, "parent", "child").to_numpy() > 0
        strengths = group["strength"].transpose(*labels).to_numpy()
        tables = idata["tables"].to_dataset().transpose(*labels, "entry")
        if not all(np.array_equal(tables[dim], numbers) for dim, numbers in labels.items()):
            tables = tables.sel(labels)
        theta, means = (np.ascontiguousarray(tables[name], float) for name in ("theta", "mean"))
        nets = [
            Nets(net.cards, np.concatenate(arcs), np.concatenate(each)) for each in (theta, means)
        ]
    except (KeyError, TypeError, ValueError):
        raise _damaged("it has lost some of its graphs or their tables") from None
    if not all(each.are_sound() for each in nets):
        raise _damaged("its graphs have cycles, or do not fit their tables")
    cases, method = _stored_cases(idata, net), idata["study"].attrs["method"]
    return GraphPosterior(
        net, cases, theta, method, variables=group, arcs=arcs, means=means, strengths=strengths
    )


def _draws_of(idata: xr.DataTree) -> xr.Dataset:
    group = idata["posterior"].to_dataset()
    if not {"chain", "draw"} <= set(group.dims):
        raise BDLError("The trace has lost its chain or draw axis. Select with a list: chain=[0].")
    return group


def _stored_cases(idata: xr.DataTree, net: BeliefNet) -> Cases:
    try:
        return stored_cases.from_dataset(idata["study"].to_dataset(), net.states)
    except BDLError as fault:
        raise _damaged(str(fault)) from None


def _with_stored_encodings(net: BeliefNet, cases: Cases, text: Any) -> BeliefNet:
    if cases.covariates is None or not net.covariates:
        return net.for_cases(cases.covariates)
    try:
        return net.for_cases(cases.covariates, dict(json.loads(text)))
    except BDLError as fault:
        raise _damaged(str(fault)) from None
    except (IndexError, KeyError, TypeError, ValueError):
        raise _damaged("the encoding of its covariates is lost, or cannot be read") from None


def store_study(
    idata: xr.DataTree, net: BeliefNet, cases: Cases, evidence: Evidence, is_drawn: bool
) -> None:
    """Put a study in a user's trace. The group `evidence` is sliced whenever the draws are."""
    settings: dict[str, Any] = {DRAWN_CELLS: 1} if evidence and is_drawn else {}
    if evidence:
        settings["evidence"] = json.dumps(list(evidence))
        labels, pieces = sample_labels(idata), {}
        for place, values in enumerate(evidence.values()):
            by_chain = values.reshape(*map(len, labels.values()), *values.shape[1:])
            pieces[f"piece_{place}"] = (*labels, "case", f"state_{place}"), by_chain
        idata["evidence"] = xr.Dataset(pieces, labels)
    elif "evidence" in idata.children:
        del idata["evidence"]
    idata["study"] = _study_group(net, cases, "attached", settings)


def _evidence(idata: xr.DataTree, net: BeliefNet, cases: Cases) -> Evidence:
    evidence, labels = {}, sample_labels(idata)
    try:
        for place, variables in enumerate(json.loads(idata["study"].attrs.get("evidence", "[]"))):
            stored = idata[f"evidence/piece_{place}"].transpose(*labels, "case", ...)
            if not all(np.array_equal(stored[dim], numbers) for dim, numbers in labels.items()):
                stored = stored.sel(labels)
            states = math.prod(len(net.states[variable]) for variable in variables)
            shape = math.prod(stored.shape[:2]), len(cases.ids), states
            evidence[tuple(variables)] = stored.to_numpy().reshape(shape)
    except (KeyError, TypeError, ValueError):
        raise _damaged("its evidence is lost, or does not fit its draws and cases") from None
    return evidence


def flat_hyperparameters(idata: xr.DataTree, net: BeliefNet) -> np.ndarray | None:
    """Gather the hyperparameters (chain, draw, H), or None if a user's prior replaced some."""
    group = idata["posterior"].to_dataset().variables
    values = np.empty(
        (*(idata["posterior"].sizes[dim] for dim in ("chain", "draw")), net.hyperparameter_count)
    )
    for named in hyperparameter_names(net, names_of(net)):
        stored, place = group.get(named.name), values[..., named.places]
        if stored is not None and stored.size == place.size:
            place[...] = stored.transpose("chain", "draw", ...)
        elif named.variable in net.varying:
            raise _damaged(f"it lacks {named.name}, or that does not fit its covariates")
    is_whole = all(named.name in group for named in hyperparameter_names(net, names_of(net)))
    return values if is_whole else None


def migrated(idata: xr.DataTree) -> xr.DataTree:
    """Bring a trace of an earlier format up to the present one, in place."""
    net = net_of(idata)
    if not _is_outdated(idata):
        return idata
    _rename_unsafe_tables(idata, net)
    cases = _stored_cases(idata, net)
    net = net.for_cases(cases.covariates, _encodings_before_format_4(net, cases))
    for name in ("posterior", "prior", "warmup_posterior", "log_prior"):
        if name in idata.children and net.hyperparameter_count:
            group = with_standardised_names(idata[name].to_dataset(), net)
            holds_draws = name != "log_prior" and {"chain", "draw"} <= set(group.dims)
            idata[name] = with_coefficients(group, net) if holds_draws else group
    # Storing the cases again drops any fingerprints, from which other cells could be read.
    attributes = {**idata["study"].attrs, **_format_attributes(net)}
    idata["study"] = stored_cases.to_dataset(cases, net.variables).assign_attrs(attributes)
    return idata


def _encodings_before_format_4(net: BeliefNet, cases: Cases) -> dict[str, Any]:
    """None was stored, so they are chosen again. The order of a factor's levels played no part."""
    if cases.covariates is None:
        return {}
    encodings = {}
    for name in net.covariates:
        column = cases.covariates[name]
        unordered = column.cat.as_unordered() if is_factor(column) else column
        encodings[name] = choose_encoding(unordered).to_plain()
    return encodings


def _is_outdated(idata: xr.DataTree) -> bool:
    return idata["study"].attrs["bdl_format"] < TRACE_FORMAT


def _in_present_format(idata: xr.DataTree) -> xr.DataTree:
    """Give the trace, or a migrated copy of an old one that xarray or ArviZ opened."""
    net_of(idata)  # refuses what is no trace
    return migrated(idata.copy()) if _is_outdated(idata) else idata


def _rename_unsafe_tables(idata: xr.DataTree, net: BeliefNet) -> None:
    """Traces of format 1 may have names that ArviZ and PyMC trip over."""
    draws = idata["posterior"].to_dataset()
    renames: dict[str, str] = {}
    for old, new in zip(plain_names(net).values(), names_of(net).values(), strict=True):
        if old.table in draws and old.dim in draws.variables[old.table].dims:
            renames |= {old.table: new.table, old.dim: new.dim}
    if any(old != new for old, new in renames.items()):
        idata["posterior"] = draws.rename(renames)


def prior_description(idata: xr.DataTree) -> str:
    """`Posterior.prior_description`, without unpacking the draws."""
    return describe_prior(net_of(idata), idata["study"].attrs["method"])


def net_of(idata: xr.DataTree) -> BeliefNet:
    if not isinstance(idata, xr.DataTree):
        raise BDLError(
            f"Expected a trace from `fit` or `read_trace`, but got a {type(idata).__name__}."
        )
    attributes = idata["study"].attrs if "study" in idata.children else {}
    if "bdl_format" not in attributes or "posterior" not in idata.children:
        raise BDLError(
            "This is no trace from `fit`: it lacks the net and cases, or the draws. If you "
            "sampled `build_model` yourself, pass the result through `attach` first."
        )
    if not isinstance(attributes["bdl_format"], int | np.integer):
        raise _damaged("its format has no number")
    if attributes["bdl_format"] > TRACE_FORMAT:
        raise BDLError(
            f"This trace has format {attributes['bdl_format']}, but this version reads formats up "
            f"to {TRACE_FORMAT}. Upgrade bdl_pymc."
        )
    if not all(isinstance(attributes.get(key), str) for key in ("net", "method")):
        raise _damaged("it has lost its net or its method")
    return _parsed_net(attributes["net"])


def flat_draws(idata: xr.DataTree, net: BeliefNet, prefix: str = "") -> np.ndarray:
    """The CPTs of a trace's posterior group as (chain, draw, F)."""
    group, names = _draws_of(idata), names_of(net)
    pieces = []
    for variable in net.variables:
        table = _table(group, net, names, variable, prefix).to_numpy()
        pieces.append(table.reshape(*table.shape[:2], int(np.prod(table.shape[2:]))))
    theta = np.concatenate(pieces, axis=-1, dtype=float)
    zeros = np.flatnonzero(net.flat_prior == 0)
    is_broken = theta[..., zeros].any(axis=(0, 1))
    if len(ruled_out := zeros[is_broken]):
        raise BDLError(f"The trace allows {net.entry_labels()[ruled_out[0]]}, a structural zero.")
    # Another sampler may round a possible entry to zero, which has no logarithm.
    floor = np.where(net.allowed, SMALLEST_ENTRY, 0)
    return np.maximum(theta, floor, out=theta)


def cpt(idata: xr.DataTree, variable: str) -> xr.DataArray:
    """Get the posterior draws of one variable's conditional probability table (CPT).

    A variable that is itself called `chain` or `draw` becomes `chain_2` or `draw_2`.

    Parameters
    ----------
    idata
        A trace from `fit`, `attach` or `read_trace`.
    variable
        The variable's name.

    Returns
    -------
    xarray.DataArray
        The draws, with dimensions (chain, draw, *parents, variable).

    Examples
    --------
    >>> import bdl_pymc as bdl
    >>> net = bdl.BeliefNet({"A": ["no", "yes"], "B": ["no", "yes"]}, {"B": ["A"]})
    >>> bdl.cpt(bdl.fit(net, method="exact"), "B").sel(A="yes", B="no").shape
    (4, 1000)
    """
    idata = _in_present_format(idata)
    net = net_of(idata)
    net.require_graph()
    if "weights" in idata["study"]:
        warn_of_ignored_weights()
    names = names_of(net)
    family = (*net.parents[net.variables[net.index(variable)]], variable)
    group = idata["posterior"].to_dataset()
    table = group[names[variable].table].transpose(*_table(group, net, names, variable, "").dims)
    user_names = {names[v].dim: v for v in family if v not in ("chain", "draw", names[v].dim)}
    return table.rename(user_names)


def posterior_mean(idata: xr.DataTree) -> BeliefNet:
    """Make a net whose known tables are the posterior means.

    Parameters
    ----------
    idata
        A trace from `fit`, `attach` or `read_trace`.

    Returns
    -------
    BeliefNet
        The trace's net with those `tables`, ready to sample from or to write to a file.

    Examples
    --------
    >>> import bdl_pymc as bdl
    >>> net = bdl.BeliefNet({"A": ["no", "yes"]}, prior={"A": [300, 100]})
    >>> bdl.posterior_mean(bdl.fit(net, method="exact", random_seed=1)).tables["A"].round(2)
    array([0.75, 0.25])
    """
    posterior = from_trace(idata)
    if covariates := posterior.net.covariates:
        raise BDLError(
            f"These tables differ from case to case, with {listing(covariates, 3)}, so no net can "
            "hold them. Keep the trace, which `predict` and `impute` take."
        )
    return posterior.net.replace(tables=posterior.net.unflatten(posterior.mean))


def software() -> str:
    """The versions on which seeded results depend."""
    return ", ".join(f"{name} {version(name)}" for name in ("bdl_pymc", "numpy", "scikit-learn"))


def _check_distributions(variable: str, table: np.ndarray) -> None:
    if table.size == 0 or table.dtype.kind not in "fiu" or not np.isfinite(table).all():
        raise BDLError("The trace holds no draws, or draws that are not numbers.")
    totals = table @ np.ones(table.shape[-1])  # several times as fast as a sum on a short axis
    if table.min() < 0 or np.abs(totals - 1).max() > ROW_SUM_TOLERANCE:
        raise BDLError(
            f"The trace's table for {variable} has rows that are not probability distributions."
        )


def _damaged(fault: str) -> BDLError:
    return BDLError(f"The trace is damaged: {fault}. Fit again.")


def _table(group: xr.Dataset, net: BeliefNet, names: Any, variable: str, prefix: str) -> Any:
    name, dims = prefix + names[variable].table, table_dims(net, names, variable)
    stored = group.variables  # a DataArray takes time in proportion to the group's coordinates
    if name not in stored or set(stored[name].dims) != {"chain", "draw", *dims}:
        raise BDLError(
            f"The trace has no table for {variable}: its posterior should hold {name!r} with the "
            f"dimensions {('chain', 'draw', *dims)}."
        )
    for axis, dim in zip((*net.parents[variable], variable), dims, strict=True):
        if dim not in stored or tuple(stored[dim].to_numpy()) != net.states[axis]:
            raise BDLError(f"The trace's states of {axis} are not the net's, in the same order.")
    table = stored[name].transpose("chain", "draw", *dims)
    _check_distributions(variable, table.to_numpy())
    return table


def _sample_coords(theta: np.ndarray) -> dict[str, Any]:
    return {"chain": np.arange(theta.shape[0]), "draw": np.arange(theta.shape[1])}


def _study_group(net: BeliefNet, cases: Cases, method: str, settings: dict) -> xr.Dataset:
    return stored_cases.to_dataset(cases, net.variables).assign_attrs(
        _format_attributes(net),
        net=json.dumps(net.to_dict()),
        prior=describe_prior(net, method),
        method=method,
        **settings,
    )


def _format_attributes(net: BeliefNet) -> dict[str, Any]:
    """Give the format's number, and the encodings of a net `for_cases` that has covariates."""
    attributes: dict[str, Any] = {"bdl_format": TRACE_FORMAT}
    if encodings := net.plain_encodings():
        attributes[ENCODINGS] = json.dumps(encodings)
    return attributes


@lru_cache(maxsize=4)
def _parsed_net(text: str) -> BeliefNet:
    try:
        return BeliefNet(**json.loads(text))
    except (TypeError, ValueError):
        raise _damaged("its net cannot be read") from None
