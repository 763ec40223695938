"""The one loop of choosing, buying and updating, and `run_study`, which runs it for real."""

import numbers
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from bdl_pymc.buying.losses.targets import Target
from bdl_pymc.buying.problem import Cells, Costs, Problem
from bdl_pymc.data.cases import Cases, encode_cases, unknown_state
from bdl_pymc.data.measurements import state_of_cell
from bdl_pymc.data.worklists.purchases import new_case_ids
from bdl_pymc.errors import BDLError, listing, warn
from bdl_pymc.estimation.answers import warn_of
from bdl_pymc.estimation.choice import estimator_for
from bdl_pymc.model_based.forced import forced_doubts
from bdl_pymc.model_based.plug_in import PlugIn
from bdl_pymc.network.beliefnet import BeliefNet
from bdl_pymc.posterior.feasibility import checked_net, refuse_impossible_cases
from bdl_pymc.progress import progress
from bdl_pymc.study.policies import needs_strata, policy_of, scored_offers
from bdl_pymc.study.state import Cell, Policy, Setup, StudyResult, StudyState
from bdl_pymc.validation import generator


def choices(study: StudyState, policy: Policy) -> Iterator[Cell]:
    """Each cell to buy, which the caller records before asking for the next.

    Free cells are taken without asking the policy.
    """
    free = [variable for variable, cost in study.costs.items() if cost == 0]
    while study.next_rows:
        cell = _free_cell(study, free) if free else None
        if cell is None:
            choice = policy(study)
            if choice is None:
                return
            cell = _checked_choice(study, choice)
        yield cell


def _free_cell(study: StudyState, free: list[str]) -> Cell | None:
    for variable in free:
        row = study.next_rows.get(variable)
        if row is not None and study.price(row, variable) == 0:
            return row, variable
    return None


def _checked_choice(study: StudyState, choice: Any) -> Cell:
    match choice:
        case (int() | numbers.Integral() as row, str(variable)) if study.on_offer(
            int(row), variable
        ):
            return int(row), variable
    raise BDLError(
        f"The policy chose {choice!r:.80}, which is not on offer. It must return one of "
        f"`study.offers()`, such as {study.offers()[0]!r}, or None to stop."
    )


