"""Keeping the saved values of a workbook's formulas, which openpyxl drops when it saves.

A formula that depends on a changed cell gets no value, so that an old one is never read as true.
"""

import io
import re
import zipfile
from collections.abc import Collection, Mapping
from functools import partial
from pathlib import Path
from typing import Any
from xml.sax.saxutils import escape

from defusedxml.ElementTree import fromstring

from bdl_pymc.data.formats.workbooks import awaits_calculation, sheet_parts
from bdl_pymc.data.worklists.formula_inputs import Place, dependents, formulas_in

type Values = dict[str, tuple[str, str]]  # by cell, the type and the text of its saved value

_HAS_FORMULA = re.compile(rb"<(\w+:)?f[ >]")
_WITHOUT_VALUE = re.compile(
    r'<c r="([A-Z]+\d+)"([^<>]*)>(<f[^<>]*(?:/>|>[^<]*</f>))(?:<v ?/>|<v></v>)?</c>'
)
_SELF_CONTAINED = ("n", "b", "e", "str", "d")  # the types that need no table of shared strings


def save_with_values(
    book: Any, source: Path, changed: Collection[Place], output: Path
) -> list[str]:
    """Save a workbook that was loaded from `source`. Returns the formulas that have no value."""
    values = _saved_values(source)
    formulas = list(formulas_in(book)) if values else []
    for formula in dependents(formulas, changed):
        sheet = book[formula.place.sheet]
        values[sheet.title].pop(_coordinate(book, formula.place), None)
        for place in formula.fills[1:]:  # the rest of an array holds its values as plain cells
            if place not in changed:
                sheet.cell(place.row, place.column).value = None
    # A spreadsheet recalculates a file from an older engine. The flag that asks for that outright
    # would make each true 0 look like a placeholder.
    if book.calculation is not None:
        book.calculation.calcId, book.calculation.fullCalcOnLoad = 0, False
    book.save(content := io.BytesIO())
    with (
        zipfile.ZipFile(content) as bare,
        zipfile.ZipFile(output, "w", zipfile.ZIP_DEFLATED) as whole,
    ):
        titles = {part: title for title, part in sheet_parts(bare).items()}
        for part in bare.namelist():
            markup = bare.read(part)
            if saved := values.get(titles.get(part, "")):
                markup = _WITHOUT_VALUE.sub(partial(_with_value, saved), markup.decode()).encode()
            whole.writestr(part, markup)
    cells = [(formula.place.sheet, _coordinate(book, formula.place)) for formula in formulas]
    return [f"{title}!{cell}" for title, cell in cells if cell not in values[title]]


def _coordinate(book: Any, place: Place) -> str:
    return book[place.sheet].cell(place.row, place.column).coordinate


def _saved_values(path: Path) -> dict[str, Values]:
    """Read the values of the formulas, for each sheet that has any formula."""
    values: dict[str, Values] = {}
    with zipfile.ZipFile(path) as archive:
        placeholders = ("", "0") if awaits_calculation(archive) else ()
        for title, part in sheet_parts(archive).items():
            if not _HAS_FORMULA.search(markup := archive.read(part)):
                continue
            values[title] = {}
            for cell in fromstring(markup).iterfind("{*}sheetData/{*}row/{*}c[{*}f]"):
                kind, text = cell.get("t", "n"), cell.findtext("{*}v", "")
                is_saved = (text or kind == "str") and text not in placeholders
                if is_saved and kind in _SELF_CONTAINED:
                    values[title][cell.get("r")] = kind, text
    return values


def _with_value(values: Mapping[str, tuple[str, str]], found: re.Match[str]) -> str:
    cell, attributes, formula = found.groups()
    if cell not in values:
        return found[0]
    kind, text = values[cell]
    attributes = re.sub(r' t="\w+"', "", attributes)
    return f'<c r="{cell}"{attributes} t="{kind}">{formula}<v>{escape(text)}</v></c>'
