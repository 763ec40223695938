"""A belief net and its cases as a PyMC model."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt

from bdl_pymc.backend.likelihood import log_likelihood
from bdl_pymc.backend.overrides import given_counts, given_table
from bdl_pymc.errors import BDLError
from bdl_pymc.network.beliefnet import BeliefNet
from bdl_pymc.network.cases import Cases
from bdl_pymc.posterior.feasibility import checked_cases
from bdl_pymc.posterior.names import names_of, state_coords, table_dims
from bdl_pymc.propagation.program import Program, compile_cases


def build_model(
    net: BeliefNet,
    cases: pd.DataFrame | None = None,
    marginalize: bool = False,
    *,
    prior: Mapping[str, Any] | None = None,
    cpts: Mapping[str, Any] | None = None,
    name: str = "",
) -> pm.Model:
    """An ordinary PyMC model of the net and its cases.

    Each variable X has a Dirichlet `theta_X` with dimensions (*parents, X). Called inside
    `with pm.Model():`, this adds to that model, so your own variables can serve as priors.

    Parameters
    ----------
    marginalize
        If false, each variable also has a partially observed Categorical node `cells_X`. If true,
        the missing cells are summed out in a Potential with an exact gradient, ready for NUTS.
    prior
        By variable, Dirichlet counts that replace the net's. They may be PyMC variables.
    cpts
        By variable, a tensor (*parents, variable) that replaces the Dirichlet altogether. If it is
        constant, its rows must be distributions that keep the net's structural zeros.
    name
        A prefix for the model's variables, so that one model can hold several studies.
    """
    encoded = checked_cases(net, cases)
    if not all(isinstance(given, Mapping | None) for given in (prior, cpts)):
        raise BDLError('`prior` and `cpts` map variables to values, as in prior={"B": counts}.')
    model = pm.Model(name=name)
    with model:
        tables = add_tables(net, prior or {}, cpts or {})
        if marginalize:
            add_likelihood(tables, compile_cases(net.layout, encoded.codes, encoded.ids))
        else:
            add_cells(net, tables, encoded)
    return model


def dirichlet_entries(net: BeliefNet) -> dict[str, dict[str, np.ndarray]]:
    """For each variable, its Dirichlets by name, each with the flat entries that it holds.

    PyMC refuses a count of zero. So a table with structural zeros has one Dirichlet for each
    number of possible states that its rows have, and none for rows with a single one.
    """
    found: dict[str, dict[str, np.ndarray]] = {}
    names = names_of(net)
    for variable, entries in net.unflatten(np.arange(net.layout.size)).items():
        allowed, table = net.prior[variable] > 0, names[variable].table
        if allowed.all() and allowed.shape[-1] > 1:
            found[variable] = {table: entries}
            continue
        support = allowed.sum(axis=-1, keepdims=True)
        found[variable] = {
            f"{table}[rows of {size}]": entries[allowed & (support == size)].reshape(-1, size)
            for size in np.unique(support[support > 1])
        }
    return found


def add_tables(
    net: BeliefNet, prior: Mapping[str, Any], cpts: Mapping[str, Any], **options: Any
) -> dict[str, Any]:
    """Add every CPT to the model in context. `options` go to each Dirichlet."""
    for variable in (*prior, *cpts):
        net.index(variable)
    names, tables = names_of(net), {}
    pm.modelcontext(None).add_coords(state_coords(net, names))
    for variable, dirichlets in dirichlet_entries(net).items():
        name, dims = names[variable].table, table_dims(net, names, variable)
        counts, shape = net.prior[variable], net.shape(variable)
        if variable in cpts:
            table = given_table(net, variable, cpts[variable])
            tables[variable] = pm.Deterministic(name, table, dims=dims)
            continue
        if variable in prior:
            counts = given_counts(net, variable, prior[variable])
        if name in dirichlets:
            tables[variable] = pm.Dirichlet(name, counts, dims=dims, shape=shape, **options)
            continue
        start = net.layout.table(net.index(variable)).start
        table = pt.as_tensor((net.prior[variable] > 0).ravel().astype(float))
        for part, entries in dirichlets.items():
            rows = pm.Dirichlet(
                part, counts.ravel()[entries - start], shape=entries.shape, **options
            )
            table = table[entries.ravel() - start].set(rows.ravel())
        tables[variable] = pm.Deterministic(name, table.reshape(shape), dims=dims)
    return tables


def add_likelihood(tables: Mapping[str, Any], program: Program) -> None:
    theta = pt.concatenate([table.ravel() for table in tables.values()])
    pm.Potential("likelihood", log_likelihood(program, theta))


def add_cells(net: BeliefNet, tables: Mapping[str, Any], cases: Cases) -> None:
    if not len(cases.codes):
        return
    model, names = pm.modelcontext(None), names_of(net)
    cells: dict[str, Any] = {}
    dim = f"{model.name}_case" if model.name else "case"
    model.add_coord(dim, list(cases.ids))
    for position in net.layout.order:
        variable, column = net.variables[position], cases.codes[:, position].astype(np.int64)
        rows = tables[variable][tuple(cells[parent] for parent in net.parents[variable])]
        missing = column < 0
        partial = np.ma.masked_array(column, missing) if missing.any() else column
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", pm.exceptions.ImputationWarning)
            cells[variable] = pm.Categorical(
                names[variable].cells, p=rows, observed=None if missing.all() else partial, dims=dim
            )
