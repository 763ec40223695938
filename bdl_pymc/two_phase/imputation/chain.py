"""Chained equations: each column's gaps are drawn in turn, given all the other columns.

An imputation model must hold whatever the analysis will look for, or it shrinks that away. So the
question's *own* columns are never shrunk as predictors, and their products are predictors as well.

Which of a case's cells are empty is no predictor. One test often follows another's result, and to
take that as telling of the first test's own gaps would bias them. So any other column with gaps is
filled too, or else left out.

Shapes: N cases, and P features.

References
----------
Van Buuren and Groothuis-Oudshoorn (2011), "mice: multivariate imputation by chained equations in
R", Journal of Statistical Software 45.
Meng (1994), "Multiple-imputation inferences with uncongenial sources of input", Statistical
Science 9.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from bdl_pymc.data.covariates import is_factor
from bdl_pymc.data.features import MAIN_EFFECTS, choose_encoding
from bdl_pymc.data.interactions import Effects, interactions
from bdl_pymc.errors import TooLargeError
from bdl_pymc.two_phase.imputation.conditionals import LevelGivenOthers, NumberGivenOthers

MAX_LEVELS = 100  # of a factor that is imputed, since each has its own regression
_MOST_PRODUCTS = 100
_MOST_FITTED = 20_000  # cases, which are plenty for one regression
_WARM_UP, _SWEEPS = 4, 2  # before the first table, and for each; one column alone needs neither

type Filled = dict[str, pd.Series]


class Chain:
    """It fills the `gaps` (N,) of some columns. Any other empty cell is one that does not apply."""

    def __init__(
        self,
        table: pd.DataFrame,
        gaps: Mapping[str, np.ndarray],
        own: Sequence[str],
        clusters: np.ndarray | None,
        rng: np.random.Generator,
    ) -> None:
        self._columns = {str(name): cells for name, cells in table.items() if cells.notna().any()}
        self._gaps, self._rng = gaps, rng
        self._own = [name for name in own if name in self._columns]
        self._clusters = np.arange(len(table)) if clusters is None else clusters
        self._encodings = {name: choose_encoding(cells) for name, cells in self._columns.items()}
        self._features = {name: self._encodings[name].of(table[name]) for name in self._columns}
        self._fitted: dict[str, np.ndarray] = {}
        for name, is_gap in gaps.items():
            if is_factor(table[name]) and table[name].nunique() > MAX_LEVELS:
                raise TooLargeError(
                    f"{name} has gaps and {table[name].nunique():,} levels, and the limit for "
                    f"imputing them is {MAX_LEVELS}. Fill its gaps, or merge levels."
                )
            seen = np.flatnonzero(table[name].notna())
            self._fitted[name] = np.sort(rng.permutation(seen)[:_MOST_FITTED])
            self._fill(name, self._values(name)[rng.choice(seen, is_gap.sum())])

        self._conditionals: dict[str, LevelGivenOthers | NumberGivenOthers] = {}
        for _ in range(_WARM_UP if len(gaps) > 1 else 0):
            self._sweep()
            self._conditionals.clear()  # they were tuned to gaps that had not settled

    def next_table(self) -> Filled:
        """The columns that had gaps, with those filled anew."""
        for _ in range(_SWEEPS if len(self._gaps) > 1 else 1):
            self._sweep()
        return {name: self._columns[name] for name in self._gaps}

    def _sweep(self) -> None:
        for name, is_gap in self._gaps.items():
            fitted = self._fitted[name]
            design, is_free = self._design(name, fitted)
            if name not in self._conditionals:
                values = self._values(name)[fitted]
                has_levels = is_factor(self._columns[name]) or len(np.unique(values)) <= 2
                kind = LevelGivenOthers if has_levels else NumberGivenOthers
                self._conditionals[name] = kind(design, values, is_free)
            by_cluster = self._rng.standard_exponential(self._clusters.max() + 1)
            weights = by_cluster[self._clusters[fitted]]
            of_gaps, _ = self._design(name, np.flatnonzero(is_gap))
            self._fill(name, self._conditionals[name].draw(design, of_gaps, weights, self._rng))

    def _design(self, target: str, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The features (rows, P) that predict a column, and a mask (P,) of those never shrunk."""
        blocks, is_free, effects = [np.ones((len(rows), 1))], [True], {}
        for name, features in self._features.items():
            if name != target:
                encoding = self._encodings[name]
                blocks.append(features[rows])
                is_main = [each.group == MAIN_EFFECTS for each in encoding.described]
                is_free += is_main if name in self._own else [False] * len(is_main)
                effects[name] = Effects.of(encoding, blocks[-1])
        own = [effects[name] for name in self._own if name != target]
        design = np.hstack([*blocks, interactions(own, len(rows), _MOST_PRODUCTS)])
        return design, np.append(is_free, np.zeros(design.shape[1] - len(is_free), dtype=bool))

    def _values(self, name: str) -> np.ndarray:
        """A column's numbers, or the positions of its levels."""
        cells = self._columns[name]
        return (cells.cat.codes if is_factor(cells) else cells).to_numpy(copy=True)

    def _fill(self, name: str, drawn: np.ndarray) -> None:
        cells, values, is_gap = self._columns[name], self._values(name), self._gaps[name]
        values[is_gap] = drawn
        held = pd.Categorical.from_codes(values, dtype=cells.dtype) if is_factor(cells) else values
        self._columns[name] = pd.Series(held, cells.index, name=name)
        encoding = self._encodings[name]
        self._features[name][is_gap] = encoding.of(self._columns[name][is_gap])
        if self._columns[name].notna().all():  # its mark for a gap now tells nothing
            self._features[name][:, -1] = 0
