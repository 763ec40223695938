"""Graphviz DOT. A variable goes by its node's name, not by its label."""

from pathlib import Path

from bdl_pymc.io.networks.exporting import check_names, warn_of_bare_graph
from bdl_pymc.io.networks.grammars import parse
from bdl_pymc.io.networks.graph import Graph, Roles
from bdl_pymc.io.networks.statements import TEXT, graph_of, lines_of
from bdl_pymc.network.beliefnet import BeliefNet

_GRAMMAR = rf"""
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
NAME: /{TEXT}(?:\s*\+\s*{TEXT})*+|<(?:[^<>]|<[^<>]*+>)*+>|-?(?:[\w.]|[^\x00-\xa0])++/
%ignore /\s+|(\/\/|#)[^\n]*|\/\*[\s\S]*?\*\//
"""


def read_graph(text: str, path: Path) -> Graph:
    return graph_of(parse(_GRAMMAR, text, path, "DOT").children, path)


def write_graph(net: BeliefNet, roles: Roles) -> str:
    check_names(net, "DOT")
    warn_of_bare_graph("DOT")
    return "\n".join(["digraph {", *lines_of(net, roles, "class={}"), "}", ""])
