"""The bundles of cells that a plan chooses among.

A case's empty cells fall into independent groups. Cases that share a group, and have had the same
cells of it planned, are interchangeable: they are one *lot*, whose offers are scored once.
"""

from collections import deque
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bdl_pymc.acquisition.planning.information import Bundle, Information, Informer, cached_by_size
from bdl_pymc.acquisition.problem import Market
from bdl_pymc.posterior.trace import Posterior
from bdl_pymc.propagation.layout import MISSING
from bdl_pymc.propagation.program import compile_cases, wanting

NEW_CASE = -1  # in place of a group: all the cells of a case that does not exist yet
_SAMPLES = 256
_SAMPLES_FOR_ENROLMENT = 2_048  # such an offer may be taken many times


@dataclass(eq=False)
class Lot:
    group: int
    open: Bundle
    bought: Bundle
    cases: deque[int] = field(default_factory=deque)

    @property
    def enrols(self) -> bool:
        return self.group == NEW_CASE and not self.bought


@dataclass(eq=False)
class Menu:
    """Alternative bundles in one lot that are scored together."""

    lot: Lot
    bundles: list[Bundle]
    costs: np.ndarray
    exact: bool


class Offers:
    def __init__(self, posterior: Posterior, market: Market) -> None:
        layout, self.market, self.codes = posterior.net.layout, market, posterior.cases.codes
        self.program = compile_cases(layout, wanting(self.codes, market.open), posterior.cases.ids)
        self._by_group = self.program.case_groups.tocsc()
        self.informer = Informer(layout, posterior.mean, np.random.default_rng(0))
        self.information = cached_by_size(self.fresh_information)
        self._prices: list[float] = market.costs.tolist()
        self._families: list[list[frozenset[int]]] = [[] for _ in layout.cards]
        for variable in range(len(layout.cards)):
            family = frozenset(layout.family(variable).tolist())
            for member in family:
                self._families[member].append(family)
        self._contents: dict[tuple[bool, Bundle, Bundle], list[tuple[Any, ...]]] = {}
        self._lots: dict[tuple[int, Bundle, Bundle], Lot] = {}

    def first_lots(self) -> list[Lot]:
        by_group = self._by_group
        for group in range(by_group.shape[1]):
            variables = np.sort(self.program.group_variables(group))
            cases = by_group.indices[by_group.indptr[group] : by_group.indptr[group + 1]]
            for_sale = self.market.open[cases[:, None], variables]
            while len(cases):  # more than once only where some cells are unavailable
                alike = (for_sale == for_sale[0]).all(axis=1)
                cells = tuple(variables[for_sale[0]].tolist())
                self._lot(group, cells, ()).cases.extend(cases[alike].tolist())
                cases, for_sale = cases[~alike], for_sale[~alike]
        if self.market.new_cases:
            self._lot(NEW_CASE, tuple(self.market.variables.tolist()), ())
        return list(self._lots.values())

    def after(self, lot: Lot, bundle: Bundle) -> Lot:
        """The lot that a case joins once the bundle is planned."""
        left = tuple(v for v in lot.open if v not in bundle)
        return self._lot(lot.group, left, tuple(sorted(lot.bought + bundle)))

    def menus(self, lot: Lot) -> list[Menu]:
        key = (lot.group == NEW_CASE, lot.open, lot.bought)
        if key not in self._contents:
            self._contents[key] = self._menu_contents(lot)
        return [Menu(lot, *contents) for contents in self._contents[key]]

    def fresh_information(self, menu: Menu) -> Information:
        return self.information_of(menu.lot.group, menu.lot.bought, menu.bundles)

    def information_of(self, group: int, bought: Bundle, bundles: list[Bundle]) -> Information:
        """Several bundles must all be enumerable, and lie in an old case."""
        if group == NEW_CASE:
            empty = np.full(self.codes.shape[1], MISSING, dtype=np.int16)
            samples = _SAMPLES if bought else _SAMPLES_FOR_ENROLMENT
            return self.informer.of_case(empty, bought, bundles[0], samples)
        if self.informer.enumerable(bought + bundles[0]):
            return self.informer.of_group(self.program, group, bought, bundles)
        example = self.codes[self._by_group.indices[self._by_group.indptr[group]]]
        return self.informer.of_case(example, bought, bundles[0], _SAMPLES)

    def _bundles(self, lot: Lot) -> list[Bundle]:
        """Single cells, each family's open cells, and all the open cells up to each price."""
        free = tuple(v for v in lot.open if self._prices[v] == 0)
        if free and not lot.enrols:
            return [free]
        cells, scarce = set(lot.open), np.isfinite(self.market.new_cases)
        singles = [{v} for v in lot.open]
        families = [cells & family for v in lot.open for family in self._families[v]]
        tiers = [
            {v for v in lot.open if self._prices[v] <= price}
            for price in sorted({self._prices[v] for v in lot.open}, reverse=True)
        ]
        # Sampled bundles are slow to score. Single cells stay, so that no cell is out of reach,
        # unless the same cell can be had on another new case.
        endless = lot.group == NEW_CASE and not scarce and self.market.enrolment_cost == 0
        kept = tiers[:: 1 + len(tiers) // 6] + (singles if lot.enrols or not endless else [])
        kept += [b for b in singles + families if self.informer.enumerable((*lot.bought, *b))]
        bundles = dict.fromkeys(tuple(sorted({*bundle, *free})) for bundle in kept)
        if lot.enrols and endless:
            bundles.pop(free, None)  # it could be taken for ever, at no cost
        return sorted(bundles, key=len)

    def _menu_contents(self, lot: Lot) -> list[tuple[list[Bundle], np.ndarray, bool]]:
        bundles = self._bundles(lot)
        exact = [b for b in bundles if self.informer.enumerable(lot.bought + b)]
        # A new case's group is the whole net, so each of its bundles is planned on its own.
        if lot.group == NEW_CASE:
            lists = [[bundle] for bundle in exact]
        else:
            lists = [[b for b in exact if len(b) == 1], [b for b in exact if len(b) > 1]]
        lists = [some for some in lists if some] + [[b] for b in bundles if b not in exact]
        fee = self.market.enrolment_cost * lot.enrols
        return [
            (
                some,
                np.array([fee + sum(self._prices[v] for v in b) for b in some]),
                some[0] in exact,
            )
            for some in lists
        ]

    def _lot(self, group: int, cells: Bundle, bought: Bundle) -> Lot:
        return self._lots.setdefault((group, cells, bought), Lot(group, cells, bought))
