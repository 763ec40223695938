"""`bdl budget` and `bdl allocate`: what a sum of money would teach."""

from __future__ import annotations

import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import Parameter

import bdl_pymc as bdl
from bdl_pymc.cli.buying import BuyingOptions
from bdl_pymc.cli.inputs import NetOptions, Prior, apply_options, load_study, named_numbers
from bdl_pymc.cli.output import (
    Overwrite,
    check_plot,
    print_json,
    print_table,
    save_plot,
    say,
    show,
)
from bdl_pymc.errors import BDLError

if TYPE_CHECKING:
    import pandas as pd

_STEPS = (0, 0.05, 0.1, 0.2, 0.3, 0.5, 0.75, 1)
_LOSSES = {
    "J": "Expected KL in nats",
    "variance": "Posterior variance (for a ratio, of its logarithm)",
    "loss": "Expected KL plus posterior variance",
}
_COLUMNS = (
    "planned buys as `bdl next` would; random buys any cell on sale; round_robin buys whole cases."
)
_HOW = {
    "rates": "Method: the large-sample variance at these rates.",
    "ratio": "Method: the large-sample variance at this ratio, given the cohort's outcomes.",
    "gaussian": "Method: a Gaussian forecast from the draws.",
    "simulation": "Method: simulation, the default for small counts or an aim not identified.",
}


def budget(
    source: Path | None = None,
    /,
    *,
    rate: list[str] | None = None,
    auc: list[str] | None = None,
    cases: Path | None = None,
    ratio: float | None = None,
    spread: float | None = None,
    budgets: Annotated[
        list[float] | None, Parameter(name=["--budgets", "--budget"], consume_multiple=True)
    ] = None,
    query: Annotated[list[str] | None, Parameter(name=["--query", "--question"])] = None,
    baselines: bool = False,
    goal_kl: float | None = None,
    goal_width: float | None = None,
    goal_power: float | None = None,
    method: Literal["auto", "gaussian", "simulation"] = "auto",
    replicates: int | None = None,
    cores: int | None = None,
    random_seed: int = 0,
    prior: Prior | None = None,
    plot: Path | None = None,
    overwrite: Overwrite = False,
    json: bool = False,
    buying: BuyingOptions | None = None,
) -> None:
    """Predict what money would teach, or the money that a goal needs.

    Parameters
    ----------
    source
        A trace (.nc) from `bdl fit`; or a net, whose tables are the rates to assume.
    rate
        In place of a file, a rate to assume, as "P(ill=yes | exposed=no)=0.08", or with the range
        that you think likely, as "P(exposed=yes)=0.1 to 0.16". Repeat for each rate.
    auc
        With --rate, how well a free score from the cheap columns predicts a variable, as NAME=0.8.
    cases
        A table of the cases at hand, with only their cheap columns.
    ratio
        The odds or hazard ratio to detect, in a cohort whose exposure is not measured yet. It goes
        with --goal-power, and with the exposure's share as a --rate, or else its --spread.
    spread
        For an exposure that is a number, its standard deviation in the unit that the ratio is for.
    budgets
        The sums to try. One sum stands for a range of them, from zero up to it.
    query
        Also predict the width of this query's 95% interval, such as "P(B=high | A)". May be
        repeated.
    baselines
        Add curves for the classical two-phase designs: balanced, and Neyman allocation.
    goal_kl
        Find the budget that brings J, or the target's loss, down to this.
    goal_width
        Find the budget that narrows every query's interval to this.
    goal_power
        Find the budget that gives a difference or a ratio this power, at the two-sided 5% level.
    method
        Forecast from the draws, or simulate the study. auto simulates where counts are small.
    replicates
        How many studies to simulate.
    cores
        How many of them to run at once.
    random_seed
        The seed of the random orders and the simulations.
    prior
        For a net: give every learned table this prior.
    plot
        Also save the curves as a picture, such as budget.png.
    json
        Print the result as JSON.
    """
    has_goal = any(goal is not None for goal in (goal_kl, goal_width, goal_power))
    if not budgets and (plot or not has_goal):
        alternative = "." if plot else ", or a goal with --goal-kl, --goal-width or --goal-power."
        raise BDLError(f"Give the sums to try, as in --budgets 1000{alternative}")
    check_plot(plot, source, overwrite=overwrite)
    arguments = (buying or BuyingOptions()).arguments()
    has_ratio = ratio is not None or spread is not None
    if has_ratio and (goal_power is None or budgets or auc or prior):
        raise BDLError("--ratio and --spread go with --goal-power alone, and take no --auc.")
    if has_ratio and bool(rate) == (spread is not None):
        raise BDLError(
            'With --ratio, give either the exposure\'s share, as in --rate "P(marker=yes)=20%", or '
            "for a number its standard deviation, as in --spread 0.8."
        )
    if not has_ratio and ((source is None) == (not rate) or (auc and not rate)):
        raise BDLError(
            'Give either a trace or a net, or rates such as --rate "P(ill=yes)=0.1" with any --auc.'
            " For a logistic or Cox regression, give --cases and --ratio."
        )
    if (rate or cases) and (budgets or prior or goal_kl is not None):
        raise BDLError("--rate and --cases go with --goal-width or --goal-power alone.")
    sheet: Any = cases
    questions = [*(query or ()), *arguments.get("target", ())]
    if has_ratio:
        study, sheet = _cohort(source, cases, questions, rate or [], [*arguments.get("costs", ())])
        arguments |= {"ratio": ratio, "spread": spread, "share": _share(study, rate)}
    elif source is None:
        study, sheet = _stated(rate or [], questions, auc, cases)
    else:
        study = _opened(source, prior, uses_tables=not budgets and goal_kl is None)
    arguments |= {"queries": query, "method": method, "replicates": replicates, "cores": cores}
    result: dict[str, Any] = {}
    if budgets:
        sums = budgets if len(budgets) > 1 else sorted({budgets[0] * step for step in _STEPS})
        curve = bdl.budget_curve(
            study, sums, baselines=baselines, random_seed=random_seed, **arguments
        )
        result |= {key: curve.attrs[key] for key in ("method", "loss", "caveats")}
        result["curve"] = curve
        if plot is not None:
            save_plot(bdl.plots.plot_budget(curve), plot, overwrite)
        if not json:
            _print_curve(curve)
    if has_goal:
        needed = bdl.budget_needed(
            study,
            expected_kl=goal_kl,
            width=goal_width,
            power=goal_power,
            cases=sheet,
            random_seed=random_seed,
            **arguments,
        )
        result["goal"] = needed.attrs | {"needed": needed}
        if not json:
            _print_needed(needed)
    if json:
        print_json(result)


