import itertools

import numpy as np
import pytest

import bdl_pymc as bdl
from bdl_pymc.posterior.exact import exact_mixture
from bdl_pymc.posterior.summary import diagnostic
from bdl_pymc.posterior.sweep import Gibbs, Run
from bdl_pymc.validation import generator
from tests import oracles


def assert_matches_mixture(net, codes, theta):
    mixture, free = exact_mixture(net, codes), net.free
    assert np.all(theta[..., ~free] == mixture.mean[~free].round())
    for values, truth in ((theta, mixture.mean), ((theta - mixture.mean) ** 2, mixture.variance)):
        error = values.mean(axis=(0, 1))[free] - truth[free]
        assert np.abs(error / diagnostic("mcse", values[..., free])).max() < 4.5


@pytest.mark.parametrize("seed", range(8))
def test_means_and_variances_match_the_exact_mixture(seed):
    net = oracles.lopsided_net(seed, zeros=seed % 2)
    codes = oracles.codes_of(net, oracles.masked_sample(net, 9, 0.3, seed))
    theta = Gibbs(net, codes).sample(Run(generator(seed), 4000, 100, 2))
    assert_matches_mixture(net, codes, theta)


def test_merged_cases_match_the_exact_mixture():
    net, frame = oracles.two_node_study()
    codes = np.tile(oracles.codes_of(net, frame), (5, 1))
    assert_matches_mixture(net, codes, Gibbs(net, codes).sample(Run(generator(0), 4000, 100, 2, 3)))


@pytest.mark.parametrize("zeros", [False, True])
def test_imputing_in_blocks_matches_the_exact_mixture(zeros):
    net = oracles.lopsided_net(3, zeros=zeros)
    codes = oracles.codes_of(net, oracles.masked_sample(net, 6, 0.5, 3))
    gibbs = Gibbs(net, codes, widest_group=8)
    assert len(gibbs.wide_codes)
    assert_matches_mixture(net, codes, gibbs.sample(Run(generator(0), 1200, 50, 2)))


def test_joint_imputation_crosses_a_deterministic_table():
    states = dict.fromkeys("ABC", ("0", "1"))
    net = bdl.BeliefNet(states, {"B": ["A"], "C": ["B"]}, {"B": np.eye(2), "C": [[5, 1], [1, 3]]})
    codes = np.array([[-1, -1, 0]] * 6 + [[-1, -1, 1]] * 3 + [[1, 1, 1]])
    assert_matches_mixture(net, codes, Gibbs(net, codes).sample(Run(generator(0), 4000, 100, 2)))


@pytest.mark.filterwarnings("ignore::bdl_pymc.BDLWarning")
def test_a_net_too_wide_for_a_junction_tree_is_fitted_but_not_scored():
    roots = [f"r{i}" for i in range(24)]
    parents = {f"{a}+{b}": [a, b] for a, b in itertools.combinations(roots, 2)}
    net = bdl.BeliefNet(dict.fromkeys([*roots, *parents], ("0", "1")), parents)
    frame = net.decode(np.array([[-1] * 24 + [1] * len(parents)]))
    idata = bdl.fit(net, frame, draws=10, tune=0, chains=1, random_seed=0, progressbar=False)
    assert bdl.cpt(idata, "r0").std() > 0
    with pytest.raises(bdl.BDLError, match=r"case 0 needs a junction tree past .* 4,000,000"):
        bdl.rank_probes(idata)
