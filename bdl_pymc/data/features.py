"""The encoding of covariates as the columns of a design matrix.

- A number enters as the normal score of its rank, which no outlier can upset, with a few more
  columns that let the line bend.
- A factor has a column for each level. Many numbers that may be codes have a curve as well.
- A gap counts as the mean, and has an indicator of its own.

Every feature has mean zero, so a case with all features at zero is a typical one.

An encoding is chosen once, by `choose_encoding`, and a trace stores it beside the coefficients. So
the rules for choosing may change, but what the classes here do with a stored encoding may not.
Traces of format 3 store none, and rely on the present rules: keep those for them.
"""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from bdl_pymc.data.covariates import (
    FEW_LEVELS,
    as_numbers,
    is_factor,
    levels_of,
    names_a_group,
    positions_in,
)
from bdl_pymc.data.labels import label
from bdl_pymc.errors import BDLError

# The features of one group share a scale, which says how far they are shrunk.
GROUPS = MAIN_EFFECTS, CURVES, MANY_LEVELS = "main effects", "curves and rare gaps", "many levels"

_KNOTS = (-0.7, 0.7)  # where a number's line may bend, as normal scores
_EXTREMES = (-2.6, 2.6)  # the normal scores beyond which the number itself is pulled in
_IDLE = 1e-8  # a bend that adds less than this to the earlier ones is left out
# No regression can hold more levels than the first number. Then only the commonest are told apart.
_MOST_LEVELS, _COMMONEST = 1_500, 200
_COMMON_GAPS = 0.1  # so many gaps are seldom accidents, and may well tell something


class Feature(NamedTuple):
    column: str
    label: str
    group: str


class Comparisons(NamedTuple):
    """Some differences that a user can read, each as a weighted sum of P coefficients."""

    labels: list[str]
    weights: np.ndarray  # (labels, P)

    @classmethod
    def joined(cls, parts: Iterable["Comparisons"]) -> Self:
        """Join the comparisons of several sets of coefficients, which lie end to end."""
        from scipy.linalg import block_diag

        parts = list(parts)
        labels = [text for part in parts for text in part.labels]
        return cls(labels, block_diag(np.empty((0, 0)), *(part.weights for part in parts)))


@dataclass(frozen=True, eq=False)
class LevelFeatures:
    """Centred indicators for a factor, or for a number that has at most two values."""

    levels: pd.Index
    shares: np.ndarray  # (levels,), among the study's filled cells
    shown: np.ndarray  # the positions of the levels that have an indicator
    scale: float
    curve: np.ndarray  # (levels, Q) further features, where the levels may be amounts

    def of(self, column: pd.Series) -> tuple[np.ndarray, np.ndarray]:
        """Give the features (cases, P), and a mask of the gaps."""
        return self._at(positions_in(self.levels, column)), column.isna().to_numpy()

    def _at(self, positions: np.ndarray) -> np.ndarray:
        centred = (positions[:, None] == self.shown) - self.shares[self.shown]
        features = centred * self.scale
        if self.curve.size:
            features = np.hstack([features, self.curve[positions]])
        return np.where(positions[:, None] < 0, 0, features)

    def reference(self) -> tuple[str, np.ndarray]:
        """Name the first level that any case has, and give its features (P,)."""
        first = np.flatnonzero(self.shares)[:1]
        return label(self.levels[first[0]]), self._at(first)[0]

    def comparisons(self, name: str) -> Comparisons:
        """Compare each level that some case has with the first."""
        others = np.flatnonzero(self.shares)[1:]
        if not len(others):
            return Comparisons([], np.empty((0, len(self.shown))))
        first, at_first = self.reference()
        labels = [f"{name}={label(level)} vs {first}" for level in self.levels[others]]
        return Comparisons(labels, self._at(others) - at_first)

    def to_plain(self) -> dict[str, Any]:
        plain = {
            "levels": self.levels.tolist(),
            "shares": self.shares.tolist(),
            "shown": self.shown.tolist(),
            "scale": self.scale,
        }
        if self.curve.size:
            plain["curve"] = self.curve.tolist()
        return plain

    @classmethod
    def from_plain(cls, plain: Mapping[str, Any]) -> Self:
        shares, shown = np.array(plain["shares"], dtype=float), np.array(plain["shown"], dtype=int)
        curve = np.array(plain.get("curve", [[]] * len(shares)), dtype=float)
        if len(curve) != len(shares):
            raise ValueError("the curve does not match the levels")
        return cls(pd.Index(plain["levels"]), shares, shown, float(plain["scale"]), curve)


