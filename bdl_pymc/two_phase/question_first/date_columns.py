"""What a study must know of its columns of dates."""

from collections.abc import Collection, Mapping

from bdl_pymc.data import dates
from bdl_pymc.data.covariates import FEW_LEVELS
from bdl_pymc.data.labels import distinct, label
from bdl_pymc.data.study import Study
from bdl_pymc.data.table import Table
from bdl_pymc.errors import BDLError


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
        texts = [text for value in distinct(table.column(position))[1] if (text := label(value))]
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
    return orders
