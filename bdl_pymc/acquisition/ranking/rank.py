"""Every open cell, ranked by what buying it alone would teach."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import xarray as xr

from bdl_pymc.acquisition.losses.kl_gains import Gains
from bdl_pymc.acquisition.objective import Objective, Target
from bdl_pymc.acquisition.problem import Cells, Costs, Market
from bdl_pymc.errors import BDLError, warn, whole_number
from bdl_pymc.network.purchases import case_column
from bdl_pymc.posterior.trace import Posterior, from_trace
from bdl_pymc.propagation.inference import cell_probabilities, in_chunks
from bdl_pymc.propagation.program import compile_cases, ranges, wanting

NEW = "new"


def rank_probes(
    idata: xr.DataTree,
    costs: Costs = None,
    new_cases: bool | int = True,
    *,
    target: Target = None,
    enrolment_cost: float = 0.0,
    unavailable: Cells = None,
    top: int | None = None,
) -> pd.DataFrame:
    """One row for each cell that can be bought, best first.

    `gain` is the expected fall in J, in nats, from buying that cell and no other; `mcse` is its
    Monte Carlo error. Gains do not add up: use `plan_probes` to spend a budget. A case that does
    not exist yet is called "new". With `top`, only that many leaders are scored in full, which is
    quicker. The other arguments are those of `plan_probes`.
    """
    posterior = from_trace(idata)
    market = Market.of(
        posterior.net, posterior.cases, costs, new_cases, enrolment_cost, unavailable
    )
    ids = posterior.cases.ids
    if market.new_cases and NEW in ids:
        raise BDLError(
            f"A case has the id {NEW!r}, which a ranking uses for a new case. Rename it."
        )
    cells, gains = OpenCells(posterior, market), Gains(Objective.of(posterior, target))
    scored = np.ones(cells.kinds, dtype=bool)
    if top is not None:
        scored = _likely_leaders(cells, gains, whole_number("top", top, 1))

    parts = np.zeros((len(gains.blocks) + 1, cells.kinds))
    for kinds, starts, outcomes in cells.outcomes(scored):
        parts[:, kinds] = np.add.reduceat(gains.by_block(outcomes), starts, axis=1)
    gain, mcse = gains.blocks.correct(parts)
    gain = np.maximum(gain, 0)
    per_cost = _per_cost(gain[cells.kind], cells.cost)
    order = np.lexsort((-gain[cells.kind], -per_cost, ~scored[cells.kind]))[:top]
    kind = cells.kind[order]
    _warn_if_few_draws(kind, parts[0], gain, mcse, len(posterior.draws))
    return pd.DataFrame(
        {
            "case": case_column(ids, cells.case[order], [NEW]),
            "variable": np.array(posterior.net.variables)[cells.variable[order]],
            "cost": cells.cost[order],
            "gain": gain[kind],
            "gain_per_cost": per_cost[order],
            "mcse": mcse[kind],
        }
    )


class OpenCells:
    """The cells for sale, each with `case`, `variable`, `cost` and `kind`.

    Cells of one kind have the same outcome probabilities in every draw, and are scored once. A new
    case has the row number N.
    """

    def __init__(self, posterior: Posterior, market: Market) -> None:
        self.posterior, cases = posterior, posterior.cases
        self.program = compile_cases(
            posterior.net.layout, wanting(cases.codes, market.open), cases.ids
        )
        steps = self.program.steps
        self._variables = steps.variable[steps.group_step].astype(int)
        case, place = self.program.cells()
        order = np.lexsort((self._variables[place], case))
        order = order[market.open[case[order], self._variables[place[order]]]]
        new = market.variables if market.new_cases else market.variables[:0]
        self.kinds = len(self._variables) + len(posterior.net.variables)
        self.case = np.append(case[order], np.full(len(new), len(cases.codes)))
        self.variable = np.append(self._variables[place[order]], new)
        self.kind = np.append(place[order], len(self._variables) + new)
        fee = market.enrolment_cost * (self.case == len(cases.codes))
        self.cost = market.costs[self.variable] + fee

    def outcomes(self, wanted: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """In chunks: some kinds, where each one's outcomes start, and their chances (R, S)."""
        layout, draws = self.posterior.net.layout, self.posterior.draws
        wanted = wanted & (np.bincount(self.kind, minlength=self.kinds) > 0)
        start, cards = self.program.steps.group_start, layout.cards[self._variables]
        group_of = np.repeat(np.arange(len(start) - 1), np.diff(start))
        groups = np.unique(group_of[wanted[: len(group_of)]])
        for some in in_chunks(self.program, groups, len(draws)):
            kinds = ranges(start[some], np.diff(start)[some])
            chances = cell_probabilities(self.program, some, draws)
            if not wanted[kinds].all():
                chances, kinds = (
                    chances[np.repeat(wanted[kinds], cards[kinds])],
                    kinds[wanted[kinds]],
                )
            yield kinds, np.cumsum(cards[kinds]) - cards[kinds], chances

        new = np.flatnonzero(wanted[len(group_of) :])
        if len(new):
            families = self.posterior.family_probabilities
            marginals = [
                families[:, layout.table(v)].reshape(len(draws), -1, layout.cards[v]).sum(axis=1).T
                for v in new.tolist()
            ]
            sizes = layout.cards[new]
            yield len(group_of) + new, np.cumsum(sizes) - sizes, np.concatenate(marginals)


def _per_cost(gain: np.ndarray, cost: np.ndarray) -> np.ndarray:
    return np.divide(gain, cost, out=np.full(len(gain), np.inf), where=cost > 0)


def _likely_leaders(cells: OpenCells, gains: Gains, top: int) -> np.ndarray:
    rough = np.zeros(cells.kinds)
    for kinds, starts, outcomes in cells.outcomes(np.ones(cells.kinds, dtype=bool)):
        rough[kinds] = np.add.reduceat(gains.roughly(outcomes), starts)
    order = np.lexsort((-rough[cells.kind], -_per_cost(rough[cells.kind], cells.cost)))
    leaders = np.zeros(cells.kinds, dtype=bool)
    leaders[pd.unique(cells.kind[order])[: 2 * top + 100]] = True
    return leaders


def _warn_if_few_draws(
    ranked: np.ndarray, plug_in: np.ndarray, gain: np.ndarray, mcse: np.ndarray, draws: int
) -> None:
    leaders = pd.unique(ranked[gain[ranked] > 0])[:5]
    if not len(leaders):
        return
    leaders = leaders[gain[leaders] > gain[leaders].max() / 10]  # the rest are no contenders
    error = np.median(mcse[leaders] / gain[leaders])
    if error > 0.3 or np.median(plug_in[leaders] / gain[leaders]) > 1.5:
        warn(
            f"{draws:,} draws are too few to rank these cells well: the leaders' gains have Monte "
            f"Carlo errors of about {error:.0%}. Fit again with more draws."
        )
