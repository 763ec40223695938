"""From a user's `target` to its loss. Nothing else asks what kind of target it is."""

from collections.abc import Sequence

import numpy as np

from bdl_pymc.acquisition.losses.kl import QueryKL, TableKL
from bdl_pymc.acquisition.losses.loss import Loss
from bdl_pymc.acquisition.losses.total import TotalLoss
from bdl_pymc.acquisition.losses.variance import Variance
from bdl_pymc.errors import BDLError
from bdl_pymc.network.beliefnet import BeliefNet
from bdl_pymc.questions.binding import all_queries
from bdl_pymc.questions.forced import warn_if_forced
from bdl_pymc.questions.probability import Probability, meaning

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
    texts = [item for item in items if item not in net.states]
    questions = all_queries(net, texts) if texts else []
    warn_if_forced(net, questions)
    probabilities = [own for own in questions if isinstance(own, Probability)]
    losses: list[Loss] = [TableKL(net, variables)] if variables else []
    losses += [QueryKL(net, outcomes) for outcomes in _by_distribution(probabilities)]
    losses += [Variance(own) for own in questions if not isinstance(own, Probability)]
    return losses[0] if len(losses) == 1 else TotalLoss(losses)


def _by_distribution(queries: Sequence[Probability]) -> list[list[Probability]]:
    """P(A=no) and P(A=yes) are outcomes of one distribution, whose loss counts once."""
    distributions: dict[object, dict[object, Probability]] = {}
    for query in queries:
        event = meaning(query.event)
        variables = frozenset(term.variable for term in query.event)
        is_one_outcome = len(variables) == len(query.event) and all(
            term.is_exact for term in query.event
        )
        # Sets of states may overlap, so each stands against its own complement.
        over = variables if is_one_outcome else event
        key = (over, meaning(query.given), meaning(query.interventions))
        distributions.setdefault(key, {}).setdefault(event, query)
    return [list(outcomes.values()) for outcomes in distributions.values()]
