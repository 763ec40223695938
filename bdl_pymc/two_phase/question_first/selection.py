"""Whether a column tells who was tested, beyond what the columns in use tell.

The column parts the cases into groups: by level, or for a number by rank. With r = 1 for a tested
case and e = r less its propensity, the statistic is the sum of squares of e between groups. It is
compared with its spread over shuffles of e, so it holds for groups of any size.

Shapes: N cases.
"""

from collections.abc import Mapping
from functools import cached_property

import numpy as np
import pandas as pd

from bdl_pymc.data.covariates import is_factor, levels_of, positions_in
from bdl_pymc.data.features import Features
from bdl_pymc.two_phase.propensities import fitted_propensities, in_untested_clusters

_LEVEL = 1e-3  # of each test: about so often, a column that tells nothing stops a study
# The raw text is grouped in many ways for every column, so there a sign must be far clearer.
_CLEAR_LEVEL = 1e-6
_CLEAR_SHARE = 0.01  # of the variance of r, beyond what groups explain by chance
_RANK_GROUPS = (2, 5, 20)  # coarse groups see a trend best, and fine ones a threshold
_PROPENSITY_BANDS = 10
_SHUFFLES = 200
_MOST = 2 / 3  # small clusters that are merely tested less often can account for half


class Selection:
    """Who was tested for one variable, and the columns that are in use to predict that."""

    def __init__(self, is_tested: np.ndarray, in_use: Mapping[str, pd.Series]) -> None:
        self.is_tested, self._in_use = is_tested, in_use

    def is_told_by(self, column: pd.Series) -> bool:
        """Say whether a column, as `covariate` reads it, adds to what is known of the choice."""
        groupings = _groupings(column)
        # The first test is cheap, and clears most columns without a model.
        deviations = self.is_tested - self.is_tested.mean()
        if not any(_differs(groups, deviations) for groups in groupings):
            return False
        return any(_differs(groups, self._residuals) for groups in groupings)

    def among_tested(self, is_marked: np.ndarray) -> "Selection":
        """Give the same columns as predictors of something else (N,), in the tested cases."""
        rows = self.is_tested
        in_use = {name: cells[rows].reset_index(drop=True) for name, cells in self._in_use.items()}
        return Selection(is_marked[rows], in_use)

    def without(self, name: str) -> "Selection":
        """Give the same choice, with one column no longer in use."""
        if name not in self._in_use:
            return self
        others = {other: column for other, column in self._in_use.items() if other != name}
        return Selection(self.is_tested, others)

    def clear_contrast(
        self, groups: np.ndarray, known: np.ndarray, rows: np.ndarray
    ) -> tuple[int, int] | None:
        """Give the most and the least tested of some groups, if they clearly differ.

        They must differ within the `known` groups. Both have an entry for each of the `rows`.
        """
        least = _CLEAR_SHARE * len(rows) * self.is_tested[rows].var()
        # Again the first test needs no model.
        if not _clearly_differs(groups, _centred(self.is_tested[rows], known), least):
            return None
        residuals = _centred(self._residuals[rows], known)
        if not _clearly_differs(groups, residuals, least):
            return None
        scores = np.bincount(groups, residuals) / np.sqrt(np.maximum(np.bincount(groups), 1))
        return int(scores.argmax()), int(scores.argmin())

    @cached_property
    def _residuals(self) -> np.ndarray:
        known = pd.DataFrame(dict(self._in_use), pd.RangeIndex(len(self.is_tested)))
        propensities = fitted_propensities(Features(known).of(known), self.is_tested)
        residuals = pd.Series(self.is_tested - propensities)
        if known.empty:
            return residuals.to_numpy()
        # Shrinkage leaves some of the known columns' effect behind, which this takes out.
        bands = pd.cut(propensities, _PROPENSITY_BANDS, labels=False)
        return (residuals - residuals.groupby(bands).transform("mean")).to_numpy()

    def took_whole(self, clusters: np.ndarray) -> bool:
        """Say whether each of these clusters (N,) was tested in all of its rows, or in none."""
        tests = np.bincount(clusters, self.is_tested)
        return bool(((tests == 0) | (tests == np.bincount(clusters))).all())

    def passed_over(self, clusters: np.ndarray) -> bool:
        """Say whether most of the untested are so, beyond chance, with all of their cluster."""
        beyond_chance, could_be = in_untested_clusters(clusters, self.is_tested)
        return beyond_chance > _MOST * could_be


def _groupings(column: pd.Series) -> list[np.ndarray]:
    """Give each case's group (N,) in one or more ways. The gaps are a group."""
    positions = positions_in(levels_of(column), column) + 1
    if is_factor(column):
        # Values that occur once are pooled, since to have any remark at all may tell.
        return [pooled(positions, 2)]
    return [*(by_rank(column, count) for count in _RANK_GROUPS), positions]


def pooled(groups: np.ndarray, fewest: int) -> np.ndarray:
    """Make one group of all those (N,) that have under the `fewest` cases."""
    is_rare = np.bincount(groups)[groups] < fewest
    return np.where(is_rare, groups.max() + 1, groups)


def by_rank(numbers: pd.Series, count: int) -> np.ndarray:
    """Part numbers into so many groups (N,) of about equal size. The gaps are one more."""
    ranks = numbers.rank(pct=True).fillna(0).to_numpy()
    return np.ceil(ranks * count).astype(int)


def _centred(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    means = np.bincount(groups, values) / np.maximum(np.bincount(groups), 1)
    return values - means[groups]


def _clearly_differs(groups: np.ndarray, residuals: np.ndarray, least: float) -> bool:
    """Test too that the sum of squares between groups exceeds its share by at `least` so much."""
    sizes = np.bincount(groups)
    between = (np.bincount(groups, residuals) ** 2 / np.maximum(sizes, 1)).sum()
    # Each group has its own variance, which is small where hardly anyone is tested.
    by_chance = (np.bincount(groups, residuals**2) / np.maximum(sizes, 1)).sum()
    return bool(between - by_chance > least) and _differs(groups, residuals, _CLEAR_LEVEL)


def _differs(groups: np.ndarray, residuals: np.ndarray, level: float = _LEVEL) -> bool:
    """Test whether residuals (N,) differ among groups, by a gamma fitted to the shuffles."""
    from scipy.stats import gamma

    sizes = np.maximum(np.bincount(groups), 1)

    def statistic(values: np.ndarray) -> float:
        return float((np.bincount(groups, values) ** 2 / sizes).sum())

    rng = np.random.default_rng(0)
    shuffled = np.array([statistic(rng.permutation(residuals)) for _ in range(_SHUFFLES)])
    observed, mean, variance = statistic(residuals), shuffled.mean(), shuffled.var()
    if observed <= shuffled.max() or np.isclose(observed, mean):
        return False
    if np.isclose(variance, 0):
        return True
    return bool(gamma.sf(observed, mean**2 / variance, scale=variance / mean) < level)
