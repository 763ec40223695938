"""A picture of what money would buy."""

import textwrap

import pandas as pd
from matplotlib import pyplot as plt
from matplotlib.figure import Figure

from bdl_pymc.errors import BDLError
from bdl_pymc.plots.style import COLORS, axes, literal
from bdl_pymc.study.budgets.curve import POLICIES

_NAMES = {"planned": "planned", "random": "random cells", "round_robin": "whole cases"}
_MOST_QUERIES = 5


def plot_budget(curve: pd.DataFrame) -> Figure:
    """The curves of `budget_curve`, with two MCSEs either side: J, then up to five widths."""
    if not isinstance(curve, pd.DataFrame) or "planned_mcse" not in curve:
        raise BDLError("Pass the table that `budget_curve` returns.")
    curve = curve.sort_index()
    panels = [("{}", "{}_mcse", "What stays unknown", "Expected KL, J (nats)")] + [
        ("{}_width " + braced, "{}_width_mcse " + braced, query, "Width of the 95% interval")
        for query in curve.attrs.get("queries", [])[:_MOST_QUERIES]
        for braced in [query.replace("{", "{{").replace("}", "}}")]
    ]
    columns = min(3, len(panels))
    rows = -(-len(panels) // columns)
    figure = plt.figure(figsize=(2 + 4 * columns, 3.8 * rows), layout="constrained")
    for position, (value, error, title, label) in enumerate(panels, 1):
        ax = axes(figure.add_subplot(rows, columns, position), 0, 0)
        for policy, color, dashes in zip(POLICIES, COLORS, ("-", "--", ":"), strict=False):
            middle, reach = curve[value.format(policy)], 2 * curve[error.format(policy)]
            ax.plot(curve.index, middle, dashes, color=color, linewidth=2, label=_NAMES[policy])
            ax.fill_between(
                curve.index, middle - reach, middle + reach, color=color, alpha=0.15, lw=0
            )
        ax.set(xlabel="Budget", ylabel=label)
        ax.set_title(literal(textwrap.fill(title, 48)), loc="left", fontsize=11)
    source = {"gaussian": "Gaussian forecast", "simulation": "By simulation"}
    figure.axes[0].legend(frameon=False, title=source.get(curve.attrs.get("method", "")))
    return figure
