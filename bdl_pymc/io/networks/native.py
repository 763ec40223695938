"""The native format: TOML that holds everything in a net, and can be written by hand.

Format 2 added bins, ordered states, kinds of table, experts' beliefs and [study]. Format 3 added
`undecided`. It leaves a prior that it does not give to `BeliefNet`; in formats 1 and 2, it is flat.
Format 4 added [graph], which says that the graph is unknown.
"""

import itertools
import re
import tomllib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from bdl_pymc.data.labels import find_state
from bdl_pymc.data.scales import Bins, Numbers, Ordered
from bdl_pymc.errors import BDLError, TooLargeError, suggest
from bdl_pymc.files import error_at
from bdl_pymc.io.networks.draft import MAX_NESTING, Draft
from bdl_pymc.io.networks.native_writer import FORMAT
from bdl_pymc.network.beliefnet import BeliefNet
from bdl_pymc.network.tables.dirichlet import MEASURES, Expert
from bdl_pymc.network.tables.kind import TableKind
from bdl_pymc.network.tables.pooled import Pooled
from bdl_pymc.network.unknown_graph import UnknownGraph
from bdl_pymc.network.variable import FLAT_COUNT
from bdl_pymc.validation import checked_price

_FILE_KEYS = ("format", "study", "prior", "graph", "variables")
_GRAPH_KEYS = ("required", "forbidden", "max_parents", "strength")
_KEYS_WITHOUT_A_GRAPH = ("states", "ordered", "bins", "numbers", "cost")
_BELIEF_KEYS = (*MEASURES, "positive")
_VARIABLE_KEYS = (
    *("states", "ordered", "bins", "numbers", "parents", "undecided", "cost"),
    *("prior", "impossible", "table", *_BELIEF_KEYS),
)
_TEXT = re.compile(r""""(?:[^"\\\n]|\\.)*+"?|'[^'\n]*+'?|#[^\n]*""")
_HEADING = re.compile(r"""[ \t]*\[\s*variables\s*\.\s*("(?:[^"\\]|\\.)*+"|'[^']*'|[\w-]+)\s*\]""")


def read(text: str, path: Path) -> BeliefNet:
    document, draft = _load(text, path), Draft(path)
    with draft.at(None):
        _check_format(document)
        _check_keys(document, _FILE_KEYS, "The file")
        variables = _section(document.get("variables", {}), "`variables`")
    lines = _heading_lines(text)
    for variable, entry in variables.items():
        with draft.at(lines.get(variable)):
            _check_keys(_section(entry, variable), (*_VARIABLE_KEYS, *TableKind.by_key), variable)
            draft.declare(variable, _states(variable, entry), lines.get(variable))
    costs, undecided = {}, []
    for variable, entry in variables.items():
        line = lines.get(variable)
        with draft.at(line):
            parents = _names(entry.get("parents", []), f"The parents of {variable}")
            draft.link(variable, parents, line)
            undecided += _undecided(variable, entry, parents)
            costs[variable] = checked_price(f"The cost of {variable}", _float(entry.get("cost", 1)))
            if "table" in entry:
                draft.fill(variable, _array(draft, variable, "table", entry["table"]), line)
    flat = draft.net(needs_tables=False, prior=FLAT_COUNT, costs=costs, undecided=undecided)
    if "graph" in document:
        with draft.at(None):
            return _with_unknown_graph(flat, document)
    with draft.at(None):
        priors = _shared_priors(flat, document)
        study = _section(document.get("study", {}), "`study`")
    for variable, entry in variables.items():
        with draft.at(lines.get(variable)):
            if (own := _own_prior(draft, variable, entry, priors.get(variable))) is not None:
                priors[variable] = own
    net = draft.net(needs_tables=False, prior=priors, costs=costs, study=study, undecided=undecided)
    restricted = {}
    for variable, entry in variables.items():
        if "impossible" in entry:
            with draft.at(lines.get(variable)):
                restricted[variable] = _with_zeros(draft, variable, entry, net.prior[variable])
    with draft.at(None):
        return net.replace(prior={**net.prior, **restricted}) if restricted else net


def _with_unknown_graph(net: BeliefNet, document: dict[str, Any]) -> BeliefNet:
    section = _section(document["graph"], "`graph`")
    _check_keys(section, _GRAPH_KEYS, "[graph]")
    if "prior" in document:
        raise BDLError("[prior] belongs to one graph. With [graph], give a `strength` there.")
    for variable, entry in document["variables"].items():
        if others := [key for key in entry if key not in _KEYS_WITHOUT_A_GRAPH]:
            raise BDLError(
                f"[graph] says that the graph is unknown, so {variable} takes no `{others[0]}`. "
                "List "
                'any arc that is certain in [graph], as required = [["parent", "child"]].'
            )
    study = _section(document.get("study", {}), "`study`")
    return BeliefNet(net.states, UnknownGraph(**section), costs=net.costs, study=study)


