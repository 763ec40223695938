"""IGA, AGA and the optimal policy as rules for the next purchase, in a net with no arcs."""

import math
import operator
from collections.abc import Callable
from functools import lru_cache

from bdl_pymc.acquisition.independent.aga import aga_choice
from bdl_pymc.acquisition.independent.optimal_policy import Induction
from bdl_pymc.acquisition.independent.problem import Problem, refuse_arcs
from bdl_pymc.acquisition.independent.risk_curves import DirichletRisk, dirichlet_decrement
from bdl_pymc.acquisition.policies.state import Cell, StudyState
from bdl_pymc.errors import BDLError

_solved = lru_cache(maxsize=4)(Induction)


def iga(study: StudyState) -> Cell:
    """IGA's probes in order: it counts what it has bought, but ignores the outcomes."""

    def gain(variable: str) -> float:
        start = study.starting_counts[variable]
        bought = sum(study.counts[variable]) - sum(start)
        return dirichlet_decrement(_posterior(study, variable, start), bought)

    return _best(study, "iga", gain)


def aga(study: StudyState) -> Cell:
    """The best next probe for its cost under the present posterior."""
    return _best(
        study, "aga", lambda v: dirichlet_decrement(_posterior(study, v, study.counts[v]), 0)
    )


def optimal(study: StudyState) -> Cell | None:
    """The best possible sequential policy, for small problems."""
    _check(study, "optimal")
    if study.market.new_cases < math.inf or study.market.enrolment_cost:
        raise BDLError('The policy "optimal" needs new cases without a cap or an enrolment cost.')

    start = {v: _posterior(study, v, seen) for v, seen in study.starting_counts.items()}
    problem = Problem.of({v: DirichletRisk(a) for v, a in start.items()}, study.budget, study.costs)
    # One probe at a time, as the induction adds them, so that the counts agree to the last bit.
    now = {variable: list(counts) for variable, counts in start.items()}
    for purchase in study.purchases:
        now[purchase.variable][purchase.state] += 1
    choice = _solved(problem).choice(tuple(map(DirichletRisk, now.values())))
    if choice is None:
        return None
    return study.next_rows[problem.names[choice]], problem.names[choice]


def _posterior(study: StudyState, variable: str, seen: tuple[int, ...]) -> tuple[float, ...]:
    return tuple(map(operator.add, study.net.prior[variable].tolist(), seen))


def _best(study: StudyState, name: str, gain: Callable[[str], float]) -> Cell:
    _check(study, name)
    cells = [(row, variable) for variable, row in study.next_rows.items()]
    gains, prices = [gain(v) for v in study.next_rows], [study.price(*cell) for cell in cells]
    return cells[aga_choice(range(len(cells)), gains, prices)]


def _check(study: StudyState, name: str) -> None:
    refuse_arcs(study.net, f"The policy {name!r}", 'Use "greedy".')
    if study.target is not None:
        raise BDLError(f'The policy {name!r} takes no target. Use "greedy".')
