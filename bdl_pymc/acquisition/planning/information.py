"""The Fisher information, at the posterior mean, of buying some cells of one case.

The score of a case, the gradient of its log-likelihood, is its expected counts over the entries:
s = E[n | the cells seen] / theta. Cells of one case are not independent observations, so what a
bundle adds to the cells already bought is the variance of the change in the score:

    I = sum over the outcomes x of both of  p(x) d(x) d(x)',    d = s(bought, bundle) - s(bought)

I is kept as `rows.T @ rows`, with one row sqrt(p) d for each of R outcomes, over the E entries
that the case's empty cells involve. Outcomes that are too many to list are sampled. A single cell's
are always listed, since its rare outcomes tell as much as its common ones.

References
----------
Thiesson (1995), "Accelerated quantification of Bayesian networks with incomplete data", KDD.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from cachetools import LRUCache, cached
from scipy.linalg import block_diag

from bdl_pymc.propagation.inference import family_probabilities, outcome_counts, sample_group
from bdl_pymc.propagation.layout import MISSING, Layout
from bdl_pymc.propagation.program import WANTED, Program, compile_cases

Bundle = tuple[int, ...]  # variables, in ascending order
CACHE_BYTES = 256 * 2**20
_LISTED_PER_SAMPLE = 2  # a list of the bought cells' outcomes may be longer than their sample
_BUNDLE_OUTCOMES = (
    8  # of a bundle, for each sample of the bought cells, where those are sampled too
)
_IMPOSSIBLE = 1e-30  # the inverse of a smaller entry would overflow single precision
_NEGLIGIBLE = 1e-18  # of the largest diagonal element; a smaller one is rounding error
_ONE_BUNDLE = np.zeros(1, dtype=int)


class Information(NamedTuple):
    """The information of one bundle, or of several alternatives one after another."""

    entries: np.ndarray  # (E,)
    rows: np.ndarray  # (R, E); or (E,), which stands for a diagonal matrix
    starts: np.ndarray = _ONE_BUNDLE  # where the rows of each alternative start

    def only(self, bundle: int) -> "Information":
        """One alternative, over the entries that it informs."""
        if self.rows.ndim == 1:
            return self
        ends = [*self.starts[1:], len(self.rows)]
        rows = self.rows[self.starts[bundle] : ends[bundle]]
        diagonal = np.vecdot(rows.T, rows.T)
        informed = diagonal > _NEGLIGIBLE * diagonal.max(initial=0)
        return Information(self.entries[informed], rows[:, informed])


def cached_by_size(compute: Callable[..., Information]) -> Callable[..., Information]:
    """Bounded in bytes, since one bundle's rows can take a hundred bytes or several megabytes."""
    return cached(LRUCache(CACHE_BYTES, getsizeof=lambda kept: kept.rows.nbytes))(compute)


class Sampling(NamedTuple):
    """How finely outcomes are resolved. A sample depends on what is asked and on `repeat` alone."""

    size: int  # of the sample of the bought cells' outcomes
    repeat: int = 0
    dtype: type = np.float64  # single precision is enough for a score, and twice as quick

    def generator(self, *keys: int) -> np.random.Generator:
        return np.random.default_rng([self.repeat, *keys])