def _undecided(variable: str, entry: dict[str, Any], parents: list[str]) -> list[tuple[str, str]]:
    names = _names(entry.get("undecided", []), f"`undecided` of {variable}")
    if strangers := [name for name in names if name not in parents]:
        raise BDLError(
            f"`undecided` of {variable} lists {strangers[0]!r}, which is not one of its parents. "
            "Once an arc is turned or removed, delete it there too."
        )
    return [(parent, variable) for parent in names]


def _states(variable: str, entry: dict[str, Any]) -> Sequence[str]:
    is_ordered = _switch(entry, "ordered", variable)
    key = "numbers" if "numbers" in entry else "bins"
    if key not in entry:
        states = _names(entry.get("states"), f"The states of {variable}")
        return Ordered(states) if is_ordered else states
    if "states" in entry:
        raise BDLError(f"{variable} takes `states` or `{key}`, not both: bins name themselves.")
    if not isinstance(entry[key], list):
        raise BDLError(
            f"`{key}` of {variable} lists the cut points, such as [40, 55], so that they stay "
            f"where they are as cases come in. Here it is {entry[key]!r:.60}."
        )
    return (Numbers if key == "numbers" else Bins)(list(map(_float, entry[key])))


def _own_prior(draft: Draft, variable: str, entry: dict[str, Any], shared: Any) -> Any:
    """The prior that a variable gives itself, or None. Each kind of table has a key."""
    given = [key for key in ("prior", *TableKind.by_key) if entry.get(key, False) is not False]
    beliefs = {key: entry[key] for key in _BELIEF_KEYS if key in entry}
    if beliefs:
        given += [next(iter(beliefs)), *({"impossible"} & set(entry))]
    if len(given) > 1:
        raise BDLError(f"{variable} takes `{given[0]}` or `{given[1]}`, not both.")
    if beliefs:
        return Expert(**beliefs)
    if isinstance(entry.get("prior"), str):
        raise BDLError(f"`prior` of {variable} takes counts. To pool it, write `pooled = true`.")
    if "prior" in entry:
        return _array(draft, variable, "prior", entry["prior"])
    is_pooled = _switch(entry, Pooled.key, variable)
    if given:
        key, value = given[0], entry[given[0]]
        return TableKind.by_key[key](
            _array(draft, variable, key, value) if _is_rows(value) else value
        )
    if Pooled.key in entry and not is_pooled and isinstance(shared, Pooled | None):
        return FLAT_COUNT
    return None


def _is_rows(value: Any) -> bool:
    """Whether a value is labelled rows or one row of numbers, and no switch, name or names."""
    is_row = isinstance(value, list) and not all(isinstance(item, str) for item in value)
    return is_row or isinstance(value, dict)


def _with_zeros(draft: Draft, variable: str, entry: dict[str, Any], prior: Any) -> Any:
    allowed = _array(draft, variable, "impossible", entry["impossible"])
    if isinstance(prior, np.ndarray):
        return prior * allowed
    if prior.to_plain()[prior.key] is not True:  # only a switch can be a mask instead
        raise BDLError(f"{variable} takes `{prior.key}` or `impossible`, not both.")
    return type(prior)(allowed)


def _switch(section: dict[str, Any], key: str, owner: str) -> bool:
    if not isinstance(value := section.get(key, False), bool):
        raise BDLError(f"`{key}` of {owner} is true or false, not {value!r:.60}.")
    return value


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
        raise BDLError(f"A network file must start with a line such as `format = {FORMAT}`.{found}")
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


def _shared_priors(net: BeliefNet, document: dict[str, Any]) -> dict[str, Any]:
    """What [prior] gives each variable that has no prior of its own."""
    section = document.get("prior", {})
    if section == {} and document["format"] >= 3:
        return {}
    _check_keys(_section(section, "`prior`"), ("count", "strength", "center", "pooled"), "[prior]")
    pooled, given = _switch(section, "pooled", "[prior]"), set(section) - {"pooled"}
    if pooled and not given:
        return dict.fromkeys(net.variables, Pooled())
    if not pooled and "strength" in given and "count" not in given:
        center = str(section.get("center", "uniform"))
        return dict(net.with_prior(_float(section["strength"]), center).prior)
    if pooled or given - {"count"}:
        raise BDLError(
            "[prior] takes either `count`, or `strength` with an optional `center`, or `pooled`."
        )
    count = checked_price("The prior's count", _float(section.get("count", FLAT_COUNT)))
    return dict.fromkeys(net.variables, count)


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
