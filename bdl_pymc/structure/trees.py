"""Nets of a fixed shape: the Chow-Liu tree, and naive Bayes.

Of all trees, the Chow-Liu tree has the greatest likelihood:

    log-likelihood = N * sum over edges of I(X; Y) + constant

So it is the maximum spanning tree under the mutual informations (V, V). Where the constraints
allow an arc in one direction only, it is the maximum branching.

In naive Bayes one variable, T, is the parent of all the others:

    P(T, X_1, ..., X_n) = P(T) * product of P(X_i | T)

References
----------
Chow and Liu (1968). Approximating discrete probability distributions with dependence trees.
IEEE Transactions on Information Theory 14.
"""

import networkx as nx
import numpy as np

from bdl_pymc.errors import BDLError
from bdl_pymc.network.constraints import Constraints, Dag, dag_of, position
from bdl_pymc.structure.scores import Scores

_ABOVE_ANY_WEIGHT = 10.0  # with at most 300 states, 1 + I is below 7


def chow_liu(scores: Scores, rules: Constraints, start: Dag, rng: np.random.Generator) -> Dag:
    """A forest, where the constraints leave no tree."""
    size = len(start)
    if (crowded := rules.required.sum(axis=1) > 1).any():
        raise BDLError(
            "In a tree a variable has one parent, but the required arcs include "
            f"{rules.spell(rules.required & crowded[:, None])}."
        )
    parents: list[tuple[int, ...]] = [()] * size
    if not rules.max_parents:
        return tuple(parents)
    bound = rules.required.any(axis=1)
    usable = np.where(bound[:, None], rules.required, rules.allowed)
    # Every arc is worth taking, and a required one more than all the others together.
    information = np.array([scores.information(v, (), np.arange(size)) for v in range(size)])
    weights = 1 + information + np.where(rules.required, _ABOVE_ANY_WEIGHT * size, 0)
    graph = nx.DiGraph()
    graph.add_weighted_edges_from((p, v, weights[v, p]) for v, p in np.argwhere(usable).tolist())
    if (usable != usable.T).any():
        arcs = list(nx.maximum_branching(graph).edges)
    else:
        forest = nx.maximum_spanning_tree(graph.to_undirected(as_view=True))
        arcs = []
        for tree in nx.connected_components(forest):
            arcs.extend(nx.bfs_edges(forest, min(tree)))
    for parent, child in arcs:
        parents[child] = (parent,)
    return tuple(parents)


def naive_bayes(
    scores: Scores, rules: Constraints, start: Dag, rng: np.random.Generator, target: str
) -> Dag:
    """Forbidden arcs are left out, and required ones added."""
    arcs, parent = rules.required.copy(), position(rules.names, target, "target")
    arcs[:, parent] = rules.allowed[:, parent]
    rules.check(arcs, f"The naive Bayes arcs from {target}")
    return dag_of(arcs)
