"""The purchases that a plan chooses among.

Given what is known of a case, its empty cells fall into independent *groups*. Cases that have the
same group, and the same cells of it already in the plan, are interchangeable: they are one
*stratum*. A candidate is a *bundle* of cells, to be bought in any one case of a stratum, so it is
scored once however many cases the stratum has.
"""

from collections import deque
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from bdl_pymc.acquisition.planning.information import (
    Bundle,
    FisherInformation,
    Information,
    cached_by_size,
)
from bdl_pymc.acquisition.problem import Problem
from bdl_pymc.propagation.layout import MISSING
from bdl_pymc.propagation.program import compile_cases, wanting

NEW_CASE = -1  # in place of a group: all the cells of a case that does not exist yet
_SAMPLES = 256  # of the outcomes of a bundle that has too many to enumerate
_SAMPLES_FOR_ENROLMENT = 2_048  # more, since such a bundle may be taken many times
_MOST_PRICE_TIERS = 6  # they are large bundles, and slow to score


@dataclass(eq=False)
class Stratum:
    group: int
    open: Bundle  # the cells that are still for sale
    bought: Bundle  # the cells that are in the plan
    cases: deque[int] = field(default_factory=deque)  # rows of the table, in order of choice

    @property
    def enrols(self) -> bool:
        """Whether a purchase here starts a new case."""
        return self.group == NEW_CASE and not self.bought


class _Bundles(NamedTuple):
    bundles: list[Bundle]
    costs: np.ndarray
    exact: bool  # their outcomes are enumerated, and not sampled


@dataclass(eq=False)
class CandidateSet:
    """Alternative bundles in one stratum that are scored together."""

    stratum: Stratum
    bundles: list[Bundle]
    costs: np.ndarray
    exact: bool


