"""The native format: TOML that holds everything in a net, and can be written by hand."""

import itertools
import json
import math
import re
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from bdl_pymc.errors import BDLError, TooLargeError, suggest
from bdl_pymc.io.files import error_at
from bdl_pymc.io.networks.draft import MAX_NESTING, Draft
from bdl_pymc.network.beliefnet import BeliefNet
from bdl_pymc.network.labels import find_state
from bdl_pymc.network.validation import checked_price

FORMAT = 1
_VARIABLE_KEYS = ("states", "parents", "cost", "prior", "impossible", "table")
_TEXT = re.compile(r""""(?:[^"\\\n]|\\.)*+"?|'[^'\n]*+'?|#[^\n]*""")
_HEADING = re.compile(r"""[ \t]*\[\s*variables\s*\.\s*("(?:[^"\\]|\\.)*+"|'[^']*'|[\w-]+)\s*\]""")


def read(text: str, path: Path) -> BeliefNet:
    document, draft = _load(text, path), Draft(path)
    with draft.at(None):
        _check_format(document)
        _check_keys(document, ("format", "prior", "variables"), "The file")
        variables = _section(document.get("variables", {}), "`variables`")
    lines = _heading_lines(text)
    for variable, entry in variables.items():
        with draft.at(lines.get(variable)):
            _check_keys(_section(entry, variable), _VARIABLE_KEYS, variable)
            states = _names(entry.get("states"), f"The states of {variable}")
        draft.declare(variable, states, lines.get(variable))
    costs, priors, allowed = {}, {}, {}
    for variable, entry in variables.items():
        line = lines.get(variable)
        with draft.at(line):
            draft.link(
                variable, _names(entry.get("parents", []), f"The parents of {variable}"), line
            )
            costs[variable] = checked_price(f"The cost of {variable}", _float(entry.get("cost", 1)))
            if "table" in entry:
                draft.fill(variable, _array(draft, variable, "table", entry["table"]), line)
            if "prior" in entry:
                priors[variable] = _array(draft, variable, "prior", entry["prior"])
            allowed[variable] = _array(draft, variable, "impossible", entry.get("impossible", []))
    net = draft.net(needs_tables=False, costs=costs)
    with draft.at(None):
        counts = {**_default_prior(net, document.get("prior", {})).prior, **priors}
        return net.replace(prior={v: counts[v] * allowed[v] for v in net.variables})


def _load(text: str, path: Path) -> dict[str, Any]:
    # The parser recurses on brackets, and takes quadratic time on the parts of a dotted key.
    bare = _TEXT.sub("x", text)
    depths = itertools.accumulate(1 if b in "[{" else -1 for b in re.findall(r"[][{}]", bare))
    dots = (run.count(".") for run in re.split(r"[\n,=]", bare))
    if max(itertools.chain(depths, dots)) > MAX_NESTING:
        raise TooLargeError(f"{path} is nested deeper than the limit of {MAX_NESTING}.")
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        found = re.search(r"at line (\d+)", str(error))
        line = int(found[1]) if found else None
        shown = text.split("\n")[line - 1].strip()[:80] if line else ""
        hint = f" The line reads: {shown}" if shown else ""
        if re.search("[\u2018\u2019\u201c\u201d]", shown):
            hint += " (TOML needs straight quotes, not curly ones.)"
        if "\xa0" in shown:
            hint += " (It holds a no-break space. Type an ordinary one.)"
        raise error_at(path, line, f"This is not valid TOML: {error}.{hint}") from None


def _heading_lines(text: str) -> dict[str, int]:
    found = ((_HEADING.match(content), line) for line, content in enumerate(text.split("\n"), 1))
    return {heading[1].strip("\"'"): line for heading, line in found if heading}


def _check_format(document: dict[str, Any]) -> None:
    version = document.get("format")
    if type(version) is not int or version < 1:
        found = "" if version is None else f" Here the format is {version!r:.20}."
        raise BDLError(f"A network file must start with the line `format = {FORMAT}`.{found}")
    if version > FORMAT:
        raise BDLError(
            f"This file has format {version}, and this version of bdl-pymc reads up to {FORMAT}. "
            "Install a newer one."
        )


