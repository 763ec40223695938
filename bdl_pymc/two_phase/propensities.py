"""The propensity model: each case's probability of having been tested, given what was known.

People test by scores, by thresholds and by site, so no one model will do. Ridge regressions and a
pruned tree are fitted, and stacked by how well each predicts cases that it has not seen. The
propensities are cross-fitted: a case's own always comes from fits without it.

If many clusters have no test at all, the choice was first of clusters and then of their rows, and
each is fitted in turn. So a subject's early rows share the propensity that a later event gave them.

Shapes: N cases in G clusters, and P features.

References
----------
Van der Laan, Polley and Hubbard (2007), "Super learner", Statistical Applications in Genetics and
Molecular Biology 6.
"""

import warnings
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bdl_pymc.constants import FOLDS, LEAST_LEAF, LEAST_PROPENSITY, LOWEST_TESTED, RIDGE_VARIANCES

_MOST_FITTED = 15_000  # cases with the cell, and as many without, are plenty for one fit
_STACKING_STEPS = 200


class _Candidate(NamedTuple):
    classifier: Any
    width: int  # it reads the first so many features


def fitted_propensities(
    features: np.ndarray,
    is_tested: np.ndarray,
    clusters: np.ndarray | None = None,
    scores: np.ndarray | None = None,
    among: np.ndarray | None = None,
    weights: np.ndarray | None = None,
) -> np.ndarray:
    """The propensities (N,), given features (N, P) of what was known when the cases were chosen.

    `scores` (N, a few) are features that the choice may well have followed. They also get a
    regression of their own, in which the others cannot drown them. The fit uses only the cases
    `among` which the choice was made, with any `weights`. The rest get what they would have had.
    """
    size = len(is_tested)
    among = np.ones(size, dtype=bool) if among is None else among
    scores = np.empty((size, 0)) if scores is None else scores
    weights = np.ones(size) if weights is None else weights / weights[among].mean()
    if clusters is not None and _were_chosen_first(clusters[among], is_tested[among]):
        _, clusters = np.unique(clusters, return_inverse=True)
        is_chosen = np.bincount(clusters, is_tested & among) > 0
        of_cluster = _of_clusters(features, is_chosen, clusters, scores, among, weights)[clusters]
        scores, among = np.column_stack([np.log(of_cluster), scores]), among & is_chosen[clusters]
        return of_cluster * fitted_propensities(features, is_tested, None, scores, among, weights)
    outcomes = is_tested[among]
    rate = np.average(outcomes, weights=weights[among])
    features = np.hstack([scores - scores[among].mean(axis=0), features])
    folds = _folds(outcomes)
    if folds is None or not features.shape[1]:
        return np.full(size, rate)

    fold_of_case = np.full(size, -1)
    fold_of_case[among] = folds
    candidates = _candidates(len(folds) * (1 - 1 / FOLDS), features.shape[1], scores.shape[1])
    predictions = [np.full(size, rate)]
    for classifier, width in candidates:
        predicted = _cross_fitted(classifier, features[:, :width], is_tested, weights, fold_of_case)
        predictions.append(predicted)

    def stacked(floor: float) -> np.ndarray:
        clipped = np.clip(predictions, floor, 1)
        likelihoods = np.where(outcomes, clipped[:, among], 1 - clipped[:, among])
        return _stacking_weights(likelihoods, weights[among]) @ clipped

    return stacked(_floor(stacked(1 / size)[among], outcomes, rate))


def _were_chosen_first(clusters: np.ndarray, is_tested: np.ndarray) -> bool:
    """Whether, beyond chance, a good part of the untested are so with all of their cluster."""
    if not is_tested.any() or np.bincount(clusters).max() == 1:
        return False
    beyond_chance, could_be = in_untested_clusters(clusters, is_tested)
    return beyond_chance > could_be / 3 > 0


def in_untested_clusters(clusters: np.ndarray, is_tested: np.ndarray) -> tuple[float, float]:
    """How many more cases than by chance are in clusters with no test, and how many could be."""
    sizes, tests = np.bincount(clusters), np.bincount(clusters, is_tested)
    by_chance = sizes @ (1 - is_tested.mean()) ** sizes
    return float(sizes[tests == 0].sum() - by_chance), float((~is_tested).sum() - by_chance)


