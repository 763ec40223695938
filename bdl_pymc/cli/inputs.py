"""How every command loads a net and a table of cases, and says what it read."""

from __future__ import annotations

import csv
import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import Parameter

from bdl_pymc.cli.output import say
from bdl_pymc.errors import BDLError, listing, warn

if TYPE_CHECKING:
    import pandas as pd

    from bdl_pymc.data.cases import Opened, Reading
    from bdl_pymc.data.scales import Bins
    from bdl_pymc.network.beliefnet import BeliefNet

Prior = Literal["pooled", "flat"]
_MOST_USUAL_BINS = 20  # a larger whole number was more likely meant as a cut point


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class TableOptions:
    """How to read a table of cases.

    Parameters
    ----------
    id_column
        The column of case ids. It is found by itself if it has a name such as id or MRN.
    count_column
        The column that says how many cases each row stands for.
    weight_column
        The column of survey weights. Questions are then answered for the population.
    cluster_column
        The column of a survey's clusters, or of subjects that have several rows each.
    strata_column
        The column of a survey's strata.
    probability_column
        The column of the probabilities with which cases were chosen for a test, as pcr=p. It may be
        filled for the tested alone. May be repeated.
    encoding
        The table's text encoding, such as cp1252 or utf-16. The default is UTF-8.
    sheet
        The sheet of an xlsx workbook.
    missing
        Codes that stand for an empty cell: -9,99 for every column, or NAME=5 for one. May be
        repeated, and adds to the study file's codes.
    spellings
        A state and then its other spellings, as marker=pos,+ or lead=<0.5,ND. May be repeated.
    literal
        Values that are just what they say, though they look like codes or slips, as age=99.
    """

    id_column: str | None = None
    count_column: str | None = None
    weight_column: str | None = None
    cluster_column: str | None = None
    strata_column: str | None = None
    probability_column: list[str] | None = None
    encoding: str | None = None
    sheet: str | None = None
    missing: Annotated[list[str] | None, Parameter(allow_leading_hyphen=True)] = None
    spellings: list[str] | None = None
    literal: list[str] | None = None

    @property
    def codes(self) -> dict[str, list[str]]:
        """The codes of --missing, in the form of the argument `missing` of `read_cases`."""
        from bdl_pymc.data.table import EVERY_COLUMN

        codes: dict[str, list[str]] = {}
        for item in self.missing or []:
            if "=" in item:
                name, listed = name_and_value("--missing", item, "CODE,CODE", at_last_sign=True)
            elif item.strip():
                name, listed = EVERY_COLUMN, item
            else:
                raise BDLError(f"--missing takes CODE,CODE or NAME=CODE,CODE, but got {item!r}.")
            codes.setdefault(name, []).extend(_values(listed))
        return codes

    def arguments(self) -> dict[str, Any]:
        """Give these options as keyword arguments of `read_cases`."""
        spellings: dict[str, list[list[str]]] = {}
        literal: dict[str, list[str]] = {}
        for item in self.spellings or []:
            name, text = name_and_value("--spellings", item, "STATE,SPELLING")
            spellings.setdefault(name, []).append(_values(text))
        for item in self.literal or []:
            name, text = name_and_value("--literal", item, "VALUE,VALUE")
            literal.setdefault(name, []).extend(_values(text))
        of_cells: dict[str, Any] = {
            "missing": self.codes,
            "spellings": spellings,
            "literal": literal,
        }
        of_cells["probability_column"] = dict(
            name_and_value("--probability-column", item, "COLUMN")
            for item in self.probability_column or []
        )
        return asdict(self) | {name: setting or None for name, setting in of_cells.items()}

    def settings(self) -> dict[str, Any]:
        """Give the options that were set, as the settings of a study."""
        return {name: setting for name, setting in self.arguments().items() if setting is not None}


def name_and_value(
    flag: str, item: str, form: str, *, at_last_sign: bool = False
) -> tuple[str, str]:
    """Split a flag's NAME=VALUE. A refusal shows `form` in the place of VALUE.

    The split is at the first "=", so that the value may hold more, as a condition does.
    With `at_last_sign`, it is the name that may hold them.
    """
    name, _, value = item.rpartition("=") if at_last_sign else item.partition("=")
    if not name.strip() or not value.strip():
        raise _not_of_the_form(flag, item, form)
    return name.strip(), value.strip()


