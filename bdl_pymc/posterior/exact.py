"""The posterior in closed form: a mixture of products of Dirichlets (the paper's equation 3).

    p(theta | cases) = sum_c w_c Dirichlet(theta | prior + n_c),    w_c ~ ways_c B(prior + n_c)

The sum runs over the C distinct count vectors n_c (F,) that filling in the empty cells can give,
each in ways_c ways, and B is the product of the rows' beta functions. The mixture is built by plain
enumeration, and so is a check on the compiled imputation.

References
----------
Li, Poczos, Szepesvari and Greiner (2010), "Budgeted distribution learning of belief net
parameters", ICML.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import digamma, gammaln, logsumexp

from bdl_pymc.data.cases import Cases
from bdl_pymc.errors import TooLargeError
from bdl_pymc.network.beliefnet import BeliefNet
from bdl_pymc.posterior.draws import Posterior
from bdl_pymc.posterior.sweep import Run, draw_tables
from bdl_pymc.propagation.inference import family_probabilities
from bdl_pymc.propagation.layout import Layout, with_ancestors
from bdl_pymc.propagation.program import compile_what_fits

MAX_COMPONENTS = 500_000
_MAX_COUNTS = 30_000_000  # components times CPT entries
_MAX_MERGES = 300_000_000  # components times completions, summed over the cases


@dataclass(frozen=True, eq=False)
class DirichletMixture:
    layout: Layout
    weights: np.ndarray  # (C,)
    counts: np.ndarray  # (C, F) prior plus completed data
    log_evidence: float

    @cached_property
    def mean(self) -> np.ndarray:
        return self.weights @ self.layout.normalize(self.counts)

    @property
    def variance(self) -> np.ndarray:
        totals = self.layout.row_totals(self.counts)
        return (
            self.weights @ (self.counts * (self.counts + 1) / (totals * (totals + 1)))
            - self.mean**2
        )

    @property
    def fourth_moment(self) -> np.ndarray:
        """The fourth central moment, which sets the Monte Carlo error of a sample's variance."""
        total = self.layout.row_totals(self.counts)
        mean = self.counts / total
        spread, shift = mean * (1 - mean), mean - self.mean
        second = spread / (total + 1)
        third = 2 * second * (1 - 2 * mean) / (total + 2)
        fourth = 3 * second * (spread * (total - 6) + 2) / ((total + 2) * (total + 3))
        return self.weights @ (fourth + 4 * third * shift + 6 * second * shift**2 + shift**4)

    @property
    def expected_kl(self) -> float:
        totals = self.layout.row_totals(self.counts)
        log_mean = np.log(np.where(self.mean > 0, self.mean, 1))
        terms = digamma(self.counts + 1) - digamma(totals + 1) - log_mean
        mass = family_probabilities(self.layout, self.counts / totals)
        return float(self.weights @ (mass * terms).sum(axis=1))


def sample_exact(net: BeliefNet, cases: Cases, run: Run) -> Posterior:
    """Independent draws from the mixture."""
    mixture = exact_mixture(net, cases.codes)
    chosen = run.rng.choice(len(mixture.weights), run.chains * run.draws, p=mixture.weights)
    theta = draw_tables(net.layout, mixture.counts[chosen], run.rng)
    settings = {
        "components": len(mixture.weights),
        "log_evidence": mixture.log_evidence,
        "exact_expected_kl": mixture.expected_kl,
    }
    return Posterior(net, cases, theta.reshape(run.chains, run.draws, -1), "exact", None, settings)


def conjugate_counts(net: BeliefNet, codes: np.ndarray) -> np.ndarray | None:
    """The posterior's counts (F,), if it is a single product of Dirichlets."""
    if not net.is_dirichlet:
        return None
    program = compile_what_fits(net.layout, codes, group_limit=0)  # no empty cell may matter
    return None if program.too_wide.any() else net.flat_prior + program.observed_counts


