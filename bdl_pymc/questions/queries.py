"""The answer to a question, draw by draw or in summary."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bdl_pymc.display import with_caveats
from bdl_pymc.posterior.summary import describe
from bdl_pymc.posterior.trace import Posterior, from_trace, sample_labels
from bdl_pymc.questions.binding import all_queries, one_query
from bdl_pymc.questions.forced import warn_if_forced
from bdl_pymc.questions.identification import warn_if_unidentified
from bdl_pymc.questions.population import POPULATION_NOTE, for_population, warn_if_weights_miss_gaps
from bdl_pymc.questions.question import Question, caveats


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
        The answer under each draw, with dimensions (chain, draw).

    Examples
    --------
    >>> import bdl_pymc as bdl
    >>> prior = {"B": [[800, 200], [500, 500]]}
    >>> net = bdl.BeliefNet({"A": ["no", "yes"], "B": ["low", "high"]}, {"B": ["A"]}, prior)
    >>> idata = bdl.fit(net, method="exact", random_seed=1)
    >>> round(bdl.query(idata, "P(B=high | A=yes) - P(B=high | A=no)").mean().item(), 2)
    0.3
    """
    posterior = from_trace(idata, uses_weights=True)
    found = [one_query(posterior.net, event, given)]
    values, notes = answers(posterior, found), notes_on(posterior, found)
    attrs = {"caveats": " ".join(notes)} if notes else {}
    labels = sample_labels(idata)
    return xr.DataArray(values[..., 0], labels, ("chain", "draw"), str(found[0]), attrs)


def query_summary(
    idata: xr.DataTree, queries: str | Sequence[str], ci_prob: float = 0.95
) -> pd.DataFrame:
    """Answer questions, each with an estimate and a credible interval.

    A variable without a state stands for each of its states, as in "P(relapse=yes | central)".
    `attrs["caveats"]` lists what the answers assume.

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
        One row for each answer, with the columns of `summary`.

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
    posterior = from_trace(idata, uses_weights=True)
    found = all_queries(posterior.net, queries)
    table = describe(answers(posterior, found), list(map(str, found)), ci_prob)
    return with_caveats(table, notes_on(posterior, found))


def answers(posterior: Posterior, questions: Sequence[Question]) -> np.ndarray:
    """The draws (chain, draw, Q) of some questions, with a warning if the data cannot decide any.

    Where the cases have survey weights, they are for the population.
    """
    population = for_population(posterior)
    values = np.stack([question.draws(population) for question in questions], axis=-1)
    warn_if_forced(posterior.net, questions)
    warn_if_unidentified(posterior, questions)
    warn_if_weights_miss_gaps(posterior, questions)
    return values.reshape(*posterior.theta.shape[:2], len(questions))


def notes_on(posterior: Posterior, questions: Sequence[Question]) -> list[str]:
    """What must be said wherever their `answers` are shown."""
    weighted = [] if posterior.cases.weights is None else [POPULATION_NOTE]
    return [*caveats(questions), *weighted, *posterior.notes]