class CurveFeatures:
    """Orthonormal features of a number: the normal score of its rank, and then some bends.

    Each bend is one of these lists:

    - ["value", i] is the indicator of the value at position i, counted from the lowest;
    - ["number", low, high] is the number itself, clipped to those limits;
    - ["knot", z] is the distance of the normal score from z.

    The ranks are those in the study's column, which a trace holds anyway. It therefore stores only
    the bends, with a digest by which any other column is refused.
    """

    def __init__(self, values: np.ndarray, counts: np.ndarray, bends: Sequence[Any]) -> None:
        """Bends that add nothing to the earlier ones, as happens with ties, are left out."""
        self.values, self.counts, self.shares = values, counts, counts / counts.sum()
        scores, root = _normal_scores(self.shares), np.sqrt(self.shares)
        # Made orthonormal in turn, the bends take nothing from the line.
        basis = np.empty((len(values), 0))
        for column in (np.ones_like(scores), scores):
            basis = _extended(basis, root * column)
        self.bends = []
        for bend in bends:
            wider = _extended(basis, root * self._bend(bend, scores))
            if wider.shape[1] > basis.shape[1]:
                self.bends.append(bend)
            basis = wider
        self.features = basis[:, 1:] / root[:, None]  # (values, P)

    def _bend(self, bend: Sequence[Any], scores: np.ndarray) -> np.ndarray:
        match bend:
            case ["value", position]:
                return (np.arange(len(scores)) == position).astype(float)
            case ["number", low, high]:
                clipped = self.values.clip(low, high)
                return (clipped - clipped[0]) / (np.ptp(clipped) or 1)
            case ["knot", score]:
                return np.abs(scores - score)
        raise ValueError(f"there is no bend {bend!r}")

    def of(self, column: pd.Series) -> tuple[np.ndarray, np.ndarray]:
        """Give the features (cases, P), and a mask of the gaps."""
        numbers = as_numbers(column)
        is_gap = np.isnan(numbers)
        features = np.column_stack(
            [np.interp(numbers, self.values, feature) for feature in self.features.T]
        )
        features[is_gap] = 0
        return features, is_gap

    def reference(self) -> tuple[str, np.ndarray]:
        """A gap is compared with the average of the filled cells, where every feature is zero."""
        return "the average filled cell", np.zeros(self.features.shape[1])

    def comparisons(self, name: str) -> Comparisons:
        """Give the average slope: the mean rise between two cases, over their mean distance.

        Over all pairs, a case is added once for each case below it, and is taken away once for
        each case above it. So both means are sums in which a case is weighted by its centred rank.
        """
        centred_ranks = np.cumsum(self.shares) - self.shares / 2 - 0.5
        weights = self.shares * centred_ranks
        slopes = weights @ self.features / (weights @ (self.values - self.values[0]))
        return Comparisons([f"{name} (average slope per unit)"], slopes[None])

    def to_plain(self) -> dict[str, Any]:
        return {"bends": self.bends, "digest": _digest(self.values, self.counts)}

    @classmethod
    def from_plain(cls, plain: Mapping[str, Any], column: pd.Series) -> Self:
        levels, counts = _tally(column)
        if is_factor(column) or _digest(levels.to_numpy(), counts) != plain["digest"]:
            raise BDLError(f"its values of {column.name} are not those that it was fitted to")
        return cls(levels.to_numpy(), counts, plain["bends"])


