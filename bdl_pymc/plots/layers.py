"""Where the nodes of a directed graph go in a layered drawing.

There are three steps. Nodes get layers that keep the arcs short, and an arc that spans several
layers gets a waypoint in each. Each layer is then ordered so that few arcs cross. Last, nodes get
places across their layer that keep the arcs straight. The first and last steps both solve

    minimise  sum of weight(u, v) |x[u] - x[v]|  subject to  x[b] - x[a] >= gap(a, b).

Nodes are numbered from 0, and waypoints take the numbers after them.

References
----------
Gansner, Koutsofios, North and Vo (1993), "A technique for drawing directed graphs".
"""

import itertools
from collections.abc import Mapping

import networkx as nx
import numpy as np
from scipy import sparse
from scipy.optimize import linprog

Pair = tuple[int, int]
Places = dict[int, tuple[int, float]]

_WAYPOINT_SIZE = 0.4  # of a node's room across its layer, since only a line passes through
_STRAIGHTNESS = (1.0, 2.0, 8.0)  # the paper's weights, for a piece with 0, 1 or 2 waypoints
_FEWEST_IN_A_ROW = 4  # of the nodes without arcs
_SWEEPS = 8  # from each starting order; more seldom remove a crossing
_MOST_STARTS = 20
_WORK = 2_000  # starts times nodes, which keeps a large graph to a second or so


def lay_out(count: int, arcs: list[Pair]) -> tuple[Places, list[list[int]]]:
    """Give each node a layer and a place across it, and each arc a route through waypoints."""
    graph = _without_cycles(arcs)
    layer = _closest(dict.fromkeys(graph.edges, 1.0), dict.fromkeys(graph.edges, 1.0))
    waypoints = itertools.count(count)
    places: Places = {}
    routes: dict[Pair, list[int]] = {}
    free = 0.0
    for part in nx.weakly_connected_components(graph):
        first = min(layer[node] for node in part)
        layers = {node: round(layer[node] - first) for node in sorted(part)}
        pieces = nx.Graph()
        for tail, head in graph.edges(sorted(part)):
            between = {next(waypoints): step for step in range(layers[tail] + 1, layers[head])}
            layers |= between
            routes[tail, head] = [tail, *between, head]
            routes[head, tail] = routes[tail, head][::-1]
            nx.add_path(pieces, routes[tail, head])
        across = _across(pieces, _order(pieces, layers), count)
        lowest = min(across.values())
        places |= {node: (layers[node], free + across[node] - lowest) for node in layers}
        free += max(across.values()) - lowest + 1
    per_row = max([_FEWEST_IN_A_ROW, *(step + 1 for step, _ in places.values())])
    alone = [node for node in range(count) if node not in places]
    for position, node in enumerate(alone):
        places[node] = (position % per_row, free + position // per_row)
    return places, [routes.get(arc, list(arc)) for arc in arcs]


def _without_cycles(arcs: list[Pair]) -> nx.DiGraph:
    """The graph, with any arc that would close a cycle turned round."""
    graph = nx.DiGraph()
    for tail, head in arcs:
        if tail == head:
            continue
        graph.add_nodes_from((tail, head))
        if nx.has_path(graph, head, tail):
            graph.add_edge(head, tail)
        else:
            graph.add_edge(tail, head)
    return graph


def _order(pieces: nx.Graph, layers: Mapping[int, int]) -> list[list[int]]:
    """The nodes of each layer, in the order with the fewest crossings that was found."""
    rows = [[n for n in layers if layers[n] == step] for step in range(max(layers.values()) + 1)]
    random = np.random.default_rng(0)  # the same graph always gives the same picture
    tried = []
    for _ in range(np.clip(_WORK // len(layers), 1, _MOST_STARTS)):
        for sweep in range(_SWEEPS):
            rows = _sweep(pieces, rows) if sweep % 2 == 0 else _sweep(pieces, rows[::-1])[::-1]
            tried.append(rows)
        rows = [random.permutation(row).tolist() for row in rows]
    return min(tried, key=lambda rows: _crossings(pieces, rows))


def _sweep(pieces: nx.Graph, rows: list[list[int]]) -> list[list[int]]:
    """Sort each layer by the mean position of each node's neighbours in the layer before."""
    done = [rows[0]]
    for row in rows[1:]:
        before = {node: position for position, node in enumerate(done[-1])}
        means = {}
        for node in row:
            positions = [before[other] for other in pieces[node] if other in before]
            if positions:
                means[node] = sum(positions) / len(positions)
        moved = iter(sorted(means, key=means.__getitem__))
        # A node with no such neighbour keeps its position.
        done.append([next(moved) if node in means else node for node in row])
    return done


def _crossings(pieces: nx.Graph, rows: list[list[int]]) -> int:
    total = 0
    for left, right in itertools.pairwise(rows):
        after = {node: position for position, node in enumerate(right)}
        ends = [end for n in left for end in sorted(after[m] for m in pieces[n] if m in after)]
        total += int(np.triu(np.greater.outer(ends, ends)).sum())
    return total


def _across(pieces: nx.Graph, rows: list[list[int]], count: int) -> dict[int, float]:
    """Give each node its place across its layer, in units of one node's room."""
    size = {node: 1.0 if node < count else _WAYPOINT_SIZE for node in pieces}
    gaps = {(a, b): (size[a] + size[b]) / 2 for row in rows for a, b in itertools.pairwise(row)}
    weights = {ends: _STRAIGHTNESS[sum(end >= count for end in ends)] for ends in pieces.edges}
    return _closest(weights, gaps)


def _closest(weights: Mapping[Pair, float], gaps: Mapping[Pair, float]) -> dict[int, float]:
    """Solve the problem above as a linear programme, with a variable for each pair's distance."""
    nodes = sorted({node for pair in weights for node in pair})
    if not nodes:
        return {}
    identity = sparse.eye_array(len(nodes), format="csr")

    def differences(pairs: Mapping[Pair, float]) -> sparse.csr_array:
        first, second = np.searchsorted(nodes, list(pairs)).reshape(-1, 2).T
        return identity[second] - identity[first]

    lengths, distances = differences(weights), sparse.eye_array(len(weights))
    solution = linprog(
        c=[0.0] * len(nodes) + list(weights.values()),
        A_ub=sparse.block_array(
            [[lengths, -distances], [-lengths, -distances], [-differences(gaps), None]]
        ),
        b_ub=[0.0] * (2 * len(weights)) + [-gap for gap in gaps.values()],
        method="highs-ds",  # the simplex method ends at a vertex, so layers are whole numbers
    )
    return dict(zip(nodes, solution.x[: len(nodes)].tolist(), strict=True))
