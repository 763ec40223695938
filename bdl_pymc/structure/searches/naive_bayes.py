"""Naive Bayes: one variable, T, is the parent of all the others.

P(T, X_1, ..., X_n) = P(T) * product of P(X_i | T)
"""

import numpy as np

from bdl_pymc.structure.constraints import Constraints, position
from bdl_pymc.structure.dag import Dag, dag_of
from bdl_pymc.structure.scores.bdeu import Scores


def naive_bayes(
    scores: Scores, rules: Constraints, start: Dag, rng: np.random.Generator, target: str
) -> Dag:
    """Forbidden arcs are left out, and required ones added."""
    arcs, parent = rules.required.copy(), position(rules.names, target, "target")
    arcs[:, parent] = rules.allowed[:, parent]
    rules.check(arcs, f"The naive Bayes arcs from {target}")
    return dag_of(arcs)
