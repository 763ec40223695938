"""The forecast for a net of plain tables, from each purchase's Fisher information."""

import itertools
from functools import cached_property

import numpy as np
from threadpoolctl import threadpool_limits

from bdl_pymc.buying.forecast import Advance, CellGains, Curve, Forecast, NextCells
from bdl_pymc.buying.plan import Plan
from bdl_pymc.buying.problem import forecast_caveats
from bdl_pymc.buying.protocol import Protocol
from bdl_pymc.model_based.fisher.curves import GaussianCurves
from bdl_pymc.model_based.fisher.gaussian import GaussianPosterior
from bdl_pymc.model_based.fisher.planner import Planner, trajectory_of
from bdl_pymc.model_based.fisher.protocols.design import tree_protocol
from bdl_pymc.model_based.fisher.reweighting import OpenCells, greedy_gains
from bdl_pymc.model_based.fisher.selection import Selection
from bdl_pymc.questions.question import causal_caveats
from bdl_pymc.questions.widths import Widths


class Fisher(Forecast):
    name = "Fisher"

    def plan(
        self,
        budget: float,
        rng: np.random.Generator,
        bundles: bool = True,
        advance: Advance = float,
    ) -> Plan:
        problem, batches = self.problem, []
        with threadpool_limits(1):  # the products are many and small
            widths = Widths(self.answers, problem.loss.queries)
            gaussian = GaussianPosterior(self.answers, problem.loss, widths.watched)
            selection = Selection(Planner(problem, gaussian, budget, rng, bundles), rng)
            for batch in selection.batches():
                batches.append(batch)
                advance(sum(pick.cost * len(pick.cases) for pick in batch.picks))
        picks = [pick for batch in batches for pick in batch.picks]
        cells = [cell for pick in picks for cell in itertools.product(pick.cases, pick.bundle)]
        rows, variables = np.array(cells, dtype=int).reshape(-1, 2).T
        return Plan(
            self.name,
            problem,
            rows,
            variables,
            selection.probabilities(rows, variables),
            trajectory_of(gaussian, batches, widths),
            caveats=causal_caveats(problem.loss.queries) + forecast_caveats(problem),
            stopped=problem.nothing_informs if selection.ran_out_of_gains else None,
        )

    def next_round(self, allowance: float, budget: float, rng: np.random.Generator) -> NextCells:
        """A greedy plan's start does not depend on its end, so this is the whole budget's."""
        problem, cells = self.problem, list[tuple[int, int]]()
        planner = Planner(problem, GaussianPosterior(self.answers, problem.loss), budget, rng)
        for pick in (pick for batch in planner.batches() for pick in batch.picks):
            # A free cell cannot enrol a case, so those come last.
            variables = sorted(pick.bundle, key=lambda variable: problem.costs[variable] == 0)
            for case in pick.cases:
                cells += [(case, variable) for variable in variables]
                allowance -= pick.cost
                if allowance <= 0:
                    return NextCells(cells, has_explored=False)
        return NextCells(cells, has_explored=False)

    def gains(self, top: int | None) -> CellGains:
        return greedy_gains(self.answers, OpenCells(self.posterior, self.problem), top)

    def curve(self, budgets: np.ndarray, design: str, rng: np.random.Generator) -> Curve:
        if design == "planned":
            return self._curves.planned(budgets, rng)
        return self._curves.unplanned(budgets, rng, design)

    def protocol(self, budget: float, cap: float, max_gap: float | None) -> Protocol:
        return tree_protocol(self.answers, self.problem, budget, max_gap)

    @property
    def is_rough(self) -> bool:
        return self._curves.is_rough

    @cached_property
    def _curves(self) -> GaussianCurves:
        return GaussianCurves(self.answers, self.problem, self.watched)
