"""Stopping to ask about columns. Every stop offers to keep the column, and to leave it out."""

import shlex
from collections.abc import Iterable
from typing import NamedTuple

from bdl_pymc.errors import BDLError


class Stop(NamedTuple):
    """A doubt that only the user can settle. The texts complete the sentences of `describe`."""

    column: str
    doubt: str
    leave_out_if: str
    keep_if: str
    other_way: str = ""  # a whole sentence, which comes first

    def describe(self) -> str:
        name, quoted = self.column, shlex.quote(self.column)
        lines = [f"The column {name!r} {self.doubt}.", self.other_way]
        if self.leave_out_if:
            option = f"--leave-out {quoted} (leave_out=[{name!r}])"
            lines.append(f"If {self.leave_out_if}, leave it out: {option}.")
        if self.keep_if:
            lines.append(f"If {self.keep_if}, keep it: --keep {quoted} (keep=[{name!r}]).")
        return "\n  ".join(filter(None, lines))


def name_it_as(role: str, column: str, condition: str = "so") -> str:
    """Say how to give a column a role, which is "id", "weight" or "cluster"."""
    return (
        f"If {condition}, name it as the {role} column: --{role}-column {shlex.quote(column)} "
        f"({role}_column={column!r})."
    )


def ask(stops: Iterable[Stop]) -> None:
    """Raise all the doubts at once, one for each column, so that one more run settles them."""
    first: dict[str, Stop] = {}
    for stop in stops:
        first.setdefault(stop.column, stop)
    if first:
        raise BDLError("\n".join(stop.describe() for stop in first.values()))
