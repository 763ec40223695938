"""Simulation-based calibration: does a sampler's posterior hold the truth as often as it says?

If the truth is drawn from the prior and the cases from the truth, then the truth is one more draw
from the posterior. Its rank among a correct sampler's draws is therefore uniform.

References
----------
Talts, Betancourt, Simpson, Vehtari and Gelman (2018), "Validating Bayesian inference algorithms
with simulation-based calibration", arXiv:1804.06788.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy import stats

from bdl_pymc.checks.replicates import hyperparameter_labels, replicate, tables_of_all
from bdl_pymc.data.cases import Cases, encode_cases
from bdl_pymc.display import as_html
from bdl_pymc.errors import BDLError, listing, whole_number
from bdl_pymc.network.beliefnet import BeliefNet
from bdl_pymc.network.case_tables import CaseTables
from bdl_pymc.posterior.draws import Posterior
from bdl_pymc.posterior.feasibility import checked_net
from bdl_pymc.posterior.labelling import Labelling, aligned
from bdl_pymc.posterior.sweep import Run, draw_prior, sample_gibbs
from bdl_pymc.posterior.trace import from_trace
from bdl_pymc.progress import progress
from bdl_pymc.propagation.inference import case_log_likelihoods
from bdl_pymc.propagation.layout import MISSING
from bdl_pymc.propagation.program import compile_cases
from bdl_pymc.validation import generator

LEVEL = 0.01  # for all quantities together
RANKED_DRAWS = 99
_TUNE = 20  # thinned draws
_USUAL_MISSING = 0.3
LOG_LIKELIHOOD = "log-likelihood"

# A method of `fit`, or a function sampler(net, cases, random_seed) that returns a trace.
Method = str | Callable[[BeliefNet, pd.DataFrame, int], xr.DataTree]
Design = Callable[[pd.DataFrame, np.random.Generator], pd.DataFrame]


@dataclass(frozen=True, eq=False)
class Calibration:
    """`ranks` (replicate, quantity) counts the 99 draws below the truth: uniform if all is well.

    `p_values` tests that for each quantity, and `passed` for all together at the 1% level.
    """

    ranks: pd.DataFrame
    p_values: pd.Series

    @property
    def passed(self) -> bool:
        return bool(self.p_values.min() * len(self.p_values) > LEVEL)

    def __repr__(self) -> str:
        return (
            f"Calibration {'passed' if self.passed else 'FAILED'} on {len(self.ranks)} replicates. "
            f"The least uniform of {len(self.p_values)} quantities is {self.p_values.idxmin()} "
            f"(p = {self.p_values.min():.2g}; the limit is {LEVEL / len(self.p_values):.2g})."
        )

    def _repr_html_(self) -> str:
        return as_html(self, self.p_values.sort_values().head().to_frame())


def calibrate(
    net: BeliefNet,
    cases: int | pd.DataFrame = 50,
    missing: float | Design | None = None,
    *,
    method: Method = "gibbs",
    replicates: int = 200,
    thin: int = 20,
    random_seed: Any = None,
    progressbar: bool = True,
) -> Calibration:
    """Draw a truth from the prior, simulate a study, fit it and rank the truth, many times over.

    Every CPT entry is ranked, and so is the log-likelihood, since entries alone pass a sampler
    that ignores the data. For "gibbs", so are the hyperparameters of pooled tables. The
    coefficients and scales of regression tables are ranked for any method.

    Parameters
    ----------
    net
        The belief net, with its prior.
    cases
        The number of cases, or a table whose empty cells give the pattern to copy. A net with
        covariates needs a table, and every replicate keeps that table's covariates.
    missing
        The probability that a cell is empty: 0.3, unless a table is given. Or a design, as a
        function `hide(table, rng)` that returns the table with some cells emptied.
    method
        A method of `fit`, or a function `sampler(net, cases, random_seed)` that returns a trace.
    replicates
        The number of studies to simulate.
    thin
        Steps between ranked draws. Raise it if slow mixing piles the ranks up at both ends.
    random_seed
        A number or a NumPy generator, which makes the result repeatable.
    progressbar
        Whether to show progress.

    Returns
    -------
    Calibration
        Its `ranks` count the draws below the truth, by replicate and quantity, and are uniform if
        all is well. `p_values` tests that for each quantity, and `passed` for all together at the
        1% level.

    Examples
    --------
    >>> import bdl_pymc as bdl
    >>> net = bdl.BeliefNet({"A": [0, 1], "B": [0, 1]}, {"B": ["A"]})
    >>> bdl.checks.calibrate(net, replicates=20, random_seed=1, progressbar=False).passed
    True
    """
    rng, length = generator(random_seed), RANKED_DRAWS * whole_number("thin", thin, 1)
    given = _given_cases(checked_net(net), cases)
    net = net.beside_hidden(given.codes).for_cases(given.covariates)  # as `fit` will have it
    if missing is None and not isinstance(cases, pd.DataFrame):
        missing = _USUAL_MISSING
    if not (missing is None or callable(missing) or 0 <= missing <= 1):
        raise BDLError(f"missing must lie between 0 and 1, or be a function, but is {missing!r}.")

    labels = [LOG_LIKELIHOOD, *np.array(net.entry_labels())[net.free].tolist()]
    width, tables = net.layout.size, tables_of_all(net, given)
    if method == "gibbs" or net.varying:
        labels += hyperparameter_labels(net).tolist()
        width += net.hyperparameter_count
    ranks = np.empty((whole_number("replicates", replicates, 20), len(labels)), dtype=int)
    with progress("Calibrating", replicates, progressbar) as advance:
        for row, replicate_rng in zip(ranks, rng.spawn(replicates), strict=True):
            truth = draw_prior(net, 1, replicate_rng)[0]
            codes = np.where(given.codes < 0, MISSING, replicate(tables, truth, replicate_rng))
            study = _with_gaps(net, replace(given, codes=codes), missing, replicate_rng)
            if method == "gibbs":  # the same sweeps as `fit`, without building a model each time
                fitted = sample_gibbs(
                    net, study, Run(replicate_rng, RANKED_DRAWS, _TUNE, thin=thin)
                )
            else:
                fitted = run_method(method, net, study, Run(replicate_rng, length))
            if len(fitted.draws) < RANKED_DRAWS or fitted.states.shape[1] < width:
                raise BDLError(
                    f"The sampler must return at least {RANKED_DRAWS} draws of every parameter."
                )
            states = np.vstack([truth[:width], fitted.spaced_states(RANKED_DRAWS)[:, :width]])
            values = _ranked_quantities(net, study, states)
            ties = (values[1:] == values[0]).sum(axis=0)
            row[:] = (values[1:] < values[0]).sum(axis=0) + replicate_rng.integers(ties + 1)
            advance(1)
    table = pd.DataFrame(ranks, columns=labels).rename_axis("replicate")
    return Calibration(table, pd.Series(uniformity(ranks), labels, name="p_value"))


def _given_cases(net: BeliefNet, cases: int | pd.DataFrame) -> Cases:
    """Make the cases that replicates copy, of which only the gaps and the covariates matter."""
    if isinstance(cases, pd.DataFrame):
        given = encode_cases(net, cases)
        ids = pd.RangeIndex(len(given.ids), name="case")
        covariates = None if given.covariates is None else given.covariates.set_axis(ids)
        return Cases(given.codes, ids, covariates=covariates)
    if net.covariates:
        raise BDLError(
            f"The net does not model {listing(net.covariates, 3)}, so it cannot simulate them. "
            "Pass a table of cases, whose covariates every replicate will keep."
        )
    size = whole_number("cases", cases, 1)
    return Cases(np.zeros((size, len(net.variables)), np.int16), pd.RangeIndex(size, name="case"))


def _with_gaps(
    net: BeliefNet, cases: Cases, missing: float | Design | None, rng: np.random.Generator
) -> Cases:
    if callable(missing):
        hidden = encode_cases(net, missing(_frame(net, cases), rng))
        if hidden.covariates is None:
            return Cases(hidden.codes, pd.RangeIndex(len(hidden.ids), name="case"))
        if not hidden.covariates.equals(cases.covariates):
            raise BDLError(
                "The design changed the covariates, under which the cases were simulated. It may "
                "empty only the net's variables. Put a covariate's gaps in the table of cases."
            )
        return replace(cases, codes=hidden.codes)
    if missing:
        cases.codes[rng.random(cases.codes.shape) < missing] = MISSING
    return cases


def _frame(net: BeliefNet, cases: Cases) -> pd.DataFrame:
    frame = net.decode(cases.codes, cases.ids)
    return frame if cases.covariates is None else frame.join(cases.covariates)


def _ranked_quantities(net: BeliefNet, cases: Cases, states: np.ndarray) -> np.ndarray:
    """The truth is aligned as one more draw, since its own labels are arbitrary too."""
    states = Labelling(net, cases.codes).align(states)
    tables = CaseTables(net, cases.codes, cases.covariates)
    program = compile_cases(tables.layout, tables.codes)
    likelihood = case_log_likelihoods(program, tables.tables(states)).sum(axis=0)
    thetas, learned = np.split(states, [net.layout.size], axis=1)
    return np.column_stack([likelihood.round(9), thetas[:, net.free], learned])


def run_method(method: Method, net: BeliefNet, cases: Cases, run: Run) -> Posterior:
    """Each method gets a seed of its own from `run.rng`, and its own default warm-up."""
    from bdl_pymc.backend.fit import check_method, default_tune, sample_by  # loads PyMC

    seed = int(run.rng.integers(2**31))
    if callable(method):
        return aligned(from_trace(method(net, _frame(net, cases), seed)))
    check_method(method)
    seeded = replace(run, rng=np.random.default_rng(seed), tune=default_tune(method), thin=None)
    return sample_by(method, net, cases, seeded)


def uniformity(ranks: np.ndarray) -> np.ndarray:
    """P-values for columns of ranks, by Neyman's smooth test: slope, bowl, and two more shapes."""
    shapes = np.linalg.qr(np.vander(np.linspace(-1, 1, RANKED_DRAWS + 1), 5, increasing=True))[0]
    scores = shapes[ranks, 1:].sum(axis=0) * np.sqrt((RANKED_DRAWS + 1) / len(ranks))
    # One shape at a time, since a chi-square's far tail is too light for their sum.
    return np.minimum(1, 4 * 2 * stats.norm.sf(np.abs(scores).max(axis=-1)))
