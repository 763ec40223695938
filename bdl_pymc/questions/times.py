"""Whether a table's times of follow-up can mean what a question takes them for.

Shapes: N cases.
"""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from bdl_pymc.data.id_column import names_a_case
from bdl_pymc.errors import BDLError
from bdl_pymc.posterior.draws import Posterior
from bdl_pymc.questions.applicability import conditions_of_all
from bdl_pymc.questions.question import Estimand
from bdl_pymc.questions.regressions import Coefficient, Risk
from bdl_pymc.questions.support import has_event, seen_to_hold

_FEWEST_PAIRS, _NEARLY_ALL = 5, 0.9  # of rows that start where the one before them stopped
_CHANCE = 1e-4  # a pattern that luck would give more often than this proves nothing
_YEAR_2200, _SERIAL_DATES = 84_000, (30_000, 60_000)  # in days since 1970, and since 1900


def refuse_unsound_times(posterior: Posterior, estimand: Estimand) -> None:
    """Of the cases that are seen to be in its group. The draws play no part."""
    if (time := estimand.follow_up) is None or not len(posterior.cases.ids):
        return
    net, size = posterior.net, len(posterior.cases.ids)
    applying = conditions_of_all(net, estimand.columns)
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
    if time.entry and net.study.dates.keys() & set(time.entry.variables) and (entries < 0).any():
        raise BDLError(
            f"The time {time.entry} is negative in {_some(posterior, rows[entries < 0])}."
        )
    if time.has_late_entries and (is_instant := events & (exits == entries)).any():
        raise BDLError(
            f"{time.exit} equals {time.entry} in {_some(posterior, rows[is_instant])}, so the "
            "event came in no time at risk. If it came on the day of entry, add half a day to the "
            "exit."
        )
    spells = pd.DataFrame({"entry": entries, "exit": exits, "event": events}, rows)
    if time.entry is None:
        _refuse_rows_that_join_up(posterior, estimand, spells)
    if posterior.cases.clusters is not None:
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
    if posterior.cases.limits_of(name) is not None:
        raise BDLError(
            f"Some times in {name} are ranges, such as 412+. Write the time alone, since the "
            "event's column says whether follow-up ended with no event."
        )
    seen = numbers[~np.isnan(numbers)]
    if name in posterior.net.study.dates and (seen > _YEAR_2200).any():
        raise BDLError(
            f"{name} has a date after 2200 in {_some(posterior, rows[numbers > _YEAR_2200])}. For "
            "a case with no event, give the date on which it was last seen."
        )
    if stands_alone and len(seen) and ((seen > _SERIAL_DATES[0]) & (seen < _SERIAL_DATES[1])).all():
        raise BDLError(
            f"{name} seems to hold a spreadsheet's numbers for dates, and no durations. Subtract "
            f"the date from which time is counted, as in {name} - enrolled."
        )
    is_year, months, days = abs(seen // 10_000 - 2000) <= 100, seen // 100 % 100, seen % 100
    if len(seen) and (is_year & (months >= 1) & (months <= 12) & (days >= 1) & (days <= 31)).all():
        raise BDLError(
            f"{name} seems to hold dates such as {seen[0]:.0f}, whose differences are no "
            "durations. Write them as in 2021-03-14."
        )


def _refuse_rows_that_join_up(
    posterior: Posterior, estimand: Estimand, spells: pd.DataFrame
) -> None:
    """If some column holds the exit of the row above, wherever it is not at its least."""
    if posterior.cases.clusters is not None:
        order = np.lexsort((spells["exit"], posterior.cases.clusters[spells.index]))
        arrangements = [spells, spells.iloc[order]]
    else:
        arrangements = [spells]
    for name in posterior.net.covariates:
        if name in estimand.columns or not posterior.net.is_number(name):
            continue
        for rows in arrangements:
            starts = pd.Series(posterior.numbers(name)[rows.index], rows.index)
            is_later = starts > starts.min()
            joins_up = np.isclose(starts, rows["exit"].shift()) & (starts < rows["exit"])
            if joins_up[is_later].sum() >= max(_FEWEST_PAIRS, _NEARLY_ALL * is_later.sum()):
                raise _no_entry(estimand, name)


def _refuse_repeated_subjects(
    posterior: Posterior, estimand: Estimand, spells: pd.DataFrame
) -> None:
    """A cluster may be a clinic. It is a subject if its heading, or its events, say so."""
    time, by_subject = estimand.follow_up, spells.groupby("subject")
    assert time is not None
    before, sizes = by_subject.shift(), by_subject["exit"].transform("size")
    is_last = spells["exit"] == by_subject["exit"].transform("max")
    ends_in_events = is_last[spells["event"]].all() and (
        np.log(is_last.groupby(spells["subject"]).transform("sum") / sizes)[spells["event"]].sum()
        < np.log(_CHANCE)
    )
    is_named = names_a_case(posterior.net.study.cluster_column or "")
    if time.entry is None and sizes.max() > 1 and (is_named or ends_in_events):
        raise _no_entry(estimand, "start")
    if not time.has_late_entries:
        return
    if ends_in_events and (overlaps := spells["entry"] < before["exit"] - 1e-9).any():
        raise BDLError(
            "A subject's periods overlap in "
            f"{_some(posterior, spells.index[overlaps].to_numpy())}, which would count it twice. "
            f"Each {time.entry} must be no earlier than the last {time.exit}."
        )
    follows_event = before["event"].eq(True) & (spells["entry"] >= before["exit"])
    joins_up = np.isclose(spells["entry"], before["exit"])[before["exit"].notna()]
    is_subject = is_named or (len(joins_up) >= _FEWEST_PAIRS and joins_up.mean() >= _NEARLY_ALL)
    if isinstance(estimand, Risk) and is_subject and follows_event.any():
        raise BDLError(
            f"{estimand} is the risk of a first event, but follow-up goes on after one in "
            f"{_some(posterior, spells.index[follows_event].to_numpy())}. Keep to the rows up to "
            "each first event, with a condition such as `| episode=1`. cox() takes them all."
        )


def _no_entry(estimand: Estimand, start: str) -> BDLError:
    assert estimand.follow_up is not None
    time = estimand.follow_up.exit
    return BDLError(
        f"A subject has several rows, and {estimand} gives them no time of entry. If each row is "
        f"one period of follow-up, put its start before its end: ({start}, {time.variables[0]}, "
        f"...), with the subject as the cluster column. If they are separate spells, each timed "
        f"from zero, say so: (0, {time}, ...)."
    )


def _some(posterior: Posterior, rows: np.ndarray) -> str:
    first = posterior.cases.ids[rows[0]]
    return f"the case {first}" if len(rows) == 1 else f"{len(rows):,} cases, such as {first}"
