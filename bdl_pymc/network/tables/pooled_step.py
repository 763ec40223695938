"""The step of a sweep that updates the hyperparameters of pooled tables, given completed counts.

The rows are summed out, which leaves a Dirichlet-multinomial likelihood for each row with cases:

    log p(n | B, s) = sum_k log rising(s mean_k, n_k) - log rising(s, sum_k n_k)

where rising(a, n) = a (a + 1) ... (a + n - 1), and `mean` is the row's softmax. In turn:

1. the coefficients B move together by Hamiltonian Monte Carlo. The mass matrix is their precision
   under a normal approximation that is built from the counts, so nothing needs tuning;
2. each variance t^2 is drawn from its inverse gamma;
3. log s moves by slice sampling;
4. B, t and s stretch together, by Metropolis. Rows that are nearly certain are explained both by
   large effects with a large s and by small effects with a small s, and the first three steps
   travel slowly along that ridge.

`pooled.py` has the model and the shapes. A table's values are B (P M), t (G) and s, end to end.

References
----------
Neal (2011), "MCMC using Hamiltonian dynamics", in the Handbook of Markov Chain Monte Carlo.
Neal (2003), "Slice sampling", Annals of Statistics 31.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from bdl_pymc.compiled import kernel, solve_lower, solve_upper
from bdl_pymc.network.tables.kind import Placed

_SMALLEST_MEAN = 1e-100  # keeps a possible state's count from rounding to a structural zero
_SHORT_PRODUCT = 12  # up to this many factors are quicker than two gamma functions
_PATH = 1.5  # about a quarter turn of a normal, after which a point has forgotten its start
_CAUTIOUS_SHARE = 0.1  # of the moves take short steps, in case the approximation is poor
_SLICE_WIDTH = 5.0  # in log s; it is shrunk to fit
_STRETCHES = 2  # tries in each sweep
_STRETCH_SD = 0.25  # of the logarithm of the factor
_STEEPEST_RIDGE = 5.0  # s is stretched by the factor to a random power, up to this


class _PackedTables(NamedTuple):
    """All pooled tables of a net, end to end, so that one call updates them."""

    sizes: np.ndarray  # (T, 5): R, K, P, M and G
    starts: np.ndarray  # (T, 5): into the entries, the values and the next three
    design: np.ndarray
    contrasts: np.ndarray
    groups: np.ndarray
    allowed: np.ndarray  # (F,)


class _Rows(NamedTuple):
    """Some rows of one table."""

    design: np.ndarray  # (R, P)
    contrasts: np.ndarray  # (M, K)
    allowed: np.ndarray  # (R, K)
    counts: np.ndarray  # (R, K)


class PooledStep:
    def __init__(self, tables: Sequence[Placed], hyperpriors: Any) -> None:
        self.placed, self.hyperpriors = tables, hyperpriors
        sizes, starts, arrays, ends = [], [], [], np.zeros(3, dtype=int)
        allowed = np.zeros(tables[-1].entries.stop, dtype=bool)
        for kind, entries, values, _ in tables:
            design, contrasts, groups = kind.design, kind.contrasts, kind.groups
            sizes.append([len(design), contrasts.shape[1], *groups.shape, groups.max() + 1])
            starts.append([entries.start, values.start, *ends])
            arrays.append((design, contrasts, groups))
            ends = np.add(ends, [design.size, contrasts.size, groups.size])
            allowed[entries] = kind.allowed.ravel()
        design, contrasts, groups = (
            np.concatenate(parts, None) for parts in zip(*arrays, strict=True)
        )
        self.tables = _PackedTables(
            np.array(sizes), np.array(starts), design, contrasts, groups, allowed
        )

    def start(self, values: np.ndarray, rng: np.random.Generator) -> None:
        """Small effects, and an s so small that no count is far from its mean."""
        for table, (*_, groups) in zip(self.placed, self.tables.sizes, strict=True):
            of_table = values[table.hyperparameters]
            of_table[:] = rng.normal(0, 0.2, len(of_table))
            of_table[-1 - groups :] = rng.uniform(0.5, 1.5, groups + 1)

    def update(
        self, counts: np.ndarray, values: np.ndarray, prior: np.ndarray, rng: np.random.Generator
    ) -> None:
        _update(self.tables, self.hyperpriors, counts, values, prior, rng)


@kernel
def _update(
    tables: Any, priors: Any, counts: np.ndarray, values: np.ndarray, prior: np.ndarray, rng: Any
) -> None:
    for table in range(len(tables.sizes)):
        rows, states, terms, columns, scale_count = tables.sizes[table]
        entry, value, design, contrast, group = tables.starts[table]
        size, entries = terms * columns, slice(entry, entry + rows * states)
        whole = _Rows(
            tables.design[design : design + rows * terms].reshape(rows, terms),
            tables.contrasts[contrast : contrast + columns * states].reshape(columns, states),
            tables.allowed[entries].reshape(rows, states),
            counts[entries].reshape(rows, states),
        )
        groups, coefficients = tables.groups[group : group + size], values[value : value + size]
        scales = values[value + size : value + size + scale_count]
        concentration = values[value + size + scale_count]

        seen = _rows_with_cases(whole)
        if len(seen.counts):
            deviations = _deviations(groups, scales, priors)
            _move_coefficients(seen, coefficients, deviations, concentration, rng)
            _draw_scales(coefficients, groups, scales, priors, rng)
            means = _means(seen, coefficients)
            concentration = _move_concentration(seen.counts, means, concentration, priors, rng)
            concentration = _stretch(
                seen, means, coefficients, groups, scales, concentration, priors, rng
            )
        else:
            _draw_scales(coefficients[:0], groups[:0], scales, priors, rng)
            for place, deviation in enumerate(_deviations(groups, scales, priors)):
                coefficients[place] = rng.normal(0, deviation)
            logarithm = rng.normal(priors.log_concentration_mean, priors.log_concentration_sd)
            concentration = math.exp(logarithm)
        values[value + size + scale_count] = concentration
        for place, mean in enumerate(_means(whole, coefficients).ravel()):
            prior[entry + place] = concentration * mean


@kernel
def _rows_with_cases(whole: Any) -> Any:
    kept = np.flatnonzero(whole.counts.sum(axis=1))
    return _Rows(whole.design[kept], whole.contrasts, whole.allowed[kept], whole.counts[kept])


@kernel
def _deviations(groups: np.ndarray, scales: np.ndarray, priors: Any) -> np.ndarray:
    """Give each coefficient's prior standard deviation."""
    deviations = np.empty(len(groups))
    for place, group in enumerate(groups):
        deviations[place] = priors.intercept_sd if group < 0 else scales[group]
    return deviations


