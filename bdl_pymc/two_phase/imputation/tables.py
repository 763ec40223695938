"""A study's cases, with the gaps filled in the columns that a question reads.

An answer takes only the covariates from these tables, and treats the costly variables in its own
way. They are in the chain all the same, since a covariate's gap must be drawn given their values.

Shapes: N cases.
"""

import math
import zlib
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from bdl_pymc.constants import FOLDS, IMPUTATIONS, SMALL_PILOT
from bdl_pymc.data.covariates import FEW_LEVELS, is_factor
from bdl_pymc.data.features import Features
from bdl_pymc.errors import NoSupportError
from bdl_pymc.questions.question import Estimand
from bdl_pymc.questions.times import durations
from bdl_pymc.two_phase.cohort import Cohort
from bdl_pymc.two_phase.imputation.chain import Chain, Filled

_MOST_OTHERS = 6  # columns with gaps that are filled only to predict the question's own


def imputation_count(cohort: Cohort, columns: Sequence[str]) -> int:
    """About one for each percent of the cases that lack a covariate (White, Royston and Wood)."""
    gaps = [cohort.gaps_in(name) for name in cohort.incomplete(columns)]
    count = np.clip(math.ceil(100 * np.any(gaps, axis=0).mean()), *IMPUTATIONS)
    return int(min(count, len(cohort.posterior.draws)))


def imputed_covariates(
    cohort: Cohort, estimand: Estimand, columns: Sequence[str]
) -> Iterator[Filled]:
    """They are the same for the same trace and columns, so that answers combine draw by draw."""
    seed = int(cohort.posterior.generator(None).integers(2**63))
    rng = np.random.default_rng([seed, zlib.crc32(repr(list(columns)).encode())])
    chain = chain_for(cohort, [estimand], columns, cohort.posterior.frame(), rng)
    for _ in range(imputation_count(cohort, columns)):
        filled = chain.next_table()
        yield {name: filled[name] for name in cohort.incomplete(columns)}


def chain_for(
    cohort: Cohort,
    estimands: Sequence[Estimand],
    columns: Sequence[str],
    variables: pd.DataFrame,
    rng: np.random.Generator,
) -> Chain:
    """It fills the columns behind some estimands, but for any variable with too few results."""
    times = durations(cohort.posterior, estimands)
    table = cohort.with_survey_weights(variables.join([cohort.covariates, times.dropna(axis=1)]))
    for name in cohort.incomplete(columns):
        if (seen := table[name].count()) < FOLDS:
            raise NoSupportError(
                f"Too few cases have {name} for its gaps to be imputed: {seen}, where {FOLDS} are "
                "needed."
            )
    gappy = [name for name in (*variables, *cohort.covariates) if cohort.gaps_in(name).any()]
    asked = [name for name in gappy if name in columns and table[name].count() >= FOLDS]
    others = [name for name in gappy if name not in columns and table[name].count() >= SMALL_PILOT]
    filled = [*asked, *_most_telling(table, others, asked)]
    table = table.drop(columns=[name for name in gappy if name not in filled])
    gaps = {name: cohort.gaps_in(name) for name in filled}
    # The outcome comes first, and then any time at risk.
    return Chain(table, gaps, [columns[0], *times, *columns[1:]], cohort.cases.clusters, rng)


def _most_telling(table: pd.DataFrame, others: list[str], asked: list[str]) -> list[str]:
    """Of some other columns with gaps, those that go most with the asked ones, or their gaps."""
    others = [n for n in others if not is_factor(table[n]) or table[n].nunique() <= FEW_LEVELS]
    others = [name for name in others if table[name].nunique() > 1]
    if len(others) <= _MOST_OTHERS or not asked:
        return others[:_MOST_OTHERS]
    wanted = Features(table[asked]).of(table)

    def strength(name: str) -> float:
        is_seen = table[name].notna().to_numpy()
        own = Features(table.loc[is_seen, [name]]).of(table[is_seen])
        centred = wanted[is_seen] - wanted[is_seen].mean(axis=0)
        return float(np.abs(own.T @ centred).max() / np.sqrt(is_seen.sum()))

    return sorted(others, key=strength)[-_MOST_OTHERS:]


def typical_covariates(cohort: Cohort, names: Sequence[str]) -> Filled:
    """Each gap takes its column's middle or commonest value. That serves a plan, and no answer.

    A plan may go only by what is known of a case before its test, which an imputation is not.
    """
    filled = {}
    for name in names:
        cells = cohort.covariates[name]
        if cells.count():
            is_level = is_factor(cells)
            typical = cells.mode().iloc[0] if is_level else cells.quantile(interpolation="lower")
            filled[name] = cells.mask(cohort.gaps_in(name), typical)
    return filled
