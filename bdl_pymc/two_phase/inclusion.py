"""Each case's inclusion probability for one variable, over all the rounds of a study.

A case is missed only if every round misses it, so

    1 - pi = product over the rounds of (1 - q)

A planned round's q is on record, even for a case that was tested before it. It is scaled by fitted
rates if some cells were unavailable, or some that were drawn have no result. Results that no plan
drew count as a round of their own, before, between or after the plans. Its q is the user's if that
is given, and is otherwise fitted.

Cases that joined the table at different times have had different rounds. Each such *intake* is
weighted by its own pi, and like cases are then pooled over the intakes.

Shapes: N cases.
"""

from collections.abc import Callable, Sequence

import numpy as np

from bdl_pymc.data.design import Round, Status, drawn_in
from bdl_pymc.errors import BDLError

# The probability (N,) of an event (N,), fitted among some cases (N,) and predicted for all.
type Fit = Callable[[np.ndarray, np.ndarray], np.ndarray]


class History:
    """How one variable came to be seen, among the cases that could have had it."""

    def __init__(self, rounds: Sequence[Round], has_result: np.ndarray, among: np.ndarray) -> None:
        self.rounds, self.has_result, self.among = rounds, has_result & among, among
        self.given = next((each for each in rounds if each.number == 0), None)
        self.plans = [each for each in rounds if each.number > 0]
        self.was_drawn = drawn_in(self.plans, len(among))
        # Period k is the time before plan k, counted from 0. The last follows all the plans.
        self.intake = np.full(len(among), len(self.plans))
        self.period_of_result = np.full(len(among), len(self.plans))
        for period, plan in reversed(list(enumerate(self.plans))):
            self.intake[plan.status != Status.ABSENT] = period
            self.period_of_result[plan.status == Status.HAD] = period

    @property
    def follows_covariates_alone(self) -> bool:
        """Whether `inclusion` is the same function for the tested and the untested."""
        is_partly_given = self.given is not None and (self.given.status == Status.ABSENT).any()
        return not is_partly_given and len(np.unique(self.intake[self.among])) == 1

    @property
    def planned_inclusion(self) -> np.ndarray:
        """The probability (N,) that some plan draws the cell."""
        return 1 - np.prod([1 - plan.inclusion for plan in self.plans], axis=0)

    def inclusion(self, fit: Fit) -> np.ndarray:
        missed = 1 - self._unplanned(fit)
        for place, plan in enumerate(self.plans):
            drawn = plan.inclusion * self._availability(plan, fit)
            missed *= 1 - drawn * self._response(place, fit)
        return self._pooled_over_intakes(1 - missed, fit)

    def _unplanned(self, fit: Fit) -> np.ndarray:
        """The probability (N,) of a result that no plan drew."""
        is_unplanned = self.has_result & ~self.was_drawn
        if self.given is not None:
            return self._by_user(self.given, is_unplanned, fit)
        missed = np.ones(len(self.among))
        for period in range(len(self.plans) + 1):
            came_now = is_unplanned & (self.period_of_result == period)
            came_earlier = self.has_result & (self.period_of_result < period)
            for plan in self.plans[:period]:
                came_earlier |= self.has_result & (plan.status == Status.DRAWN)
            for group in (self.intake == period, self.intake < period):
                if (came_now & group).any():
                    missed[group] *= 1 - fit(came_now, self.among & group & ~came_earlier)[group]
        return 1 - missed

    def _by_user(self, given: Round, has_result: np.ndarray, fit: Fit) -> np.ndarray:
        """A column may be filled for all the cases, or for those that were chosen."""
        is_given = given.status != Status.ABSENT
        at_start = self.among & (self.intake == 0)
        if is_given[at_start].all():
            probabilities = given.inclusion[at_start]
            expected, found = probabilities.sum(), has_result[at_start].sum()
            if abs(found - expected) > 4.5 * np.sqrt(probabilities @ (1 - probabilities)) + 1:
                raise BDLError(
                    f"The probabilities given for {given.variable} add up to {expected:,.0f}, but "
                    f"{found:,} cases have it. If some that were chosen have no result, keep the "
                    "probabilities of the chosen cases, and empty the rest."
                )
            return given.inclusion
        is_chosen = is_given & self.among
        if not is_chosen.any():
            return np.zeros(len(is_given))
        weights = 1 / np.maximum(given.inclusion[is_chosen], 1e-12)
        error = np.sqrt(weights @ (weights - 1))
        if abs(weights.sum() - at_start.sum()) > 4.5 * error + 0.1 * at_start.sum():
            raise BDLError(
                f"By the probabilities given for {given.variable}, the chosen cases stand for "
                f"{weights.sum():,.0f}, but the table has {at_start.sum():,} that could have had "
                "it. Give a probability for every case that was chosen, or for every case. If the "
                "table holds only the chosen, give one over each as the `weight_column`."
            )
        chosen = np.where(is_given, given.inclusion, fit(is_chosen, self.among))
        return chosen * fit(has_result, is_chosen)

    def _availability(self, plan: Round, fit: Fit) -> np.ndarray | float:
        was_empty = self.among & np.isin(
            plan.status, [Status.OPEN, Status.DRAWN, Status.UNAVAILABLE]
        )
        return fit(plan.status != Status.UNAVAILABLE, was_empty) if was_empty.any() else 1.0

    def _response(self, place: int, fit: Fit) -> np.ndarray | float:
        """The probability (N,) that a drawn cell gets its result from this plan's list.

        A list may still be out when the next is drawn. A cell that is drawn again is censored
        there, since its result could have come from either.
        """
        is_waiting = self.among & (self.plans[place].status == Status.DRAWN)
        unanswered = np.ones(len(self.among))
        for later in self.plans[place + 1 :]:
            is_answered = self.has_result & (later.status == Status.HAD)
            if is_waiting.any():
                unanswered *= 1 - fit(is_answered, is_waiting)
            is_waiting &= ~is_answered & (later.status != Status.DRAWN)
        if is_waiting.any():
            unanswered *= 1 - fit(self.has_result, is_waiting)
        return 1 - unanswered

    def _pooled_over_intakes(self, inclusion: np.ndarray, fit: Fit) -> np.ndarray:
        """With e an intake's share of like cases and p its fitted rate, pi sum(e p) / p.

        The weights are right on average for any p, and the true p makes them even.
        """
        intakes = [self.intake == period for period in np.unique(self.intake[self.among])]
        if len(intakes) == 1:
            return inclusion
        shares = np.array([fit(is_member, self.among) for is_member in intakes])
        rates = np.array([fit(self.has_result, self.among & is_member) for is_member in intakes])
        pooled = (shares * rates).sum(axis=0) / shares.sum(axis=0)
        for is_member, rate in zip(intakes, rates, strict=True):
            if rate.any():
                pooled[is_member] *= inclusion[is_member] / rate[is_member]
        return pooled
