"""Hugin NET. Rows may be weights, and an experience table gives the strength of a prior."""

import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from bdl_pymc.errors import BDLError
from bdl_pymc.io.networks import exporting
from bdl_pymc.io.networks.draft import STRING, Draft, list_items, parse
from bdl_pymc.io.networks.exporting import quoted, spelled, unquoted
from bdl_pymc.network.beliefnet import BeliefNet

_GRAMMAR = rf"""
start: _item* | "class" NAME "{{" (_item | attribute)* "}}"
_item: net | node | potential | instance
net: "net" NAME? _block
node: CATEGORY? KIND NAME _block
potential: "potential" FAMILY _block
instance: "instance" NAME /:[^{{]*/ _block
_block: "{{" attribute* "}}" ";"?
attribute: NAME "=" VALUE ";"
CATEGORY.2: /(discrete|continuous|temporal)\b/
KIND.2: /(node|decision|utility|function)\b/
NAME: /{STRING}|[^\s{{}}()=;:"|]+/
FAMILY: /\([^(){{}}]*\)/
VALUE: /(?=\S)(?:{STRING}|[^;"{{}}])++/
%ignore /\s+/
"""
_COMMENT = re.compile(rf"({STRING}?)|(?:%|//)[^\n]*")
_WORD = re.compile(rf'{STRING}|[^\s,()"]+')
_KEYWORDS = (
    *("net", "node", "potential", "class", "instance", "discrete", "continuous", "temporal"),
    *("decision", "utility", "function", "data", "states", "experience", "label", "position"),
)
_TRUE_NAME = "bdl_name"


def read(text: str, path: Path) -> BeliefNet:
    text = _COMMENT.sub(lambda found: found[1] or " ", text)
    items: list[Any] = [
        item for item in parse(_GRAMMAR, text, path, "Hugin NET").children if hasattr(item, "data")
    ]
    draft, names = Draft(path), {}
    prior: dict[str, np.ndarray] = {}
    for item in items:
        if item.data in ("node", "instance"):
            *kinds, node = [part for part in item.children if not hasattr(part, "data")]
            with draft.at(node.line):
                if item.data == "instance":
                    raise BDLError(f"{kinds[0]} is an instance of a class, which is not supported.")
                if unquoted(node) in names:
                    raise BDLError(f"The variable {node} is declared twice.")
                names[unquoted(node)] = _declare(draft, node, kinds, _attributes(item, node))
    for item in items:
        if item.data == "potential":
            with draft.at(item.children[0].line):
                prior |= _fill(draft, names, item)
    return draft.net(needs_tables=False, prior=prior)


def _attributes(item: Any, owner: str) -> dict[str, Any]:
    found = {}
    for key, value in (part.children for part in item.children if not isinstance(part, str)):
        if key in found and key in ("states", "data", "experience"):
            raise BDLError(f"{owner} has `{key}` twice.")
        if key != "model_data" and "=" in value and "=" in re.sub(STRING, "", value):
            raise BDLError(f"In {owner}, a semicolon is missing after `{key}`.")
        found[str(key)] = value
    return found


def _declare(draft: Draft, node: Any, kinds: list[str], attributes: dict[str, Any]) -> str:
    if kinds not in (["node"], ["discrete", "node"]):
        kind = " ".join(kind for kind in kinds if kind != "node")
        raise BDLError(f"{node} is a {kind} node; only discrete chance nodes are supported.")
    if "states" not in attributes:
        raise BDLError(f"{node} has no `states`.")
    states = [unquoted(word) for word in _WORD.findall(attributes["states"])]
    if not any(states) and "state_values" in attributes:  # numbered and interval nodes
        values = _WORD.findall(attributes["state_values"])
        intervals = [f"{low} - {high}" for low, high in itertools.pairwise(values)]
        states = intervals if len(intervals) == len(states) else values
    variable = unquoted(attributes.get(_TRUE_NAME, node).strip())
    draft.declare(variable, states, node.line)
    return variable


