"""Fisher scores and information, at the posterior mean, for plans and for protocols.

The score s(e) of a partly measured case e is the gradient of log P(e) in the CPT entries, which is
its expected counts over the entries: s = E[n | e] / theta.

Cells of one case are not independent observations, so what a plan's *bundle* adds to the cells
already bought is the variance of the change in the score:

    I = sum over the outcomes x of both of  p(x) d(x) d(x)',    d = s(bought, bundle) - s(bought)

A protocol's information is the sum of P(e) s(e) s(e)' over the partial cases in which it ends. That
holds although it chose what to measure, since it looked only at what it had measured already.

I is kept as `rows.T @ rows`, with one row sqrt(p) d for each of R outcomes, over the E entries
that the case's empty cells involve. Outcomes that are too many to list are sampled. A single cell's
are always listed, since its rare outcomes tell as much as its common ones.

References
----------
Louis (1982), "Finding the observed information matrix when using the EM algorithm", JRSS B 44.
Rubin (1976), "Inference and missing data", Biometrika 63.
"""

import itertools
import math
from collections.abc import Callable, Collection, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from cachetools import LRUCache, cached
from scipy.linalg import block_diag

from bdl_pymc.propagation.inference import (
    case_log_likelihoods,
    family_probabilities,
    impute,
    outcome_counts,
    sample_group,
)
from bdl_pymc.propagation.layout import MISSING, Layout
from bdl_pymc.propagation.program import WANTED, Program, compile_cases

Bundle = tuple[int, ...]  # variables, in ascending order
Results = tuple[tuple[int, int], ...]  # (variable, state), in the order measured
CACHE_BYTES = 256 * 2**20
_LISTED_PER_SAMPLE = 2  # a list of the bought cells' outcomes may be longer than their sample
_BUNDLE_OUTCOMES = 8  # sampled outcomes of a bundle, for each sample of the bought cells
_IMPOSSIBLE = 1e-30  # the inverse of a smaller entry would overflow single precision
_NEGLIGIBLE = 1e-18  # of the largest diagonal element; a smaller one is rounding error
_ONE_BUNDLE = np.zeros(1, dtype=int)
SAMPLES = 4_096  # cases that stand for the outcomes of a panel that has more than this many
_FEWEST_SAMPLES = 64  # for the panel after some results, however rare those are


class Information(NamedTuple):
    """The information of one bundle, or of several alternatives one after another."""

    entries: np.ndarray  # (E,)
    rows: np.ndarray  # (R, E); or (E,), which stands for a diagonal matrix
    starts: np.ndarray = _ONE_BUNDLE  # where the rows of each alternative start

    def only(self, bundle: int) -> "Information":
        """Keep one alternative, over the entries that it informs."""
        if self.rows.ndim == 1:
            return self
        ends = [*self.starts[1:], len(self.rows)]
        rows = self.rows[self.starts[bundle] : ends[bundle]]
        diagonal = np.vecdot(rows.T, rows.T)
        informed = diagonal > _NEGLIGIBLE * diagonal.max(initial=0)
        return Information(self.entries[informed], rows[:, informed])


def cached_by_size(compute: Callable[..., Information]) -> Callable[..., Information]:
    """Cache up to a limit in bytes, since one bundle can take a hundred bytes or megabytes."""
    return cached(LRUCache(CACHE_BYTES, getsizeof=lambda kept: kept.rows.nbytes))(compute)


class Sampling(NamedTuple):
    """How finely outcomes are resolved. A sample depends on what is asked and on `repeat` alone."""

    size: int  # of the sample of the bought cells' outcomes
    repeat: int = 0
    dtype: type = np.float64  # single precision is enough for a score, and twice as quick

    def generator(self, *keys: int) -> np.random.Generator:
        return np.random.default_rng([self.repeat, *keys])


