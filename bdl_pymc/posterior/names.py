"""The names that a net's variables go by inside PyMC, ArviZ and netCDF.

A variable X has the dimension `X`, the table `theta_X` and the node `cells_X`. Each is replaced
only where it could not work, and then by a name that is built to be safe:

- netCDF takes any name that is made of letters, digits, spaces and `_.+-`;
- PyMC drops a name that ends in `__`, and derives `cells_X_observed` and `cells_X_unobserved`;
- ArviZ derives dimensions such as `hist_dim_theta_X`, and has some of its own.

ArviZ's own are plain words, such as `label`, which it uses without looking at the trace. No rule
tells them from `age`, so they have to be listed; a test finds those that the installed ArviZ uses.
"""

import itertools
import re
from collections.abc import Container
from typing import NamedTuple

from bdl_pymc.network.beliefnet import BeliefNet

# Stored traces depend on this set, so it never changes. New words go in the next one.
_RESERVED_FROM_THE_START = frozenset(
    {"chain", "draw", "sample", "case", "cases", "variable", "likelihood", "summary", "quantile"}
    | {"model", "group", "column", "plot_axis", "ci_bound"}
)
_ARVIZ_WORDS = frozenset(
    {"label", "plot", "row_index", "col_index", "kde_dim", "ecdf_dim", "pit_dim", "qd_dim"}
)


class Names(NamedTuple):
    dim: str  # the dimension over its states
    table: str  # its CPT
    cells: str  # its Categorical node


def names_of(net: BeliefNet) -> dict[str, Names]:
    """Give each variable its plain names, but replace those that PyMC or ArviZ would trip over."""
    plain = plain_names(net)
    unsafe = set(_ARVIZ_WORDS)
    for chosen in plain.values():
        unsafe.update(_derived(chosen))
    taken = unsafe.union(_RESERVED_FROM_THE_START, *plain.values())
    names = {}
    for variable, chosen in plain.items():
        if chosen.table.endswith("__"):
            chosen = _unused(chosen.dim.rstrip("_ .") or "x", taken)
        elif chosen.dim in unsafe or chosen.cells in unsafe:
            spare = _unused(chosen.dim, taken)
            dim = spare.dim if chosen.dim in unsafe else chosen.dim
            cells = spare.cells if chosen.cells in unsafe else chosen.cells
            chosen = Names(dim, chosen.table, cells)
        taken.update(chosen, _derived(chosen))
        names[variable] = chosen
    return names


class HyperparameterName(NamedTuple):
    variable: str
    name: str  # such as "concentration[death]"; no name of a variable has brackets
    coords: dict[str, list[str]]  # its one dimension; none for a single number
    places: slice | int  # among the net's H hyperparameters


def hyperparameter_names(net: BeliefNet, names: dict[str, Names]) -> list[HyperparameterName]:
    found = []
    for variable, places in net.hyperparameter_places.items():
        start = places.start
        for part in net.specification[variable].prior.hyperparameters:
            name = parameter_name(part.name, names[variable])
            if part.labels is None:
                found.append(HyperparameterName(variable, name, {}, start))
            else:
                coords, span = {term_dim(name): list(part.labels)}, slice(start, start + part.size)
                found.append(HyperparameterName(variable, name, coords, span))
            start += part.size
    return found


def parameter_name(parameter: str, names: Names) -> str:
    """Name one of a table's parameters, as in "scale[death]"."""
    return f"{parameter}[{names.table.removeprefix('theta_')}]"


def term_dim(name: str) -> str:
    """Name the dimension over the elements of such a parameter."""
    return f"{name}[term]"


def table_dims(net: BeliefNet, names: dict[str, Names], variable: str) -> tuple[str, ...]:
    return tuple(names[axis].dim for axis in (*net.parents[variable], variable))


def state_coords(net: BeliefNet, names: dict[str, Names]) -> dict[str, list[str]]:
    return {names[variable].dim: list(states) for variable, states in net.states.items()}


def plain_names(net: BeliefNet) -> dict[str, Names]:
    """Distinct names that netCDF can store. Traces of format 1 have these throughout."""
    taken, names = set(_RESERVED_FROM_THE_START), {}
    for variable in net.variables:
        stem = re.sub(r"[^\w .+-]|__+", "_", variable).strip(" .") or "x"
        number, candidate = 1, _around(stem)
        while taken.intersection(candidate):
            number += 1
            candidate = _around(f"{stem}_{number}")
        taken.update(candidate)
        names[variable] = candidate
    return names


def _unused(stem: str, taken: Container[str]) -> Names:
    """The first of stem, stem_2, ... of which nothing is taken, even what libraries derive."""
    candidate, numbers = _around(stem), itertools.count(2)
    while any(name in taken for name in (*candidate, *_derived(candidate))):
        candidate = _around(f"{stem}_{next(numbers)}")
    return candidate


def _derived(names: Names) -> list[str]:
    by_pymc = [f"{names.cells}_observed", f"{names.cells}_unobserved"]
    by_arviz = [f"{kind}_dim_{names.table}" for kind in ("ecdf", "hist", "edges")]
    return by_pymc + by_arviz


def _around(stem: str) -> Names:
    return Names(stem, f"theta_{stem}", f"cells_{stem}")
