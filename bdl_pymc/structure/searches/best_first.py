"""Best-first search: expand the best structure met so far that has not been expanded.

The moves are those of hill climbing. The queue holds (-score, DAG), so the best comes first.
"""

import heapq

import numpy as np

from bdl_pymc.structure.constraints import Constraints
from bdl_pymc.structure.dag import Dag
from bdl_pymc.structure.scores.bdeu import Scores
from bdl_pymc.structure.searches.neighbourhood import Neighbourhood

PATIENCE = 100  # expansions without a new best
BRANCHES = 20  # neighbours queued by each expansion


def best_first(scores: Scores, rules: Constraints, start: Dag, rng: np.random.Generator) -> Dag:
    here = Neighbourhood(scores, rules, start)
    best, best_score, idle = start, here.score, 0
    queue, seen = [(-here.score, start)], {here.key}
    while queue and idle < PATIENCE:
        _, dag = heapq.heappop(queue)
        here.go_to(dag)
        score = here.score
        idle += 1
        if score > best_score + scores.tolerance:
            best, best_score, idle = here.dag, score, 0
        moves, gains = here.best_moves(BRANCHES)
        for move, gain, key in zip(moves.tolist(), gains, here.keys_after(moves), strict=True):
            if key not in seen:
                seen.add(key)
                heapq.heappush(queue, (-score - gain, here.after(move)))
    return best
