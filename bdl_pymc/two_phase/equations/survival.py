"""Times to events: the scores of Cox's partial likelihood, and the risk by a time.

A row is at risk after its entry, up to and including its exit. A *slot* is one time of exit in one
stratum. The slots are in order of stratum and then of time, so each row is at risk over a run of
them. A risk set needs counts that are not negative, so under AIPW it gets those of `raking.py`.

Shapes: n rows, T slots, E events, and P coefficients.

References
----------
Lin and Wei (1989), "The robust inference for the Cox proportional hazards model", JASA 84.
Efron (1977), "The efficiency of Cox's likelihood function for censored data", JASA 72.
Aalen and Johansen (1978), "An empirical transition matrix for non-homogeneous Markov chains based
on censored observations", Scandinavian Journal of Statistics 5.
"""

from collections.abc import Sequence

import numpy as np

from bdl_pymc.errors import BDLError, NoSupportError
from bdl_pymc.questions.measures import FollowUp, Measure
from bdl_pymc.questions.regressions import Risk
from bdl_pymc.questions.terms import Term
from bdl_pymc.two_phase.equations.raking import Raking
from bdl_pymc.two_phase.equations.rows import Rows, Solution

LARGEST_LOGARITHM = 100.0
_DIGITS = 9  # to which times are compared, so that rounding in a difference breaks no tie


