"""The budget that a goal needs.

Before any data, or far beyond a pilot, `two_phase/grant.py` finds the design in closed form.
For a regression in a cohort with nothing measured, `ratio.py` works from a stated ratio.
Otherwise a search extends a geometric grid of budgets until each policy's curve has met the goal.
Between budgets it interpolates 1 / loss, or 1 / width^2, since both grow about in step with money.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bdl_pymc.acquisition.choice import checked_forecast, forecast_for
from bdl_pymc.buying.forecast import Curve
from bdl_pymc.buying.goal import Goal
from bdl_pymc.buying.losses.parameter import with_parameters
from bdl_pymc.buying.losses.targets import Target
from bdl_pymc.buying.problem import Cells, Costs, Problem
from bdl_pymc.data.cases import Cases, encode_cases, read_cases
from bdl_pymc.data.formats.sources import TableSource
from bdl_pymc.display import with_caveats
from bdl_pymc.errors import BDLError, TooLargeError, listing
from bdl_pymc.estimation.answers import Answers, warn_of
from bdl_pymc.model_based.forced import forced_doubts
from bdl_pymc.model_based.plug_in import PlugIn
from bdl_pymc.network.beliefnet import BeliefNet
from bdl_pymc.posterior.draws import Posterior
from bdl_pymc.posterior.sweep import draw_prior
from bdl_pymc.questions.question import Question, causal_caveats
from bdl_pymc.study.budgets.curve import POLICIES, Forecaster, answers_of, watched_queries
from bdl_pymc.study.budgets.designs import about, for_each_policy, roughness, table_of
from bdl_pymc.study.budgets.floor import Floor
from bdl_pymc.study.budgets.ratio import HOW_TO_STATE, StatedRatio, from_ratio
from bdl_pymc.study.state import MAX_PURCHASES
from bdl_pymc.two_phase.grant import MOST_STATES, Design, Grant, count_states, needed_by
from bdl_pymc.two_phase.rates import Rates, stated_rates, unstated
from bdl_pymc.two_phase.unmeasured import WHAT_TO_DO
from bdl_pymc.validation import generator

MOST_NEW_CELLS = 200_000  # the search for a budget goes no further
_FAR_BEYOND = 3  # a study this many times its pilot is designed as a new one
_PILOT_DRAWS = 800
_UNSTEADY = 0.1  # an MCSE, as a share of its budget
_GRID_RATIO = 1.2
_FIRST_STAGE = 32  # the first stage of the grid ends at this many of the cheapest purchase
_LEAST_GROWTH, _MOST_GROWTH = 3, 8  # from the end of one stage to the end of the next


def budget_needed(
    idata: xr.DataTree | BeliefNet,
    *,
    expected_kl: float | None = None,
    width: float | None = None,
    power: float | None = None,
    queries: str | Sequence[str] | None = None,
    cases: TableSource | None = None,
    ratio: float | None = None,
    share: float | None = None,
    spread: float | None = None,
    costs: Costs = None,
    new_cases: bool | int | None = None,
    target: Target = None,
    enrolment_cost: float | None = None,
    unavailable: Cells = None,
    explore: float | None = None,
    random_seed: Any = 0,
    method: str = "auto",
    replicates: int | None = None,
    cores: int | None = None,
    progressbar: bool = True,
) -> pd.DataFrame:
    """The money and the cases that a goal needs: a width, a power, or a level of J.

    Parameters
    ----------
    idata
        A trace; or, before any data, a net whose `tables` are the rates to assume. If its prior
        says how sure they are, as `with_prior(200, "tables")` does, the goal is met on average.
    expected_kl
        A goal for J, or for the target's loss. Give this, `width` or `power`.
    width
        A goal for the widest 95% interval among the `queries` and the questions in the target.
    power
        A goal for the probability that the 95% interval of one difference or ratio excludes no
        effect. With a trace, it allows for how little is yet known of the effect.
    queries
        The questions whose intervals must narrow. The plan aims at them, and not at the study's
        question, unless a `target` says otherwise.
    cases
        With a net, a table of the cases at hand that holds only their cheap columns.
    ratio
        The odds or hazard ratio to detect, where the question is one term of a logistic or Cox
        regression, and the cohort has no result for it yet. It needs a `power`, and one of the
        next two. Only the cohort is priced, and `attrs["cohort_best"]` is a power.
    share
        For an exposure with two states, the share of the cases that are in the second.
    spread
        For a number, the standard deviation of its term, in the unit that the ratio is for.
    costs, new_cases, target, enrolment_cost, unavailable, explore
        As in `plan_probes`.
    random_seed, method, replicates, cores, progressbar
        As in `budget_curve`. Stated rates need no `method`.

    Returns
    -------
    pandas.DataFrame
        By policy, the budget needed within this `cohort`, and the one needed `with_new_cases`,
        each with its MCSE. The row `whole_cases` measures everything in one case after another,
        as a textbook does. Infinity means out of reach, and NaN that there is no cohort. Even with
        `new_cases=False`, new cases are priced if the cohort falls short; if it does not, that
        column is NaN. `cases` counts those, old or new, on which the last budget is spent.

        `attrs["verdict"]` says it in words. By policy, `attrs["enrolled"]` counts the new cases,
        and `attrs["tests"]` each test. `attrs["strata"]` says whom a two-phase design tests.
        `attrs["cohort_best"]` is what buying every open cell would give. `attrs["floor"]` is what
        endless new cases would leave, if the cells on offer cannot identify the aim, and otherwise
        0. `attrs["remedies"]` lists the variables that would.

    Examples
    --------
    >>> import bdl_pymc as bdl
    >>> coin = bdl.BeliefNet({"A": ["tails", "heads"]}, tables={"A": [0.5, 0.5]})
    >>> int(bdl.budget_needed(coin, width=0.1, queries="A=heads").at["whole_cases", "cases"])
    385
    """
    if sum(level is not None for level in (expected_kl, width, power)) != 1:
        raise BDLError("Give one goal: expected_kl, or the width or the power for some queries.")
    rng = generator(random_seed)
    if isinstance(idata, BeliefNet):
        net, answers = idata, None
        frame = None if cases is None else read_cases(cases, net)
        held = encode_cases(net, frame, uses_weights=ratio is not None)
        net = net.for_cases(held.covariates)
    elif cases is not None:
        raise BDLError("A trace has its own cases. `cases` goes with a net that states its rates.")
    else:
        answers = Answers.of(idata)
        net, held = answers.posterior.net, answers.posterior.cases
        target = with_parameters(answers.posterior, target)
    net.require_graph()
    if target is None and expected_kl is None:
        target = queries
    problem = Problem.of(net, held, costs, new_cases, enrolment_cost, unavailable, target, explore)
    asked = watched_queries(problem, queries) if expected_kl is None else []
    goal = Goal.of(expected_kl, width, power, problem.loss.kind, asked)

    if any(value is not None for value in (ratio, share, spread)):
        posterior = answers.posterior if answers else _before_any_fit(net, held, rng)
        return from_ratio(posterior, problem, goal, StatedRatio(ratio, share, spread))
    if answers and (lack := answers.lack([*asked, *problem.loss.queries])):
        raise BDLError(
            f"{lack.reason} So the cases cannot give a budget. {HOW_TO_STATE} {WHAT_TO_DO}"
        )

    has_no_data = answers is None or (not len(held.ids) and answers.posterior.method != "attached")
    if has_no_data and asked and _has_rates(problem, asked):
        warn_of(forced_doubts(net, asked))
        return _from_rates(problem, asked, goal, stated_rates(net, rng))
    if cases is not None:
        raise BDLError("`cases` needs stated rates, and a width or a power as the goal.")
    answers = answers or answers_of(net, rng)
    forecast = checked_forecast(answers, problem, asked)
    forecaster = Forecaster(forecast, rng, method, replicates, cores, progressbar)
    return _from_draws(answers, forecaster, goal.as_width(forecast.answers))


def _before_any_fit(net: BeliefNet, cases: Cases, rng: np.random.Generator) -> Posterior:
    """A design from a stated ratio reads only the cases, so any one set of tables will do."""
    return Posterior.of_states(net, cases, draw_prior(net, 1, rng)[None], method="exact")


def _has_rates(problem: Problem, asked: Sequence[Question]) -> bool:
    """Whether to design from stated rates, and not from the prior's draws. Or else, why neither."""
    net = problem.net
    if net.tables is None and problem.hidden.any():  # the prior may then decide the answer for ever
        return False
    if not all(question.is_function_of_tables for question in asked):
        raise BDLError(
            "Stated rates serve questions that are made of P() and odds(). For a mean, a "
            f"regression or an effect among the exposed, fit a pilot. {HOW_TO_STATE}"
        )
    needed = needed_by(net, asked)
    absent = [name for name in unstated(net) if needed[net.index(name)]]
    if absent:
        raise BDLError(
            f"With no data, a budget depends on the rates that you expect, and {listing(absent)} "
            "has none. Give the net `tables` (in a file, `table`), state them to `bdl budget` as "
            f'in --rate "P({absent[0]}={net.states[absent[0]][-1]})=0.2", or fit a pilot.'
        )
    is_small = count_states(net, needed) <= MOST_STATES
    is_centred = net.tables is None or np.allclose(net.centre, net.flatten(net.tables))
    if not is_small and not is_centred:
        raise TooLargeError(
            f"The question's variables and their ancestors have over {MOST_STATES:,} joint states. "
            "State the rates of only those that the study will measure, or fit a pilot."
        )
    return is_small


