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
import pandas as pd
from threadpoolctl import threadpool_limits

from bdl_pymc.data.cases import Cases, encode_cases
from bdl_pymc.errors import BDLError, listing, suggest, warn
from bdl_pymc.network.beliefnet import BeliefNet
from bdl_pymc.posterior.exact import conjugate_counts
from bdl_pymc.posterior.feasibility import refuse_impossible_cases
from bdl_pymc.posterior.labelling import Labelling
from bdl_pymc.posterior.sweep import GIBBS_TUNE, Run, draw_prior, sample_gibbs
from bdl_pymc.progress import progress
from bdl_pymc.propagation.inference import case_log_likelihoods, impute
from bdl_pymc.propagation.program import compile_cases, wanting
from bdl_pymc.propagation.sweeps import SMALLEST_ENTRY
from bdl_pymc.questions.question import Question
from bdl_pymc.study.baselines import round_robin
from bdl_pymc.study.loop import choices
from bdl_pymc.study.simulation.evaluator import Evaluation, Evaluator
from bdl_pymc.study.state import Policy, Setup, StudyState

_SWEEPS = 1_000  # before a posterior draw is taken as the truth
_REPLAY_DRAWS = 4_000
_BLOCK = 128  # new cases that are drawn at a time
_BATCHES = 100  # enough to share out evenly, and to move a progress bar
_CONNECT_SECONDS = 10


class World:
    """Row r is the same case for every policy, however many cases each of them enrols."""

    def __init__(
        self, net: BeliefNet, theta: np.ndarray, values: np.ndarray, rng: np.random.Generator
    ) -> None:
        self.layout, self._values, self._rng = net.layout, values, rng
        self._tables, self.theta = theta, np.maximum(theta, SMALLEST_ENTRY * (net.flat_prior > 0))

    def state(self, row: int, variable: int) -> int:
        while row >= len(self._values):
            more = self.layout.sample_cases(self._tables, _BLOCK, self._rng)
            self._values = np.concatenate([self._values, more])
        return self._values.item(row, variable)


@dataclass(frozen=True, eq=False)
class Truth:
    """Where worlds come from. With neither `theta` nor `replay`, that is the posterior."""

    net: BeliefNet
    start: Cases
    theta: np.ndarray | None = None
    replay: np.ndarray | None = None  # the starting cases in full, and then the other rows

    @classmethod
    def of(cls, net: BeliefNet, start: Cases, truth: str | pd.DataFrame) -> "Truth":
        if isinstance(truth, pd.DataFrame):
            table = _replay_table(net, start, encode_cases(net, truth))
            return cls(net, start, _posterior_mean(net, table), table)
        if not isinstance(truth, str) or truth not in ("prior", "tables"):
            raise BDLError(
                f"There is no truth {truth!r:.80}. {suggest(truth, ['prior', 'tables'])} "
                "A complete table of cases, as a DataFrame, is replayed."
            )
        return cls(net, start, _known_tables(net, start) if truth == "tables" else None)

    @property
    def spare_cases(self) -> float:
        return np.inf if self.replay is None else len(self.replay) - len(self.start.codes)

    def world(self, rng: np.random.Generator, hidden: np.ndarray) -> World:
        """Tables that are drawn get the labelling of the `hidden` variables (V,)."""
        net, codes, theta = self.net, self.start.codes, self.theta
        if theta is None and len(codes):
            theta = sample_gibbs(net, self.start, Run(rng, draws=1, thin=_SWEEPS)).draws[0]
        elif theta is None:
            theta = draw_prior(net, 1, rng)[0, : net.layout.size]
        if self.theta is None:
            theta = Labelling(net, codes, hidden).align(theta[None])[0]
        if self.replay is not None:
            values = self.replay.copy()
            rng.shuffle(values[len(codes) :])
        elif len(codes):
            values = impute(compile_cases(net.layout, wanting(codes)), codes, theta, rng)
        else:
            values = codes
        return World(net, theta, values, rng)


def _posterior_mean(net: BeliefNet, table: np.ndarray) -> np.ndarray:
    counts = conjugate_counts(net, table)
    if counts is not None:
        return net.layout.normalize(counts)
    run = Run(np.random.default_rng(0), _REPLAY_DRAWS, GIBBS_TUNE)  # one truth for every seed
    return sample_gibbs(net, Cases(table, pd.RangeIndex(len(table))), run).mean


def _known_tables(net: BeliefNet, start: Cases) -> np.ndarray:
    if net.tables is None:
        raise BDLError('truth="tables" needs a net with known tables, and this one has none.')
    theta = net.flatten(net.tables)
    ruled_out = np.flatnonzero((theta > 0) & (net.flat_prior == 0))
    if len(ruled_out):
        raise BDLError(
            f"The tables allow {net.entry_labels()[ruled_out[0]]}, but its prior count is zero."
        )
    program = compile_cases(net.layout, start.codes, start.ids)
    log_likelihoods = case_log_likelihoods(program, theta[None])
    if np.isneginf(log_likelihoods).any():
        case = start.ids[int(np.argmin(log_likelihoods))]
        raise BDLError(f"Case {case} is impossible under the net's tables.")
    return theta


def _replay_table(net: BeliefNet, start: Cases, table: Cases) -> np.ndarray:
    if not len(table.codes):
        raise BDLError("The table to replay has no cases.")
    if (table.codes < 0).any():
        row, column = np.argwhere(table.codes < 0)[0]
        raise BDLError(
            f"A table to replay must be complete, but case {table.ids[row]} has no value for "
            f"{net.variables[column]}."
        )
    refuse_impossible_cases(net, table)
    rows = table.ids.astype(str).get_indexer(start.ids.astype(str))
    if (rows < 0).any():
        raise BDLError(f"The table to replay lacks the cases {listing(start.ids[rows < 0])}.")
    differs = (start.codes >= 0) & (start.codes != table.codes[rows])
    if differs.any():
        row, column = np.argwhere(differs)[0]
        raise BDLError(
            f"Case {start.ids[row]} has another {net.variables[column]} in the table to replay. "
            "Cases are matched by id."
        )
    return np.concatenate([table.codes[rows], np.delete(table.codes, rows, axis=0)])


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
