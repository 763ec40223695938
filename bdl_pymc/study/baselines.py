"""The policies that a plan is compared with: whole cases, random cells and two-phase designs."""

from collections import deque
from collections.abc import Sequence

from bdl_pymc.model_based.fisher import baselines as classical
from bdl_pymc.model_based.plug_in import PlugIn
from bdl_pymc.study.state import REFIT_AT, Cell, StudyState


def round_robin(study: StudyState) -> Cell:
    """Complete one case after another, each in the net's order of variables."""
    rows, place = study.next_rows, study.place_in_queue
    variable = min(rows, key=lambda variable: place[rows[variable]])
    return rows[variable], variable


def random(study: StudyState) -> Cell:
    """A variable at random, in a random one of the cases that lack it, one new case among them."""
    variables = list(study.next_rows)
    variable = variables[int(study.rng.random() * len(variables))]
    rows = study.rows(variable)
    return rows[int(study.rng.random() * len(rows))], variable


def random_cell(study: StudyState) -> Cell:
    """Any cell on offer, with equal probability. The cells of one new case are among them."""
    rows = {variable: study.rows(variable) for variable in study.next_rows}
    ticket = int(study.rng.random() * sum(map(len, rows.values())))
    for variable, open_rows in rows.items():
        if ticket < len(open_rows):
            return open_rows[ticket], variable
        ticket -= len(open_rows)
    raise AssertionError("a policy is asked only while something is on offer")


class Balanced:
    """Complete equally many cases in each stratum. After the cohort, buy whole new cases."""

    refit_at: Sequence[float] = ()

    def __init__(self) -> None:
        self._rows: deque[int] = deque()
        self._end_of_wave = 0.0
        self._begun: int | None = None

    def __call__(self, study: StudyState) -> Cell:
        while (cell := self._next_cell(study)) is None:
            if study.spent >= self._end_of_wave:
                self._rows = deque(self._order(study)(study.rng).tolist())
                self._end_of_wave = study.end_of_round(self.refit_at if self._rows else ())
            if not self._rows:
                return round_robin(study)
            self._begun = self._rows.popleft()
        return cell

    def _next_cell(self, study: StudyState) -> Cell | None:
        row = self._begun
        if row is None:
            return None
        return next(((row, v) for v in study.next_rows if study.on_offer(row, v)), None)

    def _order(self, study: StudyState) -> classical.Order:
        return classical.balanced(study.present_problem())


class Neyman(Balanced):
    """Neyman allocation on influence functions, in waves that each use the results so far."""

    refit_at = REFIT_AT

    def _order(self, study: StudyState) -> classical.Order:
        problem = study.present_problem()
        if not problem.for_sale.any():
            return classical.balanced(problem)  # which is empty, and needs no draws
        return classical.neyman(PlugIn(study.draws().resampled(problem.cases)), problem)