def _from_rates(
    problem: Problem, asked: Sequence[Question], goal: Goal, rates: Rates
) -> pd.DataFrame:
    net, is_unsure = problem.net, len(rates.draws) > 1
    # With no tables, the prior is no mere guess: the fit will count it too.
    grant = Grant(problem, goal, rates, counts_rates=net.tables is None and is_unsure)
    designs = {"cohort": grant.designs(0)} if grant.cohort else {}
    if problem.new_cases or not designs or np.isinf(designs["cohort"]["planned"].cost):
        designs["with_new_cases"] = grant.designs(problem.new_cases or np.inf)
    if not grant.cohort:
        designs["with_new_cases"] = for_each_policy(designs["with_new_cases"])
    result = table_of(designs)
    last = list(designs.values())[-1]
    planned = last["planned"]
    remedies = [] if grant.is_identified else grant.remedies()
    if not grant.is_identified:
        verdict = (
            f"The goal of {goal} is out of reach: the variables for sale cannot identify the "
            f"answer. Give {' or '.join(remedies) or 'more of the others'} a price."
        )
    elif np.isinf(planned.cost):
        verdict = f"No design reaches {goal} with the new cases that may be enrolled."
    else:
        verdict = f"A design reaches {goal} for {about(planned.cost)}. {_in_cases(last)}"
        if grant.cohort and np.isinf(designs["cohort"]["planned"].cost):
            verdict = f"The {grant.cohort:,} cases at hand are too few. {verdict}"
    result.attrs |= {"method": "rates", "cohort_best": np.nan, "verdict": verdict}
    floor = 0.0 if grant.is_identified else np.inf
    result.attrs |= {"floor": floor, "floor_mcse": 0.0, "remedies": remedies}
    result.attrs["assumed"] = dict(zip(map(str, asked), grant.assumed.tolist(), strict=True))
    notes = ["The goal is met on average over the stated uncertainty."] if is_unsure else []
    if planned.mcse > _UNSTEADY * planned.cost:
        notes.append(
            "That uncertainty is so wide that the budget is unsteady. Narrow it, if you can."
        )
    return with_caveats(result, [*notes, *roughness(last), *causal_caveats(asked)])


