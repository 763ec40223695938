"""Sparse Candidate's cluster-tree maximisers: dynamic programming over each cluster's orders.

With `best` and H as in `decomposition.py`, the moral graph of H is triangulated, and each variable
goes to a cluster that holds its candidates. A cluster tells its parent the best total of its
subtree for each order of their separator:

    message(s) = max over the cluster's orders that agree with s of
                 the sum of best_X(members before X) + the sum of its children's messages

An order is held as each member's place in it, and P orders of M members as (P, M).

References
----------
Friedman, Nachman and Pe'er (1999). Learning Bayesian network structure from massive datasets:
the "Sparse Candidate" algorithm. UAI.
"""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache

import networkx as nx
import numpy as np
from networkx.algorithms.approximation import treewidth_min_fill_in

from bdl_pymc.graphs import topological_order
from bdl_pymc.network.constraints import Constraints, Dag
from bdl_pymc.structure.decomposition import (
    BestParents,
    dag_from,
    family_of,
    moral_graph,
    stacked,
    tabulate,
    too_dense,
)
from bdl_pymc.structure.order_search import mask_of
from bdl_pymc.structure.scores import Scores

MAX_CLUSTER = 9  # 362,880 orders

type Evaluate = Callable[[np.ndarray], np.ndarray]  # from orders (P, M) to totals (P,)

SMALL_CLUSTER = 7  # its 5,040 orders are quick to try
NARROW_SEPARATOR = 3  # six orders, each with a search of its own
RESTARTS = 2  # random orders, beside that of the last net


@dataclass(eq=False)
class Cluster:
    members: list[int]  # in rising order, as is the separator
    separator: list[int]
    parent: "Cluster | None"
    owned: list[int] = field(default_factory=list)
    # By order of the separator: the subtree's best total, and the cluster's order that gives it.
    message: np.ndarray = field(init=False)
    orders: np.ndarray = field(init=False)

    def columns(self, variables: list[int]) -> np.ndarray:
        return np.searchsorted(self.members, variables)


def cluster_tree(scores: Scores, rules: Constraints, start: Dag, rng: np.random.Generator) -> Dag:
    """The exact maximiser, which tries every order of every cluster."""
    choices, components = tabulate(scores, rules)
    clusters = [cluster for members in components for cluster in _clusters_of(choices, members)]
    if (largest := max(len(cluster.members) for cluster in clusters)) > MAX_CLUSTER:
        cause = f"a cluster has {largest} variables, and the limit is {MAX_CLUSTER}"
        raise too_dense("cluster_tree", cause)
    return _pass_messages(choices, clusters, _try_every_order)


def cluster_tree_heuristic(
    scores: Scores, rules: Constraints, start: Dag, rng: np.random.Generator
) -> Dag:
    """Exact messages from small clusters, and local search in large ones.

    A large cluster is searched once for each order of its separator, so one with a wide separator
    is first merged into its parent. Every search starts from the last net, whose score is so kept.
    """
    choices, components = tabulate(scores, rules)
    clusters = [one for members in components for one in _merged(_clusters_of(choices, members))]
    last_places = np.argsort(topological_order(dict(enumerate(start))))

    def solve(cluster: Cluster, evaluate: Evaluate) -> None:
        if len(cluster.members) <= SMALL_CLUSTER:
            return _try_every_order(cluster, evaluate)
        columns, found = cluster.columns(cluster.separator), []
        for wanted in _all_orders(len(columns)):
            starts = [last_places[cluster.members].argsort().argsort()]
            starts += [rng.permutation(len(cluster.members)) for _ in range(RESTARTS)]
            for places in starts:
                places[columns] = np.sort(places[columns])[wanted]
            runs = [_climb(places, columns, evaluate, scores.tolerance) for places in starts]
            found.append(max(runs, key=lambda run: run[0]))
        cluster.message, cluster.orders = (np.array(part) for part in zip(*found, strict=True))

    return _pass_messages(choices, clusters, solve)


def _clusters_of(choices: list[BestParents], component: list[int]) -> list[Cluster]:
    """List a component's clusters, parents before children, from the largest cluster down."""
    tree = treewidth_min_fill_in(moral_graph(choices, component))[1]
    root = max(tree, key=len)
    found = {root: Cluster(sorted(root), [], None)}
    for above, bag in nx.bfs_edges(tree, root):
        found[bag] = Cluster(sorted(bag), sorted(bag & above), found[above])
    for variable in component:
        family = family_of(choices, variable)
        found[min((bag for bag in found if family <= bag), key=len)].owned.append(variable)
    return list(found.values())


