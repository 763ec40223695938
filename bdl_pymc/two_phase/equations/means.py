"""Shares, means and quantiles, as they are or under do().

Under do(), a mean is standardised: a regression of the outcome on the exposure and the confounders,
with curves for numbers, predicts every case as if it had been exposed. A quantile is found by
inverting the mean of an indicator, which needs no density.

Shapes: n rows and P coefficients.

References
----------
Hernan and Robins (2020). Causal Inference: What If, chapter 13.
Woodruff (1952), "Confidence intervals for medians and other position measures", JASA 47.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit

from bdl_pymc.constants import CONFOUNDER_KNOTS, CONFOUNDER_SD
from bdl_pymc.data.covariates import FEW_LEVELS
from bdl_pymc.data.features import CURVES, Features
from bdl_pymc.data.scales import Ordered
from bdl_pymc.errors import NoSupportError
from bdl_pymc.questions.confounders import confounders
from bdl_pymc.questions.means import Mean, Quantile
from bdl_pymc.questions.measures import Measure
from bdl_pymc.questions.question import Estimand
from bdl_pymc.questions.terms import Term
from bdl_pymc.two_phase.equations.rows import Rows, Solution

_NEWTON_STEPS = 100
_TINY = 1e-100
_POINTS, _POINTS_UNDER_DO = 41, 9  # at which a distribution function is worked out


def solve_mean(estimand: Estimand, rows: Rows, outcome: np.ndarray) -> Solution:
    """Of numbers, or of a mask (n,), under the estimand's interventions."""
    if estimand.interventions:
        return _standardised_mean(estimand, rows, outcome)
    total = _total(rows, np.ones(len(outcome), dtype=bool))
    value = rows.expected @ outcome / rows.expected.sum()
    value += rows.counts @ (outcome - value) / total
    return Solution(value, (outcome - value) / total)


def solve_mean_of_numbers(mean: Mean, rows: Rows) -> Solution:
    """One case, or a few that tie, show no spread. One imagined case then has the column's."""
    values = rows.values(mean.measure)
    solution = solve_mean(mean, rows, values)
    if mean.interventions or len(np.unique(values[rows.weighted > 0])) != 1:
        return solution
    everyone = Rows(rows.completion, ())
    of_everyone = everyone.values(mean.measure)[everyone.weighted > 0]
    if not np.ptp(of_everyone):
        raise NoSupportError(
            f"{mean} has no interval: every case that shows {mean.measure} has the same value, so "
            "nothing says how it varies."
        )
    return solution._replace(prior_noise=np.array([of_everyone.std() / rows.size]))


def solve_quantile(quantile: Quantile, rows: Rows) -> Solution:
    values, level = rows.values(quantile.measure), quantile.level
    weights = rows.weighted if rows.weighted.any() else rows.expected
    seen, place_of_row = np.unique(values[weights > 0], return_inverse=True)
    of_tested = np.bincount(place_of_row, weights[weights > 0]).cumsum() / weights.sum()

    def distribution(levels: np.ndarray) -> tuple[np.ndarray, np.ndarray, list[Solution]]:
        """At the points that are those quantiles of the tested cases, and just below them."""
        places = np.searchsorted(of_tested, levels).clip(0, len(seen) - 1)
        points = seen[np.union1d(places, (places - 1).clip(0))]
        solutions = [solve_mean(quantile, rows, values <= point) for point in points]
        return points, np.sort([solution.value for solution in solutions]), solutions

    # The first grid finds the quantile. The second spans a few standard errors around it, and
    # keeps some of the first for the tails of Student's t.
    grid = np.linspace(-1, 1, _POINTS_UNDER_DO if quantile.interventions else _POINTS)
    coarse = (grid + 1) / 2
    points, shares, _ = distribution(coarse)
    middle = np.interp(level, shares, of_tested[np.searchsorted(seen, points)])
    error = np.sqrt(level * (1 - level) / rows.size)
    reach = 5 * error + 0.1 if quantile.interventions else 5 * error
    points, shares, solutions = distribution(np.append(middle + reach * grid, coarse[::4]))

    def inverse(levels: np.ndarray) -> np.ndarray:
        """The least value that was seen, at which the distribution reaches each level."""
        return seen[np.searchsorted(seen, np.interp(levels, shares, points))]

    # The last share is 1 whatever the cases, and so has no influence.
    distances = np.where(points < seen[-1], abs(shares - level), np.inf)
    nearest = solutions[int(np.argmin(distances))]
    lower, upper = inverse(np.array([level - 2 * error, level + 2 * error]))
    slope = max(upper - lower, 1e-12) / (4 * error)
    return Solution(
        float(inverse(np.array(level))),
        -slope * nearest.influence,
        lambda change: inverse(level + change / slope),
        -slope * nearest.prior_noise,
    )


class _OutcomeRegression(NamedTuple):
    as_seen: np.ndarray  # the design (n, P)
    as_if_exposed: np.ndarray  # (n, P)
    prior_deviations: np.ndarray  # (P,)


