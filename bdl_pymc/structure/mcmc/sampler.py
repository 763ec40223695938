"""Chains over graphs, tables and empty cells, by the steps in `kernels.py`.

The warm-up has several windows. After the first two, each chain jumps to the best graph that an
order search finds for its own completed cases. After each, the chains pool what they have seen into
a guide for their proposals: Sparse Candidate's sets, and the arcs and families that they visited.
Every other allowed arc is still proposed, so the posterior is that over all the graphs.

Every few draws, the empty cells are also drawn jointly by variable elimination, which crosses the
nearly deterministic tables where single cells stick.

Shapes: V variables and N cases.
"""

import math
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import xarray as xr

from bdl_pymc.data.cases import Cases
from bdl_pymc.errors import BDLError, TooLargeError
from bdl_pymc.network.beliefnet import BeliefNet
from bdl_pymc.network.constraints import Constraints, dag_of, matrix_of
from bdl_pymc.network.unknown_graph import FIT_A_CHOSEN_GRAPH, largest_table
from bdl_pymc.posterior.graph_draws import GraphPosterior
from bdl_pymc.posterior.sweep import GIBBS_TUNE, WIDEST_EXACT_GROUP, Run
from bdl_pymc.posterior.trace import MAX_TRACE_VALUES
from bdl_pymc.progress import progress
from bdl_pymc.propagation.inference import impute
from bdl_pymc.propagation.layout import Layout
from bdl_pymc.propagation.program import compile_what_fits, wanting
from bdl_pymc.structure.mcmc import kernels
from bdl_pymc.structure.order_search import order_search
from bdl_pymc.structure.scores import BDeu
from bdl_pymc.structure.sparse_candidate import restrict, score_measure

_WINDOWS = (0, 0.1, 0.25, 0.5, 1)  # the edges of the warm-up's parts, as shares of it
_JUMPS = 2  # windows that end with a search
_WARM_UP_SWEEPS = 4  # for each of its draws
_MOST_SWEEPS = 7  # for each kept draw, unless `thin` says otherwise
_MOST_CELLS_A_DRAW = 300_000  # cells times sweeps, which holds a large table to fewer sweeps
_AIMED_MCSE = 0.02  # of any pair's probability, in four chains of 1,000 draws
_SWEEPS_A_BLOCK = 24  # between two joint draws of the cells
_SEARCH_FROM = 9  # variables; with fewer, a chain soon finds the best graphs by itself
_CANDIDATES = 5
_LOTS = 1024
_EVEN_SHARE = 0.2  # of the proposals, which go to all other variables alike
_SCREEN_POWER, _UNSEEN_FREQUENCY = 0.7, 0.001  # so an unseen family passes one time in 100


class Draws(NamedTuple):
    arcs: np.ndarray  # (draws, V, V) at [draw, parent, child]
    strengths: np.ndarray
    tables: list[np.ndarray]  # each (2, F): a draw, and the mean given the completed cases


