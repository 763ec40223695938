"""Independent routes to one posterior, compared in units of their Monte Carlo error.

For each entry's mean, and for its variance, z = (estimate - reference) / sqrt(both squared MCSEs).
The limit on |z| is a t quantile, with a Bonferroni correction for all entries and methods.
"""

import time
import warnings
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from bdl_pymc.backend.fit import PYMC_TUNE, check_method
from bdl_pymc.backend.samplers import SLOW_STOCK_WORK, stock_work
from bdl_pymc.buying.losses.loss import Estimate
from bdl_pymc.buying.losses.targets import loss_of
from bdl_pymc.checks.calibration import Method, run_method
from bdl_pymc.checks.replicates import regression_parameters
from bdl_pymc.data.cases import Cases
from bdl_pymc.errors import BDLError, TooLargeError, whole_number
from bdl_pymc.model_based.plug_in import PlugIn
from bdl_pymc.network.beliefnet import BeliefNet
from bdl_pymc.posterior.exact import DirichletMixture, exact_mixture
from bdl_pymc.posterior.feasibility import checked_cases
from bdl_pymc.posterior.labelling import Labelling
from bdl_pymc.posterior.summary import diagnostic
from bdl_pymc.posterior.sweep import Run
from bdl_pymc.progress import progress
from bdl_pymc.validation import checked_cores, generator

LEVEL = 0.01  # the probability of any false alarm, over all methods and entries
LEAST_ESS = 20  # below this an MCSE means little, and a stuck chain would pass
_REFERENCES = ("exact", "gibbs", "nuts", "pymc")  # in order of preference


class _MethodRun(NamedTuple):
    draws: np.ndarray  # (chain, draw, X)
    kl: Estimate
    seconds: float


class _Moment(NamedTuple):
    """The mean (X,) of some function of the draws, with what its error depends on."""

    value: np.ndarray
    variance: np.ndarray
    ess: np.ndarray

    @classmethod
    def of(cls, draws: np.ndarray) -> "_Moment":
        ess = np.nan_to_num(diagnostic("ess", draws, method="mean"), nan=1.0)
        frozen = not np.ptp(draws, axis=(0, 1)).any()
        if frozen:  # ArviZ would credit such a chain with every draw
            ess[:] = 1
        return cls(draws.mean(axis=(0, 1)), draws.var(axis=(0, 1)), ess)

    def z(self, other: "_Moment") -> np.ndarray:
        # The larger variance serves both: a run that missed a long tail understates its own.
        error = np.sqrt(np.maximum(self.variance, other.variance) * (1 / self.ess + 1 / other.ess))
        return (self.value - other.value) / np.maximum(error, 1e-300)


