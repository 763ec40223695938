"""What is for sale in a study, and at what price."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bdl_pymc.errors import BDLError, whole_number
from bdl_pymc.network.beliefnet import BeliefNet
from bdl_pymc.network.cases import Cases
from bdl_pymc.network.validation import checked_price
from bdl_pymc.network.variable import checked_costs

Costs = Mapping[str, float] | None
type Cells = Iterable[tuple[Any, str]] | pd.DataFrame | None


@dataclass(frozen=True, eq=False)
class Market:
    costs: np.ndarray  # (V,) infinite where not for sale
    open: np.ndarray  # (N, V) empty cells that can be bought
    new_cases: float  # how many may be enrolled; may be infinite
    enrolment_cost: float

    @classmethod
    def of(
        cls,
        net: BeliefNet,
        cases: Cases,
        costs: Costs = None,
        new_cases: bool | int = True,
        enrolment_cost: float = 0.0,
        unavailable: Cells = None,
    ) -> "Market":
        """`costs` replaces the net's prices for the variables that it names."""
        prices = checked_costs(net.costs, costs)
        by_position = np.array(list(prices.values()))
        for_sale = (cases.codes < 0) & np.isfinite(by_position)
        if unavailable is not None:
            for_sale[_positions(net, cases, unavailable)] = False
        if isinstance(new_cases, bool | np.bool_):
            cap = math.inf if new_cases else 0
        else:
            cap = whole_number("new_cases, if it is not True or False,", new_cases, 0)
        fee = checked_price("enrolment_cost", enrolment_cost, finite=True)
        return cls(by_position, for_sale, cap, fee)

    @property
    def variables(self) -> np.ndarray:
        """The variables that can be bought at all."""
        return np.flatnonzero(np.isfinite(self.costs))

    @property
    def cohort_cost(self) -> float:
        """The price of every open cell."""
        return float(self.open.sum(axis=0)[self.variables] @ self.costs[self.variables])

    @property
    def case_cost(self) -> float:
        """The price of a new case with everything measured."""
        return self.enrolment_cost + float(self.costs[self.variables].sum())


def affordable(cost: Any, spent: Any, budget: Any) -> Any:
    """Whether a cost fits. Rounding is forgiven, so that 0.3 buys three cells at 0.1."""
    return spent + cost <= budget * (1 + 1e-12)


def _positions(net: BeliefNet, cases: Cases, cells: Any) -> tuple[np.ndarray, np.ndarray]:
    try:
        pairs = cells[["case", "variable"]].to_numpy() if isinstance(cells, pd.DataFrame) else cells
        named = [(str(case), variable) for case, variable in pairs]
    except (KeyError, TypeError, ValueError):
        raise BDLError(
            "`unavailable` must list (case, variable) pairs, or be a table with those two columns."
        ) from None
    rows = cases.ids.astype(str).get_indexer(pd.Index([case for case, _ in named], dtype=str))
    if (rows < 0).any():
        unknown = named[int(np.argmin(rows))][0]
        raise BDLError(f"`unavailable` names the case {unknown!r}, which the study lacks.")
    return rows, np.array([net.index(variable) for _, variable in named], dtype=int)
