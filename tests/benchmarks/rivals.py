"""What a two-phase specialist would do by hand, in plain NumPy. It uses no part of the product.

The estimator is generalised raking on influence values that are imputed from every other column
(Breslow et al. 2009; Han, Shaw and Lumley 2021). The design is Neyman's, case by case (Zrnic and
Candes 2024).

Throughout, `x` holds the predictors and `z` the costly column, which is known where `seen`.
`rows` holds the question's other columns: y, time, and then the adjusters.
"""

import numpy as np
import pandas as pd
from scipy.special import expit
from scipy.stats import norm

from tests.benchmarks import solvers

IMPUTATIONS, FOLDS = 10, 5


def solve(kind, z, rows, weights):
    """The weighted answer, and each row's influence."""
    y, time, weights = rows[:, 0], rows[:, 1], weights / weights.sum()
    if kind in ("share", "mean"):
        return solvers.mean(z, weights)
    if kind == "outcome":
        return solvers.difference(z, y, weights)
    if kind == "exposure":
        return solvers.difference(y, z, weights)
    terms = np.column_stack([z, rows[:, 2:]])
    if kind == "hazard":
        return solvers.cox(terms, time, y, weights)
    return solvers.regression({"slope": "linear", "odds": "logistic"}[kind], terms, y, weights)


def features(frame):
    """Dummies, and normal scores for numbers, each with unit variance. A gap counts as the mean."""
    numbers = frame.select_dtypes("number")
    scores = norm.ppf((numbers.rank() - 0.5) / numbers.count())
    blocks = [pd.DataFrame(scores, index=frame.index).fillna(0)]
    others = frame.drop(columns=list(numbers))
    if others.shape[1]:
        blocks.append(pd.get_dummies(others, dtype=float))
    x = np.column_stack(blocks)
    x = x[:, x.std(0) > 0]
    return np.column_stack([np.ones(len(x)), (x - x.mean(0)) / x.std(0)])


def logistic_ridge(x, z):
    """Logistic regression, with the penalty that has the best Laplace evidence."""
    fits, coefficients = [], np.zeros(x.shape[1])
    for penalty in (1000, 100, 30, 10, 3, 1):
        prior = np.r_[0.1, np.full(x.shape[1] - 1, penalty)]
        for _ in range(30):
            fitted = expit(x @ coefficients)
            curvature = (x.T * (fitted * (1 - fitted))) @ x + np.diag(prior)
            step = np.linalg.solve(curvature, x.T @ (z - fitted) - prior * coefficients)
            coefficients = coefficients + step
            if np.abs(step).max() < 1e-3:
                break
        log_odds = x @ coefficients
        log_posterior = z @ log_odds - np.logaddexp(0, log_odds).sum() - prior @ coefficients**2 / 2
        evidence = log_posterior + np.log(prior).sum() / 2 - np.linalg.slogdet(curvature)[1] / 2
        fits.append((evidence, coefficients))
    return max(fits, key=lambda fit: fit[0])[1]


def linear_ridge(x, z):
    """Least squares with the penalty that has the least leave-one-out error, and those errors."""
    fits = []
    for penalty in (0.1, 1, 3, 10, 30, 100, 1000):
        prior = np.r_[0, np.full(x.shape[1] - 1, penalty)]
        inverse = np.linalg.solve(x.T @ x + np.diag(prior), x.T)
        coefficients, leverage = inverse @ z, np.einsum("ij,ji->i", x, inverse)
        fits.append((coefficients, (z - x @ coefficients) / (1 - leverage)))
    return min(fits, key=lambda fit: fit[1] @ fit[1])


def imputations(x, z, seen, rng):
    """Evenly spread draws of z for every row, from a model that has not seen that row."""
    levels = (np.arange(IMPUTATIONS)[:, None] + rng.random(len(z))) / IMPUTATIONS
    levels = rng.permuted(levels, axis=0)
    folds, draws = rng.integers(FOLDS, size=len(z)), np.empty(levels.shape)
    for fold in range(FOLDS):
        train, here = seen & (folds != fold), folds == fold
        if set(z[seen]) <= {0, 1}:
            draws[:, here] = levels[:, here] < expit(x[here] @ logistic_ridge(x[train], z[train]))
        else:
            scores = norm.ppf((pd.Series(z[train]).rank().to_numpy() - 0.5) / train.sum())
            coefficients, residuals = linear_ridge(x[train], scores)
            drawn = x[here] @ coefficients + np.quantile(residuals, levels[:, here])
            order = np.argsort(scores)
            draws[:, here] = np.interp(drawn, scores[order], z[train][order])
    return draws


def imputed_influence(kind, x, z, rows, seen, rng):
    draws = imputations(x, z, seen, rng)
    return np.array([solve(kind, draw, rows, np.ones(len(z)))[1] for draw in draws])


def interval(value, influence):
    half = 1.96 * influence.std() / np.sqrt(len(influence))
    return [value, value - half, value + half]


def raked(kind, x, z, rows, seen, chance, rng):
    expected = imputed_influence(kind, x, z, rows, seen, rng).mean(0)
    standardised = (expected - expected.mean()) / (expected.std() + 1e-12)
    auxiliary = np.column_stack([np.ones(len(z)), standardised])
    tested, tilt = auxiliary[seen], np.zeros(2)
    for _ in range(50):
        weights = np.exp(tested @ tilt) / chance[seen]
        gram = (tested.T * weights) @ tested
        tilt += np.clip(np.linalg.lstsq(gram, auxiliary.sum(0) - weights @ tested)[0], -0.3, 0.3)
    value, influence = solve(kind, z[seen], rows[seen], weights)
    augmented = auxiliary @ np.linalg.lstsq(gram, (weights * influence) @ tested)[0]
    augmented[seen] += weights * (influence - augmented[seen])
    return interval(value, augmented)


def labels_alone(kind, z, rows, seen):
    return interval(*solve(kind, z[seen], rows[seen], np.ones(seen.sum())))


def chances(sizes, total):
    """Proportional to the sizes, at most 1, and summing to the total."""
    chance = sizes * total / sizes.sum()
    for _ in range(30):
        chance = np.minimum(1, chance * total / np.minimum(chance, 1).sum())
    return chance


def neyman(kind, x, z, rows, seen, share, explore, rng):
    """Each row's chance, and its expected influence."""
    influence = imputed_influence(kind, x, z, rows, seen, rng)
    need = np.sqrt(influence.var(0) + 0.05 * influence.var(0).mean())
    return (1 - explore) * chances(need, share * len(z)) + explore * share, influence.mean(0)


def oracle_variance(kind, x, z, rows, share, rng):
    """The variance for one case, if design and estimator knew the whole table's regression."""
    chance, expected = neyman(kind, x, z, rows, np.ones(len(z), bool), share, 0, rng)
    influence = solve(kind, z, rows, np.ones(len(z)))[1]
    return influence.var() + np.mean((influence - expected) ** 2 * (1 / chance - 1))
