"""The PyTensor Op that sums the missing cells out of the likelihood."""

import hashlib
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import DisconnectedType, grad_not_implemented
from pytensor.graph import Apply, Op
from pytensor.link.numba.dispatch.basic import numba_njit, register_funcify_default_op_cache_key

from bdl_pymc.propagation import sweeps
from bdl_pymc.propagation.program import Program, Steps
from bdl_pymc.propagation.sweeps import marginal_likelihood


class MarginalLikelihood(Op):
    """From all CPT entries (F,) to the log-likelihood of the observed cells and its gradient.

    The study enters as constant inputs, so that one compiled form serves every net.
    """

    __props__ = ()

    def make_node(self, theta: Any, *study: np.ndarray) -> Apply:
        theta = pt.as_tensor(theta).astype("float64")
        constants = [pt.constant(array, dtype=array.dtype) for array in study]
        return Apply(self, [theta, *constants], [pt.dscalar(), theta.type()])

    def perform(self, node: Apply, inputs: Sequence[np.ndarray], outputs: list[list[Any]]) -> None:
        theta, observed, *steps = map(np.array, inputs)
        value, outputs[1][0] = marginal_likelihood(Steps(*steps), observed, theta)
        outputs[0][0] = np.asarray(value)

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[True, True]] + [[False, False] for _ in node.inputs[1:]]

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Any]:
        constants = [DisconnectedType()() for _ in inputs[1:]]
        if not isinstance(cotangents[1].type, DisconnectedType):
            return [grad_not_implemented(self, 0, inputs[0], "no second derivative"), *constants]
        return [cotangents[0] * outputs[1], *constants]


@register_funcify_default_op_cache_key(MarginalLikelihood)
def _numba_form(op: MarginalLikelihood, **_: Any) -> tuple[Callable[..., Any], int]:
    @numba_njit
    def likelihood(theta: np.ndarray, observed: np.ndarray, *steps: np.ndarray) -> Any:
        value, gradient = marginal_likelihood(Steps(*steps), observed, theta)
        return np.asarray(value), gradient

    # PyTensor keeps compiled graphs on disk, and must drop them when the kernels change.
    version = hashlib.sha256(inspect.getsource(sweeps).encode()).hexdigest()
    return likelihood, int(version[:12], 16)


def log_likelihood(program: Program, theta: Any) -> Any:
    return MarginalLikelihood()(theta, program.observed_counts, *program.steps)[0]