def exact_mixture(net: BeliefNet, codes: np.ndarray) -> DirichletMixture:
    """The posterior given cases (N, V) that are possible under the prior."""
    net.require_dirichlet("The exact mixture", 'Use method="gibbs", and "nuts" to check it.')
    layout, prior = net.layout, net.flat_prior
    patterns, repeats = np.unique(codes, axis=0, return_counts=True)
    relevant = with_ancestors(layout, patterns >= 0)  # any other empty cell changes nothing
    hidden = relevant & (patterns < 0)
    ways = [math.prod(layout.cards[mask].tolist()) for mask in hidden]
    limit = min(MAX_COMPONENTS, _MAX_COUNTS // layout.size)
    if max(ways, default=1) > limit or sum(ways) * layout.size > 10 * _MAX_COUNTS:
        raise _too_many(ways, repeats, limit)

    counts, log_ways = prior[None].copy(), np.zeros(1)
    uncertain = []
    for pattern, mask, families, cases in zip(patterns, hidden, relevant, repeats, strict=True):
        options = _completions(layout, pattern, mask, families)
        breaks_a_zero = options[:, prior == 0].any(axis=1)
        options = options[~breaks_a_zero]
        if len(options) == 1:
            counts += cases * options[0]
        else:
            uncertain += [(turn, options) for turn in range(cases)]
    # One case of each kind first: a mixture that is too large then shows it within a few merges.
    uncertain.sort(key=lambda case: case[0])
    remaining, merges = sum(len(options) for _, options in uncertain), 0
    salt = np.random.default_rng(0).integers(2**63, size=layout.size)
    keys = np.zeros(1, dtype=np.int64)  # equal counts have equal keys, and keys add
    for _, options in uncertain:
        size = len(keys) * len(options)
        if merges + len(keys) * remaining > _MAX_MERGES or size > _MAX_COUNTS:
            raise _too_many(ways, repeats, limit)
        merges, remaining = merges + size, remaining - len(options)
        keys, first, merged = np.unique(
            np.add.outer(options @ salt, keys).ravel(), return_index=True, return_inverse=True
        )
        if len(keys) > limit:
            raise _too_many(ways, repeats, limit)
        counts = options[first // len(counts)] + counts[first % len(counts)]
        before, log_ways = np.tile(log_ways, len(options)), np.full(len(keys), -np.inf)
        np.logaddexp.at(log_ways, merged, before)
    log_weights = log_ways + _log_beta(layout, counts) - _log_beta(layout, prior[None])
    log_evidence = float(logsumexp(log_weights))
    return DirichletMixture(layout, np.exp(log_weights - log_evidence), counts, log_evidence)


def _completions(
    layout: Layout, case: np.ndarray, hidden: np.ndarray, families: np.ndarray
) -> np.ndarray:
    """The counts (K, F) of each way to fill one case's hidden cells."""
    cards = layout.cards[hidden].tolist()
    filled = np.tile(case, (math.prod(cards), 1))
    filled[:, hidden] = np.indices(cards).reshape(len(cards), len(filled)).T
    counts = np.zeros((len(filled), layout.size), dtype=np.int8)
    for variable in np.flatnonzero(families):
        counts[np.arange(len(filled)), layout.entries(filled, int(variable))] = 1
    return counts


def _log_beta(layout: Layout, counts: np.ndarray) -> np.ndarray:
    totals = np.add.reduceat(counts, layout.row_start[:-1], axis=1)
    return gammaln(np.where(counts > 0, counts, 1)).sum(axis=1) - gammaln(totals).sum(axis=1)


def _too_many(ways: list[int], repeats: np.ndarray, limit: int) -> TooLargeError:
    def log_multisets(kinds: int, cases: int) -> float:
        if kinds > 1e12:
            return cases * math.log(kinds) - math.lgamma(cases + 1)
        return math.lgamma(kinds + cases) - math.lgamma(kinds) - math.lgamma(cases + 1)

    exponent = sum(map(log_multisets, ways, repeats.tolist())) / math.log(10)
    return TooLargeError(
        f"The exact posterior has too many components: up to 1e{math.ceil(exponent)}, where the "
        f"limit for this net is {limit:,}, and fewer if many cases are incomplete. "
        'Use method="gibbs".'
    )
