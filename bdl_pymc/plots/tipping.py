"""A picture of how far the gaps must be from ignorable before the answer tips."""

import textwrap

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from bdl_pymc.errors import BDLError
from bdl_pymc.plots.style import COLORS, axes, literal

_MOST_LABELLED_RANGE = 1e3  # past this, only the powers of ten get a label


def plot_missing_sensitivity(curve: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """The table of `missing_sensitivity`, with its tipping points, and the bounds if they are near.

    Parameters
    ----------
    curve
        The table that `checks.missing_sensitivity` returns.
    ax
        The axes to draw on. By default a new figure is made.

    Examples
    --------
    >>> import bdl_pymc as bdl
    >>> import pandas as pd
    >>> votes = pd.DataFrame({"vote": ["Y"] * 60 + ["N"] * 40 + [None] * 100})
    >>> idata = bdl.fit(bdl.BeliefNet({"vote": ["N", "Y"]}), votes, "exact", 250, random_seed=1)
    >>> curve = bdl.checks.missing_sensitivity(idata, "vote=Y", {"vote": "Y"}, threshold=0.5)
    >>> ax = bdl.plots.plot_missing_sensitivity(curve)
    """
    if not isinstance(curve, pd.DataFrame) or "tipping_points" not in curve.attrs:
        raise BDLError("Pass the table that `missing_sensitivity` returns.")
    ax, facts, curve = axes(ax, 9.5, 4.4), curve.attrs, curve.sort_index()
    blue, orange, grey = COLORS[0], COLORS[1], COLORS[-1]
    label = f"median and {facts['ci_prob']:.0%} interval"
    ax.plot(curve.index, curve["median"], "o-", color=blue, markersize=4, label=label)
    ax.fill_between(curve.index, curve["lower"], curve["upper"], color=blue, alpha=0.18, lw=0)
    ax.axvline(1, color=grey, linewidth=0.6)
    if facts["threshold"] is not None:
        ax.axhline(facts["threshold"], color="black", linewidth=1, label="threshold")

    low, high = ax.get_ylim()
    near = [own for own in facts["bounds"] if 2 * low - high < own < 2 * high - low]
    for number, bound in enumerate(near):
        ax.axhline(bound, color=grey, linestyle=":", label=None if number else "bound")
    for point in facts["tipping_points"]:
        ax.axvline(point, color=orange, linestyle="--", label=f"tipping point, {point:.2g}")

    ax.set_xscale("log")
    if curve.index[-1] / curve.index[0] <= _MOST_LABELLED_RANGE:
        ax.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    ax.xaxis.set_major_formatter(FuncFormatter(lambda ratio, _: f"{ratio:g}"))
    ax.xaxis.set_minor_formatter(NullFormatter())
    across = f"Odds ratio for {facts['states']} in the empty cells (1 is ignorable)"
    ax.set_xlabel(literal("\n".join([across, *facts["caveats"]])))
    ax.set_ylabel(literal(textwrap.fill(facts["question"], 44)))
    ax.set_title(literal(textwrap.fill(facts["verdict"], 80)), loc="left", fontsize=10)
    ax.legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1))  # clear of the lines
    return ax
