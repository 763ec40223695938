"""Which estimator answers a question. Nothing else decides that."""

from bdl_pymc.data.cases import Cases
from bdl_pymc.errors import BDLError, listing
from bdl_pymc.model_based.plug_in import PlugIn
from bdl_pymc.model_based.unknown_graph.estimator import GraphAverage
from bdl_pymc.network.beliefnet import BeliefNet
from bdl_pymc.questions.confounders import adjusts_as_the_graph_does
from bdl_pymc.questions.priors import strong_priors
from bdl_pymc.questions.question import Question
from bdl_pymc.two_phase.aipw import AIPW
from bdl_pymc.two_phase.estimator import Imputation


def estimator_for(
    net: BeliefNet, cases: Cases, question: Question | None
) -> type[PlugIn] | type[Imputation] | type[AIPW]:
    """One serves all the parts of a question, so that their errors combine draw by draw.

    None stands for any question that the tables cannot answer.
    """
    if net.graph and question is not None:
        return GraphAverage
    net.require_graph()
    study = net.study
    is_of_tables = question is not None and question.is_function_of_tables
    if not len(cases.ids):  # there is only the prior
        return PlugIn if is_of_tables else Imputation

    # The tables know nothing of a survey's design, or of where a number lies within its bin.
    design = cases.weights, cases.clusters, cases.strata
    if study.corrected or any(part is not None for part in design) or cases.numbers is not None:
        return AIPW
    if question is None:
        return AIPW if study.learned and study.corrected is None else Imputation

    # A graph is not trusted if a search chose it, or if the study names other confounders.
    follows_graph = adjusts_as_the_graph_does(net, question)
    is_trusted = study.corrected is False or (follows_graph and not study.learned)
    tables_can_answer = is_of_tables and follows_graph and not net.covariates
    if is_trusted and tables_can_answer:
        return PlugIn

    # An answer from the cases would pass over a prior, except where it fills the gaps by it.
    priors = strong_priors(net, cases, question)
    if passed_over := [name for name, seen in priors.items() if seen > 0.5 or not is_trusted]:
        remedy = "Only the tables can use it, and they cannot answer this question."
        if tables_can_answer:
            remedy = "To use it, and take the learned graph at its word, set `corrected = false`."
        raise BDLError(
            f"{question} would be answered from the cases, and so would ignore the prior of "
            f"{listing(passed_over, 3)}. {remedy} To go without it, set `corrected = true` in the "
            "study, as with net.replace(study=net.study.but(corrected=True))."
        )
    return Imputation if is_trusted else AIPW
