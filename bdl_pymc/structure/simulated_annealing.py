"""Simulated annealing without rejections.

Every move's gain is at hand, so each step draws straight from the moves that a Metropolis chain
would accept next: in proportion to min(1, exp(gain / temperature)).
"""

import numpy as np

from bdl_pymc.structure.constraints import Constraints
from bdl_pymc.structure.hill_climbing import hill_climbing
from bdl_pymc.structure.neighbourhood import Neighbourhood
from bdl_pymc.structure.scores import Dag, Scores

STEPS_A_VARIABLE = 100
HOTTEST, COLDEST = 30.0, 0.5  # nats


def simulated_annealing(
    scores: Scores, rules: Constraints, start: Dag, rng: np.random.Generator
) -> Dag:
    here = Neighbourhood(scores, rules, start)
    best, best_score = start, here.score
    for temperature in np.geomspace(HOTTEST, COLDEST, STEPS_A_VARIABLE * len(start)):
        losses = np.minimum(here.gains(), 0)
        if not np.isfinite(losses).any():
            break
        weights = np.exp((losses - losses.max()) / temperature).cumsum()
        here.go_to(here.after(int(weights.searchsorted(rng.random() * weights[-1], "right"))))
        if here.score > best_score + scores.tolerance:
            best, best_score = here.dag, here.score
    return hill_climbing(scores, rules, best, rng)
