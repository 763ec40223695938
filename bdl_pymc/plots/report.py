"""One self-contained HTML page about a fitted study, to hand on.

With a question it has the answer, the doubts, who was tested, what money would buy and the methods.
The net and the checks follow, folded away. With no question, the net leads.
"""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from bdl_pymc.acquisition.choice import checked_forecast
from bdl_pymc.acquisition.plans import plan_from
from bdl_pymc.acquisition.ranking import ranking_from
from bdl_pymc.acquisition.shopping import (
    example_budget,
    promises,
    shopping_list,
)
from bdl_pymc.buying.groups import SMALLEST_GROUP
from bdl_pymc.buying.losses.targets import loss_of, measured
from bdl_pymc.buying.problem import Problem, forecast_caveats
from bdl_pymc.checks.agreement import agreements
from bdl_pymc.checks.answer import answer
from bdl_pymc.checks.cohort import cohort_table, propensity_bands, who_was_tested
from bdl_pymc.checks.findings import Finding, forecast_in_words
from bdl_pymc.checks.methods import methods
from bdl_pymc.checks.movement import movement_of
from bdl_pymc.checks.pairwise import checked_pairs
from bdl_pymc.checks.rounds import rounds_in_words
from bdl_pymc.data.cases import Cases
from bdl_pymc.errors import gathered_warnings, listing
from bdl_pymc.estimation.answers import Answers
from bdl_pymc.estimation.sampling import warn_about_draws
from bdl_pymc.files import (
    SEAL,
    PathLike,
    as_path,
    check_writable,
    sealed,
    unless_sealed,
    write_bytes,
)
from bdl_pymc.model_based.plug_in import PlugIn
from bdl_pymc.plots.arcs import draw_arcs
from bdl_pymc.plots.page import Mark, bars, folded, forest, image, page, table, text
from bdl_pymc.plots.risk import draw_risks
from bdl_pymc.plots.study import draw_cpts, draw_missing, draw_net, draw_shares, plot_gains
from bdl_pymc.posterior.arcs import arc_table
from bdl_pymc.posterior.draws import Posterior
from bdl_pymc.posterior.graph_draws import GraphPosterior
from bdl_pymc.posterior.summary import convergence_problem, describe
from bdl_pymc.progress import PATIENCE, progress
from bdl_pymc.questions.confounders import columns_behind
from bdl_pymc.questions.question import Question
from bdl_pymc.questions.support import smallest_group
from bdl_pymc.validation import checked_price

REPORT = "report"  # its kind, for the seal
DEFAULT_CELLS = 100
_MOST_ENTRIES = 200  # diagnostics take some milliseconds for each
_MOST_CHECKED_CASES = 5_000  # in the check of pairs, which simulates each of them 600 times
_LEAST_ARC, _MOST_ARCS = 0.1, 40
_WEIGHTED, _ALONE = "The tested cases, weighted", "The tested cases alone"


def write_report(
    idata: xr.DataTree,
    path: PathLike,
    budget: float | None = None,
    *,
    random_seed: Any = None,
    progressbar: bool = True,
    show_cases: bool = False,
    overwrite: bool = False,
    **buying: Any,
) -> None:
    """Write the answer, who was tested, what to buy and the methods, as one page in one file.

    With a question as the `target`, or in the net's study, the page leads with its answer. It holds
    counts only: no case is named, and no group of fewer than ten is described.

    Parameters
    ----------
    idata
        A trace from `fit`, `attach` or `read_trace`.
    path
        The HTML file to write.
    budget
        The money for the shopping list. With a question, the default is the price of about a
        quarter more cells. Without one, it is the price of 100 average cells.
    random_seed, progressbar
        As in `plan_probes`.
    show_cases
        Also name and describe single cases. Only you can then read the file.
    overwrite
        Replace the file even if it is anything but an unedited report.
    **buying
        The `costs`, `new_cases`, `enrolment_cost`, `unavailable`, `target` and `explore` of
        `plan_probes`. Their defaults come from the net's study.

    Examples
    --------
    >>> import bdl_pymc as bdl
    >>> idata = bdl.fit(bdl.BeliefNet({"A": [0, 1]}, prior=20), method="exact", random_seed=1)
    >>> bdl.plots.write_report(idata, "report.html", budget=10)
    """
    check_writable(as_path(path), unless_sealed(REPORT), overwrite)
    answers = Answers.of(idata)
    with progress("Reporting", None, progressbar, PATIENCE), warnings.catch_warnings():
        # The browser draws the pictures' text, so a script that Matplotlib lacks is no loss.
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
        html = _page(answers, idata["study"].attrs, buying, budget, random_seed, show_cases)
    content = sealed(f"{html}<!-- {SEAL} -->\n".encode(), REPORT)
    write_bytes(path, content, unless_sealed(REPORT), overwrite, private=show_cases)


