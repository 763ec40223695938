"""The Fisher information, at the posterior mean, of buying some cells of one case.

The score of a case, the gradient of its log-likelihood, is its expected counts over the entries:
s = E[n | the cells seen] / theta. Cells of one case are not independent observations, so what a
bundle adds to the cells already bought is the variance of the change in the score:

    I = sum over the outcomes x of both of  p(x) d(x) d(x)',    d = s(bought, bundle) - s(bought)

I is kept as `rows.T @ rows`, with one row sqrt(p) d for each of R outcomes, over the E entries
that the case's empty cells involve.

References
----------
Thiesson (1995), "Accelerated quantification of Bayesian networks with incomplete data", KDD.
"""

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
MOST_OUTCOMES = 512  # a bundle with more is averaged over a sample of them
CACHE_BYTES = 256 * 2**20
_ONE_BUNDLE = np.zeros(1, dtype=int)


class Information(NamedTuple):
    """The information of one bundle, or of several alternatives one after another."""

    entries: np.ndarray  # (E,)
    rows: np.ndarray  # (R, E); or (E,), which stands for a diagonal matrix
    starts: np.ndarray = _ONE_BUNDLE  # where the rows of each alternative start

    def only(self, bundle: int) -> "Information":
        if len(self.starts) == 1:
            return self
        return Information(self.entries, np.split(self.rows, self.starts[1:])[bundle])


def cached_by_size(compute: Callable[..., Information]) -> Callable[..., Information]:
    """Bounded in bytes, since one bundle's rows can take a hundred bytes or several megabytes."""
    return cached(LRUCache(CACHE_BYTES, getsizeof=lambda kept: kept.rows.nbytes))(compute)


class _Outcomes(NamedTuple):
    """The outcomes of the cells already bought, and then those of each bundle with them."""

    evidence: np.ndarray  # (the group's variables, outcomes), with MISSING for an unseen cell
    extends: np.ndarray  # for each outcome of a bundle, the outcome of the bought cells within it
    ends: np.ndarray  # where the outcomes of the bought cells end, and those of each bundle


class FisherInformation:
    """Computes `Information` under one set of tables `theta` (F,)."""

    def __init__(self, layout: Layout, theta: np.ndarray) -> None:
        self.layout, self.theta = layout, theta
        self._cards: list[int] = layout.cards.tolist()
        self._inverse = 1 / np.where(theta > 0, theta, np.inf)
        self._outcomes = lru_cache(maxsize=4_096)(self._list_outcomes)

    def enumerable(self, cells: Sequence[int]) -> bool:
        return len(cells) == 1 or math.prod(self._cards[v] for v in cells) <= MOST_OUTCOMES

    def of_group(
        self, program: Program, group: int, bought: Bundle, bundles: Sequence[Bundle]
    ) -> Information:
        """Alternative bundles in one group of a program, exactly, by enumerating their outcomes."""
        variables = tuple(program.group_variables(group).tolist())
        evidence, extends, ends = self._outcomes(variables, bought, tuple(bundles))
        entries, log_likelihood, counts = outcome_counts(program, group, self.theta, evidence)
        before, after = slice(ends[0]), slice(ends[0], None)
        likelihood = np.exp(log_likelihood - log_likelihood[before].max())
        changes = counts[:, after] - (counts[:, extends] if bought else counts[:, :1])
        changes *= self._inverse[entries, None]
        changes *= np.sqrt(likelihood[after] / likelihood[before].sum())
        return Information(entries, changes.T, ends[:-1] - ends[0])

    def of_case(
        self, case: np.ndarray, bought: Bundle, bundle: Bundle, samples: int, repeat: int = 0
    ) -> Information:
        """One bundle of any size, in a case (V,) whose `bought` cells are still empty.

        Outcomes that are too many to enumerate are sampled. The sample depends on the arguments
        alone, and not on what was computed before; each `repeat` has its own.
        """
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
            if added and self.enumerable(before + added):
                parts.append(self.of_group(program, group, before, [added]))
            elif added:
                rng = np.random.default_rng([repeat, *added, *(codes - WANTED)])
                parts.append(self._sampled(program, group, before, added, samples, rng))
        if len(parts) == 1:
            return parts[0]
        # Groups of one case are independent and share no CPT, so their information adds.
        entries = np.concatenate([part.entries for part in parts])
        return Information(entries, block_diag(*(part.rows for part in parts)))

    def _list_outcomes(
        self, variables: tuple[int, ...], bought: Bundle, bundles: tuple[Bundle, ...]
    ) -> _Outcomes:
        runs = []
        for bundle in ((), *bundles):
            cards = tuple(self._cards[v] for v in bought + bundle)
            run = np.full((len(variables), math.prod(cards)), MISSING, dtype=np.int16)
            run[[variables.index(v) for v in bought + bundle]] = _all_states(cards)
            runs.append(run)
        lengths = [run.shape[1] for run in runs]
        extends = [np.arange(length) // (length // lengths[0]) for length in lengths[1:]]
        return _Outcomes(np.hstack(runs), np.concatenate(extends), np.cumsum(lengths))

    def _sampled(
        self,
        program: Program,
        group: int,
        bought: Bundle,
        bundle: Bundle,
        samples: int,
        rng: np.random.Generator,
    ) -> Information:
        variables = program.group_variables(group)
        states = sample_group(program, group, self.theta, samples, rng)
        seen = np.where(np.isin(variables, bought + bundle)[:, None], states, MISSING)
        after, repeats = np.unique(seen, axis=1, return_counts=True)
        before = np.where(np.isin(variables, bought)[:, None], after, MISSING)
        evidence = np.hstack([after, before if bought else before[:, :1]])
        entries, _, counts = outcome_counts(program, group, self.theta, evidence)
        changes = counts[:, : len(repeats)] - counts[:, len(repeats) :]
        changes *= self._inverse[entries, None]
        return Information(entries, (changes * np.sqrt(repeats / samples)).T)


@lru_cache(maxsize=4_096)
def _all_states(cards: tuple[int, ...]) -> np.ndarray:
    return np.indices(cards).reshape(len(cards), math.prod(cards))
