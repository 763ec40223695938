"""A paragraph of methods for a paper, written from what a trace says was run."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from bdl_pymc.buying.groups import SMALLEST_GROUP
from bdl_pymc.checks.findings import in_words, regression_in_words, regressions_among
from bdl_pymc.checks.rounds import rounds_in_words
from bdl_pymc.data.scales import Ordered
from bdl_pymc.errors import listing
from bdl_pymc.estimation.answers import Answers
from bdl_pymc.posterior.trace import Posterior, software
from bdl_pymc.questions.confounders import confounders
from bdl_pymc.questions.question import Question, estimands_of
from bdl_pymc.questions.regressions import Coefficient
from bdl_pymc.two_phase.estimator import CaseEstimator

_MOST_NAMES = 30
_SAMPLERS = {
    "gibbs": "by Gibbs sampling with data augmentation [Tanner and Wong 1987]",
    "exact": "exactly, from its mixture of Dirichlet distributions",
    "nuts": "by the No-U-Turn sampler, with the empty cells summed out",
    "pymc": "by PyMC's standard step methods",
    "prior_imputation": "by imputation under the prior, which only approximates it",
    "attached": "in a PyMC model of our own",
}
_REFERENCES = {
    "Tanner and Wong 1987": "The calculation of posterior distributions by data augmentation. "
    "JASA 82.",
    "Rubin 1981": "The Bayesian bootstrap. Annals of Statistics 9.",
    "Robins, Rotnitzky and Zhao 1994": "Estimation of regression coefficients when some regressors "
    "are not always observed. JASA 89.",
    "Yiu, Fong, Holmes and Rousseau 2023": "Semiparametric posterior corrections. "
    "arXiv 2306.06059.",
    "Van der Laan, Polley and Hubbard 2007": "Super learner. Statistical Applications in Genetics "
    "and Molecular Biology 6.",
    "Hernan and Robins 2020": "Causal Inference: What If.",
}
_CITATION = re.compile(rf"\[({'|'.join(_REFERENCES)})\]")


def methods(
    answers: Answers, questions: Sequence[Question], run: Mapping[Any, Any]
) -> tuple[str, list[str]]:
    """The paragraph and its references. `run` holds the attributes of the trace's study."""
    posterior = answers.posterior
    sentences = [
        *_data(posterior, questions),
        *rounds_in_words(posterior.cases, posterior.net.variables),
        *_model(posterior),
        *_estimation(answers, questions),
        *_computation(posterior, run),
    ]
    text = " ".join(sentences)
    cited = sorted(set(_CITATION.findall(text)))
    return _CITATION.sub(r"(\1)", text), [f"{source}. {_REFERENCES[source]}" for source in cited]


def _data(posterior: Posterior, questions: Sequence[Question]) -> Iterator[str]:
    net, size = posterior.net, len(posterior.cases.ids)
    seen = (posterior.cases.codes >= 0).sum(axis=0)
    tables = regressions_among(questions)
    aims = [
        in_words(question)
        for question in questions
        if not any(question in terms for terms in tables)
    ]
    aims += [regression_in_words(terms[0]) for terms in tables]
    yield f"From {size:,} cases, we estimated {listing(aims, 4)}."
    for estimand in dict.fromkeys(leaf for question in questions for leaf in question.estimands):
        if isinstance(estimand, Coefficient) and not any(estimand in terms for terms in tables):
            yield f"The term {estimand.term} is from {regression_in_words(estimand)}."

    def how_many(count: int) -> str:
        if 0 < count < SMALLEST_GROUP:
            return "fewer than ten"
        return "all but a few" if size - count < SMALLEST_GROUP else f"{count:,}"

    gappy = [
        f"{name} for {how_many(measured)}"
        for name, measured in zip(net.variables, seen, strict=True)
        if measured < size
    ]
    if gappy:
        yield (
            f"We had {listing(gappy, _MOST_NAMES)} of them. We assumed that values were missing at "
            "random, so that being measured depended only on the data observed."
        )


def _model(posterior: Posterior) -> Iterator[str]:
    net = posterior.net
    for name in net.varying:
        predictors = [*net.parents[name], *net.specification[name].prior.covariates]
        states, kind = net.states[name], "logistic"
        if len(states) > 2:
            is_ordered = isinstance(states, Ordered)
            kind = "adjacent-category logistic" if is_ordered else "multinomial logistic"
        yield (
            f"We modelled {name} by a Bayesian {kind} regression on "
            f"{listing(predictors, _MOST_NAMES) or 'a constant'}."
        )
        if net.is_number(name):
            yield f"That model used {len(states)} bins, but measured values were used as they were."
    if net.covariates:
        yield (
            "The covariates' coefficients had Student t priors with learned scales. Any numeric "
            "covariate entered as a flexible function of its normal score, and any missing value "
            "by an indicator."
        )
    others = [name for name in net.variables if name not in net.varying]
    if others:
        arcs = [f"{parent} \u2192 {child}" for parent, child in net.arcs if child in others]
        graph = f"the arcs {listing(arcs, _MOST_NAMES)}" if arcs else "no arcs"
        yield (
            f"We modelled {listing(others, _MOST_NAMES)} by a discrete Bayesian network with "
            f"{graph} (prior: {posterior.prior_description})."
        )


