"""Columns that seem to hold a design which the user has not named.

To pass over survey weights, or subjects with several rows each, would give a wrong answer. A
heading is all that can show them, so it only ever leads to a question.
"""

import re

import pandas as pd

from bdl_pymc.data.id_column import names_a_case, names_an_item, says_it_is_a_name
from bdl_pymc.data.labels import column_key, label
from bdl_pymc.data.study import Study
from bdl_pymc.data.table import SURVEY_WEIGHTS
from bdl_pymc.two_phase.question_first.columns import ColumnProfile
from bdl_pymc.two_phase.question_first.stops import Stop, name_it_as

_FEW_SUBJECTS = 10
_SAMPLING_UNITS = re.compile(r"(sdmv|var|survey )?psu( ?id)?|primary sampling unit")


def design_stop(column: ColumnProfile, study: Study, ids: pd.Series | None) -> Stop | None:
    """Ask about one column, if need be. `ids` is the table's id column."""
    key = column_key(column.name)
    is_repeated = 1 < len(column.values) < column.seen
    if not study.weight_column and SURVEY_WEIGHTS.fullmatch(key):
        doubt, role = "seems to hold survey weights", "weight"
    elif study.cluster_column or not is_repeated:
        return None
    elif _SAMPLING_UNITS.fullmatch(key) or (study.weight_column and key == "cluster"):
        doubt, role = "seems to name a survey's clusters", "cluster"
    elif _names_subjects(column) and not _names_matches(column, ids):
        doubt, role = "seems to name subjects or items that have several rows each", "cluster"
    else:
        return None
    return Stop(
        column.name,
        doubt,
        leave_out_if="it has no bearing on the study",
        keep_if="it is an ordinary column",
        other_way=name_it_as(role, column.name),
    )


def _names_subjects(column: ColumnProfile) -> bool:
    if len(column.values) < _FEW_SUBJECTS:
        return False
    return names_a_case(column.name) or (names_an_item(column.name) and not _is_amount(column))


def _is_amount(column: ColumnProfile) -> bool:
    """Tell the sizes of families from their names: few numbers, which unequally many rows share."""
    if says_it_is_a_name(column.name) or not column.is_all_numbers:
        return False
    rows_by_value = column.cells.value_counts()
    return len(column.values) < rows_by_value.mean() and rows_by_value.nunique() > 2


def _names_matches(column: ColumnProfile, ids: pd.Series | None) -> bool:
    """Say whether a column names each row's match, as it does where many name themselves."""
    if ids is None:
        return False
    texts = ids.map(label)
    is_named = texts.isin(column.values).to_numpy()
    names_itself = texts[is_named].to_numpy(str) == column.cells[is_named].map(label).to_numpy(str)
    return bool(names_itself.sum() >= max(_FEW_SUBJECTS, len(names_itself) / 2))