@kernel
def _draw_scales(
    coefficients: np.ndarray, groups: np.ndarray, scales: np.ndarray, priors: Any, rng: Any
) -> None:
    for group in range(len(scales)):
        shape, scale = priors.variance_shape, priors.variance_scale
        for place in range(len(groups)):
            if groups[place] == group:
                shape += 0.5
                scale += 0.5 * coefficients[place] ** 2
        scales[group] = math.sqrt(scale / rng.standard_gamma(shape))


@kernel
def _move_concentration(
    counts: np.ndarray, means: np.ndarray, concentration: float, priors: Any, rng: Any
) -> float:
    def log_density(logarithm: float) -> float:
        standard = (logarithm - priors.log_concentration_mean) / priors.log_concentration_sd
        return _log_likelihood(counts, means, math.exp(logarithm)) - standard**2 / 2

    here = math.log(concentration)
    level = log_density(here) - rng.standard_exponential()
    low = here - _SLICE_WIDTH * rng.random()
    high = low + _SLICE_WIDTH
    while True:
        there = low + (high - low) * rng.random()
        if not log_density(there) < level:
            return math.exp(there)
        if there < here:
            low = there
        else:
            high = there


@kernel
def _stretch(
    rows: Any,
    means: np.ndarray,
    coefficients: np.ndarray,
    groups: np.ndarray,
    scales: np.ndarray,
    concentration: float,
    priors: Any,
    rng: Any,
) -> float:
    """Multiply B and t by one factor, in place, and return the s that goes with them."""
    likelihood = _log_likelihood(rows.counts, means, concentration)
    for _ in range(_STRETCHES):
        log_factor = rng.normal(0, _STRETCH_SD)
        factor, power = math.exp(log_factor), _STEEPEST_RIDGE * rng.random()
        stretched = concentration * factor**power
        proposed = _log_likelihood(rows.counts, _means(rows, factor * coefficients), stretched)

        # An effect keeps its ratio to its t, so its prior and its Jacobian cancel.
        change = proposed - likelihood
        for place, group in enumerate(groups):
            if group < 0:
                standard = coefficients[place] / priors.intercept_sd
                change += log_factor - (factor**2 - 1) * standard**2 / 2
        for scale in scales:
            change -= 2 * priors.variance_shape * log_factor
            change -= (factor**-2 - 1) * priors.variance_scale / scale**2
        before = math.log(concentration) - priors.log_concentration_mean
        after = before + power * log_factor
        change -= (after**2 - before**2) / (2 * priors.log_concentration_sd**2)

        if -change < rng.standard_exponential():
            coefficients *= factor
            scales *= factor
            concentration, likelihood = stretched, proposed
    return concentration


@kernel
def _move_coefficients(
    rows: Any, coefficients: np.ndarray, deviations: np.ndarray, concentration: float, rng: Any
) -> None:
    """Make one Hamiltonian move. With the mass matrix L L', `momentum` is L^-1 times the true."""
    size = len(coefficients)
    root = np.linalg.cholesky(_precision(rows, deviations, concentration))
    step = (0.7 + 0.5 * rng.random()) * size**-0.25  # the rate at which the error stays bounded
    leaps = math.ceil(_PATH / step)
    if rng.random() < _CAUTIOUS_SHARE:
        step /= 4

    point, momentum = coefficients.copy(), rng.standard_normal(size)
    means = _means(rows, point)
    before = _energy(rows, means, point, momentum, deviations, concentration)
    for leap in range(leaps + 1):
        force = _gradient(rows, means, concentration)
        for i in range(size):
            force[i] -= point[i] / deviations[i] ** 2
        solve_lower(root, force)
        push = step / 2 if leap == 0 or leap == leaps else step
        for i in range(size):
            momentum[i] += push * force[i]
        if leap < leaps:
            velocity = momentum.copy()
            solve_upper(root, velocity)
            for i in range(size):
                point[i] += step * velocity[i]
            means = _means(rows, point)
    after = _energy(rows, means, point, momentum, deviations, concentration)
    if after - before < rng.standard_exponential():
        for i in range(size):
            coefficients[i] = point[i]