def named_numbers(flag: str, items: list[str] | None, form: str) -> dict[str, float]:
    """Read each NAME=NUMBER of a repeated flag. A refusal shows `form` in the place of NUMBER."""
    numbers: dict[str, float] = {}
    for item in items or []:
        name, text = name_and_value(flag, item, form, at_last_sign=True)
        try:
            number = float(text)
        except ValueError:
            raise _not_of_the_form(flag, item, form) from None
        if math.isnan(number):
            raise _not_of_the_form(flag, item, form)
        if name in numbers and numbers[name] != number:
            raise BDLError(f"{flag} gives {name} two values.")
        numbers[name] = number
    return numbers


def _not_of_the_form(flag: str, item: str, form: str) -> BDLError:
    return BDLError(f"{flag} takes NAME={form}, but got {item!r}.")


def _values(text: str) -> list[str]:
    """Split a list at its commas. A value that holds a comma is quoted, as in CSV."""
    return next(csv.reader([text.replace("\n", " ")]))


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class StateOptions:
    """States that are not to be taken from the table as they come.

    Parameters
    ----------
    bins
        Cut a column of numbers into bins: NAME=10 for ten of equal count, or NAME=40,55 for cut
        points (NAME=40.0 for one). Only for a variable that no network file declares.
    states
        Declare a variable's states, as NAME=no,yes. It then needs no column. To start a study,
        NAME=number says that a column with few results or none is a number.
    ordered
        The same, for states from lowest to highest, as stage=I,II,III.
    """

    bins: list[str] | None = None
    states: list[str] | None = None
    ordered: list[str] | None = None

    def declared(self) -> dict[str, Any]:
        """Give these options as the argument `states` of `BeliefNet.from_arcs`."""
        from bdl_pymc.data.scales import Ordered

        declared: dict[str, Any] = {}
        flags = {"--bins": self.bins, "--states": self.states, "--ordered": self.ordered}
        for flag, items in flags.items():
            for item in items or []:
                name, text = name_and_value(flag, item, "VALUE,VALUE")
                parts = [part.strip() for part in text.split(",") if part.strip()]
                if not parts:
                    raise _not_of_the_form(flag, item, "VALUE,VALUE")
                if name in declared:
                    raise BDLError(f"{flag} gives {name} states for the second time.")
                if flag == "--bins":
                    declared[name] = _bins(text, parts)
                elif flag == "--ordered":
                    declared[name] = Ordered(parts)
                else:
                    declared[name] = parts
        return declared


def _bins(text: str, parts: list[str]) -> Bins:
    from bdl_pymc.data.scales import Bins

    try:
        cuts = int(text) if text.isdecimal() else [float(part) for part in parts]
    except ValueError:
        raise BDLError(f"--bins takes a number of bins, or cut points, not {text!r}.") from None
    if isinstance(cuts, int) and cuts > _MOST_USUAL_BINS:
        warn(f"--bins takes {cuts} as a number of bins. For one cut point there, write {cuts}.0.")
    return Bins(cuts)


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class NetOptions:
    """Changes to the net that a file describes.

    Parameters
    ----------
    prior
        Give every learned table this prior. Under pooled, its rows borrow from each other, which
        suits most real data.
    strength
        Replace the prior by one that is worth this many cases.
    center
        Centre that prior on the uniform distribution (BDeu, the default) or the tables (BDe).
    cost
        The price of one cell, as NAME=PRICE; inf means not for sale. Repeat for each variable.
    unknown_graph
        Draw the graph too, and keep only the file's states, prices and study. A table may then
        stand in the place of the net.
    required
        Arcs that every such graph has, in quotes: "age -> stage", or "a, b -> c". May be repeated.
    forbidden
        Arcs that none has, written likewise.
    max_parents
        The most parents of a variable in such a graph. The default is 3.
    net_encoding
        The network file's text encoding, if it is not UTF-8.
    """

    prior: Prior | None = None
    strength: float | None = None
    center: Literal["uniform", "tables"] | None = None
    cost: list[str] | None = None
    unknown_graph: bool = False
    required: list[str] | None = None
    forbidden: list[str] | None = None
    max_parents: int | None = None
    net_encoding: str | None = None


