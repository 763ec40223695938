"""What each column of a raw table holds, and whether a study can use it."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from bdl_pymc.data.cases import COUNT_NAMES
from bdl_pymc.data.cells import Doubt, doubts_about_words
from bdl_pymc.data.covariates import covariate
from bdl_pymc.data.labels import folded, is_missing, label
from bdl_pymc.data.parsing import ParsedColumn
from bdl_pymc.data.settling import doubts_about_codes, value_counts
from bdl_pymc.data.table import Table

_MOST_NUMBERS = 6  # a column with more different numbers is taken as a measurement
_FEW_CASES = 20  # with fewer, values that never repeat may well be measurements or states
_MOSTLY = 0.8  # the share of numbers at which the other values are slips, not states
_MOST_LEVELS, _CASES_A_LEVEL = 1_000, 2.5  # of a factor; with more or fewer, it is free text
_MOST_COMPARED = 100  # more words than this are no states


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

    @classmethod
    def of(cls, name: str, table: Table, position: int) -> "ColumnProfile":
        cells = table.column(position)
        parsed = ParsedColumn(cells)
        is_empty = np.array([is_missing(value) for value in parsed.values])
        is_present = (parsed.counts > 0) & ~is_empty
        is_word = ~parsed.is_number & ~parsed.is_range
        texts = np.array(parsed.texts, dtype=object)
        return cls(
            name=name,
            cells=cells,
            as_covariate=pd.Series(covariate(cells, table.declares_levels(position)), name=name),
            values=texts[is_present].tolist(),
            amounts=sorted(parsed.amounts[is_present & parsed.is_number].tolist()),
            seen=int(parsed.counts[is_present].sum()),
            ranges=texts[is_present & parsed.is_range].tolist(),
            words=sorted(set(texts[is_present & is_word])),
        )

    @property
    def is_measurement(self) -> bool:
        numbers_and_words = len(self.values) - len(self.ranges)
        return len(self.amounts) > max(_MOST_NUMBERS, _MOSTLY * numbers_and_words)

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
    def gaps(self) -> float:
        return 1 - self.seen / max(len(self.cells), 1)

    @property
    def may_hold_counts(self) -> bool:
        are_counts = all(amount >= 0 and amount % 1 == 0 for amount in self.amounts)
        is_full = len(self.amounts) == len(self.values) and self.seen == len(self.cells)
        return folded(self.name) in COUNT_NAMES and are_counts and is_full

    def why_unusable(self) -> str | None:
        if len(self.values) < 2 and self.seen in (0, len(self.cells)):
            return "the same in every case" if self.values else "empty"
        if self.may_hold_counts:
            return "looks like a count of cases"
        if self.numbers_the_rows:
            return "looks like an id"
        levels = getattr(self.as_covariate.dtype, "categories", ())
        most_levels = min(_MOST_LEVELS, max(self.seen / _CASES_A_LEVEL, _FEW_CASES / 2))
        if len(levels) <= most_levels:
            return None
        if len(levels) == len(self.cells):
            return "looks like an id"
        return "free text, or too many levels"

    def doubts(
        self, named: Sequence[str], behind: Mapping[str, str], is_number: bool
    ) -> list[Doubt]:
        """Find its uncertain values, given the states `named` and the codes `behind` labels."""
        counts = value_counts(self.cells)
        found = doubts_about_codes(counts, behind)
        if is_number or len(self.amounts) > max(len(self.words), 1):
            found += [Doubt(text, among_numbers=is_number) for text in self.words]
        if not is_number and len(counts) <= _MOST_COMPARED and not self.is_all_numbers:
            found += doubts_about_words(counts, named)
        return list({doubt.value: doubt for doubt in found}.values())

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
