"""Policies: rules for the next purchase, which `run_study` follows and `simulate` races.

This file has those that choose by the posterior, and the list of all policies by name.
`baselines.py` has those that they are compared with, and `paper_policies.py` those of Li et al.
To write one of your own, see `Policy`.
"""

import copy
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from bdl_pymc.acquisition.choice import forecast_for
from bdl_pymc.buying.problem import affordable
from bdl_pymc.buying.rules import Rule, Visit, weighted_endings
from bdl_pymc.errors import BDLError, suggest
from bdl_pymc.estimation.answers import Answers
from bdl_pymc.model_based.fisher.gaussian import GaussianPosterior
from bdl_pymc.model_based.fisher.protocols.design import Designer
from bdl_pymc.model_based.fisher.reweighting import BLOCKS, CellsOnSale, OpenCells
from bdl_pymc.model_based.plug_in import PlugIn
from bdl_pymc.model_based.unknown_graph.forecast import GraphCells
from bdl_pymc.posterior.draws import Posterior
from bdl_pymc.posterior.graph_draws import GraphPosterior
from bdl_pymc.posterior.jackknife import Blocks
from bdl_pymc.study import baselines, paper_policies
from bdl_pymc.study.compare import compare_policies
from bdl_pymc.study.paper_policies import PaperGreedy
from bdl_pymc.study.state import REFIT_AT, Cell, Policy, StudyResult, StudyState

__all__ = [
    "ByProtocol",
    "PaperGreedy",
    "Planned",
    "Policy",
    "StudyResult",
    "StudyState",
    "compare_policies",
]


class Planned:
    """A policy that follows `plan_probes`, and plans again as the budget is spent.

    It spends the study's share `explore` on open cells drawn at random.

    Parameters
    ----------
    refit_at
        The shares of the budget at which to refit and plan again.

    Examples
    --------
    >>> import bdl_pymc as bdl
    >>> net = bdl.BeliefNet({"coin": ["heads", "tails"]}, costs=2)
    >>> from bdl_pymc.study.policies import Planned
    >>> policy = Planned(refit_at=[0.5])
    >>> bdl.run_study(net, lambda case, variable: "heads", 8, policy, progressbar=False).spent
    8.0
    """

    def __init__(self, refit_at: Sequence[float] = REFIT_AT) -> None:
        self.refit_at = refit_at
        self._orders: deque[Cell] = deque()
        self._spent, self._explored = 0.0, 0.0  # on this policy's choices, and on the random ones
        self._round_explores = False

    def __call__(self, study: StudyState) -> Cell | None:
        while self._orders and not study.on_offer(*self._orders[0]):
            self._orders.popleft()  # it was free, or has been explored
        if not self._orders:
            self._plan_round(study)
        if cell := self._cell_to_explore(study):
            self._explored += study.price(*cell)
        elif self._orders:
            cell = self._orders.popleft()
        if cell:
            self._spent += study.price(*cell)
        return cell

    def _cell_to_explore(self, study: StudyState) -> Cell | None:
        """Exploring keeps pace with the spending, so that any start of the study has its share."""
        share = study.problem.explore
        if not share or self._round_explores or self._explored > share * self._spent:
            return None
        if self._orders and study.purchases and self._orders[0][0] == study.purchases[-1].row:
            return None  # a bundle is not interrupted
        cells = [cell for cell in study.offers() if cell[0] < study.new_row]
        return cells[study.rng.integers(len(cells))] if cells else None

    def _plan_round(self, study: StudyState) -> None:
        problem = study.present_problem()
        if study.net.covariates:  # its draws cannot be carried along by weights
            posterior = study.refitted()
        else:
            posterior = study.draws().resampled(problem.cases)
        forecast = forecast_for(Answers(posterior), replace(problem, cases=posterior.cases))
        allowance = study.end_of_round(self.refit_at) - study.spent
        cells, self._round_explores = forecast.next_round(
            allowance, study.budget - study.spent, study.rng
        )
        self._orders.extend((row, study.net.variables[variable]) for row, variable in cells)


class ByProtocol:
    """A policy that follows `design_protocol`, and designs again as the budget is spent.

    Once no case can be enrolled and seen through, the rest is spent as `Planned` would.

    Parameters
    ----------
    refit_at
        The shares of the budget at which to refit and design again.

    Examples
    --------
    >>> import bdl_pymc as bdl
    >>> net = bdl.BeliefNet({"coin": ["heads", "tails"]}, costs=2)
    >>> from bdl_pymc.study.policies import ByProtocol
    >>> policy = ByProtocol(refit_at=[0.5])
    >>> bdl.run_study(net, lambda case, variable: "heads", 8, policy, progressbar=False).spent
    8.0
    """

    def __init__(self, refit_at: Sequence[float] = REFIT_AT) -> None:
        self.refit_at = refit_at
        self._cells: Iterator[Cell] | None = None

    def __call__(self, study: StudyState) -> Cell | None:
        if self._cells is None:
            self._cells = self._study(study)
        return next(self._cells, None)

    def _study(self, study: StudyState) -> Iterator[Cell]:
        while (rule := _designed(study)) is not None:
            price, end = study.problem.price, study.end_of_round(self.refit_at)
            dearest = max(
                price(ending.variables, enrols=True) for _, ending in weighted_endings(Visit(rule))
            )
            while study.spent < end and _can_enrol(study, dearest):
                yield from _one_case(study, rule)
            if study.spent < end:
                break
        planned = Planned(self.refit_at)
        while (cell := planned(study)) is not None:
            yield cell


