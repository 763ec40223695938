"""The greedy gain of each open cell: the expected fall in the loss from buying it alone.

Seeing an outcome reweights the draws by its probability, so a cell's expected gain needs no refit.
The loss supplies the formula, and a jackknife removes its bias and gives its error.

Cells of one *kind* are the same variable in the same group of empty cells. They have the same
outcome probabilities in every draw, and so are scored once. A new case has one kind a variable.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator

import numpy as np
import pandas as pd

from bdl_pymc.buying.forecast import CellGains
from bdl_pymc.buying.losses.loss import Gains
from bdl_pymc.buying.problem import Problem, per_cost
from bdl_pymc.posterior.covariance import informative_cells
from bdl_pymc.posterior.draws import Posterior
from bdl_pymc.posterior.jackknife import Blocks
from bdl_pymc.propagation.inference import cell_probabilities, in_chunks
from bdl_pymc.propagation.layout import MISSING
from bdl_pymc.propagation.program import compile_cases, ranges, wanting
from bdl_pymc.questions.estimator import Answering

BLOCKS = 10  # of the jackknife behind a gain; each costs one more pass over all the terms
_SPARE_LEADERS = 100  # with twice `top`, enough that the rough scores miss no true leader
_CONTENDERS = 5  # the leaders whose errors decide whether the draws are too few
_MOST_RELATIVE_ERROR = 0.3
_MOST_BIAS = 1.5  # the plug-in gain over the corrected one


class CellsOnSale(ABC):
    """Each open cell's `case`, `variable` and `kind`. A new case has the row number N."""

    problem: Problem
    case: np.ndarray
    variable: np.ndarray
    kind: np.ndarray
    kinds: int

    @property
    def cost(self) -> np.ndarray:
        enrols = self.case == len(self.problem.cases.codes)
        return self.problem.cell_prices(self.variable, enrols)

    @abstractmethod
    def informative(self) -> np.ndarray:
        """A mask of the kinds that are for sale, less those that the graph says gain nothing."""

    @abstractmethod
    def outcomes(self, wanted: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """In chunks: some kinds, where their outcomes start, and their probabilities (R, S)."""


def greedy_gains(answers: Answering, cells: CellsOnSale, top: int | None) -> CellGains:
    problem, draws = cells.problem, len(answers.posterior.draws)
    blocks = Blocks(draws, BLOCKS)
    scorer, is_scored, doubts = problem.loss.gains(answers, blocks), cells.informative(), []
    if len(cells.kind) and not is_scored.any():
        doubts.append(f"Every gain is zero. {problem.nothing_informs}")
    if top is not None:
        is_scored = _likely_leaders(cells, is_scored, scorer, top)

    by_block = np.zeros((len(blocks) + 1, cells.kinds))
    for kinds, starts, outcomes in cells.outcomes(is_scored):
        by_block[:, kinds] = np.add.reduceat(scorer.by_block(outcomes), starts, axis=1)
    gains, mcse = blocks.correct(by_block)
    gains = np.maximum(gains, 0)
    doubts += _too_few_draws(_best_first(cells, gains)[:top], by_block[0], gains, mcse, draws)

    kind = cells.kind
    tie_break = np.where(is_scored, gains, -1)[kind]
    return CellGains(
        cells.case, cells.variable, gains[kind], mcse[kind], is_scored[kind], tie_break, doubts, []
    )


def _best_first(cells: CellsOnSale, gains: np.ndarray) -> np.ndarray:
    """The kind of each cell, in order of its gain for its cost, given the gain of each kind."""
    by_cell = gains[cells.kind]
    return cells.kind[np.lexsort((-by_cell, -per_cost(by_cell, cells.cost)))]


def _likely_leaders(cells: CellsOnSale, among: np.ndarray, scorer: Gains, top: int) -> np.ndarray:
    rough = np.zeros(cells.kinds)
    for kinds, starts, outcomes in cells.outcomes(among):
        rough[kinds] = np.add.reduceat(scorer.roughly(outcomes), starts)
    ranked = pd.unique(_best_first(cells, rough))
    leaders = np.zeros(cells.kinds, dtype=bool)
    leaders[ranked[among[ranked]][: 2 * top + _SPARE_LEADERS]] = True
    return leaders


def _too_few_draws(
    ranked: np.ndarray, plug_in: np.ndarray, gains: np.ndarray, mcse: np.ndarray, draws: int
) -> list[str]:
    leaders = pd.unique(ranked[gains[ranked] > 0])[:_CONTENDERS]
    if not len(leaders):
        return []
    leaders = leaders[gains[leaders] > gains[leaders].max() / 10]  # the rest are no contenders
    error = np.median(mcse[leaders] / gains[leaders])
    bias = np.median(plug_in[leaders] / gains[leaders])
    if error <= _MOST_RELATIVE_ERROR and bias <= _MOST_BIAS:
        return []
    return [
        f"{draws:,} draws are too few to rank these cells well: the leaders' gains have Monte "
        f"Carlo errors of about {error:.0%}. Fit again with more draws."
    ]


class OpenCells(CellsOnSale):
    def __init__(self, posterior: Posterior, problem: Problem) -> None:
        self.posterior, self.problem, cases = posterior, problem, problem.cases
        wanted = wanting(cases.codes, problem.for_sale)
        self.program = compile_cases(problem.net.layout, wanted, cases.ids)
        steps = self.program.steps
        self._variable_of_kind = steps.variable[steps.group_step].astype(int)
        self._old_kinds = len(self._variable_of_kind)
        self.kinds = self._old_kinds + len(problem.net.variables)

        case, kind = self.program.cells()
        variable = self._variable_of_kind[kind]
        order = np.lexsort((variable, case))
        old = order[problem.for_sale[case[order], variable[order]]]
        new = problem.variables if problem.new_cases else problem.variables[:0]
        self.case = np.append(case[old], np.full(len(new), len(cases.codes)))
        self.variable = np.append(variable[old], new)
        self.kind = np.append(kind[old], self._old_kinds + new)

    def informative(self) -> np.ndarray:
        net, codes = self.problem.net, self.problem.cases.codes
        kinds, example = np.unique(self.kind, return_index=True)
        entries = self.problem.loss.depends_on(self.posterior)
        mask = np.zeros(self.kinds, dtype=bool)
        if entries[net.free].all():
            mask[kinds] = True
            return mask
        with_new_case = np.vstack([codes, np.full((1, codes.shape[1]), MISSING, codes.dtype)])
        examples = with_new_case[self.case[example]]
        mask[kinds] = informative_cells(self.posterior, entries, examples, self.variable[example])
        return mask

    def outcomes(self, wanted: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        layout, draws = self.posterior.net.layout, self.posterior.draws
        start, cards = self.program.steps.group_start, layout.cards[self._variable_of_kind]
        group_of_kind = np.repeat(np.arange(len(start) - 1), np.diff(start))
        groups = np.unique(group_of_kind[wanted[: self._old_kinds]])
        for chunk in in_chunks(self.program, groups, len(draws)):
            kinds = ranges(start[chunk], np.diff(start)[chunk])
            probabilities = cell_probabilities(self.program, chunk, draws)
            if not wanted[kinds].all():
                probabilities = probabilities[np.repeat(wanted[kinds], cards[kinds])]
                kinds = kinds[wanted[kinds]]
            yield kinds, np.cumsum(cards[kinds]) - cards[kinds], probabilities

        new = np.flatnonzero(wanted[self._old_kinds :])
        if len(new):
            margins = [self.posterior.margin(variable).T for variable in new.tolist()]
            sizes = layout.cards[new]
            yield self._old_kinds + new, np.cumsum(sizes) - sizes, np.concatenate(margins)
