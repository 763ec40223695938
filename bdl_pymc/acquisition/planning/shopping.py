"""A plan in the form that a person wants to read: by kind of case."""

import pandas as pd

from bdl_pymc.errors import listing
from bdl_pymc.posterior.trace import Posterior

_MOST_FACTS = 6  # cases with more observed cells are rarely alike, and are listed by id


def shopping_list(plan: pd.DataFrame, posterior: Posterior) -> pd.DataFrame:
    """One row for each set of cases that look alike and have the same cells planned."""
    net, cases = posterior.net, posterior.cases
    kinds: dict[tuple[tuple[str, ...], str], list[tuple[object, float]]] = {}
    for case, cells in plan.groupby("case", sort=False):
        kind = "new"
        if case in cases.ids:
            states = zip(net.variables, cases.codes[cases.ids.get_loc(case)], strict=True)
            facts = [f"{v}={net.states[v][state]}" for v, state in states if state >= 0]
            kind = "" if len(facts) > _MOST_FACTS else ", ".join(facts) or "nothing known yet"
        measure = tuple(sorted(cells["variable"], key=net.index))
        kinds.setdefault((measure, kind), []).append((case, cells["cost"].sum()))
    rows = [
        (
            len(members),
            "every variable" if 1 < len(measure) == len(net.variables) else listing(measure),
            sum(cost for _, cost in members),
            kind or f"id {listing((case for case, _ in members), 5)}",
        )
        for (measure, kind), members in kinds.items()
    ]
    table = pd.DataFrame(rows, columns=["cases", "measure", "cost", "kind of case"])
    return table.sort_values("cost", ascending=False, kind="stable", ignore_index=True)
