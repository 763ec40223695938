"""Reading the checks of worklists in format 2, so that those still record safely.

A line held the keys of some of its row's cells. If those did not single the row out, it also held
two checksums of each of a few columns. None of this is written any more, since the keys can be
turned back into the cells.
"""

import re
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from bdl_pymc.data.labels import column_key
from bdl_pymc.data.row_order import cell_keys, key_of
from bdl_pymc.data.table import Roster, Table

_KEY = "([0-9a-f]{6})"
_PRIME = 16_777_199
_DIGITS = 6


class OldCheck(NamedTuple):
    plan: str
    is_unique: bool
    cells: tuple[tuple[int, ...], ...]  # the keys of a heading and of the cell under it
    stretches: tuple[tuple[int, ...], ...]  # a heading's key, two checksums, a first row, a length

    @classmethod
    def parse(cls, text: str) -> "OldCheck | None":
        body, _, checksum = text.rpartition("_")
        if not body.startswith("v2") or checksum != f"{key_of(body):06x}":
            return None
        cells = re.findall(f"_c{_KEY}{_KEY}", body)
        stretches = re.findall(rf"_s{_KEY}{_KEY}{_KEY}\.(\d{{1,18}})\.(\d{{1,8}})", body)
        return cls(
            "".join(re.findall("_(p[0-9a-f]{8})", body)),
            "_u" in body,
            tuple(tuple(int(key, 16) for key in cell) for cell in cells),
            tuple(tuple(map(int, found, (16, 16, 16, 10, 10))) for found in stretches),
        )


def old_checks_hold(table: Table, cases: Roster, checks: Mapping[str, OldCheck]) -> bool:
    """Say whether the cases with these ids are still the rows that were planned."""
    headings = {part[0] for check in checks.values() for part in check.cells + check.stretches}
    now = pd.DataFrame(index=cases.ids.astype(str))
    for position, name in enumerate(table.names):
        if (heading := key_of(column_key(name))) in headings:
            now[heading] = cases.expand(cell_keys(table.column(position), _DIGITS))
    stretches: set[tuple[int, ...]] = set()
    for case, check in checks.items():
        cells = [(heading, key) for heading, key in check.cells if heading in now]
        if case not in now.index or any(now.at[case, heading] != key for heading, key in cells):
            return False
        if not check.is_unique or len(cells) < len(check.cells):
            stretches.update(stretch for stretch in check.stretches if stretch[0] in now)
    is_testable = not headings or len(now.columns) > 0
    return is_testable and all(_is_unchanged(now[heading], *rest) for heading, *rest in stretches)


def _is_unchanged(column: pd.Series, total: int, weighted: int, first: int, length: int) -> bool:
    places = np.arange(1, min(length, len(column)) + 1)
    keys = column.reindex((first - 1 + places).astype(str), fill_value=0).to_numpy()
    cubes = places**2 % _PRIME * places % _PRIME
    return bool(keys.sum() % _PRIME == total and (keys * cubes % _PRIME).sum() % _PRIME == weighted)
