"""Independence, as a DAG states it and as a table of cases shows it.

Two DAGs are equivalent, and state the same, if they have the same edges and the same colliders with
unjoined parents. Their class is a partly directed graph: a matrix (V, V) indexed [child, parent],
in which an undirected edge has both entries.

In a table, with H the entropy of the cases' frequencies, the mutual information is

    I(X; Y | Z) = H(X, Z) + H(Y, Z) - H(X, Y, Z) - H(Z)

References
----------
Verma and Pearl (1990). Equivalence and synthesis of causal models. UAI.
Meek (1995). Causal inference and causal explanation with background knowledge. UAI.
"""

from collections.abc import Iterable

import networkx as nx
import numpy as np
import pandas as pd

from bdl_pymc.data.cases import encode_cases
from bdl_pymc.data.labels import label, states_from_frame
from bdl_pymc.data.table import Table
from bdl_pymc.errors import BDLError, listing, warn
from bdl_pymc.network.beliefnet import BeliefNet
from bdl_pymc.network.constraints import arc_matrix
from bdl_pymc.posterior.feasibility import checked_net

type Names = str | Iterable[str]


def d_separated(net: BeliefNet, first: Names, second: Names, given: Names = ()) -> bool:
    """Say whether the graph makes variables independent, given some others.

    Parameters
    ----------
    net
        The belief net, with its prior.
    first
        A variable's name, or a list of names.
    second
        Another name or list.
    given
        The variables that are observed.

    Returns
    -------
    bool
        True if `given` blocks every path between `first` and `second`.

    Examples
    --------
    >>> import bdl_pymc as bdl
    >>> from bdl_pymc.structure import d_separated
    >>> net = bdl.BeliefNet(dict.fromkeys("ABC", ["no", "yes"]), {"C": ["A", "B"]})
    >>> d_separated(net, "A", "B"), d_separated(net, "A", "B", given="C")
    (True, False)
    """
    checked_net(net)
    groups = [{net.index(name) for name in group} for group in _disjoint(first, second, given)]
    graph = nx.DiGraph((net.index(parent), net.index(child)) for parent, child in net.arcs)
    graph.add_nodes_from(range(len(net.variables)))
    return nx.is_d_separator(graph, *groups)


def mutual_information(
    cases: pd.DataFrame, first: Names, second: Names, given: Names = ()
) -> float:
    """Compute the mutual information between columns, from the cases' own frequencies.

    Only cases that show all the columns named can be counted, and a warning says if that leaves any
    out.

    Parameters
    ----------
    cases
        One row for each case, with empty cells where nothing is known.
    first
        A column's name, or a list of names.
    second
        Another name or list.
    given
        The columns to condition on.

    Returns
    -------
    float
        I(first; second | given), in nats.

    Examples
    --------
    >>> import bdl_pymc as bdl
    >>> import pandas as pd
    >>> cases = pd.DataFrame({"A": ["no", "yes"] * 20, "B": ["no", "yes"] * 20})
    >>> round(bdl.structure.mutual_information(cases, "A", "B"), 4)  # log 2
    0.6931
    """
    xs, ys, zs = (list(map(label, side)) for side in _disjoint(first, second, given))
    net = BeliefNet(states_from_frame(cases, [*xs, *ys, *zs]), prior=1)
    columns = list(Table.of(cases).find(net.variables).values())
    codes = encode_cases(net, cases.iloc[:, columns].reset_index(drop=True)).codes
    codes = codes[(codes >= 0).all(axis=1)]
    if not len(codes):
        raise BDLError(f"No case shows all of {listing(net.variables)}.")
    if len(codes) < len(cases):
        warn(f"Only {len(codes):,} of {len(cases):,} cases show all of {listing(net.variables)}.")

    def entropy(names: list[str]) -> float:
        cell = np.zeros(len(codes), dtype=np.int64)
        for name in names:
            cell = pd.factorize(cell * len(net.states[name]) + codes[:, net.index(name)])[0]
        shares = np.bincount(cell) / len(codes)
        return float(-shares @ np.log(shares))

    return max(entropy(xs + zs) + entropy(ys + zs) - entropy(xs + ys + zs) - entropy(zs), 0.0)


