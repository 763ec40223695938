"""The cases with their gaps completed, draw by draw, and corrected for who was tested.

The variables with gaps that a question reads have C joint states. In each draw, each case spreads a
mass of one over those states. If the net is trusted, all of it goes to a state drawn from the net.
Otherwise, with r = 1 where the cell is filled, pi its chance of being filled, and m the net's
probabilities given the case's other cells,

    mass = (1 - r / pi) m + (r / pi) [the state observed]

Any mean over these masses is right if either the net or the chances are. Several variables are
taken in the order in which they were bought, which is from the most often seen to the least. Each
then has a chance given the cells before it, and r / pi multiplies up along the way.

A case's own result must not help to predict it, so m is moved to its leave-one-out value.

A result such as `<0.5` is a tested case whose own number is drawn from inside its range. Where a
column applies only to some cases, a question about it uses only those.

Shapes: N cases, C states, and T of the S draws.

References
----------
Yiu, Fong, Holmes and Rousseau (2023), "Semiparametric posterior corrections", arXiv 2306.06059.
Robins, Rotnitzky and Zhao (1994), "Estimation of regression coefficients when some regressors are
not always observed", JASA 89.
"""

import math
from collections.abc import Iterable
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from bdl_pymc.data.features import Features
from bdl_pymc.data.ranges import inside_ranges
from bdl_pymc.data.scales import Ordered
from bdl_pymc.errors import TooLargeError, listing
from bdl_pymc.posterior.missing import joint_probabilities
from bdl_pymc.posterior.trace import Posterior
from bdl_pymc.propagation.layout import MISSING
from bdl_pymc.questions.applicability import conditions_of, does_not_apply
from bdl_pymc.questions.bootstrap import bootstrap_of
from bdl_pymc.questions.chances import FOLDS, LEAST_CHANCE, Group, fitted_chances, never_tested

if TYPE_CHECKING:
    from bdl_pymc.questions.estimates import Term

MAX_MASSES = 400_000_000  # cases times states times draws: 1.6 GB
# So many are worked out at most. A corrected answer hardly depends on the draw, so it needs fewer.
_TRUSTED_MASSES, _CORRECTED_MASSES = 32_000_000, 2_000_000
_FEWEST_DRAWS = 100
_RECALIBRATION_PRIOR = 10.0  # in cases
_SMALLEST = 1e-6
_NUMBERS_A_RANGE = 8
DOUBT = 0.05  # of the mean variance is added to each case's, since the net may be wrong about it


def completion_of(
    posterior: Posterior, columns: Iterable[str], is_rough: bool = False
) -> "Completion":
    """The one that serves any question about some columns. A rough one is never corrected."""
    net, cases, names = posterior.net, posterior.cases, set(columns)
    conditions = tuple(term for name in sorted(names) for term in conditions_of(net, name))
    names.update(term.variable for term in conditions)
    ranged = tuple(name for name in sorted(names) if cases.limits_of(name) is not None)
    ranged = () if is_rough else ranged
    is_seen = dict(zip(net.variables, (cases.codes != MISSING).T, strict=True))
    order = sorted(net.variables, key=lambda name: (-is_seen[name].sum(), net.costs[name]))
    gappy = [name for name in order if not is_seen[name].all()]
    for place in reversed(range(len(gappy))) if posterior.is_corrected else ():
        if gappy[place] in names:
            names.update(
                own for own in gappy[:place] if _follows(is_seen[gappy[place]], is_seen[own])
            )
    variables = tuple(name for name in gappy if name in names)
    incomplete = tuple(
        name for name in net.covariates if name in names and _covariates(posterior)[name].hasnans
    )
    key = Completion, variables, incomplete, is_rough, ranged, conditions
    if key not in posterior.answered:
        posterior.answered[key] = Completion(
            posterior, variables, incomplete, order, is_rough, ranged, conditions
        )
    return posterior.answered[key]


