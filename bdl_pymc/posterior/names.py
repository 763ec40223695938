"""The names that a net's variables go by inside PyMC, ArviZ and netCDF."""

import re
from typing import NamedTuple

from bdl_pymc.network.beliefnet import BeliefNet

# Dimensions that a trace has, or that ArviZ adds on the way to a table or a plot.
_RESERVED = frozenset(
    {"chain", "draw", "sample", "case", "cases", "variable", "likelihood", "summary", "quantile"}
    | {"model", "group", "column", "plot_axis", "ci_bound"}
)


class Names(NamedTuple):
    dim: str  # the dimension over its states
    table: str  # its CPT
    cells: str  # its Categorical node


def names_of(net: BeliefNet) -> dict[str, Names]:
    """Each variable keeps its own name as a dimension, unless that cannot be stored or is taken."""
    taken, names = set(_RESERVED), {}
    for variable in net.variables:
        stem = re.sub(r"[^\w .+-]|__+", "_", variable).strip(" .") or "x"
        number, own = 1, _around(stem)
        while taken.intersection(own):
            number += 1
            own = _around(f"{stem}_{number}")
        taken.update(own)
        names[variable] = own
    return names


def table_dims(net: BeliefNet, names: dict[str, Names], variable: str) -> tuple[str, ...]:
    return tuple(names[axis].dim for axis in (*net.parents[variable], variable))


def state_coords(net: BeliefNet, names: dict[str, Names]) -> dict[str, list[str]]:
    return {names[variable].dim: list(states) for variable, states in net.states.items()}


def _around(stem: str) -> Names:
    return Names(stem, f"theta_{stem}", f"cells_{stem}")
