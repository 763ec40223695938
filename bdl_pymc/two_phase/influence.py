"""A question's influence function, from those of its estimands by the chain rule.

Shapes: N cases, and C joint states of the variables that have gaps.
"""

from typing import NamedTuple

import numpy as np

from bdl_pymc.questions.question import ByEstimand, Question
from bdl_pymc.two_phase.cohort import Cohort, OutcomeModel
from bdl_pymc.two_phase.estimator import CaseEstimator


class InfluencePart(NamedTuple):
    """One estimand's part in it."""

    columns: list[str]  # that the estimand reads
    model: OutcomeModel
    values: np.ndarray  # (N, C), times the cases' weights

    @property
    def needs(self) -> set[str]:
        """The variables with gaps that it reads."""
        return set(self.columns).intersection(self.model.variables)


def influence_parts(
    estimator: CaseEstimator, question: Question, values: ByEstimand
) -> list[InfluencePart]:
    """With the question's slopes taken where its estimands have some `values` (1,)."""
    estimands = question.estimands
    slopes = question.slope(values, dict(zip(estimands, np.eye(len(estimands)), strict=True)))
    parts = []
    for place, estimand in enumerate(estimands):
        solved = estimator.solved(estimand)
        weighted = slopes[place] * solved.completion.weights[:, None] * solved.influence
        parts.append(InfluencePart(solved.columns, solved.completion.model, weighted))
    return parts


def parts_at_solution(estimator: CaseEstimator, question: Question) -> list[InfluencePart]:
    """The same at the solutions of the estimands' equations, which needs no draws."""
    values = {
        estimand: np.array([estimator.solved(estimand).solution.value])
        for estimand in question.estimands
    }
    return influence_parts(estimator, question, values)


def by_purchase(cohort: Cohort, variables: set[str], influence: np.ndarray) -> np.ndarray:
    """For each case, the influence (N, C) of all that buying these variables in it would settle.

    That is its whole cluster's, if the variables have one value for a cluster.
    """
    clusters = cohort.cases.clusters
    if clusters is None or not variables <= set(cohort.net.study.per_cluster):
        return influence
    totals = np.zeros((clusters.max() + 1, influence.shape[1]))
    np.add.at(totals, clusters, influence)
    return totals[clusters]


def variance_over_states(values: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """Each case's variance (N,) of some values (N, C), given the states' probabilities (N, C)."""
    means = (probabilities * values).sum(axis=1, keepdims=True)
    return (probabilities * (values - means) ** 2).sum(axis=1)
