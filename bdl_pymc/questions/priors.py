"""The priors that would move an answer, and that an estimator from the cases would pass over."""

import numpy as np

from bdl_pymc.constants import FOLDS
from bdl_pymc.data.cases import Cases
from bdl_pymc.network.beliefnet import BeliefNet
from bdl_pymc.questions.question import Question


def strong_priors(net: BeliefNet, cases: Cases, question: Question) -> dict[str, float]:
    """The asked variables that have such a prior, each with the share of the cases that show it.

    Beside n cases, a prior that is worth a cases more than a flat one can move an estimate by
    about a / sqrt(n) standard errors. A hidden variable is known only through the net, so a
    question about one follows the priors under any estimator.
    """
    results = dict(zip(net.variables, (cases.codes >= 0).sum(axis=0), strict=True))
    found = {}
    for estimand in question.estimands:
        asked = [name for name in estimand.columns if name in net.states]
        if any(results[name] < FOLDS for name in asked):
            continue
        for name in asked:
            # The table of a condition matters only where the subject is among its causes.
            if name not in estimand.subject and not set(estimand.subject) & {*net.parents[name]}:
                continue
            kind = net.specification[name].prior
            rows = kind.counts.reshape(-1, kind.counts.shape[-1])
            worth = (rows - 1).sum(axis=1).max() if kind.is_dirichlet else 0
            if not kind.is_learned or worth > np.sqrt(results[name] / len(rows)):
                found[name] = results[name] / len(cases.ids)
    return found
