"""Whether a problem's aim stays open however much is bought, and what a forecast must then say.

Where the data cannot identify the aim, the posterior narrows onto a curved ridge, and not onto a
point. A Gaussian forecast takes that ridge for a straight line, and so promises too much.
"""

from collections.abc import Sequence

import numpy as np

from bdl_pymc.acquisition.problem import Problem
from bdl_pymc.questions.identification import Identification
from bdl_pymc.questions.question import Question

RIDGE_CAVEAT = "The data cannot identify the aim, so a Gaussian forecast may promise too much."


def on_offer(problem: Problem) -> np.ndarray:
    """The one pattern (1, V) of a new case with everything measured."""
    return np.isfinite(problem.costs)[None]


def is_unsettled(problem: Problem, queries: Sequence[Question], patterns: np.ndarray) -> bool:
    """Whether endless cases with these patterns would leave the loss or a query open."""
    net, loss = problem.net, problem.loss
    identification = Identification(net, patterns)
    if identification.unsettled([*queries, *loss.queries]):
        return True
    tables = [net.index(name) for name in loss.names if name in net.variables]
    return bool(tables) and identification.leaves_open(np.isin(net.layout.entry_variable, tables))


def lies_on_a_ridge(problem: Problem, queries: Sequence[Question] = ()) -> bool:
    """Whether a hidden variable leaves the loss or a query open, given cases like the present."""
    seen = problem.cases.codes >= 0
    patterns = seen if seen.any() else on_offer(problem)
    return bool(problem.hidden.any()) and is_unsettled(problem, queries, patterns)


def forecast_caveats(problem: Problem) -> list[str]:
    """What must be said beside the widths that a plan or a protocol predicts."""
    if not lies_on_a_ridge(problem):
        return []
    return [f"{RIDGE_CAVEAT} `budget_curve` and `bdl budget` simulate it."]
