"""Tables that are one: the cases of all of them count towards it."""

from typing import Any, Self

import numpy as np

from bdl_pymc.errors import BDLError, listing
from bdl_pymc.network.family import Family
from bdl_pymc.network.tables.kind import TableBuilder, TableKind


class SameAs(TableKind):
    """A prior that gives a variable the table of another, such as a rater's second reading.

    Parameters
    ----------
    variable
        The other variable. The two must have the same states, and so must their parents, taken in
        order. The parents themselves may differ.

    Examples
    --------
    >>> import bdl_pymc as bdl
    >>> states = dict.fromkeys(["grade", "first", "second"], ["low", "high"])
    >>> parents = {"first": ["grade"], "second": ["grade"]}
    >>> bdl.BeliefNet(states, parents, {"second": bdl.SameAs("first")}).prior["second"]
    SameAs('first')
    """

    key = "same_as"
    description = "tied to another table"
    source: str
    _table: TableKind  # of the source

    def __init__(self, variable: str) -> None:
        if not isinstance(variable, str):
            raise BDLError(f"SameAs takes the name of a variable, not {variable!r:.80}.")
        self.source = variable

    def checked(self, family: Family, source: tuple[Family, TableKind] | None) -> Self:
        assert source is not None
        other, table = source
        claim = f"{family.variable} cannot have the same table as {other.variable}"
        if table.varies_by_case:
            raise BDLError(f"{claim}: that is {table.description}, which cannot be shared.")
        if len(family.members) != len(other.members):
            raise BDLError(f"{claim}: they have different numbers of parents.")
        for axis, (ours, theirs) in enumerate(zip(family.states, other.states, strict=True)):
            if ours != theirs:
                raise BDLError(
                    f"{claim}: {family.members[axis]} has the states {listing(ours)}, where "
                    f"{other.members[axis]} has {listing(theirs)}."
                )
        tied = type(self)(self.source)
        tied._table = table
        return tied

    @property
    def counts(self) -> np.ndarray:
        return self._table.counts

    @property
    def is_learned(self) -> bool:
        return self._table.is_learned

    def in_model(self, model: TableBuilder) -> Any:
        return model.computed(model.table_of(self.source))

    def to_plain(self) -> dict[str, str]:
        return {self.key: self.source}

    def __repr__(self) -> str:
        return f"SameAs({self.source!r})"
