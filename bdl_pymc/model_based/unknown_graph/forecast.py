"""The forecast under an unknown graph: single cells by reweighting, and plans by Bayes linear.

The probability of an arc is far from linear in the outcomes. So a plan aims at the dependence that
the arc stands for, and its forecast takes one more step. For each draw as the truth, it simulates
the linear estimate of that dependence after the purchases. The arc's remaining variance is then the
error of predicting it from the draws whose estimates are nearest.

Shapes: S draws, D factors, X designs and A aims.

References
----------
Strong, Oakley, Brennan and Breeze (2015), "Estimating the expected value of sample information
using the probabilistic sensitivity analysis sample", Medical Decision Making 35.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy.spatial import KDTree

from bdl_pymc.buying.forecast import CellGains, Curve
from bdl_pymc.buying.losses.graphs import ArcVariance, JointKL
from bdl_pymc.buying.problem import Problem
from bdl_pymc.buying.protocol import Protocol
from bdl_pymc.errors import BDLError
from bdl_pymc.model_based.bayes_linear.factors import FactorModel
from bdl_pymc.model_based.bayes_linear.forecast import BayesLinear
from bdl_pymc.model_based.fisher.reweighting import CellsOnSale, greedy_gains
from bdl_pymc.model_based.unknown_graph.estimator import plug_in
from bdl_pymc.model_based.unknown_graph.offers import GraphOffers
from bdl_pymc.network.unknown_graph import FIT_A_CHOSEN_GRAPH
from bdl_pymc.posterior.graph_draws import GraphPosterior, cell_probabilities
from bdl_pymc.propagation.layout import MISSING
from bdl_pymc.propagation.program import WANTED, wanting
from bdl_pymc.questions.estimator import Answering
from bdl_pymc.questions.question import Question

_FEATURES = 4  # of the estimated dependence, by which draws are near each other
_MOST_GROWTH = 3  # cells bought for each that is seen
_ONE_CELL = (
    "One cell may say nothing of an arc where many cases would, since a dependence may have either "
    "sign. A plan allows for that."
)


class GraphForecast(BayesLinear):
    why_not_simulated, is_rough = None, False
    posterior: GraphPosterior

    def gains(self, top: int | None) -> CellGains:
        posterior, cases, loss = self.posterior, self.posterior.cases, self.problem.loss
        if not loss.is_of_tables:
            return super().gains(top)
        cells = np.unique(cases.codes, axis=0).size
        draws = np.arange(len(posterior.draws))[posterior.affordable_draws(cells)]
        answers = self.answers
        if len(draws) < len(posterior.draws):
            posterior = posterior.picked(draws, cases)
            answers = plug_in(posterior)
        found = greedy_gains(answers, GraphCells(posterior, self.problem), top)
        # Then each complete case is likely under one draw alone, and seems to tell all about it.
        if isinstance(loss, JointKL) and loss.estimate(answers).mean > np.log(len(draws)) / 2:
            found.doubts.append(
                "So little is known that the draws cannot show these gains, and overstate them. "
                "Buy some whole cases first."
            )
        return found._replace(caveats=[_ONE_CELL] if loss.arc_questions else [])

    def curve(self, budgets: np.ndarray, design: str, rng: np.random.Generator) -> Curve:
        cells = self.problem.typical_purchases(budgets.max())
        self.is_rough = self.is_rough or cells > _safe_purchases(self.problem)
        return super().curve(budgets, design, rng)

    def protocol(self, budget: float, cap: float, max_gap: float | None) -> Protocol:
        raise BDLError(f"There is no protocol for an unknown graph. {FIT_A_CHOSEN_GRAPH}")

    def _model(self, watched: Sequence[Question]) -> FactorModel:
        offers = GraphOffers(self.posterior, self.problem)
        return _GraphFactors(self.answers, self.problem, offers, watched)


def _safe_purchases(problem: Problem) -> float:
    """Far from the present cases, most of what is learned is not linear in the outcomes."""
    if len(problem.loss.arc_questions) == len(problem.loss.names):  # their forecast is not linear
        return np.inf
    seen = int(np.count_nonzero(problem.cases.codes >= 0))
    return max(_MOST_GROWTH * seen, len(problem.costs))


class GraphCells(CellsOnSale):
    """Cells are of one kind if they are the same variable in cases that are just alike."""

    def __init__(self, posterior: GraphPosterior, problem: Problem) -> None:
        self.posterior, self.problem = posterior, problem
        on_sale = np.vstack(
            [problem.for_sale, np.isfinite(problem.costs) & bool(problem.new_cases)]
        )
        codes = np.pad(problem.cases.codes, [(0, 1), (0, 0)], constant_values=-1)
        self._patterns, pattern = np.unique(wanting(codes, on_sale), axis=0, return_inverse=True)
        is_kind = self._patterns == WANTED
        self.case, self.variable = np.nonzero(on_sale)
        self.kinds, self._is_kind = int(is_kind.sum()), is_kind
        self.kind = (is_kind.cumsum() - 1).reshape(is_kind.shape)[pattern[self.case], self.variable]

    def informative(self) -> np.ndarray:
        """Some graph may join any cell to the aim."""
        return np.ones(self.kinds, dtype=bool)

    def outcomes(self, wanted: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        is_wanted = self._is_kind.copy()
        is_wanted[self._is_kind] = wanted
        codes = wanting(np.maximum(self._patterns, MISSING), is_wanted)[is_wanted.any(axis=1)]
        kinds, cards = np.flatnonzero(wanted), self.problem.net.cards[np.nonzero(is_wanted)[1]]
        starts, done = cards.cumsum() - cards, 0
        for probabilities in cell_probabilities(self.posterior.nets, codes) if len(codes) else ():
            is_here = (starts >= done) & (starts < done + len(probabilities))
            yield kinds[is_here], starts[is_here] - done, probabilities
            done += len(probabilities)


class _GraphFactors(FactorModel):
    # J has hundreds of directions, and their covariances are kept for each block.
    most_blocks, batches = 8, 16
    most_of_an_aim, most_of_outcomes, draws_a_component = 150, 40, 8

    def __init__(
        self, answers: Answering, problem: Problem, offers: GraphOffers, watched: Sequence[Question]
    ) -> None:
        super().__init__(answers, problem, offers, watched)
        self._arcs = []
        for question in problem.loss.arc_questions:
            quantities = ArcVariance(question).quantities(answers)[self.draws]
            slopes = self.basis.T @ quantities / len(quantities)
            self._arcs.append((answers.draws(question)[self.draws], slopes))
        rng = answers.posterior.generator(None)
        self._noise = rng.standard_normal(self.basis.shape)

    def is_rough(self, cells: np.ndarray) -> np.ndarray:
        return cells > _safe_purchases(self.problem)

    def nonlinear(
        self, designs: Sequence[np.ndarray], remaining: np.ndarray, errors: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        total = self.factors.variances(np.zeros(self.offers.count, dtype=int))[0]
        arcs = [(answer, slopes) for answer, slopes in self._arcs if answer.var() > 0]
        is_only_arcs = len(self._arcs) == len(self.problem.loss.names)
        remaining, errors = remaining.copy(), errors.copy()
        for place, taken in enumerate(designs):
            if not arcs or not taken.any():
                continue
            left, axes = np.linalg.eigh(self.factors.covariance(taken))
            left = left.clip(0, 1)
            estimates = (self.basis @ axes) * (1 - left) + self._noise * np.sqrt(left * (1 - left))
            variance, error = remaining[place, 0] * total, 0.0
            if is_only_arcs:
                variance = 0.0
            for answer, slopes in arcs:
                resolved = (1 - left) @ ((axes.T @ slopes) ** 2).sum(axis=1)
                if not is_only_arcs:
                    variance -= answer.var() - resolved
                misses = _squared_misses(answer, estimates @ axes.T @ slopes)
                variance += min(misses.mean(), answer.var())
                error += self.blocks.correct(self.blocks.means(misses[:, None]))[1].item()
            remaining[place, 0] = np.clip(variance / total, 1 / len(estimates), 1)
            errors[place, 0] = error / total / remaining[place, 0]
        return remaining, errors


def _squared_misses(answer: np.ndarray, estimates: np.ndarray) -> np.ndarray:
    """Of each draw's answer (S,), as the draws nearest in some estimates (S, any) predict it."""
    _, axes = np.linalg.eigh(estimates.T @ estimates)
    features, count = estimates @ axes[:, -_FEATURES:], int(np.sqrt(len(answer)))
    _, nearest = KDTree(features).query(features, count + 1)
    # The mean of so many neighbours adds its own variance.
    return (answer - answer[nearest[:, 1:]].mean(axis=1)) ** 2 / (1 + 1 / count)
