"""One best set of tables (F,) from incomplete cases, by EM or by gradient ascent.

Both maximise the log-likelihood plus `extra @ log(theta)`: with no extra counts, the likelihood.
An entry that starts at zero stays there. Either may stop at a local maximum.
"""

from collections import deque
from typing import NamedTuple

import numpy as np
from scipy.special import xlogy

from bdl_pymc.propagation.inference import log_likelihood_and_counts
from bdl_pymc.propagation.layout import Layout
from bdl_pymc.propagation.program import Program

UNREACHED = 1e-6  # a row with a smaller expected count is left as it is
_FLOOR = 1e-12  # the gradient divides by the entry


class PointEstimate(NamedTuple):
    theta: np.ndarray
    log_likelihood: float
    counts: np.ndarray  # expected under theta, without the extra ones
    objective: float
    refit: np.ndarray  # the tables that those counts and the extra ones give

    @property
    def gap(self) -> float:
        """Zero at a stationary point."""
        return float(np.abs(self.refit - self.theta).max())


def expectation_maximization(
    program: Program, theta: np.ndarray, extra: np.ndarray, tolerance: float, max_steps: int
) -> PointEstimate:
    """Refit the tables to their own expected counts, until no entry moves by `tolerance`."""
    here = _evaluate(program, theta, extra)
    for _ in range(max_steps):
        if here.gap < tolerance:
            break
        here = _evaluate(program, here.refit, extra)
    return here


def gradient_ascent(
    program: Program, theta: np.ndarray, extra: np.ndarray, tolerance: float, max_steps: int
) -> PointEstimate:
    """Step along expected count / entry, and project each row back onto its simplex.

    Dividing a row by its sum instead would settle on the square roots of the counts. Each entry's
    rate is its own size over its row's count, or a rare state would hold all the others back; a
    common factor on the rates follows Barzilai and Borwein, and is halved until the step gains.
    """
    layout, free = program.layout, theta > 0
    here, factor = _evaluate(program, theta, extra), 1.0
    recent = deque([here.objective], maxlen=5)

    def gradient(at: PointEstimate) -> np.ndarray:
        return (at.counts + extra) / np.where(free, at.theta, 1)

    for _ in range(max_steps):
        if here.gap < tolerance:
            break
        slope = gradient(here)
        totals = layout.row_totals(here.counts + extra) + UNREACHED
        rates = np.maximum(here.theta, here.refit) / totals
        while True:
            moved = _project(layout, here.theta + factor * rates * slope, rates, free)
            there = _evaluate(program, moved, extra)
            if there.objective >= min(recent) - 1e-13 * abs(here.objective) or factor < 1e-9:
                break
            factor /= 2
        step = there.theta - here.theta
        curvature = step @ (slope - gradient(there))
        length = step[free] @ (step[free] / rates[free])
        factor = float(np.clip(length / curvature, 0.1, 1e3)) if curvature > 0 else 1.0
        here = there
        recent.append(here.objective)
    return here


def _evaluate(program: Program, theta: np.ndarray, extra: np.ndarray) -> PointEstimate:
    log_likelihood, counts = log_likelihood_and_counts(program, theta)
    totals = program.layout.row_totals(counts + extra)
    refit = np.divide(counts + extra, totals, out=theta.copy(), where=totals > UNREACHED)
    objective = log_likelihood + xlogy(extra, theta).sum()
    return PointEstimate(theta, log_likelihood, counts, objective, refit)


def _project(layout: Layout, point: np.ndarray, rates: np.ndarray, free: np.ndarray) -> np.ndarray:
    """The nearest tables, where an entry's squared distance counts for 1 / rate."""
    active = free
    while True:
        excess = (layout.row_totals(point * active) - 1) / layout.row_totals(rates * active)
        nearest = point - rates * excess
        if (nearest[active] > 0).all():
            return layout.normalize(np.maximum(nearest * active, _FLOOR) * free)
        active = active & (nearest > 0)
