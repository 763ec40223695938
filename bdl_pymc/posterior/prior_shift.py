"""The warning that the prior has outweighed the data.

A flat prior adds one case to every entry, which in a table of many rows can be more cases than the
study has. The sign is a margin P(X = x) that differs from the one that the cases give by
themselves: that of the maximum-likelihood tables, which allow for the gaps as the posterior does.

Two things excuse a difference. One is the posterior's own standard deviation. The other is
sampling error: under a sound prior, the difference has the variance of the cases' estimate less the
posterior's.
"""

from typing import NamedTuple

import numpy as np

from bdl_pymc.errors import TooLargeError, listing, warn
from bdl_pymc.network.beliefnet import BeliefNet
from bdl_pymc.posterior.draws import Posterior
from bdl_pymc.propagation.inference import family_probabilities, log_likelihood_and_counts
from bdl_pymc.propagation.program import compile_cases

_POSTERIOR_DEVIATIONS = 2.0  # so the cases' figure lies outside the 95% interval
_SAMPLING_DEVIATIONS = 2.5  # more, since every state of every variable gets a try
_LEAST_CASES = 30  # with fewer, the prior is expected to show
_DRAWS = 200  # enough for a standard deviation to 5%
_EM_STEPS = 10  # from the posterior mean; stopping short only understates the shift


class Shift(NamedTuple):
    size: float  # over what could be excused
    variable: str
    state: str
    posterior: float
    cases: float


def warn_about_prior_shift(posterior: Posterior) -> None:
    if message := prior_shift_problem(posterior):
        warn(message)


def prior_shift_problem(posterior: Posterior) -> str | None:
    try:
        shifts = sorted(_shifts(posterior), reverse=True)
    except TooLargeError:  # Gibbs can fit a net whose margins are out of reach
        return None
    if not shifts:
        return None
    net, worst = posterior.net, shifts[0]
    others = f" It has also moved {listing(s.variable for s in shifts[1:])}." if shifts[1:] else ""
    cure = "Check the prior, and any known or tied tables."
    if net.arcs and not net.hyperparameter_count:
        cure = (
            "Unless you mean the prior to be that strong, use pooled tables: "
            "net.replace(prior=bdl.Pooled()), or --prior pooled."
        )
    return (
        f"The prior outweighs the data for {worst.variable}: the posterior gives "
        f"P({worst.variable}={worst.state}) = {worst.posterior:.3f}, where the cases alone give "
        f"{worst.cases:.3f}.{others} {cure}"
    )


def _shifts(posterior: Posterior) -> list[Shift]:
    net, codes = posterior.net, posterior.cases.codes
    seen = np.count_nonzero(codes >= 0, axis=0)
    if net.varying or seen.max(initial=0) < _LEAST_CASES:  # a regression has no imagined cases
        return []
    tables = np.vstack([_without_prior(posterior), posterior.spaced_draws(_DRAWS)])
    families = net.unflatten(family_probabilities(net.layout, tables))
    shifts = []
    for column in np.flatnonzero(seen >= _LEAST_CASES):
        variable = net.variables[column]
        states = net.states[variable]
        margins = families[variable].reshape(len(tables), -1, len(states)).sum(axis=1)
        alone, drawn = margins[0], margins[1:]
        mean, variance = drawn.mean(axis=0), drawn.var(axis=0)
        sampling_variance = np.maximum(mean * (1 - mean) / seen[column] - variance, 0)
        excused = np.maximum(
            _POSTERIOR_DEVIATIONS * np.sqrt(variance),
            _SAMPLING_DEVIATIONS * np.sqrt(sampling_variance),
        )
        sizes = np.abs(mean - alone) / (excused + 1e-9)
        if seen[column] == len(codes):  # with no gaps, the plain shares must tell the same story
            alone = np.bincount(codes[:, column], minlength=len(states)) / len(codes)
            sizes = np.minimum(sizes, np.abs(mean - alone) / (excused + 1e-9))
        state = 1 if len(states) == 2 else int(sizes.argmax())
        if sizes[state] > 1:
            shifts.append(Shift(sizes[state], variable, states[state], mean[state], alone[state]))
    return shifts


def _without_prior(posterior: Posterior) -> np.ndarray:
    """Nearly the maximum-likelihood tables (F,)."""
    net, layout, theta = posterior.net, posterior.net.layout, posterior.mean
    program = compile_cases(layout, posterior.cases.codes)
    for _ in range(_EM_STEPS):
        _, expected = log_likelihood_and_counts(program, theta)
        counts = net.tied_counts(expected)[net.source_entries]
        totals = layout.row_totals(counts)
        reached = net.free & (totals > 0)
        theta = np.divide(counts, totals, out=posterior.mean.copy(), where=reached)
    return np.where(reached, theta, _for_empty_rows(net, counts, posterior.mean))


def _for_empty_rows(net: BeliefNet, counts: np.ndarray, mean: np.ndarray) -> np.ndarray:
    """A Dirichlet row with no cases is all prior, so its table's overall shares stand in for it."""
    tables = net.unflatten(mean.copy())
    for variable, of_table in net.unflatten(counts).items():
        prior = net.specification[variable].prior
        by_state = of_table.reshape(-1, of_table.shape[-1]).sum(axis=0)
        shares = np.where(prior.counts > 0, by_state, 0)
        totals = shares.sum(axis=-1, keepdims=True)
        if prior.is_dirichlet:
            np.divide(shares, totals, out=tables[variable], where=totals > 0)
    return net.flatten(tables)
