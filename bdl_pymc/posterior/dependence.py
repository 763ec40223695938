"""Which CPT rows can tell anything about each other, as the graph alone decides.

The prior couples the rows of a pooled table, and rows that are tied. A fully observed family
couples nothing. A group of empty cells couples all the rows that it reads, since its likelihood is
a sum over their states. The posterior is a product over the connected components of these links,
and any covariance that the draws show between components is Monte Carlo noise.

References
----------
Spiegelhalter and Lauritzen (1990), "Sequential updating of conditional probabilities on directed
graphical structures", Networks 20.
"""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from bdl_pymc.network.beliefnet import BeliefNet
from bdl_pymc.posterior.trace import Posterior
from bdl_pymc.propagation.layout import Layout
from bdl_pymc.propagation.program import WANTED, Program, compile_cases, ranges


def components(posterior: Posterior) -> np.ndarray:
    """A label (F,) for each entry. Entries with different labels are independent."""
    net, cases = posterior.net, posterior.cases
    if posterior.method == "attached":  # the user's own prior may couple anything
        return np.zeros(net.layout.size, dtype=int)
    program = compile_cases(net.layout, cases.codes, cases.ids)
    steps, rows = len(program.steps.rows), len(net.layout.row_start) - 1

    # The nodes are the rows and then the steps. A step joins its rows and the steps before it.
    row_of = net.layout.entry_row
    reader, entry = _free_entries_read(net, program)
    sent = program.steps.child >= 0
    first = np.concatenate([rows + reader, rows + _step_of_operand(program)[sent], row_of])
    second = np.concatenate([row_of[entry], rows + program.steps.child[sent], _prior_links(net)])
    links = sparse.coo_array((np.ones(len(first), bool), (first, second)), (rows + steps,) * 2)
    labels = connected_components(links, directed=False)[1]
    return labels[row_of]


def informative_cells(
    posterior: Posterior, entries: np.ndarray, codes: np.ndarray, variables: np.ndarray
) -> np.ndarray:
    """Whether seeing `variables[i]` in the case `codes[i]` can tell anything about some entries.

    `entries` is a mask (F,). A cell can if the group that it would join reads a row from one of
    their components.
    """
    net, labels = posterior.net, components(posterior)
    relevant = np.isin(labels, labels[entries & net.free])
    asked = codes.copy()
    asked[np.arange(len(asked)), variables] = WANTED
    program = compile_cases(net.layout, asked)
    steps = program.steps

    reader, entry = _free_entries_read(net, program)
    step_informs = np.bincount(reader[relevant[entry]], minlength=len(steps.rows)) > 0
    group_of_place = np.repeat(np.arange(len(steps.weight)), np.diff(steps.group_start))
    informing_groups = group_of_place[step_informs[steps.group_step]]

    case, place = program.cells()
    is_asked = steps.variable[steps.group_step[place]] == variables[case]
    informative = np.zeros(len(asked), dtype=bool)
    informative[case[is_asked]] = np.isin(group_of_place[place[is_asked]], informing_groups)
    return informative


def with_ancestors(layout: Layout, cells: np.ndarray) -> np.ndarray:
    """A mask (..., V) of some cells, widened to all their ancestors."""
    cells = cells.copy()
    for variable in layout.order[::-1]:
        cells[..., layout.family(variable)] |= cells[..., [variable]]
    return cells


def _prior_links(net: BeliefNet) -> np.ndarray:
    """For each entry (F,), a row with which the prior couples it; its own if there is none."""
    rows = net.layout.entry_row
    for variable in net.hyperparameter_places:
        table = net.layout.table(net.index(variable))
        rows[table] = rows[table.start]
    return rows[net.source_entries]


def _step_of_operand(program: Program) -> np.ndarray:
    operands = np.diff(program.steps.operand_start).astype(np.int64)
    return np.repeat(np.arange(len(operands)), operands)


def _free_entries_read(net: BeliefNet, program: Program) -> tuple[np.ndarray, np.ndarray]:
    """Pairs of a step and an entry that it reads. Fixed entries couple nothing."""
    steps = program.steps
    tables = np.flatnonzero(steps.child < 0)
    step = _step_of_operand(program)[tables]
    sizes = (steps.rows * steps.card).astype(np.int64)[step]
    offsets = steps.maps[ranges(steps.map[tables].astype(np.int64), sizes)]
    entry = np.repeat(steps.base[tables], sizes) + offsets
    free = net.free[entry]
    return np.repeat(step, sizes)[free], entry[free]
