"""A plan's forecast along the way, between the ends of its batches.

Within a batch, each purchase takes a share of the change in proportion to its first-order gain.
Losses and variances fall about as one over the money, so it is their inverses that are shared.
Shapes: P steps, each one bundle in one case, after the start; and Q watched queries.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bdl_pymc.acquisition.planning.forecast import Outlook
from bdl_pymc.acquisition.planning.planner import Batch

_TINY = 1e-150  # stands in for zero under an inverse


class Course(NamedTuple):
    cells: np.ndarray  # (1 + P,) bought so far
    spent: np.ndarray  # (1 + P,)
    losses: np.ndarray  # (1 + P,)
    shrinkage: np.ndarray  # (1 + P, Q)
    is_rough: np.ndarray  # (1 + P,)

    @classmethod
    def of(cls, start: Outlook, batches: Sequence[Batch]) -> "Course":
        times, cells, costs = [np.zeros(1)], [np.zeros(1, dtype=int)], [np.zeros(1)]
        for number, batch in enumerate(batches):
            repeats = [len(pick.cases) for pick in batch.picks]
            gains = np.repeat([pick.gain + _TINY for pick in batch.picks], repeats).cumsum()
            times.append(number + gains / gains[-1])
            cells.append(np.repeat([len(pick.bundle) for pick in batch.picks], repeats))
            costs.append(np.repeat([pick.cost for pick in batch.picks], repeats))
        time, outlooks = np.concatenate(times), [start, *(batch.outlook for batch in batches)]

        def between(values: Sequence[float] | np.ndarray) -> np.ndarray:
            return np.interp(time, np.arange(len(outlooks)), values)

        def falling(values: Sequence[float] | np.ndarray) -> np.ndarray:
            return 1 / between(1 / np.maximum(values, _TINY))

        variances = np.array([outlook.shrinkage**2 for outlook in outlooks]).T
        return cls(
            cells=np.concatenate(cells).cumsum(),
            spent=np.concatenate(costs).cumsum(),
            losses=falling([outlook.loss for outlook in outlooks]),
            shrinkage=np.sqrt([falling(own) for own in variances]).reshape(-1, len(time)).T,
            is_rough=between([outlook.roughness for outlook in outlooks]) > 1,
        )
