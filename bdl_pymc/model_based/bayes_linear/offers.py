"""The sets of cells among which a plan from the draws chooses.

The open cells of a case form a *lot*, or several. An *offer* is a part of a lot, and like cases
share their offers. Shapes: N cases, V variables, O offers and S draws.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from bdl_pymc.buying.problem import Problem
from bdl_pymc.network.case_tables import evidence_at
from bdl_pymc.posterior.draws import Posterior
from bdl_pymc.posterior.missing import joint_probabilities

_LOT_OUTCOMES = 64  # of all the offers of one lot


class Offers(ABC):
    """The cells on sale (N + 1, V), with a new case in the last row.

    A cell has a `bit` in its lot. The lot has `menu_size` offers from its `first`, and each offer
    has the `bits` (O,) of its cells.
    """

    outcome_count: int
    spacing = 1  # between the draws under which the outcomes can be afforded

    def __init__(self, posterior: Posterior, problem: Problem) -> None:
        self.posterior, self.problem = posterior, problem
        may_enrol = bool(problem.new_cases) and not problem.net.covariates
        self.on_sale = np.vstack([problem.for_sale, np.isfinite(problem.costs) & may_enrol])
        self.kinds = np.append(_kinds(posterior, problem.for_sale), len(problem.for_sale))
        self.codes = np.pad(posterior.cases.codes, [(0, 1), (0, 0)], constant_values=-1)

    def _number(self, menus: Sequence[tuple[list[int], Sequence[int], np.ndarray]]) -> None:
        """Each menu has some kinds of case, the variables of their lot, and its offers' bits."""
        first, size, bit = np.zeros((3, *self.on_sale.shape), dtype=np.int64)
        self.count, every = 0, [np.empty(0, dtype=np.int64)]
        for rows, lot, bits in menus:
            first[np.ix_(rows, lot)] = self.count + len(bits) * np.arange(len(rows))[:, None]
            size[np.ix_(rows, lot)] = len(bits)
            bit[np.ix_(rows, lot)] = 2 ** np.arange(len(lot))
            every.append(np.tile(bits, len(rows)))
            self.count += len(bits) * len(rows)
        self.first, self.menu_size, self.bit = first[self.kinds], size[self.kinds], bit[self.kinds]
        self.bits = np.concatenate(every)

    @abstractmethod
    def outcomes(self, draws: slice) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield some offers (X,) at a time, with their outcomes' probabilities (X, outcomes, S)."""

    @abstractmethod
    def taken(self, rows: np.ndarray, variables: np.ndarray) -> np.ndarray:
        """How often each offer (O,) is among some cells. Rows from N on are new cases."""

    def _by_lot(self, rows: np.ndarray, variables: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each lot among some cells, its first offer and the bits of those cells."""
        cells = np.minimum(rows, len(self.on_sale) - 1), variables
        lots, lot = np.unique(rows * self.count + self.first[cells], return_inverse=True)
        bits = np.zeros(len(lots), dtype=np.int64)
        np.add.at(bits, lot, self.bit[cells])
        return lots % max(self.count, 1), bits


class AllParts(Offers):
    """Lots with few joint states, of which every part is on offer."""

    def __init__(self, posterior: Posterior, problem: Problem) -> None:
        super().__init__(posterior, problem)
        cards = problem.net.cards
        self._examples: dict[tuple[int, ...], list[int]] = {}  # by the variables of a lot
        for row in np.unique(self.kinds):
            for lot in _lots(np.flatnonzero(self.on_sale[row]).tolist(), cards):
                self._examples.setdefault(lot, []).append(row)
        lots = self._examples.items()
        self._number([(rows, lot, np.arange(1, 2 ** len(lot))) for lot, rows in lots])
        self.outcome_count = sum(
            (math.prod(1 + cards[[*lot]]) - 1) * len(rows) for lot, rows in lots
        )

    def outcomes(self, draws: slice) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        posterior, cases = self.posterior, self.posterior.cases
        for lot, examples in self._examples.items():
            rows = np.array(examples)
            old = rows[rows < len(cases.codes)]
            padding = [(0, 0), (0, len(rows) - len(old)), (0, 0)]  # a new case has no evidence
            of_old = evidence_at(posterior.evidence, draws, old)
            evidence = {variables: np.pad(values, padding) for variables, values in of_old.items()}
            covariates = cases.covariates.iloc[old] if posterior.net.covariates else None  # type: ignore[union-attr]
            joint = joint_probabilities(
                posterior.net,
                posterior.parameters[draws],
                self.codes[rows],
                covariates,
                [*lot],
                evidence,
            )
            by_cell = joint.reshape(len(rows), *posterior.net.cards[list(lot)], -1)
            for bits in range(1, 2 ** len(lot)):
                left = tuple(1 + place for place in range(len(lot)) if not bits >> place & 1)
                probabilities = by_cell.sum(axis=left).reshape(len(rows), -1, joint.shape[-1])
                yield self.first[rows, lot[0]] + bits - 1, probabilities

    def taken(self, rows: np.ndarray, variables: np.ndarray) -> np.ndarray:
        first, bits = self._by_lot(rows, variables)
        return np.bincount(first + bits - 1, minlength=self.count)


def _kinds(posterior: Posterior, for_sale: np.ndarray) -> np.ndarray:
    """For each case (N,), find the first case that is just like it."""
    cases, any_draw = posterior.cases, np.random.default_rng(0).random(len(posterior.draws))
    digests = [
        np.einsum("s,snc->nc", any_draw, log_likelihoods.clip(-1e6))
        for log_likelihoods in posterior.evidence.values()
    ]
    facts = pd.DataFrame(np.hstack([cases.codes, for_sale, *digests]))
    if cases.covariates is not None:
        facts = facts.join(cases.covariates.reset_index(drop=True))
    hashes = pd.util.hash_pandas_object(facts, index=False).to_numpy()
    _, first, kind = np.unique(hashes, return_index=True, return_inverse=True)
    return first[kind]


def _lots(variables: list[int], cards: np.ndarray) -> list[tuple[int, ...]]:
    lots: list[tuple[int, ...]] = []
    for variable in variables:
        if lots and math.prod(1 + cards[[*lots[-1], variable]]) <= _LOT_OUTCOMES:
            lots[-1] += (variable,)
        else:
            lots.append((variable,))
    return lots