@dataclass(frozen=True, eq=False)
class Encoding:
    """The features of one column: those of its filled cells, and then any indicator of a gap."""

    name: str
    filled: LevelFeatures | CurveFeatures
    gap_share: float | None  # None if there is no indicator
    described: list[Feature]

    def of(self, column: pd.Series) -> np.ndarray:
        features, is_gap = self.filled.of(column)
        if self.gap_share is None:
            return features
        return np.column_stack([features, 2 * (is_gap - self.gap_share)])

    def comparisons(self) -> Comparisons:
        """Say what the coefficients of these features mean in the column's own units."""
        labels, weights = self.filled.comparisons(self.name)
        if self.gap_share is None:
            return Comparisons(labels, weights)
        reference, at_reference = self.filled.reference()
        of_filled = np.column_stack([weights, np.zeros(len(weights))])
        of_gap = np.append(-at_reference, 2)
        labels = [*labels, f"{self.name} empty vs {reference}"]
        return Comparisons(labels, np.vstack([of_filled, of_gap]))

    def to_plain(self) -> dict[str, Any]:
        return {
            "curve" if isinstance(self.filled, CurveFeatures) else "levels": self.filled.to_plain(),
            "gap_share": self.gap_share,
            "features": [[feature.label, feature.group] for feature in self.described],
        }

    @classmethod
    def from_plain(cls, plain: Mapping[str, Any], column: pd.Series) -> Self:
        """Restore an encoding, given the study's column for which it was chosen."""
        name = str(column.name)
        filled: LevelFeatures | CurveFeatures
        if "curve" in plain:
            filled = CurveFeatures.from_plain(plain["curve"], column)
        else:
            filled = LevelFeatures.from_plain(plain["levels"])
        described = [Feature(name, text, group) for text, group in plain["features"]]
        if not all(feature.group in GROUPS for feature in described):
            raise ValueError("a feature has an unknown group")
        gap_share = None if plain["gap_share"] is None else float(plain["gap_share"])
        encoding = cls(name, filled, gap_share, described)
        if encoding.of(column.iloc[:1]).shape[1] != len(described):
            raise ValueError("the features do not match their labels")
        return encoding


type Encodings = Mapping[str, Encoding]  # by the name of the column


class Features:
    """The encodings of one study's covariates, which then serve for any cases.

    A column's encoding is chosen from its cells, unless it is among those already `chosen`.
    """

    def __init__(
        self,
        covariates: pd.DataFrame,
        knots: tuple[float, ...] = _KNOTS,
        chosen: Encodings | None = None,
    ) -> None:
        chosen = chosen or {}
        self._encodings = [
            chosen.get(str(name)) or choose_encoding(column, knots)
            for name, column in covariates.items()
        ]
        self.described = [feature for encoding in self._encodings for feature in encoding.described]

    def __len__(self) -> int:
        return len(self.described)

    def of(self, covariates: pd.DataFrame) -> np.ndarray:
        """Give the design matrix (cases, features)."""
        design, start = np.empty((len(covariates), len(self))), 0
        for encoding in self._encodings:
            end = start + len(encoding.described)
            design[:, start:end] = encoding.of(covariates[encoding.name])
            start = end
        return design

    def comparisons(self) -> Comparisons:
        """Say what the features' coefficients mean in the covariates' own units."""
        return Comparisons.joined(encoding.comparisons() for encoding in self._encodings)


