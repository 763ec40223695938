"""Any parameter as a target. Its loss is its posterior variance, added up over its elements.

A parameter is a variable of the trace's posterior, such as "beta"; some of its elements, named as
ArviZ does, such as "effect[north]"; or draws that the user has computed from those.

Shapes: S draws of P elements.
"""

from typing import Any, NoReturn

import numpy as np
import xarray as xr

from bdl_pymc.buying.losses.loss import Average, Loss
from bdl_pymc.errors import BDLError, listing, suggest
from bdl_pymc.posterior.draws import Posterior
from bdl_pymc.questions.estimator import Answering


class Parameter(Loss):
    kind, is_of_tables = "variance", False

    def __init__(self, name: str, draws: np.ndarray) -> None:
        if draws.dtype.kind not in "fiub" or not draws.size or not np.isfinite(draws).all():
            raise BDLError(f"The draws of {name} must all be finite numbers.")
        self.names, self._centred = (name,), draws - draws.mean(axis=0, dtype=float)

    def quantities(self, answers: Answering) -> np.ndarray:
        return self._centred

    def shares(self, answers: Answering, average: Average) -> np.ndarray:
        variances = average(self._centred**2) - average(self._centred) ** 2
        return variances.sum(axis=1, keepdims=True)

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise BDLError(
            f"{listing(self.names)} is known only by its draws, which serve for rankings, plans "
            "and forecasts of a budget, but not for this."
        )

    realised = curvature = gains = depends_on = _refuse


def with_parameters(posterior: Posterior, target: Any) -> Any:
    """The target, with a loss in place of each parameter. Variables and questions stay as text."""
    if isinstance(target, list | tuple):
        if target and all(isinstance(item, int | float | np.number) for item in target):
            return _of_array(posterior, target)
        return [with_parameters(posterior, item) for item in target]
    if isinstance(target, str):
        if target in posterior.net.states:
            return target
        draws = _named(posterior, target)
        return target if draws is None else _of_array(posterior, draws, target)
    is_numeric = hasattr(target, "__array__") and np.asarray(target).dtype.kind in "fiub"
    return _of_array(posterior, target) if is_numeric else target


def _named(posterior: Posterior, text: str) -> xr.DataArray | None:
    variables = xr.Dataset() if posterior.variables is None else posterior.variables
    if text in variables.data_vars:
        return variables[text]
    name, _, labels = text.removesuffix("]").rpartition("[")
    if name not in variables.data_vars:
        if text.isidentifier() and posterior.method == "attached":
            known = [*posterior.net.variables, *map(str, variables.data_vars)]
            raise BDLError(f"There is no variable or parameter {text!r}. {suggest(text, known)}")
        return None
    draws = variables[name]
    dims = [dim for dim in draws.dims if dim not in ("chain", "draw")]
    wanted = labels.split(",", len(dims) - 1)  # the last may hold commas of its own
    if not dims:
        raise BDLError(f"{name} is a single number, and has no element [{labels}].")
    for dim, label in zip(dims, map(str.strip, wanted), strict=False):
        known = [str(value) for value in draws[dim].to_numpy()]
        if label not in known:
            raise BDLError(f"{name} has no element {label!r} along {dim}. {suggest(label, known)}")
        draws = draws.isel({dim: known.index(label)})
    return draws


def _of_array(posterior: Posterior, draws: Any, name: str = "the target") -> Parameter:
    shape, size = posterior.theta.shape[:2], len(posterior.draws)
    if isinstance(draws, xr.DataArray):
        draws = draws.unstack()  # as `az.extract` gives them, perhaps shuffled
        if {"chain", "draw"} <= set(draws.dims):
            draws = draws.transpose("chain", "draw", ...)
            if draws.shape[:2] == shape and posterior.variables is not None:
                draws = draws.reindex_like(posterior.variables[["chain", "draw"]])
    values = np.asarray(draws)
    if values.shape[:2] != shape and values.shape[:1] != (size,):
        raise BDLError(
            f"A target of draws needs one for each of the trace's, so its shape must start with "
            f"{shape} or ({size},), and not be {values.shape}."
        )
    return Parameter(name, values.reshape(size, values.size // size))
