"""The answer to a question, draw by draw or in summary; and the usual questions about a test."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bdl_pymc.data.labels import positive_states, refuse_unknown_positives
from bdl_pymc.display import with_caveats
from bdl_pymc.errors import BDLError
from bdl_pymc.estimation.answers import Answers, warn_of
from bdl_pymc.network.beliefnet import BeliefNet
from bdl_pymc.posterior.summary import MOST_R_HAT
from bdl_pymc.posterior.trace import sample_labels
from bdl_pymc.questions.binding import all_queries, one_query
from bdl_pymc.questions.probability import Probability
from bdl_pymc.questions.question import Question
from bdl_pymc.questions.terms import Term


def query(
    idata: xr.DataTree, event: Mapping[str, Any] | str, given: Mapping[str, Any] | None = None
) -> xr.DataArray:
    """Get the posterior draws of P(event | given), or of any other question.

    A warning says if the graph itself forces the answer, or if the data cannot identify it. If the
    cases have survey weights, the answer is for their population.

    Parameters
    ----------
    idata
        A trace from `fit`, `attach` or `read_trace`.
    event
        {variable: state}, or a question as text. That may hold P() and odds(), sets such as
        "stage in {II, III}", ranges such as "age >= 55", do(), + - * /, numbers and log().
    given
        {variable: state}, to add to the conditions.

    Returns
    -------
    xarray.DataArray
        The answer under each draw, with dimensions (chain, draw). `attrs["estimator"]` is as in
        `query_summary`.

    Examples
    --------
    >>> import bdl_pymc as bdl
    >>> prior = {"B": [[800, 200], [500, 500]]}
    >>> net = bdl.BeliefNet({"A": ["no", "yes"], "B": ["low", "high"]}, {"B": ["A"]}, prior)
    >>> idata = bdl.fit(net, method="exact", random_seed=1)
    >>> round(bdl.query(idata, "P(B=high | A=yes) - P(B=high | A=no)").mean().item(), 2)
    0.3
    """
    answers = Answers.of(idata)
    question = one_query(answers.posterior.net, event, given)
    draws = np.array(answers.by_chain(answers.draws(question)))
    doubts, assumptions = answers.caveats([question])
    warn_of(doubts)
    attrs = {"estimator": answers.estimator(question).name}
    if assumptions:
        attrs["caveats"] = " ".join(assumptions)
    return xr.DataArray(draws, sample_labels(idata), ("chain", "draw"), str(question), attrs)


def query_summary(
    idata: xr.DataTree, queries: str | Sequence[str], ci_prob: float = 0.95
) -> pd.DataFrame:
    """Answer questions, each with an estimate and a credible interval.

    A variable without a state stands for each of its states, as in "P(relapse=yes | central)".
    `attrs["caveats"]` lists what the answers assume. A warning says if the chains disagree.

    Parameters
    ----------
    idata
        A trace from `fit`, `attach` or `read_trace`.
    queries
        One question or several, written as text in the way that `query` describes.
    ci_prob
        The probability that the equal-tailed credible interval holds.

    Returns
    -------
    pandas.DataFrame
        One row for each answer, with the columns of `summary`, and the `estimator` that gave it:
        "plug-in", "imputation" or "AIPW". The last two add noise of their own to each draw, so
        their `r_hat` and `ess_bulk` are the worst among the sampled quantities behind the answer.

    Examples
    --------
    >>> import bdl_pymc as bdl
    >>> net = bdl.BeliefNet({"stage": bdl.Ordered(["I", "II", "III"])}, prior=1000)
    >>> idata = bdl.fit(net, method="exact", random_seed=1)
    >>> bdl.query_summary(idata, ["P(stage >= II)", "odds(stage=I)"])[["mean"]].round(2)
                    mean
    P(stage >= II)  0.67
    odds(stage=I)   0.50
    """
    answers = Answers.of(idata)
    return summary_with_caveats(answers, all_queries(answers.posterior.net, queries), ci_prob)


def summary_with_caveats(
    answers: Answers, questions: Sequence[Question], ci_prob: float
) -> pd.DataFrame:
    """It warns of any doubts, and keeps the assumptions with the table."""
    table = answers.summary(questions, ci_prob)
    doubts, assumptions = answers.caveats(questions)
    # A low ESS alone is no warning here, since the table gives the MCSE that follows from it.
    unmixed = table[table["r_hat"] > MOST_R_HAT]
    warn_of([*doubts, *answers.poor_mixing(unmixed)])
    return with_caveats(table, assumptions)


def accuracy(
    idata: xr.DataTree,
    condition: str,
    tests: str | Sequence[str] | None = None,
    positive: Any = None,
    ci_prob: float = 0.95,
) -> pd.DataFrame:
    """A condition's prevalence, and each test's sensitivity, specificity and predictive values.

    Parameters
    ----------
    idata
        A trace from `fit`, `attach` or `read_trace`.
    condition
        The variable that holds the true state. It need never be observed.
    tests
        By default, its children.
    positive
        The names of the positive states, unless they are evident, as "yes" is beside "no". Several
        states of one variable may count as positive.
    ci_prob
        The probability that the equal-tailed credible interval holds.

    Returns
    -------
    pandas.DataFrame
        The columns of `query_summary`, in rows such as "sensitivity of stool". The column
        `question` has each row as text, for `query` or as a `target`.

    Examples
    --------
    >>> import bdl_pymc as bdl
    >>> idata = bdl.fit(*bdl.load_example("strongyloides"), random_seed=1, progressbar=False)
    >>> bdl.accuracy(idata, "infection", "stool")["mean"].round(1)
    prevalence of infection               0.8
    sensitivity of stool                  0.3
    specificity of stool                  1.0
    positive predictive value of stool    1.0
    negative predictive value of stool    0.3
    Name: mean, dtype: float64
    """
    answers = Answers.of(idata)
    net = answers.posterior.net
    net.index(condition)
    if tests is None:
        tests = [child for parent, child in net.arcs if parent == condition]
    tests = [tests] if isinstance(tests, str) or not np.iterable(tests) else list(tests)
    if not tests or net.index(condition) in list(map(net.index, tests)):
        raise BDLError(f"Name the tests of {condition}: one or more other variables of the net.")
    refuse_unknown_positives(positive, [net.states[name] for name in [condition, *tests]])

    present, absent = _sides(net, condition, positive)
    measures = {f"prevalence of {condition}": Probability(present)}
    for test in tests:
        says_yes, says_no = _sides(net, test, positive)
        measures |= {
            f"sensitivity of {test}": Probability(says_yes, present),
            f"specificity of {test}": Probability(says_no, absent),
            f"positive predictive value of {test}": Probability(present, says_yes),
            f"negative predictive value of {test}": Probability(absent, says_no),
        }
    questions = list(measures.values())
    table = summary_with_caveats(answers, questions, ci_prob)
    table.index = pd.Index(list(measures), dtype=str)
    table["question"] = [question.formula() for question in questions]
    return table


def _sides(net: BeliefNet, variable: str, positive: Any) -> list[tuple[Term]]:
    """That a variable is positive, and that it is not."""
    states, sides = net.states[variable], []
    is_positive = positive_states(variable, states, positive)
    for mask in (is_positive, ~is_positive):
        chosen = np.flatnonzero(mask).tolist()
        operator, words = "=" if len(chosen) == 1 else "in", tuple(states[k] for k in chosen)
        sides.append((Term(variable, frozenset(chosen), operator, words),))
    return sides
