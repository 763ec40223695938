"""DAGitty's model code, with its marks for the exposure, the outcome and latent variables."""

import re
from pathlib import Path

from bdl_pymc.io.networks.exporting import check_names, warn_of_bare_graph
from bdl_pymc.io.networks.grammars import parse
from bdl_pymc.io.networks.graph import Graph, Roles
from bdl_pymc.io.networks.statements import TEXT, graph_of, lines_of
from bdl_pymc.network.beliefnet import BeliefNet

_KIND = r"(strict\s+)?(dag|pdag|mag|pag|digraph|graph)"
HEADER = re.compile(rf'(?:\s|(?:#|//)[^\n]*+)*+{_KIND}(\s+(\w+|"[^"]*"))?\s*\{{', re.IGNORECASE)
_GRAMMAR = rf"""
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
NAME: /{TEXT}|-?[\w.]++/
%ignore /\s+|(\/\/|#)[^\n]*/
"""


def read_graph(text: str, path: Path) -> Graph:
    text = text if HEADER.match(text) else f"dag {{ {text}\n}}"  # as DAGitty takes bare arcs
    return graph_of(parse(_GRAMMAR, text, path, "DAGitty").children, path)


def write_graph(net: BeliefNet, roles: Roles) -> str:
    check_names(net, "DAGitty")
    warn_of_bare_graph("DAGitty")
    return "\n".join(["dag {", *lines_of(net, roles, "{}"), "}", ""])
