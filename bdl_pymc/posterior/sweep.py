"""The sweep of the Gibbs sampler, which draws every kind of table.

1. The empty cells of each case are drawn jointly, given its observed cells and the tables. Joint
   draws cross deterministic tables, where a sampler of one cell at a time sticks.
2. Each kind of table with hyperparameters updates them, given the completed counts.
3. Every row is drawn from Dirichlet(prior + the completed counts).
4. Known tables keep their values, and tied tables, whose counts were added up, take their source's.

A chain's *state* is the F entries of the tables, followed by their H hyperparameters. There are N
cases of V variables. The file starts with the interface that every sampler shares.

References
----------
Tanner and Wong (1987), "The calculation of posterior distributions by data augmentation", JASA 82.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from typing import Protocol

import numpy as np
import pandas as pd
import xarray as xr
from threadpoolctl import ThreadpoolController

from bdl_pymc.data.cases import Cases
from bdl_pymc.errors import BDLError
from bdl_pymc.network.beliefnet import BeliefNet
from bdl_pymc.network.case_tables import CaseTables
from bdl_pymc.network.tables.kind import Hyperprior, Placed, TableKind
from bdl_pymc.posterior.draws import Posterior
from bdl_pymc.progress import progress
from bdl_pymc.propagation import sweeps
from bdl_pymc.propagation.inference import impute
from bdl_pymc.propagation.layout import MISSING, Layout, with_ancestors
from bdl_pymc.propagation.program import WANTED, Program, compile_what_fits

GIBBS_TUNE = 250  # sweeps to discard after a start that is no posterior draw


@dataclass(frozen=True, eq=False)
class Run:
    """How much to sample. A sampler ignores the settings that it has no use for."""

    rng: np.random.Generator
    draws: int  # kept from each chain
    tune: int = 0
    chains: int = 1
    thin: int | None = 1  # Gibbs sweeps for each draw; None leaves that to the sampler
    starts: np.ndarray | None = None  # (chain, F + H) earlier states to go on from
    cores: int = 1
    progressbar: bool = False
    nuts_sampler: str | None = None


class Sampler(Protocol):
    def __call__(self, net: BeliefNet, cases: Cases, run: Run, /) -> Posterior:
        """Draws (chain, draw, F), given cases that are possible under the prior."""


WIDEST_EXACT_GROUP = 100_000  # table entries; a case with a wider group is imputed in blocks
_WORK_A_DRAW = 3_000  # table entries that take about as long as recording one draw
_WORK_A_CALL = 1_000  # and as long as a sweep takes to pass between kernels
_WORK_A_HYPERPARAMETER = 500
_WORK_A_BLOCK = 4_000_000  # some milliseconds, after which Ctrl-C is heard
_MOST_AUTOMATIC_THINNING = 10


def sample_gibbs(net: BeliefNet, cases: Cases, run: Run) -> Posterior:
    gibbs = Gibbs(net, cases.codes, covariates=cases.covariates)
    states = gibbs.sample(run)
    samples = {"chain": np.arange(run.chains), "draw": np.arange(run.draws)}
    sweep_counts = np.full((run.chains, run.draws), gibbs.thin(run))
    stats = xr.Dataset({"sweeps": (tuple(samples), sweep_counts)}, samples)
    return Posterior.of_states(gibbs.net, cases, states, sample_stats=stats)


class Gibbs:
    """One study (N, V), planned once for any number of chains."""

    def __init__(
        self,
        net: BeliefNet,
        codes: np.ndarray,
        widest_group: int = WIDEST_EXACT_GROUP,
        covariates: pd.DataFrame | None = None,
    ) -> None:
        self.net = net = net.for_cases(covariates)
        self.tables, self.widest_group = CaseTables(net, codes, covariates), widest_group
        self.layout, codes = self.tables.layout, self.tables.codes
        self.program = compile_what_fits(self.layout, codes, widest_group)
        self.wide_codes = codes[self.program.too_wide]
        if len(self.wide_codes):
            narrow = codes[~self.program.too_wide]
            self.program = compile_what_fits(self.layout, narrow, widest_group)
        steps = self.program.steps
        self.imputes = len(steps.rows) > 0 or len(self.wide_codes) > 0
        self.work = int((steps.rows * steps.card).sum()) + 2 * self.layout.size
        if not net.is_dirichlet:
            self.work += _WORK_A_CALL + _WORK_A_HYPERPARAMETER * net.hyperparameter_count

    def sample(self, run: Run) -> np.ndarray:
        """Whole chains (chain, draw, F + H). Each has its own generator, so cores change nothing.

        The kernels release the GIL, so threads serve, and need no message for each draw.
        """
        length, chains, thin = run.tune + run.draws, [], self.thin(run)
        for number, rng in enumerate(run.rng.spawn(run.chains)):
            start = self.start(rng) if run.starts is None else run.starts[number]
            chains.append(self.blocks(start, length, rng, thin, run.tune))
        states, done = np.empty((run.chains, length, len(start))), 0
        with (
            progress("Sampling", run.chains * length, run.progressbar) as advance,
            ThreadPoolExecutor(run.cores) as pool,
            _blas_threads().limit(limits=1),
        ):
            while done < length:  # a block at a time, so that Ctrl-C is heard
                if run.cores > 1:
                    blocks = list(pool.map(next, chains))
                else:
                    blocks = [next(chain) for chain in chains]
                states[:, done : done + len(blocks[0])] = blocks
                done += len(blocks[0])
                advance(run.chains * len(blocks[0]))
        return states[:, run.tune :]

    def thin(self, run: Run) -> int:
        """Choose the sweeps a draw. They are almost free where one costs less than recording it."""
        if run.thin is not None:
            return run.thin
        if len(self.wide_codes) or not len(self.program.steps.rows):
            return 1
        return int(np.clip(_WORK_A_DRAW // self.work, 1, _MOST_AUTOMATIC_THINNING))

    def start(self, rng: np.random.Generator) -> np.ndarray:
        counts = self.tables.appended(self.program.observed_counts)
        return TableStep(self.net, self.tables).start(counts, rng)

    def blocks(
        self, state: np.ndarray, draws: int, rng: np.random.Generator, thin: int = 1, tune: int = 0
    ) -> Iterator[np.ndarray]:
        """The `draws` states that follow `state`, in blocks (n, F + H) that each take a moment.

        The steps adapt during the first `tune` of them, which the caller must discard.
        """
        wide, step = None, TableStep(self.net, self.tables, warm_up_sweeps(tune, thin))
        if len(self.wide_codes):
            theta = self.tables.tables(state[None])[0]
            wide = WideCases(self.layout, self.wide_codes, self.widest_group, theta, rng)
        length = 1 if wide else max(1, _WORK_A_BLOCK // (self.work * thin))
        for done in range(0, draws, length):
            block = np.empty((min(length, draws - done), len(state)))
            if self.net.is_dirichlet and not wide:  # the same sweeps, fused into one kernel
                row_start = self.layout.row_start
                counts = self.net.flat_prior + self.program.observed_counts
                sweeps.gibbs(self.program.steps, row_start, counts, state, thin, rng, block)
            else:
                for draw in block:
                    for _ in range(thin):
                        state = step.draw(self._completed_counts(state, wide, rng), state, rng)
                    draw[:] = state
            state = block[-1]
            yield with_typical_cases(self.net, block)

    def _completed_counts(
        self, state: np.ndarray, wide: "WideCases | None", rng: np.random.Generator
    ) -> np.ndarray:
        counts = self.program.observed_counts
        if self.imputes:
            theta = self.tables.tables(state[None])[0]
            counts = counts + sweeps.sampled_counts(self.program.steps, theta, rng)
            if wide:
                counts += wide.sweep(theta, rng)
        return self.tables.appended(counts)


def warm_up_sweeps(tune: int, thin: int) -> int:
    """Count the sweeps before the first that is kept. A draw is the last of its `thin` sweeps."""
    return (tune + 1) * thin - 1


@cache  # finding the libraries takes longer than a short run
def _blas_threads() -> ThreadpoolController:
    return ThreadpoolController()


class TableStep:
    """The step of one chain. Counts are of the appended entries, which `CaseTables` explains."""

    def __init__(
        self, net: BeliefNet, case_tables: CaseTables | None = None, warm_up: int = 0
    ) -> None:
        self.net, self.size = net, net.layout.size
        self._fixed = np.flatnonzero(~net.free)
        self._fixed_values = net.centre[self._fixed]
        no_cases = np.empty((0, len(net.variables)), dtype=np.int16)
        varying = (case_tables or CaseTables(net, no_cases)).varying
        self._hyperpriors = hyperpriors(net, varying, net.hyperparameter_places, warm_up)

    def start(self, counts: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """A random state, kept away from zero so that every possible case has weight."""
        net = self.net
        padded = net.flat_prior + net.tied_counts(counts[: self.size]) + net.allowed
        theta, values = draw_tables(net.layout, padded, rng), np.empty(net.hyperparameter_count)
        for hyperprior in self._hyperpriors:
            hyperprior.start(values, rng)
        return self._state(theta, values)

    def draw(self, counts: np.ndarray, state: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """The state that follows `state`."""
        counts = np.concatenate([self.net.tied_counts(counts[: self.size]), counts[self.size :]])
        theta, values = np.empty(self.size), state[self.size :].copy()
        prior = self.net.flat_prior.copy()
        for hyperprior in self._hyperpriors:
            hyperprior.update(counts, values, prior, rng)
        sweeps.draw_tables(self.net.layout.row_start, prior + counts[: self.size], rng, theta)
        return self._state(theta, values)

    def _state(self, theta: np.ndarray, values: np.ndarray) -> np.ndarray:
        theta[self._fixed] = self._fixed_values
        return np.concatenate([theta[self.net.source_entries], values])


def hyperpriors(
    net: BeliefNet, varying: Mapping[str, Placed], variables: Iterable[str], warm_up: int
) -> list[Hyperprior]:
    """Make one chain's steps for the hyperparameters of some tables: a step for each kind."""
    by_kind: dict[type[TableKind], list[Placed]] = defaultdict(list)
    for variable in variables:
        kind, entries = net.specification[variable].prior, net.layout.table(net.index(variable))
        placed: Placed = Placed(kind, entries, net.hyperparameter_places[variable])
        by_kind[type(kind)].append(varying.get(variable, placed))
    return [kind.hyperprior(tables, warm_up) for kind, tables in by_kind.items()]


