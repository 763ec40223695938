"""The best allocation for unequal costs: NP-hard (Proposition 5), but a knapsack on a grid.

Convex curves of one price are first merged by IGA, which is exact for them (Proposition 4). The
recursion then runs over the few prices, and not over the many variables.
"""

import math
from collections import defaultdict
from fractions import Fraction

import numpy as np

from bdl_pymc.acquisition.independent.iga import iga_steps
from bdl_pymc.acquisition.independent.problem import AllocationProblem
from bdl_pymc.acquisition.problem import affordable
from bdl_pymc.compiled import kernel
from bdl_pymc.errors import TooLargeError

_MAX_STEPS = 20_000_000_000
_MAX_CELLS = 100_000_000


def optimal_allocation(problem: AllocationProblem) -> list[int]:
    lots: dict[tuple[float, int], list[int]] = defaultdict(list)
    for variable in problem.paid:
        if affordable(cost := problem.costs[variable], 0, problem.budget):
            lots[cost, -1 if problem.curves[variable].convex else variable].append(variable)
    probes = np.zeros(len(problem.curves), dtype=int)
    if not lots:
        return probes.tolist()
    units, money = _on_grid([cost for cost, _ in lots], problem.budget)

    best, choices, orders = np.zeros(money + 1), [], []
    for place, (unit, variables) in enumerate(zip(units, lots.values(), strict=True)):
        order, gains = _in_order(problem, variables, money // unit)
        if place == 0:  # with nothing before it, each sum buys the best count that it covers
            record = np.maximum.accumulate(gains)
            reach = np.minimum(np.arange(money + 1) // unit, len(gains) - 1)
            best, choice = record[reach], np.searchsorted(record, record)[reach]
        else:
            best, choice = _add_lot(best, gains, unit, money if place == len(lots) - 1 else 0)
        choices.append(choice)
        orders.append(order)
    for unit, choice, order in zip(units[::-1], choices[::-1], orders[::-1], strict=True):
        np.add.at(probes, order[: choice[money]], 1)
        money -= unit * int(choice[money])
    return probes.tolist()


def _in_order(
    problem: AllocationProblem, variables: list[int], most: int
) -> tuple[np.ndarray, np.ndarray]:
    """One lot's probes, best first, and what each number of them gains."""
    curve = problem.curves[variables[0]]
    if curve.convex:
        steps = list(iga_steps(problem, variables))
    else:
        steps = [(variables[0], curve.decrement(probes)) for probes in range(most)]
    order, decrements = np.reshape(steps, (-1, 2)).T
    return order.astype(int), np.append(0, decrements.cumsum())


def _on_grid(costs: list[float], budget: float) -> tuple[list[int], int]:
    """The costs and the budget as whole numbers of their largest common unit."""
    ratios = [Fraction(cost / min(costs)).limit_denominator(10**7) for cost in costs]
    per_cheapest = math.lcm(*(ratio.denominator for ratio in ratios))
    units = [int(ratio * per_cheapest) for ratio in ratios]
    money = int(Fraction(budget * (1 + 1e-12) / min(costs)) * per_cheapest)
    steps = sum(money * (money // unit) // 2 for unit in units[1:-1])
    if steps > _MAX_STEPS or money * len(units) > _MAX_CELLS:
        raise TooLargeError(
            "The costs share no unit that is coarse enough for the exact allocation of this "
            'budget. Round them, or use method="iga".'
        )
    return units, money


@kernel
def _add_lot(
    before: np.ndarray, gains: np.ndarray, unit: int, least: int
) -> tuple[np.ndarray, np.ndarray]:
    """The best gain for each sum from `least` up, and how many of this lot's probes it takes."""
    best, choice = before.copy(), np.zeros(len(before), np.int32)
    for money in range(least, len(before)):
        for probes in range(1, min(len(gains) - 1, money // unit) + 1):
            gain = before[money - probes * unit] + gains[probes]
            if gain > best[money]:
                best[money], choice[money] = gain, probes
    return best, choice
