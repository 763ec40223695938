"""A posterior that follows a growing table: reweight, and refresh by Gibbs now and then.

New cells multiply each draw's weight by their likelihood under it. Once the effective number of
draws, 1 / sum(weight^2), has fallen too far, short chains restart from draws picked by weight.

References
----------
Chopin (2002), "A sequential particle filter method for static models", Biometrika 89.
"""

import math
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from bdl_pymc.buying.losses.loss import Gains, Loss
from bdl_pymc.data.cases import Cases
from bdl_pymc.errors import BDLError, TooLargeError, whole_number
from bdl_pymc.estimation.sampling import sample_posterior
from bdl_pymc.model_based.unknown_graph.estimator import plug_in
from bdl_pymc.network.beliefnet import BeliefNet
from bdl_pymc.posterior.draws import Posterior
from bdl_pymc.posterior.jackknife import Blocks
from bdl_pymc.posterior.labelling import aligned
from bdl_pymc.posterior.sweep import GIBBS_TUNE, Run
from bdl_pymc.propagation.layout import MISSING

CHAINS = 4
MAX_VALUES = 100_000_000  # draws times CPT entries
_WARM_TUNE = 20  # a resampled start is all but a posterior draw already
_REFRESH_BELOW = 0.5  # the effective share of the draws
_WARM_ABOVE = 0.05  # with a smaller share, the picked draws are no sure start


def checked_draws(net: BeliefNet, draws: int) -> int:
    whole_number("draws", draws, 100)
    if not net.graph and draws * net.layout.size > MAX_VALUES:
        raise TooLargeError(
            f"{draws:,} draws of {net.layout.size:,} CPT entries are past the limit of "
            f"{MAX_VALUES:,} numbers. Take fewer draws."
        )
    return draws


@dataclass(eq=False)
class WeightedDraws:
    """The present posterior: the draws of an earlier one, and `weights` (S,) that sum to 1."""

    fitted: Posterior
    weights: np.ndarray
    _gains: Gains | None = field(default=None, repr=False)

    @property
    def tables(self) -> dict[str, np.ndarray]:
        """The tables by variable, with axes (draw, *parents, variable)."""
        return self.fitted.net.unflatten(self.fitted.draws)

    def resampled(self, cases: Cases) -> Posterior:
        """Equally weighted draws. They keep their order, as Monte Carlo errors need."""
        count = len(self.weights)
        kept = np.searchsorted(self.weights.cumsum(), (np.arange(count) + 0.5) / count)
        return self.fitted.picked(kept, cases)

    def gains(self, loss: Loss, blocks: Blocks) -> Gains:
        """The scorer of these draws, which stays good while only the weights change."""
        if self._gains is None:
            self._gains = loss.gains(plug_in(self.fitted), blocks)
        return self._gains


class CarriedPosterior:
    def __init__(
        self,
        net: BeliefNet,
        draws: int,
        rng: np.random.Generator,
        hidden: np.ndarray,
        start: Cases | None = None,
    ) -> None:
        self._start = start  # with the covariates, which a regression needs
        self.net, self.draws, self.rng, self.hidden = net, draws, rng, hidden
        self.refreshes = 0
        self._present: WeightedDraws | None = None
        self._codes = np.empty((0, len(net.variables)), dtype=np.int16)

    def __call__(self, codes: np.ndarray) -> WeightedDraws:
        """The posterior given a table (N, V) that holds every cell of the last one."""
        if self.net.covariates:
            raise BDLError(
                f"The table of {self.net.varying[0]} differs from case to case, so a policy cannot "
                'have draws of it. Use the policy "planned".'
            )
        if self._present is not None:
            self._reweight(self._present, codes)
        if self._present is None or self._effective_share(self._present) < _REFRESH_BELOW:
            self._present = self._refreshed(codes)
        self._codes = codes.copy()
        return self._present

    def equally_weighted(self, codes: np.ndarray) -> Posterior:
        """Fresh draws that are good enough to report."""
        if self._start is not None and self.net.covariates:
            run = Run(self.rng, math.ceil(self.draws / CHAINS), GIBBS_TUNE, CHAINS)
            return sample_posterior(self.net, replace(self._start, codes=codes.copy()), run)
        if self._present is not None:
            self._reweight(self._present, codes)
        self._present, self._codes = self._refreshed(codes, thinned=True), codes.copy()
        return self._present.fitted

    def _reweight(self, present: WeightedDraws, codes: np.ndarray) -> None:
        before = np.full_like(codes, MISSING)
        before[: len(self._codes)] = self._codes
        changed = (before != codes).any(axis=1)
        if not changed.any():
            return
        both = np.vstack([codes[changed], before[changed]])
        new, old = np.split(present.fitted.log_likelihoods(both), 2)
        with np.errstate(divide="ignore"):
            logarithms = np.log(present.weights) + (new - old).sum(axis=0)
        weights = np.exp(logarithms - logarithms.max())
        present.weights = weights / weights.sum()

    @staticmethod
    def _effective_share(present: WeightedDraws) -> float:
        return float(1 / (present.weights @ present.weights) / len(present.weights))

    def _refreshed(self, codes: np.ndarray, thinned: bool = False) -> WeightedDraws:
        last, starts, tune = self._present, None, GIBBS_TUNE
        if last is not None:
            starts = self.rng.choice(last.fitted.states, CHAINS, p=last.weights)
            tune = _WARM_TUNE if self._effective_share(last) > _WARM_ABOVE else GIBBS_TUNE
        length = math.ceil(self.draws / CHAINS)
        run = Run(self.rng, length, tune, CHAINS, thin=None if thinned else 1, starts=starts)
        fitted = sample_posterior(self.net, Cases(codes.copy(), pd.RangeIndex(len(codes))), run)
        fitted = aligned(fitted, self.hidden)
        self.refreshes += 1
        return WeightedDraws(fitted, np.full(CHAINS * length, 1 / (CHAINS * length)))
