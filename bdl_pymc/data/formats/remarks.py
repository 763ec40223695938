"""Lines that start with # at the top of a table. They may be remarks, or one may be the header.

The first line without a # decides. If it holds headings, those above it are remarks. If it is a
case, the header is among them, as `#CHROM` and `# of visits` are.
"""

from collections import Counter
from collections.abc import Sequence

from bdl_pymc.data.cells import may_lack_value
from bdl_pymc.data.labels import label
from bdl_pymc.data.parsing import limits_of, measurement

type Rows = Sequence[Sequence[str]]

_FEW_ROWS = 10  # in fewer, a value that occurs once is no surprise


def filled(row: Sequence[str]) -> int:
    return sum(1 for cell in row if label(cell))


def below_hashes(rows: Rows) -> int:
    """Find the first filled row below some that start with #. It is 0 if there is no such row."""
    places = [at for at, row in enumerate(rows) if filled(row)]
    first = next((at for at in places if not label(rows[at][0]).startswith("#")), 0)
    return first if first and first > places[0] else 0


def possible_headers(rows: Rows) -> list[int]:
    """List the rows that may be the header, if a line that starts with # is one of them."""
    first = below_hashes(rows)
    if not first or _heads_a_column(rows, first):
        return []
    width = max(map(filled, rows[first:]))
    # A header may leave one column unnamed, as that of R's row names.
    wide = [at for at in range(first) if filled(rows[at]) >= max(width - 1, min(width, 2))]
    hashed = [at for at in wide if not is_a_case(rows, at)]
    if not is_a_case(rows, first):
        return [*hashed, first] if hashed else []
    return hashed or wide  # headings may be numbers, such as years


def is_a_case(rows: Rows, at: int) -> bool:
    """Say whether a row holds a number, a mark for a gap, or a value that a later case has too."""
    below = rows[max(at + 1, below_hashes(rows)) :]
    return any(
        _is_amount(cell.lstrip("#")) or may_lack_value(cell) or cell in _column(below, position)
        for position, cell in enumerate(map(label, rows[at]))
        if cell
    )


def _heads_a_column(rows: Rows, at: int) -> bool:
    """Say whether a row that is no case stands above numbers, or above values that all repeat."""
    if is_a_case(rows, at):
        return False
    for position in range(len(rows[at])):
        counts = Counter(_column(rows[at + 1 :], position))
        if not counts or not label(rows[at][position]):
            continue
        all_repeat = counts.total() >= _FEW_ROWS and min(counts.values()) > 1
        if all_repeat or all(map(_is_amount, counts)):
            return True
    return False


def _column(rows: Rows, position: int) -> list[str]:
    cells = [label(row[position]) for row in rows if position < len(row)]
    return [cell for cell in cells if not may_lack_value(cell)]


def _is_amount(cell: str) -> bool:
    return measurement(cell, "," in cell) is not None or limits_of(cell) is not None
