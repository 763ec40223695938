"""PyTensor Ops that sum the missing cells out of the likelihood.

    log p(case | theta) = log of the sum, over the ways to fill its gaps, of prod_v theta[entry_v]
    d log p(cases | theta) / d theta[f] = E[count of entry f | cases, theta] / theta[f]

`theta` is all F CPT entries, and `codes` is N cases of V variables. A model's graph holds
`CaseLogLikelihoods`, with one value a case. Two rewrites then spare a sampler needless work:

- The sum over cases becomes `MarginalLikelihood`, which costs by distinct patterns of cells.
- Where another step holds the tables still, it becomes `HeldLikelihood`, which is computed once
  for each move of the tables, and not at every leapfrog step.

References
----------
Binder, Koller, Russell and Kanazawa (1997), "Adaptive probabilistic networks with hidden
variables", Machine Learning 29.
"""

import hashlib
import inspect
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import cachetools
import numba
import numpy as np
import pytensor.tensor as pt
from pytensor.compile import SharedVariable, optdb
from pytensor.gradient import DisconnectedType, grad_not_implemented
from pytensor.graph import Apply, Op, node_rewriter
from pytensor.graph.basic import Constant
from pytensor.graph.rewriting.basic import in2out
from pytensor.graph.traversal import graph_inputs
from pytensor.link.numba.dispatch.basic import (
    generate_fallback_impl,
    numba_njit,
    register_funcify_and_cache_key,
    register_funcify_default_op_cache_key,
)
from pytensor.tensor.math import Sum
from pytensor.tensor.rewriting.basic import register_canonicalize, register_specialize

from bdl_pymc.errors import BDLError
from bdl_pymc.network.case_tables import CaseTables
from bdl_pymc.propagation import sweeps
from bdl_pymc.propagation.inference import case_log_likelihoods
from bdl_pymc.propagation.layout import MISSING
from bdl_pymc.propagation.program import Program, Steps, compile_cases
from bdl_pymc.propagation.sweeps import marginal_likelihood

NO_JAX = (
    "The JAX samplers cannot run the compiled kernels that sum out the missing cells. Use "
    'nuts_sampler="nutpie" or "pymc", with the default backend.'
)
_MOST_HELD_STUDIES = 256  # a model with more is still right, but recomputes their likelihoods


class Programs:
    """A study's `Program` for any codes. The last is kept, since a model asks for one many times.

    It travels with the Ops through every copy of a model. So it also lists, by variable, the names
    of the `hyperparameters` that the net's own kind of table has there.
    """

    def __init__(
        self, tables: CaseTables, hyperparameters: Mapping[str, list[str]] | None = None
    ) -> None:
        self.tables, self.layout, self.hyperparameters = (
            tables,
            tables.layout,
            hyperparameters or {},
        )
        self._last: tuple[np.ndarray, Program] | None = None

    def of(self, codes: np.ndarray, ids: object = None) -> Program:
        last = self._last
        if last is None or not np.array_equal(last[0], codes):
            cards = self.tables.net.layout.cards
            if codes.shape[1] != len(cards) or ((codes < MISSING) | (codes >= cards)).any():
                raise BDLError(
                    f"Each case needs {len(cards)} state positions, with -1 for an empty cell."
                )
            program = compile_cases(self.layout, self.tables.with_patterns(codes), ids)
            last = self._last = codes.copy(), program
        return last[1]


class CaseLogLikelihoods(Op):
    """This Op takes `theta` (F,) and `codes` (N, V), and gives each case's log-likelihood (N,).

    It adds `scales` (N,), the logarithms that were taken out of any evidence in `theta`.
    """

    __props__ = ("programs",)

    def __init__(self, programs: Programs) -> None:
        self.programs = programs

    def make_node(self, theta: Any, codes: Any, scales: Any) -> Apply:
        inputs = [pt.as_tensor(theta).astype("float64"), pt.as_tensor(codes), pt.as_tensor(scales)]
        return Apply(self, inputs, [pt.tensor(dtype="float64", shape=inputs[1].type.shape[:1])])

    def perform(self, node: Apply, inputs: Sequence[np.ndarray], outputs: list[list[Any]]) -> None:
        theta, codes, scales = inputs
        outputs[0][0] = case_log_likelihoods(self.programs.of(codes), theta[None]).ravel() + scales

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[True], [False], [True]]

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Any]:
        theta, codes, _ = inputs
        if not isinstance(codes, Constant):
            unknown = grad_not_implemented(self, 0, theta, "the cases are not constant")
            return [unknown, DisconnectedType()(), cotangents[0]]
        # This is the gradient of a study in which each case counts as often as its cotangent.
        program = self.programs.of(codes.data)
        observed = _weighted_sum(program.case_entries, cotangents[0])
        steps = program.steps._replace(weight=_weighted_sum(program.case_groups, cotangents[0]))
        _, gradient = MarginalLikelihood()(theta, observed, *steps)
        return [gradient, DisconnectedType()(), cotangents[0]]


def _weighted_sum(ones: Any, weights: Any) -> Any:
    """`weights @ ones`, for a sparse matrix of ones with a row for each case."""
    pairs = ones.tocoo()
    return pt.zeros(ones.shape[1], dtype="float64")[pairs.col].inc(weights[pairs.row])