def _estimation(answers: Answers, questions: Sequence[Question]) -> Iterator[str]:
    by_estimator = answers.by_estimator(questions)
    for estimator, asked in by_estimator.items():
        subject = f"Estimates of {listing(asked, 4)}" if len(by_estimator) > 1 else "Estimates"
        if isinstance(estimator, CaseEstimator):
            yield f"{subject} were computed over the cases, by the Bayesian bootstrap [Rubin 1981]."
            yield from _gaps_and_design(estimator, asked)
            means = "an outcome regression"
        else:
            yield (
                f"{subject} were computed from the network's tables in each draw (a plug-in "
                "estimator), and assume its graph."
            )
            means = "the network"
        effects = [estimand for estimand in estimands_of(asked) if estimand.interventions]
        adjustments = (tuple(confounders(answers.posterior.net, effect)) for effect in effects)
        for names in dict.fromkeys(adjustments):
            if names:
                yield (
                    f"The effect was standardised over {listing(names, _MOST_NAMES)} by {means} "
                    "[Hernan and Robins 2020], which assumes that no other common cause exists."
                )
            else:
                yield "The effect was not adjusted, as if the exposure had been randomised."


def _gaps_and_design(estimator: CaseEstimator, questions: Sequence[Question]) -> Iterator[str]:
    posterior = estimator.posterior
    weighted: list[str] = []
    imputed: list[str] = []
    incomplete: list[str] = []
    for completion in estimator.completions(questions):
        scope, in_weights = completion.scope, completion.weighting.variables
        weighted += in_weights
        imputed += [name for name in scope.variables if name not in in_weights]
        incomplete += scope.incomplete
    if names := dict.fromkeys(weighted):
        yield (
            "We used augmented inverse probability weighting (AIPW) for each case's propensity to "
            f"have {listing(names)} measured [Robins, Rotnitzky and Zhao 1994], draw by draw [Yiu, "
            "Fong, Holmes and Rousseau 2023], so that the estimates are consistent if either the "
            "outcome model or the propensities are right."
        )
        which = "The propensities"
        if any(each.variable in names for each in posterior.cases.rounds):
            yield "The recorded inclusion probabilities were combined over the rounds."
            if len(names) > 1:
                yield (
                    "Where a case's earlier variable was drawn with or after a later one, the "
                    "later one's propensity was fitted, with its recorded probability as a feature."
                )
            which = "Any other propensities, and any for nonresponse,"
        yield (
            f"{which} came from a cross-fitted stack of ridge regressions and a pruned tree [Van "
            "der Laan, Polley and Hubbard 2007]."
        )
        if len(names) > 1:
            yield f"The variables were taken to have been measured in the order {listing(names)}."
    if names := dict.fromkeys(imputed):
        yield f"Missing values of {listing(names)} were drawn from the model, which was trusted."
    if names := dict.fromkeys(incomplete):
        yield (
            f"Cases that lacked {listing(names)} were left out, and the others were weighted by "
            "the inverse of their fitted propensity to be complete."
        )
    if posterior.cases.weights is not None:
        yield "Cases were weighted by their survey weights."
    design = {"clusters": posterior.cases.clusters, "strata": posterior.cases.strata}
    parts = [f"{codes.max() + 1:,} {name}" for name, codes in design.items() if codes is not None]
    if parts:
        yield f"The bootstrap followed the survey's {' and '.join(parts)}."


def _computation(posterior: Posterior, run: Mapping[Any, Any]) -> Iterator[str]:
    chains, draws, _ = posterior.theta.shape
    seed = f", with the random seed {run['random_seed']}" if "random_seed" in run else ""
    yield (
        f"We drew from the posterior {_SAMPLERS[posterior.method]}, and kept {draws:,} draws from "
        f"each of {chains} chains{seed}. We report posterior means, or medians for ratios, with "
        "95% equal-tailed credible intervals."
    )
    used = run.get("software", software())
    if used == software():
        yield f"The estimates were computed with {used}."
    else:
        yield f"The draws were made with {used}, and the estimates with {software()}."
