"""How a plan is made: take the purchase with the best gain for its cost, update, and repeat.

1. `Candidates` sorts the cases into strata of interchangeable ones, and lists for each stratum the
   bundles of cells that could be bought in one of its cases.
2. A bundle has a Fisher information I. The `Forecast` holds the posterior covariance C and the
   loss's curvature W, and so gives the bundle's gain, trace(C W C I).
3. The affordable bundle with the best gain per cost is bought in a random case of its stratum.
   The forecast takes it in, C <- (C^-1 + I)^-1, which needs no outcome.
4. That case moves to the stratum of cases with those cells bought, which has candidates of its own.

The plan ends when nothing affordable gains anything. Gains mostly fall as it grows, so candidates
wait in a heap under their last score, and only the leader is scored again.

References
----------
Minoux (1978), "Accelerated greedy algorithms for maximizing submodular set functions".
Chaloner and Verdinelli (1995), "Bayesian experimental design: a review", Statistical Science 10.
"""

import heapq
import itertools
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from bdl_pymc.acquisition.money import affordable
from bdl_pymc.acquisition.planning.candidates import Candidates, CandidateSet, Stratum
from bdl_pymc.acquisition.planning.forecast import Forecast
from bdl_pymc.acquisition.planning.information import Bundle
from bdl_pymc.acquisition.problem import Problem
from bdl_pymc.errors import TooLargeError
from bdl_pymc.propagation.program import TooWideError

MAX_PURCHASES = 1_000_000
_NO_GAIN = 1e-12  # of the starting loss; a smaller gain is rounding error
_CLOSE_ENOUGH = 0.995  # a rescored leader this near the next stale score is taken, to save time
_STRIDE = 100  # once a bundle has been taken this often, it is taken 1% more at a time


class Pick(NamedTuple):
    """One step of a plan: the same bundle in each of some cases."""

    cases: list[int]  # rows of the table; new cases follow its last
    bundle: Bundle


class _Best(NamedTuple):
    rate: float  # gain per cost; zero if there is nothing to buy
    bundle: int  # its place in the candidate set


