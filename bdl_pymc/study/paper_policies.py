"""The policies of the paper that posed the problem.

IGA, AGA and the optimal policy are for nets with no arcs. The greedy policy of section 4.3 is for
any net, and runs Figure 6 once for each outcome of each cell.

References
----------
Li, Poczos, Szepesvari and Greiner (2010). Budgeted distribution learning of belief net
parameters. ICML.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import pandas as pd
from scipy.special import softmax

from bdl_pymc.acquisition.paper.adaptive import Induction, aga_choice
from bdl_pymc.acquisition.paper.allocators import AllocationProblem, refuse_arcs
from bdl_pymc.acquisition.paper.risk_curves import DirichletRisk, dirichlet_decrement
from bdl_pymc.buying.losses.loss import Loss
from bdl_pymc.data.cases import Cases
from bdl_pymc.errors import BDLError, TooLargeError, whole_number
from bdl_pymc.model_based.plug_in import PlugIn
from bdl_pymc.network.beliefnet import BeliefNet
from bdl_pymc.posterior.draws import Posterior
from bdl_pymc.posterior.sweep import draw_tables
from bdl_pymc.propagation.inference import case_log_likelihoods, impute
from bdl_pymc.propagation.layout import MISSING
from bdl_pymc.propagation.program import compile_cases, wanting
from bdl_pymc.study.state import Cell, StudyState

_solved = lru_cache(maxsize=4)(Induction)
MAX_IMPUTED_CELLS = 50_000_000  # for one choice


def iga(study: StudyState) -> Cell:
    """IGA's probes in order: it counts what it has bought, but ignores the outcomes."""
    _check(study, "iga")
    start, bought = study.starting_counts, study.probes
    return _best(study, [dirichlet_decrement(start[v], bought[v]) for v in study.next_rows])


def aga(study: StudyState) -> Cell:
    """The best next probe for its cost under the present posterior."""
    _check(study, "aga")
    return _best(study, [dirichlet_decrement(study.counts[v], 0) for v in study.next_rows])


def optimal(study: StudyState) -> Cell | None:
    """The best possible sequential policy, for small problems."""
    _check(study, "optimal")
    if not study.problem.enrols_freely:
        raise BDLError('The policy "optimal" needs new cases without a cap or an enrolment cost.')

    start = {v: DirichletRisk(counts) for v, counts in study.starting_counts.items()}
    problem = AllocationProblem.of(start, study.budget, study.costs)
    choice = _solved(problem).choice(tuple(map(DirichletRisk, study.counts.values())))
    if choice is None:
        return None
    return study.next_rows[problem.names[choice]], problem.names[choice]


def has_closed_form(study: StudyState) -> bool:
    """Whether IGA, AGA and the optimal policy apply."""
    return study.target is None and study.net.is_dirichlet and not any(study.net.parents.values())


def _best(study: StudyState, gains: list[float]) -> Cell:
    cells = [(row, variable) for variable, row in study.next_rows.items()]
    return cells[aga_choice(range(len(cells)), gains, [study.price(*cell) for cell in cells])]


def _check(study: StudyState, name: str) -> None:
    refuse_arcs(study.net, f"The policy {name!r}", 'Use "greedy".')
    study.net.require_dirichlet(f"The policy {name!r}", 'Use "greedy".')
    if study.target is not None:
        raise BDLError(f'The policy {name!r} takes no target. Use "greedy".')


@dataclass(frozen=True)
class PaperGreedy:
    """The greedy policy of Li et al. (2010), which serves as a baseline.

    The paper's "arg max" is a misprint, since J is a loss, and it ignores costs. This takes the
    largest fall in J per cost, which is the smallest J where costs are equal.

    Parameters
    ----------
    S
        The number of rounds of imputation for each estimate of the loss J. It must be at least 2.

    Examples
    --------
    >>> import bdl_pymc as bdl
    >>> net = bdl.BeliefNet({"coin": ["heads", "tails"]}, costs=2)
    >>> from bdl_pymc.study.policies import PaperGreedy
    >>> policy = PaperGreedy(S=10)
    >>> bdl.run_study(net, lambda case, variable: "heads", 8, policy, progressbar=False).spent
    8.0
    """

    S: int = 5

    def __post_init__(self) -> None:
        whole_number("S", self.S, 2)  # a single draw is its own mean, so its J is always zero

    def __call__(self, study: StudyState) -> Cell:
        net, now = study.net, study.codes
        net.require_dirichlet("The paper's greedy", 'Use "greedy".')
        padded = np.vstack([now, np.full((1, now.shape[1]), MISSING, dtype=np.int16)])
        alike: dict[tuple[bytes, str, bool], Cell] = {}
        for row, variable in study.offers():
            alike.setdefault((padded[row].tobytes(), variable, row == len(now)), (row, variable))
        cells = list(alike.values())
        listed = []  # each outcome of each cell
        for place, (row, variable) in enumerate(cells):
            column = net.index(variable)
            listed += [(place, row, column, state) for state in range(net.layout.cards[column])]
        cell, rows, columns, states = np.array(listed).T
        if len(cell) * self.S * max(padded.size, net.layout.size) > MAX_IMPUTED_CELLS:
            raise TooLargeError(
                f"The paper's greedy would impute more than the limit of {MAX_IMPUTED_CELLS:,} "
                'cells for one choice. Use "greedy".'
            )
        outcomes = padded[rows]
        outcomes[np.arange(len(rows)), columns] = states

        before, mean = figure_6(net, now[None], self.S, study.rng, study.problem.loss)
        log_likelihoods = case_log_likelihoods(compile_cases(net.layout, outcomes), mean)[:, 0]
        starts = np.flatnonzero(np.diff(cell)) + 1
        probabilities = np.concatenate(
            [softmax(of_cell) for of_cell in np.split(log_likelihoods, starts)]
        )
        after = np.zeros(len(cell))
        for enrols, table in ((False, now), (True, padded)):
            some = np.flatnonzero(((rows == len(now)) == enrols) & (probabilities > 0))
            if len(some):
                tables = np.repeat(table[None], len(some), axis=0)
                tables[np.arange(len(some)), rows[some]] = outcomes[some]
                after[some] = figure_6(net, tables, self.S, study.rng, study.problem.loss)[0]
        falls = before - np.bincount(cell, probabilities * after)
        return cells[int(np.argmax(falls / [study.price(*cell) for cell in cells]))]


def figure_6(
    net: BeliefNet, tables: np.ndarray, rounds: int, rng: np.random.Generator, loss: Loss
) -> tuple[np.ndarray, np.ndarray]:
    """The paper's J (T,) and mean (T, F) for many tables of cases (T, N, V), in one pass."""
    layout, (count, size, width) = net.layout, tables.shape
    codes = np.repeat(tables, rounds, axis=0).reshape(-1, width)
    program = compile_cases(layout, wanting(codes))
    filled = impute(program, codes, net.centre, rng)
    offsets = np.repeat(np.arange(count * rounds) * layout.size, size)
    used = np.concatenate([offsets + layout.entries(filled, variable) for variable in range(width)])
    counts = np.bincount(used, minlength=count * rounds * layout.size).reshape(-1, layout.size)
    theta = draw_tables(layout, net.flat_prior + counts, rng).reshape(count, rounds, -1)

    def by_table(values: np.ndarray) -> np.ndarray:
        return values.reshape(count, rounds, -1).mean(axis=1)

    draws = Posterior(net, Cases(codes[:0], pd.RangeIndex(0)), theta)
    return loss.shares(PlugIn(draws), by_table).sum(axis=1), theta.mean(axis=1)
