"""A pooled table: its rows scatter around a regression on the parents' states.

    row(u) ~ Dirichlet(s * softmax(design[u] @ B @ contrasts))
    B[intercept] ~ Normal(0, 2^2)
    B[g] ~ Normal(0, t_g^2),   t_g^2 ~ InverseGamma(1, 0.25),   for each group g of coefficients
    log s ~ Normal(2.5, 2^2)

An empty row follows the regression, and a full row follows its own cases. The concentration s
learns how far main effects can be trusted, so parents that act only together are still found. The
softmax runs over a row's possible states.

Shapes: R rows and K states; `design` is (R, P), B is (P, M), and `contrasts` is (M, K).

References
----------
Guimaraes and Lindrooth (2007), on Dirichlet-multinomial regression for grouped choices.
"""

import itertools
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.linalg import block_diag

from bdl_pymc.data.features import Comparisons
from bdl_pymc.errors import TooLargeError
from bdl_pymc.network.family import Family, frozen
from bdl_pymc.network.tables.contrasts import (
    MAX_COEFFICIENTS,
    ContrastBlock,
    compared,
    outcome_comparisons,
    parent_comparisons,
    rotation,
    terms_of,
)
from bdl_pymc.network.tables.kind import (
    STANDARDISED_COEFFICIENTS,
    Hyperparameter,
    Hyperprior,
    Placed,
    TableBuilder,
    TableKind,
)

_SMALLEST_MEAN = 1e-50  # PyMC refuses a count that has rounded to zero
INTERCEPT = -1  # in place of a group


class Hyperpriors(NamedTuple):
    intercept_sd: float = 2.0
    variance_shape: float = 1.0
    variance_scale: float = 0.25
    log_concentration_mean: float = 2.5
    log_concentration_sd: float = 2.0


HYPERPRIORS = Hyperpriors()


