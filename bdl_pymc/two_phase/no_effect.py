"""The usual estimating equations, if the unmeasured variables were independent of everything.

This working model needs no result, and gives every kind of question an influence function. For the
coefficient of an unmeasured exposure x, that is proportional to

    (x - mean x) * (the case's residual in the regression without x)

where the residual is the response's, or for Cox's model the martingale's. The spread of x is the
same for every case, so it cancels from Neyman's allocation. Any stand-ins for its values will do.

Shapes: N cases, and C joint states of the variables that have gaps.
"""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from bdl_pymc.network.beliefnet import BeliefNet
from bdl_pymc.posterior.draws import Posterior
from bdl_pymc.questions.applicability import conditions_of_all
from bdl_pymc.questions.probability import Probability
from bdl_pymc.questions.question import Estimand, Question, estimands_of
from bdl_pymc.questions.regressions import Coefficient, Risk
from bdl_pymc.questions.terms import Term
from bdl_pymc.two_phase.cohort import Cohort, OutcomeModel, Scope
from bdl_pymc.two_phase.completion import Completion, Weighting
from bdl_pymc.two_phase.estimator import CaseEstimator

_MOST_MASSES = 200_000  # cases times states times draws; only their mean over the draws is used
_POINTS = 5  # between two thresholds, which is enough for the knots of a spline


class NoEffect(CaseEstimator):
    """It gives influence functions, and never an answer.

    Each state of an `unmeasured` variable is equally likely in every case, even in the few that
    have a result. For a number, the states are its `stand_ins`, and its bins play no part. With a
    mask `among` (N,), only those cases count, and they count alike.
    """

    name = "no effect"
    needs_positivity = True

    def __init__(
        self,
        posterior: Posterior,
        unmeasured: Sequence[str],
        stand_ins: Mapping[str, np.ndarray],
        among: np.ndarray | None = None,
    ) -> None:
        super().__init__(Cohort(posterior, _MOST_MASSES), {})
        self.stand_ins, self._among = stand_ins, among
        self.state_counts = {
            name: len(stand_ins.get(name, posterior.net.states[name])) for name in unmeasured
        }

    def scope(self, columns: Iterable[str]) -> Scope:
        return self.cohort.scope(columns, with_earlier_phases=False)._replace(ranged=(), read=())

    def _complete(self, scope: Scope) -> Completion:
        model = _Independent(self.cohort, scope.variables, self.state_counts)
        return _WithStandIns(
            scope,
            model,
            self.cohort.survey_weights if self._among is None else self._among.astype(float),
            Weighting.none(self.cohort.size),
            masses=model.probabilities[..., None],
            as_seen=model.probabilities * model.is_complete[:, None],
            stand_ins=self.stand_ins,
        )


class _Independent(OutcomeModel):
    """The net's model for the measured variables, times even odds for each of the others."""

    def __init__(
        self, cohort: Cohort, variables: tuple[str, ...], state_counts: Mapping[str, int]
    ) -> None:
        super().__init__(cohort, variables, False)
        measured = tuple(name for name in variables if name not in state_counts)
        self._measured = cohort.outcome_model(measured, False)
        cards = [state_counts.get(name, len(cohort.net.states[name])) for name in variables]
        self.states = np.array(list(itertools.product(*map(range, cards))), dtype=int)
        of_measured = self.states[:, [variables.index(name) for name in measured]]
        # For each joint state (C,), the place of its measured part among that model's states.
        self._places = (of_measured[:, None] == self._measured.states).all(axis=2).argmax(axis=1)
        self.is_possible = self._measured.is_possible[:, self._places]

    def by_draw(
        self,
        codes: np.ndarray,
        rows: np.ndarray | slice = slice(None),
        tables: np.ndarray | None = None,
    ) -> np.ndarray:
        """(rows, C, 1): the mean over the draws, which is all that a design needs."""
        of_measured = self._measured.by_draw(codes, rows, tables)
        mean = of_measured.mean(axis=2, keepdims=True, dtype=float)
        return mean[:, self._places] * len(self._measured.states) / len(self.states)


@dataclass(frozen=True, eq=False)
class _WithStandIns(Completion):
    stand_ins: Mapping[str, np.ndarray] = field(default_factory=dict)

    def numbers(self, column: str) -> np.ndarray:
        if column not in self.stand_ins:
            return super().numbers(column)
        by_state = self.stand_ins[column][self.model.states_of(column)]
        return np.broadcast_to(by_state, self.as_seen.shape)


def stand_ins_for(
    net: BeliefNet, unmeasured: Sequence[str], questions: Sequence[Question]
) -> dict[str, np.ndarray]:
    """For each number, values on both sides of all that the questions compare it with.

    They are positive unless a threshold is not, so that they have logarithms.
    """
    stand_ins = {}
    for name in filter(net.is_number, unmeasured):
        by_estimand = [_thresholds(net, estimand, name) for estimand in estimands_of(questions)]
        thresholds = sorted(set().union(*by_estimand))
        edges = [1.0, 2.0]
        if thresholds:
            lowest, highest = thresholds[0], thresholds[-1]
            edges = [lowest - (abs(lowest) or 1) / 2, *thresholds, highest + (abs(highest) or 1)]
        stand_ins[name] = np.unique(np.linspace(edges[:-1], edges[1:], _POINTS))
    return stand_ins


def _thresholds(net: BeliefNet, estimand: Estimand, name: str) -> set[float]:
    parts: list[object] = [*estimand.given, *estimand.interventions]
    parts += conditions_of_all(net, estimand.columns)
    match estimand:
        case Probability():
            parts += estimand.event
        case Coefficient():
            parts.append(estimand.regression.outcome)
        case Risk() if name in estimand.time.variables:
            return {estimand.horizon}
        case Risk():
            parts += [estimand.event, *(estimand.competing or ())]
    terms = [part for part in parts if isinstance(part, Term) and part.variable == name]
    return {number for term in terms for number in term.numbers}
