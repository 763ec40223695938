import itertools
from dataclasses import replace

import numpy as np
import pytest

from bdl_pymc.network.constraints import Constraints, dag_of
from bdl_pymc.structure.local_search import Neighbourhood
from bdl_pymc.structure.scores import BDeu
from bdl_pymc.structure.sparse_candidate import LOCAL_SEARCHES, MAXIMIZERS, restrict
from bdl_pymc.structure.trees import chow_liu
from tests import oracles
from tests.structure.brute_force import classes_of_four, is_acyclic, obeys
from tests.structure.problems import problem


@pytest.mark.parametrize("name", [*LOCAL_SEARCHES, "cluster_tree_heuristic"])
@pytest.mark.parametrize("seed", range(3))
def test_heuristics_keep_the_rules_and_never_lose_ground(name, seed, small_pieces):
    scores, rules, start, rng = problem(seed, 8, reach=2)
    best = MAXIMIZERS["components"](scores, rules, start, rng)
    dag = MAXIMIZERS[name](scores, rules, start, rng)
    assert obeys(dag, rules)
    assert Neighbourhood(scores, rules, dag).gains().max() < 1e-6
    assert scores.total(MAXIMIZERS[name](scores, rules, best, rng)) == pytest.approx(
        scores.total(best)
    )


@pytest.mark.parametrize("name", ["tabu", "best_first", "annealing"])
def test_wider_searches_escape_where_hill_climbing_sticks(name):
    leads = []
    for seed in range(4):
        net, start, rng = oracles.lopsided_net(seed, 8), ((),) * 8, np.random.default_rng(seed)
        scores = BDeu(oracles.codes_of(net, net.sample(2000, seed)), net.layout.cards, 1)
        rules = Constraints.of(list(net.variables), None, None, None)
        found, greedy = (MAXIMIZERS[m](scores, rules, start, rng) for m in (name, "hill_climbing"))
        leads.append(scores.total(found) - scores.total(greedy))
    assert sum(leads) > 1


@pytest.mark.parametrize("seed", range(6))
def test_the_moves_are_all_the_legal_neighbours(seed):
    scores, rules, start, rng = problem(seed, 6, density=0.9)
    here = Neighbourhood(scores, rules, start)
    for _ in range(12):
        expected = set()
        for child, parent in itertools.permutations(range(6), 2):
            dag = [set(parents) for parents in here.dag]
            dag[child] ^= {parent}
            expected.add(tuple(tuple(sorted(own)) for own in dag))
            if parent in here.dag[child]:
                dag[parent].add(child)
                expected.add(tuple(tuple(sorted(own)) for own in dag))
        moves, gains = here.best_moves(1000)
        found = [here.after(move) for move in moves]
        assert set(found) == {dag for dag in expected if obeys(dag, rules)}
        assert here.score + gains == pytest.approx([scores.total(dag) for dag in found])
        pick = rng.integers(len(moves))
        key = here.keys_after(moves)[pick]
        here.go_to(found[pick])
        assert here.key == key


@pytest.mark.parametrize("seed", range(6))
def test_chow_liu_is_the_likeliest_tree(seed):
    net = oracles.lopsided_net(seed)
    codes = oracles.codes_of(net, net.sample(200, random_seed=seed))
    scores = BDeu(codes, net.layout.cards, 1)
    rules = Constraints.of(list("abcd"), [("d", "a")] * (seed % 2), [("b", "c")] * (seed % 3), None)
    rules = replace(rules, max_parents=1)

    def fit(dag):
        return sum(scores.information(v, (), np.array(ps))[0] for v, ps in enumerate(dag) if ps)

    tree = chow_liu(scores, rules, ((),) * 4, None)
    assert is_acyclic(tree)
    assert obeys(tree, rules)
    rivals = [dag for members in classes_of_four() for dag in members if obeys(dag, rules)]
    assert fit(tree) == pytest.approx(max(map(fit, rivals)))


def test_candidates_keep_the_parents_and_fill_up_to_k():
    rules = Constraints.of(list("abcde"), None, [("e", "a")], None)
    candidates = restrict(np.tile(np.arange(5.0), (5, 1)), rules, ((1,), (), (), (), (0, 1, 2)), 2)
    assert dag_of(candidates) == ((1, 3), (3, 4), (3, 4), (2, 4), (0, 1, 2))
