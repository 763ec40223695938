"""Draws to and from a DataTree, which also carries the study that they belong to."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bdl_pymc.errors import BDLError
from bdl_pymc.network.beliefnet import BeliefNet
from bdl_pymc.network.cases import Cases
from bdl_pymc.network.validation import generator
from bdl_pymc.posterior.feasibility import checked_cases
from bdl_pymc.posterior.names import names_in, names_of, state_coords, table_dims
from bdl_pymc.propagation.inference import family_probabilities
from bdl_pymc.propagation.sweeps import SMALLEST_ENTRY

TRACE_FORMAT = 1


@dataclass(frozen=True, eq=False)
class Posterior:
    """A study with draws of its tables: what a trace holds, as plain arrays."""

    net: BeliefNet
    cases: Cases
    theta: np.ndarray  # (chain, draw, F)
    method: str = "gibbs"
    sample_stats: xr.Dataset | None = None  # for a sampler that ran through PyMC
    settings: Mapping[str, Any] = field(default_factory=dict)  # to keep in the trace

    @property
    def draws(self) -> np.ndarray:
        """(S, F), one chain after another."""
        return self.theta.reshape(-1, self.theta.shape[-1])

    @cached_property
    def mean(self) -> np.ndarray:
        return self.draws.mean(axis=0)

    @cached_property
    def family_probabilities(self) -> np.ndarray:
        return family_probabilities(self.net.layout, self.draws)

    def margin(self, variable: int) -> np.ndarray:
        """The probability (S, K) of each of a variable's states under each draw."""
        layout = self.net.layout
        by_row = self.family_probabilities[:, layout.table(variable)]
        return by_row.reshape(len(by_row), -1, layout.cards[variable]).sum(axis=1)

    def generator(self, random_seed: Any) -> np.random.Generator:
        """With no seed, the last draw is the seed: one trace then always gives one result."""
        last_draw = np.ascontiguousarray(self.draws[-1]).view(np.uint64)
        return generator(last_draw if random_seed is None else random_seed)

    def spaced_draws(self, count: int) -> np.ndarray:
        """Some of the draws (count, F), as far apart as they can be."""
        return self.draws[((np.arange(count) + 0.5) * len(self.draws) / count).astype(int)]


def sample_labels(idata: xr.DataTree) -> dict[str, np.ndarray]:
    """The trace's own chain and draw numbers, which slicing may have changed."""
    return {dim: idata["posterior"][dim].to_numpy() for dim in ("chain", "draw")}


def tables_dataset(net: BeliefNet, theta: np.ndarray) -> xr.Dataset:
    """Draws (chain, draw, F) as one labelled variable a CPT."""
    names = names_of(net)
    tables = {
        names[v].table: (("chain", "draw", *table_dims(net, names, v)), draws)
        for v, draws in net.unflatten(theta).items()
    }
    return xr.Dataset(tables, _sample_coords(theta) | state_coords(net, names))


def to_trace(posterior: Posterior) -> xr.DataTree:
    groups = {
        "posterior": tables_dataset(posterior.net, posterior.theta),
        "study": _study_group(
            posterior.net, posterior.cases, posterior.method, {**posterior.settings}
        ),
    }
    if posterior.sample_stats is not None:
        groups["sample_stats"] = posterior.sample_stats
    return xr.DataTree.from_dict(groups)


def from_trace(idata: xr.DataTree) -> Posterior:
    net, study = net_of(idata), idata["study"]
    ids = pd.Index(study["case"].to_numpy(), name="case")
    cases = Cases(np.array(study["cases"], dtype=np.int16), ids)
    return Posterior(net, cases, flat_draws(idata, net), study.attrs["method"])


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
    if attributes["bdl_format"] > TRACE_FORMAT:
        raise BDLError(
            f"This trace has format {attributes['bdl_format']}, but this version reads formats up "
            f"to {TRACE_FORMAT}. Upgrade bdl_pymc."
        )
    return _parsed_net(attributes["net"])


