"""Times to events: the scores of Cox's partial likelihood, and the Kaplan-Meier risk.

A risk set needs counts that are not negative, so under AIPW it gets those of `raking.py`.

Shapes: n rows, T different times, and P coefficients.

References
----------
Lin and Wei (1989), "The robust inference for the Cox proportional hazards model", JASA 84.
"""

import numpy as np

from bdl_pymc.errors import BDLError, NoSupportError
from bdl_pymc.questions.regressions import Risk
from bdl_pymc.questions.terms import Measure
from bdl_pymc.two_phase.equations.raking import Raking
from bdl_pymc.two_phase.equations.rows import Rows, Solution

LARGEST_LOGARITHM = 100.0
_TINY = 1e-300


class RiskSets:
    """Sums (T,) of some values (n,), by time."""

    def __init__(self, time: Measure, rows: Rows) -> None:
        values = rows.values(time)
        if values.min() < 0:
            raise BDLError(f"The time {time} cannot be negative, but holds {values.min():g}.")
        self.times, self.time_of_row = np.unique(values, return_inverse=True)

    def ending(self, values: np.ndarray) -> np.ndarray:
        """Over the rows whose follow-up ends at each time."""
        return np.bincount(self.time_of_row, values, len(self.times))

    def at_risk(self, values: np.ndarray) -> np.ndarray:
        """Over the rows that are still followed at each time."""
        return self.ending(values)[::-1].cumsum()[::-1]

    def while_followed(self, by_time: np.ndarray) -> np.ndarray:
        """For each row, the sum of some values (T, ...) over the times at which it is at risk."""
        return by_time.cumsum(axis=0)[self.time_of_row]


def cox_scores(
    design: np.ndarray,
    event: np.ndarray,
    sets: RiskSets,
    counts: np.ndarray,
    coefficients: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The rows' score residuals (n, P) and the information (P, P), with Breslow's ties."""
    design = design - counts @ design / counts.sum()
    risks = np.exp(np.minimum(design @ coefficients, LARGEST_LOGARITHM))
    at_risk = np.maximum(sets.at_risk(counts * risks), _TINY)
    totals = np.column_stack([sets.at_risk(counts * risks * column) for column in design.T])
    means = totals / at_risk[:, None]
    events = sets.ending(counts * event)
    hazards = events / at_risk

    cumulative_hazard = sets.while_followed(hazards)
    observed = event[:, None] * (design - means[sets.time_of_row])
    exposure = design * cumulative_hazard[:, None] - sets.while_followed(means * hazards[:, None])
    scores = observed - risks[:, None] * exposure
    second_moments = design.T * (counts * risks * cumulative_hazard) @ design
    return scores, second_moments - means.T * events @ means


def solve_risk(risk: Risk, rows: Rows) -> Solution:
    """One less the Kaplan-Meier estimate of staying free of the event."""
    sets, event = RiskSets(risk.time, rows), rows.values(risk.event)
    if not np.isin(event, (0, 1)).all():
        raise BDLError(f"In {risk}, {risk.event} must be an event, such as relapse=yes.")
    event = event * (sets.times[sets.time_of_row] <= risk.horizon)
    if not rows.is_augmented:
        value, influence = _kaplan_meier(risk, sets, event, np.maximum(rows.counts, 0))
        return Solution.one_step_from(value, influence, rows).as_probability(rows.size)
    _, first_influence = _kaplan_meier(risk, sets, event, rows.expected)
    raking = Raking(rows, first_influence[:, None])
    value, influence = _kaplan_meier(risk, sets, event, raking.weights)
    return Solution(value, first_influence, raked=raking.split(influence)).as_probability(rows.size)


def _kaplan_meier(
    risk: Risk, sets: RiskSets, event: np.ndarray, counts: np.ndarray
) -> tuple[float, np.ndarray]:
    """The risk, and each row's influence (n,) on it."""
    events, at_risk = sets.ending(counts * event), sets.at_risk(counts)
    last = sets.times[at_risk > 0].max()
    if last < risk.horizon:
        raise NoSupportError(f"{risk} is undefined: no such case is followed past {last:g}.")
    if not events.any():
        raise NoSupportError(f"{risk} cannot be estimated: no such case has {risk.event} by then.")
    survivors = np.maximum(at_risk - events, 1e-12)
    hazards = events / np.maximum(at_risk, _TINY)
    survival = np.prod(1 - hazards)
    residuals = event / survivors[sets.time_of_row] - sets.while_followed(hazards / survivors)
    return float(1 - survival), survival * residuals
