"""Cluster-tree decomposition: dynamic programming over the orders of each cluster.

The moral graph of H is triangulated, and each variable goes to a cluster that holds its
candidates. A cluster tells its parent the best total of its subtree for each order of their
separator. With `best` and H as in `restricted.py`,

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

from bdl_pymc.structure.constraints import Constraints
from bdl_pymc.structure.dag import Dag
from bdl_pymc.structure.decompositions.restricted import (
    Choices,
    dag_from,
    family_of,
    moral_graph,
    stacked,
    tabulate,
    too_tangled,
)
from bdl_pymc.structure.scores.bdeu import Scores
from bdl_pymc.structure.searches.parent_sets import mask_of

MAX_CLUSTER = 9  # 362,880 orders

type Evaluate = Callable[[np.ndarray], np.ndarray]  # from orders (P, M) to totals (P,)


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
    choices, components = tabulate(scores, rules)
    clusters = [cluster for members in components for cluster in clusters_of(choices, members)]
    if (largest := max(len(cluster.members) for cluster in clusters)) > MAX_CLUSTER:
        cause = f"a cluster has {largest} variables, and the limit is {MAX_CLUSTER}"
        raise too_tangled("cluster_tree", cause)
    return pass_messages(choices, clusters, try_every_order)


def clusters_of(choices: list[Choices], component: list[int]) -> list[Cluster]:
    """Parents before children, from the largest cluster down."""
    tree = treewidth_min_fill_in(moral_graph(choices, component))[1]
    root = max(tree, key=len)
    found = {root: Cluster(sorted(root), [], None)}
    for above, bag in nx.bfs_edges(tree, root):
        found[bag] = Cluster(sorted(bag), sorted(bag & above), found[above])
    for variable in component:
        family = family_of(choices, variable)
        found[min((bag for bag in found if family <= bag), key=len)].owned.append(variable)
    return list(found.values())


def pass_messages(
    choices: list[Choices], clusters: list[Cluster], solve: Callable[[Cluster, Evaluate], None]
) -> Dag:
    for cluster in reversed(clusters):
        children = [other for other in clusters if other.parent is cluster]
        solve(cluster, _evaluator(choices, cluster, children))
    before: dict[int, int] = {}
    chosen: dict[Cluster, np.ndarray] = {}
    for cluster in clusters:
        number = 0
        if (above := cluster.parent) is not None:
            number = order_numbers(chosen[above][None, above.columns(cluster.separator)])[0]
        places = chosen[cluster] = cluster.orders[number]
        for variable, column in zip(cluster.owned, cluster.columns(cluster.owned), strict=True):
            earlier = np.array(cluster.members)[places < places[column]]
            before[variable] = mask_of(choices[variable].candidates, earlier)
    return dag_from(choices, before)


def try_every_order(cluster: Cluster, evaluate: Evaluate) -> None:
    places = all_orders(len(cluster.members))
    totals = np.concatenate([evaluate(part) for part in np.array_split(places, places.shape[1])])
    numbers = order_numbers(places[:, cluster.columns(cluster.separator)])
    # Equally many orders agree with each order of the separator; the best of each run comes first.
    run_length = len(places) // math.factorial(len(cluster.separator))
    best = np.lexsort((-totals, numbers))[::run_length]
    cluster.message, cluster.orders = totals[best], places[best]


@cache
def all_orders(size: int) -> np.ndarray:
    """(size!, size), such that row r has the number r."""
    return np.array(list(itertools.permutations(range(size))), dtype=np.int8)


def order_numbers(places: np.ndarray) -> np.ndarray:
    """The lexicographic rank (P,) of the order that each row of places (P, S) implies."""
    numbers, size = np.zeros(len(places), dtype=np.int64), places.shape[1]
    for column in range(size):
        overtaken = (places[:, column + 1 :] < places[:, [column]]).sum(axis=1)
        numbers = numbers * (size - column) + overtaken
    return numbers


def _evaluator(choices: list[Choices], cluster: Cluster, children: list[Cluster]) -> Evaluate:
    candidates, first, best = stacked(choices, cluster.owned, cluster.members)
    own, bits = cluster.columns(cluster.owned)[:, None], 1 << np.arange(candidates.shape[1])
    messages = [(child.message, cluster.columns(child.separator)) for child in children]

    def evaluate(places: np.ndarray) -> np.ndarray:
        comes_before = places[:, candidates] < places[:, own]  # (P, owned, K)
        totals = best[first + comes_before @ bits].sum(axis=1)
        for message, columns in messages:
            totals += message[order_numbers(places[:, columns])]
        return totals

    return evaluate
