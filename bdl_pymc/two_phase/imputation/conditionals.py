"""The distribution of one column given the others, from which its gaps are drawn.

A factor has a logistic regression for each level against the rarer ones. A number has one
regression for its mean and one for its spread. Its gap takes the residual of a donor that is near
in both, so no shape is assumed, and the result is rounded to a value that was seen.

Each draw refits the regressions under Bayesian bootstrap weights, which carries their uncertainty.
Every coefficient has a normal prior, whose variance is the one that the data make most likely. That
shrinks away the many features that do nothing, and leaves the strong ones alone.

Shapes: n cases that have the column, g that lack it, and P features, the first of which is 1.

References
----------
Schenker and Taylor (1996), "Partially parametric techniques for multiple imputation", Computational
Statistics and Data Analysis 22.
Tipping (2001), "Sparse Bayesian learning and the relevance vector machine", JMLR 1.
"""

import numpy as np
from scipy.special import expit

from bdl_pymc.constants import DONORS, IMPUTATION_SD

_TUNING_STEPS, _NEWTON_STEPS = 12, 8
_MOST_PRECISION = 1e8


class _Regression:
    """The coefficients under the mask `is_free` (P,) keep a wide prior, whatever the data."""

    def __init__(
        self, design: np.ndarray, outcome: np.ndarray, is_free: np.ndarray, is_logistic: bool
    ) -> None:
        self._is_logistic, self._noise = is_logistic, 1.0
        widest = IMPUTATION_SD**-2
        self._precisions = np.where(is_free, widest, 10.0)
        self.coefficients = np.zeros(design.shape[1])
        weights = np.ones(len(outcome))
        gram = None if is_logistic else design.T @ design
        for _ in range(_TUNING_STEPS):
            step, covariance = self._step(design, outcome, weights, self.coefficients, gram)
            self.coefficients = self.coefficients + step
            # The share of each coefficient that the data decide, as against its prior.
            decided = np.maximum(1 - self._precisions * covariance.diagonal(), 1e-12)
            likeliest = decided / np.maximum(self.coefficients**2, 1e-300)
            self._precisions = np.where(is_free, widest, likeliest.clip(widest, _MOST_PRECISION))
            if not is_logistic:
                errors = outcome - design @ self.coefficients
                self._noise = max(errors @ errors / max(len(errors) - decided.sum(), 1), 1e-6)

    def refitted(self, design: np.ndarray, outcome: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The coefficients (P,) under some weights (n,)."""
        coefficients = self.coefficients
        for _ in range(_NEWTON_STEPS):
            step, _ = self._step(design, outcome, weights, coefficients)
            coefficients = coefficients + step
            if not self._is_logistic or np.abs(step).max() < 0.01:
                break
        return coefficients

    def _step(
        self,
        design: np.ndarray,
        outcome: np.ndarray,
        weights: np.ndarray,
        coefficients: np.ndarray,
        gram: np.ndarray | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Newton's step (P,), and the covariance (P, P) there."""
        fitted = design @ coefficients
        curvatures = weights
        if self._is_logistic:
            fitted = expit(fitted)
            curvatures = weights * fitted * (1 - fitted)
        if gram is None:
            gram = design.T * curvatures @ design
        covariance = np.linalg.inv(gram / self._noise + np.diag(self._precisions))
        score = weights * (outcome - fitted) @ design / self._noise
        step = covariance @ (score - self._precisions * coefficients)
        if self._is_logistic:
            step /= max(np.abs(step).max(), 1)
        return step, covariance


class LevelGivenOthers:
    """For `values` (n,) that are the positions of levels, or either of two numbers."""

    def __init__(self, design: np.ndarray, values: np.ndarray, is_free: np.ndarray) -> None:
        levels, counts = np.unique(values, return_counts=True)
        self._values, self._levels = values, levels[np.argsort(-counts, kind="stable")]
        self._regressions = [
            _Regression(design[among], values[among] == level, is_free, is_logistic=True)
            for level, among in self._contests()
        ]

    def _contests(self) -> list[tuple[float, np.ndarray]]:
        """Each level but the rarest, with the cases (n,) that have it or a rarer one."""
        levels = self._levels
        return [(level, np.isin(self._values, levels[at:])) for at, level in enumerate(levels[:-1])]

    def draw(
        self, design: np.ndarray, of_gaps: np.ndarray, weights: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Values (g,) for the features `of_gaps` (g, P), given those (n, P) of the others."""
        drawn, is_open = np.full(len(of_gaps), self._levels[-1]), np.ones(len(of_gaps), dtype=bool)
        for regression, (level, among) in zip(self._regressions, self._contests(), strict=True):
            has_level = self._values[among] == level
            coefficients = regression.refitted(design[among], has_level, weights[among])
            is_chosen = is_open & (rng.random(len(drawn)) < expit(of_gaps @ coefficients))
            drawn[is_chosen] = level
            is_open &= ~is_chosen
        return drawn


class NumberGivenOthers:
    """Positive `values` (n,) are taken on the log scale, if that fits them better."""

    def __init__(self, design: np.ndarray, values: np.ndarray, is_free: np.ndarray) -> None:
        # Each scale has the mean logarithm of its slope, so that their likelihoods compare.
        scales = [(values, 0.0)]
        if values.min() > 0:
            scales.append((np.log(values), -np.log(values).mean()))
        best = -np.inf
        for scaled, log_slope in scales:
            standardised = (scaled - scaled.mean()) / scaled.std()
            regression = _Regression(design, standardised, is_free, is_logistic=False)
            errors = standardised - design @ regression.coefficients
            likelihood = log_slope - np.log(scaled.std() * max(errors.std(), 1e-6))
            if likelihood > best:
                best, self._mean, self._errors = likelihood, regression, errors
                self._standardised = standardised
        sizes = np.abs(self._errors) / max(np.abs(self._errors).mean(), 1e-6)
        only_constant = np.arange(len(is_free)) == 0
        self._spread = _Regression(design, sizes, only_constant, is_logistic=False).coefficients
        self._seen, first = np.unique(values, return_index=True)
        in_order = self._standardised[first]
        self._midpoints = (in_order[1:] + in_order[:-1]) / 2

    def draw(
        self, design: np.ndarray, of_gaps: np.ndarray, weights: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Values (g,) for the features `of_gaps` (g, P), given those (n, P) of the others."""
        from scipy.spatial import KDTree  # slow to import

        coefficients = self._mean.refitted(design, self._standardised, weights)
        axes = np.column_stack([coefficients / max(self._errors.std(), 1e-6), self._spread])

        def position(features: np.ndarray) -> np.ndarray:
            """A little noise picks at random among the cases that tie."""
            return features @ axes + 1e-6 * rng.random((len(features), 2))

        ranks = np.arange(1, 1 + min(DONORS, len(design)))
        _, nearest = KDTree(position(design)).query(position(of_gaps), ranks)
        choices = (np.log(weights[nearest]) + rng.gumbel(size=nearest.shape)).argmax(axis=1)
        donors = nearest[np.arange(len(nearest)), choices]
        residuals = self._standardised - design @ coefficients
        drawn = of_gaps @ coefficients + residuals[donors]
        return self._seen[np.searchsorted(self._midpoints, drawn)]
