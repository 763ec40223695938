"""A whole budget's purchases, with the loss that they should bring. The forecast chooses them."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bdl_pymc.acquisition.choice import checked_forecast
from bdl_pymc.buying.forecast import Forecast
from bdl_pymc.buying.losses.parameter import with_parameters
from bdl_pymc.buying.losses.targets import Target
from bdl_pymc.buying.problem import Cells, Costs, Problem
from bdl_pymc.data.table import TABLE_FILE
from bdl_pymc.errors import warn
from bdl_pymc.estimation.answers import Answers
from bdl_pymc.progress import PATIENCE, progress
from bdl_pymc.validation import checked_price


def plan_probes(
    idata: xr.DataTree,
    budget: float,
    costs: Costs = None,
    new_cases: bool | int | None = None,
    *,
    target: Target = None,
    enrolment_cost: float | None = None,
    unavailable: Cells = None,
    bundles: bool = True,
    explore: float | None = None,
    random_seed: Any = None,
    progressbar: bool = True,
) -> pd.DataFrame:
    """The cells to buy with a budget, in order.

    Where `new_cases`, `target`, `enrolment_cost` or `explore` is None, the net's study decides.
    With no study, new cases are unlimited and free to enrol, the aim is the whole net, and nothing
    is explored.

    Parameters
    ----------
    idata
        A trace from `fit`, `attach` or `read_trace`.
    budget
        The money to spend, in the units of the prices.
    costs
        Prices that replace the net's, for the variables named. Infinity means not for sale.
    new_cases
        Whether cases may be enrolled, or at most how many. They are called "new-1", "new-2", ...
    target
        What to learn: variables, or questions such as "P(B=high | A)". `net.variables` asks for
        the whole net where the study has a question. A parameter is a target too: a name in the
        posterior such as "beta", an element such as "beta[age]", or an array of draws.
    enrolment_cost
        Paid once for each new case, and included in the cost of its first cell.
    unavailable
        Cells that can no longer be bought, as (case, variable) pairs or a table of them.
    bundles
        Also weigh several cells of one case together, since some pay only with another.
    explore
        The share of the budget to spread at random over the cells that the plan leaves, so that
        every cell has a chance. They come last in the list.
    random_seed
        Decides which of several like cases are taken. Without it, the trace's own draws serve as
        the seed, so the same trace gives the same plan.
    progressbar
        Show a bar on stderr if the work takes over two seconds.

    Returns
    -------
    pandas.DataFrame
        `case`, `variable`, `cost`, and `predicted_kl` after that purchase, with its `mcse`. A
        bundle's fall is spread evenly over its cells. `probability` is the cell's inclusion
        probability: over seeds, that the whole plan holds it.
        `attrs["refit_after"]` is the number of purchases after
        which the prediction is unsafe, or None; a warning says the same.
        If nothing for sale can inform the target, the plan stops, and `attrs["stopped"]` says why.

        Each question in the target adds columns such as "predicted_width P(B=high)" and
        "predicted_width_mcse P(B=high)", for its 95% interval; `attrs["widths"]` has today's.
        `attrs["loss"]` says what `predicted_kl` holds: "J", a "variance", or a mixed "loss".
        `attrs["forecast"]` names the method: "Fisher", "two-phase" or "Bayes linear".
        A two-phase plan carries its whole design, which `write_worklist` and `record` pass on to
        the table, and has its tag in the column `bdl_round`.
        While a question's variable has next to no results, every prediction and width is NaN.
        `attrs["caveats"]` lists the sentences that are printed below the table.

    Examples
    --------
    >>> import bdl_pymc as bdl
    >>> net = bdl.BeliefNet({"A": [0, 1], "B": [0, 1]}, {"B": ["A"]}, {"A": 20, "B": 10})
    >>> idata = bdl.fit(net, method="exact", random_seed=1)
    >>> bdl.plan_probes(idata, budget=2)[["case", "variable", "cost"]]
        case variable  cost
    0  new-1        A   1.0
    1  new-1        B   1.0
    """
    answers = Answers.of(idata)
    posterior = answers.posterior
    problem = Problem.of(
        posterior.net,
        posterior.cases,
        costs,
        new_cases,
        enrolment_cost,
        unavailable,
        with_parameters(posterior, target),
        explore,
    )
    budget = checked_price("The budget", budget)
    rng = posterior.generator(random_seed)
    plan = plan_from(checked_forecast(answers, problem), budget, rng, bundles, progressbar)
    if TABLE_FILE in idata["study"].attrs:
        plan.attrs[TABLE_FILE] = idata["study"].attrs[TABLE_FILE]
    return plan


def plan_from(
    forecast: Forecast,
    budget: float,
    rng: np.random.Generator,
    bundles: bool = True,
    progressbar: bool = False,
) -> pd.DataFrame:
    """The plan as a table, with its warnings."""
    total = budget if budget < np.inf else None
    with progress("Planning", total, progressbar, PATIENCE) as advance:
        plan = forecast.plan(budget, rng, bundles, advance)
    if plan.refit_after is not None:
        warn(
            f"Refit after the first {plan.refit_after:,} of these {len(plan.rows):,} purchases. "
            "Some estimates rest on very few cases, so early results can change "
            "what is worth buying, and the prediction is rough."
        )
    if plan.stopped:
        warn(f"The plan spends only {plan.prices.sum():,.10g} of {budget:,.10g}. {plan.stopped}")
    return plan.to_frame()
