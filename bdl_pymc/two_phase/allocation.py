"""The inclusion probabilities with which to buy, for an answer that comes from the cases.

They follow Neyman's allocation, as in `buying/neyman.py`. A plan that took only the best cases
would leave the rest with small probabilities and large weights.

One bundle of variables in one open case is an *offer*. If cases like it have had the propensity p
so far, and it now gets q, then its inclusion probability is p + (1 - p) q.

Shapes: N cases, V variables, O offers, and A aims: the parts of the loss, then watched questions.

References
----------
Chen and Lumley (2020), "Optimal multiwave sampling for regression modeling in two-phase designs",
Statistics in Medicine 39.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import optimize

from bdl_pymc.buying import neyman
from bdl_pymc.buying.groups import deviations, known_columns, stratifications
from bdl_pymc.buying.problem import affordable, spendable
from bdl_pymc.buying.sampling import after_two_rounds, largest_affordable
from bdl_pymc.constants import MODEL_DOUBT
from bdl_pymc.errors import BDLError
from bdl_pymc.two_phase.aims import Aims
from bdl_pymc.two_phase.bundles import VariableBundle
from bdl_pymc.two_phase.estimator import CaseEstimator

_ROUNDING = 1e-9  # of the mean squared influence
_SPLITS, _REFINEMENTS = 6, 3  # of the money between the cohort and new cases


class InclusionRule(NamedTuple):
    """How any offer's q follows from its deviation, its price and its propensity so far."""

    money: float  # what costs more than this is passed over
    multiplier: float  # of Neyman's merits
    growth: float  # new cases are all tested, so the cohort's have that much less to make up
    explored: float  # the probability that every offer gets besides

    def of(self, deviations: np.ndarray, prices: np.ndarray, so_far: np.ndarray) -> np.ndarray:
        is_paid = prices > 0
        merits = neyman.merit(deviations, np.where(is_paid, prices, 1))
        planned = neyman.allocation(self.multiplier * merits - self.growth, so_far=so_far)
        within_reach = affordable(prices, 0, self.money) & (deviations > 0)
        return np.where(is_paid, within_reach * after_two_rounds(planned, self.explored), 1)


class Allocation(NamedTuple):
    inclusion: np.ndarray  # (O,) q
    enrolled: float = 0
    rule: InclusionRule | None = None


