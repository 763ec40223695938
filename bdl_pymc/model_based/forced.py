"""Whether the graph alone settles an answer, which no data could then change.

A missing arc is an assumption. If it is the very arc that a question asks about, the answer is
narrow and may be wrong. Three cases are found, all by d-separation once do() has cut its arcs: a
condition that cannot matter, an intervention that cannot, and a difference or ratio of two things
that must be equal.

References
----------
Pearl (2009). Causality, second edition, sections 1.2.3 and 3.4.
"""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace

from bdl_pymc.errors import listing
from bdl_pymc.network.beliefnet import BeliefNet
from bdl_pymc.questions.arithmetic import Chain, Sum
from bdl_pymc.questions.probability import Probability, meaning
from bdl_pymc.questions.question import Question
from bdl_pymc.questions.terms import Term

_MOST_SHOWN = 3


def forced_by_graph(net: BeliefNet, question: Question) -> list[str]:
    """The reasons, as sentences, why the graph forces all or part of an answer. Usually none."""
    if net.covariates or not question.is_function_of_tables:
        return []
    reasons = []
    for part in question.parts():
        if isinstance(part, Chain):
            reasons += _forced_contrasts(net, part)
        elif isinstance(part, Probability):
            reasons += _idle_conditions(net, part)
    return list(dict.fromkeys(reasons))


def forced_doubts(net: BeliefNet, questions: Iterable[Question]) -> list[str]:
    """The first few reasons, as one doubt; or none. An unknown graph forces nothing."""
    if net.graph:
        return []
    reasons = [reason for question in questions for reason in forced_by_graph(net, question)]
    if not reasons:
        return []
    shown = " ".join(list(dict.fromkeys(reasons))[:_MOST_SHOWN])
    return [f"{shown} That is the graph's assumption, not a finding: if in doubt, add an arc."]


def _idle_conditions(net: BeliefNet, asked: Probability) -> list[str]:
    event, reasons = _names(asked.event), []
    for term in asked.interventions:
        if term.variable not in replace(asked, given=()).ancestors(net):
            cause = f"The graph has no directed path from {term.variable} to {event}"
        else:
            cause = f"The graph separates {event} from {term.variable}{_given(asked, [term])}"
        if _separated(net, asked, [term]):
            reasons.append(f"{cause}, so do({term.variable}) can have no effect.")
    if asked.given and _separated(net, asked, asked.given):
        reasons.append(
            f"The graph separates {event} from {_names(asked.given)}"
            f"{_given(asked, asked.given)}, so it "
            "makes them independent, and the condition cannot change the answer."
        )
    return reasons


def _forced_contrasts(net: BeliefNet, chain: Chain) -> list[str]:
    if not chain.inverse:
        return []
    outcome = "difference is 0" if isinstance(chain, Sum) else "ratio is 1"
    direct = {_essence(net, item): item for item in chain.direct}
    reasons = []
    for item in chain.inverse:
        twin = direct.get(_essence(net, item), item)
        if twin != item:
            reasons.append(
                f"The graph forces {twin} to equal {item}, so their {outcome} whatever the data."
            )
    return reasons


def _essence(net: BeliefNet, question: Question) -> Hashable:
    """A key that two questions share only if they are equal under all tables."""
    if isinstance(question, Probability):
        return _reduced(net, question)
    if isinstance(question, Chain):
        keys = [_essence(net, item) for item in question.items]
        return type(question), frozenset(Counter(zip(keys, question.inverted, strict=True)).items())
    if question.operands:
        return type(question), *(_essence(net, operand) for operand in question.operands)
    return question


def _reduced(net: BeliefNet, asked: Probability) -> Hashable:
    """What is left of a probability after the three rules of the do-calculus."""
    for term in asked.interventions:
        seen = replace(
            asked, given=(*asked.given, term), interventions=_but(asked.interventions, [term])
        )
        if _separated(net, seen, [term], back_doors_only=True):
            asked = seen
    for term in asked.given:
        if _separated(net, asked, [term]):
            asked = replace(asked, given=_but(asked.given, [term]))
    ancestors = asked.ancestors(net)
    # Even where its state cannot matter, an intervention among the ancestors still cuts arcs.
    cut = frozenset(term.variable for term in asked.interventions if term.variable in ancestors)
    acting = [term for term in asked.interventions if not _separated(net, asked, [term])]
    return meaning(asked.event), meaning(asked.given), meaning(acting), cut


def _separated(
    net: BeliefNet, asked: Probability, terms: Sequence[Term], back_doors_only: bool = False
) -> bool:
    """Whether the event is d-separated from some of the conditions, given all the others."""
    import networkx as nx  # slow to import, and a query with no condition never needs it

    parents = asked.graph(net)
    graph = nx.DiGraph(parents).reverse()
    if back_doors_only:
        graph.remove_edges_from(list(graph.out_edges(term.variable for term in terms)))

    def child(term: Term, role: str) -> Hashable:
        graph.add_edge(term.variable, (role, term))
        return role, term

    def node(term: Term) -> Hashable:
        """A set of states leaves its variable partly unknown, and so blocks no path."""
        return term.variable if term.is_exact else child(term, "condition")

    event = {child(term, "event") for term in asked.event}
    known = set(map(node, _but(asked.interventions + asked.given, terms)))
    return nx.is_d_separator(graph, event, set(map(node, terms)) - known, known)


def _but(terms: Sequence[Term], left_out: Sequence[Term]) -> tuple[Term, ...]:
    return tuple(term for term in terms if term not in left_out)


def _names(terms: Iterable[Term]) -> str:
    return listing(dict.fromkeys(term.variable for term in terms))


def _given(asked: Probability, left_out: Sequence[Term]) -> str:
    others = _but(asked.interventions + asked.given, left_out)
    return f" given {_names(others)}" if others else ""
