"""What the estimators that work from the cases share, and the one that trusts the net.

Each solves an estimand's equation over a `Completion` of the cases. They differ only in how they
make that completion.

Shapes: N cases, C joint states of the variables that have gaps, and S draws.
"""

from abc import abstractmethod
from collections.abc import Iterable, Sequence

import numpy as np

from bdl_pymc.data.features import Features
from bdl_pymc.errors import BDLError
from bdl_pymc.posterior.summary import slowest_entries
from bdl_pymc.posterior.trace import Posterior
from bdl_pymc.questions.confounders import confounders, refuse_unless_standardisable
from bdl_pymc.questions.estimator import Caveats, Estimator
from bdl_pymc.questions.question import Estimand, Question, estimands_of
from bdl_pymc.questions.terms import Term
from bdl_pymc.two_phase import caveats
from bdl_pymc.two_phase.cohort import Cohort, Scope
from bdl_pymc.two_phase.completion import Completion, Weighting, complete
from bdl_pymc.two_phase.equations.rows import Rows
from bdl_pymc.two_phase.estimates import SolvedEstimand
from bdl_pymc.two_phase.positivity import Group, untested_groups
from bdl_pymc.two_phase.propensities import fitted_propensities

# Each case's propensity (N,) of having some columns, given that it has some earlier ones.
type Propensities = dict[tuple[tuple[str, ...], tuple[str, ...]], np.ndarray]

_IMPUTED_MASSES = 32_000_000  # cases times states times draws
_WATCHED_MASSES = 1_000_000  # the same, for watching the chains