def _opened(source: Path, prior: Prior | None, uses_tables: bool) -> Any:
    from bdl_pymc.posterior.trace import prior_description

    if source.suffix != ".nc":
        net = apply_options(bdl.read_network(source), NetOptions(prior=prior))
        if not uses_tables or net.tables is None:
            say(f"Prior: {net.prior_description}.")
        return net
    if prior is not None:
        raise BDLError(
            "A trace keeps the prior that it was fitted with. Give --prior to `bdl fit`."
        )
    trace = bdl.read_trace(source)
    say(f"Prior: {prior_description(trace)}.")
    return trace


def _stated(
    rates: list[str], questions: list[str], aucs: list[str] | None, cases: Path | None
) -> tuple[Any, pd.DataFrame | None]:
    """The net that the rates state, and the columns of the table that it names."""
    from bdl_pymc.data.cases import open_cases
    from bdl_pymc.data.study import Study
    from bdl_pymc.questions.grammar import Call, estimands_in, parse
    from bdl_pymc.study.budgets.ratio import HOW_TO_STATE
    from bdl_pymc.two_phase.rates import net_from_rates

    estimands = [estimand for text in questions for estimand in estimands_in(parse(text))]
    if any(isinstance(estimand, Call) and estimand.terms for estimand in estimands):
        raise BDLError(f"Rates alone cannot size a regression. {HOW_TO_STATE}")
    guesses = named_numbers("--auc", aucs, "0.8")
    sheet = None if cases is None else open_cases(cases, Study()).table.frame
    net = net_from_rates(rates, questions, guesses, sheet)
    if sheet is None:
        return net, None
    named = [name for name in net.variables if name in sheet]
    return net, sheet[named].assign(**{name: None for name in net.variables if name not in named})


def _cohort(
    source: Path | None,
    cases: Path | None,
    questions: list[str],
    rates: list[str],
    priced: list[str],
) -> tuple[Any, Any]:
    """For a stated ratio: a trace; or a net, which may come from the flags, and its cases."""
    from bdl_pymc.data.cases import open_cases
    from bdl_pymc.data.study import Study
    from bdl_pymc.study.budgets.cohort_net import cohort_net

    if source is not None and source.suffix == ".nc":
        return bdl.read_trace(source), cases
    if cases is None:
        raise BDLError("--ratio needs the cohort's outcomes: give --cases, or a trace.")
    if source is not None:
        return bdl.read_network(source), cases
    return cohort_net(questions, open_cases(cases, Study()).table.frame, rates, priced)


def _share(study: Any, rates: list[str] | None) -> float | None:
    from bdl_pymc.posterior.trace import net_of
    from bdl_pymc.study.budgets.cohort_net import stated_share

    if not rates:
        return None
    return stated_share(study if isinstance(study, bdl.BeliefNet) else net_of(study), rates)


