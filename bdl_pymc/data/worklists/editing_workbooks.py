"""Writing results into a user's workbook, and knowing what that would lose.

openpyxl writes a workbook afresh from what it understood of the old one. So a workbook is whole
only if every part of it is of a kind that is known to come through.
"""

import re
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from defusedxml.ElementTree import fromstring
from openpyxl.worksheet.cell_range import CellRange, MultiCellRange
from openpyxl.worksheet.datavalidation import DataValidation
from openpyxl.worksheet.table import TableColumn

from bdl_pymc.data.formats.workbooks import Sheet, opened, put, sheet_parts
from bdl_pymc.data.labels import label
from bdl_pymc.data.worklists.formula_inputs import Block, Place
from bdl_pymc.data.worklists.formula_values import save_with_values
from bdl_pymc.errors import BDLError, listing, warn

# The last line's parts are dropped, but hold only what a spreadsheet makes again by itself.
_KEPT_PARTS = re.compile(
    r"\[Content_Types\]\.xml|.*\.rels|.*/|docProps/(app|core|custom)\.xml"
    r"|xl/(workbook|styles|sharedStrings|theme/theme1|worksheets/[^/]+|tables/[^/]+)\.xml"
    r"|xl/comments[^.]*\.xml|xl/drawings/[^/]+\.vml|xl/vbaProject\.bin"
    r"|xl/calcChain\.xml|xl/printerSettings/.*|xl/persons/.*|docProps/thumbnail\..*"
)
_PART_NAMES = {
    "customXml": "custom XML",
    "xl/connections": "data connections",
    "xl/threadedComments": "threaded comments",
    **dict.fromkeys(["xl/charts", "xl/media", "xl/drawings"], "charts, pictures or shapes"),
}
_DROPPED_ELEMENTS = {"protectedRanges": "protected ranges", "customSheetViews": "custom views"}
_RULE_SETTINGS = (
    *("type", "operator", "allowBlank", "showDropDown", "showInputMessage", "showErrorMessage"),
    *("errorStyle", "errorTitle", "error", "promptTitle", "prompt"),
)


def unkept_parts(path: Path) -> list[str]:
    """Return what the workbook holds that saving it again would drop or change."""
    found = []
    with zipfile.ZipFile(path) as archive:
        for part in archive.namelist():
            if not _KEPT_PARTS.fullmatch(part):
                names = [name for start, name in _PART_NAMES.items() if part.startswith(start)]
                found += names or [f"the part {part}"]
    for _, markup in _sheets_with_extras(path):
        found += [name for tag, name in _DROPPED_ELEMENTS.items() if markup.findall(f"{{*}}{tag}")]
        for extension in markup.iterfind("{*}extLst/{*}ext"):
            # Dropdowns are restored, and PLV is only a view setting.
            if not extension.findall("{*}dataValidations") and not extension.findall("{*}PLV"):
                found.append("sparklines, slicers or the newer kinds of conditional format")
    return list(dict.fromkeys(found))


def _sheets_with_extras(path: Path) -> list[tuple[str, Any]]:
    """Return the title and the parsed XML of each sheet that may hold more than openpyxl reads."""
    extras = re.compile("|".join(["extLst", *_DROPPED_ELEMENTS]).encode())
    with zipfile.ZipFile(path) as archive:
        sheets = ((title, archive.read(part)) for title, part in sheet_parts(archive).items())
        return [(title, fromstring(markup)) for title, markup in sheets if extras.search(markup)]


def workbook_contents(path: Path) -> dict[tuple[str, ...], str]:
    """Return each sheet's name, and its values, formulas and comments by their place."""
    contents: dict[tuple[str, ...], str] = {}
    with opened(path) as book:
        for sheet in book.worksheets:
            page = f"sheet {sheet.title!r}"
            contents[(page,)] = page
            for cell in (cell for row in sheet.iter_rows() for cell in row):
                value = getattr(cell.value, "text", cell.value)  # an array formula has a text
                if value is not None:
                    contents[page, cell.coordinate] = label(value)
                if cell.comment:
                    contents[page, cell.coordinate, "a comment"] = cell.comment.text
    return contents


