"""The standard table: each row has a Dirichlet prior of its own.

    row(u) ~ Dirichlet(counts[u]),    for each set of states u of the parents

References
----------
Heckerman, Geiger and Chickering (1995), "Learning Bayesian networks: the combination of knowledge
and statistical data", Machine Learning 20.
"""

from typing import Any, Self

import numpy as np

from bdl_pymc.network.family import Family
from bdl_pymc.network.tables.kind import TableKind


class Dirichlet(TableKind):
    """Users give the counts alone: one number, one row or a whole table."""

    key = "counts"
    description = "Dirichlet"

    def __init__(self, counts: Any) -> None:
        self._counts = counts

    def checked(self, family: Family, source: object) -> Self:
        counts = family.array(self._counts, "prior")
        family.refuse_rows(counts.sum(axis=-1) == 0, "prior", "has no positive count")
        return type(self)(counts)

    @property
    def counts(self) -> np.ndarray:
        return self._counts

    @property
    def shown(self) -> np.ndarray:
        return self._counts

    @property
    def is_dirichlet(self) -> bool:
        return True

    def to_plain(self) -> Any:
        return self._counts.tolist()
