"""Which estimator answers a question. Nothing else decides that."""

from bdl_pymc.data.cases import Cases
from bdl_pymc.model_based.plug_in import PlugIn
from bdl_pymc.network.beliefnet import BeliefNet
from bdl_pymc.questions.estimator import stated_priors
from bdl_pymc.questions.question import Question
from bdl_pymc.two_phase.aipw import AIPW
from bdl_pymc.two_phase.estimator import Imputation


def estimator_for(
    net: BeliefNet, cases: Cases, question: Question | None
) -> type[PlugIn] | type[Imputation] | type[AIPW]:
    """One serves all the parts of a question, so that their errors combine draw by draw.

    None stands for any question that the tables cannot answer.
    """
    study = net.study
    is_of_tables = question is not None and question.is_function_of_tables
    if not len(cases.ids):  # there is only the prior
        return PlugIn if is_of_tables else Imputation

    # The tables know nothing of a survey's design, or of where a number lies within its bin.
    design = cases.weights, cases.clusters, cases.strata
    if any(part is not None for part in design) or cases.numbers is not None:
        return AIPW
    # A graph that a search chose is not trusted, unless the user has since given it a prior.
    is_corrected = study.corrected
    if is_corrected is None:
        is_corrected = study.learned and not stated_priors(net)
    if is_corrected:
        return AIPW

    # The tables can adjust an effect for nothing but the exposure's parents.
    names_confounders = question is not None and question.is_causal and study.adjust is not None
    if is_of_tables and not net.covariates and not names_confounders:
        return PlugIn
    return Imputation
