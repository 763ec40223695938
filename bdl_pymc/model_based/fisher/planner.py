"""How a plan is made: take the purchases with the best gain for their cost, update, and repeat.

1. `Candidates` sorts the cases into strata of interchangeable ones, and lists for each stratum the
   bundles of cells that could be bought in one of its cases.
2. A bundle has a Fisher information I. The `GaussianPosterior` holds the covariance C and the
   loss's curvature W, and so gives the bundle's gain, trace(C W C I).
3. `LazyGreedy` finds the affordable bundle with the best gain per cost. It is bought in some cases
   of its stratum, which move to the stratum of cases with those cells bought.
4. Once a small batch is bought, the forecast takes it in: C <- (C^-1 + I)^-1 needs no outcome.

The plan ends when nothing affordable gains anything. Chance decides only which cases of a stratum
are taken, and never how many, so each cell's inclusion probability is known.

References
----------
Chaloner and Verdinelli (1995), "Bayesian experimental design: a review", Statistical Science 10.
Minoux (1978), "Accelerated greedy algorithms for maximizing submodular set functions".
Badanidiyuru and Vondrak (2014), "Fast algorithms for maximizing submodular functions", SODA.
"""

import heapq
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from bdl_pymc.buying.plan import Trajectory
from bdl_pymc.buying.problem import (
    MAX_PURCHASES,
    Problem,
    affordable,
    spendable,
    too_many_purchases,
)
from bdl_pymc.model_based.fisher.candidates import Candidates, CandidateSet, Stratum
from bdl_pymc.model_based.fisher.gaussian import GaussianPosterior, Prediction
from bdl_pymc.propagation.information import Bundle, Information
from bdl_pymc.propagation.program import TooWideError
from bdl_pymc.questions.widths import Widths

_NO_GAIN = 1e-12  # of the starting loss; a smaller gain is rounding error
_UPDATE_WORK = 7e9  # for all of one plan's updates, in units of `GaussianPosterior.update_work`
_FEWEST_BATCHES, _MOST_BATCHES = 16, 256
_EARLY = 0.1  # until this share of the budget is spent, batches are smaller in proportion
_NEARLY = 0.995  # of the next score
_NEARLY_AMONG_MANY = 0.85  # each purchase is then a small part of the plan, so order matters less
_MANY = 300  # candidates
_TINY = 1e-150  # stands in for zero under an inverse


class Pick(NamedTuple):
    """The same bundle in each of some cases."""

    cases: list[int]  # rows of the table; new cases follow its last
    bundle: Bundle
    cost: float  # in one case
    gain: float  # in one case, to first order


class Batch(NamedTuple):
    picks: list[Pick]
    prediction: Prediction  # after them


