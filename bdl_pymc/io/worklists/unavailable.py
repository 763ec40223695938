"""A list of cells that can no longer be bought. An old worklist's leftover rows will do."""

from os import PathLike

from bdl_pymc.io.tables.sources import read_table
from bdl_pymc.io.tables.spreadsheet_text import unshielded
from bdl_pymc.network.labels import label


def read_cells(path: str | PathLike[str]) -> list[tuple[str, str]]:
    table = read_table(path, ["case", "variable"])
    cases, variables = (
        [unshielded(label(cell)) for cell in table.column(table.require(name, "in this list"))]
        for name in ("case", "variable")
    )
    return list(zip(cases, variables, strict=True))
