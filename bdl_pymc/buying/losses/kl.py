"""Expected KL divergences, in nats: of some variables' tables, or of some probabilities.

Both have the form

    loss = E[ sum_e mass_e log(value_e / E[value_e]) ]

over E terms. For tables, a term is a CPT entry, and its mass is the probability of its family's
states. Over all tables that is J, the expected KL divergence from the true joint distribution to
the posterior mean's. For probabilities, a term is one outcome, and is its own mass.
In a net with covariates, J is that of the variables given those, averaged over the cases.

The expected fall from one observation comes from reweighting the draws. With
w = p(outcome | the case's cells, theta) for each draw, and means taken over draws,

    gain = sum_outcomes sum_terms mean[w mass] log(mean[w value] / (mean[w] mean[value])).

All the means are covariances between w and the draws, which is one matrix product. Centred first,
they keep their digits in single precision. Shapes: R outcomes, S draws in G blocks, E terms.

References
----------
Li, Poczos, Szepesvari and Greiner (2010), "Budgeted distribution learning of belief net
parameters", ICML.
"""

from abc import abstractmethod
from collections.abc import Sequence

import numpy as np
from scipy.special import digamma

from bdl_pymc.buying.losses.loss import Average, Curvature, Loss
from bdl_pymc.compiled import kernel
from bdl_pymc.errors import BDLError, listing
from bdl_pymc.network.beliefnet import BeliefNet
from bdl_pymc.network.case_tables import in_batches
from bdl_pymc.posterior.covariance import Covariance
from bdl_pymc.posterior.draws import Posterior
from bdl_pymc.posterior.jackknife import Blocks
from bdl_pymc.propagation.inference import family_probabilities
from bdl_pymc.propagation.sweeps import SMALLEST_ENTRY
from bdl_pymc.questions.estimator import Answering
from bdl_pymc.questions.probability import Probability

_CHUNK_PRODUCTS = 3_000_000  # held at one time, so that they stay in the cache
SERIES_FROM = 100.0  # from here digamma less log would lose digits, and a series in 1/z does not
_NEGLIGIBLE = 1e-20  # an outcome's probability; single precision could not divide by less
_SERIES_LIMIT = 0.4  # for a smaller relative move, five terms give log(1 + d) to single precision
# J is averaged over as many cases as these values allow: cases times draws times entries.
_CASE_VALUES, _FEWEST_CASES = 16_000_000, 50


def require_cases(net: BeliefNet, count: int) -> None:
    if net.covariates and not count:
        raise BDLError(
            f"This needs a table of cases, since {net.varying[0]} is a regression on "
            f"{listing(net.covariates, 3)}, of which the net alone knows nothing. Fit the net to "
            "some cases first, even if none has been tested yet."
        )


class _KL(Loss):
    @abstractmethod
    def terms(self, answers: Answering) -> tuple[np.ndarray, np.ndarray]:
        """The values and the masses, both (S, E)."""

    def realised(self, answers: Answering, average: Average, truth: Answering) -> np.ndarray:
        values, _ = self.terms(answers)
        true_values, true_mass = self.terms(truth)
        return np.log(true_values / average(values)) @ true_mass[0]

    def gains(self, answers: Answering, blocks: Blocks) -> "KLGains":
        return KLGains(*self.terms(answers), blocks)