class CaseEstimator(Estimator):
    """`propensities` starts with any that were fitted before, and takes in those fitted now."""

    def __init__(self, cohort: Cohort, propensities: Propensities) -> None:
        super().__init__(cohort.posterior)
        self.cohort, self.propensities = cohort, propensities
        self._completions: dict[Scope, Completion] = {}
        self._rows: dict[tuple[Scope, tuple[Term, ...]], Rows] = {}
        self._solved: dict[Estimand, SolvedEstimand] = {}
        self._untested: dict[tuple[str, ...], list[tuple[str, Group]]] = {}

    @abstractmethod
    def scope(self, columns: Iterable[str]) -> Scope:
        """What it has to complete, in order to read some columns."""

    @abstractmethod
    def _complete(self, scope: Scope) -> Completion: ...

    def completion(self, scope: Scope) -> Completion:
        if scope not in self._completions:
            self._completions[scope] = self._complete(scope)
        return self._completions[scope]

    def completions(self, questions: Sequence[Question]) -> list[Completion]:
        """The different ones that some questions are answered from."""
        scopes = dict.fromkeys(self.scope(self._columns(each)) for each in estimands_of(questions))
        return [self.completion(scope) for scope in scopes]

    def solved(self, estimand: Estimand) -> SolvedEstimand:
        if estimand not in self._solved:
            columns = self._columns(estimand)
            rows = self._rows_for(estimand, self.scope(columns))
            self._solved[estimand] = SolvedEstimand(estimand, columns, rows)
        return self._solved[estimand]

    def untested_groups(self, variables: tuple[str, ...]) -> list[tuple[str, Group]]:
        if variables not in self._untested:
            self._untested[variables] = untested_groups(self.cohort, variables)
        return self._untested[variables]

    def groups_to_test_first(self, variables: tuple[str, ...]) -> list[Group]:
        """Those for which a plan must not take the outcome model's word."""
        return []

    def caveats(self, questions: Sequence[Question]) -> Caveats:
        doubts = []
        for question in questions:
            solved = [self.solved(estimand) for estimand in question.estimands]
            groups = [self.untested_groups(each.completion.scope.variables) for each in solved]
            doubts += caveats.positivity_doubts(question, solved, groups)
        assumptions = caveats.of_survey(self.cohort.cases)
        for estimand in estimands_of(questions):
            assumptions += caveats.of_estimand(self.solved(estimand), self.draws(estimand))
        return Caveats(doubts + super().caveats(questions).doubts, list(dict.fromkeys(assumptions)))

    def sampled_quantities(self, question: Question) -> np.ndarray:
        """The bootstrap's noise is new in every draw, and would hide chains that disagree.

        So these have none. They are the tables of the variables that are completed, and the mean
        influence that each draw expects of a sample of the cases with gaps.
        """
        posterior, net = self.posterior, self.posterior.net
        quantities, is_completed = [], np.zeros(len(net.variables), dtype=bool)
        for estimand in question.estimands:
            solved = self.solved(estimand)
            model = solved.completion.model
            is_completed[model.columns] = True
            rows = np.flatnonzero(~model.is_complete & solved.influence.any(axis=1))
            if len(rows):
                most = max(_WATCHED_MASSES // (len(model.states) * len(posterior.draws)), 10)
                rows = rows[:: 1 + len(rows) // most]
                probabilities = model.by_draw(posterior.cases.codes, rows, posterior.states)
                quantities.append(np.einsum("nc,ncs->s", solved.influence[rows], probabilities))
        entries = slowest_entries(posterior, net.free & is_completed[net.layout.entry_variable])
        return np.column_stack([*quantities, posterior.draws[:, entries]])

    def case_weights(self, scope: Scope) -> np.ndarray:
        """The survey's weights (N,), times inverse propensities for any covariates with gaps."""
        cohort, weights = self.cohort, self.cohort.survey_weights
        if scope.incomplete:
            names = list(scope.incomplete)
            has_them = cohort.covariates[names].notna().all(axis=1).to_numpy()
            if (scope.incomplete, ()) not in self.propensities:
                others = cohort.with_survey_weights(cohort.covariates.drop(columns=names))
                fitted = fitted_propensities(Features(others).of(others), has_them)
                self.propensities[scope.incomplete, ()] = fitted
            propensities = self.propensities[scope.incomplete, ()]
            inverses = np.divide(1, propensities, out=np.zeros(cohort.size), where=has_them)
            weights = weights * inverses
        return weights / (weights.mean() or 1)

    def _estimand_draws(self, estimand: Estimand) -> np.ndarray:
        return self.solved(estimand).draws()

    def _columns(self, estimand: Estimand) -> list[str]:
        """A confounder that is a covariate has its gaps marked, so only variables are added."""
        net = self.posterior.net
        if not self.cohort.size:
            raise BDLError(f"{estimand} is a question of the cases, and this study has none.")
        refuse_unless_standardisable(net, estimand)
        adjusted = [name for name in confounders(net, estimand) if name in net.states]
        return [*estimand.columns, *adjusted]

    def _rows_for(self, estimand: Estimand, scope: Scope) -> Rows:
        if (scope, estimand.subgroup) not in self._rows:
            self._rows[scope, estimand.subgroup] = Rows(self.completion(scope), estimand.subgroup)
        rows = self._rows[scope, estimand.subgroup]
        for terms in (estimand.given, estimand.subgroup + estimand.interventions):
            if not rows.expected[rows.holds(terms)].any():
                conditions = ", ".join(map(str, terms))
                raise BDLError(f"{estimand} is undefined: no case has {conditions}.")
        return rows


class Imputation(CaseEstimator):
    """The net is taken at its word: each draw fills the gaps from its own tables.

    This serves where the tables alone have no answer, as for a mean, or in a net with covariates.
    """

    name = "imputation"
    description = "The net fills the gaps, so the answer rests on it wherever a cell is empty."

    def __init__(self, posterior: Posterior, propensities: Propensities) -> None:
        super().__init__(Cohort(posterior, _IMPUTED_MASSES), propensities)

    def scope(self, columns: Iterable[str]) -> Scope:
        return self.cohort.scope(columns, with_earlier_phases=False)

    def _complete(self, scope: Scope) -> Completion:
        unweighted = Weighting.none(self.cohort.size)
        return complete(self.cohort, scope, self.case_weights(scope), unweighted)
