"""Slow, plain answers by enumeration, which share no code with the package's inference."""

import itertools

import numpy as np
import pandas as pd
from scipy.special import digamma, gammaln

import bdl_pymc as bdl


def lopsided_net(seed, size=4, most_states=3, zeros=False):
    """A random net with unequal cards, shuffled names and parents, and a prior with no symmetry."""
    rng = np.random.default_rng(seed)
    names = [f"v{number}" for number in rng.permutation(size)]
    states = {v: [f"s{k}" for k in range(rng.integers(2, most_states + 1))] for v in sorted(names)}
    parents = {
        v: [str(p) for p in rng.permutation(names[:i])[: rng.integers(1, 4)]]
        for i, v in enumerate(names)
    }
    prior, tables = {}, {}
    for v in names:
        shape = [len(states[axis]) for axis in (*parents[v], v)]
        prior[v] = rng.uniform(0.5, 4, shape)
        if zeros:
            kept = rng.integers(shape[-1], size=(*shape[:-1], 1)) == np.arange(shape[-1])
            prior[v] *= kept | (rng.random(shape) > 0.3)
        weights = rng.gamma(prior[v])
        tables[v] = weights / weights.sum(axis=-1, keepdims=True)
    costs = {v: int(rng.integers(1, 4)) for v in names}
    return bdl.BeliefNet(states, parents, prior, costs, tables)


def masked_sample(net, size, missing, seed):
    """Cases from the net's tables, with each cell left empty with probability `missing`."""
    frame = net.sample(size, random_seed=seed)
    return frame.mask(np.random.default_rng([seed, 1]).random(frame.shape) < missing)


def codes_of(net, frame):
    columns = [
        [-1 if pd.isna(x) else net.states[v].index(x) for x in frame[v]] for v in net.variables
    ]
    return np.array(columns, dtype=np.int16).T


def completions(net, case):
    """Every full assignment that agrees with a case, given as state positions with -1 for empty."""
    options = [
        range(len(net.states[v])) if x < 0 else [x]
        for v, x in zip(net.variables, case, strict=True)
    ]
    return list(itertools.product(*options))


def cell_of(net, variable, full):
    return tuple(full[net.variables.index(axis)] for axis in (*net.parents[variable], variable))


def joint(net, tables, full):
    return np.prod([tables[v][cell_of(net, v, full)] for v in net.variables])


def likelihood(net, tables, case):
    return sum(joint(net, tables, full) for full in completions(net, case))


def expected_counts(net, tables, case):
    counts = {v: np.zeros(net.shape(v)) for v in net.variables}
    total = likelihood(net, tables, case)
    for full in completions(net, case):
        for v in net.variables:
            counts[v][cell_of(net, v, full)] += joint(net, tables, full) / total
    return counts


def brute_force_posterior(net, codes):
    """Means, variances, J and log evidence, summed over every completion of the whole table."""
    components = []
    for table in itertools.product(*(completions(net, case) for case in codes)):
        counts, log_weight = {v: net.prior[v].copy() for v in net.variables}, 0.0
        for full in table:  # the chain rule, case by case
            for v in net.variables:
                cell = cell_of(net, v, full)
                with np.errstate(divide="ignore"):
                    log_weight += np.log(counts[v][cell] / counts[v][cell[:-1]].sum())
                counts[v][cell] += 1
        if log_weight > -np.inf:
            components.append((np.exp(log_weight), counts))
    evidence = sum(weight for weight, _ in components)

    def average(function):
        return sum(weight * function(counts) for weight, counts in components) / evidence

    def totals(a):
        return net.flatten({v: a[v].sum(-1, keepdims=True) + 0 * a[v] for v in a})

    mean = average(lambda a: net.flatten(a) / totals(a))
    square = average(lambda a: net.flatten(a) * (net.flatten(a) + 1) / totals(a) / (totals(a) + 1))

    def raw_moment(power):
        def of(a):
            return np.prod([(net.flatten(a) + k) / (totals(a) + k) for k in range(power)], axis=0)

        return average(of)

    fourth = raw_moment(4) - 4 * raw_moment(3) * mean + 6 * square * mean**2 - 3 * mean**4

    def kl(a):
        means = net.unflatten(net.flatten(a) / totals(a))
        mass = net.flatten(expected_counts(net, means, [-1] * len(a)))
        log_mean = np.log(np.where(mean > 0, mean, 1))
        return mass @ (digamma(net.flatten(a) + 1) - digamma(totals(a) + 1) - log_mean)

    return {
        "mean": mean,
        "variance": square - mean**2,
        "fourth": fourth,
        "kl": average(kl),
        "log_evidence": np.log(evidence),
    }


def dirichlet_log_density(counts, table):
    free = counts > 0
    return (
        gammaln(counts.sum(axis=-1)).sum()
        - gammaln(counts[free]).sum()
        + ((counts[free] - 1) * np.log(table[free])).sum()
    )


def two_node_study():
    """A -> B with flat priors: E[P(A=0)] = 0.610649, J = 0.04697860, log evidence -49.525842."""
    net = bdl.BeliefNet({"A": ["0", "1"], "B": ["0", "1"]}, {"B": ["A"]})
    rows = [("0", "0")] * 9 + [("1", "1")] * 9 + [("0", "1"), ("1", "0")]
    rows += [(None, "0")] * 30 + [(None, "1")] * 10
    return net, pd.DataFrame(rows, columns=["A", "B"])
