"""Completed tables, for an analysis of the user's own. Shapes: N cases."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bdl_pymc.data.covariates import is_factor
from bdl_pymc.errors import whole_number
from bdl_pymc.estimation.answers import Answers
from bdl_pymc.model_based.imputation import completed_by_net
from bdl_pymc.posterior.draws import Posterior
from bdl_pymc.posterior.trace import from_trace
from bdl_pymc.questions.applicability import does_not_apply
from bdl_pymc.questions.binding import all_queries
from bdl_pymc.questions.confounders import columns_behind
from bdl_pymc.questions.question import Question, estimands_of
from bdl_pymc.two_phase.aipw import AIPW
from bdl_pymc.two_phase.cohort import NUMBERS_A_RANGE, Cohort
from bdl_pymc.two_phase.imputation.tables import chain_for
from bdl_pymc.validation import generator


def impute(idata: xr.DataTree, tables: int = 5, random_seed: Any = None) -> list[pd.DataFrame]:
    """Fill in the empty cells several times over, for multiple imputation.

    If the study's answers are corrected, the columns of its own questions are filled by chained
    equations that keep whatever those questions ask about. That includes their covariates. Any
    other variable is filled by the net. A result such as `<0.5` becomes a number within its range.

    Parameters
    ----------
    idata
        A trace from `fit`, `attach` or `read_trace`.
    tables
        The number of completed tables to make.
    random_seed
        A number or a NumPy generator, which makes the result repeatable.

    Returns
    -------
    list of pandas.DataFrame
        Copies of the cases, each filled in under its own draw of the parameters.

    Examples
    --------
    >>> import pandas as pd
    >>> import bdl_pymc as bdl
    >>> net = bdl.BeliefNet({"A": ["no", "yes"]}, prior={"A": [300, 100]})
    >>> idata = bdl.fit(net, pd.DataFrame({"A": ["no", None]}), "exact", random_seed=1)
    >>> [int(table["A"].count()) for table in bdl.impute(idata, tables=3)]
    [2, 2, 2]
    """
    answers, rng = Answers(from_trace(idata)), generator(random_seed)
    posterior, asked = answers.posterior, _corrected_questions(answers)
    net, cases = posterior.net, posterior.cases
    draws = posterior.spaced(whole_number("tables", tables, 1))
    if asked or cases.limits is not None:
        frames = [_completed_in_turn(answers, asked, draw, rng) for draw in draws]
    else:
        frames = [
            frame.join(cases.covariate_table()) for frame in completed_by_net(posterior, draws, rng)
        ]
    stays_empty, variables = does_not_apply(net, cases) & (cases.codes < 0), list(net.variables)
    for frame in frames:
        frame[variables] = frame[variables].mask(stays_empty)
    return frames


def _corrected_questions(answers: Answers) -> list[Question]:
    """The study's own, where their answers do not trust the net."""
    net = answers.posterior.net
    if not net.study.question or answers.posterior.evidence:
        return []
    questions = all_queries(net, net.study.question)
    return [each for each in questions if isinstance(answers.usual_estimator(each), AIPW)]


def _completed_in_turn(
    answers: Answers, asked: list[Question], draw: int, rng: np.random.Generator
) -> pd.DataFrame:
    """First the ranges are drawn, then the questions' columns, and then the rest given those."""
    posterior, cohort = answers.posterior, answers.instance(AIPW).cohort
    columns = columns_behind(posterior.net, asked)
    variables = _with_ranges_drawn(cohort, columns, rng)
    covariates = cohort.covariates.copy()
    if asked:
        chain = chain_for(cohort, estimands_of(asked), columns, variables, rng)
        for name, cells in chain.next_table().items():
            if name in columns:
                (variables if name in variables else covariates)[name] = cells
    (frame,) = completed_by_net(_with_cells(posterior, variables), np.array([draw]), rng)
    return frame.join(covariates)


def _with_ranges_drawn(cohort: Cohort, read: list[str], rng: np.random.Generator) -> pd.DataFrame:
    variables = cohort.posterior.frame()
    for name in filter(cohort.has_ranges, cohort.net.variables):
        regression = cohort.range_model(name, tuple(read))
        points, log_weights = regression.draw((NUMBERS_A_RANGE, 1), rng)
        chosen = (log_weights[..., 0] + rng.gumbel(size=points.shape)).argmax(axis=1)
        numbers = cohort.posterior.numbers(name).copy()
        numbers[regression.is_range] = points[np.arange(len(points)), chosen]
        variables[name] = numbers
    return variables


def _with_cells(posterior: Posterior, variables: pd.DataFrame) -> Posterior:
    """The same draws, as if the cases had shown these cells."""
    net, cases = posterior.net, posterior.cases
    codes = cases.codes.copy()
    for place, name in enumerate(net.variables):
        cells, is_filled = variables[name], variables[name].notna().to_numpy()
        if is_factor(cells):
            codes[:, place] = cells.cat.codes
        else:
            codes[is_filled, place] = net.values_of(name).positions(cells[is_filled].to_numpy())
    numbers = None if cases.numbers is None else variables[list(cases.numbers)]
    return replace(posterior, cases=replace(cases, codes=codes, numbers=numbers, limits=None))
