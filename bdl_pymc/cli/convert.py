"""`bdl convert`"""

from pathlib import Path

from bdl_pymc.cli.inputs import NetOptions, StateOptions, TableOptions, apply_options, load_study
from bdl_pymc.cli.output import check_network_output, print_json, show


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

    The extensions name the formats: .toml, .bif, .xmlbif, .net (Hugin), .xdsl (GeNIe), and the
    bare graphs .dag, .dagitty and .dot. Netica's .dne and .dsc can only be read.
    A warning says what the target cannot hold.

    Parameters
    ----------
    source
        A network file, or a .nc trace from `bdl fit`.
    target
        The network file to write.
    cases
        The table from which a bare graph takes its states.
    json
        Print what was written as JSON.
    """
    from bdl_pymc.io.networks.formats import is_graph, read_graph, save_network

    check_network_output(target, source, cases)
    is_trace = source.suffix.lower() == ".nc"
    if is_trace:
        from bdl_pymc.io.traces import read_trace
        from bdl_pymc.posterior.trace import posterior_mean

        net = apply_options(posterior_mean(read_trace(source)), net_options)
    else:
        net, _ = load_study(source, cases, net_options, table_options, state_options)
    encoding = (net_options or NetOptions()).net_encoding or "utf-8"
    keeps_roles = is_graph(source) and is_graph(target)
    save_network(net, target, read_graph(source, encoding).roles if keeps_roles else {})
    sizes = {"variables": len(net.variables), "arcs": len(net.arcs)}
    if json:
        print_json({"output": str(target), **sizes, "posterior_mean": is_trace})
    else:
        origin = ", with the posterior mean as its tables" * is_trace
        show(
            f"Wrote {target}: {sizes['variables']:,} variables and {sizes['arcs']:,} arcs{origin}."
        )