def _standardised_mean(estimand: Estimand, rows: Rows, outcome: np.ndarray) -> Solution:
    is_binary, centre, scale = outcome.dtype == bool, 0.0, 1.0
    if not is_binary:
        centre = np.average(outcome, weights=rows.expected)
        scale = np.sqrt(np.average((outcome - centre) ** 2, weights=rows.expected)) or 1.0
    outcome = (outcome - centre) / scale
    design, exposed, deviations = _outcome_regression(estimand, rows)
    worth = rows.size / rows.expected.sum()  # of one count, beside the priors

    def mean_and_slope(logits: np.ndarray) -> tuple[np.ndarray, np.ndarray | float]:
        if not is_binary:
            return logits, 1.0
        means = expit(logits)
        return means, means * (1 - means)

    coefficients, scaled = np.zeros(len(deviations)), design * deviations
    for _ in range(_NEWTON_STEPS):
        fitted, variances = mean_and_slope(design @ coefficients)
        information = scaled.T * (worth * rows.counts * variances) @ scaled
        curvatures, directions = np.linalg.eigh(information)
        # Counts may be negative, and then so may the curvature in a thin direction.
        root = deviations[:, None] * directions / np.sqrt(1 + np.abs(curvatures))
        score = worth * rows.counts * (outcome - fitted) @ design - coefficients / deviations**2
        step = root @ (root.T @ score)
        coefficients += step / max(np.abs(step).max(), 1)
        if np.abs(step).max() < 1e-6:
            break

    among = rows.holds(estimand.among_exposed)
    total = _total(rows, among)
    shares = among * rows.counts / total
    predicted, slopes = mean_and_slope(exposed @ coefficients)
    value = shares @ predicted / (shares.sum() or 1)

    # A case counts once in the average, and once through the coefficients.
    leverage = root @ (root.T @ (shares * slopes @ exposed))
    influence = among * (predicted - value) / total + worth * design @ leverage * (outcome - fitted)
    influence -= rows.counts @ influence / rows.counts.sum()
    # What the priors hold still is uncertain too, which matters where events are few.
    prior_noise = scale * leverage / deviations
    return Solution(centre + scale * value, scale * influence, prior_noise=prior_noise)


def _total(rows: Rows, among: np.ndarray) -> float:
    """Their count. AIPW's may be negative in a small group, so it is kept near the net's."""
    least = rows.expected[among].sum() / 4 if rows.is_augmented else _TINY
    return float(max(rows.counts[among].sum(), least))


def _outcome_regression(estimand: Estimand, rows: Rows) -> _OutcomeRegression:
    names = tuple(confounders(rows.net, estimand))
    key = _OutcomeRegression, estimand.interventions, names
    if key in rows.shared_work:
        return rows.shared_work[key]
    size = len(rows.counts)
    frame = pd.DataFrame({name: _cells(rows, name) for name in names}, range(size))
    features = Features(frame, CONFOUNDER_KNOTS)
    adjusted = features.of(frame)
    is_curve = np.array([feature.group == CURVES for feature in features.described], dtype=bool)
    actual, chosen = _exposure_columns(estimand.interventions, rows)

    def design(exposure: np.ndarray) -> np.ndarray:
        centred = np.broadcast_to(exposure - 0.5, (size, len(chosen)))
        interactions = (centred[:, :, None] * adjusted[:, None, ~is_curve]).reshape(size, -1)
        return np.hstack([np.ones((size, 1)), centred, adjusted, interactions])

    deviations = [
        np.array([CONFOUNDER_SD["intercept"]]),
        np.full(len(chosen), CONFOUNDER_SD["main effect"]),
        np.where(is_curve, CONFOUNDER_SD["curve"], CONFOUNDER_SD["main effect"]),
        np.full(len(chosen) * (~is_curve).sum(), CONFOUNDER_SD["interaction"]),
    ]
    found = _OutcomeRegression(design(actual), design(chosen), np.concatenate(deviations))
    rows.shared_work[key] = found
    return found


def _exposure_columns(interventions: tuple[Term, ...], rows: Rows) -> tuple[np.ndarray, np.ndarray]:
    """Indicators of the exposures: as the rows have them (n, X), and as do() sets them (X,)."""
    actual, chosen = [], []
    for term in interventions:
        positions = rows.positions(term.variable)
        if term.is_exact and positions.max() < FEW_LEVELS and len(term.states) == 1:
            levels = [1] if positions.max() == 1 else range(positions.max() + 1)
            actual += [positions == level for level in levels]
            chosen += [level in term.states for level in levels]
        else:  # coded by the first row, so that a range and its opposite share one regression
            holds = rows.holds([term])
            actual.append(holds != holds[0])
            chosen.append(not holds[0])
    return np.column_stack(actual), np.array(chosen)


def _cells(rows: Rows, confounder: str) -> np.ndarray | pd.Categorical:
    if rows.net.is_number(confounder):
        return rows.values(Measure.of(confounder))
    levels, positions = rows.net.values_of(confounder), rows.positions(confounder)
    if isinstance(levels, Ordered):
        return np.where(positions < 0, np.nan, positions)
    return pd.Categorical.from_codes(positions, list(levels))
