"""Decision trees, and the one set of rules that does what a lottery among them does.

A *tree* leaves nothing to chance. It measures a variable and branches on the result, or it ends by
measuring a *panel* of variables whatever they show. The empty panel stops.

A *rule* lists steps, each with its inclusion probability, `chance`. A step measures some variables
together, and their results may lead to a further rule. Trees that would all measure a variable
share the step that measures it, so the choice among them is put off until it matters.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from bdl_pymc.buying.problem import Problem
from bdl_pymc.propagation.information import Results

Panel = frozenset[int]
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
    """Yield the variables on which a tree branches, from the root down."""
    if isinstance(tree, Split):
        yield tree.variable
        for child in tree.children:
            yield from splits(child)


def without(tree: Tree, panel: Panel) -> Tree:
    """Remove some variables on which the tree does not branch."""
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
    """Count a tree's endings, where results that are treated alike count once."""
    return sum(map(size, set(tree.children))) if isinstance(tree, Split) else 1


def _also_measuring(tree: Tree, variable: int) -> Tree:
    if not isinstance(tree, Split):
        return tree | {variable}
    return Split(tree.variable, tuple(_also_measuring(child, variable) for child in tree.children))


Condition = tuple[tuple[int, tuple[int, ...]], ...]  # variables, each with the states that meet it


@dataclass(frozen=True)
class Branch:
    condition: Condition
    rule: "Rule"


@dataclass(frozen=True)
class Step:
    chance: float
    measure: tuple[int, ...]  # in order; none at all stops
    branches: tuple[Branch, ...] = ()  # one for any results; or none, and the case then ends

    def rule_after(self, results: Mapping[int, int]) -> "Rule":
        return next(
            branch.rule
            for branch in self.branches
            if all(results[variable] in states for variable, states in branch.condition)
        )


Rule = tuple[Step, ...]


class Visit(NamedTuple):
    """A rule, with the way there."""

    rule: Rule
    inclusion: float = 1.0  # the probability that a case which meets the condition is led here
    condition: Condition = ()
    measured: Panel = STOP

    def after(self, step: Step) -> list["Visit"]:
        inclusion = self.inclusion * step.chance
        measured = self.measured.union(step.measure)
        return [
            Visit(branch.rule, inclusion, self.condition + branch.condition, measured)
            for branch in step.branches
        ]


def merged(lottery: Lottery, problem: Problem, is_first: bool = True) -> Rule:
    def in_order(panel: Panel) -> tuple[int, ...]:
        """Cheap first; but a new case must start with a cell that can enrol it."""
        cheap_first = sorted(panel, key=lambda v: (problem.costs[v], v))
        return tuple(
            sorted(cheap_first, key=lambda v: is_first and not problem.may_enrol_with([v]))
        )

    steps = []
    while roots := [tree.variable for _, tree in lottery if isinstance(tree, Split)]:
        weights = {v: sum(w for w, tree in lottery if v in always_measured(tree)) for v in roots}
        shared = max(weights, key=weights.__getitem__)
        sharing = [(weight, tree) for weight, tree in lottery if shared in always_measured(tree)]
        lottery = [entry for entry in lottery if entry not in sharing]
        panel = frozenset.intersection(*(always_measured(tree) for _, tree in sharing))
        branches = _branches(sharing, panel, problem)
        stops = all(not step.measure for branch in branches for step in branch.rule)
        steps.append(Step(weights[shared], in_order(panel), () if stops else branches))

    panels: dict[Panel, float] = defaultdict(float)
    for weight, tree in lottery:
        panels[always_measured(tree)] += weight
    steps += [Step(weight, in_order(panel)) for panel, weight in panels.items()]
    return rounded(steps)


def rounded(steps: list[Step]) -> Rule:
    """Round to whole percents, or to one digit if smaller. The likeliest step takes the rest."""
    total = sum(step.chance for step in steps)
    likeliest, *others = sorted(steps, key=lambda step: (-step.chance, step.measure))
    kept = []
    for step in others:
        inclusion = step.chance / total
        inclusion = round(inclusion, 2) if inclusion >= 0.01 else float(f"{inclusion:.1g}")
        kept.append(replace(step, chance=inclusion))
    rest = 1 - sum(step.chance for step in kept)
    kept.append(replace(likeliest, chance=round(rest, 12)))
    return tuple(sorted(kept, key=lambda step: (not step.measure, -step.chance, step.measure)))


def length(rule: Rule) -> int:
    """Count the steps that measure something, which are the lines of its table."""
    further = sum(length(branch.rule) for step in rule for branch in step.branches)
    return sum(1 for step in rule if step.measure) + further


def ever_measured(rule: Rule) -> set[int]:
    further = (ever_measured(branch.rule) for step in rule for branch in step.branches)
    return {variable for step in rule for variable in step.measure}.union(*further)


def results_meeting(condition: Condition) -> Iterator[Results]:
    return itertools.product(*([(variable, x) for x in states] for variable, states in condition))


def weighted_endings(visit: Visit) -> Iterator[tuple[float, Ending]]:
    """Each ending, with the probability that a case which would show its results is led there."""
    for step in visit.rule:
        if not step.branches:
            panel = visit.measured.union(step.measure).difference(dict(visit.condition))
            for results in results_meeting(visit.condition):
                yield visit.inclusion * step.chance, Ending(results, panel)
        for following in visit.after(step):
            yield from weighted_endings(following)


def _branches(lottery: Lottery, panel: Panel, problem: Problem) -> tuple[Branch, ...]:
    """What comes once a panel is measured. Results that lead to the same are put together."""
    variable = next((v for _, tree in lottery for v in splits(tree) if v in panel), None)
    if variable is None:
        left = [(weight, without(tree, panel)) for weight, tree in lottery]
        return (Branch((), merged(left, problem, is_first=False)),)
    alike = defaultdict(list)
    for state in range(problem.net.layout.cards[variable]):
        left = [(weight, given(tree, variable, state)) for weight, tree in lottery]
        for branch in _branches(left, panel - {variable}, problem):
            alike[branch].append(state)
    branches = []
    for branch, states in alike.items():
        matters = len(states) < problem.net.layout.cards[variable]
        condition = ((variable, tuple(states)), *branch.condition) if matters else branch.condition
        branches.append(Branch(condition, branch.rule))
    return tuple(branches)
