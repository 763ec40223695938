"""The best two-stage tree in a net of any size: one screening variable, and then a panel.

The panels are the price tiers: everything for sale, and everything up to each of a few prices.
Their outcomes are far too many to list, so one sample of R cases from the posterior mean stands
for them. For a screening variable v, a result x is worth the better of

    stopping:     P(x) (s(x)' G s(x) - r price(v))
    a panel T:    P(x) (mean of s(T)' G s(T) over the sampled cases with v=x  -  r price(T))

References
----------
Breslow and Chatterjee (1999), "Design and analysis of two-phase studies with binary outcome applied
to Wilms tumour prognosis", Applied Statistics 48.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from bdl_pymc.buying.problem import Problem
from bdl_pymc.buying.rules import STOP, Ending, Panel, Split
from bdl_pymc.model_based.fisher.gaussian import ByBlock, Criterion, gains
from bdl_pymc.model_based.fisher.protocols.mixture import Search, Valued
from bdl_pymc.propagation.information import SAMPLES, FisherInformation

_MOST_TIERS = 5
_MOST_VALUES = 10_000_000  # sampled cases times CPT entries, for each tier
_FEWEST_SAMPLES = 512
_FEWEST_ALIKE = 20  # a result that fewer sampled cases show may look good by luck alone


class TwoStage(Search):
    def __init__(self, problem: Problem, criterion: Criterion, fisher: FisherInformation) -> None:
        layout, self.problem = problem.net.layout, problem
        size = int(np.clip(_MOST_VALUES // layout.size, _FEWEST_SAMPLES, SAMPLES))
        self._cases = layout.sample_cases(fisher.theta, size, fisher.rng)
        self._scores: dict[Panel, ByBlock] = {}
        for tier in problem.price_tiers(problem.variables.tolist(), _MOST_TIERS):
            if problem.may_enrol_with(tier):
                _, scores = fisher.scores(tier, self._cases[:, tier])
                whitened = criterion.whitened(scores)
                self._scores[frozenset(tier)] = [block.astype(np.float32) for block in whitened]
        self._screens: dict[int, tuple[np.ndarray, ByBlock]] = {}  # P(x) and s(x)
        for variable in problem.variables.tolist():
            if problem.may_enrol_with([variable]):
                states = np.arange(layout.cards[variable])[:, None]
                probabilities, scores = fisher.scores([variable], states)
                self._screens[variable] = probabilities, criterion.whitened(scores)

    def chooser(self, sensitivity: ByBlock, penalty: float) -> Callable[[float], Valued]:
        by_case = {panel: gains(scores, sensitivity) for panel, scores in self._scores.items()}
        plain = [
            Valued(panel, case_gains.mean() - penalty, self.problem.price(panel, enrols=True))
            for panel, case_gains in by_case.items()
        ]
        screens = {
            v: self._after_screening(v, by_case, sensitivity, penalty) for v in self._screens
        }
        return partial(_choose, plain, screens)

    def outcomes(self, ending: Ending) -> tuple[float, ByBlock]:
        if not ending.results and ending.panel in self._scores:
            return 1.0, [block / len(block) ** 0.5 for block in self._scores[ending.panel]]
        if not ending.results:  # a screening variable alone
            probabilities, scores = self._screens[min(ending.panel)]
            return 1.0, [block * np.sqrt(probabilities)[:, None] for block in scores]
        ((variable, state),) = ending.results
        probabilities, scores = self._screens[variable]
        probability, alike = float(probabilities[state]), self._cases[:, variable] == state
        if ending.panel == STOP:
            return probability, [block[[state]] * probability**0.5 for block in scores]
        scale = float(probability / max(alike.sum(), 1)) ** 0.5
        return probability, [block[alike] * scale for block in self._scores[ending.variables]]

    def _after_screening(
        self, variable: int, by_case: dict[Panel, np.ndarray], sensitivity: ByBlock, penalty: float
    ) -> list[list[Valued]]:
        """For each result, list the ways to go on."""
        (probabilities, scores), results = self._screens[variable], self._cases[:, variable]
        counts = np.bincount(results, minlength=len(probabilities))
        means = {STOP: gains(scores, sensitivity)}
        for panel, case_gains in by_case.items():
            if variable in panel:
                totals = np.bincount(results, case_gains, len(probabilities))
                means[panel - {variable}] = totals / np.maximum(counts, _FEWEST_ALIKE)
        prices = {panel: self.problem.price(panel | {variable}, enrols=True) for panel in means}
        return [
            [
                Valued(p, probability * means[p][state] - penalty, probability * prices[p])
                for p in means
            ]
            for state, probability in enumerate(probabilities)
        ]


def _choose(plain: list[Valued], screens: dict[int, list[list[Valued]]], rate: float) -> Valued:
    def profit(option: Valued) -> float:
        return option.gain - rate * option.cost

    options = list(plain)
    for variable, by_result in screens.items():
        best_by_result = [max(ways, key=profit) for ways in by_result]
        trees, gain, cost = zip(*best_by_result, strict=True)
        options.append(Valued(Split(variable, trees), sum(gain), sum(cost)))
    return max(options, key=profit)
