"""From a user's own trace to one that can be questioned and planned with, without the model.

Given the tables, the rest of a model can bear on the empty cells in two ways. Both are kept as
*evidence* (see `network/case_tables.py`), for each of S draws, N cases and C states:

- A marginalised model has the user's log-likelihoods, which are evaluated at each draw.
- In an explicit model anything may depend on the cells, but the trace holds draws of them. The
  evidence then rules out every state but the one that was drawn.
"""

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from pymc.pytensorf import compile as compile_function
from pymc.pytensorf import extract_obs_data
from pytensor.graph.replace import graph_replace
from pytensor.graph.traversal import ancestors

from bdl_pymc.backend.conjugacy import random_parents
from bdl_pymc.backend.explicit import is_plain
from bdl_pymc.backend.model import HAS_EVIDENCE
from bdl_pymc.backend.observed import evidence_of
from bdl_pymc.data.cases import Cases
from bdl_pymc.errors import BDLError
from bdl_pymc.estimation.answers import store_answers
from bdl_pymc.network.beliefnet import BeliefNet
from bdl_pymc.network.case_tables import Evidence
from bdl_pymc.posterior.coefficients import with_coefficients, with_standardised_names
from bdl_pymc.posterior.draws import LABELLING
from bdl_pymc.posterior.feasibility import checked_cases
from bdl_pymc.posterior.labelling import aligned, warn_about_labelling
from bdl_pymc.posterior.names import hyperparameter_names, names_of
from bdl_pymc.posterior.trace import (
    flat_draws,
    from_trace,
    sample_labels,
    store_study,
    tables_dataset,
)

_OTHER_CASES = "These are not the cases that `build_model` was given, in the same order."


def attach(
    idata: xr.DataTree,
    net: BeliefNet,
    cases: pd.DataFrame | None = None,
    *,
    name: str = "",
    model: pm.Model | None = None,
) -> xr.DataTree:
    """Make your own trace of `build_model` ready for questions and plans.

    Parameters
    ----------
    idata
        The result of `pm.sample`.
    net
        The net that `build_model` was given.
    cases
        The cases that it was given.
    name
        The `name` that it was given, if any. You then get a new trace, in which that part's tables
        and hyperparameters have their plain names beside your other variables. The original stays.
    model
        The model that was sampled; by default, the one in context. It shows how your own variables
        bear on the cells. A marginalised model with `evidence` must be given. Without an explicit
        model, the trace's own draws of all the empty cells are used, which makes rankings and
        plans noisy and approximate.

    Returns
    -------
    xarray.DataTree
        The trace, which now carries the net, the cases and any evidence. Each pooled table and
        regression gains its log odds ratios, as `coefficients[X]`. The trace is changed in place
        unless you give a `name`. If the model is just the net, a hidden variable's states are
        aligned as by `fit`, and PyMC's own draws move to the group `unaligned_posterior`.

    Examples
    --------
    >>> import bdl_pymc as bdl
    >>> import xarray as xr
    >>> net = bdl.BeliefNet({"A": ["no", "yes"]})
    >>> draws = {"theta_A": (("chain", "draw", "A"), [[[0.2, 0.8], [0.4, 0.6]]])}
    >>> sampled = xr.DataTree.from_dict({"posterior": xr.Dataset(draws, {"A": ["no", "yes"]})})
    >>> bdl.posterior_mean(bdl.attach(sampled, net)).tables["A"]  # as from pm.sample()
    array([0.3, 0.7])
    """
    if not isinstance(idata, xr.DataTree) or "posterior" not in idata.children:
        raise BDLError("`attach` needs the DataTree that `pm.sample` returns.")
    encoded = checked_cases(net, cases, uses_weights=True)
    net = net.for_cases(encoded.covariates)
    prefix = f"{name}::" if name else ""
    flat_draws(idata, net, prefix)  # refuses tables that do not fit the net
    model = _model_of(net, prefix, model)
    _refuse_other_cases(idata, net, encoded, prefix)
    evidence = _likelihoods(idata, encoded, prefix, model)
    drawn = {} if evidence else _drawn_cells(idata, net, encoded, prefix, model)
    draws = with_standardised_names(idata["posterior"].to_dataset(), net, prefix)
    if name:
        idata, draws = idata.copy(), _without_prefix(draws, net, prefix)
    idata["posterior"] = with_coefficients(draws, net)
    store_study(idata, net, encoded, evidence or drawn, is_drawn=bool(drawn))
    _align_or_warn(idata, may_align=model is not None and is_plain(model))
    store_answers(idata)
    return idata