def _section(value: Any, what: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise BDLError(f"{what} must be a section under a [heading], not {value!r:.60}.")
    return value


def _check_keys(section: dict[str, Any], known: tuple[str, ...], what: str) -> None:
    for key in section:
        if key not in known:
            raise BDLError(f"{what} has the unknown key {key!r}. {suggest(key, known)}")


def _names(value: Any, what: str) -> list[str]:
    if not isinstance(value, list) or not all(isinstance(v, str | int | float) for v in value):
        raise BDLError(f'{what} must be a list of names, such as ["a", "b"], not {value!r:.60}.')
    return [str(name).lower() if isinstance(name, bool) else str(name) for name in value]


def _float(value: Any) -> Any:
    """TOML's integers have no bound, and those of a float have."""
    return float(str(value)) if type(value) is int else value


def _default_prior(net: BeliefNet, section: Any) -> BeliefNet:
    _check_keys(_section(section, "`prior`"), ("count", "strength", "center"), "[prior]")
    if "strength" in section and "count" not in section:
        return net.with_prior(_float(section["strength"]), str(section.get("center", "uniform")))
    if set(section) - {"count"}:
        raise BDLError("[prior] takes either `count`, or `strength` with an optional `center`.")
    return net.replace(prior=checked_price("The prior's count", _float(section.get("count", 1))))


def _array(draft: Draft, variable: str, key: str, given: Any) -> np.ndarray:
    """The rows under one key. For `impossible`, 0 marks the states named and 1 the others."""
    what, shape = f"`{key}` of {variable}", draft.shape(variable)
    values = np.full(shape, 1.0 if key == "impossible" else np.nan)
    every_row = key != "table" and not isinstance(given, dict)
    for index, row in [((), given)] if every_row else _rows(draft, variable, what, given, ()):
        if key == "impossible":
            for name in _names(row, f"Each row in {what}"):
                values[(*index, ..., _position(draft, variable, name, what))] = 0
            continue
        numbers = [row] * shape[-1] if key == "prior" and not isinstance(row, list) else row
        if not isinstance(numbers, list) or len(numbers) != shape[-1]:
            raise BDLError(f"Each row in {what} needs {shape[-1]} numbers, not {row!r:.60}.")
        values[index] = [
            checked_price(f"Each entry in {what}", _float(n), finite=True) for n in numbers
        ]
    if (absent := np.isnan(values[..., 0])).any():
        raise BDLError(
            f"In {what}, the row {draft.row_name(variable, int(absent.argmax()))} is missing."
        )
    return values


def _rows(
    draft: Draft, variable: str, what: str, given: Any, index: tuple[Any, ...]
) -> Iterator[tuple[tuple[Any, ...], Any]]:
    """Each row and its index. Those under "*" come first, so that named ones replace them."""
    parents = draft.parents[variable]
    if isinstance(given, dict) != (len(index) < len(parents)):
        form = ".".join(f'"{draft.states[parent][0]}"' for parent in parents)
        raise BDLError(
            f"Each row in {what} is labelled by one state of each parent, as in {form} = [...]."
            if parents
            else f"{variable} has no parents, so {what} is one list with no label."
        )
    if len(index) == len(parents):
        yield index, given
        return
    parent, seen = parents[len(index)], set()
    for name in sorted(given, key=lambda name: name != "*"):
        others = name == "*" and name not in draft.states[parent]
        position = slice(None) if others else _position(draft, parent, name, what)
        if position in seen:
            raise BDLError(f"In {what}, the state {name!r} of {parent} is spelled in two ways.")
        seen.add(position)
        yield from _rows(draft, variable, what, given[name], (*index, position))


def _position(draft: Draft, variable: str, name: str, what: str) -> int:
    states = draft.states[variable]
    position = find_state(name, states)
    if position is None:
        hint = " Quote a label that holds a dot." * any("." in state for state in states)
        raise BDLError(
            f"In {what}, {variable} has no state {name!r}. {suggest(name, states)}{hint}"
        )
    return position


def _string(text: str) -> str:
    return json.dumps(text, ensure_ascii=False).replace("\x7f", r"\u007f")


def _key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else _string(name)


def _number(value: float) -> str:
    return repr(float(value)).removesuffix(".0")


def _labelled(net: BeliefNet, variable: str, key: str, values: np.ndarray) -> Iterator[str]:
    labels = itertools.product(*(map(_key, net.states[p]) for p in net.parents[variable]))
    for row, numbers in zip(labels, values.reshape(-1, values.shape[-1]), strict=True):
        yield f"{'.'.join((key, *row))} = [{', '.join(map(_number, numbers))}]"


def write(net: BeliefNet) -> str:
    lines = [f"format = {FORMAT}"]
    default = dict.fromkeys(net.variables, 1.0)
    strength = float(f"{net.prior[net.variables[0]].sum():.12g}")
    bdeu = {v: strength / math.prod(net.shape(v)) for v in net.variables}
    if np.any(net.flat_prior != 1) and all(np.all(net.prior[v] == bdeu[v]) for v in bdeu):
        lines += ["", "[prior]", f"strength = {_number(strength)}"]
        default = bdeu
    for v, counts in net.prior.items():
        lines += [
            "",
            f"[variables.{_key(v)}]",
            f"states = [{', '.join(map(_string, net.states[v]))}]",
        ]
        if net.parents[v]:
            lines.append(f"parents = [{', '.join(map(_string, net.parents[v]))}]")
        if net.costs[v] != 1:
            lines.append(f"cost = {_number(net.costs[v])}")
        if np.any(counts != counts.flat[0]):
            lines += _labelled(net, v, "prior", counts)
        elif counts.flat[0] != default[v]:
            lines.append(f"prior = {_number(counts.flat[0])}")
        if net.tables is not None:
            lines += _labelled(net, v, "table", net.tables[v])
    return "\n".join(lines) + "\n"
