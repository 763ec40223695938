"""Cases with gaps, as a distribution that PyMC can observe, score and draw from.

One case is V state positions, with -1 for an empty cell. Given the tables `theta` (F,) and which
cells are seen (V,),

    p(case) = the sum, over the ways to fill its empty cells, of prod_v theta[entry_v]

A draw is a whole case from the net, with the cells that are not seen emptied again. Where a
table varies by case, `theta` is laid out as `CaseTables` has it, and each case has its `pattern`.
Any `evidence` is among the tables too, so a case's probability is then joint with whatever the
evidence is about. It takes no part in a draw.
"""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.logprob.abstract import _logprob
from pytensor.link.numba.dispatch.basic import numba_njit
from pytensor.link.numba.dispatch.random import numba_core_rv_funcify
from pytensor.tensor.random.op import RandomVariable

from bdl_pymc.backend.likelihood import CaseLogLikelihoods, Programs
from bdl_pymc.propagation.layout import MISSING


class BeliefNetRV(RandomVariable):
    name = "belief_net"
    signature = "(f),(v),(),(c)->(v)"
    dtype = "int16"
    _print_name = ("BeliefNet", "\\operatorname{BeliefNet}")
    __props__ = (*RandomVariable.__props__, "programs")

    def __init__(self, programs: Programs, **properties: Any) -> None:
        super().__init__(**properties)
        self.programs = programs

    def __str__(self) -> str:
        return "belief_net_rv"

    def rng_fn(
        self, rng: Any, theta: np.ndarray, seen: np.ndarray, pattern: np.ndarray, _: Any, size: Any
    ) -> np.ndarray:
        seen = seen if size is None else np.broadcast_to(seen, (*size, seen.shape[-1]))
        layout, patterns = self.programs.layout, np.broadcast_to(pattern, seen.shape[:-1]).ravel()
        last = patterns if self.programs.tables.has_patterns else None
        cases = layout.sample_cases(theta.reshape(layout.size), len(patterns), rng, last)
        return np.where(seen, cases[:, : seen.shape[-1]].reshape(seen.shape), MISSING)


class IncompleteCases(pm.Discrete):
    """Independent cases from one set of tables, each with gaps of its own."""

    @classmethod
    def dist(cls, programs: Programs, theta: Any, seen: np.ndarray, evidence: Any, **_: Any) -> Any:
        """`evidence` lists the log-likelihoods (N, C) that are behind part of `theta`."""
        rng, patterns = pt.random.shared_rng(seed=None), programs.tables.patterns
        joined = pt.concatenate(evidence, axis=1) if evidence else np.zeros(1)
        node = BeliefNetRV(programs).make_node(rng, None, theta, seen, patterns, joined)
        return node.default_output()


def tables_of(cases: Any) -> Any:
    """The `theta` (F,) of a variable that `IncompleteCases` made."""
    theta, *_ = cases.owner.op.dist_params(cases.owner)
    return _one_vector(theta)


def evidence_of(cases: Any) -> dict[tuple[str, ...], Any]:
    """Give a study's pieces of evidence, as log-likelihoods (N, C) under their variables."""
    return _pieces(cases.owner.op, cases.owner.inputs[-1])


def _pieces(op: BeliefNetRV, joined: Any) -> dict[tuple[str, ...], Any]:
    pieces, start = {}, 0
    for variables, states in op.programs.tables.open_states.items():
        pieces[variables] = joined[:, start : start + states.shape[1]]
        start += states.shape[1]
    return pieces


def _one_vector(theta: Any) -> Any:
    return theta.squeeze(tuple(range(theta.ndim - 1)))  # PyTensor adds an axis for the cases


@_logprob.register(BeliefNetRV)
def _log_probability(
    op: BeliefNetRV, values: Any, rng: Any, size: Any, theta: Any, *others: Any, **_: Any
) -> Any:
    (codes,) = values
    rows = codes if codes.ndim == 2 else codes.reshape((-1, codes.shape[-1]))
    scales = pt.zeros(codes.shape[:-1], dtype="float64")
    for variables, evidence in _pieces(op, others[-1]).items():
        scales += op.programs.tables.scaled(variables, evidence, pt)[1]
    by_case = CaseLogLikelihoods(op.programs)(_one_vector(theta), rows, scales.ravel())
    return by_case if codes.ndim == 2 else by_case.reshape(codes.shape[:-1], ndim=codes.ndim - 1)


@numba_core_rv_funcify.register(BeliefNetRV)
def _draw_in_numba(op: BeliefNetRV, node: Any) -> tuple[Any, None]:
    layout = op.programs.layout
    cards, order, table_start = layout.cards, layout.order, layout.table_start
    family_start, members, strides = layout.family_start, layout.family_member, layout.family_stride

    @numba_njit
    def draw_case(
        rng: Any, theta: np.ndarray, seen: np.ndarray, pattern: Any, _: Any
    ) -> np.ndarray:
        case = np.zeros(len(cards), np.int32)
        for variable in order:
            if variable >= len(seen):  # evidence has a single state, and the pattern comes last
                case[variable] = pattern.item() if variable == len(cards) - 1 else 0
                continue
            row = table_start[variable]
            for axis in range(family_start[variable], family_start[variable + 1] - 1):
                row += case[members[axis]] * strides[axis]
            left = rng.random()
            for state in range(cards[variable]):
                if left >= 0 and theta[row + state] > 0:
                    case[variable] = state
                    left -= theta[row + state]
        for variable in range(len(seen)):
            if not seen[variable]:
                case[variable] = MISSING
        return case[: len(seen)].astype(np.int16)

    return draw_case, None  # it holds this net's layout, so it must not be cached
