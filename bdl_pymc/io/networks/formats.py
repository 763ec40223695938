"""Network files, told apart by their extension."""

import importlib
import json
import math
import re
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

import pandas as pd

from bdl_pymc.data.cases import open_cases, states_from_table
from bdl_pymc.data.formats.sources import TableSource
from bdl_pymc.data.study import Study
from bdl_pymc.data.table import Missing, Table
from bdl_pymc.errors import BDLError
from bdl_pymc.files import (
    DEFAULT_ENCODING,
    SEAL,
    PathLike,
    WouldLose,
    as_path,
    check_writable,
    decode,
    error_at,
    extension,
    read_bytes,
    sealed,
    unless_sealed,
    write_bytes,
)
from bdl_pymc.io.networks import dot, native_writer
from bdl_pymc.io.networks.graph import LATENT, Graph, Roles, read_arc_list, write_arc_list
from bdl_pymc.network.beliefnet import BeliefNet
from bdl_pymc.network.unknown_graph import FIT_A_CHOSEN_GRAPH

MAX_BYTES = 200_000_000
# The module for each extension of a whole net. It has `read`, and may have `write`.
_NETS = {
    ".toml": "native",
    ".bif": "bif",
    ".xmlbif": "xmlbif",
    ".bifxml": "xmlbif",
    ".xml": "xmlbif",
    ".net": "hugin",
    ".xdsl": "xdsl",
    ".dne": "netica",
    ".dnet": "netica",
    ".dsc": "dsc",
}
_GRAPHS = {
    ".dag": (read_arc_list, write_arc_list),
    ".dagitty": (dot.read_dagitty, dot.write_dagitty),
    ".dot": (dot.read_dot, dot.write_dot),
    ".gv": (dot.read_dot, dot.write_dot),
}
_FORMATS = (*_NETS, *_GRAPHS)
_READ_ONLY = ("netica", "dsc")
# Other programs' formats have no place for a seal or an undecided arc, so a comment holds each.
_COMMENTS = {"bif": "// {}", "hugin": "% {}", "xmlbif": "<!-- {} -->", "xdsl": "<!-- {} -->"}
_UNDECIDED = "bdl-pymc undecided arc: "
_UNDECIDED_LINE = re.compile(rf"^(?://|%|<!--) {_UNDECIDED}(.*?)(?: -->)?\r?$", re.MULTILINE)
_NET, _STUDY = "net", "study file"


def read_network(
    path: PathLike,
    cases: TableSource | None = None,
    encoding: str = DEFAULT_ENCODING,
    *,
    id_column: str | None = None,
    count_column: str | None = None,
    sheet: str | None = None,
    cases_encoding: str | None = None,
    missing: Missing = None,
    states: Mapping[str, Any] | None = None,
) -> BeliefNet:
    """Read a net from a file, which may be gzipped.

    A file's probabilities become `tables`. They are no prior until `with_prior` gives them a
    strength, unless a Hugin file gives them one in its experience tables.

    Parameters
    ----------
    path
        The file. Its extension names its format: .toml, .bif, .xmlbif, .net, .xdsl, .dne
        or .dsc for a whole net, and .dag, .dagitty or .dot for a bare graph.
    cases
        For a graph, the table (a path or a frame) from which the states are taken.
    encoding
        The file's text encoding.
    id_column, count_column, sheet, cases_encoding, missing
        How to read `cases`, as in `read_cases`. Their encoding defaults to `encoding`.
    states
        For a graph, the states of some variables, as in `BeliefNet.from_arcs`.

    Returns
    -------
    BeliefNet
        The net that the file describes.

    Examples
    --------
    >>> import pathlib
    >>> import pandas as pd
    >>> import bdl_pymc as bdl
    >>> _ = pathlib.Path("study.dot").write_text("digraph { age -> ill }")
    >>> cases = pd.DataFrame({"age": [31, 47, 62], "ill": ["no", "no", "yes"]})
    >>> bdl.read_network("study.dot", cases, states={"age": bdl.Bins([50])}).shape("ill")
    (2, 2)
    """
    path = as_path(path)
    if is_graph(path):
        graph, table = read_graph(path, encoding), None
        if cases is not None:
            given: dict[str, Any] = {
                "id_column": id_column,
                "count_column": count_column,
                "missing": missing,
            }
            given |= {"encoding": cases_encoding or encoding, "sheet": sheet}
            table = open_cases(cases, Study(), list(graph.parents), **given).table
        return net_of_graph(graph, table, id_column, count_column, states)
    module = _module(path)
    if states:
        message = "This file declares its own states. Only a graph takes them from elsewhere."
        raise error_at(path, None, message)
    if _NETS[extension(path)] in ("xmlbif", "xdsl") and encoding == DEFAULT_ENCODING:
        content = read_bytes(path, MAX_BYTES)  # XML declares its encoding
        net, text = module.read(content, path), content.decode("ascii", "replace")
    else:
        text = _text(path, encoding)
        net = module.read(text, path)
    try:
        arcs = list(map(json.loads, _UNDECIDED_LINE.findall(text)))
        return net.replace(undecided=arcs) if arcs else net
    except (BDLError, ValueError, RecursionError) as error:
        message = f"Correct or delete the comment on an undecided arc. {error}"
        raise error_at(path, None, message) from None


