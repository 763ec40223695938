"""Priors that stand for a number of imagined cases (BDeu and BDe), and their names.

A prior worth n cases from a joint distribution p gives the entry (x, u) the count n p(x, u). All
arrays are (F,), and `known` is the net's own probabilities, if it has any.
"""

import numpy as np

from bdl_pymc.errors import BDLError, suggest
from bdl_pymc.network.validation import checked_price
from bdl_pymc.propagation.layout import Layout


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


def describe(layout: Layout, counts: np.ndarray, known: np.ndarray | None) -> str:
    allowed = counts > 0
    bdeu_strengths = (counts * _table_sizes(layout))[allowed]
    table_totals = np.add.reduceat(counts, layout.table_start[:-1])
    if np.all(counts[allowed] == 1):
        name = "flat, a count of 1 for every entry"
    elif np.allclose(bdeu_strengths, bdeu_strengths[0], rtol=1e-9, atol=0):
        name = f"BDeu with strength {bdeu_strengths[0]:g}"
    elif np.ptp(counts[allowed]) == 0:
        name = f"a count of {counts.max():g} for every entry"
    elif known is not None and np.allclose(layout.normalize(counts), known):
        name = "centred on the known tables"
        if np.allclose(table_totals, table_totals[0]):
            name += f" with strength {table_totals[0]:g}"
    else:
        name = "explicit counts"
    if zeros := np.count_nonzero(~allowed):
        name += f", and {zeros} structural {'zero' if zeros == 1 else 'zeros'}"
    return name


def _table_sizes(layout: Layout) -> np.ndarray:
    """For each entry, the number of entries in its table."""
    return np.diff(layout.table_start)[layout.entry_variable]