class Pooled(TableKind):
    """A prior under which a table's rows borrow from each other.

    Use it wherever a table has many rows and few cases in each, where a flat prior would outweigh
    the data. A variable with no parents gets a Dirichlet prior that is worth one case.

    Parameters
    ----------
    allowed
        Marks structural zeros with 0 or False: one row for all, or an array with axes
        (*parents, variable). `net.replace(prior=Pooled())` keeps the net's own.

    Examples
    --------
    >>> import bdl_pymc as bdl
    >>> net, _ = bdl.load_example("wilms")
    >>> net.replace(prior=bdl.Pooled()).prior_description
    'pooled'
    """

    key = "pooled"
    description = "pooled"
    _family: Family

    def __init__(self, allowed: Any = True) -> None:
        self.allowed = allowed

    def checked(self, family: Family, source: object) -> Self:
        allowed = family.array(self.allowed, "mask of allowed states") > 0
        family.refuse_rows(~allowed.any(axis=-1), "prior", "allows no state")
        pooled = type(self)(frozen(allowed))
        pooled._family, pooled.is_default = family, self.is_default
        if not can_be_pooled(family):
            *parents, state_count = family.shape
            raise TooLargeError(
                f"The table of {family.variable} is too large to pool: its {state_count:,} states "
                f"times its parents' {sum(parents):,} pass the limit of {MAX_COEFFICIENTS:,} "
                "coefficients. Merge some states, or give this table Dirichlet counts."
            )
        return pooled

    @property
    def counts(self) -> np.ndarray:
        return self.allowed / self.allowed.sum(axis=-1, keepdims=True)

    @cached_property
    def is_dirichlet(self) -> bool:
        has_one_row = self.allowed.size == self.allowed.shape[-1]
        return has_one_row or bool(self.allowed.sum(axis=-1).max() == 1)

    @cached_property
    def hyperparameters(self) -> tuple[Hyperparameter, ...]:
        if self.is_dirichlet:
            return ()
        parent_terms = [term for terms in self._terms[:-1] for term in terms]
        rows = ["intercept", *(label for term in parent_terms for label in term.labels)]
        columns = [label for term in self._terms[-1] for label in term.labels]
        groups = itertools.product(parent_terms, self._terms[-1])
        return (
            Hyperparameter(
                STANDARDISED_COEFFICIENTS, tuple(map(" on ".join, itertools.product(rows, columns)))
            ),
            Hyperparameter(
                "scale", tuple(f"{cause.name} on {outcome.name}" for cause, outcome in groups)
            ),
            Hyperparameter("concentration", None),
        )

    @property
    def design(self) -> np.ndarray:
        """The design matrix (R, P): an intercept, and each parent's columns at its state."""
        parent_shape = self._family.shape[:-1]
        states = np.indices(parent_shape).reshape(len(parent_shape), -1)
        columns = [np.ones((states.shape[1], 1))]
        for state_by_row, terms in zip(states, self._terms[:-1], strict=True):
            columns += [term.columns[state_by_row] for term in terms]
        return np.hstack(columns)

    @property
    def contrasts(self) -> np.ndarray:
        """The matrix (M, K) that turns M effects into the logits of the variable's states."""
        return np.hstack([term.columns for term in self._terms[-1]]).T

    @property
    def groups(self) -> np.ndarray:
        """The scale t of each coefficient (P, M). There is one scale for each pair of terms."""
        cause = _term_of_column([term for terms in self._terms[:-1] for term in terms])
        outcome = _term_of_column(self._terms[-1])
        effects = cause[:, None] * len(self._terms[-1]) + outcome
        return np.vstack([np.full(len(outcome), INTERCEPT), effects])

    @cached_property
    def _terms(self) -> list[list[ContrastBlock]]:
        return list(map(terms_of, self._family.members, self._family.states))

    def relabelling(self, orders: Mapping[int, np.ndarray]) -> np.ndarray | None:
        rotations = []  # of each axis's terms
        for axis, terms in enumerate(self._terms):
            rotations.append([rotation(term.columns, orders.get(axis)) for term in terms])
            # Only a rotation keeps independent normal coefficients as they are.
            if not all(
                np.allclose(matrix @ matrix.T, np.eye(len(matrix))) for matrix in rotations[-1]
            ):
                return None
        rows = block_diag(1, *itertools.chain(*rotations[:-1]))
        coefficients = np.kron(rows, block_diag(*rotations[-1]))
        return block_diag(coefficients, np.eye(sum(part.size for part in self.hyperparameters[1:])))

    def log_odds_ratios(self, standardised: np.ndarray) -> tuple[list[str], np.ndarray]:
        """These are the ratios of the regression around which the rows scatter."""
        family, causes = self._family, []
        for parent, states, terms in zip(
            family.members, family.states, self._terms[:-1], strict=False
        ):
            if terms:  # a parent with one state has none
                columns = np.hstack([term.columns for term in terms])
                causes.append(parent_comparisons(parent, states, columns))
        outcomes = outcome_comparisons(family.variable, family.states[-1], self.contrasts.T)
        coefficients = standardised.reshape(*standardised.shape[:-1], *self.groups.shape)
        without_intercept = coefficients[..., 1:, :]
        return compared(without_intercept, Comparisons.joined(causes), outcomes)

    def counts_given(self, values: np.ndarray) -> np.ndarray:
        from scipy.special import softmax

        if self.is_dirichlet:
            return self.counts
        samples = values.shape[:-1]
        coefficients = values[..., : self.groups.size].reshape(*samples, *self.groups.shape)
        logits = (self.design @ (coefficients @ self.contrasts)).reshape(
            *samples, *self.allowed.shape
        )
        concentration = values[..., -1].reshape(*samples, *[1] * self.allowed.ndim)
        return concentration * softmax(np.where(self.allowed, logits, -np.inf), axis=-1)

    def log_hyperprior(self, values: np.ndarray) -> np.ndarray:
        from scipy import stats

        groups, priors = self.groups.ravel(), HYPERPRIORS
        coefficients, scales, concentration = np.split(values, [len(groups), -1], axis=-1)
        deviations = np.where(groups == INTERCEPT, priors.intercept_sd, scales[..., groups])
        variances = stats.invgamma(priors.variance_shape, scale=priors.variance_scale)
        median = np.exp(priors.log_concentration_mean)
        densities = [
            stats.norm.logpdf(coefficients, scale=deviations),
            variances.logpdf(scales**2) + np.log(2 * scales),
            stats.lognorm.logpdf(concentration, priors.log_concentration_sd, scale=median),
        ]
        return np.concatenate(densities, axis=-1)

    def in_model(self, model: TableBuilder) -> Any:
        if self.is_dirichlet:
            return model.dirichlet_rows(self.counts)
        priors, groups, math = HYPERPRIORS, self.groups.ravel(), model.math
        scales = model.hyperparameter(
            "scale", "root_inverse_gamma", priors.variance_shape, priors.variance_scale
        )
        deviations = math.where(groups == INTERCEPT, priors.intercept_sd, scales[groups])
        coefficients = model.hyperparameter(STANDARDISED_COEFFICIENTS, "normal", deviations)
        concentration = model.hyperparameter(
            "concentration",
            "log_normal",
            priors.log_concentration_mean,
            priors.log_concentration_sd,
        )
        logits = self.design @ (coefficients.reshape(self.groups.shape) @ self.contrasts)
        ruled_out = np.where(self.allowed, 0, -np.inf).reshape(len(self.design), -1)
        means = math.maximum(math.special.softmax(logits + ruled_out, axis=-1), _SMALLEST_MEAN)
        counts = (concentration * means).reshape(self.allowed.shape)
        return model.dirichlet_rows(counts, learned_counts=True)

    @classmethod
    def hyperprior(cls, tables: Sequence[Placed], warm_up: int) -> Hyperprior:
        """The step never adapts, so it has no use for the warm-up."""
        from bdl_pymc.network.tables.pooled_step import PooledStep  # loads numba

        return PooledStep(tables, HYPERPRIORS)

    def to_plain(self) -> dict[str, Any]:
        return {self.key: True if np.all(self.allowed) else np.asarray(self.allowed).tolist()}

    def __repr__(self) -> str:
        return "Pooled()" if np.all(self.allowed) else f"Pooled({self.to_plain()[self.key]})"


def can_be_pooled(family: Family) -> bool:
    *parents, state_count = family.shape
    return not parents or (1 + sum(parents)) * state_count <= MAX_COEFFICIENTS


def _term_of_column(terms: Sequence[ContrastBlock]) -> np.ndarray:
    return np.repeat(np.arange(len(terms)), [len(term.labels) for term in terms])
