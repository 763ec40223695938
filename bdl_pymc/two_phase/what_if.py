"""A question of the cases, asked again with their gaps treated in another way.

The tested cases alone give the answer that dropping incomplete rows would. Weighted by their
propensities, they give one that owes nothing to the outcome model or to an imputation.

A tilt multiplies by r the odds of one state in a variable's empty cells. If the net gives that
state the probability m, then it has t(m) = r m / (1 - m + r m) in a gap. Whatever else a case adds
to the state's mass, by the draw or by the weighting, is an error in m, and so is scaled by t'(m).

Shapes are those of `completion.py`.

References
----------
Scharfstein, Rotnitzky and Robins (1999), "Adjusting for nonignorable drop-out using semiparametric
nonresponse models", JASA 94.
"""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from bdl_pymc.data.features import Features
from bdl_pymc.propagation.layout import MISSING
from bdl_pymc.two_phase.cohort import OutcomeModel, Scope
from bdl_pymc.two_phase.completion import Completion, Weighting, complete
from bdl_pymc.two_phase.estimator import CaseEstimator
from bdl_pymc.two_phase.propensities import fitted_propensities

_DRAWS = 100  # that m is averaged over
_TINY = 1e-12


class _Variant(CaseEstimator):
    """It starts from another estimator's completions, and leaves those as they are."""

    def __init__(self, usual: CaseEstimator) -> None:
        super().__init__(usual.cohort, usual.propensities)
        self.usual = usual

    def scope(self, columns: Iterable[str]) -> Scope:
        return self.usual.scope(columns)


class CompleteCases(_Variant):
    """The tested cases alone, with no weights but the survey's."""

    name = "complete cases"
    imputes_covariates = False

    def _complete(self, scope: Scope) -> Completion:
        weights = self.usual.completion(scope).is_tested * self.cohort.survey_weights
        unweighted = Weighting.none(self.cohort.size)
        return complete(self.cohort, scope, weights / (weights.mean() or 1), unweighted)


class Weighted(_Variant):
    """Inverse probability weighting, for the costly variables and for any covariates with gaps."""

    name = "weighting"
    imputes_covariates = False
    description = (
        "The answer comes from the tested cases, weighted by their chance of being tested. The "
        "usual one, by AIPW, was much wider here, so the net's predictions were only adding noise."
    )

    def _complete(self, scope: Scope) -> Completion:
        weights = self.cohort.survey_weights
        if scope.incomplete:
            weights = weights * self._inverse_propensities(scope)
        weighting = self.usual.completion(scope).weighting
        return complete(self.cohort, scope, weights / (weights.mean() or 1), weighting)

    def _inverse_propensities(self, scope: Scope) -> np.ndarray:
        """(N,), of having the covariates; 0 in a case that lacks any."""
        cohort, key = self.cohort, (scope.incomplete, ())
        has_them = ~np.any([cohort.gaps_in(name) for name in scope.incomplete], axis=0)
        if key not in self.propensities:
            # A column that is seen less often may have been measured later, and by their values.
            table = cohort.posterior.frame().join(cohort.covariates)
            most = table[list(scope.incomplete)].count().max()
            earlier = table.loc[:, table.count() > most].drop(
                columns=list(scope.variables), errors="ignore"
            )
            known = cohort.with_survey_weights(earlier)
            features, clusters = Features(known).of(known), cohort.cases.clusters
            self.propensities[key] = fitted_propensities(features, has_them, clusters)
        return np.divide(1, self.propensities[key], out=np.zeros(cohort.size), where=has_them)


class Tilt:
    """Changes the odds of one state of a variable, in its empty cells."""

    def __init__(self, usual: CaseEstimator, variable: str, state: int) -> None:
        self.usual, self.variable, self.state = usual, variable, state
        self.cells = usual.cohort.cases.codes[:, usual.cohort.net.index(variable)]
        self._if_untested: dict[OutcomeModel, np.ndarray] = {}

    def by(self, odds_ratio: float) -> CaseEstimator:
        return self.usual if odds_ratio == 1 else _Tilted(self, odds_ratio)

    def if_untested(self, model: OutcomeModel) -> np.ndarray:
        """Each case's probabilities (N, C), if it lacked the variable."""
        if model not in self._if_untested:
            cohort = model.cohort
            codes = cohort.cases.codes.copy()
            codes[:, cohort.net.index(self.variable)] = MISSING
            by_draw = model.by_draw(codes, tables=cohort.posterior.spaced_states(_DRAWS))
            self._if_untested[model] = by_draw.mean(axis=2, dtype=float) + _TINY
        return self._if_untested[model]


class _Tilted(_Variant):
    name = "tilted"

    def __init__(self, tilt: Tilt, odds_ratio: float) -> None:
        super().__init__(tilt.usual)
        self.tilt, self.odds_ratio = tilt, odds_ratio

    def _complete(self, scope: Scope) -> Completion:
        completion = self.usual.completion(scope)
        tilt, ratio, model = self.tilt, self.odds_ratio, completion.model
        if tilt.variable not in model.variables:
            return completion
        is_favoured = model.states_of(tilt.variable) == tilt.state
        favoured = tilt.if_untested(model) * is_favoured
        others = tilt.if_untested(model) * ~is_favoured
        m, rest = favoured.sum(axis=1, keepdims=True), others.sum(axis=1, keepdims=True)

        is_gap = tilt.cells == MISSING
        expected = np.where(is_gap, m[:, 0], tilt.cells == tilt.state)
        errors = completion.masses[:, is_favoured].sum(axis=1) - expected[:, None]  # (N, T)
        total = rest + ratio * m
        tilted, slope = ratio * m / total, ratio / total**2  # t(m) and t'(m)
        moved = is_gap[:, None] * (tilted - m) + (slope - 1) * errors
        direction = (favoured / m - others / rest).astype(np.float32)
        changes = direction[..., None] * moved.astype(np.float32)[:, None]
        return replace(completion, masses=completion.masses + changes)
