"""The coefficients of linear, logistic, Poisson and Cox regressions.

Each model gives every row's score U and the information H, and a row's influence is H^-1 U. The
intervals are therefore robust ones, which do not need the regression to be true. A model is first
fitted to the cases as the outcome model completes them, and a few Newton steps then take it to the
solution under the estimator's own counts.

Shapes: n rows and P coefficients.

References
----------
Harrell (2015). Regression Modeling Strategies, second edition, section 2.4.5.
"""

import itertools
from collections.abc import Callable
from functools import reduce
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from bdl_pymc.constants import FEWEST_EVENTS, MOST_CURVATURE
from bdl_pymc.errors import BDLError, TooLargeError
from bdl_pymc.questions.regressions import SPLINE_KNOTS, Coefficient, Formula, Predictor
from bdl_pymc.two_phase.equations.rows import Rows, Solution
from bdl_pymc.two_phase.equations.survival import LARGEST_LOGARITHM, RiskSets, cox_scores

MAX_DESIGN_VALUES = 250_000_000
_NEWTON_STEPS, _CORRECTING_STEPS = 100, 4
_FLAT = 1e-9  # with less information for each case in some direction, a fit has run away


def solve_coefficient(coefficient: Coefficient, rows: Rows) -> Solution:
    if coefficient.regression not in rows.shared_work:
        rows.shared_work[coefficient.regression] = _FittedRegression(coefficient, rows)
    fitted = rows.shared_work[coefficient.regression]
    place = fitted.names.index(coefficient.term)
    influence = fitted.scores @ fitted.inverse[place]
    return Solution.one_step_from(fitted.coefficients[place], influence, rows)


def design_matrix(formula: Formula, rows: Rows) -> np.ndarray:
    if len(rows.counts) * len(formula.labels()) > MAX_DESIGN_VALUES:
        raise TooLargeError(
            f"The design of {formula} passes the limit of {MAX_DESIGN_VALUES:,} numbers."
        )
    columns = [np.ones(len(rows.counts))] if formula.has_intercept else []
    for term in formula.terms:
        by_predictor = [_columns(each, rows, formula.codes_in_full(term, each)) for each in term]
        columns += [reduce(np.multiply, factors) for factors in itertools.product(*by_predictor)]
    return np.column_stack(columns)


def _columns(predictor: Predictor, rows: Rows, in_full: bool) -> list[np.ndarray]:
    if predictor.levels:
        return [rows.values(level) for level in predictor.coded_levels(in_full)]
    numbers = rows.values(predictor.measure)
    if predictor.is_spline:
        return list(_natural_spline(predictor.text, numbers, rows.expected))
    return [numbers]


class _Equations(NamedTuple):
    scores: np.ndarray  # (n, P)
    information: Callable[[np.ndarray], np.ndarray]  # from counts (n,) to H (P, P)


