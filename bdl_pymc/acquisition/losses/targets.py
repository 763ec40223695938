"""From a user's `target` to its loss. Nothing else asks what kind of target it is."""

from collections.abc import Sequence

import numpy as np

from bdl_pymc.acquisition.losses.kl import QueryKL, TableKL
from bdl_pymc.acquisition.losses.loss import Loss
from bdl_pymc.acquisition.losses.total import TotalLoss
from bdl_pymc.errors import BDLError
from bdl_pymc.network.beliefnet import BeliefNet
from bdl_pymc.questions.queries import Query, queries_of

Target = str | Sequence[str] | Loss | None


def loss_of(net: BeliefNet, target: Target = None) -> Loss:
    """With no target, the loss is J."""
    if isinstance(target, Loss):
        return target
    if target is None:
        return TableKL(net, net.variables)
    items = [target] if isinstance(target, str) or not np.iterable(target) else list(target)
    if isinstance(target, dict) or not items or not all(isinstance(item, str) for item in items):
        raise BDLError(
            'A target is a variable, a query such as "P(A=yes | B=high)", or a list of these, '
            f"not {target!r}."
        )
    variables = [variable for variable in net.variables if variable in items]
    queries = [query for item in items if item not in net.states for query in queries_of(net, item)]
    losses: list[Loss] = [TableKL(net, variables)] if variables else []
    losses += [QueryKL(net, outcomes) for outcomes in _by_distribution(queries)]
    return losses[0] if len(losses) == 1 else TotalLoss(losses)


def _by_distribution(queries: Sequence[Query]) -> list[list[Query]]:
    """P(A=no) and P(A=yes) are outcomes of one distribution, whose loss counts once."""
    distributions: dict[object, dict[frozenset, Query]] = {}
    for query in queries:
        variables = frozenset(variable for variable, _ in query.event)
        outcomes = distributions.setdefault((variables, frozenset(query.given)), {})
        outcomes.setdefault(frozenset(query.event), query)
    return [list(outcomes.values()) for outcomes in distributions.values()]
