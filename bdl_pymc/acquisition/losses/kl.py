"""Expected KL divergences, in nats: of some variables' tables, or of some probabilities.

Both have the form

    loss = E[ sum_e mass_e log(value_e / E[value_e]) ]

over E terms. For tables, a term is a CPT entry, and its mass is the probability of its family's
states. Over all tables that is J, the expected KL divergence from the true joint distribution to
the posterior mean's. For probabilities, a term is one outcome, and is its own mass.

References
----------
Li, Poczos, Szepesvari and Greiner (2010), "Budgeted distribution learning of belief net
parameters", ICML.
"""

from abc import abstractmethod
from collections.abc import Sequence

import numpy as np

from bdl_pymc.acquisition.losses.kl_gains import KLGains
from bdl_pymc.acquisition.losses.loss import Average, Curvature, Loss
from bdl_pymc.network.beliefnet import BeliefNet
from bdl_pymc.posterior.covariance import Covariance
from bdl_pymc.posterior.jackknife import Blocks
from bdl_pymc.posterior.trace import Posterior
from bdl_pymc.propagation.inference import family_probabilities
from bdl_pymc.propagation.sweeps import SMALLEST_ENTRY
from bdl_pymc.questions.probability import Probability


class _KL(Loss):
    @abstractmethod
    def terms(self, posterior: Posterior) -> tuple[np.ndarray, np.ndarray]:
        """The values and the masses, both (S, E)."""

    def realised(self, posterior: Posterior, average: Average, truth: Posterior) -> np.ndarray:
        values, _ = self.terms(posterior)
        true_values, true_mass = self.terms(truth)
        return np.log(true_values / average(values)) @ true_mass[0]

    def gains(self, posterior: Posterior, blocks: Blocks) -> KLGains:
        return KLGains(*self.terms(posterior), blocks)


class TableKL(_KL):
    """The share of J that comes from some variables' tables, with one part for each."""

    def __init__(self, net: BeliefNet, variables: Sequence[str]) -> None:
        self.names = tuple(variables)
        owner = net.layout.entry_variable
        self._mask = np.isin(owner, [net.index(v) for v in variables]) & net.allowed
        self._entries = slice(None) if self._mask.all() else self._mask  # a slice copies nothing
        self._part_starts = np.flatnonzero(np.diff(owner[self._mask], prepend=-1))

    def terms(self, posterior: Posterior) -> tuple[np.ndarray, np.ndarray]:
        return posterior.draws[:, self._entries], posterior.family_probabilities[:, self._entries]

    def shares(self, posterior: Posterior, average: Average) -> np.ndarray:
        by_term = _by_term(*self.terms(posterior), average)
        return np.add.reduceat(by_term, self._part_starts, axis=1)

    def curvature(self, posterior: Posterior, covariance: Covariance) -> Curvature:
        layout, (values, mass) = posterior.net.layout, self.terms(posterior)
        weights, measured = np.zeros((2, layout.size))
        weights[self._entries] = mass.mean(axis=0) / values.mean(axis=0) ** 2
        measured[self._entries] = _by_term(values, mass, _overall_mean)
        # A row with few cases is far from quadratic, so each is scaled to its measured loss.
        measured = np.maximum(layout.row_totals(measured), 0)
        quadratic = layout.row_totals(weights * covariance.variances)
        weights *= measured / np.where(quadratic > 0, quadratic, np.inf)
        return Curvature(weights, np.empty((0, layout.size)))

    def depends_on(self, posterior: Posterior) -> np.ndarray:
        return self._mask

    def closed_form(self, counts: np.ndarray, truth: Posterior) -> np.ndarray:
        from bdl_pymc.acquisition.independent.risk_curves import log_gap  # loads scipy.special

        net, entries = truth.net, self._entries
        totals = net.layout.row_totals(counts)
        tables = np.vstack([truth.draws, counts / totals])
        mass = family_probabilities(net.layout, tables) if net.arcs else tables
        tables, mass = tables[:, entries], mass[:, entries]
        gaps = log_gap(counts[:, entries]) - log_gap(totals[:, entries])
        expected = (mass[1:] * gaps).sum(axis=1)
        realised = np.log(tables[0] / tables[1:]) @ mass[0]
        return np.column_stack([expected, realised])


class QueryKL(_KL):
    """The divergence over some disjoint events under one condition, and over "none of them"."""

    def __init__(self, net: BeliefNet, queries: Sequence[Probability]) -> None:
        self.queries, self.names = tuple(queries), tuple(map(str, queries))
        self._exhaustive = len(queries) == queries[0].outcomes(net)

    def terms(self, posterior: Posterior) -> tuple[np.ndarray, np.ndarray]:
        chances = np.column_stack([query.draws(posterior) for query in self.queries])
        if not self._exhaustive:
            chances = np.column_stack([chances, 1 - chances.sum(axis=1)])
        chances = np.maximum(chances, SMALLEST_ENTRY)
        return chances, chances

    def shares(self, posterior: Posterior, average: Average) -> np.ndarray:
        by_term, count = _by_term(*self.terms(posterior), average), len(self.queries)
        rest = by_term[:, count:].sum(axis=1, keepdims=True)
        return by_term[:, :count] + rest / count

    def curvature(self, posterior: Posterior, covariance: Covariance) -> Curvature:
        chances, _ = self.terms(posterior)
        gradients = [query.gradient(posterior.net, posterior.mean) for query in self.queries]
        if not self._exhaustive:
            gradients.append(-np.sum(gradients, axis=0))
        slopes = np.array(list(map(covariance.standardised, gradients, chances.T)))
        measured = np.maximum(_by_term(chances, chances, _overall_mean), 0)
        return Curvature(np.zeros_like(posterior.mean), slopes * np.sqrt(measured)[:, None])

    def depends_on(self, posterior: Posterior) -> np.ndarray:
        return np.any([query.depends_on(posterior) for query in self.queries], axis=0)


def _by_term(values: np.ndarray, mass: np.ndarray, average: Average) -> np.ndarray:
    entropy = np.log(values)
    entropy *= mass
    return average(entropy) - average(mass) * np.log(average(values))


def _overall_mean(values: np.ndarray) -> np.ndarray:
    return values.mean(axis=0)
