"""What a loss must provide to be ranked for, planned for and simulated.

A loss is the posterior mean of some distance between the true tables and their estimate. A new
one is a subclass of `Loss` in a file of its own, and an instance of it serves as a `target`.

Shapes: S draws, F CPT entries, and P parts into which the loss divides.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from bdl_pymc.posterior.covariance import Covariance
from bdl_pymc.posterior.draws import Posterior
from bdl_pymc.posterior.jackknife import Blocks
from bdl_pymc.questions.estimator import Answering
from bdl_pymc.questions.question import Question

# From values (S, X) to their means (K, X) over K sets of the draws, such as a jackknife's.
Average = Callable[[np.ndarray], np.ndarray]


class Estimate(NamedTuple):
    mean: float  # corrected for the bias of a finite sample
    mcse: float
    plug_in: float  # before that correction


class Curvature(NamedTuple):
    """W = diag(weights) + slopes.T @ slopes, such that the loss is about trace(W C)."""

    weights: np.ndarray  # (F,)
    slopes: np.ndarray  # (any number, F)


class Gains(Protocol):
    """Scores outcomes by the fall in the loss that they bring, times their probability.

    `outcomes` (R, S) holds each outcome's probability under each draw. A cell's expected gain is
    the sum over its outcomes.
    """

    def by_block(self, outcomes: np.ndarray) -> np.ndarray:
        """The scores (1 + G, R) from all draws, and then without each of G blocks."""

    def roughly(self, outcomes: np.ndarray) -> np.ndarray:
        """Quick scores (R,), good enough to tell which cells to score in full."""


class Loss(ABC):
    kind: str = "J"  # what output calls it; only J is in nats
    names: tuple[str, ...]  # of its P parts
    queries: tuple[Question, ...] = ()  # whose intervals it aims to narrow
    arc_questions: tuple[Question, ...] = ()  # those about the graph, which have no interval
    most_correction = np.inf  # if the jackknife adds more, the draws cannot show so large a loss
    is_of_tables: bool = True  # if not, it has only `shares` and `quantities`

    @abstractmethod
    def shares(self, answers: Answering, average: Average) -> np.ndarray:
        """Each part's loss (K, P), taking each set of draws as the posterior."""

    @abstractmethod
    def realised(self, answers: Answering, average: Average, truth: Answering) -> np.ndarray:
        """The distance (K,) from the truth, given as a single draw, to each set's estimate."""

    @abstractmethod
    def curvature(self, answers: Answering, covariance: Covariance) -> Curvature:
        """The quadratic form by which plans forecast the loss. trace(W C) is the plug-in loss."""

    @abstractmethod
    def gains(self, answers: Answering, blocks: Blocks) -> Gains:
        """The scorer by which single cells are ranked."""

    @abstractmethod
    def depends_on(self, posterior: Posterior) -> np.ndarray:
        """A mask (F,) of the entries that it would pay to know."""

    def quantities(self, answers: Answering) -> np.ndarray:
        """Draws (S, any number) whose variances add up to about the loss."""
        weights, slopes = self.curvature(answers, Covariance(answers.posterior))
        draws, counted = answers.posterior.draws, weights > 0
        return np.hstack([draws[:, counted] * np.sqrt(weights[counted]), draws @ slopes.T])

    def closed_form(self, counts: np.ndarray, truth: Posterior) -> np.ndarray | None:
        """The expected and the realised loss (K, 2) for products of Dirichlets (K, F), if known."""
        return None

    def estimate(self, answers: Answering) -> Estimate:
        blocks = Blocks(len(answers.posterior.draws))
        totals = self.shares(answers, blocks.means).sum(axis=1)
        mean, mcse = blocks.correct(totals)
        return Estimate(float(mean), float(mcse), float(totals[0]))
