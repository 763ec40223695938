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
from bdl_pymc.errors import BDLError
from bdl_pymc.two_phase.aims import Aims
from bdl_pymc.two_phase.bundles import VariableBundle
from bdl_pymc.two_phase.estimator import CaseEstimator

_ROUNDING = 1e-9  # of the mean squared influence
_SPLITS, _REFINEMENTS = 6, 3  # of the money between the cohort and new cases


class Allocation(NamedTuple):
    inclusion: np.ndarray  # (O,) q
    enrolled: float = 0


class Allocator:
    """Each offer's row of the table, `cells` (O, V), price and deviation s; and what they bring."""

    def __init__(self, estimator: CaseEstimator, aims: Aims) -> None:
        self.posterior, self.aims, self.problem = estimator.posterior, aims, aims.problem
        problem, size = aims.problem, len(aims.problem.for_sale)
        self.in_new_cases = np.isin(range(len(problem.costs)), aims.measured_in_new_cases)
        self.case_price = problem.price(aims.measured_in_new_cases, enrols=True)

        sold = {problem.net.variables[variable] for variable in problem.variables}
        bundles = [VariableBundle(estimator, needed, needed & sold) for needed in aims.bundles]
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
        is_paid = self.prices > 0
        within_reach = is_paid & affordable(self.prices, 0, money) & (deviations > 0)
        total = self.prices @ within_reach
        if affordable(total, 0, money):
            return Allocation((within_reach | ~is_paid).astype(float), enrolled)
        merits = neyman.merit(deviations * within_reach, np.where(is_paid, self.prices, 1))
        # New cases are all tested, so the cohort's have that much less to make up.
        growth = enrolled / len(self.problem.for_sale)
        enough = 2 * ((1 + self._so_far + growth)[within_reach] / merits[within_reach]).max()
        explored = within_reach * explore * money / total

        def inclusion_at(level: float) -> np.ndarray:
            """From nothing at -1, through exploring alone at 0, to everything at 1."""
            planned = neyman.allocation(level * enough * merits - growth, so_far=self._so_far)
            return np.where(is_paid, after_two_rounds(planned, explored * min(1 + level, 1)), 1)

        def overspend(level: float) -> float:
            return self.prices @ inclusion_at(level) - money

        if strictly:
            level = largest_affordable(inclusion_at, (-1, 1), self.prices, 0, money)
        else:
            level = optimize.brentq(overspend, -1, 1, rtol=1e-6)
        return Allocation(inclusion_at(level), enrolled)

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
