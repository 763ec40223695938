"""`bdl next` and `bdl protocol`, and the flags that say what is for sale and what to learn."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter

import bdl_pymc as bdl
from bdl_pymc.cli.inputs import parse_costs
from bdl_pymc.cli.output import (
    Output,
    Overwrite,
    Progressbar,
    check_output,
    check_plot,
    print_json,
    print_table,
    save_plot,
    say,
    show,
)
from bdl_pymc.errors import BDLError, listing

if TYPE_CHECKING:
    import pandas as pd

    from bdl_pymc.buying.losses.loss import Loss
    from bdl_pymc.posterior.draws import Posterior

MOST_KINDS_SHOWN = 25
_FORECAST = ("loss", "expected_kl", "predicted_kl", "mcse", "lead", "gap", "covers", "notes")
_PRINTED = ("rules", "budget", "cases", "cost_per_case", *_FORECAST)


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class BuyingOptions:
    """What may be bought, and what for. A study file gives the defaults.

    Parameters
    ----------
    cost
        The price of one cell, as NAME=PRICE; inf means not for sale. Repeat for each variable.
    new_cases
        Whether new cases may be enrolled, as they may by default.
    max_new_cases
        Enrol at most this many.
    enrolment_cost
        The price of enrolling one new case, on top of its cells.
    unavailable
        A table, with the columns case and variable, of cells that can no longer be bought.
    target
        Learn this variable's table, or a query such as "P(B=high | A)", in place of the whole
        net. `bdl next` also takes a parameter of the trace. May be repeated.
    explore
        The share of the budget to spread at random, so that every cell has a chance.
    """

    cost: list[str] | None = None
    new_cases: Annotated[bool | None, Parameter(negative="--no-new-cases")] = None
    max_new_cases: int | None = None
    enrolment_cost: float | None = None
    unavailable: Path | None = None
    target: list[str] | None = None
    explore: float | None = None

    def arguments(self) -> dict[str, Any]:
        """Those that were given, as keyword arguments of `plan_probes` and its kin."""
        from bdl_pymc.data.worklists.worklist import read_cells

        if self.new_cases is False and self.max_new_cases:
            raise BDLError("--no-new-cases and --max-new-cases contradict each other.")
        given = {
            "costs": parse_costs(self.cost),
            "new_cases": self.new_cases if self.max_new_cases is None else self.max_new_cases,
            "enrolment_cost": self.enrolment_cost,
            "unavailable": None if self.unavailable is None else read_cells(self.unavailable),
            "target": self.target,
            "explore": self.explore,
        }
        return {name: value for name, value in given.items() if value is not None}


def next(
    trace: Path,
    /,
    *,
    budget: float | None = None,
    output: Output = None,
    top: int = 10,
    random_seed: int | None = None,
    overwrite: Overwrite = False,
    json: bool = False,
    progressbar: Progressbar = True,
    buying: BuyingOptions | None = None,
) -> None:
    """List the cells to buy with a budget.

    Parameters
    ----------
    trace
        A trace from `bdl fit`.
    budget
        The money to spend. Without it, the best single cells are ranked instead.
    output
        Also write a worklist (.csv or .xlsx) with an empty result column, for `bdl record`.
    top
        How many cells to rank when there is no budget.
    random_seed
        Decides among cases that look alike. Without it, the same trace gives the same list.
    json
        Print every purchase as JSON.
    progressbar
        Show progress on stderr, if a plan takes over two seconds.
    """
    from bdl_pymc.buying.losses.parameter import with_parameters
    from bdl_pymc.buying.problem import Problem
    from bdl_pymc.data.design_files import file_name
    from bdl_pymc.data.table import TABLE_FILE
    from bdl_pymc.data.worklists.lines import ROUND_COLUMN
    from bdl_pymc.data.worklists.worklist import (
        STUDY_COLUMN,
        check_worklist_name,
        design_place,
        would_lose,
    )
    from bdl_pymc.files import check_writable
    from bdl_pymc.posterior.trace import from_trace

    buying = buying or BuyingOptions()
    if buying.explore is not None and budget is None:
        raise BDLError("--explore needs a --budget.")
    if output is not None:
        if budget is None:
            raise BDLError("A worklist needs a --budget.")
        check_output(output, trace, buying.unavailable)
        check_worklist_name(output)
    idata, arguments = bdl.read_trace(trace), buying.arguments()
    posterior = from_trace(idata, uses_weights=True)
    arguments["target"] = with_parameters(posterior, buying.target)
    problem = Problem.of(posterior.net, posterior.cases, **arguments)
    say(f"Prior: {posterior.prior_description}.")
    if budget is None:
        ranking = bdl.rank_probes(idata, top=top, random_seed=random_seed, **arguments)
        _print_ranking(ranking, problem.loss, json)
        return

    # An old worklist loses nothing by its results once the trace holds them.
    known = posterior.net.decode(posterior.cases.codes, posterior.cases.ids)
    if output is not None:
        check_writable(output, lambda old: would_lose(old, known), overwrite)
    plan = bdl.plan_probes(
        idata, budget, random_seed=random_seed, progressbar=progressbar, **arguments
    )
    kl = bdl.expected_kl(idata, target=problem.target)
    say(f"Forecast: {plan.attrs['forecast']}.")
    if problem.explore:
        say(f"A share of {problem.explore:g} of the budget is held back for cells drawn at random.")
    if output is not None:
        study_file = idata["study"].attrs.get("study_file")
        lines = plan.assign(**{STUDY_COLUMN: study_file}) if study_file else plan
        bdl.write_worklist(lines, output, overwrite=overwrite, known=known)
        say(f"Wrote {len(plan):,} cells to {output}.")
        if ROUND_COLUMN in plan:
            folder, _ = design_place(output, plan.attrs.get(TABLE_FILE))
            design = os.path.relpath(folder / file_name(plan[ROUND_COLUMN].iloc[0]))
            say(f"Its probabilities are in {design}, for `bdl record`. Do not send that with it.")
    if json:
        print_json(
            {
                "budget": budget,
                "explore": problem.explore,
                "spent": plan["cost"].sum(),
                "expected_kl": kl.mean,
                "mcse": kl.mcse,
                "predicted_kl": plan["predicted_kl"].iloc[-1] if len(plan) else kl.mean,
                "refit_after": plan.attrs["refit_after"],
                "stopped": plan.attrs["stopped"],
                "forecast": plan.attrs["forecast"],
                "loss": plan.attrs["loss"],
                "widths": plan.attrs["widths"],
                "caveats": plan.attrs["caveats"],
                "plan": plan,
            }
        )
    else:
        _print_plan(posterior, plan, budget, kl.mean)


def _print_ranking(ranking: pd.DataFrame, loss: Loss, json: bool) -> None:
    is_relative = ranking["mcse"].hasnans  # as in a first round, whose caveat says what a gain is
    if json:
        print_json({"ranking": ranking, "loss": loss.kind, "caveats": ranking.attrs["caveats"]})
    else:
        shown = ranking.drop(columns="mcse") if is_relative else ranking
        print_table(shown, {"case": "", "cost": "g", "mcse": ".2g"}, index=False)
        for caveat in ranking.attrs["caveats"]:
            show(caveat)
    if loss.kind == "variance" and not is_relative:
        say(f"A gain is the expected fall in the variance of {listing(loss.names)}.")
    say("Each gain is for that cell alone, and gains do not add up. For a plan, give --budget.")


def _print_plan(posterior: Posterior, plan: pd.DataFrame, budget: float, before: float) -> None:
    from bdl_pymc.acquisition.shopping import promises, shopping_list

    if plan.empty:
        show(f"Nothing to buy: no cell that would teach anything is for sale within {budget:g}.")
        return
    kinds = shopping_list(plan, posterior)
    print_table(kinds.head(MOST_KINDS_SHOWN), {"cost": ",.10g"}, index=False)
    if len(kinds) > MOST_KINDS_SHOWN:
        show(f"... and {len(kinds) - MOST_KINDS_SHOWN:,} more. -o or --json lists them all.")
    # Someone who started from a question has no use for its loss in nats.
    has_question = posterior.net.study.question and plan.attrs["widths"]
    first, *others = promises(plan, None if has_question else before) or [""]
    spent = f"{plan['cost'].sum():,.10g} of {budget:,.10g}"
    sentences = [
        f"{len(plan):,} cells in {plan['case'].nunique():,} cases cost {spent}. {first}",
        *others,
    ]
    show("\n" + "\n".join([*sentences, *plan.attrs["caveats"]]))


def protocol(
    trace: Path,
    /,
    *,
    budget: float,
    target: list[str] | None = None,
    cost: list[str] | None = None,
    enrolment_cost: float | None = None,
    max_gap: float | None = None,
    output: Output = None,
    plot: Path | None = None,
    overwrite: Overwrite = False,
    json: bool = False,
    progressbar: Progressbar = True,
) -> None:
    """Design the rules by which to measure new cases. A study file gives the defaults.

    Parameters
    ----------
    trace
        A trace from `bdl fit`, of a pilot or of the study so far.
    budget
        The money for new cases.
    target
        Learn this variable's table, or a question such as "P(B=high | A)", in place of the whole
        net. May be repeated.
    cost
        The price of one cell, as NAME=PRICE; inf means not for sale. Repeat for each variable.
    enrolment_cost
        The price of enrolling one new case, on top of its cells.
    max_gap
        How far above the best possible the loss may be, as a share. More gives fewer rules. The
        default is 0.01, or 0.04 in a net too large to enumerate.
    output
        Save the protocol (.json), for `bdl.read_protocol`.
    plot
        Save the rules as a picture of a tree: .png, .svg or .pdf.
    json
        Print the rules and the forecast as JSON.
    progressbar
        Show progress on stderr, if the work takes over two seconds.
    """
    from bdl_pymc.posterior.trace import prior_description
    from bdl_pymc.study.protocol_files import PROTOCOL

    check_plot(plot, trace, overwrite=overwrite)
    if output is not None and output.suffix.lower() != ".json":
        raise BDLError(f"Cannot write {output}: a protocol's name ends in .json.")
    check_output(output, trace, kind=PROTOCOL, overwrite=overwrite)
    idata, costs = bdl.read_trace(trace), parse_costs(cost)
    say(f"Prior: {prior_description(idata)}.")
    found = bdl.design_protocol(
        idata, budget, costs, target, enrolment_cost, max_gap=max_gap, progressbar=progressbar
    )
    if json:
        widths = {question: width._asdict() for question, width in found.widths.items()}
        print_json({name: getattr(found, name) for name in _PRINTED} | {"widths": widths})
    else:
        show(str(found))
    if output is not None:
        bdl.write_protocol(found, output, overwrite=overwrite)
        say(f"Wrote {output}.")
    if plot is not None:
        save_plot(bdl.plots.plot_protocol(found), plot, overwrite)
