"""The truth, and the answer from weighting by the true chances with no cheap cell hidden."""

from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from tests.benchmarks.gauntlet.world import population


class Answer(NamedTuple):
    value: float
    lower: float
    upper: float


@cache
def truth(world, question, where=""):
    table = population(world)
    for condition in filter(None, [where, question.where]):
        table = table.query(condition)
    return question.route(table, np.full(len(table), 1 / len(table))).value


def weighted(study, question):
    """It knows nothing of what a plan or a protocol buys later."""
    whole, design = study.whole, study.recipe.sample.columns
    last_bought = [name for name in study.costly if name in question.words][-1]
    weights = 1 / study.chances[last_bought]
    if "weight_column" in design:
        weights *= whole[design["weight_column"]]
    is_used = study.is_tested[last_bought]
    if question.where:
        is_used = is_used & whole.eval(question.where)
    weights = (weights[is_used] / weights[is_used].sum()).to_numpy()

    try:
        with np.errstate(all="ignore"):
            solution = question.route(whole[is_used], weights)
            errors = pd.Series(0.0, whole.index)
            errors[is_used] = weights * solution.influence
            return Answer(solution.value, *solution.limits(_margin(errors, is_used, whole, design)))
    except (np.linalg.LinAlgError, ValueError, IndexError):
        if not study.recipe.is_thin:
            raise
        return Answer(np.nan, -np.inf, np.inf)


def _margin(errors, is_used, whole, design):
    """Half the interval, from the clusters' totals within strata, as in a survey."""
    clusters = whole[design["cluster_column"]] if "cluster_column" in design else whole.index
    strata = whole[design["strata_column"]] if "strata_column" in design else np.zeros(len(whole))
    totals = errors.groupby([strata, clusters]).sum()
    centred = totals - totals.groupby(level=0).transform("mean")
    count = np.float64(clusters[is_used].nunique())
    return stats.t.ppf(0.975, count - 1) * np.sqrt(centred @ centred * count / (count - 1))
