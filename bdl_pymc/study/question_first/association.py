"""Whether two columns are associated within strata: the general Cochran-Mantel-Haenszel test.

With d the observed less the expected counts of the two-way table, summed over the strata, and C
their covariance given each stratum's margins, d' C^+ d is chi-squared on rank(C) degrees of
freedom. Unlike a G-test within each stratum, that holds when most strata have only a few cases.

Shapes: N cases in H strata; the columns have J and K states.

References
----------
Landis, Heyman and Koch (1978), "Average partial association in three-way contingency tables",
International Statistical Review 46.
"""

import numpy as np
from scipy.special import chdtrc

_NO_VARIANCE = 1e-9  # an eigenvalue below this share of the largest is rounding


def log_p_value(first: np.ndarray, second: np.ndarray, given: np.ndarray) -> float:
    """For two columns of state positions (N,), in the strata of the columns `given` (N, G).

    A case with a gap in either column is left out. A gap in `given` is a state of its own.
    """
    seen = (first >= 0) & (second >= 0)
    if not seen.any():
        return 0.0
    first, second = first[seen], second[seen]
    stratum = np.unique(given[seen], axis=0, return_inverse=True)[1]
    counts = np.zeros((stratum.max() + 1, first.max() + 1, second.max() + 1))
    np.add.at(counts, (stratum, first, second), 1)
    counts = counts[counts.sum(axis=(1, 2)) > 1]

    sizes = counts.sum(axis=(1, 2))
    rows, columns = counts.sum(axis=2) / sizes[:, None], counts.sum(axis=1) / sizes[:, None]
    excess = (counts.sum(axis=0) - np.einsum("h,hj,hk->jk", sizes, rows, columns)).ravel()
    covariance = np.einsum(
        "h,hij,hkl->ikjl",
        sizes**2 / (sizes - 1),
        _multinomial_covariance(rows),
        _multinomial_covariance(columns),
        optimize=True,
    )
    variances, directions = np.linalg.eigh(covariance.reshape(len(excess), -1))
    kept = variances > _NO_VARIANCE * max(variances.max(), 1)
    if not kept.any():
        return 0.0
    statistic = np.sum((excess @ directions[:, kept]) ** 2 / variances[kept])
    # Where the p-value rounds to zero, the statistic still ranks the candidates.
    p_value = chdtrc(kept.sum(), statistic)
    return float(np.log(p_value) if p_value > 0 else -statistic)


def _multinomial_covariance(shares: np.ndarray) -> np.ndarray:
    """(H, K, K), for one case from each stratum's shares (H, K)."""
    return shares[:, :, None] * (np.eye(shares.shape[1]) - shares[:, None, :])