def write_network(net: BeliefNet, path: PathLike, *, overwrite: bool = False) -> None:
    """Write a net to a file, with a warning for whatever its format cannot hold.

    Parameters
    ----------
    net
        The net. For a fit, take its `posterior_mean`.
    path
        The file. Its extension names its format: .toml, which holds everything, or .bif, .xmlbif,
        .net, .xdsl, .dag, .dagitty or .dot. Add .gz to compress it.
    overwrite
        Replace the file even if it was written by hand, or has been edited.

    Examples
    --------
    >>> import bdl_pymc as bdl
    >>> net = bdl.BeliefNet({"age": bdl.Bins([40, 55])}, prior=bdl.Pooled())
    >>> bdl.write_network(net, "net.toml")
    >>> bdl.read_network("net.toml") == net
    True
    """
    if not isinstance(net, BeliefNet):
        raise BDLError(
            f"write_network takes a BeliefNet and then a path, not {type(net).__name__}."
        )
    save_network(net, as_path(path), {}, overwrite)


def save_network(net: BeliefNet, path: Path, roles: Roles, overwrite: bool) -> None:
    """`write_network`, with the roles that a graph can mark."""
    _check_name(path)
    if net.graph and not is_native(path):
        raise BDLError(f"Only a .toml file can hold an unknown graph. {FIT_A_CHOSEN_GRAPH}")
    if net.covariates and net.tables is not None:
        raise BDLError(
            f"The table of {net.varying[0]} differs from case to case, so this net's `tables` are "
            "not the whole of it. Keep the trace, or write `net.replace(tables=None)`."
        )
    if is_graph(path):
        text = _GRAPHS[extension(path)][1](net, roles)
    elif is_native(path):
        text = native_writer.write(net)
    else:
        # An XML comment may not hold two hyphens, and a name may.
        arcs = [json.dumps(arc).replace("-", r"\u002d") for arc in net.undecided]
        notes, comment = (
            [*(_UNDECIDED + arc for arc in arcs), SEAL],
            _COMMENTS[_NETS[extension(path)]],
        )
        text = _module(path).write(net) + "".join(comment.format(note) + "\n" for note in notes)
    # How a net was made, and whether it is trusted, do not make it a study.
    is_study = is_native(path) and bool(net.study.to_plain().keys() - {"learned", "corrected"})
    save_text(text, path, overwrite, is_study=is_study)


def save_text(text: str, path: Path, overwrite: bool, *, is_study: bool) -> None:
    try:
        content = sealed(text.encode(), _STUDY if is_study else _NET)
    except UnicodeEncodeError as error:
        raise BDLError(f"Cannot write {path}: UTF-8 has no {text[error.start]!r}.") from None
    write_bytes(path, content, _would_lose(is_study), overwrite)


def check_destination(path: Path, overwrite: bool, *, is_study: bool = False) -> None:
    """Refuse, before the work starts, what saving the net would refuse."""
    _check_name(path)
    check_writable(path, _would_lose(is_study), overwrite)


def _would_lose(is_study: bool) -> WouldLose:
    """A study file holds the user's question and prices, which a mere net would lose."""
    return unless_sealed(_STUDY, _NET) if is_study else unless_sealed(_NET)


def _check_name(path: Path) -> None:
    written = [suffix for suffix in _FORMATS if _NETS.get(suffix) not in _READ_ONLY]
    if extension(path) not in written:
        message = f"To be written, a network file's name ends in one of {', '.join(written)}."
        raise error_at(path, None, message)


def is_network(path: Path) -> bool:
    return extension(path) in _FORMATS


def is_native(path: Path) -> bool:
    return extension(path) == ".toml"


def is_graph(path: Path) -> bool:
    return extension(path) in _GRAPHS


def read_graph(path: Path, encoding: str) -> Graph:
    text = _text(path, encoding)
    if extension(path) == ".dag" and dot.DAGITTY_HEADER.match(text):
        return dot.read_dagitty(text, path)
    return _GRAPHS[extension(path)][0](text, path)


def net_of_graph(
    graph: Graph,
    table: Table | None,
    id_column: str | None,
    count_column: str | None,
    states: Mapping[str, Any] | None,
) -> BeliefNet:
    """A latent variable is not for sale."""
    if table is None and not set(graph.parents) <= set(states or ()):
        message = "An arc list or graph takes its states from the data: give the cases too."
        raise error_at(graph.path, None, message)
    table = table or Table(pd.DataFrame())
    found = states_from_table(table, list(graph.parents), id_column, count_column, states)
    costs = dict.fromkeys(graph.marked(LATENT), math.inf)
    return BeliefNet(found, graph.parents, costs=costs, undecided=graph.undecided)


def _module(path: Path) -> ModuleType:
    if extension(path) not in _FORMATS:
        raise error_at(path, None, f"A network file's name ends in one of {', '.join(_FORMATS)}.")
    return importlib.import_module(f"bdl_pymc.io.networks.{_NETS[extension(path)]}")


def _text(path: Path, encoding: str) -> str:
    text = decode(read_bytes(path, MAX_BYTES), encoding, path, "--net-encoding")
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
