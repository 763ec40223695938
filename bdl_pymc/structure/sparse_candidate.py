"""The Sparse Candidate algorithm, which alternates two steps.

Restrict: each variable X gets k candidates C(X), its present parents and the best of the others
under a measure (V, V). Maximise: find the DAG with the best sum of score(X | parents), with each
variable's parents inside C(X). The last net is always among them, so the score never falls.

References
----------
Friedman, Nachman and Pe'er (1999). Learning Bayesian network structure from massive datasets:
the "Sparse Candidate" algorithm. UAI.
"""

from collections.abc import Callable, Iterator

import numpy as np

from bdl_pymc.structure.constraints import Constraints
from bdl_pymc.structure.dag import Dag, matrix_of
from bdl_pymc.structure.decompositions.cluster_tree import cluster_tree
from bdl_pymc.structure.decompositions.cluster_tree_heuristic import cluster_tree_heuristic
from bdl_pymc.structure.decompositions.separator_decomposition import separator_decomposition
from bdl_pymc.structure.decompositions.strongly_connected_components import (
    strongly_connected_components,
)
from bdl_pymc.structure.measures import discrepancy, score_measure, shield
from bdl_pymc.structure.scores.bdeu import Scores
from bdl_pymc.structure.searches.best_first import best_first
from bdl_pymc.structure.searches.hill_climbing import hill_climbing
from bdl_pymc.structure.searches.order_search import best_order
from bdl_pymc.structure.searches.simulated_annealing import simulated_annealing
from bdl_pymc.structure.searches.tabu import tabu

type Maximizer = Callable[[Scores, Constraints, Dag, np.random.Generator], Dag]

MEASURES = {"score": score_measure, "shield": shield, "discrepancy": discrepancy}
LOCAL_SEARCHES: dict[str, Maximizer] = {
    "hill_climbing": hill_climbing,
    "tabu": tabu,
    "best_first": best_first,
    "annealing": simulated_annealing,
}
MAXIMIZERS: dict[str, Maximizer] = LOCAL_SEARCHES | {
    "order": best_order,
    "components": strongly_connected_components,
    "separator": separator_decomposition,
    "cluster_tree": cluster_tree,
    "cluster_tree_heuristic": cluster_tree_heuristic,
}
STOPS = ("score", "candidates")


def sparse_candidate(
    scores: Scores,
    rules: Constraints,
    start: Dag,
    rng: np.random.Generator,
    k: int = 10,
    measure: str = "score",
    maximizer: str = "tabu",
    stop: str = "score",
) -> Iterator[Dag]:
    """Yield each round's net. The caller caps the rounds, since the candidates can cycle."""
    dag, score, last = start, scores.total(start), None
    while True:
        candidates = restrict(MEASURES[measure](scores, dag, rng), rules, dag, k)
        if stop == "candidates" and last is not None and np.array_equal(candidates, last):
            return
        found = MAXIMIZERS[maximizer](scores, rules.within(candidates), dag, rng)
        gained = scores.total(found) > score + scores.tolerance
        if gained:
            dag, score = found, scores.total(found)
        yield dag
        if stop == "score" and not gained:
            return
        last = candidates


def restrict(measured: np.ndarray, rules: Constraints, dag: Dag, k: int) -> np.ndarray:
    """Each variable keeps its parents, and fills up to k with the best others that it may have."""
    candidates = matrix_of(dag)
    for child, parents in enumerate(dag):
        others = np.flatnonzero(rules.allowed[child] & ~candidates[child])
        ranking = np.argsort(-measured[child, others], kind="stable")
        candidates[child, others[ranking[: max(k - len(parents), 0)]]] = True
    return candidates