def _from_draws(answers: Answers, forecaster: Forecaster, goal: Goal) -> pd.DataFrame:
    problem, asked = forecaster.forecast.problem, forecaster.forecast.watched
    most_cases = MOST_NEW_CELLS // max(len(problem.variables), 1)
    caps = {"cohort": 0, "with_new_cases": min(problem.new_cases or np.inf, most_cases)}
    designs: dict[str, dict[str, Design]] = {}
    best: dict[str, float] = {}
    used, floor, notes = "gaussian", Floor(0.0, 0.0, []), []
    follows_tables = not forecaster.forecast.why_not_simulated
    if follows_tables:
        floor = Floor.of(answers.posterior, problem, asked, goal)

    for column, cap in caps.items():
        if column == "with_new_cases" and not problem.new_cases and best["cohort"] <= goal.level:
            continue
        falls_short = cap and best["cohort"] > goal.level
        if falls_short and follows_tables:
            large = _beyond_pilot(answers, forecaster, goal)
            if large:
                designs[column] = for_each_policy(large)
                used, notes = "rates", roughness(large)
                continue
        capped = replace(problem, new_cases=cap)
        limit = capped.cohort_cost + cap * capped.case_cost  # which buys everything
        if cap == most_cases and capped.case_cost:  # a cap slows a plan, and this one does not bind
            capped = replace(capped, new_cases=np.inf)
        if cap == most_cases and floor.level:
            best[column] = floor.level
        else:
            # It has a forecast of its own, since roughness there says nothing of the search.
            spendthrift = replace(forecaster, forecast=forecast_for(answers, capped, asked))
            best[column] = _with_everything(spendthrift, goal, limit)
        within = replace(forecaster, forecast=forecast_for(answers, capped, asked))
        if within.method != "gaussian" and follows_tables and within.forecast.is_unidentified:
            used = "simulation"
        needed = np.tile([np.inf, np.nan], (len(POLICIES), 1))
        if best[column] <= goal.level:
            needed, was_simulated = _search(within, goal, limit)
            if was_simulated:
                used = "simulation"
        found = {
            policy: _purchases(within, policy, *money)
            for policy, money in zip(POLICIES, needed, strict=True)
        }
        designs[column] = found | {"whole_cases": found["round_robin"]}

    result, last = table_of(designs), list(designs.values())[-1]
    verdict = _verdict(result.loc["planned"], goal, best["cohort"], problem, floor)
    if goal.is_width and 0 < last["planned"].cost < np.inf:
        verdict += f" {_in_cases(last)}"
    if not len(problem.for_sale):
        result[["cohort", "cohort_mcse"]] = np.nan
        if problem.net.tables is not None and not goal.is_width:
            notes = ["This goal is worked out from the prior. A width or a power uses the tables."]
    result.attrs |= {"method": used, "cohort_best": best["cohort"], "verdict": verdict}
    result.attrs |= {"floor": floor.level, "floor_mcse": floor.mcse, "remedies": floor.remedies}
    return with_caveats(result, [*notes, *causal_caveats([*asked, *problem.loss.queries])])


