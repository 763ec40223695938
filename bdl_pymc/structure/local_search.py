"""Searches that change one arc at a time: hill climbing, tabu, best-first and simulated annealing.

A move adds, deletes or reverses one arc, and its gain is score(after) - score(before).
`Neighbourhood` holds a DAG and the gains (2E,) for the E allowed arcs. The searches differ only in
which move they take next.

References
----------
Heckerman, Geiger and Chickering (1995). Learning Bayesian networks: the combination of knowledge
and statistical data. Machine Learning 20.
Glover (1989). Tabu search, part I. ORSA Journal on Computing 1.
Kirkpatrick, Gelatt and Vecchi (1983). Optimization by simulated annealing. Science 220.
"""

import heapq
from collections import deque

import numpy as np

from bdl_pymc.compiled import kernel
from bdl_pymc.network.constraints import Constraints, Dag
from bdl_pymc.structure.scores import Scores, as_base

TABU_LENGTH = 100  # structures
TABU_PATIENCE = 15  # moves without a new best

BEST_FIRST_PATIENCE = 100  # expansions without a new best
BEST_FIRST_BRANCHES = 20  # neighbours queued by each expansion

ANNEALING_STEPS_A_VARIABLE = 100
HOTTEST, COLDEST = 30.0, 0.5  # nats: from giving up a firm arc, to only a doubtful one


def hill_climbing(scores: Scores, rules: Constraints, start: Dag, rng: np.random.Generator) -> Dag:
    """Take the best move until none gains."""
    here = Neighbourhood(scores, rules, start)
    while (gains := here.gains()).max(initial=0) > scores.tolerance:
        here.go_to(here.after(int(gains.argmax())))
    return here.dag


def tabu(scores: Scores, rules: Constraints, start: Dag, rng: np.random.Generator) -> Dag:
    """Take the best move, even a loss, that leads to no recent DAG. Return the best DAG met."""
    here = Neighbourhood(scores, rules, start)
    best, best_score, idle = start, here.score, 0
    recent = deque([here.key], maxlen=TABU_LENGTH)
    while idle < TABU_PATIENCE:
        moves, _ = here.best_moves(TABU_LENGTH + 1)
        options = zip(moves.tolist(), here.keys_after(moves), strict=True)
        move = next((move for move, key in options if key not in recent), None)
        if move is None:
            break
        here.go_to(here.after(move))
        recent.append(here.key)
        idle += 1
        if here.score > best_score + scores.tolerance:
            best, best_score, idle = here.dag, here.score, 0
    return best


def best_first(scores: Scores, rules: Constraints, start: Dag, rng: np.random.Generator) -> Dag:
    """Expand the best DAG met so far that has not been expanded.

    The queue holds (-score, DAG), so the best comes first.
    """
    here = Neighbourhood(scores, rules, start)
    best, best_score, idle = start, here.score, 0
    queue, seen = [(-here.score, start)], {here.key}
    while queue and idle < BEST_FIRST_PATIENCE:
        _, dag = heapq.heappop(queue)
        here.go_to(dag)
        score = here.score
        idle += 1
        if score > best_score + scores.tolerance:
            best, best_score, idle = here.dag, score, 0
        moves, gains = here.best_moves(BEST_FIRST_BRANCHES)
        for move, gain, key in zip(moves.tolist(), gains, here.keys_after(moves), strict=True):
            if key not in seen:
                seen.add(key)
                heapq.heappush(queue, (-score - gain, here.after(move)))
    return best


def simulated_annealing(
    scores: Scores, rules: Constraints, start: Dag, rng: np.random.Generator
) -> Dag:
    """Anneal without rejections.

    Every move's gain is at hand, so each step draws straight from the moves that a Metropolis chain
    would accept next: in proportion to min(1, exp(gain / temperature)). The temperature falls
    geometrically, and hill climbing finishes from the best DAG met.
    """
    here = Neighbourhood(scores, rules, start)
    best, best_score = start, here.score
    for temperature in np.geomspace(HOTTEST, COLDEST, ANNEALING_STEPS_A_VARIABLE * len(start)):
        losses = np.minimum(here.gains(), 0)
        if not np.isfinite(losses).any():
            break
        cumulative = np.exp((losses - losses.max()) / temperature).cumsum()
        move = int(cumulative.searchsorted(rng.random() * cumulative[-1], "right"))
        here.go_to(here.after(move))
        if here.score > best_score + scores.tolerance:
            best, best_score = here.dag, here.score
    return hill_climbing(scores, rules, best, rng)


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
        """List up to `count` legal moves, best first, and give their gains."""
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
        """Move to another DAG. Only the families that differ are scored again."""
        for child, parents in enumerate(dag):
            if parents != self._parents[child]:
                self._rescore(child, parents)

    def adds(self, move: int) -> bool:
        return move < len(self._child) and not self._present[move]

    def shields(self, move: int) -> bool:
        """Say whether the two ends of a move's arc are parents of one child."""
        arc = move % len(self._child)
        one, other = int(self._child[arc]), int(self._parent[arc])
        return any(one in parents and other in parents for parents in self._parents)

    def changes_any(self, children: list[int]) -> np.ndarray:
        """Mark the moves (2E,) that change the parents of any of some variables."""
        is_listed = np.zeros(len(self._parents), dtype=bool)
        is_listed[children] = True
        at_child, at_parent = is_listed[self._child], is_listed[self._parent]
        return np.concatenate([at_child, at_child | at_parent])

    def joins(self, one: int, other: int) -> np.ndarray:
        """Mark the moves (2E,) of the arcs between two variables."""
        forward = (self._parent == one) & (self._child == other)
        backward = (self._parent == other) & (self._child == one)
        return np.concatenate([forward | backward] * 2)

    def toggled_scores(self, child: int, parents: tuple[int, ...]) -> np.ndarray:
        """Score a family with each allowed parent added or taken away, and lastly as it is."""
        scores, others = self.scores, self._parent[self._arcs_into(child)]
        values, held = np.full(len(others) + 1, -np.inf), np.searchsorted(others, parents)
        if len(parents) < self.rules.max_parents:
            values = scores.extended(child, as_base(parents), np.append(others, scores.nothing))[0]
        else:
            values[-1] = scores.family(child, parents)
        if parents:
            fewer = np.array([[p for p in parents if p != gone] for gone in parents], dtype=int)
            without = scores.extended(child, fewer, scores.nothing)[:, 0]
            values[held] = np.where(self.rules.required[child, list(parents)], -np.inf, without)
        return values

    def _arcs_into(self, child: int) -> slice:
        return slice(self._first[child], self._first[child + 1])

    def _rescore(self, child: int, parents: tuple[int, ...]) -> None:
        values, arcs = self.toggled_scores(child, parents), self._arcs_into(child)
        self._parents[child], self._families[child] = parents, values[-1]
        self._toggle_gain[arcs] = values[:-1] - values[-1]
        self._present[arcs] = False
        self._present[arcs][np.searchsorted(self._parent[arcs], parents)] = True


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
    stack, cursor = np.empty(size, np.int64), first.copy()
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
