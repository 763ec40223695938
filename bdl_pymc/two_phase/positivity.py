"""Failures of positivity: groups of cases in which a variable is never seen.

AIPW needs every kind of case to have some probability of being tested. Where a group has none,
nothing but the outcome model speaks for it. A tree proposes the groups. Shapes: N cases.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bdl_pymc.constants import FOLDS, LEAST_LEAF, MISSED_TESTS
from bdl_pymc.data.covariates import is_factor, levels_of, positions_in
from bdl_pymc.data.labels import label
from bdl_pymc.two_phase.cohort import Cohort
from bdl_pymc.two_phase.propensities import pruned_tree, subsample

_MOST_LEAVES = 24
_EMPTY = " empty"

type _Path = list[tuple[int, float, bool]]  # splits: a column, a cut point, and whether above it


class Group(NamedTuple):
    words: str  # such as "screen=neg, age < 40"
    members: np.ndarray  # a mask (N,)
    is_level: bool = False  # whether it is all of one level of a column, as against a tail


class _Splitter(NamedTuple):
    """What the tree may split on: a level, a gap, or a number."""

    name: str
    level: str | None  # such as "=neg" or " empty"; None for a number
    values: np.ndarray  # (N,)

    def condition(self, cut: float, is_above: bool) -> Group:
        members = (self.values > cut) == is_above
        if self.level is not None:
            words = self.name + self.level
            return Group(words if is_above else f"not {words}", members, self.level != _EMPTY)
        if is_above:
            return Group(f"{self.name} >= {self.values[members].min():.6g}", members)
        return Group(f"{self.name} <= {self.values[members].max():.6g}", members)


def untested_groups(cohort: Cohort, variables: tuple[str, ...]) -> list[tuple[str, Group]]:
    """Each of some variables, in order of purchase, with each group in which it is never seen."""
    found, reached = [], np.ones(cohort.size, dtype=bool)
    for name in variables:
        is_tested, among = cohort.is_seen[name], reached & cohort.may_apply[name]
        groups = _never_tested_among(cohort.known_before(name, variables), is_tested, among)
        found += [(name, group) for group in groups]
        if is_tested[reached].sum() >= FOLDS:  # later variables are looked for among these
            reached = reached & is_tested
    return found


def unseen_groups(cohort: Cohort, covariate: str) -> list[tuple[str, Group]]:
    """The same for a covariate with gaps, by the columns that have none."""
    known = cohort.posterior.frame().join(cohort.covariates).dropna(axis="columns")
    is_gap = cohort.gaps_in(covariate)
    among = is_gap | cohort.covariates[covariate].notna().to_numpy()
    return [(covariate, group) for group in _never_tested_among(known, ~is_gap, among)]


def _never_tested_among(
    known: pd.DataFrame, is_tested: np.ndarray, among: np.ndarray
) -> Iterator[Group]:
    """Only the cases under a mask (N,) are searched, but each group's members are (N,)."""
    for group in never_tested(known[among], is_tested[among]):
        members = np.zeros(len(among), dtype=bool)
        members[among] = group.members
        yield group._replace(members=members)


def never_tested(known: pd.DataFrame, is_tested: np.ndarray) -> list[Group]:
    """Groups that some columns define, that have no tested case, and that luck cannot explain."""
    if known.empty or not is_tested.any():
        return []
    size, least = len(known), MISSED_TESTS / is_tested.mean()
    if (~is_tested).sum() < least or not (splitters := _splitters(known)):
        return []
    rows, weights = subsample(np.arange(size), is_tested)
    design = np.column_stack([splitter.values[rows] for splitter in splitters])
    tree = pruned_tree(size, len(splitters), max_leaf_nodes=_MOST_LEAVES)
    tree.fit(design, is_tested[rows], sample_weight=weights)

    groups, covered = list[Group](), np.zeros(size, dtype=bool)
    for path in _paths_to_leaves(tree.tree_, 0, []):
        conditions = [splitters[column].condition(cut, is_above) for column, cut, is_above in path]
        if (_meeting_all(conditions, size) & is_tested).any():
            continue
        for condition in list(conditions):  # the fewest conditions make the largest group
            others = [other for other in conditions if other is not condition]
            if not (_meeting_all(others, size) & is_tested).any():
                conditions = others
        members = _meeting_all(conditions, size)
        if (members & ~covered).sum() >= least * len(conditions):
            words = ", ".join(condition.words for condition in conditions)
            groups.append(Group(words, members, len(conditions) == 1 and conditions[0].is_level))
            covered |= members
    return groups


def _splitters(known: pd.DataFrame) -> list[_Splitter]:
    splitters = []
    for heading, column in known.items():
        name = str(heading)
        if is_factor(column) or column.nunique() <= 2:
            levels = levels_of(column)
            positions = positions_in(levels, column)
            for level in np.flatnonzero(np.bincount(positions[positions >= 0]) >= LEAST_LEAF):
                splitters.append(_Splitter(name, f"={label(levels[level])}", positions == level))
        else:
            splitters.append(_Splitter(name, None, column.fillna(column.median()).to_numpy()))
        if column.hasnans:
            splitters.append(_Splitter(name, _EMPTY, column.isna().to_numpy()))
    return splitters


def _paths_to_leaves(tree: Any, node: int, path: _Path) -> Iterator[_Path]:
    if tree.children_left[node] < 0:
        yield path
        return
    for child, is_above in ((tree.children_left[node], False), (tree.children_right[node], True)):
        split = tree.feature[node], tree.threshold[node], is_above
        yield from _paths_to_leaves(tree, child, [*path, split])


def _meeting_all(conditions: list[Group], size: int) -> np.ndarray:
    members = np.ones(size, dtype=bool)
    for condition in conditions:
        members &= condition.members
    return members
