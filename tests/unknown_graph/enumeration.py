"""The posterior over graphs by listing every graph, completion and strength. It shares no code with
the package."""

import itertools
import math
from dataclasses import dataclass

import numpy as np
from scipy.special import digamma, gammaln, softmax, xlogy

LOG_STRENGTHS = np.log(4) + np.linspace(-4, 4, 17)  # a grid for the integral over log s


def graphs(size, max_parents=3):
    """Every DAG, as each variable's parents."""
    choices = [
        [
            parents
            for count in range(max_parents + 1)
            for parents in itertools.combinations([v for v in range(size) if v != child], count)
        ]
        for child in range(size)
    ]
    return [dag for dag in itertools.product(*choices) if _is_acyclic(dag)]


def _is_acyclic(dag):
    return not np.linalg.matrix_power(matrix(dag), len(dag)).any()


def matrix(dag):
    """At [parent, child]."""
    return np.array([[parent in parents for parents in dag] for parent in range(len(dag))], int)


def log_prior(dag):
    return -sum(math.log(math.comb(len(dag) - 1, len(parents))) for parents in dag)


@dataclass
class Mixture:
    """Its components are (graphs and strengths, completions)."""

    weights: np.ndarray
    arcs: np.ndarray  # of each graph and strength
    log_strengths: np.ndarray
    completions: np.ndarray  # (completions, cases, variables)
    factors: np.ndarray  # each variable's mean table, spread over the joint states
    negative_entropy: np.ndarray  # the mean of sum p log p

    @property
    def joints(self):
        return self.factors.prod(axis=2)

    def mean(self, values):
        return np.tensordot(self.weights, values, 2)

    def arc_probabilities(self):
        return np.tensordot(self.weights.sum(axis=1), self.arcs, 1)

    def expected_kl(self):
        joint = self.mean(self.joints)
        return self.mean(self.negative_entropy) - xlogy(joint, joint).sum()

    def outcomes(self, case, variable):
        """The weights that go with each state of a cell."""
        cells = self.completions[:, case, variable]
        return [self.weights * (cells == state) for state in np.unique(cells)]

    def gain(self, case, variable):
        """The mutual information between a cell and one more complete case."""
        joints = self.joints
        table = np.array(
            [np.tensordot(w, joints, 2).ravel() for w in self.outcomes(case, variable)]
        )
        apart = np.outer(table.sum(axis=1), table.sum(axis=0))
        return xlogy(table, table / apart).sum()


def mixture(cards, codes, dags, strength=None):
    gaps = np.argwhere(codes < 0)
    fillings = np.array(list(itertools.product(*(range(cards[v]) for _, v in gaps))))
    completions = np.repeat(codes[None], len(fillings), axis=0)
    completions[:, *gaps.T] = fillings
    counts = np.zeros((len(completions), *cards))
    for case in range(len(codes)):
        counts[np.arange(len(completions)), *completions[:, case].T] += 1

    rows = []
    for dag in dags:
        for log_strength in LOG_STRENGTHS if strength is None else [np.log(strength)]:
            families = [
                _family(counts, child, dag[child], np.exp(log_strength))
                for child in range(len(dag))
            ]
            scores, factors, logarithms = (
                np.stack(part, axis=1) for part in zip(*families, strict=True)
            )
            score = scores.sum(axis=1) + log_prior(dag) - (log_strength - np.log(4)) ** 2 / 2
            terms = factors.prod(axis=1) * logarithms.sum(axis=1)
            entropy = terms.reshape(len(terms), -1).sum(axis=1)
            rows.append((score, matrix(dag), log_strength, factors, entropy))
    scores, arcs, log_strengths, factors, entropies = map(np.array, zip(*rows, strict=True))
    return Mixture(softmax(scores), arcs, log_strengths, completions, factors, entropies)


def _family(counts, child, parents, strength):
    """Its BDeu score, its mean table, and E[theta log theta] / E[theta]."""
    others = tuple(1 + v for v in range(counts.ndim - 1) if v != child and v not in parents)
    seen = counts.sum(axis=others, keepdims=True)
    prior = strength / seen[0].size
    row_prior = prior * seen.shape[1 + child]
    entries = seen + prior
    totals = entries.sum(axis=1 + child, keepdims=True)
    score = (gammaln(entries) - gammaln(prior)).reshape(len(seen), -1).sum(axis=1)
    score -= (gammaln(totals) - gammaln(row_prior)).reshape(len(seen), -1).sum(axis=1)
    logarithm = digamma(entries + 1) - digamma(totals + 1)
    return score, *(np.broadcast_to(x, counts.shape) for x in (entries / totals, logarithm))
