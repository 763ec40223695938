"""Support for each arc: how often it is found again in resampled cases.

    support = the share of replicates whose equivalence class joins the pair

Each replicate learns from N cases drawn with replacement from the N given.

References
----------
Friedman, Goldszmidt and Wyner (1999). Data analysis with Bayesian networks: a bootstrap
approach. UAI.
"""

from collections.abc import Callable

import numpy as np
import pandas as pd

from bdl_pymc.structure.dag import matrix_of
from bdl_pymc.structure.equivalence import equivalence_class
from bdl_pymc.structure.search import Search


def bootstrap_support(
    search: Search,
    codes: np.ndarray,
    learned: np.ndarray,
    fixed: np.ndarray,
    replicates: int,
    rng: np.random.Generator,
    advance: Callable[[float], None],
) -> pd.DataFrame:
    """One row for each pair that the learned arcs (V, V) or any replicate join."""
    joined, directed = np.zeros((2, *learned.shape))
    for own in rng.spawn(replicates):
        resampled = np.asfortranarray(codes[own.integers(len(codes), size=len(codes))])
        fitted, _ = search.run(resampled, own)
        graph = equivalence_class(matrix_of(fitted.dag), fixed)
        joined += graph | graph.T
        directed += graph & ~graph.T
        advance(1)
    upper = np.triu(np.ones_like(learned))
    usual_way = (directed > directed.T) | (directed == directed.T) & upper
    only_in_replicates = (joined > 0) & usual_way & ~learned.T
    child, parent = np.nonzero(learned | only_in_replicates)
    names, share = np.array(search.rules.names, dtype=object), joined[child, parent] / replicates
    # Half a success and half a failure are added, so that 0 and 1 do not pass for certain.
    smoothed = (share * replicates + 0.5) / (replicates + 1)
    table = {
        "parent": pd.array(names[parent], dtype=str),
        "child": pd.array(names[child], dtype=str),
        "learned": learned[child, parent],
        "support": share,
        "mcse": np.sqrt(smoothed * (1 - smoothed) / replicates),
        "forward": directed[child, parent] / replicates,
        "backward": directed[parent, child] / replicates,
    }
    by_support = pd.DataFrame(table).sort_values(["parent", "child"])
    return by_support.sort_values("support", ascending=False, kind="stable", ignore_index=True)
