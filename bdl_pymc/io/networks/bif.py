"""BIF, as bnlearn writes it (commas, labelled rows) and as JavaBayes does (quotes, flat tables)."""

import itertools
import math
import re
from pathlib import Path
from typing import Any

import numpy as np

from bdl_pymc.data.labels import find_state
from bdl_pymc.errors import BDLError, listing, suggest, warn
from bdl_pymc.files import error_at
from bdl_pymc.io.networks.draft import STRING, Draft, parse
from bdl_pymc.io.networks.exporting import check_names, exported_tables, quoted, spelled, unquoted
from bdl_pymc.network.beliefnet import BeliefNet

# Lists are single tokens: that is fast, and lets bare states hold brackets, as in (0_2.5].
_GRAMMAR = rf"""
start: (network | variable | probability)*
network: "network"i NAME* "{{" _PROPERTY* "}}" ";"?
variable: "variable"i NAME+ "{{" (_PROPERTY | finding | type)* "}}" ";"?
finding: _FINDING
type: "type"i KIND (SIZE? STATES)? ";"
probability: "probability"i LIST "{{" (_PROPERTY | row | table | default)* "}}" ";"?
row: LIST "table"i? NUMBERS ";"
table: "table"i NUMBERS ";"
default: "default"i NUMBERS ";"
NAME: /{STRING}|[^\s{{}};"]+/
KIND: /[a-z]+/i
SIZE: /\[\s*[0-9]{{1,9}}\s*\]/
STATES: /\{{(?:{STRING}|[^{{}};"])*+\}}/
LIST: /\((?:{STRING}|[^{{}};")]|\)(?=[^{{}};")]*+[")]))*+\)/
NUMBERS: /(?!table)[^\s;(){{}}][^;(){{}}]*+/
_PROPERTY: /property\b(?:{STRING}|[^;"]|"[^;]*+)*+;/i
_FINDING.2: /property\s+"?observed\b[^;]*+;/
%ignore /\s+/
"""
_COMMENT = re.compile(rf"({STRING}?)|(?<!:)//[^\n]*|/\*(?s:.*?)(?:\*/|\Z)")
_WORD = re.compile(rf'{STRING}|[^\s,"]+')
_PORTABLE = re.compile(r"[A-Za-z_]\w*|[0-9]+", re.ASCII)
_KEYWORDS = {
    "network",
    "variable",
    "probability",
    "property",
    "type",
    "discrete",
    "table",
    "default",
}


def read(text: str, path: Path) -> BeliefNet:
    text = _COMMENT.sub(lambda found: found[1] or " " + "\n" * found[0].count("\n"), text)
    blocks: list[Any] = parse(_GRAMMAR, text, path, "BIF").children
    draft = Draft(path)
    for block in blocks:
        if block.data == "variable":
            _declare(draft, block.children)
    for block in blocks:
        if block.data == "probability":
            _fill(draft, block.children[0], block.children[1:])
    return draft.net()


def _names(text: str, expected: int | None = None) -> list[str]:
    """Split names at commas or spaces. With commas and no quotes, a name may hold spaces."""
    if '"' not in text and ("," in text or expected == 1):
        names = [name.strip() for name in text.split(",") if name.strip()]
        if expected in (None, len(names)):
            return names
    return [unquoted(word) for word in _WORD.findall(text)]


def _declare(draft: Draft, parts: list[Any]) -> None:
    variable = " ".join(unquoted(part) for part in parts if isinstance(part, str))
    types = [part.children for part in parts if getattr(part, "data", "") == "type"]
    if any(getattr(part, "data", "") == "finding" for part in parts):
        draft.skip("the finding of", variable)
    with draft.at(parts[0].line):
        if len(types) != 1:
            raise BDLError(
                f"{variable} needs one line such as `type discrete [ 2 ] {{ no, yes }};`."
            )
        kind, *rest = types[0]
        if kind.lower() != "discrete" or not rest:
            raise BDLError(
                f"{variable} is {kind}; only discrete variables with states are supported."
            )
    size = int(rest[0][1:-1]) if len(rest) == 2 else None
    states = _names(rest[-1][1:-1], size)
    if size not in (None, len(states)):
        message = f"{variable} is said to have {size} states, but lists {len(states)}."
        raise error_at(draft.path, kind.line, message)
    draft.declare(variable, states, parts[0].line)