def _refuse_other_cases(idata: xr.DataTree, net: BeliefNet, cases: Cases, prefix: str) -> None:
    """The trace shows which cells were seen, by what an earlier call stored or as its own data."""
    codes, observed = cases.codes, _group(idata, "observed_data")
    if "study" in idata.children and not prefix:
        pairs = [(from_trace(idata, uses_weights=True).cases.codes, codes)]
    elif f"{prefix}likelihood" in observed:
        pairs = [(observed[f"{prefix}likelihood"].to_numpy(), codes)]
    else:
        pairs = []
        for column, names in zip(codes.T, names_of(net).values(), strict=True):
            parts = [prefix + names.cells, f"{prefix}{names.cells}_observed"]
            seen = [
                cell for part in parts if part in observed for cell in observed[part].to_numpy()
            ]
            pairs.append((np.array(seen)[:, None], column[:, None]))
        if not any(len(sampled) for sampled, _ in pairs):  # it has no record, as if made by hand
            return
    for sampled, given in pairs:
        if not np.array_equal(sampled[(sampled >= 0).any(axis=1)], given[(given >= 0).any(axis=1)]):
            raise BDLError(f"{_OTHER_CASES} After a purchase, build the model and sample again.")


def _align_or_warn(idata: xr.DataTree, may_align: bool) -> None:
    """Anything else in a model might tell a hidden variable's states apart, so then they stay."""
    posterior = from_trace(idata, uses_weights=True)
    if may_align:
        posterior = aligned(posterior)
    if LABELLING in posterior.settings:
        if "unaligned_posterior" not in idata.children:
            idata["unaligned_posterior"] = idata["posterior"].to_dataset()
        tables = tables_dataset(posterior.net, posterior.theta, posterior.hyperparameters)
        idata["posterior"] = tables.assign_coords(sample_labels(idata))
        idata["study"].attrs[LABELLING] = posterior.settings[LABELLING]
    warn_about_labelling(posterior)


def _without_prefix(draws: xr.Dataset, net: BeliefNet, prefix: str) -> xr.Dataset:
    """Give one study's tables and hyperparameters their plain names."""
    names = names_of(net)
    plain = [of_variable.table for of_variable in names.values()]
    for named in hyperparameter_names(net, names):
        if prefix + named.name in draws:
            plain.append(named.name)
    return draws.drop_vars(plain, errors="ignore").rename({prefix + name: name for name in plain})


def _model_of(net: BeliefNet, prefix: str, given: pm.Model | None) -> pm.Model | None:
    """The whole model that holds the study. One in context may be about something else."""
    model = pm.Model.get_context(error_if_none=False) if given is None else given
    table = prefix + names_of(net)[net.variables[0]].table
    if isinstance(model, pm.Model) and table in model.root.named_vars:
        return model.root
    if given is not None:
        raise BDLError(f"`model` must be the PyMC model that was sampled, which has {table!r}.")
    return None


def _group(idata: xr.DataTree, name: str) -> xr.Dataset:
    return idata[name].to_dataset() if name in idata.children else xr.Dataset()


