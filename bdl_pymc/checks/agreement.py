"""How well a cheap column agrees with the costly one of which it is a record.

A column is taken for such a record if it has the same two states. The counts are those of the
tested cases. The measures are for the whole cohort, since who was tested often followed the record.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pandas as pd

from bdl_pymc.checks.counts import has_small_group
from bdl_pymc.checks.findings import Interval, Line
from bdl_pymc.data.labels import label
from bdl_pymc.errors import BDLError
from bdl_pymc.estimation.answers import Answers
from bdl_pymc.posterior.draws import Posterior
from bdl_pymc.questions.binding import one_query

_LEAST_KAPPA = 0.4  # by custom, moderate agreement; sharing the states yes and no makes no record
_MOST_RECORDS = 3


class Agreement(NamedTuple):
    record: str
    variable: str
    counts: pd.DataFrame | None  # None if any is small enough to describe a few cases
    measures: list[Line]


def agreements(answers: Answers, variables: Sequence[str], asked: Sequence[str]) -> list[Agreement]:
    """For some costly variables. The other `asked` columns are about something else."""
    posterior, found = answers.posterior, []
    net = posterior.net
    others = [name for name in (*net.variables, *net.covariates) if name not in asked]
    for variable in variables:
        for record, counts in _records_of(posterior, variable, others):
            with suppress(BDLError):  # the tested cases cannot give one of the measures
                found.append(_agreement(answers, record, variable, counts))
    return found[:_MOST_RECORDS]


def _records_of(
    posterior: Posterior, variable: str, columns: Sequence[str]
) -> Iterator[tuple[str, np.ndarray]]:
    """Each with its counts (2, 2), by the record and then the variable, in the latter's order."""
    states, results = list(posterior.net.states[variable]), posterior.positions(variable)
    for name in columns:
        levels = posterior.net.values_of(name)
        if not len(levels) == len(states) == 2 or set(map(label, levels)) != set(states):
            continue
        positions = posterior.positions(name)
        has_both = (positions >= 0) & (results >= 0)
        recorded = np.array([states.index(label(level)) for level in levels])[positions[has_both]]
        counts = np.bincount(2 * recorded + results[has_both], minlength=4).reshape(2, 2)
        by_chance = counts.sum(axis=0) @ counts.sum(axis=1) / max(int(counts.sum()), 1)
        if counts.trace() - by_chance > _LEAST_KAPPA * (counts.sum() - by_chance) > 0:
            yield name, counts


def _agreement(answers: Answers, record: str, variable: str, counts: np.ndarray) -> Agreement:
    net, measures = answers.posterior.net, []
    states = net.states[variable]
    for state in reversed(states):
        for name, event, given in (
            (f"Sensitivity for {state}", record, variable),
            (f"Predictive value of {state}", variable, record),
        ):
            draws = answers.draws(one_query(net, {event: state}, {given: state}))
            measures.append(Line(name, Interval.of(draws, by_median=False)))
    table = None
    if not has_small_group(counts):
        rows, columns = ([f"{name}={state}" for state in states] for name in (record, variable))
        table = pd.DataFrame(counts, rows, columns)
    return Agreement(record, variable, table, measures)
