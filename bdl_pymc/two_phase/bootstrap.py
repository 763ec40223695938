"""The weights by which each draw resamples the cases.

Independent cases get the Bayesian bootstrap: an Exp(1) multiplier each. In a survey, each cluster
gets one normal multiplier. Those are centred within their stratum and scaled by n / (n - 1) for its
n clusters. `small_samples.py` then gives each answer the tails of Student's t.

Shapes: N cases in G clusters, which share M units; and S draws.

References
----------
Rubin (1981), "The Bayesian bootstrap", Annals of Statistics 9.
Rao and Wu (1988), "Resampling inference with complex survey data", JASA 83.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from bdl_pymc.data.cases import Cases
from bdl_pymc.errors import BDLError
from bdl_pymc.posterior.draws import Posterior

# More clusters than this share their multipliers at random, which changes a width by about 1%.
_MOST_UNITS = 4_096


class Bootstrap(NamedTuple):
    units: sparse.csr_array  # (M, N), with a one for each case
    multipliers: np.ndarray  # (S, M)
    strata: np.ndarray | None = None  # (G,) each cluster's, once merged; None if it is no survey

    def totals(self, values: np.ndarray) -> np.ndarray:
        """The sum (S,) of some values (N,) in each draw."""
        return self.multipliers @ (self.units @ values.astype(np.float32))


def bootstrap_of(posterior: Posterior) -> Bootstrap:
    """It is seeded by the trace, so that separate answers combine draw by draw."""
    cases, rng = posterior.cases, posterior.generator(None).spawn(1)[0]
    clusters, strata = _clusters_and_strata(cases)

    # Within each stratum, the clusters are shuffled and dealt out to its share of the units.
    clusters_in = np.bincount(strata)
    units_in = np.minimum(clusters_in, np.maximum(clusters_in * _MOST_UNITS // len(strata), 2))
    first_cluster, first_unit = clusters_in.cumsum() - clusters_in, units_in.cumsum() - units_in
    shuffled = np.lexsort((rng.random(len(strata)), strata))
    place_in_stratum = np.argsort(shuffled) - first_cluster[strata]
    unit_of_cluster = first_unit[strata] + place_in_stratum % units_in[strata]
    members = unit_of_cluster[clusters], np.arange(len(clusters))
    units = sparse.csr_array((np.ones(len(clusters), dtype=np.float32), members))

    shape = len(posterior.draws), units_in.sum()
    if cases.clusters is None and cases.strata is None:
        return Bootstrap(units, rng.standard_exponential(shape, np.float32))
    noise = rng.standard_normal(shape, np.float32)
    means = np.add.reduceat(noise * np.bincount(unit_of_cluster), first_unit, axis=1) / clusters_in
    noise = noise - np.repeat(means, units_in, axis=1)
    noise *= np.repeat(np.sqrt(clusters_in / (clusters_in - 1)), units_in)
    return Bootstrap(units, (1 + noise).astype(np.float32), strata)


def bootstrap_in_words(cases: Cases) -> str:
    """A sentence for a paper's methods."""
    if cases.clusters is None and cases.strata is None:
        return "Sampling error came from the Bayesian bootstrap [Rubin 1981]."
    _, strata = _clusters_and_strata(cases)
    units = "cases" if cases.clusters is None else "clusters"
    sentence = (
        f"Sampling error came from a bootstrap that gave normal multipliers to the {len(strata):,} "
        f"{units}"
    )
    if cases.strata is None:
        return f"{sentence} [Rao and Wu 1988]."
    given, merged = len(np.unique(cases.strata)), int(strata.max()) + 1
    within = "one stratum" if merged == 1 else f"{merged:,} strata"
    sentence += f", centred within {within} [Rao and Wu 1988]."
    if merged < given:
        sentence += f" The survey has {given:,} strata, but those with a single unit were merged."
    return sentence


def _clusters_and_strata(cases: Cases) -> tuple[np.ndarray, np.ndarray]:
    """Each case's cluster (N,), and each cluster's stratum.

    A stratum with one cluster shows no variation. Such strata are merged, and if there is only
    one, it joins the next smallest.
    """
    clusters = np.arange(len(cases.ids)) if cases.clusters is None else cases.clusters
    strata = np.zeros(clusters.max() + 1, dtype=int)
    if cases.strata is not None:
        strata[clusters] = cases.strata
    if len(strata) == 1 and (cases.clusters is not None or cases.strata is not None):
        raise BDLError("All the cases are in one cluster, so nothing shows how clusters differ.")
    sizes = np.bincount(strata)
    if lonely := int((sizes == 1).sum()):
        smallest = np.argsort(sizes, kind="stable")[: max(lonely, 2)]
        strata[np.isin(strata, smallest)] = -1
    return clusters, np.unique(strata, return_inverse=True)[1]
