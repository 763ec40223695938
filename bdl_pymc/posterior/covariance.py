"""The posterior covariance C of the CPT entries, with its Monte Carlo noise taken out.

From S draws of E entries, the sample covariance promises gains that are too large by about E / S.
Two things remove that. Rows that the graph makes independent get a covariance of exactly zero.
Every other pair of rows keeps only what stands clear of the noise, whose size shows in the
difference between the two halves of the draws.

C is held as square blocks, which a large net takes as independent of each other. A pooled or tied
table would lose much by being cut, so a large one is a block of its own, which is formed only on
request.

Which rows are independent is decided by the graph alone. The prior couples the rows of a pooled
table, and rows that are tied. A fully observed family couples nothing. A group of empty cells
couples all the rows that it reads, since its likelihood is a sum over their states. The posterior
is a product over the connected components of these links, and any covariance that the draws show
between components is Monte Carlo noise.

References
----------
Spiegelhalter and Lauritzen (1990), "Sequential updating of conditional probabilities on directed
graphical structures", Networks 20.
"""

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.csgraph import connected_components, reverse_cuthill_mckee

from bdl_pymc.network.beliefnet import BeliefNet
from bdl_pymc.posterior.draws import Posterior
from bdl_pymc.propagation.program import WANTED, Program, compile_cases, ranges

LARGEST_BLOCK = 1_024  # CPT entries; an update of a block takes time in its size squared
_NOISE_MARGIN = 3  # a pair of rows whose squared correlations are under 3 times the noise's is cut
_CONSTANT = 1e-24  # a variance this small is rounding error


class Covariance:
    """Block b covers the entries `members[b]`, and `variances` (F,) is the diagonal."""

    def __init__(self, posterior: Posterior) -> None:
        self._posterior, self._labels = posterior, components(posterior)
        self._blocks: dict[int, np.ndarray] = {}
        self.members = _partition(posterior.net)
        self.variances = posterior.draws.var(axis=0)
        for number, entries in enumerate(self.members):
            if len(entries) <= LARGEST_BLOCK:
                self.variances[entries] = self.block(number).diagonal()

    def block(self, number: int) -> np.ndarray:
        if number not in self._blocks:
            entries, rows = self.members[number], self._posterior.net.layout.entry_row
            block = _denoised(self._posterior.draws[:, entries], rows[entries])
            block[self._labels[entries, None] != self._labels[entries]] = 0
            self._blocks[number] = block
        return self._blocks[number]

    def root(self, number: int) -> np.ndarray:
        """X (S, E) with X'X the block as sampled, noise and all."""
        draws = self._posterior.draws[:, self.members[number]]
        return (draws - draws.mean(axis=0)) / np.sqrt(len(draws))

    def standardised(self, gradient: np.ndarray, values: np.ndarray) -> np.ndarray:
        """A function's gradient (F,) in units of its standard deviation, given its draws (S,)."""
        seen = values.var()
        if seen < _CONSTANT:
            return np.zeros_like(gradient)
        linear = 0.0
        for number, entries in enumerate(self.members):
            slopes = gradient[entries]
            if len(entries) <= LARGEST_BLOCK:
                linear += slopes @ self.block(number) @ slopes
            else:
                linear += np.var(self._posterior.draws[:, entries] @ slopes)
        # Where the gradient misses most of the spread, the rest is taken to stay.
        return gradient / np.sqrt(linear if linear > seen / 2 else seen)


def _partition(net: BeliefNet) -> list[np.ndarray]:
    """Blocks of whole CPT rows. Pooled and tied tables stay whole, and neighbours stay together."""
    layout = net.layout
    if layout.size <= LARGEST_BLOCK:
        return [np.arange(layout.size)]
    ones = np.ones(len(layout.family_member))
    graph = sparse.csr_array((ones, layout.family_member, layout.family_start))
    place_of_variable = np.argsort(reverse_cuthill_mckee(graph))
    owner = layout.entry_variable[net.source_entries]
    entries = np.argsort(place_of_variable[owner], kind="stable")

    sizes = np.bincount(owner, minlength=len(net.variables))
    is_joint = sizes > np.diff(layout.table_start)  # other tables are tied to it
    is_joint[[net.index(variable) for variable in net.hyperparameter_places]] = True
    # A block can end only where a row does, or a joint table.
    unit = np.where(is_joint[owner], -1 - owner, layout.entry_row)[entries]
    starts = np.flatnonzero(np.diff(unit, prepend=unit[0] - 1))
    block_of_unit = starts // (LARGEST_BLOCK // 2)
    is_large = np.diff(starts, append=len(entries)) > LARGEST_BLOCK // 2
    begins_a_block = (np.diff(block_of_unit) > 0) | is_large[1:]
    return np.split(entries, starts[1:][begins_a_block])


def _denoised(draws: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The covariance of draws (S, E), whose entries lie in the CPT `rows` (E,)."""
    deviations = draws.std(axis=0)
    standard = (draws - draws.mean(axis=0)) / np.where(deviations > 0, deviations, np.inf)
    first, second = (half.T @ half / len(draws) for half in np.array_split(standard, 2))
    correlation, noise = first + second, np.mean((first - second) ** 2)

    starts = np.flatnonzero(np.diff(rows, prepend=-1))
    lengths = np.diff(starts, append=len(rows))
    power = np.add.reduceat(np.add.reduceat(correlation**2, starts, axis=0), starts, axis=1)
    noise_power = noise * np.outer(lengths, lengths)
    kept = np.maximum(1 - _NOISE_MARGIN * noise_power / (power + 1e-300), 0)
    np.fill_diagonal(kept, 1)
    correlation *= np.repeat(np.repeat(kept, lengths, axis=0), lengths, axis=1)

    # Shrinking pair by pair can leave negative eigenvalues, which no covariance has.
    values, vectors = linalg.eigh(correlation, driver="evd")
    factor = deviations[:, None] * vectors * np.sqrt(np.maximum(values, 0))
    return factor @ factor.T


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


def _prior_links(net: BeliefNet) -> np.ndarray:
    """Give each entry (F,) a row with which the prior couples it, or else its own row."""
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
