"""Means and quantiles, as they are or under do().

Under do(), a mean is standardised: a regression of the outcome on the exposure and the confounders,
with curves for numbers, predicts every case as if it had been exposed. A quantile is found by
inverting the mean of an indicator, which needs no density.

Shapes: n rows and P coefficients.

References
----------
Hernan and Robins (2020). Causal Inference: What If, chapter 13.
Woodruff (1952), "Confidence intervals for medians and other position measures", JASA 47.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit

from bdl_pymc.data.covariates import FEW_LEVELS
from bdl_pymc.data.features import CURVES, Features
from bdl_pymc.data.scales import Ordered
from bdl_pymc.questions.estimates import Estimand, Measure, Rows, Solution, Term

# Prior standard deviations, in log odds or in the outcome's own. They are wide, since shrinkage
# would leave confounding.
_INTERCEPT_SD, _MAIN_SD, _CURVE_SD, _INTERACTION_SD = 5.0, 2.5, 0.5, 0.1
_KNOTS = (-1.5, -0.75, 0.0, 0.75, 1.5)  # more than a table has, for the same reason
_NEWTON_STEPS = 100
_POINTS, _POINTS_UNDER_DO = 41, 9  # at which a distribution function is worked out


@dataclass(frozen=True)
class Mean(Estimand):
    measure: Measure
    given: tuple[Term, ...] = ()
    interventions: tuple[Term, ...] = ()

    @property
    def subject(self) -> tuple[str, ...]:
        return (self.measure.variable,)

    def formula(self) -> str:
        return f"mean({self.measure}{self.conditions_text()})"

    def in_words(self) -> str:
        return f"the mean of {self.measure}{self.conditions_in_words()}"

    def solve(self, rows: Rows) -> Solution:
        return mean_of(self, rows, rows.values(self.measure))


@dataclass(frozen=True)
class Quantile(Estimand):
    measure: Measure
    level: float
    given: tuple[Term, ...] = ()
    interventions: tuple[Term, ...] = ()

    @property
    def subject(self) -> tuple[str, ...]:
        return (self.measure.variable,)

    def formula(self) -> str:
        if self.level == 0.5:
            return f"median({self.measure}{self.conditions_text()})"
        return f"quantile({self.measure}, {self.level:.15g}{self.conditions_text()})"

    def in_words(self) -> str:
        name = "median" if self.level == 0.5 else f"{100 * self.level:g}% point"
        return f"the {name} of {self.measure}{self.conditions_in_words()}"

    def solve(self, rows: Rows) -> Solution:
        values = rows.values(self.measure)
        tested = rows.completion.tested[rows.mask]
        weights = tested if tested.any() else rows.expected
        seen = np.unique(values[weights > 0])

        def distribution(levels: np.ndarray) -> tuple[np.ndarray, np.ndarray, list[Solution]]:
            """At the points that are those quantiles of the tested cases."""
            points = np.unique(
                np.quantile(values, levels.clip(0, 1), weights=weights, method="inverted_cdf")
            )
            points = np.union1d(points, seen[(np.searchsorted(seen, points) - 1).clip(0)])
            solutions = [mean_of(self, rows, values <= point) for point in points]
            return points, np.sort([own.value for own in solutions]), solutions

        grid = np.linspace(-1, 1, _POINTS_UNDER_DO if self.interventions else _POINTS)
        # The first grid finds the quantile, and the second spans a few standard errors around it.
        points, shares, _ = distribution((grid + 1) / 2)
        middle = weights[values <= np.interp(self.level, shares, points)].sum() / weights.sum()
        error = np.sqrt(self.level * (1 - self.level) / rows.size)
        reach = 5 * error + 0.1 * bool(self.interventions)
        points, shares, solutions = distribution(middle + reach * grid)

        def inverse(levels: np.ndarray) -> np.ndarray:
            return seen[np.searchsorted(seen, np.interp(levels, shares, points))]

        nearest = solutions[int(np.argmin(np.where(shares < 1, abs(shares - self.level), 2)))]
        slope = max(np.ptp(inverse(self.level + np.array([-2, 2]) * error)), 1e-12) / (4 * error)
        return Solution(
            float(inverse(np.array(self.level))),
            -slope * nearest.influence,
            lambda change: inverse(self.level + change / slope),
            -slope * nearest.prior_noise,
        )


def mean_of(estimand: Estimand, rows: Rows, outcome: np.ndarray) -> Solution:
    """Of numbers, or of a mask (n,), under the estimand's interventions."""
    if not estimand.interventions:
        total = _total(rows, np.ones(len(outcome), dtype=bool))
        value = rows.expected @ outcome / rows.expected.sum()
        value += rows.counts @ (outcome - value) / total
        return Solution(value, (outcome - value) / total)

    is_binary = outcome.dtype == bool
    centre = 0 if is_binary else np.average(outcome, weights=rows.expected)
    spread = (
        1 if is_binary else np.sqrt(np.average((outcome - centre) ** 2, weights=rows.expected)) or 1
    )
    outcome, mean = (outcome - centre) / spread, expit if is_binary else np.positive
    design, exposed, deviations = _designs(estimand, rows)
    worth = rows.size / rows.expected.sum()  # of one count, beside the priors

    coefficients = np.zeros(len(deviations))
    for _ in range(_NEWTON_STEPS):
        fitted, scaled = mean(design @ coefficients), design * deviations
        variances = fitted * (1 - fitted) if is_binary else 1
        curvatures, directions = np.linalg.eigh(
            scaled.T * (worth * rows.counts * variances) @ scaled
        )
        # Counts may be negative, and then so may the curvature in a thin direction.
        root = deviations[:, None] * directions / np.sqrt(1 + np.abs(curvatures))
        score = worth * rows.counts * (outcome - fitted) @ design - coefficients / deviations**2
        step = root @ (root.T @ score)
        coefficients += step / max(np.abs(step).max(), 1)
        if np.abs(step).max() < 1e-6:
            break

    among = rows.holds(estimand.among_exposed)
    total, predicted = _total(rows, among), mean(exposed @ coefficients)
    shares = among * rows.counts / total
    value = shares @ predicted / (shares.sum() or 1)
    slopes = predicted * (1 - predicted) if is_binary else 1
    leverage = root @ (root.T @ (shares * slopes @ exposed))
    influence = among * (predicted - value) / total + worth * design @ leverage * (outcome - fitted)
    influence -= rows.counts @ influence / rows.counts.sum()
    # What the priors hold still is uncertain too, which matters where events are few.
    return Solution(
        centre + spread * value, spread * influence, None, spread * leverage / deviations
    )


