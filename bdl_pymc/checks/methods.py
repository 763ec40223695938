"""A sampler under test: one of `fit`'s methods, or the user's own function."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bdl_pymc.network.beliefnet import BeliefNet
from bdl_pymc.posterior.trace import Posterior, from_trace

# A function is called as sampler(net, cases, random_seed), and returns a trace.
Method = str | Callable[[BeliefNet, pd.DataFrame, int], xr.DataTree]


def method_name(method: Method) -> str:
    return method if isinstance(method, str) else getattr(method, "__name__", repr(method))


def run_method(
    method: Method, net: BeliefNet, cases: pd.DataFrame, rng: np.random.Generator, **options: Any
) -> Posterior:
    from bdl_pymc.backend.fit import fit  # loads PyMC

    seed = int(rng.integers(2**31))
    if callable(method):
        return from_trace(method(net, cases, seed))
    return from_trace(fit(net, cases, method, random_seed=seed, progressbar=False, **options))
