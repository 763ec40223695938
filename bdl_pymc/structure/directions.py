"""Which arcs of a learned DAG have a direction that the cases decide.

A DAG *compels* an arc if every equivalent DAG has it. A *rival* is a DAG that obeys the constraints
and scores within `MARGIN` of the learned one. An arc is decided if the learned DAG and all the
rivals that are found compel it. They are sought near the learned DAG:

1. One arc is deleted or reversed, or an arc is added that shields a collider. A deletion from a
   family of several parents is followed by a second such move, since parents may act only together.
2. Each arc in turn is held the other way round, while a short climb repairs the families that this
   has disturbed. At each step of the climb, the moves of 1 are tried on those families.

With empty cells, these searches see completions that the learned net made, and which flatter it.
Their scores then only pick the DAGs that might be rivals. Each of those is scored on the observed
cells, by reweighting the completions, and by exact inference where that leaves it in doubt.

References
----------
Kass and Raftery (1995). Bayes factors. JASA 90.
Chickering (1995). A transformational characterization of equivalent Bayesian network structures.
UAI.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from bdl_pymc.graphs import topological_order
from bdl_pymc.network.constraints import (
    Constraints,
    Dag,
    changed_families,
    matrix_of,
    members_of_families,
)
from bdl_pymc.structure.independence import equivalence_class
from bdl_pymc.structure.local_search import Neighbourhood
from bdl_pymc.structure.reweighting import estimated_loss
from bdl_pymc.structure.scores import Scorer, Scores
from bdl_pymc.structure.structural_em import Fitted, StructuralEM

MARGIN = 3.0  # nats: a Bayes factor of 20, at which Kass and Raftery's "strong" evidence begins
_CLIMB = 4  # the most DAGs that are visited with one arc turned
# Completions can overstate a loss by more than the share of empty cells explains. On Alarm with 40%
# of the cells empty, a slack of 2 nats missed the rivals of 10 arcs, and this missed those of one.
_SCREENING_SLACK = 15.0
_CELLS_TO_FIT = 500_000  # cells times DAGs that are scored by exact inference
_DAGS_TO_FIT = (4, 100)  # at least and at most
# Reweighting leaves the other families' tables alone, and with half of the cells empty it has
# overstated a loss by 6 of its standard errors. A DAG is surely no rival only beyond this many.
_SURE_ERRORS = 8
_LIKELY_ERRORS = 3  # the allowance once no exact fit can be had
_LEAST_ERROR = 0.25  # nats

type Arc = tuple[int, int]  # (parent, child)


class Decided(NamedTuple):
    """The arcs whose direction is settled, without the constraints and with them."""

    by_data: set[Arc]
    by_data_or_constraints: set[Arc]


def decided_arcs(
    learned: Fitted,
    codes: np.ndarray,
    cards: np.ndarray,
    scorer: Scorer,
    rules: Constraints,
    one_way: np.ndarray,
) -> Decided:
    """Find the arcs that the learned DAG and all its rivals compel, given the cases (N, V).

    `one_way` (V, V) marks the arcs that the user allows, but not the other way round.
    """
    verdicts = _Verdicts(learned.dag, one_way)
    if not verdicts.could_change():
        return verdicts.decided
    if codes.min() >= 0:
        scores = learned.scores or scorer(codes, weight=1)
        for rival in nearby_dags(scores, rules, learned.dag, MARGIN):
            verdicts.admit(rival)
    else:
        # A generator of its own leaves the caller's random numbers as they were.
        em = StructuralEM(codes, cards, scorer, np.random.default_rng(0))
        _admit_by_observed_cells(verdicts, learned, em, rules)
    return verdicts.decided


class _Verdicts:
    """The arcs that every DAG admitted so far compels."""

    def __init__(self, learned: Dag, one_way: np.ndarray) -> None:
        self._one_way = one_way
        self._has_constraints = bool(self._one_way.any())
        arcs = {(parent, child) for child, parents in enumerate(learned) for parent in parents}
        self._imposed = {(parent, child) for parent, child in arcs if self._one_way[child, parent]}
        self.decided = Decided(arcs, arcs)
        self.admit(learned)

    def could_change(self) -> bool:
        return bool(self.decided.by_data or self.decided.by_data_or_constraints - self._imposed)

    def left_by(self, rival: Dag) -> Decided:
        """Give the arcs that would still be decided if a DAG were admitted."""
        compelled = compelled_arcs(rival)
        by_data = self.decided.by_data & compelled
        in_doubt = self.decided.by_data_or_constraints - compelled - self._imposed
        if in_doubt and self._has_constraints:
            graph = equivalence_class(matrix_of(rival), self._one_way)
            is_directed = graph & ~graph.T
            in_doubt = {
                (parent, child) for parent, child in in_doubt if not is_directed[child, parent]
            }
        return Decided(by_data, self.decided.by_data_or_constraints - in_doubt)

    def admit(self, rival: Dag) -> None:
        self.decided = self.left_by(rival)


def compelled_arcs(dag: Dag) -> set[Arc]:
    """Find the arcs that all equivalent DAGs share, by Chickering's one pass from the roots."""
    order = topological_order(dict(enumerate(dag)))
    place = {variable: number for number, variable in enumerate(order)}
    compelled: dict[int, set[int]] = {}
    for child in order:
        parents = set(dag[child])
        if not parents:
            compelled[child] = parents
            continue
        last = max(parents, key=place.__getitem__)
        continues_a_path = not compelled[last] <= parents
        is_collider = not parents <= {last, *dag[last]}
        compelled[child] = parents if continues_a_path or is_collider else compelled[last]
    return {(parent, child) for child, parents in compelled.items() for parent in parents}