class Completion:
    """`masses` (N, C, T) over the `states` (C, variables), and each case's `weights` (N,).

    A covariate is never imputed. If the question names some with gaps, the cases that have them
    stand for those that do not, by their weights.

    A variable that keeps its numbers has bins for states, and the mean of the numbers seen in a bin
    stands for it. Masses then have one more state at the end, for a case's own numbers. They have
    several if some columns are `ranged`, and a case with a range takes one of those in each draw.
    """

    def __init__(
        self,
        posterior: Posterior,
        variables: tuple[str, ...],
        incomplete: tuple[str, ...],
        order: list[str],
        is_rough: bool,
        ranged: tuple[str, ...],
        conditions: tuple["Term", ...],
    ) -> None:
        net, codes = posterior.net, posterior.cases.codes
        self.posterior, self.variables, self.incomplete = posterior, variables, incomplete
        self._order, self.ranged, self.conditions = order, ranged, conditions
        self._may_apply = ~does_not_apply(net, posterior.cases)
        self._is_rough = is_rough
        self._columns = [net.index(name) for name in variables]
        cards = net.layout.cards[self._columns].tolist()
        self._stride = self._draws_a_table(math.prod(cards) + _NUMBERS_A_RANGE * bool(ranged))
        self.states = np.indices(cards).reshape(len(cards), math.prod(cards)).T
        cells = codes[:, self._columns][:, None]
        self.is_possible = ((cells == self.states) | (cells == MISSING)).all(axis=2)  # (N, C)

        self.weights = (
            np.ones(len(codes)) if posterior.cases.weights is None else posterior.cases.weights
        )
        if incomplete:
            is_whole = _covariates(posterior)[list(incomplete)].notna().all(axis=1).to_numpy()
            others = self._known_before(None).drop(columns=list(incomplete))
            chances = fitted_chances(Features(others).of(others), is_whole)
            self.weights = self.weights * np.divide(
                is_whole, chances, out=np.zeros(len(codes)), where=is_whole
            )
        self.weights = self.weights / (self.weights.mean() or 1)

        self.chances = np.ones(len(codes))  # of having all the cells that are corrected for
        self.inverse_chances = np.ones(len(codes))  # the product of r / pi
        self.corrected: list[str] = []
        own_states = _NUMBERS_A_RANGE if ranged else any(map(net.is_number, variables))
        shape = len(codes), len(self.states) + own_states
        self.masses = np.zeros((*shape, len(self._tables)), dtype=np.float32)
        # (N, C), for the cases with no gap: 1 where their cells are as they were seen.
        self._as_seen = np.zeros(shape)
        is_known = self.is_possible.sum(axis=1) == 1
        self._as_seen[is_known, -1 if own_states else self.is_possible[is_known].argmax(axis=1)] = 1
        self._inside: dict[str, np.ndarray] = {}  # each ranged column's own numbers (N, own states)
        for name in variables if posterior.is_corrected and not is_rough else ():
            self._correct_for(name)
        self._add_completed_cases()
        if ranged:
            self._spread_over_ranges()

    def positions(self, column: str) -> np.ndarray:
        """A variable's state, or a covariate's level, as (N, C)."""
        own = self.posterior.positions(column)
        imagined = (
            self.states[:, self.variables.index(column)] if column in self.variables else None
        )
        return self._by_state(own, imagined)

    def numbers(self, column: str) -> np.ndarray:
        """Its numbers (N, C)."""
        imagined = None
        if column in self.variables:
            states = self.states[:, self.variables.index(column)]
            imagined = self.posterior.numbers_of_states(column)[states]
        if column not in self._inside:
            return self._by_state(self.posterior.numbers(column), imagined)
        table = self._by_state(self._inside[column][:, 0], imagined)
        table[:, len(self.states) :] = self._inside[column]
        return table

    def _by_state(self, own: np.ndarray, imagined: np.ndarray | None) -> np.ndarray:
        table = np.repeat(own[:, None], self.masses.shape[1], axis=1)
        if imagined is not None:
            table[:, : len(imagined)] = imagined
        return table

    @cached_property
    def is_used(self) -> np.ndarray:
        """A mask (N, C) of the states that are possible or have some mass; all, if it is rough."""
        used = self.masses.any(axis=2) | (self._as_seen > 0)
        used[:, : len(self.states)] |= self.is_possible | self._is_rough
        for term in self.conditions:
            if term.numbers:
                used &= term.holds_for(self.numbers(term.variable))
            else:
                used &= np.isin(self.positions(term.variable), list(term.states))
        return used & (self.weights > 0)[:, None]

    @cached_property
    def tested(self) -> np.ndarray:
        """(N, C): the cases with no gap alone, each standing for the like cases that have some."""
        return self._as_seen * (self.weights * self.inverse_chances)[:, None]

    @cached_property
    def expected(self) -> np.ndarray:
        """(N, C): the masses that the net alone would give, times the cases' weights."""
        masses, has_gap = self._as_seen.copy(), ~self._as_seen.any(axis=1)
        masses[has_gap, : len(self.states)] = self.probabilities[has_gap]
        return self.weights[:, None] * masses

    @cached_property
    def mean_masses(self) -> np.ndarray:
        """(N, C), times the cases' weights. Some are negative, and they add up to N."""
        return self.weights[:, None] * self.masses.mean(axis=2, dtype=float)

    @cached_property
    def probabilities(self) -> np.ndarray:
        """(N, C): what the net expects of each case, given all of its cells."""
        return self.expected_given(self.posterior.cases.codes)

    def expected_given(self, codes: np.ndarray) -> np.ndarray:
        """(N, C): the same given only some cells (N, V). Cases alike in those get equal values."""
        return self._given(codes).mean(axis=2, dtype=float)

    def totals(self, values: np.ndarray) -> np.ndarray:
        """The sum (S,) of some values (N, C) over the masses, under the Bayesian bootstrap.

        The bootstrap is seeded by the trace, so that separate answers combine draw by draw.
        """
        units, multipliers = bootstrap_of(self.posterior)
        weighted = (self.weights[:, None] * values).astype(np.float32)
        by_unit = (units @ np.einsum("nc,nct->nt", weighted, self.masses)).T
        by_draw = np.split(multipliers, np.arange(self._stride, len(multipliers), self._stride))
        return np.concatenate(list(map(np.matmul, by_draw, by_unit)))

    def effective_size(self, counts: np.ndarray) -> float:
        """Kish's effective number of the tested cases among some weighted counts (N,)."""
        tested = counts * self.inverse_chances
        squares = tested @ (self.weights * self.inverse_chances)
        return float(tested.sum() ** 2 / squares) if squares else 0.0

    @cached_property
    def never_tested(self) -> list[tuple[str, Group]]:
        """Each variable with each group of cases in which it is never seen."""
        codes, found = self.posterior.cases.codes, []
        reached = np.ones(len(codes), dtype=bool)
        for name, column in zip(self.variables, self._columns, strict=True):
            is_filled = codes[:, column] != MISSING
            among = reached & self._may_apply[:, column]
            for group in never_tested(self._known_before(name)[among], is_filled[among]):
                members = np.zeros(len(codes), dtype=bool)
                members[among] = group.members
                found.append((name, Group(group.words, members)))
            if is_filled[reached].sum() >= FOLDS:  # later variables are looked for among these
                reached = reached & is_filled
        return found

    def _correct_for(self, name: str) -> None:
        from bdl_pymc.questions.importance import importance  # which builds on rough completions

        net, codes = self.posterior.net, self.posterior.cases.codes
        is_filled, reached = codes[:, net.index(name)] != MISSING, self.inverse_chances > 0
        reached &= self._may_apply[:, net.index(name)]
        if is_filled[reached].sum() < FOLDS:  # as for a hidden variable, the net is all there is
            return
        earlier = np.isin(net.variables, self._order[: self._order.index(name)])
        before = np.where(earlier, codes, MISSING)
        expected = self._given(before)

        # Clinics test where a finding is likely, and plans where it matters.
        is_state = self.states[:, [self.variables.index(name)]] == range(len(net.states[name]))
        margins = np.clip(expected.mean(axis=2, dtype=float) @ is_state, _SMALLEST, 1)
        # For ordered states, that is the mean and the variance of their rank.
        ranks = np.linspace(0, 1, margins.shape[1])
        is_ordered = isinstance(net.states[name], Ordered)
        level = margins @ ranks if is_ordered else 1 - margins[:, 0]
        odds = np.log(np.maximum(level, _SMALLEST) / np.maximum(1 - level, _SMALLEST))
        spread = margins @ ranks**2 - level**2 if is_ordered else 1 - (margins**2).sum(axis=1)
        matters = importance(self.posterior, name, before) + DOUBT
        scores = np.column_stack([odds, np.log(np.maximum(spread, _SMALLEST)), np.log(matters)])
        known = self._known_before(name)
        features = Features(known).of(known)
        chances = np.full(len(codes), is_filled[reached].mean())
        clusters = self.posterior.cases.clusters
        clusters = None if clusters is None else clusters[reached]
        chances[reached] = fitted_chances(
            features[reached], is_filled[reached], clusters, scores[reached]
        )

        after = self.inverse_chances * is_filled / chances
        expected = _leaving_one_out(expected, self.is_possible)
        if name == self.variables[-1]:
            expected += self._recalibration(expected, after, np.log(chances), odds)[..., None]
        expected *= (self.inverse_chances - after)[:, None, None]
        self.masses[:, : len(self.states)] += expected
        self.chances, self.inverse_chances = self.chances * chances, after
        self.corrected.append(name)

    def _recalibration(
        self, expected: np.ndarray, inverse_chances: np.ndarray, *scores: np.ndarray
    ) -> np.ndarray:
        """What to add (N, C) to the net's probabilities, by a regression of their errors on scores.

        As in raking, this spares the answer most of the noise in the fitted chances.
        """
        design = np.column_stack([np.ones(len(expected)), *(own - own.mean() for own in scores)])
        weights = self.weights * inverse_chances * (self.is_possible.sum(axis=1) == 1)
        if not weights.any():
            return np.zeros(self.is_possible.shape)
        weights = weights * weights.sum() / (weights @ weights)  # they add up to Kish's number
        gram = design.T * weights @ design + _RECALIBRATION_PRIOR * np.eye(design.shape[1])
        errors = self.is_possible - expected.mean(axis=2, dtype=float)
        return design @ np.linalg.solve(gram, design.T * weights @ errors)

    def _add_completed_cases(self) -> None:
        self.masses += (self._as_seen * self.inverse_chances[:, None])[..., None]
        rows = np.flatnonzero(~self._as_seen.any(axis=1) & (self.inverse_chances > 0))
        if len(rows):
            cumulative = self._given(self.posterior.cases.codes, rows).cumsum(axis=1)
            uniform = self.posterior.generator(None).random(cumulative[:, 0].shape, np.float32)
            drawn = (cumulative < (uniform * cumulative[:, -1])[:, None]).sum(axis=1)
            tables = np.arange(len(self._tables))
            self.masses[rows[:, None], drawn, tables] += self.inverse_chances[rows, None]

    def _spread_over_ranges(self) -> None:
        """Move the mass of each case that has a range among its own states, draw by draw."""
        posterior, first = self.posterior, len(self.states)
        rng = np.random.default_rng([int(posterior.generator(None).integers(2**63)), first])
        known = posterior.frame().join(_covariates(posterior))
        weights = np.zeros(self.masses[:, first:].shape, dtype=np.float32)
        has_range = np.zeros(len(weights), dtype=bool)
        for name in self.ranged:
            numbers, limits = posterior.numbers(name), posterior.cases.limits_of(name)
            assert limits is not None
            is_range = ~np.isnan(limits[:, 0])
            self._inside[name] = np.repeat(numbers[:, None], _NUMBERS_A_RANGE, axis=1)
            self._inside[name][is_range], own = inside_ranges(
                numbers, limits, known.drop(columns=name), weights.shape[1:], rng
            )
            weights[is_range] += own
            has_range |= is_range
        rows = np.flatnonzero(has_range & self._as_seen.any(axis=1))
        drawn = (weights[rows] + rng.gumbel(size=weights[rows].shape)).argmax(axis=1)
        is_drawn = drawn[:, None] == np.arange(_NUMBERS_A_RANGE)[:, None]
        self.masses[rows, first:] = is_drawn * self.inverse_chances[rows, None, None]
        self._as_seen[rows, first:] = is_drawn.mean(axis=2)

    def _given(self, codes: np.ndarray, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        covariates = self.posterior.cases.covariates
        covariates = None if covariates is None else covariates.iloc[rows]
        return joint_probabilities(
            self.posterior.net, self._tables, codes[rows], covariates, self._columns
        )

    def _known_before(self, name: str | None) -> pd.DataFrame:
        """The covariates, the survey weights, and the variables that were bought before one."""
        net, cases, order = self.posterior.net, self.posterior.cases, self._order
        earlier = order[: order.index(name)] if name else []
        known = self.posterior.frame()[earlier]
        known = known.join(_covariates(self.posterior))
        if name and (own := net.specification[name].prior.covariates):
            # A column that comes with this variable's result is a covariate only of later ones.
            known = known[[*earlier, *own]]
        return known if cases.weights is None else known.assign(**{"survey weight": cases.weights})

    def _draws_a_table(self, states: int) -> int:
        """How many draws in a row share one set of tables. The MCSE of an answer shows the loss."""
        draws, size = len(self.posterior.draws), states * len(self.posterior.cases.ids)
        if size * min(_FEWEST_DRAWS, draws) > MAX_MASSES:
            raise TooLargeError(
                f"The question reads {listing(self.variables)}, which have gaps and {states:,} "
                "joint states. Times the cases, that passes the limit of "
                f"{MAX_MASSES // _FEWEST_DRAWS:,}."
            )
        most = _CORRECTED_MASSES if self.posterior.is_corrected else _TRUSTED_MASSES
        return math.ceil(draws / max(most // size, _FEWEST_DRAWS)) if states > 1 else draws

    @property
    def _tables(self) -> np.ndarray:
        return self.posterior.states[:: self._stride]


def _follows(later: np.ndarray, earlier: np.ndarray) -> bool:
    """Whether one cell is bought only once another is, which then has to be corrected for too."""
    expected = later.mean() * (~earlier).sum()
    return bool(expected >= FOLDS and later[~earlier].sum() < LEAST_CHANCE * expected)


def _covariates(posterior: Posterior) -> pd.DataFrame:
    cases = posterior.cases
    return pd.DataFrame(index=cases.ids) if cases.covariates is None else cases.covariates


def _leaving_one_out(expected: np.ndarray, is_possible: np.ndarray) -> np.ndarray:
    """Shift each case's probabilities (N, C, T) to forget its cells, by importance sampling."""
    rows = np.flatnonzero(~is_possible.all(axis=1))
    own = expected[rows]
    weights = 1 / np.maximum(np.einsum("nc,nct->nt", is_possible[rows], own), _SMALLEST)
    without = np.einsum("nt,nct->nc", weights / weights.sum(axis=1, keepdims=True), own)
    expected[rows] = own + (without - own.mean(axis=2))[..., None]
    return expected
