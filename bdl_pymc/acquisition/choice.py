"""Which forecast serves a buying problem. Nothing else decides that."""

from collections.abc import Sequence

from bdl_pymc.buying.forecast import Forecast
from bdl_pymc.buying.problem import Problem
from bdl_pymc.data.table import warn_of_ignored_weights
from bdl_pymc.errors import BDLError
from bdl_pymc.estimation.answers import Answers, warn_of
from bdl_pymc.model_based.bayes_linear.forecast import BayesLinear
from bdl_pymc.model_based.fisher.forecast import Fisher
from bdl_pymc.model_based.plug_in import PlugIn
from bdl_pymc.model_based.unknown_graph.forecast import GraphForecast
from bdl_pymc.questions.question import Question, estimands_of
from bdl_pymc.questions.support import support
from bdl_pymc.two_phase.aipw import AIPW
from bdl_pymc.two_phase.first_round import FirstRound
from bdl_pymc.two_phase.forecast import TwoPhase


def forecast_for(
    answers: Answers, problem: Problem, watched: Sequence[Question] | None = None
) -> Forecast:
    """A plan serves the estimator that will use its results."""
    posterior, loss = answers.posterior, problem.loss
    if posterior.net.graph:
        return GraphForecast(answers, problem, watched)

    def from_cases(questions: Sequence[Question]) -> list[Question]:
        return [each for each in questions if not isinstance(answers.usual_estimator(each), PlugIn)]

    lack = answers.lack([*loss.queries, *(watched or ())])
    if lack and loss.is_of_tables:
        return FirstRound(answers, lack, problem, watched)

    if posterior.evidence or not loss.is_of_tables:
        if from_cases([*loss.queries, *(watched or ())]):
            posterior.refuse_evidence()
            raise BDLError(
                "This study's questions are answered from its cases, and so cannot be forecast "
                "together with a parameter. Plan for one or the other."
            )
        return BayesLinear(answers, problem, watched)

    by_question = [answers.usual_estimator(question) for question in loss.queries]
    estimator = next(
        (each for each in by_question if isinstance(each, AIPW)), answers.case_estimator
    )
    # Fisher information needs tables that are the same for every case.
    if posterior.net.covariates:
        return TwoPhase(answers, estimator, problem, watched)
    # No propensity can speak for a hidden variable, so there the tables lead.
    if not from_cases(loss.queries) or problem.hidden.any():
        return Fisher(answers, problem, watched)
    # And while no case can be in an asked group, only they can say where to look for one.
    supports = [support(posterior, each) for each in estimands_of(loss.queries)]
    is_of_tables = all(question.is_function_of_tables for question in loss.queries)
    if is_of_tables and not all(found.possible for found in supports):
        return Fisher(answers.instance(PlugIn), problem, watched)
    return TwoPhase(answers, estimator, problem, watched)


def checked_forecast(
    answers: Answers, problem: Problem, watched: Sequence[Question] | None = None
) -> Forecast:
    """The same, with the warnings that any buying function should give."""
    forecast = forecast_for(answers, problem, watched)
    if answers.posterior.cases.weights is not None and not forecast.uses_survey_design:
        warn_of_ignored_weights()
    warn_of(forecast.answers.doubts_about_aims(problem.loss.queries))
    return forecast
