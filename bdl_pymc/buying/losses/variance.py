"""The posterior variance of a question's answer f, which for a ratio is its logarithm.

That is the expected squared error of the posterior mean. By the law of total variance, a cell
lowers it by the variance of the mean that its outcome will leave. With w = p(outcome | the case's
cells, theta) for each draw, and means taken over draws,

    gain = sum_outcomes cov(w, f)^2 / mean[w].

Near the posterior mean the loss is g' C g, for the gradient g (F,) of f and the covariance C.
Shapes: R outcomes, and S draws in G blocks.

References
----------
Chaloner and Verdinelli (1995), "Bayesian experimental design: a review", Statistical Science 10.
"""

import numpy as np

from bdl_pymc.buying.losses.loss import Average, Curvature, Loss
from bdl_pymc.posterior.covariance import Covariance
from bdl_pymc.posterior.draws import Posterior
from bdl_pymc.posterior.jackknife import Blocks
from bdl_pymc.questions.arithmetic import on_its_scale
from bdl_pymc.questions.estimator import Answering
from bdl_pymc.questions.question import Question


class Variance(Loss):
    kind = "variance"

    def __init__(self, question: Question) -> None:
        self.queries, self._answer = (question,), on_its_scale(question)
        self.names = (str(self._answer),)

    def shares(self, answers: Answering, average: Average) -> np.ndarray:
        centred = self._centred(answers)[:, None]
        return average(centred**2) - average(centred) ** 2

    def realised(self, answers: Answering, average: Average, truth: Answering) -> np.ndarray:
        estimates = average(answers.draws(self._answer)[:, None])[:, 0]
        return (estimates - truth.draws(self._answer)) ** 2

    def curvature(self, answers: Answering, covariance: Covariance) -> Curvature:
        values = answers.draws(self._answer)
        gradient = self._answer.gradient(answers.posterior.net, answers.posterior.mean)
        slope = covariance.standardised(gradient, values) * values.std()
        return Curvature(np.zeros_like(slope), slope[None])

    def gains(self, answers: Answering, blocks: Blocks) -> "VarianceGains":
        return VarianceGains(self._centred(answers), blocks)

    def quantities(self, answers: Answering) -> np.ndarray:
        return self._centred(answers)[:, None]

    def depends_on(self, posterior: Posterior) -> np.ndarray:
        return self._answer.depends_on(posterior.net, posterior.mean)

    def _centred(self, answers: Answering) -> np.ndarray:
        values = answers.draws(self._answer)
        return values - values.mean()


class VarianceGains:
    """The `Gains` of the variance of some `values` (S,) whose mean is zero."""

    def __init__(self, values: np.ndarray, blocks: Blocks) -> None:
        self.values, self.blocks = values[:, None], blocks

    def by_block(self, outcomes: np.ndarray) -> np.ndarray:
        means = self.blocks.means
        probabilities = means(outcomes.T)
        covariances = means(outcomes.T * self.values) - probabilities * means(self.values)
        return covariances**2 / np.where(probabilities > 0, probabilities, np.inf)

    def roughly(self, outcomes: np.ndarray) -> np.ndarray:
        """With a single term, the full score is quick enough."""
        corrected, _ = self.blocks.correct(self.by_block(outcomes))
        return corrected
