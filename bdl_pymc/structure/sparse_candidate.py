"""The Sparse Candidate algorithm, which alternates two steps.

Restrict: each variable X gets k candidates C(X), its present parents and the best of the others
under a measure (V, V) of how much X [child] needs another variable Y [parent]:

    score        score(X | parents and Y)
    shield       I(X; Y | parents)
    discrepancy  KL(P_data(X, Y) || P_net(X, Y))

Maximise: find the DAG with the best sum of score(X | parents), with each variable's parents inside
C(X). The last net is always among them, so the score never falls. The maximisers that divide and
conquer are in `decomposition.py` and `cluster_tree.py`.

References
----------
Friedman, Nachman and Pe'er (1999). Learning Bayesian network structure from massive datasets:
the "Sparse Candidate" algorithm. UAI.
"""

from collections.abc import Callable, Iterator

import numpy as np
from scipy.special import rel_entr

from bdl_pymc.network.constraints import Constraints, Dag, matrix_of
from bdl_pymc.structure.cluster_tree import cluster_tree, cluster_tree_heuristic
from bdl_pymc.structure.counting import pair_counts
from bdl_pymc.structure.decomposition import (
    separator_decomposition,
    strongly_connected_components,
)
from bdl_pymc.structure.local_search import best_first, hill_climbing, simulated_annealing, tabu
from bdl_pymc.structure.order_search import best_order
from bdl_pymc.structure.scores import Scores, as_base, mean_tables

SIMULATED_CASES = 50_000  # gives each joint probability to about 0.002
_MOST_SIMULATED_CELLS = 100_000_000  # 200 MB of codes

type Maximizer = Callable[[Scores, Constraints, Dag, np.random.Generator], Dag]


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


def score_measure(scores: Scores, dag: Dag, rng: np.random.Generator) -> np.ndarray:
    """The family's score with the other added to its parents."""
    everyone = np.arange(len(dag))
    return np.array(
        [scores.extended(v, as_base(parents), everyone)[0] for v, parents in enumerate(dag)]
    )


def shield(scores: Scores, dag: Dag, rng: np.random.Generator) -> np.ndarray:
    """I(variable; other | parents): what the parents fail to shield it from."""
    everyone = np.arange(len(dag))
    return np.array([scores.information(v, parents, everyone) for v, parents in enumerate(dag)])


def discrepancy(scores: Scores, dag: Dag, rng: np.random.Generator) -> np.ndarray:
    """KL from each pair's joint in the data to its joint in the net.

    The net's joints are simulated, since a net in mid-search can be too wide for exact inference.
    """
    information = shield(scores, ((),) * len(dag), rng)  # also enters the pairs in the tally
    if not any(dag):
        return information
    layout, theta = mean_tables(scores, dag)
    first = np.cumsum(scores.cards) - scores.cards
    size = min(SIMULATED_CASES, _MOST_SIMULATED_CELLS // len(dag))
    simulated = pair_counts(layout.sample_cases(theta, size, rng), scores.cards)
    even = np.repeat(1 / scores.cards, scores.cards)
    in_net = (simulated + np.outer(even, even)) / (size + 1)  # one more case keeps off zero
    by_cell = rel_entr(pair_counts(scores.codes, scores.cards) / len(scores.codes), in_net)
    return np.add.reduceat(np.add.reduceat(by_cell, first, axis=0), first, axis=1)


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
