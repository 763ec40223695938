"""The posterior covariance C of the CPT entries, with its Monte Carlo noise taken out.

From S draws of E entries, the sample covariance promises gains that are too large by about E / S.
Two things remove that. Rows that the graph makes independent get a covariance of exactly zero.
Every other pair of rows keeps only what stands clear of the noise, whose size shows in the
difference between the two halves of the draws.

C is held as square blocks, which a large net takes as independent of each other. A pooled or tied
table would lose much by being cut, so a large one is a block of its own, which is formed only on
request.
"""

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.csgraph import reverse_cuthill_mckee

from bdl_pymc.network.beliefnet import BeliefNet
from bdl_pymc.posterior.dependence import components
from bdl_pymc.posterior.trace import Posterior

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
            own = gradient[entries]
            if len(entries) <= LARGEST_BLOCK:
                linear += own @ self.block(number) @ own
            else:
                linear += np.var(self._posterior.draws[:, entries] @ own)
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
    return np.split(entries, starts[1:][(np.diff(block_of_unit) > 0) | is_large[1:]])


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
