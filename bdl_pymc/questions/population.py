"""From draws of a survey sample's tables to draws of its population's.

The tables are fitted without weights, since a weighted count is no likelihood. With w a case's
weight, a population is its sample tilted by the mean weight. So for a state x and its parents' u,

    P_population(x | u)  is proportional to  theta(x | u) mean(w | x, u).

For each draw of theta, the empty cells are filled in, and the means are taken by a Bayesian
bootstrap: every case gets an Exp(1) mass. Table by table, those masses are first scaled to agree
with theta, because the means and theta vary together. Equal weights leave theta as it is.

Known tables stay as they are, and tied tables stay tied. Shapes: N cases, S draws, F entries.

References
----------
Pfeffermann and Sverchkov (1999), "Parametric and semi-parametric estimation of regression models
fitted to survey data", Sankhya B 61.
Rubin (1981), "The Bayesian bootstrap", Annals of Statistics 9.
"""

from dataclasses import replace

import numpy as np

from bdl_pymc.compiled import kernel
from bdl_pymc.network.beliefnet import BeliefNet
from bdl_pymc.posterior.trace import Posterior
from bdl_pymc.propagation.inference import impute
from bdl_pymc.propagation.layout import MISSING, Layout
from bdl_pymc.propagation.program import compile_cases, wanting
from bdl_pymc.propagation.sweeps import SMALLEST_ENTRY

POPULATION_NOTE = "For the population, by the survey weights."


def for_population(posterior: Posterior) -> Posterior:
    """The same draws for the population; itself, if the cases have no weights."""
    net, cases = posterior.net, posterior.cases
    if cases.weights is None or not cases.weights.any():
        return posterior
    # Seeded by the trace, so that the answers to separate questions combine draw by draw.
    rng, weights = posterior.generator(None), cases.weights / cases.weights.max()
    has_gaps = (cases.codes == MISSING).any()
    program = compile_cases(net.layout, wanting(cases.codes), cases.ids)
    tables = np.empty(posterior.draws.shape)
    for draw, theta in enumerate(posterior.draws):
        codes = impute(program, cases.codes, theta, rng) if has_gaps else cases.codes
        masses = rng.standard_exponential(len(codes))
        plain, weighted = _totals(net.layout, codes, theta, masses, weights)
        tables[draw] = _tilted(net, theta, net.tied_counts(plain), net.tied_counts(weighted))
    theta = tables.reshape(posterior.theta.shape)
    return replace(posterior, theta=theta, cases=replace(cases, weights=None))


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
    for own in entries:
        for case in range(len(codes)):
            plain[own[case]] += masses[case]
            weighted[own[case]] += masses[case] * weights[case]
    return plain, weighted


def _tilted(
    net: BeliefNet, theta: np.ndarray, plain: np.ndarray, weighted: np.ndarray
) -> np.ndarray:
    """An entry without cases takes its row's mean weight, and a row without any is left alone."""
    row_plain, row_weighted = net.layout.row_totals(np.array([plain, weighted]))
    with np.errstate(divide="ignore", invalid="ignore"):
        relative = (weighted / plain) / (row_weighted / row_plain)
    tilt = np.where(net.free & np.isfinite(relative), relative, 1)[net.source_entries]
    return net.layout.normalize(np.maximum(theta * tilt, SMALLEST_ENTRY * net.allowed))
