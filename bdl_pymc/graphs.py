"""Orders of a DAG, given as a mapping from each node to its parents."""

import graphlib
from collections.abc import Hashable, Iterable, Mapping

from bdl_pymc.errors import BDLError


def topological_order[Node: Hashable](parents: Mapping[Node, Iterable[Node]]) -> list[Node]:
    """Parents before children; a cycle is refused by name."""
    try:
        return list(graphlib.TopologicalSorter(parents).static_order())
    except graphlib.CycleError as error:
        cycle = " -> ".join(map(str, error.args[1]))
        raise BDLError(f"The arcs form a cycle: {cycle}. A belief net cannot have one.") from None
