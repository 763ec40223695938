"""GeNIe's XDSL, with chance, deterministic and noisy-MAX nodes.

In a table the child varies fastest. Next comes the last parent in GeNIe's files, but the first in
those that aGrUM (pyAgrum) writes, which name it as their `app`.
"""

import json
import math
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from bdl_pymc.errors import BDLError, suggest
from bdl_pymc.files import error_at
from bdl_pymc.io.networks import exporting
from bdl_pymc.io.networks.draft import Draft
from bdl_pymc.io.networks.markup import Element, add, document, parse
from bdl_pymc.network.beliefnet import BeliefNet
from bdl_pymc.validation import ROW_SUM_TOLERANCE

# User properties, which GeNIe keeps: what its identifiers and its order of nodes cannot say.
_PROPERTY = "bdl_pymc"
_UTILITIES = ("utility", "mau")  # no chance node can depend on one


def read(content: str | bytes, path: Path) -> BeliefNet:
    root, draft = parse(content, path, "smile"), Draft(path)
    with draft.at(root.line):
        nodes = root.one("nodes", "The file").children
    if dynamic := root.all("dynamic"):
        raise error_at(path, dynamic[0].line, "This is a dynamic net. Unroll it in GeNIe first.")
    for node in nodes:
        if node.tag in _UTILITIES:
            draft.skip("the utility node", node.attributes.get("id", ""))
        elif node.all("obscost"):
            draft.skip("the observation cost of", node.attributes.get("id", ""))
    nodes = [node for node in nodes if node.tag not in _UTILITIES]
    extras = {}
    for node in nodes:
        name = node.attributes.get("id", "")
        with draft.at(node.line):
            if node.tag not in ("cpt", "deterministic", "noisymax"):
                raise BDLError(
                    f"{name} is a {node.tag} node; only chance (cpt), deterministic and noisy-MAX "
                    "nodes are supported."
                )
            if name in extras:
                raise BDLError(f"The variable {name} is declared twice.")
            extras[name] = _extras(node, name)
    names = {name: extra["name"] for name, extra in extras.items()}
    for node in sorted(nodes, key=lambda node: extras[node.attributes.get("id", "")]["position"]):
        extra = extras[node.attributes.get("id", "")]
        states = [extra["states"].get(state, state) for state in _state_ids(node)]
        draft.declare(extra["name"], states, node.line)
    first_parent_fastest = _written_by_agrum(root)
    for node in nodes:
        with draft.at(node.line):
            _fill(draft, node, names, first_parent_fastest)
    return draft.net()


def _written_by_agrum(root: Element) -> bool:
    for extensions in root.all("extensions"):
        for genie in extensions.all("genie"):
            if genie.attributes.get("app", "").startswith("aGrUM"):
                return True
    return False


def _extras(node: Element, name: str) -> dict[str, Any]:
    extras = {"name": name, "states": {}, "position": math.inf}
    for found in node.all("property"):
        if found.attributes.get("id") == _PROPERTY:
            try:
                given = json.loads(found.text)
                extras = {
                    "name": str(given.get("name", name)),
                    "states": dict(given.get("states", {})),
                    "position": float(given.get("position", math.inf)),
                }
            except (ValueError, TypeError, AttributeError, OverflowError, RecursionError):
                raise BDLError(f"The property {_PROPERTY} of {name} is damaged.") from None
    return extras


def _state_ids(node: Element) -> list[str]:
    return [state.attributes.get("id", "") for state in node.all("state")]


def _fill(draft: Draft, node: Element, names: dict[str, str], first_parent_fastest: bool) -> None:
    variable = names[node.attributes.get("id", "")]
    parents = [name for element in node.all("parents") for name in element.text.split()]
    shape = draft.link(variable, [names.get(parent, parent) for parent in parents], node.line)
    if node.tag == "cpt":
        table, what = node.one("probabilities", variable), f"The table of {variable}"
        values = draft.numbers(table.text.split(), math.prod(shape), what, table.line)
        if first_parent_fastest:
            rows = np.reshape(values, (-1, shape[-1]))
            values = rows.reshape(shape, order="F").ravel().tolist()
        draft.fill(variable, values, table.line)
        return
    if node.tag == "noisymax":
        draft.fill(variable, _noisy_max(draft, node, variable, shape), node.line)
        return
    results = node.one("resultingstates", variable).text.split()
    states = {state: position for position, state in enumerate(_state_ids(node))}
    for result in results:
        if result not in states:
            raise BDLError(f"{variable} has no state {result!r}. {suggest(result, states)}")
    draft.fill_deterministic(variable, [states[result] for result in results], node.line)


