"""The hyperparameters of a pooled table as PyMC variables, and the Dirichlet counts that they give.

`network/tables/pooled.py` has the model and the shapes. The variables have the names, dimensions
and meanings that they have in a trace from `fit`, so either trace serves the other's tools.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bdl_pymc.network.tables.pooled import HYPERPRIORS, INTERCEPT, Pooled
from bdl_pymc.posterior.names import HyperparameterName

_SMALLEST_MEAN = 1e-50  # PyMC refuses a count that has rounded to zero


def add_pooled_counts(kind: Pooled, names: Sequence[HyperparameterName]) -> Any:
    """Add the hyperparameters to the model in context, and give the counts (*parents, variable)."""
    of_coefficients, of_scales, of_concentration = names
    pm.modelcontext(None).add_coords(of_coefficients.coords | of_scales.coords)
    groups = kind.groups.ravel()

    scales = pm.CustomDist(
        of_scales.name,
        HYPERPRIORS.variance_shape,
        HYPERPRIORS.variance_scale,
        dist=_root_of_inverse_gamma,
        class_name="RootInverseGamma",
        dims=tuple(of_scales.coords),
        **_POSITIVE,
    )
    deviations = pt.where(groups == INTERCEPT, HYPERPRIORS.intercept_sd, scales[groups])
    coefficients = pm.Normal(
        of_coefficients.name, 0, deviations, dims=tuple(of_coefficients.coords)
    )
    concentration = pm.CustomDist(
        of_concentration.name,
        HYPERPRIORS.log_concentration_mean,
        HYPERPRIORS.log_concentration_sd,
        dist=_log_normal,
        class_name="LogNormal",
        **_POSITIVE,
    )

    logits = kind.design @ (coefficients.reshape(kind.groups.shape) @ kind.contrasts)
    ruled_out = np.where(kind.allowed, 0, -np.inf).reshape(len(kind.design), -1)
    means = pt.special.softmax(logits + ruled_out, axis=-1)
    return (concentration * pt.maximum(means, _SMALLEST_MEAN)).reshape(kind.allowed.shape)


def _root_of_inverse_gamma(shape: Any, scale: Any, size: Any) -> Any:
    return pt.sqrt(pm.InverseGamma.dist(shape, scale, size=size))


def _log_normal(mean: Any, deviation: Any, size: Any) -> Any:
    return pm.LogNormal.dist(mean, deviation, size=size)


def _start_at_one(variable: Any, *_: Any) -> Any:
    """With a concentration of one case, the rows start where their own cases point."""
    return pt.ones_like(variable)


_POSITIVE: dict[str, Any] = {
    "default_transform": pm.distributions.transforms.log,
    "support_point": _start_at_one,
}
