"""Which cheap cells are empty. That depends only on a column with no gaps, so it is ignorable."""

from dataclasses import dataclass

import numpy as np

# By outcome, the cases that are the likelier to have a gap.
WORSE_OFF = {
    "ill": "ill == 1",
    "relapse": "relapse == 1",
    "died": "died == 1",
    "sbp": "sbp > 123",
    "pain": "pain > 11",
    "visits": "visits > 1",
    "onset": "onset == 1",
    "end": "end == 'cancer'",
    "falls": "falls > 1",
    "age": "age > 60",
}
RATIO, MOST = 2.5, 0.75  # their chance over the others', and the cap on it


@dataclass(frozen=True)
class Gaps:
    name: str
    role: str = ""  # of the column in the question
    column: str = ""  # whatever the question
    shares: tuple[float, ...] = (0.04, 0.1, 0.25, 0.4)
    frequency: int = 3

    def column_for(self, question):
        return question.roles.get(self.role, self.column)

    def fits(self, recipe):
        column = self.column_for(recipe.question)
        if recipe.choice.then == "protocol" and column in recipe.asked[0].words:
            return False  # a protocol may ask for such a cell, and could not go on without it
        return bool(column) or not self.role


GAPS = [
    Gaps("no gaps", shares=(0,), frequency=5),
    Gaps("gaps in age", column="age", shares=(0.04, 0.3), frequency=2),
    Gaps("gaps in a confounder", "confounder"),
    Gaps("gaps in a condition", "condition", frequency=5),
    Gaps("gaps in an interaction", "interaction", frequency=6),
    Gaps("gaps in the outcome", "outcome"),
]


def cause_of(question, column):
    """The question's cheap outcome, or else illness. The outcome's own gaps follow age."""
    outcome = next(word for word in [*question.words, "ill"] if word in WORSE_OFF.keys() - {"age"})
    return "age" if outcome == column else outcome


def chances(table, share, cause):
    if not cause:
        return np.full(len(table), share)
    relative = np.where(table.eval(WORSE_OFF[cause]), RATIO, 1)
    return np.minimum(share * relative / relative.mean(), MOST)
