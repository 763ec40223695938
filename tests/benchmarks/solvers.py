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


def cox(terms, time, event, weights):
    """The first term's log hazard ratio, by Breslow's partial likelihood."""
    order = np.argsort(time)
    terms = (terms - terms.mean(0))[order]
    time, event, weights = time[order], event[order], weights[order]
    first, last = _ends_of_ties(time)
    coefficients = np.zeros(terms.shape[1])
    for _ in range(NEWTON_STEPS):
        risk = np.exp(terms @ coefficients)
        at_risk = _sums_onward(weights * risk)[first]
        centre = _sums_onward((terms.T * weights * risk).T)[first] / at_risk[:, None]
        jumps = weights * event / at_risk
        hazard = np.cumsum(jumps)[last]
        drift = np.cumsum(centre * jumps[:, None], 0)[last]
        information = (terms.T * weights * risk * hazard) @ terms
        information -= (centre.T * weights * event) @ centre
        information += 1e-6 * np.eye(len(coefficients))
        step = np.linalg.solve(information, (weights * event) @ (terms - centre))
        coefficients += step / max(1, np.abs(step * terms.std(0)).max())
        if np.abs(step).max() < TOLERANCE:
            break
    scores = event[:, None] * (terms - centre) - risk[:, None] * (terms * hazard[:, None] - drift)
    return coefficients[0], scores[np.argsort(order)] @ np.linalg.inv(information)[0]


def risk(time, event, horizon, weights):
    """One less the Kaplan-Meier survival at the horizon."""
    order = np.argsort(time)
    time, weights = time[order], weights[order]
    event = event[order] * (time <= horizon)
    first, last = _ends_of_ties(time)
    onward = _sums_onward(weights)
    at_risk = onward[first]
    deaths = np.bincount(first, weights * event, len(time))
    survival = np.prod(1 - deaths / onward)
    influence = survival * (event / at_risk - np.cumsum(weights * event / at_risk**2)[last])
    return 1 - survival, influence[np.argsort(order)]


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


def _ends_of_ties(time):
    """For each of some sorted times, the first and the last row that share it."""
    return np.searchsorted(time, time), np.searchsorted(time, time, "right") - 1


def _sums_onward(values):
    return np.cumsum(values[::-1], 0)[::-1]
