"""All that a net says about one variable, and the way there from the constructor's arguments."""

import math
import numbers
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from bdl_pymc import validation
from bdl_pymc.data.scales import Bins, Ordered, from_plain
from bdl_pymc.errors import BDLError, TooLargeError, listing, suggest
from bdl_pymc.graphs import topological_order
from bdl_pymc.network.family import Family
from bdl_pymc.network.tables.dirichlet import Dirichlet
from bdl_pymc.network.tables.kind import TableKind
from bdl_pymc.network.tables.pooled import Pooled, can_be_pooled

DEFAULT_COST = 1.0
FLAT_COUNT = 1.0
MOST_FLAT_ENTRIES = 8


@dataclass(frozen=True, eq=False)
class Variable:
    """One variable's specification."""

    family: Family
    prior: TableKind
    cost: float  # of one cell; infinite if it is not for sale
    table: np.ndarray | None  # probabilities that came with the net, to sample from

    @property
    def states(self) -> tuple[str, ...]:
        return self.family.states[-1]

    @property
    def parents(self) -> tuple[str, ...]:
        return self.family.members[:-1]


def checked_variables(
    states: Any, parents: Any, prior: Any, costs: Any, tables: Any
) -> dict[str, Variable]:
    """The arguments of `BeliefNet`, checked and sorted out by variable."""
    families = _families(checked_states(states), parents)
    priors = _priors(families, by_variable(families, "prior", prior, None))
    prices = checked_costs(dict.fromkeys(families, DEFAULT_COST), costs)
    known = by_variable(families, "tables", tables, None)
    absent = [name for name, table in known.items() if table is None]
    if tables is not None and absent:
        raise BDLError(
            f"Known tables must cover every variable; none is given for {listing(absent)}."
        )
    return {
        name: Variable(
            family,
            prior=priors[name],
            cost=prices[name],
            table=None if tables is None else family.probabilities(known[name]),
        )
        for name, family in families.items()
    }


def checked_costs(present: Mapping[str, float], changes: Any) -> dict[str, float]:
    """Every variable's price: the present one, unless `changes` gives another."""
    if hasattr(changes, "keys") or changes is None:
        changes = {**present, **({} if changes is None else changes)}
    return {
        name: validation.checked_price(f"The cost of {name}", cost)
        for name, cost in by_variable(present, "costs", changes, None).items()
    }


def by_variable(names: Mapping[str, Any], what: str, given: Any, default: Any) -> dict[str, Any]:
    """An argument that is one value for all variables, or a mapping for some of them."""
    if given is None or isinstance(given, numbers.Real | TableKind | type):
        return dict.fromkeys(names, default if given is None else given)
    if not hasattr(given, "items"):
        raise BDLError(f"`{what}` must map variable names to values, but is {given!r}.")
    given = dict(given.items())
    for name in given:
        if name not in names:
            raise BDLError(
                f"`{what}` names {name!r}, which is not a variable. {suggest(name, names)}"
            )
    return {name: given.get(name, default) for name in names}


def _priors(families: Mapping[str, Family], given: Mapping[str, Any]) -> dict[str, TableKind]:
    kinds = {
        name: _default(families[name]) if prior is None else _kind_of(prior)
        for name, prior in given.items()
    }
    for name, kind in kinds.items():
        if variables := [column for column in kind.covariates if column in families]:
            raise BDLError(
                f"{variables[0]} is a variable of the net, so it cannot be a covariate of {name}. "
                "Make it a parent."
            )
    checked: dict[str, TableKind] = {}
    for name in sorted(kinds, key=lambda name: kinds[name].source is not None):  # sources first
        source = None
        if (origin := table_owner(kinds, name)) != name:
            source = families[origin], checked[origin]
        checked[name] = kinds[name].checked(families[name], source)
    return checked


