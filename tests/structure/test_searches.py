import itertools
from dataclasses import replace

import numpy as np
import pytest

from bdl_pymc.errors import TooLargeError
from bdl_pymc.structure import cluster_tree_heuristic, separator_decomposition
from bdl_pymc.structure.chow_liu import chow_liu
from bdl_pymc.structure.constraints import Constraints, dag_of
from bdl_pymc.structure.neighbourhood import Neighbourhood
from bdl_pymc.structure.scores import BDeu
from bdl_pymc.structure.sparse_candidate import LOCAL_SEARCHES, MAXIMIZERS, restrict
from tests import oracles
from tests.structure.brute_force import best_score, classes_of_four, is_acyclic, obeys

EXACT = ["components", "separator", "cluster_tree"]


def problem(seed, size, reach=None, density=0.7):
    """Cases in which neighbours on a ring agree, so that cycles tempt, and random constraints."""
    rng = np.random.default_rng(seed)
    cards, links = rng.integers(2, 4, size), rng.integers(3, size=(300, size))
    codes = np.where(
        rng.random(links.shape) < rng.uniform(0.3, 0.7, size), links, np.roll(links, 1, 1)
    )
    codes = (codes % cards).astype(np.int16)
    apart = np.abs(np.subtract.outer(range(size), range(size)))
    allowed = (np.minimum(apart, size - apart) <= (reach or size)) & (
        rng.random(apart.shape) < density
    )
    required = [("2", "1")] * (seed % 2)
    rules = Constraints.of(list(map(str, range(size))), required, None, [3, 2, 1][seed % 3])
    return BDeu(codes, cards, 1), rules.within(allowed), dag_of(rules.required), rng


@pytest.fixture
def small_pieces(monkeypatch):
    """Make small problems take the paths of large ones."""
    monkeypatch.setattr(separator_decomposition, "SMALL_PIECE", 3)
    monkeypatch.setattr(cluster_tree_heuristic, "SMALL_CLUSTER", 2)
    monkeypatch.setattr(cluster_tree_heuristic, "NARROW_SEPARATOR", 2)


@pytest.mark.parametrize("seed", range(24))
def test_exact_maximizers_equal_brute_force(seed, small_pieces):
    scores, rules, start, rng = problem(seed, 6 + seed % 4 // 3, [1, 2][seed % 5 % 2], 0.9)
    best = best_score(scores.codes, scores.cards, rules)
    for name in [*EXACT, "order"]:
        dag = MAXIMIZERS[name](scores, rules, start, rng)
        assert obeys(dag, rules), name
        assert scores.total(dag) == pytest.approx(best, abs=1e-7), name


@pytest.mark.parametrize("seed", range(6))
def test_exact_maximizers_agree_where_a_ring_has_to_be_split(seed, small_pieces, monkeypatch):
    sizes, solve = [], separator_decomposition.solve_piece
    monkeypatch.setattr(
        separator_decomposition, "solve_piece", lambda *a: sizes.append(len(a[1])) or solve(*a)
    )
    scores, rules, start, rng = problem(seed * 6 + seed % 2, 16, reach=1, density=1)
    dags = [MAXIMIZERS[name](scores, rules, start, rng) for name in EXACT]
    assert all(obeys(dag, rules) for dag in dags)
    assert np.ptp([scores.total(dag) for dag in dags]) < 1e-7
    assert len(sizes) > 4
    assert max(sizes) < 12


@pytest.mark.parametrize("name", EXACT)
def test_exact_maximizers_refuse_a_tangle(name):
    rng = np.random.default_rng(0)
    codes = (rng.random((500, 1)) + rng.normal(0, 0.3, (500, 40)) > 0.5).astype(np.int16)
    rules = Constraints.of(list(map(str, range(40))), None, None, None)
    rules = rules.within(restrict(rng.random((40, 40)), rules, ((),) * 40, 5))
    with pytest.raises(TooLargeError, match="too tangled"):
        MAXIMIZERS[name](BDeu(codes, np.full(40, 2), 1), rules, ((),) * 40, rng)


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
