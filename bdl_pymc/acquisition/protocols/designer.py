"""From a posterior and a budget to a protocol's rules: optimise, certify, simplify, safeguard."""

import itertools
from collections import defaultdict
from typing import NamedTuple

import numpy as np
from scipy import optimize

from bdl_pymc.acquisition.planning.forecast import Forecast, Outlook
from bdl_pymc.acquisition.problem import Problem
from bdl_pymc.acquisition.protocols.backward_induction import BackwardInduction, can_enumerate
from bdl_pymc.acquisition.protocols.criterion import Criterion
from bdl_pymc.acquisition.protocols.mixture import Mixer, Mixture
from bdl_pymc.acquisition.protocols.rules import (
    Rule,
    Step,
    Visit,
    merged,
    rounded,
    weighted_endings,
)
from bdl_pymc.acquisition.protocols.safeguard import Safeguard, in_use
from bdl_pymc.acquisition.protocols.scores import Scorer
from bdl_pymc.acquisition.protocols.search import Search
from bdl_pymc.acquisition.protocols.shortlist import shortlist
from bdl_pymc.acquisition.protocols.simplify import grown_simply, pruning_path
from bdl_pymc.acquisition.protocols.trees import Ending
from bdl_pymc.acquisition.protocols.two_stage import TwoStage

_GAP = 0.01
_SAMPLED_GAP = 0.04  # where information is sampled, and the search is slow
_TOLERANCE, _SAMPLED_TOLERANCE = 0.1, 0.25  # of the gap allowed, in the search for the optimum
_LEFT_FOR_PRUNING = 0.6  # of the gap allowed; the rest may go to the penalty on endings
_LEAST_IN_FULL = 0.001  # a smaller chance would bring no case at all in most studies
_NO_GAIN = 1e-9  # of the starting loss


class Design(NamedTuple):
    rule: Rule
    cost: float  # of one case, on average
    outlook: Outlook
    gap: float
    in_full: float  # the share of the cases that the safeguard measures whatever they show


class Designer:
    """`enumerated` lists the variables over which every protocol is weighed."""

    def __init__(
        self, problem: Problem, forecast: Forecast, budget: float, max_gap: float | None = None
    ) -> None:
        self.problem, self.forecast, self.budget = problem, forecast, budget
        self.criterion = criterion = Criterion(forecast)
        self.scorer = scorer = Scorer(problem.net.layout, forecast.theta)
        self.enumerated: list[int] = problem.variables.tolist()
        self._whole_case = Ending((), frozenset(self.enumerated))

        is_small = can_enumerate(problem, criterion, self.enumerated)
        self._max_gap = max_gap or (_GAP if is_small else _SAMPLED_GAP)
        tolerance = self._max_gap * (_TOLERANCE if is_small else _SAMPLED_TOLERANCE)
        self._mixer = Mixer(criterion, budget, tolerance)
        self._families: list[Search] = [
            BackwardInduction(problem, criterion, scorer, self.enumerated)
            if is_small
            else TwoStage(problem, criterion, scorer)
        ]
        self._whole_cases = self._mixer.mixed([self._families[0].arm(self._whole_case.panel)], [1])
        if not is_small:
            self.enumerated = shortlist(problem, criterion, scorer, self._whole_cases.sensitivity)
            if self.enumerated and problem.may_enrol_with(self.enumerated):
                self._families.append(
                    BackwardInduction(problem, criterion, scorer, self.enumerated)
                )

    @property
    def can_gain(self) -> bool:
        return self.criterion.start - self._whole_cases.loss > _NO_GAIN * self.criterion.start > 0

    def design(self) -> Design:
        """The shortest rules found within the gap. The safeguard alone may cost more than that."""
        mixer, families, max_gap = self._mixer, self._families, self._max_gap
        best, bound = mixer.grown(self._whole_cases, families)
        limit = max(bound * (1 + max_gap), best.loss)
        well_within = limit - _LEFT_FOR_PRUNING * (limit - best.loss)
        start = grown_simply(mixer, self._whole_cases, families, well_within) or best
        simplest, *others = reversed(list(pruning_path(mixer, start, limit)))

        # The safeguard and the rounding cost something too, for which longer rules may make up.
        design = self._completed(simplest, bound)
        if (design.gap - max_gap) * bound >= simplest.loss - start.loss:
            return design
        designs = itertools.chain([design], (self._completed(own, bound) for own in others))
        return next((own for own in designs if own.gap < max_gap), design)

    def lead(self, loss: float) -> float:
        """The money that whole cases need to leave some loss, over the budget."""
        rows = self.criterion.whitened(self.scorer.information(self._whole_case))
        information = [self.budget / self.problem.case_cost * own.T @ own for own in rows]

        def excess(log_lead: float) -> float:
            return (
                self.criterion.evaluate([np.exp(log_lead) * own for own in information])[0] - loss
            )

        least, most = np.log([1e-2, 1e6])
        if excess(most) > 0:
            return np.inf
        return float(np.exp(optimize.brentq(excess, least, most, xtol=1e-4)))

    def _completed(self, mixture: Mixture, bound: float) -> Design:
        """A mixture as rounded rules, with its safeguard."""
        problem, lottery = self.problem, mixture.lottery
        rule, in_full = merged(lottery, problem), 0.0
        if share := Safeguard(self.criterion, self.scorer, mixture.sensitivity).share(lottery):
            (step,) = merged([(1, in_use(lottery))], problem)
            odds = share / (1 - share) * mixture.cost / problem.price(step.measure, enrols=True)
            in_full = max(odds / (1 + odds), _LEAST_IN_FULL)
            rule = rounded([*rule, Step(in_full / (1 - in_full), step.measure)])
        cost, outlook = self._forecast(rule)
        gap = max(outlook.loss, mixture.loss) / bound - 1 if bound > 0 else np.inf
        return Design(rule, cost, outlook, gap, in_full)

    def _forecast(self, rule: Rule) -> tuple[float, Outlook]:
        """The mean cost of a case, and where the budget leads.

        A search favours what its sample happened to flatter, so any sample here is a fresh one.
        """
        chances: dict[Ending, float] = defaultdict(float)
        for chance, ending in weighted_endings(Visit(rule)):
            chances[ending] += chance
        reached = {ending: self.scorer.chance(ending.results) for ending in chances}
        cost = sum(
            chance * reached[ending] * self.problem.price(ending.variables, enrols=True)
            for ending, chance in chances.items()
        )
        purchases = (
            (self.scorer.information(ending), chance * self.budget / cost)
            for ending, chance in chances.items()
            if reached[ending] > 0
        )
        return cost, self.forecast.outlook_after(purchases)