def choose_encoding(column: pd.Series, knots: tuple[float, ...] = _KNOTS) -> Encoding:
    """Choose the features that one of a study's covariates calls for."""
    name = str(column.name)
    levels, counts = _tally(column)
    filled: LevelFeatures | CurveFeatures
    if is_factor(column) or len(levels) <= 2:
        filled = _choose_levels(levels, counts, _curve_through_levels(column, counts, knots))
        group = MAIN_EFFECTS if np.count_nonzero(counts) <= FEW_LEVELS else MANY_LEVELS
        shown = levels[filled.shown]
        described = [Feature(name, f"{name}={label(level)}", group) for level in shown]
        described += _curve_described(name, filled.curve.shape[1])
    else:
        filled = _choose_curve(levels.to_numpy(), counts, knots)
        described = _curve_described(name, 1 + len(filled.bends))

    if not 0 < counts.sum() < len(column):
        return Encoding(name, filled, None, described)
    gap_share = float(1 - counts.sum() / len(column))
    group = MAIN_EFFECTS if gap_share >= _COMMON_GAPS else CURVES
    return Encoding(name, filled, gap_share, [*described, Feature(name, f"{name} empty", group)])


def _curve_described(name: str, width: int) -> list[Feature]:
    bends = [Feature(name, f"{name} bend {number}", CURVES) for number in range(1, width)]
    return [Feature(name, name, MAIN_EFFECTS), *bends] if width else []


def _curve_through_levels(
    column: pd.Series, counts: np.ndarray, knots: tuple[float, ...]
) -> np.ndarray:
    """Give features (levels, Q) to many numbers that only their heading has made levels."""
    if is_factor(column) and column.cat.ordered and names_a_group(str(column.name)):
        numbers = pd.Series(as_numbers(column))
        values, value_counts = _tally(numbers)
        if len(values) > FEW_LEVELS:
            curve = _choose_curve(values.to_numpy(), value_counts, knots)
            return curve.of(pd.Series(pd.Categorical(levels_of(column))))[0]
    return np.empty((len(counts), 0))


def _choose_levels(levels: pd.Index, counts: np.ndarray, curve: np.ndarray) -> LevelFeatures:
    seen = np.flatnonzero(counts)
    shown = seen if len(seen) > 2 else seen[1:]
    if len(seen) > _MOST_LEVELS and counts.max() > 1:
        commonest = np.argsort(-counts, kind="stable")[:_COMMONEST]
        shown = np.sort(commonest[counts[commonest] > 1])
    # So scaled, any two levels differ as much as a number's -1 and +1 do.
    scale = 2 if len(shown) == 1 else 2**0.5
    return LevelFeatures(levels, counts / max(int(counts.sum()), 1), shown, scale, curve)


def _choose_curve(
    values: np.ndarray, counts: np.ndarray, knots: tuple[float, ...]
) -> CurveFeatures:
    if len(values) <= FEW_LEVELS:  # these may be codes, so each value can leave the line
        inner_positions = range(1, len(values) - 1)
        return CurveFeatures(values, counts, [["value", position] for position in inner_positions])
    low, high = np.interp(_EXTREMES, _normal_scores(counts / counts.sum()), values).tolist()
    return CurveFeatures(
        values, counts, [["number", low, high], *(["knot", knot] for knot in knots)]
    )


def _tally(column: pd.Series) -> tuple[pd.Index, np.ndarray]:
    """Give a column's levels or different values, and the number of cells that have each."""
    levels = levels_of(column)
    positions = positions_in(levels, column)
    return levels, np.bincount(positions[positions >= 0], minlength=len(levels))


def _normal_scores(shares: np.ndarray) -> np.ndarray:
    from scipy.special import ndtri

    return ndtri(np.cumsum(shares) - shares / 2)


def _extended(basis: np.ndarray, column: np.ndarray) -> np.ndarray:
    """Take one step of Gram-Schmidt. The basis stays as it is if it already spans the column."""
    rest = column - basis @ (basis.T @ column)
    length = np.linalg.norm(rest)
    return np.column_stack([basis, rest / length]) if length > _IDLE else basis


def _digest(values: np.ndarray, counts: np.ndarray) -> str:
    unsigned_zeros = values + 0.0
    content = unsigned_zeros.astype("<f8").tobytes() + counts.astype("<i8").tobytes()
    return hashlib.sha256(content).hexdigest()[:16]
