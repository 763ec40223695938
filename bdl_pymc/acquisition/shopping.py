"""A plan in the form that a person wants to read: by kind of case."""

import pandas as pd

from bdl_pymc.errors import listing
from bdl_pymc.posterior.trace import Posterior

_MOST_FACTS = 6


def shopping_list(plan: pd.DataFrame, posterior: Posterior) -> pd.DataFrame:
    """One row for each set of cases that look alike and have the same cells planned."""
    net, cases = posterior.net, posterior.cases
    kinds: dict[tuple[tuple[str, ...], tuple[str, ...] | None], list[tuple[object, float]]] = {}
    for case, cells in plan.groupby("case", sort=False):
        facts = None
        if case in cases.ids:
            states = zip(net.variables, cases.codes[cases.ids.get_loc(case)], strict=True)
            facts = tuple(f"{v}={net.states[v][state]}" for v, state in states if state >= 0)
        measure = tuple(sorted(cells["variable"], key=net.index))
        kinds.setdefault((measure, facts), []).append((case, cells["cost"].sum()))
    rows = [
        (
            len(members),
            "every variable" if 1 < len(measure) == len(net.variables) else listing(measure),
            sum(cost for _, cost in members),
            _describe(facts, [case for case, _ in members]),
        )
        for (measure, facts), members in kinds.items()
    ]
    table = pd.DataFrame(rows, columns=["cases", "measure", "cost", "kind of case"])
    return table.sort_values("cost", ascending=False, kind="stable", ignore_index=True)


def _describe(facts: tuple[str, ...] | None, members: list[object]) -> str:
    if facts is None:
        return "new"
    if len(facts) > _MOST_FACTS:
        return f"case {listing(members, 5)}"
    return ", ".join(facts) or "nothing known yet"
