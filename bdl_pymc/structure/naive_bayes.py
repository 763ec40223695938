"""Naive Bayes: one variable is the parent of all the others."""

import numpy as np

from bdl_pymc.structure.constraints import Constraints, dag_of, position
from bdl_pymc.structure.scores import Dag, Scores


def naive_bayes(
    scores: Scores, rules: Constraints, start: Dag, rng: np.random.Generator, target: str
) -> Dag:
    """Forbidden arcs are left out, and required ones added."""
    arcs, parent = rules.required.copy(), position(rules.names, target, "target")
    arcs[:, parent] = rules.allowed[:, parent]
    rules.check(arcs, f"The naive Bayes arcs from {target}")
    return dag_of(arcs)
