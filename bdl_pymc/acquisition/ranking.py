"""Every open cell, ranked by what buying it alone would teach. The forecast gives the gains."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bdl_pymc.acquisition.choice import checked_forecast
from bdl_pymc.acquisition.shopping import kinds_of_case, traits_of_leaders
from bdl_pymc.buying.forecast import CellGains, Forecast
from bdl_pymc.buying.losses.parameter import with_parameters
from bdl_pymc.buying.losses.targets import Target
from bdl_pymc.buying.problem import Cells, Costs, Problem, per_cost
from bdl_pymc.data.table import NEW_CASE
from bdl_pymc.data.worklists.purchases import case_column
from bdl_pymc.display import with_caveats
from bdl_pymc.errors import BDLError, whole_number
from bdl_pymc.estimation.answers import Answers, warn_of
from bdl_pymc.questions.question import causal_caveats

_MOST_FACTS = 10  # as many as fit beside a bar of `plot_gains`


def rank_probes(
    idata: xr.DataTree,
    costs: Costs = None,
    new_cases: bool | int | None = None,
    *,
    target: Target = None,
    enrolment_cost: float | None = None,
    unavailable: Cells = None,
    top: int | None = None,
    random_seed: Any = None,
) -> pd.DataFrame:
    """Rank the cells that can be bought, with the best value for money first.

    Gains do not add up, so use `plan_probes` to spend a budget.

    Parameters
    ----------
    idata
        A trace from `fit`, `attach` or `read_trace`.
    costs, new_cases, target, enrolment_cost, unavailable, random_seed
        As in `plan_probes`.
    top
        Score only this many leaders in full, which is quicker.

    Returns
    -------
    pandas.DataFrame
        `case`, `variable`, `cost`, `gain`, `gain_per_cost`, `mcse` and `kind`. The gain is the
        expected fall in the loss from buying that cell and no other. The kind says what is known
        of the case, and is empty if that is more than ten cells. With covariates, it lists which
        of the leaders' traits the case has. A case that does not exist yet
        is called "new". Equal cells come in random order.
        `attrs["loss"]` is as in `plan_probes`. While a question's variable has next to no results,
        each gain is a share of the largest, and has no `mcse`.

    Examples
    --------
    >>> import bdl_pymc as bdl
    >>> net = bdl.BeliefNet({"A": [0, 1], "B": [0, 1]}, prior={"A": 20, "B": 1})
    >>> idata = bdl.fit(net, method="exact", random_seed=1)
    >>> bdl.rank_probes(idata)["variable"].tolist()
    ['B', 'A']
    """
    answers = Answers.of(idata)
    posterior = answers.posterior
    target = with_parameters(posterior, target)
    problem = Problem.of(
        posterior.net, posterior.cases, costs, new_cases, enrolment_cost, unavailable, target
    )
    top = None if top is None else whole_number("top", top, 1)
    return ranking_from(checked_forecast(answers, problem), posterior.generator(random_seed), top)


def ranking_from(
    forecast: Forecast, rng: np.random.Generator, top: int | None = None
) -> pd.DataFrame:
    problem, ids = forecast.problem, forecast.problem.cases.ids
    if problem.new_cases and NEW_CASE in ids:
        raise BDLError(
            f"A case has the id {NEW_CASE!r}, which a ranking uses for a new case. Rename it."
        )
    cells = forecast.gains(top)
    warn_of(cells.doubts)
    prices = problem.cell_prices(cells.variables, enrols=cells.rows == len(ids))
    rates = np.where(cells.is_informative, per_cost(cells.gains, prices), 0)
    order = np.lexsort((rng.permutation(len(rates)), -cells.tie_break, -rates))[:top]
    ranking = pd.DataFrame(
        {
            "case": case_column(ids, cells.rows[order], [NEW_CASE]),
            "variable": np.array(problem.net.variables)[cells.variables[order]],
            "cost": prices[order],
            "gain": cells.gains[order],
            "gain_per_cost": rates[order],
            "mcse": cells.mcse[order],
            "kind": np.append(_kinds(forecast, cells), NEW_CASE)[cells.rows[order]],
        }
    )
    ranking.attrs |= {"forecast": forecast.name, "loss": problem.loss.kind}
    return with_caveats(ranking, causal_caveats(problem.loss.queries) + cells.caveats)


def _kinds(forecast: Forecast, cells: CellGains) -> np.ndarray:
    """Each case in words. With covariates no two are alike, so the leaders' traits serve."""
    net, cases = forecast.problem.net, forecast.problem.cases
    if not net.covariates:
        return kinds_of_case(net, cases.codes, _MOST_FACTS)
    rows = np.unique(cells.rows[cells.rows < len(cases.ids)])
    return traits_of_leaders(forecast.posterior, rows, np.bincount(cells.rows, cells.gains)[rows])
