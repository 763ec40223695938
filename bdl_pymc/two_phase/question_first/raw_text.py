"""Whether a column's cells, as they were typed, tell more of who was tested than our reading does.

Any reading loses something: a word among numbers, a suffix, an hour, or what many rare levels have
in common. So the cells are grouped by their text alone, with no guess at what it means, and the
groups are tested against what the reading and the other columns leave unexplained.

Shapes: R rows that are examined, and D different texts.
"""

import re
from collections import Counter
from collections.abc import Iterator

import numpy as np
import pandas as pd

from bdl_pymc.data.covariates import FEW_LEVELS, is_factor, levels_of, positions_in
from bdl_pymc.data.labels import distinct, label
from bdl_pymc.two_phase.question_first.columns import ColumnProfile
from bdl_pymc.two_phase.question_first.selection import Selection, by_rank, pooled

_DIGITS, _WORD = re.compile(r"\d+"), re.compile(r"[^\W\d_]+")
_MOST_WORDS = 20  # the commonest in a column
_MOST_NUMBERS = 6  # in one cell, as in a date with its time
_RANK_GROUPS = (4, 20)
_COMMON_LEVEL = 10  # rows; the effect of a rarer level is largely shrunk away
_MOST_ROWS = 10_000  # plenty to show a clear loss


def rows_to_examine(size: int, whole_clusters: np.ndarray | None) -> np.ndarray:
    """Choose the rows (R,). A cluster that was tested whole is one choice, so it gives one row."""
    rows = np.arange(size)
    if whole_clusters is not None:
        _, rows = np.unique(whole_clusters, return_index=True)
    return np.sort(np.random.default_rng(0).permutation(rows)[:_MOST_ROWS])


def example_of_loss(column: ColumnProfile, selection: Selection, rows: np.ndarray) -> str | None:
    """Give a sentence that shows what the reading of a column loses, if it clearly loses any."""
    cells, reading = column.cells.iloc[rows], column.as_covariate.iloc[rows]
    as_read = _groups_as_read(reading)
    if _has_many_levels(reading):
        # Rare levels can predict the choice well, and still be too thin to correct for it.
        selection = selection.without(column.name)
    for groups in _groups_as_typed(cells, is_factor(reading)):
        if contrast := selection.clear_contrast(groups, as_read, rows):
            more, less = (label(cells.iloc[np.argmax(groups == group)]) for group in contrast)
            return f"Cases like {more!r:.60} were tested more often than those like {less!r:.60}"
    return None


def _has_many_levels(reading: pd.Series) -> bool:
    return is_factor(reading) and reading.nunique() > FEW_LEVELS


def _groups_as_read(reading: pd.Series) -> np.ndarray:
    """Give the groups (R,) that a regression on the reading can tell apart."""
    if not is_factor(reading):
        return by_rank(reading, max(_RANK_GROUPS))
    levels = positions_in(levels_of(reading), reading) + 1
    return pooled(levels, _COMMON_LEVEL) if _has_many_levels(reading) else levels


def _groups_as_typed(cells: pd.Series, is_read_as_levels: bool) -> Iterator[np.ndarray]:
    """Group the cells (R,) by their shape, words, numbers, order and value."""
    codes, values = distinct(cells)
    if cells.dtype.kind not in "iuf":
        # An unused category would cost time, and tell nothing.
        used, codes = np.unique(codes, return_inverse=True)
        texts = [label(values[code]) for code in used]
        shapes, _ = pd.factorize(pd.Series([_DIGITS.sub("0", text) for text in texts]))
        yield pooled(shapes[codes], 2)
        words = [dict.fromkeys(_WORD.findall(text.casefold())) for text in texts]
        counts = Counter(word for of_text in words for word in of_text)
        for word, _ in counts.most_common(_MOST_WORDS):
            yield np.array([word in of_text for of_text in words], dtype=int)[codes]
        numbers = np.full((_MOST_NUMBERS, len(texts)), np.nan)
        for code, text in enumerate(texts):
            found = [float(digits) for digits in _DIGITS.findall(text)[:_MOST_NUMBERS]]
            numbers[: len(found), code] = found
        for key in [*map(pd.Series, numbers), pd.Series(texts).rank()]:
            for count in _RANK_GROUPS:
                yield by_rank(key.iloc[codes], count)
    if not is_read_as_levels:  # the numbers may be codes, through which no curve leads
        yield pooled(codes + 1, 2)
