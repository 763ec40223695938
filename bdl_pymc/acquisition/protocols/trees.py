"""Decision trees: the protocols that leave nothing to chance.

A tree measures a variable and branches on the result, or it ends by measuring a *panel* of
variables whatever they show. The empty panel stops.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

Panel = frozenset[int]
Results = tuple[tuple[int, int], ...]  # (variable, state), in the order measured
STOP: Panel = frozenset()


@dataclass(frozen=True)
class Split:
    variable: int
    children: tuple["Tree", ...]  # one for each state


Tree = Split | Panel
Lottery = Sequence[tuple[float, Tree]]  # trees, each with its share of the cases


class Ending(NamedTuple):
    """One way for a case to end: it has shown some results, and then gets a panel."""

    results: Results
    panel: Panel

    @property
    def variables(self) -> Panel:
        return self.panel.union(variable for variable, _ in self.results)


def endings(tree: Tree, results: Results = ()) -> Iterator[Ending]:
    if isinstance(tree, Split):
        for state, child in enumerate(tree.children):
            yield from endings(child, (*results, (tree.variable, state)))
    else:
        yield Ending(results, tree)


def always_measured(tree: Tree) -> Panel:
    if not isinstance(tree, Split):
        return tree
    return frozenset.intersection(*map(always_measured, tree.children)) | {tree.variable}


def given(tree: Tree, variable: int, state: int) -> Tree:
    """What is left to do in a case where one result is known already."""
    if not isinstance(tree, Split):
        return tree - {variable}
    if tree.variable == variable:
        return tree.children[state]
    return Split(tree.variable, tuple(given(child, variable, state) for child in tree.children))


def splits(tree: Tree) -> Iterator[int]:
    """The variables on which it branches, from the root down."""
    if isinstance(tree, Split):
        yield tree.variable
        for child in tree.children:
            yield from splits(child)


def without(tree: Tree, panel: Panel) -> Tree:
    """Less some variables on which it does not branch."""
    if not isinstance(tree, Split):
        return tree - panel
    return Split(tree.variable, tuple(without(child, panel) for child in tree.children))


def simplifications(tree: Tree) -> Iterator[Tree]:
    """Each tree in which some result is treated as another is, or all results as one is."""
    if not isinstance(tree, Split):
        return
    distinct = dict.fromkeys(tree.children)
    for child in distinct:
        yield _also_measuring(child, tree.variable)
        others = [other for other in distinct if other != child and len(distinct) > 2]
        for other in [*others, *simplifications(child)]:
            yield Split(tree.variable, tuple(other if c == child else c for c in tree.children))


def size(tree: Tree) -> int:
    """Its endings, where results that are treated alike count once."""
    return sum(map(size, set(tree.children))) if isinstance(tree, Split) else 1


def _also_measuring(tree: Tree, variable: int) -> Tree:
    if not isinstance(tree, Split):
        return tree | {variable}
    return Split(tree.variable, tuple(_also_measuring(own, variable) for own in tree.children))
