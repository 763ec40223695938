"""A DAG drawn in layers, left to right, without Graphviz."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.patches import FancyArrowPatch, FancyBboxPatch
from matplotlib.path import Path

from bdl_pymc.plots.layers import lay_out
from bdl_pymc.plots.style import axes, literal

Arc = tuple[str, str]
_FONT = 9.0  # points; the lengths below are inches
_LETTER, _LINE = 0.085, 0.16  # the width of a letter and the height of a line, in that font
_BOX_PADDING_X, _BOX_PADDING_Y = 0.16, 0.12
_GAP = 0.5  # between layers, for the arrows
_ROW_GAP = 0.16
_MARGIN = 0.1
_LARGEST_FIGURE = 30.0


def draw_graph(
    ax: Axes | None,
    nodes: Sequence[str],
    arcs: Sequence[Arc],
    *,
    fills: Mapping[str, Any] | None = None,
    labels: Mapping[str, str] | None = None,
    arc_options: Mapping[Arc, Mapping[str, Any]] | None = None,
) -> Axes:
    """Draw any directed graph as boxes and arrows, in layers from left to right.

    Parameters
    ----------
    ax : matplotlib.axes.Axes or None
        The axes to draw on. With None, a figure is made to fit the graph.
    nodes : sequence of str
        The names of the nodes.
    arcs : sequence of (str, str)
        The arrows, each as a pair of names (tail, head).
    fills : mapping, optional
        A matplotlib colour for each node that should not have the default.
    labels : mapping, optional
        The text for each node that should not show its name.
    arc_options : mapping, optional
        Properties of matplotlib's `FancyArrowPatch`, for each arc that needs its own.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import bdl_pymc as bdl
    >>> ax = bdl.plots.draw_graph(None, ["rain", "wet"], [("rain", "wet")])
    >>> [text.get_text() for text in ax.texts]
    ['rain', 'wet']
    """
    texts = [(labels or {}).get(node, node) for node in nodes]
    number = {node: position for position, node in enumerate(nodes)}
    places, routes = lay_out(len(nodes), [(number[tail], number[head]) for tail, head in arcs])
    widths = [max(map(len, text.split("\n"))) * _LETTER + _BOX_PADDING_X for text in texts]
    tall = max(text.count("\n") + 1 for text in texts) * _LINE + _BOX_PADDING_Y
    columns = np.zeros(max(layer for layer, _ in places.values()) + 1)
    np.maximum.at(columns, [places[node][0] for node in range(len(nodes))], widths)
    middles = np.cumsum(columns + _GAP) - (columns + _GAP) / 2
    height = max(across for _, across in places.values()) * (tall + _ROW_GAP) + tall + 2 * _MARGIN
    width = float((columns + _GAP).sum())

    def point(node: int, side: float) -> tuple[float, float]:
        layer, across = places[node]
        half = (widths[node] if node < len(nodes) else columns[layer]) / 2
        return middles[layer] + side * half, across * (tall + _ROW_GAP) + tall / 2 + _MARGIN

    shrink = min(1, _LARGEST_FIGURE / max(width, height))
    ax = axes(ax, max(width * shrink + 0.2, 5), height * shrink + 0.6)
    ax.set(xlim=(0, width), ylim=(0, height), aspect="equal")
    ax.set_axis_off()
    ax.figure.figure.draw_without_rendering()
    scale = min(1.3, ax.get_window_extent().width / ax.figure.dpi / width)

    for arc, route in zip(arcs, routes, strict=True):
        side = 1 if places[route[-1]][0] > places[route[0]][0] else -1
        stops = [point(node, end) for node in route for end in (-side, side)][1:-1]
        options: dict[str, Any] = {"arrowstyle": "-|>", "color": "0.3", "linewidth": 1.1 * scale}
        options |= (arc_options or {}).get(arc, {})
        ax.add_patch(FancyArrowPatch(path=Path(stops), mutation_scale=11 * scale, **options))
    for node, (name, text) in enumerate(zip(nodes, texts, strict=True)):
        (x, y), fill = point(node, 0), (fills or {}).get(name, "#EEF3F8")
        corner = (x - widths[node] / 2, y - tall / 2)
        style = "round,pad=0,rounding_size=0.06"
        ax.add_patch(FancyBboxPatch(corner, widths[node], tall, style, fc=fill, ec="0.3", lw=scale))
        ink = "black" if np.mean(to_rgb(fill)) > 0.5 else "white"
        ax.text(x, y, literal(text), ha="center", va="center", fontsize=_FONT * scale, color=ink)
    return ax
