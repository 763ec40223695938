"""Sparse Candidate's measures (V, V) of how much a variable X [child] needs another, Y [parent].

    score        score(X | parents and Y)
    shield       I(X; Y | parents)
    discrepancy  KL(P_data(X, Y) || P_net(X, Y))

References
----------
Friedman, Nachman and Pe'er (1999). Learning Bayesian network structure from massive datasets:
the "Sparse Candidate" algorithm. UAI.
"""

import numpy as np
from scipy.special import rel_entr

from bdl_pymc.structure.dag import Dag
from bdl_pymc.structure.scores.bdeu import Scores, as_base, mean_tables

SIMULATED_CASES = 50_000  # gives each joint probability to about 0.002
_MOST_SIMULATED_CELLS = 100_000_000  # 200 MB of codes
_CELLS_AT_ONCE = 4_000_000  # 16 MB of indicators


def score_measure(scores: Scores, dag: Dag, rng: np.random.Generator) -> np.ndarray:
    """The family's score with the other added to its parents."""
    everyone = np.arange(len(dag))
    return np.array([scores.extended(v, as_base(own), everyone)[0] for v, own in enumerate(dag)])


def shield(scores: Scores, dag: Dag, rng: np.random.Generator) -> np.ndarray:
    """I(variable; other | parents): what the parents fail to shield it from."""
    everyone = np.arange(len(dag))
    return np.array([scores.information(v, own, everyone) for v, own in enumerate(dag)])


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
    simulated = _pair_counts(layout.sample_cases(theta, size, rng), scores.cards)
    even = np.repeat(1 / scores.cards, scores.cards)
    in_net = (simulated + np.outer(even, even)) / (size + 1)  # one more case keeps off zero
    by_cell = rel_entr(_pair_counts(scores.codes, scores.cards) / len(scores.codes), in_net)
    return np.add.reduceat(np.add.reduceat(by_cell, first, axis=0), first, axis=1)


def _pair_counts(codes: np.ndarray, cards: np.ndarray) -> np.ndarray:
    """How many cases have each pair of states, over all the variables' states."""
    first, states = np.cumsum(cards) - cards, int(cards.sum())
    counts = np.zeros((states, states))
    for block in np.array_split(codes, 1 + len(codes) * states // _CELLS_AT_ONCE):
        indicators = np.zeros((len(block), states), dtype=np.float32)
        np.put_along_axis(indicators, block + first, 1, axis=1)
        counts += indicators.T @ indicators
    return counts
