"""Sentences for a paper's methods. Each is written only if that step was really taken."""

from collections.abc import Iterator, Sequence

import numpy as np

from bdl_pymc.errors import listing
from bdl_pymc.questions.confounders import adjustment_in_words
from bdl_pymc.questions.means import Quantile
from bdl_pymc.questions.question import Estimand
from bdl_pymc.questions.regressions import Risk
from bdl_pymc.two_phase.bootstrap import bootstrap_in_words
from bdl_pymc.two_phase.cohort import Cohort
from bdl_pymc.two_phase.completion import Completion
from bdl_pymc.two_phase.estimates import SolvedEstimand


def methods_of(solved: SolvedEstimand, imputations: Sequence[int]) -> list[str]:
    """`imputations` holds the number of imputed tables, if there were any."""
    completion = solved.completion
    cohort = completion.model.cohort
    return [
        *_population(completion),
        *_times(solved.estimand),
        *_covariates(completion, imputations),
        *_ranges(completion),
        *_variables(solved, bool(imputations)),
        *adjustment_in_words(cohort.net, solved.estimand, "an outcome regression"),
        bootstrap_in_words(cohort.cases),
        *_intervals(solved),
    ]


def _population(completion: Completion) -> Iterator[str]:
    cohort = completion.model.cohort
    if conditions := completion.scope.conditions:
        where = " and ".join(dict.fromkeys(term.in_words() for term in conditions))
        yield f"The analysis was of the cases in which {where}, since it applies to no others."
    if cohort.cases.weights is not None:
        yield "Cases were weighted by their survey weights."


def _times(estimand: Estimand) -> Iterator[str]:
    if (time := estimand.follow_up) is None:
        return
    if time.has_late_entries:
        yield f"Each row was at risk from {time.entry} to {time.exit}."
    if not isinstance(estimand, Risk):
        yield "Tied times followed Efron's rule [Efron 1977]."
    elif estimand.competing:
        yield (
            f"The risk was the cumulative incidence, with {listing(estimand.competing)} competing "
            "[Aalen and Johansen 1978]."
        )
    else:
        yield "The risk was one less the Kaplan-Meier estimate, with all other exits as censoring."


def _covariates(completion: Completion, imputations: Sequence[int]) -> Iterator[str]:
    names = listing(completion.scope.incomplete, 30)
    if imputations:
        yield (
            f"Missing values of {names} were imputed {imputations[0]} times by chained equations "
            "[Van Buuren and Groothuis-Oudshoorn 2011], from the other columns and the "
            "products of those in the analysis, and the draws were pooled over the imputations."
        )
    elif names:
        yield (
            f"Cases that lacked {names} were left out, and the others were weighted by the inverse "
            "of their fitted propensity to be complete."
        )


def _ranges(completion: Completion) -> Iterator[str]:
    for name in completion.scope.ranged:
        yield (
            f"Results of {name} that were ranges were drawn from a censored normal regression, on "
            "the log scale or the original one, whichever fitted better [Lubin and others 2004]."
        )


def _variables(solved: SolvedEstimand, has_imputations: bool) -> Iterator[str]:
    completion = solved.completion
    cohort, weighted = completion.model.cohort, completion.weighting.variables
    if imputed := [name for name in completion.scope.variables if name not in weighted]:
        yield f"Missing values of {listing(imputed)} were drawn from the model, which was trusted."
    # A variable that is seen wherever it applies has a propensity of 1, and weights nobody.
    names = [name for name in weighted if cohort.gaps_in(name).any()]
    if not names:
        return
    propensity = f"each case's propensity to have {listing(names)} measured"
    if solved.solution.raked:
        subject = "a time to an event" if solved.estimand.follow_up else solved.estimand
        yield (
            f"For {subject}, we weighted the measured cases by the inverse of {propensity}, and "
            "raked those weights on influence functions from the outcome model [Breslow and others "
            "2009]. Such an estimate is consistent if the propensities are right."
        )
    elif solved.rows.is_augmented:
        yield (
            f"We used augmented inverse probability weighting (AIPW) for {propensity} [Robins, "
            "Rotnitzky and Zhao 1994], draw by draw [Yiu, Fong, Holmes and Rousseau 2023]. Such an "
            "estimate is consistent if either the outcome model or the propensities are right."
        )
    else:
        yield (
            f"We weighted the measured cases by the inverse of {propensity}, with no outcome "
            "model. Such an estimate is consistent if the propensities are right."
        )
    if has_imputations or completion.scope.ranged:
        yield "That also needs the models for the imputed cells to be right."
    yield from _propensities(cohort, names, completion.weighting.propensities)


def _propensities(cohort: Cohort, names: list[str], propensities: np.ndarray) -> Iterator[str]:
    stack = (
        "a cross-fitted stack of ridge regressions and a pruned tree [Van der Laan, Polley and "
        "Hubbard 2007]"
    )
    if any(map(cohort.rounds, names)):
        yield (
            "The propensities came from the recorded inclusion probabilities, combined over any "
            f"rounds. Whatever was not on record, such as nonresponse, was fitted by {stack}."
        )
    elif np.ptp(propensities) == 0:
        yield "Every case was given the same propensity, which was the share that was measured."
    else:
        yield f"The propensities came from {stack}."
    if len(names) > 1:
        yield (
            f"The variables were taken to have been measured in the order {listing(names)}, and "
            "each one's propensity was given those before it."
        )


def _intervals(solved: SolvedEstimand) -> Iterator[str]:
    if solved.is_share:
        yield "A share had Jeffreys's prior."
    if isinstance(solved.estimand, Quantile):
        yield "A quantile's interval inverted that of the distribution function [Woodruff 1952]."
    if not solved.is_share or solved.completion.model.cohort.bootstrap.strata is not None:
        yield (
            "Intervals followed Student's t, with degrees of freedom from the cases or clusters "
            "behind each estimate [Bell and McCaffrey 2002]."
        )
