"""The adaptive greedy algorithm of the paper's section 3.2."""

from collections.abc import Iterable, Sequence


def aga_choice(variables: Iterable[int], gains: Sequence[float], costs: Sequence[float]) -> int:
    """The variable whose next probe gains most for its cost, given all outcomes so far."""
    return max(variables, key=lambda variable: gains[variable] / costs[variable])
