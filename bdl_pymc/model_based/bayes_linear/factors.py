"""What buying cells does to any quantity f, from its draws and each cell's outcome probabilities.

This serves where no gradient is to be had: for a parameter of the user's own model, and wherever
that model gives evidence about the cells. An outcome's indicator y has the mean p(s) in draw s, and
cases are independent given the draw. The best linear prediction of f from some outcomes is then
that of a factor model. With z the D factors, which have unit variance and span f and the principal
components of all the p, and A = cov(p, z) / sqrt(mean p) for the outcomes of one purchase,

    information = A' (I - A A')^-1 A,        cov(z) after purchases = (I + their information)^-1

For one cell this is the exact fall in the variance of f. For many it leaves out what only a curved
prediction would gain, so it errs towards promising too little.

Draws are noisy, and the best of many cells are partly the luckiest. A jackknife removes the bias of
a given plan's forecast. The luck of choosing it is measured by planning with each half of the
draws, and judging that plan by the other half.

Shapes: O offers of cells, as in `offers.py`, with R outcomes; S draws in G blocks; and A aims: the
loss, and then each watched question.

References
----------
Goldstein and Wooff (2007), Bayes Linear Statistics: Theory and Methods.
Efron (1983), "Estimating the error rate of a prediction rule", JASA 78.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import linalg, stats

from bdl_pymc.buying.problem import Problem
from bdl_pymc.errors import BDLError, TooLargeError
from bdl_pymc.model_based.bayes_linear.offers import Offers
from bdl_pymc.posterior.draws import DRAWN_CELLS
from bdl_pymc.posterior.jackknife import BLOCKS, Blocks
from bdl_pymc.questions.estimator import Answering
from bdl_pymc.questions.question import Question

MAX_PROBABILITIES = 150_000_000  # outcomes times draws: 600 MB
_FEWEST_DRAWS = 200
_FALSE_ALARMS = 0.05  # the probability that noise alone gives any offer a gain
_NEGLIGIBLE = 1e-3  # of the first component's standard deviation
_MOST_EXPLAINED = 0.99  # of an outcome's variance; noise can take an estimate past one
_TINY = 1e-300


class Factors(NamedTuple):
    """The factor model, as some of the draws have it."""

    roots: np.ndarray  # (R, D) an offer's rows X give its information X'X
    offer: np.ndarray  # (R,) of each row
    weights: np.ndarray  # (A, D, D) an aim's variance is the trace of this times cov(z)
    rest: np.ndarray  # (A,) and this much more, which the factors miss

    def covariance(self, taken: np.ndarray) -> np.ndarray:
        """Return the factors' covariance (D, D), after each offer is `taken` (O,) so many times."""
        used = np.flatnonzero(taken[self.offer])
        information = self.roots[used].T * taken[self.offer[used]] @ self.roots[used]
        return np.linalg.inv(np.eye(len(information)) + information)

    def variances(self, taken: np.ndarray) -> np.ndarray:
        """Return each aim's variance (A,), after each offer is `taken` (O,) so many times."""
        return (self.weights * self.covariance(taken)).sum(axis=(1, 2)) + self.rest + _TINY

    def gains(self, taken: np.ndarray) -> np.ndarray:
        """The further fall in the loss (O,) from each offer.

        An offer's rows are orthogonal, so their falls add up: exactly at first, and nearly later.
        """
        moves = self.roots @ self.covariance(taken)
        falls = (moves @ self.weights[0] * moves).sum(axis=1)
        return np.bincount(self.offer, falls / (1 + (moves * self.roots).sum(axis=1)), len(taken))


