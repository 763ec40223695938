"""The second half of a sweep: draw the tables, given the counts of the completed cases.

A chain's *state* is the F entries, followed by the H hyperparameters of the tables that have any.

1. The counts of tied tables are added up.
2. Each kind of table with hyperparameters updates them, which sets its Dirichlet counts.
3. Every row is drawn from Dirichlet(prior + counts).
4. Known tables keep their values, and tied tables take their source's.
"""

from collections import defaultdict

import numpy as np

from bdl_pymc.network.beliefnet import BeliefNet
from bdl_pymc.network.tables.kind import Placed, TableKind
from bdl_pymc.propagation import sweeps
from bdl_pymc.propagation.layout import Layout


class TableStep:
    def __init__(self, net: BeliefNet) -> None:
        self.net, self.size = net, net.layout.size
        self._fixed = np.flatnonzero(~net.free)
        self._fixed_values = net.centre[self._fixed]
        by_kind: dict[type[TableKind], list[Placed]] = defaultdict(list)
        for variable, places in net.hyperparameter_places.items():
            kind = net.specification[variable].prior
            by_kind[type(kind)].append(Placed(kind, net.layout.table(net.index(variable)), places))
        self._hyperpriors = [kind.hyperprior(tables) for kind, tables in by_kind.items()]

    def start(self, counts: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """A random state, kept away from zero so that every possible case has weight."""
        net = self.net
        padded = net.flat_prior + self.net.tied_counts(counts) + net.allowed
        theta = self._finished(draw_tables(net.layout, padded, rng))
        values = np.empty(net.hyperparameter_count)
        for hyperprior in self._hyperpriors:
            hyperprior.start(values, rng)
        return np.concatenate([theta, values])

    def draw(self, counts: np.ndarray, state: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """The state that follows `state`."""
        counts, prior = self.net.tied_counts(counts), self.net.flat_prior.copy()
        theta, values = np.empty(self.size), state[self.size :].copy()
        for hyperprior in self._hyperpriors:
            hyperprior.update(counts, values, prior, rng)
        sweeps.draw_tables(self.net.layout.row_start, prior + counts, rng, theta)
        return np.concatenate([self._finished(theta), values])

    def _finished(self, theta: np.ndarray) -> np.ndarray:
        theta[self._fixed] = self._fixed_values
        return theta[self.net.source_entries]


def draw_prior(net: BeliefNet, count: int, rng: np.random.Generator) -> np.ndarray:
    """Independent states (count, F + H) from the prior."""
    if net.is_dirichlet:
        return draw_tables(net.layout, np.tile(net.flat_prior, (count, 1)), rng)
    step, nothing = TableStep(net), np.zeros(net.layout.size)
    state = step.start(nothing, rng)
    return np.array([step.draw(nothing, state, rng) for _ in range(count)])


def draw_tables(layout: Layout, counts: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """One Dirichlet draw for each row of `counts`, which is (F,) or (S, F)."""
    flat = np.array(counts, dtype=float).ravel()
    starts = np.arange(0, flat.size, layout.size)[:, None] + layout.row_start[:-1]
    theta = np.empty_like(flat)
    sweeps.draw_tables(np.append(starts, flat.size), flat, rng, theta)
    return theta.reshape(counts.shape)
