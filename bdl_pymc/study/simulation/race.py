"""One replicate of a race: one world, played by every policy."""

import copy
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from bdl_pymc.acquisition.objective import Target
from bdl_pymc.acquisition.policies.baselines import round_robin
from bdl_pymc.acquisition.policies.state import Policy, StudyState
from bdl_pymc.acquisition.problem import Market
from bdl_pymc.errors import BDLError
from bdl_pymc.network.beliefnet import BeliefNet
from bdl_pymc.network.cases import Cases
from bdl_pymc.posterior.feasibility import checked_net
from bdl_pymc.questions.queries import Query
from bdl_pymc.study.loop import choices
from bdl_pymc.study.setup import Terms
from bdl_pymc.study.simulation.evaluator import Judge
from bdl_pymc.study.simulation.truth import Truth, World

NetMaker = Callable[[np.random.Generator], BeliefNet]


@dataclass(frozen=True, eq=False)
class Rules:
    """What turns a net into the terms of a study and a source of worlds."""

    start: Cases
    budget: float
    market: Mapping[str, Any]  # the arguments of `Market.of`
    target: Target
    draws: int
    truth: str | pd.DataFrame

    def applied_to(self, net: BeliefNet) -> tuple[Terms, Truth]:
        truth, market = (
            Truth.of(net, self.start, self.truth),
            Market.of(net, self.start, **self.market),
        )
        market = dataclasses.replace(market, new_cases=min(market.new_cases, truth.spare_cases))
        return Terms(net, self.start, market, self.budget, self.target, self.draws), truth


@dataclass(frozen=True, eq=False)
class Race:
    terms: Terms
    truth: Truth
    redraw: tuple[NetMaker, Rules] | None  # if each replicate has a net of its own
    policies: Mapping[str, Policy]
    checkpoints: np.ndarray
    overtime: np.ndarray  # sums past the budget, at which round robin alone is judged
    queries: Sequence[Query]
    entropy: int

    def run(self, replicates: Sequence[int]) -> list[dict[str, np.ndarray]]:
        with threadpool_limits(1):  # the order of a sum must not depend on the machine's load
            return [self._replicate(number) for number in replicates]

    def _replicate(self, number: int) -> dict[str, np.ndarray]:
        seeds = np.random.SeedSequence(self.entropy, spawn_key=(number,)).spawn(4)
        for_net, for_world, for_policies, for_judge = seeds
        terms, truth = self._setting(for_net)
        world = truth.world(np.random.default_rng(for_world))
        judge = Judge(terms, world.theta, self.queries, for_judge)
        # A policy may keep notes, which must not pass from one replicate to the next.
        studies = [
            _play(terms, world, copy.deepcopy(p), for_policies) for p in self.policies.values()
        ]
        verdicts = [judge.verdicts(study.purchases, self.checkpoints) for study in studies]
        found = dict(
            zip(verdicts[0]._fields, map(np.array, zip(*verdicts, strict=True)), strict=True)
        )
        found["probes"] = np.array([list(study.probes.values()) for study in studies])
        found["paid"] = np.array([study.spent for study in studies])
        found["unmixed"] = np.array(judge.unmixed)
        if len(self.overtime):
            longer = _play(terms, world, round_robin, for_policies, float(self.overtime[-1]))
            late = Judge(terms, world.theta, (), for_judge).verdicts(
                longer.purchases, self.overtime
            )
            found |= {"overtime_expected_kl": late.expected_kl, "overtime_true_kl": late.true_kl}
        return found

    def _setting(self, seed: np.random.SeedSequence) -> tuple[Terms, Truth]:
        if self.redraw is None:
            return self.terms, self.truth
        make, rules = self.redraw
        net = checked_net(make(np.random.default_rng(seed)))
        if list(net.states.items()) != list(self.terms.net.states.items()):
            raise BDLError("The nets of one simulation must have the same variables and states.")
        return rules.applied_to(net)


def _play(
    terms: Terms,
    world: World,
    policy: Policy,
    seed: np.random.SeedSequence,
    budget: float | None = None,
) -> StudyState:
    study, _ = terms.begin(np.random.default_rng(seed.generate_state(4)), budget)
    for row, variable in choices(study, policy):
        study.record(row, variable, world.state(row, terms.net.index(variable)))
    return study
