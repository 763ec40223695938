"""Nets to and from the objects of pgmpy, pyAgrum and networkx.

pgmpy and pyAgrum are imported only by the functions that build their objects.
"""

import importlib
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd

from bdl_pymc.data.labels import states_from_frame
from bdl_pymc.errors import BDLError, listing
from bdl_pymc.io.networks.exporting import exported_tables, refuse_covariates
from bdl_pymc.network.beliefnet import BeliefNet
from bdl_pymc.network.tables.pooled import Pooled

__all__ = ["from_networkx", "from_pgmpy", "from_pyagrum", "to_networkx", "to_pgmpy", "to_pyagrum"]


def to_pgmpy(net: BeliefNet) -> Any:
    """Convert a net to a pgmpy model.

    Parameters
    ----------
    net
        A net with known tables, such as the result of `posterior_mean`.

    Returns
    -------
    pgmpy.models.DiscreteBayesianNetwork
        A model with the net's arcs, states and tables.

    Examples
    --------
    >>> import bdl_pymc as bdl
    >>> from bdl_pymc.io.interop import to_pgmpy
    >>> net = bdl.BeliefNet({"coin": ["heads", "tails"]}, tables={"coin": [0.25, 0.75]})
    >>> to_pgmpy(net).get_cpds("coin").values  # doctest: +SKIP
    array([0.25, 0.75])
    """
    _require_net(net)
    model = _peer("pgmpy.models").DiscreteBayesianNetwork()
    model.add_nodes_from(net.variables)
    model.add_edges_from(net.arcs)
    for variable, table in exported_tables(net, "A pgmpy model").items():
        parents = list(net.parents[variable])
        cpd = _peer("pgmpy.factors.discrete").TabularCPD(
            variable,
            table.shape[-1],
            table.reshape(-1, table.shape[-1]).T.copy(),
            evidence=parents or None,
            evidence_card=list(table.shape[:-1]) or None,
            state_names={name: list(net.states[name]) for name in (variable, *parents)},
        )
        model.add_cpds(cpd)
    return model


def from_pgmpy(model: Any) -> BeliefNet:
    """Convert a pgmpy model to a net.

    Parameters
    ----------
    model
        A `DiscreteBayesianNetwork` with a tabular CPD for every node.

    Returns
    -------
    BeliefNet
        A net with the model's CPDs as its `tables`.

    Examples
    --------
    >>> import bdl_pymc as bdl
    >>> from bdl_pymc.io.interop import from_pgmpy, to_pgmpy
    >>> net = bdl.BeliefNet({"coin": ["heads", "tails"]}, tables={"coin": [0.25, 0.75]})
    >>> from_pgmpy(to_pgmpy(net)) == net  # doctest: +SKIP
    True
    """
    _require(hasattr(model, "get_cpds"), "a pgmpy DiscreteBayesianNetwork", model)
    cpds = {cpd.variable: cpd for cpd in model.get_cpds() if hasattr(cpd, "state_names")}
    if absent := [node for node in model.nodes if node not in cpds]:
        raise BDLError(f"The model has no tabular CPD for {listing(absent)}.")
    names = _names(model.nodes)
    states = {node: list(cpds[node].state_names[node]) for node in names}
    parents, tables = {}, {}
    for node, name in names.items():
        cpd = cpds[node]
        given = list(cpd.variables[1:])
        if set(given) != set(model.predecessors(node)):
            raise BDLError(f"The CPD of {name} does not have the parents that the graph gives it.")
        table = np.moveaxis(np.asarray(cpd.values, dtype=float), 0, -1)
        for axis, parent in enumerate(given):  # each CPD has its own order of a parent's states
            in_cpd = list(cpd.state_names[parent])
            if set(in_cpd) != set(states[parent]):
                raise BDLError(f"The CPDs of {name} and {parent} disagree on {parent}'s states.")
            table = table.take([in_cpd.index(state) for state in states[parent]], axis=axis)
        parents[name], tables[name] = [names[parent] for parent in given], table
    return BeliefNet({names[node]: states[node] for node in names}, parents, tables=tables)


def to_pyagrum(net: BeliefNet) -> Any:
    """Convert a net to a pyAgrum model.

    Parameters
    ----------
    net
        A net with known tables, such as the result of `posterior_mean`.

    Returns
    -------
    pyagrum.BayesNet
        A model with the net's arcs, states and tables.

    Examples
    --------
    >>> import bdl_pymc as bdl
    >>> from bdl_pymc.io.interop import to_pyagrum
    >>> net = bdl.BeliefNet({"coin": ["heads", "tails"]}, tables={"coin": [0.25, 0.75]})
    >>> model = to_pyagrum(net)
    >>> model.cpt("coin").tolist()
    [0.25, 0.75]
    """
    _require_net(net)
    gum = _peer("pyagrum")
    model = gum.BayesNet()
    for variable, states in net.states.items():
        model.add(gum.LabelizedVariable(variable, variable, list(states)))
    for variable, table in exported_tables(net, "A pyAgrum model").items():
        for parent in reversed(net.parents[variable]):  # the first added varies fastest
            model.addArc(parent, variable)
        model.cpt(variable).fillWith(table.ravel().tolist())
    return model


