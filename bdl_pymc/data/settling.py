"""The rules of `cells.py`, and the user's own `spellings`, applied to a table's columns."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from bdl_pymc.data.cells import Doubt, plain_spellings, says_no_value, suspected_codes
from bdl_pymc.data.labels import distinct, find_state, is_missing, label
from bdl_pymc.data.parsing import ParsedColumn, has_decimal_commas, measurement
from bdl_pymc.data.study import Study
from bdl_pymc.data.table import EVERY_COLUMN, Table, counted
from bdl_pymc.errors import BDLError, listing


def value_counts(cells: pd.Series) -> Counter[str]:
    """Count a column's values by their text, leaving out the empty cells."""
    parsed = ParsedColumn(cells)
    counts: Counter[str] = Counter()
    for value, count in zip(parsed.values, parsed.counts, strict=True):
        if count and (value == "None" or not is_missing(value)):
            counts[label(value)] += int(count)
    return counts


def spelled_as(text: str, groups: Iterable[tuple[str, ...]]) -> str:
    """Return the first of the group of spellings that holds a text, or else the text."""
    states = {spelling: group[0] for group in groups for spelling in group}
    position = find_state(text, list(states))
    return text if position is None else list(states.values())[position]


def respelled(table: Table, study: Study) -> Table:
    """Give the table with each group of the study's `spellings` made one."""
    if not table.names:
        return table
    for name, groups in study.spellings.items():
        column = table.require(name, "for its spellings")
        texts = map(label, distinct(table.column(column))[1])
        table = _rewritten(table, column, {text: spelled_as(text, groups) for text in texts})
    return table


def settled(table: Table, names: Iterable[str], study: Study) -> Table:
    """Rewrite the cells of some columns whose meaning is plain, and note each change."""
    for name, column in table.find(names).items():
        if table.column(column).dtype.kind in "iufb":
            continue
        counts = value_counts(table.column(column))
        texts = [*counts, *table.states.get(table.names[column], ())]
        changes = plain_changes({text: counts[text] for text in texts}, name, study)
        read = [
            f"{text!r} ({counts[text]:,}) as {repr(new) if new else 'empty'}"
            for text, new in changes.items()
            if counts[text]
        ]
        notes = [f"In {name}, read {listing(read)}."] if read else []
        table = replace(_rewritten(table, column, changes), notes=[*table.notes, *notes])
    return table


def plain_changes(counts: Mapping[str, int], column: str, study: Study) -> dict[str, str]:
    """Give the state behind each text that is plainly another spelling of it, or "" for a gap."""
    free = {text: count for text, count in counts.items() if not is_literal(study, column, text)}
    declared = [group[0] for group in study.spellings.get(column, ())]
    changes = plain_spellings(free, [*declared, *_words_compared_with(study, column)])
    return changes | dict.fromkeys(filter(says_no_value, free), "")


def is_literal(study: Study, column: str, text: str) -> bool:
    literal = (*study.literal.get(column, ()), *study.literal.get(EVERY_COLUMN, ()))
    return find_state(text, literal) is not None


def is_asked(study: Study, column: str) -> bool:
    """Say whether a question or a condition seems to name a column."""
    return bool(re.search(_as_named(column), _questions(study), re.IGNORECASE))


def _words_compared_with(study: Study, column: str) -> list[str]:
    """List the words that the questions give as this column's states, and as no other's."""
    comparison = (
        r"""["'`]?\s*(?:[=!<>\u2264\u2265\u2260]+([^,|~)\]\n]*)|(?:not\s+)?in\s*\{([^}]*))"""
    )
    found = re.findall(_as_named(column) + comparison, _questions(study), re.IGNORECASE)
    return [word for one, several in found for word in re.findall(r"\w+", one or several)]


def _questions(study: Study) -> str:
    return "\n".join([*study.question, *study.applies.values()])


def _as_named(column: str) -> str:
    """Give a pattern for a heading, in which spaces, dots and underscores are alike."""
    words = map(re.escape, re.split(r"[\s_.]+", column))
    return r"(?<!\w)" + r"[\s_.]+".join(words) + r"(?!\w)"


def _rewritten(table: Table, column: int, changes: Mapping[str, str]) -> Table:
    """Change a column's texts, where "" empties a cell. Declared states keep their order."""
    if all(old == new for old, new in changes.items()):
        return table
    cells, name = table.column(column), table.names[column]
    codes, values = distinct(cells)
    texts = [changes.get(text, text) or None for text in map(label, values)]
    frame, states = table.frame.copy(deep=False), dict(table.states)
    if isinstance(cells.dtype, pd.CategoricalDtype):
        levels = list(dict.fromkeys(filter(None, texts)))
        frame.isetitem(column, pd.Categorical(texts, levels, cells.cat.ordered)[codes])
    else:
        frame.isetitem(column, np.array(texts, dtype=object)[codes])
    if name in states:
        renamed = [changes.get(state, state) for state in states[name]]
        states[name] = list(dict.fromkeys(filter(None, renamed)))
    return replace(table, frame=frame, states=states)


def doubts_about_codes(counts: Mapping[str, int], behind: Mapping[str, str] = {}) -> list[Doubt]:
    """Find the texts whose numbers, or those `behind` their labels, may be codes for missing."""
    commas, by_number = has_decimal_commas(counts), Counter[float]()
    amounts = {text: measurement(behind.get(text, text), commas) for text in counts}
    for text, amount in amounts.items():
        if amount is not None:
            by_number[amount] += counts[text]
    codes = suspected_codes(by_number)
    return [Doubt(text) for text, amount in amounts.items() if amount in codes]


def refuse_doubts(table: Table, study: Study, doubts: Mapping[str, Collection[Doubt]]) -> None:
    """Refuse all the doubts at once, but for the values that the study takes literally."""
    lines = []
    for name, in_column in doubts.items():
        unsettled = [doubt for doubt in in_column if not is_literal(study, name, doubt.value)]
        if not unsettled:
            continue
        counts = value_counts(table.column(table.require(name, "to read")))
        for doubt in unsettled:
            lines.append(f"{name} holds {doubt.value!r} in {counted(counts[doubt.value], 'cell')}:")
            lines += [f"  {cure}" for cure in doubt.cures(name, not doubt.among_numbers)]
    if lines:
        head = f"{table.source or 'The table'} has values whose meaning is uncertain. Settle each."
        raise BDLError("\n".join([head, *lines]))
