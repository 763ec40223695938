"""What a family of decision trees must provide, and the best tree of a family for its cost.

The best tree has the largest ratio of gain, trace(G I), to mean cost. At a trial rate r of gain for
money, the family finds the tree with the largest gain - r cost. The rate is then set to that tree's
ratio, until it rises no more.

References
----------
Dinkelbach (1967), "On nonlinear fractional programming", Management Science 13.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from bdl_pymc.acquisition.problem import Problem
from bdl_pymc.acquisition.protocols.criterion import Blocks
from bdl_pymc.acquisition.protocols.trees import Ending, Split, Tree, endings

_SETTLED = 1e-9  # a rate that rises by a smaller share has stopped


class Arm(NamedTuple):
    """A tree, with what it costs and what it tells."""

    tree: Tree
    cost: float  # for one case, on average
    information: Blocks  # whitened, for one unit of money
    family: "Search"


class Valued(NamedTuple):
    tree: Tree
    gain: float  # for one case, less the penalty for its endings
    cost: float


class Search(ABC):
    problem: Problem

    @abstractmethod
    def chooser(self, sensitivity: Blocks, penalty: float) -> Callable[[float], Valued]:
        """From a rate r to the tree with the largest gain - r cost - penalty * endings."""

    @abstractmethod
    def outcomes(self, ending: Ending) -> tuple[float, Blocks]:
        """The chance of an ending, and the whitened rows of its information."""

    def best(self, sensitivity: Blocks, rate: float, penalty: float) -> tuple[Tree, float]:
        """The best tree and its ratio, starting from any `rate`."""
        choose = self.chooser(sensitivity, penalty)
        best = choose(rate)
        while True:
            rate = best.gain / best.cost
            better = choose(rate)
            if better.gain / better.cost <= rate + _SETTLED * abs(rate):
                return best.tree, rate
            best = better

    def can_start(self, tree: Tree) -> bool:
        """Whether its first purchase may enrol a case."""
        return self.problem.may_enrol_with([tree.variable] if isinstance(tree, Split) else tree)

    def arm(self, tree: Tree) -> Arm:
        cost, by_ending = 0.0, []
        for ending in endings(tree):
            chance, rows = self.outcomes(ending)
            cost += chance * self.problem.price(ending.variables, enrols=True)
            by_ending.append(rows)
        stacked = (np.vstack(rows, dtype=float) for rows in zip(*by_ending, strict=True))
        return Arm(tree, cost, [rows.T @ rows / cost for rows in stacked], self)