class RiskSets:
    """Sums (T,) of some values (n,), by slot."""

    def __init__(self, time: FollowUp, rows: Rows, strata: Sequence[str] = ()) -> None:
        self.exits = rows.values(time.exit).round(_DIGITS)
        self.entries = np.full(len(self.exits), -np.inf)
        if time.entry and time.has_late_entries:
            self.entries = rows.values(time.entry).round(_DIGITS)
        earliest = self.entries if time.has_late_entries else 0
        if (self.exits < earliest).any():
            raise BDLError(f"The time {time.exit} cannot come before {time.entry or 0}.")
        self.strata = np.zeros(len(self.exits), dtype=int)
        for name in strata:
            positions = rows.positions(name)
            _, self.strata = np.unique(
                self.strata * (positions.max() + 1) + positions, return_inverse=True
            )

        times = np.unique(self.exits)

        def keys(values: np.ndarray) -> np.ndarray:
            return self.strata * (len(times) + 1) + np.searchsorted(times, values, "right")

        slots, self.last = np.unique(keys(self.exits), return_inverse=True)
        self._first = np.searchsorted(slots, keys(self.entries), "right")
        self.times = times[slots % (len(times) + 1) - 1]
        self._shares = rows.shares

    def ending(self, values: np.ndarray) -> np.ndarray:
        """Over the rows whose follow-up ends at each slot."""
        return np.bincount(self.last, values, len(self.times))

    def at_risk(self, values: np.ndarray) -> np.ndarray:
        """Over the rows that are followed at each slot."""
        entering_next = np.bincount(self._first, values, len(self.times) + 1)[1:]
        return (self.ending(values) - entering_next)[::-1].cumsum()[::-1]

    def while_followed(self, by_slot: np.ndarray) -> np.ndarray:
        """For each row, the sum of some values (T, ...) over the slots at which it is at risk."""
        sums = np.concatenate([np.zeros_like(by_slot[:1]), by_slot.cumsum(axis=0)])
        return sums[self.last + 1] - sums[self._first]

    def ties(self, event: np.ndarray) -> np.ndarray:
        """The number (T,) of the cohort's cases with an event (n,), whether tested or not.

        It is at least 1 wherever a row has the event, since even a row with no share needs a score.
        """
        cases = self.ending(self._shares * event).round()
        return np.maximum(cases, self.ending(event) > 0).astype(int)

    def centred(self, values: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """Some columns (n, P), less their means within each stratum."""
        totals = np.column_stack([np.bincount(self.strata, counts * each) for each in values.T])
        return values - _ratio(totals, np.bincount(self.strata, counts)[:, None])[self.strata]


def cox_scores(
    design: np.ndarray, event: np.ndarray, sets: RiskSets, counts: np.ndarray, predictor: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The rows' score residuals (n, P) and the information (P, P), at a linear predictor (n,).

    By Efron's rule, the d tied events of a slot are taken one by one. When k have gone, the share
    k / d of each of them has left the risk set.
    """
    risks = np.exp(np.minimum(predictor, LARGEST_LOGARITHM))
    ties = sets.ties(event)
    slot = np.repeat(np.arange(len(ties)), ties)  # (E,)
    gone = (np.arange(len(slot)) - (ties.cumsum() - ties)[slot]) / ties[slot]

    def still_at_risk(values: np.ndarray) -> np.ndarray:
        return sets.at_risk(values)[slot] - gone * sets.ending(values * event)[slot]

    def by_slot(values: np.ndarray) -> np.ndarray:
        return np.column_stack([np.bincount(slot, each, len(ties)) for each in values.T])

    at_risk = still_at_risk(counts * risks)
    totals = np.column_stack([still_at_risk(counts * risks * column) for column in design.T])
    means = _ratio(totals, at_risk[:, None])
    weights = sets.ending(counts * event)[slot] / ties[slot]

    # The first column is each event's hazard, and the others are that times the means.
    jumps = _ratio(weights, at_risk)[:, None] * np.column_stack([np.ones(len(slot)), means])
    spared = event[:, None] * by_slot(gone[:, None] * jumps)[sets.last]
    exposure = risks[:, None] * (sets.while_followed(by_slot(jumps)) - spared)
    expected_events = exposure[:, 0]
    observed = event[:, None] * (design - by_slot(means / ties[slot, None])[sets.last])
    scores = observed - design * expected_events[:, None] + exposure[:, 1:]
    return scores, design.T * (counts * expected_events) @ design - means.T * weights @ means


def solve_risk(risk: Risk, rows: Rows) -> Solution:
    curve = _RiskCurve(risk, rows)
    if not rows.is_augmented:
        value, influence = curve.solved(np.maximum(rows.counts, 0))
        return Solution.one_step_from(value, influence, rows).as_probability(rows.size)
    _, first_influence = curve.solved(rows.expected)
    raking = Raking(rows, first_influence[:, None])
    value, influence = curve.solved(raking.weights)
    return Solution(value, first_influence, raked=raking.split(influence)).as_probability(rows.size)


class _RiskCurve:
    """Aalen and Johansen's estimate. With nothing to compete, that is Kaplan and Meier's."""

    def __init__(self, risk: Risk, rows: Rows) -> None:
        self.risk, self.rows, self.sets = risk, rows, RiskSets(risk.time, rows)
        self.event = self.any_event = self._by_horizon(risk.event)
        for other in risk.competing or ():
            self.any_event = np.maximum(self.any_event, self._by_horizon(other))

    def _by_horizon(self, event: Measure | Term) -> np.ndarray:
        values = self.rows.values(event)
        if not np.isin(values, (0, 1)).all():
            raise BDLError(f"In {self.risk}, {event} must be an event, such as relapse=yes.")
        return values * (self.sets.exits <= self.risk.horizon)

    def solved(self, counts: np.ndarray) -> tuple[float, np.ndarray]:
        """The risk, and each row's influence (n,) on it."""
        sets = self.sets
        self._check_follow_up(counts > 0)
        at_risk, ending = sets.at_risk(counts), sets.ending(counts * self.any_event)
        hazard = _ratio(sets.ending(counts * self.event), at_risk)
        any_hazard = _ratio(ending, at_risk).clip(0, 1)
        free_before = np.append(1, np.cumprod(1 - any_hazard)[:-1])
        so_far = np.cumsum(free_before * hazard)

        def martingale(events: np.ndarray, hazards: np.ndarray, by_slot: np.ndarray) -> np.ndarray:
            return events * by_slot[sets.last] - sets.while_followed(by_slot * hazards)

        # An event adds to the risk now, and any event takes from the risk that was still to come.
        added = martingale(self.event, hazard, _ratio(free_before, at_risk))
        taken = martingale(
            self.any_event, any_hazard, _ratio(so_far[-1] - so_far, at_risk - ending)
        )
        return float(so_far[-1]), added - taken

    def _check_follow_up(self, is_counted: np.ndarray) -> None:
        risk, sets = self.risk, self.sets
        if (last := sets.exits[is_counted].max()) < risk.horizon:
            raise NoSupportError(
                f"{risk} is undefined: no such case is followed past {last:g}. Ask for an earlier "
                "time or, if every case was followed to its event, for the share that had it."
            )
        if not self.event[is_counted].any():
            raise NoSupportError(
                f"{risk} cannot be estimated: no such case has {risk.event} by then."
            )
        # With late entries the risk set may run out, and then nothing joins the curve's two parts.
        is_in_time = is_counted & (sets.entries < risk.horizon)
        order = np.argsort(sets.entries[is_in_time])
        entries, exits = sets.entries[is_in_time][order], sets.exits[is_in_time][order]
        reached = np.maximum.accumulate(exits)
        breaks = reached[np.append(entries[1:], risk.horizon) > reached]
        ending, at_risk = sets.ending(is_counted * self.any_event), sets.at_risk(1.0 * is_counted)
        ends = sets.times[(ending > 0) & (ending == at_risk) & (sets.times < last)]
        if len(gaps := np.append(breaks, ends[ends < risk.horizon])):
            raise NoSupportError(
                f"{risk} cannot be estimated: after {gaps.max():g}, no such case is left at risk "
                "until others enter. Ask for the risk from a later time on, with a condition that "
                "the exit comes after it."
            )


def _ratio(numerators: np.ndarray, denominators: np.ndarray) -> np.ndarray:
    """Zero where nothing is at risk."""
    return numerators / np.where(denominators > 1e-12, denominators, np.inf)
