"""Tables of cases."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from bdl_pymc.errors import BDLError, warn
from bdl_pymc.io.files import DEFAULT_ENCODING
from bdl_pymc.io.tables.sources import TableSource, read_table
from bdl_pymc.network.beliefnet import BeliefNet
from bdl_pymc.network.cases import encode_table, refuse_numbered_states
from bdl_pymc.network.labels import distinct, label, states_from_column, states_from_frame
from bdl_pymc.network.measurements import declared_states, measurement
from bdl_pymc.network.missing_codes import Missing, MissingCodes
from bdl_pymc.network.table import OWN_ID_COLUMN, OWN_PLAN_COLUMN, TOTALS, Table, roster
from bdl_pymc.network.weights import OWN_WEIGHT_COLUMN


def read_cases(
    path_or_frame: TableSource,
    net: BeliefNet,
    id_column: str | None = None,
    count_column: str | None = None,
    *,
    encoding: str = DEFAULT_ENCODING,
    sheet: str | None = None,
    missing: Missing = None,
    weight_column: str | None = None,
) -> pd.DataFrame:
    """Read a table of cases, and match its columns and values to a net by name.

    Parameters
    ----------
    path_or_frame
        A DataFrame, or a file: CSV, TSV, columns parted by spaces, .xlsx, .dta (Stata), .sav
        (SPSS), .parquet, .arff or .cas (Netica). A text file may be gzipped.
    net
        The net whose variables head the columns. Other columns are ignored, with a warning.
        If it comes from a study file, that gives the defaults for the other arguments.
    id_column
        The column of case ids. The default is a frame's index, or the position of a file's
        data row, counted from 0.
    count_column
        The column that says how many cases each row stands for.
    encoding
        The text encoding of a CSV or TSV file.
    sheet
        The sheet of a workbook, if more than one could be meant.
    missing
        Codes that stand for an empty cell: one list for all variables, or lists by column, where
        "*" means all. A warning says how many cells each code emptied.
    weight_column
        The column of survey weights, by which questions are answered for the population. They
        come back as a last column, `bdl_weight`.

    Returns
    -------
    DataFrame
        One categorical column a variable and one row a case, indexed by case id.

    Examples
    --------
    >>> import pandas as pd
    >>> import bdl_pymc as bdl
    >>> net = bdl.BeliefNet({"age": bdl.Bins([40, 55])})
    >>> bdl.read_cases(pd.DataFrame({"age": [39.5, 55]}), net)["age"].tolist()
    ['below 40', '55 or more']
    """
    if not isinstance(net, BeliefNet):
        raise BDLError(f"read_cases takes a table and then a BeliefNet, not {type(net).__name__}.")
    study = net.study.for_source(path_or_frame)
    ids, counts = id_column or study.id_column, count_column or study.count_column
    weights = weight_column or study.weight_column
    wanted = headings(net.variables, ids, counts, weights)
    encoding = study.encoding if study.encoding and encoding == DEFAULT_ENCODING else encoding
    table = read_table(path_or_frame, wanted, encoding, sheet or study.sheet)
    codes = MissingCodes(table, study.missing if missing is None else missing)
    table = codes.emptied(net.variables, note_unused=missing is not None)
    reading = encode_table(net, table, ids, counts, weights)
    for doubt in reading.doubts:
        warn(doubt)
    return reading.frame(net)


def headings(variables: Sequence[str], *others: str | None) -> list[str]:
    """The names by which a header row is recognised."""
    return [*variables, *(label(name) for name in others if name is not None)]


def variable_columns(
    table: Table, id_column: str | None, count_column: str | None, weight_column: str | None = None
) -> list[str]:
    """Where there is no net, every named column is a variable, but for ids, counts and weights."""
    others = headings(
        [OWN_PLAN_COLUMN, OWN_WEIGHT_COLUMN],
        id_column or OWN_ID_COLUMN,
        count_column or table.count_column,
        weight_column,
    )
    skipped = table.find(others).values()
    return [
        label(name)
        for position, name in enumerate(table.names)
        if position not in skipped and name not in table.unnamed
    ]


def states_from_table(
    table: Table,
    variables: Sequence[str],
    id_column: str | None = None,
    count_column: str | None = None,
    given: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Each variable's states: those `given`, or else those that occur in its column."""
    cases = roster(table, id_column, count_column, len(variables))
    found = table.find(variables)
    _refuse_heading_as_value(table, list(found.values()))
    _check_last_row(table, sorted(found.values()))
    states = declared_states(table, variables, given, cases.counts)
    for variable in [variable for variable in variables if variable not in states]:
        if variable not in found:
            table.require(
                variable, "to take its states from, and none are given (states=, --states)"
            )
        column = table.column(found[variable])
        refuse_numbered_states(table, [found[variable]])
        try:
            if declared := table.states.get(table.names[found[variable]]):
                states[variable] = declared
            elif not table.source and isinstance(column.dtype, pd.CategoricalDtype):
                states |= states_from_frame(column.to_frame(variable), [variable])
            else:
                states[variable] = states_from_column(variable, column, cases.counts)
        except BDLError as error:
            raise table.error(str(error)) from None
    return {variable: states[variable] for variable in variables}


def _refuse_heading_as_value(table: Table, columns: list[int]) -> None:
    """With no declared states, nothing else would stop a heading from becoming one."""
    same = np.full(len(table.frame), bool(table.source) and len(columns) > 1)
    for column in columns:
        if same.any():
            codes, values = distinct(table.column(column))
            same &= np.array([label(v) == label(table.names[column]) for v in values])[codes]
    if same.any():
        message = "This row repeats the header. Delete it, or add a header if the table has none."
        raise table.error(message, int(same.argmax()))


def _check_last_row(table: Table, columns: list[int]) -> None:
    """Nor would anything stop a footer, which is a last row whose first value is its own."""
    last = len(table.frame) - 1
    if not table.source or len(columns) < 2 or last < 1:
        return
    first = table.column(columns[0])
    text, *others = (label(table.frame.iat[last, column]) for column in columns)
    if not text or measurement(text) is not None or (first == first.iat[last]).sum() > 1:
        return
    if text.casefold() in TOTALS:
        raise table.error("This is a row of totals, not a case. Delete it.", last)
    if not any(others) and last >= 10:
        warn(
            f"{table.source}, {table.where(last)}: {text!r} is taken as a state. Is it a footnote?"
        )