def _page(
    answers: Answers,
    run: Mapping[Any, Any],
    buying: dict[str, Any],
    budget: float | None,
    random_seed: Any,
    show_cases: bool,
) -> str:
    posterior = answers.posterior
    with gathered_warnings() as doubts:
        problem = Problem.of(posterior.net, posterior.cases, **buying)
        answerable = answers.answerable([*problem.loss.queries, *problem.loss.arc_questions])
        withheld = [] if show_cases else _of_few_cases(answers, answerable)
        questions = [question for question in answerable if question not in withheld]
        warn_about_draws(posterior, are_independent=True)  # their mixing has a section of its own
        found = answer(answers, questions) if questions else None
    if found:
        doubts = list(dict.fromkeys(doubts + found.doubts))
    if posterior.method == "prior_imputation":
        doubts.append("This method is a baseline, and does not target the posterior. Use gibbs.")
    with gathered_warnings() as notes:
        purchases = list(_buying(answers, problem, questions, budget, random_seed, show_cases))
    purchases += [text(note, "warning") for note in notes if note not in doubts]
    pairs, details = _checks(posterior)
    unanswered = []
    if reason := answers.why_unanswered(problem.loss.queries):
        unanswered.append(text(reason, "answer"))
    if withheld:
        reason = (
            f"The answer to {listing(withheld, 5)} is not shown, since it would describe fewer "
            "than ten cases. `bdl query` gives it, and so does a report with `show_cases`."
        )
        unanswered.append(text(reason, "answer"))
    if found is None and unanswered:  # the tables rest on as little, so none is shown
        warned = [text(doubt, "warning") for doubt in doubts]
        title = f"A study of {len(posterior.cases.ids):,} cases, with no answer to show yet"
        return page(title, [*unanswered, *warned, *purchases])
    if found is None:
        net = _net(answers, with_loss=True)
        warned = [text(doubt, "warning") for doubt in doubts]
        size = f"{listing(posterior.net.variables, 5)} in {len(posterior.cases.ids):,} cases"
        return page(f"A study of {size}", [*net, *warned, *purchases, *pairs, *details])

    titles = [finding.words for finding in found.findings]
    paragraph, references = methods(answers, questions, run)
    body = [
        *(part for finding in found.findings for part in _finding(finding)),
        *_risk_curves(answers, questions),
        *unanswered,
        *_doubts(doubts, found.assumptions),
        *_who_was_tested(answers, questions),
        *purchases,
        text("Methods", tag="h2"),
        text(paragraph),
        *(text(reference, "note") for reference in references),
        folded("The net, and how well it fits", [*_net(answers, with_loss=False), *pairs]),
        *details,
    ]
    return page(listing(titles, 1), body)


def _checks(posterior: Posterior) -> tuple[list[str], list[str]]:
    """What is shown beside the net, and what is folded away."""
    if isinstance(posterior, GraphPosterior):
        arcs = arc_table(posterior)
        likely = arcs[arcs["probability"] >= _LEAST_ARC]
        return [text("The likeliest arcs", tag="h2"), *table(likely, _MOST_ARCS, "{:.2f}")], []
    with gathered_warnings() as misfits:
        pairs = list(_pairs(posterior))
    pairs += [text(misfit, "warning") for misfit in misfits]
    return pairs, [
        folded("The sampler's checks, and the tables", _tables(posterior)),
        folded("What rests on the prior alone", _movement(posterior)),
    ]


def _of_few_cases(answers: Answers, questions: Sequence[Question]) -> list[Question]:
    """Those whose answer is made of the values of a few cases, and would give them away."""
    of_cases = [each for each in questions if not isinstance(answers.estimator(each), PlugIn)]
    return [
        question
        for question in of_cases
        if any(
            0 < smallest_group(answers.posterior, e) < SMALLEST_GROUP for e in question.estimands
        )
    ]


