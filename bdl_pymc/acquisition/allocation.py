"""Exact answers: the best allocation, and the value of a policy or of an allocation.

`allocate` and `policy_value` are for independent variables, and run the algorithms in `paper/`.
`allocation_kl` takes any net, and sums over all the outcomes of a fixed allocation:

    E J = sum over outcomes of orderings * p(cases) * J(posterior given the cases)

An outcome says how many cases show each pattern of states. The exact mixture gives p and J.
"""

import itertools
import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bdl_pymc.acquisition.paper.adaptive import Induction
from bdl_pymc.acquisition.paper.allocators import (
    MAX_PROBES,
    AllocationProblem,
    Variables,
    iga,
    optimal_allocation,
)
from bdl_pymc.acquisition.paper.risk_curves import DirichletRisk, GaussianRisk, RiskCurve
from bdl_pymc.buying.problem import Costs
from bdl_pymc.errors import BDLError, TooLargeError, suggest, whole_number
from bdl_pymc.network.beliefnet import BeliefNet
from bdl_pymc.posterior.exact import exact_mixture
from bdl_pymc.propagation.inference import case_log_likelihoods
from bdl_pymc.propagation.layout import MISSING
from bdl_pymc.propagation.program import compile_cases

__all__ = [
    "DirichletRisk",
    "GaussianRisk",
    "PolicyValue",
    "RiskCurve",
    "allocate",
    "allocation_kl",
    "policy_value",
]

type Allocation = Mapping[str | tuple[str, ...], int] | pd.Series
MAX_OUTCOMES = 5_000  # each needs an exact mixture of its own


def allocate(
    net: Variables, budget: float, method: str = "optimal", *, costs: Costs = None
) -> pd.Series:
    """Decide how often to measure each independent variable, before any outcome is seen.

    Parameters
    ----------
    net
        A net with no arcs. Or a risk curve for each name: a `DirichletRisk`, a `GaussianRisk`, or
        any function from a number of probes to the loss that is then expected.
    budget
        The most that may be spent, in the units of the costs.
    method
        "optimal" is exact. "iga" is the paper's greedy allocation, the same where costs are equal.
    costs
        Prices that replace the net's, or the default of 1, for the variables named. Infinity means
        not for sale. A free variable is probed as often as the most probed of the others.

    Returns
    -------
    pandas.Series
        Probes by variable. Its `attrs` hold the exact `expected_kl`, and what is `spent`.

    Examples
    --------
    >>> import bdl_pymc as bdl
    >>> net = bdl.BeliefNet(dict.fromkeys("AB", ["no", "yes"]), prior={"B": [1, 49]})
    >>> bdl.allocate(net, budget=10).to_dict()
    {'A': 10, 'B': 0}
    """
    _check_method(method, ["optimal", "iga"])
    problem = AllocationProblem.of(net, budget, costs)
    return problem.labelled(iga(problem) if method == "iga" else optimal_allocation(problem))


@dataclass(frozen=True)
class PolicyValue:
    """The result of `policy_value`.

    Attributes
    ----------
    expected_kl
        The exact loss, as in `expected_kl`, that the policy brings on average.
    first_probe
        The variable that it measures first, or None if it measures nothing.

    Examples
    --------
    >>> import bdl_pymc as bdl
    >>> from bdl_pymc.acquisition.allocation import policy_value
    >>> value = policy_value(bdl.BeliefNet({"A": ["no", "yes"]}), budget=0)
    >>> round(value.expected_kl, 4), value.first_probe  # log 2 - 1/2
    (0.1931, None)
    """

    expected_kl: float
    first_probe: str | None


def policy_value(
    net: Variables, budget: float, method: str = "optimal", *, costs: Costs = None
) -> PolicyValue:
    """Solve a small problem in which each outcome is seen before the next probe is chosen.

    Parameters
    ----------
    net, budget, costs
        As in `allocate`.
    method
        "optimal" (backward induction) or "aga" (the paper's adaptive greedy algorithm).
        `run_study` follows either policy by that name.

    Returns
    -------
    PolicyValue
        The loss that the policy brings on average, and the variable that it measures first.

    Examples
    --------
    >>> import bdl_pymc as bdl
    >>> from bdl_pymc.acquisition.allocation import policy_value
    >>> net = bdl.BeliefNet(dict.fromkeys("AB", ["no", "yes"]), prior={"B": [1, 49]})
    >>> policy_value(net, budget=3).first_probe
    'A'
    """
    _check_method(method, ["optimal", "aga"])
    problem = AllocationProblem.of(net, budget, costs)
    solved = Induction(problem, greedy=method == "aga")
    first = solved.choice(problem.curves)
    return PolicyValue(solved.expected_kl, None if first is None else problem.names[first])


def _check_method(method: str, methods: list[str]) -> None:
    if method not in methods:
        raise BDLError(f"There is no method {method!r}. {suggest(method, methods)}")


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
        if patterns > MAX_OUTCOMES:  # past the limit already, so the exact count is not needed
            outcomes *= patterns
        else:
            outcomes *= math.comb(patterns + cases - 1, cases)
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
    """List the ways that like cases can turn out, as patterns, repeats and log orderings."""
    states = list(itertools.product(*map(range, net.layout.cards[list(kind)])))
    patterns = np.full((len(states), len(net.variables)), MISSING, dtype=np.int16)
    patterns[:, list(kind)] = states
    mean = net.centre
    log_likelihoods = case_log_likelihoods(compile_cases(net.layout, patterns), mean[None])[:, 0]
    patterns = patterns[np.isfinite(log_likelihoods)]
    tables = []
    for chosen in itertools.combinations_with_replacement(range(len(patterns)), cases):
        used, repeats = np.unique(chosen, return_counts=True)
        log_orders = math.lgamma(cases + 1) - sum(math.lgamma(n + 1) for n in repeats)
        tables.append((patterns[used], repeats, log_orders))
    return tables
