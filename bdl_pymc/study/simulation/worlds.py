"""Simulated worlds: a true net, and the hidden values of every case. Shapes: V variables."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from bdl_pymc.data.cases import Cases, encode_cases
from bdl_pymc.errors import BDLError, listing, suggest
from bdl_pymc.estimation.sampling import sample_posterior
from bdl_pymc.network.beliefnet import BeliefNet
from bdl_pymc.network.constraints import dag_of
from bdl_pymc.posterior.draws import Posterior
from bdl_pymc.posterior.exact import conjugate_counts
from bdl_pymc.posterior.feasibility import refuse_impossible_cases
from bdl_pymc.posterior.graph_draws import GraphPosterior
from bdl_pymc.posterior.labelling import Labelling
from bdl_pymc.posterior.sweep import GIBBS_TUNE, Run, draw_prior, sample_gibbs
from bdl_pymc.propagation.inference import case_log_likelihoods, impute
from bdl_pymc.propagation.layout import Layout
from bdl_pymc.propagation.program import compile_cases, wanting
from bdl_pymc.propagation.sweeps import SMALLEST_ENTRY
from bdl_pymc.structure.scores import BDeu, mean_tables

_SWEEPS = 1_000  # before a posterior draw is taken as the truth
_REPLAY_DRAWS = 4_000
_BLOCK = 128  # new cases that are drawn at a time


class World:
    """Row r is the same case for every policy, however many cases each of them enrols."""

    def __init__(
        self,
        truth: Posterior,
        layout: Layout,
        tables: np.ndarray,
        values: np.ndarray,
        rng: np.random.Generator,
    ) -> None:
        """`truth` has one draw: the `tables`, with nothing at zero that the prior allows."""
        self.truth, self.layout, self._tables = truth, layout, tables
        self._values, self._rng = values, rng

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
    def of(cls, net: BeliefNet, start: Cases, truth: str | pd.DataFrame | BeliefNet) -> "Truth":
        if isinstance(truth, BeliefNet):
            return GraphTruth(net, start, known=_as_a_draw(net, start, truth))
        if isinstance(truth, pd.DataFrame):
            table = _replay_table(net, start, encode_cases(net, truth))
            if net.graph:
                return GraphTruth(net, start, replay=table, known=_central_draw(net, table))
            return cls(net, start, _posterior_mean(net, table), table)
        if not isinstance(truth, str) or truth not in ("prior", "tables"):
            raise BDLError(
                f"There is no truth {truth!r:.80}. {suggest(truth, ['prior', 'tables'])} "
                "A complete table of cases, as a DataFrame, is replayed."
            )
        if net.graph and truth == "prior":
            return GraphTruth(net, start)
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
        positive = np.maximum(theta, SMALLEST_ENTRY * (net.flat_prior > 0))
        truth = Posterior(net, self.start, positive[None, None])
        return World(truth, net.layout, theta, self._values(net.layout, theta, rng), rng)

    def _values(self, layout: Layout, theta: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """The starting cases in full, and then any rows that are to be replayed."""
        codes = self.start.codes
        if self.replay is not None:
            values = self.replay.copy()
            rng.shuffle(values[len(codes) :])
            return values
        if not len(codes):
            return codes
        return impute(compile_cases(layout, wanting(codes)), codes, theta, rng)


@dataclass(frozen=True, eq=False)
class GraphTruth(Truth):
    """Under an unknown graph, each world has a graph too: the `known` one, or one that is drawn."""

    known: Posterior | None = None

    def world(self, rng: np.random.Generator, hidden: np.ndarray) -> World:
        truth = self.known or sample_posterior(self.net, self.start, Run(rng, 1, GIBBS_TUNE))
        assert isinstance(truth, GraphPosterior)
        layout, theta = truth.nets.layout, truth.nets.entries
        return World(truth, layout, theta, self._values(layout, theta, rng), rng)


def _as_a_draw(net: BeliefNet, start: Cases, true_net: BeliefNet) -> GraphPosterior:
    if not net.graph:
        raise BDLError(
            "A net is the truth only for an unknown graph. Give this net the `tables`, and pass "
            'truth="tables".'
        )
    if true_net.tables is None or dict(true_net.states) != dict(net.states):
        raise BDLError("The true net needs `tables`, and the same variables and states as the net.")
    _known_tables(
        true_net, Cases(start.codes[:, list(map(net.index, true_net.variables))], start.ids)
    )
    arcs, tables = np.zeros((len(net.variables),) * 2, dtype=bool), []
    for child, name in enumerate(net.variables):
        parents = list(map(net.index, true_net.parents[name]))
        arcs[parents, child] = True
        tables.append(true_net.tables[name].transpose(*np.argsort(parents), len(parents)).ravel())
    theta = np.maximum(np.concatenate(tables), SMALLEST_ENTRY)
    return GraphPosterior(
        net,
        start,
        theta[None, None],
        arcs=arcs[None, None],
        means=theta[None, None],
        strengths=np.full((1, 1), np.nan),
    )


def _central_draw(net: BeliefNet, table: np.ndarray) -> Posterior:
    """The graph nearest to the arcs' probabilities given a whole table, with its mean tables."""
    cases = Cases(table, pd.RangeIndex(len(table)))
    posterior = sample_posterior(net, cases, Run(np.random.default_rng(0), 1000, GIBBS_TUNE))
    assert isinstance(posterior, GraphPosterior)
    arcs = posterior.nets.arcs
    nearest = np.abs(arcs - arcs.mean(axis=0)).sum(axis=(1, 2)).argmin()
    chosen = posterior.picked(np.array([nearest]), cases)
    scores = BDeu(table, net.cards, chosen.strengths.item())
    _, theta = mean_tables(scores, dag_of(arcs[nearest].T))
    return replace(chosen, theta=theta[None, None])


def _posterior_mean(net: BeliefNet, table: np.ndarray) -> np.ndarray:
    counts = conjugate_counts(net, table)
    if counts is not None:
        return net.layout.normalize(counts)
    run = Run(np.random.default_rng(0), _REPLAY_DRAWS, GIBBS_TUNE)  # one truth for every seed
    return sample_gibbs(net, Cases(table, pd.RangeIndex(len(table))), run).mean


def _known_tables(net: BeliefNet, start: Cases) -> np.ndarray:
    if net.graph:
        raise BDLError("An unknown graph has no tables. Give the true net itself as `truth`.")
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
