"""What a study must know of its columns of dates."""

from collections.abc import Mapping

from bdl_pymc.data import dates
from bdl_pymc.data.covariates import FEW_LEVELS
from bdl_pymc.data.labels import distinct, label
from bdl_pymc.data.study import Study
from bdl_pymc.data.table import Table
from bdl_pymc.errors import BDLError
from bdl_pymc.two_phase.question_first.stops import Stop


def date_orders(table: Table, positions: Mapping[str, int], study: Study) -> dict[str, str]:
    """Give the order of each column of dates that needs one, and ask where it cannot be told.

    The study keeps them, so that a few new cases are read as the whole table was.
    """
    orders, lines = dict(study.dates), []
    for name, position in positions.items():
        if name in orders or table.column(position).dtype.kind in "iufbM":
            continue
        texts = [label(value) for value in distinct(table.column(position))[1]]
        found = list(filter(dates.date_in, texts))
        if len(found) <= max(FEW_LEVELS, len(texts) / 2):  # a few dates serve as levels
            continue
        possible = dates.possible_orders(found)
        if len(possible) == 1:
            orders[name] = possible[0]
        elif possible:
            lines.append(
                f"The column {name!r} holds dates such as {found[0]}, and does not show which "
                "number is the day. Say which, or leave it out (--leave-out, leave_out=):"
            )
            lines += [f"  {way}" for way in dates.ways_to_settle(name, possible)]
    if lines:
        raise BDLError("\n".join(lines))
    return orders


def duration_stop(name: str) -> Stop:
    return Stop(
        name,
        "holds dates, but the question needs a duration",
        leave_out_if="",
        keep_if="the days since 1970 are what you mean",
        other_way="Add a column with the time from each case's start to this date, and name that.",
    )
