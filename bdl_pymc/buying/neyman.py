"""The variance of a two-phase sample, and Neyman's allocation, which makes it least.

An answer is a mean of influence values. Let s_i^2 be the variance of case i's influence, given what
is known before its test, and pi_i the inclusion probability of cases like it. Then

    variance = complete + sum_i s_i^2 (1 / pi_i - 1)

The first part is what would be left if every case were tested, and only new cases lower it. For a
given sum of money, the second is least where pi_i is proportional to s_i / sqrt(price).

Plans, protocols, grants and the classical baselines all take these formulas from here.
Shapes: H cases or strata.

References
----------
Neyman (1938), "Contribution to the theory of sampling human populations", JASA 33.
Robins, Rotnitzky and Zhao (1994), "Estimation of regression coefficients when some regressors are
not always observed", JASA 89.
"""

from typing import Any

import numpy as np


def merit(deviations: np.ndarray, prices: Any) -> np.ndarray:
    """What the inclusion probabilities should be in proportion to."""
    return deviations / np.sqrt(prices)


def allocation(wanted: np.ndarray, least: float = 0.0, so_far: Any = 0.0) -> np.ndarray:
    """This round's inclusion probabilities, which raise those `so_far` to the `wanted` ones."""
    return np.clip((wanted - so_far) / (1 - so_far), least, 1)


def variance(
    complete: np.ndarray,
    within: np.ndarray,
    inclusion: np.ndarray,
    growth: float = 0.0,
    inclusion_if_new: Any = 1.0,
) -> np.ndarray:
    """From the variances s^2 `within` (H, ...), and the inclusion probabilities (..., H).

    `growth` is the number of new cases for each present one, which they are taken to be like.
    """
    overall = (inclusion + growth * inclusion_if_new) / (1 + growth)
    return (complete + np.tensordot(1 / overall - 1, within, 1)) / (1 + growth)
