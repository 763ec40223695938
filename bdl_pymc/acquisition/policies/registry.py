"""The built-in policies by name."""

import copy
from collections.abc import Iterable, Mapping

from bdl_pymc.acquisition.policies import baselines, independent
from bdl_pymc.acquisition.policies.batches import Planned, random_cell
from bdl_pymc.acquisition.policies.greedy import greedy
from bdl_pymc.acquisition.policies.paper_greedy import PaperGreedy
from bdl_pymc.acquisition.policies.protocol import ByProtocol
from bdl_pymc.acquisition.policies.state import Policy
from bdl_pymc.acquisition.policies.stratified import Balanced, Neyman
from bdl_pymc.errors import BDLError, suggest

Policies = str | Policy | Iterable[str | Policy] | Mapping[str, str | Policy]

POLICIES: dict[str, Policy] = {
    "greedy": greedy,
    "round_robin": baselines.round_robin,
    "random": baselines.random,
    "planned": Planned(),
    "protocol": ByProtocol(),
    "random_cell": random_cell,
    "balanced": Balanced(),
    "neyman": Neyman(),
    "paper_greedy": PaperGreedy(),
    "iga": independent.iga,
    "aga": independent.aga,
    "optimal": independent.optimal,
}


def policy_of(policy: str | Policy) -> Policy:
    if isinstance(policy, type):
        raise BDLError(f"{policy.__name__} is a class. Give an instance: {policy.__name__}().")
    if callable(policy):
        return policy
    name = policy.replace("-", "_") if isinstance(policy, str) else None
    if name not in POLICIES:
        raise BDLError(f"There is no policy {policy!r}. {suggest(policy, POLICIES)}")
    return copy.deepcopy(POLICIES[name])  # some keep notes on their study


def named_policies(policies: Policies) -> dict[str, Policy]:
    if isinstance(policies, Mapping):
        named = [(str(name), policy_of(policy)) for name, policy in policies.items()]
    elif isinstance(policies, Iterable) and not isinstance(policies, str):
        named = [(_name(policy), policy_of(policy)) for policy in policies]
    else:
        named = [(_name(policies), policy_of(policies))]
    names = [name for name, _ in named]
    if not names:
        raise BDLError('Give at least one policy, such as "greedy".')
    if repeated := [name for name in names if names.count(name) > 1]:
        raise BDLError(
            f"Two policies are called {repeated[0]!r}. Give them as {{name: policy}} to name each."
        )
    return dict(named)


def _name(policy: str | Policy) -> str:
    if isinstance(policy, str):
        return policy.replace("-", "_")
    if isinstance(policy, PaperGreedy):
        return repr(policy)
    return getattr(policy, "__name__", type(policy).__name__)