class Candidates:
    """Lists a problem's strata and their candidates, with the information of each under `theta`."""

    def __init__(self, problem: Problem, theta: np.ndarray) -> None:
        layout, cases = problem.net.layout, problem.cases
        self.problem = problem
        self.program = compile_cases(layout, wanting(cases.codes, problem.for_sale), cases.ids)
        self.fisher = FisherInformation(layout, theta)
        self.information = cached_by_size(self.fresh_information)
        self._cases_by_group = self.program.case_groups.tocsc()
        self._prices: list[float] = problem.costs.tolist()
        self._families_with: list[list[frozenset[int]]] = [[] for _ in layout.cards]
        for variable in range(len(layout.cards)):
            family = frozenset(layout.family(variable).tolist())
            for member in family:
                self._families_with[member].append(family)
        self._known_bundles: dict[tuple[bool, Bundle, Bundle], list[_Bundles]] = {}
        self._strata: dict[tuple[int, Bundle, Bundle], Stratum] = {}

    def first_strata(self, rng: np.random.Generator) -> list[Stratum]:
        """The strata before any purchase, each with its cases in random order.

        A table's own order may follow a value that the net does not see, so taking cases from the
        top would make the gaps depend on what is in them.
        """
        turn = rng.permutation(len(self.problem.for_sale))
        for group in range(self._cases_by_group.shape[1]):
            variables = np.sort(self.program.group_variables(group))
            cases = self._cases_in(group)
            for_sale = self.problem.for_sale[cases[:, None], variables]
            while len(cases):  # more than once only where some cells are unavailable
                alike = (for_sale == for_sale[0]).all(axis=1)
                stratum = self._stratum(group, tuple(variables[for_sale[0]].tolist()), ())
                stratum.cases.extend(sorted(cases[alike].tolist(), key=turn.__getitem__))
                cases, for_sale = cases[~alike], for_sale[~alike]
        if self.problem.new_cases:
            self._stratum(NEW_CASE, tuple(self.problem.variables.tolist()), ())
        return list(self._strata.values())

    def after(self, stratum: Stratum, bundle: Bundle) -> Stratum:
        """The stratum that a case joins once the bundle is in the plan."""
        left = tuple(v for v in stratum.open if v not in bundle)
        return self._stratum(stratum.group, left, tuple(sorted(stratum.bought + bundle)))

    def sets_in(self, stratum: Stratum) -> list[CandidateSet]:
        key = (stratum.group == NEW_CASE, stratum.open, stratum.bought)
        if key not in self._known_bundles:
            self._known_bundles[key] = self._in_sets(stratum, self._bundles(stratum))
        return [CandidateSet(stratum, *bundles) for bundles in self._known_bundles[key]]

    def fresh_information(self, candidates: CandidateSet, repeat: int = 0) -> Information:
        stratum = candidates.stratum
        return self.information_of(stratum.group, stratum.bought, candidates.bundles, repeat)

    def information_of(
        self, group: int, bought: Bundle, bundles: list[Bundle], repeat: int = 0
    ) -> Information:
        """Several bundles must all be enumerable, and lie in an old case."""
        codes = self.problem.cases.codes
        if group == NEW_CASE:
            empty = np.full(codes.shape[1], MISSING, dtype=np.int16)
            samples = _SAMPLES if bought else _SAMPLES_FOR_ENROLMENT
            return self.fisher.of_case(empty, bought, bundles[0], samples, repeat)
        if self.fisher.enumerable(bought + bundles[0]):
            return self.fisher.of_group(self.program, group, bought, bundles)
        example = codes[self._cases_in(group)[0]]
        return self.fisher.of_case(example, bought, bundles[0], _SAMPLES, repeat)

    def _bundles(self, stratum: Stratum) -> list[Bundle]:
        """Single cells, each family's open cells, and all the open cells up to each price."""
        free = tuple(v for v in stratum.open if self._prices[v] == 0)
        if free and not stratum.enrols:
            return [free]
        cells = set(stratum.open)
        singles = [{v} for v in stratum.open]
        families = [cells & family for v in stratum.open for family in self._families_with[v]]
        ceilings = sorted({self._prices[v] for v in cells}, reverse=True)
        ceilings = ceilings[:: 1 + len(ceilings) // _MOST_PRICE_TIERS]
        kept = [{v for v in cells if self._prices[v] <= ceiling} for ceiling in ceilings]

        # Other bundles are kept only if they can be enumerated. But a single cell must stay within
        # reach, unless the same cell can be had on another new case for the same price.
        replaceable = stratum.group == NEW_CASE and stratum.bought and self.problem.enrols_freely
        if not replaceable:
            kept += singles
        kept += [b for b in singles + families if self.fisher.enumerable((*stratum.bought, *b))]
        bundles = dict.fromkeys(tuple(sorted({*bundle, *free})) for bundle in kept)
        allowed = [b for b in bundles if not stratum.enrols or self.problem.may_enrol_with(b)]
        return sorted(allowed, key=len)

    def _in_sets(self, stratum: Stratum, bundles: list[Bundle]) -> list[_Bundles]:
        exact = [b for b in bundles if self.fisher.enumerable(stratum.bought + b)]
        sampled = [b for b in bundles if b not in exact]
        if stratum.group == NEW_CASE:  # its group is the whole net, too large to score at once
            sets = [[bundle] for bundle in exact]
        else:
            sets = [[b for b in exact if len(b) == 1], [b for b in exact if len(b) > 1]]
        found = []
        for own in filter(None, sets + [[bundle] for bundle in sampled]):
            costs = np.array([self.problem.price(bundle, stratum.enrols) for bundle in own])
            found.append(_Bundles(own, costs, exact=own[0] in exact))
        return found

    def _cases_in(self, group: int) -> np.ndarray:
        start, stop = self._cases_by_group.indptr[group : group + 2]
        return self._cases_by_group.indices[start:stop]

    def _stratum(self, group: int, cells: Bundle, bought: Bundle) -> Stratum:
        return self._strata.setdefault((group, cells, bought), Stratum(group, cells, bought))
