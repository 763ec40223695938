"""What lies inside a result such as `<0.5`, by a censored normal regression (Tobit).

The numbers are taken as they are or on the log scale, whichever gives them the greater likelihood.
As with any imputation, the model holds the products of the question's own columns, and its spread
may differ with them. Each range gets a few numbers, which are quantiles of its case's truncated
distribution. Draws of the regression's parameters then reweight those.

Shapes: N cases, of which n have a range; P coefficients of the mean and Q of the log spread;
K numbers for each range; T draws.

References
----------
Lubin and others (2004), "Epidemiologic evaluation of measurement data in the presence of detection
limits", Environmental Health Perspectives 112.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy  # which loads its slow parts only when they are used
from numpy.typing import ArrayLike

from bdl_pymc.data.features import MAIN_EFFECTS, Features, choose_encoding
from bdl_pymc.data.interactions import Effects, interactions

_MAIN_SD, _OTHER_SD, _WIDE_SD = 1.0, 0.2, 5.0  # of the priors, for a standardised number
_MOST_PRODUCTS = 30


class _Design(NamedTuple):
    of_mean: np.ndarray  # (cases, P)
    of_spread: np.ndarray  # (cases, Q)
    priors: np.ndarray  # (P + Q,) standard deviations

    def of_rows(self, rows: np.ndarray) -> "_Design":
        return _Design(self.of_mean[rows], self.of_spread[rows], self.priors)

    def means_and_spreads(self, parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """(cases, ...), for parameters (P + Q, ...)."""
        of_mean, of_spread = np.split(parameters, [self.of_mean.shape[1]])
        return self.of_mean @ of_mean, np.exp((self.of_spread @ of_spread).clip(-7, 5))


class _Fit(NamedTuple):
    is_logged: bool
    centre: float  # and `spread`, by which the numbers on that scale are standardised
    spread: float
    mode: np.ndarray  # (P + Q,)
    covariance: np.ndarray
    log_likelihood: float  # of the numbers in their own unit


class RangeModel:
    """The regression for one column, fitted once for any number of draws.

    `numbers` (N,) are NaN for a gap, and `limits` (N, 2) are NaN unless the case has a range.
    The `known` columns predict them, and a question reads those that are `asked`.
    """

    def __init__(
        self, numbers: np.ndarray, limits: np.ndarray, known: pd.DataFrame, asked: Sequence[str]
    ) -> None:
        self.is_range, is_seen = ~np.isnan(limits[:, 0]), ~np.isnan(numbers)
        design = _design(known, asked, is_seen)
        self._fit = _best_fit(numbers[is_seen], limits[is_seen], design.of_rows(is_seen))
        self._design, self._bounds = design.of_rows(self.is_range), limits[self.is_range]
        if self._fit.is_logged or np.nanmin(numbers) >= 0:
            self._bounds = self._bounds.clip(0)

    def draw(
        self, shape: tuple[int, int], rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Draw numbers (n, K) inside the ranges, with log weights (n, K, T), for `shape` (K, T)."""
        is_logged, centre, spread, mode, covariance, _ = self._fit
        bounds, inside = self._bounds, self._design.means_and_spreads
        ends = (_on_scale(bounds, is_logged) - centre) / spread

        count, draws = shape
        # Each case has its own grid and order, so no cut is favoured, and no two columns agree.
        steps = rng.permuted(np.tile(np.arange(count), (len(ends), 1)), axis=1)
        levels = (steps + rng.uniform(0.02, 0.98, (len(ends), 1))) / count
        means, scale = inside(mode[:, None])
        low, high = np.hsplit((ends - means) / scale, 2)
        points = scipy.stats.truncnorm.ppf(levels, low, high, means, scale)
        drawn_means, drawn_scales = inside(rng.multivariate_normal(mode, covariance, draws).T)
        weights = scipy.stats.norm.logpdf(
            points[..., None], drawn_means[:, None], drawn_scales[:, None]
        )
        weights -= scipy.stats.norm.logpdf(points, means, scale)[..., None]
        points = centre + spread * points
        lowest, highest = np.hsplit(np.nextafter(bounds, bounds[:, ::-1]), 2)
        if is_logged:
            points = np.exp(points)
        return np.clip(points, lowest, highest), weights


