"""Weighted estimators in plain NumPy, which use no part of the product.

Each takes weights that sum to 1, and gives its estimate and each row's influence on it. To first
order, the estimate's error is the weighted mean of the influences.
"""

import numpy as np
from scipy.special import expit

NEWTON_STEPS, TOLERANCE = 40, 1e-7

# By family: the mean from the linear predictor, and the variance from the mean.
FAMILIES = {
    "linear": (lambda predictor: predictor, np.ones_like),
    "logistic": (expit, lambda mean: mean * (1 - mean)),
    "poisson": (np.exp, lambda mean: mean),
}


def mean(values, weights):
    estimate = weights @ values
    return estimate, values - estimate


def difference(values, group, weights):
    """The mean where `group` is 1, less the mean where it is 0."""
    share, rest = weights @ group, weights @ (1 - group)
    one = weights @ (values * group) / share
    zero = weights @ (values * (1 - group)) / rest
    return one - zero, group * (values - one) / share - (1 - group) * (values - zero) / rest


def regression(family, terms, outcome, weights):
    """The first term's coefficient, in a generalised linear model with an intercept."""
    design = _with_intercept(terms)
    coefficients, information, fitted = _generalised_linear(family, design, outcome, weights)
    return coefficients[0], (design @ np.linalg.inv(information)[0]) * (outcome - fitted)


def effect(family, exposure, confounders, outcome, weights):
    """The standardised difference between exposure 1 and 0, by AIPW (Robins et al. 1994)."""
    design = _with_intercept(confounders)
    propensity = _generalised_linear("logistic", design, exposure, weights)[2]
    arms = []
    for is_in_arm, probability in ((exposure, propensity), (1 - exposure, 1 - propensity)):
        fitted = _generalised_linear(family, design, outcome, weights * is_in_arm)[2]
        arms.append(fitted + is_in_arm * (outcome - fitted) / probability)
    return mean(arms[0] - arms[1], weights)


def cox(terms, time, event, weights, entry=None, strata=None):
    """The first term's log hazard ratio, by Efron's partial likelihood."""
    entry = np.full(len(time), -np.inf) if entry is None else entry
    strata = np.zeros(len(time)) if strata is None else strata
    parts = [np.flatnonzero(strata == stratum) for stratum in np.unique(strata)]
    sets = [_RiskSets(entry[rows], time[rows], event[rows]) for rows in parts]
    terms = terms - terms.mean(0)
    coefficients, scores = np.zeros(terms.shape[1]), np.zeros(terms.shape)
    for _ in range(NEWTON_STEPS):
        information = 1e-6 * np.eye(len(coefficients))
        for rows, each in zip(parts, sets, strict=True):
            scores[rows], more = _efron(terms[rows], weights[rows], coefficients, each)
            information += more
        step = np.linalg.solve(information, weights @ scores)
        coefficients += step / max(1, np.abs(step * terms.std(0)).max())
        if np.abs(step).max() < TOLERANCE:
            break
    return coefficients[0], scores @ np.linalg.inv(information)[0]


def risk(time, event, horizon, weights, entry=None, competing=0):
    """Aalen and Johansen's cumulative incidence at the horizon, with its influence."""
    entry = np.full(len(time), -np.inf) if entry is None else entry
    sets = _RiskSets(entry, time, np.maximum(event, competing) * (time <= horizon))
    is_asked, at_risk = event[sets.rows], sets.at_risk(weights)
    jumps = weights[sets.rows] / at_risk
    # Tied events share a risk set, so each finds the survival from before them all.
    steps = np.bincount(sets.first_tie, jumps, len(jumps))
    survival = np.append(1, np.cumprod(1 - steps))[sets.first_tie]
    curve = np.cumsum(survival * jumps * is_asked)
    effects = (survival * is_asked - (curve[-1] - curve)) / at_risk
    influence = -sets.while_followed(effects * jumps)
    influence[sets.rows] += effects
    return curve[-1], influence


class _RiskSets:
    """Sums for each of the events, whose `rows` are in order of time."""

    def __init__(self, entry, time, event):
        self.entry, self.time = entry, time
        self.rows = np.flatnonzero(event)[np.argsort(time[event > 0])]
        self.moments = time[self.rows]
        self.first_tie = np.searchsorted(self.moments, self.moments)
        self.end_of_ties = np.searchsorted(self.moments, self.moments, "right")
        self.orders = np.argsort(time), np.argsort(entry)

    def at_risk(self, values):
        """Those that have entered, less those that have left."""
        left, entered = (
            _running(values[order])[np.searchsorted(times[order], self.moments)]
            for times, order in zip((self.time, self.entry), self.orders, strict=True)
        )
        return entered - left

    def over_ties(self, values):
        sums = _running(values)
        return sums[self.end_of_ties] - sums[self.first_tie]

    def while_followed(self, values):
        start, end = (np.searchsorted(self.moments, t, "right") for t in (self.entry, self.time))
        sums = _running(values)
        return sums[end] - sums[start]


def _efron(terms, weights, coefficients, sets):
    """One stratum's score residuals and information."""
    rows, risk = sets.rows, np.exp(terms @ coefficients)
    ties = (sets.end_of_ties - sets.first_tie)[:, None]
    gone = (np.arange(len(rows)) - sets.first_tie)[:, None] / ties
    masses = (weights * risk)[:, None] * np.column_stack([np.ones(len(terms)), terms])
    totals = sets.at_risk(masses) - gone * sets.over_ties(masses[rows])
    moments, mean_weights = totals / totals[:, :1], sets.over_ties(weights[rows, None]) / ties
    jumps, centres = mean_weights / totals[:, :1] * moments, moments[:, 1:]
    exposure = sets.while_followed(jumps)
    exposure[rows] -= sets.over_ties(gone * jumps)
    scores = -risk[:, None] * (terms * exposure[:, :1] - exposure[:, 1:])
    scores[rows] += terms[rows] - sets.over_ties(centres) / ties
    information = (terms.T * weights * risk * exposure[:, 0]) @ terms
    return scores, information - (centres * mean_weights).T @ centres


def _running(values):
    return np.concatenate([np.zeros((1, *values.shape[1:])), np.cumsum(values, 0)])


def _generalised_linear(family, design, outcome, weights):
    """The coefficients, their information, and each row's fitted mean."""
    mean_of, variance_of = FAMILIES[family]
    coefficients = np.zeros(design.shape[1])
    for _ in range(NEWTON_STEPS):
        fitted = mean_of(design @ coefficients)
        information = (design.T * weights * variance_of(fitted)) @ design
        information += 1e-9 * np.eye(len(coefficients))
        step = np.linalg.solve(information, (weights * (outcome - fitted)) @ design)
        coefficients += step
        if np.abs(step).max() < TOLERANCE:
            break
    return coefficients, information, fitted


def _with_intercept(terms):
    return np.column_stack([terms, np.ones(len(terms))])
