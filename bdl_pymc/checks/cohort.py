"""Who was tested: the cohort by tested and untested, and by their propensities.

These tables are for handing on, so no group of one to nine cases can be read or worked out from
them. A small group is merged with others, and a column that cannot be shown so is left out.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from bdl_pymc.buying.groups import SMALLEST_GROUP
from bdl_pymc.checks.counts import has_small_group
from bdl_pymc.checks.opinion import unseen_behind
from bdl_pymc.data.covariates import FEW_LEVELS, is_factor
from bdl_pymc.data.labels import label
from bdl_pymc.errors import BDLError
from bdl_pymc.estimation.answers import Answers
from bdl_pymc.posterior.draws import Posterior
from bdl_pymc.questions.question import Question
from bdl_pymc.two_phase.aipw import AIPW

_MOST_COLUMNS = 15
_MOST_LEVELS = 6
_BANDS = (0, 0.01, 0.02, 0.05, 0.1, 0.2, 0.35, 0.5, 0.75, 0.9, 1)


class Tested(NamedTuple):
    variables: list[str]  # those with gaps that the questions read
    mask: np.ndarray  # (N,) the cases that have them all
    propensities: np.ndarray  # (N,) of having them all

    @property
    def can_be_shown(self) -> bool:
        return min(self.mask.sum(), (~self.mask).sum()) >= SMALLEST_GROUP


def who_was_tested(answers: Answers, questions: Sequence[Question]) -> Tested | None:
    """Go by the estimand that fewest cases answer directly. With no gaps to weight, give None."""
    if unseen_behind(answers.posterior, questions):
        return None
    try:
        completions = answers.instance(AIPW).completions(questions)
    except BDLError:  # the cases alone give no answer, as where it reads too many variables
        return None
    weightings = [completion.weighting for completion in completions]
    fewest = min(weightings, key=lambda weighting: np.count_nonzero(weighting.inverse_propensities))
    if not fewest.variables:
        return None
    return Tested(list(fewest.variables), fewest.inverse_propensities > 0, fewest.propensities)


def cohort_table(posterior: Posterior, tested: Tested) -> pd.DataFrame:
    """The columns in which the tested differ most from the untested, as text."""
    cases, frame = posterior.cases, posterior.frame().drop(columns=tested.variables)
    columns = dict(frame.items())
    if cases.covariates is not None:
        columns |= dict(cases.covariates)
    described = []
    for column in columns.values():
        is_dates = column.name in posterior.net.study.dates
        if _has_levels(column) and not is_dates:
            described.append(_of_levels(column, tested.mask))
        else:
            described.append(_of_numbers(column, tested.mask, _month if is_dates else _rounded))
    described.sort(key=lambda description: -description[0])
    rows = [row for _, column_rows in described[:_MOST_COLUMNS] for row in column_rows]
    headings = f"Tested ({tested.mask.sum():,})", f"Not tested ({(~tested.mask).sum():,})"
    return pd.DataFrame(rows, columns=["", *headings])


type Rows = tuple[float, list[tuple[str, ...]]]  # led by the standardised difference


def _has_levels(column: pd.Series) -> bool:
    return is_factor(column) or column.head(1_000).nunique() <= FEW_LEVELS // 2


def _rounded(value: float) -> str:
    return f"{float(f'{value:.4g}'):,.10g}"


def _month(day: float) -> str:
    return str(np.datetime64(int(day), "D").astype("datetime64[M]"))


def _of_numbers(column: pd.Series, mask: np.ndarray, spell: Callable[[float], str]) -> Rows:
    sides = [column[side].dropna().to_numpy() for side in (mask, ~mask)]
    if min(map(len, sides)) < SMALLEST_GROUP:
        return 0, []
    cells = []
    for values in sides:
        median, lower, upper = map(spell, np.quantile(values, [0.5, 0.25, 0.75]))
        cells.append(f"{median} ({lower} to {upper})")
    difference = abs(sides[0].mean() - sides[1].mean()) / (column.std() or 1)
    return difference, [(f"{column.name}, median (quartiles)", *cells)]


def _of_levels(column: pd.Series, mask: np.ndarray) -> Rows:
    codes, levels = pd.factorize(column, sort=True)
    counts = np.column_stack(
        [np.bincount(codes[side] + 1, minlength=len(levels) + 1) for side in (mask, ~mask)]
    )  # the gaps come first
    totals = counts.sum(axis=0)
    largest = np.argsort(-counts[1:].sum(axis=1), kind="stable") + 1
    shown = [level for level in largest if not has_small_group(counts[level])][:_MOST_LEVELS]
    while shown and has_small_group(totals - counts[shown].sum(axis=0)):
        shown.pop()
    groups = {f"{column.name}={label(levels[level - 1])}": counts[level] for level in sorted(shown)}
    rest = totals - counts[shown].sum(axis=0)
    if shown and rest.any():
        if (rest == counts[0]).all():
            kind = "empty"
        elif counts[0].any():
            kind = "other or empty"
        else:
            kind = "other"
        groups[f"{column.name}: {kind}"] = rest
    shares, overall = counts[shown] / totals, counts[shown].sum(axis=1) / totals.sum()
    differences = abs(shares[:, 0] - shares[:, 1]) / np.sqrt(overall * (1 - overall) + 1e-12)
    rows = []
    for name, by_side in groups.items():
        pairs = zip(by_side, totals, strict=True)
        cells = [f"{count:,} ({count / total:.0%})" for count, total in pairs]
        rows.append((name, *cells))
    return differences.max(initial=0), rows


def propensity_bands(tested: Tested) -> Iterator[tuple[str, int, int]]:
    """Ranges of the fitted propensity, each with its numbers of tested and of untested cases."""
    counts = np.column_stack(
        [
            np.histogram(tested.propensities[side].clip(0, 1), _BANDS)[0]
            for side in (tested.mask, ~tested.mask)
        ]
    )
    start = 0
    for end in range(1, len(_BANDS)):
        in_band, rest = counts[start:end].sum(axis=0), counts[end:].sum(axis=0)
        if not in_band.any():
            start = end
        elif not has_small_group(in_band) and not has_small_group(rest):
            yield f"{_BANDS[start]:.0%} to {_BANDS[end]:.0%}", int(in_band[0]), int(in_band[1])
            start = end
