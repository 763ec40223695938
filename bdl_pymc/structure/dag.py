"""A DAG over numbered variables, as parent lists or as a matrix (V, V) [child, parent]."""

import numpy as np

type Dag = tuple[tuple[int, ...], ...]  # each variable's parents, in rising order


def dag_of(arcs: np.ndarray) -> Dag:
    parents: list[list[int]] = [[] for _ in arcs]
    for index in np.flatnonzero(arcs).tolist():
        parents[index // len(arcs)].append(index % len(arcs))
    return tuple(map(tuple, parents))


def matrix_of(dag: Dag) -> np.ndarray:
    arcs = np.zeros((len(dag), len(dag)), dtype=bool)
    for child, parents in enumerate(dag):
        arcs[child, list(parents)] = True
    return arcs
