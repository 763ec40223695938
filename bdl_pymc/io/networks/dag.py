"""Arc lists: one `parent -> child` a line. The states come from the data."""

import re
from pathlib import Path

from bdl_pymc.errors import TooLargeError, warn
from bdl_pymc.io.files import error_at
from bdl_pymc.io.networks.draft import refuse_cycle
from bdl_pymc.io.networks.exporting import check_names, quoted, unquoted
from bdl_pymc.io.networks.grammars import STRING
from bdl_pymc.network.beliefnet import BeliefNet
from bdl_pymc.network.validation import MAX_PARENTS

_TOKEN = re.compile(rf'\s*+({STRING}|".*|#.*|--?>|\u2192|<-|[,;]|(?:(?!--?>|<-)[^,;"#\u2192])+)')
_ARROWS = ("->", "-->", "\u2192", "<-")


def read_parents(text: str, path: Path) -> dict[str, list[str]]:
    """Each variable's parents, in order of first mention."""
    parents: dict[str, list[str]] = {}
    lines: dict[tuple[str, str], int] = {}
    for line, content in enumerate(text.split("\n"), 1):
        tokens = [token.strip() for token in _TOKEN.findall(content.strip()) if token[0] != "#"]
        while tokens[-1:] in ([";"], [","]):
            tokens.pop()
        names, links = [unquoted(token) for token in tokens[::2]], tokens[1::2]
        well_formed = len(tokens) % 2 and all(map(_is_name, tokens[::2]))
        if tokens and not (well_formed and set(links) <= {*_ARROWS, ",", ";"}):
            message = f"Expected an arc such as `smoking -> cancer`, not {content.strip()[:60]!r}."
            raise error_at(path, line, message)
        for name in names:
            parents.setdefault(name, [])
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
            for child in targets * (arrow != ";"):
                parents[child] = list(dict.fromkeys([*parents[child], *sources]))
                if len(parents[child]) > MAX_PARENTS:
                    excess = TooLargeError(f"{child} has more than {MAX_PARENTS} parents.")
                    raise error_at(path, line, excess)
                lines |= {(parent, child): line for parent in sources}
    if not parents:
        raise error_at(path, None, "This file lists no arc.")
    refuse_cycle(path, parents, lambda parent, child: lines[parent, child])
    return parents


def _is_name(token: str) -> bool:
    if token.startswith('"'):
        return re.fullmatch(STRING, token) is not None
    return token not in (*_ARROWS, ",", ";")


def _word(name: str) -> str:
    return name if re.fullmatch(r"\w([\w. ]*\w)?", name) else quoted(name)


def write(net: BeliefNet) -> str:
    check_names(net, "An arc list")
    warn("An arc list holds no states, tables, prior or costs. A .toml file holds everything.")
    arcs = [f"{_word(parent)} -> {_word(child)}" for parent, child in net.arcs]
    # Variables are ordered by first mention, so they are listed first if the arcs would not do.
    in_order = tuple(dict.fromkeys(name for arc in net.arcs for name in arc)) == net.variables
    return "\n".join([*([] if in_order else map(_word, net.variables)), *arcs]) + "\n"
