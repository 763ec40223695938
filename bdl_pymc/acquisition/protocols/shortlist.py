"""The few variables that matter most, in a net too large for backward induction over all of them.

The list starts with those that the questions name. It grows by the variable that adds the most
gain, while that is much. The room left goes to stand-ins: cheap variables that give back the most,
for their price, of what is lost by leaving out a dearer one. They are what a protocol screens by.
"""

from collections.abc import Callable
from functools import cache

from bdl_pymc.acquisition.problem import Problem
from bdl_pymc.acquisition.protocols.backward_induction import can_enumerate
from bdl_pymc.acquisition.protocols.criterion import Blocks, Criterion, gains
from bdl_pymc.acquisition.protocols.scores import Scorer
from bdl_pymc.acquisition.protocols.trees import STOP, Ending, Panel
from bdl_pymc.questions.probability import Probability

_MOST_VARIABLES = 7  # more would be slow, and give more rules than anyone would follow
_MOST_FOR_GAIN = 4  # so that room is left for stand-ins
_MUCH = 0.05  # of the gain so far
_MOST_TRIED = 40  # variables, taken by their gain alone for their price


def shortlist(
    problem: Problem, criterion: Criterion, scorer: Scorer, sensitivity: Blocks
) -> list[int]:
    @cache
    def gain(panel: Panel) -> float:
        if panel == STOP:
            return 0.0
        rows = criterion.whitened(scorer.information(Ending((), panel)))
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