class Planner:
    """Spends one budget, and changes the forecast as it goes.

    `rng` decides which cases of a stratum are taken. Without `bundles`, paid cells are weighed
    only one at a time.
    """

    def __init__(
        self,
        problem: Problem,
        forecast: GaussianPosterior,
        budget: float,
        rng: np.random.Generator,
        bundles: bool = True,
    ) -> None:
        if problem.typical_purchases(budget) > MAX_PURCHASES:
            raise too_many_purchases(budget)
        self.problem, self.forecast, self.budget = problem, forecast, budget
        self.candidates = Candidates(problem, forecast.theta, bundles)
        self.spent, self.enrolled, self.cells = 0.0, 0, 0
        self._limit = budget  # on `spent`, for the present call of `batches`
        self._means = budget  # a purchase that would take `spent` past this is not weighed
        self._sets: dict[Stratum, list[CandidateSet]] = {}
        self._known_gains: dict[CandidateSet, np.ndarray] = {}  # under the present forecast
        self._unobserved: list[tuple[Information, float]] = []  # the present batch
        self._queue = LazyGreedy(self._best_rate)
        self.candidates.form_strata(rng)

    def batches(self, limit: float = np.inf, leave_change: bool = False) -> Iterator[Batch]:
        """Spend the budget, or up to a `limit`. A later call with a higher one goes on from there.

        With `leave_change`, stop at the first purchase that would pass the limit, and do not look
        for a cheaper one. The purchases are then a start of those that the whole budget would make.
        """
        self._limit, next_review = min(limit, self.budget), 0
        self._means = self.budget if leave_change else self._limit
        for stratum in list(self.candidates.strata.values()):
            self._offer(stratum)
        while picks := self._next_picks():
            yield self._observed(picks)
            if self.cells >= next_review:
                next_review = 2 * self.cells
                self._queue.review_worthless()

    def forecast_batch(self, orders: Iterable[tuple[Stratum, Bundle, list[int]]]) -> Batch:
        """What a last batch that was chosen elsewhere would bring. The planner is not changed."""
        picks, purchases, cells = [], [], self.cells
        for stratum, bundle, cases in orders:
            cost = self.problem.price(bundle)
            picks.append(Pick(cases, bundle, cost, gain=cost))  # their gains are taken as even
            information = self.candidates.bought_information(stratum, bundle, len(cases), cells)
            purchases.append((information, len(cases)))
            cells += len(cases) * len(bundle)
        return Batch(picks, self.forecast.prediction_after(purchases))

    def ran_out_of_gains(self) -> bool:
        """After `batches`, say whether money was left because no cell would gain anything."""
        in_stock = [
            candidates
            for sets in self._sets.values()
            for candidates in sets
            if self._room(candidates.stratum)
        ]
        within_budget = any(self._affordable(candidates).any() for candidates in in_stock)
        return within_budget and not any(self._gains(candidates).any() for candidates in in_stock)

    def _next_picks(self) -> list[Pick]:
        """One batch, which holds at least one purchase if any is worth making."""
        count = np.clip(_UPDATE_WORK / self.forecast.update_work, _FEWEST_BATCHES, _MOST_BATCHES)
        end = self.spent + min(self.budget, self.spent / _EARLY) / count
        picks: list[Pick] = []
        while not picks or self.spent <= end:
            leader = self._queue.best()
            if leader is None:
                break
            choice = int(self._rates(leader).argmax())
            if not affordable(leader.costs[choice], self.spent, self._limit):
                break
            picks.append(self._take(leader, choice, end))
        return picks

    def _take(self, candidates: CandidateSet, choice: int, end: float) -> Pick:
        """One of a set's bundles, in as many cases as bring the spending up to `end`."""
        stratum = candidates.stratum
        bundle, cost = candidates.bundles[choice], float(candidates.costs[choice])
        repeats, gain = self._room(stratum), 0.0
        if cost > 0:
            money = min(end, spendable(self._limit)) - self.spent
            repeats, gain = min(repeats, max(money // cost, 1)), self._gains(candidates)[choice]
        if self.cells + repeats * len(bundle) > MAX_PURCHASES:  # cheap cells outran the estimate
            raise too_many_purchases(self.budget)
        pick = Pick(self._cases_from(stratum, int(repeats)), bundle, cost, gain)
        self._offer(self._buy(stratum, pick))
        return pick

    def _cases_from(self, stratum: Stratum, count: int) -> list[int]:
        if not stratum.enrols:
            return [stratum.cases.popleft() for _ in range(count)]
        first = len(self.problem.for_sale) + self.enrolled
        self.enrolled += count
        return list(range(first, first + count))

    def _buy(self, stratum: Stratum, pick: Pick) -> Stratum:
        """Pay, and return the stratum that the cases join."""
        count = len(pick.cases)
        information = self.candidates.bought_information(stratum, pick.bundle, count, self.cells)
        self._unobserved.append((information, count))
        self.spent += count * pick.cost
        self.cells += count * len(pick.bundle)
        following = self.candidates.after(stratum, pick.bundle)
        following.cases.extend(pick.cases)
        return following

    def _observed(self, picks: list[Pick]) -> Batch:
        self.forecast.observe(self._unobserved)
        self._unobserved, self._known_gains = [], {}
        return Batch(picks, self.forecast.prediction)

    def _offer(self, stratum: Stratum) -> None:
        if stratum not in self._sets:
            self._sets[stratum] = self.candidates.sets_in(
                stratum, spendable(self.budget) - self.spent
            )
        for candidates in self._sets[stratum]:
            self._queue.add(candidates)

    def _best_rate(self, candidates: CandidateSet) -> float | None:
        if not self._room(candidates.stratum) or not self._affordable(candidates).any():
            return None
        return float(self._rates(candidates).max())

    def _rates(self, candidates: CandidateSet) -> np.ndarray:
        """The gain per cost of each bundle. Free cells are always taken."""
        if candidates.costs[0] == 0:
            return np.array([np.inf])
        return np.where(self._affordable(candidates), self._gains(candidates) / candidates.costs, 0)

    def _gains(self, candidates: CandidateSet) -> np.ndarray:
        if candidates not in self._known_gains:
            try:
                gains = self.forecast.gains(self.candidates.information(candidates))
            except TooWideError:  # smaller bundles remain on offer
                gains = np.zeros(len(candidates.bundles))
            gains[gains <= _NO_GAIN * abs(self.forecast.start)] = 0
            self._known_gains[candidates] = gains
        return self._known_gains[candidates]

    def _affordable(self, candidates: CandidateSet) -> np.ndarray:
        return affordable(candidates.costs, self.spent, self._means)

    def _room(self, stratum: Stratum) -> float:
        """How many more cases a stratum can supply."""
        return self.problem.new_cases - self.enrolled if stratum.enrols else len(stratum.cases)


def trajectory_of(
    forecast: GaussianPosterior, batches: Sequence[Batch], widths: Widths
) -> Trajectory:
    """The forecast after each bundle, between the ends of the batches.

    Within a batch, each purchase takes a share of the change in proportion to its first-order gain.
    Losses and variances fall about as one over the money, so it is their inverses that are shared.
    """
    times, cells, costs = [np.zeros(1)], [np.zeros(1, dtype=int)], [np.zeros(1)]
    for number, batch in enumerate(batches):
        repeats = [len(pick.cases) for pick in batch.picks]
        gains = np.repeat([pick.gain + _TINY for pick in batch.picks], repeats).cumsum()
        times.append(number + gains / gains[-1])
        cells.append(np.repeat([len(pick.bundle) for pick in batch.picks], repeats))
        costs.append(np.repeat([pick.cost for pick in batch.picks], repeats))
    time = np.concatenate(times)
    start = Prediction(forecast.start, roughness=0.0, shrinkage=np.ones(len(widths.watched)))
    ends = [start, *(batch.prediction for batch in batches)]

    def between(values: Sequence[float] | np.ndarray) -> np.ndarray:
        return np.interp(time, np.arange(len(ends)), values)

    def falling(values: Sequence[float] | np.ndarray) -> np.ndarray:
        return 1 / between(1 / np.maximum(values, _TINY))

    variances = np.array([end.shrinkage**2 for end in ends]).T
    shrinkage = np.sqrt([falling(variance) for variance in variances]).reshape(-1, len(time)).T
    return Trajectory(
        cells=np.concatenate(cells).cumsum(),
        spent=np.concatenate(costs).cumsum(),
        values=np.column_stack([falling([end.loss for end in ends]), widths.after(shrinkage)]),
        relative_errors=np.append(forecast.relative_error, widths.relative_errors),
        is_rough=between([end.roughness for end in ends]) > 1,
    )


class LazyGreedy[Candidate]:
    """Finds the best of many candidates, while scoring few of them again.

    Gains mostly fall as a plan grows. So each candidate waits in a heap under its last score, and
    only the one on top is scored again. If it still leads, or nearly, it is the one to buy.
    `score` is positive for a candidate worth buying, and None for one that is gone for good.
    """

    def __init__(self, score: Callable[[Candidate], float | None]) -> None:
        self._score = score
        self._heap: list[tuple[float, int, Candidate]] = []
        self._worthless: list[Candidate] = []
        self._members: set[Candidate] = set()
        self._arrival = itertools.count()  # settles equal scores

    def add(self, candidate: Candidate) -> None:
        if candidate not in self._members:
            self._file(candidate, self._score(candidate))

    def best(self) -> Candidate | None:
        """Return the best candidate, which stays in the queue, or None if none is worth buying."""
        leader = self._top()
        if leader is None:
            self.review_worthless()
            return self._top()
        return leader

    def review_worthless(self) -> None:
        """Purchases with gaps tie CPT rows together, so what gained nothing may do so now."""
        waiting, self._worthless = self._worthless, []
        for candidate in waiting:
            self._file(candidate, self._score(candidate))

    def _top(self) -> Candidate | None:
        while self._heap:
            _, _, candidate = heapq.heappop(self._heap)
            score = self._score(candidate)
            next_score = -self._heap[0][0] if self._heap else 0
            self._file(candidate, score)
            nearly = _NEARLY_AMONG_MANY if len(self._heap) > _MANY else _NEARLY
            if score and score >= nearly * next_score:
                return candidate
        return None

    def _file(self, candidate: Candidate, score: float | None) -> None:
        if score is None:
            self._members.discard(candidate)
            return
        self._members.add(candidate)
        if score > 0:
            heapq.heappush(self._heap, (-score, next(self._arrival), candidate))
        else:
            self._worthless.append(candidate)
