"""The coefficients of linear, logistic, Poisson and Cox regressions.

Each model gives every row's score U and the information H, and a row's influence is H^-1 U. The
intervals are therefore robust ones, which do not need the regression to be true. A model is first
fitted to the cases as the outcome model completes them, and a few Newton steps then take it to the
solution under the estimator's own counts. Where those are negative, Cox's model is solved by raking
instead, and so is any other whose steps do not settle.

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

from bdl_pymc.constants import FEWEST_EVENTS, MOST_CURVATURE, SMALL_STRATUM
from bdl_pymc.errors import BDLError, NoSupportError, TooLargeError, listing
from bdl_pymc.questions.regressions import INTERCEPT, SPLINE_KNOTS, Coefficient, Formula, Predictor
from bdl_pymc.two_phase.equations.raking import Raking
from bdl_pymc.two_phase.equations.rows import Rows, Solution
from bdl_pymc.two_phase.equations.survival import LARGEST_LOGARITHM, RiskSets, cox_scores

MAX_DESIGN_VALUES = 250_000_000
_NEWTON_STEPS, _CORRECTING_STEPS = 100, 4
_FLAT = 1e-9  # with less information for each case in some direction, a fit has run away
_UNSETTLED = 0.02  # the typical change in a linear predictor that a further step would make


def solve_coefficient(coefficient: Coefficient, rows: Rows) -> Solution:
    return _fitted(coefficient, rows).solution(coefficient.term)


def bearing_on(coefficient: Coefficient, rows: Rows, counts: np.ndarray) -> np.ndarray:
    """How much each row's outcome (n,) would count in least squares on some of the rows (n,)."""
    fitted = _fitted(coefficient, rows)
    basis = fitted.risk_sets.centred(fitted.basis, counts) if fitted.risk_sets else fitted.basis
    inverse = np.linalg.pinv(basis.T * counts @ basis, hermitian=True)
    return basis @ (inverse @ fitted.from_basis[fitted.names.index(coefficient.term)])


def classical_variance(coefficient: Coefficient, rows: Rows) -> float:
    """A linear coefficient's, if every case were complete and all had one residual variance."""
    fitted = _fitted(coefficient, rows)
    variance = np.average(fitted.residuals() ** 2, weights=rows.expected)
    squares = (
        rows.shares
        @ (rows.of_cases(rows.completion.weights) * bearing_on(coefficient, rows, rows.expected))
        ** 2
    )
    return float(variance * squares)


def _fitted(coefficient: Coefficient, rows: Rows) -> "_FittedRegression":
    if coefficient.regression not in rows.shared_work:
        rows.shared_work[coefficient.regression] = _FittedRegression(coefficient, rows)
    return rows.shared_work[coefficient.regression]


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


def offset_of(formula: Formula, rows: Rows) -> np.ndarray:
    return sum(map(rows.values, formula.offsets), np.zeros(len(rows.counts)))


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


class _Fit(NamedTuple):
    """A solution, in the orthonormal basis."""

    point: np.ndarray  # (P,)
    influences: np.ndarray  # (n, P)
    settled: np.ndarray  # (P, any number): the directions in which the cases fix it
    flat: np.ndarray  # (P, the rest): those in which it has run away