def _of_clusters(
    features: np.ndarray,
    is_chosen: np.ndarray,
    clusters: np.ndarray,
    scores: np.ndarray,
    among: np.ndarray,
    weights: np.ndarray,
) -> np.ndarray:
    """Their propensities (G,), from their sizes and from each feature's mean and extremes."""
    by_cluster = pd.DataFrame(features).groupby(clusters)
    means, highest, lowest = (by_cluster.agg(how).to_numpy() for how in ("mean", "max", "min"))
    varies, sizes = (highest != lowest).any(axis=0), np.bincount(clusters)
    described = np.column_stack([means, highest[:, varies], lowest[:, varies], np.log(sizes)])
    return fitted_propensities(
        described - described.mean(axis=0),
        is_chosen,
        scores=pd.DataFrame(scores).groupby(clusters).mean().to_numpy(),
        among=np.bincount(clusters, among) > 0,
        weights=np.bincount(clusters, weights) / sizes,
    )


def _cross_fitted(
    classifier: Any,
    features: np.ndarray,
    is_tested: np.ndarray,
    weights: np.ndarray,
    folds: np.ndarray,
) -> np.ndarray:
    """Each case's prediction (N,) from the other folds. A case in none gets the mean of all."""
    from sklearn.exceptions import ConvergenceWarning  # slow to import

    predicted, is_outside = np.zeros(len(folds)), folds < 0
    for fold in range(FOLDS):
        rows, stands_for = subsample(np.flatnonzero(~is_outside & (folds != fold)), is_tested)
        # A fit that has not converged predicts badly, and so gets no weight in the stack.
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            classifier.fit(features[rows], is_tested[rows], stands_for * weights[rows])
        unseen = is_outside | (folds == fold)
        predicted[unseen] += classifier.predict_proba(features[unseen])[:, 1]
    return np.where(is_outside, predicted / FOLDS, predicted)


def _floor(propensities: np.ndarray, is_tested: np.ndarray, rate: float) -> float:
    """It guards against a wild extrapolation, but gives way where few are really tested."""
    ties = np.random.default_rng(0).random(len(is_tested))  # a table may list the tested first
    tested_so_far = np.cumsum(is_tested[np.lexsort((ties, propensities))])
    tested = min(LOWEST_TESTED, tested_so_far[-1])
    lowest_rate = tested / (np.searchsorted(tested_so_far, tested) + 1)
    return min(LEAST_PROPENSITY * rate, lowest_rate / 2)


def pruned_tree(cases: float, width: int, **options: Any) -> Any:
    """A split must gain more in log-likelihood than the best of all splits would by luck."""
    from sklearn.tree import DecisionTreeClassifier

    return DecisionTreeClassifier(
        criterion="entropy",
        min_samples_leaf=LEAST_LEAF,
        min_impurity_decrease=np.log2(cases * width) / cases,
        random_state=0,
        **options,
    )


def subsample(rows: np.ndarray, is_tested: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Some of the rows, with weights that let them stand for all."""
    rng, kept, weights = np.random.default_rng(0), [], []
    for side in (rows[is_tested[rows]], rows[~is_tested[rows]]):
        sample = rng.permutation(side)[:_MOST_FITTED]
        kept.append(sample)
        weights.append(np.full(len(sample), len(side) / len(sample)))
    return np.concatenate(kept), np.concatenate(weights)


def _folds(is_tested: np.ndarray) -> np.ndarray | None:
    """Each case's fold, with the tested spread evenly. None if they or the others are too few."""
    if min(is_tested.sum(), (~is_tested).sum()) < FOLDS:
        return None
    turns = np.lexsort((np.random.default_rng(0).random(len(is_tested)), is_tested))
    return np.argsort(turns) % FOLDS


def _candidates(cases: float, width: int, scores: int) -> list[_Candidate]:
    from sklearn.linear_model import LogisticRegression

    candidates = [_Candidate(pruned_tree(cases, width), width)]
    for variance in RIDGE_VARIANCES:
        candidates.append(_Candidate(LogisticRegression(alpha=1 / variance, tol=1e-3), width))
    if scores:
        candidates.append(_Candidate(LogisticRegression(tol=1e-3), scores))
    return candidates


def _stacking_weights(likelihoods: np.ndarray, case_weights: np.ndarray) -> np.ndarray:
    """The mixture with the greatest likelihood, by EM, given the candidates' (any number, N)."""
    weights = np.full(len(likelihoods), 1 / len(likelihoods))
    for _ in range(_STACKING_STEPS):
        weights *= likelihoods @ (case_weights / (weights @ likelihoods)) / case_weights.sum()
    return weights
