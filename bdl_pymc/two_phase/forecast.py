"""The forecast for answers that come from the cases, from the variance of a two-phase sample.

Shapes: N cases, V variables, O offers, and P purchases, each of which is an offer or a new case.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from bdl_pymc.buying.forecast import Advance, CellGains, Curve, Forecast, Workload
from bdl_pymc.buying.plan import Plan, Trajectory
from bdl_pymc.buying.problem import MAX_PURCHASES, Problem, too_many_purchases
from bdl_pymc.buying.protocol import Protocol
from bdl_pymc.buying.sampling import systematic_sample
from bdl_pymc.constants import SMALL_PILOT
from bdl_pymc.data.design import Round, Status
from bdl_pymc.questions.estimator import Answering
from bdl_pymc.questions.question import Question, causal_caveats
from bdl_pymc.two_phase.aims import Aims
from bdl_pymc.two_phase.aipw import AIPW
from bdl_pymc.two_phase.allocation import Allocation, Allocator
from bdl_pymc.two_phase.estimator import CaseEstimator, Imputation
from bdl_pymc.two_phase.protocols import two_phase_protocol

_POINTS = 33  # at which a plan's forecast is worked out
_BUNDLE_CAVEAT = (
    "Cells of one case that are needed together share their gain, so buy them together."
)


class TwoPhase(Forecast):
    """The `estimator` supplies the influence functions and the propensities so far."""

    name = "two-phase"
    uses_survey_design = True
    why_not_simulated = (
        "This study's answers come from its cases, and a simulation cannot play that out."
    )

    def __init__(
        self,
        answers: Answering,
        estimator: CaseEstimator,
        problem: Problem,
        watched: Sequence[Question] | None = None,
    ) -> None:
        super().__init__(answers, problem, watched)
        self.estimator = estimator

    @cached_property
    def aims(self) -> Aims:
        return Aims(self.answers, self.estimator, self.problem, self.watched)

    @cached_property
    def allocator(self) -> Allocator:
        return Allocator(self.estimator, self.aims)

    @property
    def is_rough(self) -> bool:
        return self.allocator.fewest_tested < SMALL_PILOT

    def plan(
        self,
        budget: float,
        rng: np.random.Generator,
        bundles: bool = True,
        advance: Advance = float,
    ) -> Plan:
        """A sample with Neyman's probabilities, in random order after any never-tested groups."""
        problem = self.problem
        problem.refuse_if_endless()
        allocator = self.allocator
        if allocator.most_enrolled(budget) > MAX_PURCHASES:
            raise too_many_purchases(budget)
        allocation = allocator.within(budget)
        inclusion, enrolled = allocation.inclusion, int(allocation.enrolled)

        # Listed by their probabilities, the sample spreads evenly over the likely and the unlikely.
        listed = np.lexsort((rng.random(len(inclusion)), inclusion))
        offers = systematic_sample(inclusion, allocator.prices, rng.random(), listed)
        comes_first = np.append(allocator.lacks_positivity[offers], np.zeros(enrolled))
        order = np.argsort(rng.random(len(comes_first)) - comes_first)

        def in_order(of_offers: np.ndarray, of_new_case: np.ndarray | float) -> np.ndarray:
            of_new_cases = np.broadcast_to(of_new_case, (enrolled, *of_offers.shape[1:]))
            return np.concatenate([of_offers[offers], of_new_cases])[order]

        rows = in_order(allocator.rows, 0)
        rows[order >= len(offers)] = len(problem.for_sale) + np.arange(enrolled)
        cells = in_order(allocator.cells, allocator.in_new_cases)
        prices = in_order(allocator.prices, allocator.case_price)
        purchase, variables = np.nonzero(cells)

        caveats = causal_caveats(problem.loss.queries)
        if enrolled:
            caveats += self.aims.new_case_caveats
        is_idle = not len(rows) and problem.for_sale.any() and not allocator.deviations.any()
        return Plan(
            self.name,
            problem,
            rows[purchase],
            variables,
            in_order(inclusion, 1.0)[purchase],
            self._trajectory(allocation, cells, prices),
            caveats,
            stopped=problem.nothing_informs if is_idle else None,
            samples=self._samples(allocation, offers),
        )

    def gains(self, top: int | None) -> CellGains:
        """The cells of a bundle share its gain, in proportion to their prices."""
        problem, allocator, size = self.problem, self.allocator, len(self.problem.for_sale)
        bundles = np.vstack([allocator.cells, allocator.in_new_cases])
        bundle_rows = np.append(allocator.rows, size)
        bundle, variables = np.nonzero(bundles)
        prices = problem.cell_prices(variables, enrols=bundle_rows[bundle] == size) + 1e-100
        shares = prices / np.bincount(bundle, prices)[bundle]
        by_cell = np.zeros((size + 1, len(problem.costs)))
        by_cell[bundle_rows[bundle], variables] = allocator.gains()[bundle] * shares

        in_new_case = np.isfinite(problem.costs) & bool(problem.new_cases)
        rows, variables = np.nonzero(np.vstack([problem.for_sale, in_new_case]))
        gains, doubts = by_cell[rows, variables], []
        if len(gains) and not gains.any():
            doubts.append(f"Every gain is zero. {problem.nothing_informs}")
        caveats = [_BUNDLE_CAVEAT] if (bundles.sum(axis=1) > 1).any() else []
        mcse = gains * self.aims.relative_errors[0]
        return CellGains(rows, variables, gains, mcse, gains > 0, gains, doubts, caveats)

    def curve(self, budgets: np.ndarray, design: str, rng: np.random.Generator) -> Curve:
        if design == "planned":
            allocations = [self.allocator.best(budget) for budget in budgets]
        else:
            allocations = [self.allocator.unplanned(budget, design) for budget in budgets]
        values = np.array([self.allocator.after(allocation) for allocation in allocations])
        return Curve(values, values * self.aims.relative_errors)

    def protocol(self, budget: float, cap: float, max_gap: float | None) -> Protocol:
        assert isinstance(self.estimator, AIPW | Imputation)  # a first round refuses instead
        return two_phase_protocol(self.estimator, self.aims, budget, cap, max_gap)

    def workload(self, budget: float, rng: np.random.Generator) -> Workload:
        allocator = self.allocator
        inclusion, enrolled, _ = allocator.best(budget)
        tests = inclusion @ allocator.cells + enrolled * allocator.in_new_cases
        present_cases = np.bincount(allocator.rows, inclusion).clip(0, 1).sum()
        return Workload(tests, present_cases, enrolled)

    def _samples(self, allocation: Allocation, offers: np.ndarray) -> tuple[Round, ...]:
        """What the study must remember of a sample of the offers, for each variable in them."""
        allocator, net, cases = self.allocator, self.problem.net, self.problem.cases
        samples = []
        for variable in np.flatnonzero(allocator.cells[offers].any(axis=0)).tolist():
            name, is_offered = net.variables[variable], allocator.cells[:, variable]
            status = np.full(len(cases.ids), Status.UNAVAILABLE, dtype=np.int8)
            status[cases.codes[:, variable] >= 0] = Status.HAD
            if cases.pending is not None:
                status[cases.pending[:, variable]] = Status.HAD
            status[allocator.rows[is_offered]] = Status.OPEN
            status[allocator.rows[offers[is_offered[offers]]]] = Status.DRAWN
            sample = Round(0, "", name, allocator.inclusion_if_open(allocation, variable), status)
            if cases.clusters is not None and name in net.study.per_cluster:
                # It is sold in a cluster's first row, and then holds for all.
                _, first_rows = np.unique(cases.clusters, return_index=True)
                sample = sample.of_rows(first_rows[cases.clusters])
            samples.append(sample)
        return tuple(samples)

    def _trajectory(
        self, allocation: Allocation, cells: np.ndarray, prices: np.ndarray
    ) -> Trajectory:
        """A start of the purchases, with their cells (P, V), is a sample with less probability."""
        shares = np.linspace(0, 1, _POINTS)
        points = [
            self.allocator.after(
                Allocation(share * allocation.inclusion, share * allocation.enrolled)
            )
            for share in shares
        ]
        # Between those points, precisions grow about in step with the purchases.
        precisions = 1 / (np.array(points) + 1e-300)
        done = np.linspace(0, 1, len(prices) + 1)
        values = 1 / np.column_stack([np.interp(done, shares, column) for column in precisions.T])
        return Trajectory(
            cells=np.append(0, cells.sum(axis=1).cumsum()),
            spent=np.append(0, prices.cumsum()),
            values=values,
            relative_errors=self.aims.relative_errors,
            is_rough=(np.arange(len(done)) >= 2 * SMALL_PILOT) & self.is_rough,
        )
