"""J: the expected KL divergence from the true distribution to the posterior mean's."""

from dataclasses import dataclass

import pandas as pd
import xarray as xr

from bdl_pymc.acquisition.losses.loss import Loss
from bdl_pymc.acquisition.losses.targets import Target, loss_of
from bdl_pymc.display import as_html
from bdl_pymc.posterior.jackknife import Blocks
from bdl_pymc.posterior.trace import Posterior, from_trace


@dataclass(frozen=True, eq=False)
class ExpectedKL:
    """J in nats with its Monte Carlo error, and the same for each variable's share of it."""

    mean: float
    mcse: float
    by_variable: pd.Series
    mcse_by_variable: pd.Series
    kind: str = "J"  # "variance" or "loss" where the target makes it something else

    def __float__(self) -> float:
        return self.mean

    def __repr__(self) -> str:
        unit = " nats" if self.kind == "J" else ""
        return f"{self.kind} = {self.mean:.4g}{unit} (MCSE {self.mcse:.2g})"

    def _repr_html_(self) -> str:
        shares = pd.DataFrame({"share": self.by_variable, "mcse": self.mcse_by_variable})
        return as_html(self, shares.sort_values("share", ascending=False))


def expected_kl(idata: xr.DataTree, *, target: Target = None) -> ExpectedKL:
    """Measure how much the study leaves unknown.

    This is the loss that plans reduce, which the manual calls J. It is the Kullback-Leibler
    divergence from the true distribution to the posterior mean, averaged over the posterior. It is
    in nats, and smaller is better.

    Parameters
    ----------
    idata
        A trace from `fit`, `attach` or `read_trace`.
    target
        Narrows the loss to some variables' tables, or to queries such as
        "P(relapse=yes | central)". The loss of a question that is more than one probability is its
        posterior variance, on the log scale for a ratio, and is not in nats.

    Returns
    -------
    ExpectedKL
        With `mean`, `mcse`, `by_variable` and `mcse_by_variable`. A plain average over S draws is
        too small by about 1/S, and a jackknife removes that. A "prior_imputation" trace keeps the
        paper's plain average.

    Examples
    --------
    >>> import bdl_pymc as bdl
    >>> idata = bdl.fit(bdl.BeliefNet({"A": [0, 1]}), method="exact", random_seed=1)
    >>> round(bdl.expected_kl(idata).mean, 1)  # log(2) - 1/2 for a flat coin
    0.2
    """
    posterior = from_trace(idata)
    return measured(posterior, loss_of(posterior.net, target))


def measured(posterior: Posterior, loss: Loss) -> ExpectedKL:
    blocks = Blocks(len(posterior.draws))
    by_block = loss.shares(posterior, blocks.means)
    shares, errors = blocks.correct(by_block)
    if posterior.method == "prior_imputation":
        shares = by_block[0]
    index = pd.Index(loss.names, name="variable")
    return ExpectedKL(
        mean=float(shares.sum()),
        mcse=float(blocks.correct(by_block.sum(axis=1))[1]),
        by_variable=pd.Series(shares, index, name="expected_kl"),
        mcse_by_variable=pd.Series(errors, index, name="mcse"),
        kind=loss.kind,
    )
