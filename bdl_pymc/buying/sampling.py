"""The one sampler with unequal inclusion probabilities, and the exploring that is built on it.

The sample is systematic, along a list that runs from the dearest item down. That fixes its cost to
within one item, and no sample costs more than the one with a start of 0.

Shapes: O items.

References
----------
Madow (1949), "On the theory of systematic sampling, II", Annals of Mathematical Statistics 20.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from bdl_pymc.buying.problem import affordable

_BISECTIONS = 50


def after_two_rounds(first: Any, second: Any) -> Any:
    """The inclusion probability in all, if a second round draws from what the first has left."""
    return first + (1 - first) * second


def systematic_sample(
    inclusion: np.ndarray, prices: np.ndarray, start: float, order: np.ndarray | None = None
) -> np.ndarray:
    """The places of some items, each taken with its probability if `start` is uniform on [0, 1).

    Items of one price are listed in the given `order`.
    """
    order = np.arange(len(inclusion)) if order is None else order
    order = order[np.argsort(-prices[order], kind="stable")]
    taken_so_far = np.ceil(np.cumsum(inclusion[order]) - start)
    return order[np.diff(taken_so_far, prepend=0) > 0]


def largest_affordable(
    inclusion_at: Callable[[float], np.ndarray],
    levels: tuple[float, float],
    prices: np.ndarray,
    spent: float,
    budget: float,
) -> float:
    """The highest level within a range at which even the dearest sample is within the budget."""
    low, high = levels
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        dearest = systematic_sample(inclusion_at(middle), prices, start=0)
        if affordable(prices[dearest].sum(), spent, budget):
            low = middle
        else:
            high = middle
    return low


def explore(
    prices: np.ndarray, spent: float, budget: float, rng: np.random.Generator
) -> tuple[np.ndarray, float]:
    """Spend the rest of a budget on items at random: their places, and their one probability.

    An item that the money could not buy alone is passed over.
    """
    candidates = np.flatnonzero(affordable(prices, spent, budget))
    if not len(candidates):
        return candidates, 0.0
    prices, order, probability = prices[candidates], rng.permutation(len(candidates)), 1.0

    def evenly(level: float) -> np.ndarray:
        return np.full(len(prices), level)

    if not affordable(prices.sum(), spent, budget):
        probability = largest_affordable(evenly, (1 / len(prices), 1.0), prices, spent, budget)
    sample = systematic_sample(evenly(probability), prices, rng.random(), order)
    return candidates[sample], probability
