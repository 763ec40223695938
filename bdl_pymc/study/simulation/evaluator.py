"""One estimator for every policy: what the cells bought by each checkpoint leave unknown.

Where the posterior is a product of Dirichlets the answer is exact. Elsewhere it comes from Gibbs
draws of the judge's own, so that no policy is scored on the draws that it chose by.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from bdl_pymc.acquisition.independent.risk_curves import log_gap
from bdl_pymc.acquisition.objective import Objective
from bdl_pymc.acquisition.policies.state import Purchase
from bdl_pymc.network.cases import Cases
from bdl_pymc.posterior.samplers.gibbs import Gibbs
from bdl_pymc.posterior.trace import Posterior
from bdl_pymc.propagation.inference import family_probabilities
from bdl_pymc.propagation.layout import MISSING
from bdl_pymc.questions.queries import Query
from bdl_pymc.study.carried import COLD_TUNE
from bdl_pymc.study.setup import Terms

_CHAINS = 2
_THINNINGS = (1, 4, 16, 64)  # tried in turn, until the chains mix
_NO_CASES = Cases(np.empty((0, 0), dtype=np.int16), pd.RangeIndex(0))


class Verdicts(NamedTuple):
    expected_kl: np.ndarray  # (C,) by checkpoint
    mcse: np.ndarray
    true_kl: np.ndarray
    interval_width: np.ndarray  # (C, Q)


class Judge:
    def __init__(
        self,
        terms: Terms,
        theta: np.ndarray,
        queries: Sequence[Query],
        seed: np.random.SeedSequence,
    ) -> None:
        self.terms, self.net, self.queries = terms, terms.net, queries
        self.theta, self._seed = theta, seed.generate_state(4)
        self._known: dict[bytes, np.ndarray] = {}
        self.unmixed = 0  # verdicts whose chains were still slow at the most thinning

    def verdicts(self, purchases: Sequence[Purchase], checkpoints: np.ndarray) -> Verdicts:
        """At each checkpoint, judge the purchases that it pays for."""
        net, start = self.net, self.terms.cases.codes
        rows, columns, states = (
            np.array([(p.row, net.index(p.variable), p.state) for p in purchases], dtype=int)
            .reshape(-1, 3)
            .T
        )
        spent = [purchase.spent for purchase in purchases]
        bought = np.searchsorted(spent, checkpoints * (1 + 1e-12), side="right")
        if not net.arcs and self.terms.target is None and not self.queries:
            found = self._independent(columns, states, bought)
        else:
            codes = np.full((max(len(start), rows.max(initial=-1) + 1), start.shape[1]), MISSING)
            codes[: len(start)] = start
            found = np.empty((len(bought), 3 + len(self.queries)))
            for place, count in enumerate(bought):
                codes[rows[:count], columns[:count]] = states[:count]
                found[place] = self._of_table(codes[(codes >= 0).any(axis=1)].astype(np.int16))
        return Verdicts(found[:, 0], found[:, 1], found[:, 2], found[:, 3:])

    def _independent(
        self, columns: np.ndarray, states: np.ndarray, bought: np.ndarray
    ) -> np.ndarray:
        """With no arcs, all the checkpoints at once."""
        layout, start = self.net.layout, self.terms.cases.codes
        seen = np.bincount((start + layout.table_start[:-1])[start >= 0], minlength=layout.size)
        added = np.zeros((len(bought) + 1, layout.size))
        first = np.searchsorted(bought, np.arange(len(columns)), side="right")
        np.add.at(added, (first, layout.table_start[columns] + states), 1)
        counts = self.net.flat_prior + seen + added[:-1].cumsum(axis=0)
        entries = np.flatnonzero(self.net.flat_prior)
        return self._exact(counts, layout.normalize(counts), entries, self.theta[entries])

    def _exact(
        self, counts: np.ndarray, mass: np.ndarray, entries: np.ndarray, true_mass: np.ndarray
    ) -> np.ndarray:
        """For products of Dirichlets (C, F), whose means give each entry the probability `mass`."""
        own, totals = counts[:, entries], self.net.layout.row_totals(counts)[:, entries]
        expected = (mass[:, entries] * (log_gap(own) - log_gap(totals))).sum(axis=1)
        true = np.log(self.theta[entries] * totals / own) @ true_mass
        return np.column_stack([expected, np.zeros(len(counts)), true])

    @cached_property
    def _truth(self) -> Objective:
        return Objective.of(
            Posterior(self.net, _NO_CASES, self.theta[None, None]), self.terms.target
        )

    def _of_table(self, codes: np.ndarray) -> np.ndarray:
        key = codes.tobytes()
        if key not in self._known:
            self._known[key] = self._estimate(Gibbs(self.net, codes))
        return self._known[key]

    def _estimate(self, gibbs: Gibbs) -> np.ndarray:
        net, truth = self.net, self._truth
        conjugate = not len(gibbs.program.steps.rows) and not len(gibbs.wide_codes)
        if exact := conjugate and not truth.queries:
            mass = family_probabilities(net.layout, net.layout.normalize(gibbs.counts)[None])
            losses = self._exact(gibbs.counts[None], mass, truth.entries, truth.mass[0])[0]
            if not self.queries:
                return losses
        posterior, objective = self._mixed_draws(gibbs, 0 if conjugate else COLD_TUNE)
        if not exact:
            means = objective.blocks.means(objective.values)
            true = objective.blocks.correct(np.log(truth.values[0] / means) @ truth.mass[0])[0]
            losses = np.array([*objective.estimate, true])
        bounds = [np.quantile(q.draws(net, posterior.draws), [0.025, 0.975]) for q in self.queries]
        return np.array([*losses, *(high - low for low, high in bounds)])

    def _mixed_draws(self, gibbs: Gibbs, tune: int) -> tuple[Posterior, Objective]:
        """Draws whose memory is much shorter than a block of the jackknife, which needs that."""
        rng, draws = np.random.default_rng(self._seed), self.terms.draws
        for thin in _THINNINGS:
            theta = gibbs.sample(draws // _CHAINS, tune, _CHAINS, rng, thin)
            posterior = Posterior(self.net, _NO_CASES, theta)
            objective = Objective.of(posterior, self.terms.target)
            # The plain average falls short of the loss by the share (autocorrelation time) / draws.
            loss, memory = objective.estimate[0], max(draws / len(objective.blocks) / 4, 2.5)
            if loss - objective.terms[0].sum() <= loss * memory / draws + 1e-14:
                break
        else:
            self.unmixed += 1
        return posterior, objective