def sample_graphs(net: BeliefNet, cases: Cases, run: Run) -> GraphPosterior:
    """The chains always start afresh, whatever the run's `starts`."""
    assert net.graph
    if any(part is not None for part in (cases.weights, cases.clusters, cases.strata)):
        raise BDLError(
            "An unknown graph takes its cases as a plain random sample, and cannot follow weights, "
            f"clusters or strata. {FIT_A_CHOSEN_GRAPH}"
        )
    codes = cases.codes[(cases.codes >= 0).any(axis=1)]  # the others say nothing
    rules, tune = net.graph.constraints(net.variables), run.tune
    if run.starts is not None:
        tune = max(tune, GIBBS_TUNE)
    _refuse_too_many(run.chains * run.draws * len(net.cards) ** 2)
    model = _model(net.cards, rules, codes, learns_strength=net.graph.strength is None)
    strength = net.graph.strength or kernels.MEDIAN_STRENGTH
    chains = [_Chain(model, rules, codes, strength, rng) for rng in run.rng.spawn(run.chains)]
    most_sweeps = int(np.clip(_MOST_CELLS_A_DRAW // max(codes.size, 1), 1, _MOST_SWEEPS))

    with (
        progress("Sampling graphs", run.chains * (tune + run.draws), run.progressbar) as advance,
        ThreadPoolExecutor(run.cores) as pool,
    ):

        def sample(guide: kernels.Guide, count: int, thin: int) -> list[Draws]:
            blocks, largest = [], 0
            for size in _block_sizes(count, thin):  # a block at a time, so that Ctrl-C is heard
                blocks.append(_each(pool, chains, _Chain.advance, guide, size, thin))
                largest = max(largest, *(draws.tables[-1].size for draws in blocks[-1]))
                _refuse_too_many(run.chains * run.draws * largest)
                advance(run.chains * size)
            return [_joined(of_chain) for of_chain in zip(*blocks, strict=True)]

        guide = _guide(rules, np.zeros(rules.allowed.shape), np.zeros(2**kernels.KEY_BITS))
        warm_sweeps, thin = min(_WARM_UP_SWEEPS, most_sweeps), most_sweeps
        for window, count in enumerate(filter(None, np.diff(np.multiply(_WINDOWS, tune).round()))):
            arcs = np.array([draws.arcs for draws in sample(guide, int(count), warm_sweeps)])
            candidates = np.any(_each(pool, chains, _Chain.search, window < _JUMPS), axis=0)
            joined = (arcs | arcs.swapaxes(2, 3)).mean(axis=(0, 1))
            visits = np.sum([chain.recent_visits() for chain in chains], axis=0)
            guide = _guide(rules, np.sqrt(joined) + 0.1 * candidates, visits)
            thin = min(_sweeps_needed(arcs, warm_sweeps), most_sweeps)
        thin = run.thin or thin
        found = sample(guide, run.draws, thin)
    return _posterior(net, cases, found, thin)


class _Chain:
    def __init__(
        self,
        model: kernels.Model,
        rules: Constraints,
        codes: np.ndarray,
        strength: float,
        rng: np.random.Generator,
    ) -> None:
        self.model, self.rules, self.codes, self.rng = model, rules, wanting(codes), rng
        cards, size = model.cards, len(model.cards)
        cells = np.where(codes < 0, rng.integers(cards, size=codes.shape), codes)
        largest = 2 * max(largest_table(cards, rules, child) for child in range(size))
        self.state = kernels.Chain(
            parents=model.required.copy(),
            cells=np.ascontiguousarray(cells.T, dtype=np.uint16),
            strength=np.array([strength]),
            scores=np.full(size, np.nan),
            rising=np.full((model.size_slot.max() + 1, kernels.REMEMBERED_COUNTS), np.nan),
            visits=np.zeros(2**kernels.KEY_BITS),
            proposed=np.zeros(size, dtype=np.int64),
            old_cells=np.zeros((size, len(codes)), dtype=np.uint16),
            rows=np.zeros((size + 4, len(codes)), dtype=np.uint32),
            counts=np.zeros((size + 4, largest)),
            tables=np.zeros((size, largest)),
            tally=np.zeros(largest, dtype=np.uint32),
            weights=np.zeros((2, max(cards.max(), kernels.MOST_FILLINGS))),
        )

    def advance(self, guide: kernels.Guide, count: int, thin: int) -> Draws:
        sets, strengths, tables = kernels.draws(
            self.model, self.state, guide, count, thin, self.rng
        )
        if len(self.model.gap_case):
            self._draw_cells_jointly(tables[-1][0])
        return Draws(_matrices(sets).swapaxes(1, 2), strengths, tables)

    def _draw_cells_jointly(self, theta: np.ndarray) -> None:
        """The cells of a group that is too wide stay as they are."""
        layout = Layout.of(self.model.cards.tolist(), dag_of(_matrices(self.state.parents)))
        program = compile_what_fits(layout, self.codes, WIDEST_EXACT_GROUP)
        drawn = impute(program, self.codes, theta, self.rng).T
        np.copyto(self.state.cells, drawn, casting="unsafe", where=drawn >= 0)

    def search(self, jumps: bool) -> np.ndarray:
        """Give the candidates (V, V) at [child, parent], perhaps after a jump to the best graph."""
        cards, dag = self.model.cards, dag_of(_matrices(self.state.parents))
        if len(cards) < _SEARCH_FROM or not len(self.codes):
            return self.rules.allowed
        scores = BDeu(self.state.cells.T, cards, self.state.strength[0])
        if jumps:
            dag = next(order_search(scores, self.rules, dag, self.rng, restarts=1))
            self.state.parents[:] = _sets(matrix_of(dag))
        return restrict(score_measure(scores, dag, self.rng), self.rules, dag, _CANDIDATES)

    def recent_visits(self) -> np.ndarray:
        """The visits to each family, with those of each earlier window counted half as much."""
        self.state.visits[:] /= 2
        return self.state.visits


def _each[Result](
    pool: ThreadPoolExecutor, chains: list[_Chain], step: Callable[..., Result], *arguments: object
) -> list[Result]:
    return list(pool.map(lambda chain: step(chain, *arguments), chains))


def _sets(matrix: np.ndarray) -> np.ndarray:
    """From a matrix (V, V) at [child, parent] to each variable's parents as bits (V,)."""
    return matrix @ (1 << np.arange(len(matrix), dtype=np.int64))


def _matrices(sets: np.ndarray) -> np.ndarray:
    """The way back, from (..., V) to (..., V, V)."""
    return (sets[..., None] >> np.arange(sets.shape[-1])) & 1 == 1


def _model(
    cards: np.ndarray, rules: Constraints, codes: np.ndarray, learns_strength: bool
) -> kernels.Model:
    size, is_gap = len(cards), np.ascontiguousarray(codes.T < 0)
    log_prior = np.full(size + 1, -np.inf)
    for count in range(min(rules.max_parents, size - 1) + 1):
        log_prior[count] = -math.log(math.comb(size - 1, count))
    largest, sizes = max(largest_table(cards, rules, child) for child in range(size)), {1}
    for _ in range(rules.max_parents + 1):
        sizes |= {n * card for n in sizes for card in set(cards.tolist()) if n * card <= largest}
    size_slot = np.zeros(largest + 1, dtype=np.int64)
    size_slot[sorted(sizes)] = range(len(sizes))
    return kernels.Model(
        cards=cards,
        required=_sets(rules.required),
        allowed=_sets(rules.allowed),
        log_prior=log_prior,
        is_gap=is_gap,
        gap_start=np.append(0, is_gap.sum(axis=1).cumsum()),
        gap_case=np.nonzero(is_gap)[1].astype(np.uint32),
        size_slot=size_slot,
        learns_strength=learns_strength,
    )


def _guide(rules: Constraints, promise: np.ndarray, visits: np.ndarray) -> kernels.Guide:
    """`promise` (V, V) says how much each pair is worth proposing."""
    size, may_join = len(promise), rules.allowed | rules.allowed.T
    lots = np.empty((size, _LOTS), dtype=np.int64)
    for child, others in enumerate(map(np.flatnonzero, may_join)):
        if not len(others):
            lots[child] = child
            continue
        weights = promise[child, others] + 1e-9
        shares = (1 - _EVEN_SHARE) * weights / weights.sum() + _EVEN_SHARE / len(others)
        lots[child] = others[np.searchsorted(shares.cumsum(), (np.arange(_LOTS) + 0.5) / _LOTS)]
    appeal = np.array([np.bincount(of_child, minlength=size) for of_child in lots], dtype=float)
    frequencies = visits * size / (visits.sum() or 1)
    return kernels.Guide(appeal, lots, _SCREEN_POWER * np.log(frequencies + _UNSEEN_FREQUENCY))


def _sweeps_needed(arcs: np.ndarray, sweeps: int) -> int:
    """For each draw, by batch means of some draws (chain, draw, V, V) that took so many."""
    parts = math.ceil(8 / len(arcs))
    length = arcs.shape[1] // parts
    if length < 10:
        return _MOST_SWEEPS
    batches = arcs[:, : parts * length].reshape(-1, length, *arcs.shape[2:]).mean(axis=1)
    variance = max(each.var(axis=0, ddof=1).max() for each in (batches, batches + batches.mT))
    return max(math.ceil(variance * length * sweeps / 4000 / _AIMED_MCSE**2), 1)


def _block_sizes(count: int, thin: int) -> Iterator[int]:
    most = math.ceil(_SWEEPS_A_BLOCK / thin)
    return (min(most, count - done) for done in range(0, count, most))


def _joined(blocks: tuple[Draws, ...]) -> Draws:
    return Draws(
        np.concatenate([block.arcs for block in blocks]),
        np.concatenate([block.strengths for block in blocks]),
        [theta for block in blocks for theta in block.tables],
    )


def _refuse_too_many(values: int) -> None:
    if values > MAX_TRACE_VALUES:
        raise TooLargeError(
            f"The trace would hold {values:,} numbers; the limit is {MAX_TRACE_VALUES:,}. Lower "
            "max_parents, or take fewer draws and raise thin."
        )


def _posterior(net: BeliefNet, cases: Cases, found: list[Draws], thin: int) -> GraphPosterior:
    strengths = np.array([draws.strengths for draws in found])
    largest = max(tables.shape[1] for draws in found for tables in draws.tables)
    theta, means = both = np.zeros((2, *strengths.shape, largest))
    for chain, draws in enumerate(found):
        for draw, tables in enumerate(draws.tables):
            both[:, chain, draw, : tables.shape[1]] = tables
    samples = {"chain": np.arange(len(found)), "draw": np.arange(strengths.shape[1])}
    stats = xr.Dataset({"sweeps": (tuple(samples), np.full(strengths.shape, thin))}, samples)
    arcs = np.array([draws.arcs for draws in found])
    return GraphPosterior(
        net, cases, theta, sample_stats=stats, arcs=arcs, means=means, strengths=strengths
    )