def edit_workbook(
    file: Sheet,
    rows: Mapping[int, Mapping[int, object]],
    width: int,
    new_rows: int,
    new_columns: list[str],
    output: Path,
) -> list[str]:
    """Save a copy with these cells set, by data row and column from 0. Returns what it lacks.

    `rows` has every row of the table, and ends in the `new_rows`. The table had `width` columns.
    """
    with opened(file.path, keep_vba=output.suffix.lower() == ".xlsm", rich_text=True) as book:
        sheet, losses = book[file.name], unkept_parts(file.path)
        _restore_dropdowns(book, file.path)
    top = file.header_row + 1
    last_row = top + max(rows, default=-1) - new_rows
    _extend_ranges(sheet, file.header_row, last_row, new_rows, width, new_columns)
    # A new row lengthens the ranges of an Excel Table, even where its cells stay empty.
    changed = set(Block(file.name, 1, last_row + 1, width, last_row + new_rows).places())
    for row, cells in {-1: dict(enumerate(new_columns, width)), **rows}.items():
        for column, value in cells.items():
            if (old := sheet.cell(top + row, column + 1)).data_type == "f":
                losses.append(f"the formula in {old.coordinate}")
            put(sheet, top + row, column + 1, value)
            changed.add(Place(file.name, top + row, column + 1))
    if without_value := save_with_values(book, file.path, changed, output):
        warn(
            f"The formulas in {listing(without_value, 3)} had no values, or may depend on what was "
            "recorded. They have none until a spreadsheet opens and saves the workbook."
        )
    return losses


def _restore_dropdowns(book: Any, path: Path) -> None:
    """Excel saves those that point at another sheet as an extension, which openpyxl skips."""
    for title, markup in _sheets_with_extras(path):
        for rule in markup.iterfind("{*}extLst/{*}ext/{*}dataValidations/{*}dataValidation"):
            validation = DataValidation(
                sqref=rule.findtext("{*}sqref"),
                formula1=rule.findtext("{*}formula1/{*}f"),
                formula2=rule.findtext("{*}formula2/{*}f"),
                **{name: value for name, value in rule.items() if name in _RULE_SETTINGS},
            )
            book[title].add_data_validation(validation)


def _extend_ranges(
    sheet: Any, header_row: int, last_row: int, new_rows: int, width: int, new_columns: list[str]
) -> None:
    """Stretch the Excel Table, filter and dropdowns over the rows and columns being added."""

    def lengthened(cells: CellRange) -> CellRange:
        if cells.min_row <= last_row <= cells.max_row and cells.max_row > header_row:
            cells.max_row = max(cells.max_row, last_row + new_rows)
        return cells

    for table in sheet.tables.values():
        cells = CellRange(table.ref)
        if cells.min_row != header_row:
            continue
        if table.totalsRowCount and new_rows:
            raise BDLError(
                f"The Excel Table {table.name} ends in a total row, so new cases cannot join it. "
                "Turn that row off."
            )
        if cells.max_col == width:
            first_id = max((column.id for column in table.tableColumns), default=0) + 1
            for number, heading in enumerate(new_columns, first_id):
                table.tableColumns.append(TableColumn(id=number, name=heading))
            cells.expand(right=len(new_columns))
        table.ref = lengthened(cells).coord
        if table.autoFilter is not None:
            cells.shrink(bottom=table.totalsRowCount or 0)
            table.autoFilter.ref = cells.coord
    # A filter on whole columns, such as A:C, has no last row to move.
    if sheet.auto_filter.ref and sheet.auto_filter.ref[-1].isdigit():
        cells = lengthened(CellRange(sheet.auto_filter.ref))
        if cells.max_col == width:  # or sorting by the filter would leave the ids behind
            cells.expand(right=len(new_columns))
        sheet.auto_filter.ref = cells.coord
    for rule in sheet.data_validations.dataValidation:
        ranges = [lengthened(CellRange(cells.coord)) for cells in rule.sqref.ranges]
        rule.sqref = MultiCellRange(ranges)
