"""`simulate`: race policies on the same truths and the same cases."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bdl_pymc.buying.losses.targets import Target
from bdl_pymc.buying.problem import Cells, Costs, Problem
from bdl_pymc.data.cases import encode_cases
from bdl_pymc.errors import BDLError, TooLargeError, whole_number
from bdl_pymc.estimation.answers import warn_of
from bdl_pymc.model_based.forced import forced_doubts
from bdl_pymc.network.beliefnet import BeliefNet
from bdl_pymc.posterior.feasibility import checked_net
from bdl_pymc.questions.arcs import with_intervals
from bdl_pymc.questions.binding import all_queries
from bdl_pymc.questions.question import causal_caveats
from bdl_pymc.study.baselines import round_robin
from bdl_pymc.study.policies import Policies, named_policies
from bdl_pymc.study.simulation.race import Race, Results, run_race
from bdl_pymc.study.simulation.worlds import Truth
from bdl_pymc.study.state import Setup
from bdl_pymc.validation import checked_cores, checked_price, generator

NetMaker = Callable[[np.random.Generator], BeliefNet]
MAX_REPLICATES = 1_000_000
MAX_RESULTS = 100_000_000
_MOST_STEPS = 20
_CATCH_UP_STEPS = 8
_BY_CHECKPOINT = ("policy", "replicate", "spent")
_DIMS = {
    "expected_kl": _BY_CHECKPOINT,
    "mcse": _BY_CHECKPOINT,
    "true_kl": _BY_CHECKPOINT,
    "interval_width": (*_BY_CHECKPOINT, "query"),
    "probes": ("policy", "replicate", "variable"),
    "paid": ("policy", "replicate"),
    "overtime_expected_kl": ("replicate", "overtime"),
    "overtime_true_kl": ("replicate", "overtime"),
}


def simulate(
    net: BeliefNet | NetMaker,
    policies: Policies,
    budget: float,
    replicates: int = 200,
    random_seed: Any = None,
    cores: int | None = None,
    *,
    truth: str | pd.DataFrame | BeliefNet = "prior",
    cases: pd.DataFrame | None = None,
    costs: Costs = None,
    new_cases: bool | int | None = None,
    enrolment_cost: float | None = None,
    target: Target = None,
    unavailable: Cells = None,
    explore: float | None = None,
    checkpoints: Sequence[float] | None = None,
    queries: str | Sequence[str] | None = None,
    match_up_to: float = 3.0,
    draws: int = 2000,
    scheduler: str | None = None,
    progressbar: bool = True,
) -> xr.Dataset:
    """Run each policy through many simulated studies, and record the loss against money spent.

    Parameters
    ----------
    net
        A net; or a function from a NumPy generator to a net, for new priors or costs each time.
    policies
        Names or functions, as in `run_study`; or {name: policy}.
    budget
        The most that each simulated study may spend.
    replicates
        The number of simulated studies for each policy.
    random_seed
        A seed gives the same results on any number of workers.
    cores
        The number of workers. The default is all cores.
    truth
        "prior" draws the true tables from the prior, or from the posterior if there are `cases`.
        "tables" takes `net.tables`. A complete DataFrame is replayed: it fills the `cases` by id,
        its other rows are the new cases in random order, and its posterior mean counts as true.
        For an unknown graph, "prior" draws the graph too, and a net with `tables` may be the truth.
    cases
        The cases at the start, if there are any.
    costs, new_cases, enrolment_cost
        As in `plan_probes`.
    target
        As in `plan_probes`. It is also the loss that is recorded.
    unavailable
        As in `plan_probes`.
    explore
        As in `run_study`.
    checkpoints
        The sums at which to evaluate each run. The budget is always the last.
    queries
        Also record the width of the 95% equal-tailed interval of these, such as "P(B=high | A)".
    match_up_to
        Round robin, if it takes part, runs on to this multiple of the budget, so that
        `compare_policies` can tell what it needs to catch up. 1 saves that time.
    draws
        Posterior draws for a policy's choices, and as many again for each evaluation.
    scheduler
        The address of a dask.distributed scheduler, to run there in place of `cores`.
    progressbar
        Whether to show progress.

    Returns
    -------
    xarray.Dataset
        Over (policy, replicate, spent): `expected_kl`, which is J, with its `mcse`; and `true_kl`,
        the divergence from the true tables to the posterior mean. At the end of each run: `probes`
        by variable, and what was `paid`.

    Examples
    --------
    >>> import bdl_pymc as bdl
    >>> net = bdl.BeliefNet({"A": [0, 1], "B": [0, 1]}, prior={"A": 1, "B": 50})
    >>> race = bdl.simulate(net, ["greedy", "round_robin"], 4, 10, cores=1, progressbar=False)
    >>> race["probes"].mean("replicate").to_numpy()  # by policy and variable
    array([[4., 0.],
           [2., 2.]])
    """
    named, rng = named_policies(policies), generator(random_seed)
    budget = checked_price("The budget", budget, finite=True)
    replicates = whole_number("replicates", replicates, 1)
    entropy = int(rng.integers(2**63))
    first = checked_net(net(rng) if callable(net) else net)
    if first.covariates:
        raise BDLError(
            f"A simulation cannot invent cases for the regression of {first.varying[0]}. Fit the "
            "net, and compare designs with `budget_curve` (`bdl budget`)."
        )
    start = encode_cases(first, cases)

    def setting_for(drawn_net: BeliefNet) -> tuple[Setup, Truth]:
        has_same_states = list(checked_net(drawn_net).states.items()) == list(first.states.items())
        if not has_same_states or drawn_net.covariates:
            raise BDLError("The nets of one simulation must have the same variables and states.")
        source = Truth.of(drawn_net, start, truth)
        problem = Problem.of(
            drawn_net, start, costs, new_cases, enrolment_cost, unavailable, target, explore
        )
        problem = replace(problem, new_cases=min(problem.new_cases, source.spare_cases))
        warn_of(forced_doubts(problem.net, problem.loss.queries))
        return Setup(problem, budget, draws), source

    baseline = next((name for name, policy in named.items() if policy is round_robin), None)
    catch_up = _catch_up(budget, match_up_to)
    race = Race(
        *setting_for(first),
        policies=named,
        checkpoints=_checkpoints(budget, checkpoints),
        queries=() if queries is None else with_intervals(all_queries(first, queries)),
        entropy=entropy,
        catch_up=catch_up if baseline and len(named) > 1 else (),
        redraw=(lambda rng: setting_for(net(rng))) if callable(net) else None,
    )
    size = replicates * len(named) * len(race.checkpoints) * (3 + len(race.queries))
    if replicates > MAX_REPLICATES or size > MAX_RESULTS:
        raise TooLargeError(
            f"The limits are {MAX_REPLICATES:,} replicates and {MAX_RESULTS:,} recorded numbers. "
            "Take fewer replicates or checkpoints."
        )
    results = run_race(race, replicates, checked_cores(cores), progressbar, scheduler)
    attrs = {
        "budget": budget,
        "truth": _kind_of_truth(truth),
        "prior": "drawn for each replicate" if callable(net) else first.prior_description,
        "loss": race.setup.problem.loss.kind,
    }
    if notes := causal_caveats([*race.queries, *race.setup.problem.loss.queries]):
        attrs["caveats"] = " ".join(notes)
    if baseline:
        attrs["baseline"] = baseline
    return _dataset(race, results).assign_attrs(attrs)


def _kind_of_truth(truth: str | pd.DataFrame | BeliefNet) -> str:
    if isinstance(truth, str):
        return truth
    return "tables" if isinstance(truth, BeliefNet) else "replay"


def _checkpoints(budget: float, given: Sequence[float] | None) -> np.ndarray:
    if given is None:
        even = np.linspace(0, budget, _MOST_STEPS + 1)
        return np.unique(even.round() if budget.is_integer() and budget > 1 else even)
    if isinstance(given, str) or not np.iterable(given):
        raise BDLError(f"`checkpoints` must be a list of sums of money, not {given!r}.")
    sums = [checked_price("A checkpoint", money) for money in given]
    if max(sums, default=0) > budget:
        raise BDLError(f"The checkpoint {max(sums):g} is past the budget of {budget:g}.")
    return np.unique([*sums, budget])


def _catch_up(budget: float, multiple: float) -> list[float]:
    if not 1 <= checked_price("match_up_to", multiple) <= 100:
        raise BDLError(f"match_up_to is a multiple of the budget from 1 to 100, not {multiple!r}.")
    sums = budget * multiple ** np.linspace(0, 1, _CATCH_UP_STEPS + 1) ** 1.5  # denser at first
    sums = np.unique(sums.round() if budget.is_integer() and budget > 1 else sums)
    return sums[sums > budget].tolist()


def _dataset(race: Race, results: list[Results]) -> xr.Dataset:
    labels: dict[str, Any] = {
        "policy": list(race.policies),
        "replicate": np.arange(len(results)),
        "spent": race.checkpoints,
        "variable": list(race.setup.problem.net.variables),
        "query": list(map(str, race.queries)),
        "overtime": list(race.catch_up),
    }
    variables = {
        name: (dims, np.stack([result[name] for result in results], axis=dims.index("replicate")))
        for name, dims in _DIMS.items()
        if all(len(labels[dim]) for dim in dims)
    }
    return xr.Dataset(variables, {dim: values for dim, values in labels.items() if len(values)})
