"""Labelled estimates of the CPT entries, and whether the chains can be trusted."""

from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bdl_pymc.display import with_caveats
from bdl_pymc.errors import BDLError, listing, warn
from bdl_pymc.posterior.draws import Posterior
from bdl_pymc.posterior.trace import from_trace

MOST_R_HAT = 1.02  # above the usual 1.01, since the worst of many entries is judged
LEAST_ESS_A_CHAIN = 100
_SUSPECTS = 24  # the entries that get ArviZ's full diagnostics after a fit
_BATCHES = 12  # of each chain, to find those
_LEAST_DRAWS = 8  # for ArviZ to split a chain and rank its halves


def summary(idata: xr.DataTree, ci_prob: float = 0.95) -> pd.DataFrame:
    """Summarise the posterior of every entry in the net's tables.

    `lower` and `upper` bound the equal-tailed credible interval, and `median` lies midway between
    them in probability. Entries that are known, or that structural zeros fix, are left out.

    Parameters
    ----------
    idata
        A trace from `fit`, `attach` or `read_trace`.
    ci_prob
        The probability that the equal-tailed credible interval holds.

    Returns
    -------
    pandas.DataFrame
        One row for each entry, such as "P(B=high | A=no)". The columns `mean`, `sd`, `lower`,
        `upper` and `median` describe its posterior, and `mcse_mean`, `ess_bulk` and `r_hat` say how
        well it was sampled.

    Examples
    --------
    >>> import bdl_pymc as bdl
    >>> net = bdl.BeliefNet({"A": ["no", "yes"]}, prior={"A": [300, 100]})
    >>> bdl.summary(bdl.fit(net, method="exact", random_seed=1))[["mean", "sd"]].round(2)
              mean    sd
    P(A=no)   0.75  0.02
    P(A=yes)  0.25  0.02
    """
    posterior = from_trace(idata)
    free = posterior.net.free
    labels = np.array(posterior.net.entry_labels())[free]
    table = describe(posterior.theta[..., free], list(labels), ci_prob)
    return with_caveats(table, posterior.notes)


def describe(draws: np.ndarray, labels: list[str], ci_prob: float = 0.95) -> pd.DataFrame:
    """Estimates and diagnostics for each quantity of `draws` (chain, draw, X)."""
    levels = tails(ci_prob)
    if draws[..., :1].size == 1:
        raise BDLError("This needs a trace with at least 2 draws.")
    lower, upper, median = np.quantile(draws, [*levels, 0.5], axis=(0, 1))
    columns = {
        "mean": draws.mean(axis=(0, 1)),
        "sd": draws.std(axis=(0, 1), ddof=1),
        "lower": lower,
        "upper": upper,
        "mcse_mean": diagnostic("mcse", draws, method="mean"),
        "ess_bulk": diagnostic("ess", draws, method="bulk"),
        "r_hat": r_hat(draws),
        "median": median,
    }
    return pd.DataFrame(columns, index=pd.Index(labels, dtype=str))


def tails(ci_prob: float) -> tuple[float, float]:
    """The quantiles that bound an equal-tailed interval."""
    if not isinstance(ci_prob, Real) or not 0 < ci_prob < 1:
        raise BDLError(f"ci_prob must lie between 0 and 1, such as 0.95, but is {ci_prob!r}.")
    return (1 - ci_prob) / 2, (1 + ci_prob) / 2


def interval_width(draws: np.ndarray) -> Any:
    """The width of the 95% equal-tailed interval, over the last axis."""
    lower, upper = np.quantile(draws, [0.025, 0.975], axis=-1)
    return upper - lower


def diagnostic(name: str, draws: np.ndarray, **options: object) -> np.ndarray:
    """One of ArviZ's `ess`, `mcse` or `rhat`, for each quantity of (chain, draw, X)."""
    from arviz_stats.base import array_stats  # slow to import, and scoring never needs it

    if draws.shape[-1] == 0:
        return np.empty(0)
    by_quantity = np.ascontiguousarray(np.moveaxis(draws, -1, 0))
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.asarray(getattr(array_stats, name)(by_quantity, **options))


def r_hat(draws: np.ndarray) -> np.ndarray:
    if len(draws) == 1:  # compare the halves of a lone chain
        half = draws.shape[1] // 2
        draws = draws[0, : 2 * half].reshape(2, half, draws.shape[-1])
    return diagnostic("rhat", draws)


def worst_mixing(draws: np.ndarray) -> tuple[float, float]:
    """The largest R-hat and the least bulk ESS among (chain, draw, X); NaN if none varies."""
    draws = draws[..., np.ptp(draws, axis=(0, 1)) > 0]
    if not draws.shape[-1] or draws.shape[1] < _LEAST_DRAWS:
        return np.nan, np.nan
    ess = diagnostic("ess", draws, method="bulk")
    return float(np.fmax.reduce(r_hat(draws))), float(np.fmin.reduce(ess))


def slowest_entries(posterior: Posterior, among: np.ndarray) -> np.ndarray:
    """The places of the few entries, under a mask (F,), that mix worst.

    ArviZ is slow on thousands of entries, so batch means pick those for it.
    """
    length, entries = posterior.theta.shape[1], np.flatnonzero(among)
    if length < _LEAST_DRAWS or len(entries) <= _SUSPECTS:
        return entries[:_SUSPECTS]
    batch = length // min(_BATCHES, length // 2)
    batches = posterior.theta[:, : length - length % batch].reshape(-1, batch, len(among))
    roots = np.array([np.sqrt(draws).mean(axis=0) for draws in batches])  # roots tame long tails
    spread = np.maximum(batches.mean(axis=(0, 1)) - roots.mean(axis=0) ** 2, 1e-300)
    between = roots.var(axis=0) / spread
    return entries[np.argsort(-between[entries])[:_SUSPECTS]]


def convergence_problem(posterior: Posterior) -> str | None:
    """A message that names the CPT rows whose R-hat or ESS is poor, if there are any."""
    net, (chains, length, _) = posterior.net, posterior.theta.shape
    if length < _LEAST_DRAWS:
        return f"With {length} draws a chain, convergence cannot be checked. Take more draws."
    suspects = slowest_entries(posterior, net.free)
    draws = posterior.theta[..., suspects]
    ess, mixing = diagnostic("ess", draws, method="bulk"), r_hat(draws)
    poor = np.flatnonzero((mixing > MOST_R_HAT) | (ess < LEAST_ESS_A_CHAIN * chains))
    if not len(poor):
        return None
    labels, rows = net.row_labels(), net.layout.entry_row[suspects]
    worst: dict[int, str] = {}
    for i in poor[np.argsort(ess[poor])]:
        worst.setdefault(rows[i], f"{labels[rows[i]]} (R-hat {mixing[i]:.3f}, ESS {ess[i]:.0f})")
    return (
        f"The chains have not mixed well enough. The worst CPT rows are "
        f"{listing(list(worst.values())[:3])}. R-hat should be at most {MOST_R_HAT}, and ESS at "
        f"least {LEAST_ESS_A_CHAIN * chains}. Take more draws, or raise thin."
    )


def warn_about_convergence(posterior: Posterior) -> None:
    if problem := convergence_problem(posterior):
        warn(problem)
