"""The step of a sweep that updates a regression table, given each case's completed counts.

The log-likelihood is close to a quadratic, which is fitted a few times during the warm-up and never
after it. It only steers: every move is accepted or refused by the true likelihood. In turn:

1. Each scale t moves given its coefficients, by Metropolis.
2. The scales move again with their coefficients in proportion, drawn together from the quadratic.
   The first move is good where the data are strong, and the second where they are weak.
3. Each Student-t coefficient gets a normal prior, by a draw of its precision.
4. All coefficients move by split Hamiltonian Monte Carlo. In coordinates where the quadratic and
   the prior make a standard normal, that part of the path is an exact rotation. Only the remainder
   needs leapfrog steps, so a few suffice however many coefficients there are.
5. Now and then the largest slope is stretched or shrunk, by Metropolis. If its cases all have one
   state, it can stray far into its prior's tail, where the quadratic is no guide.

`regression.py` has the model and the shapes. A table's values are a (A), B (M P) and t (G), end to
end, and the first two are its D coefficients.

References
----------
Shahbaba, Lan, Johnson and Neal (2014), "Split Hamiltonian Monte Carlo", Statistics and Computing
24.
Yu and Meng (2011), "To center or not to center: that is not the question", Journal of Computational
and Graphical Statistics 20.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import softmax

from bdl_pymc.compiled import kernel, solve_lower, solve_upper
from bdl_pymc.network.tables.kind import Placed

_REFITS = (0, 15, 40, 80, 150)  # the quadratic is fitted before these sweeps, if warm-up allows
_NEWTON_STEPS = 30
_LEAST_ACCEPTANCE = 0.8  # with less between two refits, the path gets more steps
_MOST_LEAPS = 24
_CAUTIOUS_SHARE = 0.05  # of the moves take short steps, in case the quadratic is poor
_SMALLEST = 1e-300
_SCALE_TRIES = 4
_SWEEPS_A_STRETCH = 8
_VALUES_HELD = 2_000_000


class _Cells(NamedTuple):
    """The n pairs of a pattern of covariates and a row of the table that have any cases."""

    features: np.ndarray  # (U, P)
    contrasts: np.ndarray  # (M, K)
    row_design: np.ndarray  # (R K, A)
    pattern: np.ndarray  # (n,)
    row: np.ndarray  # (n,)
    counts: np.ndarray  # (n, K)


class _Prior(NamedTuple):
    fixed_deviations: np.ndarray  # (A,)
    groups: np.ndarray  # (M P,)
    scale_deviations: np.ndarray  # (G,)
    freedom: float


class _Quadratic(NamedTuple):
    """The log-likelihood is about slope @ b - b @ information @ b / 2, plus a constant."""

    slope: np.ndarray  # (D,)
    information: np.ndarray  # (D, D)


class RegressionSteps:
    def __init__(self, tables: Sequence[Placed], freedom: float, warm_up: int) -> None:
        self.steps = [_Step(table, freedom, _refits(warm_up)) for table in tables]

    def start(self, values: np.ndarray, rng: np.random.Generator) -> None:
        for step in self.steps:
            of_table = values[step.table.hyperparameters]
            of_table[: step.size] = rng.normal(0, 0.05, step.size)
            of_table[step.size :] = step.prior.scale_deviations * rng.uniform(0.3, 1)

    def update(
        self, counts: np.ndarray, values: np.ndarray, prior: np.ndarray, rng: np.random.Generator
    ) -> None:
        for step in self.steps:
            step.update(counts[step.table.entries], values[step.table.hyperparameters], rng)


def _refits(warm_up: int) -> list[int]:
    """List the sweeps before which the step adapts. A short warm-up squeezes them together.

    With no warm-up at all the step is fitted once, to the chain's start.
    """
    last = int(np.clip(warm_up - 1, 0, _REFITS[-1]))
    return sorted({sweep * last // _REFITS[-1] for sweep in _REFITS})


class _Step:
    """The step of one table in one chain, which adapts before the sweeps in `refits`."""

    def __init__(self, table: Placed, freedom: float, refits: list[int]) -> None:
        kind, self.table, self.refits = table.kind, table, refits
        self.prior = _Prior(kind.fixed_deviations, kind.groups, kind.scale_deviations, freedom)
        self.size = len(kind.fixed_deviations) + len(kind.groups)
        self.sweeps, self.leaps, self.accepted = 0, 2, [True]
        self._counts: np.ndarray | None = None

    def update(self, counts: np.ndarray, values: np.ndarray, rng: np.random.Generator) -> None:
        coefficients, scales = values[: self.size], values[self.size :]
        are_new = self._counts is None or not np.array_equal(counts, self._counts)
        if are_new:
            self._counts, self._cells = counts, self._occupied(counts)
        if not len(self._cells.row):
            self._draw_from_prior(coefficients, scales, rng)
            return
        if self.sweeps in self.refits:
            self._refit(coefficients, scales, rng)
        if are_new or self.sweeps in self.refits:
            _, gradient = _log_likelihood(self._cells, self._mode)
            self._quadratic = _Quadratic(
                gradient + self._information @ self._mode, self._information
            )
        moved = _move(
            self._cells, self.prior, self._quadratic, coefficients, scales, self.leaps, rng
        )
        if self.sweeps < self.refits[-1]:
            self.accepted.append(moved)
        if self.sweeps % _SWEEPS_A_STRETCH == 0 and len(self.prior.groups):
            self._stretch(coefficients, scales, rng)
        self.sweeps += 1

    def _stretch(
        self, coefficients: np.ndarray, scales: np.ndarray, rng: np.random.Generator
    ) -> None:
        fixed, freedom = len(self.prior.fixed_deviations), self.prior.freedom
        largest = int(np.argmax(np.abs(coefficients[fixed:])))
        place, scale = fixed + largest, scales[self.prior.groups[largest]]

        def log_density(point: np.ndarray) -> float:
            """Give the log density of the slope's logarithm, up to a constant."""
            prior = -(freedom + 1) / 2 * math.log1p((point[place] / scale) ** 2 / freedom)
            return _log_likelihood(self._cells, point)[0] + prior + math.log(abs(point[place]))

        proposal = coefficients.copy()
        proposal[place] *= rng.lognormal()
        # The way back is open only if the same slope is still the largest.
        is_reversible = np.argmax(np.abs(proposal[fixed:])) == largest
        if is_reversible and -rng.exponential() < log_density(proposal) - log_density(coefficients):
            coefficients[place] = proposal[place]

    def _occupied(self, counts: np.ndarray) -> _Cells:
        kind, features = self.table.kind, self.table.features
        assert features is not None
        by_row = counts.reshape(len(features), -1, kind.contrasts.shape[1])
        pattern, row = map(np.ascontiguousarray, np.nonzero(by_row @ np.ones(by_row.shape[-1])))
        return _Cells(features, kind.contrasts, kind.row_design, pattern, row, by_row[pattern, row])

    def _draw_from_prior(
        self, coefficients: np.ndarray, scales: np.ndarray, rng: np.random.Generator
    ) -> None:
        fixed, groups, scale_deviations, freedom = self.prior
        scales[:] = np.abs(rng.normal(0, scale_deviations))
        coefficients[: len(fixed)] = rng.normal(0, fixed)
        coefficients[len(fixed) :] = scales[groups] * rng.standard_t(freedom, len(groups))

    def _refit(
        self, coefficients: np.ndarray, scales: np.ndarray, rng: np.random.Generator
    ) -> None:
        """Find the mode by Newton's method, and bring a chain that is far from it there."""
        precisions = _draw_precisions(self.prior, coefficients, scales, rng)

        def log_density(point: np.ndarray) -> tuple[float, np.ndarray]:
            value, gradient = _log_likelihood(self._cells, point)
            return value - precisions @ point**2 / 2, gradient - precisions * point

        mode = coefficients.copy()
        height, gradient = log_density(mode)
        present_height = height
        for _ in range(_NEWTON_STEPS):
            information = _information(self._cells, mode)
            step = np.linalg.solve(information + np.diag(precisions), gradient)
            if step @ gradient < 0.1:
                break
            new_height, new_gradient = log_density(mode + step)
            while not new_height >= height:  # which also halves a step that gave NaN
                step /= 2
                new_height, new_gradient = log_density(mode + step)
            mode, height, gradient = mode + step, new_height, new_gradient
        self._mode, self._information = mode, information
        # A draw lies about D / 2 below the mode.
        if height - present_height > self.size + 20:
            root = np.linalg.cholesky(information + np.diag(precisions))
            coefficients[:] = mode + np.linalg.solve(root.T, rng.standard_normal(self.size))
        if np.mean(self.accepted) < _LEAST_ACCEPTANCE:
            self.leaps = min(math.ceil(1.5 * self.leaps), _MOST_LEAPS)
        self.accepted = []


