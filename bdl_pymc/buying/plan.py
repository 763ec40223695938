"""A plan, however it was made, and the table in which a user gets it.

Shapes: M cells, bought in P steps of one or more cells; and Q questions.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from bdl_pymc.buying.problem import Problem, spendable
from bdl_pymc.data.design import Round
from bdl_pymc.data.design_files import DESIGN_ATTRIBUTE, PlannedRound
from bdl_pymc.data.worklists.lines import ROUND_COLUMN
from bdl_pymc.data.worklists.purchases import purchase_list
from bdl_pymc.display import with_caveats


class Trajectory(NamedTuple):
    """What is predicted at the start, and after each step."""

    cells: np.ndarray  # (1 + P,) bought so far
    spent: np.ndarray  # (1 + P,)
    values: np.ndarray  # (1 + P, 1 + Q) the loss, and then the width of each question's interval
    relative_errors: np.ndarray  # (1 + Q,) Monte Carlo errors, as shares of the values
    is_rough: np.ndarray  # (1 + P,) whether the prediction is unsafe by then

    def at(self, budgets: np.ndarray) -> np.ndarray:
        """The values (B, 1 + Q) after the steps that each of B budgets pays for."""
        return self.values[np.searchsorted(self.spent, spendable(budgets), side="right") - 1]

    def by_cell(self) -> np.ndarray:
        """The values (M, 1 + Q) after each cell. A step's fall is spread evenly over its cells."""
        bought = np.arange(self.cells[-1]) + 1
        return np.column_stack([np.interp(bought, self.cells, column) for column in self.values.T])


@dataclass(frozen=True, eq=False)
class Plan:
    """The cells to buy, in order. Its trajectory follows the questions of the problem's loss."""

    forecast: str  # the name of the one that made it
    problem: Problem
    rows: np.ndarray  # (M,) of the table of cases; new cases follow its last
    variables: np.ndarray  # (M,)
    probabilities: np.ndarray  # (M,) of inclusion: over seeds, that the plan holds each cell
    trajectory: Trajectory
    caveats: list[str]  # to be said wherever the predictions are shown
    stopped: str | None = None  # why money was left that could have bought more
    samples: tuple[Round, ...] = ()  # by variable, if the estimator is to weight by them

    @property
    def prices(self) -> np.ndarray:
        """Of each cell (M,). A new case's first also pays for its enrolment."""
        enrols = (self.rows >= len(self.problem.for_sale)) & ~pd.Index(self.rows).duplicated()
        return self.problem.cell_prices(self.variables, enrols)

    @property
    def refit_after(self) -> int | None:
        """The number of cells after which the prediction is unsafe, if any come after that."""
        rough = self.trajectory.cells[self.trajectory.is_rough].tolist()
        return rough[0] if rough and rough[0] < len(self.rows) else None

    def to_frame(self) -> pd.DataFrame:
        """As `plan_probes` describes it."""
        problem, values = self.problem, self.trajectory.by_cell()
        errors, widths = values * self.trajectory.relative_errors, {}
        columns = {
            "cost": self.prices,
            "predicted_kl": values[:, 0],
            "mcse": errors[:, 0],
            "probability": self.probabilities,
        }
        for place, question in enumerate(problem.loss.queries, 1):
            columns[f"predicted_width {question}"] = values[:, place]
            columns[f"predicted_width_mcse {question}"] = errors[:, place]
            widths[str(question)] = float(self.trajectory.values[0, place])
        frame = purchase_list(problem.net, problem.cases, self.rows, self.variables).assign(
            **columns
        )
        if self.samples:
            planned = PlannedRound.of(problem.cases.ids, self.samples)
            frame[ROUND_COLUMN] = planned.tag
            frame.attrs[DESIGN_ATTRIBUTE] = planned.text()
        frame.attrs |= {"forecast": self.forecast, "loss": problem.loss.kind, "widths": widths}
        frame.attrs |= {"refit_after": self.refit_after, "stopped": self.stopped}
        return with_caveats(frame, self.caveats)
