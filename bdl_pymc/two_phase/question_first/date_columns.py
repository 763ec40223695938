"""What a study must know of its columns of dates and durations."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from bdl_pymc.data import dates
from bdl_pymc.data.covariates import FEW_LEVELS
from bdl_pymc.data.labels import distinct, label
from bdl_pymc.data.study import Study
from bdl_pymc.data.table import Table
from bdl_pymc.data.units import units_in
from bdl_pymc.errors import BDLError, listing
from bdl_pymc.questions.measures import FollowUp


def date_orders(
    table: Table, positions: Mapping[str, int], study: Study, numbers: Collection[str]
) -> dict[str, str]:
    """Give the order of each column of dates, and ask where it cannot be told.

    The study keeps them, so that a few new cases are read as the whole table was, and so that no
    date is taken for a duration. A few dates serve as levels, unless they are asked as `numbers`.
    """
    orders, lines = dict(study.dates), []
    for name, position in positions.items():
        if name in orders or table.column(position).dtype.kind in "iufb":
            continue
        texts = _texts(table, position)
        found = list(filter(dates.date_in, texts))
        if len(found) <= max(0 if name in numbers else FEW_LEVELS, len(texts) / 2):
            continue
        possible = dates.possible_orders(found) or [dates.EVIDENT]
        if len(possible) == 1:
            orders[name] = possible[0]
        else:
            lines.append(
                f"The column {name!r} holds dates such as {found[0]}, and does not show which "
                "number is the day. Say which, or leave it out (--leave-out, leave_out=):"
            )
            lines += [f"  {way}" for way in dates.ways_to_settle(name, possible)]
    if lines:
        raise BDLError("\n".join(lines))
    for name in orders.keys() & positions.keys() & set(numbers):
        _refuse_doubtful_century(name, _texts(table, positions[name]), orders[name])
    return orders


def refuse_mixed_units(time: FollowUp, values: Mapping[str, Sequence[str]]) -> None:
    """Units are taken off as each column is read, so they must agree. `values` are as typed."""
    units = {name: units_in(values.get(name, [])) for name in time.variables}
    for name, found in units.items():
        if len(found) > 1 and "" in found:
            raise BDLError(
                f"Some times in {name} have a unit and some have none. Write them all alike."
            )
    ends = filter(None, (time.entry, time.exit))
    is_converted = any(part.operation == "product" for end in ends for part in (end, *end.operands))
    if len(named := set[str]().union(*units.values()) - {""}) > 1 and not is_converted:
        raise BDLError(
            f"The times in {listing(units)} have different units: {listing(sorted(named))}. "
            "Convert one in the question, as in months * 30.44, or in the table."
        )


def _texts(table: Table, position: int) -> list[str]:
    return [text for value in distinct(table.column(position))[1] if (text := label(value))]


def _refuse_doubtful_century(name: str, texts: list[str], order: str) -> None:
    """A year of two digits is read as the nearest, which for a birth is often in the future."""
    short = list(filter(dates.has_short_year, texts))
    is_to_come = dates.days(short, order) > np.datetime64("today").astype(int)
    if is_to_come.any():
        raise BDLError(
            f"In {name}, a date such as {short[is_to_come.argmax()]} could be in either century. "
            "Write the years with four digits."
        )
