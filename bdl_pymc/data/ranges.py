"""What lies inside a result such as `<0.5`, by a censored normal regression (Tobit).

The numbers are taken as they are or on the log scale, whichever gives them the greater likelihood.
Each range gets a few numbers, which are quantiles of its case's truncated distribution. Draws of
the regression's parameters then reweight those.

Shapes: N cases, of which n have a range; P coefficients; K numbers for each range; T draws.

References
----------
Lubin and others (2004), "Epidemiologic evaluation of measurement data in the presence of detection
limits", Environmental Health Perspectives 112.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy  # which loads its slow parts only when they are used

from bdl_pymc.data.features import MAIN_EFFECTS, Features

_MAIN_SD, _OTHER_SD, _WIDE_SD = 1.0, 0.2, 5.0  # of the priors, for a standardised number


class _Fit(NamedTuple):
    is_logged: bool
    centre: float  # and `spread`, by which the numbers on that scale are standardised
    spread: float
    mode: np.ndarray  # (P + 1,) of the coefficients and the log scale
    covariance: np.ndarray
    log_likelihood: float  # of the numbers in their own unit


def inside_ranges(
    numbers: np.ndarray,
    limits: np.ndarray,
    known: pd.DataFrame,
    shape: tuple[int, int],
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """Draw numbers (n, K) inside the ranges, with log weights (n, K, T), for `shape` (K, T).

    `numbers` (N,) are NaN for a gap, and `limits` (N, 2) are NaN unless the case has a range.
    """
    is_range = ~np.isnan(limits[:, 0])
    is_seen, bounds = ~np.isnan(numbers), limits[is_range]
    features = Features(known[is_seen])
    design = np.column_stack([np.ones(len(known)), features.of(known)])
    deviations = [
        _MAIN_SD if feature.group == MAIN_EFFECTS else _OTHER_SD for feature in features.described
    ]
    priors = np.array([_WIDE_SD, *deviations, 1.0])
    fit = _best_fit(numbers[is_seen], limits[is_seen], design[is_seen], priors)
    is_logged, centre, spread, mode, covariance, _ = fit
    if is_logged or np.nanmin(numbers) >= 0:
        bounds = bounds.clip(0)
    ends = (_on_scale(bounds, is_logged) - centre) / spread

    def inside(parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return design[is_range] @ parameters[:-1], np.exp(parameters[-1])

    count, draws = shape
    # Each case has its own grid in its own order, so no cut is favoured, and no two columns agree.
    steps = rng.permuted(np.tile(np.arange(count), (len(ends), 1)), axis=1)
    levels = (steps + rng.uniform(0.02, 0.98, (len(ends), 1))) / count
    means, scale = inside(mode[:, None])
    low, high = np.hsplit((ends - means) / scale, 2)
    points = scipy.stats.truncnorm.ppf(levels, low, high, means, scale)
    drawn_means, drawn_scales = inside(rng.multivariate_normal(mode, covariance, draws).T)
    weights = scipy.stats.norm.logpdf(points[..., None], drawn_means[:, None], drawn_scales)
    weights -= scipy.stats.norm.logpdf(points, means, scale)[..., None]
    points = centre + spread * points
    lowest, highest = np.hsplit(np.nextafter(bounds, bounds[:, ::-1]), 2)
    if is_logged:
        points = np.exp(points)
    return np.clip(points, lowest, highest), weights


def _best_fit(
    numbers: np.ndarray, limits: np.ndarray, design: np.ndarray, priors: np.ndarray
) -> _Fit:
    """For the cases that have a number or a range."""
    is_exact = np.isnan(limits[:, 0])
    if (limits[:, 1] <= 0).any() or not (numbers > 0).any():
        return _fit(numbers, limits, design, priors, is_logged=False)
    # A zero has no logarithm. So that the two scales are judged on the same data, it counts on
    # both as lying below the least positive number, as does a negative one.
    least = numbers[numbers > 0].min()
    is_low = is_exact & (numbers <= 0)
    censored = np.where(is_low[:, None], [-np.inf, least], limits)
    raw, logged = (
        _fit(np.where(numbers > 0, numbers, least), censored, design, priors, is_logged)
        for is_logged in (False, True)
    )
    if logged.log_likelihood > raw.log_likelihood:
        return logged
    return _fit(numbers, limits, design, priors, is_logged=False) if is_low.any() else raw


def _fit(
    numbers: np.ndarray, limits: np.ndarray, design: np.ndarray, priors: np.ndarray, is_logged: bool
) -> _Fit:
    is_exact, scaled = np.isnan(limits[:, 0]), _on_scale(numbers, is_logged)
    centre, spread = scaled.mean(), scaled.std() or 1
    exact = (scaled[is_exact] - centre) / spread
    ends = (_on_scale(limits[~is_exact], is_logged) - centre) / spread
    mode, covariance, loss = _censored_regression(
        design[is_exact], exact, design[~is_exact], ends, priors
    )
    log_slopes = -len(exact) * np.log(spread) - (scaled[is_exact].sum() if is_logged else 0)
    return _Fit(is_logged, centre, spread, mode, covariance, log_slopes - loss)


def _on_scale(values: np.ndarray, is_logged: bool) -> np.ndarray:
    with np.errstate(divide="ignore"):  # a range may start at 0
        return np.log(values.clip(0)) if is_logged else values


def _censored_regression(
    design: np.ndarray, exact: np.ndarray, ranged: np.ndarray, ends: np.ndarray, priors: np.ndarray
) -> tuple[np.ndarray, np.ndarray, float]:
    """Return the parameters' mode (P + 1,), their covariance, and minus the log density there."""

    def loss(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        coefficients, scale = parameters[:-1], np.exp(parameters[-1])
        errors = (exact - design @ coefficients) / scale
        edges = (ends - (ranged @ coefficients)[:, None]) / scale
        # A range above the mean is mirrored, since the lower tail keeps its precision.
        mirrored = np.where(edges[:, :1] > 0, -edges[:, ::-1], edges)
        lower, upper = scipy.stats.norm.logcdf(mirrored).T
        log_masses = upper + np.log1p(-np.exp(lower - upper))
        densities = np.exp(scipy.stats.norm.logpdf(edges) - log_masses[:, None]) * [1, -1]
        value = log_masses.sum() - errors @ errors / 2 - len(errors) * parameters[-1]
        slope = np.append(
            (errors @ design + densities.sum(axis=1) @ ranged) / scale,
            (errors**2 - 1).sum() + (densities * np.where(np.isinf(edges), 0, edges)).sum(),
        )
        return ((parameters / priors) ** 2).sum() / 2 - value, parameters / priors**2 - slope

    limits = [(None, None)] * (len(priors) - 1) + [(-5, 5)]
    mode = scipy.optimize.minimize(loss, np.zeros(len(priors)), jac=True, bounds=limits).x
    curvature = scipy.optimize.approx_fprime(mode, lambda parameters: loss(parameters)[1], 1e-6)
    curvatures, directions = np.linalg.eigh(curvature + curvature.T)
    covariance = directions * (2 / np.maximum(curvatures, 2 / _WIDE_SD**2)) @ directions.T
    return mode, covariance, loss(mode)[0]
