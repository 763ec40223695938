"""Choosing each variable's covariates, by one rule.

A column that predicts who was tested is used, or we stop and ask. So every column is used, but for
those that the user leaves out, and those that cannot serve as they are and tell nothing of the
choice. The clusters serve as predictors unless the tests were bought by the cluster. A column does
not count as used if our reading of it loses the part that predicts.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from bdl_pymc.data.covariates import is_factor, levels_of, positions_in
from bdl_pymc.two_phase.question_first.columns import ColumnProfile, Unusable
from bdl_pymc.two_phase.question_first.leaks import (
    comes_with,
    filled_after,
    leak_in,
    records_of_testing,
)
from bdl_pymc.two_phase.question_first.raw_text import example_of_loss, rows_to_examine
from bdl_pymc.two_phase.question_first.selection import Selection
from bdl_pymc.two_phase.question_first.stops import Stop, name_it_as

_LARGE_CLUSTER = 20  # rows; such a cluster is a site, and a later round may well go by it
_RECODE = (
    "To use it, put what may have mattered in a column of its own, as plain numbers or as a few "
    "words."
)


@dataclass
class Predictors:
    """The outcome of the rule."""

    by_variable: dict[str, list[str]] = field(default_factory=dict)
    left_out: dict[str, str] = field(default_factory=dict)  # by column, why
    stops: list[Stop] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def choose_predictors(
    columns: Sequence[ColumnProfile],
    variables: Sequence[str],
    wanted: Collection[str],
    kept: Collection[str],
    cluster: str | None,
    per_cluster: Collection[str],
) -> Predictors:
    """Apply the rule to some columns, for `variables` from the most often seen to the least.

    The question or an option names the `wanted` columns. They are used, as are those `kept`.
    """
    settled = {*wanted, *kept}
    unusable = [
        column
        for column in columns
        if column.name not in (*variables, *settled, cluster) and column.why_unusable()
    ]
    chosen = Predictors(left_out={column.name: str(column.why_unusable()) for column in unusable})
    usable = {column.name: column for column in columns if column.name not in chosen.left_out}
    names = [name for name in usable if name not in variables]
    clusters = usable[cluster] if cluster in names and cluster not in settled else None
    doubted = {name for name in names if name not in settled and name != cluster}

    for place, variable in reversed(list(enumerate(variables))):
        selection = None
        if variable in usable and 0 < usable[variable].gaps < 1:
            result = usable[variable].as_covariate
            if variable != variables[-1]:
                names = _known_before(result, names, usable, doubted, chosen)
            known = [name for name in [*variables[:place], *names] if name in usable]
            in_use = {name: usable[name].as_covariate for name in known if name != cluster}
            asked_about = [name for name in in_use if name in doubted]
            selection = Selection(result.notna().to_numpy(), in_use)
            chosen.stops += filter(None, (leak_in(in_use[name], result) for name in asked_about))
            chosen.stops += records_of_testing(in_use, asked_about, result)
            for name in names:
                if name not in kept and name != cluster:
                    stop = filled_after(usable[name], result, selection)
                    if stop:
                        chosen.stops.append(
                            stop._replace(leave_out_if="") if name in wanted else stop
                        )
        chosen.by_variable[variable] = names
        if clusters and (variable in per_cluster or not _clusters_predict(clusters, selection)):
            chosen.by_variable[variable] = [name for name in names if name != cluster]
        elif clusters and selection and (stop := _cluster_stop(clusters, selection, variable)):
            chosen.stops.append(stop)
        if selection is None:
            continue
        examined = [*(usable[name] for name in names if name != cluster), *unusable]
        used = [
            name for name in [*variables[:place], *chosen.by_variable[variable]] if name in usable
        ]
        losses = _losses(
            examined, {name: usable[name] for name in used}, selection, usable.get(cluster or "")
        )
        for column, example in losses:
            _settle_loss(column, example, variable, wanted, kept, chosen)
        chosen.stops += _telling(unusable, selection, variable)
    chosen.by_variable = {variable: chosen.by_variable[variable] for variable in variables}
    return chosen


def _known_before(
    result: pd.Series,
    names: list[str],
    columns: Mapping[str, ColumnProfile],
    doubted: Collection[str],
    chosen: Predictors,
) -> list[str]:
    """Drop the columns that came with a result, and note them. Later variables have used them."""
    came_with = [
        name for name in names if name in doubted and comes_with(columns[name].as_covariate, result)
    ]
    chosen.notes += [
        f"{name} is filled only where {result.name} is, so it predicts only what was bought later."
        for name in came_with
    ]
    return [name for name in names if name not in came_with]


def _losses(
    examined: Sequence[ColumnProfile],
    used: Mapping[str, ColumnProfile],
    selection: Selection,
    clusters: ColumnProfile | None,
) -> Iterator[tuple[ColumnProfile, str]]:
    """Find the columns whose reading loses what tells who was tested, each with an example."""
    whole = None
    if clusters and selection.took_whole(_numbered(clusters)):
        whole = _numbered(clusters)
    elif clusters and clusters.name in used:  # a site's size tells nothing beyond the site
        in_use = {name: column.as_covariate for name, column in used.items()}
        selection = Selection(selection.is_tested, in_use)
    rows = rows_to_examine(len(selection.is_tested), whole)
    for column in examined:
        if example := example_of_loss(column, selection, rows):
            yield column, example


def _settle_loss(
    column: ColumnProfile,
    example: str,
    variable: str,
    wanted: Collection[str],
    kept: Collection[str],
    chosen: Predictors,
) -> None:
    """Ask about a column that is read with a loss, unless the user has accepted that reading."""
    name, fault = column.name, column.why_unusable()
    doubt = f"predicts who was tested for {variable} in a way that is lost as we read it. {example}"
    ways = [_RECODE]
    if not fault and not is_factor(column.as_covariate):
        ways.append(
            "It is read as one number, so if its values are codes, put a letter before each."
        )
    if fault is Unusable.TAKEN_AS_ID:
        ways.append(name_it_as("id", name, "it only names the cases"))
    # To keep a column that cannot serve at all would only seem to use it.
    can_be_kept = name in wanted or not fault
    if name in kept and can_be_kept:
        chosen.notes.append(f"{name} is kept, but {doubt}. {_RECODE}")
        return
    leave_out_if = "" if name in wanted else "it had no part in that choice"
    keep_if = "what is lost had no part in that choice" if can_be_kept else ""
    chosen.stops.append(Stop(name, doubt, leave_out_if, keep_if, " ".join(ways)))


def _telling(
    unusable: Sequence[ColumnProfile], selection: Selection, variable: str
) -> Iterator[Stop]:
    """Ask about each column that cannot serve as it is, and yet tells who was tested."""
    for column in unusable:
        name, fault = column.name, column.why_unusable()
        if fault is Unusable.CONSTANT:
            continue
        if not selection.is_told_by(column.as_covariate):
            continue
        doubt = f"predicts who was tested for {variable}, but would be no predictor ({fault})"
        leave_out_if, keep_if = "it had no part in that choice", "it may have had a part"
        if fault is Unusable.TAKEN_AS_ID:
            keep_if = "it is a rank or a score, or may have had a part in that choice"
            yield Stop(
                name,
                doubt,
                "it is of no use",
                keep_if,
                name_it_as("id", name, "it names the cases"),
            )
        elif fault is Unusable.SHARES_HEADING:
            rename = "To keep it, give each of them a heading of its own."
            yield Stop(name, doubt, leave_out_if, "", rename)
        elif fault is Unusable.NO_HEADING:
            yield Stop(name, doubt, leave_out_if, "", "To keep it, give it a heading.")
        else:
            yield Stop(name, doubt, leave_out_if, keep_if)


def _numbered(clusters: ColumnProfile) -> np.ndarray:
    return positions_in(levels_of(clusters.as_covariate), clusters.as_covariate) + 1


def _are_large(clusters: ColumnProfile) -> bool:
    return clusters.seen >= _LARGE_CLUSTER * len(clusters.values) and not clusters.why_unusable()


def _clusters_predict(clusters: ColumnProfile, selection: Selection | None) -> bool:
    if selection is None:
        return _are_large(clusters)
    # Clusters that were tested whole or not at all were the units of choice, and no reason for it.
    if selection.took_whole(_numbered(clusters)):
        return False
    return _are_large(clusters) or selection.is_told_by(clusters.as_covariate)


def _cluster_stop(clusters: ColumnProfile, selection: Selection, variable: str) -> Stop | None:
    if selection.passed_over(_numbered(clusters)):
        doubt = f"names the clusters, and in many of them nobody was tested for {variable}"
    elif not _are_large(clusters):
        doubt = (
            f"names the clusters, and predicts who was tested for {variable}, but they are so "
            "small that they can correct only a part of that. It is best to add a column that "
            "says why some clusters were tested more"
        )
    else:
        return None
    return Stop(
        clusters.name,
        doubt,
        "the clusters to test were drawn at random, or by the other columns",
        "they were chosen in some other way",
        "It marks the clusters either way, and the question is whether it is a predictor too.",
    )
