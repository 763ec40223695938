"""The variance of a log odds or hazard ratio, in a cohort whose exposure is not measured yet.

The cohort gives each case's outcome y and other terms z. The user states the ratio exp(b), and the
distribution p(x) of the exposure, which is taken to be independent of z. Then by Bayes' rule

    P(x | y, z) is proportional to p(x) L(y | x, z)

The likelihood L also holds the other coefficients and any baseline hazard. EM fits those to the
cohort, with b held fixed. The coefficient's influence function IF then gives

    variance = sum_i E[IF_i^2] + sum_i Var(IF_i | y, z) (1 / pi_i - 1)

With b = 0, no other terms and everyone tested, a Cox model's is 1 / (events * Var(x)), which is
Schoenfeld's formula. As in `grant.py`, the variance for a power is taken halfway to no effect. The
inclusion probabilities pi are those of a first round, which knows nothing of b.

Shapes: N cases, K values of the exposure, n rows for the M cases that take part, P coefficients.

References
----------
Schoenfeld (1983), "Sample-size formula for the proportional-hazards regression model",
Biometrics 39.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.polynomial.hermite_e import hermegauss
from scipy.special import log_expit, softmax

from bdl_pymc.buying import neyman
from bdl_pymc.constants import FIRST_ROUND_AT_RANDOM, MODEL_DOUBT
from bdl_pymc.errors import BDLError
from bdl_pymc.posterior.draws import Posterior
from bdl_pymc.questions.regressions import Coefficient, Predictor
from bdl_pymc.two_phase.equations.regressions import design_matrix, generalised_linear, offset_of
from bdl_pymc.two_phase.equations.survival import RiskSets, cox_scores
from bdl_pymc.two_phase.influence import variance_over_states
from bdl_pymc.two_phase.no_effect import NoEffect

_NODES = 9  # of Gauss and Hermite's quadrature, for an exposure that is a number
_EM_STEPS, _SETTLED = 500, 1e-6


@dataclass(frozen=True)
class Exposure:
    """How the exposure's term is distributed. Its mean does not matter."""

    values: np.ndarray  # (K,) ascending
    probabilities: np.ndarray  # (K,)

    @classmethod
    def binary(cls, share: float) -> "Exposure":
        return cls(np.array([0.0, 1.0]), np.array([1 - share, share]))

    @classmethod
    def normal(cls, spread: float) -> "Exposure":
        nodes, weights = hermegauss(_NODES)
        return cls(spread * nodes, weights / weights.sum())


class _Variances(NamedTuple):
    complete: float  # if everyone were tested
    within: np.ndarray  # (M,) of each case's influence, given its outcome and its other terms
    probabilities: np.ndarray  # (M, K) of the exposure's values, given the same


