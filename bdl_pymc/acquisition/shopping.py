"""A plan in the form that a person wants to read: by kind of case, and with what it should bring.

A *kind* of case is what is known of it, in words, such as "age=old, local=favourable". Where
no two cases are alike, the chosen ones are described by how they differ from the other open ones.
"""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from bdl_pymc.buying.groups import SMALLEST_GROUP, known_columns, traits
from bdl_pymc.buying.problem import Problem
from bdl_pymc.data.table import NEW_CASE
from bdl_pymc.errors import listing
from bdl_pymc.network.beliefnet import BeliefNet
from bdl_pymc.posterior.draws import Posterior
from bdl_pymc.two_phase.forecast import TwoPhase

NOTHING_KNOWN = "nothing known yet"
_BETWEEN_FACTS = ", "
_MOST_FACTS = 6  # cases with more observed cells are rarely alike, and are listed by id
_SHARE_OF_STUDY = 0.25
_CELLS_IN_A_ROUND = (100, 2_000)  # the second keeps the plan quick


def kinds_of_case(net: BeliefNet, codes: np.ndarray, most_facts: int) -> np.ndarray:
    """One text for each row of `codes` (N, V). It is empty if the facts are too many."""
    kinds = np.full(len(codes), "", dtype=object)
    brief = np.count_nonzero(codes >= 0, axis=1) <= most_facts
    patterns, pattern_of_case = np.unique(codes[brief], axis=0, return_inverse=True)
    facts = [[f"{name}={state}" for state in net.states[name]] for name in net.variables]
    texts = [
        _BETWEEN_FACTS.join(facts[i][state] for i, state in enumerate(pattern) if state >= 0)
        for pattern in patterns.tolist()
    ]
    kinds[brief] = np.array([text or NOTHING_KNOWN for text in texts], object)[pattern_of_case]
    return kinds


def shared_facts(kinds: Iterable[str]) -> str:
    """What all of these kinds of case have in common, which may be nothing."""
    first, *others = (kind.split(_BETWEEN_FACTS) for kind in dict.fromkeys(kinds))
    return _BETWEEN_FACTS.join(fact for fact in first if all(fact in other for other in others))


def shopping_list(
    plan: pd.DataFrame, posterior: Posterior, show_cases: bool = True
) -> pd.DataFrame:
    """One row for each set of cases that look alike and have the same cells planned.

    Without `show_cases`, no case is named, and no small group is described.
    """
    net, cases = posterior.net, posterior.cases
    planned = cases.ids.isin(plan["case"])
    # A two-phase sample takes a few cases of every kind, so a list of kinds would say nothing.
    is_sample = plan.attrs["forecast"] == TwoPhase.name
    # Nor would it where evidence, which is not among the cells, sets the cases apart.
    most_facts = -1 if is_sample or posterior.evidence else _MOST_FACTS
    texts = kinds_of_case(net, cases.codes[planned], most_facts)
    kind_of = dict(zip(cases.ids[planned], texts, strict=True))
    kinds: dict[tuple[tuple[str, ...], str], list[tuple[object, float]]] = {}
    for case, cells in plan.groupby("case", sort=False):
        kind = kind_of.get(case, NEW_CASE)
        measure = tuple(sorted(cells["variable"], key=net.index))
        kinds.setdefault((measure, kind), []).append((case, cells["cost"].sum()))
    rows = []
    for (measure, kind), members in kinds.items():
        ids, is_small = [case for case, _ in members], len(members) < SMALLEST_GROUP
        if not kind and not is_small and is_sample:
            kind = _contrast(posterior, ids, measure)
        if not show_cases and kind != NEW_CASE and (is_small or not kind):
            kind = "others: see the worklist"
        is_whole = 1 < len(measure) == len(net.variables) and not net.covariates
        what = "every variable" if is_whole else listing(measure)
        rows.append(
            (len(ids), what, sum(cost for _, cost in members), kind or f"id {listing(ids, 5)}")
        )
    table = pd.DataFrame(rows, columns=["cases", "measure", "cost", "kind of case"])
    totals = table.groupby(["measure", "kind of case"], sort=False, as_index=False).sum()
    return totals[table.columns].sort_values(
        "cost", ascending=False, kind="stable", ignore_index=True
    )


def _contrast(posterior: Posterior, ids: list[object], measure: tuple[str, ...]) -> str:
    """How some cases differ from the others that lack the same cells."""
    net, cases = posterior.net, posterior.cases
    is_open = (cases.codes[:, [net.index(name) for name in measure]] < 0).all(axis=1)
    chosen = cases.ids[is_open].isin(ids)
    if chosen.all():
        return "every open case"
    found = traits(known_columns(posterior, np.flatnonzero(is_open)), chosen)
    if not found:
        return "much like the other open cases"
    return "; ".join(map(str, found)) + " of the other open cases"


def traits_of_leaders(posterior: Posterior, rows: np.ndarray, merits: np.ndarray) -> np.ndarray:
    """A kind for each row (N,): which it has of the traits of the best tenth of some `rows`."""
    is_leader = merits > np.quantile(merits, 0.9) if len(rows) else merits > 0
    found = traits(known_columns(posterior, rows), is_leader)
    kinds = np.full(len(posterior.cases.ids), "", dtype=object)
    kinds[rows] = [
        _BETWEEN_FACTS.join(trait.words for trait in found if trait.members[place])
        for place in range(len(rows))
    ]
    return kinds


def promises(plan: pd.DataFrame, before: float | None = None, name: str = "J") -> list[str]:
    """What a plan that is not empty should do for each interval, and for a loss of `before`."""
    last, sentences = plan.iloc[-1], list[str]()
    if np.isnan(last["predicted_kl"]):  # a first round promises nothing, and its caveat says why
        return sentences
    if plan.attrs["loss"] == "J" and before is not None:
        sentences.append(
            f"{name} should fall from {before:.4g} to {last['predicted_kl']:.4g} nats "
            f"(MCSE {last['mcse']:.2g})."
        )
    elif before is not None and not plan.attrs["widths"]:
        sentences.append(
            f"The {plan.attrs['loss']} should fall from {before:.3g} to {last['predicted_kl']:.3g} "
            f"(MCSE {last['mcse']:.2g})."
        )
    for question, width in plan.attrs["widths"].items():
        after = last[f"predicted_width {question}"]
        error = last[f"predicted_width_mcse {question}"]
        sentences.append(
            f"The 95% interval of {question} should narrow from a width of {width:.3g} to "
            f"{after:.3g} (MCSE {error:.2g})."
        )
    return sentences


def example_budget(problem: Problem) -> float:
    """A round sum that is large enough to show in an interval: a share of the cells so far."""
    prices = problem.costs[problem.variables]
    seen = np.count_nonzero(problem.cases.codes[:, problem.variables] >= 0, axis=0)
    cells = np.clip(_SHARE_OF_STUDY * seen.sum(), *_CELLS_IN_A_ROUND)
    return float(f"{cells * prices.mean():.1g}") if len(prices) else 0.0