def nearby_dags(scores: Scores, rules: Constraints, dag: Dag, most_loss: float) -> dict[Dag, float]:
    """Find DAGs near one that score at most `most_loss` below it, and give the loss of each."""
    explorer = _Explorer(scores, rules, dag, most_loss)
    explorer.visit(dag, held=None)
    for child, parents in enumerate(dag):
        for parent in parents:
            if len(parents) > 1 and not rules.required[child, parent]:
                others = tuple(other for other in parents if other != parent)
                explorer.visit((*dag[:child], others, *dag[child + 1 :]), held=(parent, child))
            turned = _turned(scores, rules, dag, parent, child)
            if turned is not None:
                explorer.climb(turned, held=(parent, child))
    explorer.losses.pop(dag, None)
    return explorer.losses


class _Explorer:
    """A walker near the learned DAG, which keeps the `losses` of the close DAGs that it sees."""

    def __init__(self, scores: Scores, rules: Constraints, learned: Dag, most_loss: float) -> None:
        arcs = matrix_of(learned)
        joined = (arcs | arcs.T).astype(np.float32)
        is_near = joined + joined @ joined > 0  # the ends of a new arc have a common neighbour
        self._here = _CachingNeighbourhood(scores, rules.within(is_near), learned)
        self._learned, self._learned_score, self._most_loss = learned, self._here.score, most_loss
        self.losses: dict[Dag, float] = {}

    def visit(self, dag: Dag, held: Arc | None) -> list[int]:
        """Look at a DAG and its neighbours, and list the moves that lose nothing, best first.

        If a pair is `held`, a move must leave it alone and must mend a family that has changed.
        A gain elsewhere in the graph has nothing to do with that pair, and must not pay for it.
        """
        here = self._here
        here.go_to(dag)
        loss, gains = self._learned_score - here.score, here.gains()
        is_open = gains > -np.inf
        if held is not None:
            is_open &= here.changes_any(changed_families(self._learned, dag)) & ~here.joins(*held)
        if loss <= self._most_loss:
            self.losses[dag] = loss
        for move in np.flatnonzero(is_open & (loss - gains <= self._most_loss)).tolist():
            if not here.adds(move) or here.shields(move):
                self.losses[here.after(move)] = loss - gains[move]
        no_worse = np.flatnonzero(is_open & (gains > -here.scores.tolerance))
        return no_worse[np.argsort(-gains[no_worse], kind="stable")].tolist()

    def climb(self, start: Dag, held: Arc) -> None:
        """Take the best move to a DAG that is new to this climb, a few times over."""
        path = [start]
        for _ in range(_CLIMB):
            following = map(self._here.after, self.visit(path[-1], held))
            best = next((dag for dag in following if dag not in path), None)
            if best is None:
                return
            path.append(best)