def _noisy_max(draft: Draft, node: Element, variable: str, shape: tuple[int, ...]) -> np.ndarray:
    """Return the full table.

    The child takes the earliest state that any parent, or the leak, causes.

    So P(child is state k or later) is the product of that tail over the causes acting alone.
    """
    *sizes, size = shape
    given, what = node.one("parameters", variable), f"<parameters> of {variable}"
    values = draft.numbers(given.text.split(), (sum(sizes) + 1) * size, what, given.line)
    rows = np.reshape(values, (-1, size))
    if (
        (rows < 0).any()
        or (rows > 1).any()
        or (abs(rows.sum(axis=1) - 1) > ROW_SUM_TOLERANCE).any()
    ):
        raise BDLError(f"Each row in {what} must be probabilities that sum to 1.")
    tails = np.cumsum(rows[:, ::-1], axis=1)[:, ::-1]
    tails = tails / tails[:, :1]
    # The strengths say which state of the parent each row is for.
    strengths = [word for element in node.all("strengths") for word in element.text.split()]
    strengths = strengths or [str(state) for states in sizes for state in range(states)]
    product, start = tails[-1], 0
    for states in sizes:
        order, positions = strengths[start : start + states], list(map(str, range(states)))
        if set(order) != set(positions) or len(strengths) != sum(sizes):
            raise BDLError(f"<strengths> of {variable} must list each state of each parent once.")
        of_parent = tails[[start + order.index(position) for position in positions]]
        product = product[..., None, :] * of_parent
        start += states
    return np.abs(np.diff(product, append=0))


def write(net: BeliefNet) -> str:
    exporting.check_names(net, "XDSL")
    tables, placed = exporting.exported_tables(net, "XDSL"), exporting.positions(net)
    ids = exporting.identifiers(net.variables)
    state_ids = {v: exporting.identifiers(net.states[v]) for v in net.variables}
    renamings = [pair for names in (ids, *state_ids.values()) for pair in names.items()]
    exporting.say_renamed("XDSL", renamings)
    # GeNIe needs each node's parents to come before it.
    in_order = all(net.index(parent) < net.index(child) for parent, child in net.arcs)
    order = net.variables if in_order else [net.variables[index] for index in net.layout.order]
    root = ElementTree.Element("smile", version="1.0", id="unknown", numsamples="10000")
    nodes = add(root, "nodes")
    genie = add(add(root, "extensions"), "genie", version="1.0", app="bdl-pymc", name="unknown")
    for v in order:
        node = add(nodes, "cpt", id=ids[v])
        for state in state_ids[v].values():
            add(node, "state", id=state)
        if net.parents[v]:
            add(node, "parents", " ".join(ids[parent] for parent in net.parents[v]))
        add(node, "probabilities", exporting.spelled(tables[v]))
        extras: dict[str, Any] = {} if in_order else {"position": net.index(v)}
        if ids[v] != v:
            extras["name"] = v
        if renamed := {new: state for state, new in state_ids[v].items() if new != state}:
            extras["states"] = renamed
        if extras:
            add(node, "property", json.dumps(extras), id=_PROPERTY)
        _draw(add(genie, "node", id=ids[v]), v, *placed[v])
    return document(root)


def _draw(node: ElementTree.Element, name: str, x: int, y: int) -> None:
    add(node, "name", name)
    add(node, "interior", color="e5f6f7")
    add(node, "outline", color="000080")
    add(node, "font", color="000000", name="Arial", size="8")
    add(node, "position", f"{x} {y} {x + 100} {y + 40}")
