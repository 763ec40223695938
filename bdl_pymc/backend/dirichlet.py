"""A Dirichlet for rows of a table, whose chains start where the data point.

    start = (counts + seen) / their sum,    with `seen` the counts of the fully observed families

From the prior's centre, every chain can settle in one minor mode, which R-hat cannot see. The start
is the distribution's support point and not an `initval`, since `pm.compute_log_likelihood`, `pm.do`
and `pm.observe` refuse a model that has those.
"""

from typing import Any

import numpy as np
import pymc as pm
from pymc.distributions.distribution import _support_point
from pytensor.tensor.random import basic


class DirichletRV(basic.DirichletRV):
    """It has its parent's name, which is what PyMC shows in a model's graph."""

    __props__ = (*basic.DirichletRV.__props__, "seen", "shape")

    def __init__(self, seen: bytes, shape: tuple[int, ...], **properties: Any) -> None:
        super().__init__(**properties)
        self.seen, self.shape = seen, shape  # an Op's properties must be hashable

    def __str__(self) -> str:
        return "dirichlet_rv"


class DirichletRows(pm.Dirichlet):
    """`pm.Dirichlet(counts)` in the shape of `seen`."""

    @classmethod
    def dist(cls, counts: Any, seen: np.ndarray, **_: Any) -> Any:
        plain = pm.Dirichlet.dist(counts, shape=seen.shape)
        op = DirichletRV(seen.astype(float).tobytes(), seen.shape)
        return op.make_node(*plain.owner.inputs).default_output()


@_support_point.register(DirichletRV)
def _start(op: DirichletRV, rows: Any, rng: Any, size: Any, counts: Any) -> Any:
    updated = counts + np.frombuffer(op.seen).reshape(op.shape)
    return updated / updated.sum(axis=-1, keepdims=True)