class _FittedRegression:
    """The `coefficients` (P,), with the rows' `scores` (n, P) and the `inverse` of H there."""

    def __init__(self, asked: Coefficient, rows: Rows) -> None:
        formula, self.subject, self.rows = asked.regression, asked.model, rows
        self.family, self.names = formula.family, [name for _, name in formula.labels()]
        self.design, self.outcome = design_matrix(formula, rows), rows.values(formula.outcome)
        self._check_outcome(formula, self.outcome)
        # In orthonormal columns, Newton's steps are as accurate for years as for their squares.
        self.from_basis = self._orthonormalising(self.design, formula.has_intercept)
        self.basis = self.design @ self.from_basis
        self.risk_sets = RiskSets(formula.time, rows) if formula.time else None

        point = self._under_outcome_model()
        for _ in range(_CORRECTING_STEPS):
            scores, inverse = self._linearised(point)
            point += self._damped(inverse @ (rows.counts @ scores))
        self.scores, inverse = self._linearised(point)
        self.coefficients, self.inverse = self.from_basis @ point, self.from_basis @ inverse

    def _under_outcome_model(self) -> np.ndarray:
        """The solution in the orthonormal basis, by Newton's method."""
        counts, point = self.rows.expected, np.zeros(len(self.names))
        for _ in range(_NEWTON_STEPS):
            here = self._equations(point)
            curvatures, directions = np.linalg.eigh(here.information(counts))
            if curvatures[0] < _FLAT * counts.sum():
                raise self._separation(directions[:, 0])
            step = directions @ (counts @ here.scores @ directions / curvatures)
            point += self._damped(step)
            if np.linalg.norm(step) < 1e-6 or self.family == "linear":
                return point
        raise self._separation(step)

    def _linearised(self, point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The scores at a point, and the inverse of the information under the rows' counts."""
        scores, information = self._equations(point)
        inverse = _guarded_inverse(information(self.rows.counts), information(self.rows.expected))
        return scores, inverse

    def _damped(self, step: np.ndarray) -> np.ndarray:
        return step if self.family == "linear" else step / max(np.linalg.norm(step), 1)

    def _equations(self, point: np.ndarray) -> _Equations:
        if self.risk_sets is None:
            return generalised_linear(self.family, self.basis, self.outcome, point)
        scores, information = cox_scores(
            self.basis, self.outcome, self.risk_sets, self.rows.expected, point
        )
        return _Equations(scores, lambda _: information)

    def _check_outcome(self, formula: Formula, outcome: np.ndarray) -> None:
        if formula.family == "linear":
            return
        is_binary = formula.family != "poisson"
        if outcome.min() < 0 or (is_binary and not np.isin(outcome, (0, 1)).all()):
            needs = "an event, such as relapse=yes, or only 0 and 1" if is_binary else "counts"
            raise BDLError(f"In {self.subject}, the outcome {formula.outcome} must be {needs}.")
        events = self.rows.expected @ outcome
        if formula.family == "logistic":
            events = min(events, self.rows.expected.sum() - events)
        if events < max(FEWEST_EVENTS, len(self.names)) - 0.5:
            raise BDLError(
                f"{self.subject} has too few events: {formula.outcome} gives about {events:.0f}, "
                f"for {len(self.names)} coefficients, the last of which is {self.names[-1]}."
            )

    def _orthonormalising(self, design: np.ndarray, has_intercept: bool) -> np.ndarray:
        """The matrix (P, P) that makes the design's columns so. A redundant one is refused."""
        shares = self.rows.expected / self.rows.expected.sum()
        rooted = np.sqrt(shares)[:, None] * (design if has_intercept else design - shares @ design)
        triangle = np.linalg.qr(rooted, mode="r")
        sizes = np.sqrt(shares @ design**2)
        is_idle = np.abs(triangle.diagonal()) <= 1e-8 * sizes[: len(triangle)]
        if is_idle.any() or len(triangle) < len(sizes):
            place = int(np.argmax(np.append(is_idle, True)))
            why = "is collinear with the terms before it" if sizes[place] else "holds for no case"
            raise BDLError(
                f"In {self.subject}, {self.names[place]} {why}. Drop it, or merge levels."
            )
        return np.linalg.inv(triangle)

    def _separation(self, direction: np.ndarray) -> BDLError:
        """It names the coefficient that moves most in a direction of the basis."""
        moves = np.abs(self.from_basis @ direction) * np.ptp(self.design, axis=0)
        name = self.names[int(np.argmax(moves))]
        return BDLError(
            f"In {self.subject}, {name} separates the outcome: some of its cases have no event, or "
            "nothing else, so its coefficient is infinite. Drop it, or merge levels."
        )


def _guarded_inverse(information: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """The inverse of some information, held in each direction near the outcome model's."""
    from scipy.linalg import eigh

    jitter = 1e-12 * np.trace(expected) * np.eye(len(expected))
    ratios, directions = eigh(information, expected + jitter)
    return directions / np.clip(ratios, 1 / MOST_CURVATURE, MOST_CURVATURE) @ directions.T


def generalised_linear(
    family: str, design: np.ndarray, outcome: np.ndarray, coefficients: np.ndarray
) -> _Equations:
    mean, variance = design @ coefficients, np.ones(len(design))
    if family == "logistic":
        mean = expit(mean)
        variance = mean * (1 - mean)
    elif family == "poisson":
        mean = variance = np.exp(np.minimum(mean, LARGEST_LOGARITHM))
    return _Equations(
        design * (outcome - mean)[:, None], lambda counts: design.T * (counts * variance) @ design
    )


def _natural_spline(text: str, numbers: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """A restricted cubic spline (3, n), which is straight beyond its outer knots."""
    knots = np.quantile(numbers, SPLINE_KNOTS, weights=weights, method="inverted_cdf")
    if len(np.unique(knots)) < len(knots):
        raise BDLError(f"{text} needs more different values. Use the number itself, or factor().")
    cubes = np.maximum(numbers - knots[:, None], 0) ** 3 / (knots[-1] - knots[0]) ** 2
    bends = (cubes[:-1] - cubes[-1]) / (knots[-1] - knots[:-1, None])
    return np.vstack([numbers, (bends[:-1] - bends[-1]) * (knots[-1] - knots[:-2, None])])
