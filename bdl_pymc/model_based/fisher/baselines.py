"""The classical two-phase designs: complete the cases of a cohort, sampled by stratum.

The strata are the combinations of the variables that every case has. Each design is an order of the
cases, so that any budget buys a start of it. A stratum h with N_h cases, n_h of them complete, gets
the next one if it has the highest priority:

    balanced:  1 / (n_h + 1)
    Neyman:    N_h S_h / sqrt(c_h n_h (n_h + 1))

c_h is the mean cost of completing a case. S_h is the standard deviation, given what is known of a
case, of its influence on the estimate from the complete cohort; the model supplies that. If no
variable is known in every case, Neyman's strata are the tenths of the cases by that deviation.

References
----------
Breslow and Chatterjee (1999), "Design and analysis of two-phase studies with binary outcome applied
to Wilms tumour prognosis", Applied Statistics 48.
Wright (2017), "Exact optimal sample allocation: more efficient than Neyman", Statistics and
Probability Letters 129.
"""

from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd

from bdl_pymc.buying.neyman import merit
from bdl_pymc.buying.problem import Problem
from bdl_pymc.model_based.fisher.candidates import Candidates
from bdl_pymc.model_based.fisher.gaussian import GaussianPosterior
from bdl_pymc.propagation.information import Information
from bdl_pymc.questions.estimator import Answering

Order = Callable[[np.random.Generator], np.ndarray]  # gives the rows of the cases to complete
_MOST_STRATA = 100  # a variable that would make more is left out
_QUANTILES = 10


def balanced(problem: Problem) -> Order:
    strata = _strata(problem)

    def order(rng: np.random.Generator) -> np.ndarray:
        rows, complete = _queues(problem, strata, rng)
        return rows[np.argsort(complete, kind="stable")]

    return order


def neyman(answers: Answering, problem: Problem) -> Order:
    strata, variances = _strata(problem), _influence_variances(answers, problem)
    is_open = problem.for_sale.any(axis=1)
    if is_open.any() and not strata.any():
        cuts = np.quantile(variances[is_open], np.arange(1, _QUANTILES) / _QUANTILES)
        strata = np.where(is_open, np.searchsorted(cuts, variances), _QUANTILES)
    costs = np.where(problem.for_sale, problem.costs, 0).sum(axis=1)
    variance, cost = np.bincount(strata, variances), np.bincount(strata, costs)
    merits = np.bincount(strata) * merit(np.sqrt(variance), np.where(cost > 0, cost, np.inf))

    def order(rng: np.random.Generator) -> np.ndarray:
        rows, complete = _queues(problem, strata, rng)
        # As the reciprocal of the priority, which puts a stratum's first case before any other.
        turns = np.sqrt(complete * (complete + 1)) / (merits[strata[rows]] + 1e-300)
        return rows[np.argsort(turns, kind="stable")]

    return order


def _strata(problem: Problem) -> np.ndarray:
    """Number each case's stratum (N,)."""
    codes = problem.cases.codes
    strata = np.zeros(len(codes), dtype=int)
    for variable in np.flatnonzero((codes >= 0).all(axis=0)):
        crossed = strata * problem.net.layout.cards[variable] + codes[:, variable]
        kinds, finer = np.unique(crossed, return_inverse=True)
        if len(kinds) <= _MOST_STRATA:
            strata = finer
    return strata


def _queues(
    problem: Problem, strata: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The open cases in random order, and for each how many of its stratum are complete by then."""
    is_open = problem.for_sale.any(axis=1)
    rows = rng.permutation(np.flatnonzero(is_open))
    earlier = pd.Series(rows).groupby(strata[rows]).cumcount().to_numpy()
    return rows, earlier + np.bincount(strata, ~is_open)[strata[rows]]


def _influence_variances(answers: Answering, problem: Problem) -> np.ndarray:
    """For each case (N,), trace(C W C I) of its open cells, with C that of the complete cohort."""
    forecast = GaussianPosterior(answers, problem.loss)
    candidates = Candidates(problem, answers.posterior.mean)
    candidates.form_strata(np.random.default_rng(0))
    strata = [stratum for stratum in candidates.strata.values() if stratum.cases and stratum.open]

    def completions() -> Iterator[tuple[Information, int]]:
        for stratum in strata:
            yield candidates.information_of(stratum.group, (), [stratum.open]), len(stratum.cases)

    forecast.observe(completions())
    variances = np.zeros(len(problem.for_sale))
    for stratum, (information, _) in zip(strata, completions(), strict=True):
        variances[list(stratum.cases)] += forecast.gains(information).item()
    return variances
