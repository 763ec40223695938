"""A table that is a regression on the variable's parents and on covariates.

    P(state | parents u, features x) = softmax(row_design[u] @ a + x @ B' @ contrasts)

    a[intercept] ~ Normal(0, 3^2),   a[parent] ~ Normal(0, 1.5^2)
    B[g] ~ StudentT(3, 0, t_g),   t_g ~ HalfNormal,   for each group g of features

The scale t learns how far a group's coefficients should be shrunk, and the heavy tails spare the
few that are plainly large. Ordered states share one slope for each feature, which is the
adjacent-category model. A trace calls a and B `standardised_effects` and
`standardised_coefficients`, and `log_odds_ratios` puts them in the units of the user's columns.

Shapes: R rows and K states; `row_design` is (R K, A), B is (M, P), and `contrasts` is (M, K).

References
----------
Agresti (2013). Categorical Data Analysis, third edition, chapter 8.
"""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.linalg import block_diag

from bdl_pymc.data.features import (
    CURVES,
    GROUPS,
    MAIN_EFFECTS,
    MANY_LEVELS,
    Comparisons,
    Encodings,
    Features,
)
from bdl_pymc.data.scales import Ordered
from bdl_pymc.errors import BDLError, TooLargeError
from bdl_pymc.network.family import Family
from bdl_pymc.network.tables.contrasts import (
    MAX_COEFFICIENTS,
    compared,
    level_contrasts,
    outcome_comparisons,
    parent_comparisons,
    rotation,
)
from bdl_pymc.network.tables.kind import (
    STANDARDISED_COEFFICIENTS,
    STANDARDISED_EFFECTS,
    Hyperparameter,
    Hyperprior,
    Placed,
    TableBuilder,
    TableKind,
)
from bdl_pymc.validation import as_tuple, refuse_repeats

INTERCEPT_SD, PARENT_SD = 3.0, 1.5
BELL_SD, RIPPLE_SD = 10.0, 0.3  # for the intercepts of ordered states
SCALE_SD = {MAIN_EFFECTS: 0.5, CURVES: 0.2, MANY_LEVELS: 0.7}
DEGREES_OF_FREEDOM = 3.0
_LOWEST_LOGIT = -230.0  # below a row's largest, which keeps every state possible


