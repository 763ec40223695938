"""Whether a column that a question rests on is a number, and which of its values are uncertain.

The study's own questions and later ones are both held to these rules.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import pandas as pd

from bdl_pymc.data.cells import Doubt, doubts_about_words
from bdl_pymc.data.labels import find_state, is_missing
from bdl_pymc.data.parsing import ParsedColumn
from bdl_pymc.data.settling import doubts_about_codes

_MOST_NUMBERS = 6  # a column with more different numbers is taken as a measurement
_MOSTLY = 0.8  # the share of numbers at which the other values are slips, not states
_MOST_COMPARED = 100  # more words than this are no states


class Use(NamedTuple):
    """What some questions do with a column."""

    named: Sequence[str]  # the states that they name
    has_threshold: bool  # whether they compare it with a number, as in crp >= 3
    is_of_numbers: bool  # whether any of them asks for more than probabilities


class Values(NamedTuple):
    """A column's different values, by their kind."""

    counts: Mapping[str, int]
    amounts: list[float]
    ranges: list[str]
    words: list[str]

    @classmethod
    def of(cls, counts: Mapping[str, int]) -> Self:
        texts = [text for text in counts if not is_missing(text)]
        parsed = ParsedColumn(pd.Series(texts, dtype=str))
        kinds = list(zip(texts, parsed.is_number, parsed.is_range, strict=False))
        return cls(
            counts,
            amounts=sorted(parsed.amounts[parsed.is_number].tolist()),
            ranges=[text for text, _, is_range in kinds if is_range],
            words=sorted(text for text, is_number, is_range in kinds if not is_number | is_range),
        )

    def is_number(self, use: Use) -> bool:
        if use.named:
            return False
        # A small pilot may have shown only a few of a measurement's values.
        is_measured = use.has_threshold or any(amount % 1 for amount in self.amounts)
        is_censored = bool(self.ranges and self.amounts) and use.is_of_numbers
        has_few_words = len(self.words) <= len(self.amounts) / 2
        is_plain = is_measurement(len(self.amounts), len(self.words))
        return is_plain or ((is_measured or is_censored) and has_few_words)

    def doubts(
        self, named: Sequence[str], behind: Mapping[str, str], is_number: bool
    ) -> list[Doubt]:
        """Find the uncertain values, given the states `named` and the codes `behind` labels."""
        found = doubts_about_codes(self.counts, behind)
        if is_number or len(self.amounts) > max(len(self.words), 1):
            found += [Doubt(text, among_numbers=is_number) for text in self.words]
        if not is_number and len(self.counts) <= _MOST_COMPARED and (self.words or self.ranges):
            found += doubts_about_words(self.counts, named)
        by_value = {doubt.value: doubt for doubt in found}
        # What a question names is meant, though another value may be a spelling of it.
        return [
            each
            for each in by_value.values()
            if each.alike or find_state(each.value, named) is None
        ]


def is_measurement(numbers: int, words: int) -> bool:
    """Say whether a column with so many different numbers and words is plainly a measurement."""
    return numbers > max(_MOST_NUMBERS, _MOSTLY * (numbers + words))
