"""What the estimators that work from the cases share, and the one that trusts the net.

Each solves an estimand's equation over a `Completion` of the cases. They differ only in how they
make that completion. If covariates have gaps, the equation is solved in each of some imputed
tables, and the draws take those in turn.

Shapes: N cases, C joint states of the variables that have gaps, and S draws.
"""

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import ClassVar

import numpy as np

from bdl_pymc.errors import BDLError, NoSupportError
from bdl_pymc.posterior.draws import Posterior
from bdl_pymc.posterior.summary import slowest_entries
from bdl_pymc.questions.applicability import conditions_of_all
from bdl_pymc.questions.confounders import confounders, refuse_unless_standardisable
from bdl_pymc.questions.estimator import Caveats, Estimator
from bdl_pymc.questions.question import Estimand, Question, estimands_of
from bdl_pymc.questions.regressions import Coefficient, Risk
from bdl_pymc.questions.terms import Term
from bdl_pymc.two_phase import caveats
from bdl_pymc.two_phase.cohort import Cohort, Scope
from bdl_pymc.two_phase.completion import Completion, Weighting, complete
from bdl_pymc.two_phase.equations.rows import Rows
from bdl_pymc.two_phase.estimates import SolvedEstimand
from bdl_pymc.two_phase.imputation.tables import (
    imputation_count,
    imputed_covariates,
    typical_covariates,
)
from bdl_pymc.two_phase.methods import methods_of
from bdl_pymc.two_phase.positivity import Group, unseen_groups, untested_groups

# Each case's propensity (N,) of having some columns, given that it has some earlier ones.
type Propensities = dict[tuple[tuple[str, ...], tuple[str, ...]], np.ndarray]

_IMPUTED_MASSES = 32_000_000  # cases times states times draws
_WATCHED_MASSES = 1_000_000  # the same, for watching the chains


