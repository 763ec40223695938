"""What a study must reach: a level of the loss, a width of its 95% intervals, or a power.

Power is the probability that the interval excludes no effect. At assumed rates, with effect d and
standard error s, it is Phi(|d| / s - z) + Phi(-|d| / s - z), averaged over the rates. With
data, the effect is now m with the standard deviation s0. Its estimate will be N(m, s0^2 - s^2) once
that has shrunk to s, which turns a power into a width. A ratio is taken on the log scale.

Shapes: S draws and Q questions.

References
----------
Spiegelhalter, Freedman and Blackburn (1986), "Monitoring clinical trials: conditional or predictive
power?", Controlled Clinical Trials 7.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri

from bdl_pymc.buying.forecast import Curve
from bdl_pymc.errors import BDLError
from bdl_pymc.questions.arithmetic import no_effect, on_its_scale
from bdl_pymc.questions.estimator import Answering
from bdl_pymc.questions.question import Question
from bdl_pymc.questions.widths import Widths
from bdl_pymc.validation import checked_price

_SIZE = 0.05  # of the two-sided test
_Z = float(ndtri(1 - _SIZE / 2))
_TINY = 1e-100  # stands in for a goal of zero
_MOST_CASES, _BISECTIONS = 1e15, 28
_SHRINKAGES = np.geomspace(1, 1e-6, 10_000)[1:]

# From one case's variances (..., S, Q) and the answers (S, Q), the cases (..., Q) that are needed
type SampleSize = Callable[[np.ndarray, np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Goal:
    level: float
    kind: str  # "width", "power", or the kind of the loss
    questions: Sequence[Question] = ()
    power: float | None = None  # that a width stands for

    @classmethod
    def of(
        cls, loss: Any, width: Any, power: Any, kind_of_loss: str, questions: Sequence[Question]
    ) -> "Goal":
        """Make the goal from the one level that is not None."""
        if loss is not None:
            return cls(checked_price("The goal", loss, finite=True), kind_of_loss)
        kind, level = ("width", width) if power is None else ("power", power)
        level = checked_price("The goal", level, finite=True)
        if level == 0:
            raise BDLError(f"No budget gives a {kind} of 0. Give a goal above that.")
        if not questions:
            raise BDLError(f'A goal for the {kind} needs queries, such as "P(B=high | A=yes)".')
        if kind == "power" and not _SIZE < level < 1:
            raise BDLError(f"A power lies between {_SIZE} and 1, such as 0.8, but is {level:g}.")
        if kind == "power" and (len(questions) > 1 or no_effect(questions[0]) is None):
            raise BDLError(
                "Power is for one difference, ratio or coefficient, such as "
                '"P(B=high | A=yes) - P(B=high | A=no)" or "P(B=high) - 0.1".'
            )
        return cls(level, kind, questions)

    @property
    def is_width(self) -> bool:
        return self.kind == "width"

    @property
    def null(self) -> float:
        """For a power, the value of no effect on the question's scale."""
        return no_effect(on_its_scale(self.questions[0])) or 0

    def __str__(self) -> str:
        if self.power is not None:
            return f"a power of {self.power:g} (a width of {self.level:.3g})"
        return f"J = {self.level:g}" if self.kind == "J" else f"a {self.kind} of {self.level:g}"

    def measure(self, curve: Curve) -> Curve:
        """At each budget, what must meet the goal: the loss, or the widest interval."""
        budgets = np.arange(len(curve.values))
        column = 1 + curve.values[:, 1:].argmax(axis=1) if self.is_width else 0
        return Curve(curve.values[budgets, column], curve.errors[budgets, column])

    def precision(self, values: Any) -> np.ndarray:
        return np.maximum(values, _TINY) ** (-2 if self.is_width else -1)

    def as_width(self, answers: Answering) -> "Goal":
        """For a power, the width that gives it. Any other goal stays as it is."""
        if self.kind != "power":
            return self
        effects = answers.draws(on_its_scale(self.questions[0])) - self.null
        now = effects.mean() / max(effects.std(), _TINY)
        moved = np.sqrt(1 - _SHRINKAGES**2)
        powers = sum(ndtr((side * now - _Z * _SHRINKAGES) / moved) for side in (1, -1))
        shrinkage = 1 if abs(now) >= _Z else _SHRINKAGES[np.argmax(powers >= self.level)]
        width = Widths(answers, self.questions).after(np.array([shrinkage]))[0]
        return replace(self, level=float(width) * (1 + 1e-9), kind="width", power=self.level)

    def sample_size(self, assumed: np.ndarray, known: Any) -> SampleSize:
        """Make the sample-size rule for `assumed` answers (Q,) with a `known` precision (Q,)."""
        if self.kind == "power":
            if np.isclose(assumed[0], no_effect(self.questions[0]) or 0, rtol=0, atol=1e-12):
                raise BDLError(
                    f"At these rates {self.questions[0]} shows no effect, so no study has the "
                    "power to find one. State the least effect that would matter."
                )
            return self.cases_for_power
        reach = np.full(len(assumed), self.level / 2)
        ratios = [question.is_ratio for question in self.questions]
        reach[ratios] = np.arcsinh(reach[ratios] / assumed[ratios])
        return partial(_cases_for_precision, np.maximum((_Z / reach) ** 2 - known, 0))

    def cases_for_power(self, variances: np.ndarray, answers: np.ndarray) -> np.ndarray:
        """The `SampleSize` for a power."""
        signals = np.abs(answers - self.null) / np.sqrt(np.maximum(variances, _TINY))
        high = np.full_like(signals[..., :1, :], np.log(_MOST_CASES))
        for step in np.log(_MOST_CASES) / 2 ** np.arange(1, _BISECTIONS):
            z = signals * np.exp((high - step) / 2)
            power = power_at(z).mean(-2, keepdims=True)
            high -= np.where(power >= self.level, step, 0)
        return np.where(high < np.log(_MOST_CASES), np.exp(high), np.inf)[..., 0, :]


def power_at(z: Any) -> np.ndarray:
    """The power for an effect of z standard errors."""
    return ndtr(z - _Z) + ndtr(-z - _Z)


def _cases_for_precision(
    precisions: np.ndarray, variances: np.ndarray, answers: np.ndarray
) -> np.ndarray:
    cases = np.sqrt(variances).mean(axis=-2) ** 2 * precisions
    return np.where(cases < _MOST_CASES, cases, np.inf)
