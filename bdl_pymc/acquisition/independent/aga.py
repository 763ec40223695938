"""The adaptive greedy algorithm: probe, see the outcome, and choose again.

    next probe = the variable i with the greatest (J_i(0) - J_i(1)) / cost_i

Each risk curve J_i is that of the variable's posterior so far.

References
----------
Li, Poczos, Szepesvari and Greiner (2010). Budgeted distribution learning of belief net
parameters. ICML, section 3.2.
"""

from collections.abc import Iterable, Sequence


def aga_choice(variables: Iterable[int], gains: Sequence[float], costs: Sequence[float]) -> int:
    """The variable whose next probe gains most for its cost, given all outcomes so far."""
    return max(variables, key=lambda variable: gains[variable] / costs[variable])
