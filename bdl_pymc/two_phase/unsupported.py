"""The questions on which the cases have nothing to say, each with its reason.

AIPW would still give a number, but only from the net. So it is refused wherever the complete cases,
weighted by their propensities, could give none.
"""

import numpy as np

from bdl_pymc.constants import (
    FOLDS,
    LEAST_QUANTILE_COVER,
    SURELY_MISSED,
)
from bdl_pymc.errors import BDLError, NoSupportError, listing
from bdl_pymc.questions.confounders import columns_behind
from bdl_pymc.questions.means import Quantile
from bdl_pymc.questions.question import Estimand, Question
from bdl_pymc.questions.regressions import Coefficient, Risk
from bdl_pymc.questions.support import smallest_group, support
from bdl_pymc.two_phase.estimator import CaseEstimator
from bdl_pymc.two_phase.second_route import Routes
from bdl_pymc.two_phase.unmeasured import Lack


def unsupported(routes: Routes, question: Question) -> Lack | None:
    """Why the cases have nothing to say of a part of it, if that is so."""
    for estimand in question.estimands:
        if reason := _why_unsupported(routes, estimand):
            return Lack(list(routes.usual.scope_of(estimand).variables), reason)
    return None


def _why_unsupported(routes: Routes, estimand: Estimand) -> str | None:
    scope = routes.usual.scope_of(estimand)
    if any(routes.usual.cohort.is_seen[name].sum() < FOLDS for name in scope.variables):
        return None  # a hidden variable is judged by whether the data identify it
    if reason := _why_too_few(routes.usual, estimand):
        return reason
    if routes.usual.completion(scope).weighting.variables != scope.variables:
        return (
            f"Too few cases show {estimand}: it needs {FOLDS} in which "
            f"{listing(scope.variables)} are seen together."
        )
    estimators = [routes.usual]
    has_gaps = set(estimand.focus) & {*scope.variables, *scope.incomplete}
    if has_gaps and isinstance(estimand, Coefficient | Risk):
        estimators.insert(0, routes.weighted)
    for estimator in estimators:
        try:
            estimator.solved(estimand)
        except NoSupportError as error:
            return str(error)
        except BDLError:  # whoever asks for the draws is told what is wrong with the question
            continue
    return _why_unbounded(routes.usual, estimand)


def _why_unbounded(estimator: CaseEstimator, estimand: Estimand) -> str | None:
    """If a whole level never shows a column. For a costly one, a share is given its bounds."""
    try:
        groups = estimator.groups_behind(estimand)
    except BDLError:  # whoever asks for the draws is told what is wrong with the question
        return None
    cohort, is_share = estimator.cohort, estimator.solved(estimand).is_share
    for name, group in groups:
        has_bounds = is_share and name in cohort.net.states
        expected = group.members.sum() * (1 - cohort.gaps_in(name).mean())
        # A recorded design shows that they had a chance, however small.
        if group.is_level and expected >= SURELY_MISSED and not (has_bounds or cohort.rounds(name)):
            return (
                f"{estimand} is not identified, since {name} is never seen where {group.words} "
                f"({group.members.sum():,} cases). Add a condition that leaves those out, or, "
                "if the column does not apply there, say so in the study (applies=, --applies)."
            )
    return None


def _why_too_few(estimator: CaseEstimator, estimand: Estimand) -> str | None:
    found, cohort = support(estimator.posterior, estimand), estimator.cohort
    if not found.possible:
        return None
    lacking = f"{estimand} is not identified, since"
    where = ", ".join(map(str, estimand.subgroup + estimand.interventions))
    read = columns_behind(cohort.net, [estimand])
    gappy = [name for name in read if cohort.gaps_in(name).any()]
    if not found.members:
        return f"{lacking} no tested case has {where}."
    if not found.direct:
        if len(gappy) > 1:
            unseen = f"{listing(gappy)} are never seen together"
        else:
            unseen = f"{listing(gappy)} is never seen"
        return f"{lacking} {unseen}{f' where {where}' if where else ''}."
    if isinstance(estimand, Coefficient):
        count = len(estimand.regression.labels())
        if found.direct <= count:
            return f"Too few cases show all the columns of {estimand}: it has {count} coefficients."
        if set(estimand.focus) & set(gappy) and not smallest_group(estimator.posterior, estimand):
            return f"{lacking} no complete case has its level, or none has the reference."
    if found.clusters == 1:
        return (
            f"{estimand} has no interval, since all the cases that show it are in one cluster, and "
            "nothing says how such clusters differ."
        )
    if isinstance(estimand, Quantile):
        inner = max(estimand.level, 1 - estimand.level)
        needed = int(np.ceil(np.log(1 - LEAST_QUANTILE_COVER) / np.log(inner)))
        if found.direct < needed:
            return (
                f"Too few cases show {estimand}: it needs {needed:,}, or it may well lie beyond "
                "all the values that were seen."
            )
    return None
