"""IGA, AGA and the optimal policy as rules for the next purchase, in a net with no arcs."""

from functools import lru_cache

from bdl_pymc.acquisition.independent.aga import aga_choice
from bdl_pymc.acquisition.independent.optimal_policy import Induction
from bdl_pymc.acquisition.independent.problem import AllocationProblem, refuse_arcs
from bdl_pymc.acquisition.independent.risk_curves import DirichletRisk, dirichlet_decrement
from bdl_pymc.acquisition.policies.state import Cell, StudyState
from bdl_pymc.errors import BDLError

_solved = lru_cache(maxsize=4)(Induction)


def iga(study: StudyState) -> Cell:
    """IGA's probes in order: it counts what it has bought, but ignores the outcomes."""
    _check(study, "iga")
    start, bought = study.starting_counts, study.probes
    return _best(study, [dirichlet_decrement(start[v], bought[v]) for v in study.next_rows])


def aga(study: StudyState) -> Cell:
    """The best next probe for its cost under the present posterior."""
    _check(study, "aga")
    return _best(study, [dirichlet_decrement(study.counts[v], 0) for v in study.next_rows])


def optimal(study: StudyState) -> Cell | None:
    """The best possible sequential policy, for small problems."""
    _check(study, "optimal")
    if not study.problem.enrols_freely:
        raise BDLError('The policy "optimal" needs new cases without a cap or an enrolment cost.')

    start = {v: DirichletRisk(counts) for v, counts in study.starting_counts.items()}
    problem = AllocationProblem.of(start, study.budget, study.costs)
    choice = _solved(problem).choice(tuple(map(DirichletRisk, study.counts.values())))
    if choice is None:
        return None
    return study.next_rows[problem.names[choice]], problem.names[choice]


def has_closed_form(study: StudyState) -> bool:
    """Whether these policies apply."""
    return study.target is None and study.net.is_dirichlet and not any(study.net.parents.values())


def _best(study: StudyState, gains: list[float]) -> Cell:
    cells = [(row, variable) for variable, row in study.next_rows.items()]
    return cells[aga_choice(range(len(cells)), gains, [study.price(*cell) for cell in cells])]


def _check(study: StudyState, name: str) -> None:
    refuse_arcs(study.net, f"The policy {name!r}", 'Use "greedy".')
    study.net.require_dirichlet(f"The policy {name!r}", 'Use "greedy".')
    if study.target is not None:
        raise BDLError(f'The policy {name!r} takes no target. Use "greedy".')
