"""A race between policies.

Each replicate draws one world, which is true tables and every case's hidden values, and every
policy plays in it. Replicates run in this process, under joblib, or on a dask cluster.
"""

import copy
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import joblib
import numpy as np
from threadpoolctl import threadpool_limits

from bdl_pymc.errors import BDLError, warn
from bdl_pymc.progress import progress
from bdl_pymc.questions.question import Question
from bdl_pymc.study.baselines import round_robin
from bdl_pymc.study.loop import choices
from bdl_pymc.study.simulation.evaluator import Evaluation, Evaluator
from bdl_pymc.study.simulation.worlds import Truth, World
from bdl_pymc.study.state import Policy, Setup, StudyState

_BATCHES = 100  # enough to share out evenly, and to move a progress bar
_CONNECT_SECONDS = 10


Results = dict[str, np.ndarray]  # of one replicate, under the names that `simulate` gives them


@dataclass(frozen=True, eq=False)
class Race:
    setup: Setup
    truth: Truth
    policies: Mapping[str, Policy]
    checkpoints: np.ndarray
    queries: Sequence[Question]
    entropy: int  # with a replicate's number, it seeds that replicate
    catch_up: Sequence[float] = ()  # sums past the budget, at which round robin alone is evaluated
    redraw: Callable[[np.random.Generator], tuple[Setup, Truth]] | None = None  # for a new net

    def run(self, replicates: Sequence[int]) -> list[Results]:
        with threadpool_limits(1):  # the order of a sum must not depend on the machine's load
            return [self._replicate(number) for number in replicates]

    def _replicate(self, number: int) -> Results:
        seeds = np.random.SeedSequence(self.entropy, spawn_key=(number,)).spawn(4)
        for_net, for_world, for_policies, for_evaluator = seeds
        setup, truth = self.setup, self.truth
        if self.redraw is not None:
            setup, truth = self.redraw(np.random.default_rng(for_net))
        world = truth.world(np.random.default_rng(for_world), setup.problem.hidden)
        evaluator = Evaluator(setup, world.truth, self.queries, for_evaluator)
        # A policy may keep notes, which must not pass from one replicate to the next.
        policies = map(copy.deepcopy, self.policies.values())
        studies = [_play(setup, world, policy, for_policies) for policy in policies]
        evaluations = [evaluator.evaluate(study.purchases, self.checkpoints) for study in studies]

        results = {
            name: np.array([getattr(evaluation, name) for evaluation in evaluations])
            for name in Evaluation._fields
        }
        results["probes"] = np.array([list(study.probes.values()) for study in studies])
        results["paid"] = np.array([study.spent for study in studies])
        results["unmixed"] = np.array(evaluator.unmixed)
        if self.catch_up:
            longer = _play(setup, world, round_robin, for_policies, self.catch_up[-1])
            losses_only = Evaluator(setup, world.truth, (), for_evaluator)
            late = losses_only.evaluate(longer.purchases, np.array(self.catch_up))
            results["overtime_expected_kl"] = late.expected_kl
            results["overtime_true_kl"] = late.true_kl
        return results


def _play(
    setup: Setup,
    world: World,
    policy: Policy,
    seed: np.random.SeedSequence,
    budget: float | None = None,
) -> StudyState:
    study, _ = setup.begin(np.random.default_rng(seed.generate_state(4)), budget)
    for row, variable in choices(study, policy):
        study.record(row, variable, world.state(row, study.net.index(variable)))
    return study


Batch = list[Results]


def run_race(
    race: Race, replicates: int, cores: int, progressbar: bool, scheduler: str | None = None
) -> list[Results]:
    results: list[Results] = []
    with progress("Simulating", replicates, progressbar) as advance:
        for batch in _batches(race, replicates, cores, scheduler):
            results += batch
            advance(len(batch))
    if unmixed := sum(bool(result["unmixed"]) for result in results):
        warn(
            f"In {unmixed:,} of {replicates:,} replicates the evaluator's chains mixed slowly, so "
            "the losses and interval widths may be too small. Raise `draws`."
        )
    return results


def _batches(race: Race, replicates: int, cores: int, scheduler: str | None) -> Iterator[Batch]:
    """The replicates' results in order, a few at a time."""
    size = math.ceil(replicates / _BATCHES)
    batches = [range(first, min(first + size, replicates)) for first in range(0, replicates, size)]
    if scheduler is not None:
        return _on_cluster(race, batches, scheduler)
    parallel = joblib.Parallel(min(cores, len(batches)), return_as="generator", max_nbytes=None)
    return parallel(joblib.delayed(race.run)(batch) for batch in batches)


def _on_cluster(race: Race, batches: list[range], address: str) -> Iterator[Batch]:
    try:
        from distributed import Client
    except ImportError:
        raise BDLError('A scheduler needs dask: pip install "bdl-pymc[dask]".') from None
    if not isinstance(address, str) or not address.strip():
        raise BDLError(f'`scheduler` is an address, such as "tcp://host:8786", not {address!r}.')
    try:
        client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise BDLError(f"Cannot reach a dask scheduler at {address}: {error}") from None
    with client:
        for future in client.map(race.run, batches, pure=False):
            yield future.result()
