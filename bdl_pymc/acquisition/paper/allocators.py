"""Allocations: the probes of each variable, fixed before any outcome is seen.

*Incremental greedy allocation* (IGA) shares out the probes one by one:

    next probe = the variable i with the greatest (J_i(k_i) - J_i(k_i + 1)) / cost_i

where k (V,) holds the probes given so far, and J_i is the variable's risk curve.

The *optimal allocation* for unequal costs is NP-hard, but a knapsack once money is on a grid:

    best_g(m) = max over k of best_{g-1}(m - k * cost_g) + gain_g(k)

Here best (M + 1,) is the greatest fall in J for each sum of money, and g runs over price groups.
Convex curves of one price form one group, whose probes IGA puts in their best order. Any other
curve is a group of its own. So the recursion runs over the few prices, not the many variables.

References
----------
Li, Poczos, Szepesvari and Greiner (2010). Budgeted distribution learning of belief net
parameters. ICML, Figure 2 and Propositions 4 and 5.
"""

import heapq
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
import pandas as pd

from bdl_pymc.acquisition.paper.risk_curves import DirichletRisk, RiskCurve, as_curve
from bdl_pymc.buying.problem import Costs, affordable, spendable
from bdl_pymc.compiled import kernel
from bdl_pymc.errors import BDLError, TooLargeError
from bdl_pymc.network.beliefnet import BeliefNet
from bdl_pymc.network.variable import checked_costs
from bdl_pymc.validation import checked_price

Variables = BeliefNet | Mapping[str, Callable[[int], float]]
MAX_PROBES = 100_000  # a risk curve takes time in proportion to its probes
_MAX_STEPS = 20_000_000_000  # of the recursion: tens of seconds
_MAX_CELLS = 100_000_000  # of recorded choices: 400 MB
_FINEST_UNIT = 10**7  # parts of the cheapest price; finer differences are rounding


@dataclass(frozen=True)
class AllocationProblem:
    """Risk curves, their prices and a budget, checked once for every allocator."""

    names: tuple[str, ...]
    curves: tuple[RiskCurve, ...]
    costs: tuple[float, ...]
    budget: float

    @classmethod
    def of(cls, variables: Variables, budget: float, costs: Costs = None) -> "AllocationProblem":
        if isinstance(variables, BeliefNet):
            refuse_arcs(variables, "Allocation", "Use `plan_probes` (`bdl next --budget`).")
            prices = dict(variables.costs)
            variables.require_dirichlet("An allocation", "Use `plan_probes`.")
            priors = variables.unflatten(variables.flat_prior)
            variables = {name: DirichletRisk(counts) for name, counts in priors.items()}
        elif isinstance(variables, Mapping) and variables:
            prices = dict.fromkeys(variables, 1.0)
        else:
            raise BDLError(f"Give a net, or a risk curve for each name, not {variables!r:.80}.")
        prices = checked_costs(prices, costs)
        budget = checked_price("The budget", budget, finite=True)
        cheapest = min((price for price in prices.values() if price > 0), default=math.inf)
        if cheapest == math.inf and 0 in prices.values():
            raise BDLError("Every variable for sale is free, so no budget limits the probes.")
        if budget / cheapest > MAX_PROBES:
            raise TooLargeError(
                f"A budget of {budget:g} could buy more than the limit of {MAX_PROBES:,} probes."
            )
        curves = tuple(map(as_curve, variables.values()))
        return cls(tuple(prices), curves, tuple(prices.values()), budget)

    @property
    def paid(self) -> list[int]:
        """The variables that money decides on: neither free nor out of reach."""
        return [i for i, cost in enumerate(self.costs) if 0 < cost < math.inf]

    def labelled(self, probes: Sequence[int]) -> pd.Series:
        """An allocation by name. A free variable is taken in every case that the others need."""
        most = max(probes)
        taken = [k if cost else most for k, cost in zip(probes, self.costs, strict=True)]
        allocation = pd.Series(taken, pd.Index(self.names, name="variable"), name="probes")
        allocation.attrs = {
            "expected_kl": math.fsum(curve(k) for curve, k in zip(self.curves, taken, strict=True)),
            "spent": math.fsum(taken[i] * self.costs[i] for i in self.paid),
        }
        return allocation


def refuse_arcs(net: BeliefNet, subject: str, cure: str) -> None:
    if any(net.parents.values()):
        parent, child = net.arcs[0]
        raise BDLError(
            f"{subject} is for independent variables, but this net has arcs, such as "
            f"{parent} -> {child}. {cure}"
        )


