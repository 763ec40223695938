"""What a two-phase design aims at, as variances of means of influence values.

For a question, s^2 is the variance of a case's expected influence over the results that it could
have. A table's share of J behaves much like such a variance. A case's part in it is about the
relative variance of its probabilities, which falls as one over the inclusion probability of cases
like it.

Shapes: N cases, C joint states, and A aims: the parts of the loss, then the watched questions.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bdl_pymc.buying.losses.targets import measured
from bdl_pymc.buying.problem import Problem
from bdl_pymc.constants import FOLDS, MODEL_DOUBT
from bdl_pymc.errors import listing
from bdl_pymc.posterior.draws import Posterior
from bdl_pymc.posterior.missing import joint_probabilities
from bdl_pymc.propagation.layout import MISSING
from bdl_pymc.questions.arithmetic import on_its_scale
from bdl_pymc.questions.estimator import Answering
from bdl_pymc.questions.question import Question
from bdl_pymc.questions.widths import Widths
from bdl_pymc.two_phase.bundles import DRAWS, VariableBundle
from bdl_pymc.two_phase.estimator import CaseEstimator
from bdl_pymc.two_phase.influence import InfluencePart, influence_parts, variance_over_states


class InfluenceVariances(NamedTuple):
    """One aim's. Each list holds an array (N,) for each bundle."""

    complete: float  # the sum of the squared influences, if every case had every cell
    bought: list[np.ndarray]  # s^2
    unknown: list[np.ndarray]  # the same, if the cells that are not for sale could be seen too


class QuestionAim:
    """It reads some `columns`, and `needs` each of some sets of variables together."""

    def __init__(self, estimator: CaseEstimator, question: Question) -> None:
        scaled = on_its_scale(question)
        self._variance = float(estimator.draws(scaled).var())
        by_estimand = estimator.draws_by_estimand(scaled)
        means = {estimand: draws.mean(keepdims=True) for estimand, draws in by_estimand.items()}
        self._follow(influence_parts(estimator, scaled, means))

    def _follow(self, parts: list[InfluencePart]) -> None:
        self._parts = parts
        self.columns = {name for part in self._parts for name in part.columns}
        self.needs = [part.needs for part in self._parts]

    def variance_now(self, by_formula: float) -> float:
        """The draws show it."""
        return self._variance

    def variances(self, bundles: Sequence[VariableBundle]) -> InfluenceVariances:
        expected = sum((part.model.probabilities * part.values).sum(axis=1) for part in self._parts)
        bought, unknown = [], []
        for bundle in bundles:
            influence = bundle.influence(self._parts)
            bought.append(bundle.variance_over_results(influence))
            unknown.append(variance_over_states(influence, bundle.probabilities))
        return InfluenceVariances(np.sum(np.square(expected)) + np.sum(unknown), bought, unknown)


class TableAim:
    """One variable's share of J. It has the attributes of a `QuestionAim`."""

    def __init__(self, posterior: Posterior, variable: str) -> None:
        net, cases = posterior.net, posterior.cases
        family = [*net.parents[variable], variable]
        self.columns, places = set(family), [net.index(name) for name in family]
        is_seen = cases.codes[:, places] != MISSING
        self.needs = [set(np.array(family)[~is_seen.all(axis=0)].tolist())]
        self._is_open = ~is_seen.all(axis=1)

        nothing, states = np.full_like(cases.codes, MISSING), posterior.spaced_states(DRAWS)
        joint = joint_probabilities(net, states, nothing, cases.covariates, places)
        joint = joint.reshape(len(joint), -1, len(net.states[variable]), DRAWS)
        of_parents = joint.sum(axis=2, keepdims=True) + 1e-30
        roots = np.sqrt(joint / of_parents * of_parents.mean(axis=3, keepdims=True))
        moves = 2 * (roots - roots.mean(axis=3, keepdims=True)).reshape(len(joint), -1, DRAWS)
        self._uncertainty = np.einsum("nct,nct->n", moves, moves).astype(float) / DRAWS

        self._tested_share = 1.0
        if variable in net.varying:  # it learns how far to shrink, so its prior keeps pace with it
            return
        # With l the eigenvalues of covariance times one case's information, J is sum(l) / 2, and
        # one more case takes sum(l^2) / 2 from it. Their ratio is the cases that the table is worth
        # so far, of which a strong prior supplies many.
        products = np.tensordot(moves, moves, ((0, 1), (0, 1))).astype(float) / len(moves)
        fall = np.mean(products[~np.eye(DRAWS, dtype=bool)] ** 2)
        tested = max(is_seen.all(axis=1).sum(), FOLDS)
        self._tested_share = min(tested * fall / (self._uncertainty.mean() or np.inf), 1)

    def variance_now(self, by_formula: float) -> float:
        """The formula knows only of the tested cases, and not of the prior."""
        return by_formula * self._tested_share

    def variances(self, bundles: Sequence[VariableBundle]) -> InfluenceVariances:
        bought = []
        for bundle in bundles:
            if self.needs[0] & bundle.bought:
                bought.append(bundle.propensities * self._uncertainty)
            else:
                bought.append(np.zeros(len(self._uncertainty)))
        unknown = [variances * self._is_open for variances in bought]
        return InfluenceVariances(np.sum(bought) or 1.0, bought, unknown)


type Aim = QuestionAim | TableAim


