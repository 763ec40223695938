"""The belief net: states, arcs, Dirichlet priors, prices and, optionally, known tables."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from types import MappingProxyType
from typing import Any

import numpy as np
import pandas as pd

from bdl_pymc import validation
from bdl_pymc.data import scales
from bdl_pymc.data.covariates import is_factor, levels_of
from bdl_pymc.data.features import Encoding, Encodings, choose_encoding
from bdl_pymc.data.labels import find_state, label, states_from_frame
from bdl_pymc.data.measurements import declared_states
from bdl_pymc.data.study import Study
from bdl_pymc.data.table import OWN_WEIGHT_COLUMN, Missing, MissingCodes, Table
from bdl_pymc.display import as_html
from bdl_pymc.errors import BDLError, listing, suggest, warn, whole_number
from bdl_pymc.network import priors
from bdl_pymc.network.family import frozen
from bdl_pymc.network.tables.pooled import Pooled
from bdl_pymc.network.unknown_graph import UnknownGraph
from bdl_pymc.network.variable import Variable, checked_variables, table_owner
from bdl_pymc.propagation.layout import Layout


class BeliefNet:
    """An immutable discrete belief net, with a prior for the table of each variable.

    The net says which variables there are and which depend on which. Each variable has a
    conditional probability table (CPT), with one row for each combination of its parents' states.
    Every argument can be read back as an attribute of the same name.

    Parameters
    ----------
    states
        The state names of each variable. Numbers are kept as text. `Ordered` gives them an order,
        and `Bins` makes them ranges of a number.
    parents
        The parents of each variable that has any. With an `UnknownGraph` in their place, `fit`
        draws the graph too, and the net takes no `prior` or `tables`.
    prior
        Dirichlet counts: one number for every entry, or by variable a number, one row, or an
        array with axes (*parents, variable). A zero is a structural zero. By default a table of up
        to eight entries has counts of 1, and a larger one is pooled. In place of counts, a variable
        may have `Pooled()`, `Regression(...)`, `Known(...)` or `SameAs(...)`.
    costs
        The price of one cell, by variable. The default is 1; infinity means not for sale.
    tables
        Known CPTs for all variables, with the same axes: to sample from, or to centre a prior.
    study
        The settings of a study file, such as {"question": "P(B=high)", "id_column": "id"}.
    undecided
        The arcs, as (parent, child) pairs, whose direction is a guess. A do() question that
        depends on one is refused.

    Attributes
    ----------
    variables
        The names of the variables.
    arcs
        The arcs, as (parent, child) pairs.
    prior_description
        The prior in words.

    Examples
    --------
    >>> import bdl_pymc as bdl
    >>> net = bdl.BeliefNet({"A": ["no", "yes"], "B": ["low", "high"]}, {"B": ["A"]})
    >>> net.prior["B"].shape
    (2, 2)
    """

    specification: Mapping[str, Variable]
    graph: UnknownGraph | None = None  # None if it is known
    study: Study
    undecided: tuple[tuple[str, str], ...]
    _covariates: pd.DataFrame | None = None
    _encodings: Encodings = MappingProxyType({})

    def __init__(
        self,
        states: Mapping[str, Iterable[Any]],
        parents: Mapping[str, Iterable[str]] | UnknownGraph | None = None,
        prior: Any = None,
        costs: Mapping[str, float] | float | None = None,
        tables: Mapping[str, Any] | None = None,
        study: Study | Mapping[str, Any] | None = None,
        undecided: Iterable[Sequence[str]] = (),
    ) -> None:
        graph = UnknownGraph.among(parents)
        if graph is not None and (prior is not None or tables is not None):
            raise BDLError(
                "A `prior` or `tables` belongs to one graph. The prior under an unknown graph is "
                "set by its `strength`."
            )
        if graph is not None:  # its variables are held as roots, whose tables nothing reads
            parents, prior = None, 1
        checked = checked_variables(states, parents, prior, costs, tables)
        vars(self)["specification"] = MappingProxyType(checked)
        study = Study.of(study)
        vars(self)["study"] = dataclasses.replace(study, learned=False) if graph else study
        vars(self)["graph"] = graph and graph.checked(self.states, self.study)
        vars(self)["undecided"] = self._checked_arcs(undecided)

    def _checked_arcs(self, given: Any) -> tuple[tuple[str, str], ...]:
        arcs = [validation.as_tuple(arc, "An arc") for arc in validation.as_tuple(given, "Arcs")]
        if not arcs:
            return ()
        if unknown := [arc for arc in arcs if arc not in self.arcs]:
            raise BDLError(f"`undecided` lists {unknown[0]!r}, which is no arc of the net.")
        return tuple(arc for arc in self.arcs if arc in arcs)

    @cached_property
    def varying(self) -> tuple[str, ...]:
        """The variables whose tables vary by case."""
        return tuple(
            name for name, variable in self.specification.items() if variable.prior.varies_by_case
        )

    def for_cases(
        self, covariates: pd.DataFrame | None, stored: Mapping[str, Any] | None = None
    ) -> BeliefNet:
        """Make an equal net that knows one study's covariates, and so its own coefficients.

        Their encodings are the `stored` ones, as `plain_encodings` gave them. Otherwise they are
        chosen from the cells, unless this net already has encodings for the same cells.
        """
        if covariates is None or (stored is None and covariates is self._covariates):
            return self
        encodings: Encodings
        if stored is not None:
            encodings = {
                name: Encoding.from_plain(stored[name], covariates[name])
                for name in self.covariates
            }
        elif self._covariates is not None and covariates.equals(self._covariates):
            encodings = self._encodings
        else:
            encodings = {name: choose_encoding(covariates[name]) for name in self.covariates}
        specification = {}
        for name, variable in self.specification.items():
            kind = variable.prior.for_cases(covariates, encodings)
            specification[name] = dataclasses.replace(variable, prior=kind)
        net = object.__new__(BeliefNet)
        vars(net).update(graph=self.graph, study=self.study, undecided=self.undecided)
        vars(net).update(_covariates=covariates, _encodings=encodings)
        vars(net)["specification"] = MappingProxyType(specification)
        return net

    @property
    def knows_cases(self) -> bool:
        """Whether this is a net `for_cases`, which can give its covariates' values."""
        return self._covariates is not None

    def plain_encodings(self) -> dict[str, Any]:
        """In a net `for_cases`, give each covariate's encoding as plain lists and numbers."""
        return {name: encoding.to_plain() for name, encoding in self._encodings.items()}

    def values_of(self, column: str) -> Any:
        """A variable's states; or, in a net `for_cases`, a covariate's levels or numbers."""
        if column not in self.covariates:
            return self.states[self.variables[self.index(column)]]
        if self._covariates is None:
            raise BDLError(f"{column} is a covariate, so a question about it needs the cases.")
        cells = self._covariates[column]
        if not is_factor(cells):
            return levels_of(cells).to_numpy()
        return (scales.Ordered if cells.cat.ordered else tuple)(levels_of(cells))

    def is_number(self, column: str) -> bool:
        """Whether a variable or a covariate keeps its numbers, so that any cut can be asked."""
        if column in self.covariates and self._covariates is not None:
            return not is_factor(self._covariates[column])
        return isinstance(self.values_of(column), scales.Numbers)

    @cached_property
    def covariates(self) -> tuple[str, ...]:
        """The columns that some table is a regression on, and that are not variables."""
        kinds = self._view(lambda variable: variable.prior).values()
        return tuple(dict.fromkeys(name for kind in kinds for name in kind.covariates))

    @cached_property
    def variables(self) -> tuple[str, ...]:
        return tuple(self.specification)

    @cached_property
    def states(self) -> Mapping[str, tuple[str, ...]]:
        return self._view(lambda variable: variable.states)

    @cached_property
    def parents(self) -> Mapping[str, tuple[str, ...]]:
        return self.graph or self._view(lambda variable: variable.parents)  # type: ignore[return-value]

    @cached_property
    def cards(self) -> np.ndarray:
        """The number of states (V,) of each variable."""
        return np.array([len(states) for states in self.states.values()], dtype=np.int64)

    def require_graph(self) -> None:
        if self.graph:
            self.graph.refuse()

    @cached_property
    def prior(self) -> Mapping[str, Any]:
        self.require_graph()
        return self._view(lambda variable: variable.prior.shown)

    @cached_property
    def costs(self) -> Mapping[str, float]:
        return self._view(lambda variable: variable.cost)

    @cached_property
    def tables(self) -> Mapping[str, np.ndarray] | None:
        tables = self._view(lambda variable: variable.table)
        return None if tables[self.variables[0]] is None else tables

    def _view(self, field: Callable[[Variable], Any]) -> Mapping[str, Any]:
        return MappingProxyType(
            {name: field(variable) for name, variable in self.specification.items()}
        )

    @classmethod
    def from_arcs(
        cls,
        arcs: Iterable[Sequence[str]],
        frame: pd.DataFrame,
        states: Mapping[str, Iterable[Any]] | None = None,
        prior: Any = None,
        costs: Mapping[str, float] | float | None = None,
        *,
        missing: Missing = None,
    ) -> BeliefNet:
        """Build a net over the variables that the arcs name, with states taken from the data.

        An arc is (parent, child). A one-item arc, (variable,), adds a variable on its own.
        With no arcs at all, every column is a variable.

        Parameters
        ----------
        arcs
            The graph, as (parent, child) pairs.
        frame
            The cases, with one column for each variable.
        states
            The states of some variables, which then need no column. `Bins(10)` cuts a column
            into at most 10 bins of about equal count, and the cut points stay with the net.
        prior, costs
            As for `BeliefNet`.
        missing
            Codes that are no values, as in `read_cases`. Read the cases with the same ones.

        Returns
        -------
        BeliefNet
            The new net.

        Examples
        --------
        >>> import pandas as pd
        >>> import bdl_pymc as bdl
        >>> frame = pd.DataFrame({"smokes": ["no", "yes", "no"], "coughs": ["no", "yes", None]})
        >>> bdl.BeliefNet.from_arcs([("smokes", "coughs")], frame).states["coughs"]
        ('no', 'yes')
        """
        parents: dict[str, list[str]] = {}
        for arc in arcs:
            if isinstance(arc, str) or len(arc) not in (1, 2):
                raise BDLError(f"An arc is a (parent, child) pair, not {arc!r}.")
            # A frame's columns may be labelled by numbers.
            names = [name if isinstance(name, str) else label(name) for name in arc]
            for variable in names:
                parents.setdefault(variable, [])
            if len(names) == 2 and names[0] not in parents[names[1]]:
                parents[names[1]].append(names[0])
        if not isinstance(frame, pd.DataFrame):
            raise BDLError(f"States are taken from a pandas DataFrame, not {type(frame).__name__}.")
        variables = list(parents) or [label(name) for name in frame if name != OWN_WEIGHT_COLUMN]
        table = MissingCodes(Table.of(frame), missing).emptied(variables)
        found = declared_states(table, variables, states)
        found |= states_from_frame(table.frame, [v for v in variables if v not in found])
        return cls({v: found[v] for v in variables}, parents, prior, costs)

    def replace(self, **changes: Any) -> BeliefNet:
        """Copy the net with some of the constructor's arguments replaced, each as a whole.

        A variable that new `costs` or a new `prior` leaves out goes back to the default, with a
        warning if it had anything else. `prior=Pooled()` pools every table that is learned on its
        own, and keeps structural zeros, known tables and ties. An `UnknownGraph` as the `parents`
        drops the prior and the tables, which belong to one graph.

        Parameters
        ----------
        **changes
            Any of `states`, `parents`, `prior`, `costs`, `tables`, `study` and `undecided`.

        Returns
        -------
        BeliefNet
            The copy.

        Examples
        --------
        >>> import bdl_pymc as bdl
        >>> net = bdl.BeliefNet({"A": [0, 1], "B": [0, 1]}, costs={"A": 5})
        >>> dict(net.replace(costs={**net.costs, "B": 2}).costs)
        {'A': 5.0, 'B': 2.0}
        """
        arguments = ["states", "parents", "costs", "study"]
        if not self.graph and not UnknownGraph.among(changes.get("parents")):
            arguments += ["prior", "tables"]
        elif not self.graph and "prior" not in changes and self != self.replace(prior=None):
            warn(f"An unknown graph has a prior of its own, in place of {self.prior_description}.")
        if isinstance(changes.get("prior"), Pooled) and changes["prior"] == Pooled():
            changes["prior"] = self._pooled(reshaped="states" in changes or "parents" in changes)
        if self.study.learned and isinstance(changes.get("study"), Mapping):
            changes["study"] = {"learned": True, **changes["study"]}  # the graph is still that one
        copy = BeliefNet(**({name: getattr(self, name) for name in arguments} | changes))
        if "undecided" not in changes:  # an arc that has been turned or removed is decided
            kept = () if copy.graph else copy.arcs
            vars(copy)["undecided"] = tuple(arc for arc in self.undecided if arc in kept)
        for name in ("costs",) if self.graph else ("costs", "prior"):
            self._warn_of_resets(name, changes.get(name), copy)
        return copy

    def beside_hidden(self, codes: np.ndarray) -> BeliefNet:
        """Give a flat prior to each table that was pooled by default and has only hidden parents.

        Pooling pulls the classes of a hidden variable towards each other, where chains then stick.
        """
        if not len(codes):
            return self
        is_hidden = dict(zip(self.variables, (codes < 0).all(axis=0), strict=True))
        flat = [
            name
            for name, variable in self.specification.items()
            if variable.prior.is_default
            and variable.parents
            and all(map(is_hidden.get, variable.parents))
        ]
        return self.replace(prior={**self.prior, **dict.fromkeys(flat, 1)}) if flat else self

    def _pooled(self, reshaped: bool) -> Any:
        if reshaped:  # the present zeros need not fit the new tables
            return Pooled()
        return self._keeping_ties(
            {v: Pooled(allowed) for v, allowed in self.unflatten(self.allowed).items()}
        )

    def _keeping_ties(self, prior: dict[str, Any]) -> dict[str, Any]:
        """Known, tied and regression tables are part of the model, and outlast a new prior."""
        kinds = self._view(lambda variable: variable.prior)
        return prior | {
            v: kind
            for v, kind in kinds.items()
            if kind.source or kind.varies_by_case or not kind.is_learned
        }

    def _warn_of_resets(self, argument: str, given: Any, copy: BeliefNet) -> None:
        if not hasattr(given, "items"):
            return
        before, after = getattr(self, argument), getattr(copy, argument)
        left_out = [v for v in after if v in before and v not in given]
        if lost := [v for v in left_out if not np.array_equal(before[v], after[v])]:
            warn(
                f"`replace` has reset the {argument} of {listing(lost)} to the default. To keep "
                f"what you do not name, pass {argument}={{**net.{argument}, ...}}."
            )

    def with_prior(self, strength: float, center: str = "uniform") -> BeliefNet:
        """Copy the net with a prior that is worth a given number of cases.

        The copy keeps structural zeros, known tables and ties.

        Parameters
        ----------
        strength
            The number of cases that the prior is worth.
        center
            "uniform" spreads those cases evenly (the BDeu prior), and "tables" spreads them
            according to the net's known tables (the BDe prior).

        Returns
        -------
        BeliefNet
            The copy.

        Examples
        --------
        >>> import bdl_pymc as bdl
        >>> bdl.BeliefNet({"A": [0, 1]}).with_prior(10).prior["A"]
        array([5., 5.])
        """
        counts = priors.equivalent_sample(self.layout, self.allowed, self._theta, strength, center)
        return self.replace(prior=self._keeping_ties(self.unflatten(counts)))

    def sample(self, size: int, random_seed: Any = None) -> pd.DataFrame:
        """Draw complete cases from the known tables.

        Parameters
        ----------
        size
            The number of cases.
        random_seed
            A number or a NumPy generator, which makes the result repeatable.

        Returns
        -------
        pandas.DataFrame
            One row for each case, and one column for each variable.

        Examples
        --------
        >>> import bdl_pymc as bdl
        >>> bdl.BeliefNet({"A": ["no", "yes"]}, tables={"A": [0, 1]}).sample(2)["A"].tolist()
        ['yes', 'yes']
        """
        size = whole_number("size", size, 0)
        self.require_graph()
        if self._theta is None:
            raise BDLError("This net has no known tables to sample from. Give it `tables`.")
        rng = validation.generator(random_seed)
        return self.decode(self.layout.sample_cases(self._theta, size, rng))

    @property
    def arcs(self) -> tuple[tuple[str, str], ...]:
        return tuple((parent, v) for v in self.variables for parent in self.parents[v])

    @cached_property
    def prior_description(self) -> str:
        """The prior in a few words, for output."""
        if self.graph:
            return self.graph.description
        return priors.describe(self.specification, self.layout, self.flat_prior, self._theta)

    @cached_property
    def layout(self) -> Layout:
        return Layout.of(
            self.cards.tolist(),
            [[self.index(parent) for parent in self.parents[v]] for v in self.variables],
        )

    @cached_property
    def flat_prior(self) -> np.ndarray:
        """The counts (F,) of all tables. Unless the net `is_dirichlet`, some are only a centre."""
        return frozen(self.flatten(self._view(lambda variable: variable.prior.counts)))

    @cached_property
    def allowed(self) -> np.ndarray:
        """A mask (F,) of the entries that are no structural zeros."""
        return frozen(self.flat_prior > 0)

    @cached_property
    def free(self) -> np.ndarray:
        """A mask (F,) of the entries that are to be learned: not known, nor fixed at 0 or 1."""
        learned = np.array([variable.prior.is_learned for variable in self.specification.values()])
        has_rivals = self.layout.row_totals(self.allowed.astype(int)) > 1
        return frozen(self.allowed & has_rivals & learned[self.layout.entry_variable])

    @property
    def is_certain(self) -> bool:
        """Whether nothing in it is left to learn."""
        return not self.graph and not self.free.any()

    @cached_property
    def centre(self) -> np.ndarray:
        """The tables (F,) at the centre of the prior. Entries that are not `free` stay there."""
        return frozen(self.layout.normalize(self.flat_prior))

    @cached_property
    def is_dirichlet(self) -> bool:
        """Whether the prior is a plain product of Dirichlets, with the counts `flat_prior`."""
        kinds = [variable.prior for variable in self.specification.values()]
        return not self.graph and all(kind.is_dirichlet for kind in kinds)

    def require_dirichlet(self, subject: str, advice: str) -> None:
        self.require_graph()
        for name, variable in self.specification.items():
            if not variable.prior.is_dirichlet:
                raise BDLError(
                    f"{subject} needs Dirichlet counts for every table, but that of {name} is "
                    f"{variable.prior.description}. {advice} Or give the net flat counts, with "
                    "prior=1 (--prior flat)."
                )

    @cached_property
    def source_entries(self) -> np.ndarray:
        """The entry to which each (F,) is tied. That is itself, unless its table is `SameAs`."""
        kinds = self._view(lambda variable: variable.prior)
        entries = self.unflatten(np.arange(self.layout.size))
        return frozen(self.flatten({v: entries[table_owner(kinds, v)] for v in self.variables}))

    def tied_counts(self, counts: np.ndarray) -> np.ndarray:
        """Move the counts (F,) of each tied table to its source."""
        return np.bincount(self.source_entries, counts, minlength=self.layout.size)

    @cached_property
    def hyperparameter_places(self) -> dict[str, slice]:
        """The places of each table's hyperparameters, if it has any, among all H of them."""
        places, start = {}, 0
        for name, variable in self.specification.items():
            if size := sum(part.size for part in variable.prior.hyperparameters):
                places[name] = slice(start, start + size)
                start += size
        return places

    @cached_property
    def hyperparameter_count(self) -> int:
        return max((places.stop for places in self.hyperparameter_places.values()), default=0)

    @property
    def _theta(self) -> np.ndarray | None:
        return None if self.tables is None else self.flatten(self.tables)

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {variable: position for position, variable in enumerate(self.variables)}

    def index(self, variable: str) -> int:
        """The position of a variable; an unknown one is refused."""
        if not isinstance(variable, str) or variable not in self._positions:
            if isinstance(variable, str) and variable in self.covariates:
                raise BDLError(
                    f"{variable} is a covariate, which is never modelled or bought. To make it a "
                    "variable of the net, give it states or a price when you start the study."
                )
            raise BDLError(
                f"The net has no variable {variable!r}. "
                + suggest(variable, self.variables + self.covariates)
            )
        return self._positions[variable]

    def state_index(self, variable: str, state: object) -> int:
        """The position of a state, matched by label; an unknown one is refused."""
        states = self.values_of(variable)
        position = find_state(state, states)
        if position is None:
            raise BDLError(f"{variable} has no state {state!r}. {suggest(state, states)}")
        return position

    def shape(self, variable: str) -> tuple[int, ...]:
        return self.specification[variable].family.shape

    def flatten(self, tables: Mapping[str, np.ndarray]) -> np.ndarray:
        """Join one table for each variable into one vector, in `layout` order."""
        return np.concatenate([np.ravel(tables[v]) for v in self.variables])

    def unflatten(self, flat: np.ndarray) -> dict[str, np.ndarray]:
        """Split (..., F) into one array (..., *parents, variable) a variable."""
        return {
            v: flat[..., self.layout.table(i)].reshape(*flat.shape[:-1], *self.shape(v))
            for i, v in enumerate(self.variables)
        }

    def decode(self, codes: np.ndarray, ids: pd.Index | None = None) -> pd.DataFrame:
        """Turn state positions (N, V), with -1 for an empty cell, into categorical columns."""
        columns = {
            v: pd.Categorical.from_codes(codes[:, i], list(self.states[v]))
            for i, v in enumerate(self.variables)
        }
        return pd.DataFrame(columns, index=pd.RangeIndex(len(codes)) if ids is None else ids)

    def conditions(self, variable: str) -> list[str]:
        """Spell the parents' states in each row, as " | A=no, B=low". A root's row gets ""."""
        specified = self.specification[variable]
        if specified.prior.covariates:
            return [
                f"{row}, a typical case" if row else " | a typical case"
                for row in specified.family.conditions()
            ]
        return specified.family.conditions()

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
        states = {v: scales.to_plain(states) for v, states in self.states.items()}
        parents: Any
        if self.graph:
            parents, prior = self.graph.to_plain(), None
        else:
            parents = {v: list(parents) for v, parents in self.parents.items()}
            prior = {v: variable.prior.to_plain() for v, variable in self.specification.items()}
        return {
            "states": states,
            "parents": parents,
            "prior": prior,
            "costs": dict(self.costs),
            "tables": self.tables and {v: table.tolist() for v, table in self.tables.items()},
            "study": self.study.to_plain(),
            "undecided": [list(arc) for arc in self.undecided],
        }

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError("A BeliefNet is immutable. Use `replace` or `with_prior`.")

    def __reduce__(self) -> tuple[Any, ...]:
        return _restored, (self.to_dict(), self._covariates, self.plain_encodings())

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, BeliefNet)
            and self.variables == other.variables
            and self.to_dict() == other.to_dict()
        )

    def __hash__(self) -> int:
        return hash((self.variables, self.graph or self.arcs))

    def __repr__(self) -> str:
        graph = "and an unknown graph"
        if not self.graph:
            graph = f"{len(self.arcs)} arcs, {self.layout.size:,} CPT entries"
        size = len(self.variables)
        return f"<BeliefNet: {size} variables, {graph}; prior: {self.prior_description}>"

    def _repr_html_(self) -> str:
        rows = {
            name: [
                listing(variable.states),
                listing(variable.parents),
                variable.prior.description,
                variable.cost,
            ]
            for name, variable in self.specification.items()
        }
        columns = ["states", "parents", "table", "cost"]
        table = pd.DataFrame.from_dict(rows, orient="index", columns=columns)
        return as_html(self, table[["states", "cost"]] if self.graph else table)


def _restored(
    plain: dict[str, Any], covariates: pd.DataFrame | None, encodings: dict[str, Any] | None = None
) -> BeliefNet:
    return BeliefNet(**plain).for_cases(covariates, encodings)