class _CachingNeighbourhood(Neighbourhood):
    """The climbs all start near one DAG, and so meet the same families again and again."""

    def __init__(self, scores: Scores, rules: Constraints, start: Dag) -> None:
        self._known: dict[tuple[int, tuple[int, ...]], np.ndarray] = {}
        super().__init__(scores, rules, start)

    def toggled_scores(self, child: int, parents: tuple[int, ...]) -> np.ndarray:
        if (child, parents) not in self._known:
            self._known[child, parents] = super().toggled_scores(child, parents)
        return self._known[child, parents]


def _turned(scores: Scores, rules: Constraints, dag: Dag, parent: int, child: int) -> Dag | None:
    """Reverse an arc, with any other arcs into the child that would then close a cycle.

    A family that grows past `max_parents` gives up its least useful parent. The result is None if
    the constraints do not allow the turn, or if it makes a table that is too large.
    """
    turned = list(dag)
    blocking = [other for other in dag[child] if _descends_from(dag, other, parent)]
    turned[child] = tuple(other for other in dag[child] if other not in blocking)
    for variable in blocking:
        if not rules.allowed[variable, child]:
            return None
        parents = tuple(sorted((*dag[variable], child)))
        choices = [parents]
        if len(parents) > rules.max_parents:
            optional = [other for other in dag[variable] if not rules.required[variable, other]]
            choices = [tuple(other for other in parents if other != gone) for gone in optional]
        by_score = {scores.family(variable, choice): choice for choice in choices}
        if max(by_score, default=-np.inf) == -np.inf:
            return None
        turned[variable] = by_score[max(by_score)]
    return tuple(turned)


def _descends_from(dag: Dag, variable: int, ancestor: int) -> bool:
    """A variable counts as its own descendant."""
    met, waiting = {variable}, [variable]
    while waiting and ancestor not in met:
        new = set(dag[waiting.pop()]) - met
        met |= new
        waiting += new
    return ancestor in met


def _admit_by_observed_cells(
    verdicts: _Verdicts, learned: Fitted, em: StructuralEM, rules: Constraints
) -> None:
    """Score each possible rival that would change a verdict, and admit it if it is close enough."""
    em.complete(learned)
    fits_left = int(np.clip(_CELLS_TO_FIT // em.codes.size, *_DAGS_TO_FIT)) if learned.exact else 0
    for rival in _possible_rivals(em, rules, learned.dag):
        if verdicts.left_by(rival) == verdicts.decided:
            continue
        loss, mcse = estimated_loss(em.scores, em.copies, learned, rival)
        errors_past_margin = (loss - MARGIN) / max(mcse, _LEAST_ERROR)
        is_rival = errors_past_margin < _LIKELY_ERRORS
        if fits_left and -1 < errors_past_margin < _SURE_ERRORS:
            fits_left -= 1
            fitted = em.fit(rival)
            if fitted.exact:
                is_rival = fitted.score >= learned.score - MARGIN
        if is_rival:
            verdicts.admit(rival)


def _possible_rivals(em: StructuralEM, rules: Constraints, learned: Dag) -> list[Dag]:
    """List, best first, the nearby DAGs that might be rivals if imputed cells counted for nothing.

    A loss on the completions is a loss of fit, less the penalty that the change saves. Only
    the cases that show all of the changed families are sure to tell the two DAGs apart. So a loss
    of fit shrinks by their share; and a gain, which the completions dilute, grows by it.
    """
    is_seen, fit_of = em.codes >= 0, cache(em.scores.log_likelihood)

    @cache
    def share_showing(members: tuple[int, ...]) -> float:
        return max(int(is_seen[:, members].all(axis=1).sum()), 1) / len(is_seen)

    losses = {}
    for rival, loss in nearby_dags(em.scores, rules, learned, np.inf).items():
        changed = changed_families(learned, rival)
        share = share_showing(members_of_families(changed, learned, rival))
        lost_fit = sum(
            fit_of(child, learned[child]) - fit_of(child, rival[child]) for child in changed
        )
        saved_penalty = lost_fit - loss
        least_loss = min(lost_fit * share, lost_fit / share) - saved_penalty
        if least_loss <= MARGIN + _SCREENING_SLACK:
            losses[rival] = loss
    return sorted(losses, key=losses.__getitem__)