def parse_costs(items: list[str] | None) -> dict[str, float]:
    """Read the prices that `--cost NAME=PRICE` gives."""
    costs = named_numbers("--cost", items, "PRICE")
    for name, price in costs.items():
        if price < 0:
            raise BDLError(f"--cost takes a price that is not negative, but {name} has {price:g}.")
    return costs


def listed_arcs(flag: str, items: list[str] | None) -> list[tuple[str, str]]:
    from bdl_pymc.io.networks.graph import read_arc_list

    arcs = []
    for item in items or []:
        graph = read_arc_list(item, Path(flag))
        if not graph.arcs or graph.undecided:
            raise BDLError(f'{flag} takes an arc in quotes, such as "a -> b", but got {item!r}.')
        arcs += graph.arcs
    return arcs


def load_study(
    network: Path,
    cases: Path | None,
    net_options: NetOptions | None = None,
    table_options: TableOptions | None = None,
    state_options: StateOptions | None = None,
) -> tuple[BeliefNet, pd.DataFrame]:
    """Load the net with its options applied, and its cases, which are none without a file."""
    import pandas as pd

    from bdl_pymc.data.cases import encode_table, read, read_cases
    from bdl_pymc.io.networks.formats import is_network

    if net_options and net_options.unknown_graph and cases is None and not is_network(network):
        declared = (state_options or StateOptions()).declared()
        net, frame = load_columns(network, table_options, declared, numbered=True)
        return apply_options(net, net_options), frame
    options = table_options or TableOptions()
    encoding = (net_options or NetOptions()).net_encoding
    if not encoding and cases is None:  # with no table, --encoding can only mean the net's
        encoding = options.encoding
    states = (state_options or StateOptions()).declared()
    net, opened = open_net(network, cases, encoding or "utf-8", options, states)
    net = apply_options(net, net_options)
    if cases is None:
        frame = read_cases(pd.DataFrame(), net)
    elif opened is None:
        frame = _told(read(cases, net, **options.settings())).frame(net, numbered=True)
    else:
        frame = _told(encode_table(net, opened.table, opened.study)).frame(net, numbered=True)
    sentence = f"Prior: {net.prior_description}."
    if net.tables is not None and net == net.replace(prior=None):
        sentence += " The file's probabilities are no prior without --strength N --center tables."
    say(sentence)
    return net, frame


def open_net(
    network: Path,
    cases: Path | None,
    encoding: str,
    options: TableOptions,
    states: Mapping[str, Any],
) -> tuple[BeliefNet, Opened | None]:
    """Return the net in a file.

    A bare graph takes its states from the table, which is returned too.
    """
    from bdl_pymc.data.cases import open_cases
    from bdl_pymc.data.study import Study
    from bdl_pymc.io.networks.formats import is_graph, net_of_graph, read_graph, read_network

    if not is_graph(network):
        return read_network(network, encoding=encoding, states=states), None
    graph, opened = read_graph(network, encoding), None
    if cases is not None:
        opened = open_cases(cases, Study(), list(graph.parents), **options.settings())
    table = opened.table if opened else None
    net = net_of_graph(graph, table, options.id_column, options.count_column, states)
    _say_bins(net)
    if graph.roles:
        marks = (f"{variable} as {role}" for variable, role in graph.roles.items())
        say(f"{network} marks {listing(marks)}.")
    return net, opened


def load_cases(path: Path, net: BeliefNet, table_options: TableOptions | None) -> pd.DataFrame:
    """Load further cases for a net that is already there."""
    from bdl_pymc.data.cases import read

    settings = (table_options or TableOptions()).settings()
    settings["probability_column"] = {}  # nothing is estimated from these cases
    return _told(read(path, net, **settings)).frame(net)


