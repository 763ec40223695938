"""`bdl record`"""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from bdl_pymc.cli.inputs import StateOptions, TableOptions, open_net
from bdl_pymc.cli.output import check_output, print_json, say, show
from bdl_pymc.errors import BDLError


def record(
    cases: Path,
    worklist: Path,
    /,
    *,
    output: Annotated[Path, Parameter(alias="-o")],
    net: Path | None = None,
    table: TableOptions | None = None,
    state_options: StateOptions | None = None,
    by_position: bool = False,
    worklist_encoding: str = "utf-8",
    net_encoding: str = "utf-8",
    overwrite: bool = False,
    json: bool = False,
) -> None:
    """Merge the results in a worklist into your table of cases.

    A half-finished list is fine, and so is recording the same list again. Unless a study file
    holds them, give the same --id-column, --count-column and --missing as you gave to `bdl fit`.

    Parameters
    ----------
    cases
        The table that was fitted.
    worklist
        The list from `bdl next -o`, with some or all of its results filled in.
    output
        The new table. It may be the same file as the old one. One that cannot be kept
        whole, such as a Stata file or a workbook with charts, gets a new file beside it.
    net
        A network file. Every result must then be one of its states, or a number for bins.
        The default is the study file that the worklist names.
    by_position
        Confirm that cases are row numbers, in a table that seems to have ids or counts.
    worklist_encoding
        The worklist's text encoding.
    net_encoding
        The network file's text encoding.
    overwrite
        Replace the output even if something in it is lost.
    json
        Print the counts as JSON.
    """
    from bdl_pymc.data.table import OWN_DESIGN_COLUMN, OWN_ID_COLUMN, OWN_PLAN_COLUMN
    from bdl_pymc.data.worklists.lines import read_results, study_file_of
    from bdl_pymc.data.worklists.worklist import record_results

    check_output(output, net)
    results = read_results(worklist, worklist_encoding)
    if net is None:
        net = study_file_of(results[0], cases)
        check_output(output, net)
    table = table or TableOptions()
    states = (state_options or StateOptions()).declared()
    if states and net is None:
        raise BDLError("--bins and --states go with a graph, given as --net.")
    known = None
    if net is not None:
        known, _ = open_net(net, cases, net_encoding, table, states)
    old, change, written = record_results(
        cases, results, output, known, by_position, overwrite, **table.settings()
    )
    if len(change.sources) > len(old.frame):
        say("The counts are now one row a case, each with a count of 1.")
    if OWN_ID_COLUMN in change.new_columns:
        say(f"Added the column {OWN_ID_COLUMN}, which holds the case ids. Keep it.")
    if OWN_PLAN_COLUMN in change.new_columns:
        say(f"Added the column {OWN_PLAN_COLUMN}, which tells plans apart. Keep it.")
    if OWN_DESIGN_COLUMN in change.new_columns:
        say(f"Added the column {OWN_DESIGN_COLUMN}, which says how each case was sampled. Keep it.")
    if json:
        summary = {
            "output": str(written),
            "recorded": change.recorded,
            "already_recorded": change.repeated,
            "pending": change.pending,
            "new_cases": change.new_cases,
            "new_columns": change.new_columns,
        }
        print_json(summary)
    else:
        show(
            f"Wrote {written}. Results recorded: {change.recorded:,}; already there: "
            f"{change.repeated:,}; still empty: {change.pending:,}. "
            f"New cases: {len(change.new_cases):,}."
        )