class FactorModel:
    """`factors` come from all the draws, and `halves` from each half of them."""

    most_blocks = BLOCKS
    batches = 50  # of a plan; after each, the gains are worked out again
    most_of_an_aim, most_of_outcomes, draws_a_component = 60, 60, 25  # principal components

    def __init__(
        self, answers: Answering, problem: Problem, offers: Offers, watched: Sequence[Question] = ()
    ) -> None:
        posterior = answers.posterior
        self.problem, self.offers = problem, offers
        draws = self.draws = _affordable_draws(len(posterior.draws), offers)
        aims = [problem.loss.quantities(answers)]
        aims += [answers.draws(question)[:, None] for question in watched]
        aims = [aim[draws] - aim[draws].mean(axis=0) for aim in aims]
        size = len(aims[0])

        deviations = np.empty((self.offers.outcome_count, size), dtype=np.float32)
        self._parts, start = [], 0
        # An offer's doubt is the probability that two draws of its cells differ.
        doubt = np.empty(self.offers.count)
        for some, probabilities in offers.outcomes(draws):
            means = probabilities.mean(axis=2, keepdims=True, dtype=float).astype(np.float32)
            rows = slice(start, start + means.size)
            start = rows.stop
            deviations[rows] = ((probabilities - means) / np.sqrt(means + 1e-30)).reshape(-1, size)
            doubt[some] = np.maximum(1 - (means**2).sum(axis=(1, 2)), 0)
            self._parts.append((rows, some))

        affordable = size // self.draws_a_component + 1
        of_aims = [_components(aim, min(self.most_of_an_aim, affordable)) for aim in aims]
        of_outcomes = _components(deviations.T, min(self.most_of_outcomes, affordable))
        components = np.hstack([*of_aims, of_outcomes])
        basis = linalg.orth(components - components.mean(axis=0), rcond=1e-6) * np.sqrt(size)
        self.basis = basis  # (S, D) the factors in each draw
        slopes = [basis.T @ aim / size for aim in aims]
        self._weights = np.array([slope @ slope.T for slope in slopes])
        explained = np.trace(self._weights, axis1=1, axis2=2)
        self._rest = np.maximum([aim.var(axis=0).sum() for aim in aims] - explained, 0)

        # Sums by block, from which any set of blocks gets its covariances.
        self.blocks, basis = Blocks(size, self.most_blocks), np.column_stack([np.ones(size), basis])
        self._gram = np.array([basis[block].T @ basis[block] for block in self.blocks.slices])
        self._products = np.array(
            [deviations[:, block] @ basis[block] for block in self.blocks.slices]
        )
        numbers = np.arange(len(self.blocks))
        self.factors = self._factors(numbers >= 0)
        self.halves = [self._factors(np.isin(numbers, half)) for half in np.array_split(numbers, 2)]
        self.trust = (
            self._trust(doubt) if DRAWN_CELLS in posterior.settings else np.ones_like(doubt)
        )

    def _trust(self, doubt: np.ndarray) -> np.ndarray:
        """What to multiply gains (O,) by, when choosing among cells that are known only by draws.

        Their noise is the same however certain a cell is, while a true gain goes with its doubt. So
        each covariance is shrunk by signal / (signal + noise), and its square is the gain.
        """
        gain, _, _ = self.gains()
        noise = np.abs(self.factors.gains(np.zeros(len(doubt), dtype=int)) - gain).sum()
        signal = doubt * max(gain.sum() - noise, noise / 10) / (doubt.sum() + _TINY)
        return (signal / (signal + noise / max(len(doubt), 1) + _TINY)) ** 2

    def gains(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each offer's own fall in the loss (O,), its error, and whether it is more than noise.

        A gain is the square of a covariance, which is 2 gain / error of its own errors from zero.
        """
        nothing = np.zeros(self.offers.count, dtype=int)
        by_block = np.array([factors.gains(nothing) for factors in self._jackknife()])
        gain, error = self.blocks.correct(by_block)
        luckiest = stats.t.isf(_FALSE_ALARMS / 2 / max(len(nothing), 1), len(self.blocks) - 1)
        return np.maximum(gain, 0), error, 2 * gain > luckiest * error

    def remaining(self, designs: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """The share (X, A) of each aim's variance that X designs leave, and its relative error."""
        nothing = np.zeros(self.offers.count, dtype=int)
        variances = np.array(
            [
                [factors.variances(taken) for taken in (nothing, *designs)]
                for factors in self._jackknife()
            ]
        )
        # Precision adds up over purchases, and so does its bias.
        growth, _ = self.blocks.correct(variances[:, :1] / variances[:, 1:])
        return 1 / np.maximum(growth, 1), self.blocks.correct(np.log(variances[:, 1:]))[1]

    def is_rough(self, cells: np.ndarray) -> np.ndarray:
        """Whether the forecast is unsafe after so many purchases."""
        return np.zeros(len(cells), dtype=bool)

    def nonlinear(
        self, designs: Sequence[np.ndarray], remaining: np.ndarray, errors: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Mend the `remaining` shares and their errors, where an aim is far from linear."""
        return remaining, errors

    def luck(self, by_half: Sequence[Sequence[np.ndarray]]) -> np.ndarray:
        """How much of the growth in precision (X, A) is luck, from X designs by each half."""
        nothing, excess = np.zeros(self.offers.count, dtype=int), []
        for designs, judges in zip(by_half, (self.halves, self.halves[::-1]), strict=True):
            by_chooser, by_other_half = (
                judge.variances(nothing) / [judge.variances(taken) for taken in designs]
                for judge in judges
            )
            excess.append(by_chooser - by_other_half)
        return np.maximum(np.mean(excess, axis=0), 0) / 2  # twice the draws have half the noise

    def _jackknife(self) -> Iterator[Factors]:
        yield self.factors
        yield from map(self._factors, ~np.eye(len(self.blocks), dtype=bool))

    def _factors(self, is_used: np.ndarray) -> Factors:
        shares = is_used / self.blocks.sizes[is_used].sum()
        gram = np.tensordot(shares, self._gram, 1)
        products = np.tensordot(shares, self._products, 1)
        covariance = gram[1:, 1:] - np.outer(gram[0, 1:], gram[0, 1:])
        root = np.linalg.cholesky(covariance + 1e-9 * np.eye(len(covariance)))
        roots = (products[:, 1:] - np.outer(products[:, 0], gram[0, 1:])) @ np.linalg.inv(root).T
        rows, offer = [roots[:0]], [np.empty(0, dtype=int)]
        for outcomes, offers in self._parts:
            found = _information_roots(roots[outcomes].reshape(len(offers), -1, len(root)))
            rows.append(found.reshape(-1, len(root)))
            offer.append(np.repeat(offers, found.shape[1]))
        weights = root.T @ self._weights @ root
        return Factors(np.concatenate(rows), np.concatenate(offer), weights, self._rest)


def _information_roots(loadings: np.ndarray) -> np.ndarray:
    """From each offer's A (X, outcomes, D) to orthogonal rows, of which there are at most D."""
    if loadings.shape[1] > loadings.shape[2]:
        loadings = np.linalg.qr(loadings, mode="r")  # which keeps A'A
    explained, axes = np.linalg.eigh(loadings @ loadings.mT)
    noise = np.sqrt(1 - np.minimum(explained, _MOST_EXPLAINED))
    return axes.mT @ loadings / noise[..., None]


def _affordable_draws(draws: int, offers: Offers) -> slice:
    outcomes = offers.outcome_count
    if draws < BLOCKS:
        raise BDLError(f"This needs a trace with at least {BLOCKS} draws.")
    if outcomes * min(draws, _FEWEST_DRAWS) > MAX_PROBABILITIES:
        raise TooLargeError(
            f"The cells on sale have {outcomes:,} outcomes, and the limit for this target is "
            f"{MAX_PROBABILITIES // _FEWEST_DRAWS:,}. Give some variables an infinite cost."
        )
    return slice(None, None, max(outcomes * draws // MAX_PROBABILITIES + 1, offers.spacing))


def _components(values: np.ndarray, most: int) -> np.ndarray:
    """The leading principal components (S, any number) of centred values (S, X)."""
    from sklearn.utils.extmath import randomized_svd  # slow to import

    count = min(most, values.shape[1])
    if not count:
        return values
    components, sizes, _ = randomized_svd(values, count, n_iter=2, random_state=0)
    return components[:, sizes > _NEGLIGIBLE * sizes[0]]
