"""What lies inside a result such as `<0.5`, by a censored normal regression (Tobit).

Positive numbers are taken on the log scale. Each range gets a few numbers, which are quantiles of
its case's truncated distribution. Draws of the regression's parameters then reweight those.

Shapes: N cases, of which n have a range; P coefficients; K numbers for each range; T draws.

References
----------
Lubin and others (2004), "Epidemiologic evaluation of measurement data in the presence of detection
limits", Environmental Health Perspectives 112.
"""

import numpy as np
import pandas as pd
import scipy  # which loads its slow parts only when they are used

from bdl_pymc.data.features import MAIN_EFFECTS, Features

_MAIN_SD, _OTHER_SD, _WIDE_SD = 1.0, 0.2, 5.0  # of the priors, for a standardised number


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
    is_exact = ~np.isnan(numbers) & ~is_range
    exact, bounds = numbers[is_exact], limits[is_range]
    if np.nanmin(numbers) >= 0:
        bounds = bounds.clip(0)
    is_logged = np.nanmin(numbers) > 0
    seen, ends = numbers[~np.isnan(numbers)], bounds
    if is_logged:
        with np.errstate(divide="ignore"):  # a range may start at 0
            seen, exact, ends = np.log(seen), np.log(exact), np.log(ends)
    centre, spread = seen.mean(), seen.std() or 1
    exact, ends = (exact - centre) / spread, (ends - centre) / spread

    features = Features(known[is_exact | is_range])
    design = np.column_stack([np.ones(len(known)), features.of(known)])
    deviations = [
        _MAIN_SD if feature.group == MAIN_EFFECTS else _OTHER_SD for feature in features.described
    ]
    mode, covariance = _censored_regression(
        design[is_exact], exact, design[is_range], ends, np.array([_WIDE_SD, *deviations, 1.0])
    )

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


def _censored_regression(
    design: np.ndarray, exact: np.ndarray, ranged: np.ndarray, ends: np.ndarray, priors: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the mode (P + 1,) of the coefficients and the log scale, and their covariance."""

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
    return mode, directions * (2 / np.maximum(curvatures, 2 / _WIDE_SD**2)) @ directions.T