def _information(cells: _Cells, coefficients: np.ndarray) -> np.ndarray:
    """Give the Fisher information (D, D): the variance of the logits' derivatives in each cell."""
    size, states = len(coefficients), cells.counts.shape[1]
    by_row = cells.row_design.reshape(-1, states, cells.row_design.shape[1])
    information, length = np.zeros((size, size)), _VALUES_HELD // (size * states) + 1
    for start in range(0, len(cells.row), length):
        part = slice(start, start + length)
        features = cells.features[cells.pattern[part]]
        by_feature = np.einsum("mk,np->nkmp", cells.contrasts, features)
        slopes = np.dstack([by_row[cells.row[part]], by_feature.reshape(len(features), states, -1)])
        probabilities = softmax(slopes @ coefficients, axis=1)
        slopes -= np.einsum("nk,nkd->nd", probabilities, slopes)[:, None]
        slopes *= np.sqrt(probabilities * cells.counts[part].sum(axis=1, keepdims=True))[..., None]
        flat = slopes.reshape(-1, size)
        information += flat.T @ flat
    return information


@kernel(fastmath=True, inline="always")
def _tilt(
    weights: np.ndarray, counts: np.ndarray, contrast: np.ndarray, score: float, is_even: bool
) -> float:
    """Multiply the weights (K,) by exp(score * contrast), over its largest value.

    Returns what that adds to the counts' logits. A contrast with even steps needs one exponential.
    """
    last, added, largest = len(weights) - 1, 0.0, score * contrast[0]
    for state in range(len(weights)):
        largest = max(largest, score * contrast[state])
    factor, ratio = 1.0, 0.0
    if is_even:
        ratio = math.exp(-abs(score) * (contrast[1] - contrast[0]))
    for turn in range(len(weights)):
        state = last - turn if score > 0 else turn
        added += counts[state] * (score * contrast[state] - largest)
        weights[state] *= factor if is_even else math.exp(score * contrast[state] - largest)
        factor *= ratio
    return added