class FisherInformation:
    """Computes scores and `Information` under one set of tables `theta` (F,)."""

    def __init__(self, layout: Layout, theta: np.ndarray) -> None:
        self.layout, self.theta = layout, theta
        self._cards: list[int] = layout.cards.tolist()
        self._inverse = 1 / np.where(theta > _IMPOSSIBLE, theta, np.inf)
        self.rng = np.random.default_rng(0)  # for panels; one trace always gives one protocol

    def probability(self, results: Results) -> float:
        program = compile_cases(self.layout, self._case(results)[None])
        return float(np.exp(case_log_likelihoods(program, self.theta[None])).item())

    def scores(
        self, variables: Sequence[int], states: np.ndarray
    ) -> tuple[np.ndarray, Information]:
        """P(e) (R,) and the rows s(e), for the `states` (R, variables), which may be MISSING."""
        codes = np.full((1 + len(states), len(self._cards)), MISSING, dtype=np.int16)
        codes[0, variables] = WANTED
        program = compile_cases(self.layout, codes[:1])
        codes[0], codes[1:, variables] = MISSING, states  # the empty case, whose score is zero
        log_probabilities, entries, scores = np.zeros(len(states)), [], []
        for group in range(len(program.steps.weight)):
            evidence = codes[:, program.group_variables(group)].T
            read, log_likelihood, counts = outcome_counts(program, group, self.theta, evidence)
            log_probabilities += log_likelihood[1:]
            entries.append(read)
            scores.append(self._score_changes(read, counts[:, 1:], counts[:, :1], np.float64))
        return np.exp(log_probabilities), Information(np.concatenate(entries), np.hstack(scores))

    def of_panel(self, results: Results, panel: Collection[int]) -> Information:
        """Give the rows sqrt(P(e)) s(e) of new cases that show some results, then get a panel."""
        panel, case = sorted(panel), self._case(results)
        variables, cards = sorted([*panel, *dict(results)]), self.layout.cards[panel].tolist()
        if math.prod(cards) <= SAMPLES:
            cases = np.tile(case, (math.prod(cards), 1))
            cases[:, panel] = _all_states(tuple(cards)).T
            weights, scores = self.scores(variables, cases[:, variables])
        else:
            probability = self.probability(results)
            case[panel] = WANTED
            cases = np.tile(case, (max(_FEWEST_SAMPLES, round(probability * SAMPLES)), 1))
            cases = impute(compile_cases(self.layout, cases), cases, self.theta, self.rng)
            _, scores = self.scores(variables, cases[:, variables])
            weights = np.full(len(cases), probability / len(cases))
        return Information(scores.entries, scores.rows * np.sqrt(weights)[:, None])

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
        """Score alternative bundles in one group. If there are several, all must be listed."""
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
            probabilities = np.exp(log_likelihood - log_likelihood[0].max())
            probabilities /= probabilities[0].sum()
        else:
            probabilities = np.exp(log_likelihood - log_likelihood[0]) / width
        counts = counts.reshape(len(entries), -1, width)
        rows = self._score_changes(entries, counts[:, 1:], counts[:, :1], sampling.dtype)
        rows *= np.sqrt(probabilities[1:]).reshape(-1, 1).astype(sampling.dtype)
        return Information(entries, rows, (starts[1:] - 1) * width)

    def of_case(
        self, case: np.ndarray, bought: Bundle, bundle: Bundle, sampling: Sampling
    ) -> Information:
        """Compute one bundle's information, in a case (V,) whose `bought` cells are still empty."""
        if len(bundle) == len(case):  # a whole case informs each entry separately
            mass = family_probabilities(self.layout, self.theta[None])[0]
            return Information(np.arange(len(mass)), np.sqrt(mass) * self._inverse)
        codes = case.copy()
        codes[list(bought + bundle)] = WANTED
        program, parts = compile_cases(self.layout, codes[None]), []
        for group in range(len(program.steps.weight)):
            members = set(program.group_variables(group).tolist())
            before = tuple(v for v in bought if v in members)
            added = tuple(v for v in bundle if v in members)
            if added:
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

    def _score_changes(
        self, entries: np.ndarray, after: np.ndarray, before: np.ndarray, dtype: type
    ) -> np.ndarray:
        """Rows (R, E) of s(after) - s(before), from the expected counts (E, ...) of both."""
        changes: np.ndarray = np.empty(after.shape, dtype)
        np.subtract(after, before, out=changes, casting="same_kind")
        changes = changes.reshape(len(entries), -1)
        changes *= self._inverse[entries, None].astype(dtype)
        return changes.T

    def _case(self, results: Results) -> np.ndarray:
        case = np.full(len(self._cards), MISSING, dtype=np.int16)
        for variable, state in results:
            case[variable] = state
        return case

    def _sampled(
        self, program: Program, group: int, bought: Bundle, bundle: Bundle, sampling: Sampling
    ) -> Information:
        variables, size = program.group_variables(group).tolist(), _BUNDLE_OUTCOMES * sampling.size
        after = sample_group(program, group, self.theta, size, sampling.generator(group, *bundle))
        after[[variable not in bought + bundle for variable in variables]] = MISSING
        before = after.copy() if bought else after[:, :1].copy()
        before[[variable in bundle for variable in variables]] = MISSING
        entries, _, counts = outcome_counts(program, group, self.theta, np.hstack([after, before]))
        rows = self._score_changes(entries, counts[:, :size], counts[:, size:], sampling.dtype)
        rows *= size**-0.5
        return Information(entries, rows)


@lru_cache(maxsize=4_096)
def _all_states(cards: tuple[int, ...]) -> np.ndarray:
    return np.indices(cards).reshape(len(cards), math.prod(cards))
