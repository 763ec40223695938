"""The losses under an unknown graph: J, and the variance of a question about arcs.

With p_s the joint distribution in draw s, p their mean, and r_s = p_s(x) / p(x),

    J = mean over s of KL(p_s || p) = sum over x of p(x) mean over s of (r_s log r_s)

That is the information that one more complete case x holds about the graph and the tables. The sum
runs over every x if they are few. Otherwise each draw gives one x, which then belongs to that
draw's block of the jackknife, so that Monte Carlo errors include the choice of cases.

A mean of S draws cannot show a J much above log S. So J itself is taken in two parts. With m_s the
mean of p_s, given that draw's graph, strength and filled cells,

    J = mean of KL(p_s || m_s) + mean of KL(m_s || p)

The first part needs no mixture, and the second, which is found as above, is much the smaller.

Shapes: S draws in G blocks, K sets of them, M cases of V variables, and R outcomes.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple, NoReturn

import numpy as np
from scipy.special import xlogy

from bdl_pymc.buying.losses.kl import KLGains
from bdl_pymc.buying.losses.loss import Average, Gains, Loss
from bdl_pymc.buying.losses.variance import Variance
from bdl_pymc.posterior.draws import Posterior
from bdl_pymc.posterior.graph_draws import GraphPosterior
from bdl_pymc.posterior.jackknife import Blocks
from bdl_pymc.propagation.nets import Nets
from bdl_pymc.questions.arcs import Arc
from bdl_pymc.questions.estimator import Answering
from bdl_pymc.questions.question import Question

_MOST_LISTED = 1024  # joint states, up to which the sum is exact
_CASES_FOR_J, _CASES_FOR_GAINS, _CASES_FOR_ARCS = 4_000, 2_000, 200
_CASES_A_DRAW = 8  # for the first part of J
_VALUES_AT_ONCE = 2_000_000
_LEAST_RATIO = 1e-300


class _Sample(NamedTuple):
    codes: np.ndarray  # (M, V) complete cases
    sources: np.ndarray | None  # (M,) the net that each was drawn from; None if all are listed

    @classmethod
    def of(cls, nets: Nets, most: int, rng: np.random.Generator) -> "_Sample":
        cards = nets.cards.tolist()
        if math.prod(cards) <= _MOST_LISTED:
            return cls(np.array(list(np.ndindex(*cards)), dtype=np.int16), None)
        sources = ((np.arange(most) + 0.5) * len(nets) / most).astype(int)
        return cls(nets[sources].sample_cases(rng), sources)

    @property
    def is_listed(self) -> bool:
        return self.sources is None

    def ratios(self, nets: Nets) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """For some of the cases at a time: r (S, cases), and log p (cases,)."""
        step = _VALUES_AT_ONCE // len(nets) + 1
        for start in range(0, len(self.codes), step):
            logarithms = nets.log_likelihoods(self.codes[start : start + step]).T
            largest = logarithms.max(axis=0)
            scaled = np.maximum(np.exp(logarithms - largest), _LEAST_RATIO)
            mean = scaled.mean(axis=0)
            yield scaled / mean, largest + np.log(mean)

    def terms(self, nets: Nets) -> tuple[np.ndarray, np.ndarray]:
        """r (S, M), and each case's weight (M,) in a sum under p."""
        ratios, logarithms = map(np.hstack, zip(*self.ratios(nets), strict=True))
        even = np.full(len(self.codes), 1 / len(self.codes))
        return ratios, np.exp(logarithms) if self.is_listed else even


def _graphs(answers: Answering) -> GraphPosterior:
    assert isinstance(answers.posterior, GraphPosterior)
    return answers.posterior


class JointKL(Loss):
    """No table is common to all the graphs, so this J has no share for each variable."""

    names = ("the graph and its tables",)
    most_correction = 0.1

    def shares(self, answers: Answering, average: Average) -> np.ndarray:
        posterior = _graphs(answers)
        nets, means, rng = posterior.nets, posterior.mean_nets, posterior.generator(None)
        within = np.mean([nets.divergences(means, rng) for _ in range(_CASES_A_DRAW)], axis=0)
        return average(within[:, None]) + _from_their_mixture(means, average, rng)[:, None]

    def realised(self, answers: Answering, average: Average, truth: Answering) -> np.ndarray:
        true_net = _graphs(truth).nets
        sample = _Sample.of(true_net, _CASES_FOR_J, truth.posterior.generator(None))
        true = true_net.log_likelihoods(sample.codes)[:, 0]
        parts = sample.ratios(_graphs(answers).mean_nets)
        estimates = np.hstack([np.log(average(ratios)) + mean for ratios, mean in parts])
        weights = np.exp(true) if sample.is_listed else np.full(len(true), 1 / len(true))
        return (true - estimates) @ weights

    def gains(self, answers: Answering, blocks: Blocks) -> Gains:
        sample, ratios, weights = _terms(_graphs(answers))
        if sample.is_listed:
            return KLGains(ratios, ratios * weights, blocks)
        return _SampledGains(ratios, blocks)

    def quantities(self, answers: Answering) -> np.ndarray:
        """Near r = 1, r log r averages to twice the variance of its root, whose tail is short."""
        _, ratios, weights = _terms(_graphs(answers))
        return np.sqrt(2 * weights * ratios)

    def curvature(self, answers: Answering, covariance: Any) -> NoReturn:
        self.depends_on(answers.posterior)

    def depends_on(self, posterior: Posterior) -> NoReturn:
        assert posterior.net.graph
        posterior.net.graph.refuse()