def _finding(found: Finding) -> Iterator[str]:
    yield text(found.sentence, "answer")
    if found.mcse is not None:  # it has no interval to draw
        yield from map(text, found.footnotes)
        return
    marks = []
    for line in found.lines:
        marks.append(Mark(line.label if found.measure else "The answer", line.answer))
        if line.weighted:
            marks.append(Mark(_WEIGHTED, line.weighted, is_faint=True))
        if line.tested_alone:
            marks.append(Mark(_ALONE, line.tested_alone, is_faint=True))
    if found.crude:
        marks.append(Mark("Crude, with no adjustment", found.crude, is_faint=True))
    yield forest(marks, found.is_ratio, found.no_effect)
    if found.sides:
        yield forest([Mark(side.label, side.answer) for side in found.sides])
    yield from map(text, found.footnotes)
    yield text(
        f"Bars are 95% credible intervals. The question was asked as {found.formula}", "note"
    )


def _risk_curves(answers: Answers, questions: Sequence[Question]) -> Iterator[str]:
    for ax in draw_risks(answers, questions):
        yield image(ax, "The risk over time")
        yield text("The band is the 95% interval at each marked time.", "note")


def _doubts(doubts: list[str], assumptions: list[str]) -> Iterator[str]:
    yield text("Doubts and assumptions", tag="h2")
    yield from (text(doubt, "warning") for doubt in doubts)
    if not doubts:
        yield text("No check raised a doubt.")
    yield from map(text, assumptions)


def _who_was_tested(answers: Answers, questions: Sequence[Question]) -> Iterator[str]:
    tested = who_was_tested(answers, questions)
    if tested is None or not tested.can_be_shown:
        return
    yield text("Who was tested", tag="h2")
    yield text(
        f"{tested.mask.sum():,} of {len(tested.mask):,} cases have {listing(tested.variables)}. "
        "The columns in which they differ most from the others come first. Counts are unweighted, "
        "and groups of fewer than ten are merged or left out."
    )
    yield from map(text, rounds_in_words(answers.posterior.cases, answers.posterior.net.variables))
    yield from table(cohort_table(answers.posterior, tested))
    yield text(
        "These are the cases by their chance of being tested (their propensity), with the "
        "tested in blue. Where the chance is low, each tested case speaks for many."
    )
    yield bars(
        [
            (f"A chance of {band}", yes, no, f"{yes:,} of {yes + no:,} tested")
            for band, yes, no in propensity_bands(tested)
        ]
    )
    asked = columns_behind(answers.posterior.net, questions)
    for record, variable, counts, measures in agreements(answers, tested.variables, asked):
        yield text(f"How well {record} agrees with {variable}", tag="h2")
        if counts is not None:
            yield text("These are the counts among the tested cases.")
            yield from table(counts, index=True)
        yield text(f"These are for all the cases, and take {variable} as the truth.")
        yield forest([Mark(line.label, line.answer) for line in measures])


def _net(answers: Answers, with_loss: bool) -> Iterator[str]:
    posterior = answers.posterior
    net, codes, (chains, draws, _) = posterior.net, posterior.cases.codes, posterior.theta.shape
    yield text(
        f"Variables: {len(net.variables):,}. Empty cells: {(codes < 0).sum():,}. "
        f"Prior: {posterior.prior_description}. Method: {posterior.method}, {chains} chains of "
        f"{draws:,} draws."
    )
    yield from map(text, posterior.notes)
    if with_loss:
        kl = measured(answers, loss_of(net))
        yield text(
            f"{kl}. J is the expected KL divergence from the true distribution to the estimate: "
            "what the study still leaves unknown."
        )
    if isinstance(posterior, GraphPosterior):
        yield image(draw_arcs(None, posterior), "The arcs, as strong as their probabilities")
    elif with_loss:
        yield image(draw_shares(None, net, kl), "The net, shaded by each variable's share of J")
    else:
        yield image(draw_net(None, net), "The net")
    yield text("An arrow says what is predicted from what, and need not be a cause.", "note")
    if (codes < 0).any():
        yield image(draw_missing(None, posterior), "The pattern of empty cells")


