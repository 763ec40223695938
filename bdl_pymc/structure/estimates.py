"""Point estimates of a net's tables."""

from typing import Any

import numpy as np
import pandas as pd

from bdl_pymc.data.cases import encode_cases
from bdl_pymc.errors import BDLError, warn, whole_number
from bdl_pymc.network.beliefnet import BeliefNet
from bdl_pymc.posterior.feasibility import checked_net, refuse_impossible_cases
from bdl_pymc.posterior.point_estimates import UNREACHED, expectation_maximization, gradient_ascent
from bdl_pymc.propagation.program import compile_cases
from bdl_pymc.structure.search import one_of, positive
from bdl_pymc.validation import generator

_METHODS = {"em": expectation_maximization, "gradient": gradient_ascent}


def estimate_tables(
    net: BeliefNet,
    cases: pd.DataFrame,
    method: str = "em",
    *,
    smooth: bool = False,
    tolerance: float = 1e-9,
    max_steps: int = 10_000,
    random_seed: Any = None,
) -> BeliefNet:
    """Estimate the net's tables by maximum likelihood, from cases that may be incomplete.

    Structural zeros are kept, and a row that no case can reach gets its prior mean. With many
    empty cells the likelihood can have several maxima: compare a few seeds, or use `fit`.

    Parameters
    ----------
    net
        The belief net, with its prior.
    cases
        One row for each case, with empty cells where nothing is known.
    method
        "em" for expectation maximisation, or "gradient" for gradient ascent.
    smooth
        Add the net's prior counts to the data's. For complete cases this is the posterior mean.
    tolerance
        Stop when refitting to the expected counts would move no entry by this much.
    max_steps
        Stop with a warning after this many steps.
    random_seed
        Fixes the starting point.

    Returns
    -------
    BeliefNet
        A copy of the net, with the estimates as its `tables`.

    Examples
    --------
    >>> import bdl_pymc as bdl
    >>> import pandas as pd
    >>> net = bdl.BeliefNet({"A": ["no", "yes"]})
    >>> cases = pd.DataFrame({"A": ["no", "yes", "yes", "yes"]})
    >>> bdl.structure.estimate_tables(net, cases).tables["A"].round(2)
    array([0.25, 0.75])
    """
    kinds = [variable.prior for variable in checked_net(net).specification.values()]
    # Plain maximum likelihood uses no prior, but it takes every table to be free and on its own.
    if smooth or any(kind.source or kind.covariates or not kind.is_learned for kind in kinds):
        advice = "Give the net `prior=1`, or use `fit` and then `posterior_mean`."
        net.require_dirichlet("`estimate_tables`", advice)
    climb = _METHODS[one_of("method", method, _METHODS)]
    tolerance, max_steps = positive("tolerance", tolerance), whole_number("max_steps", max_steps, 1)
    encoded, layout = encode_cases(net, cases), net.layout
    if not (encoded.codes >= 0).any():
        raise BDLError("No cell is observed, so there is nothing to estimate the tables from.")
    refuse_impossible_cases(net, encoded)
    program = compile_cases(layout, encoded.codes, encoded.ids)
    # An uneven start, since an even one is a saddle point for a variable that is never seen.
    jitter = generator(random_seed).uniform(0.5, 1.5, layout.size)
    jitter[~net.allowed] = 0
    start = layout.normalize(program.observed_counts + jitter)
    extra = net.flat_prior if smooth else np.zeros(layout.size)
    found = climb(program, start, extra, tolerance, max_steps)
    if found.gap >= tolerance:
        warn(f"An entry was still moving by {found.gap:.1g} a step after max_steps={max_steps}.")
    reached = layout.row_totals(found.counts) > UNREACHED
    theta = np.where(reached, found.theta, layout.normalize(net.flat_prior))
    return net.replace(tables=net.unflatten(theta))
