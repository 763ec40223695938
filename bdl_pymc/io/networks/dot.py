"""Graphviz DOT and DAGitty's model code: statements that chain names or {groups} with arrows.

Their grammars give the same trees. A `chain` holds ends and arrows in turn, and then any
`attribute`s. An end is `names`, or a `group` of statements. `defaults` sets later attributes.
A variable goes by its node's name, not by its label, and may be marked as the exposure, the
outcome or latent.
"""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from bdl_pymc.errors import listing, warn
from bdl_pymc.files import SEAL, error_at
from bdl_pymc.io.networks.draft import parse
from bdl_pymc.io.networks.exporting import check_names, quoted, unquoted, warn_of_bare_graph
from bdl_pymc.io.networks.graph import EXPOSURE, LATENT, OUTCOME, TWO_HEADED, Graph, Roles
from bdl_pymc.network.beliefnet import BeliefNet

_TEXT = r'"(?:[^"\\]|\\[\s\S])*+"'  # may run over several lines

_MARKS = {
    **dict.fromkeys(["exposure", "source", "e"], EXPOSURE),
    **dict.fromkeys(["outcome", "target", "o"], OUTCOME),
    **dict.fromkeys(["latent", "unobserved", "l", "u"], LATENT),
}
_UNDECIDED = "undecided"  # marks an edge with no head, whose ends are in the order to fit
_ARROW_OF_DIRECTION = {"back": "<-", "both": "<->", "none": "--"}


_DOT = rf"""
start: "strict"i? ("digraph"i | "graph"i) NAME? _body
_body: "{{" ((setting | defaults | chain) ";"?)* "}}"
setting: NAME "=" NAME
defaults: SUBJECT _attributes+
chain: (names | group) (ARROW (names | group))* _attributes*
names: NAME port* ("," NAME port*)*
port: ":" NAME
group: (_SUBGRAPH NAME?)? _body
_attributes: "[" (attribute (";" | ",")?)* "]"
attribute: NAME "=" NAME
SUBJECT.2: /(graph|node|edge)(?![\w.])/i
_SUBGRAPH.2: /subgraph(?![\w.])/i
ARROW: "->" | "--"
NAME: /{_TEXT}(?:\s*\+\s*{_TEXT})*+|<(?:[^<>]|<[^<>]*+>)*+>|-?(?:[\w.]|[^\x00-\xa0])++/
%ignore /\s+|(\/\/|#)[^\n]*|\/\*[\s\S]*?\*\//
"""


_KIND = r"(strict\s+)?(dag|pdag|mag|pag|digraph|graph)"
DAGITTY_HEADER = re.compile(
    rf'(?:\s|(?:#|//)[^\n]*+)*+{_KIND}(\s+(\w+|"[^"]*"))?\s*\{{', re.IGNORECASE
)
_DAGITTY = rf"""
start: _KIND NAME? _body
_body: "{{" (setting | defaults | chain | ";" | ",")* "}}"
setting: NAME "=" NAME
defaults: SUBJECT _attributes
chain: (names | group) (ARROW (names | group))* _attributes*
names: NAME
group: _body
_attributes: "[" (attribute (";" | ",")?)* "]"
attribute: NAME ("=" NAME)?
_KIND: /{_KIND}\b/i
SUBJECT.2: /(graph|node|edge)(?=\s*\[)/
ARROW: /<->|<-@|@->|@-@|--@|@--|->|<-|--/
NAME: /{_TEXT}|-?[\w.]++/
%ignore /\s+|(\/\/|#)[^\n]*/
"""


def read_dot(text: str, path: Path) -> Graph:
    return _graph_of(parse(_DOT, text, path, "DOT").children, path)


def write_dot(net: BeliefNet, roles: Roles) -> str:
    check_names(net, "DOT")
    warn_of_bare_graph(net, "DOT")
    lines = _lines(net, roles, "class={}", f"{{}} -> {{}} [dir=none, class={_UNDECIDED}]")
    return "\n".join(["digraph {", *lines, "}", f"// {SEAL}", ""])


def read_dagitty(text: str, path: Path) -> Graph:
    if not DAGITTY_HEADER.match(text):  # DAGitty takes bare arcs too
        text = f"dag {{ {text}\n}}"
    return _graph_of(parse(_DAGITTY, text, path, "DAGitty").children, path)


