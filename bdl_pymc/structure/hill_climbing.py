"""Greedy hill climbing: take the best move until none gains."""

import numpy as np

from bdl_pymc.structure.constraints import Constraints
from bdl_pymc.structure.neighbourhood import Neighbourhood
from bdl_pymc.structure.scores import Dag, Scores


def hill_climbing(scores: Scores, rules: Constraints, start: Dag, rng: np.random.Generator) -> Dag:
    here = Neighbourhood(scores, rules, start)
    while (gains := here.gains()).max(initial=0) > scores.tolerance:
        here.go_to(here.after(int(gains.argmax())))
    return here.dag
