"""`bdl simulate`."""

from __future__ import annotations

import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import Parameter

import bdl_pymc as bdl
from bdl_pymc.cli.buying import BuyingOptions
from bdl_pymc.cli.inputs import NetOptions, Prior, StateOptions, TableOptions, load_study
from bdl_pymc.cli.output import (
    Output,
    Overwrite,
    Progressbar,
    check_output,
    check_plot,
    print_json,
    print_table,
    save_plot,
    say,
    show,
)
from bdl_pymc.errors import BDLError

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

_RACE = "simulation"  # its kind, for the seal
_LOSSES = ("expected_kl", "true_kl")


def simulate(
    network: Path,
    cases: Path | None = None,
    /,
    *,
    budget: float,
    policy: Annotated[list[str] | None, Parameter(consume_multiple=True)] = None,
    replicates: int = 200,
    truth: Literal["prior", "tables"] | None = None,
    unknown_graph: bool = False,
    replay: Path | None = None,
    checkpoints: Annotated[list[float] | None, Parameter(consume_multiple=True)] = None,
    match_up_to: float = 3.0,
    draws: int = 2000,
    random_seed: int | None = None,
    cores: int | None = None,
    scheduler: str | None = None,
    output: Output = None,
    plot: Path | None = None,
    overwrite: Overwrite = False,
    json: bool = False,
    progressbar: Progressbar = True,
    prior: Prior | None = None,
    strength: float | None = None,
    center: Literal["uniform", "tables"] | None = None,
    net_encoding: str | None = None,
    buying: BuyingOptions | None = None,
    table_options: TableOptions | None = None,
    state_options: StateOptions | None = None,
) -> None:
    """Race policies through simulated studies.

    Parameters
    ----------
    network
        The net, with its prior and costs.
    cases
        The cases that every study starts with.
    budget
        The money for each study.
    policy
        Any of greedy, round_robin, random (the default three), paper_greedy, planned, protocol,
        random_cell, balanced and neyman; for a net with no arcs also iga, aga and optimal.
    replicates
        The number of studies for each policy.
    truth
        Draw the true tables from the prior and the cases (the default), or take the net's own.
    replay
        A complete table of cases to buy from, in place of a simulated truth.
    unknown_graph
        The policies do not know the graph. With --truth tables, the file's own is the true one.
    checkpoints
        The sums at which to evaluate each study.
    match_up_to
        Run round robin on to this multiple of the budget, to see what it needs to catch up.
    draws
        Posterior draws for each choice and each verdict.
    random_seed
        A seed gives the same results on any number of workers.
    cores
        Worker processes. The default is all cores.
    scheduler
        The address of a dask.distributed scheduler to run on.
    output
        Save every replicate's results as netCDF.
    plot
        Save the curves as a picture: .png, .svg or .pdf.
    json
        Print the comparison as JSON.
    progressbar
        Show progress on stderr.
    prior
        Give every learned table this prior.
    strength
        Replace the prior by one that is worth this many cases.
    center
        Centre that prior on the uniform distribution (BDeu, the default) or the tables (BDe).
    net_encoding
        The network file's text encoding, if it is not UTF-8.
    """
    from bdl_pymc.io.traces import write_netcdf
    from bdl_pymc.study.compare import compare_policies

    buying = buying or BuyingOptions()
    if truth is not None and replay is not None:
        raise BDLError("--truth and --replay contradict each other.")
    check_plot(plot, network, cases, replay, buying.unavailable, overwrite=overwrite)
    check_output(
        output, network, cases, replay, buying.unavailable, kind=_RACE, overwrite=overwrite
    )
    net_options = NetOptions(
        prior=prior,
        strength=strength,
        center=center,
        unknown_graph=unknown_graph,
        net_encoding=net_encoding,
    )
    net, frame = load_study(network, cases, net_options, table_options, state_options)
    source: Any = truth or "prior"
    if truth == "tables" and net.graph:  # the file's own graph and tables
        source = bdl.read_network(network, encoding=net_options.net_encoding or "utf-8")
    if replay is not None:
        source = bdl.read_cases(replay, net, **(table_options or TableOptions()).arguments())
    names = [name.strip() for item in policy or [] for name in item.split(",")]
    race = bdl.simulate(
        net,
        names or ["greedy", "round_robin", "random"],
        budget,
        replicates,
        random_seed,
        cores,
        truth=source,
        cases=frame,
        checkpoints=checkpoints,
        match_up_to=match_up_to,
        draws=draws,
        scheduler=scheduler,
        progressbar=progressbar,
        **buying.arguments(),
    )
    tables = {loss: compare_policies(race, loss=loss) for loss in _LOSSES}
    if json:
        baseline = tables["expected_kl"].attrs["baseline"]
        print_json({**race.attrs, "replicates": replicates, "baseline": baseline, **tables})
    else:
        _print_comparison(race, tables, budget, replicates)
    if output is not None:
        write_netcdf(race, output, _RACE, overwrite)
        say(f"Wrote {output}.")
    if plot is not None:
        _save_plot(race, plot, overwrite)


def _print_comparison(
    race: xr.Dataset, tables: dict[str, pd.DataFrame], budget: float, replicates: int
) -> None:
    from bdl_pymc.study.compare import loss_label

    def with_error(value: float, error: float, digits: str) -> str:
        if error > 0:
            return f"{value:{digits}} ± {error:.2g}"
        return f"{value:{digits}}"

    def money_needed(money: float, error: float, table: pd.DataFrame) -> str:
        if math.isfinite(money):
            return with_error(money, error, ",.4g" if money < 1000 else ",.0f")
        if money > 0:
            return f"over {table.attrs['most_money']:,.10g}"
        return "-"

    for loss, table in tables.items():
        baseline, rows = table.attrs["baseline"], [row for _, row in table.iterrows()]
        shown = table[[]].copy()
        shown["mean"] = [with_error(row["mean"], row["se"], ".4g") for row in rows]
        shown["difference"] = [
            with_error(r["difference"], r["difference_se"], "+.3g") for r in rows
        ]
        shown["Wilcoxon p"] = ["-" if math.isnan(p) else f"{p:.2g}" for p in table["wilcoxon_p"]]
        shown[f"{baseline} needs"] = [
            money_needed(money, error, table)
            for money, error in table[["money_to_match", "money_to_match_se"]].to_numpy()
        ]
        shown.loc[baseline, shown.columns[1:]] = "-"
        show(f"{loss_label(race, loss)} after spending {budget:,.10g}:")
        print_table(shown)
        show()
    show(f"Means of {replicates:,} replicates ± standard errors. Differences are from {baseline}.")
    if "caveats" in race.attrs:
        show(race.attrs["caveats"])


def _save_plot(race: xr.Dataset, path: Path, overwrite: bool) -> None:
    from matplotlib.figure import Figure

    from bdl_pymc.plots.race import plot_race, plot_race_differences

    figure = Figure(figsize=(11, 4), layout="constrained")
    plot_race(race, ax=figure.add_subplot(1, 2, 1))
    plot_race_differences(race, ax=figure.add_subplot(1, 2, 2))
    save_plot(figure, path, overwrite)
