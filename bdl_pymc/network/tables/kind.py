"""What a kind of table must provide. Each kind is one subclass, in a file of its own.

A kind says three things: what its probabilities are, how a sweep draws its parameters, and how it
enters a PyMC model. The defaults are those of a table with fixed Dirichlet counts.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import numpy as np
import pandas as pd

from bdl_pymc.data.features import Encodings
from bdl_pymc.network.family import Family

# This starts the name of each parameter that is in the sampler's units, and not in the user's.
STANDARDISED = "standardised_"
STANDARDISED_EFFECTS = STANDARDISED + "effects"
STANDARDISED_COEFFICIENTS = STANDARDISED + "coefficients"


class Hyperparameter(NamedTuple):
    name: str
    labels: tuple[str, ...] | None  # of its elements; None for a single number

    @property
    def size(self) -> int:
        return 1 if self.labels is None else len(self.labels)


class Placed[Kind](NamedTuple):
    """A table, and where it lies among a sweep's counts and its H hyperparameters."""

    kind: Kind
    entries: slice
    hyperparameters: slice
    features: np.ndarray | None = None  # (U, P), if the table varies by case


class Hyperprior(Protocol):
    """The step by which one chain draws the hyperparameters of all tables of one kind."""

    def start(self, values: np.ndarray, rng: np.random.Generator) -> None:
        """Put starting values in their places among the hyperparameters (H,)."""

    def update(
        self, counts: np.ndarray, values: np.ndarray, prior: np.ndarray, rng: np.random.Generator
    ) -> None:
        """Move `values` (H,) given the completed `counts`, and set any Dirichlet counts in `prior`.

        A table with no counts gets an independent draw from its hyperprior.
        """


class TableBuilder(Protocol):
    """What the backend offers to one table, so that no kind need import PyMC."""

    math: Any  # pytensor.tensor

    def hyperparameter(self, name: str, distribution: str, *parameters: Any) -> Any:
        """Add one of the kind's `hyperparameters` to the model, as a random variable."""

    def dirichlet_rows(self, counts: Any, learned_counts: bool = False) -> Any:
        """Add the table to the model, with a Dirichlet prior for each row."""

    def computed(self, table: Any, by_case: Any = None) -> Any:
        """Add the table as a function of other variables. If it varies, `by_case` is (U, R, K)."""

    def table_of(self, variable: str) -> Any:
        """Another variable's table."""

    @property
    def features(self) -> np.ndarray:
        """The features (U, P) of the patterns of covariates, if the table varies by case."""


class TableKind(ABC):
    """What is assumed of one variable's table before any case is seen."""

    key: ClassVar[str]  # its name in files
    description: ClassVar[str]  # and in output
    varies_by_case: ClassVar[bool] = False  # if so, it gives `features` and `case_rows`
    by_key: ClassVar[dict[str, Any]] = {}  # each kind that a file can name

    source: str | None = None  # the variable whose table it is, if not its own
    is_default = False  # whether it was chosen for want of a prior
    covariates: tuple[str, ...] = ()  # columns outside the graph on which it depends

    def __init_subclass__(cls) -> None:
        if "key" in vars(cls):
            cls.by_key[cls.key] = cls

    @abstractmethod
    def checked(self, family: Family, source: "tuple[Family, TableKind] | None") -> Self:
        """Give a copy with every array at the table's shape. What does not fit is refused."""

    @property
    @abstractmethod
    def counts(self) -> np.ndarray:
        """Dirichlet counts (*parents, variable), with a zero for each impossible entry.

        Unless the table `is_dirichlet`, they give only the centre of its prior.
        """

    @abstractmethod
    def to_plain(self) -> Any:
        """Lists, numbers and text that `BeliefNet` takes back as a prior."""

    @property
    def shown(self) -> Any:
        """What `net.prior` holds for the variable."""
        return self

    @property
    def is_dirichlet(self) -> bool:
        """Whether its rows are Dirichlets with its `counts`, independent of everything else."""
        return False

    @property
    def is_learned(self) -> bool:
        return True

    def in_model(self, model: TableBuilder) -> Any:
        """Add the table to a PyMC model, and give it as a tensor (*parents, variable)."""
        return model.dirichlet_rows(self.counts)

    # A kind whose rows share parameters gives the following too.

    @property
    def hyperparameters(self) -> tuple[Hyperparameter, ...]:
        return ()

    @classmethod
    def hyperprior(cls, tables: Sequence[Placed], warm_up: int) -> Hyperprior:
        """Make one chain's step. It may adapt only in the `warm_up` sweeps, which are not kept."""
        raise NotImplementedError(f"{cls.__name__} tables have no hyperparameters")

    def log_hyperprior(self, values: np.ndarray) -> np.ndarray:
        """The log density of each hyperparameter in some `values` (..., H), given the others."""
        raise NotImplementedError(f"{type(self).__name__} tables have no hyperparameters")

    def log_odds_ratios(self, standardised: np.ndarray) -> tuple[list[str], np.ndarray]:
        """Turn its `STANDARDISED` parameters (..., D), end to end, into labelled ratios."""
        raise NotImplementedError(f"{type(self).__name__} tables have no coefficients")

    def counts_given(self, values: np.ndarray) -> np.ndarray:
        """The Dirichlet counts (..., *parents, variable) that those hyperparameters set."""
        return self.counts

    def relabelling(self, orders: Mapping[int, np.ndarray]) -> np.ndarray | None:
        """The matrix that gives its hyperparameters once some axes' states are put in new orders.

        None if their prior would not stay the same.
        """
        return None

    # And so does a kind that varies by case. Its F entries are then those of a typical case.

    def for_cases(self, covariates: pd.DataFrame, encodings: Encodings) -> Self:
        """Give a copy with the hyperparameters that one study's covariates call for."""
        return self

    def features(self, covariates: pd.DataFrame) -> np.ndarray:
        """Give what the table needs to know of U cases, as (U, P). A typical case has zeros."""
        raise NotImplementedError(f"{type(self).__name__} tables are the same for all cases")

    def case_rows(self, values: np.ndarray, features: np.ndarray | None = None) -> np.ndarray:
        """Give the rows (S, U, R, K) under S sets of hyperparameters, or a typical case's."""
        raise NotImplementedError(f"{type(self).__name__} tables are the same for all cases")

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and self.to_plain() == other.to_plain()

    def __hash__(self) -> int:
        return hash(type(self))