class Regression(TableKind):
    """A prior under which a variable depends on its parents and on other columns of the table.

    Those covariates are not variables of the net, so there may be hundreds of them. They may be
    numbers or factors, and may have gaps. Their effects are shrunk by an amount that is learned.
    A trace's `coefficients[X]` holds them as log odds ratios, in the units of the columns.

    Parameters
    ----------
    columns
        The names of the covariates.

    Examples
    --------
    >>> import bdl_pymc as bdl
    >>> prior = {"marker": bdl.Regression(["age", "site"])}
    >>> bdl.BeliefNet({"marker": ["neg", "pos"]}, prior=prior).covariates
    ('age', 'site')
    """

    key = "regression"
    description = "a regression"
    varies_by_case = True
    _family: Family
    _features = Features(pd.DataFrame())

    def __init__(self, columns: Iterable[str]) -> None:
        names = (columns,) if isinstance(columns, str) else as_tuple(columns, "The covariates")
        if not all(isinstance(name, str) and name.strip() for name in names):
            raise BDLError(f"Regression takes the names of columns, not {columns!r:.80}.")
        refuse_repeats(names, "Regression lists the column")
        self.covariates = names

    def checked(self, family: Family, source: object) -> Self:
        if family.shape[-1] < 2:
            raise BDLError(f"{family.variable} needs two or more states to be a regression.")
        regression = type(self)(self.covariates)
        regression._family = family
        return regression

    def for_cases(self, covariates: pd.DataFrame, encodings: Encodings) -> Self:
        regression = type(self)(self.covariates)
        regression._family = self._family
        regression._features = Features(covariates[list(self.covariates)], chosen=encodings)
        if (size := len(regression.fixed_deviations) + len(regression.groups)) > MAX_COEFFICIENTS:
            widest = pd.Series(
                [feature.column for feature in regression._features.described]
            ).mode()
            raise TooLargeError(
                f"The regression of {self._family.variable} would have {size:,} coefficients, and "
                f"the limit is {MAX_COEFFICIENTS:,}. Leave out some columns, such as "
                f"{widest[0] if len(widest) else 'a parent'}, or merge some levels."
            )
        return regression

    @property
    def counts(self) -> np.ndarray:
        return np.ones(self._family.shape)

    def features(self, covariates: pd.DataFrame) -> np.ndarray:
        return self._features.of(covariates)

    def case_rows(self, values: np.ndarray, features: np.ndarray | None = None) -> np.ndarray:
        fixed, states = len(self.fixed_deviations), self._family.shape[-1]
        logits = (values[:, :fixed] @ self.row_design.T).reshape(len(values), 1, -1, states)
        if features is not None:
            slopes = values[:, fixed : fixed + len(self.groups)]
            slopes = slopes.reshape(len(values) * len(self.contrasts), features.shape[1])
            scores = (slopes @ features.T).reshape(len(values), len(self.contrasts), len(features))
            logits = logits + np.einsum("smu,mk->suk", scores, self.contrasts)[:, :, None]
        by_state = np.moveaxis(logits, -1, 0).copy()  # NumPy reduces a short last axis slowly
        weights = np.exp(np.maximum(by_state - by_state.max(axis=0), _LOWEST_LOGIT))
        return np.moveaxis(weights / weights.sum(axis=0), 0, -1)

    def log_hyperprior(self, values: np.ndarray) -> np.ndarray:
        from scipy import stats

        ends = np.cumsum([len(self.fixed_deviations), len(self.groups)])
        effects, slopes, scales = np.split(values, ends, axis=-1)
        densities = [
            stats.norm.logpdf(effects, scale=self.fixed_deviations),
            stats.t.logpdf(slopes, DEGREES_OF_FREEDOM, scale=scales[..., self.groups]),
            stats.halfnorm.logpdf(scales, scale=self.scale_deviations),
        ]
        return np.concatenate(densities, axis=-1)

    def in_model(self, model: TableBuilder) -> Any:
        fixed, shape = self.fixed_deviations, self._family.shape
        effects = model.hyperparameter(STANDARDISED_EFFECTS, "normal", fixed)
        logits = (self.row_design @ effects).reshape((1, -1, shape[-1]))
        typical = by_case = model.math.special.softmax(logits, axis=-1)
        if len(self.groups):
            scales = model.hyperparameter("scale", "half_normal", self.scale_deviations)
            slopes = model.hyperparameter(
                STANDARDISED_COEFFICIENTS, "student_t", DEGREES_OF_FREEDOM, scales[self.groups]
            )
            scores = model.features @ slopes.reshape((len(self.contrasts), -1)).T
            by_case = model.math.special.softmax(
                logits + (scores @ self.contrasts)[:, None], axis=-1
            )
        return model.computed(typical.reshape(shape), by_case)

    @cached_property
    def hyperparameters(self) -> tuple[Hyperparameter, ...]:
        *parents, states = self._family.states
        variable, causes = self._family.variable, []
        for parent, levels in zip(self._family.members, parents, strict=False):
            causes += [f"{parent}={state}" for state in levels[1:]]
        outcomes = [f"{variable}={state}" for state in states[1:]]
        moved = outcomes if len(self.contrasts) == len(outcomes) else [variable]
        effects = [f"intercept of {outcome}" for outcome in outcomes]
        if self._is_ordered:
            effects = [f"intercept of degree {degree}" for degree in range(1, len(states))]
        effects += map(" on ".join, itertools.product(causes, moved))
        slopes = [
            f"{feature.label} on {outcome}"
            for outcome in moved
            for feature in self._features.described
        ]
        parts = [
            (STANDARDISED_EFFECTS, effects),
            (STANDARDISED_COEFFICIENTS, slopes),
            ("scale", self._group_names),
        ]
        return tuple(Hyperparameter(name, tuple(labels)) for name, labels in parts if labels)

    def log_odds_ratios(self, standardised: np.ndarray) -> tuple[list[str], np.ndarray]:
        variable, (*parent_states, states) = self._family.variable, self._family.states
        samples, columns = standardised.shape[:-1], len(self.contrasts)
        ends = [len(states) - 1, len(self.fixed_deviations)]
        _, effects, slopes = np.split(standardised, ends, axis=-1)
        of_parents = effects.reshape(*samples, effects.shape[-1] // columns, columns)
        of_features = slopes.reshape(*samples, columns, len(self._features)).swapaxes(-1, -2)

        causes = [
            parent_comparisons(parent, levels, level_contrasts(len(levels)))
            for parent, levels in zip(self._family.members, parent_states, strict=False)
        ]
        causes.append(self._features.comparisons())
        outcomes = outcome_comparisons(variable, states, self.contrasts.T)
        if self._is_ordered:  # all pairs of neighbouring states have the same ratio
            label = f"each state of {variable} vs the one before"
            outcomes = Comparisons([label], outcomes.weights[:1])
        coefficients = np.concatenate([of_parents, of_features], axis=-2)
        return compared(coefficients, Comparisons.joined(causes), outcomes)

    @classmethod
    def hyperprior(cls, tables: Sequence[Placed], warm_up: int) -> Hyperprior:
        from bdl_pymc.network.tables.regression_step import RegressionSteps  # loads numba

        return RegressionSteps(tables, DEGREES_OF_FREEDOM, warm_up)

    @cached_property
    def row_design(self) -> np.ndarray:
        """The matrix (R K, A) that turns intercepts and parents' effects into the rows' logits."""
        parents = self._family.shape[:-1]
        rows = np.indices(parents).reshape(len(parents), int(np.prod(parents)))
        columns = [
            level_contrasts(count)[state] for count, state in zip(parents, rows, strict=True)
        ]
        intercepts = np.tile(self._intercepts, (rows.shape[1], 1))
        return np.hstack(
            [intercepts, *(np.kron(of_parent, self.contrasts.T) for of_parent in columns)]
        )

    @property
    def _is_ordered(self) -> bool:
        return isinstance(self._family.states[-1], Ordered) and self._family.shape[-1] > 2

    @cached_property
    def _intercepts(self) -> np.ndarray:
        """The intercepts' columns (K, K - 1). Ordered states get a line, a parabola and waves."""
        count = self._family.shape[-1]
        if not self._is_ordered:
            return level_contrasts(count)
        ranks = np.linspace(-1, 1, count)
        smooth = np.vander(ranks, 3, increasing=True)
        waves = np.cos(np.pi * np.outer(np.arange(count) + 0.5, np.arange(3, count)) / count)
        basis, triangle = np.linalg.qr(np.hstack([smooth, waves]))
        return (basis * np.sign(triangle.diagonal()))[:, 1:] * np.sqrt(count)

    @cached_property
    def contrasts(self) -> np.ndarray:
        """The matrix (M, K) that turns M effects into the logits of the variable's states."""
        contrasts = self._intercepts.T
        if self._is_ordered:  # an effect only tilts the states, along the straight line
            contrasts = contrasts[:1]
        return np.ascontiguousarray(contrasts)

    @cached_property
    def fixed_deviations(self) -> np.ndarray:
        """The prior standard deviations (A,) of the intercepts and the parents' effects."""
        intercepts = np.full(self._family.shape[-1] - 1, INTERCEPT_SD)
        if self._is_ordered:  # a good predictor leaves a narrow bell, whose logarithm is a parabola
            intercepts[1], intercepts[2:] = BELL_SD, RIPPLE_SD
        return np.append(intercepts, np.full(self.row_design.shape[1] - len(intercepts), PARENT_SD))

    @cached_property
    def groups(self) -> np.ndarray:
        """The number of the scale t that each coefficient (M P,) has."""
        by_feature = [
            self._group_names.index(feature.group) for feature in self._features.described
        ]
        return np.tile(np.array(by_feature, dtype=np.int64), len(self.contrasts))

    @property
    def scale_deviations(self) -> np.ndarray:
        return np.array([SCALE_SD[group] for group in self._group_names], dtype=float)

    @cached_property
    def _group_names(self) -> tuple[str, ...]:
        present = {feature.group for feature in self._features.described}
        return tuple(group for group in GROUPS if group in present)

    def relabelling(self, orders: Mapping[int, np.ndarray]) -> np.ndarray | None:
        *parents, last = range(len(self._family.shape))
        of_parents = [
            rotation(level_contrasts(self._family.shape[axis]), orders.get(axis))
            for axis in parents
        ]
        of_intercepts = rotation(self._intercepts, orders.get(last))
        of_slopes = rotation(self.contrasts.T, orders.get(last))
        # Heavy tails stay the same under a change of sign, but not under a rotation.
        is_rotated = not np.allclose(np.abs(of_intercepts), np.eye(len(of_intercepts)))
        if is_rotated and (len(self.groups) or self._is_ordered):
            return None
        return block_diag(
            of_intercepts,
            *(np.kron(parent, of_slopes) for parent in of_parents),
            np.kron(of_slopes, np.eye(len(self._features))),
            np.eye(len(self._group_names)),
        )

    def to_plain(self) -> dict[str, Any]:
        return {self.key: list(self.covariates)}

    def __repr__(self) -> str:
        return f"Regression({list(self.covariates)})"
