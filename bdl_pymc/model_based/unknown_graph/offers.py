"""What a plan may buy of one case, when any of its cells may turn out to depend on any other.

All the open cells of a case are then one lot, with too many parts to weigh. The menu has each cell
alone, all the cells up to each of a few prices, and the columns of each question. A new case also
offers each variable with its likely neighbours, and the likeliest pairs.

An offer with many outcomes is judged by a sample of them. Each of R outcomes y that are drawn from
the predictive distribution p has the probability p_s(y) / (R p(y)) in draw s.

Shapes: V variables, and S draws.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from bdl_pymc.buying.problem import Problem
from bdl_pymc.model_based.bayes_linear.offers import Offers
from bdl_pymc.posterior.graph_draws import GraphPosterior, cell_probabilities
from bdl_pymc.propagation.program import wanting
from bdl_pymc.questions.question import estimands_of

_TIERS = 4
_MOST_PAIRS = 30
_LIKELY = 0.5  # the probability of being joined, from which a variable is a neighbour
# The outcomes of one offer. A new case's may be bought many times over, and so need more.
_OF_A_NEW_CASE, _OF_A_NEIGHBOURHOOD = 512, 64
_OF_ALL_CASES, _FEWEST_OUTCOMES = 5_000, 8  # the first is shared among the present cases' offers
_VALUES_AT_ONCE = 8_000_000


class _Bundle(NamedTuple):
    offer: int
    row: int
    variables: list[int]
    outcomes: int
    is_listed: bool  # whether those are all its outcomes


class GraphOffers(Offers):
    posterior: GraphPosterior

    def __init__(self, posterior: GraphPosterior, problem: Problem) -> None:
        super().__init__(posterior, problem)
        self._rows = [row for row in np.unique(self.kinds).tolist() if self.on_sale[row].any()]
        for_any_case, for_new_cases = self._wide_sets(), self._neighbourhoods()
        menus, found = [], []
        for row in self._rows:
            lot = np.flatnonzero(self.on_sale[row]).tolist()
            sets = [*for_any_case, *(for_new_cases if self._is_new(row) else ())]
            parts = dict.fromkeys(tuple(v for v in lot if v in wanted) for wanted in sets)
            bundles = [list(part) for part in parts if len(part) > 1]
            bits = [sum(1 << lot.index(v) for v in part) for part in [*zip(lot), *bundles]]
            menus.append(([row], lot, np.array(bits, dtype=np.int64)))
            found += [(row, lot[0], len(lot) + k, part) for k, part in enumerate(bundles)]
        self._number(menus)

        cards, self._bundles = problem.net.cards, []
        for row, first_cell, place, variables in found:
            most = int(np.clip(_OF_ALL_CASES // len(found), _FEWEST_OUTCOMES, _OF_A_NEW_CASE))
            if self._is_new(row):
                most = _OF_A_NEIGHBOURHOOD if set(variables) in for_new_cases else _OF_A_NEW_CASE
            count, offer = math.prod(cards[variables].tolist()), self.first[row, first_cell] + place
            self._bundles.append(_Bundle(offer, row, variables, min(count, most), count <= most))
        of_bundles = sum(bundle.outcomes for bundle in self._bundles)
        self.outcome_count = int((self.on_sale[self._rows] @ cards).sum()) + of_bundles
        # A complete case needs no elimination, and so costs next to nothing.
        gaps = (self.codes < 0).sum(axis=1)
        partial = sum(
            each.outcomes for each in self._bundles if len(each.variables) < gaps[each.row]
        )
        self.spacing = posterior.affordable_draws(
            (len(self._rows) + partial // 4) * len(cards)
        ).step

    def _is_new(self, row: int) -> bool:
        return row == len(self.codes) - 1

    def _wide_sets(self) -> list[set[int]]:
        problem, net = self.problem, self.problem.net
        sets = [set(tier) for tier in problem.price_tiers(problem.variables.tolist(), _TIERS)]
        for estimand in estimands_of([*problem.loss.queries, *problem.loss.arc_questions]):
            named = set(map(net.index, estimand.columns))
            sets += [named, self._with_neighbours(named)]
        return sets

    def _neighbourhoods(self) -> list[set[int]]:
        variables, joined = self.problem.variables.tolist(), self.posterior.joined
        pairs = [(one, other) for one in variables for other in variables if one < other]
        pairs.sort(key=lambda pair: -joined[pair])
        sets = [*map(set, pairs[:_MOST_PAIRS]), *(self._with_neighbours({v}) for v in variables)]
        return [each & set(variables) for each in sets]

    def _with_neighbours(self, variables: set[int]) -> set[int]:
        is_near = (self.posterior.joined[list(variables)] >= _LIKELY).any(axis=0)
        return variables | set(np.flatnonzero(is_near).tolist())

    def outcomes(self, draws: slice) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        yield from self._of_single_cells(draws)
        nets, rng = self.posterior.nets[draws], self.posterior.generator(None)
        given = np.zeros((len(self.codes), len(nets)))
        rows = np.unique([bundle.row for bundle in self._bundles]).astype(int)
        given[rows] = nets.log_likelihoods(self.codes[rows])
        by_size = defaultdict(list)
        for bundle in self._bundles:
            by_size[bundle.outcomes, bundle.is_listed].append(bundle)
        for (size, is_listed), alike in by_size.items():
            step = _VALUES_AT_ONCE // (size * len(nets)) + 1
            for start in range(0, len(alike), step):
                bundles = alike[start : start + step]
                filled = self._filled(bundles, size, is_listed, rng)
                logarithms = nets.log_likelihoods(filled).reshape(len(bundles), size, -1)
                logarithms -= given[[bundle.row for bundle in bundles], None]
                if not is_listed:
                    logarithms -= logarithms.max(axis=2, keepdims=True)
                probabilities = np.exp(logarithms)
                if not is_listed:
                    probabilities /= size * probabilities.mean(axis=2, keepdims=True)
                yield np.array([bundle.offer for bundle in bundles]), probabilities

    def _of_single_cells(self, draws: slice) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        on_sale = self.on_sale[self._rows]
        cards = self.problem.net.cards[np.nonzero(on_sale)[1]]
        offers = (self.first[self._rows] + on_sale.cumsum(axis=1) - 1)[on_sale]
        offers, cards = np.repeat(offers, cards), np.repeat(cards, cards)  # by outcome
        codes, start = wanting(self.codes[self._rows], on_sale), 0
        for probabilities in cell_probabilities(self.posterior.nets[draws], codes):
            some = slice(start, start + len(probabilities))
            for card in np.unique(cards[some]):
                has_card = cards[some] == card
                by_cell = probabilities[has_card].reshape(-1, card, probabilities.shape[1])
                yield offers[some][has_card][::card], by_cell
            start = some.stop

    def _filled(
        self, bundles: list[_Bundle], size: int, is_listed: bool, rng: np.random.Generator
    ) -> np.ndarray:
        """Each bundle's case with each of so many outcomes filled in (bundles * size, V)."""
        nets = self.posterior.nets
        codes = np.repeat(self.codes[[bundle.row for bundle in bundles]], size, axis=0)
        is_bought = np.zeros(codes.shape, dtype=bool)
        for start, bundle in zip(range(0, len(codes), size), bundles, strict=True):
            is_bought[start : start + size, bundle.variables] = True
            if is_listed:
                states = np.ndindex(*nets.cards[bundle.variables].tolist())
                codes[start : start + size, bundle.variables] = list(states)
        if is_listed:
            return codes
        drawn = nets[rng.integers(len(nets), size=len(codes))].completed(
            wanting(codes, is_bought), rng
        )
        return np.where(is_bought, drawn, codes)

    def taken(self, rows: np.ndarray, variables: np.ndarray) -> np.ndarray:
        """Cells that are no one offer count as the largest offers among them, bought apart."""
        taken, sizes = np.zeros(self.count, dtype=int), np.zeros(self.count, dtype=int)
        sizes[self.first[self.on_sale]] = self.menu_size[self.on_sale]
        lots, counts = np.unique(self._by_lot(rows, variables), axis=1, return_counts=True)
        for (first, left), count in zip(lots.T.tolist(), counts.tolist(), strict=True):
            menu = self.bits[first : first + sizes[first]].tolist()
            for place in sorted(range(len(menu)), key=lambda k: -menu[k].bit_count()):
                if menu[place] & left == menu[place]:
                    taken[first + place] += count
                    left -= menu[place]
        return taken
