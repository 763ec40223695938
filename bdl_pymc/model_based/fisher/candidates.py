"""The purchases that a plan chooses among.

Given what is known of a case, its empty cells fall into independent *groups*. Cases that have the
same group, and the same cells of it already in the plan, are interchangeable: they are one
*stratum*. A candidate is a *bundle* of cells, to be bought in any one case of a stratum, so it is
scored once however many cases the stratum has.
"""

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from bdl_pymc.buying.problem import Problem, affordable
from bdl_pymc.propagation.information import (
    Bundle,
    FisherInformation,
    Information,
    Sampling,
    cached_by_size,
)
from bdl_pymc.propagation.layout import MISSING
from bdl_pymc.propagation.program import WANTED, compile_cases, compile_what_fits, wanting

NEW_CASE = -1  # in place of a group: all the cells of a case that does not exist yet
_ALL_SAMPLES = 8_000  # of the bought cells' outcomes, shared among the groups
_WORK = 25_000_000  # table entries to pass through, in scoring each group's cells once
_FEWEST_SAMPLES, _MOST_SAMPLES = 8, 32
_SAMPLES_FOR_ENROLMENT = 256  # more, since such a bundle may be taken many times
_COMMON = 10  # cases with the same group
_SURER = 2  # times as many samples for a purchase as for a score
_SMALL_NET = 20_000  # junction tree entries, up to which a new case's cells are scored at once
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


@dataclass(eq=False)
class CandidateSet:
    """Alternative bundles in one stratum that are scored together."""

    stratum: Stratum
    bundles: list[Bundle]
    costs: np.ndarray


