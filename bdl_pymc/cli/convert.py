"""`bdl convert`"""

from pathlib import Path

from bdl_pymc.cli.inputs import NetOptions, StateOptions, TableOptions, apply_options, load_study
from bdl_pymc.cli.output import check_output, print_json, show


def convert(
    source: Path,
    target: Path,
    /,
    *,
    cases: Path | None = None,
    net_options: NetOptions | None = None,
    table_options: TableOptions | None = None,
    state_options: StateOptions | None = None,
    json: bool = False,
) -> None:
    """Write a net, or the posterior mean of a fit, in another format.

    The extensions name the formats: .toml, .bif, .xmlbif, .net (Hugin), .xdsl (GeNIe) or .dag.
    A warning says what the target cannot hold.

    Parameters
    ----------
    source
        A network file, or a .nc trace from `bdl fit`.
    target
        The network file to write.
    cases
        The table from which a .dag file takes its states.
    json
        Print what was written as JSON.
    """
    from bdl_pymc.io.networks.formats import format_of, write_network

    check_output(target, source, cases)
    format_of(target)  # refuses an unknown extension before the work
    is_trace = source.suffix.lower() == ".nc"
    if is_trace:
        from bdl_pymc.io.traces import read_trace
        from bdl_pymc.posterior.trace import posterior_mean

        net = apply_options(posterior_mean(read_trace(source)), net_options)
    else:
        net, _ = load_study(source, cases, net_options, table_options, state_options)
    write_network(net, target)
    sizes = {"variables": len(net.variables), "arcs": len(net.arcs)}
    if json:
        print_json({"output": str(target), **sizes, "posterior_mean": is_trace})
    else:
        origin = ", with the posterior mean as its tables" * is_trace
        show(
            f"Wrote {target}: {sizes['variables']:,} variables and {sizes['arcs']:,} arcs{origin}."
        )
