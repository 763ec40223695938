"""Questions about the graph itself, which in each draw are 1 or 0. Shapes: S draws."""

from dataclasses import dataclass

import numpy as np

from bdl_pymc.errors import BDLError
from bdl_pymc.network.beliefnet import BeliefNet
from bdl_pymc.questions.grammar import spelled_end
from bdl_pymc.questions.question import Estimand, Question
from bdl_pymc.questions.terms import Term


@dataclass(frozen=True)
class Arc(Estimand):
    """arc(parent -> child); or joined(parent, child), if it is not `directed`."""

    parent: str
    child: str
    directed: bool
    given: tuple[Term, ...] = ()
    interventions: tuple[Term, ...] = ()

    @property
    def subject(self) -> tuple[str, ...]:
        return self.parent, self.child

    def formula(self) -> str:
        parent, child = spelled_end(self.parent), spelled_end(self.child)
        return f"arc({parent} -> {child})" if self.directed else f"joined({parent}, {child})"

    def in_words(self) -> str:
        if self.directed:
            return f"the probability that the graph has an arc from {self.parent} to {self.child}"
        return f"the probability that an arc joins {self.parent} and {self.child}"

    def directions(self, net: BeliefNet) -> list[tuple[int, int]]:
        """The arcs, as positions (parent, child), of which any one makes it true."""
        parent, child = net.index(self.parent), net.index(self.child)
        return [(parent, child)] if self.directed else [(parent, child), (child, parent)]


def is_about_arcs(question: Question) -> bool:
    return any(isinstance(estimand, Arc) for estimand in question.estimands)


def with_intervals(questions: list[Question]) -> list[Question]:
    """The same, if each has an interval whose width could be followed."""
    if of_arcs := list(filter(is_about_arcs, questions)):
        raise BDLError(f"{of_arcs[0]} has no interval to narrow. Give it as the target instead.")
    return questions


def possible_range(question: Question, draws: np.ndarray) -> tuple[float, float]:
    """What stands for the interval of a question about arcs, whose mean is the whole answer."""
    return (0.0, 1.0) if isinstance(question, Arc) else (float(draws.min()), float(draws.max()))