class _FittedRegression:
    """One regression over some rows, which serves all of its coefficients."""

    def __init__(self, asked: Coefficient, rows: Rows) -> None:
        formula, self.subject, self.rows = asked.regression, asked.model, rows
        self.family, self.names = formula.family, [name for _, name in formula.labels()]
        self.design, self.outcome = design_matrix(formula, rows), rows.values(formula.outcome)
        self._check_outcome(formula, self.outcome)
        self.offset = offset_of(formula, rows)
        self._mean_offset = np.average(self.offset, weights=rows.expected)
        self.offset -= self._mean_offset  # so that Newton's method starts near the intercept
        self.risk_sets = None
        if formula.time:
            self.risk_sets = RiskSets(formula.time, rows, formula.strata)
            self._check_strata(formula, self.risk_sets)
        # In orthonormal columns, Newton's steps are as accurate for years as for their squares.
        centred = self.design
        if self.risk_sets:
            centred = self.risk_sets.centred(self.design, rows.expected)
        self.from_basis = self._orthonormalising(centred, formula)
        self.basis = centred @ self.from_basis

        self._first = self._newton(rows.expected, np.zeros(len(self.names)))
        self._raking: Raking | None = None
        if not rows.is_augmented:
            self._fit = self._newton(np.maximum(rows.counts, 0), self._first.point)
        elif self.risk_sets is None and (corrected := self._corrected()):
            self._fit = corrected
        else:
            self._raking = Raking(rows, self._first.influences)
            self._fit = self._newton(self._raking.weights, self._first.point)

    def solution(self, term: str) -> Solution:
        to_term = self.from_basis[self.names.index(term)]
        for flat in (self._first.flat, self._fit.flat):
            loadings = to_term @ flat
            if np.linalg.norm(loadings) > 1e-4 * np.linalg.norm(to_term):
                raise self._separation(flat @ loadings)
        value, influence = float(to_term @ self._fit.point), self._fit.influences @ to_term
        if term == INTERCEPT:
            value -= self._mean_offset
        if self._raking is None:
            return Solution.one_step_from(value, influence, self.rows)
        # Only the first fit has a say on the results that no tested case has.
        raked = self._raking.split(influence)
        return Solution(value, self._first.influences @ to_term, raked=raked)

    def residuals(self) -> np.ndarray:
        return self.outcome - self.offset - self.basis @ self._first.point

    def _newton(self, counts: np.ndarray, point: np.ndarray) -> _Fit:
        """The solution under counts (n,) that are not negative. It leaves flat directions be."""
        step, reach = np.zeros(len(point)), 1.0
        for _ in range(_NEWTON_STEPS):
            scores, information = self._equations(point, counts)
            curvatures, directions = np.linalg.eigh(information(counts))
            is_flat = curvatures < _FLAT * counts.sum()
            settled = directions[:, ~is_flat]
            inverse = settled / curvatures[~is_flat] @ settled.T
            before, step = step, inverse @ (counts @ scores)
            if step @ before < 0:  # it has overshot, as it may where a few cases have huge risks
                reach /= 2
            if np.linalg.norm(step) < 1e-6 * (1 + np.linalg.norm(point)):
                return _Fit(point, scores @ inverse, settled, directions[:, is_flat])
            point = point + self._damped(step, reach)
        raise self._separation(step)

    def _corrected(self) -> _Fit | None:
        """The solution under AIPW's counts; None if a few steps come near none."""
        rows, point, settled = self.rows, self._first.point, self._first.settled
        step = np.zeros(len(point))
        for _ in range(1 + _CORRECTING_STEPS):
            point = point + self._damped(step)
            scores, information = self._equations(point, rows.counts)
            own = settled.T @ information(rows.counts) @ settled
            expected = settled.T @ information(rows.expected) @ settled
            influences = scores @ (settled @ _guarded_inverse(own, expected) @ settled.T)
            step = rows.counts @ influences
        if self.family != "linear" and not np.linalg.norm(step) < _UNSETTLED:
            return None
        return self._first._replace(point=point, influences=influences)

    def _damped(self, step: np.ndarray, reach: float = 1.0) -> np.ndarray:
        return step if self.family == "linear" else step / max(np.linalg.norm(step) / reach, 1)

    def _equations(self, point: np.ndarray, counts: np.ndarray) -> _Equations:
        """Only Cox's scores depend on the counts, by which its risk sets are weighted."""
        predictor = self.basis @ point + self.offset
        if self.risk_sets is None:
            return generalised_linear(self.family, self.basis, self.outcome, predictor)
        scores, information = cox_scores(
            self.basis, self.outcome, self.risk_sets, counts, predictor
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
            raise NoSupportError(
                f"{self.subject} has too few events: {formula.outcome} gives about {events:.0f}, "
                f"for {len(self.names)} coefficients, the last of which is {self.names[-1]}."
            )

    def _check_strata(self, formula: Formula, sets: RiskSets) -> None:
        """In small strata the rows' scores are tied to each other, and weights would bias them."""
        if not formula.strata:
            return
        rows, strata = self.rows, listing(formula.strata)
        clusters = rows.completion.model.cohort.cases.clusters
        sizes = np.bincount(sets.strata, rows.shares * (rows.weighted > 0))[sets.strata]
        events = rows.expected * self.outcome
        if events @ (sizes < SMALL_STRATUM) < events.sum() / 2:
            return
        if not np.allclose(rows.weighted, rows.expected):
            raise NoSupportError(
                f"In {self.subject}, too few cases are tested in each stratum of {strata} for them "
                "to be weighted. Leave out strata(). Or, if those are matched sets, analyse a "
                "table of the tested sets alone."
            )
        pairs = np.zeros((0, 2))
        if clusters is not None:
            pairs = np.unique(np.column_stack([sets.strata, rows.of_cases(clusters)]), axis=0)
        if len(pairs) != sets.strata.max() + 1:
            raise BDLError(
                f"In {self.subject}, the strata of {strata} are so small that the interval must "
                "take each as a whole. Name that column as the clusters too (cluster_column, "
                "--cluster-column)."
            )

    def _orthonormalising(self, centred: np.ndarray, formula: Formula) -> np.ndarray:
        """The matrix (P, P) that makes the design's columns so. A redundant one is refused."""
        shares = self.rows.expected / self.rows.expected.sum()
        rooted = np.sqrt(shares)[:, None] * centred
        triangle = np.linalg.qr(rooted, mode="r")
        sizes = np.sqrt(shares @ self.design**2)
        is_idle = np.abs(triangle.diagonal()) <= 1e-8 * sizes[: len(triangle)]
        if is_idle.any() or len(triangle) < len(sizes):
            place = int(np.argmax(np.append(is_idle, True)))
            others = "the strata or the terms" if formula.strata else "the terms"
            why = f"is collinear with {others} before it" if sizes[place] else "holds for no case"
            raise BDLError(
                f"In {self.subject}, {self.names[place]} {why}. Drop it, or merge levels."
            )
        return np.linalg.inv(triangle)

    def _separation(self, direction: np.ndarray) -> NoSupportError:
        """It names the coefficient that moves most in a direction of the basis."""
        moves = np.abs(self.from_basis @ direction) * np.ptp(self.design, axis=0)
        name = self.names[int(np.argmax(moves))]
        cases = "tested cases" if self.rows.completion.weighting.variables else "cases"
        if self.family == "linear":
            return NoSupportError(
                f"In {self.subject}, {name} is collinear with the other terms among the {cases}. "
                "Drop it, merge levels, or get more such cases."
            )
        return NoSupportError(
            f"In {self.subject}, {name} separates the outcome: some of its levels or values have "
            f"no event among the {cases}, or nothing else. So its coefficient has no bound. Drop "
            "it, merge levels, or get more such cases."
        )


def _guarded_inverse(information: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """The inverse of some information, held in each direction near the outcome model's."""
    from scipy.linalg import eigh

    jitter = 1e-12 * np.trace(expected) * np.eye(len(expected))
    ratios, directions = eigh(information, expected + jitter)
    return directions / np.clip(ratios, 1 / MOST_CURVATURE, MOST_CURVATURE) @ directions.T


def generalised_linear(
    family: str, design: np.ndarray, outcome: np.ndarray, predictor: np.ndarray
) -> _Equations:
    mean, variance = predictor, np.ones(len(design))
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