def crosscheck(
    net: BeliefNet,
    cases: pd.DataFrame | None = None,
    methods: Sequence[Method] | None = None,
    random_seed: Any = None,
    *,
    draws: int = 1000,
    chains: int = 4,
    cores: int | None = None,
    progressbar: bool = True,
) -> pd.DataFrame:
    """Fit one study by several methods, and say whether they agree.

    The reference is the first of "exact", "gibbs", "nuts" and "pymc" that is among the methods. The
    exact one has no error of its own. The coefficients and scales of regression tables are compared
    beside the entries.

    Parameters
    ----------
    net
        The belief net, with its prior.
    cases
        One row for each case, with empty cells where nothing is known.
    methods
        Methods of `fit`, or functions `sampler(net, cases, random_seed)` that return a trace. The
        default is all the methods that suit the study's size.
    random_seed
        A number or a NumPy generator, which makes the result repeatable.
    draws
        The number of draws in each chain.
    chains
        The number of chains for each method.
    cores
        The number of chains to run at once.
    progressbar
        Whether to show progress.

    Returns
    -------
    pandas.DataFrame
        By method: J and its `mcse`; `mean_z` and `spread_z`, the largest differences from the
        reference in any entry's mean and variance, in MCSE units; the `limit` for those at the 1%
        level; the `worst` entry; the median `ess_per_second`, compilation included; `agrees`; and
        a `verdict` in words. `attrs["z"]` has every entry's differences, for `plot_crosscheck`.

    Examples
    --------
    >>> import pandas as pd
    >>> import bdl_pymc as bdl
    >>> net = bdl.BeliefNet({"A": [0, 1], "B": [0, 1]}, {"B": ["A"]})
    >>> cases = pd.DataFrame({"A": [0, 1, None], "B": [0, 1, 1]})
    >>> bdl.crosscheck(net, cases, ["exact", "gibbs"], 1, progressbar=False)["verdict"].tolist()
    ['reference', 'agrees']
    """
    encoded, free = checked_cases(net, cases), net.free
    settings = Run(
        generator(random_seed),
        draws=whole_number("draws", draws, 1),
        chains=whole_number("chains", chains, 1),
        cores=checked_cores(cores),
    )
    if not free.any():
        raise BDLError("The prior fixes every CPT entry, so there is nothing to compare.")
    chosen, mixture = _choose(net, encoded, methods, chains * (draws + PYMC_TUNE))
    if Labelling(net, encoded.codes).rules:
        mixture = None  # its moments are those of all labellings, so its aligned draws stand in
    runs = {}
    with progress("Cross-checking", len(chosen), progressbar) as advance, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "prior_imputation is")
        for name, method in chosen.items():
            start = time.perf_counter()
            fitted = run_method(method, net, encoded, settings)
            seconds = time.perf_counter() - start
            terms, values = regression_parameters(fitted.net, fitted.states)
            both = np.hstack([fitted.draws[:, free], values]).reshape(*fitted.theta.shape[:2], -1)
            estimate = loss_of(fitted.net).estimate(PlugIn(fitted))
            runs[name] = _MethodRun(both, estimate, seconds)
            advance(1)

    others = sorted(runs, key=lambda name: name == "prior_imputation")
    reference = next(name for name in (*_REFERENCES, *others) if name in runs)
    moments = {
        name: (
            _Moment.of(run.draws),
            _Moment.of((run.draws - run.draws.mean(axis=(0, 1))) ** 2),
        )
        for name, run in runs.items()
    }
    truth = moments[reference]
    if mixture is not None:
        variance, endless = mixture.variance[free], np.full(free.sum(), np.inf)
        truth = (
            _Moment(mixture.mean[free], variance, endless),
            _Moment(variance, mixture.fourth_moment[free] - variance**2, endless),
        )
    compared = len(runs) - 1 if mixture is None else len(runs)
    labels = np.array([*np.array(net.entry_labels())[free], *terms])
    tail = LEVEL / (2 * 2 * len(labels) * compared)  # two tails, for a mean and a variance
    rows, differences = {}, {}
    for name, run in runs.items():
        z = np.array([moment.z(other) for moment, other in zip(moments[name], truth, strict=True)])
        least_ess = moments[name][0].ess.min()
        limit = stats.t.isf(tail, max(least_ess / 4, 5))  # the MCSEs are estimates too
        verdict = "differs" if np.abs(z).max() > limit else "agrees"
        if least_ess < LEAST_ESS:
            verdict = "mixes too slowly to tell"
        differences[name] = {"mean": z[0].tolist(), "spread": z[1].tolist()}
        rows[name] = {
            "expected_kl": run.kl.mean,
            "mcse": run.kl.mcse,
            "mean_z": np.abs(z[0]).max(),
            "spread_z": np.abs(z[1]).max(),
            "limit": limit,
            "worst": labels[np.abs(z).max(axis=0).argmax()],
            "ess_per_second": np.median(diagnostic("ess", run.draws, method="bulk")) / run.seconds,
            "agrees": verdict == "agrees",
            "verdict": "reference" if (name, verdict) == (reference, "agrees") else verdict,
        }
    result = pd.DataFrame.from_dict(rows, orient="index").rename_axis("method")
    result.attrs = {"reference": reference, "entries": labels.tolist(), "z": differences}
    return result


def _choose(
    net: BeliefNet, cases: Cases, methods: Sequence[Method] | None, sweeps: int
) -> tuple[dict[str, Method], DirichletMixture | None]:
    if methods is None:
        names = ["gibbs", "nuts"]
        if stock_work(cases, sweeps) < SLOW_STOCK_WORK:
            names.append("pymc")
        mixture = None
        with suppress(TooLargeError):
            mixture = exact_mixture(net, cases.codes) if net.is_dirichlet else None
        if mixture is not None:
            names = ["exact", *names]
        return {name: name for name in names}, mixture
    given = [methods] if isinstance(methods, str) or not np.iterable(methods) else list(methods)
    chosen = {getattr(method, "__name__", str(method)): method for method in given}
    for method in given:
        if not callable(method):
            check_method(method)
    if len(chosen) < max(2, len(given)):
        raise BDLError("A cross-check needs at least two methods, each with its own name.")
    return chosen, exact_mixture(net, cases.codes) if "exact" in chosen else None
