"""A whole budget's purchases, with the J that they should bring."""

import itertools
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from threadpoolctl import threadpool_limits

from bdl_pymc.acquisition.objective import Objective, Target
from bdl_pymc.acquisition.planning.forecast import FEW_COUNTS, Forecast
from bdl_pymc.acquisition.planning.planner import Planner
from bdl_pymc.acquisition.problem import Cells, Costs, Market
from bdl_pymc.errors import warn
from bdl_pymc.network.purchases import purchase_list
from bdl_pymc.network.validation import checked_price
from bdl_pymc.posterior.trace import Posterior, from_trace

TRUSTED_FALL = 0.1  # the share of J that may come from rows with few counts before a refit is due


def plan_probes(
    idata: xr.DataTree,
    budget: float,
    costs: Costs = None,
    new_cases: bool | int = True,
    *,
    target: Target = None,
    enrolment_cost: float = 0.0,
    unavailable: Cells = None,
    bundles: bool = True,
) -> pd.DataFrame:
    """The cells to buy with a budget, in order.

    Parameters
    ----------
    costs
        Prices that replace the net's, for the variables named. Infinity means not for sale.
    new_cases
        Whether cases may be enrolled, or at most how many. They are called "new-1", "new-2", ...
    target
        What to learn, in place of the whole net: variables, or queries such as "P(B=high | A)".
    enrolment_cost
        Paid once for each new case, and included in the cost of its first cell.
    unavailable
        Cells that can no longer be bought, as (case, variable) pairs or a table of them.
    bundles
        Also weigh several cells of one case together, since some pay only with another.

    Returns
    -------
    pandas.DataFrame
        `case`, `variable`, `cost`, and `predicted_kl` after that purchase, with its `mcse`. A
        bundle's fall is spread evenly over its cells. `attrs["refit_after"]` is the number of
        purchases after which the prediction is unsafe, or None; a warning says the same.
    """
    posterior = from_trace(idata)
    market = Market.of(
        posterior.net, posterior.cases, costs, new_cases, enrolment_cost, unavailable
    )
    plan = plan_for(posterior, market, checked_price("The budget", budget), target, bundles)
    if (safe := plan.attrs["refit_after"]) is not None:
        warn(
            f"Refit after the first {safe:,} of these {len(plan):,} purchases. Some CPT rows rest "
            f"on fewer than {FEW_COUNTS} cases, so early results can change what is worth buying, "
            "and the predicted J is rough."
        )
    return plan


def plan_for(
    posterior: Posterior, market: Market, budget: float, target: Target = None, bundles: bool = True
) -> pd.DataFrame:
    forecast = Forecast(posterior, Objective.of(posterior, target))
    planner = Planner(posterior, market, forecast, budget, bundles)
    rows: list[tuple[Any, ...]] = []
    before, refit_after = forecast.start, None
    with threadpool_limits(1):  # the products are many and small
        for pick in planner.picks():
            after, unsafe, _ = forecast.outlook
            prices = market.costs[list(pick.bundle)]
            prices[0] += market.enrolment_cost * pick.enrols
            cells = itertools.product(pick.cases, zip(pick.bundle, prices, strict=True))
            losses = np.linspace(before, after, len(pick.cases) * len(prices) + 1)[1:]
            rows += [(case, *cell, j) for (case, cell), j in zip(cells, losses, strict=True)]
            before = after
            if refit_after is None and unsafe > TRUSTED_FALL * forecast.start:
                refit_after = len(rows)
    case, variable, cost, predicted = np.array(rows, dtype=float).reshape(-1, 4).T
    plan = purchase_list(posterior.net, posterior.cases, case.astype(int), variable.astype(int))
    plan["cost"] = cost
    plan["predicted_kl"] = predicted
    plan["mcse"] = predicted * (forecast.mcse / forecast.start if forecast.start else 0)
    plan.attrs["refit_after"] = None if refit_after == len(plan) else refit_after
    return plan
