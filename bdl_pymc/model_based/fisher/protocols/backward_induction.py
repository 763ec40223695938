"""The best of all decision trees over a few variables, by backward induction over partial cases.

At a rate r for money, a case that ends as e is worth u(e) = P(e) (s(e)' G s(e) - r price(e)). Then

    V(e) = max( max over panels T of  sum_x u(e, T=x) - penalty,   max over v of  sum_x V(e, v=x) )

The penalty for each ending favours trees with few rules. Arrays have one axis for each variable.
Along it come the variable's K states, then "not measured", and in `panels` also "measured, whatever
it shows".

In a net too large for that, the induction runs over a `shortlist` of the variables.

References
----------
Bellman (1957). Dynamic Programming.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache, partial

import numpy as np

from bdl_pymc.buying.problem import Problem
from bdl_pymc.buying.rules import STOP, Ending, Panel, Split, Tree, endings
from bdl_pymc.model_based.fisher.gaussian import ByBlock, Criterion, gains
from bdl_pymc.model_based.fisher.protocols.mixture import Search, Valued
from bdl_pymc.propagation.information import FisherInformation
from bdl_pymc.propagation.layout import MISSING
from bdl_pymc.questions.probability import Probability

_MOST_PANELS = 1_100_000  # partial cases with their panels; ten binary variables have 4^10
_MOST_VALUES = 20_000_000  # partial cases times CPT entries: 160 MB of scores
_MOST_WORK = 500_000_000  # multiplications to value every partial case once
_TIE = 1e-12  # of a value; a split must beat a panel by more
_MOST_VARIABLES = 7  # more would be slow, and give more rules than anyone would follow
_MOST_FOR_GAIN = 4  # so that room is left for stand-ins
_MUCH = 0.05  # of the gain so far
_MOST_TRIED = 40  # variables, taken by their gain alone for their price


def can_enumerate(problem: Problem, criterion: Criterion, variables: Sequence[int]) -> bool:
    cards = problem.net.layout.cards[list(variables)].tolist()
    partial_cases = math.prod(card + 1 for card in cards)
    return (
        math.prod(card + 2 for card in cards) <= _MOST_PANELS
        and partial_cases * problem.net.layout.size <= _MOST_VALUES
        and partial_cases * criterion.work <= _MOST_WORK
    )


class BackwardInduction(Search):
    def __init__(
        self,
        problem: Problem,
        criterion: Criterion,
        fisher: FisherInformation,
        variables: Sequence[int],
    ) -> None:
        self.problem = problem
        self.variables = sorted(variables, key=lambda v: problem.costs[v])  # ties go to the cheap
        self._cards = problem.net.layout.cards[self.variables]
        shape = tuple(self._cards + 1)
        states = np.indices(shape).reshape(len(shape), -1).T
        measured = states < self._cards
        probabilities, scores = fisher.scores(self.variables, np.where(measured, states, MISSING))
        self._rows = [
            block * np.sqrt(probabilities)[:, None] for block in criterion.whitened(scores)
        ]
        self._numbers = np.arange(len(states)).reshape(shape)  # of the rows
        prices = problem.case_prices(self.variables, measured)
        self._probabilities = probabilities.reshape(shape)
        self._costs = (probabilities * prices).reshape(shape)
        self._may_end = (measured.any(axis=1) & (prices > 0)).reshape(shape)

    def chooser(self, sensitivity: ByBlock, penalty: float) -> Callable[[float], Valued]:
        gain = gains(self._rows, sensitivity).reshape(self._probabilities.shape)
        return partial(self._choose, gain, penalty)

    def outcomes(self, ending: Ending) -> tuple[float, ByBlock]:
        place = self._place(ending)
        numbers = self._numbers[place].ravel()
        return float(self._probabilities[place].sum()), [block[numbers] for block in self._rows]

    def _choose(self, gain: np.ndarray, penalty: float, rate: float) -> Valued:
        panels = np.where(self._may_end, gain - rate * self._costs, -np.inf)
        for axis, card in enumerate(self._cards):
            whatever = _along(panels, axis, slice(card)).sum(axis, keepdims=True)
            panels = np.concatenate([panels, whatever], axis)

        values = panels - penalty
        for axis, card in enumerate(self._cards):  # the best panel to end with
            either = _along(values, axis, slice(card, None)).max(axis, keepdims=True)
            values = np.concatenate([_along(values, axis, slice(card)), either], axis)
        for _ in self._cards:  # each pass allows trees one level deeper, or more
            for axis, card in enumerate(self._cards):
                unmeasured = _along(values, axis, slice(card, None))
                split = _along(values, axis, slice(card)).sum(axis, keepdims=True)
                np.maximum(unmeasured, split, out=unmeasured)

        tree = self._tree_from(tuple(self._cards), panels, values, penalty)
        places = [self._place(ending) for ending in endings(tree)]
        total = sum(gain[place].sum() - penalty for place in places)
        return Valued(tree, total, sum(self._costs[place].sum() for place in places))

    def _tree_from(
        self, case: tuple, panels: np.ndarray, values: np.ndarray, penalty: float
    ) -> Tree:
        """Follow the best choices down from a partial case, which is a place in `values`."""
        open_axes = np.flatnonzero(case == self._cards).tolist()
        place = [slice(s, None) if axis in open_axes else s for axis, s in enumerate(case)]
        by_panel = panels[tuple(place)]
        in_panel = np.unravel_index(by_panel.argmax(), by_panel.shape)
        best, children = by_panel.max() - penalty, []
        for axis in open_axes:
            variable, is_first = self.variables[axis], len(open_axes) == len(case)
            if is_first and not self.problem.may_enrol_with([variable]):
                continue
            cases = [(*case[:axis], x, *case[axis + 1 :]) for x in range(self._cards[axis])]
            value = sum(values[child] for child in cases)
            if value - best > _TIE * abs(value):
                best, split_on, children = value, variable, cases
        if not children:
            return frozenset(
                self.variables[a] for a, x in zip(open_axes, in_panel, strict=True) if x
            )
        subtrees = (self._tree_from(child, panels, values, penalty) for child in children)
        return Split(split_on, tuple(subtrees))

    def _place(self, ending: Ending) -> tuple:
        """The index of all the partial cases that an ending holds."""
        results = dict(ending.results)
        return tuple(
            slice(card) if variable in ending.panel else results.get(variable, card)
            for variable, card in zip(self.variables, self._cards.tolist(), strict=True)
        )


def _along(array: np.ndarray, axis: int, part: slice) -> np.ndarray:
    return array[(slice(None),) * axis + (part,)]


def shortlist(
    problem: Problem, criterion: Criterion, fisher: FisherInformation, sensitivity: ByBlock
) -> list[int]:
    """The few variables that matter most.

    The list starts with those that the questions name. It grows by the variable that adds the most
    gain, while that is much. The room left goes to stand-ins: cheap variables that give back the
    most, for their price, of what is lost by leaving out a dearer one. They are what a protocol
    screens by.
    """

    @cache
    def gain(panel: Panel) -> float:
        if panel == STOP:
            return 0.0
        rows = criterion.whitened(fisher.of_panel((), panel))
        return float(gains(rows, sensitivity).sum())

    def price(variable: int) -> float:
        return problem.price([variable], enrols=True) or problem.cheapest_purchase()

    def fits(panel: Panel) -> bool:
        return len(panel) <= _MOST_VARIABLES and can_enumerate(problem, criterion, sorted(panel))

    chosen = STOP
    for variable in _named(problem):
        if fits(chosen | {variable}):
            chosen |= {variable}
    tried = sorted(problem.variables.tolist(), key=lambda v: -gain(frozenset([v])) / price(v))

    def best(merit: Callable[[int], float]) -> int | None:
        others = [v for v in tried[:_MOST_TRIED] if v not in chosen and fits(chosen | {v})]
        return max(others, key=merit, default=None)

    while len(chosen) < _MOST_FOR_GAIN:
        addition = best(lambda v: gain(chosen | {v}))  # noqa: B023 (used at once)
        if addition is None or gain(chosen | {addition}) <= (1 + _MUCH) * gain(chosen):
            break
        chosen |= {addition}

    core = chosen

    def as_stand_in(variable: int) -> float:
        restored = (price(v) * (gain(core - {v} | {variable}) - gain(core - {v})) for v in core)
        return max(restored, default=0.0) / price(variable)

    while (addition := best(as_stand_in)) is not None:
        chosen |= {addition}
    return sorted(chosen)


def _named(problem: Problem) -> list[int]:
    """The variables for sale that the loss's questions name."""
    parts = [part for question in problem.loss.queries for part in question.parts()]
    names = [
        term.variable
        for part in parts
        if isinstance(part, Probability)
        for term in (*part.event, *part.given, *part.interventions)
    ]
    return [v for v in map(problem.net.index, dict.fromkeys(names)) if v in problem.variables]
