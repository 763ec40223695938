"""A DAG drawn in layers, left to right, without Graphviz."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from fast_sugiyama import from_edges
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.patches import FancyArrowPatch, FancyBboxPatch
from matplotlib.path import Path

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
    """Draw boxes and arrows. `arc_options` holds matplotlib's arrow properties, by arc.

    Examples
    --------
    >>> import bdl_pymc as bdl
    >>> ax = bdl.plots.draw_graph(None, ["rain", "wet"], [("rain", "wet")])
    >>> [text.get_text() for text in ax.texts]
    ['rain', 'wet']
    """
    texts = [(labels or {}).get(node, node) for node in nodes]
    number = {node: position for position, node in enumerate(nodes)}
    places, routes = _layers(len(nodes), [(number[tail], number[head]) for tail, head in arcs])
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


def _layers(
    count: int, arcs: list[tuple[int, int]]
) -> tuple[dict[int, tuple[int, float]], list[list[int]]]:
    """Each node's layer and place across it, and each arc's route through added waypoints."""
    places: dict[int, tuple[int, float]] = {}
    routes: dict[frozenset[int], list[int]] = {}
    free, waypoints = 0.0, itertools.count(count)
    parts = from_edges(arcs, vertex_spacing=1, dummy_vertices=True, dummy_size=0.4) if arcs else []
    for positions, _, _, links in parts:
        real = {end for arc in arcs for end in arc}
        renamed = {node: node if node in real else next(waypoints) for node, _ in positions}
        levels = sorted({y for _, (_, y) in positions}, reverse=True)
        lowest = min(x for _, (x, _) in positions)
        places |= {renamed[n]: (levels.index(y), free + x - lowest) for n, (x, y) in positions}
        free = max(across for _, across in places.values()) + 1
        pieces = [(renamed[tail], renamed[head]) for tail, head in links or []]
        onward = {tail: head for tail, head in pieces if tail >= count}
        for route in (list(piece) for piece in pieces if piece[0] < count):
            while route[-1] >= count:
                route.append(onward[route[-1]])
            routes[frozenset((route[0], route[-1]))] = route
    per_row = max([4, *(layer + 1 for layer, _ in places.values())])
    for position, node in enumerate(node for node in range(count) if node not in places):
        places[node] = (position % per_row, free + position // per_row)
    directed = []
    for tail, head in arcs:
        route = routes.get(frozenset((tail, head)), [tail, head])
        directed.append(route if route[0] == tail else route[::-1])
    return places, directed