def _family(draft: Draft, text: str) -> list[str]:
    bar = next((m for m in re.finditer(rf"{STRING}|\|", text) if m[0] == "|"), None)
    sides = [text] if bar is None else [text[: bar.start()], text[bar.end() :]]
    names = [
        [s.strip()] if s.strip() in draft.states and '"' not in s else _names(s) for s in sides
    ]
    if not names[0] or (bar is not None and len(names[0]) > 1):
        raise BDLError(f"A table is for one variable, but this is for ({text.strip()}).")
    return [name for side in names for name in side]


def _fill(draft: Draft, family: Any, entries: list[Any]) -> None:
    with draft.at(family.line):
        variable, *parents = _family(draft, family[1:-1])
    *axes, size = draft.link(variable, parents, family.line)
    rows = np.full((math.prod(axes), size), np.nan)
    lines = np.full(len(rows), family.line)
    given: set[int] = set()
    kinds = [entry.data for entry in entries]
    defaults = kinds.count("default")
    if defaults > 1 or ("table" in kinds and len(kinds) - defaults > 1):
        raise error_at(draft.path, family.line, f"{variable} is given its probabilities twice.")
    for entry in sorted(entries, key=lambda entry: entry.data != "default"):
        words, line = entry.children[-1].replace(",", " ").split(), entry.children[0].line
        if entry.data == "table":  # the child varies slowest
            values = draft.numbers(words, rows.size, f"The table of {variable}", line)
            rows[:], lines[:] = np.reshape(values, (size, -1)).T, line
        elif entry.data == "default":
            rows[:] = draft.numbers(words, size, f"The default row of {variable}", line)
            lines[:] = line
        else:
            row = _row(draft, variable, entry.children[0])
            if row in given:
                message = f"The row {draft.row_name(variable, row)} is given twice."
                raise error_at(draft.path, line, message)
            given.add(row)
            rows[row] = draft.numbers(words, size, f"This row of {variable}", line)
            lines[row] = line
    draft.fill(variable, rows, lines)


def _row(draft: Draft, variable: str, labels: Any) -> int:
    parents = draft.parents[variable]
    names, row = _names(labels[1:-1], len(parents)), 0
    if len(names) != len(parents):
        message = f"{variable} has {len(parents)} parents, but this row names {len(names)} states."
        if "\n" in labels:
            message += " Is a semicolon missing?"
        raise error_at(draft.path, labels.line, message)
    for parent, name in zip(parents, names, strict=True):
        states = draft.states[parent]
        position = find_state(name, states)
        if position is None:
            message = f"In the table of {variable}, {parent} has no state {name!r}. "
            raise error_at(draft.path, labels.line, message + suggest(name, states))
        row = row * len(states) + position
    return row


def _word(name: str) -> str:
    bare = re.fullmatch(r"[\w.<>=+-]+(/[\w.<>=+-]+)*", name) and name.lower() not in _KEYWORDS
    return name if bare else quoted(name)


def write(net: BeliefNet) -> str:
    check_names(net, "BIF")
    names = dict.fromkeys(name for v in net.variables for name in (v, *net.states[v]))
    if awkward := [repr(n) for n in names if not _PORTABLE.fullmatch(n) or n in _KEYWORDS]:
        warn(
            f"pyAgrum or JavaBayes may not read a BIF file with names such as "
            f"{listing(awkward, 4)}. For them, write XMLBIF (.xmlbif)."
        )
    tables = exported_tables(net, "BIF")
    states = {v: [_word(state) for state in net.states[v]] for v in net.variables}
    lines = ["network unknown {", "}"]
    for v in net.variables:
        listed = f"[ {len(states[v])} ] {{ {', '.join(states[v])} }}"
        lines += [f"variable {_word(v)} {{", f"  type discrete {listed};", "}"]
    for v, parents in net.parents.items():
        given = " | " + ", ".join(map(_word, parents)) if parents else ""
        lines.append(f"probability ( {_word(v)}{given} ) {{")
        labels = itertools.product(*(states[parent] for parent in parents))
        for row, values in zip(labels, tables[v].reshape(-1, len(states[v])), strict=True):
            lead = f"({', '.join(row)})" if row else "table"
            lines.append(f"  {lead} {spelled(values, ', ')};")
        lines.append("}")
    return "\n".join(lines) + "\n"
