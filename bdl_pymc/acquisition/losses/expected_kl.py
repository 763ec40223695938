"""J: the expected KL divergence from the true distribution to the posterior mean's."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr

from bdl_pymc.acquisition.objective import Objective, Target
from bdl_pymc.posterior.trace import from_trace


@dataclass(frozen=True, eq=False)
class ExpectedKL:
    """J in nats with its Monte Carlo error, and the same for each variable's share of it."""

    mean: float
    mcse: float
    by_variable: pd.Series
    mcse_by_variable: pd.Series

    def __float__(self) -> float:
        return self.mean

    def __repr__(self) -> str:
        return f"J = {self.mean:.4g} nats (MCSE {self.mcse:.2g})"


def expected_kl(idata: xr.DataTree, *, target: Target = None) -> ExpectedKL:
    """How much the study leaves unknown, in nats.

    `target` narrows the loss to some variables' tables, or to queries such as
    "P(relapse=yes | central)". A plain average over S draws is too small by about 1/S; a jackknife
    removes that, except for a "prior_imputation" trace, which keeps the paper's estimate.
    """
    posterior = from_trace(idata)
    objective = Objective.of(posterior, target)
    count = len(objective.part_names)
    parts = np.array([np.bincount(objective.part, terms, count) for terms in objective.terms])
    shares, errors = objective.blocks.correct(parts)
    if posterior.method == "prior_imputation":
        shares = parts[0]
    index = pd.Index(objective.part_names, name="variable")
    return ExpectedKL(
        float(shares.sum()),
        objective.estimate[1],
        pd.Series(shares, index, name="expected_kl"),
        pd.Series(errors, index, name="mcse"),
    )