def _total(rows: Rows, among: np.ndarray) -> float:
    """Their corrected count, kept near the net's own, since in a small group it may be negative."""
    return float(max(rows.counts[among].sum(), rows.expected[among].sum() / 4))


def _designs(estimand: Estimand, rows: Rows) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rows' design (n, P) as they are and as if exposed, and the prior deviations (P,)."""
    key = _designs, estimand.interventions, tuple(estimand.confounders(rows.net))
    if key in rows.solved:
        return rows.solved[key]
    frame = pd.DataFrame({name: _cells(rows, name) for name in key[2]}, range(len(rows.counts)))
    features = Features(frame, _KNOTS)
    adjusted = features.of(frame)
    is_curve = np.array([own.group == CURVES for own in features.described], dtype=bool)

    actual, chosen = [], []
    for term in estimand.interventions:
        positions = rows.positions(term.variable)
        if term.is_exact and positions.max() < FEW_LEVELS and len(term.states) == 1:
            levels = np.arange(positions.max() + 1)[int(positions.max() == 1) :]
            actual += [positions == level for level in levels]
            chosen += [level in term.states for level in levels]
        else:  # coded by the first row, so that a range and its opposite share one regression
            holds = rows.holds([term])
            actual.append(holds != holds[0])
            chosen.append(not holds[0])

    def design(exposure: np.ndarray) -> np.ndarray:
        centred = np.broadcast_to(exposure - 0.5, (len(frame), len(chosen)))
        interactions = (centred[:, :, None] * adjusted[:, None, ~is_curve]).reshape(len(frame), -1)
        return np.hstack([np.ones((len(frame), 1)), centred, adjusted, interactions])

    deviations = [
        np.array([_INTERCEPT_SD, *[_MAIN_SD] * len(chosen)]),
        np.where(is_curve, _CURVE_SD, _MAIN_SD),
        np.full(len(chosen) * (~is_curve).sum(), _INTERACTION_SD),
    ]
    rows.solved[key] = (
        design(np.column_stack(actual)),
        design(np.array(chosen)),
        np.concatenate(deviations),
    )
    return rows.solved[key]


def _cells(rows: Rows, confounder: str) -> np.ndarray | pd.Categorical:
    levels = rows.net.values_of(confounder)
    if rows.net.is_number(confounder):
        return rows.values(Measure(confounder))
    if isinstance(levels, Ordered):
        return np.where(rows.positions(confounder) < 0, np.nan, rows.positions(confounder))
    return pd.Categorical.from_codes(rows.positions(confounder), list(levels))
