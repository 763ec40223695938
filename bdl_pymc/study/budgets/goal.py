"""The budget that a goal needs."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bdl_pymc.acquisition.objective import Target
from bdl_pymc.acquisition.problem import Cells, Costs, Market
from bdl_pymc.errors import BDLError, TooLargeError
from bdl_pymc.network.beliefnet import BeliefNet
from bdl_pymc.network.validation import checked_price, generator
from bdl_pymc.posterior.trace import from_trace
from bdl_pymc.study.budgets.curve import POLICIES, as_trace, budget_curve, named_queries
from bdl_pymc.study.budgets.gaussian import GaussianCurves

MOST_NEW_CELLS = 200_000  # the search for a budget goes no further
_GRID_RATIO = 1.2


def budget_needed(
    idata: xr.DataTree | BeliefNet,
    *,
    expected_kl: float | None = None,
    width: float | None = None,
    queries: str | Sequence[str] | None = None,
    costs: Costs = None,
    new_cases: bool | int = True,
    target: Target = None,
    enrolment_cost: float = 0.0,
    unavailable: Cells = None,
    random_seed: Any = 0,
    **options: Any,
) -> pd.DataFrame:
    """The money needed to bring J down to `expected_kl`, or every query's 95% interval to `width`.

    For a width, the plan aims at the queries unless a `target` says otherwise. The other arguments
    are those of `budget_curve`.

    Returns
    -------
    pandas.DataFrame
        By policy, the budget needed within this `cohort`, and the one needed `with_new_cases`,
        each with its MCSE. Infinity means out of reach. Even with `new_cases=False`, new cases are
        priced if the cohort falls short; if it does not, that column is NaN. `attrs["verdict"]`
        says it in words, and `attrs["cohort_best"]` is what buying every open cell would give.
    """
    if (expected_kl is None) == (width is None):
        raise BDLError(
            "Give one goal: either expected_kl, or the width of some queries' intervals."
        )
    goal = checked_price("The goal", width if expected_kl is None else expected_kl, finite=True)
    idata = as_trace(idata, generator(random_seed))
    posterior = from_trace(idata)
    asked = named_queries(posterior.net, queries, target) if width is not None else []
    if width is not None and not asked:
        raise BDLError('A goal for the width needs queries, such as "P(B=high | A)".')
    if target is None and asked:
        target = list(map(str, asked))
    market = Market.of(
        posterior.net, posterior.cases, costs, new_cases, enrolment_cost, unavailable
    )
    options |= {
        "queries": list(map(str, asked)) or None,
        "target": target,
        "random_seed": random_seed,
    }
    options |= {"costs": costs, "enrolment_cost": enrolment_cost, "unavailable": unavailable}

    def curve(budgets: np.ndarray, enrol: bool | int) -> pd.DataFrame:
        return budget_curve(idata, budgets.tolist(), new_cases=enrol, **options)

    result, methods, best = pd.DataFrame(index=pd.Index(POLICIES, name="policy")), set(), np.inf
    most_cases = MOST_NEW_CELLS // max(len(market.variables), 1)
    for column, cap in (
        ("cohort", 0),
        ("with_new_cases", min(market.new_cases or np.inf, most_cases)),
    ):
        if cap and not market.new_cases and best <= goal:
            result[[column, f"{column}_mcse"]] = np.nan
            continue
        own = replace(market, new_cases=cap)
        limit = own.cohort_cost + cap * own.case_cost
        # A cap makes a plan slower, so it is passed on only where it binds.
        enrol = True if cap == most_cases and own.case_cost else int(cap)
        gaussian = GaussianCurves(posterior, own, target, asked)
        ends = gaussian.blind(True, np.array([limit]), generator(0))[0][0]
        end = ends[1:].max() if asked else ends[0]
        if not cap:
            if gaussian.is_rough:
                end = _measures(curve(np.array([limit]), 0), "round_robin", bool(asked))[0][0]
            best = end
        crossings = np.tile([np.inf, np.nan], (len(POLICIES), 1))
        if end <= goal:
            prices = own.costs[own.variables] + own.enrolment_cost * (not own.open.any())
            first = prices[prices > 0].min(initial=limit)
            crossings, method = _search(
                partial(curve, enrol=enrol), goal, bool(asked), first, limit
            )
            methods.add(method)
        result[[column, f"{column}_mcse"]] = crossings
    aim = f"a width of {goal:g}" if asked else f"J = {goal:g}"
    verdict = _verdict(result.loc["planned"], aim, best, market)
    method = "simulation" if "simulation" in methods else "gaussian"
    result.attrs = {"method": method, "cohort_best": float(best), "verdict": verdict}
    return result


def _search(
    curve: Callable[[np.ndarray], pd.DataFrame],
    goal: float,
    by_width: bool,
    first: float,
    limit: float,
) -> tuple[np.ndarray, str]:
    """Extend a geometric grid of budgets until every policy meets a goal that `limit` can buy."""
    stages: list[pd.DataFrame] = []
    low, top = first / _GRID_RATIO, min(32 * first, limit)
    while True:
        steps = 1 + int(np.ceil(np.log(top / low) / np.log(_GRID_RATIO))) if top else 0
        budgets = np.geomspace(low, top, steps)[1:] if top else np.empty(0)
        try:
            stages.append(curve(budgets if stages else np.append(0, budgets)))
        except TooLargeError as error:
            raise TooLargeError(
                f"The search for this goal's budget had to stop. {error}"
            ) from error
        whole = pd.concat(stages)
        whole.attrs = stages[-1].attrs
        crossings = _crossings(whole, goal, by_width)
        short = np.isinf(crossings[:, 0])
        if top >= limit or not short.any():
            crossings[short] = limit, 0  # every policy has then bought the same cells
            return crossings, whole.attrs["method"]
        worst = max(_measures(whole, policy, by_width)[0][-1] for policy in POLICIES)
        growth = 2 * (worst / max(goal, 1e-100)) ** (1 + by_width)
        low, top = top, min(top * np.clip(growth, 3, 8), limit)


def _measures(curve: pd.DataFrame, policy: str, by_width: bool) -> tuple[np.ndarray, np.ndarray]:
    if not by_width:
        return curve[policy].to_numpy(), curve[f"{policy}_mcse"].to_numpy()
    widths, errors = (
        curve[[f"{policy}_{kind} {query}" for query in curve.attrs["queries"]]].to_numpy()
        for kind in ("width", "width_mcse")
    )
    return widths.max(axis=1), errors[np.arange(len(errors)), widths.argmax(axis=1)]


def _crossings(curve: pd.DataFrame, goal: float, by_width: bool) -> np.ndarray:
    """For each policy, the budget at which its curve meets the goal, and the error of that."""
    budgets, found = curve.index.to_numpy(dtype=float), []
    power = -2 if by_width else -1  # both then grow about in step with money
    for policy in POLICIES:
        values, errors = _measures(curve, policy, by_width)
        with np.errstate(divide="ignore"):
            precision, wanted = np.maximum.accumulate(values**power), np.float64(goal) ** power
        if precision[-1] < wanted:
            found.append([np.inf, np.nan])
            continue
        error = errors[np.argmax(precision >= wanted)]
        goals = np.maximum(goal + np.array([error, 0, -error]), 1e-100)
        low, needed, high = np.interp(goals**power, precision, budgets)
        found.append([needed, (high - low) / 2])
    return np.array(found)


def _verdict(planned: pd.Series, aim: str, best: float, market: Market) -> str:
    cohort, enrolling = planned["cohort"], planned["with_new_cases"]
    if cohort == 0:
        free = ", once its free cells are collected" * bool(market.open[:, market.costs == 0].any())
        return f"The study reaches {aim} without spending more{free}."
    if np.isfinite(cohort):
        cheaper = f", or {_about(enrolling)} with new cases" if enrolling < 0.9 * cohort else ""
        return f"A plan reaches {aim} for {_about(cohort)} in this cohort{cheaper}."
    short = (
        f"This cohort cannot reach {aim}: every cell for sale, for "
        f"{market.cohort_cost:,.10g}, gives {best:.3g}. " * bool(len(market.open))
    )
    if np.isfinite(enrolling):
        return f"{short}With new cases, a plan reaches {aim} for {_about(enrolling)}."
    return (
        f"{short}New cases do not reach {aim} within their cap, the variables for sale and "
        f"{MOST_NEW_CELLS:,} cells."
    )


def _about(money: float) -> str:
    rounded = float(f"{money:.3g}")
    return f"about {np.ceil(rounded) if rounded > 10 else rounded:,.10g}"
