"""The classical two-phase designs as policies. After the cohort, they buy whole new cases."""

from collections import deque
from collections.abc import Sequence

from bdl_pymc.acquisition.planning import two_phase
from bdl_pymc.acquisition.policies.baselines import round_robin
from bdl_pymc.acquisition.policies.batches import REFIT_AT, end_of_round
from bdl_pymc.acquisition.policies.state import Cell, StudyState


class Balanced:
    """Complete equally many cases in each stratum."""

    refit_at: Sequence[float] = ()

    def __init__(self) -> None:
        self._rows: deque[int] = deque()
        self._end_of_wave = 0.0
        self._begun: int | None = None

    def __call__(self, study: StudyState) -> Cell:
        while (cell := self._next_cell(study)) is None:
            if study.spent >= self._end_of_wave:
                self._rows = deque(self._order(study)(study.rng).tolist())
                self._end_of_wave = end_of_round(study, self.refit_at if self._rows else ())
            if not self._rows:
                return round_robin(study)
            self._begun = self._rows.popleft()
        return cell

    def _next_cell(self, study: StudyState) -> Cell | None:
        row = self._begun
        if row is None:
            return None
        return next(((row, v) for v in study.next_rows if study.on_offer(row, v)), None)

    def _order(self, study: StudyState) -> two_phase.Order:
        return two_phase.balanced(study.present_problem())


class Neyman(Balanced):
    """Neyman allocation on influence functions, in waves that each use the results so far."""

    refit_at = REFIT_AT

    def _order(self, study: StudyState) -> two_phase.Order:
        problem = study.present_problem()
        if not problem.for_sale.any():
            return two_phase.balanced(problem)  # which is empty, and needs no draws
        return two_phase.neyman(study.draws().resampled(problem.cases), problem)
