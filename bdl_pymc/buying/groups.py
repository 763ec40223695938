"""Groups of cases that a person can check: conditions on what is known, with round cut points.

They describe the cases that a plan chose, and they make strata where the cases fall into none.

References
----------
Dalenius and Hodges (1959), "Minimum variance stratification", JASA 54.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from bdl_pymc.data.covariates import is_factor, levels_of, positions_in
from bdl_pymc.data.labels import label
from bdl_pymc.data.scales import Bins
from bdl_pymc.posterior.draws import Posterior

SMALLEST_GROUP = 10  # fewer cases are never described
_QUANTILES = (0.02, 0.05, *np.arange(1, 10) / 10, 0.95, 0.98)
_LEAST_DIFFERENCE, _LEAST_Z = 0.1, 3.5  # between two shares, for a trait to be worth a mention
_MOST_TRAITS = 3
_MOST_STRATA = 6
_MOST_LEVELS = 12  # of a column that makes strata, whose rules must list them


class KnownColumn(NamedTuple):
    name: str
    states: tuple[str, ...]  # `Bins`, for a number
    positions: np.ndarray  # (N,) among the states; -1 for a gap

    @property
    def conditions(self) -> np.ndarray:
        """Masks (any number, states): each level, or each side of each cut point."""
        if not isinstance(self.states, Bins):
            return np.eye(len(self.states), dtype=bool)
        below = np.tri(len(self.states), dtype=bool)[:-1]
        return np.vstack([~below, below])

    def totals(self, values: np.ndarray) -> np.ndarray:
        """The sum of some values (N,) over the cases that meet each condition."""
        return self.conditions @ np.bincount(self.positions + 1, values, len(self.states) + 1)[1:]

    @property
    def typical(self) -> int:
        """The middle bin, or the commonest level."""
        seen = self.positions[self.positions >= 0]
        return int(np.median(seen) if isinstance(self.states, Bins) else np.bincount(seen).argmax())

    def without_gaps(self) -> "KnownColumn":
        return self._replace(positions=np.where(self.positions < 0, self.typical, self.positions))


def known_columns(
    posterior: Posterior, rows: np.ndarray | slice = slice(None)
) -> list[KnownColumn]:
    """The covariates and variables, in some rows of the table. Those with no cell are left out."""
    net, cases = posterior.net, posterior.cases
    columns = [
        KnownColumn(name, tuple(states), cases.codes[rows, place].astype(int))
        for place, (name, states) in enumerate(net.states.items())
    ]
    if cases.covariates is not None:
        columns += [column_of(cells.iloc[rows]) for _, cells in cases.covariates.items()]
    return [column for column in columns if (column.positions >= 0).any()]


def column_of(cells: pd.Series) -> KnownColumn:
    name, levels = str(cells.name), levels_of(cells)
    if is_factor(cells) or len(levels) <= 2:
        return KnownColumn(name, tuple(map(label, levels)), positions_in(levels, cells))
    quantiles = np.nanquantile(cells, _QUANTILES, method="higher")
    # Two digits of the range are enough, unless the number is small beside it.
    steps = np.minimum(np.ptp(quantiles), np.abs(quantiles))
    digits = 1 - np.floor(np.log10(np.where(steps > 0, steps, 1))).astype(int)
    bins = Bins(np.unique(list(map(round, quantiles.tolist(), digits.tolist()))))
    return KnownColumn(name, bins, np.where(cells.isna(), -1, bins.positions(cells.to_numpy())))


class Trait(NamedTuple):
    """A condition that some chosen cases meet more often than the rest."""

    words: str  # such as "relapse=yes" or "high psa (4.1 or more)"
    members: np.ndarray  # a mask (N,)
    share: float  # of the chosen
    share_of_rest: float

    def __str__(self) -> str:
        how_often = "mostly" if self.share > 0.5 else "often"
        if self.share == 1:
            how_often = "all"
        return f"{how_often} {self.words}: {self.share:.0%} against {self.share_of_rest:.0%}"


def traits(columns: Sequence[KnownColumn], chosen: np.ndarray) -> list[Trait]:
    """What most sets some cases (a mask) apart, with at most one trait from each column."""
    sizes, found = np.array([chosen.sum(), (~chosen).sum()]), []
    if sizes.min() < SMALLEST_GROUP:
        return []
    for column in columns:
        counts = np.array([column.totals(chosen), column.totals(~chosen)])
        shares, overall = counts / sizes[:, None], counts.sum(axis=0) / len(chosen)
        excess = shares[0] - shares[1]
        is_plain = excess >= _LEAST_Z * np.sqrt(overall * (1 - overall) * (1 / sizes).sum())
        excess *= is_plain & (counts[0] >= SMALLEST_GROUP)
        if excess[best := excess.argmax()] >= _LEAST_DIFFERENCE:
            states = column.conditions[best]
            members = np.append(states, False)[column.positions]
            found.append(Trait(_words(column, states), members, *shares[:, best]))
    return sorted(found, key=lambda trait: trait.share_of_rest - trait.share)[:_MOST_TRAITS]


def _words(column: KnownColumn, states: np.ndarray) -> str:
    if not isinstance(column.states, Bins):
        return f"{column.name}={column.states[states.argmax()]}"
    cut = label(column.states.cuts[np.diff(states).argmax()])
    return (
        f"low {column.name} (below {cut})" if states[0] else f"high {column.name} ({cut} or more)"
    )


class StratumOfRules(NamedTuple):
    states: dict[str, np.ndarray]  # for each column in its conditions, a mask of those that fit
    members: np.ndarray  # a mask (N,)


def stratifications(
    columns: Sequence[KnownColumn], variances: np.ndarray
) -> Iterator[list[StratumOfRules]]:
    """One stratum, then two, and so on. A gap counts as the column's typical value.

    Each split does most for Neyman's allocation, whose standard error is in proportion to the sum
    over the strata of sqrt(cases x their total of the variances s^2 (N,)).
    """
    usable = [
        column.without_gaps()
        for column in columns
        if isinstance(column.states, Bins) or len(column.states) <= _MOST_LEVELS
    ]
    strata = [StratumOfRules({}, np.ones(len(variances), dtype=bool))]
    yield strata
    while len(strata) < _MOST_STRATA:
        best_gain, best_strata = 0.0, None
        for place, stratum in enumerate(strata):
            for column in usable:
                gain, halves = _best_split(stratum, column, variances)
                if gain > best_gain:
                    best_gain, best_strata = gain, [*strata[:place], *halves, *strata[place + 1 :]]
        if best_strata is None:
            return
        strata = best_strata
        yield strata


def deviations(strata: Sequence[StratumOfRules], variances: np.ndarray) -> np.ndarray:
    """For each case (N,), the root of its stratum's mean variance."""
    by_case = np.zeros(len(variances))
    for stratum in strata:
        by_case[stratum.members] = np.sqrt(variances[stratum.members].mean())
    return by_case


def _best_split(
    whole: StratumOfRules, column: KnownColumn, variances: np.ndarray
) -> tuple[float, list[StratumOfRules]]:
    size, total = whole.members.sum(), variances[whole.members].sum()
    sizes, totals = column.totals(whole.members), column.totals(whole.members * variances)
    errors = np.sqrt(sizes * totals) + np.sqrt((size - sizes) * np.maximum(total - totals, 0))
    gains = (np.sqrt(size * total) - errors) * (np.minimum(sizes, size - sizes) >= SMALLEST_GROUP)
    states, so_far = column.conditions[gains.argmax()], whole.states.get(column.name, True)
    return gains.max(), [
        StratumOfRules(
            whole.states | {column.name: so_far & side}, whole.members & side[column.positions]
        )
        for side in (states, ~states)
    ]
