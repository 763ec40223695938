"""The sum of several losses, for a target that names several things."""

from collections.abc import Sequence

import numpy as np

from bdl_pymc.acquisition.losses.loss import Average, Curvature, Gains, Loss
from bdl_pymc.posterior.covariance import Covariance
from bdl_pymc.posterior.jackknife import Blocks
from bdl_pymc.posterior.trace import Posterior


class TotalLoss(Loss):
    def __init__(self, losses: Sequence[Loss]) -> None:
        self.losses = losses
        kinds = {loss.kind for loss in losses}
        self.kind = kinds.pop() if len(kinds) == 1 else "loss"
        self.names = tuple(name for loss in losses for name in loss.names)
        self.queries = tuple(query for loss in losses for query in loss.queries)

    def shares(self, posterior: Posterior, average: Average) -> np.ndarray:
        return np.hstack([loss.shares(posterior, average) for loss in self.losses])

    def realised(self, posterior: Posterior, average: Average, truth: Posterior) -> np.ndarray:
        return np.sum([loss.realised(posterior, average, truth) for loss in self.losses], axis=0)

    def curvature(self, posterior: Posterior, covariance: Covariance) -> Curvature:
        parts = [loss.curvature(posterior, covariance) for loss in self.losses]
        weights = np.sum([part.weights for part in parts], axis=0)
        return Curvature(weights, np.vstack([part.slopes for part in parts]))

    def gains(self, posterior: Posterior, blocks: Blocks) -> Gains:
        return _TotalGains([loss.gains(posterior, blocks) for loss in self.losses])

    def depends_on(self, posterior: Posterior) -> np.ndarray:
        return np.any([loss.depends_on(posterior) for loss in self.losses], axis=0)


class _TotalGains:
    def __init__(self, parts: Sequence[Gains]) -> None:
        self.parts = parts

    def by_block(self, outcomes: np.ndarray) -> np.ndarray:
        return np.sum([part.by_block(outcomes) for part in self.parts], axis=0)

    def roughly(self, outcomes: np.ndarray) -> np.ndarray:
        return np.sum([part.roughly(outcomes) for part in self.parts], axis=0)