class Candidates:
    """Lists a problem's strata and their candidates, with the information of each under `theta`.

    Without `bundles`, paid cells are offered only one at a time.
    """

    def __init__(self, problem: Problem, theta: np.ndarray, bundles: bool = True) -> None:
        layout, cases = problem.net.layout, problem.cases
        self.problem, self._offers_bundles = problem, bundles
        self.program = compile_cases(layout, wanting(cases.codes, problem.for_sale), cases.ids)
        self.fisher = FisherInformation(layout, theta)
        self.strata: dict[tuple[int, Bundle, Bundle], Stratum] = {}
        self.information = cached_by_size(self._information)
        self._cases_by_group = self.program.case_groups.tocsc()
        work = int(self.program.group_states @ self.program.group_sizes)
        share = min(_ALL_SAMPLES // max(len(self.program.group_sizes), 1), _WORK // max(work, 1))
        self._samples = min(max(share, _FEWEST_SAMPLES), _MOST_SAMPLES)
        self._prices: list[float] = problem.costs.tolist()
        self._families_with: list[list[frozenset[int]]] = [[] for _ in layout.cards]
        for variable in range(len(layout.cards)):
            family = frozenset(layout.family(variable).tolist())
            for member in family:
                self._families_with[member].append(family)
        whole = compile_what_fits(layout, np.full((1, len(layout.cards)), WANTED), _SMALL_NET)
        self._whole_net = whole if len(whole.steps.weight) == 1 and not whole.too_wide[0] else None

    def form_strata(self, rng: np.random.Generator) -> None:
        """Make the strata before any purchase, each with its cases in random order.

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

    def after(self, stratum: Stratum, bundle: Bundle) -> Stratum:
        """The stratum that a case joins once the bundle is in the plan."""
        left = tuple(v for v in stratum.open if v not in bundle)
        return self._stratum(stratum.group, left, tuple(sorted(stratum.bought + bundle)))

    def sets_in(self, stratum: Stratum, money: float) -> list[CandidateSet]:
        """The single cells of a stratum, and the bundles that some money could buy."""
        prices = {
            bundle: self.problem.price(bundle, stratum.enrols) for bundle in self._bundles(stratum)
        }
        bundles = [
            bundle
            for bundle, price in prices.items()
            if len(bundle) == 1 or affordable(price, 0, money)
        ]
        singles: list[Bundle] = [bundle for bundle in bundles if len(bundle) == 1]
        listed = [
            bundle for bundle in bundles if len(bundle) > 1 and self._is_listed(stratum, bundle)
        ]
        together: list[list[Bundle]]
        if stratum.group != NEW_CASE:
            together = [singles, listed]
        else:  # a large net is quicker for being cut down to one bundle's ancestors
            together = [singles] if self._whole_net else []
        placed = {bundle for alternatives in together for bundle in alternatives}
        together += [[bundle] for bundle in bundles if bundle not in placed]
        return [
            CandidateSet(stratum, alternatives, np.array([prices[b] for b in alternatives]))
            for alternatives in together
            if alternatives
        ]

    def bought_information(
        self, stratum: Stratum, bundle: Bundle, cases: int, repeat: int
    ) -> Information:
        """Sample the information afresh, since a sampled score that led may have been lucky."""
        size = max(_SURER * min(self._sample_size(stratum), _MOST_SAMPLES), _FEWEST_SAMPLES * cases)
        sampling = Sampling(min(size, _SAMPLES_FOR_ENROLMENT), 1 + repeat)
        return self.information_of(stratum.group, stratum.bought, [bundle], sampling).only(0)

    def information_of(
        self, group: int, bought: Bundle, bundles: list[Bundle], sampling: Sampling | None = None
    ) -> Information:
        if group != NEW_CASE:
            sampling = sampling or Sampling(_MOST_SAMPLES)
            return self.fisher.of_group(self.program, group, bought, bundles, sampling)
        sampling = sampling or Sampling(_SAMPLES_FOR_ENROLMENT)
        if self._whole_net and len(bundles[0]) == 1:
            return self.fisher.of_group(self._whole_net, 0, bought, bundles, sampling)
        empty = np.full(len(self._prices), MISSING, dtype=np.int16)
        return self.fisher.of_case(empty, bought, bundles[0], sampling)

    def _information(self, candidates: CandidateSet) -> Information:
        stratum = candidates.stratum
        sampling = Sampling(self._sample_size(stratum), dtype=np.float32)
        return self.information_of(stratum.group, stratum.bought, candidates.bundles, sampling)

    def _sample_size(self, stratum: Stratum) -> int:
        if stratum.group != NEW_CASE:
            return self._samples
        return _SAMPLES_FOR_ENROLMENT if stratum.enrols else _MOST_SAMPLES

    def _is_listed(self, stratum: Stratum, bundle: Bundle) -> bool:
        size = min(self._sample_size(stratum), _MOST_SAMPLES)
        return self.fisher.lists_bundle(stratum.bought, bundle, size)

    def _bundles(self, stratum: Stratum) -> list[Bundle]:
        """Single cells, each family's open cells, and all the open cells up to each price."""
        free = tuple(v for v in stratum.open if self._prices[v] == 0)
        if free and not stratum.enrols:
            return [free]
        is_new, is_early = stratum.group == NEW_CASE, self._is_early(stratum)
        bundles: list[Iterable[int]] = []
        # Scored one by one, a new case's further cells are slow; and another new case has them too.
        if is_early or not is_new or self._whole_net or not self.problem.enrols_freely:
            bundles += [(v,) for v in stratum.open]
        if self._offers_bundles and is_early:
            families = {family for v in stratum.open for family in self._families_with[v]}
            parts = sorted(tuple(v for v in stratum.open if v in family) for family in families)
            bundles += [part for part in parts if self._is_listed(stratum, part)]
        if self._offers_bundles and (is_early or is_new):
            bundles += self.problem.price_tiers(stratum.open, _MOST_PRICE_TIERS)
        with_free = dict.fromkeys(tuple(sorted({*bundle, *free})) for bundle in bundles)
        allowed = [b for b in with_free if not stratum.enrols or self.problem.may_enrol_with(b)]
        return sorted(allowed, key=len)

    def _is_early(self, stratum: Stratum) -> bool:
        """Whether to weigh many bundles: little is bought yet, and the effort serves many cases.

        Among hundreds of cases that are all unlike, single cells leave choice enough.
        """
        if stratum.group == NEW_CASE:
            few_outcomes = self.fisher.lists_bundle(
                (), stratum.bought + stratum.open, _MOST_SAMPLES
            )
            return few_outcomes or self.problem.price(stratum.bought) == 0
        is_common = self.program.steps.weight[stratum.group] >= _COMMON
        is_worth_it = is_common or self._samples == _MOST_SAMPLES
        return is_worth_it and self.fisher.lists_bought(stratum.bought, self._samples)

    def _cases_in(self, group: int) -> np.ndarray:
        start, stop = self._cases_by_group.indptr[group : group + 2]
        return self._cases_by_group.indices[start:stop]

    def _stratum(self, group: int, cells: Bundle, bought: Bundle) -> Stratum:
        return self.strata.setdefault((group, cells, bought), Stratum(group, cells, bought))
