"""Pictures of a fitted study."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator
from scipy import stats

from bdl_pymc.acquisition.expected_kl import expected_kl
from bdl_pymc.acquisition.shopping import shared_facts
from bdl_pymc.buying.groups import SMALLEST_GROUP
from bdl_pymc.buying.losses.targets import ExpectedKL
from bdl_pymc.data.table import NEW_CASE
from bdl_pymc.errors import BDLError, listing
from bdl_pymc.network.beliefnet import BeliefNet
from bdl_pymc.plots.arcs import plot_arcs
from bdl_pymc.plots.graph import draw_graph
from bdl_pymc.plots.style import COLORS, axes, literal
from bdl_pymc.posterior.draws import Posterior
from bdl_pymc.posterior.sweep import draw_prior
from bdl_pymc.posterior.trace import from_trace, net_of

_PRIOR_DRAWS = 1_000  # where the prior has no closed form
_MOST_LABELS = 60  # as many as stay legible on one page
_MOST_DRAWN_CASES = 2_000  # more than a picture has columns of pixels
_BOX_WIDTH = 32  # characters
_LABEL_WIDTH = 64  # characters, which leaves the bars half of the figure


def plot_net(source: BeliefNet | xr.DataTree, ax: Axes | None = None) -> Axes:
    """The DAG of a net; or of a trace, shaded by each variable's share of J.

    Covariates are no variables, so they share a white box, with dashed arrows.

    Parameters
    ----------
    source
        A net, or a trace.
    ax
        The axes to draw on. By default a new figure is made.

    Examples
    --------
    >>> import bdl_pymc as bdl
    >>> net = bdl.BeliefNet({"A": ["no", "yes"], "B": ["no", "yes"]}, {"B": ["A"]})
    >>> ax = bdl.plots.plot_net(net)
    >>> [text.get_text() for text in ax.texts]
    ['A', 'B']
    """
    if isinstance(source, BeliefNet):
        return draw_net(ax, source)
    if net_of(source).graph:
        return plot_arcs(source, ax)
    return draw_shares(ax, net_of(source), expected_kl(source))


def draw_shares(ax: Axes | None, net: BeliefNet, kl: ExpectedKL) -> Axes:
    shares = kl.by_variable / (kl.mean or 1)
    fills = {
        v: colormaps["Blues"](0.04 + 0.8 * shares[v] / (shares.max() or 1)) for v in net.variables
    }
    labels = {v: f"{v}\n{shares[v]:.1%}" for v in net.variables}
    ax = draw_net(ax, net, fills, labels)
    ax.set_title(f"Share of J = {kl.mean:.3g} nats")
    return ax


def draw_net(
    ax: Axes | None,
    net: BeliefNet,
    fills: Mapping[str, Any] | None = None,
    labels: Mapping[str, str] | None = None,
) -> Axes:
    """Regressions on the same covariates share one box of those."""
    dashed: dict[tuple[str, str], dict[str, str]] = {}
    texts = dict(labels or {})
    for name in net.varying:
        if covariates := net.specification[name].prior.covariates:
            box = repr(covariates)
            texts[box] = "Covariates:\n" + textwrap.fill(listing(covariates), _BOX_WIDTH)
            dashed[box, name] = {"linestyle": "--"}
    boxes = dict.fromkeys((box for box, _ in dashed), "white")
    nodes, arcs, colors = [*net.variables, *boxes], [*net.arcs, *dashed], {**(fills or {}), **boxes}
    return draw_graph(ax, nodes, arcs, fills=colors, labels=texts, arc_options=dashed)


def plot_cpts(
    idata: xr.DataTree, variables: str | Sequence[str] | None = None, ax: Axes | None = None
) -> Axes:
    """Each CPT entry's posterior mean and 95% interval, over its prior's.

    A two-state row shows its second state only. Of more than 60 entries, those that add most to J
    are shown. A regression's entries are labelled as those of a typical case; its coefficients are
    in the trace, for ArviZ to plot.

    Parameters
    ----------
    idata
        A trace from `fit`, `attach` or `read_trace`.
    variables
        The variables whose tables to show. The default is all of them.
    ax
        The axes to draw on. By default a new figure is made.

    Examples
    --------
    >>> import bdl_pymc as bdl
    >>> import pandas as pd
    >>> net = bdl.BeliefNet({"A": ["no", "yes"], "B": ["no", "yes"]}, {"B": ["A"]})
    >>> cases = pd.DataFrame({"A": ["no", "yes"], "B": ["no", None]})
    >>> idata = bdl.fit(net, cases, "exact", random_seed=1)
    >>> ax = bdl.plots.plot_cpts(idata, "A")
    >>> ax.get_yticklabels()[0].get_text()
    'P(A=yes)'
    """
    return draw_cpts(ax, from_trace(idata), variables)


def draw_cpts(
    ax: Axes | None, posterior: Posterior, variables: str | Sequence[str] | None = None
) -> Axes:
    net, layout = posterior.net, posterior.net.layout
    names = [variables] if isinstance(variables, str) else variables or net.variables
    shown = net.free & np.isin(layout.entry_variable, [net.index(v) for v in names])
    has_two_states = np.diff(layout.row_start) == 2
    first_entries = layout.row_start[:-1]
    shown[first_entries[has_two_states]] = False
    entries, title = np.flatnonzero(shown), "CPT entries: means and 95% intervals"
    if len(entries) > _MOST_LABELS:
        mass, mean = posterior.family_probabilities.mean(axis=0)[entries], posterior.mean[entries]
        loss = mass * posterior.draws[:, entries].var(axis=0) / mean**2
        title = f"The {_MOST_LABELS} of {len(entries):,} entries that add most to J"
        entries = np.sort(entries[np.argsort(-loss)[:_MOST_LABELS]])
    labels = np.array(net.entry_labels())[entries]
    rows = np.arange(len(entries))
    low, high = np.quantile(posterior.draws[:, entries], [0.025, 0.975], axis=0)
    width = 5 + 0.065 * max(map(len, labels), default=0)
    ax = axes(ax, width, 1.4 + 0.2 * len(entries))
    prior_low, prior_high = _prior_intervals(net, entries)
    ax.hlines(rows, prior_low, prior_high, "0.87", linewidth=7, label="prior")
    ax.hlines(rows, low, high, COLORS[0], linewidth=2.2, label="posterior")
    ax.plot(posterior.mean[entries], rows, "o", color=COLORS[0], markersize=4.5)
    ax.set_yticks(rows, map(literal, labels), fontsize=8)
    ax.set(xlim=(0, 1), ylim=(len(rows) - 0.3, -0.7), xlabel="Probability")
    _title_and_legend(ax, title)
    return ax


def _prior_intervals(net: BeliefNet, entries: np.ndarray) -> np.ndarray:
    tails = [0.025, 0.975]
    if not net.is_dirichlet:
        draws = draw_prior(net, _PRIOR_DRAWS, np.random.default_rng(0))
        return np.quantile(draws[:, entries], tails, axis=0)
    counts, totals = net.flat_prior[entries], net.layout.row_totals(net.flat_prior)[entries]
    return stats.beta(counts, totals - counts).ppf(np.array(tails)[:, None])


def plot_missing(idata: xr.DataTree, ax: Axes | None = None) -> Axes:
    """Which cells are empty, covariates' too, with cases of the same pattern kept together.

    Parameters
    ----------
    idata
        A trace from `fit`, `attach` or `read_trace`.
    ax
        The axes to draw on. By default a new figure is made.

    Examples
    --------
    >>> import bdl_pymc as bdl
    >>> import pandas as pd
    >>> net = bdl.BeliefNet({"A": ["no", "yes"], "B": ["no", "yes"]}, {"B": ["A"]})
    >>> cases = pd.DataFrame({"A": ["no", "yes"], "B": ["no", None]})
    >>> idata = bdl.fit(net, cases, "exact", random_seed=1)
    >>> bdl.plots.plot_missing(idata).get_title("left")
    '1 of 4 cells are empty'
    """
    return draw_missing(ax, from_trace(idata))


def draw_missing(ax: Axes | None, posterior: Posterior) -> Axes:
    empty, variables = posterior.cases.codes < 0, posterior.net.variables
    if (covariates := posterior.cases.covariates) is not None:
        empty, variables = np.hstack([empty, covariates.isna()]), (*variables, *covariates)
    if not len(empty):
        raise BDLError("This trace has no cases to show.")
    ax = axes(ax, 8, 1.5 + 0.2 * min(len(variables), _MOST_LABELS))
    drawn = empty[np.random.default_rng(0).permutation(len(empty))[:_MOST_DRAWN_CASES]]
    ordered = drawn[np.lexsort((*drawn.T, drawn.sum(axis=1)))].T
    colors = ListedColormap([COLORS[0], "0.9"])
    extent = (0, len(empty), len(variables) - 0.5, -0.5)
    ax.imshow(
        ordered, colors, vmin=0, vmax=1, aspect="auto", interpolation="nearest", extent=extent
    )
    ticks = range(0, len(variables), 1 + (len(variables) - 1) // _MOST_LABELS)
    labels = [literal(f"{variables[i]} ({empty[:, i].mean():.0%})") for i in ticks]
    ax.set_yticks(ticks, labels, fontsize=8)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.set(xlabel="Cases, from most to least complete", ylabel="Variable (share empty)")
    keys = [Patch(color=COLORS[0], label="observed"), Patch(color="0.9", label="empty")]
    _title_and_legend(ax, f"{empty.sum():,} of {empty.size:,} cells are empty", handles=keys)
    return ax


def plot_gains(
    ranking: pd.DataFrame, top: int = 15, ax: Axes | None = None, *, show_cases: bool = True
) -> Axes:
    """The best cells of `rank_probes`, with two MCSEs either side.

    Equal cells share a bar, whose label says what their cases have in common. A case with more than
    ten observed cells is named by its id.

    Parameters
    ----------
    ranking
        The table that `rank_probes` returns.
    top
        The most bars to draw.
    ax
        The axes to draw on. By default a new figure is made.
    show_cases
        If False, no case is named, and a bar of fewer than ten cases only counts them.

    Examples
    --------
    >>> import bdl_pymc as bdl
    >>> import pandas as pd
    >>> net = bdl.BeliefNet({"A": ["no", "yes"], "B": ["no", "yes"]}, {"B": ["A"]})
    >>> cases = pd.DataFrame({"A": ["no", "yes"], "B": ["no", None]})
    >>> idata = bdl.fit(net, cases, "exact", random_seed=1)
    >>> ax = bdl.plots.plot_gains(bdl.rank_probes(idata, new_cases=False))
    >>> ax.get_yticklabels()[0].get_text()
    'B in 1 case: A=yes'
    """
    if not isinstance(ranking, pd.DataFrame) or not {"gain_per_cost", "kind"} <= set(ranking):
        raise BDLError("Pass the table that `rank_probes` returns.")
    paid = ranking[ranking["cost"] > 0]
    bar = paid.groupby(["variable", "gain_per_cost", "mcse", "cost"], sort=False).ngroup()
    bars = paid[bar < top].groupby(bar[bar < top])
    best = bars.first()
    if best.empty:
        raise BDLError("The ranking holds no cell with a price.")
    labels = [_bar_label(cells, show_cases) for _, cells in bars]
    lines = 1 + max(label.count("\n") for label in labels)
    ax = axes(ax, 9, 1.3 + (0.1 + 0.15 * lines) * len(best))
    errors = 2 * best["mcse"] / best["cost"]
    ax.barh(range(len(best)), best["gain_per_cost"], xerr=errors, color=COLORS[5], ecolor="0.2")
    ax.set_yticks(range(len(best)), map(literal, labels), fontsize=8)
    ax.invert_yaxis()
    ax.ticklabel_format(axis="x", scilimits=(-2, 3), useMathText=True)
    kind = ranking.attrs.get("loss", "J")
    loss = "J (nats)" if kind == "J" else f"the {kind}"
    ax.set_xlabel(f"Expected fall in {loss} for each unit of cost, ±2 MCSE")
    ax.set_title("The best single cells", loc="left")
    return ax


def _bar_label(cells: pd.DataFrame, show_cases: bool) -> str:
    variable, first = cells["variable"].iloc[0], cells["case"].iloc[0]
    if (cells["case"] == NEW_CASE).all():
        return f"{variable} in a new case"
    which = f"{variable} in {len(cells):,} case{'s' if len(cells) > 1 else ''}"
    facts = shared_facts(cells["kind"])
    if facts and (show_cases or len(cells) >= SMALLEST_GROUP):
        if len(f"{which}: {facts}") <= _LABEL_WIDTH:
            return f"{which}: {facts}"
        return f"{which}:\n{textwrap.fill(facts, _LABEL_WIDTH, break_on_hyphens=False)}"
    if not show_cases:
        return which
    others = f" and {len(cells) - 1:,} like it" if len(cells) > 1 else ""
    return f"{variable} in case {first}{others}"


def _title_and_legend(ax: Axes, title: str, **options: object) -> None:
    ax.set_title(title, loc="left", pad=24)
    ax.legend(
        loc="lower left", bbox_to_anchor=(0, 1), ncols=2, frameon=False, borderpad=0, **options
    )
