"""Which of a workbook's formulas depend on some cells, directly or through other formulas.

A formula whose inputs cannot be read from its text, as with INDIRECT, depends on every cell.
"""

import re
from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from openpyxl.formula.tokenizer import Token, Tokenizer, TokenizerError
from openpyxl.utils import range_boundaries

_LAST_ROW, _LAST_COLUMN = 1_048_576, 16_384
_CELL = r"\$?[A-Z]{1,3}\$?\d+"
_RANGE = re.compile(rf"{_CELL}(:{_CELL})?|\$?[A-Z]{{1,3}}:\$?[A-Z]{{1,3}}|\$?\d+:\$?\d+", re.I)
_FIXED_RANGE = re.compile(r"[^,()]+!(:?(\$[A-Z]+|\$\d+))+")
_IN_A_TABLE = re.compile(r"([^\[\]!]+)\[(.*)\]")
_COMPUTES_A_RANGE = re.compile(r"(.*:.*|INDIRECT|OFFSET)\(", re.I)


class Place(NamedTuple):
    sheet: str
    row: int
    column: int


class Block(NamedTuple):
    sheet: str
    left: int
    top: int
    right: int
    bottom: int

    @classmethod
    def of(cls, sheet: str, cells: str) -> "Block":
        left, top, right, bottom = range_boundaries(cells.upper())
        return cls(sheet, left or 1, top or 1, right or _LAST_COLUMN, bottom or _LAST_ROW)

    def places(self) -> list[Place]:
        rows, columns = range(self.top, self.bottom + 1), range(self.left, self.right + 1)
        return [Place(self.sheet, row, column) for row in rows for column in columns]


class Formula(NamedTuple):
    place: Place
    fills: list[Place]  # several, for an array formula
    inputs: list[Block] | None  # None if they are unknown


def formulas_in(book: Any) -> Iterator[Formula]:
    for sheet in book.worksheets:
        for cell in (cell for row in sheet.iter_rows() for cell in row if cell.data_type == "f"):
            place = Place(sheet.title, cell.row, cell.column)
            cells = getattr(cell.value, "ref", cell.coordinate)
            try:
                inputs = _inputs(book, place, _text(cell.value))
            except (LookupError, TokenizerError, ValueError):
                inputs = None
            yield Formula(place, Block.of(sheet.title, cells).places(), inputs)


def dependents(formulas: Iterable[Formula], changed: Iterable[Place]) -> list[Formula]:
    """List the formulas whose values may change with these cells."""
    rows: dict[tuple[str, int], list[int]] = defaultdict(list)  # by sheet and column, in order

    def mark(places: Iterable[Place]) -> None:
        for sheet, row, column in places:
            insort(rows[sheet, column], row)

    def has_changed(block: Block) -> bool:
        return any(
            bisect_left(marked, block.top) < bisect_left(marked, block.bottom + 1)
            for (sheet, column), marked in rows.items()
            if sheet == block.sheet and block.left <= column <= block.right
        )

    mark(changed)
    found: list[Formula] = []
    waiting = list(formulas)
    while rows:
        unaffected = []
        for formula in waiting:
            if formula.inputs is None or any(map(has_changed, formula.inputs)):
                found.append(formula)
                mark(formula.fills)
            else:
                unaffected.append(formula)
        if len(unaffected) == len(waiting):
            break
        waiting = unaffected[::-1]  # a chain of formulas may run up the sheet as well as down
    return found


def _text(value: Any) -> str:
    text = getattr(value, "text", value)  # an array formula has a text, and a data table has none
    if not isinstance(text, str):
        raise LookupError(value)
    return text


def _inputs(book: Any, place: Place, text: str) -> list[Block]:
    """List the cells that a formula reads, or raise a LookupError if its text does not say."""
    blocks = []
    for token in Tokenizer(text).items:
        if token.type == Token.FUNC and _COMPUTES_A_RANGE.fullmatch(token.value):
            raise LookupError(token.value)
        if token.type == Token.OPERAND and token.subtype == Token.RANGE:
            blocks.append(_block(book, place, token.value))
    return blocks


def _block(book: Any, place: Place, reference: str) -> Block:
    if found := _IN_A_TABLE.fullmatch(reference):
        return _table_block(book, place, found[1], found[2])
    title, _, cells = reference.rpartition("!")
    sheet = book[title.removeprefix("'").removesuffix("'").replace("''", "'") or place.sheet]
    if _RANGE.fullmatch(cells):
        return Block.of(sheet.title, cells)
    meaning = {**book.defined_names, **sheet.defined_names}[cells].attr_text
    if not _FIXED_RANGE.fullmatch(meaning):
        raise LookupError(reference)
    return _block(book, place, meaning)


def _table_block(book: Any, place: Place, name: str, parts: str) -> Block:
    """Find the cells of a reference to an Excel Table, such as Cases[[#This Row],[kg]]."""
    sheet = {table: sheet for sheet in book.worksheets for table in sheet.tables}[name]
    table = sheet.tables[name]
    block, named = Block.of(sheet.title, table.ref), re.findall(r"\[([^\[\]]*)\]", parts) or [parts]
    if "#This Row" in named:
        block = block._replace(top=place.row, bottom=place.row)
    headings = [part for part in named if part and not part.startswith("#")]
    if columns := [block.left + table.column_names.index(heading) for heading in headings]:
        block = block._replace(left=min(columns), right=max(columns))
    return block
