"""DAGs over numbered variables, and which of them a search or a sampler may visit.

A DAG is held as parent lists, or as a matrix (V, V) indexed [child, parent].
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bdl_pymc.data.labels import find_columns, label
from bdl_pymc.errors import BDLError, TooLargeError, listing, suggest, whole_number
from bdl_pymc.graphs import topological_order
from bdl_pymc.validation import MAX_FAMILY_ENTRIES, MAX_PARENTS

type Arcs = Iterable[Sequence[str]]  # (parent, child) pairs, by name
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


def changed_families(one: Dag, other: Dag) -> list[int]:
    """List the variables whose parents differ between two DAGs."""
    return [child for child, parents in enumerate(one) if parents != other[child]]


def members_of_families(children: list[int], *dags: Dag) -> tuple[int, ...]:
    """List some variables, together with their parents in any of the DAGs."""
    parents = {parent for dag in dags for child in children for parent in dag[child]}
    return tuple(sorted(parents.union(children)))


@dataclass(frozen=True, eq=False)
class Constraints:
    """Matrices (V, V) are indexed [child, parent]."""

    names: list[str]
    required: np.ndarray
    allowed: np.ndarray  # includes what is required
    max_parents: int

    @classmethod
    def of(
        cls,
        names: list[str],
        required: Arcs | None,
        forbidden: Arcs | None,
        max_parents: int | None,
    ) -> "Constraints":
        limit = MAX_PARENTS if max_parents is None else whole_number("max_parents", max_parents, 0)
        needed = arc_matrix(names, required, "required")
        banned = arc_matrix(names, forbidden, "forbidden")
        rules = cls(names, needed, ~(banned | needed.T), min(limit, MAX_PARENTS))
        np.fill_diagonal(rules.allowed, False)
        if (needed & banned).any():
            raise BDLError(f"Both required and forbidden: {rules.spell(needed & banned)}.")
        rules.check(needed, "The required arcs")
        return rules

    def check(self, arcs: np.ndarray, subject: str) -> None:
        """Refuse, by name, arcs that break the constraints."""
        parents = {self.names[v]: [self.names[p] for p in ps] for v, ps in enumerate(dag_of(arcs))}
        try:
            topological_order(parents)
        except BDLError as error:
            raise BDLError(subject + str(error).removeprefix("The arcs")) from None
        if (arcs & ~self.allowed).any():
            raise BDLError(f"{subject} include the forbidden {self.spell(arcs & ~self.allowed)}.")
        for child, its_parents in parents.items():
            if len(its_parents) > self.max_parents:
                raise BDLError(
                    f"{subject} give {child} the parents {listing(its_parents)}, "
                    f"but max_parents is {self.max_parents}."
                )

    def first_dag(self, start: Arcs | None, cards: np.ndarray) -> Dag:
        """The starting net's arcs together with the required ones."""
        arcs = arc_matrix(self.names, start, "start") | self.required
        subject = "The starting and required arcs" if self.required.any() else "The starting arcs"
        self.check(arcs, subject)
        for child, row in enumerate(arcs):
            if cards[row].prod(dtype=float) * cards[child] > MAX_FAMILY_ENTRIES:
                raise TooLargeError(
                    f"The given parents of {self.names[child]} make a table past the limit of "
                    f"{MAX_FAMILY_ENTRIES:,} entries."
                )
        return dag_of(arcs)

    def within(self, candidates: np.ndarray) -> "Constraints":
        return replace(self, allowed=self.allowed & candidates | self.required)

    def spell(self, arcs: np.ndarray) -> str:
        return listing(sorted(f"{self.names[p]} -> {self.names[v]}" for v, p in np.argwhere(arcs)))


def position(names: list[str], name: Any, subject: str) -> int:
    if isinstance(name, str) and name in names:
        return names.index(name)
    for found in find_columns(names, [label(name)]).values():
        return found
    raise BDLError(
        f"`{subject}` names {name!r}, which is not a column. {suggest(name, sorted(names))}"
    )


def arc_matrix(names: list[str], arcs: Arcs | None, subject: str) -> np.ndarray:
    matrix = np.zeros((len(names), len(names)), dtype=bool)
    if arcs is None:
        return matrix
    if isinstance(arcs, str) or not isinstance(arcs, Iterable):
        arcs = [arcs]  # which the loop refuses
    for arc in arcs:
        if isinstance(arc, str) or not isinstance(arc, Sequence | np.ndarray) or len(arc) != 2:
            raise BDLError(f"`{subject}` takes a list of (parent, child) pairs, not {arc!r}.")
        parent, child = (position(names, name, subject) for name in arc)
        matrix[child, parent] = True
    return matrix
