"""A DAG, and the gain of every arc that could be added, deleted or reversed."""

import numpy as np

from bdl_pymc.compiled import kernel
from bdl_pymc.structure.constraints import Constraints
from bdl_pymc.structure.dag import Dag
from bdl_pymc.structure.scores.bdeu import Scores, as_base


class Neighbourhood:
    """With E allowed arcs, move e adds or deletes arc e, and move E + e reverses it."""

    def __init__(self, scores: Scores, rules: Constraints, start: Dag) -> None:
        self.scores, self.rules, size = scores, rules, len(start)
        self._child, self._parent = (np.array(part) for part in np.nonzero(rules.allowed))
        self._first = np.searchsorted(self._child, np.arange(size + 1))
        count = len(self._child)
        number = np.full((size, size), -1)
        number[self._child, self._parent] = np.arange(count)
        self._opposite = number[self._parent, self._child]
        self._present, self._toggle_gain = np.zeros(count, dtype=bool), np.empty(count)
        self._tags = np.random.default_rng(0).integers(2**63, size=count)
        self._move_tags = np.append(self._tags, self._tags ^ self._tags[self._opposite])
        self._families, self._parents = np.zeros(size), list(start)
        for child, parents in enumerate(start):
            self._rescore(child, parents)

    @property
    def dag(self) -> Dag:
        return tuple(self._parents)

    @property
    def score(self) -> float:
        return float(self._families.sum())

    @property
    def key(self) -> int:
        """A hash of the DAG."""
        return int(np.bitwise_xor.reduce(self._tags[self._present]))

    def keys_after(self, moves: np.ndarray) -> list[int]:
        return (self._move_tags[moves] ^ self.key).tolist()

    def gains(self) -> np.ndarray:
        """The gain (2E,) of each move; minus infinity if it is not legal."""
        gains = np.full(2 * len(self._child), -np.inf)
        _legal_gains(
            self._first, self._parent, self._opposite, self._present, self._toggle_gain, gains
        )
        return gains

    def best_moves(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Up to `count` legal moves, best first, and their gains."""
        gains = self.gains()
        moves = np.flatnonzero(gains > -np.inf)
        if len(moves) > count:
            moves = moves[gains[moves] >= np.partition(gains[moves], -count)[-count]]
        moves = moves[np.argsort(-gains[moves], kind="stable")[:count]]
        return moves, gains[moves]

    def after(self, move: int) -> Dag:
        reverse, arc = divmod(move, len(self._child))
        child, parent = int(self._child[arc]), int(self._parent[arc])
        dag = list(self._parents)
        dag[child] = tuple(sorted({*dag[child]} ^ {parent}))
        if reverse:
            dag[parent] = tuple(sorted({*dag[parent], child}))
        return tuple(dag)

    def go_to(self, dag: Dag) -> None:
        """Only the families that differ are rescored."""
        for child, parents in enumerate(dag):
            if parents != self._parents[child]:
                self._rescore(child, parents)

    def _rescore(self, child: int, parents: tuple[int, ...]) -> None:
        scores, arcs = self.scores, slice(self._first[child], self._first[child + 1])
        others = self._parent[arcs]
        values, held = np.full(len(others) + 1, -np.inf), np.searchsorted(others, parents)
        if len(parents) < self.rules.max_parents:
            values = scores.extended(child, as_base(parents), np.append(others, scores.nothing))[0]
        else:
            values[-1] = scores.family(child, parents)
        if parents:
            fewer = np.array([[p for p in parents if p != gone] for gone in parents], dtype=int)
            without = scores.extended(child, fewer, scores.nothing)[:, 0]
            values[held] = np.where(self.rules.required[child, list(parents)], -np.inf, without)
        self._parents[child], self._families[child] = parents, values[-1]
        self._toggle_gain[arcs] = values[:-1] - values[-1]
        self._present[arcs] = False
        self._present[arcs][held] = True


@kernel
def _legal_gains(
    first: np.ndarray,
    parent: np.ndarray,
    opposite: np.ndarray,
    present: np.ndarray,
    toggle_gain: np.ndarray,
    gains: np.ndarray,
) -> None:
    """Fill `gains` (2E,) for the moves that close no cycle. Arcs (E,) are sorted by child."""
    size = len(first) - 1
    ancestor = np.zeros((size, size), np.bool_)  # [v, a]: a path leads from a to v
    distant = np.zeros((size, size), np.bool_)  # one of two arcs or more does
    stack, cursor, depth = np.empty(size, np.int64), first.copy(), 0
    for root in range(size):
        stack[0], depth = root, 1
        while depth:
            child = stack[depth - 1]
            arc = cursor[child]
            while arc < first[child + 1] and not present[arc]:
                arc += 1
            cursor[child] = arc
            if arc == first[child + 1]:
                depth -= 1
            elif cursor[parent[arc]] < first[parent[arc] + 1]:  # finish the parent first
                stack[depth] = parent[arc]
                depth += 1
            else:
                above, near, far = ancestor[parent[arc]], ancestor[child], distant[child]
                for other in range(size):
                    near[other] |= above[other]
                    far[other] |= above[other]
                near[parent[arc]] = True
                cursor[child] += 1
    for child in range(size):
        for arc in range(first[child], first[child + 1]):
            if present[arc] or not ancestor[parent[arc], child]:
                gains[arc] = toggle_gain[arc]
            if present[arc] and opposite[arc] >= 0 and not distant[child, parent[arc]]:
                gains[len(parent) + arc] = toggle_gain[arc] + toggle_gain[opposite[arc]]
