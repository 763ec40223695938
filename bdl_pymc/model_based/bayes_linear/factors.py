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

The open cells of a case form a *lot*, or several if they have many joint states. Any part of a lot
is an *offer*, and like cases share their offers. Shapes: N cases, V variables, O offers with R
outcomes, S draws in G blocks, and A aims: the loss, and then each watched question.

References
----------
Goldstein and Wooff (2007), Bayes Linear Statistics: Theory and Methods.
Efron (1983), "Estimating the error rate of a prediction rule", JASA 78.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import linalg, stats

from bdl_pymc.buying.problem import Problem
from bdl_pymc.errors import BDLError, TooLargeError
from bdl_pymc.network.case_tables import evidence_at
from bdl_pymc.posterior.jackknife import BLOCKS, Blocks
from bdl_pymc.posterior.missing import joint_probabilities
from bdl_pymc.posterior.trace import DRAWN_CELLS, Posterior
from bdl_pymc.questions.estimator import Answering
from bdl_pymc.questions.question import Question

MAX_PROBABILITIES = 150_000_000  # outcomes times draws: 600 MB
_FEWEST_DRAWS = 200
_LOT_OUTCOMES = 64  # of all the offers of one lot
_FALSE_ALARMS = 0.05  # the probability that noise alone gives any offer a gain
_MOST_COMPONENTS, _DRAWS_A_COMPONENT = 60, 25
_NEGLIGIBLE = 1e-3  # of the first component's standard deviation
_MOST_EXPLAINED = 0.99  # of an outcome's variance; noise can take an estimate past one
_TINY = 1e-300


class Offers:
    """The cells on sale (N + 1, V), with a new case in the last row.

    A cell has a `bit`, and its lot a `first` offer. The cells of a lot whose bits add up to b are
    the offer `first + b - 1`.
    """

    def __init__(self, posterior: Posterior, problem: Problem) -> None:
        self.posterior, cards = posterior, problem.net.layout.cards
        may_enrol = bool(problem.new_cases) and not problem.net.covariates
        self.on_sale = np.vstack([problem.for_sale, np.isfinite(problem.costs) & may_enrol])
        self.kinds = np.append(_kinds(posterior, problem.for_sale), len(problem.for_sale))
        self._examples: dict[tuple[int, ...], list[int]] = {}  # by the variables of a lot
        for row in np.unique(self.kinds):
            for lot in _lots(np.flatnonzero(self.on_sale[row]).tolist(), cards):
                self._examples.setdefault(lot, []).append(row)

        first, bit = np.zeros((2, *self.on_sale.shape), dtype=int)
        self.count = self.outcome_count = 0
        for lot, rows in self._examples.items():
            parts = 2 ** len(lot) - 1
            first[np.ix_(rows, lot)] = self.count + parts * np.arange(len(rows))[:, None]
            bit[np.ix_(rows, lot)] = 2 ** np.arange(len(lot))
            self.count += parts * len(rows)
            self.outcome_count += (math.prod(1 + cards[list(lot)]) - 1) * len(rows)
        self.first, self.bit = first[self.kinds], bit[self.kinds]

    def outcomes(self, draws: slice) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield some offers (X,) at a time, with their outcomes' probabilities (X, outcomes, S)."""
        posterior, cases = self.posterior, self.posterior.cases
        codes = np.pad(cases.codes, [(0, 1), (0, 0)], constant_values=-1)
        for lot, examples in self._examples.items():
            rows = np.array(examples)
            old = rows[rows < len(cases.codes)]
            padding = [(0, 0), (0, len(rows) - len(old)), (0, 0)]  # a new case has no evidence
            of_old = evidence_at(posterior.evidence, draws, old)
            evidence = {variables: np.pad(values, padding) for variables, values in of_old.items()}
            covariates = cases.covariates.iloc[old] if posterior.net.covariates else None  # type: ignore[union-attr]
            joint = joint_probabilities(
                posterior.net,
                posterior.parameters[draws],
                codes[rows],
                covariates,
                [*lot],
                evidence,
            )
            by_cell = joint.reshape(len(rows), *posterior.net.layout.cards[list(lot)], -1)
            for bits in range(1, 2 ** len(lot)):
                left = tuple(1 + place for place in range(len(lot)) if not bits >> place & 1)
                probabilities = by_cell.sum(axis=left).reshape(len(rows), -1, joint.shape[-1])
                yield self.first[rows, lot[0]] + bits - 1, probabilities

    def taken(self, rows: np.ndarray, variables: np.ndarray) -> np.ndarray:
        """How often each offer (O,) is among some cells. Rows from N on are new cases."""
        cells = np.minimum(rows, len(self.on_sale) - 1), variables
        lots, lot = np.unique(rows * self.count + self.first[cells], return_inverse=True)
        bits = np.bincount(lot, self.bit[cells]).astype(int)
        return np.bincount(lots % max(self.count, 1) + bits - 1, minlength=self.count)


