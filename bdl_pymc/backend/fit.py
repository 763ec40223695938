"""`fit`: from a net and its cases to a trace, by any method."""

import secrets
from collections.abc import Mapping
from importlib import import_module
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bdl_pymc.data.cases import Cases
from bdl_pymc.data.design import refuse_without_the_undrawn
from bdl_pymc.data.table import TABLE_FILE
from bdl_pymc.errors import BDLError, TooLargeError, suggest, whole_number
from bdl_pymc.estimation.answers import store_answers
from bdl_pymc.estimation.sampling import sample_posterior, warn_about_draws
from bdl_pymc.network.beliefnet import BeliefNet
from bdl_pymc.network.unknown_graph import FIT_A_CHOSEN_GRAPH
from bdl_pymc.posterior.draws import Posterior
from bdl_pymc.posterior.exact import sample_exact
from bdl_pymc.posterior.feasibility import checked_cases
from bdl_pymc.posterior.labelling import aligned
from bdl_pymc.posterior.prior_imputation import sample_prior_imputation
from bdl_pymc.posterior.sweep import GIBBS_TUNE, Run, Sampler
from bdl_pymc.posterior.trace import MAX_TRACE_VALUES, software, to_trace
from bdl_pymc.two_phase.question_first.cuts import recut
from bdl_pymc.validation import checked_cores, generator


def _needing_pymc(name: str) -> Sampler:
    """PyMC takes seconds to import, so its samplers are looked up only when they are called."""
    return lambda *arguments: getattr(import_module("bdl_pymc.backend.samplers"), name)(*arguments)


METHODS: dict[str, Sampler] = {
    "gibbs": sample_posterior,
    "exact": sample_exact,
    "nuts": _needing_pymc("sample_nuts"),
    "pymc": _needing_pymc("sample_stock"),
    "prior_imputation": sample_prior_imputation,
}
PYMC_TUNE = 1_000  # PyMC's own default