def _fill(draft: Draft, names: dict[str, str], item: Any) -> dict[str, np.ndarray]:
    """Read one potential. Returns its variable's prior counts, if it has an experience table."""
    family = item.children[0]
    heads, tails = (
        [names.get(unquoted(word), word) for word in _WORD.findall(side)]
        for side in family.partition("|")[::2]
    )
    if len(heads) != 1:
        raise BDLError(f"A potential is for one variable, but this is for {family}.")
    variable, attributes = heads[0], _attributes(item, heads[0])
    shape = draft.link(variable, tails, family.line)
    if "data" not in attributes:
        if "model_data" in attributes:
            raise BDLError(f"{variable} is given by an expression, which is not supported.")
        return {}
    if attributes.get("model_data", "").strip("() \t\n"):
        draft.skip("the expression, in favour of the table, of", variable)
    if "fading" in attributes:
        draft.skip("the fading of", variable)
    rows, data = int(np.prod(shape[:-1])), attributes["data"]
    words, lines = list_items(data, f"The table of {variable}")
    values = draft.numbers(words, rows * shape[-1], f"The table of {variable}", data.line)
    for group in re.findall(r"\(([^()]*)\)", data):
        if (size := len(_WORD.findall(group))) % shape[-1] and size > 1:
            raise BDLError(f"A row of {variable} has {size} numbers; it needs {shape[-1]}.")
    draft.fill(variable, values, lines[:: shape[-1]], weights=True)
    if "experience" not in attributes:
        return {}
    what, experience = f"The experience of {variable}", attributes["experience"]
    strengths = draft.numbers(list_items(experience, what)[0], rows, what, experience.line)
    strength = np.reshape(strengths, (*shape[:-1], 1))
    return {variable: np.where(strength > 0, strength * draft.tables[variable], 1.0)}


def _nested(values: np.ndarray) -> str:
    if values.ndim <= 1:
        return f"({spelled(values)})" if values.ndim else spelled(values)
    return "(" + "\n        ".join(map(_nested, values)) + ")"


def _experience(counts: Any, table: np.ndarray) -> np.ndarray:
    """Return the strength of each row: 0 for a flat prior, NaN for one not centred on the table."""
    if not isinstance(counts, np.ndarray):  # pooled, known or tied
        return np.full(table.shape[:-1], np.nan)
    totals = counts.sum(axis=-1)
    centred = np.isclose(counts, totals[..., None] * table, rtol=1e-9, atol=0).all(axis=-1)
    return np.where((counts == 1).all(axis=-1), 0, np.where(centred, totals, np.nan))


def write(net: BeliefNet) -> str:
    exporting.check_names(net, "Hugin NET")
    exporting.refuse_covariates(net, "Hugin NET")
    centre = net.tables or net.unflatten(net.centre)
    experience = {
        v: _experience(prior, centre[v]) for v, prior in exporting.stated_priors(net).items()
    }
    holds_prior = not any(np.isnan(strengths).any() for strengths in experience.values())
    tables = exporting.exported_tables(net, "Hugin NET", holds_prior=holds_prior)
    ids = exporting.identifiers(net.variables, _KEYWORDS)
    exporting.say_renamed("Hugin NET", ids.items())
    lines = ["net", "{", "    node_size = (100 40);", "}", *_nodes(net, ids)]
    for v, parents in net.parents.items():
        given = " | " + " ".join(ids[parent] for parent in parents) if parents else ""
        lines += ["", f"potential ({ids[v]}{given})", "{", f"    data = {_nested(tables[v])};"]
        if holds_prior and v in experience:
            lines.append(f"    experience = {_nested(experience[v])};")
        lines.append("}")
    return "\n".join(lines) + "\n"


def _nodes(net: BeliefNet, ids: dict[str, str]) -> Iterator[str]:
    placed = exporting.positions(net)
    bottom = max(y for _, y in placed.values()) + 40  # Hugin's y axis points up
    for v in net.variables:
        yield from ("", f"node {ids[v]}", "{", f"    label = {quoted(v)};")
        yield f"    position = ({placed[v][0]} {bottom - placed[v][1]});"
        yield f"    states = ({' '.join(map(quoted, net.states[v]))});"
        if ids[v] != v:
            yield f"    {_TRUE_NAME} = {quoted(v)};"
        yield "}"
