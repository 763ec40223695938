"""The present value of the loss that plans reduce."""

import math

import pandas as pd
import xarray as xr

from bdl_pymc.buying.losses.parameter import with_parameters
from bdl_pymc.buying.losses.targets import ExpectedKL, Target, loss_of, measured
from bdl_pymc.data.table import warn_of_ignored_weights
from bdl_pymc.errors import warn
from bdl_pymc.estimation.answers import Answers, warn_of


def expected_kl(idata: xr.DataTree, *, target: Target = None) -> ExpectedKL:
    """Measure how much the study leaves unknown.

    This is the loss that plans reduce, which the manual calls J. It is the Kullback-Leibler
    divergence from the true distribution to the posterior mean, averaged over the posterior. It is
    in nats, and smaller is better. With regression tables, it is the divergence of the variables
    given the covariates, averaged over an evenly spaced sample of the cases.

    Parameters
    ----------
    idata
        A trace from `fit`, `attach` or `read_trace`.
    target
        Narrows the loss to some variables' tables, or to queries such as
        "P(relapse=yes | central)". The loss of a parameter, or of a question that is more than one
        probability, is its posterior variance, on the log scale for a ratio, and is not in nats.
        The default is the whole net, even where its study has a question.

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
    answers = Answers.of(idata)
    posterior = answers.posterior
    loss = loss_of(posterior.net, with_parameters(posterior, target))
    # Only questions use the weights.
    if posterior.cases.weights is not None and len(loss.queries) < len(loss.names):
        warn_of_ignored_weights()
    if lack := answers.lack(loss.queries):
        warn(f"{lack.reason} So the loss is unknown.")
        unknown = pd.Series(math.nan, pd.Index(loss.names, name="variable"))
        return ExpectedKL(math.nan, math.nan, unknown, unknown, loss.kind)
    warn_of(answers.doubts_about_aims(loss.queries))
    return measured(answers, loss)