def fit(
    net: BeliefNet,
    cases: pd.DataFrame | None = None,
    method: str = "gibbs",
    draws: int = 1000,
    tune: int | None = None,
    chains: int = 4,
    cores: int | None = None,
    random_seed: Any = None,
    progressbar: bool = True,
    *,
    thin: int | None = None,
    nuts_sampler: str | None = None,
    S: int | None = None,
    weight_column: str | None = None,
    cluster_column: str | None = None,
    strata_column: str | None = None,
    probability_column: Mapping[str, str] | None = None,
) -> xr.DataTree:
    """Draw from the posterior of the net's tables, using every case however incomplete.

    Parameters
    ----------
    net
        The belief net, with its prior. If it has an `UnknownGraph`, the graph is drawn too.
    cases
        One row a case, with empty cells where nothing is known. None gives the prior.
    method
        "gibbs" is the conjugate sampler. The others check it: "exact" draws from the Dirichlet
        mixture (small studies), "nuts" samples the marginalised model, and "pymc" runs PyMC's
        stock steps on the explicit one (slow). "prior_imputation" is Li et al.'s sampler, a
        baseline that does not target the posterior.
    draws
        The number of draws to keep in each chain.
    tune
        The number of warm-up steps. The default is 250 for "gibbs", and 1,000 for "nuts" and
        "pymc".
    chains
        The number of independent chains.
    cores
        The number of chains to run at once.
    random_seed
        A number or a NumPy generator, which makes the result repeatable.
    progressbar
        Whether to show progress.
    thin
        Gibbs sweeps a draw. By default 1, or up to 10 where a sweep costs less than recording it.
        Under an unknown graph it is up to 7, as the warm-up finds that the chains need.
    nuts_sampler
        "pymc" or "nutpie". By default nutpie, if it is installed.
    S
        The number of rounds of that sampler: short for `draws=S, chains=1`.
    weight_column, cluster_column, strata_column
        A survey's design, as in `read_cases`. The tables are fitted without it, and the trace keeps
        it for answers and plans.
    probability_column
        Your own inclusion probabilities, as in `read_cases`.

    Returns
    -------
    xarray.DataTree
        A trace for ArviZ. It also carries the net and the cases, so it is all that scoring needs.
        If the net's study has questions, their draws are in the posterior, as `answer`.

    Examples
    --------
    >>> import pandas as pd
    >>> import bdl_pymc as bdl
    >>> net = bdl.BeliefNet({"A": ["no", "yes"], "B": ["no", "yes"]}, {"B": ["A"]})
    >>> cases = pd.DataFrame({"A": ["no", "yes", None], "B": ["no", "yes", "yes"]})
    >>> bdl.fit(net, cases, random_seed=1, progressbar=False).posterior["theta_B"].dims
    ('chain', 'draw', 'A', 'B')
    """
    check_method(method)
    for option, value, owner in [
        ("thin", thin, "gibbs"),
        ("nuts_sampler", nuts_sampler, "nuts"),
        ("S", S, "prior_imputation"),
    ]:
        if value is not None and method != owner:
            raise BDLError(f"{option} applies to method={owner!r} only, not to {method!r}.")
    if S is not None:
        draws, chains = whole_number("S", S, 1), 1
    if nuts_sampler in ("numpyro", "blackjax"):
        from bdl_pymc.backend.likelihood import NO_JAX

        raise BDLError(NO_JAX)
    if nuts_sampler not in (None, "pymc", "nutpie"):
        raise BDLError(f'nuts_sampler must be "pymc" or "nutpie", not {nuts_sampler!r}.')
    random_seed = secrets.randbelow(2**31) if random_seed is None else random_seed
    run = Run(
        generator(random_seed),
        draws=whole_number("draws", draws, 1),
        tune=default_tune(method) if tune is None else whole_number("tune", tune, 0),
        chains=whole_number("chains", chains, 1),
        thin=None if thin is None else whole_number("thin", thin, 1),
        cores=checked_cores(cores),
        progressbar=progressbar,
        nuts_sampler=nuts_sampler,
    )
    design: dict[str, Any] = {"cluster_column": cluster_column, "strata_column": strata_column}
    design["probability_column"] = probability_column
    encoded = checked_cases(net, cases, weight_column, uses_weights=True, **design)
    if encoded.weights is None:  # weights may stand for the cases that are not there
        refuse_without_the_undrawn(encoded.rounds)
    net, encoded = recut(net, encoded)
    idata = to_trace(sample_by(method, net, encoded, run))
    idata["study"].attrs["software"] = software()
    if isinstance(random_seed, Integral):
        idata["study"].attrs["random_seed"] = str(random_seed)
    # A plan's probabilities are kept beside the table's file.
    if isinstance(cases, pd.DataFrame) and TABLE_FILE in cases.attrs:
        idata["study"].attrs[TABLE_FILE] = cases.attrs[TABLE_FILE]
    store_answers(idata)
    return idata


def sample_by(method: str, net: BeliefNet, cases: Cases, run: Run) -> Posterior:
    """Run one of the `METHODS`, with the warnings that any fit should give."""
    if not net.graph:
        net = net.beside_hidden(cases.codes).for_cases(cases.covariates)
        _refuse_too_many_values(net, run)
        if not net.free.any():
            return Posterior(net, cases, np.tile(net.centre, (run.chains, run.draws, 1)), method)
    elif method != "gibbs":
        raise BDLError(f'Only method="gibbs" draws the graph too. {FIT_A_CHOSEN_GRAPH}')
    posterior = aligned(METHODS[method](net, cases, run))
    warn_about_draws(posterior, are_independent=posterior.sample_stats is None)
    return posterior


def _refuse_too_many_values(net: BeliefNet, run: Run) -> None:
    values = run.chains * (run.tune + run.draws) * (net.layout.size + net.hyperparameter_count)
    if values > MAX_TRACE_VALUES:
        raise TooLargeError(
            f"The trace would hold {values:,} numbers; the limit is {MAX_TRACE_VALUES:,}. Take "
            "fewer draws, and raise thin instead."
        )


def check_method(method: object) -> None:
    if not isinstance(method, str) or method not in METHODS:
        raise BDLError(f"There is no method {method!r}. {suggest(method, METHODS)}")


def default_tune(method: str) -> int:
    return GIBBS_TUNE if method == "gibbs" else PYMC_TUNE
