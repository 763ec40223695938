"""`bdl allocate`."""

from pathlib import Path
from typing import Literal

import bdl_pymc as bdl
from bdl_pymc.cli.inputs import NetOptions, load_study
from bdl_pymc.cli.output import print_json, print_table, show


def allocate(
    network: Path,
    /,
    *,
    budget: float,
    method: Literal["optimal", "iga"] = "optimal",
    json: bool = False,
    net_options: NetOptions | None = None,
) -> None:
    """Share a budget among independent variables.

    Parameters
    ----------
    network
        A net with no arcs. For any other, use `bdl next --budget`.
    budget
        The money to spend.
    method
        The exact optimum, or the paper's incremental greedy allocation.
    json
        Print the result as JSON.
    """
    from bdl_pymc.acquisition.allocation import DirichletRisk

    net, _ = load_study(network, None, net_options)
    probes = bdl.allocate(net, budget, method)
    curves = {v: DirichletRisk(counts) for v, counts in net.unflatten(net.flat_prior).items()}
    table = probes.to_frame().assign(
        cost=[probes[v] * net.costs[v] if probes[v] else 0.0 for v in curves],
        kl_before=[curve(0) for curve in curves.values()],
        kl_after=[curve(probes[v]) for v, curve in curves.items()],
    )
    spent, after = probes.attrs["spent"], probes.attrs["expected_kl"]
    if json:
        print_json(
            {
                "method": method,
                "budget": budget,
                "spent": spent,
                "expected_kl": after,
                "allocation": table,
            }
        )
        return
    print_table(table, {"cost": ",.10g", "kl_before": ".6g", "kl_after": ".6g"})
    show(
        f"\nThis costs {spent:,.10g} of {budget:,.10g}. J should fall from "
        f"{table['kl_before'].sum():.6g} to {after:.6g} nats (exact)."
    )