def _designed(study: StudyState) -> Rule | None:
    if not _can_enrol(study, study.problem.case_cost):
        return None
    problem = study.present_problem()
    forecast = GaussianPosterior(PlugIn(study.draws().resampled(problem.cases)), problem.loss)
    with threadpool_limits(1):
        designer = Designer(problem, forecast, study.budget - study.spent)
        return designer.design().rule if designer.can_gain else None


def _can_enrol(study: StudyState, price: float) -> bool:
    return study.places_left > 0 and affordable(price, study.spent, study.budget)


def _one_case(study: StudyState, rule: Rule) -> Iterator[Cell]:
    row = study.new_row
    while True:
        step = rule[study.rng.choice(len(rule), p=[step.chance for step in rule])]
        for variable in step.measure:
            # The loop takes free cells without asking.
            if row == study.new_row or study.codes[row, variable] < 0:
                yield row, study.net.variables[variable]
        if not step.branches:
            return
        rule = step.rule_after(dict(enumerate(study.codes[row])))


class ScoredOffers(NamedTuple):
    rows: np.ndarray
    variables: np.ndarray
    prices: np.ndarray
    gains: np.ndarray


def greedy(study: StudyState) -> Cell | None:
    """The best cell for its cost, with ties broken at random; None if no cell can gain anything."""
    if paper_policies.has_closed_form(study):
        return paper_policies.aga(study)
    offers = scored_offers(study)
    if not len(offers.rows):
        return None
    rates = offers.gains / offers.prices
    best = study.rng.choice(np.flatnonzero(rates == rates.max()))
    return int(offers.rows[best]), study.net.variables[offers.variables[best]]


def scored_offers(study: StudyState) -> ScoredOffers:
    """The offers that can inform the loss.

    The draws predate the latest purchases, which weights on the draws stand for. By the chain rule,
    a cell gains what it and those purchases gain together, less what they gain alone.
    """
    draws, problem = study.draws(), study.present_problem()
    fitted, weights = draws.fitted, draws.weights * len(draws.weights)
    cells: CellsOnSale
    if isinstance(fitted, GraphPosterior):
        cells = GraphCells(fitted, problem)
    else:
        cells = OpenCells(_Carried(study.net, problem.cases, fitted.theta, source=fitted), problem)
    informative, blocks = cells.informative(), Blocks(len(weights), BLOCKS)

    gains = draws.gains(problem.loss, blocks)
    together = np.zeros((len(blocks) + 1, cells.kinds))
    for kinds, starts, outcomes in cells.outcomes(informative):
        together[:, kinds] = np.add.reduceat(gains.by_block(outcomes * weights), starts, axis=1)
    alone = gains.by_block(weights[None])
    gain, _ = blocks.correct((together - alone) / blocks.means(weights[:, None]))

    can_enrol = np.array([study.on_offer(study.new_row, v) for v in study.net.variables])
    kept = informative[cells.kind] & ((cells.case < study.new_row) | can_enrol[cells.variable])
    return ScoredOffers(
        cells.case[kept], cells.variable[kept], cells.cost[kept], gain[cells.kind[kept]]
    )


@dataclass(frozen=True, eq=False, kw_only=True)
class _Carried(Posterior):
    """The present cases beside earlier draws, whose propagation is not done again."""

    source: Posterior

    @property
    def family_probabilities(self) -> np.ndarray:
        return self.source.family_probabilities


Policies = str | Policy | Iterable[str | Policy] | Mapping[str, str | Policy]

POLICIES: dict[str, Policy] = {
    "greedy": greedy,
    "round_robin": baselines.round_robin,
    "random": baselines.random,
    "planned": Planned(),
    "protocol": ByProtocol(),
    "random_cell": baselines.random_cell,
    "balanced": baselines.Balanced(),
    "neyman": baselines.Neyman(),
    "paper_greedy": PaperGreedy(),
    "iga": paper_policies.iga,
    "aga": paper_policies.aga,
    "optimal": paper_policies.optimal,
}


def needs_strata(policy: Policy) -> bool:
    """Whether it is one of ours that takes cases with the same cells to be alike."""
    plain = (greedy, paper_policies.iga, paper_policies.aga, paper_policies.optimal)
    return policy in plain or isinstance(policy, ByProtocol | PaperGreedy | baselines.Balanced)


def policy_of(policy: str | Policy) -> Policy:
    if isinstance(policy, type):
        raise BDLError(f"{policy.__name__} is a class. Give an instance: {policy.__name__}().")
    if callable(policy):
        return policy
    name = policy.replace("-", "_") if isinstance(policy, str) else None
    if name not in POLICIES:
        raise BDLError(f"There is no policy {policy!r}. {suggest(policy, POLICIES)}")
    return copy.deepcopy(POLICIES[name])  # some keep notes on their study


def named_policies(policies: Policies) -> dict[str, Policy]:
    if isinstance(policies, Mapping):
        named = [(str(name), policy_of(policy)) for name, policy in policies.items()]
    elif isinstance(policies, Iterable) and not isinstance(policies, str):
        named = [(_name(policy), policy_of(policy)) for policy in policies]
    else:
        named = [(_name(policies), policy_of(policies))]
    names = [name for name, _ in named]
    if not names:
        raise BDLError('Give at least one policy, such as "greedy".')
    if repeated := [name for name in names if names.count(name) > 1]:
        raise BDLError(
            f"Two policies are called {repeated[0]!r}. Give them as {{name: policy}} to name each."
        )
    return dict(named)


def _name(policy: str | Policy) -> str:
    if isinstance(policy, str):
        return policy.replace("-", "_")
    if isinstance(policy, PaperGreedy):
        return repr(policy)
    return getattr(policy, "__name__", type(policy).__name__)