def aim_of(estimator: CaseEstimator, subject: Question | str) -> Aim:
    """For a question, or for the name of a variable whose table is to be learnt."""
    if isinstance(subject, str):
        return TableAim(estimator.posterior, subject)
    return QuestionAim(estimator, subject)


class Aims:
    """The parts of a loss and some watched questions, and what a fall in variance does for them."""

    def __init__(
        self,
        answers: Answering,
        estimator: CaseEstimator,
        problem: Problem,
        watched: Sequence[Question],
    ) -> None:
        self.problem, loss = problem, problem.loss
        self._measure(answers, watched)

        questions = iter(loss.queries)
        parts = [name if name in problem.net.states else next(questions) for name in loss.names]
        self.subjects = [*parts, *watched]
        self.each = [self._aim(estimator, subject) for subject in self.subjects]
        of_loss = self.each[: len(parts)]
        self.bundles = _needed_together(problem, of_loss)
        self._columns = {name for aim in of_loss for name in aim.columns}

    def _measure(self, answers: Answering, watched: Sequence[Question]) -> None:
        """Find today's widths, and each part's share of today's loss."""
        self._widths, now = Widths(answers, watched), measured(answers, self.problem.loss)
        self._shares = now.by_variable.to_numpy()
        self.relative_errors = np.append(now.mcse / (now.mean or 1), self._widths.relative_errors)

    def _aim(self, estimator: CaseEstimator, subject: Question | str) -> Aim:
        return aim_of(estimator, subject)

    def _widths_after(self, shrinkage: np.ndarray) -> np.ndarray:
        return self._widths.after(shrinkage)

    def variances_now(self, start: np.ndarray) -> np.ndarray:
        """Each aim's (A,), given the formula's."""
        return np.array(
            [aim.variance_now(value) for aim, value in zip(self.each, start, strict=True)]
        )

    def after(self, start: np.ndarray, variances: np.ndarray) -> np.ndarray:
        """The loss and each watched question's width, if the variances (A,) fall from `start`."""
        # New information adds to today's precision, whatever luck has made of that.
        with np.errstate(divide="ignore", invalid="ignore"):
            added = np.nan_to_num(self.variances_now(start) * (1 / variances - 1 / start))
        of_loss, of_watched = np.split(1 / (1 + added), [len(self._shares)])
        return np.append(self._shares @ of_loss, self._widths_after(np.sqrt(of_watched)))

    def gains(self, start: np.ndarray, falls: np.ndarray) -> np.ndarray:
        """The fall in the loss from each of many small falls (A, any number) in the variances."""
        rates = self.variances_now(start) / np.where(start > 0, start, np.inf) ** 2
        added = (rates[:, None] * falls)[: len(self._shares)]
        return np.maximum(self._shares, 0) @ (added / (1 + added))

    def importance(self, start: np.ndarray, variances: np.ndarray) -> np.ndarray:
        """What stands for s^2 in Neyman's allocation, given s^2 (A, any number) for every aim."""
        parts = len(self._shares)
        weights = np.maximum(self._shares, 0) / np.where(start > 0, start, np.inf)[:parts]
        return weights @ variances[:parts]

    def deviations(self, start: np.ndarray, variances: np.ndarray) -> np.ndarray:
        """The root of that, with some doubt of the outcome model."""
        importance = self.importance(start, variances)
        return np.sqrt(importance + MODEL_DOUBT * importance.sum() / max(len(importance), 1))

    @property
    def measured_in_new_cases(self) -> list[int]:
        """No variables at all, if a new case could not have all that the loss needs."""
        problem = self.problem
        named = self._columns.union(*self.bundles)
        needed = np.isin(problem.net.variables, list(named)) & ~problem.hidden
        if np.isinf(problem.costs[needed]).any():
            return []
        if needed.any():
            return np.flatnonzero(needed).tolist()
        # A question of the covariates alone still needs some cell by which to enrol a case.
        return sorted(problem.variables.tolist(), key=problem.costs.__getitem__)[:1]

    @property
    def new_case_caveats(self) -> list[str]:
        """What a new case needs beside the cells that are bought."""
        covariates, sentences = self.problem.net.covariates, []
        if read := [name for name in covariates if name in self._columns]:
            sentences.append(f"Each new case also needs its {', '.join(read)} in the table.")
        if others := [name for name in covariates if name not in read]:
            sentences.append(f"The forecast counts on each new case's {listing(others)} too.")
        if self.problem.cases.weights is not None:
            sentences.append("Each new case needs a survey weight.")
        if self.problem.cases.clusters is not None:
            sentences.append(
                "The forecast takes new cases to come in new clusters like the present."
            )
        return sentences


def _needed_together(problem: Problem, aims: Sequence[Aim]) -> list[set[str]]:
    """The sets of variables that some aim needs together, with overlapping ones made one.

    A variable that is not for sale is known through its parents and children.
    """
    net, bundles = problem.net, list[set[str]]()
    for needs in (variables for aim in aims for variables in aim.needs if variables):
        bundle = set(needs)
        for name in needs:
            if np.isinf(problem.costs[net.index(name)]):
                bundle.update(end for arc in net.arcs if name in arc for end in arc)
        overlapping = [other for other in bundles if other & bundle]
        bundles = [other for other in bundles if not other & bundle]
        bundles.append(bundle.union(*overlapping))
    return bundles