class CaseEstimator(Estimator):
    """`propensities` starts with any that were fitted before, and takes in those fitted now."""

    imputes_covariates: ClassVar[bool] = True  # if not, it must give their gaps no weight
    needs_positivity: ClassVar[bool] = False  # if so, its plans test the untested groups first

    def __init__(self, cohort: Cohort, propensities: Propensities) -> None:
        super().__init__(cohort.posterior)
        self.cohort, self.propensities = cohort, propensities
        self._completions: dict[Scope, Completion] = {}
        self._rows: dict[tuple[Scope, tuple[Term, ...]], Rows] = {}
        self._solved: dict[Estimand, SolvedEstimand] = {}
        self._imputed_draws: dict[Estimand, np.ndarray] = {}

    @abstractmethod
    def scope(self, columns: Iterable[str]) -> Scope:
        """What it has to complete, in order to read some columns."""

    @abstractmethod
    def _complete(self, scope: Scope) -> Completion: ...

    def completion(self, scope: Scope) -> Completion:
        if scope in self._completions:
            return self._completions[scope]
        if scope.incomplete and self.imputes_covariates:
            # Gaps in covariates do not change the masses, so those are shared.
            filled = typical_covariates(self.cohort, scope.incomplete)
            found = replace(
                self.completion(scope._replace(incomplete=())), scope=scope, filled=filled
            )
        else:
            found = self._complete(scope)
        self._completions[scope] = found
        return found

    def completions(self, questions: Sequence[Question]) -> list[Completion]:
        """The different ones that some questions are answered from."""
        scopes = dict.fromkeys(self.scope_of(each) for each in estimands_of(questions))
        return [self.completion(scope) for scope in scopes]

    def scope_of(self, estimand: Estimand) -> Scope:
        incomplete = self.cohort.incomplete(self._with_confounders(estimand))
        return self.scope(self._columns(estimand))._replace(incomplete=incomplete)

    def solved(self, estimand: Estimand) -> SolvedEstimand:
        """With typical values in any gaps of the covariates, which is enough for a plan."""
        if estimand not in self._solved:
            key = self.scope_of(estimand), estimand.subgroup
            if key not in self._rows:
                self._rows[key] = Rows(self.completion(key[0]), estimand.subgroup)
            self._solved[estimand] = self._solved_over(estimand, self._rows[key])
        return self._solved[estimand]

    def imputations(self, question: Question) -> list[int]:
        return [
            imputation_count(self.cohort, self._with_confounders(estimand))
            for estimand in question.estimands
            if self.completion(self.scope_of(estimand)).filled
        ]

    def methods(self, questions: Sequence[Question]) -> list[str]:
        sentences = []
        for estimand in estimands_of(questions):
            sentences += methods_of(self.solved(estimand), self.imputations(estimand))
        return sentences

    def untested_groups(self, variables: tuple[str, ...]) -> list[tuple[str, Group]]:
        if variables not in self.cohort.untested:
            self.cohort.untested[variables] = untested_groups(self.cohort, variables)
        return self.cohort.untested[variables]

    def groups_behind(self, estimand: Estimand) -> list[tuple[str, Group]]:
        """Each column that it reads, with each group that bears on it and never shows that."""
        scope, influence = self.scope_of(estimand), self.solved(estimand).influence
        groups = list(self.untested_groups(scope.variables))
        for name in scope.incomplete:
            if (name,) not in self.cohort.untested:
                self.cohort.untested[name,] = unseen_groups(self.cohort, name)
            groups += self.cohort.untested[name,]
        return [(name, group) for name, group in groups if influence[group.members].any()]

    def groups_to_test_first(self, variables: tuple[str, ...]) -> list[Group]:
        """Those for which a plan must not take the outcome model's word."""
        if not self.needs_positivity:
            return []
        return [group for _, group in self.untested_groups(variables)]

    def positivity_doubts(self, question: Question) -> list[str]:
        solved = [self.solved(estimand) for estimand in question.estimands]
        groups = [found for each in question.estimands for found in self.groups_behind(each)]
        return caveats.positivity_doubts(question, solved, groups)

    def caveats(self, questions: Sequence[Question]) -> Caveats:
        doubts = [doubt for question in questions for doubt in self.positivity_doubts(question)]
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

    def _estimand_draws(self, estimand: Estimand) -> np.ndarray:
        if not self.imputations(estimand):
            return self.solved(estimand).draws()
        if estimand not in self._imputed_draws:
            others = estimand.of_every_term() if isinstance(estimand, Coefficient) else []
            self._impute_for(estimand, others)
        return self._imputed_draws[estimand]

    def risk_curve(self, risk: Risk, horizons: Sequence[float]) -> dict[float, np.ndarray]:
        """The draws (S,) of the same risk by each of some times, where the cases give them."""
        points, found = [replace(risk, horizon=horizon) for horizon in horizons], {}
        if self.imputations(risk):
            self._impute_for(risk, points)
            points = [point for point in points if point in self._imputed_draws]
        for point in points:
            with suppress(NoSupportError):
                found[point.horizon] = self.draws(point)
        return found

    def _impute_for(self, asked: Estimand, others: Sequence[Estimand]) -> None:
        """The tables' rows are too many to keep, so one pass serves `others` of the same rows."""
        estimands = [asked, *others]
        completion, (count,) = self.completion(self.scope_of(asked)), self.imputations(asked)
        draws = {estimand: np.empty(len(self.posterior.draws)) for estimand in estimands}
        tables = imputed_covariates(self.cohort, asked, self._with_confounders(asked))
        for turn, filled in enumerate(tables):
            rows = Rows(replace(completion, filled=filled), asked.subgroup)
            for estimand in list(draws):
                try:
                    solved = self._solved_over(estimand, rows)
                except BDLError:
                    if estimand == asked:
                        raise
                    del draws[estimand]
                else:
                    draws[estimand][turn::count] = solved.draws()[turn::count]
            rows.shared_work.clear()  # it refers back to the rows, which would keep both in memory
        self._imputed_draws |= draws

    def _columns(self, estimand: Estimand) -> list[str]:
        """Those that must apply to a case. A covariate that does not is still adjusted for."""
        net = self.posterior.net
        if not self.cohort.size:
            raise BDLError(f"{estimand} is a question of the cases, and this study has none.")
        refuse_unless_standardisable(net, estimand)
        adjusted = [name for name in confounders(net, estimand) if name in net.states]
        return [*estimand.columns, *adjusted]

    def _with_confounders(self, estimand: Estimand) -> list[str]:
        net = self.posterior.net
        read = [*self._columns(estimand), *confounders(net, estimand)]
        conditions = [term.variable for term in conditions_of_all(net, read)]
        return list(dict.fromkeys(read + conditions))

    def _solved_over(self, estimand: Estimand, rows: Rows) -> SolvedEstimand:
        for terms in (estimand.given, estimand.subgroup + estimand.interventions):
            if not rows.expected[rows.holds(terms)].any():
                conditions = ", ".join(map(str, terms))
                raise BDLError(f"{estimand} is undefined: no case has {conditions}.")
        return SolvedEstimand(estimand, self._columns(estimand), rows)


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
        return complete(self.cohort, scope, self.cohort.survey_weights, unweighted)
