"""Tabu search: take the best move, even a loss, that leads to no recent structure.

The moves are those of hill climbing. The result is the best DAG met on the way.

References
----------
Glover (1989). Tabu search, part I. ORSA Journal on Computing 1.
"""

from collections import deque

import numpy as np

from bdl_pymc.structure.constraints import Constraints
from bdl_pymc.structure.dag import Dag
from bdl_pymc.structure.scores.bdeu import Scores
from bdl_pymc.structure.searches.neighbourhood import Neighbourhood

MEMORY = 100  # structures
PATIENCE = 15  # moves without a new best


def tabu(scores: Scores, rules: Constraints, start: Dag, rng: np.random.Generator) -> Dag:
    here = Neighbourhood(scores, rules, start)
    best, best_score, idle = start, here.score, 0
    recent = deque([here.key], maxlen=MEMORY)
    while idle < PATIENCE:
        moves, _ = here.best_moves(MEMORY + 1)
        options = zip(moves.tolist(), here.keys_after(moves), strict=True)
        move = next((move for move, key in options if key not in recent), None)
        if move is None:
            break
        here.go_to(here.after(move))
        recent.append(here.key)
        idle += 1
        if here.score > best_score + scores.tolerance:
            best, best_score, idle = here.dag, here.score, 0
    return best
