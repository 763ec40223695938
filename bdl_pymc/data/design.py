"""The sampling design: the rounds in which cells were drawn, and with what probabilities.

A table keeps it in the column `bdl_design`, so that it follows each row through any sorting. A cell
has an entry for each round and variable, as in

    1/3fa9c1d2 marker 0.0312 drawn; 2/77b2e0a4 marker 0.25 had

That gives the round's number and tag, the probability with which the round would draw that cell if
it were open, and what became of it. A case that joined the table later has no entry for the round.
Round 0 holds the probabilities that a user gave.

Shapes: N cases.
"""

import re
from collections.abc import Iterable, Sequence
from enum import IntEnum
from typing import NamedTuple
from urllib.parse import quote, unquote

import numpy as np

from bdl_pymc.data.labels import label
from bdl_pymc.data.parsing import ParsedColumn
from bdl_pymc.data.table import OWN_DESIGN_COLUMN, Table
from bdl_pymc.errors import BDLError

GIVEN = "given"  # the tag of round 0
_ENTRY = re.compile(r"(\d{1,6})/(\w+) (\S+) ([\d.e+-]+) (open|drawn|had|unavailable)")


class Status(IntEnum):
    """What a round did with one cell."""

    ABSENT = 0  # the case was not in the table yet; or, in round 0, no probability was given
    OPEN = 1  # it could have been drawn, and was not
    DRAWN = 2
    HAD = 3  # it had a result already, or one was on its way
    UNAVAILABLE = 4


class Round(NamedTuple):
    """One round's sample of one variable."""

    number: int
    tag: str
    variable: str
    inclusion: np.ndarray  # (N,); 0 where the case is absent
    status: np.ndarray  # (N,) of `Status`

    def of_rows(self, rows: np.ndarray) -> "Round":
        return self._replace(inclusion=self.inclusion[rows], status=self.status[rows])

    def entry(self, row: int) -> str:
        """One case's part of the column; "" if it is absent."""
        if self.status[row] == Status.ABSENT:
            return ""
        status = Status(self.status[row]).name.lower()
        variable = quote(self.variable, safe="")
        return f"{self.number}/{self.tag} {variable} {self.inclusion[row]:.6g} {status}"


def drawn_in(rounds: Iterable[Round], size: int) -> np.ndarray:
    """Mark the cases (N,) that any of some rounds drew."""
    was_drawn = np.zeros(size, dtype=bool)
    for each in rounds:
        was_drawn |= each.status == Status.DRAWN
    return was_drawn


def joined(entries: Iterable[str]) -> str:
    return "; ".join(filter(None, entries))


def as_column(rounds: Sequence[Round]) -> list[str]:
    return [joined(each.entry(row) for each in rounds) for row in range(len(rounds[0].status))]


def read_rounds(table: Table) -> list[Round]:
    """Those in a table's column, in order, with one value for each row."""
    position = table.find([OWN_DESIGN_COLUMN]).get(OWN_DESIGN_COLUMN)
    if position is None:
        return []
    size, rounds = len(table.frame), dict[tuple[int, str, str], Round]()
    for row, cell in enumerate(map(label, table.column(position))):
        for entry in filter(None, cell.split("; ")):
            found = _ENTRY.fullmatch(entry)
            probability = _probability(found[4]) if found else None
            if found is None or probability is None:
                fault = (
                    "This record of how the case was sampled has been changed. Restore it, or "
                    "delete the whole column, and the probabilities will be fitted."
                )
                raise table.error(fault, row, position)
            key = int(found[1]), found[2], unquote(found[3])
            if key not in rounds:
                rounds[key] = Round(*key, np.zeros(size), np.zeros(size, dtype=np.int8))
            rounds[key].inclusion[row] = probability
            rounds[key].status[row] = Status[found[5].upper()]
    return [rounds[key] for key in sorted(rounds)]


def _probability(text: str) -> float | None:
    try:
        return float(text) if 0 <= float(text) <= 1 else None
    except ValueError:
        return None


def read_design(
    table: Table, probability_columns: dict[str, str], has_result: dict[str, np.ndarray]
) -> list[Round]:
    """The rounds of the variables in `has_result`, with any that a user's own columns give."""
    recorded = read_rounds(table)
    _refuse_renamed(table, recorded, has_result)
    rounds = [each for each in recorded if each.variable in has_result]
    for variable, heading in probability_columns.items():
        if variable not in has_result:
            raise table.error(
                f"{heading!r} is given as the probability of having {variable}, which is no "
                "variable of the net. Name the costly column, as in pcr=p."
            )
        of_variable = [each for each in rounds if each.variable == variable]
        is_planned = np.any([each.status == Status.DRAWN for each in of_variable], axis=0)
        needs_one = has_result[variable] & ~is_planned
        # A frame from `read_cases` holds them as round 0 already.
        is_held = any(each.number == 0 for each in of_variable)
        if table.find([heading]) or (needs_one.any() and not is_held):
            given = _given_round(table, variable, heading, needs_one)
            rounds = [given, *(each for each in rounds if each[:3] != given[:3])]
    return rounds


