"""The variable `coefficients[X]` of a trace, which holds log odds ratios in the user's units.

The sampler moves standardised parameters, whose meaning lies in contrasts and encodings. The log
odds ratios are linear in those. They are written for the user, and are never read back as a state.
"""

import numpy as np
import xarray as xr

from bdl_pymc.network.beliefnet import BeliefNet
from bdl_pymc.network.tables.kind import STANDARDISED
from bdl_pymc.posterior.names import hyperparameter_names, names_of, parameter_name, term_dim


def with_coefficients(draws: xr.Dataset, net: BeliefNet) -> xr.Dataset:
    """Add `coefficients[X]` for each table whose standardised parameters are among the draws."""
    names, stored = names_of(net), draws.variables
    parts: dict[str, list[np.ndarray | None]] = {}
    for named in hyperparameter_names(net, names):
        if named.name.startswith(STANDARDISED):
            shape = draws.sizes["chain"], draws.sizes["draw"], *map(len, named.coords.values())
            values = None
            if named.name in stored:
                values = stored[named.name].transpose("chain", "draw", ...).to_numpy()
            fits = values is not None and values.shape == shape
            parts.setdefault(named.variable, []).append(values if fits else None)

    arrays, coords = {}, {}
    for variable, pieces in parts.items():
        found = [piece for piece in pieces if piece is not None]
        if len(found) < len(pieces):  # a user's prior took the table's place
            continue
        kind = net.specification[variable].prior
        labels, ratios = kind.log_odds_ratios(np.concatenate(found, axis=-1))
        if labels:
            name = parameter_name("coefficients", names[variable])
            arrays[name] = ("chain", "draw", term_dim(name)), ratios
            coords[term_dim(name)] = labels
    if not arrays:
        return draws
    return draws.drop_vars([*arrays, *coords], errors="ignore").assign_coords(coords).assign(arrays)


def with_standardised_names(draws: xr.Dataset, net: BeliefNet, prefix: str = "") -> xr.Dataset:
    """Rename the parameters of a trace from before format 4, whose names lack `standardised_`."""
    renames = {}
    for named in hyperparameter_names(net, names_of(net)):
        old_name = named.name.removeprefix(STANDARDISED)
        if prefix + old_name in draws and prefix + named.name not in draws:
            renames[prefix + old_name] = prefix + named.name
            if term_dim(old_name) in draws.dims:
                renames[term_dim(old_name)] = term_dim(named.name)
    return draws.rename(renames)
