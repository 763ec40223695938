"""The forecast from the draws alone, for a parameter, or where a user's model gives evidence."""

from collections.abc import Sequence
from functools import cached_property
from typing import ClassVar

import numpy as np

from bdl_pymc.buying.forecast import Advance, CellGains, Curve, Forecast
from bdl_pymc.buying.plan import Plan
from bdl_pymc.buying.problem import per_cost
from bdl_pymc.buying.protocol import Protocol
from bdl_pymc.errors import BDLError
from bdl_pymc.model_based.bayes_linear.factors import FactorModel
from bdl_pymc.model_based.bayes_linear.offers import AllParts
from bdl_pymc.model_based.bayes_linear.planner import NAME, DrawPlanner
from bdl_pymc.questions.question import Question
from bdl_pymc.questions.widths import Widths

_RANDOM_ORDERS = 16
_QUADRATIC = "These gains take the loss as quadratic, and their MCSEs leave out the error of that."


class BayesLinear(Forecast):
    name = NAME
    why_not_simulated: ClassVar[str | None] = (
        "A simulation cannot follow a parameter, or refit your own model."
    )
    is_unidentified = False  # the user's own model may identify what the net does not

    def plan(
        self,
        budget: float,
        rng: np.random.Generator,
        bundles: bool = True,
        advance: Advance = float,
    ) -> Plan:
        plan = self._planner.plan(budget, rng, bundles)
        advance(plan.prices.sum())
        return plan

    def gains(self, top: int | None) -> CellGains:
        """A gain that noise alone could give one of so many cells is zero, but keeps its rank."""
        model = self._model(watched=())
        offers, doubts = model.offers, []
        rows, variables = np.nonzero(offers.on_sale)
        offer = (offers.first + offers.bit - 1)[offers.on_sale]
        estimates, mcse, is_clear = (by_offer[offer] for by_offer in model.gains())
        if len(offer) and not is_clear.any():
            doubts.append(
                "No gain stands clear of the noise in the draws. Sample again with more draws."
            )
        prices = self.problem.cell_prices(variables, enrols=rows == len(self.problem.for_sale))
        promise = per_cost(estimates * model.trust[offer], prices)
        caveats = [] if self.problem.loss.kind == "variance" else [_QUADRATIC]
        return CellGains(
            rows, variables, estimates * is_clear, mcse, is_clear, promise, doubts, caveats
        )

    def curve(self, budgets: np.ndarray, design: str, rng: np.random.Generator) -> Curve:
        if design == "planned":
            return self._planned_curve(budgets, rng)
        if design not in ("random", "round_robin"):
            raise BDLError(
                "There are no `baselines` for a parameter, an unknown graph, or a trace with "
                "evidence."
            )
        whole_cases = design == "round_robin"
        return Curve(*self._planner.at_random(budgets, rng, whole_cases, _RANDOM_ORDERS))

    def protocol(self, budget: float, cap: float, max_gap: float | None) -> Protocol:
        self.posterior.refuse_evidence()
        raise BDLError("There is no protocol for a parameter. Make a plan, or aim at a question.")

    def _planned_curve(self, budgets: np.ndarray, rng: np.random.Generator) -> Curve:
        # Each budget explores a share of its own. Without exploring, one plan serves them all.
        runs = list(budgets[:, None]) if self.problem.explore else [budgets]
        values, errors = [], []
        for sums in runs:
            trajectory = self._planner.plan(sums.max(), rng).trajectory
            values.append(trajectory.at(sums))
            errors.append(trajectory.at(sums) * trajectory.relative_errors)
        return Curve(np.vstack(values), np.vstack(errors))

    @cached_property
    def _planner(self) -> DrawPlanner:
        self.problem.refuse_if_endless()
        widths = Widths(self.answers, self.watched)
        return DrawPlanner(self.answers, self._model(widths.watched), widths)

    def _model(self, watched: Sequence[Question]) -> FactorModel:
        offers = AllParts(self.posterior, self.problem)
        return FactorModel(self.answers, self.problem, offers, watched)
