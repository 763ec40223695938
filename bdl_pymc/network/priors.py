"""Priors that stand for a number of imagined cases (BDeu and BDe), and their names."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from bdl_pymc.errors import BDLError, suggest
from bdl_pymc.network.validation import checked_price

if TYPE_CHECKING:
    from bdl_pymc.network.beliefnet import BeliefNet


def equivalent_sample(net: BeliefNet, strength: float, center: str) -> np.ndarray:
    """The expected counts (F,) of `strength` cases from the uniform joint or the known tables."""
    if checked_price("The prior's strength", strength, finite=True) == 0:
        raise BDLError("The prior's strength must be above zero.")
    layout, allowed = net.layout, net.flat_prior > 0
    if center == "uniform":
        return strength * allowed / np.diff(layout.table_start)[layout.entry_variable]
    if center != "tables":
        raise BDLError(f"There is no center {center!r}. {suggest(center, ['uniform', 'tables'])}")
    if net.tables is None:
        raise BDLError('center="tables" needs a net with known tables, and this one has none.')

    from bdl_pymc.propagation.inference import family_probabilities  # loads numba

    theta = net.flatten(net.tables)
    counts = strength * family_probabilities(layout, theta[None])[0]
    # No case can reach such a row, so its weight is moot; it only has to be a proper Dirichlet.
    return allowed * np.where(layout.row_totals(counts) > 0, counts, theta)


def describe(net: BeliefNet) -> str:
    layout, counts = net.layout, net.flat_prior
    free = counts > 0
    per_table = (counts * np.diff(layout.table_start)[layout.entry_variable])[free]
    strength = net.prior[net.variables[layout.order[0]]].sum()
    if np.all(counts[free] == 1):
        name = "flat, a count of 1 for every entry"
    elif np.allclose(per_table, per_table[0], rtol=1e-9, atol=0):
        name = f"BDeu with strength {per_table[0]:g}"
    elif np.all(counts[free] == counts[free][0]):
        name = f"a count of {counts[free][0]:g} for every entry"
    elif net.tables is not None and np.allclose(layout.normalize(counts), net.flatten(net.tables)):
        same = np.allclose(np.add.reduceat(counts, layout.table_start[:-1]), strength)
        name = "centred on the known tables" + (f" with strength {strength:g}" if same else "")
    else:
        name = "explicit counts"
    zeros = int((~free).sum())
    return name + (f", and {zeros} structural zero{'s' * (zeros > 1)}" if zeros else "")