@kernel
def _energy(
    rows: Any,
    means: np.ndarray,
    point: np.ndarray,
    momentum: np.ndarray,
    deviations: np.ndarray,
    concentration: float,
) -> float:
    energy = -_log_likelihood(rows.counts, means, concentration)
    for i in range(len(point)):
        energy += ((point[i] / deviations[i]) ** 2 + momentum[i] ** 2) / 2
    return energy


@kernel
def _precision(rows: Any, deviations: np.ndarray, concentration: float) -> np.ndarray:
    """The prior's precision (P M, P M), plus a multinomial's information for each row.

    It must not depend on the coefficients, so a row's probabilities are guessed from the counts.
    """
    (count, states), terms, columns = rows.counts.shape, rows.design.shape[1], len(rows.contrasts)
    margin = rows.counts.sum(axis=0)
    total = margin.sum()
    scores, probabilities = np.empty((count * states, terms * columns)), np.empty(states)
    for row in range(count):
        cases = rows.counts[row].sum()
        worth = cases * (concentration + 1) / (cases + concentration)  # as independent cases
        for state in range(states):
            guess = worth * rows.counts[row, state] / cases + (margin[state] + 0.5) / (total + 1)
            probabilities[state] = guess if rows.allowed[row, state] else 0.0
        scale = 1 / probabilities.sum()
        for column in range(columns):
            centre = 0.0
            for state in range(states):
                centre += scale * probabilities[state] * rows.contrasts[column, state]
            for state in range(states):
                weight = math.sqrt(worth * scale * probabilities[state])
                score = weight * (rows.contrasts[column, state] - centre)
                for term in range(terms):
                    place = term * columns + column
                    scores[row * states + state, place] = score * rows.design[row, term]
    precision = scores.T @ scores
    for i in range(len(deviations)):
        precision[i, i] += deviations[i] ** -2
    return precision


@kernel
def _means(rows: Any, coefficients: np.ndarray) -> np.ndarray:
    """Give the mean (R, K) of each row's Dirichlet, which is the softmax of its logits."""
    effects = coefficients.reshape(rows.design.shape[1], len(rows.contrasts)) @ rows.contrasts
    means = rows.design @ effects
    for row in range(len(means)):
        largest, total, states = -np.inf, 0.0, range(means.shape[1])
        for state in states:
            if rows.allowed[row, state]:
                largest = max(largest, means[row, state])
        for state in states:
            weight = max(math.exp(means[row, state] - largest), _SMALLEST_MEAN)
            means[row, state] = weight if rows.allowed[row, state] else 0.0
            total += means[row, state]
        for state in states:
            means[row, state] /= total
    return means


@kernel
def _log_likelihood(counts: np.ndarray, means: np.ndarray, concentration: float) -> float:
    total = 0.0
    for row in range(len(counts)):
        cases = 0.0
        for state in range(counts.shape[1]):
            if counts[row, state] > 0:
                cases += counts[row, state]
                total += _log_rising(concentration * means[row, state], counts[row, state])
        total -= _log_rising(concentration, cases)
    return total


@kernel
def _gradient(rows: Any, means: np.ndarray, concentration: float) -> np.ndarray:
    """Give the gradient (P M,) of the log-likelihood with respect to the coefficients."""
    by_logit = np.empty_like(means)
    for row in range(len(means)):
        total = 0.0
        for state in range(means.shape[1]):
            count = concentration * means[row, state]
            by_logit[row, state] = _elasticity(count, rows.counts[row, state])
            total += by_logit[row, state]
        for state in range(means.shape[1]):
            by_logit[row, state] -= total * means[row, state]
    return (rows.design.T @ by_logit @ rows.contrasts.T).ravel()


@kernel
def _log_rising(start: float, factors: float) -> float:
    if factors > _SHORT_PRODUCT:
        return math.lgamma(start + factors) - math.lgamma(start)
    product = start
    for factor in range(1, int(factors)):
        product *= start + factor
    return math.log(product)


@kernel
def _elasticity(start: float, factors: float) -> float:
    """d log rising / d log start. Past the first few factors, an integral stands in for the sum.

    That is right to about 1 part in 1,000, and it only steers: the move is accepted by its energy.
    """
    first, total = min(int(factors), 4), 0.0
    for factor in range(first):
        total += start / (start + factor)
    if factors > first:
        total += start * math.log1p((factors - first) / (start + first - 0.5))
    return total
