"""Sums of money."""

from collections.abc import Mapping
from typing import Any

Costs = Mapping[str, float] | None
_ROUNDING = 1e-12


def spendable(budget: Any) -> Any:
    """A budget with rounding forgiven, so that 0.3 buys three cells at 0.1."""
    return budget * (1 + _ROUNDING)


def affordable(cost: Any, spent: Any, budget: Any) -> Any:
    return spent + cost <= budget * (1 + _ROUNDING)
