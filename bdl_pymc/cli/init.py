"""`bdl init`."""

import shlex
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from bdl_pymc.cli.inputs import StateOptions, TableOptions, name_and_value, parse_costs
from bdl_pymc.cli.output import (
    Overwrite,
    check_output,
    print_json,
    show,
)
from bdl_pymc.errors import BDLError, listing

EXPLORE = 0.1  # enough to give every cell a chance, at little cost to the answer


def init(
    cases: Path,
    /,
    *,
    question: list[str],
    output: Annotated[Path, Parameter(name=["--output", "-o"])],
    adjust: Annotated[list[str] | None, Parameter(consume_multiple=True)] = None,
    leave_out: Annotated[list[str] | None, Parameter(consume_multiple=True)] = None,
    keep: Annotated[list[str] | None, Parameter(consume_multiple=True)] = None,
    dates: list[str] | None = None,
    applies: list[str] | None = None,
    cost: list[str] | None = None,
    enrolment_cost: float = 0.0,
    new_cases: Annotated[bool, Parameter(negative="--no-new-cases")] = True,
    explore: float = EXPLORE,
    overwrite: Overwrite = False,
    json: bool = False,
    table_options: TableOptions | None = None,
    state_options: StateOptions | None = None,
) -> None:
    """Start a study from a table and a question, and write its study file.

    The file holds a net that uses every column, with a comment on each choice. It
    also keeps these options, so that the other commands need no flags.

    Parameters
    ----------
    cases
        Your table, one row a case. It is not changed.
    question
        Such as "P(relapse=yes | stage=IV)", or "P(death=1 | do(drug=1)) - P(death=1 |
        do(drug=0))". May be repeated.
    output
        The study file to write, such as study.toml.
    adjust
        The columns for which do() must adjust, as age,sex. May be repeated.
    leave_out
        Columns that must not be used, as tested,notes. May be repeated.
    keep
        Columns that are to be used, whatever else they look like, as rank,rapid. May be repeated.
    dates
        The order of day, month and year where a column does not show it, as seen=dmy or seen=mdy.
    applies
        Where a column applies, as NAME=CONDITION, such as "cigarettes=smoker=yes". Elsewhere it is
        neither guessed nor bought. May be repeated.
    cost
        The price of one cell, as NAME=PRICE; inf means not for sale. The default is 1.
    enrolment_cost
        The price of enrolling one new case, on top of its cells.
    new_cases
        Whether plans may enrol new cases.
    explore
        The share of each budget to spend at random.
    json
        Print the choices as JSON.
    """
    from bdl_pymc.data.study import Study
    from bdl_pymc.io.networks.formats import check_destination, save_text
    from bdl_pymc.io.networks.native_writer import commented
    from bdl_pymc.two_phase.question_first.columns import describe_left_out
    from bdl_pymc.two_phase.question_first.proposal import propose

    check_output(output, cases)
    if output.suffix.lower() != ".toml":
        raise BDLError(f"Cannot write {output}: a study file's name ends in .toml.")
    check_destination(output, overwrite, is_study=True)
    settings = {"question": question, **(table_options or TableOptions()).settings()}
    settings |= {"new_cases": new_cases, "enrolment_cost": enrolment_cost, "explore": explore}
    conditions: dict[str, str] = {}
    for item in applies or []:
        name, text = name_and_value("--applies", item, "CONDITION")
        conditions[name] = f"{conditions[name]}, {text}" if name in conditions else text
    settings |= {"applies": conditions, "keep": _names(keep)}
    settings["dates"] = dict(name_and_value("--dates", item, "ORDER") for item in dates or [])
    states = (state_options or StateOptions()).declared()
    costs = parse_costs(cost)
    proposal = propose(cases, Study.of(settings), _names(adjust), states, costs, _names(leave_out))
    net, left_out = proposal.net, describe_left_out(proposal.left_out)
    save_text(commented(net, proposal.reasons, left_out), output, overwrite, is_study=True)
    notes = [*proposal.notes, *proposal.cautions]

    if json:
        reasons = {name: " ".join(sentences) for name, sentences in proposal.reasons.items()}
        summary = {"output": output, "variables": reasons, "covariates": net.covariates}
        summary |= {"left_out": proposal.left_out, "notes": notes}
        print_json(summary | {"study": net.study.to_plain()})
        return
    for name, (role, _) in proposal.reasons.items():
        states_shown = "a number" if net.is_number(name) else ", ".join(net.states[name])
        show(f"{name} ({states_shown}) at {net.costs[name]:g} a cell. {role}")
    if net.covariates:
        show(f"Covariates: {listing(net.covariates, 30)}.")
    if net.study.id_column:
        show(f"The case ids are in {net.study.id_column}.")
    show("\n".join([*notes, *left_out]))
    command = shlex.join(["bdl", "fit", str(output), str(cases), "-o", f"{output.stem}.nc"])
    show(f"\nWrote {output}, which you may edit. Next: {command}")


def _names(items: list[str] | None) -> list[str]:
    return [name.strip() for item in items or [] for name in item.split(",") if name.strip()]
