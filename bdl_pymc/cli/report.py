"""`bdl report`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

import bdl_pymc as bdl
from bdl_pymc.cli.buying import BuyingOptions
from bdl_pymc.cli.output import check_output, refuse_to_replace, say


def report(
    trace: Path,
    /,
    *,
    output: Annotated[Path, Parameter(name=["--output", "-o"])],
    budget: float | None = None,
    random_seed: int | None = None,
    buying: BuyingOptions | None = None,
) -> None:
    """Write the answer, shopping list, checks and plots as one HTML page.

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
    """
    from bdl_pymc.posterior.trace import net_of

    buying = buying or BuyingOptions()
    check_output(output, trace, buying.unavailable)
    refuse_to_replace(output, "a report", _is_report)
    idata = bdl.read_trace(trace)
    arguments = buying.arguments(net_of(idata).study)
    bdl.plots.write_report(idata, output, budget, random_seed=random_seed, **arguments)
    say(f"Wrote {output}.")


def _is_report(path: Path) -> bool:
    with path.open("rb") as file:
        return b"<title>Belief net study" in file.read(1000)  # the title opens the page