class Allocator:
    """Each offer's row of the table, `cells` (O, V), price and deviation s; and what they bring."""

    def __init__(self, estimator: CaseEstimator, aims: Aims) -> None:
        self.posterior, self.aims, self.problem = estimator.posterior, aims, aims.problem
        self._estimator = estimator
        problem, size = aims.problem, len(aims.problem.for_sale)
        self.in_new_cases = np.isin(range(len(problem.costs)), aims.measured_in_new_cases)
        self.case_price = problem.price(aims.measured_in_new_cases, enrols=True)

        sold = {problem.net.variables[variable] for variable in problem.variables}
        bundles = [VariableBundle(estimator, needed, needed & sold) for needed in aims.bundles]
        self._bundles = bundles
        self.fewest_tested = min((bundle.tested for bundle in bundles), default=size)

        def by_bundle(arrays: list[np.ndarray]) -> np.ndarray:
            return np.reshape(arrays, (len(bundles), size))

        is_bought = np.array([bundle.is_bought for bundle in bundles], dtype=bool)
        is_empty = is_bought.reshape(-1, 1, len(problem.costs)) & (problem.cases.codes < 0)
        is_offer = is_empty.any(axis=2) & (problem.for_sale | ~is_empty).all(axis=2)
        self.rows, self.cells = np.nonzero(is_offer)[1], is_empty[is_offer]
        self.prices = np.where(self.cells, problem.costs, 0).sum(axis=1)
        self.lacks_positivity = by_bundle([each.lacks_positivity for each in bundles])[is_offer] > 0
        propensities = by_bundle([bundle.propensities for bundle in bundles])
        self._so_far = propensities[is_offer]

        by_aim = [aim.variances(bundles) for aim in aims.each]
        bought = np.array([by_bundle(variances.bought) for variances in by_aim]) / size**2
        unknown = np.array([by_bundle(variances.unknown) for variances in by_aim]) / size**2
        self._complete = np.array([variances.complete for variances in by_aim]) / size**2
        self._of_offers = bought[:, is_offer]  # (A, O)

        # Cells that are unavailable or not for sale leave a part that only new cases can lower.
        unsold = unknown - is_offer * bought
        is_unsold = (unsold > _ROUNDING / size * self._complete[:, None, None]).any(axis=0)
        self._unsold_so_far = propensities[is_unsold]
        # An open case stands for 1 / (1 - p) like cases, tested or not.
        open_shares = 1 - np.append(self._so_far, self._unsold_so_far)
        self._within = (np.hstack([self._of_offers, unsold[:, is_unsold]]) / open_shares).T

        self._nothing = Allocation(np.zeros(len(self.rows)))
        self._start = self._variances(self._nothing)
        if problem.cases.clusters is not None or problem.cases.strata is not None:
            # The draws show what the survey's design adds or saves, which no purchase changes.
            design_effect = aims.variances_now(self._start) - self._start
            self._complete = np.maximum(self._complete + design_effect, 0)
            self._start = self._variances(self._nothing)
        self.deviations = aims.deviations(self._start, self._of_offers)

    def after(self, allocation: Allocation) -> np.ndarray:
        """The loss, and then the width of each watched question's interval."""
        return self.aims.after(self._start, self._variances(allocation))

    def gains(self) -> np.ndarray:
        """The fall in the loss (O + 1,) from each offer alone, and from one new case."""
        of_new_case = self._start - self._variances(self._nothing._replace(enrolled=1))
        falls = np.column_stack([self._of_offers / self._so_far**2, of_new_case])
        return self.aims.gains(self._start, falls)

    def best(self, budget: float) -> Allocation:
        """The one with the least loss whose mean cost is the budget."""
        most = self.most_enrolled(budget)
        if most == np.inf:
            raise BDLError(
                "Nothing limits the number of new cases. Give a finite budget and an "
                "`enrolment_cost`, or cap `new_cases`."
            )
        low, high, losses = 0.0, most, dict[float, float]()
        for _ in range(_REFINEMENTS):
            for enrolled in set(np.linspace(low, high, _SPLITS + 1).round()).difference(losses):
                losses[enrolled] = self.after(self._with_new_cases(budget, enrolled))[0]
            best = min(sorted(losses), key=losses.__getitem__)
            step = (high - low) / _SPLITS
            low, high = max(best - step, 0), min(best + step, most)
        return self._with_new_cases(budget, best)

    def within(self, budget: float) -> Allocation:
        """The best one, held down so that even its dearest sample is within the budget."""
        return self._with_new_cases(budget, self.best(budget).enrolled, strictly=True)

    def inclusion_if_open(self, allocation: Allocation, variable: int) -> np.ndarray:
        """Every case's q (N,) for a variable, if that cell were empty and for sale.

        A case that was tested earlier is weighted by its probability over all rounds, and so needs
        the one that it would have had in this.
        """
        problem, size = self.problem, len(self.problem.for_sale)
        bundle = next(each for each in self._bundles if each.is_bought[variable])
        others = [other for other in range(len(problem.costs)) if other != variable]
        untested = VariableBundle(self._estimator, bundle.variables, bundle.bought, others)
        variances = np.array([aim.variances([untested]).bought[0] for aim in self.aims.each])
        of_offers = self.aims.importance(self._start, self._of_offers)
        importance = self.aims.importance(self._start, variances / size**2)
        deviations = np.sqrt(importance + MODEL_DOUBT * of_offers.mean())

        cells = bundle.is_bought & (problem.cases.codes < 0)
        cells[:, variable] = True
        prices = np.where(cells, problem.costs, 0).sum(axis=1)
        assert allocation.rule is not None
        inclusion = allocation.rule.of(deviations, prices, bundle.propensities)
        is_offer = self.cells[:, variable]
        inclusion[self.rows[is_offer]] = allocation.inclusion[is_offer]
        return inclusion

    def unplanned(self, budget: float, design: str) -> Allocation:
        """Cells or whole cases at random, or a classical design. The cohort's come first."""
        problem = self.problem
        if design in ("balanced", "neyman") and budget < problem.cohort_cost and len(self.rows):
            return self._allocated(self._classical_deviations[design], budget)
        share = min(budget / problem.cohort_cost, 1) if problem.cohort_cost else 1
        inclusion = np.full(len(self.rows), share)
        if design == "random":  # an offer counts only once each of its cells has been drawn
            inclusion = inclusion ** (self.cells & (problem.costs > 0)).sum(axis=1)
        money = spendable(max(budget - problem.cohort_cost, 0))
        enrolled = min(self.most_enrolled(np.inf), money // (problem.case_cost or 1e-300))
        return Allocation(np.where(self.prices > 0, inclusion, 1), enrolled)

    def most_enrolled(self, budget: float) -> float:
        if not self.in_new_cases.any():
            return 0
        paid_for = spendable(budget) / self.case_price if self.case_price else np.inf
        return np.floor(min(self.problem.new_cases, paid_for))

    def _with_new_cases(self, budget: float, enrolled: float, strictly: bool = False) -> Allocation:
        money = max(budget - enrolled * self.case_price, 0)
        return self._allocated(self.deviations, money, self.problem.explore, enrolled, strictly)

    def _allocated(
        self,
        deviations: np.ndarray,
        money: float,
        explore: float = 0.0,
        enrolled: float = 0,
        strictly: bool = False,
    ) -> Allocation:
        """Neyman's allocation of the cohort's money, of which the share `explore` goes evenly."""
        within_reach = (self.prices > 0) & affordable(self.prices, 0, money) & (deviations > 0)
        total, growth = self.prices @ within_reach, enrolled / len(self.problem.for_sale)

        def inclusion_by(rule: InclusionRule) -> np.ndarray:
            return rule.of(deviations, self.prices, self._so_far)

        if affordable(total, 0, money):
            everything = InclusionRule(money, 0, growth, explored=1)
            return Allocation(inclusion_by(everything), enrolled, everything)
        merits = neyman.merit(deviations[within_reach], self.prices[within_reach])
        enough = 2 * ((1 + self._so_far[within_reach] + growth) / merits).max()

        def rule_at(level: float) -> InclusionRule:
            """From nothing at -1, through exploring alone at 0, to everything at 1."""
            explored = explore * money / total * min(1 + level, 1)
            return InclusionRule(money, level * enough, growth, explored)

        def inclusion_at(level: float) -> np.ndarray:
            return inclusion_by(rule_at(level))

        def overspend(level: float) -> float:
            return self.prices @ inclusion_at(level) - money

        if strictly:
            level = largest_affordable(inclusion_at, (-1, 1), self.prices, 0, money)
        else:
            level = optimize.brentq(overspend, -1, 1, rtol=1e-6)
        return Allocation(inclusion_at(level), enrolled, rule_at(level))

    @cached_property
    def _classical_deviations(self) -> dict[str, np.ndarray]:
        """For equal numbers from a few strata, and for Neyman's allocation among them."""
        variances = self.deviations**2
        *_, strata = stratifications(known_columns(self.posterior, self.rows), variances)
        equal = np.sum([stratum.members / stratum.members.sum() for stratum in strata], axis=0)
        return {"balanced": equal * np.sqrt(self.prices), "neyman": deviations(strata, variances)}

    def _variances(self, allocation: Allocation) -> np.ndarray:
        """(A,). New cases are like the cohort's, and have everything measured."""
        of_offers = after_two_rounds(self._so_far, allocation.inclusion)
        inclusion = np.append(of_offers, self._unsold_so_far)
        growth = allocation.enrolled / len(self.problem.for_sale)
        return neyman.variance(self._complete, self._within, inclusion, growth)