def with_typical_cases(net: BeliefNet, states: np.ndarray) -> np.ndarray:
    """Fill in the entries of the tables that vary by case, in some states (S, F + H)."""
    theta, values = np.split(states, [net.layout.size], axis=1)
    for variable in net.varying:
        parameters = values[:, net.hyperparameter_places[variable]]
        table = net.specification[variable].prior.case_rows(parameters)
        theta[:, net.layout.table(net.index(variable))] = table.reshape(len(states), -1)
    return states


def draw_prior(net: BeliefNet, count: int, rng: np.random.Generator) -> np.ndarray:
    """Independent states (count, F + H) from the prior."""
    if net.is_dirichlet:
        return draw_tables(net.layout, np.tile(net.flat_prior, (count, 1)), rng)
    tables = CaseTables(net, np.empty((0, len(net.variables)), dtype=np.int16))
    step, nothing = TableStep(net, tables), tables.appended(np.zeros(tables.layout.size))
    state = step.start(nothing, rng)
    return with_typical_cases(net, np.array([step.draw(nothing, state, rng) for _ in range(count)]))


def draw_tables(layout: Layout, counts: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Make one Dirichlet draw for each row of `counts`, which is (F,) or (S, F)."""
    flat = np.array(counts, dtype=float).ravel()
    starts = np.arange(0, flat.size, layout.size)[:, None] + layout.row_start[:-1]
    theta = np.empty_like(flat)
    sweeps.draw_tables(np.append(starts, flat.size), flat, rng, theta)
    return theta.reshape(counts.shape)


_SEARCH_SWEEPS = 200  # to find a first completion that breaks no structural zero
_MOST_IDLE = 0.05  # the share of cases that may sit a round out
_PENALTY = 1e-6  # stands in for a structural zero during the search for a first completion


class WideCases:
    """One chain's values for the empty cells of cases that are too wide to impute at once.

    Every sweep deals the cells into blocks at random and draws each block jointly, given the
    rest. A group that is still too wide sits the round out. Neither choice looks at the cells'
    values, so the posterior is unchanged.
    """

    def __init__(
        self,
        layout: Layout,
        codes: np.ndarray,
        widest_group: int,
        theta: np.ndarray,
        rng: np.random.Generator,
    ) -> None:
        self.layout = layout
        self.widest_group = max(widest_group, int(layout.cards.max()))
        self.relevant = with_ancestors(layout, codes != MISSING)
        self.hidden = self.relevant & (codes == MISSING)
        guesses = layout.sample_cases(theta, len(codes), rng)
        self.state = np.where(self.hidden, guesses, codes)

        self.block_count = 2
        while self._idle_share(rng) > _MOST_IDLE:
            self.block_count *= 2
        for _ in range(_SEARCH_SWEEPS):
            counts = self.sweep(np.where(theta > 0, theta, _PENALTY), rng)
            if not counts[theta == 0].any():
                return
        raise BDLError(
            "Some cases are too wide to impute exactly, and no way was found to fill their empty "
            "cells without breaking a structural zero. Replace the zeros by small counts."
        )

    def sweep(self, theta: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Redraw the hidden cells, and return the cases' counts (F,)."""
        blocks = rng.integers(self.block_count, size=self.state.shape)
        for block in range(self.block_count):
            self.state = impute(self._plan(blocks == block), self.state, theta, rng)
        entries = [
            self.layout.entries(self.state[self.relevant[:, variable]], variable)
            for variable in range(len(self.layout.cards))
        ]
        return np.bincount(np.concatenate(entries), minlength=self.layout.size)

    def _idle_share(self, rng: np.random.Generator) -> float:
        """Give the share of the cases that are still too wide in one random block."""
        block = rng.random(self.state.shape) * self.block_count < 1
        return float(self._plan(block).too_wide.mean())

    def _plan(self, block: np.ndarray) -> Program:
        codes = np.where(block & self.hidden, WANTED, self.state)
        return compile_what_fits(self.layout, codes, self.widest_group)
