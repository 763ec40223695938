"""Finding the column that names a table's cases, wherever it stands.

A column is known as an id by its heading, or by values that are plainly serial numbers. That its
values all differ is never enough: so do incomes, and so do names, which a worklist must not show.
"""

import re
from collections.abc import Iterable

import pandas as pd

from bdl_pymc.data.labels import column_key
from bdl_pymc.data.table import OWN_COLUMNS, OWN_ID_COLUMN, Table
from bdl_pymc.data.words import MISSING_MARKERS
from bdl_pymc.errors import BDLError, listing

_UNIT = (
    "case|patient|pat|pt|subject|subj|participant|person|respondent|individual|child|record"
    "|medical record|study|serial"
)
_NUMBER = "id|no|nr|num|number|#|code|identifier|key"
_NAMES_A_CASE = re.compile(
    rf"(id|mrn|seqn|u?subjid|[psu]id|uuid|identifier|{_UNIT}) ?({_NUMBER})?|no|nr|#"
)
# Such as sample_id and NHS number, but also site_id and visit no.
_MAY_NAME_A_CASE = re.compile(r".* (id|mrn|no|nr|number|identifier)|.* ?#|id .*")
_NAMES_AN_ITEM = re.compile(
    r"(item|task|image|doc|document|example|prompt|sample|specimen|animal|mouse|user|student"
    rf"|customer|household|family) ?({_NUMBER})?"
)
_CAMEL_HUMP = re.compile("(?<=[a-z])(?=[A-Z])|-")
_SERIAL_CODE = re.compile(r"([^\W\d_]+)[-_/.]?\d[\w/.-]*")  # P017, or AB-17-2
_FEWEST_SERIALS = 20  # in fewer rows, values may differ and run on by chance
_NEARLY_ALL = 0.9  # a column that repeats more often than this allows does so by design


def find_id_column(table: Table, other_roles: Iterable[str] = ()) -> str | None:
    """Return the heading of the column that holds the case ids, or None if there is none.

    `other_roles` are the headings that cannot be meant, such as variables. If what is plainly
    an id has a repeat or a blank, and no other column will do, this stops and names the rows.
    """
    if table.find([OWN_ID_COLUMN]):
        return OWN_ID_COLUMN
    taken = set(table.find([*other_roles, *OWN_COLUMNS]).values())
    # Row names, which have no heading, are often written afresh after a sort.
    keys = {
        position: _key(name)
        for position, name in enumerate(table.names)
        if position not in taken and name not in table.unnamed and not name.startswith("Unnamed: ")
    }
    sure = [at for at, key in keys.items() if _NAMES_A_CASE.fullmatch(key)]
    likely = [at for at, key in keys.items() if _MAY_NAME_A_CASE.fullmatch(key) and at not in sure]
    others = [at for at in keys if at not in sure and at not in likely]
    faults: list[BDLError] = []
    for position in [*sure, *likely, *others]:
        if position in others and faults:
            break
        if position in others and not _looks_serial(table.column(position), is_first=position == 0):
            continue
        cells = _texts(table.column(position))
        different = cells.nunique()
        if different == len(cells) > 0:
            return table.names[position]
        slips = max(1, len(cells) / 4) if position in sure else (1 - _NEARLY_ALL) * len(cells)
        # Two values are more likely cases and controls.
        if different > 2 and len(cells) - different <= slips:
            faults.append(_fault(table, position, cells))
    if faults:
        raise faults[0]
    return None


def names_a_case(heading: str) -> bool:
    """Say whether a heading plainly names a case, as MRN and `patient_id` do."""
    return bool(_NAMES_A_CASE.fullmatch(_key(heading)))


def names_an_item(heading: str) -> bool:
    """Say whether a heading names any other thing whose rows would not be independent."""
    return bool(_NAMES_AN_ITEM.fullmatch(_key(heading)))


def says_it_is_a_name(heading: str) -> bool:
    """Say whether a heading ends as `family_id` does, and so cannot be that of an amount."""
    return bool(re.fullmatch(rf".*({_NUMBER})", _key(heading)))


def _key(heading: str) -> str:
    return column_key(_CAMEL_HUMP.sub(" ", heading)).strip()


def _texts(column: pd.Series) -> pd.Series:
    """Return each cell as text, or NA if it is empty."""
    texts = column.astype("string").str.strip().reset_index(drop=True)
    if column.dtype.kind == "f":  # as pandas reads whole numbers with a gap
        texts = texts.str.removesuffix(".0")
    return texts.mask(texts.str.lower().isin(MISSING_MARKERS))


def _looks_serial(column: pd.Series, is_first: bool) -> bool:
    """Say whether a column holds codes with one prefix, as P017, or whole numbers that run on."""
    if len(column) < _FEWEST_SERIALS:
        return False
    head = _texts(column.iloc[:200]).dropna()
    if head.nunique() < _NEARLY_ALL * _FEWEST_SERIALS:
        return False
    codes = [_SERIAL_CODE.fullmatch(text) for text in head]
    if all(codes):
        return len({code[1] for code in codes if code}) == 1  # unlike postcodes or diagnoses
    if not all(map(str.isdecimal, head)):
        return False
    numbers = pd.to_numeric(_texts(column), errors="coerce").dropna().astype(float)
    span = numbers.max() - numbers.min() + 1
    if is_first:  # where ids are usual, so we allow for cases that were dropped
        return bool(span <= 2 * len(numbers))
    return bool(span == len(column) and numbers.is_unique)


def _fault(table: Table, position: int, cells: pd.Series) -> BDLError:
    def places(rows: Iterable[int]) -> str:
        return listing([table.where(row) for row in rows], 10)

    repeats = cells[cells.notna() & cells.duplicated(keep=False)]
    faults = [
        f"{text!r} is repeated in {places(repeats.index[repeats == text])}"
        for text in repeats.unique()[:5]
    ]
    if cells.isna().any():
        faults.append(f"there is no id in {places(cells.index[cells.isna()])}")
    return table.error(
        f"This looks like the case ids, but {'; '.join(faults)}. Give each row an id of its own. "
        "If a subject has several rows, this is the cluster column (cluster_column=, "
        "--cluster-column). "
        "If these are not the ids, name another column (id_column=, --id-column), or start the "
        "study with this one as a predictor (keep=, --keep) or without it (leave_out=, "
        "--leave-out).",
        column=position,
    )
