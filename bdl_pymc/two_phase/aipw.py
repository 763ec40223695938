"""Augmented inverse probability weighting (AIPW), with the net as the outcome model.

With r = 1 where a case was tested, pi its propensity, and m the net's probabilities given its other
cells, the case's masses over the states are

    (r / pi) [the state observed] + (1 - r / pi) m

Any mean over these masses is doubly robust: it is right if either the outcome model or the
propensities are. Several variables are taken in their order of purchase. Each then has a propensity
given the cells before it, and r / pi multiplies up along the way. Where the study has recorded its
rounds, pi is the inclusion probability of `inclusion.py`, and otherwise it is fitted.

A case's own result must not help to predict it, so m is moved to its leave-one-out value.

Shapes: N cases, C joint states, and T of the draws.

References
----------
Robins, Rotnitzky and Zhao (1994), "Estimation of regression coefficients when some regressors are
not always observed", JASA 89.
Yiu, Fong, Holmes and Rousseau (2023), "Semiparametric posterior corrections", arXiv 2306.06059.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from bdl_pymc.constants import FOLDS, MODEL_DOUBT, RECALIBRATION_PRIOR
from bdl_pymc.data.features import Features
from bdl_pymc.data.scales import Ordered
from bdl_pymc.errors import listing
from bdl_pymc.posterior.draws import Posterior
from bdl_pymc.questions.estimator import Caveats
from bdl_pymc.questions.priors import strong_priors
from bdl_pymc.questions.question import Question
from bdl_pymc.two_phase.cohort import Cohort, OutcomeModel, Scope
from bdl_pymc.two_phase.completion import Completion, Weighting, complete
from bdl_pymc.two_phase.estimator import CaseEstimator, Propensities
from bdl_pymc.two_phase.importance import Importance
from bdl_pymc.two_phase.inclusion import History
from bdl_pymc.two_phase.propensities import fitted_propensities

_MOST_MASSES = 2_000_000  # cases times states times draws; the answer hardly depends on the draw
_SMALLEST = 1e-6


class AIPW(CaseEstimator):
    name = "AIPW"
    needs_positivity = True
    description = (
        "The answer comes from the cases. The net only helps to predict the empty cells, and the "
        "tested cases put its errors right."
    )

    def __init__(self, posterior: Posterior, propensities: Propensities) -> None:
        super().__init__(Cohort(posterior, _MOST_MASSES), propensities)
        self._importance = Importance(self.cohort, propensities)

    def scope(self, columns: Iterable[str]) -> Scope:
        return self.cohort.scope(columns, with_earlier_phases=True)

    def caveats(self, questions: Sequence[Question]) -> Caveats:
        found = super().caveats(questions)
        net, cases = self.cohort.net, self.cohort.cases
        overruled = {name: None for each in questions for name in strong_priors(net, cases, each)}
        if overruled:
            found.assumptions.append(
                f"The answer follows the cases, and not the prior of {listing(overruled, 3)}."
            )
        return found

    def _complete(self, scope: Scope) -> Completion:
        cohort, weights = self.cohort, self.cohort.survey_weights
        model = cohort.outcome_model(scope.variables, bool(scope.ranged))
        weighting = Weighting.none(cohort.size)
        for variable in scope.variables:
            is_candidate = (weighting.inverse_propensities > 0) & cohort.may_apply[variable]
            # With fewer results, as for a hidden variable, the outcome model is all there is.
            if cohort.is_seen[variable][is_candidate].sum() >= FOLDS:
                rounds = cohort.rounds_after(variable, weighting.variables)
                history = History(rounds, cohort.is_seen[variable], is_candidate)
                key = (variable,), weighting.variables
                if key not in self.propensities:
                    self.propensities[key] = self._propensities(variable, history, weighting)
                phase = _Phase(variable, self.propensities[key], history.follows_covariates_alone)
                weighting = _with_phase(weighting, model, phase, weights)
        return complete(cohort, scope, weights, weighting)

    def _propensities(self, variable: str, history: History, earlier: Weighting) -> np.ndarray:
        """(N,), for the cases that have the earlier phases."""
        cohort = self.cohort
        if history.has_result[history.among].all():
            return np.ones(cohort.size)
        known = cohort.known_before(variable, earlier.variables)
        features, scores = Features(known).of(known), self._scores(variable)
        was_planned = any(map(cohort.planned_in, earlier.variables))
        # A plan may have chosen the earlier cells by this one's result, which weighting undoes.
        weights = earlier.inverse_propensities if was_planned else None

        def fit(event: np.ndarray, among: np.ndarray, scores: np.ndarray = scores) -> np.ndarray:
            clusters = cohort.cases.clusters
            return fitted_propensities(features, event, clusters, scores, among, weights)

        # The record holds a cell's probability given what its case had by then. Where an earlier
        # variable was drawn with it or after it, the probability given that must be fitted.
        is_entangled = np.zeros(cohort.size, dtype=bool)
        if rounds := cohort.planned_in(variable):
            for name in earlier.variables:
                is_entangled |= history.among & cohort.was_drawn(name, since=min(rounds))
        if not is_entangled.any():
            return np.maximum(history.inclusion(fit), _SMALLEST)
        planned = np.log(np.maximum(history.planned_inclusion, _SMALLEST))
        propensities = fit(history.has_result, is_entangled, np.column_stack([planned, scores]))
        if (on_record := history.among & ~is_entangled).any():
            recorded = History(history.rounds, history.has_result, on_record).inclusion(fit)
            propensities = np.where(is_entangled, propensities, recorded)
        return np.maximum(propensities, _SMALLEST)

    def _scores(self, variable: str) -> np.ndarray:
        """(N, a few). Clinics test where a finding is likely, and plans where it matters."""
        model = self.cohort.outcome_model((variable,), self.cohort.has_ranges(variable))
        log_odds, variance = _expected_result(model, variable, model.probabilities_before(variable))
        importance = self._importance.of(variable) + MODEL_DOUBT
        return np.column_stack([log_odds, np.log(variance), np.log(importance)])


class _Phase(NamedTuple):
    variable: str
    propensities: np.ndarray  # (N,)
    may_be_a_score: bool  # not if they tell who was tested, as when only the tested have them


def _with_phase(
    before: Weighting, model: OutcomeModel, phase: _Phase, weights: np.ndarray
) -> Weighting:
    """Carry the weighting for the earlier variables on to one more.

    With w the product of r / pi so far, this phase adds the mass (w - w r / pi) m.
    """
    cohort, variable = model.cohort, phase.variable
    inverses = before.inverse_propensities * cohort.is_seen[variable] / phase.propensities
    masses = _outcome_model(model, phase, weights * inverses)
    masses *= (before.inverse_propensities - inverses)[:, None, None]  # in place, as it is large
    if before.augmentation is not None:
        masses += before.augmentation
    propensities = before.propensities * phase.propensities
    return Weighting((*before.variables, variable), propensities, inverses, masses)


def _outcome_model(model: OutcomeModel, phase: _Phase, weights: np.ndarray) -> np.ndarray:
    """m (N, C, T), given the cells before a phase. The tested cases have these `weights` (N,)."""
    expected = model.by_draw(model.cohort.codes_before(phase.variable, model.variables))
    log_odds, _ = _expected_result(model, phase.variable, expected.mean(axis=2, dtype=float))
    _leave_one_out(expected, model.is_possible)
    if phase.variable == model.variables[-1]:
        scores = log_odds[:, None]
        if phase.may_be_a_score:
            scores = np.column_stack([np.log(phase.propensities), log_odds])
        expected += _recalibration(model, expected, weights, scores)[..., None]
    return expected


def _expected_result(
    model: OutcomeModel, variable: str, probabilities: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """What a test should show: the log odds (N,) of any state but the first, and its variance.

    For ordered states, those are of the mean and the variance of their rank, from 0 to 1.
    """
    states = model.cohort.net.states[variable]
    is_state = model.states_of(variable)[:, None] == np.arange(len(states))
    margins = np.clip(probabilities @ is_state, _SMALLEST, 1)
    if isinstance(states, Ordered):
        ranks = np.linspace(0, 1, len(states))
        mean = margins @ ranks
        variance = margins @ ranks**2 - mean**2
    else:
        mean = 1 - margins[:, 0]
        variance = 1 - (margins**2).sum(axis=1)
    log_odds = np.log(np.maximum(mean, _SMALLEST) / np.maximum(1 - mean, _SMALLEST))
    return log_odds, np.maximum(variance, _SMALLEST)


def _leave_one_out(expected: np.ndarray, is_possible: np.ndarray) -> None:
    """Shift each case's probabilities (N, C, T) to forget its cells, by importance sampling."""
    rows = np.flatnonzero(~is_possible.all(axis=1))
    by_draw = expected[rows]
    likelihoods = np.einsum("nc,nct->nt", is_possible[rows], by_draw)
    weights = 1 / np.maximum(likelihoods, _SMALLEST)
    without = np.einsum("nt,nct->nc", weights / weights.sum(axis=1, keepdims=True), by_draw)
    expected[rows] = by_draw + (without - by_draw.mean(axis=2))[..., None]


def _recalibration(
    model: OutcomeModel, expected: np.ndarray, weights: np.ndarray, scores: np.ndarray
) -> np.ndarray:
    """What to add (N, C) to the outcome model, by a regression of its errors on a few scores.

    As in raking, this spares the answer most of the noise in the fitted propensities.
    """
    weights = weights * model.is_complete
    if not weights.any():
        return np.zeros(model.is_possible.shape)
    weights = weights * weights.sum() / (weights @ weights)  # they add up to Kish's number
    design = np.column_stack([np.ones(len(scores)), scores - scores.mean(axis=0)])
    gram = design.T * weights @ design + RECALIBRATION_PRIOR * np.eye(design.shape[1])
    errors = model.is_possible - expected.mean(axis=2, dtype=float)
    return design @ np.linalg.solve(gram, design.T * weights @ errors)
