"""No rule may shut off a branch on the word of a few cases.

A protocol is designed at the posterior mean. If a small pilot made a branch look dull, stopping
there would also stop the results that could put that right. So wherever the rules never measure a
variable that they do measure after other results, its prediction there is examined. With
p = P(variable | those results), and variances from the posterior covariance, that rests on

    n = sum p (1 - p) / sum var(p) - 1

cases, which counts what pooled and tied rows borrow. If n is small anywhere, some new cases are
measured in full whatever they show. The money for that grows with the square of the share of cases
that end on such a word, since any pilot leaves a few rare branches thin.
"""

from dataclasses import dataclass

import numpy as np

from bdl_pymc.acquisition.protocols.criterion import Blocks, Criterion, gains
from bdl_pymc.acquisition.protocols.scores import Scorer
from bdl_pymc.acquisition.protocols.trees import (
    Ending,
    Lottery,
    Panel,
    Results,
    always_measured,
    endings,
    given,
)

FEW_CASES = 30  # so many can miss an outcome with a chance of a tenth, one time in twenty
_MOST_SHARE = 0.15  # of the budget
_NO_GAIN = 1e-9  # of what a score of one standard deviation gains


def in_use(lottery: Lottery) -> Panel:
    return frozenset().union(*(own.variables for _, tree in lottery for own in endings(tree)))


@dataclass(frozen=True, eq=False)
class Safeguard:
    criterion: Criterion
    scorer: Scorer
    sensitivity: Blocks

    def share(self, lottery: Lottery) -> float:
        """The share of the budget for cases in which all the variables in use are measured."""
        doubt, everything = 0.0, in_use(lottery)
        for chance, tree in lottery:
            for ending in endings(tree):
                shut_off = everything - _kept_open(lottery, ending.results)
                reach = chance * self.scorer.chance(ending.results)
                if ending.results and shut_off and reach > 0:
                    cases = min(self._cases_behind(v, ending.results) for v in shut_off)
                    if cases < FEW_CASES and self._would_gain(ending, shut_off):
                        doubt += reach
        return _MOST_SHARE * doubt**2

    def _cases_behind(self, variable: int, results: Results) -> float:
        known, states = zip(*results, strict=True)
        cases = [(*states, state) for state in range(self.scorer.layout.cards[variable])]
        joint, scores = self.scorer.of_cases([*known, variable], np.array(cases))
        chances, whitened = joint / joint.sum(), np.hstack(self.criterion.whitened(scores))
        slopes = chances[:, None] * (whitened - chances @ whitened)
        spread, variance = chances @ (1 - chances), (slopes**2).sum()
        return spread / variance - 1 if spread > 0 and variance > 0 else np.inf

    def _would_gain(self, ending: Ending, more: Panel) -> bool:
        """False where the graph makes them useless, whatever the pilot showed."""
        less, full = (
            gains(self.criterion.whitened(self.scorer.information(own)), self.sensitivity).sum()
            for own in (ending, Ending(ending.results, ending.panel | more))
        )
        return abs(full - less) > _NO_GAIN * sum((own**2).sum() for own in self.sensitivity)


def _kept_open(lottery: Lottery, results: Results) -> Panel:
    """The variables that some tree measures in every case that would show these results."""
    measured = frozenset(variable for variable, _ in results)
    for _, tree in lottery:
        for variable, state in results:
            tree = given(tree, variable, state)
        measured |= always_measured(tree)
    return measured
