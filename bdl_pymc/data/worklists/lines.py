"""A worklist's columns, and reading its lines.

Each line's check says how its case is known. In format 3 it is one of these:

    v3_id                  by the table's own id
    v3_p1a2b3c4d           as a new case of the plan with this tag
    v3_c399.6f1e.0b72c1    by its position, in a table whose order has this digest

Where the case is listed by its row, the check goes on with a checksum and the case's id. Nothing in
it depends on the cells of that row. Format 1 had no checks, and `old_checks.py` reads format 2.
"""

import re
import zlib
from pathlib import Path
from typing import NamedTuple

from bdl_pymc.data.formats.sources import WORKBOOKS, TableSource, read_table
from bdl_pymc.data.formats.writing import unshielded
from bdl_pymc.data.labels import folded, is_missing, label
from bdl_pymc.data.row_order import ORDER, key_of
from bdl_pymc.data.table import NEW_CASE, Table
from bdl_pymc.data.worklists.old_checks import OldCheck
from bdl_pymc.errors import BDLError

WORKLIST_FORMAT = 3
COLUMNS = ("case", "variable", "cost", "result")
CHECK_COLUMN = "bdl_check"
STUDY_COLUMN = "bdl_study"  # the way from the table's folder to the study file
ROUND_COLUMN = "bdl_round"  # the tag of the sampling design, which `design_files.py` keeps
ENTER_COLUMN, A_NUMBER = "enter", "a number"
PLACE_COLUMN = "place"  # in a plan: what its worklist shows for a case that has no id, as "row 7"

_CHECK = re.compile(
    rf"v3_(id|(?P<plan>p[0-9a-f]{{8}})|(?P<order>{ORDER.pattern}))(_[0-9a-f]{{6}}_(?P<case>.+))?"
)
_NUMBERED_NEW_CASE = re.compile(r"new-[1-9]\d{0,8}")


class Check(NamedTuple):
    plan: str = ""  # the tag of the plan that enrols a new case
    order: str = ""  # the digest of a table that has no ids
    case: str = ""  # the id of a case that is listed by its row
    old: OldCheck | None = None

    def __str__(self) -> str:
        return f"v{WORKLIST_FORMAT}_{self.plan or self.order or 'id'}"

    def for_line(self, listed_as: str, case: str) -> str:
        """The checksum shows if the line is later given another row, or another line's check."""
        return f"{self}_{key_of(f'{folded(listed_as)} {case}'):06x}_{case}"

    @classmethod
    def parse(cls, text: str, listed_as: str) -> "Check":
        version = re.match(r"v(\d{1,9})_", text)
        if version and int(version[1]) > WORKLIST_FORMAT:
            raise BDLError(f"This worklist has format {version[1]}. Upgrade bdl_pymc.")
        if old := OldCheck.parse(text):
            return cls(plan=old.plan) if old.plan else cls(old=old)
        if found := _CHECK.fullmatch(text):
            check = cls(found["plan"] or "", found["order"] or "", found["case"] or "")
            if not check.case or check.for_line(listed_as, check.case) == text:
                return check
        raise BDLError(
            "This line's case or check has been changed. Restore it, or empty the check."
        )


def plan_tag(content: bytes) -> str:
    return f"p{zlib.crc32(content):08x}"


class Result(NamedTuple):
    """One line of a worklist."""

    row: int
    listed_as: str
    spellings: tuple[str, ...]  # of the case's id, the likeliest first
    variable: str
    value: str
    check: Check | None

    @property
    def plan(self) -> str:
        """The tag of the plan that enrols this case; "" if the line does not say."""
        return self.check.plan if self.check else ""

    @property
    def is_by_position(self) -> bool:
        """Whether its check says that the table had no ids."""
        return bool(self.check and (self.check.order or self.check.old))

    @property
    def is_unnamed(self) -> bool:
        """Whether this is a ranking's "new". Letter case counts, since "New" may be a real id."""
        return self.spellings[0] == NEW_CASE

    @property
    def is_new(self) -> bool:
        return self.is_unnamed or bool(_NUMBERED_NEW_CASE.fullmatch(folded(self.spellings[0])))

    @property
    def tagged_id(self) -> str:
        """A new case's id in a table where another plan has taken its name."""
        return f"{folded(self.spellings[0])}.{self.plan}"


def read_results(source: TableSource, encoding: str | None) -> tuple[Table, list[Result]]:
    try:
        table = read_table(source, COLUMNS, encoding)
    except BDLError as error:
        raise type(error)(str(error).replace("--encoding", "--worklist-encoding")) from None
    for name in ("case", "variable", "result"):
        table.require(name, "in this worklist")
    is_csv = bool(table.source) and not table.source.lower().endswith(WORKBOOKS)
    columns = [texts(table, name) for name in ("case", "variable", "result")]
    lines = zip(*columns, _checks(table), strict=True)
    results = []
    for row, (case, variable, value, check) in enumerate(lines):
        if value and not (case and variable):
            raise table.error(f"The result {value!r} has no case or no variable.", row)
        # A spreadsheet may keep the apostrophe that shields a CSV cell, or drop it.
        typed = (unshielded(case), case) if is_csv else (case, unshielded(case))
        spellings: tuple[str, ...] = (*typed, typed[0].removesuffix(".0"))
        if check and check.case:
            spellings = (check.case,)
        if case and variable:
            results.append(Result(row, typed[0], spellings, unshielded(variable), value, check))
    return table, results


def read_cells(path: TableSource) -> list[tuple[str, str]]:
    """Read a list of cells that can no longer be bought, such as an old worklist's rest."""
    table = read_table(path, COLUMNS[:2])
    for name in COLUMNS[:2]:
        table.require(name, "in this list")
    cases, variables = (map(unshielded, texts(table, name)) for name in COLUMNS[:2])
    ids = [check.case if check else "" for check in _checks(table)]
    lines = zip(ids, cases, variables, strict=True)
    return [(id_in_check or case, name) for id_in_check, case, name in lines]


def texts(table: Table, heading: str) -> list[str]:
    """Return a column's cells, which are all empty if there is no such column."""
    position = table.find([heading]).get(heading)
    return [""] * len(table.frame) if position is None else list(map(label, table.column(position)))


def _checks(table: Table) -> list[Check | None]:
    checks = []
    lines = zip(texts(table, "case"), texts(table, CHECK_COLUMN), strict=True)
    for row, (case, text) in enumerate(lines):
        try:
            checks.append(None if is_missing(text) else Check.parse(text, case))
        except BDLError as error:
            raise table.error(str(error), row) from None
    return checks


def study_file_of(worklist: Table, cases: Path) -> Path | None:
    """Return the study file that a worklist names, which says how its table is to be read."""
    names = set(map(unshielded, texts(worklist, STUDY_COLUMN))) - {""}
    if len(names) > 1:
        raise worklist.error("It names several study files. Give the right one as --net.")
    if not names:
        return None
    name = names.pop()
    if not name.lower().endswith(".toml") or not (cases.parent / name).is_file():
        raise worklist.error(
            f"It belongs to the study file {name}, which cannot be found from the folder "
            f"of {cases}. Give that file as --net."
        )
    return cases.parent / name
