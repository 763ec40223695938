"""Bare graphs, whose variables take their states from elsewhere, and their two plainest formats.

An arc list has one `parent -> child` a line, or `parent -- child` where the direction is undecided.
A model string of R's bnlearn reads [Soil][Light][Crop|Soil:Light].
"""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Self

from bdl_pymc.errors import TooLargeError, suggest
from bdl_pymc.files import SEAL, error_at
from bdl_pymc.io.networks.draft import STRING, parse, refuse_cycle
from bdl_pymc.io.networks.exporting import check_names, quoted, unquoted, warn_of_bare_graph
from bdl_pymc.network.beliefnet import BeliefNet
from bdl_pymc.validation import MAX_PARENTS

EXPOSURE, OUTCOME, LATENT = ROLES = ("exposure", "outcome", "latent")
TWO_HEADED = (
    "A two-headed arc stands for a hidden common cause. Add that cause as a variable, as in "
    "`a <- u -> b`, and give its states (states=, --states)."
)

_UNDECIDED = "--"
_ARROWS = ("->", "-->", "\u2192", "<-", _UNDECIDED)
_ARROW = r"--?>|\u2192|<-|(?<=\s)--(?=\s)"  # with no spaces around it, -- is part of a name
_TOKEN = re.compile(rf'\s*+({STRING}|".*|#.*|{_ARROW}|[,;]|(?:(?!{_ARROW})[^,;"#])+)')


_MODEL_STRING = re.compile(r'(?:\s|#[^\n]*+)*+"?\[')
# R prints a string in quotes, after the index [1].
_MODEL_STRING_GRAMMAR = r"""
start: family+ | _PRINTED family+ "\""
family: "[" NAME ("|" NAME (":" NAME)*)? "]"
_PRINTED.2: /(\[1\]\s*)?"/
NAME: /[^\s\[\]|:"#][^\[\]|:"\n]*/
%ignore /\s+|#[^\n]*/
"""


type Roles = Mapping[str, str]  # by variable, one of ROLES


class Graph:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.parents: dict[str, list[str]] = {}  # in order of first mention
        self.roles: dict[str, str] = {}
        self.undecided: list[tuple[str, str]] = []
        self._lines: dict[tuple[str, str], int] = {}

    def add(self, variable: str, line: int) -> None:
        if not variable.strip():
            raise error_at(self.path, line, "A variable's name is blank.")
        self.parents.setdefault(variable, [])

    def link(
        self, sources: Iterable[str], targets: Iterable[str], line: int, undecided: bool = False
    ) -> None:
        """Add an arc from each source to each target."""
        for child in targets:
            for parent in sources:
                if parent not in self.parents[child]:
                    self.parents[child].append(parent)
                if len(self.parents[child]) > MAX_PARENTS:
                    excess = TooLargeError(f"{child} has more than {MAX_PARENTS} parents.")
                    raise error_at(self.path, line, excess)
                self._lines[parent, child] = line
                if undecided:
                    self.undecided.append((parent, child))

    @property
    def arcs(self) -> list[tuple[str, str]]:
        return [(parent, child) for child, parents in self.parents.items() for parent in parents]

    def marked(self, role: str) -> list[str]:
        return [variable for variable, mark in self.roles.items() if mark == role]

    def checked(self) -> Self:
        if not self.parents:
            raise error_at(self.path, None, "This file lists no arc.")
        refuse_cycle(self.path, self.parents, lambda parent, child: self._lines[parent, child])
        return self


def read_arc_list(text: str, path: Path) -> Graph:
    """Files named .dag also hold bnlearn's model strings."""
    if _MODEL_STRING.match(text) and not re.search(_ARROW, text):
        return _read_model_string(text, path)
    graph = Graph(path)
    for line, content in enumerate(text.split("\n"), 1):
        tokens = [token.strip() for token in _TOKEN.findall(content.strip()) if token[0] != "#"]
        while tokens[-1:] in ([";"], [","]):
            tokens.pop()
        names, links = [unquoted(token) for token in tokens[::2]], tokens[1::2]
        well_formed = len(tokens) % 2 == 1 and all(map(_is_name, tokens[::2]))
        if "<->" in re.sub(f"{STRING}|#.*", "", content):
            raise error_at(path, line, TWO_HEADED)
        if tokens and not (well_formed and set(links) <= {*_ARROWS, ",", ";"}):
            message = f"Expected an arc such as `smoking -> cancer`, not {content.strip()[:60]!r}."
            raise error_at(path, line, message)
        for name in names:
            graph.add(name, line)
        groups, arrows = [names[:1]], []
        for link, name in zip(links, names[1:], strict=True):
            if link == ",":
                groups[-1].append(name)
            else:
                groups.append([name])
                arrows.append(link)
        if any(len(group) > 1 for group in groups[1:-1]) or (not arrows and len(names) > 1):
            message = "Commas list the names at either end of a line of arrows, as in `a, b -> c`."
            raise error_at(path, line, f"{message} Put separate arcs on separate lines.")
        for arrow, left, right in zip(arrows, groups, groups[1:], strict=False):
            sources, targets = (right, left) if arrow == "<-" else (left, right)
            if arrow != ";":
                graph.link(sources, targets, line, undecided=arrow == _UNDECIDED)
    return graph.checked()


def _is_name(token: str) -> bool:
    if token.startswith('"'):
        return re.fullmatch(STRING, token) is not None
    return token not in (*_ARROWS, ",", ";")


def _word(name: str) -> str:
    return name if re.fullmatch(r"\w([\w. ]*\w)?", name) else quoted(name)


def write_arc_list(net: BeliefNet, roles: Roles) -> str:
    check_names(net, "An arc list")
    warn_of_bare_graph(net, "An arc list")
    arcs = [
        f" {_UNDECIDED if arc in net.undecided else '->'} ".join(map(_word, arc))
        for arc in net.arcs
    ]
    # Variables are ordered by first mention, so they are listed first if the arcs would not do.
    in_order = tuple(dict.fromkeys(name for arc in net.arcs for name in arc)) == net.variables
    variables = [] if in_order else [_word(variable) for variable in net.variables]
    return "\n".join([*variables, *arcs, f"# {SEAL}", ""])


def _read_model_string(text: str, path: Path) -> Graph:
    families: list[Any] = parse(_MODEL_STRING_GRAMMAR, text, path, "a model string").children
    graph = Graph(path)
    for family in families:
        child = family.children[0]
        if child.strip() in graph.parents:
            raise error_at(path, child.line, f"The variable {child} is declared twice.")
        graph.add(child.strip(), child.line)
    for family in families:
        line = family.children[0].line
        child, *parents = (name.strip() for name in family.children)
        for parent in parents:
            if parent not in graph.parents:
                message = f"{child} has the parent {parent!r}, which has no brackets of its own. "
                raise error_at(path, line, message + suggest(parent, graph.parents))
        graph.link(parents, [child], line)
    return graph.checked()
