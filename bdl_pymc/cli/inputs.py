"""How every command loads a net and a table of cases, and says what it read."""

from __future__ import annotations

import math
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from cyclopts import Parameter

from bdl_pymc.cli.output import say
from bdl_pymc.errors import BDLError, listing

if TYPE_CHECKING:
    import pandas as pd

    from bdl_pymc.network.beliefnet import BeliefNet
    from bdl_pymc.network.table import Table


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class TableOptions:
    """How to read a table of cases.

    Parameters
    ----------
    id_column
        The column of case ids. Without it, rows are numbered from 0.
    count_column
        The column that says how many cases each row stands for.
    encoding
        The table's text encoding, such as cp1252 or utf-16.
    sheet
        The sheet of an xlsx workbook.
    """

    id_column: str | None = None
    count_column: str | None = None
    encoding: str = "utf-8"
    sheet: str | None = None


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class NetOptions:
    """Changes to the net that a file describes.

    Parameters
    ----------
    strength
        Replace the prior by one that is worth this many cases.
    center
        Centre that prior on the uniform distribution (BDeu, the default) or the tables (BDe).
    cost
        The price of one cell, as NAME=PRICE; inf means not for sale. Repeat for each variable.
    net_encoding
        The network file's text encoding, if it is not UTF-8.
    """

    strength: float | None = None
    center: Literal["uniform", "tables"] | None = None
    cost: list[str] | None = None
    net_encoding: str | None = None


def parse_costs(items: list[str] | None) -> dict[str, float]:
    """Prices from the values of `--cost NAME=PRICE`."""
    costs: dict[str, float] = {}
    for item in items or []:
        name, _, text = (part.strip() for part in item.rpartition("="))
        try:
            price = float(text)
        except ValueError:
            price = math.nan
        if not name or not price >= 0:
            raise BDLError(
                f"--cost takes NAME=PRICE, with a price that is not negative, but got {item!r}."
            )
        if costs.setdefault(name, price) != price:
            raise BDLError(f"--cost gives {name} two prices.")
    return costs


def load_study(
    network: Path,
    cases: Path | None,
    net_options: NetOptions | None = None,
    table_options: TableOptions | None = None,
) -> tuple[BeliefNet, pd.DataFrame]:
    """The net with its options applied, and its cases: none if there is no file."""
    import pandas as pd

    from bdl_pymc.io.networks.formats import is_arc_list, net_from_arcs, read_arcs, read_network
    from bdl_pymc.io.tables.cases import read_cases

    options, table = table_options or TableOptions(), None
    encoding = (net_options or NetOptions()).net_encoding
    encoding = encoding or (options.encoding if cases is None else "utf-8")
    if cases is not None and is_arc_list(network):
        parents = read_arcs(network, encoding)
        table = _read_table(cases, list(parents), options)
        net = net_from_arcs(parents, table, options.id_column, options.count_column)
    else:
        net = read_network(network, encoding=encoding)
        table = None if cases is None else _read_table(cases, list(net.variables), options)
    net = apply_options(net, net_options)
    frame = read_cases(pd.DataFrame(), net) if table is None else _encode(net, table, options)
    unused = net.tables is not None and net.prior_description.startswith("flat")
    hint = " The file's probabilities are no prior without --strength N --center tables."
    say(f"Prior: {net.prior_description}.{hint * unused}")
    return net, frame


def load_frame(path: Path, table_options: TableOptions | None = None) -> pd.DataFrame:
    """Cases for which there is no net yet: every column is a variable, with the states found."""
    from bdl_pymc.io.tables.cases import states_from_table
    from bdl_pymc.network.beliefnet import BeliefNet

    options = table_options or TableOptions()
    table = _read_table(path, [], options)
    net = BeliefNet(states_from_table(table, None, options.id_column, options.count_column))
    return _encode(net, table, options)


def apply_options(net: BeliefNet, options: NetOptions | None) -> BeliefNet:
    options = options or NetOptions()
    if options.strength is not None:
        net = net.with_prior(options.strength, options.center or "uniform")
    elif options.center is not None:
        raise BDLError("--center needs --strength: the number of cases that the prior is worth.")
    costs = parse_costs(options.cost)
    return net.replace(costs={**net.costs, **costs}) if costs else net


def _read_table(path: Path, variables: list[str], options: TableOptions) -> Table:
    from bdl_pymc.io.tables.cases import headings
    from bdl_pymc.io.tables.sources import read_table

    wanted = headings(variables, options.id_column, options.count_column)
    return read_table(path, wanted, options.encoding, options.sheet)


def _encode(net: BeliefNet, table: Table, options: TableOptions) -> pd.DataFrame:
    from bdl_pymc.network.cases import encode_table

    reading = encode_table(net, table, options.id_column, options.count_column)
    codes = reading.cases.codes
    observed = int((codes >= 0).sum())
    counted = f" ({len(codes):,} cases)" if options.count_column else ""
    say(
        f"Read {reading.rows:,} rows{counted} from {table.source}: "
        f"{observed:,} cells observed, {codes.size - observed:,} missing."
    )
    if reading.markers:
        markers = (f"{text!r} ({count:,})" for text, count in reading.markers.items())
        say(f"Read as missing: {listing(markers)}.")
    for doubt in reading.doubts:
        say(doubt)
    return reading.frame(net)
