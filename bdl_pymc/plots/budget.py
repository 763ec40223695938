"""A picture of what money would buy."""

import math
import textwrap

import pandas as pd
from matplotlib import pyplot as plt
from matplotlib.figure import Figure

from bdl_pymc.errors import BDLError
from bdl_pymc.plots.style import COLORS, axes, literal

_NAMES = {
    "planned": "planned",
    "random": "random cells",
    "round_robin": "whole cases",
    "balanced": "balanced strata",
    "neyman": "Neyman allocation",
}
_DASHES = ("-", "--", ":", "-.", "--")
_LOSSES = {
    "J": "Expected KL, J (nats)",
    "variance": "Posterior variance (of a ratio's log)",
    "loss": "Expected KL plus variance",
}
_MOST_QUERIES = 5  # with the loss, two rows of three panels


def plot_budget(curve: pd.DataFrame) -> Figure:
    """The curves of `budget_curve`, with two MCSEs either side: the loss, and up to five widths.

    Parameters
    ----------
    curve
        The table that `budget_curve` returns.

    Examples
    --------
    >>> import bdl_pymc as bdl
    >>> import pandas as pd
    >>> net = bdl.BeliefNet({"A": ["no", "yes"]})
    >>> idata = bdl.fit(net, pd.DataFrame({"A": ["no", "yes"] * 25}), "exact", random_seed=1)
    >>> figure = bdl.plots.plot_budget(bdl.budget_curve(idata, [0, 50, 100]))
    """
    if not isinstance(curve, pd.DataFrame) or "planned_mcse" not in curve:
        raise BDLError("Pass the table that `budget_curve` returns.")
    curve = curve.sort_index()
    loss = ("{}", "{}_mcse", "What stays unknown", _LOSSES[curve.attrs.get("loss", "J")])
    panels = []
    for query in curve.attrs.get("queries", [])[:_MOST_QUERIES]:
        escaped = query.replace("{", "{{").replace("}", "}}")  # the policy is formatted in below
        value, error = "{}_width " + escaped, "{}_width_mcse " + escaped
        panels.append((value, error, query, "Width of the 95% interval"))
    panels = [*panels, loss] if curve.attrs.get("aims") else [loss, *panels]
    columns = min(3, len(panels))
    rows = math.ceil(len(panels) / columns)
    figure = plt.figure(figsize=(2 + 4 * columns, 3.8 * rows), layout="constrained")
    for position, (value, error, title, label) in enumerate(panels, 1):
        ax = axes(figure.add_subplot(rows, columns, position), 0, 0)
        for policy, color, dashes in zip(
            filter(curve.__contains__, _NAMES), COLORS, _DASHES, strict=False
        ):
            middle, reach = curve[value.format(policy)], 2 * curve[error.format(policy)]
            ax.plot(curve.index, middle, dashes, color=color, linewidth=2, label=_NAMES[policy])
            ax.fill_between(
                curve.index, middle - reach, middle + reach, color=color, alpha=0.15, lw=0
            )
        ax.set(xlabel="Budget", ylabel=label)
        ax.locator_params(axis="x", nbins=5)  # budgets of six digits would touch
        ax.xaxis.set_major_formatter("{x:,.10g}")
        ax.set_title(literal(textwrap.fill(title, 48)), loc="left", fontsize=11)
    source = {"gaussian": "Gaussian forecast", "simulation": "By simulation"}
    figure.axes[0].legend(frameon=False, title=source.get(curve.attrs.get("method", "")))
    if caveats := curve.attrs.get("caveats"):
        figure.supxlabel(" ".join(caveats), fontsize=9)
    return figure
