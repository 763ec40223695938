"""`bdl fit`, and `bdl crosscheck`, which fits by several samplers."""

from __future__ import annotations

import os
import sys
from contextlib import AbstractContextManager, nullcontext, redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from cyclopts import Parameter

import bdl_pymc as bdl
from bdl_pymc.cli.inputs import NetOptions, StateOptions, TableOptions, load_study
from bdl_pymc.cli.output import (
    MOST_ROWS_SHOWN,
    Output,
    Overwrite,
    Progressbar,
    check_output,
    check_plot,
    print_arc_probabilities,
    print_estimates,
    print_finding,
    print_json,
    print_table,
    save_plot,
    say,
    show,
)
from bdl_pymc.errors import BDLError, gathered_warnings, listing

if TYPE_CHECKING:
    from xarray import DataTree

    from bdl_pymc.checks.answer import Answer
    from bdl_pymc.estimation.answers import Answers
    from bdl_pymc.questions.question import Question

_LEAST_ARC = 0.2
DISAGREEMENT = 3  # the exit status; 1 and 2 are for bad input


def fit(
    network: Path,
    cases: Path | None = None,
    /,
    *,
    output: Output = None,
    question: list[str] | None = None,
    method: Literal["gibbs", "exact", "nuts", "pymc", "prior_imputation"] = "gibbs",
    draws: int = 1000,
    tune: int | None = None,
    chains: int = 4,
    cores: int | None = None,
    thin: int | None = None,
    random_seed: int | None = None,
    progressbar: Progressbar = True,
    overwrite: Overwrite = False,
    entries: bool = False,
    json: bool = False,
    net_options: NetOptions | None = None,
    table_options: TableOptions | None = None,
    state_options: StateOptions | None = None,
) -> None:
    """Fit a net's CPTs to a table with empty cells, and save the trace.

    Parameters
    ----------
    network
        A study file from `bdl init`, a net such as .toml or .bif, or a graph such as .dag. With
        --unknown-graph, the table alone will do.
    cases
        The table, one row a case. Without it, the trace holds the prior.
    output
        Where to save the trace, such as study.nc. The other commands read it. It holds the cases.
    question
        What the study is for, in place of a study file's. The trace keeps it. May be repeated.
    method
        The sampler. The others are checks on gibbs.
    draws
        Draws to keep from each chain.
    tune
        Draws to discard at the start of each chain.
    chains
        Independent chains.
    cores
        Chains to run at once. By default, one on each core.
    thin
        Gibbs sweeps for each draw.
    random_seed
        Makes the result repeatable. Without it, one is drawn. The trace keeps it either way.
    progressbar
        Show progress on stderr.
    entries
        Also print J and every CPT entry. With no question, those of a small net are the default.
    json
        Print the answer, J and every CPT entry as JSON.
    """
    from bdl_pymc.estimation.answers import Answers
    from bdl_pymc.io.traces import TRACE
    from bdl_pymc.questions.binding import all_queries

    check_output(output, network, cases, kind=TRACE, overwrite=overwrite)
    net, frame = load_study(network, cases, net_options, table_options, state_options)
    if cases is None and len(frame):  # the table stood in the place of the net
        cases = network
    if question:
        net = net.replace(study=net.study.but(question=question))
    asked = net.for_cases(frame[list(net.covariates)] if net.covariates and cases else None)
    questions = all_queries(asked, net.study.question) if net.study.question else []
    # With a question, the warnings belong beside its answer. PyMC draws its progress on stdout.
    gathering: AbstractContextManager = gathered_warnings() if questions else nullcontext([])
    with gathering as doubts:
        with redirect_stdout(sys.stderr):
            idata = bdl.fit(
                net, frame, method, draws, tune, chains, cores, random_seed, progressbar, thin=thin
            )
        answers = Answers.of(idata)
        posterior = answers.posterior
        answerable, unanswered = answers.answerable(questions), answers.why_unanswered(questions)
        found = _answer(answers, answerable) if answerable else None
    if found:
        doubts = list(dict.fromkeys(doubts + found.doubts))
    if cases is not None and net.study and network.suffix.lower() == ".toml":
        # Worklists pass this on, so that `bdl record` reads the table as it was read here.
        way = Path(os.path.relpath(network, cases.parent))
        idata["study"].attrs["study_file"] = way.as_posix()
    if output is not None:
        bdl.write_trace(idata, output, overwrite=overwrite, table=cases)
        caution = f" It holds the cases, so keep it as safe as {cases}." if cases else ""
        say(f"Saved the trace to {output}.{caution}")
    else:
        say("The trace was not saved. Add -o study.nc to use it in other commands.")
    # While tests can still bring an answer, the study goes on to `bdl next`.
    if not answerable and (lack := answers.lack(questions)) and not lack.variables:
        raise BDLError(unanswered)

    if json:
        kl = bdl.expected_kl(idata)
        print_json(
            {
                "trace": output,
                "method": method,
                "prior": net.prior_description,
                "notes": posterior.notes,
                "cases": len(frame),
                "expected_kl": kl.mean,
                "mcse": kl.mcse,
                "by_variable": kl.by_variable,
                "summary": None if net.graph else bdl.summary(idata).rename_axis("entry"),
                "arcs": bdl.arcs(idata) if net.graph else None,
                "answers": found and found.estimates.rename_axis("question"),
                "unanswered": unanswered,
                "doubts": doubts if questions else None,
                "assumptions": found and found.assumptions,
            }
        )
        return
    if found:
        for finding in found.findings:
            print_finding(finding)
    for doubt in doubts:
        show(f"Doubt: {doubt}")
    if found:
        show("\n".join([*found.assumptions, ""]))
    if questions:
        show(unanswered or "\n".join(_what_money_buys(answers)))
    elif posterior.notes:
        show("\n".join([*posterior.notes, ""]))
    if questions and entries:
        show()
    if net.graph and (entries or not questions):
        print_arc_probabilities(bdl.arcs(idata), _LEAST_ARC)
        show(f"\nExpected KL: {bdl.expected_kl(idata)}")
    elif entries or not questions:
        _print_tables(idata, entries or net.layout.size <= MOST_ROWS_SHOWN)


