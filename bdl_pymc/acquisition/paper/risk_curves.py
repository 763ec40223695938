"""J_i(k): what one variable is expected to add to J after k probes.

For counts a with total A, and with g(z) = digamma(z + 1) - log z, h(z) = (z + 1) log(1 + 1/z) - 1,

    J(k)            =  sum_x (a_x / A) E g(a_x + n_x) - g(A + k)
    J(k) - J(k + 1) = (sum_x (a_x / A) E h(a_x + n_x) - h(A + k)) / (A + k + 1)

where n_x is beta-binomial(k, a_x + 1, A - a_x). Each takes O(k) time a state, and no digits cancel.

References
----------
Li, Poczos, Szepesvari and Greiner (2010). Budgeted distribution learning of belief net
parameters. ICML, section 3.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import ClassVar

import numpy as np

from bdl_pymc.buying.losses.kl import SERIES_FROM, log_gap
from bdl_pymc.compiled import kernel
from bdl_pymc.errors import BDLError, whole_number
from bdl_pymc.validation import checked_price

_RESCALE_ABOVE = 1e100  # weights, well before they overflow
_NEGLIGIBLE = 1e-30  # of the weight so far


class RiskCurve(ABC):
    """One variable's expected loss, as a function of the number of probes.

    Subclass it and define `__call__` to give `allocate` a loss of your own. Set `convex` to True if
    no probe can take more off the loss than the one before it.

    Examples
    --------
    >>> from bdl_pymc.acquisition.allocation import RiskCurve
    >>> class Variance(RiskCurve):
    ...     def __call__(self, probes):
    ...         return 1 / (probes + 1)
    >>> Variance().decrement(1)  # 1/2 - 1/3
    0.166...
    """

    convex: ClassVar[bool] = False  # whether the decrements are known never to grow

    @abstractmethod
    def __call__(self, probes: int) -> float: ...

    def decrement(self, probes: int) -> float:
        """What one more probe takes off the curve."""
        return self(probes) - self(probes + 1)

    def outcomes(self) -> list[tuple[float, RiskCurve]]:
        """The probability of each outcome of one probe, with the curve that then holds."""
        return [(1.0, _Function(self, 1))]


@dataclass(frozen=True, init=False)
class DirichletRisk(RiskCurve):
    """The risk curve of a discrete variable with a Dirichlet prior.

    Call it with a number of probes to get the loss that is then expected, in nats.

    Parameters
    ----------
    counts
        The prior count of each state. A zero marks a state that cannot occur.

    Examples
    --------
    >>> from bdl_pymc.acquisition.allocation import DirichletRisk
    >>> round(DirichletRisk([1, 49])(2), 9)
    0.008157557
    """

    counts: tuple[float, ...]
    convex = True

    def __init__(self, counts: Iterable[float]) -> None:
        checked = tuple(checked_price("A Dirichlet count", a, finite=True) for a in counts)
        if not any(checked):
            raise BDLError("A Dirichlet needs at least one positive count.")
        object.__setattr__(self, "counts", checked)

    def __call__(self, probes: int) -> float:
        return _risk(self.counts, whole_number("probes", probes, 0))

    def decrement(self, probes: int) -> float:
        return dirichlet_decrement(self.counts, whole_number("probes", probes, 0))

    def outcomes(self) -> list[tuple[float, RiskCurve]]:
        counts, total = self.counts, sum(self.counts)
        return [
            (a / total, DirichletRisk((*counts[:x], a + 1, *counts[x + 1 :])))
            for x, a in enumerate(counts)
            if a > 0
        ]


@dataclass(frozen=True)
class GaussianRisk(RiskCurve):
    """The risk curve of a Gaussian variable whose mean has a Gaussian prior.

    Call it with a number of probes to get the loss that is then expected, in nats.

    Parameters
    ----------
    variance
        The known variance of one measurement.
    prior_variance
        The variance of the prior for the mean.

    Examples
    --------
    >>> from bdl_pymc.acquisition.allocation import GaussianRisk
    >>> GaussianRisk(variance=4, prior_variance=1)(6)  # 1 / (2 * (6 + 4 / 1))
    0.05
    """

    variance: float
    prior_variance: float
    convex = True

    def __post_init__(self) -> None:
        for name in ("variance", "prior_variance"):
            if checked_price(name, getattr(self, name), finite=True) == 0:
                raise BDLError(f"{name} must be above zero.")

    def __call__(self, probes: int) -> float:
        return 0.5 / (whole_number("probes", probes, 0) + self.variance / self.prior_variance)

    def decrement(self, probes: int) -> float:
        return 2 * self(probes) * self(probes + 1)


@dataclass(frozen=True)
class _Function(RiskCurve):
    """A curve that no outcome changes, some probes along."""

    function: Callable[[int], float]
    done: int = 0

    def __call__(self, probes: int) -> float:
        risk = float(self.function(self.done + probes))
        if not math.isfinite(risk):
            raise BDLError(f"A risk curve gave {risk} for {self.done + probes} probes.")
        return risk

    def outcomes(self) -> list[tuple[float, RiskCurve]]:
        return [(1.0, _Function(self.function, self.done + 1))]


def as_curve(curve: Callable[[int], float]) -> RiskCurve:
    if not callable(curve):
        raise BDLError(f"A risk curve is a function of the number of probes, not {curve!r}.")
    return curve if isinstance(curve, RiskCurve) else _Function(curve)


@lru_cache(maxsize=1 << 16)
def _risk(counts: tuple[float, ...], probes: int) -> float:
    positive = np.array([a for a in counts if a > 0])
    if len(positive) == 1:
        return 0.0
    total, seen = positive.sum(), np.arange(probes + 1)
    over_states = 0.0
    for state, a in enumerate(positive):
        rest, n = np.delete(positive, state).sum(), seen[:-1]
        # p(n + 1) / p(n) under the beta-binomial.
        ratios = (probes - n) * (a + 1 + n) / ((n + 1) * (rest + (probes - n - 1)))
        logarithms = np.concatenate([[0], np.log(ratios).cumsum()])
        weights = np.exp(logarithms - logarithms.max())
        over_states += a * np.average(log_gap(a + seen), weights=weights)
    return float(over_states / total - log_gap(total + probes))


@lru_cache(maxsize=1 << 17)
def dirichlet_decrement(counts: tuple[float, ...], probes: int) -> float:
    positive = np.array([a for a in counts if a > 0], dtype=float)
    return _decrement(positive, probes) if len(positive) > 1 else 0.0


@kernel(inline="always")
def _h(z: float) -> float:
    r = 1 / z
    if z < SERIES_FROM:
        return (z + 1) * np.log1p(r) - 1
    return r * (1 / 2 - r * (1 / 6 - r * (1 / 12 - r * (1 / 20 - r * (1 / 30 - r / 42)))))


@kernel
def _decrement(counts: np.ndarray, probes: int) -> float:
    total, over_states = counts.sum(), 0.0
    for state, a in enumerate(counts):
        rest = counts[:state].sum() + counts[state + 1 :].sum()
        weight, weights, summed = 1.0, 1.0, _h(a)
        for n in range(probes):
            weight *= (probes - n) * (a + 1 + n) / ((n + 1) * (rest + (probes - n - 1)))
            weights += weight
            summed += weight * _h(a + n + 1)
            if weight > _RESCALE_ABOVE:
                weight, weights, summed = 1.0, weights / weight, summed / weight
            elif weight < _NEGLIGIBLE * weights:  # past the one mode
                break
        over_states += a * summed / weights
    return (over_states / total - _h(total + probes)) / (total + probes + 1)