def from_pyagrum(model: Any) -> BeliefNet:
    """Convert a pyAgrum model to a net.

    Parameters
    ----------
    model
        A `pyagrum.BayesNet`.

    Returns
    -------
    BeliefNet
        A net with the model's CPTs as its `tables`.

    Examples
    --------
    >>> import bdl_pymc as bdl
    >>> from bdl_pymc.io.interop import from_pyagrum, to_pyagrum
    >>> net = bdl.BeliefNet({"coin": ["heads", "tails"]}, tables={"coin": [0.25, 0.75]})
    >>> from_pyagrum(to_pyagrum(net)) == net
    True
    """
    _require(hasattr(model, "cpt") and not hasattr(model, "utility"), "a pyAgrum BayesNet", model)
    states, parents, tables = {}, {}, {}
    for node in sorted(model.nodes()):
        variable, cpt = model.variable(node), model.cpt(node)
        name = variable.name()
        states[name], parents[name] = variable.labels(), cpt.names[:0:-1]
        tables[name] = cpt.toarray()
    return BeliefNet(states, parents, tables=tables)


def to_networkx(net: BeliefNet) -> nx.DiGraph:
    """Convert a net to a networkx graph.

    Parameters
    ----------
    net
        The belief net, with its prior.

    Returns
    -------
    networkx.DiGraph
        A graph whose nodes carry `states`, `parents`, `prior`, `cost` and any known `table`.
        An arc whose direction is a guess carries `undecided`.

    Examples
    --------
    >>> import bdl_pymc as bdl
    >>> from bdl_pymc.io.interop import to_networkx
    >>> to_networkx(bdl.BeliefNet({"coin": ["heads", "tails"]})).nodes["coin"]["states"]
    ('heads', 'tails')
    """
    _require_net(net)
    refuse_covariates(net, "A networkx graph")
    graph: nx.DiGraph = nx.DiGraph()
    for v in net.variables:
        known = {} if net.tables is None else {"table": net.tables[v]}
        parts = {"states": net.states[v], "parents": net.parents[v], "prior": net.prior[v]}
        graph.add_node(v, **parts, cost=net.costs[v], **known)
    graph.add_edges_from(net.arcs)
    graph.add_edges_from(net.undecided, undecided=True)
    return graph


def from_networkx(graph: nx.DiGraph, cases: pd.DataFrame | None = None) -> BeliefNet:
    """Convert a networkx graph to a net.

    Parameters
    ----------
    graph
        A directed graph, whose nodes may have the attributes that `to_networkx` sets.
    cases
        A table from whose columns any node without `states` takes them.

    Returns
    -------
    BeliefNet
        A net with the graph's arcs.

    Examples
    --------
    >>> import networkx as nx
    >>> import pandas as pd
    >>> from bdl_pymc.io.interop import from_networkx
    >>> cases = pd.DataFrame({"rain": ["no", "yes"], "wet": ["no", "yes"]})
    >>> from_networkx(nx.DiGraph([("rain", "wet")]), cases).arcs
    (('rain', 'wet'),)
    """
    _require(isinstance(graph, nx.DiGraph), "a networkx DiGraph", graph)
    names = _names(graph.nodes)
    nodes = {name: graph.nodes[node] for node, name in names.items()}
    found = {}
    if bare := [name for name, node in nodes.items() if "states" not in node]:
        if cases is None:
            raise BDLError(f"Give `cases`, or a `states` attribute for {listing(bare)}.")
        found = states_from_frame(cases, bare)
    parents = {}
    for node, name in names.items():
        arcs = [names[parent] for parent in graph.predecessors(node)]
        ordered = [str(parent) for parent in nodes[name].get("parents", arcs)]
        changed = set(ordered) != set(arcs)
        prior = nodes[name].get("prior", 1)
        is_pooled = isinstance(prior, Pooled) and prior == Pooled()
        fits_any_parents = "table" not in nodes[name] and (is_pooled or np.all(np.equal(prior, 1)))
        if changed and not fits_any_parents:
            raise BDLError(
                f"The arcs into {name} no longer match its `parents`, so its `prior` and `table` "
                "do not apply. Delete those attributes."
            )
        parents[name] = arcs if changed else ordered
        if changed and "prior" in nodes[name]:
            nodes[name] = {**nodes[name], "prior": Pooled() if is_pooled else 1}

    def attribute(key: str) -> dict[str, Any]:
        return {name: node[key] for name, node in nodes.items() if key in node}

    states = {name: node.get("states", found.get(name)) for name, node in nodes.items()}
    undecided = [
        (names[a], names[b]) for a, b, is_guess in graph.edges(data="undecided") if is_guess
    ]
    prior, costs, tables = map(attribute, ("prior", "cost", "table"))
    return BeliefNet(states, parents, prior, costs, tables or None, undecided=undecided)


def _names(nodes: Any) -> dict[Any, str]:
    names = {node: str(node) for node in nodes}
    if len(set(names.values())) < len(names):
        raise BDLError("Two nodes have the same name as text. Rename one.")
    return names


def _require(holds: bool, expected: str, given: object) -> None:
    if not holds:
        raise BDLError(f"Expected {expected}, not {type(given).__name__}.")


def _require_net(net: object) -> None:
    _require(isinstance(net, BeliefNet), "a BeliefNet (for a trace, its `posterior_mean`)", net)


def _peer(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise BDLError(f"This conversion needs `pip install {module.split('.')[0]}`.") from None