def _design(known: pd.DataFrame, asked: Sequence[str], is_seen: np.ndarray) -> _Design:
    encodings = {str(name): choose_encoding(cells[is_seen]) for name, cells in known.items()}
    features, constant = Features(known, chosen=encodings), np.ones((len(known), 1))
    own = [Effects.of(encodings[n], encodings[n].of(known[n])) for n in asked if n in encodings]
    products = interactions(own, len(known), _MOST_PRODUCTS)
    of_spread = np.hstack([constant, *(effects.main.T for effects in own)])
    priors: list[ArrayLike] = [
        [_WIDE_SD],
        [_MAIN_SD if each.group == MAIN_EFFECTS else _OTHER_SD for each in features.described],
        np.full(products.shape[1], _OTHER_SD),
        [_MAIN_SD],
        np.full(of_spread.shape[1] - 1, _OTHER_SD),
    ]
    of_mean = np.hstack([constant, features.of(known), products])
    return _Design(of_mean, of_spread, np.concatenate(priors))


def _best_fit(numbers: np.ndarray, limits: np.ndarray, design: _Design) -> _Fit:
    """For the cases that have a number or a range."""
    is_exact = np.isnan(limits[:, 0])
    if (limits[:, 1] <= 0).any() or not (numbers > 0).any():
        return _fit(numbers, limits, design, is_logged=False)
    # A zero has no logarithm. So that the two scales are judged on the same data, it counts on
    # both as lying below the least positive number, as does a negative one.
    least = numbers[numbers > 0].min()
    is_low = is_exact & (numbers <= 0)
    censored = np.where(is_low[:, None], [-np.inf, least], limits)
    raw, logged = (
        _fit(np.where(numbers > 0, numbers, least), censored, design, is_logged)
        for is_logged in (False, True)
    )
    if logged.log_likelihood > raw.log_likelihood:
        return logged
    return _fit(numbers, limits, design, is_logged=False) if is_low.any() else raw


def _fit(numbers: np.ndarray, limits: np.ndarray, design: _Design, is_logged: bool) -> _Fit:
    is_exact, scaled = np.isnan(limits[:, 0]), _on_scale(numbers, is_logged)
    centre, spread = scaled.mean(), scaled.std() or 1
    exact = (scaled[is_exact] - centre) / spread
    ends = (_on_scale(limits[~is_exact], is_logged) - centre) / spread
    mode, covariance, loss = _censored_regression(
        design.of_rows(is_exact), exact, design.of_rows(~is_exact), ends
    )
    log_slopes = -len(exact) * np.log(spread) - (scaled[is_exact].sum() if is_logged else 0)
    return _Fit(is_logged, centre, spread, mode, covariance, log_slopes - loss)


def _on_scale(values: np.ndarray, is_logged: bool) -> np.ndarray:
    with np.errstate(divide="ignore"):  # a range may start at 0
        return np.log(values.clip(0)) if is_logged else values


def _censored_regression(
    design: _Design, exact: np.ndarray, ranged: _Design, ends: np.ndarray
) -> tuple[np.ndarray, np.ndarray, float]:
    """Return the parameters' mode (P + Q,), their covariance, and minus the log density there."""
    priors = design.priors

    def loss(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        means, spreads = design.means_and_spreads(parameters)
        range_means, range_spreads = ranged.means_and_spreads(parameters)
        errors = (exact - means) / spreads
        edges = (ends - range_means[:, None]) / range_spreads[:, None]
        # A range above the mean is mirrored, since the lower tail keeps its precision.
        mirrored = np.where(edges[:, :1] > 0, -edges[:, ::-1], edges)
        lower, upper = scipy.stats.norm.logcdf(mirrored).T
        log_masses = upper + np.log1p(-np.exp(lower - upper))
        densities = np.exp(scipy.stats.norm.logpdf(edges) - log_masses[:, None]) * [1, -1]
        value = log_masses.sum() - errors @ errors / 2 - np.log(spreads).sum()
        by_edges = (densities * np.where(np.isinf(edges), 0, edges)).sum(axis=1)
        slope = np.append(
            errors / spreads @ design.of_mean
            + densities.sum(axis=1) / range_spreads @ ranged.of_mean,
            (errors**2 - 1) @ design.of_spread + by_edges @ ranged.of_spread,
        )
        return ((parameters / priors) ** 2).sum() / 2 - value, parameters / priors**2 - slope

    mode = scipy.optimize.minimize(loss, np.zeros(len(priors)), jac=True, method="L-BFGS-B").x
    curvature = scipy.optimize.approx_fprime(mode, lambda parameters: loss(parameters)[1], 1e-6)
    curvatures, directions = np.linalg.eigh(curvature + curvature.T)
    covariance = directions * (2 / np.maximum(curvatures, 2 / _WIDE_SD**2)) @ directions.T
    return mode, covariance, loss(mode)[0]
