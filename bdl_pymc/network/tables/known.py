"""A table that is fixed, and never learned."""

from typing import Any, Self

import numpy as np

from bdl_pymc.network.family import Family
from bdl_pymc.network.tables.kind import TableBuilder, TableKind


class Known(TableKind):
    """A prior that fixes a variable's table, such as that of a test whose accuracy is known.

    Parameters
    ----------
    probabilities
        One row for all, or an array with axes (*parents, variable). Each row sums to 1.

    Examples
    --------
    >>> import bdl_pymc as bdl
    >>> states = {"ill": ["no", "yes"], "test": ["negative", "positive"]}
    >>> accuracy = bdl.Known([[0.9, 0.1], [0.2, 0.8]])
    >>> bdl.BeliefNet(states, {"test": ["ill"]}, {"test": accuracy}).prior_description
    'known for test; elsewhere flat, a count of 1 for every entry'
    """

    key = "known"
    description = "known"

    def __init__(self, probabilities: Any) -> None:
        self.probabilities = probabilities

    def checked(self, family: Family, source: object) -> Self:
        return type(self)(family.probabilities(self.probabilities, "known table"))

    @property
    def counts(self) -> np.ndarray:
        return self.probabilities

    @property
    def is_learned(self) -> bool:
        return False

    def in_model(self, model: TableBuilder) -> Any:
        return model.computed(self.counts)

    def to_plain(self) -> dict[str, Any]:
        return {self.key: np.asarray(self.probabilities).tolist()}

    def __repr__(self) -> str:
        return f"Known({self.to_plain()[self.key]})"
