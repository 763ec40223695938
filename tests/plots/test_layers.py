import itertools

import numpy as np
import pytest

from bdl_pymc.plots.layers import lay_out
from tests import oracles


@pytest.mark.parametrize("seed", range(10))
def test_the_layout_keeps_nodes_apart_and_arcs_forward(seed):
    net = oracles.lopsided_net(seed, size=14)
    arcs = [(net.index(tail), net.index(head)) for tail, head in net.arcs[:: 1 + seed % 3]]
    places, routes = lay_out(14, arcs)
    for first, second in itertools.combinations(range(14), 2):
        (layer, across), (other_layer, other_across) = places[first], places[second]
        assert layer != other_layer or abs(across - other_across) > 0.999
    for arc, route in zip(arcs, routes, strict=True):
        assert (route[0], route[-1]) == arc
        assert np.all(np.diff([places[node][0] for node in route]) == 1)


def test_a_root_sits_beside_its_only_child():
    places, _ = lay_out(5, [(0, 1), (1, 2), (2, 3), (4, 3)])
    assert [places[node][0] for node in range(5)] == [0, 1, 2, 3, 2]


def test_a_shuffled_tree_has_no_crossing():
    name = np.random.default_rng(1).permutation(31).tolist()
    arcs = [(name[(child - 1) // 2], name[child]) for child in range(1, 31)]
    places, _ = lay_out(31, arcs)
    lines = [(places[tail], places[head]) for tail, head in arcs]
    for (a, b), (c, d) in itertools.combinations(lines, 2):
        assert a[0] != c[0] or (a[1] - c[1]) * (b[1] - d[1]) >= 0


@pytest.mark.parametrize(
    "arcs", [[], [(0, 1)], [(0, 0)], [(0, 1), (1, 0)], [(0, 1), (1, 2), (2, 0)]]
)
def test_cycles_and_lone_nodes_are_placed(arcs):
    places, routes = lay_out(3, arcs)
    assert len({places[node] for node in range(3)}) == 3
    assert [(route[0], route[-1]) for route in routes] == arcs