def _pass_messages(
    choices: list[BestParents], clusters: list[Cluster], solve: Callable[[Cluster, Evaluate], None]
) -> Dag:
    for cluster in reversed(clusters):
        children = [other for other in clusters if other.parent is cluster]
        solve(cluster, _evaluator(choices, cluster, children))
    before: dict[int, int] = {}
    chosen: dict[Cluster, np.ndarray] = {}
    for cluster in clusters:
        number = 0
        if (above := cluster.parent) is not None:
            number = _order_numbers(chosen[above][None, above.columns(cluster.separator)])[0]
        places = chosen[cluster] = cluster.orders[number]
        for variable, column in zip(cluster.owned, cluster.columns(cluster.owned), strict=True):
            earlier = np.array(cluster.members)[places < places[column]]
            before[variable] = mask_of(choices[variable].candidates, earlier)
    return dag_from(choices, before)


def _try_every_order(cluster: Cluster, evaluate: Evaluate) -> None:
    places = _all_orders(len(cluster.members))
    totals = np.concatenate([evaluate(part) for part in np.array_split(places, places.shape[1])])
    numbers = _order_numbers(places[:, cluster.columns(cluster.separator)])
    # Equally many orders agree with each order of the separator; the best of each run comes first.
    run_length = len(places) // math.factorial(len(cluster.separator))
    best = np.lexsort((-totals, numbers))[::run_length]
    cluster.message, cluster.orders = totals[best], places[best]


@cache
def _all_orders(size: int) -> np.ndarray:
    """List all the orders (size!, size), such that row r is the order with the number r."""
    return np.array(list(itertools.permutations(range(size))), dtype=np.int8)


def _order_numbers(places: np.ndarray) -> np.ndarray:
    """The lexicographic rank (P,) of the order that each row of places (P, S) implies."""
    numbers, size = np.zeros(len(places), dtype=np.int64), places.shape[1]
    for column in range(size):
        overtaken = (places[:, column + 1 :] < places[:, [column]]).sum(axis=1)
        numbers = numbers * (size - column) + overtaken
    return numbers


def _evaluator(choices: list[BestParents], cluster: Cluster, children: list[Cluster]) -> Evaluate:
    candidates, first, best = stacked(choices, cluster.owned, cluster.members)
    owned, bits = cluster.columns(cluster.owned)[:, None], 1 << np.arange(candidates.shape[1])
    messages = [(child.message, cluster.columns(child.separator)) for child in children]

    def evaluate(places: np.ndarray) -> np.ndarray:
        comes_before = places[:, candidates] < places[:, owned]  # (P, owned, K)
        totals = best[first + comes_before @ bits].sum(axis=1)
        for message, columns in messages:
            totals += message[_order_numbers(places[:, columns])]
        return totals

    return evaluate


def _merged(clusters: list[Cluster]) -> list[Cluster]:
    kept: list[Cluster] = []
    for cluster in reversed(clusters):
        above, large = cluster.parent, len(cluster.members) > SMALL_CLUSTER
        if above is None or not large or len(cluster.separator) <= NARROW_SEPARATOR:
            kept.append(cluster)
            continue
        above.members = sorted({*above.members, *cluster.members})
        above.owned += cluster.owned
        for child in kept:
            if child.parent is cluster:
                child.parent = above
    return kept[::-1]


def _climb(
    places: np.ndarray, separator: np.ndarray, evaluate: Evaluate, tolerance: float
) -> tuple[float, np.ndarray]:
    """Move one member at a time to its best place that keeps the separator's order."""
    size, total = len(places), evaluate(places[None])[0]
    number, targets = _order_numbers(places[None, separator]), np.arange(size)[:, None]
    member = idle = 0
    while idle < size:
        closed_up = np.where(places > places[member], places - 1, places)
        options = np.where(closed_up >= targets, closed_up + 1, closed_up)
        options[:, member] = targets[:, 0]
        options = options[_order_numbers(options[:, separator]) == number]
        totals = evaluate(options)
        idle += 1
        member = (member + 1) % size
        if totals.max() > total + tolerance:
            total, places, idle = totals.max(), options[totals.argmax()], 0
    return total, places
