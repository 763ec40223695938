"""The renamings of a variable's states that leave a net's prior as it is.

A renaming is an `order` (K,): the new state k is the old state order[k]. It moves the variable's
own columns and its children's rows. Variables whose tables are tied can only be renamed together.
"""

import itertools
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from bdl_pymc.network.beliefnet import BeliefNet


@dataclass(frozen=True, eq=False)
class Symmetry:
    net: BeliefNet
    variables: tuple[str, ...]  # renamed together; nearly always just one

    @property
    def states(self) -> tuple[str, ...]:
        return self.net.states[self.variables[0]]

    @cached_property
    def swaps(self) -> np.ndarray:
        """A mask (K, K) of the pairs of states that can trade places on their own."""
        count = len(self.states)
        block = np.arange(count)  # swaps chain, so each state is tried against one of each block
        for first, second in itertools.combinations(range(count), 2):
            if block[first] == first and block[second] == second:
                order = np.arange(count)
                order[[first, second]] = second, first
                if self.keeps_prior(order):
                    block[second] = first
        return block[:, None] == block

    @cached_property
    def only_reverses(self) -> bool:
        """Whether the states keep their neighbours, as a pooled table makes ordered ones do."""
        count = len(self.states)
        return self.swaps.sum() == count and self.keeps_prior(np.arange(count)[::-1])

    @cached_property
    def rivals(self) -> np.ndarray:
        """The pairs (any number, 2) of states that the prior cannot tell apart."""
        mirrored = np.eye(len(self.states), dtype=bool)[::-1]
        return np.argwhere(np.triu(mirrored if self.only_reverses else self.swaps, 1))

    def keeps_prior(self, order: np.ndarray) -> bool:
        counts = self.net.flat_prior
        return np.allclose(counts[self._entries(order)], counts, rtol=1e-9, atol=0) and all(
            self.net.specification[name].prior.relabelling(self._axes(name, order)) is not None
            for name in self.net.hyperparameter_places
        )

    def renamed(self, states: np.ndarray, order: np.ndarray) -> np.ndarray:
        """Draws (S, F), or (S, F + H) with their hyperparameters, under the new names."""
        theta, values = np.split(states, [self.net.layout.size], axis=1)
        values = values.copy()
        for name, places in self.net.hyperparameter_places.items() if values.size else ():
            matrix = self.net.specification[name].prior.relabelling(self._axes(name, order))
            assert matrix is not None
            values[:, places] = values[:, places] @ matrix.T
        return np.hstack([theta[:, self._entries(order)], values])

    def _entries(self, order: np.ndarray) -> np.ndarray:
        """For each entry (F,), the one whose value it takes."""
        tables = self.net.unflatten(np.arange(self.net.layout.size))
        for name in tables:
            for axis, own in self._axes(name, order).items():
                tables[name] = tables[name].take(own, axis)
        return self.net.flatten(tables)

    def _axes(self, table: str, order: np.ndarray) -> dict[int, np.ndarray]:
        members = self.net.specification[table].family.members
        return {axis: order for axis, member in enumerate(members) if member in self.variables}


def symmetries(net: BeliefNet, candidates: np.ndarray) -> list[Symmetry]:
    """One for each set of variables that ties bind together, if all are among the `candidates`.

    `candidates` is a mask (V,). Children come before their parents.
    """
    layout, count = net.layout, len(net.variables)
    links = np.tile(np.arange(count), (2, 1))
    for name, own in net.specification.items():
        if own.prior.source is not None:
            families = [layout.family(net.index(table)) for table in (name, own.prior.source)]
            links = np.hstack([links, families])
    graph = coo_array((np.ones(links.shape[1]), tuple(links)), (count, count))
    labels = connected_components(graph, directed=False)[1]
    bound = [np.flatnonzero(labels == own) for own in dict.fromkeys(labels[layout.order[::-1]])]
    return [
        Symmetry(net, tuple(net.variables[member] for member in members))
        for members in bound
        if candidates[members].all()
    ]
