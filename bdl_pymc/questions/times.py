"""Whether a table's times of follow-up can mean what a question takes them for.

Shapes: N cases.
"""

from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd

from bdl_pymc.data.id_column import names_a_case
from bdl_pymc.errors import BDLError
from bdl_pymc.posterior.trace import Posterior
from bdl_pymc.questions.applicability import conditions_of
from bdl_pymc.questions.measures import FollowUp
from bdl_pymc.questions.question import Estimand
from bdl_pymc.questions.regressions import Coefficient, Risk
from bdl_pymc.questions.support import has_event, seen_to_hold

_FEWEST_PAIRS, _NEARLY_ALL = 5, 0.9  # of rows that start where their subject's last one stopped


def refuse_unsound_times(posterior: Posterior, estimand: Estimand) -> None:
    """Of the cases that are seen to be in its group. The draws play no part."""
    if (time := estimand.follow_up) is None or not len(posterior.cases.ids):
        return
    net, size = posterior.net, len(posterior.cases.ids)
    applying = [term for name in estimand.columns for term in conditions_of(net, name)]
    rows = np.flatnonzero(seen_to_hold(posterior, [*estimand.subgroup, *applying]))
    for name in time.variables:
        _refuse_column(posterior, name, rows, stands_alone=len(time.variables) == 1)
    exits = time.exit.values(posterior.numbers, size)[rows]
    entries = time.entry.values(posterior.numbers, size)[rows] if time.entry else 0 * exits
    assert isinstance(estimand, Coefficient | Risk)
    outcome = estimand.event if isinstance(estimand, Risk) else estimand.regression.outcome
    events = has_event(posterior, outcome)[rows]

    if (exits < entries).any():
        fault = f"comes before {time.entry}" if time.has_late_entries else "is negative"
        raise BDLError(
            f"The time {time.exit} {fault} in {_some(posterior, rows[exits < entries])}."
        )
    if time.has_late_entries and (is_instant := events & (exits == entries)).any():
        raise BDLError(
            f"{time.exit} equals {time.entry} in {_some(posterior, rows[is_instant])}, so the "
            "event came in no time at risk. If it came on the day of entry, add half a day to the "
            "exit."
        )
    if posterior.cases.clusters is not None:
        spells = pd.DataFrame({"entry": entries, "exit": exits, "event": events}, rows)
        spells = spells.assign(subject=posterior.cases.clusters[rows])
        _refuse_repeated_subjects(posterior, estimand, spells.sort_values(["subject", "exit"]))


def durations(posterior: Posterior, estimands: Iterable[Estimand]) -> pd.DataFrame:
    """The times at risk that no column holds by itself, which help to predict any gaps."""
    found, size = {}, len(posterior.cases.ids)
    for time in (estimand.follow_up for estimand in estimands):
        if time is not None and len(time.variables) > 1:
            entries = time.entry.values(posterior.numbers, size) if time.entry else 0
            found[f"the follow-up ({time})"] = time.exit.values(posterior.numbers, size) - entries
    return pd.DataFrame(found, posterior.cases.ids)


def _refuse_column(posterior: Posterior, name: str, rows: np.ndarray, stands_alone: bool) -> None:
    numbers = posterior.numbers(name)[rows]
    if not stands_alone and np.isnan(numbers).any():
        raise BDLError(
            f"{name} is empty in {_some(posterior, rows[np.isnan(numbers)])}. A time that is made "
            "of several columns needs them all. For a case with no event, give the time at which "
            "it was last seen."
        )
    seen = numbers[~np.isnan(numbers)]
    is_year, months, days = abs(seen // 10_000 - 2000) <= 100, seen // 100 % 100, seen % 100
    if len(seen) and (is_year & (months >= 1) & (months <= 12) & (days >= 1) & (days <= 31)).all():
        raise BDLError(
            f"{name} seems to hold dates such as {seen[0]:.0f}, whose differences are no "
            "durations. Write them as in 2021-03-14."
        )


def _refuse_repeated_subjects(
    posterior: Posterior, estimand: Estimand, spells: pd.DataFrame
) -> None:
    """A cluster may be a clinic. It is a subject if its heading says so, or its rows join up."""
    time, heading = estimand.follow_up, posterior.net.study.cluster_column or ""
    assert time is not None
    before = spells.groupby("subject").shift()
    later = spells.index[before["exit"].notna()]
    starts = list(_columns_of_starts(posterior, time, before["exit"][later]))
    if not len(later) or not (starts or names_a_case(heading)):
        return
    if time.entry is None:
        start = starts[0] if starts else "start"
        raise BDLError(
            f"A subject has several rows, and {estimand} gives them no time of entry. If each row "
            f"is one period of follow-up, put its start before its end: ({start}, {time}, ...). If "
            f"they are separate spells, each timed from zero, say so: (0, {time}, ...)."
        )
    follows_event = before["event"].eq(True) & (spells["entry"] >= before["exit"])
    if isinstance(estimand, Risk) and time.has_late_entries and follows_event.any():
        raise BDLError(
            f"{estimand} is the risk of a first event, but follow-up goes on after one in "
            f"{_some(posterior, spells.index[follows_event].to_numpy())}. Keep to the rows up to "
            "each first event, with a condition such as `| episode=1`. cox() takes them all."
        )


def _columns_of_starts(posterior: Posterior, time: FollowUp, exits: pd.Series) -> Iterator[str]:
    """Those in which some rows hold the `exits` of the rows before them."""
    for name in posterior.net.covariates:
        if len(exits) >= _FEWEST_PAIRS and name not in time.exit.variables:
            joins_up = np.isclose(posterior.numbers(name)[exits.index], exits)
            if joins_up.mean() >= _NEARLY_ALL:
                yield name


def _some(posterior: Posterior, rows: np.ndarray) -> str:
    first = posterior.cases.ids[rows[0]]
    return f"the case {first}" if len(rows) == 1 else f"{len(rows):,} cases, such as {first}"
