"""The states of a column that has no result yet, as far as the question shows them."""

import shlex
from collections.abc import Sequence

from bdl_pymc.data.cells import opposite
from bdl_pymc.data.labels import folded, natural_order
from bdl_pymc.data.words import YES_OR_NO
from bdl_pymc.errors import BDLError
from bdl_pymc.questions.outline import Outline

A_NUMBER = "number"  # in place of a column's states, this says that it is a number


def says_number(states: object) -> bool:
    """Say whether declared states are just that word, which a flag gives as a list."""
    if isinstance(states, str):
        return states == A_NUMBER
    return isinstance(states, list) and states == [A_NUMBER]


def is_asked_as_number(name: str, outlines: Sequence[Outline]) -> bool:
    if any(name in each.states or name in each.levels for each in outlines):
        return False
    return any(name in each.numbers or name in each.thresholds for each in outlines)


def states_asked(name: str, outlines: Sequence[Outline]) -> list[str]:
    """Give the states of an empty column, or stop if the questions leave them open.

    Only a word such as "yes" or "pos" shows them, since beside "mild" there may be any number more.
    """
    named = [state for each in outlines for state in each.states.get(name, [])]
    named += [state for each in outlines for state in each.levels.get(name, [])]
    if named:
        states = sorted([named[0], opposite(named[0])], key=natural_order)
        is_yes_or_no = any(folded(named[0]) in pair for pair in YES_OR_NO)
        if is_yes_or_no and set(map(folded, named)) <= set(map(folded, states)):
            return states
    raise BDLError(
        f"The column {name!r} is empty, and the question does not show what it will hold.\n"
        f"  List its states: --states {shlex.quote(f'{name}=A,B')} "
        f"(states={{{name!r}: ['A', 'B']}}).\n"
        f"  Or say that it is a number: --states {shlex.quote(f'{name}={A_NUMBER}')} "
        f"(states={{{name!r}: {A_NUMBER!r}}})."
    )