class FisherInformation:
    """Computes `Information` under one set of tables `theta` (F,)."""

    def __init__(self, layout: Layout, theta: np.ndarray) -> None:
        self.layout, self.theta = layout, theta
        self._cards: list[int] = layout.cards.tolist()
        self._inverse = 1 / np.where(theta > _IMPOSSIBLE, theta, np.inf)

    def lists_bought(self, bought: Bundle, samples: int) -> bool:
        return self._outcomes(bought) <= _LISTED_PER_SAMPLE * samples

    def lists_bundle(self, bought: Bundle, bundle: Bundle, samples: int) -> bool:
        before = self._outcomes(bought) if self.lists_bought(bought, samples) else samples
        most = _LISTED_PER_SAMPLE * _BUNDLE_OUTCOMES * samples
        return len(bundle) == 1 or before * self._outcomes(bundle) <= most

    def of_group(
        self,
        program: Program,
        group: int,
        bought: Bundle,
        bundles: Sequence[Bundle],
        sampling: Sampling,
    ) -> Information:
        """Alternative bundles in one group of a program. Several must all have listed outcomes."""
        if not self.lists_bundle(bought, bundles[0], sampling.size):
            return self._sampled(program, group, bought, bundles[0], sampling)
        variables = program.group_variables(group).tolist()
        after, starts = self._listed(variables, [(), *bundles])
        is_listed = self.lists_bought(bought, sampling.size)
        if is_listed:
            before, _ = self._listed(variables, [bought])
        else:
            rng = sampling.generator(group, *bought)
            before = sample_group(program, group, self.theta, sampling.size, rng)
            before[[variable not in bought for variable in variables]] = MISSING

        # The axes are the variables, the bundles' outcomes after "none", and the bought outcomes.
        evidence = np.maximum(after[:, :, None], before[:, None, :])
        entries, log_likelihood, counts = outcome_counts(
            program, group, self.theta, evidence.reshape(len(variables), -1)
        )
        width = before.shape[1]
        log_likelihood = log_likelihood.reshape(-1, width)
        if is_listed:
            chances = np.exp(log_likelihood - log_likelihood[0].max())
            chances /= chances[0].sum()
        else:
            chances = np.exp(log_likelihood - log_likelihood[0]) / width
        counts = counts.reshape(len(entries), -1, width)
        changes: np.ndarray = np.empty((len(entries), len(chances) - 1, width), sampling.dtype)
        np.subtract(counts[:, 1:], counts[:, :1], out=changes, casting="same_kind")
        rows = self._rows(entries, changes.reshape(len(entries), -1), chances[1:].ravel())
        return Information(entries, rows, (starts[1:] - 1) * width)

    def of_case(
        self, case: np.ndarray, bought: Bundle, bundle: Bundle, sampling: Sampling
    ) -> Information:
        """One bundle, in a case (V,) whose `bought` cells are still empty."""
        if len(bundle) == len(case):  # a whole case informs each entry separately
            mass = family_probabilities(self.layout, self.theta[None])[0]
            return Information(np.arange(len(mass)), np.sqrt(mass) * self._inverse)
        codes = case.copy()
        codes[list(bought + bundle)] = WANTED
        program, parts = compile_cases(self.layout, codes[None]), []
        for group in range(len(program.steps.weight)):
            members = set(program.group_variables(group).tolist())
            before = tuple(v for v in bought if v in members)
            if added := tuple(v for v in bundle if v in members):
                parts.append(self.of_group(program, group, before, [added], sampling))
        if len(parts) == 1:
            return parts[0]
        # Groups of one case are independent and share no CPT, so their information adds.
        entries = np.concatenate([part.entries for part in parts])
        return Information(entries, block_diag(*(part.rows for part in parts)))

    def _outcomes(self, cells: Bundle) -> int:
        return math.prod(self._cards[v] for v in cells)

    def _listed(self, variables: list[int], bundles: list[Bundle]) -> tuple[np.ndarray, np.ndarray]:
        """Each bundle's outcomes in turn, as (variables, outcomes), and where each one's start."""
        runs = [_all_states(tuple([self._cards[v] for v in bundle])) for bundle in bundles]
        starts = [0, *itertools.accumulate(run.shape[1] for run in runs)]
        evidence = np.full((len(variables), starts[-1]), MISSING, dtype=np.int16)
        for bundle, run, start in zip(bundles, runs, starts, strict=False):
            for cell, states in zip(bundle, run, strict=True):
                evidence[variables.index(cell), start : start + len(states)] = states
        return evidence, np.array(starts[:-1])

    def _rows(self, entries: np.ndarray, changes: np.ndarray, chances: np.ndarray) -> np.ndarray:
        """From the changes (E, R) in the expected counts, which are overwritten."""
        changes *= self._inverse[entries, None].astype(changes.dtype)
        changes *= np.sqrt(chances).astype(changes.dtype)
        return changes.T

    def _sampled(
        self, program: Program, group: int, bought: Bundle, bundle: Bundle, sampling: Sampling
    ) -> Information:
        variables, size = program.group_variables(group).tolist(), _BUNDLE_OUTCOMES * sampling.size
        after = sample_group(program, group, self.theta, size, sampling.generator(group, *bundle))
        after[[variable not in bought + bundle for variable in variables]] = MISSING
        before = after.copy() if bought else after[:, :1].copy()
        before[[variable in bundle for variable in variables]] = MISSING
        entries, _, counts = outcome_counts(program, group, self.theta, np.hstack([after, before]))
        changes = (counts[:, :size] - counts[:, size:]).astype(sampling.dtype)
        return Information(entries, self._rows(entries, changes, np.full(size, 1 / size)))


@lru_cache(maxsize=4_096)
def _all_states(cards: tuple[int, ...]) -> np.ndarray:
    return np.indices(cards).reshape(len(cards), math.prod(cards))
