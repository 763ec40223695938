"""`bdl protocol`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

import bdl_pymc as bdl
from bdl_pymc.cli.inputs import parse_costs
from bdl_pymc.cli.output import (
    check_output,
    check_plot,
    print_json,
    refuse_to_replace,
    save_plot,
    say,
    show,
)
from bdl_pymc.errors import BDLError

_FORECAST = ("loss", "expected_kl", "predicted_kl", "mcse", "lead", "gap", "covers", "notes")
_PRINTED = ("rules", "budget", "cases", "cost_per_case", *_FORECAST)


def protocol(
    trace: Path,
    /,
    *,
    budget: float,
    target: list[str] | None = None,
    cost: list[str] | None = None,
    enrolment_cost: float | None = None,
    max_gap: float | None = None,
    output: Annotated[Path | None, Parameter(name=["--output", "-o"])] = None,
    plot: Path | None = None,
    json: bool = False,
    progressbar: Annotated[bool, Parameter(negative="--no-progressbar")] = True,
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
    from bdl_pymc.posterior.trace import net_of, prior_description

    check_plot(plot, trace)
    if output is not None:
        check_output(output, trace)
        if output.suffix.lower() != ".json":
            raise BDLError(f"Cannot write {output}: a protocol's name ends in .json.")
        refuse_to_replace(output, "a protocol", _is_protocol)
    idata, costs = bdl.read_trace(trace), parse_costs(cost)
    say(f"Prior: {prior_description(idata)}.")
    study = net_of(idata).study
    target = target or study.buying["target"]
    enrolment_cost = study.enrolment_cost if enrolment_cost is None else enrolment_cost
    found = bdl.design_protocol(
        idata, budget, costs, target, enrolment_cost, max_gap=max_gap, progressbar=progressbar
    )
    if json:
        widths = {question: own._asdict() for question, own in found.widths.items()}
        print_json({name: getattr(found, name) for name in _PRINTED} | {"widths": widths})
    else:
        show(str(found))
    if output is not None:
        bdl.write_protocol(found, output)
        say(f"Wrote {output}.")
    if plot is not None:
        save_plot(bdl.plots.plot_protocol(found), plot)


def _is_protocol(path: Path) -> bool:
    try:
        bdl.read_protocol(path)
    except BDLError:
        return False
    return True
