"""The posterior covariance of the CPT entries, in blocks of a size that can be updated."""

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.csgraph import reverse_cuthill_mckee

from bdl_pymc.propagation.layout import Layout

LARGEST_BLOCK = 1_024  # CPT entries; a larger net is cut into blocks that are taken as independent


def partition(layout: Layout) -> list[np.ndarray]:
    """Blocks of whole CPT rows, with neighbours in the graph kept together."""
    if layout.size <= LARGEST_BLOCK:
        return [np.arange(layout.size)]
    ones = np.ones(len(layout.family_member))
    order = reverse_cuthill_mckee(
        sparse.csr_array((ones, layout.family_member, layout.family_start))
    )
    entries = np.argsort(np.argsort(order)[layout.entry_variable], kind="stable")
    first = np.flatnonzero(np.diff(layout.entry_row[entries], prepend=-1))
    cuts = first[1:][np.diff(first // (LARGEST_BLOCK // 2)) > 0]
    return np.split(entries, cuts)


def denoised_covariance(draws: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The covariance of draws (S, E), without the Monte Carlo noise between CPT rows.

    Left in, that noise would promise gains about E / S too large. The two halves of the draws
    show its size, and each pair of rows keeps only what stands clear of it.
    """
    deviations = draws.std(axis=0)
    standard = (draws - draws.mean(axis=0)) / np.where(deviations > 0, deviations, np.inf)
    first, second = (half.T @ half / len(draws) for half in np.array_split(standard, 2))
    correlation, noise = first + second, np.mean((first - second) ** 2)
    starts = np.flatnonzero(np.diff(rows, prepend=-1))
    lengths = np.diff(starts, append=len(rows))
    power = np.add.reduceat(np.add.reduceat(correlation**2, starts, axis=0), starts, axis=1)
    kept = np.maximum(1 - 3 * noise * np.outer(lengths, lengths) / (power + 1e-300), 0)
    np.fill_diagonal(kept, 1)
    correlation *= np.repeat(np.repeat(kept, lengths, axis=0), lengths, axis=1)
    values, vectors = linalg.eigh(correlation, driver="evd")
    factor = deviations[:, None] * vectors * np.sqrt(np.maximum(values, 0))
    return factor @ factor.T
