"""The budget that a goal needs."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bdl_pymc.acquisition.market import Cells, Costs, Market
from bdl_pymc.acquisition.objective import Target
from bdl_pymc.errors import BDLError
from bdl_pymc.network.beliefnet import BeliefNet
from bdl_pymc.network.validation import checked_price, generator
from bdl_pymc.posterior.trace import from_trace
from bdl_pymc.study.budget import POLICIES, as_trace, budget_curve, named_queries
from bdl_pymc.study.gaussian_curves import GaussianCurves

MOST_NEW_CELLS = 200_000  # the search for a budget goes no further
_GRID = np.linspace(0, 1, 21) ** 2  # denser where the curves bend most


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
    options |= {"queries": list(map(str, asked)), "target": target, "random_seed": random_seed}
    options |= {"costs": costs, "enrolment_cost": enrolment_cost, "unavailable": unavailable}

    def curve(top: float, enrol: bool | int) -> pd.DataFrame:
        return budget_curve(idata, np.unique(top * _GRID).tolist(), new_cases=enrol, **options)

    everything = market.cohort_cost
    used = curve(everything, False)
    best = _measures(used, "planned", bool(asked))[0][-1]
    result = pd.DataFrame(index=pd.Index(POLICIES, name="policy"))
    result[["cohort", "cohort_mcse"]] = _crossings(used, goal, bool(asked))
    result[["with_new_cases", "with_new_cases_mcse"]] = np.nan
    if market.new_cases or best > goal:
        gaussian = GaussianCurves(posterior, market, target, asked)
        count = _whole_cases_needed(gaussian, goal, bool(asked))
        crossings = np.tile([np.inf, np.nan], (len(POLICIES), 1))
        if count is not None:
            enough = min(count, market.new_cases or count) * market.case_cost + everything
            used = curve(enough, new_cases or True)
            crossings = _crossings(used, goal, bool(asked))
        result[["with_new_cases", "with_new_cases_mcse"]] = crossings
    aim = f"a width of {goal:g}" if asked else f"J = {goal:g}"
    verdict = _verdict(result.loc["planned"], aim, best, everything, len(posterior.cases.codes))
    result.attrs = {"method": used.attrs["method"], "cohort_best": float(best), "verdict": verdict}
    return result


def _whole_cases_needed(gaussian: GaussianCurves, goal: float, by_width: bool) -> float | None:
    """Twice the forecast number or more, so that the grid spans every policy's crossing."""
    variables, count = len(gaussian.market.variables), 2
    while 0 < count * variables <= MOST_NEW_CELLS:
        measures = gaussian.with_whole_cases(count)
        if (measures[1:].max() if by_width else measures[0]) <= goal:
            return 2 * count
        count *= 2
    return None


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


def _verdict(planned: pd.Series, aim: str, best: float, everything: float, cases: int) -> str:
    cohort, enrolling = planned["cohort"], planned["with_new_cases"]
    if cohort == 0:
        return f"The study has reached {aim} without spending more."
    if np.isfinite(cohort):
        cheaper = f", or {_about(enrolling)} with new cases" if enrolling < 0.9 * cohort else ""
        return f"A plan reaches {aim} for {_about(cohort)} in this cohort{cheaper}."
    short = (
        f"This cohort cannot reach {aim}: every cell for sale, for {everything:,.10g}, gives "
        f"{best:.3g}. " * bool(cases)
    )
    if np.isfinite(enrolling):
        return f"{short}With new cases, a plan reaches {aim} for {_about(enrolling)}."
    return (
        f"{short}New cases do not reach {aim} within their cap, the variables for sale and "
        f"{MOST_NEW_CELLS:,} cells."
    )


def _about(money: float) -> str:
    return f"about {float(f'{money:.3g}'):,.10g}"