class Planner:
    """Spends one budget, and changes the forecast as it goes.

    `rng` decides which cases of a stratum are taken. Without `bundles`, paid cells are weighed
    only one at a time.
    """

    def __init__(
        self,
        problem: Problem,
        forecast: Forecast,
        budget: float,
        rng: np.random.Generator,
        bundles: bool = True,
    ) -> None:
        if problem.typical_purchases(budget) > MAX_PURCHASES:
            raise _too_many(budget)
        self.problem, self.forecast, self.budget = problem, forecast, budget
        self.rng, self.bundles = rng, bundles
        self.candidates = Candidates(problem, forecast.theta)
        self.spent, self.enrolled, self.cells = 0.0, 0, 0
        self._sets: dict[Stratum, list[CandidateSet]] = {}
        self._heap: list[tuple[float, int, CandidateSet]] = []
        self._queued: set[CandidateSet] = set()
        self._gainless: dict[CandidateSet, None] = {}  # a set that keeps its order
        self._times_taken: Counter[tuple[CandidateSet, int]] = Counter()
        self._arrival = itertools.count()  # settles equal scores in the heap

    def picks(self) -> Iterator[Pick]:
        """Each purchase in order. The forecast has taken it in by the time it is yielded."""
        for stratum in self.candidates.first_strata(self.rng):
            self._open(stratum)
        next_review = 1
        while self._heap:
            _, _, leader = heapq.heappop(self._heap)
            self._queued.remove(leader)
            best = self._best(leader)
            runner_up = -self._heap[0][0] if self._heap else 0
            if best.rate > 0 and best.rate >= runner_up * _CLOSE_ENOUGH:
                yield self._take(leader, best.bundle)
            self._queue(leader, best.rate)
            if self.cells >= next_review or not self._heap:
                next_review = 2 * self.cells + 1
                self._review_gainless()

    def ran_out_of_gains(self) -> bool:
        """After `picks`: whether money was left because no cell for sale would gain anything."""
        in_stock = [own for sets in self._sets.values() for own in sets if self._room(own.stratum)]
        within_budget = any(self._affordable(own).any() for own in in_stock)
        return within_budget and not any(self._gains(own).any() for own in in_stock)

    def _take(self, candidates: CandidateSet, choice: int) -> Pick:
        stratum, bundle = candidates.stratum, candidates.bundles[choice]
        cost, taken = float(candidates.costs[choice]), self._times_taken[candidates, choice]
        repeats = int(min(1 + taken // _STRIDE, self._room(stratum)))
        if not affordable(repeats * cost, self.spent, self.budget):
            repeats = 1
        if candidates.exact:
            information = self.candidates.information(candidates)
        else:  # a sampled score that led may have been lucky, so the forecast gets a new sample
            information = self.candidates.fresh_information(candidates, repeat=1 + taken)
        self.forecast.observe(information.only(choice), repeats)

        if stratum.enrols:
            first = len(self.problem.for_sale) + self.enrolled
            cases = list(range(first, first + repeats))
            self.enrolled += repeats
        else:
            cases = [stratum.cases.popleft() for _ in range(repeats)]
        self.spent += repeats * cost
        self.cells += repeats * len(bundle)
        self._times_taken[candidates, choice] += repeats
        if self.cells > MAX_PURCHASES:  # cheap cells can outrun the estimate made at the start
            raise _too_many(self.budget)
        following = self.candidates.after(stratum, bundle)
        following.cases.extend(cases)
        self._open(following)
        return Pick(cases, bundle)

    def _open(self, stratum: Stratum) -> None:
        """Put a stratum's candidates in the heap, now that it has cases."""
        if stratum not in self._sets:
            self._sets[stratum] = list(filter(self._is_weighed, self.candidates.sets_in(stratum)))
        for candidates in self._sets[stratum]:
            if candidates not in self._queued and candidates not in self._gainless:
                self._queue(candidates, self._best(candidates).rate)

    def _is_weighed(self, candidates: CandidateSet) -> bool:
        paid_cells = np.count_nonzero(self.problem.costs[list(candidates.bundles[0])])
        return self.bundles or int(paid_cells) <= 1

    def _review_gainless(self) -> None:
        """Purchases with gaps tie CPT rows together, so what gained nothing may do so now."""
        waiting, self._gainless = self._gainless, {}
        for candidates in waiting:
            self._queue(candidates, self._best(candidates).rate)

    def _queue(self, candidates: CandidateSet, rate: float) -> None:
        if rate > 0:
            self._queued.add(candidates)
            heapq.heappush(self._heap, (-rate, next(self._arrival), candidates))
        elif self._room(candidates.stratum) and self._affordable(candidates).any():
            self._gainless[candidates] = None

    def _best(self, candidates: CandidateSet) -> _Best:
        fits = self._affordable(candidates)
        if not self._room(candidates.stratum) or not fits.any():
            return _Best(0.0, 0)
        if candidates.costs[0] == 0:  # free cells are always taken
            return _Best(np.inf, 0)
        rates = np.where(fits, self._gains(candidates) / candidates.costs, 0)
        return _Best(float(rates.max()), int(rates.argmax()))

    def _gains(self, candidates: CandidateSet) -> np.ndarray:
        try:
            gains = self.forecast.gains(self.candidates.information(candidates))
        except TooWideError:  # smaller bundles remain on offer
            return np.zeros(len(candidates.bundles))
        return np.where(gains > _NO_GAIN * abs(self.forecast.start), gains, 0)

    def _affordable(self, candidates: CandidateSet) -> np.ndarray:
        return affordable(candidates.costs, self.spent, self.budget)

    def _room(self, stratum: Stratum) -> float:
        """How many more cases a stratum can supply."""
        return self.problem.new_cases - self.enrolled if stratum.enrols else len(stratum.cases)


def _too_many(budget: float) -> TooLargeError:
    return TooLargeError(
        f"A budget of {budget:g} would buy more than the {MAX_PURCHASES:,} cells that one plan may "
        "hold. Plan a smaller round, or cap new_cases."
    )
