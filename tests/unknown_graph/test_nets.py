"""Inference in many nets at once, against each net's joint table."""

import numpy as np
import pytest
from scipy import stats

from bdl_pymc.propagation.nets import Nets
from bdl_pymc.propagation.program import WANTED
from tests.unknown_graph import enumeration

CARDS = np.array([2, 3, 4, 2])


@pytest.fixture(scope="module")
def nets_and_joints():
    rng, dags = np.random.default_rng(0), enumeration.graphs(4)[::2]  # more than one program holds
    theta, joints = np.zeros((len(dags), 100)), []
    for dag, row in zip(dags, theta, strict=True):
        tables = [rng.dirichlet(np.ones(CARDS[v]), CARDS[list(dag[v])]) for v in range(4)]
        flat = np.concatenate([table.ravel() for table in tables])
        row[: len(flat)] = flat
        joints.append(
            np.einsum(*(x for v in range(4) for x in (tables[v], [*dag[v], v])), range(4))
        )
    arcs = np.array([enumeration.matrix(dag) for dag in dags], dtype=bool)
    return Nets(CARDS, arcs, theta), np.array(joints)


def probability(joints, case):
    cells = tuple(state if state >= 0 else slice(None) for state in case)
    return joints[:, *cells].reshape(len(joints), -1).sum(axis=1)


def test_likelihoods(nets_and_joints):
    nets, joints = nets_and_joints
    codes = np.array([[1, -1, 3, -1], [0, 2, 1, 1], [-1, -1, -1, -1], [-1, 0, -1, 1]])
    expected = [probability(joints, case) for case in codes]
    assert np.exp(nets.log_likelihoods(codes)) == pytest.approx(np.array(expected))


def test_cell_probabilities(nets_and_joints):
    nets, joints = nets_and_joints
    codes = np.array([[1, WANTED, -1, WANTED], [0, 2, 1, 1], [-1, -1, WANTED, 1]])
    expected = [
        probability(joints, np.where(np.arange(4) == v, state, codes[n]))
        / probability(joints, codes[n])
        for n, v in np.argwhere(codes == WANTED)
        for state in range(CARDS[v])
    ]
    assert nets.cell_probabilities(codes) == pytest.approx(np.array(expected))


@pytest.mark.parametrize("by_elimination", [False, True])
def test_each_case_comes_from_its_own_net(nets_and_joints, by_elimination):
    nets, joints = nets_and_joints
    rng, which = np.random.default_rng(1), np.tile([200, 31], 10_000)
    if by_elimination:
        codes = nets[which].completed(np.full((len(which), 4), WANTED), rng)
    else:
        codes = nets[which].sample_cases(rng)
    for net in (200, 31):
        counts = np.bincount(np.ravel_multi_index(codes[which == net].T, CARDS), minlength=48)
        assert stats.chisquare(counts, 10_000 * joints[net].ravel()).pvalue > 1e-4
