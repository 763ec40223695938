"""What each column of a raw table holds, and whether a study can use it."""

from enum import StrEnum
from typing import NamedTuple

import numpy as np
import pandas as pd

from bdl_pymc.data.cases import COUNT_NAMES, covariate_at
from bdl_pymc.data.covariates import are_too_many, is_factor, names_a_group
from bdl_pymc.data.doubts import Values, is_measurement
from bdl_pymc.data.labels import distinct, folded, is_missing, label
from bdl_pymc.data.parsing import ParsedColumn
from bdl_pymc.data.settling import value_counts
from bdl_pymc.data.study import Study
from bdl_pymc.data.table import Table

_FEW_CASES = 20  # with fewer, values that never repeat may well be measurements or states


class Unusable(StrEnum):
    """Why a column cannot serve as it is."""

    EMPTY = "empty"
    CONSTANT = "the same in every case"
    ID = "looks like an id"
    TAKEN_AS_ID = "taken for the case ids"
    FREE_TEXT = "free text, or too many levels"
    SHARES_HEADING = "several columns have this heading"
    NO_HEADING = "it has no heading"


class ColumnProfile(NamedTuple):
    """What one column of a raw table holds, from which its part in a study is chosen."""

    name: str
    cells: pd.Series
    as_covariate: pd.Series
    values: list[str]  # the different ones, without the empty cells
    amounts: list[float]  # those of them that are numbers
    seen: int  # cells that are not empty
    ranges: list[str]  # the values such as <0.5
    words: list[str]  # and those that are neither
    barred: Unusable | None = None  # by something other than its cells

    @classmethod
    def of(cls, name: str, table: Table, position: int, study: Study) -> "ColumnProfile":
        cells = table.column(position)
        parsed = ParsedColumn(cells, study.dates.get(name))
        as_covariate = pd.Series(covariate_at(table, position, name, study), name=name)
        is_empty = np.array([is_missing(value) for value in parsed.values])
        is_present = (parsed.counts > 0) & ~is_empty
        is_word = ~parsed.is_number & ~parsed.is_range
        texts = np.array(parsed.texts, dtype=object)
        return cls(
            name=name,
            cells=cells,
            as_covariate=as_covariate,
            values=texts[is_present].tolist(),
            amounts=sorted(parsed.amounts[is_present & parsed.is_number].tolist()),
            seen=int(parsed.counts[is_present].sum()),
            ranges=texts[is_present & parsed.is_range].tolist(),
            words=sorted(set(texts[is_present & is_word])),
        )

    @property
    def is_measurement(self) -> bool:
        return is_measurement(len(self.amounts), len(self.words))

    @property
    def is_ordered(self) -> bool:
        if isinstance(self.cells.dtype, pd.CategoricalDtype) and self.cells.cat.ordered:
            return True
        return self.is_all_numbers and len(self.values) > 2

    @property
    def numbers_the_rows(self) -> bool:
        """Whether it holds serial numbers. That all differ is not enough, since incomes may."""
        is_unique = len(self.amounts) == len(self.cells) >= _FEW_CASES
        is_whole = all(amount % 1 == 0 for amount in self.amounts)
        return is_unique and is_whole and self.amounts[-1] - self.amounts[0] < 2 * len(self.cells)

    @property
    def follows_the_rows(self) -> bool:
        """Whether it is one prefix, or none, before a whole number that rises from row to row."""
        parts = self.cells.astype(str).str.extract(r"^(\D*)(\d+)$")
        numbers = parts[1].astype(float)
        return parts[0].nunique() == 1 and numbers.is_unique and numbers.is_monotonic_increasing

    @property
    def is_filled(self) -> pd.Series:
        """1 for each cell that holds anything, even a word among numbers, and otherwise 0."""
        codes, values = distinct(self.cells)
        has_text = np.array([not is_missing(value) for value in values])[codes]
        return 1.0 * (self.as_covariate.notna() | has_text)  # "None" may be a level

    @property
    def gaps(self) -> float:
        return 1 - self.seen / max(len(self.cells), 1)

    @property
    def may_hold_counts(self) -> bool:
        are_counts = all(amount >= 0 and amount % 1 == 0 for amount in self.amounts)
        is_full = len(self.amounts) == len(self.values) and self.seen == len(self.cells)
        return folded(self.name) in COUNT_NAMES and are_counts and is_full

    def why_unusable(self) -> Unusable | None:
        if self.barred:
            return self.barred
        if len(self.values) < 2 and self.seen in (0, len(self.cells)):
            return Unusable.CONSTANT if self.values else Unusable.EMPTY
        if self.numbers_the_rows:
            return Unusable.ID
        if is_factor(self.as_covariate):
            count = len(self.as_covariate.cat.categories)
        elif names_a_group(self.name):
            count = len(self.values)
        else:
            return None
        if not are_too_many(count, self.seen):
            return None
        if count == len(self.cells):
            return Unusable.ID
        return Unusable.FREE_TEXT if is_factor(self.as_covariate) else None

    @property
    def by_kind(self) -> Values:
        return Values(value_counts(self.cells), self.amounts, self.ranges, self.words)

    @property
    def is_all_numbers(self) -> bool:
        return len(self.amounts) == len(self.values)

    @property
    def may_start_with_a_heading(self) -> bool:
        """Whether its first cell is a word that no other cell holds."""
        first = label(self.cells.iloc[0]) if self.words else None
        return first in self.words and value_counts(self.cells)[first] == 1


def describe_left_out(reasons: dict[str, str]) -> list[str]:
    """Return one sentence for each reason, which names its columns."""
    by_reason: dict[str, list[str]] = {}
    for name, reason in reasons.items():
        by_reason.setdefault(reason, []).append(name)
    return [f"Left out: {', '.join(names)} ({reason})." for reason, names in by_reason.items()]
