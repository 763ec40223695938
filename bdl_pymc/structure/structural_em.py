"""Structural EM: fill the empty cells from the present net, search, and repeat.

The search sees C completions of each case, as (C * N, V), each with weight 1 / C. Completions
favour the net that made them, so a new net is kept only if it scores better on the observed cells.
That is judged as Cheeseman and Stutz do, at EM's tables theta and expected counts n, both (F,):

    score = score(n) + log p(observed cells | theta) - sum of n log theta

For BIC this comes to the BIC of the observed cells.

References
----------
Friedman (1998). The Bayesian structural EM algorithm. UAI.
Cheeseman and Stutz (1996). Bayesian classification (AutoClass): theory and results. In Advances
in Knowledge Discovery and Data Mining.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from bdl_pymc.network.constraints import Constraints, Dag
from bdl_pymc.posterior.point_estimates import expectation_maximization
from bdl_pymc.posterior.sweep import WIDEST_EXACT_GROUP, WideCases
from bdl_pymc.propagation.inference import impute
from bdl_pymc.propagation.layout import MISSING, Layout
from bdl_pymc.propagation.program import Program, compile_what_fits, wanting
from bdl_pymc.structure.local_search import Neighbourhood
from bdl_pymc.structure.scores import Scorer, Scores, mean_tables

COMPLETED_CASES = 30_000  # aimed at, over all completions
PATIENCE = 2  # rounds without a better net
WIDE_ROUNDS = 6  # in a row, while no exact score says whether they help
_COMPLETIONS = (2, 50)  # of each case, at least and at most
_EM_TOLERANCE = 1e-4  # on an entry's change in one step
_EM_SHORTFALL = 0.05  # nats: EM stops about this far below the maximum
_EM_WORK = 3e8  # table entries visited in one fit, which sets its number of steps
_EM_STEPS = (10, 300)
_TYPICAL_FAMILY = 3  # variables, all of which a case must show to bear on an arc
_LEAST_INFLATION = 2.5  # of the cases' weight; a smaller one is not worth a search
_MOST_INFLATION = 8  # a larger one brings more false arcs than can be pruned
_PRUNING_ROUNDS = 4
_CELLS_TO_CHECK = 2_000_000  # cells times moves that get an exact score at a stall
_MOVES_TO_CHECK = (2, 40)
_WIDE_BLOCK_DIVISOR = 50  # a wide case is sampled in many blocks, so each must be cheap


class Fitted(NamedTuple):
    dag: Dag
    layout: Layout
    theta: np.ndarray
    score: float
    exact: bool = True  # if not, the score is that of completed cases
    program: Program | None = None
    scores: Scores | None = None  # of cases with no empty cell, with all that has been counted


class StructuralEM:
    def __init__(
        self, codes: np.ndarray, cards: np.ndarray, scorer: Scorer, rng: np.random.Generator
    ) -> None:
        self.codes, self.scorer, self.rng = codes, scorer, rng
        self.copies = int(np.clip(COMPLETED_CASES // len(codes), *_COMPLETIONS))
        self._earlier_tables = 0
        filled = np.asfortranarray(np.tile(codes, (self.copies, 1)))
        for column, card in zip(filled.T, cards, strict=True):
            empty = column == MISSING
            seen = np.arange(card) if empty.all() else column[~empty]
            column[empty] = rng.choice(seen, empty.sum())
        self.scores = scorer(filled, weight=1 / self.copies)

    @property
    def count_tables(self) -> int:
        return self._earlier_tables + self.scores.count_tables

    def rounds(
        self, search: Callable[[Scores, Dag], Dag], start: Dag, free_moves: Constraints | None
    ) -> Iterator[Fitted]:
        """Yield the best net after each round. `free_moves` is for searches of no fixed shape:
        the start is a contender, and single moves are tried on the observed cells at a stall."""
        best = self.fit(start) if free_moves and any(start) else None
        idle = wide = 0
        while idle < PATIENCE and wide < WIDE_ROUNDS:
            if best is not None:
                self.complete(best)
            dag = search(self.scores, start if best is None else best.dag)
            found = best if best is not None and best.exact and dag == best.dag else self.fit(dag)
            if best is None or not (best.exact and found.exact) or self._beats(found, best):
                best, idle = found, 0
            else:
                moved = None
                if free_moves and idle:
                    moved = self._grow_and_prune(best, search) or self._try_moves(best, free_moves)
                if moved is None:
                    idle += 1
                else:
                    best = moved
            wide = 0 if best.exact else wide + 1
            yield best

    def fit(self, dag: Dag) -> Fitted:
        """Estimate the tables by EM, and score the DAG on the observed cells."""
        layout, theta = mean_tables(self.scores, dag)
        program = compile_what_fits(layout, wanting(self.codes), WIDEST_EXACT_GROUP)
        if program.too_wide.any():
            return Fitted(dag, layout, theta, self.scores.total(dag), False, program)
        prior = self.scores.prior_counts(dag, layout)
        steps = int(np.clip(_EM_WORK // (program.group_sizes.sum() + 1), *_EM_STEPS))
        found = expectation_maximization(program, theta, prior, _EM_TOLERANCE, steps)
        score = self.scores.of_counts(layout, found.counts, prior) + found.log_likelihood
        score -= found.counts @ np.log(found.theta)
        return Fitted(dag, layout, found.theta, float(score), True, program)

    def _beats(self, found: Fitted, best: Fitted) -> bool:
        return found.exact and found.score > best.score + _EM_SHORTFALL

    def _grow_and_prune(self, best: Fitted, search: Callable[[Scores, Dag], Dag]) -> Fitted | None:
        """An absent arc shows only in the cases that observe its family, yet pays the penalty of
        them all. So search as if there were more cases, and let further rounds prune the result."""
        share_observed = (self.codes != MISSING).mean()
        inflation = min(share_observed**-_TYPICAL_FAMILY, self.copies, _MOST_INFLATION)
        if inflation < _LEAST_INFLATION:
            return None
        usual, inflated = (
            self.scores,
            self.scorer(self.scores.codes, weight=inflation / self.copies),
        )
        here = self.fit(search(inflated, best.dag))
        self._earlier_tables += inflated.count_tables
        for _ in range(_PRUNING_ROUNDS):
            if not here.exact or here.dag == best.dag:
                break
            self.complete(here)
            if not self._beats(found := self.fit(search(self.scores, here.dag)), here):
                break
            here = found
        self._earlier_tables, self.scores = self.count_tables - usual.count_tables, usual
        return here if self._beats(here, best) else None

    def _try_moves(self, best: Fitted, rules: Constraints) -> Fitted | None:
        """Completions overrate the arcs that made them and underrate the rest, so the moves that
        they narrowly reject get an exact score."""
        here = Neighbourhood(self.scores, rules, best.dag)
        count = int(np.clip(_CELLS_TO_CHECK // self.codes.size, *_MOVES_TO_CHECK))
        moves, gains = here.best_moves(count + len(best.dag))
        for move in moves[np.abs(gains) > self.scores.tolerance][:count].tolist():
            if self._beats(found := self.fit(here.after(move)), best):
                return found
        return None

    def complete(self, net: Fitted) -> None:
        """Draw the empty cells from a net, and let `scores` be those of these completions."""
        assert net.program is not None
        copies = [impute(net.program, self.codes, net.theta, self.rng) for _ in range(self.copies)]
        if (wide := net.program.too_wide).any():
            chain = WideCases(
                net.layout,
                self.codes[wide],
                WIDEST_EXACT_GROUP // _WIDE_BLOCK_DIVISOR,
                net.theta,
                self.rng,
            )
            # Carry on from the last completion, which is nearer the mark than a fresh guess.
            chain.state = np.where(chain.hidden, self.scores.codes[-len(wide) :][wide], chain.state)
            for copy in copies:
                chain.sweep(net.theta, self.rng)
                copy[wide] = _fill_barren(net.layout, chain.state, net.theta, self.rng)
        self._earlier_tables = self.count_tables
        self.scores = self.scorer(np.asfortranarray(np.concatenate(copies)), weight=1 / self.copies)


def _fill_barren(
    layout: Layout, codes: np.ndarray, theta: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Draw the cells that have no observed descendant, parents first."""
    codes = codes.copy()
    for variable in layout.order:
        empty = codes[:, variable] == MISSING
        codes[empty, variable] = 0
        rows = layout.entries(codes[empty], variable)[:, None] + np.arange(layout.cards[variable])
        # The greatest of probability over exponential noise is a draw from the row.
        codes[empty, variable] = (theta[rows] / rng.exponential(size=rows.shape)).argmax(axis=1)
    return codes