def _refuse_renamed(
    table: Table, rounds: Sequence[Round], has_result: dict[str, np.ndarray]
) -> None:
    """Stop if a variable with no record has its results where a vanished one was drawn."""
    on_record = {each.variable for each in rounds}
    for each in rounds:
        was_drawn, was_open = each.status == Status.DRAWN, each.status == Status.OPEN
        if each.variable in has_result or not was_drawn.any() or not was_open.any():
            continue
        for name in sorted(has_result.keys() - on_record):
            if has_result[name][was_drawn].mean() - has_result[name][was_open].mean() > 0.5:
                raise table.error(
                    f"{name} has its results in the cases that a plan drew for {each.variable}, "
                    f"which is no variable here. If it was renamed, or measured on that sample, "
                    f"replace {quote(each.variable, safe='')!r} by {quote(name, safe='')!r} in the "
                    f"column {OWN_DESIGN_COLUMN}. Or delete that column, and the probabilities "
                    "will be fitted."
                )


def refuse_without_the_undrawn(rounds: Sequence[Round]) -> None:
    """Stop if far more of the cases were drawn than their probabilities allow."""
    for each in rounds:
        probabilities = each.inclusion[np.isin(each.status, [Status.OPEN, Status.DRAWN])]
        drawn, expected = np.count_nonzero(each.status == Status.DRAWN), probabilities.sum()
        error = np.sqrt(probabilities @ (1 - probabilities))
        if drawn > 1.1 * expected + 4.5 * error + 1:
            raise BDLError(
                f"Round {each.number} drew {each.variable} in {drawn:,} of these cases, where its "
                f"probabilities lead us to expect {expected:,.0f}. So untested cases have been "
                "deleted, and the rest are no fair sample. Put them back. To fit these cases as "
                f"they are, delete the column {OWN_DESIGN_COLUMN}."
            )


def _given_round(table: Table, variable: str, heading: str, needs_one: np.ndarray) -> Round:
    position = table.require(heading, f"for the probability of having {variable}")
    column = ParsedColumn(table.column(position))
    probabilities = column.amounts[column.codes]
    is_given = column.is_number[column.codes]
    if not probabilities[is_given & ~needs_one].any() and (probabilities[needs_one] < 1).any():
        is_given = is_given & needs_one  # a zero for all the untested says only "not chosen"
    is_blank = np.array([not text for text in column.texts])[column.codes]
    is_wrong = is_given & ~((probabilities >= 0) & (probabilities <= 1))
    is_wrong |= needs_one & ~(is_given & (probabilities > 0))
    if is_wrong.any():
        row = int(is_wrong.argmax())
        text = "empty" if is_blank[row] else repr(column.texts[column.codes[row]])
        fault = (
            f"This must be the probability with which the case was chosen for {variable}, above 0 "
            f"and at most 1, but is {text}. If the column holds weights, give one over each."
        )
        raise table.error(fault, row, position)
    status = np.where(is_given, Status.OPEN, Status.ABSENT).astype(np.int8)
    return Round(0, GIVEN, variable, np.where(is_given, probabilities, 0), status)


def are_phase_two_weights(weights: np.ndarray, has_result: np.ndarray) -> bool:
    """Whether some weights (N,), which may be NaN, are those of the choice of whom to test.

    Survey weights may well differ between the tested and the rest. But they would not make up for
    that difference, and nor would they add up as inclusion probabilities, or one over those, do.
    """
    tested, others = weights[has_result], weights[~has_result]
    if min(len(tested), len(others)) < 2 or not (tested > 0).all():
        return False
    stand_for_all = bool((tested >= 1).all()) and _adds_up(tested, len(weights), tested - 1)
    if np.isnan(others).all():
        return stand_for_all
    if not (others > 0).all():  # a weight of zero for the untested is plain weighting, and right
        return False

    logarithms = np.log(weights) - np.log(weights).mean()
    imbalance = logarithms[has_result].mean()
    error = logarithms.std() * np.sqrt(1 / len(tested) - 1 / len(weights))
    if abs(imbalance) <= 4 * error + 1e-9:
        return False
    are_probabilities = bool((weights <= 1).all()) and _adds_up(weights, len(tested), 1 - weights)
    # Rescaled, or with some results lacking, such weights still restore the balance.
    imbalance_left = np.average(logarithms[has_result], weights=tested)
    error_left = np.linalg.norm(tested * (logarithms[has_result] - imbalance_left)) / tested.sum()
    restore_balance = abs(imbalance_left) < min(abs(imbalance) / 4 + 2 * error_left, abs(imbalance))
    return stand_for_all or are_probabilities or bool(restore_balance)


def _adds_up(values: np.ndarray, total: int, relative_variances: np.ndarray) -> bool:
    return bool(abs(values.sum() - total) <= 4 * np.sqrt(values @ relative_variances) + 1)
