"""A race between policies. Each replicate is one world, played by every policy."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from threadpoolctl import threadpool_limits

from bdl_pymc.acquisition.policies.baselines import round_robin
from bdl_pymc.acquisition.policies.state import Policy, StudyState
from bdl_pymc.questions.question import Question
from bdl_pymc.study.loop import choices
from bdl_pymc.study.setup import Setup
from bdl_pymc.study.simulation.evaluator import Evaluation, Evaluator
from bdl_pymc.study.simulation.truth import Truth, World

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
        evaluator = Evaluator(setup, world.theta, self.queries, for_evaluator)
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
            losses_only = Evaluator(setup, world.theta, (), for_evaluator)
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
