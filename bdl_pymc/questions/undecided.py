"""The effects that a learned graph cannot support.

A search drops weak arcs and may turn others, so an effect that its graph forces to zero is refused.
So is one that depends on the direction of an arc that the data left undecided.

Turning undecided arcs, without making a cycle or changing the colliders, gives DAGs that fit any
cases equally well. Chickering showed that they are all linked by turning one covered arc at a time:
an arc X -> V whose ends have the same other parents. Such a turn changes the distribution under
do() only if just one end, X, is set, and then it changes only the table of V. So an answer depends
on the arc if and only if some such DAG has it covered, and the answer there reads V's table.

That is settled by the parents of V and of the variables set. Only those are enumerated, since the
whole class can be vast.

References
----------
Chickering (1995), "A transformational characterization of equivalent Bayesian network
structures", UAI.
Dor and Tarsi (1992), "A simple algorithm to construct a consistent extension of a partially
oriented graph", UCLA technical report R-185.
"""

import itertools
from collections.abc import Iterable, Mapping, Sequence

from bdl_pymc.errors import BDLError, listing
from bdl_pymc.network.beliefnet import BeliefNet
from bdl_pymc.questions.confounders import is_ancestor
from bdl_pymc.questions.question import Estimand, Question, estimands_of

type Parents = Mapping[str, frozenset[str]]


_NAME_THE_CONFOUNDERS = (
    "Or name the confounders as the study's `adjust`, and let its answers be corrected."
)


def refuse_unfounded_effects(net: BeliefNet, questions: Sequence[Question]) -> None:
    is_corrected = net.study.learned if net.study.corrected is None else net.study.corrected
    if is_corrected and net.study.adjust is not None:  # the answer then rests on no arc
        return
    refuse_undecided(net, questions)
    if net.study.learned:
        for estimand in estimands_of(questions):
            _refuse_if_forced_to_zero(net, estimand)


def _refuse_if_forced_to_zero(net: BeliefNet, estimand: Estimand) -> None:
    for exposure in estimand.exposures:
        if not any(is_ancestor(net, exposure, outcome) for outcome in estimand.subject):
            outcomes = listing(estimand.subject)
            raise BDLError(
                f"The learned graph has no directed path from {exposure} to {outcomes}, so it "
                f"forces the effect in {estimand} to zero. A search cannot show that there is no "
                "effect: it drops weak arcs, and may turn others. Learn the net again with the arc "
                f"{exposure} -> {estimand.subject[0]} in `required=` (`--required`). "
                f"{_NAME_THE_CONFOUNDERS}"
            )


def refuse_undecided(net: BeliefNet, questions: Iterable[Question]) -> None:
    """Refuse the first question with an estimand that turning undecided arcs would change."""
    if not net.undecided:
        return
    dags = _EquivalenceClass(net)
    for question in questions:
        doubtful = {ends for part in question.estimands for ends in _arcs_behind(dags, part)}
        arcs = [" -> ".join(arc) for arc in net.undecided if frozenset(arc) in doubtful]
        if arcs:
            raise BDLError(
                f"{question} depends on the direction of {listing(arcs, 20)}, which the data left "
                "undecided. Say which way each arc goes, and fit again. If it is right as it "
                "stands, take it out of `undecided`, in the net's file or with "
                "`net.replace(undecided=...)`. Or learn the net again with the arc, either way "
                f"round, in `required=` (`--required`). {_NAME_THE_CONFOUNDERS}"
            )


class _EquivalenceClass:
    """The DAGs that differ from a net only in undecided arcs, and that have its colliders."""

    def __init__(self, net: BeliefNet) -> None:
        self.parents = {name: frozenset(parents) for name, parents in net.parents.items()}
        self.neighbours = _neighbours(net.variables, net.arcs)
        self.undecided = _neighbours(net.variables, net.undecided)

    def parent_sets(self, name: str) -> list[frozenset[str]]:
        """Every set of parents that a variable could have, if the rest of the graph allowed."""
        sets = [self.parents[name] - self.undecided[name] | self.colliding(self.parents[name])]
        for other in sorted(self.undecided[name] - sets[0]):
            sets += [parents | {other} for parents in sets if parents <= self.neighbours[other]]
        return sets

    def colliding(self, parents: frozenset[str]) -> frozenset[str]:
        """Those of one variable's parents that are not joined to all the others."""
        return frozenset(
            parent for parent in parents if parents - self.neighbours[parent] != {parent}
        )

    def member_with(self, chosen: Parents) -> Parents | None:
        """One DAG in which some variables have the chosen parents; None if there is none.

        As Dor and Tarsi do, it takes away one variable at a time that can be the last of the rest.
        """
        if not all(self._may_have(name, parents) for name, parents in chosen.items()):
            return None
        dag: dict[str, frozenset[str]] = {}
        while waiting := [name for name in self.parents if name not in dag]:
            for name in waiting:
                rest = frozenset(other for other in self.neighbours[name] if other not in dag)
                has_child = any(name in chosen.get(other, ()) for other in rest)
                if rest == chosen.get(name, rest) and not has_child and self._may_have(name, rest):
                    dag[name] = rest
            if dag.keys().isdisjoint(waiting):
                return None
        return dag

    def _may_have(self, name: str, parents: frozenset[str]) -> bool:
        turned = parents ^ self.parents[name]
        if not turned <= self.undecided[name]:
            return False
        return self.colliding(parents) == self.colliding(self.parents[name])


def _arcs_behind(dags: _EquivalenceClass, asked: Estimand) -> set[frozenset[str]]:
    """The ends of each undecided arc whose direction matters to one estimand."""
    causes = [name for name in asked.exposures if name in dags.parents]
    arcs = [(x, v) for x in causes for v in dags.undecided[x] if v not in causes]
    # No learner leaves an arc of a collider undecided. If a user does, turning it gives another
    # model altogether, of which nothing is known.
    found = {
        frozenset([x, v])
        for x, v in arcs
        if x in dags.colliding(dags.parents[v]) or v in dags.colliding(dags.parents[x])
    }
    for parent_sets in itertools.product(*map(dags.parent_sets, causes)):
        chosen = dict(zip(causes, parent_sets, strict=True))
        for x, v in arcs:
            if frozenset([x, v]) not in found:
                covered = dags.member_with(chosen | {v: chosen[x] | {x}})
                if covered is not None and _reads_table(covered, asked, v):
                    found.add(frozenset([x, v]))
    return found


def _reads_table(dag: Parents, asked: Estimand, name: str) -> bool:
    """Whether a new parent of a variable, which stands for its table, could inform the event."""
    import networkx as nx  # slow to import, and most nets have no undecided arc

    known: set[object] = {term.variable for term in asked.interventions}
    graph = nx.DiGraph({child: () if child in known else parents for child, parents in dag.items()})
    graph = graph.reverse()
    table, event = object(), object()
    graph.add_edge(table, name)
    graph.add_edges_from((outcome, event) for outcome in asked.subject)
    for term in asked.given:
        # A set of states leaves its variable partly unknown, so it acts as an observed child.
        graph.add_edge(term.variable, term)
        known.add(term.variable if term.is_exact else term)
    return not nx.is_d_separator(graph, {table}, {event}, known)


def _neighbours(variables: Iterable[str], arcs: Iterable[tuple[str, str]]) -> dict[str, set[str]]:
    neighbours: dict[str, set[str]] = {name: set() for name in variables}
    for parent, child in arcs:
        neighbours[parent].add(child)
        neighbours[child].add(parent)
    return neighbours