class TableKL(_KL):
    """The share of J that comes from some variables' tables, with one part for each."""

    def __init__(self, net: BeliefNet, variables: Sequence[str]) -> None:
        self.names = tuple(variables)
        owner = net.layout.entry_variable
        self._mask = np.isin(owner, [net.index(v) for v in variables]) & net.allowed
        self._entries = slice(None) if self._mask.all() else self._mask  # a slice copies nothing
        self._part_starts = np.flatnonzero(np.diff(owner[self._mask], prepend=-1))

    def terms(self, answers: Answering) -> tuple[np.ndarray, np.ndarray]:
        posterior = answers.posterior
        return posterior.draws[:, self._entries], posterior.family_probabilities[:, self._entries]

    def shares(self, answers: Answering, average: Average) -> np.ndarray:
        if answers.posterior.net.covariates:
            return self._shares_over_cases(answers.posterior, average)
        by_term = _by_term(*self.terms(answers), average)
        return np.add.reduceat(by_term, self._part_starts, axis=1)

    def _shares_over_cases(self, posterior: Posterior, average: Average) -> np.ndarray:
        """Average over evenly spaced cases, each with the tables that its covariates give it."""
        net, covariates, size = posterior.net, posterior.cases.covariates, len(posterior.cases.ids)
        require_cases(net, size)
        assert covariates is not None
        count = min(size, max(_CASE_VALUES // posterior.draws.size, _FEWEST_CASES))
        sample = covariates.iloc[((np.arange(count) + 0.5) * size / count).astype(int)]
        whole = np.zeros((count, len(net.variables)), dtype=np.int16)  # so that no case is barren
        shares = []
        for _, batch, tables in in_batches(net, posterior.states, whole, sample):
            layout, values = batch.layout, np.maximum(tables, SMALLEST_ENTRY)
            pattern_shares = np.bincount(batch.patterns) / len(batch.codes)
            tables[:, layout.table(len(net.variables))] = pattern_shares
            by_term = _by_term(values, family_probabilities(layout, tables), average)
            parts = [by_term[:, layout.table(net.index(name))].sum(axis=1) for name in self.names]
            shares.append(np.column_stack(parts) * len(batch.codes) / count)
        return np.sum(shares, axis=0)

    def curvature(self, answers: Answering, covariance: Covariance) -> Curvature:
        layout, (values, mass) = answers.posterior.net.layout, self.terms(answers)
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

    def terms(self, answers: Answering) -> tuple[np.ndarray, np.ndarray]:
        probabilities = np.column_stack([answers.draws(query) for query in self.queries])
        if not self._exhaustive:
            probabilities = np.column_stack([probabilities, 1 - probabilities.sum(axis=1)])
        probabilities = np.maximum(probabilities, SMALLEST_ENTRY)
        return probabilities, probabilities

    def shares(self, answers: Answering, average: Average) -> np.ndarray:
        by_term, count = _by_term(*self.terms(answers), average), len(self.queries)
        rest = by_term[:, count:].sum(axis=1, keepdims=True)
        return by_term[:, :count] + rest / count

    def quantities(self, answers: Answering) -> np.ndarray:
        probabilities, _ = self.terms(answers)
        measured = np.maximum(_by_term(probabilities, probabilities, _overall_mean), 0)
        spreads = probabilities.std(axis=0)
        return probabilities * np.sqrt(measured) / np.where(spreads > 0, spreads, np.inf)

    def curvature(self, answers: Answering, covariance: Covariance) -> Curvature:
        posterior, (probabilities, _) = answers.posterior, self.terms(answers)
        gradients = [query.gradient(posterior.net, posterior.mean) for query in self.queries]
        if not self._exhaustive:
            gradients.append(-np.sum(gradients, axis=0))
        slopes = np.array(list(map(covariance.standardised, gradients, probabilities.T)))
        measured = np.maximum(_by_term(probabilities, probabilities, _overall_mean), 0)
        return Curvature(np.zeros_like(posterior.mean), slopes * np.sqrt(measured)[:, None])

    def depends_on(self, posterior: Posterior) -> np.ndarray:
        return np.any(
            [query.depends_on(posterior.net, posterior.mean) for query in self.queries], axis=0
        )


def log_gap(counts: np.ndarray) -> np.ndarray:
    """g(z) = digamma(z + 1) - log z, for z > 0."""
    r = 1 / np.maximum(counts, SERIES_FROM)
    series = r * (1 / 2 - r * (1 / 12 - r * r * (1 / 120 - r * r / 252)))
    return np.where(counts < SERIES_FROM, digamma(counts + 1) - np.log(counts), series)


def _by_term(values: np.ndarray, mass: np.ndarray, average: Average) -> np.ndarray:
    entropy = np.log(values)
    entropy *= mass
    return average(entropy) - average(mass) * np.log(average(values))


def _overall_mean(values: np.ndarray) -> np.ndarray:
    return values.mean(axis=0)


class KLGains:
    """The `Gains` of a loss whose terms have the `values` and `mass` (S, E)."""

    def __init__(self, values: np.ndarray, mass: np.ndarray, blocks: Blocks) -> None:
        self.blocks, terms = blocks, values.shape[1]
        mean_values, mean_mass = blocks.means(values), blocks.means(mass)
        self.centred = np.empty((len(values), 2 * terms), dtype=np.float32)
        self.centred[:, :terms] = values / mean_values[0] - 1
        self.centred[:, terms:] = mass - mean_mass[0]
        relative = mean_values / mean_values[0]  # how each mean moves without each block
        self.shifts = np.hstack([relative - 1, mean_mass - mean_mass[0]]).astype(np.float32)
        self.scales = (1 / np.maximum(relative, 1e-6)).astype(np.float32)
        self.mass = mean_mass.astype(np.float32)

    def by_block(self, outcomes: np.ndarray) -> np.ndarray:
        """Each outcome's part (1 + G, R) of its cell's gain, for `Blocks.correct`."""
        probabilities = self.blocks.means(outcomes.T)
        result = np.empty((len(outcomes), len(probabilities)))
        step = max(32, _CHUNK_PRODUCTS // (len(self.blocks) * self.centred.shape[1]))
        space = np.empty(
            (len(self.blocks), min(step, len(outcomes)), self.centred.shape[1]), np.float32
        )
        for start in range(0, len(outcomes), step):
            rows = slice(start, start + step)
            centred = (outcomes[rows] - probabilities[0, rows, None]).astype(np.float32)
            for products, block in zip(space, self.blocks.slices, strict=True):
                np.matmul(centred[:, block], self.centred[block], out=products[: len(centred)])
            means = np.ascontiguousarray(probabilities[:, rows].T)
            _gains(
                space, self.blocks.sizes, means, self.shifts, self.scales, self.mass, result[rows]
            )
        return result.T

    def roughly(self, outcomes: np.ndarray) -> np.ndarray:
        """The second-order part (R,) alone, less its bias: enough to tell which cells to score."""
        probability = outcomes.mean(axis=1, keepdims=True)
        scale = 1 / np.sqrt(np.maximum(probability, _NEGLIGIBLE))
        centred = ((outcomes - probability) * scale).astype(np.float32)
        values = self.centred[:, : self.mass.shape[1]] * np.sqrt(self.mass[0] / 2)
        products, draws = centred @ values, len(values)
        noise = np.vecdot(centred, centred) * np.vdot(values, values) / draws
        return (np.vecdot(products, products) - noise) / draws**2


@kernel(fastmath=True)
def _gains(
    products: np.ndarray,
    sizes: np.ndarray,
    probabilities: np.ndarray,
    shifts: np.ndarray,
    scales: np.ndarray,
    mass: np.ndarray,
    result: np.ndarray,
) -> None:
    """Turn each block's sums of products (G, R, 2E) into gains (R, 1 + G).

    `probabilities` (R, 1 + G), `shifts` (1 + G, 2E), `scales` and `mass` (1 + G, E) are means over
    all draws and then without each block. With d the relative move of a term's mean, the sum of
    probability * d over a cell's outcomes is zero, and is subtracted so that no digits cancel.
    """
    single, terms = np.float32, mass.shape[1]
    total, kept = np.empty(2 * terms, single), np.empty(2 * terms, single)
    for row in range(len(result)):
        total[:] = 0
        for block in range(len(sizes)):
            for i in range(2 * terms):
                total[i] += products[block, row, i]
        for part in range(len(sizes) + 1):
            result[row, part] = 0.0
            if probabilities[row, part] < max(_NEGLIGIBLE, 1e-5 * probabilities[row, 0]):
                continue
            left_out, block = single(part > 0), max(part - 1, 0)
            factor = 1 / ((sizes.sum() - left_out * sizes[block]) * probabilities[row, part])
            per_draw = single(factor)
            offset = single(1 - probabilities[row, 0] / probabilities[row, part])
            for i in range(2 * terms):
                summed = total[i] - left_out * products[block, row, i]
                kept[i] = summed * per_draw - offset * shifts[part, i]
            gain, far, extra = single(0), 0, kept[terms:]
            for i in range(terms):  # log(1 + d) as a series in z, which vectorises
                move = kept[i] * scales[part, i]
                near = abs(move) < single(_SERIES_LIMIT)
                far += not near
                move = move if near else single(0)
                z = move / (single(2) + move)
                z2 = z * z
                series = single(2 / 3) + z2 * (
                    single(2 / 5) + z2 * (single(2 / 7) + z2 * single(2 / 9))
                )
                bend = z * (z2 * series - move)
                gain += mass[part, i] * bend + extra[i] * (bend + move)
            for i in range(terms if far else 0):
                move = kept[i] * scales[part, i]
                if abs(move) >= single(_SERIES_LIMIT):
                    logarithm = np.log1p(max(move, single(-0.999999)))
                    gain += mass[part, i] * (logarithm - move) + extra[i] * logarithm
            result[row, part] = probabilities[row, part] * gain
