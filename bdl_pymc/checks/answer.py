"""The answer to a question in plain sentences, with every reason that we can find to doubt it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from bdl_pymc.checks.findings import Finding, findings
from bdl_pymc.checks.gaps import bounds_on, has_bounds
from bdl_pymc.checks.opinion import compared, unseen_behind
from bdl_pymc.errors import BDLError, listing
from bdl_pymc.estimation.answers import Answers
from bdl_pymc.model_based.plug_in import PlugIn
from bdl_pymc.posterior.draws import Posterior
from bdl_pymc.questions.confounders import columns_behind
from bdl_pymc.questions.probability import Probability
from bdl_pymc.questions.question import Question, estimands_of
from bdl_pymc.questions.support import support
from bdl_pymc.two_phase.aipw import AIPW

_FEW_CASES = 10  # behind a probability, with fewer, the prior and the graph do most of the work
_MANY_GAPS = 0.05  # the share of a column from which its gaps are mentioned
_MOST_BOUNDS = 3  # questions whose bounds are spelled out


class Answer(NamedTuple):
    estimates: pd.DataFrame  # the columns of `query_summary`
    findings: list[Finding]
    doubts: list[str]  # signs that it is wrong
    assumptions: list[str]  # what no check can vouch for


def answer(answers: Answers, questions: Sequence[Question]) -> Answer:
    estimates, caveats = answers.summary(questions), answers.caveats(questions)
    return Answer(
        estimates,
        findings(answers, questions),
        doubts=[
            *caveats.doubts,
            *answers.poor_mixing(estimates),
            *_few_cases(answers, questions),
            *_disagreement(answers, questions),
        ],
        assumptions=[
            *answers.estimators_in_words(questions),
            *_adjustments_by_graph(answers, questions),
            *caveats.assumptions,
            *_gaps(answers.posterior, questions),
        ],
    )


def _few_cases(answers: Answers, questions: Sequence[Question]) -> Iterator[str]:
    posterior, thin = answers.posterior, []
    for estimand in estimands_of(questions):
        if not isinstance(estimand, Probability):
            continue
        is_seen = [(posterior.positions(name) >= 0).any() for name in estimand.columns]
        if len(posterior.cases.ids) and not all(is_seen):
            continue  # a hidden variable is judged by whether the data identify it
        if support(posterior, estimand).direct < _FEW_CASES:
            thin.append(estimand)
    if thin:
        yield (
            f"Fewer than ten cases bear directly on {listing(thin, 3)}, so the answer rests mostly "
            "on the prior and the graph. Measure more such cases, or ask about a wider group."
        )


def _disagreement(answers: Answers, questions: Sequence[Question]) -> Iterator[str]:
    trusting = [each for each in questions if not isinstance(answers.usual_estimator(each), AIPW)]
    if not trusting or unseen_behind(answers.posterior, trusting):
        return
    try:
        opinion = compared(answers, answers.instance(AIPW), trusting)
    except BDLError:  # the cases alone give no answer, as where the asked group has none
        return
    if not opinion.agrees:
        yield opinion.verdict


def _adjustments_by_graph(answers: Answers, questions: Sequence[Question]) -> Iterator[str]:
    for estimator, asked in answers.by_estimator(questions).items():
        if isinstance(estimator, PlugIn):
            yield from estimator.adjustments(asked)


def _gaps(posterior: Posterior, questions: Sequence[Question]) -> Iterator[str]:
    net, size = posterior.net, max(len(posterior.cases.ids), 1)
    shares = {
        name: np.sum(posterior.positions(name) < 0) / size
        for name in columns_behind(net, questions)
    }
    shares = {name: share for name, share in shares.items() if share >= _MANY_GAPS}
    gappy = [f"{share:.0%} of {name}" for name, share in shares.items() if share < 1]
    if gappy:
        yield (
            f"The table lacks {listing(gappy)}. The answer assumes that whether a cell is empty "
            "depends only on the study's observed cells, and not on its own value."
        )
        has_states = any(name in net.states and not net.is_number(name) for name in shares)
        if has_states and not net.graph:
            yield "`bdl query --missing-sensitivity` shows how much that matters."
        bounded = [question for question in questions if has_bounds(posterior, question)]
        for question in bounded[:_MOST_BOUNDS]:
            yield str(replace(bounds_on(posterior, question), caveats=()))