@kernel(fastmath=True)
def _log_likelihood(cells: Any, coefficients: np.ndarray) -> Any:
    """Give the log-likelihood and its gradient (D,), in one pass over the features."""
    (columns, states), width = cells.contrasts.shape, cells.features.shape[1]
    fixed = cells.row_design.shape[1]
    row_logits = cells.row_design @ coefficients[:fixed]
    total, gradient = 0.0, np.zeros(len(coefficients))
    row_residuals = np.zeros(len(row_logits))
    row_weights, weights = np.empty(len(row_logits)), np.empty(states)
    for first in range(0, len(row_logits), states):
        largest = row_logits[first]
        for entry in range(first, first + states):
            largest = max(largest, row_logits[entry])
        for entry in range(first, first + states):
            row_logits[entry] -= largest
            row_weights[entry] = math.exp(row_logits[entry])
    for cell in range(len(cells.row)):
        features, first = cells.features[cells.pattern[cell]], cells.row[cell] * states
        counts, cases = cells.counts[cell], 0.0
        for state in range(states):
            weights[state] = row_weights[first + state]
            cases += counts[state]
            total += counts[state] * row_logits[first + state]
        for column in range(columns):
            score, slopes = 0.0, coefficients[fixed + column * width :]
            for feature in range(width):
                score += features[feature] * slopes[feature]
            total += _tilt(weights, counts, cells.contrasts[column], score, columns == 1)

        weight = 0.0
        for state in range(states):
            weight += weights[state]
        if weight < _SMALLEST:  # only a wild proposal gets here, and it is refused
            return -1 / _SMALLEST, gradient
        total -= cases * math.log(weight)
        residuals = weights
        for state in range(states):
            residuals[state] = counts[state] - cases * weights[state] / weight
            row_residuals[first + state] += residuals[state]
        for column in range(columns):
            residual, by_slope = 0.0, gradient[fixed + column * width :]
            for state in range(states):
                residual += residuals[state] * cells.contrasts[column, state]
            for feature in range(width):
                by_slope[feature] += residual * features[feature]
    for place, value in enumerate(row_residuals @ cells.row_design):
        gradient[place] = value
    return total, gradient


