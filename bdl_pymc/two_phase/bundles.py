"""Variables that are bought together, and how much each case's results could move an answer.

Shapes: N cases, and C joint states of the variables that have gaps.
"""

from collections.abc import Sequence

import numpy as np

from bdl_pymc.constants import FOLDS
from bdl_pymc.propagation.layout import MISSING
from bdl_pymc.two_phase.estimator import CaseEstimator
from bdl_pymc.two_phase.influence import InfluencePart, by_purchase, variance_over_states

DRAWS = 100  # enough to see where a table is unsure
_SURE = 1 - 1e-9


class VariableBundle:
    """Some `variables` that are needed together, of which some can be `bought`.

    `propensities` (N,) are those of having had them so far. `probabilities` (N, C) are given all of
    a case's cells. If the cases stand for new ones, variances are given only the variables
    `seen_first`.
    """

    def __init__(
        self,
        estimator: CaseEstimator,
        variables: set[str],
        bought: set[str],
        seen_first: list[int] | None = None,
    ) -> None:
        self.cohort = cohort = estimator.cohort
        completion = estimator.completion(estimator.scope(sorted(variables)))
        self.model = model = completion.model
        self.variables, self.bought = variables, bought
        self.is_bought = np.isin(cohort.net.variables, list(bought))
        self.tested = int((cohort.cases.codes[:, self.is_bought] != MISSING).all(axis=1).sum())

        self.lacks_positivity = np.zeros(cohort.size, dtype=bool)
        for group in estimator.groups_to_test_first(model.variables):
            self.lacks_positivity |= group.members
        propensities = np.full(cohort.size, self.tested / cohort.size)
        if completion.weighting.variables:
            propensities = completion.weighting.propensities
        propensities = np.where(self.lacks_positivity, 0, propensities)
        self.propensities = np.clip(propensities, FOLDS / (cohort.size + FOLDS), _SURE)

        results = model.states * self.is_bought[model.columns]
        self._shows = (results[:, None] == np.unique(results, axis=0)).all(axis=2)  # (C, results)
        self.probabilities = self._before_testing = self._where_trusted(model.probabilities)
        if seen_first is not None:
            is_seen = np.isin(range(len(cohort.net.variables)), seen_first)
            codes = np.where(is_seen, cohort.cases.codes, MISSING)
            by_draw = model.by_draw(codes, tables=cohort.posterior.spaced_states(DRAWS))
            self._before_testing = self._where_trusted(by_draw.mean(axis=2))

    def influence(self, parts: Sequence[InfluencePart]) -> np.ndarray:
        """The sum (N, C) of those parts that these variables settle."""
        influence = np.zeros(self.probabilities.shape)
        for part in parts:
            if part.needs and part.needs <= self.variables:
                its_states = [self.model.states_of(name) for name in part.model.variables]
                places = np.ravel_multi_index(its_states, part.model.states[-1] + 1)
                influence += part.values[:, places]
        settled = by_purchase(self.cohort, self.variables, influence)
        if settled is influence:
            return influence
        # One result settles all the rows of a cluster, and is sold in the first.
        assert self.cohort.cases.clusters is not None
        _, first_rows = np.unique(self.cohort.cases.clusters, return_index=True)
        return settled * np.isin(np.arange(self.cohort.size), first_rows)[:, None]

    def variance_over_results(self, influence: np.ndarray) -> np.ndarray:
        """The variance (N,) of a case's expected influence, over the results that it could have."""
        of_results = self._before_testing @ self._shows
        totals = (self._before_testing * influence) @ self._shows
        expected = totals / np.where(of_results > 0, of_results, np.inf)
        return variance_over_states(expected, of_results)

    def _where_trusted(self, probabilities: np.ndarray) -> np.ndarray:
        """Where nobody has been tested, the net's word is worth nothing, so the states are even."""
        is_possible = self.model.is_possible
        even = is_possible / is_possible.sum(axis=1, keepdims=True)
        return np.where(self.lacks_positivity[:, None], even, probabilities)
