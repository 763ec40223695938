"""How far the data has moved each CPT row from its prior."""

import numpy as np
import pandas as pd
import xarray as xr

from bdl_pymc.checks.replicates import regression_parameters
from bdl_pymc.posterior.draws import Posterior
from bdl_pymc.posterior.jackknife import Blocks
from bdl_pymc.posterior.sweep import draw_prior
from bdl_pymc.posterior.trace import from_trace

# One case in a flat binary row gives a contraction of 0.33 and a shift of 0.58.
_LEAST_CONTRACTION = 0.1
_LEAST_SHIFT = 0.25
_PRIOR_DRAWS = 4_000  # where the prior has no closed form; its variances are then good to 2%


def prior_movement(idata: xr.DataTree) -> pd.DataFrame:
    """Measure how far the data have moved each row of each table from its prior.

    `contraction` is the share of the prior's variance that is gone, and `shift` is the move of
    the mean in prior standard deviations. An `unmoved` row's estimate is in effect its prior.
    A regression table has no rows of its own, so each standardised parameter stands for one.

    Parameters
    ----------
    idata
        A trace from `fit`, `attach` or `read_trace`.

    Returns
    -------
    pandas.DataFrame
        One row for each table row that is free to move, such as "P(B | A=no)". The columns are
        `contraction` and `shift`, their Monte Carlo standard errors, and `unmoved`.

    Examples
    --------
    >>> import pandas as pd
    >>> import bdl_pymc as bdl
    >>> net = bdl.BeliefNet({"A": [0, 1], "B": [0, 1]})
    >>> cases = pd.DataFrame({"A": [0, 1] * 20, "B": None})
    >>> idata = bdl.fit(net, cases, "exact", random_seed=1)
    >>> bdl.checks.prior_movement(idata)["unmoved"].to_dict()
    {'P(A)': False, 'P(B)': True}
    """
    return movement_of(from_trace(idata))


def movement_of(posterior: Posterior) -> pd.DataFrame:
    net, layout = posterior.net, posterior.net.layout
    terms, parameters = regression_parameters(net, posterior.states)
    if net.is_dirichlet:
        mean = net.centre
        variance = mean * (1 - mean) / (layout.row_totals(net.flat_prior) + 1)
    else:
        states = draw_prior(net, _PRIOR_DRAWS, np.random.default_rng(0))
        prior = np.hstack([states[:, : layout.size], regression_parameters(net, states)[1]])
        is_typical = np.isin(layout.entry_variable, [net.index(name) for name in net.varying])
        counted = np.append(net.free & ~is_typical, np.ones(len(terms), dtype=bool))
        mean, variance = prior.mean(axis=0), np.where(counted, prior.var(axis=0), 0)
    starts = np.append(layout.row_start[:-1], layout.size + np.arange(len(terms)))

    def by_row(values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(values, starts, axis=-1)

    variance = by_row(variance)
    free = variance > 0
    blocks = Blocks(len(posterior.draws))
    deviations = np.hstack([posterior.draws, parameters]) - mean
    moves = by_row(blocks.means(deviations) ** 2)[:, free] / variance[free]
    contraction = 1 - by_row(blocks.means(deviations**2))[:, free] / variance[free] + moves
    shift = np.sqrt(moves)
    return pd.DataFrame(
        {
            "contraction": contraction[0],
            "mcse_contraction": blocks.correct(contraction)[1],
            "shift": shift[0],
            "mcse_shift": blocks.correct(shift)[1],
            "unmoved": (np.abs(contraction[0]) < _LEAST_CONTRACTION) & (shift[0] < _LEAST_SHIFT),
        },
        index=np.array([*net.row_labels(), *terms])[free],
    )
