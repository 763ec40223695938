import numpy as np
import pytest

from bdl_pymc.errors import TooLargeError
from bdl_pymc.network.constraints import Constraints
from bdl_pymc.structure import decomposition
from bdl_pymc.structure.scores import BDeu
from bdl_pymc.structure.sparse_candidate import MAXIMIZERS, restrict
from tests.structure.brute_force import best_score, obeys
from tests.structure.problems import problem

EXACT = ["components", "separator", "cluster_tree"]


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
    sizes, solve = [], decomposition._solve_by_subsets
    monkeypatch.setattr(
        decomposition, "_solve_by_subsets", lambda *a: sizes.append(len(a[1])) or solve(*a)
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
    with pytest.raises(TooLargeError, match="too densely joined"):
        MAXIMIZERS[name](BDeu(codes, np.full(40, 2), 1), rules, ((),) * 40, rng)