def _buying(
    answers: Answers,
    problem: Problem,
    shown: Sequence[Question],
    budget: float | None,
    random_seed: Any,
    show_cases: bool,
) -> Iterator[str]:
    yield text("What more money would buy", tag="h2")
    posterior, forecast, ranking = answers.posterior, checked_forecast(answers, problem), None
    if (
        not problem.loss.queries and not problem.loss.arc_questions
    ):  # on a question, one cell's gain is mostly lost in the noise
        ranking = ranking_from(forecast, posterior.generator(random_seed))
    if budget is None and ranking is None:
        budget = example_budget(problem)
        yield text(f"No budget was given, so this shows what {budget:,.10g} would buy.")
    elif budget is None and ranking is not None:
        budget = float(f"{DEFAULT_CELLS * ranking['cost'].mean():.2g}") if len(ranking) else 0
        yield text(f"No budget was given, so this is the price of about {DEFAULT_CELLS} cells.")
    budget, rng = checked_price("The budget", budget), posterior.generator(random_seed)
    plan = plan_from(forecast, budget, rng)
    if plan.empty:
        yield text(f"No cell that would teach anything is for sale within {budget:g}.")
    else:
        if problem.loss.queries:
            gains = forecast_in_words(plan, shown)
        else:
            name = f"The loss for {listing(problem.loss.names)}" if problem.target else "J"
            gains = promises(plan, problem.loss.estimate(answers).mean, name)
        spent = f"{len(plan):,} cells cost {plan['cost'].sum():,.10g} of {budget:,.10g}."
        yield text(" ".join([spent, *gains, *forecast_caveats(problem)]))
        kinds = shopping_list(plan, posterior, show_cases)
        yield from table(kinds, 15, "{:,.10g}")
    if ranking is not None and (ranking["cost"] > 0).any():
        yield image(plot_gains(ranking, show_cases=show_cases), "The best single cells")


def _tables(posterior: Posterior) -> Iterator[str]:
    free = np.flatnonzero(posterior.net.free)
    mass = posterior.family_probabilities.mean(axis=0)[free]
    shown = np.sort(free[np.argsort(-mass, kind="stable")[:_MOST_ENTRIES]])
    labels = np.array(posterior.net.entry_labels())[shown]
    estimates = describe(posterior.theta[..., shown], list(labels)).round({"ess_bulk": 0})
    if problem := convergence_problem(posterior):
        yield text(problem, "warning")
    yield text(
        f"Among {len(shown):,} of the {len(free):,} entries, which are the likeliest, the largest "
        f"R-hat is {estimates['r_hat'].max():.3f}, and the smallest bulk ESS is "
        f"{estimates['ess_bulk'].min():,.0f}."
    )
    if posterior.net.covariates:
        yield text("A regression differs from case to case. Its entries are of a typical case.")
    yield image(draw_cpts(None, posterior), "CPT intervals against their priors")
    yield from table(estimates, 0, index=True)


def _pairs(posterior: Posterior) -> Iterator[str]:
    cases, rng = posterior.cases, np.random.default_rng(0)
    if not len(cases.ids) or len(posterior.net.variables) < 2:
        return
    yield text("Does the DAG explain the data?", tag="h2")
    if len(cases.ids) > _MOST_CHECKED_CASES:
        rows = rng.permutation(len(cases.ids))[:_MOST_CHECKED_CASES]
        covariates = None if cases.covariates is None else cases.covariates.iloc[rows]
        cases = Cases(cases.codes[rows], cases.ids[rows], covariates=covariates)
        yield text(f"This checks {len(rows):,} cases at random. `pairwise_fit` checks them all.")
    pairs = checked_pairs(posterior, cases, 200, rng)
    failed = pairs[pairs["unexplained"]]
    if len(failed):
        names = listing(failed["first"] + " by " + failed["second"])
        yield text(f"The DAG fails to explain {names}. An arc may be missing.", "warning")
    else:
        yield text(f"None of the {len(pairs):,} pairs of variables fails at the 1% level.")
    yield from table(pairs.head(max(len(failed), 5)), 15, "{:.3g}")


def _movement(posterior: Posterior) -> Iterator[str]:
    rows = movement_of(posterior)
    unmoved = rows[rows["unmoved"]].drop(columns="unmoved")
    yield text(f"{len(unmoved):,} of {len(rows):,} rows or coefficients have hardly moved.")
    # A coefficient that has not moved may be that of a level with very few cases.
    of_tables = unmoved[unmoved.index.isin(posterior.net.row_labels())]
    yield from table(of_tables, 10, "{:.3f}", index=True)