def table_owner(kinds: Mapping[str, TableKind], name: str) -> str:
    """The variable at the end of a chain of tied tables; `name` itself if it is not tied."""
    chain = [name]
    while (source := kinds[chain[-1]].source) is not None:
        if source not in kinds:
            raise BDLError(
                f"The table of {chain[-1]} is to be the same as that of {source!r}, which is not a "
                f"variable. {suggest(source, kinds)}"
            )
        if source in chain:
            raise BDLError(f"Of the tied tables of {listing(chain)}, one needs a prior of its own.")
        chain.append(source)
    return chain[-1]


def _default(family: Family) -> TableKind:
    """A flat prior adds a case to every entry, which in all but a small table drowns the data."""
    if math.prod(family.shape) <= MOST_FLAT_ENTRIES or not can_be_pooled(family):
        return Dirichlet(FLAT_COUNT)
    pooled = Pooled()
    pooled.is_default = True
    return pooled


def _kind_of(prior: Any) -> TableKind:
    if isinstance(prior, type) and issubclass(prior, TableKind):
        raise BDLError(f"{prior.__name__} is a class. Give an instance: bdl.{prior.__name__}(...).")
    if isinstance(prior, dict) and len(prior) == 1 and next(iter(prior)) in TableKind.by_key:
        ((key, argument),) = prior.items()  # as `to_plain` wrote it
        return TableKind.by_key[key](argument)
    return prior if isinstance(prior, TableKind) else Dirichlet(prior)


def _families(states: Mapping[str, tuple[str, ...]], parents: Any) -> dict[str, Family]:
    families = {}
    for name, given in by_variable(states, "parents", parents, ()).items():
        its_parents = validation.as_tuple(given, f"The parents of {name}")
        for parent in its_parents:
            if not isinstance(parent, str) or parent not in states:
                raise BDLError(
                    f"{name} has the parent {parent!r}, which is not a variable. "
                    + suggest(parent, states)
                )
        validation.refuse_repeats(its_parents, f"{name} lists the parent")
        members = (*its_parents, name)
        families[name] = Family(members, tuple(states[member] for member in members))
    topological_order({name: family.members[:-1] for name, family in families.items()})
    _check_size(families)
    return families


def _check_size(families: Mapping[str, Family]) -> None:
    sizes = {name: math.prod(family.shape) for name, family in families.items()}
    parents = {name: len(family.members) - 1 for name, family in families.items()}
    if sum(sizes.values()) > validation.MAX_ENTRIES:
        largest = max(sizes, key=sizes.__getitem__)
        raise TooLargeError(
            f"The tables would hold more than the limit of {validation.MAX_ENTRIES:,} entries. "
            f"The largest is that of {largest}, with {parents[largest]} parents."
        )
    for name, count in parents.items():
        if count > validation.MAX_PARENTS:
            raise TooLargeError(
                f"{name} has {count} parents; the limit is {validation.MAX_PARENTS}."
            )


def checked_states(states: Mapping[str, Iterable[Any]]) -> dict[str, tuple[str, ...]]:
    if not isinstance(states, Mapping) or not states:
        raise BDLError("A net needs at least one variable: give `states` as {variable: [states]}.")
    checked = {}
    for variable, names in states.items():
        if not isinstance(variable, str) or not variable.strip():
            raise BDLError(
                f"A variable's name must be text and not blank, but one is {variable!r}."
            )
        labels = from_plain(names)
        if isinstance(labels, Bins) and not labels.cuts:
            raise BDLError(
                f"{labels!r} for {variable} needs a table to find its cut points: use "
                "`BeliefNet.from_arcs(arcs, frame, states=...)`. Or give them: Bins([40, 55])."
            )
        if not isinstance(labels, Ordered):
            labels = tuple(map(str, validation.as_tuple(labels, f"The states of {variable}")))
        if not labels or not all(label.strip() for label in labels):
            raise BDLError(f"{variable} needs at least one state, and none may be blank.")
        if len(labels) > validation.MAX_STATES:
            raise TooLargeError(
                f"{variable} has {len(labels):,} states; the limit is {validation.MAX_STATES:,}."
            )
        validation.refuse_repeats(labels, f"{variable} lists the state")
        checked[variable] = labels
    return checked
