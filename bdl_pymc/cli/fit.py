"""`bdl fit`."""

from __future__ import annotations

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from cyclopts import Parameter

import bdl_pymc as bdl
from bdl_pymc.cli.inputs import NetOptions, StateOptions, TableOptions, load_study
from bdl_pymc.cli.output import (
    check_output,
    netcdf_holds,
    print_json,
    print_table,
    refuse_to_replace,
    say,
    show,
)

if TYPE_CHECKING:
    import pandas as pd

MOST_ROWS_SHOWN = 60


def fit(
    network: Path,
    cases: Path | None = None,
    /,
    *,
    output: Annotated[Path | None, Parameter(name=["--output", "-o"])] = None,
    method: Literal["gibbs", "exact", "nuts", "pymc", "prior_imputation"] = "gibbs",
    draws: int = 1000,
    tune: int | None = None,
    chains: int = 4,
    cores: int | None = None,
    thin: int | None = None,
    random_seed: int | None = None,
    progressbar: Annotated[bool, Parameter(negative="--no-progressbar")] = True,
    json: bool = False,
    net_options: NetOptions | None = None,
    table_options: TableOptions | None = None,
    state_options: StateOptions | None = None,
) -> None:
    """Fit a net's CPTs to a table with empty cells, and save the trace.

    Parameters
    ----------
    network
        The net: .toml, .bif, .xmlbif, .net, .xdsl, or a .dag list of arcs.
    cases
        The table, one row a case. Without it, the trace holds the prior.
    output
        Where to save the trace, such as study.nc. The other commands read it.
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
        Makes the result repeatable.
    progressbar
        Show progress on stderr.
    json
        Print J and every CPT entry as JSON.
    """
    if output is not None:
        check_output(output, network, cases)
        refuse_to_replace(output, "a trace", lambda path: netcdf_holds(path, "study/cases"))
    net, frame = load_study(network, cases, net_options, table_options, state_options)
    with redirect_stdout(sys.stderr):  # PyMC draws its own progress on stdout
        idata = bdl.fit(
            net, frame, method, draws, tune, chains, cores, random_seed, progressbar, thin=thin
        )
    if output is not None:
        bdl.write_trace(idata, output)
        say(f"Saved the trace to {output}.")
    else:
        say("The trace was not saved. Add -o study.nc to use it in other commands.")

    if json:
        kl = bdl.expected_kl(idata)
        print_json(
            {
                "trace": output,
                "method": method,
                "prior": net.prior_description,
                "cases": len(frame),
                "expected_kl": kl.mean,
                "mcse": kl.mcse,
                "by_variable": kl.by_variable,
                "summary": bdl.summary(idata).rename_axis("entry"),
            }
        )
        return
    if net.layout.size <= MOST_ROWS_SHOWN:
        print_estimates(bdl.summary(idata))
    else:
        show(f"Fitted {net.layout.size:,} CPT entries: see `bdl query`, `bdl report` or --json.")
    kl = bdl.expected_kl(idata)
    shares = (kl.by_variable / (kl.mean or 1)).nlargest(5)
    show(f"\nExpected KL: {kl}")
    show("Largest shares: " + ", ".join(f"{name} {share:.0%}" for name, share in shares.items()))


def print_estimates(estimates: pd.DataFrame, ci_prob: float = 0.95) -> None:
    tail = 50 * (1 - ci_prob)
    names = {"lower": f"{tail:g}%", "upper": f"{100 - tail:g}%"}
    formats = dict.fromkeys(["mean", "median", "sd", *names.values()], ".4f")
    formats |= {"mcse_mean": ".5f", "ess_bulk": ".0f", "r_hat": ".3f"}
    first = ["mean", "median"]
    ordered = estimates[[*first, *estimates.columns.drop(first)]]
    print_table(ordered.rename(columns=names), formats)
