"""Designs as `budget_needed` presents them: in a table, and in words."""

import numpy as np
import pandas as pd

from bdl_pymc.study.budgets.curve import POLICIES
from bdl_pymc.two_phase.grant import Design

_FEW_CASES = 10  # with a result, below which a normal approximation is rough


def for_each_policy(designs: dict[str, Design]) -> dict[str, Design]:
    """With only new cases to buy, the policies that have no plan all come to whole cases."""
    return dict.fromkeys([*POLICIES, "whole_cases"], designs["whole_cases"]) | designs


def table_of(designs: dict[str, dict[str, Design]]) -> pd.DataFrame:
    """Tabulate the designs by column and by policy. The counts are those of the last column."""
    last = list(designs.values())[-1]
    result = pd.DataFrame(index=pd.Index(list(last), name="policy"))
    for column in ("cohort", "with_new_cases"):
        found = designs.get(column, dict.fromkeys(last, Design(np.nan))).values()
        result[[column, f"{column}_mcse"]] = [(design.cost, design.mcse) for design in found]
    result["cases"] = [float(design.cases) for design in last.values()]
    result.attrs["enrolled"] = {policy: design.enrolled for policy, design in last.items()}
    result.attrs["tests"] = {policy: design.tests for policy, design in last.items()}
    result.attrs["strata"] = last["planned"].strata
    return result


def roughness(designs: dict[str, Design]) -> list[str]:
    rarest = min(design.rarest for design in designs.values())
    if rarest >= _FEW_CASES:
        return []
    return [
        f"One result is expected in only {rarest:.1f} cases, so the study may fall short of its "
        "goal. Allow a margin."
    ]


def about(money: float) -> str:
    rounded = float(f"{money:.3g}")
    return f"about {np.ceil(rounded) if rounded > 10 else rounded:,.10g}"
