"""What a study wants to learn: the whole net, some variables' tables, or some queries."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bdl_pymc.errors import BDLError
from bdl_pymc.network.beliefnet import BeliefNet
from bdl_pymc.posterior.jackknife import Blocks
from bdl_pymc.posterior.trace import Posterior
from bdl_pymc.propagation.sweeps import SMALLEST_ENTRY
from bdl_pymc.questions.queries import Query, queries_of

Target = str | Sequence[str] | None
_BLOCKS = 32


@dataclass(frozen=True, eq=False)
class Objective:
    """A loss of the form E[sum_e mass_e log(value_e / mean value_e)], known through S draws.

    The terms are CPT entries, whose mass is the probability of their family's states; then, for
    each query q, the pair q and 1 - q, which are their own masses. So every target is in nats.
    """

    values: np.ndarray  # (S, E)
    mass: np.ndarray  # (S, E)
    entries: np.ndarray  # the CPT entries among the terms
    queries: tuple[Query, ...]
    part: np.ndarray  # (E,) which of `part_names` each term belongs to
    part_names: tuple[str, ...]

    @classmethod
    def of(cls, posterior: Posterior, target: Target = None) -> "Objective":
        net = posterior.net
        variables, queries = resolve_target(net, target)
        part_of = np.full(len(net.variables), -1)
        part_of[[net.index(v) for v in variables]] = np.arange(len(variables))
        parts = part_of[net.layout.entry_variable]
        entries = np.flatnonzero((parts >= 0) & (net.flat_prior > 0))
        whole = slice(None) if len(entries) == net.layout.size else entries
        values = posterior.draws[:, whole]
        mass = posterior.family_probabilities[:, whole] if variables else values
        if queries:
            answers = [found.draws(net, posterior.draws) for found in queries]
            pairs = np.stack([side for q in answers for side in (q, 1 - q)], axis=1)
            pairs = np.maximum(pairs, SMALLEST_ENTRY)
            values, mass = np.hstack([values, pairs]), np.hstack([mass, pairs])
        part = np.append(parts[entries], len(variables) + np.arange(2 * len(queries)) // 2)
        return cls(values, mass, entries, queries, part, (*variables, *map(str, queries)))

    @cached_property
    def blocks(self) -> Blocks:
        return Blocks(len(self.values), _BLOCKS)

    @cached_property
    def terms(self) -> np.ndarray:
        """Each term's plug-in loss (1 + G, E): from all draws, then without each block."""
        means = self.blocks.means
        entropy = np.log(self.values)
        entropy *= self.mass
        return means(entropy) - means(self.mass) * np.log(means(self.values))

    @property
    def estimate(self) -> tuple[float, float]:
        """The loss, corrected for bias, and its Monte Carlo error."""
        mean, mcse = self.blocks.correct(self.terms.sum(axis=1))
        return float(mean), float(mcse)


def resolve_target(net: BeliefNet, target: Target) -> tuple[tuple[str, ...], tuple[Query, ...]]:
    """Split a target into the variables and the queries that it names."""
    if target is None:
        return net.variables, ()
    items = [target] if isinstance(target, str) or not np.iterable(target) else list(target)
    if isinstance(target, dict) or not items or not all(isinstance(item, str) for item in items):
        raise BDLError(
            'A target is a variable, a query such as "P(A=yes | B=high)", or a list of these, '
            f"not {target!r}."
        )
    queries = [q for item in items if item not in net.states for q in queries_of(net, item)]
    return tuple(v for v in net.variables if v in items), tuple(dict.fromkeys(queries))
