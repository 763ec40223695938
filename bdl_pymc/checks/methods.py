"""A paragraph of methods for a paper, written from what a trace says was run."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from bdl_pymc.checks.counts import count_in_words
from bdl_pymc.checks.findings import in_words, regression_in_words, regressions_among
from bdl_pymc.checks.rounds import rounds_in_words
from bdl_pymc.data.scales import Ordered
from bdl_pymc.errors import listing
from bdl_pymc.estimation.answers import Answers
from bdl_pymc.network.beliefnet import BeliefNet
from bdl_pymc.posterior.draws import Posterior
from bdl_pymc.posterior.trace import software
from bdl_pymc.propagation.layout import with_ancestors
from bdl_pymc.questions.applicability import fails_to_apply
from bdl_pymc.questions.confounders import columns_behind
from bdl_pymc.questions.question import Question
from bdl_pymc.questions.regressions import Coefficient

_MOST_NAMES = 30
_SAMPLERS = {
    "gibbs": "by Gibbs sampling",
    "exact": "exactly, from its mixture of Dirichlet distributions",
    "nuts": "by the No-U-Turn sampler, with the empty cells summed out",
    "pymc": "by PyMC's standard step methods",
    "prior_imputation": "by imputation under the prior, which only approximates it",
    "attached": "in a PyMC model of our own",
}
_REFERENCES = {
    "Tanner and Wong 1987": "The calculation of posterior distributions by data augmentation. "
    "JASA 82.",
    "Madigan and York 1995": "Bayesian graphical models for discrete data. International "
    "Statistical Review 63.",
    "Friedman and Koller 2003": "Being Bayesian about network structure. Machine Learning 50.",
    "Rubin 1981": "The Bayesian bootstrap. Annals of Statistics 9.",
    "Robins, Rotnitzky and Zhao 1994": "Estimation of regression coefficients when some regressors "
    "are not always observed. JASA 89.",
    "Yiu, Fong, Holmes and Rousseau 2023": "Semiparametric posterior corrections. "
    "arXiv 2306.06059.",
    "Van der Laan, Polley and Hubbard 2007": "Super learner. Statistical Applications in Genetics "
    "and Molecular Biology 6.",
    "Hernan and Robins 2020": "Causal Inference: What If.",
    "Rao and Wu 1988": "Resampling inference with complex survey data. JASA 83.",
    "Breslow and others 2009": "Improved Horvitz-Thompson estimation of model parameters from "
    "two-phase stratified samples. Statistics in Biosciences 1.",
    "Van Buuren and Groothuis-Oudshoorn 2011": "mice: multivariate imputation by chained equations "
    "in R. Journal of Statistical Software 45.",
    "Lubin and others 2004": "Epidemiologic evaluation of measurement data in the presence of "
    "detection limits. Environmental Health Perspectives 112.",
    "Efron 1977": "The efficiency of Cox's likelihood function for censored data. JASA 72.",
    "Aalen and Johansen 1978": "An empirical transition matrix for non-homogeneous Markov chains "
    "based on censored observations. Scandinavian Journal of Statistics 5.",
    "Woodruff 1952": "Confidence intervals for medians and other position measures. JASA 47.",
    "Bell and McCaffrey 2002": "Bias reduction in standard errors for linear regression with "
    "multi-stage samples. Survey Methodology 28.",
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
        *(_unknown_graph(posterior.net) if posterior.net.graph else _model(posterior)),
        *_estimation(answers, questions),
        *_computation(posterior, run),
    ]
    text = " ".join(sentences)
    cited = sorted(set(_CITATION.findall(text)))
    return _CITATION.sub(r"(\1)", text), [f"{source}. {_REFERENCES[source]}" for source in cited]


def _data(posterior: Posterior, questions: Sequence[Question]) -> Iterator[str]:
    net, size = posterior.net, len(posterior.cases.ids)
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

    gappy = []
    for name in dict.fromkeys([*net.variables, *columns_behind(net, questions)]):
        applies = ~fails_to_apply(net, posterior.cases, name)
        measured, among = (applies & (posterior.positions(name) >= 0)).sum(), applies.sum()
        if measured < among:
            whom = "them" if applies.all() else "those to which it applies"
            gappy.append(f"{name} for {count_in_words(measured, among)} of {whom}")
    if gappy:
        yield (
            f"We had {listing(gappy, _MOST_NAMES)}. We assumed that values were missing at "
            "random, so that being measured depended only on the data observed."
        )


def _unknown_graph(net: BeliefNet) -> Iterator[str]:
    assert net.graph
    yield (
        f"We modelled {listing(net.variables, _MOST_NAMES)} by a discrete Bayesian network with an "
        f"unknown graph. Each variable could have up to {net.graph.max_parents} parents, and each "
        "number of parents had the same prior weight [Friedman and Koller 2003]. The tables' "
        f"prior was {net.prior_description}."
    )
    for verb, arcs in (("required", net.graph.required), ("forbade", net.graph.forbidden)):
        if arcs:
            spelled = [" \u2192 ".join(arc) for arc in arcs]
            yield f"We {verb} {listing(spelled, _MOST_NAMES)}."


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
            yield f"That model used {len(states)} bins, but the estimates used the numbers."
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
    """Each estimator says what it did. Where they differ, their questions are named."""
    by_estimator = answers.by_estimator(questions)
    for estimator, asked in by_estimator.items():
        if len(by_estimator) > 1:
            yield f"The following holds for {listing(asked, 4)}."
        yield from dict.fromkeys(estimator.methods(asked))


def _computation(posterior: Posterior, run: Mapping[Any, Any]) -> Iterator[str]:
    chains, draws, _ = posterior.theta.shape
    seed = f", with the random seed {run['random_seed']}" if "random_seed" in run else ""
    sampler = _SAMPLERS[posterior.method]
    if posterior.net.graph:
        sampler = "by Metropolis moves on the graph and Gibbs sampling of any empty cells"
    elif posterior.method == "gibbs" and _draws_cells(posterior):
        sampler += " with data augmentation [Tanner and Wong 1987]"
    yield (
        f"We drew from the model's posterior {sampler}, and kept {draws:,} draws from "
        f"each of {chains} chains{seed}. We report posterior means, or medians for ratios and "
        "quantiles, with 95% equal-tailed credible intervals."
    )
    used = run.get("software", software())
    if used == software():
        yield f"The estimates were computed with {used}."
    else:
        yield f"The draws were made with {used}, and the estimates with {software()}."


def _draws_cells(posterior: Posterior) -> bool:
    """The sampler draws an empty cell only if its case shows some descendant of it."""
    layout, patterns = posterior.net.layout, np.unique(posterior.cases.codes >= 0, axis=0)
    return any((with_ancestors(layout, is_seen) & ~is_seen).any() for is_seen in patterns)
