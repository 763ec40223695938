"""From draws of a survey sample's tables to draws of its population's.

The tables are fitted without weights, since a weighted count is no likelihood. With w a case's
weight, a population is its sample tilted by the mean weight. So for a state x and its parents' u,

    P_population(x | u)  is proportional to  theta(x | u) mean(w | x, u).

For each draw of theta, the empty cells are filled in, and the means are taken by a Bayesian
bootstrap: every case gets an Exp(1) mass. Table by table, those masses are first scaled to agree
with theta, because the means and theta vary together. Equal weights leave theta as it is.

Filling cells from theta alone would cut their tie to the weights, and leave the answer near the
sample's. So the complete cases first give a pilot tilt, and each filled case counts with

    w P_pilot(filled cells | observed cells) / P_theta(filled cells | observed cells),

which is one step of EM for the weighted likelihood, by importance sampling. The ratio has mean one,
so it is left out of a table whose family the case shows whole, where it would only add noise.

Known tables stay as they are, and tied tables stay tied.
Shapes: N cases, V variables, S draws, F entries.

References
----------
Pfeffermann and Sverchkov (1999), "Parametric and semi-parametric estimation of regression models
fitted to survey data", Sankhya B 61.
Rubin (1981), "The Bayesian bootstrap", Annals of Statistics 9.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from bdl_pymc.compiled import kernel
from bdl_pymc.errors import listing, warn
from bdl_pymc.network.beliefnet import BeliefNet
from bdl_pymc.posterior.trace import Posterior
from bdl_pymc.propagation.inference import case_log_likelihoods, impute
from bdl_pymc.propagation.layout import MISSING, Layout
from bdl_pymc.propagation.program import Program, compile_cases, wanting
from bdl_pymc.propagation.sweeps import SMALLEST_ENTRY
from bdl_pymc.questions.gaps import gaps_behind
from bdl_pymc.questions.question import Question

POPULATION_NOTE = "For the population, by the survey weights."


def for_population(posterior: Posterior) -> Posterior:
    """The same draws for the population; itself, if the cases have no weights."""
    net, cases = posterior.net, posterior.cases
    if cases.weights is None or not cases.weights.any():
        return posterior
    # Seeded by the trace, so that the answers to separate questions combine draw by draw.
    rng = posterior.generator(None)
    empty, complete = cases.codes == MISSING, _complete(cases.codes)
    variables = range(len(net.variables))
    family_has_gap = np.array([empty[:, net.layout.family(own)].any(axis=1) for own in variables])
    weights = np.tile(cases.weights / cases.weights.max(), (len(variables), 1))  # (V, N)
    has_gaps = empty.any()
    program = compile_cases(net.layout, wanting(cases.codes), cases.ids)
    tables = np.empty(posterior.draws.shape)
    for draw, theta in enumerate(posterior.draws):
        codes = impute(program, cases.codes, theta, rng) if has_gaps else cases.codes
        masses, corrected = rng.standard_exponential(len(codes)), weights
        if has_gaps:
            pilot = _tilted(net, theta, codes[complete], masses[complete], weights[:, complete])
            ratio = _importance(program, codes, theta, pilot)
            corrected = np.where(family_has_gap, weights * ratio, weights)
        tables[draw] = _tilted(net, theta, codes, masses, corrected)
    theta = tables.reshape(posterior.theta.shape)
    return replace(posterior, theta=theta, cases=replace(cases, weights=None))


def warn_if_weights_miss_gaps(posterior: Posterior, questions: Sequence[Question]) -> None:
    """The pilot tilt needs cases in which the variables are seen, about one for each entry."""
    net, cases = posterior.net, posterior.cases
    if cases.weights is None or len(np.unique(cases.weights)) < 2:
        return
    is_thin = _complete(cases.codes).sum() < net.layout.size
    gaps = gaps_behind(posterior, questions)
    if names := [name for name, share in gaps.items() if is_thin or share == 1]:
        warn(
            f"Too few complete cases show how the survey weights go with {listing(names)}, so the "
            "answer may lie too near the sample's. It holds if the net's other variables account "
            "for the weights."
        )


def _complete(codes: np.ndarray) -> np.ndarray:
    """A mask (N,) of the cases that lack only hidden variables, which no case has."""
    seen = codes != MISSING
    return seen[:, seen.any(axis=0)].all(axis=1)


def _importance(
    program: Program, filled: np.ndarray, theta: np.ndarray, pilot: np.ndarray
) -> np.ndarray:
    """For each case (N,), how much likelier its filled cells are under `pilot`, given the rest."""
    layout, both = program.layout, np.maximum([theta, pilot], SMALLEST_ENTRY)
    log_ratio = np.log(both[1] / both[0])
    whole = sum(log_ratio[layout.entries(filled, own)] for own in range(len(layout.cards)))
    under_theta, under_pilot = case_log_likelihoods(program, both).T
    return np.exp(whole - (under_pilot - under_theta))


@kernel
def _totals(
    layout: Layout, codes: np.ndarray, theta: np.ndarray, masses: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Scale `masses` (N,) to theta. Returns their sum in each entry (F,), plain and weighted."""
    entries = np.empty((len(layout.cards), len(codes)), np.int64)
    sums = np.zeros(len(theta))
    for variable in layout.order:
        own, card = entries[variable], layout.cards[variable]
        own[:] = layout.table_start[variable]
        for axis in range(layout.family_start[variable], layout.family_start[variable + 1]):
            for case in range(len(codes)):
                own[case] += codes[case, layout.family_member[axis]] * layout.family_stride[axis]
        for case in range(len(codes)):
            sums[own[case]] += masses[case]
        for start in range(layout.table_start[variable], layout.table_start[variable + 1], card):
            total = sums[start : start + card].sum()
            for entry in range(start, start + card):
                if sums[entry] > 0:
                    sums[entry] = theta[entry] * total / sums[entry]  # from here on, a factor
        for case in range(len(codes)):
            masses[case] *= sums[own[case]]

    plain, weighted = np.zeros(len(theta)), np.zeros(len(theta))
    for variable, own in enumerate(entries):
        for case in range(len(codes)):
            plain[own[case]] += masses[case]
            weighted[own[case]] += masses[case] * weights[variable, case]
    return plain, weighted


def _tilted(
    net: BeliefNet, theta: np.ndarray, codes: np.ndarray, masses: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """An entry without cases takes its row's mean weight, and a row without any is left alone."""
    plain, weighted = map(net.tied_counts, _totals(net.layout, codes, theta, masses, weights))
    row_plain, row_weighted = net.layout.row_totals(np.array([plain, weighted]))
    with np.errstate(divide="ignore", invalid="ignore"):
        relative = (weighted / plain) / (row_weighted / row_plain)
    tilt = np.where(net.free & np.isfinite(relative), relative, 1)[net.source_entries]
    return net.layout.normalize(np.maximum(theta * tilt, SMALLEST_ENTRY * net.allowed))