@kernel
def _remainder(cells: Any, quadratic: Any, coefficients: np.ndarray) -> Any:
    """The log-likelihood less the quadratic, with its gradient."""
    value, gradient = _log_likelihood(cells, coefficients)
    for i, curved in enumerate(quadratic.information @ coefficients):
        value -= coefficients[i] * (quadratic.slope[i] - curved / 2)
        gradient[i] -= quadratic.slope[i] - curved
    return value, gradient


@kernel
def _move(
    cells: Any,
    prior: Any,
    quadratic: Any,
    coefficients: np.ndarray,
    scales: np.ndarray,
    leaps: int,
    rng: Any,
) -> bool:
    """Make the first four moves in place, and say whether the last was accepted."""
    remainder, force = _remainder(cells, quadratic, coefficients)
    if len(scales):
        _move_scales(prior, coefficients, scales, rng)
        stretched, factors = _stretched(prior, quadratic, coefficients, scales, rng)
        proposed, its_force = _remainder(cells, quadratic, stretched)
        if remainder - proposed < rng.standard_exponential():
            remainder, force = proposed, its_force
            for i in range(len(coefficients)):
                coefficients[i] = stretched[i]
            for group in range(len(scales)):
                scales[group] *= abs(factors[group])
    precisions = _draw_precisions(prior, coefficients, scales, rng)
    if rng.random() < _CAUTIOUS_SHARE:
        leaps *= 4
    return _rotate(cells, quadratic, precisions, coefficients, remainder, force, leaps, rng)


@kernel
def _move_scales(prior: Any, coefficients: np.ndarray, scales: np.ndarray, rng: Any) -> None:
    slopes = coefficients[len(prior.fixed_deviations) :]
    for group in range(len(scales)):
        density, members = _scale_density(prior, slopes, group, scales[group])
        for _ in range(_SCALE_TRIES):
            proposed = scales[group] * math.exp(rng.normal(0, 2.4 / math.sqrt(members + 1)))
            its_density, _ = _scale_density(prior, slopes, group, proposed)
            if density - its_density < rng.standard_exponential():
                scales[group], density = proposed, its_density


@kernel
def _scale_density(prior: Any, slopes: np.ndarray, group: int, scale: float) -> Any:
    """The log density of log t given its coefficients, and how many those are."""
    density, members = -((scale / prior.scale_deviations[group]) ** 2) / 2, 0
    for place in range(len(slopes)):
        if prior.groups[place] == group:
            members += 1
            square = (slopes[place] / scale) ** 2
            density -= (prior.freedom + 1) / 2 * math.log(1 + square / prior.freedom)
    return density + (1 - members) * math.log(scale), members