def _draws(idata: xr.DataTree, name: str) -> np.ndarray:
    """Give a variable's draws (S, ...), one chain after another."""
    if name not in idata["posterior"]:
        raise BDLError(
            f"The trace has no draws of {name}, without which it cannot be known what the rest of "
            "the model says of the empty cells. Sample again, and keep it among the `var_names`."
        )
    return np.concatenate(idata["posterior"][name].transpose("chain", "draw", ...).to_numpy())


def _likelihoods(idata: xr.DataTree, cases: Cases, prefix: str, model: pm.Model | None) -> Evidence:
    """The `evidence` of a marginalised model."""
    constants, marker = _group(idata, "constant_data"), prefix + HAS_EVIDENCE
    if model is None or marker not in model.named_vars:
        if marker in constants:
            raise BDLError(
                "This trace comes from a model with `evidence`, which only the model can give. "
                "Call `attach` inside its `with` block, or pass `model=`."
            )
        return {}
    study = model.named_vars[f"{prefix}likelihood"]
    if not np.array_equal(extract_obs_data(model.rvs_to_values[study]), cases.codes):
        raise BDLError(_OTHER_CASES)
    pieces = evidence_of(study)
    parents = random_parents(pieces.values(), set(model.basic_RVs))
    inputs = {rv: rv.type() for rv in parents if rv in model.free_RVs}
    data = {rv: model.rvs_to_values[rv] for rv in parents if rv not in inputs}
    outputs = graph_replace(list(pieces.values()), inputs | data, strict=False)
    for constant in set(model.data_vars).intersection(ancestors(outputs)):
        if constant.name in constants and not np.array_equal(
            np.ravel(constants[constant.name]), constant.get_value().ravel(), equal_nan=True
        ):
            raise BDLError(f"{constant.name} has changed since the model was sampled. Set it back.")

    function = compile_function(list(inputs.values()), outputs, on_unused_input="ignore")
    draws = [_draws(idata, rv.name).astype(rv.dtype) for rv in inputs]
    count = idata["posterior"].sizes["chain"] * idata["posterior"].sizes["draw"]
    shapes = study.owner.op.programs.tables.open_states
    evidence = {
        key: np.empty((count, *is_open.shape), np.float32) for key, is_open in shapes.items()
    }
    for draw in range(count):
        values = function(*(of_parent[draw] for of_parent in draws))
        for stored, of_piece in zip(evidence.values(), values, strict=True):
            stored[draw] = of_piece
    return evidence


def _drawn_cells(
    idata: xr.DataTree, net: BeliefNet, cases: Cases, prefix: str, model: pm.Model | None
) -> Evidence:
    """An explicit model's draws of the gaps on which the rest of it depends, or may depend."""
    nodes = {variable: prefix + names.cells for variable, names in names_of(net).items()}
    parts = {
        variable: {node, f"{node}_observed", f"{node}_unobserved"}
        for variable, node in nodes.items()
    }
    of_study = set().union(*parts.values())
    if model is None:
        shown = {*idata["posterior"].data_vars}
        if "study" not in idata.children:  # or else `add_predictive` may have put cells there
            shown.update(_group(idata, "observed_data").data_vars)
        used = of_study if shown & of_study else set()
    else:
        others = [rv for rv in model.basic_RVs if rv.name not in of_study]
        inputs = [*model.potentials, *(given for rv in others for given in rv.owner.inputs)]
        used = {rv.name for rv in random_parents(inputs, set(model.basic_RVs))}

    evidence: dict[tuple[str, ...], np.ndarray] = {}
    for column, variable in zip(cases.codes.T, net.variables, strict=True):
        is_gap = column < 0
        if not is_gap.any() or not parts[variable] & used:
            continue
        cells = _draws(idata, nodes[variable])
        if cells.shape[1:] != column.shape or (cells != column)[:, ~is_gap].any():
            raise BDLError(_OTHER_CASES)
        is_open = (cells[..., None] == np.arange(len(net.states[variable]))) | ~is_gap[:, None]
        evidence[(variable,)] = np.where(is_open, np.float32(0), np.float32(-np.inf))
    return evidence