def flat_draws(idata: xr.DataTree, net: BeliefNet, prefix: str = "") -> np.ndarray:
    """The CPTs of a trace's posterior group as (chain, draw, F)."""
    group = idata["posterior"].to_dataset()
    names = names_in(group.variables, net, prefix)
    if not {"chain", "draw"} <= set(group.dims):
        raise BDLError("The trace has lost its chain or draw axis. Select with a list: chain=[0].")
    pieces = []
    for variable in net.variables:
        table = _table(group, net, names, variable, prefix).to_numpy()
        pieces.append(table.reshape(*table.shape[:2], int(np.prod(table.shape[2:]))))
    theta = np.concatenate(pieces, axis=-1, dtype=float)
    if theta.size == 0 or not np.isfinite(theta).all():
        raise BDLError("The trace holds no draws, or draws that are not numbers.")
    # Another sampler may round a possible entry to zero, which has no logarithm.
    return np.maximum(theta, SMALLEST_ENTRY * (net.flat_prior > 0), out=theta)


def cpt(idata: xr.DataTree, variable: str) -> xr.DataArray:
    """The draws of one CPT, with dimensions (chain, draw, *parents, variable).

    A variable that is itself called `chain` or `draw` becomes `chain_2` or `draw_2`.
    """
    net = net_of(idata)
    names = names_in(idata["posterior"].variables, net)
    family = (*net.parents[net.variables[net.index(variable)]], variable)
    group = idata["posterior"].to_dataset()
    table = group[names[variable].table].transpose(*_table(group, net, names, variable, "").dims)
    own_names = {names[v].dim: v for v in family if v not in ("chain", "draw", names[v].dim)}
    return table.rename(own_names)


def posterior_mean(idata: xr.DataTree) -> BeliefNet:
    """The trace's net, with the posterior means as its known tables."""
    posterior = from_trace(idata)
    return posterior.net.replace(tables=posterior.net.unflatten(posterior.mean))


def attach(
    idata: xr.DataTree, net: BeliefNet, cases: pd.DataFrame | None = None, *, name: str = ""
) -> xr.DataTree:
    """Make your own trace of `build_model` ready for scoring. It is changed in place, and returned.

    If the model was built with a `name`, give it here. You then get a new trace of that part
    alone, and the original stays as it is.
    """
    if not isinstance(idata, xr.DataTree) or "posterior" not in idata.children:
        raise BDLError("`attach` needs the DataTree that `pm.sample` returns.")
    encoded = checked_cases(net, cases)
    theta = flat_draws(idata, net, f"{name}::" if name else "")
    if theta.min() < 0 or not np.allclose(net.layout.row_totals(theta), 1, atol=1e-5):
        raise BDLError("The trace's tables have rows that are not probability distributions.")
    if len(ruled_out := np.flatnonzero(theta.any(axis=(0, 1)) & (net.flat_prior == 0))):
        raise BDLError(f"The trace allows {net.entry_labels()[ruled_out[0]]}, a structural zero.")
    if name:
        stats = idata["sample_stats"].to_dataset() if "sample_stats" in idata.children else None
        return to_trace(Posterior(net, encoded, theta, "attached", stats))
    idata["study"] = _study_group(net, encoded, "attached", {})
    return idata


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
    return stored[name].transpose("chain", "draw", *dims)


def _sample_coords(theta: np.ndarray) -> dict[str, Any]:
    return {"chain": np.arange(theta.shape[0]), "draw": np.arange(theta.shape[1])}


def case_coordinate(cases: Cases) -> np.ndarray:
    return cases.ids.to_numpy(dtype=np.int64 if cases.ids.dtype.kind in "iu" else str)


def _study_group(net: BeliefNet, cases: Cases, method: str, settings: dict) -> xr.Dataset:
    return xr.Dataset(
        {"cases": (("case", "variable"), cases.codes)},
        {"case": case_coordinate(cases), "variable": list(net.variables)},
        {
            "bdl_format": TRACE_FORMAT,
            "net": json.dumps(net.to_dict()),
            "prior": net.prior_description,
            "method": method,
            **settings,
        },
    )


@lru_cache(maxsize=4)
def _parsed_net(text: str) -> BeliefNet:
    return BeliefNet(**json.loads(text))
