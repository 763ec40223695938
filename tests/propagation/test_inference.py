import numpy as np
import pytest
from scipy import stats
from scipy.special import logsumexp

import bdl_pymc as bdl
from bdl_pymc.propagation import inference, sweeps
from bdl_pymc.propagation.program import compile_cases, wanting
from tests import oracles


@pytest.fixture(params=range(6))
def study(request):
    net = oracles.lopsided_net(request.param, size=6, zeros=request.param % 2)
    codes = oracles.codes_of(net, oracles.masked_sample(net, 25, 0.5, request.param))
    return net, codes, net.flatten(net.tables)


def test_likelihoods_match_enumeration(study):
    net, codes, theta = study
    draws = np.stack([theta, net.layout.normalize(net.flat_prior)])
    expected = np.log(
        [[oracles.likelihood(net, net.unflatten(d), case) for d in draws] for case in codes]
    )
    program = compile_cases(net.layout, codes)
    assert inference.case_log_likelihoods(program, draws) == pytest.approx(expected)
    assert inference.log_likelihood_and_counts(program, theta)[0] == pytest.approx(
        expected[:, 0].sum()
    )


def test_expected_counts_match_enumeration(study):
    net, codes, theta = study
    expected = sum(net.flatten(oracles.expected_counts(net, net.tables, case)) for case in codes)
    program = compile_cases(net.layout, wanting(codes))
    assert inference.log_likelihood_and_counts(program, theta)[1] == pytest.approx(expected)


def test_family_probabilities_match_enumeration(study):
    net, _, theta = study
    expected = net.flatten(oracles.expected_counts(net, net.tables, [-1] * 6))
    assert inference.family_probabilities(net.layout, theta[None])[0] == pytest.approx(expected)


def test_cell_probabilities_match_enumeration(study):
    net, codes, theta = study
    program = compile_cases(net.layout, wanting(codes))
    steps = program.steps
    found = inference.cell_probabilities(program, np.arange(len(steps.weight)), theta[None])[:, 0]
    by_place = np.split(found, np.cumsum(steps.card[steps.group_step]))
    cases, places = program.cells()
    assert len(cases) == (codes < 0).sum()
    for case, place in zip(cases, places, strict=True):
        variable = net.variables[steps.variable[steps.group_step[place]]]
        counts = oracles.expected_counts(net, net.tables, codes[case])[variable]
        assert by_place[place] == pytest.approx(counts.reshape(-1, counts.shape[-1]).sum(axis=0))


def test_imputations_follow_the_joint_conditional(study):
    net, codes, theta = study
    case = codes[np.argmax((codes < 0).sum(axis=1) == 3)]
    repeated = np.tile(case, (20_000, 1))
    program = compile_cases(net.layout, wanting(repeated))
    filled = inference.impute(program, repeated, theta, np.random.default_rng(0))
    for full in oracles.completions(net, case):
        chance = oracles.joint(net, net.tables, full) / oracles.likelihood(net, net.tables, case)
        seen = int((filled == full).all(axis=1).sum())
        assert stats.binomtest(seen, len(filled), min(chance, 1)).pvalue > 1e-5


@pytest.mark.parametrize("copies", [3, 40, 3000])
def test_sampled_counts_have_the_binomial_mean_and_spread(study, copies):
    net, codes, theta = study
    chances = np.array([net.flatten(oracles.expected_counts(net, net.tables, c)) for c in codes])
    program = compile_cases(net.layout, wanting(np.tile(codes, (copies, 1))))
    rng, repeats = np.random.default_rng(1), 2000
    counts = np.array([sweeps.sampled_counts(program.steps, theta, rng) for _ in range(repeats)])
    errors = counts + program.observed_counts - copies * chances.sum(axis=0)
    variance = copies * (chances * (1 - chances)).sum(axis=0)
    varied = variance > 0.05
    assert np.abs(errors[:, variance < 1e-12]).max(initial=0) < 1e-6
    for values, truth in ((errors[:, varied], 0), (errors[:, varied] ** 2, variance[varied])):
        assert np.all(np.abs(values.mean(axis=0) - truth) < 5 * stats.sem(values))


def test_a_thousand_observed_children_do_not_underflow():
    # Each half alone favours one class by a factor far past the range of a float.
    children = [f"x{i}" for i in range(1000)]
    tables = {"class": [0.3, 0.7]} | {v: [[0.99, 0.01], [0.01, 0.99]] for v in children}
    net = bdl.BeliefNet(
        dict.fromkeys(tables, ("a", "b")), dict.fromkeys(children, ("class",)), tables=tables
    )
    theta = net.flatten(net.tables)
    program = compile_cases(net.layout, np.array([[-1] + [0] * 500 + [1] * 500]))
    expected = 500 * np.log(0.99 * 0.01)
    log_likelihood, counts = inference.log_likelihood_and_counts(program, theta)
    assert log_likelihood == pytest.approx(expected)
    assert counts[:2] == pytest.approx([0.3, 0.7])
    assert inference.case_log_likelihoods(program, theta[None])[0, 0] == pytest.approx(expected)
    assert inference.cell_probabilities(program, np.array([0]), theta[None])[:, 0] == pytest.approx(
        [0.3, 0.7]
    )


def test_a_long_hidden_chain_does_not_underflow():
    length, move, emit = (
        1000,
        np.array([[0.9, 0.1], [0.3, 0.7]]),
        np.array([[0.99, 0.01], [0.8, 0.2]]),
    )
    parents = {f"h{i}": [f"h{i - 1}"] * (i > 0) for i in range(length)}
    tables = {v: move if given else [0.5, 0.5] for v, given in parents.items()}
    parents |= {f"x{i}": [f"h{i}"] for i in range(length)}
    tables |= {f"x{i}": emit for i in range(length)}
    net = bdl.BeliefNet(dict.fromkeys(tables, ("a", "b")), parents, tables=tables)
    forward = np.log(0.5 * emit[:, 1])
    for _ in range(length - 1):
        forward = logsumexp(forward[:, None] + np.log(move), axis=0) + np.log(emit[:, 1])
    program = compile_cases(net.layout, np.array([[-1] * length + [1] * length]))
    theta, expected = net.flatten(net.tables), pytest.approx(logsumexp(forward))
    assert inference.log_likelihood_and_counts(program, theta)[0] == expected
    assert inference.case_log_likelihoods(program, theta[None])[0, 0] == expected


def test_tiny_counts_give_positive_draws_with_the_right_mean():
    counts, rows, rng = (
        np.tile([0.01, 0.03, 0.0], 20_000),
        np.arange(0, 60_001, 3),
        np.random.default_rng(0),
    )
    theta = np.empty(len(counts))
    sweeps.draw_tables(rows, counts, rng, theta)
    first, second, zero = theta.reshape(-1, 3).T
    assert first.min() > 0 and second.min() > 0 and zero.max() == 0
    assert abs(first.mean() - 0.25) < 4 * stats.sem(first)
