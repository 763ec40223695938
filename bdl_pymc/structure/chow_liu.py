"""Chow and Liu's (1968) tree: the maximum spanning tree under mutual information."""

import networkx as nx
import numpy as np

from bdl_pymc.errors import BDLError
from bdl_pymc.structure.constraints import Constraints
from bdl_pymc.structure.measures import shield
from bdl_pymc.structure.scores import Dag, Scores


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
    weights = 1 + shield(scores, tuple(parents), rng) + 10.0 * size * rules.required
    graph = nx.DiGraph()
    graph.add_weighted_edges_from((p, v, weights[v, p]) for v, p in np.argwhere(usable).tolist())
    if (usable != usable.T).any():
        arcs = list(nx.maximum_branching(graph).edges)
    else:
        forest = nx.maximum_spanning_tree(graph.to_undirected(as_view=True))
        arcs = [
            a for tree in nx.connected_components(forest) for a in nx.bfs_edges(forest, min(tree))
        ]
    for parent, child in arcs:
        parents[child] = (parent,)
    return tuple(parents)
