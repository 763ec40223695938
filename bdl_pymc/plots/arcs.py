"""The posterior over graphs, with each arc as strong as its probability."""

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from bdl_pymc.errors import BDLError
from bdl_pymc.plots.graph import draw_graph
from bdl_pymc.plots.style import COLORS
from bdl_pymc.posterior.arcs import graph_posterior
from bdl_pymc.posterior.graph_draws import GraphPosterior

LEAST_SHOWN = 0.2
_DECIDED = 0.9  # one direction's share of the probability that a pair is joined


def plot_arcs(idata: xr.DataTree, ax: Axes | None = None, least: float = LEAST_SHOWN) -> Axes:
    """Draw the arcs of an unknown graph, each as strong as the probability that its pair is joined.

    An arc has a head only if nine tenths of that probability go one way.

    Parameters
    ----------
    idata
        A trace of a net with an `UnknownGraph`.
    ax
        The axes to draw on. By default a new figure is made.
    least
        Pairs with a smaller probability are left out.

    Examples
    --------
    >>> import pandas as pd
    >>> import bdl_pymc as bdl
    >>> net = bdl.BeliefNet({"A": ["no", "yes"], "B": ["no", "yes"]}, bdl.UnknownGraph())
    >>> cases = pd.DataFrame({"A": ["no", "yes"] * 20, "B": ["no", "yes"] * 20})
    >>> ax = bdl.plots.plot_arcs(bdl.fit(net, cases, random_seed=1, progressbar=False))
    >>> ax.get_legend().get_texts()[0].get_text()
    'direction undecided'
    """
    if not isinstance(least, int | float) or not 0 <= least <= 1:
        raise BDLError(f"`least` is a probability, not {least!r}.")
    return draw_arcs(ax, graph_posterior(idata), least)


def draw_arcs(ax: Axes | None, posterior: GraphPosterior, least: float = LEAST_SHOWN) -> Axes:
    names, joined = posterior.net.variables, posterior.joined
    forward = posterior.nets.arcs.mean(axis=0)
    is_likelier = (forward > forward.T) | np.triu(forward == forward.T)
    options, kinds = {}, {}
    for parent, child in np.argwhere(is_likelier & (joined >= least) & (joined > 0)):
        style = _strength(joined[parent, child])
        if forward[parent, child] >= _DECIDED * joined[parent, child]:
            style["color"] = kinds["direction decided"] = "0.1"
        else:
            style["color"] = kinds["direction undecided"] = COLORS[1]
            style |= {"arrowstyle": "-", "fill": False}
        options[names[parent], names[child]] = style
    ax = draw_graph(ax, names, list(options), arc_options=options)
    keys = [Line2D([], [], label=text, color=color) for text, color in sorted(kinds.items())]
    for share in (0.25, 0.5, 1):
        keys.append(Line2D([], [], label=f"joined {share:.0%}", color="0.1", **_strength(share)))
    ax.legend(
        handles=keys,
        ncols=3,
        frameon=False,
        fontsize=8,
        loc="upper center",
        bbox_to_anchor=(0.5, 0),
    )
    return ax


def _strength(probability: float) -> dict:
    return {"linewidth": 0.4 + 2.2 * probability**2, "alpha": 0.15 + 0.85 * probability}
