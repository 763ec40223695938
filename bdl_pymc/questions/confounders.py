"""What an effect is adjusted for."""

from collections.abc import Sequence

import numpy as np

from bdl_pymc.errors import BDLError, listing
from bdl_pymc.network.beliefnet import BeliefNet
from bdl_pymc.propagation.layout import with_ancestors
from bdl_pymc.questions.question import Estimand, Question, estimands_of


def confounders(net: BeliefNet, estimand: Estimand) -> list[str]:
    """Those that the study names, or else all that the exposures depend on. None without do().

    Under an unknown graph each draw has its own, and none is named.
    """
    if not estimand.interventions or net.graph:
        return []
    if net.study.adjust is not None:
        return [name for name in net.study.adjust if name not in estimand.columns]
    return _causes_of_exposures(net, estimand)


def adjustment_in_words(net: BeliefNet, estimand: Estimand, means: str) -> list[str]:
    """A sentence for a paper's methods, if it is an effect."""
    if not estimand.interventions:
        return []
    if not (names := confounders(net, estimand)):
        return ["The effect was not adjusted, as if the exposure had been randomised."]
    return [
        f"The effect was standardised over {listing(names, 30)} by {means} [Hernan and Robins "
        "2020], which assumes that no other common cause exists."
    ]


def adjusts_as_the_graph_does(net: BeliefNet, question: Question) -> bool:
    """Whether the confounders of its effects, if it has any, are those of the graph."""
    for estimand in question.estimands:
        by_graph = set(_causes_of_exposures(net, estimand)) - set(estimand.columns)
        if set(confounders(net, estimand)) - set(estimand.columns) != by_graph:
            return False
    return True


def _causes_of_exposures(net: BeliefNet, estimand: Estimand) -> list[str]:
    causes: list[str] = []
    for exposure in estimand.exposures:
        if exposure in net.states:
            causes += [*net.parents[exposure], *net.specification[exposure].prior.covariates]
        else:
            causes += net.covariates
    return [name for name in dict.fromkeys(causes) if name not in estimand.exposures]


def columns_behind(net: BeliefNet, questions: Sequence[Question]) -> list[str]:
    """All that some questions name or adjust for."""
    estimands = estimands_of(questions)
    named = [name for estimand in estimands for name in estimand.columns]
    adjusted = [name for estimand in estimands for name in confounders(net, estimand)]
    return list(dict.fromkeys(named + adjusted))


def refuse_unless_standardisable(net: BeliefNet, estimand: Estimand) -> None:
    """Standardising holds the confounders and the conditions fixed, so those must come first."""
    if net.study.adjust is not None:
        return
    held_fixed = [*confounders(net, estimand), *(term.variable for term in estimand.subgroup)]
    for exposure in estimand.exposures:
        for outcome in estimand.subject:
            if outcome != exposure and is_ancestor(net, outcome, exposure):
                raise BDLError(
                    f"{estimand} would be adjusted for its own outcome, since the graph makes "
                    f"{outcome} a cause of {exposure}. Turn that arc, or name the confounders as "
                    "the study's `adjust`."
                )
        for name in held_fixed:
            if is_ancestor(net, exposure, name):
                raise BDLError(
                    f"{estimand} cannot be standardised over the cases, since {name} comes after "
                    f"{listing(estimand.exposures)} and would have to be held fixed. Set one "
                    "variable at a time, and condition only on what comes before it."
                )


def is_ancestor(net: BeliefNet, cause: str, effect: str) -> bool:
    """Whether a directed path leads from one variable to another, or they are the same."""
    if cause not in net.states or effect not in net.states:
        return False
    ancestors = with_ancestors(net.layout, np.isin(net.variables, effect))
    return bool(ancestors[net.index(cause)])
