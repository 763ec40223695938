"""A transform under which Dirichlet rows are close to standard normal, whatever their counts.

Under PyMC's simplex transform, a row's spread depends on its counts. When those are unknown, the
thousand empty rows of a pooled table make a funnel that NUTS cannot cross. Here a row of K states
is K - 1 sticks. Stick k is Beta(a, b), where a is the count of state k and b that of all later
states, with the fully observed cases added. It comes from an unconstrained z by

    logit(stick) = centre + spread * z + log Phi(z) / a - log Phi(-z) / b

The last two terms give the exponential tails of small counts, because a Gamma(a) is a Gamma(a + 1)
times a uniform to the power 1 / a. The first two stand in for the Gamma(a + 1) and Gamma(b + 1).
The match is approximate, but the Jacobian is exact, so only efficiency rests on it.

Shapes: rows and counts are (..., K), and z is (..., K - 1). `xp` is NumPy or `pytensor.tensor`.

References
----------
Papaspiliopoulos, Roberts and Skold (2007), "A general framework for the parametrization of
hierarchical models", Statistical Science 22.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt
from pymc.logprob.transforms import Transform
from pytensor.graph import Apply, Op
from scipy import special
from scipy.optimize.elementwise import find_root

from bdl_pymc.propagation.sweeps import SMALLEST_ENTRY

_TAIL_COVARIANCE = 0.903  # of z and log Phi(z)
_FURTHEST_Z = 30.0  # a little beyond this, Phi(-z) underflows


class _Sticks(NamedTuple):
    centre: Any
    spread: Any
    a: Any
    b: Any

    @classmethod
    def of(cls, counts: Any, xp: Any) -> "_Sticks":
        a = counts[..., :-1]
        b = counts[..., :0:-1].cumsum(axis=-1)[..., ::-1]
        # A log Gamma(a + 1) has about the mean log(a + 1/2), and the variance 1 / (a + 1/2).
        centre = xp.log((a + 0.5) / (b + 0.5))
        variance = 1 / (a + 0.5) + 1 / (b + 0.5)
        overlap = _TAIL_COVARIANCE * (1 / a + 1 / b)  # the tails already supply some of that
        spread = variance / (xp.sqrt(overlap**2 + variance) + overlap)
        return cls(centre, spread, a, b)

    def logits(self, z: Any, xp: Any) -> Any:
        tails = _log_phi(z, xp) / self.a - _log_phi(-z, xp) / self.b
        return self.centre + self.spread * z + tails

    def slopes(self, z: Any) -> Any:
        """d logits / d z, for tensors."""
        log_density = -(z**2 + np.log(2 * np.pi)) / 2
        lower, upper = (pt.exp(log_density - _log_phi(side, pt)) for side in (z, -z))
        return self.spread + lower / self.a + upper / self.b


def _log_phi(z: Any, xp: Any) -> Any:
    return special.log_ndtr(z) if xp is np else pt.log(pt.erfc(-z / np.sqrt(2)) / 2)


def log_rows(z: Any, counts: Any, xp: Any = np) -> Any:
    """The logarithms of the rows that `z` stands for."""
    logits = _Sticks.of(counts, xp).logits(z, xp)
    softplus = pt.softplus if xp is pt else lambda x: np.logaddexp(0, x)
    nothing = xp.zeros_like(logits[..., :1])
    taken = xp.concatenate([-softplus(-logits), nothing], axis=-1)
    left = xp.concatenate([nothing, -softplus(logits).cumsum(axis=-1)], axis=-1)
    return taken + left


def standardise(logarithms: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The inverse of `log_rows`, which has no closed form."""
    later = np.logaddexp.accumulate(logarithms[..., :0:-1], axis=-1)[..., ::-1]
    sticks, ends = _Sticks.of(counts, np), (-_FURTHEST_Z, _FURTHEST_Z)
    wanted = np.clip(logarithms[..., :-1] - later, *(sticks.logits(end, np) for end in ends))

    def excess(z: np.ndarray, target: np.ndarray, *terms: np.ndarray) -> np.ndarray:
        return _Sticks(*terms).logits(z, np) - target

    return find_root(excess, ends, args=(wanted, *sticks), tolerances={"xatol": 1e-10}).x


class Standardised(Transform):
    """The transform of a Dirichlet whose fully observed cases have the counts `seen`."""

    name = "standardised"
    ndim_supp = 1

    def __init__(self, seen: np.ndarray) -> None:
        self.seen = seen

    def forward(self, value: Any, *inputs: Any) -> Any:
        return _Standardise()(pt.specify_shape(value, self.seen.shape), inputs[-1] + self.seen)

    def backward(self, value: Any, *inputs: Any) -> Any:
        z, _, updated = self._as_matrices(value, inputs[-1])
        return pt.exp(_floored(log_rows(z, updated, pt))).reshape(self.seen.shape)

    def log_jac_det(self, value: Any, *inputs: Any) -> Any:
        z, counts, updated = self._as_matrices(value, inputs[-1])
        logarithms, slopes = log_rows(z, updated, pt), _Sticks.of(updated, pt).slopes(z)
        # The sticks' Jacobian is the product of the row. PyMC takes the Dirichlet's density at the
        # floored row, so this also trades that for its density at the true one.
        of_sticks = counts * logarithms - (counts - 1) * _floored(logarithms)
        return (of_sticks.sum(axis=-1) + pt.log(slopes).sum(axis=-1)).reshape(self.seen.shape[:-1])

    def _as_matrices(self, z: Any, counts: Any) -> tuple[Any, Any, Any]:
        """z, and the counts without and with `seen`. An axis for each parent compiles slowly."""
        seen = self.seen.reshape(-1, self.seen.shape[-1])
        counts = pt.broadcast_to(counts, self.seen.shape).reshape(seen.shape)
        return z.reshape((len(seen), seen.shape[1] - 1)), counts, counts + seen


def _floored(logarithms: Any) -> Any:
    return pt.maximum(logarithms, np.log(SMALLEST_ENTRY))


class _Standardise(Op):
    """`standardise` for tensors. PyMC needs it only for starting points."""

    __props__ = ()

    def make_node(self, rows: Any, counts: Any) -> Apply:
        *batch, states = rows.type.shape
        return Apply(self, [rows, counts], [pt.tensor(dtype="float64", shape=(*batch, states - 1))])

    def perform(self, node: Apply, inputs: Sequence[np.ndarray], outputs: list[list[Any]]) -> None:
        rows, counts = inputs
        outputs[0][0] = standardise(np.log(np.maximum(rows, SMALLEST_ENTRY)), counts)
