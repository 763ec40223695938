"""The width of each question's 95% interval: now, and once its standard deviation has shrunk.

An interval shrinks about its middle. A ratio's does so on the log scale, and its width is then
given on the ratio's own. Shapes: Q questions.
"""

from collections.abc import Sequence

import numpy as np

from bdl_pymc.posterior.jackknife import Blocks
from bdl_pymc.posterior.summary import interval_width
from bdl_pymc.questions.arithmetic import on_its_scale
from bdl_pymc.questions.estimator import Answering
from bdl_pymc.questions.question import Question

_BLOCKS = 16  # fewer than for a mean, since each needs draws in both tails


class Widths:
    """A forecast should follow `watched`, and hand their shrinkage to `after`."""

    def __init__(self, answers: Answering, questions: Sequence[Question]) -> None:
        self.watched = [on_its_scale(question) for question in questions]
        self._is_ratio = np.array([question.is_ratio for question in questions], dtype=bool)
        size = len(answers.posterior.draws)
        draws = np.reshape([answers.draws(question) for question in self.watched], (-1, size))
        lower, upper = np.quantile(draws, [0.025, 0.975], axis=-1)
        self._middle, self._reach = (upper + lower) / 2, (upper - lower) / 2
        self.now = self.after(np.ones(len(questions)))

        draws[self._is_ratio] = np.exp(draws[self._is_ratio])
        by_block = [interval_width(draws[:, block]) for block in Blocks(size, _BLOCKS).slices]
        errors = np.std(by_block, axis=0, ddof=1) / np.sqrt(len(by_block))
        self.relative_errors = errors / np.where(self.now > 0, self.now, np.inf)

    def after(self, shrinkage: np.ndarray) -> np.ndarray:
        """The widths (..., Q) once each standard deviation is that share (..., Q) of today's."""
        reach, ratios = self._reach * shrinkage, self._is_ratio
        widths = 2 * reach
        widths[..., ratios] = 2 * np.exp(self._middle[ratios]) * np.sinh(reach[..., ratios])
        return widths