def _print_tables(idata: DataTree, with_entries: bool) -> None:
    if with_entries:
        print_estimates(bdl.summary(idata))
    else:
        show("The CPT entries are many: see `bdl query`, `bdl report`, --entries or --json.")
    kl = bdl.expected_kl(idata)
    shares = (kl.by_variable / (kl.mean or 1)).nlargest(5)
    show(f"\nExpected KL: {kl}")
    show("Largest shares: " + ", ".join(f"{name} {share:.0%}" for name, share in shares.items()))


def _answer(answers: Answers, questions: list[Question]) -> Answer:
    from bdl_pymc.checks.answer import answer  # slow to import, and a fit with no question skips it

    return answer(answers, questions)


def _what_money_buys(answers: Answers) -> list[str]:
    from bdl_pymc.acquisition.choice import forecast_for
    from bdl_pymc.acquisition.plans import plan_from
    from bdl_pymc.acquisition.shopping import example_budget, promises
    from bdl_pymc.buying.problem import Problem, forecast_caveats
    from bdl_pymc.checks.findings import forecast_in_words

    posterior = answers.posterior
    with gathered_warnings():  # they are about a plan, and `bdl next` gives them with it
        problem = Problem.of(posterior.net, posterior.cases)
        budget = example_budget(problem)
        try:
            plan = plan_from(forecast_for(answers, problem), budget, posterior.generator(None))
        except BDLError as error:
            return [f"What more money would buy cannot be said. {error}"]
    if plan.empty:
        return ["Nothing that is for sale would tell more."]
    asked = [*problem.loss.queries, *problem.loss.arc_questions]
    widths = forecast_in_words(plan, asked) + forecast_caveats(problem)
    if not problem.loss.queries:
        widths += promises(plan, problem.loss.estimate(answers).mean)[:1]
    spent = plan["cost"].sum()
    return [f"Suppose that you spend {spent:,.10g} more, as `bdl next` would advise.", *widths]


def crosscheck(
    network: Path,
    cases: Path | None = None,
    /,
    *,
    methods: Annotated[list[str] | None, Parameter(consume_multiple=True)] = None,
    draws: int = 1000,
    chains: int = 4,
    cores: int | None = None,
    random_seed: int | None = None,
    plot: Path | None = None,
    overwrite: Overwrite = False,
    json: bool = False,
    net_options: NetOptions | None = None,
    table_options: TableOptions | None = None,
    state_options: StateOptions | None = None,
) -> int:
    """Fit one study by several samplers, and compare them. Exits with 3 if any disagrees.

    Parameters
    ----------
    network
        The net, in any format that `bdl fit` reads.
    cases
        The table, one row a case.
    methods
        Two or more of exact, gibbs, nuts, pymc and prior_imputation. By default, those of the
        first four that suit the study's size.
    draws
        Draws to keep from each chain.
    chains
        Independent chains.
    cores
        Chains to run at once.
    random_seed
        Makes the result repeatable.
    plot
        Also save a picture, such as crosscheck.png.
    json
        Print the result as JSON.
    """
    check_plot(plot, network, cases, overwrite=overwrite)
    net, frame = load_study(network, cases, net_options, table_options, state_options)
    names = methods and [name.strip() for text in methods for name in text.split(",")]
    result = bdl.crosscheck(net, frame, names, random_seed, draws=draws, chains=chains, cores=cores)
    if plot is not None:
        save_plot(bdl.plots.plot_crosscheck(result), plot, overwrite)
    failed = result[~result["agrees"]]
    if json:
        print_json(
            {"reference": result.attrs["reference"], "agrees": failed.empty, "methods": result}
        )
    else:
        formats = dict.fromkeys(["mean_z", "spread_z", "limit"], ".1f")
        formats |= {"mcse": ".2g", "ess_per_second": ",.0f"}
        print_table(result.drop(columns=["agrees", "worst"]), formats)
        worst = listing(f"{method} (most in {entry})" for method, entry in failed["worst"].items())
        show(f"\nNot confirmed: {worst}." if worst else "\nAll methods agree at the 1% level.")
    return 0 if failed.empty else DISAGREEMENT
