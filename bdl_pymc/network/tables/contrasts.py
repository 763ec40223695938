"""How a variable's states enter the regression of a pooled or a regression table.

An effect over K states is `columns @ coefficients`, with independent normal coefficients. The
columns are centred, so that the effect sums to zero and leaves the overall level to the intercept.

- Unordered states get orthonormal Helmert contrasts. That is the same as giving each state an
  independent normal effect and taking away their mean.
- Ordered states get a straight line, and beside it a random walk: one step between each pair of
  neighbours.
"""

import itertools
from typing import NamedTuple

import numpy as np
from scipy.linalg import helmert

from bdl_pymc.data.features import Comparisons
from bdl_pymc.data.scales import Ordered

MAX_COEFFICIENTS = 1_500  # of one table; each sweep factorises a matrix of this order


class ContrastBlock(NamedTuple):
    """Columns whose coefficients share one standard deviation."""

    name: str
    labels: list[str]  # of its M columns
    columns: np.ndarray  # (K, M)


def terms_of(variable: str, states: tuple[str, ...]) -> list[ContrastBlock]:
    count = len(states)
    if count == 1:
        return []
    if count == 2 or not isinstance(states, Ordered):
        labels = [f"{variable}={state}" for state in states[1:]]  # each against those before it
        return [ContrastBlock(variable, labels, -helmert(count).T)]
    line = np.linspace(-1, 1, count)[:, None]
    steps = np.tril(np.ones((count, count - 1)), -1)
    walk = steps - steps.mean(axis=0)
    return [
        ContrastBlock(f"{variable} trend", [f"{variable} trend"], line),
        ContrastBlock(
            f"{variable} steps", [f"{variable} step to {state}" for state in states[1:]], walk
        ),
    ]


def level_contrasts(count: int) -> np.ndarray:
    """Make contrasts (K, K - 1), so scaled that two states differ by their coefficient."""
    return -helmert(count).T / np.sqrt(2)


def parent_comparisons(parent: str, states: tuple[str, ...], columns: np.ndarray) -> Comparisons:
    """Compare each of a parent's states with its first, given their columns (K, P)."""
    labels = [f"{parent}={state} vs {states[0]}" for state in states[1:]]
    return Comparisons(labels, columns[1:] - columns[0])


def outcome_comparisons(variable: str, states: tuple[str, ...], columns: np.ndarray) -> Comparisons:
    """Compare each of an outcome's states with the first, or with the one before if ordered."""
    if not isinstance(states, Ordered):
        return parent_comparisons(variable, states, columns)
    labels = [f"{variable}={later} vs {earlier}" for earlier, later in itertools.pairwise(states)]
    return Comparisons(labels, np.diff(columns, axis=0))


def compared(
    coefficients: np.ndarray, causes: Comparisons, outcomes: Comparisons
) -> tuple[list[str], np.ndarray]:
    """Turn coefficients (..., P, M) into a labelled log odds ratio for each cause and outcome."""
    pairs = itertools.product(outcomes.labels, causes.labels)
    labels = [f"{cause} on log odds of {outcome}" for outcome, cause in pairs]
    by_outcome = np.tensordot(coefficients, outcomes.weights, axes=(-1, 1))
    ratios = np.tensordot(by_outcome, causes.weights, axes=(-2, 1))
    return labels, ratios.reshape(*coefficients.shape[:-2], len(labels))


def rotation(columns: np.ndarray, order: np.ndarray | None) -> np.ndarray:
    """Give the matrix that moves the coefficients of columns (K, M) when states are reordered."""
    return np.linalg.pinv(columns) @ (columns if order is None else columns[order])