def iga(problem: AllocationProblem) -> list[int]:
    """The probes of each variable. Optimal where costs are equal and the curves convex."""
    probes = [0] * len(problem.curves)
    for variable, _ in iga_steps(problem, problem.paid):
        probes[variable] += 1
    return probes


def iga_steps(problem: AllocationProblem, variables: Iterable[int]) -> Iterator[tuple[int, float]]:
    """Each probe in turn, as its variable and its decrement: the best per cost that still fits.

    Figure 2 as printed stops only once the budget is passed. This never passes it.
    """

    def entry(variable: int, probes: int) -> tuple[float, int, int, float]:
        decrement = problem.curves[variable].decrement(probes)
        return -decrement / problem.costs[variable], variable, probes, decrement

    heap, spent = [entry(variable, 0) for variable in variables], 0.0
    heapq.heapify(heap)
    while heap:
        _, variable, probes, decrement = heap[0]
        if decrement <= 0:
            return
        if affordable(problem.costs[variable], spent, problem.budget):
            spent += problem.costs[variable]
            yield variable, decrement
            heapq.heapreplace(heap, entry(variable, probes + 1))
        else:
            heapq.heappop(heap)


def optimal_allocation(problem: AllocationProblem) -> list[int]:
    groups: dict[tuple[float, int | None], list[int]] = defaultdict(list)
    for variable in problem.paid:
        cost = problem.costs[variable]
        if affordable(cost, 0, problem.budget):
            alone = None if problem.curves[variable].convex else variable
            groups[cost, alone].append(variable)
    probes = np.zeros(len(problem.curves), dtype=int)
    if not groups:
        return probes.tolist()
    units, money = _on_grid([cost for cost, _ in groups], problem.budget)

    best, choices, orders = np.zeros(money + 1), [], []
    for place, (unit, variables) in enumerate(zip(units, groups.values(), strict=True)):
        order, gains = _in_order(problem, variables, money // unit)
        if place == 0:  # with nothing before it, each sum buys the best count that it covers
            record = np.maximum.accumulate(gains)
            reach = np.minimum(np.arange(money + 1) // unit, len(gains) - 1)
            best, choice = record[reach], np.searchsorted(record, record)[reach]
        else:
            least = money if place == len(groups) - 1 else 0  # the last needs only the whole sum
            best, choice = _add_group(best, gains, unit, least)
        choices.append(choice)
        orders.append(order)
    for unit, choice, order in zip(units[::-1], choices[::-1], orders[::-1], strict=True):
        np.add.at(probes, order[: choice[money]], 1)
        money -= unit * int(choice[money])
    return probes.tolist()


def _in_order(
    problem: AllocationProblem, variables: list[int], most: int
) -> tuple[np.ndarray, np.ndarray]:
    """One group's probes, best first, and what each number of them gains."""
    curve = problem.curves[variables[0]]
    if curve.convex:
        steps = list(iga_steps(problem, variables))
    else:
        steps = [(variables[0], curve.decrement(probes)) for probes in range(most)]
    order, decrements = np.reshape(steps, (-1, 2)).T
    return order.astype(int), np.append(0, decrements.cumsum())


def _on_grid(costs: list[float], budget: float) -> tuple[list[int], int]:
    """The costs and the budget as whole numbers of their largest common unit."""
    ratios = [Fraction(cost / min(costs)).limit_denominator(_FINEST_UNIT) for cost in costs]
    per_cheapest = math.lcm(*(ratio.denominator for ratio in ratios))
    units = [int(ratio * per_cheapest) for ratio in ratios]
    money = int(Fraction(spendable(budget) / min(costs)) * per_cheapest)
    steps = sum(money * (money // unit) // 2 for unit in units[1:-1])
    if steps > _MAX_STEPS or money * len(units) > _MAX_CELLS:
        raise TooLargeError(
            "The costs share no unit that is coarse enough for the exact allocation of this "
            'budget. Round them, or use method="iga".'
        )
    return units, money


@kernel
def _add_group(
    before: np.ndarray, gains: np.ndarray, unit: int, least: int
) -> tuple[np.ndarray, np.ndarray]:
    """The best gain for each sum from `least` up, and how many of this group's probes it takes."""
    best, choice = before.copy(), np.zeros(len(before), np.int32)
    for money in range(least, len(before)):
        for probes in range(1, min(len(gains) - 1, money // unit) + 1):
            gain = before[money - probes * unit] + gains[probes]
            if gain > best[money]:
                best[money], choice[money] = gain, probes
    return best, choice
