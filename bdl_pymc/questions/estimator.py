"""What an estimator must provide. `estimation/choice.py` says which one is in force.

Shapes: S draws.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar, NamedTuple, Protocol

import numpy as np

from bdl_pymc.network.family import frozen
from bdl_pymc.posterior.draws import Posterior
from bdl_pymc.questions.arithmetic import unsafe_divisions
from bdl_pymc.questions.identification import identification_doubts
from bdl_pymc.questions.question import ByEstimand, Estimand, Question


class Answering(Protocol):
    """Whatever gives a question's draws: one estimator, or `Answers`, which picks one for each."""

    @property
    def posterior(self) -> Posterior: ...

    def draws(self, question: Question) -> np.ndarray: ...

    def doubts_about_aims(self, questions: Sequence[Question]) -> list[str]: ...


class Caveats(NamedTuple):
    """Sentences. Only a public function turns the doubts into warnings."""

    doubts: list[str]  # signs that an answer is wrong
    assumptions: list[str]  # what no check can vouch for


class Estimator(ABC):
    """Answers questions from one posterior, and keeps all that it has worked out."""

    name: ClassVar[str]  # as users see it, and as the glossary explains it
    description: ClassVar[str]  # a sentence for those who do not know the name

    def __init__(self, posterior: Posterior) -> None:
        self.posterior = posterior
        self._draws: dict[Question, np.ndarray] = {}

    @abstractmethod
    def _estimand_draws(self, estimand: Estimand) -> np.ndarray:
        """Its value (S,) under each draw."""

    def draws(self, question: Question) -> np.ndarray:
        """A question's value (S,) under each draw."""
        if question not in self._draws:
            if isinstance(question, Estimand):
                values = self._estimand_draws(question)
            else:
                values = question.combined(self.draws_by_estimand(question))
            self._draws[question] = frozen(values)
        return self._draws[question]

    def draws_by_estimand(self, question: Question) -> ByEstimand:
        return {estimand: self.draws(estimand) for estimand in question.estimands}

    def sampled_quantities(self, question: Question) -> np.ndarray:
        """Draws (S, any number) that show how the chains mixed, where the answer's own cannot."""
        return np.empty((len(self.posterior.draws), 0))

    def imputations(self, question: Question) -> list[int]:
        """The numbers of imputed tables that its estimands' draws take in turn."""
        return []

    @abstractmethod
    def methods(self, questions: Sequence[Question]) -> list[str]:
        """Sentences for a paper, true of what was done for these. They cite as in [Rubin 1981]."""

    def doubts_about_aims(self, questions: Sequence[Question]) -> list[str]:
        """The doubts that no further data would remove, which therefore concern a plan too."""
        sentences = []
        for question in questions:
            sentences += unsafe_divisions(question, self.draws_by_estimand(question))
        return sentences

    def caveats(self, questions: Sequence[Question]) -> Caveats:
        doubts = self.doubts_about_aims(questions)
        return Caveats(doubts + identification_doubts(self.posterior, questions), [])