def _beyond_pilot(answers: Answers, forecaster: Forecaster, goal: Goal) -> dict[str, Design] | None:
    """Designs with the posterior for their rates, if the new cases will dwarf the present ones."""
    problem, asked = forecaster.forecast.problem, forecaster.forecast.watched
    posterior, net, draws = answers.posterior, answers.posterior.net, answers.posterior.draws
    if not goal.is_width or forecaster.method != "auto" or problem.hidden.any():
        return None
    if not all(isinstance(answers.estimator(question), PlugIn) for question in asked):
        return None
    if count_states(net, needed_by(net, asked)) > MOST_STATES:
        return None
    rates = Rates(posterior.mean, draws[:: max(len(draws) // _PILOT_DRAWS, 1)])
    afresh = replace(problem, cases=encode_cases(net, None), for_sale=problem.for_sale[:0])
    grant, cap = Grant(afresh, goal, rates, counts_rates=True), problem.new_cases or np.inf
    is_far = grant.whole_cases(cap).cases > _FAR_BEYOND * len(problem.for_sale)
    return grant.designs(cap) if is_far else None


def _purchases(forecaster: Forecaster, policy: str, budget: float, mcse: float) -> Design:
    """What a policy buys with a budget, on average."""
    problem = forecaster.forecast.problem
    if np.isinf(budget):
        return Design()
    if policy == "planned":
        tests, present, enrolled = forecaster.forecast.workload(budget, forecaster.rng)
    else:
        share = min(budget / problem.cohort_cost, 1) if problem.cohort_cost else 1
        enrolled = max(budget - problem.cohort_cost, 0) / (problem.case_cost or np.inf)
        tests = share * problem.for_sale.sum(axis=0) + enrolled * np.isfinite(problem.costs)
        # At random, a case has as many tickets as it has cells for sale.
        tickets = problem.for_sale.sum(axis=1)
        if policy != "random":
            tickets = tickets.clip(0, 1)
        present = (1 - (1 - share) ** tickets).sum()
    counts = dict(zip(problem.net.variables, map(round, tests), strict=True))
    counts = {name: count for name, count in counts.items() if count}
    return Design(budget, mcse, round(present) + round(enrolled), round(enrolled), counts)


def _in_cases(designs: dict[str, Design]) -> str:
    """Say what the plan buys, and what it saves."""
    planned, whole = designs["planned"], designs["whole_cases"]
    tests = ", ".join(f"{name} in {count:,}" for name, count in planned.tests.items())
    steps = []
    if planned.enrolled:
        steps.append(f"enrols {planned.enrolled:,} cases")
    if planned.tests:
        steps.append(f"measures {tests}")
    text = f"It {', and '.join(steps) or 'buys nothing'}."
    if not planned.cost < 0.99 * whole.cost < np.inf:
        return text
    saving = 1 - planned.cost / whole.cost
    return (
        f"{text} That saves {saving:.0%} on {whole.cases:,} whole cases, for {about(whole.cost)}."
    )


def _with_everything(forecaster: Forecaster, goal: Goal, limit: float) -> float:
    """What buying every cell gives. The order does not matter, so whole cases stand for all."""
    budgets = np.array([limit])
    if forecaster.forecast.problem.most_purchases(limit) <= MAX_PURCHASES:
        curve = forecaster.predict(budgets, ["round_robin"]).curves["round_robin"]
    else:  # too many to simulate, and so many that the start's few counts hardly matter
        curve = forecaster.forecast.curve(budgets, "round_robin", forecaster.rng)
    return float(goal.measure(curve).values[0])


def _search(forecaster: Forecaster, goal: Goal, limit: float) -> tuple[np.ndarray, bool]:
    """Each policy's budget and its error, for a goal that `limit` can buy; and if it simulated."""
    first = min(forecaster.forecast.problem.cheapest_purchase(), limit)
    budgets: list[float] = []
    stages: dict[str, list[Curve]] = {name: [] for name in POLICIES}
    grid = np.unique([0, *_grid(first / _GRID_RATIO, min(_FIRST_STAGE * first, limit))])
    while True:
        try:
            prediction = forecaster.predict(grid)
        except TooLargeError as error:
            raise TooLargeError(
                f"The search for this goal's budget had to stop. {error}"
            ) from error
        budgets += grid.tolist()
        for name, curve in prediction.curves.items():
            stages[name].append(goal.measure(curve))
        needed = np.array([_crossing(budgets, stages[name], goal) for name in POLICIES])
        short, top = np.isinf(needed[:, 0]), budgets[-1]
        if top >= limit or not short.any():
            needed[short] = limit, 0  # every policy has then bought the same cells
            return needed, prediction.method == "simulation"
        worst = max(curves[-1].values[-1] for curves in stages.values())
        growth = 2 * goal.precision(goal.level) / goal.precision(worst)
        grid = _grid(top, min(top * np.clip(growth, _LEAST_GROWTH, _MOST_GROWTH), limit))


def _grid(low: float, high: float) -> np.ndarray:
    """Space budgets geometrically, from above `low`, up to `high`."""
    if high == 0:
        return np.empty(0)
    steps = int(np.ceil(np.log(high / low) / np.log(_GRID_RATIO)))
    return np.geomspace(low, high, steps + 1)[1:]


def _crossing(budgets: list[float], stages: list[Curve], goal: Goal) -> tuple[float, float]:
    """The budget at which one policy's curve meets the goal, and the error of that."""
    values, errors = np.hstack(stages)
    precision = np.maximum.accumulate(goal.precision(values))
    met = precision >= goal.precision(goal.level)
    if not met.any():
        return np.inf, np.nan
    error = errors[np.argmax(met)]
    levels = goal.level + np.array([error, 0, -error])
    low, needed, high = np.interp(goal.precision(levels), precision, budgets)
    return needed, (high - low) / 2


def _verdict(planned: pd.Series, goal: Goal, best: float, problem: Problem, floor: Floor) -> str:
    cohort, enrolling = planned["cohort"], planned["with_new_cases"]
    if cohort == 0:
        has_free_cells = problem.for_sale[:, problem.costs == 0].any()
        free = ", once its free cells are collected" if has_free_cells else ""
        return f"The study reaches {goal} without spending more{free}."
    if np.isfinite(cohort):
        cheaper = f", or {about(enrolling)} with new cases" if enrolling < 0.9 * cohort else ""
        return f"A plan reaches {goal} for {about(cohort)} in this cohort{cheaper}."
    short = ""
    if problem.for_sale.any() or (len(problem.for_sale) and floor.level <= goal.level):
        short = (
            f"This cohort cannot reach {goal}: every cell for sale, for "
            f"{problem.cohort_cost:,.10g}, gives {best:.3g}. "
        )
    if short and not problem.for_sale.any():
        short = f"This cohort cannot reach {goal}: it gives {best:.3g}, with no cell to buy. "
    if np.isfinite(enrolling):
        return f"{short}With new cases, a plan reaches {goal} for {about(enrolling)}."
    if floor.level > goal.level:
        return short + floor.verdict(goal, problem)
    return (
        f"{short}New cases do not reach {goal} within their cap, the variables for sale and "
        f"{MOST_NEW_CELLS:,} cells."
    )