def _terms(posterior: GraphPosterior) -> tuple[_Sample, np.ndarray, np.ndarray]:
    sample = _Sample.of(posterior.nets, _CASES_FOR_GAINS, posterior.generator(None))
    return sample, *sample.terms(posterior.nets)


def _from_their_mixture(nets: Nets, average: Average, rng: np.random.Generator) -> np.ndarray:
    """The mean divergence (K,) from each of a set's nets to that set's mixture."""
    sample, parts = _Sample.of(nets, _CASES_FOR_J, rng), []
    for ratios, log_probabilities in sample.ratios(nets):
        means = average(ratios)
        divergences = average(xlogy(ratios, ratios)) / means - np.log(means)
        if sample.is_listed:
            divergences *= means * np.exp(log_probabilities)
        parts.append(divergences)
    by_case = np.hstack(parts)
    if sample.sources is None:
        return by_case.sum(axis=1)
    # Each set of draws takes only the cases that came from it.
    by_draw = np.zeros((len(nets), len(by_case) + 1))
    np.add.at(by_draw, sample.sources, np.vstack([by_case, np.ones(len(sample.codes))]).T)
    totals = average(by_draw)
    return np.diagonal(totals) / totals[:, -1]


class _SampledGains:
    """`KLGains` for cases that came from the draws in turn. A block takes its cases with it."""

    def __init__(self, ratios: np.ndarray, blocks: Blocks) -> None:
        parts = np.array_split(ratios, len(blocks), axis=1)
        self._scorers = [KLGains(part, part / part.shape[1], blocks) for part in parts]
        is_kept = np.vstack([np.ones(len(blocks)), 1 - np.eye(len(blocks))])
        self._weights = is_kept / is_kept.sum(axis=1, keepdims=True)  # (1 + G, G)

    def by_block(self, outcomes: np.ndarray) -> np.ndarray:
        by_part = [scorer.by_block(outcomes) for scorer in self._scorers]
        return np.einsum("kg,gkr->kr", self._weights, by_part)

    def roughly(self, outcomes: np.ndarray) -> np.ndarray:
        return np.mean([scorer.roughly(outcomes) for scorer in self._scorers], axis=0)


class ArcVariance(Variance):
    """For one arc of probability p it is p (1 - p), the expected Brier score.

    An arc's dependence may have either sign, so one case alone may say nothing of it, and no
    linear forecast would see what many say. So its `quantities` are the dependence itself.
    """

    def __init__(self, question: Question) -> None:
        super().__init__(question)
        self.queries, self.arc_questions = (), (question,)  # it has no interval to narrow

    def quantities(self, answers: Answering) -> np.ndarray:
        posterior, (question,) = _graphs(answers), self.arc_questions
        codes = posterior.nets[posterior.spaced(_CASES_FOR_ARCS)].sample_cases(
            posterior.generator(None)
        )
        arcs = [estimand for estimand in question.estimands if isinstance(estimand, Arc)]
        dependence = np.hstack([_dependence(posterior, arc, codes) for arc in arcs])
        answer = self._centred(answers)[:, None]
        dependence *= answer.std() / (np.sqrt(dependence.var(axis=0).sum()) or 1)
        return np.hstack([answer, dependence]) / np.sqrt(2)


def _dependence(posterior: GraphPosterior, arc: Arc, codes: np.ndarray) -> np.ndarray:
    """How far the parent's state moves the child's probability (S, M); zero without the arc."""
    nets, total = posterior.nets, np.zeros((len(posterior.draws), len(codes)))
    for parent, child in arc.directions(posterior.net):
        changed, mean = codes.copy(), np.zeros_like(total)
        for state in range(nets.cards[parent]):
            changed[:, parent] = state
            mean += nets.table_entries(child, changed) / nets.cards[parent]
        total += (nets.table_entries(child, codes) / mean - 1) * nets.arcs[:, [parent], child]
    return total
