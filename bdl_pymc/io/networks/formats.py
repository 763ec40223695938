"""Network files, told apart by their extension."""

import importlib
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

import pandas as pd

from bdl_pymc.errors import BDLError
from bdl_pymc.io.files import (
    DEFAULT_ENCODING,
    PathLike,
    as_path,
    decode,
    error_at,
    read_bytes,
    write_text,
)
from bdl_pymc.io.tables.cases import headings, states_from_table
from bdl_pymc.io.tables.sources import TableSource, read_table
from bdl_pymc.network.beliefnet import BeliefNet
from bdl_pymc.network.missing_codes import Missing, MissingCodes

MAX_BYTES = 200_000_000
_FORMATS = {
    ".toml": "native",
    ".bif": "bif",
    ".xmlbif": "xmlbif",
    ".bifxml": "xmlbif",
    ".xml": "xmlbif",
    ".net": "hugin",
    ".xdsl": "xdsl",
    ".dag": "dag",
}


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
    """Read a net from a .toml, .bif, .xmlbif, .net, .xdsl or .dag file.

    A file's probabilities become `tables`. They are no prior until `with_prior` gives them a
    strength, unless a Hugin file gives them one in its experience tables.

    Parameters
    ----------
    path
        The file. Its extension names its format.
    cases
        For a .dag file, the table (a path or a frame) from which the states are taken.
    encoding
        The file's text encoding.
    id_column, count_column, sheet, cases_encoding, missing
        How to read `cases`, as in `read_cases`. Their encoding defaults to `encoding`.
    states
        For a graph, the states of some variables, as in `BeliefNet.from_arcs`.
    """
    path = as_path(path)
    if states and not is_arc_list(path):
        message = "This file declares its own states. Only a graph takes them from elsewhere."
        raise error_at(path, None, message)
    if _FORMATS.get(path.suffix.lower()) in ("xmlbif", "xdsl") and encoding == DEFAULT_ENCODING:
        return format_of(path).read(read_bytes(path, MAX_BYTES), path)  # XML declares its encoding
    if not is_arc_list(path):
        return format_of(path).read(_text(path, encoding), path)
    parents = read_arcs(path, encoding)
    if cases is None and not set(parents) <= set(states or ()):
        raise error_at(
            path, None, "An arc list takes its states from the data: give the cases too."
        )
    wanted = headings(list(parents), id_column, count_column)
    table = read_table(
        pd.DataFrame() if cases is None else cases, wanted, cases_encoding or encoding, sheet
    )
    table = MissingCodes(table, missing).emptied(parents)
    found = states_from_table(table, list(parents), id_column, count_column, states)
    return BeliefNet(found, parents)


def write_network(net: BeliefNet, path: PathLike) -> None:
    """Write a net in the format that the extension names, with a warning for what that drops."""
    if not isinstance(net, BeliefNet):
        raise BDLError(
            f"write_network takes a BeliefNet and then a path, not {type(net).__name__}."
        )
    write_text(path, format_of(as_path(path)).write(net))


def is_network(path: Path) -> bool:
    return path.suffix.lower() in _FORMATS


def is_arc_list(path: Path) -> bool:
    return path.suffix.lower() == ".dag"


def read_arcs(path: Path, encoding: str) -> dict[str, list[str]]:
    return format_of(path).read_parents(_text(path, encoding), path)


def format_of(path: Path) -> ModuleType:
    if path.suffix.lower() not in _FORMATS:
        raise error_at(path, None, f"A network file's name ends in one of {', '.join(_FORMATS)}.")
    return importlib.import_module(f"bdl_pymc.io.networks.{_FORMATS[path.suffix.lower()]}")


def _text(path: Path, encoding: str) -> str:
    text = decode(read_bytes(path, MAX_BYTES), encoding, path, "--net-encoding")
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
