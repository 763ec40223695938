"""Simulated annealing without rejections.

Every move's gain is at hand, so each step draws straight from the moves that a Metropolis chain
would accept next: in proportion to min(1, exp(gain / temperature)). The temperature falls
geometrically, and hill climbing finishes from the best DAG met.

References
----------
Kirkpatrick, Gelatt and Vecchi (1983). Optimization by simulated annealing. Science 220.
"""

import numpy as np

from bdl_pymc.structure.constraints import Constraints
from bdl_pymc.structure.dag import Dag
from bdl_pymc.structure.scores.bdeu import Scores
from bdl_pymc.structure.searches.hill_climbing import hill_climbing
from bdl_pymc.structure.searches.neighbourhood import Neighbourhood

STEPS_A_VARIABLE = 100
HOTTEST, COLDEST = 30.0, 0.5  # nats: from giving up a firm arc, to only a doubtful one


def simulated_annealing(
    scores: Scores, rules: Constraints, start: Dag, rng: np.random.Generator
) -> Dag:
    here = Neighbourhood(scores, rules, start)
    best, best_score = start, here.score
    for temperature in np.geomspace(HOTTEST, COLDEST, STEPS_A_VARIABLE * len(start)):
        losses = np.minimum(here.gains(), 0)
        if not np.isfinite(losses).any():
            break
        cumulative = np.exp((losses - losses.max()) / temperature).cumsum()
        move = int(cumulative.searchsorted(rng.random() * cumulative[-1], "right"))
        here.go_to(here.after(move))
        if here.score > best_score + scores.tolerance:
            best, best_score = here.dag, here.score
    return hill_climbing(scores, rules, best, rng)
