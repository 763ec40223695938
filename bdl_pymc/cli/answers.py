"""`bdl query`, `bdl predict` and `bdl report`: what a trace says."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

import bdl_pymc as bdl
from bdl_pymc.cli.buying import BuyingOptions
from bdl_pymc.cli.inputs import TableOptions, load_cases
from bdl_pymc.cli.output import (
    MOST_ROWS_SHOWN,
    Output,
    Overwrite,
    check_output,
    check_plot,
    print_estimates,
    print_finding,
    print_json,
    print_table,
    save_plot,
    say,
    show,
)
from bdl_pymc.errors import BDLError, listing


def query(
    trace: Path,
    /,
    *queries: str,
    given: list[str] | None = None,
    ci_prob: float = 0.95,
    overwrite: Overwrite = False,
    json: bool = False,
    accuracy: str | None = None,
    positive: list[str] | None = None,
    bounds: bool = False,
    missing_sensitivity: list[str] | None = None,
    odds_ratios: Annotated[list[float] | None, Parameter(consume_multiple=True)] = None,
    threshold: float | None = None,
    plot: Path | None = None,
) -> None:
    """Estimate a probability, a difference, a ratio or an effect, with its credible interval.

    Parameters
    ----------
    trace
        A trace from `bdl fit`.
    queries
        Such as "P(relapse=yes | central=unfavourable)", or just relapse=yes. A variable without a
        state stands for each of its states. Questions may use odds(), sets, ranges, do(), + - * /
        and log(), as in "P(death=1 | do(drug=1)) - P(death=1 | do(drug=0))". With no query, the
        study's question is answered, or else every CPT entry is listed.
    given
        A condition, as NAME=STATE, for queries that are written without one. May be repeated.
    ci_prob
        The probability that the interval holds.
    json
        Print the result as JSON.
    accuracy
        In place of queries: this variable's prevalence, and the sensitivity, specificity and
        predictive values of its children.
    positive
        For --accuracy, a state that counts as positive, if that is not evident. May be repeated.
    bounds
        Also give each answer's bounds over all ways to fill the empty cells.
    missing_sensitivity
        As NAME=STATE: also show how the answer moves if the odds of that state are higher or lower
        in the empty cells. May be repeated.
    odds_ratios
        The factors on those odds. By default they run from 0.1 to 10.
    threshold
        The value whose crossing tips the answer: by default 0 for a difference and 1 for a ratio.
    plot
        Save that analysis as a picture, such as tipping.png.
    """
    from bdl_pymc.checks.findings import regression, regressions_among
    from bdl_pymc.estimation.answers import Answers
    from bdl_pymc.estimation.queries import summary_with_caveats
    from bdl_pymc.questions.binding import all_queries
    from bdl_pymc.questions.regressions import INTERCEPT

    if given and (
        not queries or any(text.lstrip().startswith(("P(", "odds(")) for text in queries)
    ):
        raise BDLError("--given goes with a bare query, as in: relapse=yes --given stage=IV")
    if not missing_sensitivity and (odds_ratios or threshold is not None or plot):
        raise BDLError("--odds-ratios, --threshold and --plot go with --missing-sensitivity.")
    if (positive and not accuracy) or (accuracy and (queries or bounds or missing_sensitivity)):
        raise BDLError("--accuracy stands alone, or with --positive, as in: --accuracy infection")
    check_plot(plot, trace, overwrite=overwrite)
    idata = bdl.read_trace(trace)
    answers = Answers.of(idata)
    posterior = answers.posterior
    say(f"Prior: {posterior.prior_description}.")
    texts = [f"P({text} | {', '.join(given)})" if given else text for text in queries]
    texts = texts or list(posterior.net.study.question)
    questions = all_queries(posterior.net, texts) if texts and not accuracy else []
    if accuracy:
        estimates = bdl.accuracy(idata, accuracy, None, positive, ci_prob)
    elif texts:
        estimates = summary_with_caveats(answers, questions, ci_prob)
    elif bounds or missing_sensitivity:
        raise BDLError('A check on the gaps needs a question, such as "P(relapse=yes)".')
    else:
        estimates = bdl.summary(idata, ci_prob)
    caveats = estimates.attrs.get("caveats", [])
    result = {"ci_prob": ci_prob, "queries": estimates.rename_axis("query"), "caveats": caveats}
    limits = [bdl.checks.bounds(idata, text) for text in estimates.index] if bounds else []
    if bounds:
        result["bounds"] = list(map(vars, limits))
    if missing_sensitivity:
        if len(estimates) > 1:
            raise BDLError(f"--missing-sensitivity takes one question, not {len(estimates)}.")
        options: dict[str, Any] = {"odds_ratios": odds_ratios} if odds_ratios else {}
        states = _states(posterior.net, missing_sensitivity)
        curve = bdl.checks.missing_sensitivity(
            idata, texts[0], states, threshold=threshold, ci_prob=ci_prob, **options
        )
        result["missing_sensitivity"] = {**curve.attrs, "curve": curve}
        if plot is not None:
            save_plot(bdl.plots.plot_missing_sensitivity(curve).figure, plot, overwrite)  # type: ignore[arg-type]
    if json:
        print_json(result)
        return
    others = estimates
    for terms in regressions_among(questions):
        print_finding(regression(answers, terms, ci_prob), ci_prob)
        others = others.drop(index=[str(term) for term in terms if term.term != INTERCEPT])
    if len(others):
        print_estimates(others.drop(columns=["question", "estimator"], errors="ignore"), ci_prob)
    if accuracy:
        questions = all_queries(posterior.net, estimates["question"].tolist())
    for line in [*answers.estimators_in_words(questions), *caveats]:
        show(line)
    for limit in limits:
        show(str(replace(limit, caveats=())))
    if missing_sensitivity:
        show()
        print_table(curve, dict.fromkeys(curve.columns, ".4f") | {"mcse": ".5f"})
        show(curve.attrs["verdict"])


def _states(net: bdl.BeliefNet, pairs: list[str]) -> dict[str, str]:
    from bdl_pymc.questions.binding import queries_of
    from bdl_pymc.questions.probability import Probability

    match queries_of(net, ", ".join(pairs)):
        case [Probability(terms, (), ())] if all(term.operator == "=" for term in terms):
            return {term.variable: term.words[0] for term in terms}
    raise BDLError("--missing-sensitivity takes a variable and one state, as in vote=Y.")


def predict(
    trace: Path,
    cases: Path,
    /,
    variables: Annotated[list[str], Parameter(name=["--variables", "--variable"])],
    *,
    output: Output = None,
    ci_prob: float = 0.95,
    overwrite: Overwrite = False,
    json: bool = False,
    table_options: TableOptions | None = None,
) -> None:
    """Predict a variable for new cases, whichever of their cells are empty.

    Parameters
    ----------
    trace
        A .nc trace from `bdl fit`; or a network file with probabilities, taken as certain.
    cases
        The table of new cases.
    variables
        The variable to predict, or several. Any values that the table has for them are not used.
    output
        Where to write every prediction, as .csv, .tsv or .xlsx.
    ci_prob
        The probability that each interval holds.
    json
        Print every prediction as JSON.
    """
    from bdl_pymc.io.networks.formats import is_network
    from bdl_pymc.io.predictions import check_predictions_file, write_predictions
    from bdl_pymc.posterior.trace import net_of

    if output is not None:
        check_output(output, trace, cases)
        check_predictions_file(output, overwrite)
    source = bdl.read_network(trace) if is_network(trace) else bdl.read_trace(trace)
    net = source if isinstance(source, bdl.BeliefNet) else net_of(source)
    frame = load_cases(cases, net, table_options)
    predictions = bdl.predict(source, frame, variables, ci_prob)
    if known := [name for name in variables if frame[name].notna().any()]:
        say(f"The table's own values of {listing(known)} were not used.")
    if output is not None:
        write_predictions(predictions, output, overwrite, cases)
        say(f"Wrote predictions for {len(frame):,} cases to {output}.")
    if json:
        print_json({"ci_prob": ci_prob, "predictions": predictions})
    elif output is None:
        formats = dict.fromkeys(["probability", "mean", "lower", "upper"], ".4f")
        print_table(
            predictions.head(MOST_ROWS_SHOWN), formats | {"case": "", "mcse": ".5f"}, index=False
        )
        more = len(predictions) - MOST_ROWS_SHOWN
        if more > 0:
            show(f"... and {more:,} more rows. -o or --json gives them all.")


def report(
    trace: Path,
    /,
    *,
    output: Annotated[Path, Parameter(name=["--output", "-o"])],
    budget: float | None = None,
    random_seed: int | None = None,
    show_cases: bool = False,
    overwrite: Overwrite = False,
    buying: BuyingOptions | None = None,
) -> None:
    """Write the answer, who was tested, what to buy and the methods, as one HTML page.

    Parameters
    ----------
    trace
        A trace from `bdl fit`.
    output
        The page to write, such as report.html.
    budget
        The money for the shopping list. By default, the price of about 100 cells.
    random_seed
        As in `bdl next`, whose list this one then matches.
    show_cases
        Also name and describe single cases. Without it, the page holds counts only.
    """
    from bdl_pymc.plots.report import REPORT, write_report

    buying = buying or BuyingOptions()
    check_output(output, trace, buying.unavailable, kind=REPORT, overwrite=overwrite)
    write_report(
        bdl.read_trace(trace),
        output,
        budget,
        random_seed=random_seed,
        show_cases=show_cases,
        overwrite=overwrite,
        **buying.arguments(),
    )
    say(f"Wrote {output}.")
