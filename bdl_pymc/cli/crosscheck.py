"""`bdl crosscheck`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

import bdl_pymc as bdl
from bdl_pymc.cli.inputs import NetOptions, StateOptions, TableOptions, load_study
from bdl_pymc.cli.output import check_plot, print_json, print_table, save_plot, show
from bdl_pymc.errors import listing

DISAGREEMENT = 3  # the exit status; 1 and 2 are for bad input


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
    check_plot(plot, network, cases)
    net, frame = load_study(network, cases, net_options, table_options, state_options)
    names = methods and [name.strip() for text in methods for name in text.split(",")]
    result = bdl.crosscheck(net, frame, names, random_seed, draws=draws, chains=chains, cores=cores)
    if plot is not None:
        save_plot(bdl.plots.plot_crosscheck(result), plot)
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