@kernel
def _stretched(
    prior: Any, quadratic: Any, coefficients: np.ndarray, scales: np.ndarray, rng: Any
) -> Any:
    """The coefficients with each group's times a factor, and those factors (G,).

    Under the quadratic and the half-normal priors, the factors are jointly normal.
    """
    fixed, count = len(prior.fixed_deviations), len(scales)
    directions, stretched = np.zeros((count, len(coefficients))), coefficients.copy()
    for place, group in enumerate(prior.groups):
        directions[group, fixed + place], stretched[fixed + place] = coefficients[fixed + place], 0
    curved = directions @ quadratic.information
    precision, factors = curved @ directions.T, directions @ quadratic.slope
    for group, shift in enumerate(curved @ stretched):
        precision[group, group] += (scales[group] / prior.scale_deviations[group]) ** 2
        factors[group] -= shift
    root = np.linalg.cholesky(precision)
    solve_lower(root, factors)
    for group in range(count):
        factors[group] += rng.standard_normal()
    solve_upper(root, factors)
    for place, group in enumerate(prior.groups):
        stretched[fixed + place] = factors[group] * coefficients[fixed + place]
    return stretched, factors


@kernel
def _draw_precisions(prior: Any, coefficients: np.ndarray, scales: np.ndarray, rng: Any) -> Any:
    """Draw prior precisions (D,). A Student-t is a normal with a gamma-distributed precision."""
    fixed, precisions = len(prior.fixed_deviations), np.empty(len(coefficients))
    for place in range(fixed):
        precisions[place] = prior.fixed_deviations[place] ** -2
    for place, group in enumerate(prior.groups):
        rate = (prior.freedom * scales[group] ** 2 + coefficients[fixed + place] ** 2) / 2
        precisions[fixed + place] = rng.standard_gamma((prior.freedom + 1) / 2) / rate
    return precisions


@kernel
def _rotate(
    cells: Any,
    quadratic: Any,
    precisions: np.ndarray,
    coefficients: np.ndarray,
    remainder: float,
    force: np.ndarray,
    leaps: int,
    rng: Any,
) -> bool:
    """Make one split Hamiltonian move of about a quarter turn, which forgets its start.

    With the precision L L', the standard normal coordinates are z = L' b - L^-1 slope.
    """
    size, matrix = len(coefficients), quadratic.information.copy()
    for i in range(size):
        matrix[i, i] += precisions[i]
    root, centre = np.linalg.cholesky(matrix), quadratic.slope.copy()
    solve_lower(root, centre)
    z = coefficients @ root
    momentum, point = np.empty(size), np.empty(size)
    energy = -remainder
    for i in range(size):
        z[i], momentum[i] = z[i] - centre[i], rng.standard_normal()
        energy += (z[i] ** 2 + momentum[i] ** 2) / 2

    angle = (0.9 + 0.3 * rng.random()) * math.pi / 2 / leaps
    cosine, sine = math.cos(angle), math.sin(angle)
    solve_lower(root, force)
    for _ in range(leaps):
        for i in range(size):
            pushed = momentum[i] + angle / 2 * force[i]
            z[i], momentum[i] = cosine * z[i] + sine * pushed, cosine * pushed - sine * z[i]
            point[i] = z[i] + centre[i]
        solve_upper(root, point)
        remainder, force = _remainder(cells, quadratic, point)
        solve_lower(root, force)
        for i in range(size):
            momentum[i] += angle / 2 * force[i]

    excess = -remainder - energy
    for i in range(size):
        excess += (z[i] ** 2 + momentum[i] ** 2) / 2
    if not excess < rng.standard_exponential():
        return False
    for i in range(size):
        coefficients[i] = point[i]
    return True