def load_columns(
    path: Path,
    table_options: TableOptions | None = None,
    given: Mapping[str, Any] | None = None,
    numbered: bool = False,
) -> tuple[BeliefNet, pd.DataFrame]:
    """Load cases for which there is no net yet, and make a net with no arcs of their columns."""
    from bdl_pymc.data.cases import encode_table, open_cases, states_from_table
    from bdl_pymc.data.study import Study
    from bdl_pymc.network.beliefnet import BeliefNet

    settings = (table_options or TableOptions()).settings()
    table, study, variables = open_cases(path, Study(), not_ids=given or (), **settings)
    net = BeliefNet(states_from_table(table, variables, study.id_column, study.count_column, given))
    _say_bins(net)
    return net, _told(encode_table(net, table, study)).frame(net, numbered=numbered)


def apply_options(net: BeliefNet, options: NetOptions | None) -> BeliefNet:
    options = options or NetOptions()
    if options.unknown_graph or net.graph:
        net = _with_unknown_graph(net, options)
    elif options.required or options.forbidden or options.max_parents is not None:
        raise BDLError("--required, --forbidden and --max-parents go with --unknown-graph.")
    else:
        net = _with_chosen_prior(net, options)
    costs = parse_costs(options.cost)
    return net.replace(costs={**net.costs, **costs}) if costs else net


def _with_unknown_graph(net: BeliefNet, options: NetOptions) -> BeliefNet:
    """The flags' arcs are added to those of the file's [graph], and its other settings replaced."""
    from bdl_pymc.network.unknown_graph import UnknownGraph

    if options.prior or options.center:
        raise BDLError("--prior and --center need one graph. An unknown one takes --strength.")
    if not net.graph and net.arcs:
        say("The file's arcs are set aside. To keep one, name it in --required.")
    graph = net.graph or UnknownGraph()
    graph = UnknownGraph(
        required=[*graph.required, *listed_arcs("--required", options.required)],
        forbidden=[*graph.forbidden, *listed_arcs("--forbidden", options.forbidden)],
        max_parents=graph.max_parents if options.max_parents is None else options.max_parents,
        strength=graph.strength if options.strength is None else options.strength,
    )
    return net.replace(parents=graph)


def _with_chosen_prior(net: BeliefNet, options: NetOptions) -> BeliefNet:
    if options.prior is not None:
        if options.strength is not None:
            raise BDLError("--prior and --strength each replace the prior. Give one of them.")
        net = _with_prior(net, options.prior)
    if options.strength is not None:
        net = net.with_prior(options.strength, options.center or "uniform")
    elif options.center is not None:
        raise BDLError("--center needs --strength: the number of cases that the prior is worth.")
    return net


def _with_prior(net: BeliefNet, prior: Prior) -> BeliefNet:
    """Give each learned table this prior. Structural zeros, known tables and ties are kept."""
    from bdl_pymc.network.tables.pooled import Pooled

    pooled = net.replace(prior=Pooled())
    if prior == "pooled":
        return pooled
    flat = {
        variable: kind.allowed if isinstance(kind, Pooled) else kind
        for variable, kind in pooled.prior.items()
    }
    return net.replace(prior=flat)


def _say_bins(net: BeliefNet) -> None:
    from bdl_pymc.data.scales import Bins

    for variable, states in net.states.items():
        if isinstance(states, Bins):
            say(f"Cut {variable} into {len(states)} bins: {listing(states, 10)}.")


def _told(reading: Reading) -> Reading:
    """Say what was read."""
    codes, table, roster = reading.cases.codes, reading.table, reading.roster
    observed = int((codes >= 0).sum())
    counted = "" if roster.counts is None else f" ({len(codes):,} cases)"
    say(
        f"Read {len(table.frame):,} rows{counted} from {table.source}: "
        f"{observed:,} cells observed, {codes.size - observed:,} missing."
    )
    if roster.id_column is not None:
        say(f"The case ids are in {table.names[roster.id_column]}.")
    if reading.markers:
        markers = (f"{text!r} ({count:,})" for text, count in reading.markers.items())
        say(f"Read as missing: {listing(markers)}.")
    for doubt in reading.doubts:
        say(doubt)
    return reading
