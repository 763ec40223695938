"""Pictures of what to buy: the curves of a budget, and the tree of a protocol."""

import math
import textwrap
from dataclasses import dataclass, field

import pandas as pd
from matplotlib import pyplot as plt
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bdl_pymc.buying.protocol import Protocol
from bdl_pymc.buying.rules import Condition, Visit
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
_COLUMN, _LINE = 3.3, 0.17  # inches for a level of the tree, and for a line of text
_BOX = 0.48  # of a column; the label of the line that leads to the box takes the rest
_CHARACTERS = 22  # in a line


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


@dataclass
class _Node:
    label: str  # of the line that leads here
    text: str
    is_stop: bool = False
    children: list["_Node"] = field(default_factory=list)

    @property
    def height(self) -> float:
        """The lines of text that the node and its descendants take up."""
        alone = max(self.text.count("\n") + 2.5, 2 * self.label.count("\n") + 3)
        return max(alone, sum(child.height for child in self.children))

    @property
    def depth(self) -> int:
        return 1 + max((child.depth for child in self.children), default=0)


def plot_protocol(protocol: Protocol) -> Figure:
    """The rules of `design_protocol` as a tree, with the expected number of cases at each step.

    Parameters
    ----------
    protocol
        The result of `design_protocol` or `read_protocol`.

    Examples
    --------
    >>> import bdl_pymc as bdl
    >>> net = bdl.BeliefNet({"A": ["no", "yes"], "B": ["no", "yes"]}, {"B": ["A"]}, prior=50)
    >>> idata = bdl.fit(net, None, "exact", random_seed=1)
    >>> figure = bdl.plots.plot_protocol(bdl.design_protocol(idata, 500, target="P(B=no | A=no)"))
    """
    if not isinstance(protocol, Protocol):
        raise BDLError("Pass the protocol that `design_protocol` returns.")
    first = _nodes(protocol, Visit(protocol.first))
    root = first[0]
    if len(first) > 1:
        root = _Node("", f"Enrol\n{protocol.cases:,.0f} cases", children=first)
    width = root.depth - 1 + _BOX + 0.1
    figure = plt.figure(figsize=(_COLUMN * width, _LINE * root.height))
    ax = figure.add_axes((0, 0, 1, 1), xlim=(-0.05, width - 0.05), ylim=(root.height, 0))
    ax.set_axis_off()
    _draw(ax, root, 0, 0)
    return figure


def _nodes(protocol: Protocol, visit: Visit, latest: Condition = ()) -> list[_Node]:
    nodes = []
    for step in visit.rule:
        words = [protocol.describe((term,)) for term in latest]
        if len(visit.rule) > 1:
            words.append(f"{100 * step.chance:.3g}% at random")
        action = f"Measure {protocol.panel(visit, step)}" if step.measure else "Stop"
        text = _wrapped(action, f"{protocol.cases_at(visit, step):,.0f} cases")
        node = _Node(_wrapped(*words), text, is_stop=not step.measure)
        for branch, following in zip(step.branches, visit.after(step), strict=True):
            node.children += _nodes(protocol, following, branch.condition)
        nodes.append(node)
    return nodes


def _draw(ax: Axes, node: _Node, column: int, top: float) -> None:
    middle = top + node.height / 2
    edge, face = (COLORS[-1], "#F0F0F0") if node.is_stop else (COLORS[0], "#E3F0F8")
    box = {"boxstyle": "round,pad=0.35", "edgecolor": edge, "facecolor": face}
    ax.text(column, middle, literal(node.text), va="center", fontsize=9, bbox=box)
    top += (node.height - sum(child.height for child in node.children)) / 2
    for child in node.children:
        level, fork = top + child.height / 2, column + _BOX
        x, y = [column, fork, fork, column + 1], [middle, middle, level, level]
        ax.plot(x, y, color=COLORS[-1], linewidth=1)
        ax.text(fork + 0.02, level - 0.15, literal(child.label), va="bottom", fontsize=8)
        _draw(ax, child, column + 1, top)
        top += child.height


def _wrapped(*lines: str) -> str:
    return "\n".join(textwrap.fill(line, _CHARACTERS) for line in lines)
