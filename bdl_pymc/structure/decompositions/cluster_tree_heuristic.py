"""The cluster-tree heuristic: exact messages from small clusters, local search in large ones.

A large cluster is searched once for each order of its separator, so one with a wide separator is
first merged into its parent. Every search starts from the last net, whose score is thus kept.
The messages and their shapes are those of `cluster_tree.py`.

References
----------
Friedman, Nachman and Pe'er (1999). Learning Bayesian network structure from massive datasets:
the "Sparse Candidate" algorithm. UAI.
"""

import numpy as np

from bdl_pymc.graphs import topological_order
from bdl_pymc.structure.constraints import Constraints
from bdl_pymc.structure.dag import Dag
from bdl_pymc.structure.decompositions.cluster_tree import (
    Cluster,
    Evaluate,
    all_orders,
    clusters_of,
    order_numbers,
    pass_messages,
    try_every_order,
)
from bdl_pymc.structure.decompositions.restricted import tabulate
from bdl_pymc.structure.scores.bdeu import Scores

SMALL_CLUSTER = 7  # its 5,040 orders are quick to try
NARROW_SEPARATOR = 3  # six orders, each with a search of its own
RESTARTS = 2  # random orders, beside that of the last net


def cluster_tree_heuristic(
    scores: Scores, rules: Constraints, start: Dag, rng: np.random.Generator
) -> Dag:
    choices, components = tabulate(scores, rules)
    clusters = [one for members in components for one in _merged(clusters_of(choices, members))]
    last_places = np.argsort(topological_order(dict(enumerate(start))))

    def solve(cluster: Cluster, evaluate: Evaluate) -> None:
        if len(cluster.members) <= SMALL_CLUSTER:
            return try_every_order(cluster, evaluate)
        columns, found = cluster.columns(cluster.separator), []
        for wanted in all_orders(len(columns)):
            starts = [last_places[cluster.members].argsort().argsort()]
            starts += [rng.permutation(len(cluster.members)) for _ in range(RESTARTS)]
            for places in starts:
                places[columns] = np.sort(places[columns])[wanted]
            runs = [_climb(places, columns, evaluate, scores.tolerance) for places in starts]
            found.append(max(runs, key=lambda run: run[0]))
        cluster.message, cluster.orders = (np.array(part) for part in zip(*found, strict=True))

    return pass_messages(choices, clusters, solve)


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
    number, targets = order_numbers(places[None, separator]), np.arange(size)[:, None]
    member = idle = 0
    while idle < size:
        closed_up = np.where(places > places[member], places - 1, places)
        options = np.where(closed_up >= targets, closed_up + 1, closed_up)
        options[:, member] = targets[:, 0]
        options = options[order_numbers(options[:, separator]) == number]
        totals = evaluate(options)
        idle += 1
        member = (member + 1) % size
        if totals.max() > total + tolerance:
            total, places, idle = totals.max(), options[totals.argmax()], 0
    return total, places
