"""Buy the cell with the best expected fall in the loss per cost, scored from posterior draws."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from bdl_pymc.acquisition.policies.independent import aga
from bdl_pymc.acquisition.policies.state import Cell, StudyState
from bdl_pymc.acquisition.ranking.rank import OpenCells
from bdl_pymc.network.cases import Cases
from bdl_pymc.posterior.trace import Posterior


def greedy(study: StudyState) -> Cell:
    """The best cell for its cost, in an old case or a new one. Ties are broken at random."""
    if study.target is None and not any(study.net.parents.values()):
        return aga(study)  # the same rule, in closed form
    rows, variables, prices, gains = scored_offers(study)
    rates = gains / prices
    best = study.rng.choice(np.flatnonzero(rates == rates.max()))
    return int(rows[best]), study.net.variables[variables[best]]


def scored_offers(study: StudyState) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Each offer's row, variable, price and gain.

    The draws predate the latest purchases, which the weights stand for. By the chain rule, a cell
    gains what it and those purchases gain together, less what they gain alone.
    """
    draws = study.draws()
    fitted, weights = draws.fitted, draws.weights * len(draws.weights)
    cases = Cases(study.codes, pd.RangeIndex(study.new_row))
    cells = OpenCells(
        _Carried(study.net, cases, fitted.theta, source=fitted), study.present_market()
    )
    offered = np.array([study.on_offer(study.new_row, v) for v in study.net.variables])
    offered = (cells.case < study.new_row) | offered[cells.variable]

    gains = draws.gains(study.target)
    parts = np.zeros((len(gains.blocks) + 1, cells.kinds))
    for kinds, starts, outcomes in cells.outcomes(np.ones(cells.kinds, dtype=bool)):
        parts[:, kinds] = np.add.reduceat(gains.by_block(outcomes * weights), starts, axis=1)
    parts = (parts - gains.by_block(weights[None])) / gains.blocks.means(weights[:, None])
    gain = gains.blocks.correct(parts)[0][cells.kind]
    return cells.case[offered], cells.variable[offered], cells.cost[offered], gain[offered]


@dataclass(frozen=True, eq=False, kw_only=True)
class _Carried(Posterior):
    """The present cases beside earlier draws, whose propagation is not done again."""

    source: Posterior

    @property
    def family_probabilities(self) -> np.ndarray:
        return self.source.family_probabilities
