import itertools

import numpy as np
import pytest

import bdl_pymc as bdl
from bdl_pymc.network.constraints import matrix_of
from bdl_pymc.structure import d_separated, shd
from bdl_pymc.structure.independence import equivalence_class
from tests import oracles
from tests.structure.brute_force import classes_of_four, garden


def test_the_class_directs_exactly_the_arcs_that_its_members_share():
    for members in classes_of_four():
        matrices = [matrix_of(dag) for dag in members]
        for arcs in matrices:
            assert (equivalence_class(arcs) == np.any(matrices, axis=0)).all()
        for known in itertools.combinations_with_replacement(np.argwhere(matrices[-1]), 2):
            fixed = np.zeros((4, 4), dtype=bool)
            fixed[tuple(np.transpose(known))] = True
            agreeing = [arcs for arcs in matrices if arcs[fixed].all()]
            assert (equivalence_class(matrices[-1], fixed) == np.any(agreeing, axis=0)).all()


def test_shd_is_between_classes():
    def net(**parents):
        return bdl.BeliefNet(dict.fromkeys("abc", ("0", "1")), parents)

    chain = net(b=["a"], c=["b"])
    others = net(a=["b"], b=["c"]), net(b=["a", "c"]), net(b=["a"]), net(c=["a"])
    assert [shd(chain, other) for other in others] == [0, 2, 1, 3]
    with pytest.raises(bdl.BDLError, match="only one has a, b, c"):
        shd(chain, garden())


def test_d_separation_is_independence_in_the_joint():
    net = garden()
    table = np.array(
        [oracles.joint(net, net.tables, x) for x in oracles.completions(net, [-1] * 6)]
    )
    table = table.reshape(net.layout.cards)
    for x, y, *given in [
        *itertools.permutations(range(6), 2),
        *itertools.permutations(range(6), 3),
    ]:
        p = np.einsum(table, range(6), [x, y, *given])
        independent = np.allclose(
            p * p.sum((0, 1)), p.sum(0, keepdims=True) * p.sum(1, keepdims=True)
        )
        names = [net.variables[v] for v in (x, y, *given)]
        assert d_separated(net, names[0], names[1], names[2:]) == independent
