import itertools

import networkx as nx
import numpy as np
import pytest

import bdl_pymc as bdl
from bdl_pymc.questions.binding import one_query
from bdl_pymc.questions.undecided import refuse_undecided

NAMES = "EBDAC"
CARDS = (2, 3, 2, 3, 2)


def net_of(arcs, undecided, states=None):
    states = states or {name: range(card) for name, card in zip(NAMES, CARDS, strict=True)}
    parents = {name: [parent for parent, child in arcs if child == name] for name in states}
    return bdl.BeliefNet(states, parents, prior=1, undecided=undecided)


def refusal(net, text):
    """The message; empty if the question is answered."""
    question = one_query(net.replace(undecided=()), text)
    try:
        refuse_undecided(net, [question])
    except bdl.BDLError as error:
        return str(error)
    return ""


def colliders(arcs):
    return {
        (frozenset([one, other]), child)
        for (one, child), (other, same) in itertools.combinations(arcs, 2)
        if child == same and (one, other) not in arcs and (other, one) not in arcs
    }


def orientations(arcs, undecided):
    for turned in itertools.product([False, True], repeat=len(undecided)):
        own = set(itertools.compress(undecided, turned))
        dag = [arc[::-1] if arc in own else arc for arc in arcs]
        if colliders(dag) == colliders(arcs) and nx.is_directed_acyclic_graph(nx.DiGraph(dag)):
            yield dag


def other_axes(arcs, name):
    family = {name, *(parent for parent, child in arcs if child == name)}
    return tuple(axis for axis, other in enumerate(NAMES) if other not in family)


def factor(joint, arcs, name):
    family = joint.sum(other_axes(arcs, name), keepdims=True)
    return family / family.sum(NAMES.index(name), keepdims=True)


def product(factors):
    return np.prod(np.broadcast_arrays(*factors), axis=0)


def truncated(joint, arcs, event, causes, given):
    """By the truncated factorisation. Each argument maps variables to sets of states."""
    table = product([np.ones(CARDS), *(factor(joint, arcs, v) for v in NAMES if v not in causes)])
    grid = dict(zip(NAMES, np.indices(CARDS), strict=True))

    def holds(terms):
        return product([np.isin(grid[name], states) for name, states in terms.items()])

    table = table * holds(causes | given)
    return (table * holds(event)).sum() / table.sum()


def random_question(rng):
    order = rng.permutation(list(NAMES)).tolist()
    first, second = np.cumsum(rng.choice([1, 1, 2], 2))
    causes, event = ({name: [1] for name in own} for own in (order[:first], order[first:second]))
    given = {
        name: [0, 1] if name in "BA" and rng.random() < 0.5 else [0]
        for name in order[second:]
        if rng.random() < 0.4
    }

    def written(terms):
        return [f"{v}={own[0]}" if len(own) == 1 else f"{v} != 2" for v, own in terms.items()]

    conditions = [f"do({', '.join(written(causes))})", *written(given)]
    return f"P({', '.join(written(event))} | {', '.join(conditions)})", (event, causes, given)


@pytest.mark.parametrize("density", [0.35, 0.55, 0.8])
def test_a_question_is_refused_just_where_equivalent_nets_disagree(density):
    rng, outcomes = np.random.default_rng(1), []
    for _ in range(40):
        pairs = itertools.combinations(rng.permutation(list(NAMES)).tolist(), 2)
        arcs = [arc for arc in pairs if rng.random() < density]
        fixed = set.intersection(*map(set, orientations(arcs, arcs)))
        undecided = [arc for arc in arcs if arc not in fixed and rng.random() < 0.85]
        joint = product([factor(rng.exponential(size=CARDS) ** 3, arcs, v) for v in NAMES])
        net, members = net_of(arcs, undecided), list(orientations(arcs, undecided))
        for _ in range(8):
            text, terms = random_question(rng)
            answers = [truncated(joint, dag, *terms) for dag in members]
            message = refusal(net, text)
            assert bool(message) == (np.ptp(answers) > 1e-12), (arcs, undecided, text)
            outcomes.append(bool(message))

            named = {arc for arc in undecided if " -> ".join(arc) in message}
            left = [own for own, dag in zip(answers, members, strict=True) if named <= set(dag)]
            assert np.ptp(left) < 1e-12  # deciding the arcs that it names is enough
    assert 0.15 < np.mean(outcomes) < 0.85


def test_the_refusal_names_the_arc_and_the_ways_to_decide_it():
    arcs = [("A", "B"), ("B", "C")]
    effect = "log(odds(C=1 | do(B=1)) / odds(C=1 | do(B=0)))"
    message = refusal(net_of(arcs, arcs), effect)
    assert "direction of B -> C, which" in message
    assert all(way in message for way in ("replace(undecided=", "--required", "file"))
    assert not refusal(net_of(arcs, arcs), "P(C=1 | B=1)")
    assert not refusal(net_of(arcs, arcs[1:]), effect)  # C -> B would now make a collider


def test_a_doubt_about_an_arc_of_a_collider_is_respected():
    net = net_of([("A", "C"), ("B", "C")], [("A", "C")])
    assert "A -> C" in refusal(net, "P(C=1 | do(A=1))")


def test_a_vast_class_is_not_enumerated():
    triangles = [[("hub", f"a{k}"), ("hub", f"b{k}"), (f"a{k}", f"b{k}")] for k in range(40)]
    arcs = list(itertools.chain(*triangles))
    net = net_of(arcs, arcs, dict.fromkeys(itertools.chain(*arcs), (0, 1)))
    assert "hub -> a1" in refusal(net, "P(b1=1 | do(hub=1))")
    assert not refusal(net, "P(b1=1 | do(a0=1), hub=1)")


def test_an_arc_that_only_a_doubtful_collider_compels_is_refused():
    arcs = [("A", "C"), ("B", "C"), ("C", "D")]
    assert "direction of C -> D" in refusal(net_of(arcs, arcs), "P(D=1 | do(C=1))")
    assert not refusal(net_of(arcs, []), "P(D=1 | do(C=1))")