def shd(first: BeliefNet, second: BeliefNet) -> int:
    """Compute the structural Hamming distance between two nets' equivalence classes.

    It counts the pairs of variables that are joined in one and not the other, or whose edge is
    directed differently. Nets that no data can tell apart are at distance 0.

    Parameters
    ----------
    first
        One net.
    second
        Another net with the same variables.

    Returns
    -------
    int
        The number of pairs that differ.

    Examples
    --------
    >>> import bdl_pymc as bdl
    >>> states = dict.fromkeys("AB", ["no", "yes"])
    >>> forward = bdl.BeliefNet(states, {"B": ["A"]})
    >>> bdl.structure.shd(forward, bdl.BeliefNet(states, {"A": ["B"]}))
    0
    >>> bdl.structure.shd(forward, bdl.BeliefNet(states))
    1
    """
    first, second = checked_net(first), checked_net(second)
    if odd := sorted({*first.variables} ^ {*second.variables}):
        raise BDLError(f"The nets must have the same variables, but only one has {listing(odd)}.")
    names = list(first.variables)
    one, other = (equivalence_class(arc_matrix(names, net.arcs, "net")) for net in (first, second))
    differs = one != other
    return int(np.triu(differs | differs.T).sum())


def equivalence_class(arcs: np.ndarray, fixed: np.ndarray | None = None) -> np.ndarray:
    """A DAG's CPDAG: directed only where all equivalent DAGs with the `fixed` arcs agree."""
    joined = arcs | arcs.T
    graph = joined.copy() if fixed is None else joined & ~(arcs & fixed).T
    for child, row in enumerate(arcs):
        parents = np.flatnonzero(row)
        unshielded = (~joined[np.ix_(parents, parents)]).sum(axis=1) > 1
        graph[parents[unshielded], child] = False
    apply_meek_rules(graph)
    return graph


def apply_meek_rules(graph: np.ndarray) -> None:
    """Direct, in place, each edge whose other direction forces a cycle or a new collider."""
    joined, changed = graph | graph.T, True
    while changed:
        changed = False
        for head, tail in np.argwhere(graph & graph.T).tolist():
            if graph[head, tail] and graph[tail, head] and _is_forced(graph, joined, tail, head):
                changed |= direct(graph, tail, head)


def direct(graph: np.ndarray, tail: int, head: int) -> bool:
    """Make an edge tail -> head, unless it points the other way or that would close a cycle."""
    if not graph[head, tail]:
        return False
    ancestors, stack = {tail}, [tail]
    while stack:
        new = {*np.flatnonzero(_parents(graph, stack.pop())).tolist()} - ancestors
        ancestors |= new
        stack += new
    if head not in ancestors:
        graph[tail, head] = False
    return head not in ancestors


def _parents(graph: np.ndarray, child: int) -> np.ndarray:
    return graph[child] & ~graph[:, child]


def _is_forced(graph: np.ndarray, joined: np.ndarray, tail: int, head: int) -> bool:
    """Meek's (1995) four rules, in order."""
    into_head, undirected = _parents(graph, head), graph[tail] & graph[:, tail]
    if (_parents(graph, tail) & ~joined[head]).any():
        return True
    if (into_head & graph[:, tail] & ~graph[tail]).any():
        return True
    between = np.flatnonzero(into_head & undirected)
    if (~joined[np.ix_(between, between)]).sum() > len(between):
        return True
    middles = np.flatnonzero(into_head & joined[tail]).tolist()
    return any((_parents(graph, middle) & undirected & ~joined[head]).any() for middle in middles)


def _disjoint(first: Names, second: Names, given: Names) -> list[list[str]]:
    """The three sides of a statement of independence, as lists that share no variable."""
    groups = [
        list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]
        for names in (first, second, given)
    ]
    everyone = [name for group in groups for name in group]
    if not groups[0] or not groups[1]:
        raise BDLError("Name at least one variable on each side.")
    if repeated := [name for name in everyone if everyone.count(name) > 1]:
        raise BDLError(f"{repeated[0]} is named twice. Each variable can be on one side only.")
    return groups
