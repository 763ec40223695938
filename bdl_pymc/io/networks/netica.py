"""Netica's text format, DNE. In `probs` the child varies fastest, and then the last parent."""

import itertools
import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from bdl_pymc.data.scales import Bins
from bdl_pymc.errors import BDLError
from bdl_pymc.files import error_at
from bdl_pymc.io.networks.draft import Draft, list_items, parse
from bdl_pymc.io.networks.exporting import unquoted
from bdl_pymc.network.beliefnet import BeliefNet

_TEXT = r'"(?:[^"\\]|\\[\s\S])*+"'  # goes on to the next line after a final backslash
_GRAMMAR = rf"""
start: block*
block: NAME+ _body ";"?
field: NAME "=" VALUE _body? ";"
_body: "{{" (block | field)* "}}"
NAME: /\w+/
VALUE: /(?=\S)(?:{_TEXT}|[^;"{{}}=])++/
%ignore /\s+/
"""
_COMMENT = re.compile(rf"({_TEXT}?)|//[^\n]*|/\*(?s:.*?)(?:\*/|\Z)")
_WORD = re.compile(rf'{_TEXT}|[^\s,()"]+')
# Fields that could change an answer, and are not read.
_SKIPPED = {
    "evidence": "the finding",
    "value": "the finding",
    "likelihood": "the finding",
    "equation": "the equation, in favour of the table,",
    "numcases": "the experience",
    "fading": "the fading",
}

type Fields = dict[str, Any]


def read(text: str, path: Path) -> BeliefNet:
    text = _COMMENT.sub(lambda found: found[1] or " " + "\n" * found[0].count("\n"), text)
    nets = _blocks(parse(_GRAMMAR, text, path, "Netica DNE"), "bnet")
    if len(nets) != 1:
        raise error_at(path, None, f"A DNE file needs one `bnet`, but this has {len(nets)}.")
    draft, nodes = Draft(path), []
    for block in _blocks(nets[0], "node"):
        name = block.children[1]
        with draft.at(name.line):
            fields = _fields(block, name)
            kind = fields.get("kind", "NATURE").strip()
            if kind in ("UTILITY", "CONSTANT"):
                draft.skip(f"the {kind.lower()} node", name)
            elif kind != "NATURE":
                raise BDLError(f"{name} is a {kind.lower()} node; only chance nodes are supported.")
            else:
                draft.declare(str(name), _states(draft, name, fields), name.line)
                nodes.append((name, fields))
    for name, fields in nodes:
        with draft.at(name.line):
            _fill(draft, str(name), fields, name.line)
    return draft.net(needs_tables=False)


def _blocks(tree: Any, keyword: str) -> list[Any]:
    """Return the blocks that open with this keyword and a name."""
    blocks = [part for part in tree.children if getattr(part, "data", None) == "block"]
    return [
        block
        for block in blocks
        if [isinstance(part, str) for part in block.children].count(True) == 2
        and block.children[0] == keyword
    ]


def _fields(block: Any, owner: str) -> Fields:
    fields = {}
    for part in block.children:
        if getattr(part, "data", None) == "field":
            key, value = part.children[:2]
            if key in fields:
                raise BDLError(f"{owner} has `{key}` twice.")
            fields[str(key)] = value
    return fields


def _words(fields: Fields, key: str) -> list[str]:
    words = _WORD.findall(fields.get(key, ""))
    return [unquoted(re.sub(r"\\\n\s*", "", word)) for word in words]


def _is_continuous(fields: Fields) -> bool:
    return _words(fields, "discrete") == ["FALSE"]


def _states(draft: Draft, variable: str, fields: Fields) -> Sequence[str]:
    if names := _words(fields, "states") or _words(fields, "statetitles"):
        return names
    levels = _words(fields, "levels")
    if levels and _is_continuous(fields):  # the bounds of its intervals
        inner = levels[1:-1]
        cuts = draft.numbers(inner, len(inner), f"`levels` of {variable}", fields["levels"].line)
        if cuts and (np.diff(_levels(variable, fields)) > 0).all():
            return Bins(cuts)
        return [f"{low} to {high}" for low, high in itertools.pairwise(levels)]
    if levels:
        return levels
    count = "".join(_words(fields, "numstates"))
    if not re.fullmatch("[0-9]{1,5}", count):
        raise BDLError(f"{variable} has no `states` or `levels`. Discretize it in Netica.")
    return [f"state{position}" for position in range(int(count))]


def _levels(variable: str, fields: Fields) -> list[float]:
    try:
        return [float(word) for word in _words(fields, "levels")]
    except ValueError:
        raise BDLError(f"`levels` of {variable} must be numbers.") from None


def _fill(draft: Draft, variable: str, fields: Fields, line: int) -> None:
    if any(delay != "0" for delay in _words(fields, "delays")):
        raise BDLError(f"{variable} has a time delay. Expand this dynamic net in Netica first.")
    shape = draft.link(variable, _words(fields, "parents"), line)
    what = f"The table of {variable}"
    if "probs" in fields:
        words, lines = list_items(fields["probs"], what)
        values = draft.numbers(words, math.prod(shape), what, fields["probs"].line)
        draft.fill(variable, values, lines[:: shape[-1]])
    elif "functable" in fields:
        results, lines = list_items(fields["functable"], what)
        positions = [_position(draft, variable, fields, result) for result in results]
        draft.fill_deterministic(variable, positions, fields["functable"].line)
    elif "equation" in fields:
        raise BDLError(f"{variable} has an equation and no table. Build its table in Netica.")
    for key in fields:
        if key in _SKIPPED:
            draft.skip(f"{_SKIPPED[key]} of", variable)


def _position(draft: Draft, variable: str, fields: Fields, result: str) -> int:
    """A function's result is a state's name, #position, or a number among the levels."""
    states, levels = draft.states[variable], _levels(variable, fields)
    position = -1
    if result in states:
        position = states.index(result)
    elif re.fullmatch("#[0-9]{1,5}", result):
        position = int(result[1:])
    elif re.fullmatch(r"[-+]?[0-9]+\.?[0-9]*(e[-+]?[0-9]+)?", result):
        value = float(result)
        if not _is_continuous(fields):
            position = levels.index(value) if value in levels else -1
        elif levels == sorted(levels) and levels and levels[0] <= value <= levels[-1]:
            position = int(np.searchsorted(levels[1:-1], value, side="right"))
    if not 0 <= position < len(states):
        raise BDLError(
            f"The table of {variable} holds {result[:40]!r}, which is none of its states."
        )
    return position
