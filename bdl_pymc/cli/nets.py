"""`bdl learn` and `bdl arcs`, which find a net's arcs, and `bdl convert`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from cyclopts import Parameter

import bdl_pymc as bdl
from bdl_pymc.cli.inputs import (
    NetOptions,
    Prior,
    StateOptions,
    TableOptions,
    apply_options,
    listed_arcs,
    load_columns,
    load_study,
)
from bdl_pymc.cli.output import (
    Output,
    Overwrite,
    Progressbar,
    check_output,
    check_plot,
    print_arc_probabilities,
    print_json,
    print_table,
    save_plot,
    say,
    show,
)
from bdl_pymc.errors import listing

if TYPE_CHECKING:
    from bdl_pymc.structure.learn import LearnedStructure

LocalSearch = Literal["hill_climbing", "tabu", "best_first", "annealing"]
Method = Literal["order", "sparse_candidate", LocalSearch, "pc", "chow_liu", "naive_bayes"]
Maximizer = Literal[
    LocalSearch, "order", "components", "separator", "cluster_tree", "cluster_tree_heuristic"
]


def learn(
    cases: Path,
    /,
    *,
    output: Output = None,
    plot: Path | None = None,
    method: Method = "order",
    score: Literal["bdeu", "bde", "bic", "mdl"] = "bdeu",
    strength: float = 1.0,
    required: list[str] | None = None,
    forbidden: list[str] | None = None,
    max_parents: int | None = None,
    start: Path | None = None,
    bootstrap: int = 0,
    prior: Prior | None = None,
    prior_network: Path | None = None,
    k: Annotated[int | None, Parameter(name=["--k", "-k"])] = None,
    measure: Literal["score", "shield", "discrepancy"] | None = None,
    maximizer: Maximizer | None = None,
    stop: Literal["score", "candidates"] | None = None,
    restarts: int | None = None,
    max_rounds: int = 30,
    significance: float | None = None,
    target: str | None = None,
    random_seed: int | None = None,
    progressbar: Progressbar = True,
    overwrite: Overwrite = False,
    json: bool = False,
    net_encoding: str = "utf-8",
    table_options: TableOptions | None = None,
    state_options: StateOptions | None = None,
) -> None:
    """Learn a net's arcs from a table, which may have empty cells.

    Parameters
    ----------
    cases
        The table, one row a case and one column a variable.
    output
        Where to save the net: .toml, .bif, .xmlbif, .net, .xdsl, .dag, .dagitty or .dot.
    plot
        Where to draw it: .png, .svg or .pdf.
    method
        The search.
    score
        What it maximises. bde needs --prior-network.
    strength
        The number of cases that the score's prior is worth. A larger one gives more arcs.
    required
        Arcs to keep, in quotes: "age -> stage", or "a, b -> c". May be repeated.
    forbidden
        Arcs to rule out, written likewise. Their reverses stay open.
    max_parents
        The most parents that a variable may have.
    start
        A network file to search from. It also gives its states and costs.
    bootstrap
        How many resamples to learn from again, to measure each arc's support.
    prior
        The prior of the saved net, for `bdl fit`. It does not change the search.
    prior_network
        For bde: a network file whose probabilities centre the prior.
    k
        Candidate parents for each variable: 10 in sparse_candidate, and 16 in order.
    measure
        How sparse_candidate picks them; by default, score.
    maximizer
        How it searches among them; by default, tabu.
    stop
        What must be unchanged for it to stop; by default, the score.
    restarts
        Random orders that each round of the order search starts from; by default, 4.
    max_rounds
        The most rounds of either search, or of structural EM.
    significance
        The level of the tests in pc; by default, 0.01.
    target
        For naive_bayes: the parent of all the other variables.
    random_seed
        Makes the result repeatable.
    progressbar
        Show progress on stderr.
    json
        Print the arcs, score and history as JSON.
    net_encoding
        The network files' text encoding.
    """
    from bdl_pymc.io.networks.formats import check_destination, is_graph, read_graph

    if output is not None:
        check_output(output, cases, start, prior_network)
        check_destination(output, overwrite)
    check_plot(plot, cases, overwrite=overwrite)
    needed, banned = listed_arcs("--required", required), listed_arcs("--forbidden", forbidden)
    first: bdl.BeliefNet | list[tuple[str, str]] | None = None
    if start is not None and is_graph(start):
        first = read_graph(start, net_encoding).arcs
    elif start is not None:
        first = bdl.read_network(start, encoding=net_encoding)
    centre = bdl.read_network(prior_network, encoding=net_encoding) if prior_network else None
    declared = (state_options or StateOptions()).declared()
    for known in (centre, first):
        if isinstance(known, bdl.BeliefNet):
            declared = {v: s for v, s in known.states.items() if isinstance(s, bdl.Bins)} | declared
    columns, frame = load_columns(cases, table_options, declared)
    learned = bdl.learn_structure(
        frame,
        method,
        score,
        strength,
        random_seed,
        required=needed,
        forbidden=banned,
        max_parents=max_parents,
        start=first,
        bootstrap=bootstrap,
        prior_network=centre,
        k=k,
        measure=measure,
        maximizer=maximizer,
        stop=stop,
        restarts=restarts,
        max_rounds=max_rounds,
        significance=significance,
        target=target,
        progressbar=progressbar,
    )
    bayesian = score.startswith("bde")
    if json:
        print_json(
            {
                "output": output,
                "method": method,
                "score_name": score,
                "strength": strength if bayesian else None,
                "score": learned.score,
                "variables": learned.network.variables,
                "arcs": learned.arcs,
                "undecided": learned.network.undecided,
                "history": learned.history,
                "support": learned.support,
            }
        )
    else:
        _print_arcs(learned)
        settings = f"{score}, strength {strength:g}" if bayesian else score
        show(f"\nScore: {learned.score:,.2f} nats ({settings}).")
    if output is not None:
        # The search sees only the names of the bins.
        states = {**learned.network.states, **{v: columns.states[v] for v in declared}}
        net = apply_options(learned.network.replace(states=states), NetOptions(prior=prior))
        bdl.write_network(net, output, overwrite=overwrite)
        say(f"Saved the net to {output}.")
    else:
        say("The net was not saved. Add -o net.toml to use it in `bdl fit`.")
    if plot is not None:
        from bdl_pymc.plots.structure import plot_structure

        figure = plot_structure(learned).get_figure(root=True)
        assert figure is not None
        save_plot(figure, plot, overwrite)


def _print_arcs(learned: LearnedStructure) -> None:
    shares = dict.fromkeys(["support", "mcse", "forward", "backward"], ".2f")
    if learned.arcs.empty:
        show("No arcs were learned.")
    else:
        print_table(learned.arcs, shares, index=False)
    if undecided := [" -> ".join(arc) for arc in learned.network.undecided]:
        show(
            f"\nUndecided: {listing(undecided, len(undecided))}. Each points the other way in "
            "a net that fits equally well, so a do() question that depends on one is refused. To "
            f'decide one, learn again with --required "{undecided[0]}" or its reverse, or edit '
            "`undecided` in a saved .toml file."
        )
    if learned.support is not None:
        missed = learned.support.query("not learned and support >= 0.5").drop(columns="learned")
        if len(missed):
            show("\nNot in the net, but in at least half of the resamples:")
            print_table(missed, shares, index=False)


def arcs(
    trace: Path,
    /,
    *,
    least: float = 0.1,
    plot: Path | None = None,
    overwrite: Overwrite = False,
    json: bool = False,
) -> None:
    """Give each arc's probability, after `bdl fit --unknown-graph`.

    Parameters
    ----------
    trace
        A trace whose graph was unknown.
    least
        Leave out the arcs, and in the picture the pairs, with a smaller probability.
    plot
        Also save a picture, such as arcs.png.
    json
        Print every ordered pair as JSON.
    """
    check_plot(plot, trace, overwrite=overwrite)
    idata = bdl.read_trace(trace)
    table = bdl.arcs(idata)
    if plot is not None:
        save_plot(bdl.plots.plot_arcs(idata, least=least).figure, plot, overwrite)  # type: ignore[arg-type]
    if json:
        print_json({"arcs": table, "caveats": table.attrs["caveats"]})
        return
    print_arc_probabilities(table, least)
    for caveat in table.attrs["caveats"]:
        show(caveat)


def convert(
    source: Path,
    target: Path,
    /,
    *,
    cases: Path | None = None,
    net_options: NetOptions | None = None,
    table_options: TableOptions | None = None,
    state_options: StateOptions | None = None,
    overwrite: Overwrite = False,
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
    from bdl_pymc.io.networks.formats import (
        check_destination,
        is_graph,
        is_native,
        read_graph,
        save_network,
    )

    check_output(target, source, cases)
    check_destination(target, overwrite, is_study=is_native(target))
    is_trace = source.suffix.lower() == ".nc"
    if is_trace:
        from bdl_pymc.io.traces import read_trace
        from bdl_pymc.posterior.trace import posterior_mean

        net = apply_options(posterior_mean(read_trace(source)), net_options)
    else:
        net, _ = load_study(source, cases, net_options, table_options, state_options)
    encoding = (net_options or NetOptions()).net_encoding or "utf-8"
    keeps_roles = is_graph(source) and is_graph(target)
    roles = read_graph(source, encoding).roles if keeps_roles else {}
    save_network(net, target, roles, overwrite)
    sizes = {"variables": len(net.variables), "arcs": None if net.graph else len(net.arcs)}
    if json:
        print_json({"output": str(target), **sizes, "posterior_mean": is_trace})
    else:
        origin = ", with the posterior mean as its tables" if is_trace else ""
        graph = "an unknown graph" if net.graph else f"{sizes['arcs']:,} arcs"
        show(f"Wrote {target}: {sizes['variables']:,} variables and {graph}{origin}.")
