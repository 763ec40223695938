"""The belief net: states, arcs, Dirichlet priors, prices and, optionally, known tables."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from types import MappingProxyType
from typing import Any

import numpy as np
import pandas as pd

from bdl_pymc.errors import BDLError, suggest, whole_number
from bdl_pymc.graphs import topological_order
from bdl_pymc.network import priors, validation
from bdl_pymc.network.labels import find_state, states_from_frame
from bdl_pymc.propagation.layout import Layout


class BeliefNet:
    """An immutable discrete belief net with a Dirichlet prior on every CPT row.

    Parameters
    ----------
    states
        The state names of each variable. Numbers are kept as text.
    parents
        The parents of each variable that has any.
    prior
        Dirichlet counts: one number for every entry, or by variable a number, one row, or an
        array with axes (*parents, variable). The default is 1. A zero is a structural zero.
    costs
        The price of one cell, by variable. The default is 1; infinity means not for sale.
    tables
        Known CPTs for all variables, with the same axes: to sample from, or to centre a prior.

    Examples
    --------
    >>> net = BeliefNet({"A": ["no", "yes"], "B": ["low", "high"]}, {"B": ["A"]}, costs={"B": 5})
    >>> net.prior["B"].shape
    (2, 2)
    """

    variables: tuple[str, ...]
    states: Mapping[str, tuple[str, ...]]
    parents: Mapping[str, tuple[str, ...]]
    prior: Mapping[str, np.ndarray]
    costs: Mapping[str, float]
    tables: Mapping[str, np.ndarray] | None

    def __init__(
        self,
        states: Mapping[str, Iterable[Any]],
        parents: Mapping[str, Iterable[str]] | None = None,
        prior: Mapping[str, Any] | float | None = None,
        costs: Mapping[str, float] | float | None = None,
        tables: Mapping[str, Any] | None = None,
    ) -> None:
        fields = vars(self)
        fields["states"] = MappingProxyType(validation.checked_states(states))
        fields["variables"] = tuple(self.states)
        fields["parents"] = MappingProxyType(validation.checked_parents(self, parents))
        topological_order(self.parents)
        validation.check_size(self)
        fields["prior"] = MappingProxyType(validation.checked_prior(self, prior))
        fields["costs"] = MappingProxyType(validation.checked_costs(self, costs))
        fields["tables"] = (
            None if tables is None else MappingProxyType(validation.checked_tables(self, tables))
        )

    @classmethod
    def from_arcs(cls, arcs: Iterable[Sequence[str]], frame: pd.DataFrame) -> BeliefNet:
        """A net over the variables that the arcs name, with states taken from the data.

        An arc is (parent, child). A one-item arc, (variable,), adds a variable on its own.
        With no arcs at all, every column is a variable.
        """
        parents: dict[str, list[str]] = {}
        for arc in arcs:
            if isinstance(arc, str) or len(arc) not in (1, 2):
                raise BDLError(f"An arc is a (parent, child) pair, not {arc!r}.")
            for variable in arc:
                parents.setdefault(variable, [])
            if len(arc) == 2 and arc[0] not in parents[arc[1]]:
                parents[arc[1]].append(arc[0])
        return cls(states_from_frame(frame, list(parents) or None), parents)

    def replace(self, **changes: Any) -> BeliefNet:
        """A copy with some of the constructor's arguments replaced."""
        return BeliefNet(**(self.to_dict() | changes))

    def with_prior(self, strength: float, center: str = "uniform") -> BeliefNet:
        """A copy whose prior is worth `strength` cases.

        `center="uniform"` gives BDeu, and `"tables"` gives BDe on the known tables. Both keep
        the structural zeros of the present prior.
        """
        return self.replace(prior=self.unflatten(priors.equivalent_sample(self, strength, center)))

    def sample(self, size: int, random_seed: Any = None) -> pd.DataFrame:
        """Draw complete cases from the known tables."""
        size = whole_number("size", size, 0)
        if self.tables is None:
            raise BDLError("This net has no known tables to sample from. Give it `tables`.")
        rng = validation.generator(random_seed)
        return self.decode(self.layout.sample_cases(self.flatten(self.tables), size, rng))

    @property
    def arcs(self) -> tuple[tuple[str, str], ...]:
        return tuple((parent, v) for v in self.variables for parent in self.parents[v])

    @cached_property
    def prior_description(self) -> str:
        """The prior in a few words, for output."""
        return priors.describe(self)

    @cached_property
    def layout(self) -> Layout:
        return Layout.of(
            [len(self.states[v]) for v in self.variables],
            [[self.index(parent) for parent in self.parents[v]] for v in self.variables],
        )

    @cached_property
    def flat_prior(self) -> np.ndarray:
        return validation.frozen(self.flatten(self.prior))

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {variable: position for position, variable in enumerate(self.variables)}

    def index(self, variable: str) -> int:
        """The position of a variable; an unknown one is refused."""
        if not isinstance(variable, str) or variable not in self._positions:
            raise BDLError(
                f"The net has no variable {variable!r}. {suggest(variable, self.variables)}"
            )
        return self._positions[variable]

    def state_index(self, variable: str, state: object) -> int:
        """The position of a state, matched by label; an unknown one is refused."""
        states = self.states[self.variables[self.index(variable)]]
        position = find_state(state, states)
        if position is None:
            raise BDLError(f"{variable} has no state {state!r}. {suggest(state, states)}")
        return position

    def shape(self, variable: str) -> tuple[int, ...]:
        return tuple(len(self.states[axis]) for axis in (*self.parents[variable], variable))

    def flatten(self, tables: Mapping[str, np.ndarray]) -> np.ndarray:
        """One table a variable, as one vector in `layout` order."""
        return np.concatenate([np.ravel(tables[v]) for v in self.variables])

    def unflatten(self, flat: np.ndarray) -> dict[str, np.ndarray]:
        """Split (..., F) into one array (..., *parents, variable) a variable."""
        return {
            v: flat[..., self.layout.table(i)].reshape(*flat.shape[:-1], *self.shape(v))
            for i, v in enumerate(self.variables)
        }

    def decode(self, codes: np.ndarray, ids: pd.Index | None = None) -> pd.DataFrame:
        """State positions (N, V), with -1 for an empty cell, as categorical columns."""
        columns = {
            v: pd.Categorical.from_codes(codes[:, i], list(self.states[v]))
            for i, v in enumerate(self.variables)
        }
        return pd.DataFrame(columns, index=pd.RangeIndex(len(codes)) if ids is None else ids)

    def conditions(self, variable: str) -> list[str]:
        """For each row of a table, its parents' states as " | A=no, B=low"; "" for a root."""
        axes = [[f"{p}={state}" for state in self.states[p]] for p in self.parents[variable]]
        return [" | " + ", ".join(row) if row else "" for row in itertools.product(*axes)]

    def row_labels(self) -> list[str]:
        return [f"P({v}{given})" for v in self.variables for given in self.conditions(v)]

    def entry_labels(self) -> list[str]:
        return [
            f"P({v}={state}{given})"
            for v in self.variables
            for given in self.conditions(v)
            for state in self.states[v]
        ]

    def to_dict(self) -> dict[str, Any]:
        """Plain lists and numbers that `BeliefNet(**...)` accepts."""
        return {
            "states": {v: list(states) for v, states in self.states.items()},
            "parents": {v: list(parents) for v, parents in self.parents.items()},
            "prior": {v: counts.tolist() for v, counts in self.prior.items()},
            "costs": dict(self.costs),
            "tables": self.tables and {v: table.tolist() for v, table in self.tables.items()},
        }

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError("A BeliefNet is immutable. Use `replace` or `with_prior`.")

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        return BeliefNet, tuple(self.to_dict().values())

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, BeliefNet)
            and self.variables == other.variables
            and self.to_dict() == other.to_dict()
        )

    def __hash__(self) -> int:
        return hash((self.variables, self.arcs))

    def __repr__(self) -> str:
        entries = sum(math.prod(self.shape(v)) for v in self.variables)
        return (
            f"<BeliefNet: {len(self.variables)} variables, {len(self.arcs)} arcs, "
            f"{entries:,} CPT entries; prior: {self.prior_description}>"
        )
