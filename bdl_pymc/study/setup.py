"""The terms of a study: its net and cases, what is for sale, the budget and the aim."""

import math
from dataclasses import dataclass

import numpy as np

from bdl_pymc.acquisition.objective import Target, resolve_target
from bdl_pymc.acquisition.policies.state import StudyState
from bdl_pymc.acquisition.problem import Market
from bdl_pymc.errors import BDLError, TooLargeError
from bdl_pymc.network.beliefnet import BeliefNet
from bdl_pymc.network.cases import Cases
from bdl_pymc.network.validation import checked_price
from bdl_pymc.posterior.feasibility import refuse_impossible_cases
from bdl_pymc.study.carried import CarriedPosterior, checked_draws

MAX_PURCHASES = 100_000


@dataclass(frozen=True, eq=False)
class Terms:
    net: BeliefNet
    cases: Cases
    market: Market
    budget: float
    target: Target
    draws: int

    def __post_init__(self) -> None:
        checked_price("The budget", self.budget)
        checked_draws(self.net, self.draws)
        resolve_target(self.net, self.target)
        refuse_impossible_cases(self.net, self.cases)
        prices = self.market.costs[self.market.variables]
        endless = self.market.new_cases == math.inf and self.market.enrolment_cost == 0
        if endless and len(prices) and not prices.any():
            raise BDLError(
                "Every variable for sale is free, so no budget limits the study. Cap `new_cases`, "
                "or set an `enrolment_cost`."
            )
        if self.most_purchases > MAX_PURCHASES:
            raise TooLargeError(
                f"A budget of {self.budget:g} could buy more than the limit of {MAX_PURCHASES:,} "
                "cells, one at a time. Lower it, cap `new_cases`, or use `plan_probes`."
            )

    @property
    def most_purchases(self) -> float:
        market = self.market
        prices = market.costs[market.variables]
        if not len(prices):
            return 0
        cheapest = prices[prices > 0].min(initial=math.inf)
        paid = 0 if cheapest == math.inf else self.budget / cheapest
        first = market.enrolment_cost or (cheapest if market.new_cases == math.inf else 0)
        enrolled = min(market.new_cases, self.budget / first if first else math.inf)
        free = market.open[:, market.costs == 0].sum() + sum(enrolled for p in prices if p == 0)
        return min(paid + free, market.open.sum() + enrolled * len(prices))

    def begin(
        self, rng: np.random.Generator, budget: float | None = None
    ) -> tuple[StudyState, CarriedPosterior]:
        posterior = CarriedPosterior(self.net, self.draws, rng)
        money = self.budget if budget is None else budget
        state = StudyState(
            self.net, self.cases.codes, self.market, money, self.target, rng, posterior
        )
        return state, posterior
