"""Greedy hill climbing: take the best move until none gains.

A move adds, deletes or reverses one arc, and its gain is score(after) - score(before).
`Neighbourhood` holds the gains (2E,) for the E allowed arcs.

References
----------
Heckerman, Geiger and Chickering (1995). Learning Bayesian networks: the combination of knowledge
and statistical data. Machine Learning 20.
"""

import numpy as np

from bdl_pymc.structure.constraints import Constraints
from bdl_pymc.structure.dag import Dag
from bdl_pymc.structure.scores.bdeu import Scores
from bdl_pymc.structure.searches.neighbourhood import Neighbourhood


def hill_climbing(scores: Scores, rules: Constraints, start: Dag, rng: np.random.Generator) -> Dag:
    here = Neighbourhood(scores, rules, start)
    while (gains := here.gains()).max(initial=0) > scores.tolerance:
        here.go_to(here.after(int(gains.argmax())))
    return here.dag