def run_study(
    net: BeliefNet,
    probe: Callable[[Any, str], Any],
    budget: float,
    policy: str | Policy = "planned",
    *,
    cases: pd.DataFrame | None = None,
    costs: Costs = None,
    new_cases: bool | int | None = None,
    enrolment_cost: float | None = None,
    target: Target = None,
    unavailable: Cells = None,
    explore: float | None = None,
    draws: int = 2000,
    random_seed: Any = None,
    progressbar: bool = True,
) -> StudyResult:
    """Spend a budget one cell at a time, with choices that follow the results so far.

    Nothing bought is lost. Ctrl-C returns the study so far, with a warning. Any error, from `probe`
    or elsewhere, is raised as it is, with the study so far as its attribute `study`.

    Parameters
    ----------
    net
        The belief net, with its prior.
    probe
        `probe(case, variable)` buys one cell and returns its state. `case` is an id from `cases`,
        or "new-1", "new-2", ... It is never asked for the same cell twice.
    budget
        The most that may be spent, in the units of the costs.
    policy
        "planned", "protocol", "greedy", "round_robin", "random", "random_cell", "paper_greedy",
        "balanced" or "neyman"; for a net with no arcs also "iga", "aga" or "optimal"; or a function
        of your own (see `bdl_pymc.study.policies.Policy`).
    cases
        The cases at the start, if there are any.
    costs, new_cases, enrolment_cost, target, unavailable
        As in `plan_probes`. A net with covariates buys only in the `cases` that it is given.
    explore
        The share of its money that the policy "planned" spends at random, as in `plan_probes`.
    draws
        The number of posterior draws that are carried along.
    random_seed
        A number or a NumPy generator, which makes the result repeatable.
    progressbar
        Whether to show progress.

    Returns
    -------
    StudyResult
        With `cases`, `purchases`, `spent`, and the posterior as `trace`.

    Examples
    --------
    >>> import bdl_pymc as bdl
    >>> net = bdl.BeliefNet({"coin": ["heads", "tails"]}, costs=2)
    >>> bdl.run_study(net, lambda case, variable: "heads", budget=7, progressbar=False)
    <StudyResult: 3 cells bought for 6; 3 cases>
    """
    if not callable(probe):
        raise BDLError(f"`probe` must be a function of (case, variable), not {probe!r:.80}.")
    start = encode_cases(checked_net(net), cases, uses_weights=bool(net.covariates))
    chooser = policy_of(policy)
    if net.covariates:
        _refuse_what_needs_strata(net, chooser, new_cases)
        net, new_cases = net.for_cases(start.covariates), False
    problem = Problem.of(net, start, costs, new_cases, enrolment_cost, unavailable, target, explore)
    _warn_if_forced(problem)
    study, posterior = Setup(problem, budget, draws).begin(generator(random_seed))
    ids, fresh_ids = _ids_as_given(start, cases), new_case_ids(start.ids)
    try:
        with progress("Spending", budget, progressbar and np.isfinite(budget)) as advance:
            for row, variable in choices(study, chooser):
                if row == len(ids):
                    ids.append(next(fresh_ids))
                answer = probe(ids[row], variable)
                study.record(row, variable, _state_of(net, ids[row], variable, answer))
                advance(study.purchases[-1].cost)
                refuse_impossible_cases(net, Cases(study.codes[[row]], pd.Index([ids[row]])))
    except KeyboardInterrupt:
        result = StudyResult(net, study, posterior, ids, finished=False)
        warn(f"Interrupted. The result holds the {len(result.purchases):,} cells bought so far.")
        return result
    except BaseException as error:
        vars(error)["study"] = StudyResult(net, study, posterior, ids, finished=False)
        error.add_note(
            f"The {len(study.purchases):,} cells bought so far are kept in this error's `study` "
            "(in a notebook: `sys.last_value.study`). To go on, pass its `cases` to `run_study`."
        )
        raise
    has_offers = study.next_rows and not net.covariates
    if has_offers and problem.target is not None and not len(scored_offers(study).rows):
        warn(
            f"The study spent only {study.spent:,.10g} of {budget:,.10g}. {problem.nothing_informs}"
        )
    return StudyResult(net, study, posterior, ids, finished=True)


def _warn_if_forced(problem: Problem) -> None:
    """Before any money is spent, warn of an answer that the graph alone would settle."""
    net = problem.net
    any_case = Cases(np.full((1, len(net.variables)), -1, dtype=np.int16), pd.RangeIndex(1))
    cases = problem.cases if len(problem.cases.ids) else any_case
    by_tables = [each for each in problem.loss.queries if estimator_for(net, cases, each) is PlugIn]
    warn_of(forced_doubts(net, by_tables))


def _refuse_what_needs_strata(net: BeliefNet, policy: Policy, new_cases: Any) -> None:
    reason = f"{net.varying[0]} is a regression on {listing(net.covariates, 3)}"
    if new_cases:
        raise BDLError(
            f"`run_study` cannot enrol cases here, since {reason}, which `probe` does not give. "
            "Add the new cases to the table, or follow `design_protocol`."
        )
    if needs_strata(policy):
        raise BDLError(f'This policy needs a net of plain tables, but {reason}. Use "planned".')


def _ids_as_given(start: Cases, frame: pd.DataFrame | None) -> list[Any]:
    """A resumed study mixes numbers with "new-1", and `probe` must still get the numbers."""
    if frame is not None and list(map(str, frame.index)) == list(map(str, start.ids)):
        return frame.index.tolist()
    return start.ids.tolist()


def _state_of(net: BeliefNet, case: Any, variable: str, answer: Any) -> int:
    state = None if answer is None else state_of_cell(answer, net.states[variable])
    if state is None:
        raise BDLError(
            f"probe({case!r}, {variable!r}) returned {answer!r:.80}. "
            + unknown_state(variable, answer, net.states[variable])
        )
    return state