def write_dagitty(net: BeliefNet, roles: Roles) -> str:
    check_names(net, "DAGitty")
    warn_of_bare_graph(net, "DAGitty")
    lines = _lines(net, roles, "{}", f"{{}} -- {{}} [{_UNDECIDED}]")
    kind = "pdag" if net.undecided else "dag"
    # DAGitty itself takes no comments, and ignores a setting that it does not know.
    return "\n".join([f"{kind} {{", *lines, f'    seal="{SEAL}"', "}", ""])


def _graph_of(statements: list[Any], path: Path) -> Graph:
    graph = Graph(path)
    _read_group(graph, statements, {})
    return graph.checked()


def _read_group(graph: Graph, statements: list[Any], edge_defaults: dict[str, str]) -> list[str]:
    """Add a group's variables and arcs to the graph. Returns its members."""
    members: dict[str, None] = {}
    for statement in statements:
        kind = getattr(statement, "data", None)
        if kind == "defaults" and statement.children[0].lower() == "edge":
            edge_defaults = edge_defaults | _attributes(statement)
        elif kind == "chain":
            members |= dict.fromkeys(_read_chain(graph, statement, edge_defaults))
    return list(members)


def _read_chain(graph: Graph, chain: Any, edge_defaults: dict[str, str]) -> list[str]:
    parts = [part for part in chain.children if getattr(part, "data", None) != "attribute"]
    ends = [_read_end(graph, end, edge_defaults) for end in parts[::2]]
    attributes = _attributes(chain)
    if len(ends) == 1:
        _mark(graph, ends[0], attributes)
    for left, arrow, right in zip(ends, parts[1::2], ends[1:], strict=False):
        _link(graph, left, arrow, right, edge_defaults | attributes)
    return [name for end in ends for name in end]


def _read_end(graph: Graph, end: Any, edge_defaults: dict[str, str]) -> list[str]:
    if end.data == "group":
        return _read_group(graph, end.children, edge_defaults)
    tokens = [part for part in end.children if isinstance(part, str)]  # without their ports
    for token in tokens:
        graph.add(_text(token), token.line)  # type: ignore[attr-defined]
    return list(map(_text, tokens))


def _mark(graph: Graph, names: list[str], attributes: dict[str, str]) -> None:
    for key, value in attributes.items():
        mark = value if key == "class" else key  # DOT has no marks, but it has classes
        if mark in _MARKS and (key == "class" or not value):
            graph.roles |= dict.fromkeys(names, _MARKS[mark])
        elif key == "selected":
            warn(
                f"{graph.path}: the cases are marked as selected on {listing(names)}. The net "
                "describes the cases as they are, and does not correct for that."
            )


def _link(
    graph: Graph, left: list[str], arrow: Any, right: list[str], attributes: dict[str, str]
) -> None:
    between = f"{listing(left)} and {listing(right)}"
    drawn = _ARROW_OF_DIRECTION.get(attributes.get("dir", ""), arrow)
    if "invis" in attributes.get("style", ""):
        warn(f"{graph.path}, line {arrow.line}: skipped the invisible arc between {between}.")
    elif drawn == "->":
        graph.link(left, right, arrow.line)
    elif drawn == "<-":
        graph.link(right, left, arrow.line)
        if arrow != drawn:
            warn(f"{graph.path}, line {arrow.line}: dir=back reverses the arc between {between}.")
    elif drawn == "--" and _UNDECIDED in (*attributes, attributes.get("class")):
        graph.link(left, right, arrow.line, undecided=True)
    elif drawn == "<->":
        raise error_at(graph.path, arrow.line, f"Between {between}: {TWO_HEADED}")
    else:
        message = f"The edge between {between} has no certain direction. A belief net needs one."
        raise error_at(graph.path, arrow.line, message)


def _attributes(statement: Any) -> dict[str, str]:
    pairs = [p.children for p in statement.children if getattr(p, "data", None) == "attribute"]
    return {_text(key): "".join(map(_text, value)) for key, *value in pairs}


def _text(token: str) -> str:
    if not token.startswith('"'):
        return str(token)
    # In DOT, "a" + "b" is one name, and a final backslash joins two lines.
    return "".join(unquoted(piece.replace("\\\n", "")) for piece in re.findall(_TEXT, token))


def _lines(net: BeliefNet, roles: Roles, mark: str, undecided: str) -> Iterator[str]:
    """Yield each variable, and then each arc.

    The formats are those of a role and an undecided arc.
    """
    for variable in net.variables:
        attribute = f" [{mark.format(roles[variable])}]" if variable in roles else ""
        yield f"    {quoted(variable)}{attribute}"
    for arc in net.arcs:
        form = undecided if arc in net.undecided else "{} -> {}"
        yield "    " + form.format(*map(quoted, arc))
