"""Adaptive policies: probe, see the outcome, and choose again.

The *adaptive greedy algorithm* (AGA) takes each risk curve J_i from the posterior so far:

    next probe = the variable i with the greatest (J_i(0) - J_i(1)) / cost_i

The *optimal policy* comes from backward induction. A situation s is the posterior of every
variable. The fall in J that is still to come is

    fall(s) = max over affordable i of gain_i(s) + sum over outcomes x of p(x | s) fall(s after x)

and zero once the money is gone. With AGA's choice in place of the maximum, that gives AGA's value.

References
----------
Li, Poczos, Szepesvari and Greiner (2010). Budgeted distribution learning of belief net
parameters. ICML, sections 3 and 3.2.
"""

import math
from collections.abc import Iterable, Iterator, Sequence

from bdl_pymc.acquisition.paper.allocators import AllocationProblem
from bdl_pymc.acquisition.paper.risk_curves import RiskCurve
from bdl_pymc.buying.problem import affordable
from bdl_pymc.errors import BDLError, TooLargeError

Situation = tuple[int, ...]  # for each variable, its place among the posteriors that it can reach
MAX_SITUATIONS = 200_000  # each is a tuple in a dict, weighed in plain Python
_FEW_VARIABLES = 5  # with more, each situation is slower to store and to weigh


def aga_choice(variables: Iterable[int], gains: Sequence[float], costs: Sequence[float]) -> int:
    """The variable whose next probe gains most for its cost, given all outcomes so far."""
    return max(variables, key=lambda variable: gains[variable] / costs[variable])


class _Posteriors:
    """The curves that one variable can reach, numbered as they are found."""

    def __init__(self, curve: RiskCurve) -> None:
        self.curves, self.probes, self.gains = [curve], [0], [curve.decrement(0)]
        self.places = {curve: 0}
        self._outcomes: dict[int, list[tuple[float, int]]] = {}

    def outcomes(self, place: int) -> list[tuple[float, int]]:
        if place not in self._outcomes:
            found = self.curves[place].outcomes()
            for _, curve in found:
                if curve not in self.places:
                    self.places[curve] = len(self.curves)
                    self.curves.append(curve)
                    self.probes.append(self.probes[place] + 1)
                    self.gains.append(curve.decrement(0))
            self._outcomes[place] = [
                (probability, self.places[curve]) for probability, curve in found
            ]
        return self._outcomes[place]


class Induction:
    """What to probe in every situation that the budget can reach, and the J that this brings."""

    def __init__(self, problem: AllocationProblem, greedy: bool = False) -> None:
        if 0 in problem.costs:
            free = problem.names[problem.costs.index(0)]
            raise BDLError(f"{free} is free, so a sequential policy could probe it for ever.")
        self.problem, self.greedy = problem, greedy
        self._reach = [_Posteriors(curve) for curve in problem.curves]
        self._choices: dict[Situation, int | None] = {}
        if not greedy:
            self._check_size(self._fewest_situations())
        levels = list(self._levels())
        later: dict[Situation, float] = {}
        for level in reversed(levels):
            later = {at: self._decide(at, options, later) for at, options in level.items()}
        self.expected_kl = math.fsum(curve(0) for curve in problem.curves) - sum(later.values())

    def choice(self, curves: tuple[RiskCurve, ...]) -> int | None:
        """The variable to probe when these are the posteriors; None once the money is gone."""
        places = (reach.places[curve] for reach, curve in zip(self._reach, curves, strict=True))
        return self._choices[tuple(places)]

    def _levels(self) -> Iterator[dict[Situation, list[int]]]:
        """The situations after 0, 1, 2, ... probes, each with the variables worth weighing."""
        start = (0,) * len(self._reach)
        level, found = {start: self._options(start)}, 0
        while level:
            yield level
            found += len(level)
            following: dict[Situation, list[int]] = {}
            for at, options in level.items():
                for variable in options:
                    for _, after in self._after(at, variable):
                        if after not in following:
                            following[after] = self._options(after)
                self._check_size(found + len(following))
            level = following

    def _fewest_situations(self) -> int:
        """Those that the budget would reach if every probe were as dear as the dearest."""
        options = self._options((0,) * len(self._reach))
        dearest = max((self.problem.costs[i] for i in options), default=math.inf)
        outcomes = sum(len(self._reach[i].outcomes(0)) for i in options)
        return math.comb(int(self.problem.budget / dearest) + outcomes, outcomes)

    def _check_size(self, situations: int) -> None:
        if situations * max(_FEW_VARIABLES, len(self._reach)) > _FEW_VARIABLES * MAX_SITUATIONS:
            raise TooLargeError(
                "This budget reaches too many situations for backward induction: the limit is "
                f"{MAX_SITUATIONS:,}, and fewer past {_FEW_VARIABLES} variables. "
                'Simulate "aga" instead.'
            )

    def _options(self, at: Situation) -> list[int]:
        costs, places = self.problem.costs, list(zip(self._reach, at, strict=True))
        spent = sum(
            costs[i] * reach.probes[place] for i, (reach, place) in enumerate(places) if place
        )
        options = [
            i for i, cost in enumerate(costs) if affordable(cost, spent, self.problem.budget)
        ]
        if self.greedy and options:
            return [aga_choice(options, [reach.gains[place] for reach, place in places], costs)]
        return options

    def _after(self, at: Situation, variable: int) -> Iterator[tuple[float, Situation]]:
        for probability, place in self._reach[variable].outcomes(at[variable]):
            yield probability, (*at[:variable], place, *at[variable + 1 :])

    def _decide(self, at: Situation, options: list[int], later: dict[Situation, float]) -> float:
        """Record the best probe, and return the fall in J that is still to come."""
        falls = {}
        for variable in options:
            afterwards = sum(
                probability * later[after] for probability, after in self._after(at, variable)
            )
            falls[variable] = self._reach[variable].gains[at[variable]] + afterwards
        self._choices[at] = max(falls, key=falls.__getitem__, default=None)
        return max(falls.values(), default=0.0)