class MarginalLikelihood(Op):
    """This Op takes `theta` (F,), and gives the cases' total log-likelihood and its gradient.

    The study enters as further inputs, so that one compiled form serves every net.
    """

    __props__ = ()

    def make_node(self, theta: Any, *study: Any) -> Apply:
        theta = pt.as_tensor(theta).astype("float64")
        arrays = [pt.as_tensor(array, dtype=array.dtype) for array in study]
        return Apply(self, [theta, *arrays], [pt.dscalar(), theta.type()])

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


class HeldLikelihood(Op):
    """The value of `MarginalLikelihood`, remembered by a digest of the study and by `theta`."""

    __props__ = ()

    def make_node(self, *inputs: Any) -> Apply:
        return Apply(self, list(inputs), [pt.dscalar()])

    def perform(self, node: Apply, inputs: Sequence[np.ndarray], outputs: list[list[Any]]) -> None:
        outputs[0][0] = np.asarray(held_value(tuple(inputs)))


def held_value(inputs: tuple[np.ndarray, ...]) -> float:
    """A plain function, which numba can name in the graphs that it keeps on disk."""
    return _remembered(*inputs)


@cachetools.cached(
    cachetools.LRUCache(_MOST_HELD_STUDIES),
    key=lambda digest, theta, *_: (digest.tobytes(), theta.tobytes()),
    lock=threading.Lock(),
)
def _remembered(digest: np.ndarray, *inputs: np.ndarray) -> float:
    theta, observed, *steps = (np.require(array, requirements=["C", "W"]) for array in inputs)
    value, _ = marginal_likelihood(Steps(*steps), observed, theta)
    return value


def log_likelihood(program: Program, theta: Any) -> Any:
    """The log-likelihood of all the program's cases, as a tensor."""
    value, _ = MarginalLikelihood()(theta, program.observed_counts, *program.steps)
    return value


@register_specialize
@register_canonicalize
@node_rewriter([Sum])
def _sum_cases_by_pattern(fgraph: Any, node: Apply) -> list[Any] | None:
    summed = node.inputs[0].owner
    if summed is None or not isinstance(summed.op, CaseLogLikelihoods) or node.outputs[0].ndim:
        return None
    theta, codes, scales = summed.inputs
    if not isinstance(codes, Constant):
        return None
    return [log_likelihood(summed.op.programs.of(codes.data), theta) + scales.sum()]


@node_rewriter([MarginalLikelihood])
def _remember_held_likelihood(fgraph: Any, node: Apply) -> dict[Any, Any] | None:
    """PyMC hands a step the variables of the other steps as shared variables."""
    (theta, *study), (value, gradient) = node.inputs, node.outputs
    held = all(isinstance(source, Constant | SharedVariable) for source in graph_inputs([theta]))
    if not held or fgraph.clients[gradient] or not all(isinstance(x, Constant) for x in study):
        return None
    hashes = b"".join(hashlib.sha256(array.data.tobytes()).digest() for array in study)
    digest = pt.constant(np.frombuffer(hashes, dtype=np.uint8).copy())
    return {value: HeldLikelihood()(digest, theta, *study)}


@node_rewriter([MarginalLikelihood, CaseLogLikelihoods])
def _explain_to_jax(fgraph: Any, node: Apply) -> None:
    """Registered only once a graph is bound for JAX, which is slow to import or absent."""
    from pytensor.link.jax.dispatch import jax_funcify

    @jax_funcify.register(MarginalLikelihood)
    @jax_funcify.register(CaseLogLikelihoods)
    @jax_funcify.register(HeldLikelihood)
    def refuse(op: Op, **_: Any) -> None:
        raise BDLError(NO_JAX)


_AFTER_SPECIALIZING = 3  # a position among PyTensor's rewrites; gradients are taken before it
optdb.register("bdl_jax", in2out(_explain_to_jax), "jax", position=_AFTER_SPECIALIZING)
optdb.register(
    "bdl_held", in2out(_remember_held_likelihood), "fast_run", position=_AFTER_SPECIALIZING + 0.1
)


def _kernel_version() -> int:
    """PyTensor keeps compiled graphs on disk, and must drop them when the kernels change."""
    return int(hashlib.sha256(inspect.getsource(sweeps).encode()).hexdigest()[:12], 16)


@register_funcify_default_op_cache_key(MarginalLikelihood)
def _marginal_in_numba(op: Op, **_: Any) -> tuple[Callable[..., Any], int]:
    @numba_njit
    def likelihood(theta: np.ndarray, observed: np.ndarray, *steps: np.ndarray) -> Any:
        value, gradient = marginal_likelihood(Steps(*steps), observed, theta)
        return np.asarray(value), gradient

    return likelihood, _kernel_version()


@register_funcify_default_op_cache_key(HeldLikelihood)
def _held_in_numba(op: Op, **_: Any) -> Callable[..., Any]:
    @numba_njit
    def likelihood(*inputs: np.ndarray) -> Any:
        with numba.objmode(value="float64"):
            value = held_value(inputs)
        return np.asarray(value)

    return likelihood


@register_funcify_and_cache_key(CaseLogLikelihoods)
def _cases_in_numba(op: Op, node: Apply, **options: Any) -> tuple[Callable[..., Any], None]:
    with warnings.catch_warnings():  # `perform` calls compiled kernels, so little is lost
        warnings.filterwarnings("ignore", "Numba will use object mode")
        return generate_fallback_impl(op, node=node, **options), None
