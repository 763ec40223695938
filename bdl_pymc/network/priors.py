"""Priors that stand for a number of imagined cases (BDeu and BDe), and their names.

A prior worth n cases from a joint distribution p gives the entry (x, u) the count n p(x, u). All
arrays are (F,), and `known` is the net's own probabilities, if it has any.
"""

from collections.abc import Mapping

import numpy as np

from bdl_pymc.errors import BDLError, listing, suggest
from bdl_pymc.network.tables.dirichlet import Dirichlet
from bdl_pymc.network.variable import Variable
from bdl_pymc.propagation.layout import Layout
from bdl_pymc.validation import checked_price


def equivalent_sample(
    layout: Layout, allowed: np.ndarray, known: np.ndarray | None, strength: float, center: str
) -> np.ndarray:
    """The expected counts of `strength` cases from the uniform joint or the known tables."""
    if checked_price("The prior's strength", strength, finite=True) == 0:
        raise BDLError("The prior's strength must be above zero.")
    if center == "uniform":
        return np.where(allowed, strength / _table_sizes(layout), 0)
    if center != "tables":
        raise BDLError(f"There is no center {center!r}. {suggest(center, ['uniform', 'tables'])}")
    if known is None:
        raise BDLError('center="tables" needs a net with known tables, and this one has none.')

    from bdl_pymc.propagation.inference import family_probabilities  # loads numba

    counts = strength * family_probabilities(layout, known[None])[0]
    # No case can reach such a row, so its weight is moot; it only has to be a proper Dirichlet.
    counts = np.where(layout.row_totals(counts) > 0, counts, known)
    return np.where(allowed, counts, 0)


def describe(
    variables: Mapping[str, Variable], layout: Layout, counts: np.ndarray, known: np.ndarray | None
) -> str:
    by_kind: dict[str, list[str]] = {}
    for name, variable in variables.items():
        by_kind.setdefault(variable.prior.description, []).append(name)
    # The Dirichlet tables, or failing those the commonest kind, are "all the rest".
    rest = max(by_kind, key=lambda kind: (kind == Dirichlet.description, len(by_kind[kind])))
    in_rest = np.isin(list(variables), by_kind.pop(rest))[layout.entry_variable]
    if rest == Dirichlet.description:
        rest = _describe_counts(layout, counts, known, in_rest & (counts > 0))
    named = [f"{kind} for {listing(names, 4)}" for kind, names in by_kind.items()]
    name = "; ".join([*named, f"elsewhere {rest}"]) if named else rest
    if zeros := np.count_nonzero(counts == 0):
        name += f", and {zeros} structural {'zero' if zeros == 1 else 'zeros'}"
    return name


def _describe_counts(
    layout: Layout, counts: np.ndarray, known: np.ndarray | None, allowed: np.ndarray
) -> str:
    bdeu_strengths = (counts * _table_sizes(layout))[allowed]
    table_totals = np.add.reduceat(counts, layout.table_start[:-1])
    if np.all(counts[allowed] == 1):
        name = "flat, a count of 1 for every entry"
    elif np.allclose(bdeu_strengths, bdeu_strengths[0], rtol=1e-9, atol=0):
        name = f"BDeu with strength {bdeu_strengths[0]:g}"
    elif np.ptp(counts[allowed]) == 0:
        name = f"a count of {counts[allowed][0]:g} for every entry"
    elif known is not None and np.allclose(layout.normalize(counts), known):
        name = "centred on the known tables"
        if np.allclose(table_totals, table_totals[0]):
            name += f" with strength {table_totals[0]:g}"
    else:
        name = "explicit counts"
    return name


def _table_sizes(layout: Layout) -> np.ndarray:
    """Give each entry the number of entries in its table."""
    return np.diff(layout.table_start)[layout.entry_variable]