def _print_curve(curve: pd.DataFrame) -> None:
    from bdl_pymc.study.budgets.curve import BASELINES, POLICIES

    names = [name for name in (*POLICIES, *BASELINES) if name in curve]
    loss = (_LOSSES[curve.attrs["loss"]], "", "_mcse")
    widths = [
        (f"Width of the 95% interval of {query}", f"_width {query}", f"_width_mcse {query}")
        for query in curve.attrs["queries"]
    ]
    sections = [*widths, loss] if curve.attrs["aims"] else [loss, *widths]
    for title, value, error in sections:
        table = curve[[policy + value for policy in names]].set_axis(names, axis=1)
        table["largest mcse"] = curve[[policy + error for policy in names]].max(axis=1)
        show(title)
        print_table(
            table, {"budget": ",.10g", "largest mcse": ".2g"} | dict.fromkeys(names, "#.4g")
        )
        show()
    show("\n".join([_COLUMNS, _HOW[curve.attrs["method"]], *curve.attrs["caveats"]]))


def _print_needed(needed: pd.DataFrame) -> None:
    import pandas as pd

    def money(amount: float, error: float) -> str:
        if math.isinf(amount):
            return "out of reach"
        text = f"{float(f'{amount:.3g}'):,.10g}"
        if error:
            text += f" (MCSE {float(f'{error:.2g}'):,.10g})"
        return text

    names = [name for name in ("cohort", "with_new_cases") if needed[name].notna().any()]
    columns = {name: list(map(money, needed[name], needed[f"{name}_mcse"])) for name in names}
    table = needed[[]].assign(**columns)
    tests = needed.attrs["tests"]
    counts = {"enrol": needed.attrs["enrolled"]} | {
        f"test {name}": {policy: by_variable.get(name, 0) for policy, by_variable in tests.items()}
        for name in dict.fromkeys(name for by_variable in tests.values() for name in by_variable)
    }
    for title, by_policy in counts.items():
        if title != "enrol" or needed.attrs["method"] != "ratio":
            table[title] = [f"{n:,}" if n > 0 else "" for n in by_policy.values()]
    for question, value in needed.attrs.get("assumed", {}).items():
        show(f"At these rates, {question} is {value:.3g}.")
    show("Budget needed")
    # Whole cases are what round_robin buys, and with only new cases so does random.
    alike = ["round_robin"]
    if needed.attrs["method"] == "rates":
        alike.append("random")
    elif needed.attrs["method"] == "ratio":  # with one cell to buy, a whole case is a random one
        alike.append("whole_cases")
    print_table(table.drop(alike, errors="ignore"))
    if needed.attrs["strata"]:
        show("\nWhom the planned design tests")
        formats = {"cases": ",.0f", "chance": ".0%", "tested": ",.0f"}
        print_table(pd.DataFrame(needed.attrs["strata"]), formats, index=False)
    show(f"\n{needed.attrs['verdict']}")
    show("\n".join([_HOW[needed.attrs["method"]], *needed.attrs["caveats"]]))


def allocate(
    network: Path,
    /,
    *,
    budget: float,
    method: Literal["optimal", "iga"] = "optimal",
    json: bool = False,
    net_options: NetOptions | None = None,
) -> None:
    """Share a budget among independent variables.

    Parameters
    ----------
    network
        A net with no arcs. For any other, use `bdl next --budget`.
    budget
        The money to spend.
    method
        The exact optimum, or the paper's incremental greedy allocation.
    json
        Print the result as JSON.
    """
    from bdl_pymc.acquisition.allocation import DirichletRisk

    net, _ = load_study(network, None, net_options)
    probes = bdl.allocate(net, budget, method)
    curves = {v: DirichletRisk(counts) for v, counts in net.unflatten(net.flat_prior).items()}
    table = probes.to_frame().assign(
        cost=[probes[v] * net.costs[v] if probes[v] else 0.0 for v in curves],
        kl_before=[curve(0) for curve in curves.values()],
        kl_after=[curve(probes[v]) for v, curve in curves.items()],
    )
    spent, after = probes.attrs["spent"], probes.attrs["expected_kl"]
    if json:
        print_json(
            {
                "method": method,
                "budget": budget,
                "spent": spent,
                "expected_kl": after,
                "allocation": table,
            }
        )
        return
    print_table(table, {"cost": ",.10g", "kl_before": ".6g", "kl_after": ".6g"})
    show(
        f"\nThis costs {spent:,.10g} of {budget:,.10g}. J should fall from "
        f"{table['kl_before'].sum():.6g} to {after:.6g} nats (exact)."
    )
