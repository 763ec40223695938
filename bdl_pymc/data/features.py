"""The encoding of covariates as the columns of a design matrix.

- A number enters as the normal score of its rank, which no outlier can upset, with a few more
  columns that let the line bend.
- A factor has a column for each level.
- A gap counts as the mean, and has an indicator of its own.

Every feature has mean zero, so a case with all features at zero is a typical one.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

from bdl_pymc.data.covariates import FEW_LEVELS, as_numbers, is_factor, levels_of, positions_in
from bdl_pymc.data.labels import label

# The features of one group share a scale, which says how far they are shrunk.
GROUPS = MAIN_EFFECTS, CURVES, MANY_LEVELS = "main effects", "curves and rare gaps", "many levels"

_KNOTS = (-0.7, 0.7)  # where a number's line may bend, as normal scores
_EXTREMES = (-2.6, 2.6)
_IDLE = 1e-8
_COMMON_GAPS = 0.1  # so many gaps are seldom accidents, and may well tell something


class Feature(NamedTuple):
    column: str
    label: str
    group: str


class Features:
    """The encoding that one study's covariates call for, which then serves for any cases.

    A trace stores coefficients and cases, and the encoding is found again from the cases. So any
    change to it needs a new trace format.
    """

    def __init__(self, covariates: pd.DataFrame, knots: tuple[float, ...] = _KNOTS) -> None:
        self._encodings = [_Encoding(column, knots) for _, column in covariates.items()]
        self.described = [feature for own in self._encodings for feature in own.described]

    def __len__(self) -> int:
        return len(self.described)

    def of(self, covariates: pd.DataFrame) -> np.ndarray:
        """The design matrix (cases, features)."""
        design, start = np.empty((len(covariates), len(self))), 0
        for own in self._encodings:
            design[:, start : start + len(own.described)] = own.of(covariates[own.name])
            start += len(own.described)
        return design


class _Encoding:
    """The features of one column."""

    def __init__(self, column: pd.Series, knots: tuple[float, ...]) -> None:
        self.name, self.levels = str(column.name), levels_of(column)
        positions = positions_in(self.levels, column)
        counts = np.bincount(positions[positions >= 0], minlength=len(self.levels))
        self.shares = counts / max(int(counts.sum()), 1)
        self.gap_share = 1 - counts.sum() / len(column) if len(column) else 0.0
        self.scores: np.ndarray | None = None  # (levels, features), for a number
        self.described: list[Feature] = []
        if is_factor(column) or len(self.levels) <= 2:
            self._encode_levels()
        else:
            self._encode_number(knots)
        if 0 < self.gap_share < 1:
            self._describe(" empty", MAIN_EFFECTS if self.gap_share >= _COMMON_GAPS else CURVES)

    def of(self, column: pd.Series) -> np.ndarray:
        is_gap = column.isna().to_numpy()
        if self.scores is None:
            positions = positions_in(self.levels, column)[:, None]
            centred = (positions == self.shown) - self.shares[self.shown]
            # So scaled, any two levels differ as much as a number's -1 and +1 do.
            features = np.where(positions < 0, 0, centred) * (2 if len(self.shown) == 1 else 2**0.5)
        else:
            numbers = as_numbers(column)
            is_gap = np.isnan(numbers)
            features = np.column_stack(
                [np.interp(numbers, self.levels, own) for own in self.scores.T]
            )
            features[is_gap] = 0
        if 0 < self.gap_share < 1:
            return np.column_stack([features, 2 * (is_gap - self.gap_share)])
        return features

    def _encode_levels(self) -> None:
        seen = np.flatnonzero(self.shares)
        self.shown = seen if len(seen) > 2 else seen[1:]
        for level in self.levels[self.shown]:
            group = MAIN_EFFECTS if len(seen) <= FEW_LEVELS else MANY_LEVELS
            self._describe(f"={label(level)}", group)

    def _encode_number(self, knots: tuple[float, ...]) -> None:
        from scipy.special import ndtri

        score = ndtri(np.cumsum(self.shares) - self.shares / 2)
        if len(score) <= FEW_LEVELS:  # these may be codes, so each value can leave the line
            bends = list(np.eye(len(score))[1:-1])
        else:
            raw = self.levels.to_numpy()
            # The number itself comes first, with its extremes pulled in.
            raw = raw.clip(*np.interp(_EXTREMES, score, raw))
            bends = [(raw - raw[0]) / (np.ptp(raw) or 1), *(np.abs(score - knot) for knot in knots)]
        # Made orthonormal in turn, the bends take nothing from the line. Ties make some idle.
        root, basis = np.sqrt(self.shares), np.empty((len(score), 0))
        for column in (np.ones_like(score), score, *bends):
            rest = root * column - basis @ (basis.T @ (root * column))
            if np.linalg.norm(rest) > _IDLE:
                basis = np.column_stack([basis, rest / np.linalg.norm(rest)])
        self.scores = basis[:, 1:] / root[:, None]
        self._describe("", MAIN_EFFECTS)
        for number in range(1, self.scores.shape[1]):
            self._describe(f" bend {number}", CURVES)

    def _describe(self, suffix: str, group: str) -> None:
        self.described.append(Feature(self.name, self.name + suffix, group))