class RegressionPower:
    """For the cases that are `usable` (N,) and meet the regression's conditions."""

    def __init__(
        self,
        posterior: Posterior,
        coefficient: Coefficient,
        predictor: Predictor,
        exposure: Exposure,
        log_ratio: float,
        usable: np.ndarray,
    ) -> None:
        self._formula, self._exposure = coefficient.regression, exposure
        name, count = predictor.measure.variables[0], len(exposure.values)
        # They only set out the rows. The design then takes the exposure's own values.
        stand_ins = {name: 1.0 + np.arange(count)} if posterior.net.is_number(name) else {}
        estimator = NoEffect(posterior, [name], stand_ins, usable)
        rows = estimator.solved(coefficient).rows
        # A case that takes part has every other column, and so one row for each value.
        self._outcome = rows.values(self._formula.outcome)
        time, strata = self._formula.time, self._formula.strata
        self._risk_sets = RiskSets(time, rows, strata) if time else None
        self._offset = offset_of(self._formula, rows)
        self._offset -= self._offset.mean()
        self.has_event = self._outcome[::count] > 0  # (M,)

        self._place = [label for _, label in self._formula.labels()].index(coefficient.term)
        self._design = design_matrix(self._formula, rows)
        self._design[:, self._place] = np.tile(exposure.values, len(self.has_event))
        # The other terms are standardised, which changes nothing but the rounding.
        for place in range(int(self._formula.has_intercept), self._design.shape[1]):
            column = self._design[:, place]
            column -= column.mean()
            if place != self._place:
                column /= column.std()

        under_no_effect = self._variances_at(0.0).within
        self._deviations = np.sqrt(under_no_effect + MODEL_DOUBT * under_no_effect.mean())
        self._halfway = self._variances_at(log_ratio / 2)
        self._as_stated = self._variances_at(log_ratio)

    @property
    def size(self) -> int:
        return len(self.has_event)

    def at_random(self, tests: int) -> np.ndarray:
        """The inclusion probabilities (M,) of a simple random sample."""
        return np.full(self.size, tests / self.size)

    def planned(self, tests: int, explore: float) -> np.ndarray:
        """Neyman's inclusion probabilities (M,), with a share of the tests spread evenly."""
        descending = np.sort(self._deviations)[::-1]
        # If the first k cases are certain, the rest share the other tests in proportion to s.
        multipliers = (tests - np.arange(self.size)) / descending[::-1].cumsum()[::-1]
        inclusion = neyman.allocation(multipliers.max() * self._deviations)
        evenly = max(explore, FIRST_ROUND_AT_RANDOM)
        return inclusion + evenly * (self.at_random(tests) - inclusion)

    def variance(self, inclusion: np.ndarray) -> float:
        complete, within, _ = self._halfway
        return float(neyman.variance(np.array(complete), within, inclusion))

    def rarest(self, inclusion: np.ndarray) -> float:
        """The fewest tested cases to expect in any cell of the outcome by a binary exposure."""
        probabilities = self._as_stated.probabilities
        if len(self._exposure.values) > 2:
            probabilities = np.ones((self.size, 1))
        sides = [self.has_event]
        if self._risk_sets is None:  # a Cox model needs nobody to stay free of the event
            sides.append(~self.has_event)
        return min(float((inclusion[side] @ probabilities[side]).min()) for side in sides)

    def _variances_at(self, log_ratio: float) -> _Variances:
        """EM, with one Newton step for the other coefficients in each M-step."""
        prior = self._exposure.probabilities
        probabilities = np.tile(prior, (self.size, 1))
        coefficients = np.zeros(self._design.shape[1])
        coefficients[self._place] = log_ratio
        others = np.arange(len(coefficients)) != self._place
        for _ in range(_EM_STEPS):
            counts = probabilities.ravel()
            scores, information = self._equations(coefficients, counts)
            step = np.linalg.solve(information[others][:, others], counts @ scores[:, others])
            coefficients[others] += step / max(np.linalg.norm(step), 1)
            likelihoods = self._log_likelihoods(coefficients, counts).reshape(self.size, -1)
            before, probabilities = probabilities, softmax(np.log(prior) + likelihoods, axis=1)
            if max(np.linalg.norm(step), np.abs(probabilities - before).max()) < _SETTLED:
                break
        else:
            raise BDLError(
                "The stated ratio is too extreme to design for, at this share or spread. Check "
                "that the ratio and the spread are in the same unit."
            )
        influence = (scores @ np.linalg.inv(information)[self._place]).reshape(self.size, -1)
        complete = float(np.sum(probabilities * influence**2))
        return _Variances(complete, variance_over_states(influence, probabilities), probabilities)

    def _equations(
        self, coefficients: np.ndarray, counts: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The scores (n, P) and the information (P, P)."""
        predictor = self._design @ coefficients + self._offset
        if self._risk_sets is not None:
            return cox_scores(self._design, self._outcome, self._risk_sets, counts, predictor)
        scores, information = generalised_linear("logistic", self._design, self._outcome, predictor)
        return scores, information(counts)

    def _log_likelihoods(self, coefficients: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """(n,), up to a constant for each case. The baseline hazard is Breslow's."""
        predictor, sets = self._design @ coefficients + self._offset, self._risk_sets
        if sets is None:
            return log_expit(np.where(self._outcome > 0, predictor, -predictor))
        risks = np.exp(predictor)
        at_risk = np.maximum(sets.at_risk(counts * risks), 1e-12)
        hazards = sets.ending(counts * self._outcome) / at_risk
        return self._outcome * predictor - risks * sets.while_followed(hazards)
