"""Finds the best of many candidates, while scoring few of them again.

Gains mostly fall as a plan grows. So each candidate waits in a heap under its last score, and only
the one on top is scored again. If it still leads, or nearly, it is the one to buy.

References
----------
Minoux (1978), "Accelerated greedy algorithms for maximizing submodular set functions".
Badanidiyuru and Vondrak (2014), "Fast algorithms for maximizing submodular functions", SODA.
"""

import heapq
import itertools
from collections.abc import Callable

_NEARLY = 0.995  # of the next score
_NEARLY_IN_A_CROWD = (
    0.85  # where each purchase is a small part of the plan, its turn matters little
)
_CROWD = 300  # candidates


class Leaders[Candidate]:
    """`score` is positive for a candidate worth buying, and None for one that is gone for good."""

    def __init__(self, score: Callable[[Candidate], float | None]) -> None:
        self._score = score
        self._heap: list[tuple[float, int, Candidate]] = []
        self._worthless: list[Candidate] = []
        self._members: set[Candidate] = set()
        self._arrival = itertools.count()  # settles equal scores

    def add(self, candidate: Candidate) -> None:
        if candidate not in self._members:
            self._file(candidate, self._score(candidate))

    def leader(self) -> Candidate | None:
        """It stays among the candidates. None if no candidate is worth buying."""
        if (leader := self._top()) is None:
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
            score, next_score = self._score(candidate), -self._heap[0][0] if self._heap else 0
            self._file(candidate, score)
            nearly = _NEARLY_IN_A_CROWD if len(self._heap) > _CROWD else _NEARLY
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
