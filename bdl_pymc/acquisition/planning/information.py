"""The Fisher information, at the posterior mean, of buying some cells of one case.

Cells of one case are not independent observations. What a bundle adds to the cells already bought
is the variance of the score given those cells, averaged over their outcomes.
"""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from cachetools import LRUCache, cached
from scipy.linalg import block_diag

from bdl_pymc.propagation.inference import family_probabilities, outcome_counts, sample_group
from bdl_pymc.propagation.layout import Layout
from bdl_pymc.propagation.program import WANTED, Program, compile_cases

Bundle = tuple[int, ...]  # variables, in ascending order
MOST_OUTCOMES = 512  # a bundle with more is averaged over a sample of them
CACHE_BYTES = 256 * 2**20


class Information(NamedTuple):
    """The matrix `rows.T @ rows`, over some CPT entries. One-dimensional rows are a diagonal."""

    entries: np.ndarray  # (E,)
    rows: np.ndarray  # (R, E)
    starts: np.ndarray  # where the rows of each alternative bundle start

    def only(self, bundle: int) -> "Information":
        if len(self.starts) == 1:
            return self
        rows = np.split(self.rows, self.starts[1:])[bundle]
        return Information(self.entries, rows, self.starts[:1])


def cached_by_size(compute: Callable[..., Information]) -> Callable[..., Information]:
    """Bounded in bytes, since one bundle's rows can take a hundred bytes or several megabytes."""
    return cached(LRUCache(CACHE_BYTES, getsizeof=lambda kept: kept.rows.nbytes))(compute)


class Informer:
    def __init__(self, layout: Layout, theta: np.ndarray, rng: np.random.Generator) -> None:
        self.layout, self.theta, self.rng = layout, theta, rng
        self._cards: list[int] = layout.cards.tolist()
        self._inverse = 1 / np.where(theta > 0, theta, np.inf)
        self._lanes = lru_cache(maxsize=4_096)(self._fresh_lanes)

    def enumerable(self, cells: Sequence[int]) -> bool:
        return len(cells) == 1 or math.prod(self._cards[v] for v in cells) <= MOST_OUTCOMES

    def of_group(
        self, program: Program, group: int, bought: Bundle, bundles: Sequence[Bundle]
    ) -> Information:
        """Alternative bundles in one group of a program, exactly, by enumerating their outcomes."""
        variables = tuple(program.group_variables(group).tolist())
        evidence, earlier, edges = self._lanes(variables, bought, tuple(bundles))
        entries, log_likelihood, counts = outcome_counts(program, group, self.theta, evidence)
        chance = np.exp(log_likelihood - log_likelihood[: edges[0]].max())
        moves = counts[:, edges[0] :] - (counts[:, earlier] if bought else counts[:, :1])
        moves *= self._inverse[entries, None]
        moves *= np.sqrt(chance[edges[0] :] / chance[: edges[0]].sum())
        return Information(entries, moves.T, edges[:-1] - edges[0])

    def _fresh_lanes(
        self, variables: tuple[int, ...], bought: Bundle, bundles: tuple[Bundle, ...]
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Evidence for each outcome of the bought cells, then for each of those with each bundle.

        Also gives, for each of the later lanes, the early one that it extends; and where each run
        of lanes ends.
        """
        runs = []
        for bundle in ((), *bundles):
            cards = [self._cards[v] for v in bought + bundle]
            run = np.full((len(variables), math.prod(cards)), -1, dtype=np.int16)
            steps = [variables.index(v) for v in bought + bundle]
            run[steps] = _outcomes(tuple(cards))
            runs.append(run)
        lengths = [run.shape[1] for run in runs]
        earlier = [np.arange(length) // (length // lengths[0]) for length in lengths[1:]]
        return np.hstack(runs), np.concatenate(earlier), np.cumsum(lengths)

    def of_case(
        self, case: np.ndarray, bought: Bundle, bundle: Bundle, samples: int
    ) -> Information:
        """One bundle of any size, in a case (V,) whose `bought` cells are still empty."""
        if len(bundle) == len(case):
            mass = family_probabilities(self.layout, self.theta[None])[0]
            return Information(
                np.arange(len(mass)), np.sqrt(mass) * self._inverse, np.zeros(1, int)
            )
        codes = case.copy()
        codes[list(bought + bundle)] = WANTED
        program, parts = compile_cases(self.layout, codes[None]), []
        for group in range(len(program.steps.weight)):
            members = set(program.group_variables(group).tolist())
            before, added = (tuple(v for v in cells if v in members) for cells in (bought, bundle))
            if added and self.enumerable(before + added):
                parts.append(self.of_group(program, group, before, [added]))
            elif added:
                parts.append(self._sampled(program, group, before, added, samples))
        return _side_by_side(parts)

    def _sampled(
        self, program: Program, group: int, bought: Bundle, bundle: Bundle, samples: int
    ) -> Information:
        variables = program.group_variables(group)
        states = sample_group(program, group, self.theta, samples, self.rng)
        outcomes, repeats = np.unique(
            np.where(np.isin(variables, bought + bundle)[:, None], states, -1),
            axis=1,
            return_counts=True,
        )
        before = np.where(np.isin(variables, bought)[:, None], outcomes, -1)
        evidence = np.hstack([outcomes, before if bought else before[:, :1]])
        entries, _, counts = outcome_counts(program, group, self.theta, evidence)
        moves = (counts[:, : len(repeats)] - counts[:, len(repeats) :]) * self._inverse[
            entries, None
        ]
        return Information(entries, (moves * np.sqrt(repeats / samples)).T, np.zeros(1, int))


@lru_cache(maxsize=4_096)
def _outcomes(cards: tuple[int, ...]) -> np.ndarray:
    return np.indices(cards).reshape(len(cards), math.prod(cards))


def _side_by_side(parts: list[Information]) -> Information:
    """Groups of one case are independent and share no CPT, so their information adds."""
    if len(parts) == 1:
        return parts[0]
    entries = np.concatenate([part.entries for part in parts])
    return Information(entries, block_diag(*(part.rows for part in parts)), np.zeros(1, int))
