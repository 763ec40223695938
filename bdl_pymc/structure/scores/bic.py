"""The Bayesian information criterion, which is minus the description length (MDL).

For a set of variables with q cells, whose counts n add up to N,

    term = sum over cells of n log n - q log(N) / 2

and a family scores term(parents and child) - term(parents), as in `bdeu.py`.

References
----------
Schwarz (1978). Estimating the dimension of a model. Annals of Statistics 6.
"""

import numpy as np
from scipy.special import xlogy

from bdl_pymc.propagation.layout import Layout
from bdl_pymc.structure.scores.bdeu import BDeu


class BIC(BDeu):
    """The maximised log-likelihood, less half of log N for each free parameter: minus MDL.

    Its strength only smooths estimates of the tables.
    """

    def of_counts(self, layout: Layout, counts: np.ndarray, prior: np.ndarray) -> float:
        rows = np.add.reduceat(counts, layout.row_start[:-1])
        fit = xlogy(counts, counts).sum() - xlogy(rows, rows).sum()
        return float(fit - np.log(self.cases) / 2 * (len(counts) - len(rows)))

    def _terms(self, bases: np.ndarray, extras: np.ndarray) -> np.ndarray:
        _, fit, cells = self._set_sums(bases, extras)
        return fit - np.log(self.cases) / 2 * cells
