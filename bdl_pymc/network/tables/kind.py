"""What a kind of table must provide. Each kind is one subclass, in a file of its own."""

from abc import ABC, abstractmethod
from typing import Any, Self

import numpy as np

from bdl_pymc.network.family import Family


class TableKind(ABC):
    """What is assumed of one variable's table before any case is seen."""

    @abstractmethod
    def checked(self, family: Family) -> Self:
        """The same, with every array at the table's shape. What does not fit is refused."""

    @property
    @abstractmethod
    def counts(self) -> np.ndarray:
        """Dirichlet counts (*parents, variable). A count of zero marks an impossible entry."""

    @abstractmethod
    def to_plain(self) -> Any:
        """Lists, numbers and text that `BeliefNet` takes back as a prior."""

    @property
    def shown(self) -> Any:
        """What `net.prior` holds for the variable."""
        return self
