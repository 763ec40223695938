"""The best rules for measuring new cases. The forecast designs them."""

from dataclasses import replace

import numpy as np
import xarray as xr
from threadpoolctl import threadpool_limits

from bdl_pymc.acquisition.choice import checked_forecast
from bdl_pymc.buying.losses.targets import Target
from bdl_pymc.buying.problem import Costs, Problem
from bdl_pymc.buying.protocol import Protocol
from bdl_pymc.errors import BDLError
from bdl_pymc.estimation.answers import Answers
from bdl_pymc.progress import PATIENCE, progress
from bdl_pymc.validation import checked_price


def design_protocol(
    idata: xr.DataTree,
    budget: float,
    costs: Costs = None,
    target: Target = None,
    enrolment_cost: float | None = None,
    *,
    new_cases: bool | int | None = None,
    max_gap: float | None = None,
    progressbar: bool = True,
) -> Protocol:
    """Design the rules for new cases: what to measure first, and what next given each result.

    The rules look only at what has been measured, so the gaps that they leave are ignorable, and
    `fit` needs no weights. One trace always gives one protocol. Where answers come from the cases,
    as with `net_for`, the chance of a test depends on a few conditions on the covariates.

    Parameters
    ----------
    idata
        The trace of a pilot, or of the study so far.
    budget
        The money for new cases.
    costs, target, enrolment_cost
        As in `plan_probes`.
    new_cases
        A cap on the cases, as in `plan_probes`. A budget that would enrol more is refused. Where no
        new cases are allowed at all, the protocol shows what enrolling would bring, and says so.
    max_gap
        How far above the best possible the loss may be, as a share. More gives fewer rules. The
        default is 0.01, or 0.04 in a net too large to enumerate.
    progressbar
        Show a bar on stderr if the work takes over two seconds.

    Returns
    -------
    Protocol
        Print it for its rules and forecast. `choices(case)` gives the chance of each next
        measurement, and `gap` bounds how far its loss is above the best possible.

    Examples
    --------
    >>> import bdl_pymc as bdl
    >>> net = bdl.BeliefNet({"smokes": ["no", "yes"], "scan": ["clear", "shadow"]},
    ...                     {"scan": ["smokes"]}, prior=50, costs={"scan": 30})
    >>> idata = bdl.fit(net, None, "exact", random_seed=1)
    >>> protocol = bdl.design_protocol(idata, 5000, target="P(scan=shadow | smokes=yes)")
    >>> [protocol.choices(case) for case in ({}, {"smokes": "yes"}, {"smokes": "no"})]
    [{'smokes': 1.0}, {'scan': 1.0}, {None: 1.0}]
    """
    answers = Answers.of(idata)
    net, cases = answers.posterior.net, answers.posterior.cases
    budget = checked_price("The budget", budget, finite=True)
    given = Problem.of(net, cases, costs, new_cases, enrolment_cost, None, target)
    problem, cap = replace(given, new_cases=np.inf), given.new_cases
    if max_gap is not None and not 0 < checked_price("max_gap", max_gap) < 1:
        raise BDLError(f"max_gap is a share between 0 and 1, such as 0.02, not {max_gap!r}.")
    _refuse_if_empty(problem, budget)
    with progress("Designing", None, progressbar, PATIENCE), threadpool_limits(1):
        protocol = checked_forecast(answers, problem).protocol(budget, cap, max_gap)
    if (cost := protocol.cost_per_case) > budget:
        raise BDLError(
            f"A budget of {budget:g} does not pay for one case, which costs {cost:.4g} on "
            "average under the best protocol."
        )
    if 0 < cap < round(budget / cost):
        raise BDLError(
            f"A budget of {budget:g} would enrol about {budget / cost:,.0f} cases, but "
            f"`new_cases` allows {cap:,}, which cost about {cap * cost:,.0f}. Lower the "
            "budget, raise `new_cases`, or make a plan, which spends more on each case."
        )
    if not cap:
        note = "The study allows no new cases, so this shows only what enrolling would bring."
        return replace(protocol, notes=(note, *protocol.notes))
    return protocol


def _refuse_if_empty(problem: Problem, budget: float) -> None:
    if not len(problem.variables):
        raise BDLError("No variable is for sale, so there is nothing for a protocol to measure.")
    if not problem.may_enrol_with(problem.variables):
        raise BDLError(
            "Every variable for sale is free, and so is enrolment, so no budget limits the study. "
            "Give some `costs`, or an `enrolment_cost`."
        )
    prices = (problem.price([variable], enrols=True) for variable in problem.variables)
    if budget < (cheapest := min(price for price in prices if price > 0)):
        raise BDLError(
            f"A budget of {budget:g} does not pay for one case, which costs at least {cheapest:g}."
        )