def _kinds(posterior: Posterior, for_sale: np.ndarray) -> np.ndarray:
    """For each case (N,), find the first case that is just like it."""
    cases, any_draw = posterior.cases, np.random.default_rng(0).random(len(posterior.draws))
    digests = [
        np.einsum("s,snc->nc", any_draw, log_likelihoods.clip(-1e6))
        for log_likelihoods in posterior.evidence.values()
    ]
    facts = pd.DataFrame(np.hstack([cases.codes, for_sale, *digests]))
    if cases.covariates is not None:
        facts = facts.join(cases.covariates.reset_index(drop=True))
    hashes = pd.util.hash_pandas_object(facts, index=False).to_numpy()
    _, first, kind = np.unique(hashes, return_index=True, return_inverse=True)
    return first[kind]


def _lots(variables: list[int], cards: np.ndarray) -> list[tuple[int, ...]]:
    lots: list[tuple[int, ...]] = []
    for variable in variables:
        if lots and math.prod(1 + cards[[*lots[-1], variable]]) <= _LOT_OUTCOMES:
            lots[-1] += (variable,)
        else:
            lots.append((variable,))
    return lots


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

    def __init__(
        self, answers: Answering, problem: Problem, watched: Sequence[Question] = ()
    ) -> None:
        posterior = answers.posterior
        self.problem, self.offers = problem, Offers(posterior, problem)
        draws = _affordable_draws(len(posterior.draws), self.offers.outcome_count)
        aims = [problem.loss.quantities(answers)]
        aims += [answers.draws(question)[:, None] for question in watched]
        aims = [aim[draws] - aim[draws].mean(axis=0) for aim in aims]
        size = len(aims[0])

        deviations = np.empty((self.offers.outcome_count, size), dtype=np.float32)
        self._offer, self._shapes, start = np.empty(len(deviations), dtype=int), [], 0
        # An offer's doubt is the probability that two draws of its cells differ.
        doubt = np.empty(self.offers.count)
        for offers, probabilities in self.offers.outcomes(draws):
            means = probabilities.mean(axis=2, keepdims=True, dtype=float).astype(np.float32)
            rows = slice(start, start + means.size)
            start = rows.stop
            deviations[rows] = ((probabilities - means) / np.sqrt(means + 1e-30)).reshape(-1, size)
            self._offer[rows] = np.repeat(offers, probabilities.shape[1])
            doubt[offers] = np.maximum(1 - (means**2).sum(axis=(1, 2)), 0)
            self._shapes.append((rows, probabilities.shape[:2]))

        components = np.hstack([_components(values) for values in (*aims, deviations.T)])
        basis = linalg.orth(components - components.mean(axis=0), rcond=1e-6) * np.sqrt(size)
        slopes = [basis.T @ aim / size for aim in aims]
        self._weights = np.array([slope @ slope.T for slope in slopes])
        explained = np.trace(self._weights, axis1=1, axis2=2)
        self._rest = np.maximum([aim.var(axis=0).sum() for aim in aims] - explained, 0)

        # Sums by block, from which any set of blocks gets its covariances.
        self.blocks, basis = Blocks(size), np.column_stack([np.ones(size), basis])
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
        for rows, shape in self._shapes:
            loadings = roots[rows].reshape(*shape, len(root))
            explained, axes = np.linalg.eigh(loadings @ loadings.swapaxes(1, 2))
            noise = np.sqrt(1 - np.minimum(explained, _MOST_EXPLAINED))
            loadings[...] = axes.swapaxes(1, 2) @ loadings / noise[..., None]
        return Factors(roots, self._offer, root.T @ self._weights @ root, self._rest)


def _affordable_draws(draws: int, outcomes: int) -> slice:
    if draws < BLOCKS:
        raise BDLError(f"This needs a trace with at least {BLOCKS} draws.")
    if outcomes * min(draws, _FEWEST_DRAWS) > MAX_PROBABILITIES:
        raise TooLargeError(
            f"The cells on sale have {outcomes:,} outcomes, and the limit for this target is "
            f"{MAX_PROBABILITIES // _FEWEST_DRAWS:,}. Give some variables an infinite cost."
        )
    return slice(None, None, outcomes * draws // MAX_PROBABILITIES + 1)


def _components(values: np.ndarray) -> np.ndarray:
    """The leading principal components (S, any number) of centred values (S, X)."""
    from sklearn.utils.extmath import randomized_svd  # slow to import

    count = min(_MOST_COMPONENTS, len(values) // _DRAWS_A_COMPONENT + 1, values.shape[1])
    if not count:
        return values
    components, sizes, _ = randomized_svd(values, count, n_iter=2, random_state=0)
    return components[:, sizes > _NEGLIGIBLE * sizes[0]]
