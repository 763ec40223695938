"""The exact expected J of a fixed allocation in any net, summed over all its outcomes.

    E J = sum over outcomes of orderings * p(cases) * J(posterior given the cases)

An outcome says how many cases show each pattern of states. The exact mixture gives p and J.
"""

import itertools
import math
from collections import Counter
from collections.abc import Mapping

import numpy as np
import pandas as pd

from bdl_pymc.acquisition.independent.problem import MAX_PROBES
from bdl_pymc.acquisition.independent.risk_curves import DirichletRisk
from bdl_pymc.errors import BDLError, TooLargeError, whole_number
from bdl_pymc.network.beliefnet import BeliefNet
from bdl_pymc.posterior.samplers.exact import exact_mixture
from bdl_pymc.propagation.inference import case_log_likelihoods
from bdl_pymc.propagation.layout import MISSING
from bdl_pymc.propagation.program import compile_cases

MAX_OUTCOMES = 5_000  # each needs an exact mixture of its own
type Allocation = Mapping[str | tuple[str, ...], int] | pd.Series


def allocation_kl(net: BeliefNet, allocation: Allocation) -> float:
    """Compute the loss after an allocation, averaged exactly over all its possible results.

    Parameters
    ----------
    net
        The belief net, with its prior.
    allocation
        How many new cases have each set of variables probed: {("A", "B"): 2, "A": 1} is two whole
        cases, and A alone in a third. The result of `allocate` will do as well.

    Returns
    -------
    float
        The expected loss in nats, as in `expected_kl`.

    Examples
    --------
    >>> import bdl_pymc as bdl
    >>> from bdl_pymc.acquisition.allocation import allocation_kl
    >>> net = bdl.BeliefNet({"A": ["no", "yes"]})
    >>> round(allocation_kl(net, {"A": 0}), 4)  # log 2 - 1/2
    0.1931
    """
    kinds = _kinds(net, allocation)
    net.require_dirichlet("`allocation_kl`", "Use `simulate`.")
    if sum(kinds.values()) > MAX_PROBES:
        raise TooLargeError(f"This allocation has more than the limit of {MAX_PROBES:,} cases.")
    if not net.arcs:
        risks = []
        for position, variable in enumerate(net.variables):
            probes = sum(cases for kind, cases in kinds.items() if position in kind)
            risks.append(DirichletRisk(net.specification[variable].prior.counts)(probes))
        return math.fsum(risks)
    outcomes = 1
    for kind, cases in kinds.items():
        patterns = math.prod(net.layout.cards[list(kind)].tolist())
        outcomes *= patterns if patterns > MAX_OUTCOMES else math.comb(patterns + cases - 1, cases)
        if outcomes > MAX_OUTCOMES:
            raise TooLargeError(
                f"This allocation has more than the limit of {MAX_OUTCOMES:,} distinct outcomes. "
                "Use `simulate`."
            )
    total, nothing = 0.0, np.empty((0, len(net.variables)), dtype=np.int16)
    for tables in itertools.product(*(_tables(net, kind, n) for kind, n in kinds.items())):
        codes = [np.repeat(patterns, repeats, axis=0) for patterns, repeats, _ in tables]
        mixture = exact_mixture(net, np.concatenate([nothing, *codes]))
        log_orders = sum(log_orders for _, _, log_orders in tables)
        total += math.exp(log_orders + mixture.log_evidence) * mixture.expected_kl
    return total


def _kinds(net: BeliefNet, allocation: Allocation) -> Counter[tuple[int, ...]]:
    if not hasattr(allocation, "items"):
        raise BDLError(
            'An allocation maps variables to a number of cases, as in {("A", "B"): 2, "A": 1}, '
            f"but this is {allocation!r:.80}."
        )
    kinds: Counter[tuple[int, ...]] = Counter()
    for probed, cases in allocation.items():
        names = probed if isinstance(probed, tuple | frozenset) else [probed]
        kind = tuple(sorted({net.index(name) for name in names}))
        kinds[kind] += whole_number(f"The number of cases for {probed!r}", cases, 0)
    return +kinds  # without the kinds that have no cases


def _tables(
    net: BeliefNet, kind: tuple[int, ...], cases: int
) -> list[tuple[np.ndarray, np.ndarray, float]]:
    """Each way that some like cases can turn out: patterns, repeats, log of its orderings."""
    states = list(itertools.product(*map(range, net.layout.cards[list(kind)])))
    patterns = np.full((len(states), len(net.variables)), MISSING, dtype=np.int16)
    patterns[:, list(kind)] = states
    mean = net.centre
    chances = case_log_likelihoods(compile_cases(net.layout, patterns), mean[None])[:, 0]
    patterns, tables = patterns[np.isfinite(chances)], []
    for chosen in itertools.combinations_with_replacement(range(len(patterns)), cases):
        used, repeats = np.unique(chosen, return_counts=True)
        log_orders = math.lgamma(cases + 1) - sum(math.lgamma(n + 1) for n in repeats)
        tables.append((patterns[used], repeats, log_orders))
    return tables
