"""Which variables a question needs, and in what order.

Every pair of them is joined by an arc, so the graph states no independence, and only the pooled
prior smooths the tables. Beside the question's own variables and those to adjust for, a column
enters for one of two reasons:

- it predicts which cells are empty, so that without it the gaps would not be ignorable;
- it predicts a costly variable, and is itself cheaper or more often known.

These auxiliary columns come first, which makes each costly variable a regression on them. With
do() they come last, since a mediator or a collider before the exposure would change the answer.
"""

import math
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from bdl_pymc.errors import BDLError, TooLargeError, listing, warn
from bdl_pymc.network.beliefnet import BeliefNet
from bdl_pymc.network.variable import DEFAULT_COST
from bdl_pymc.questions.gaps import MANY_GAPS
from bdl_pymc.questions.outline import Outline
from bdl_pymc.study.question_first.association import log_p_value

MAX_JOINT_STATES = 30_000  # the last table has as many entries, and the trace 4,000 draws of each
ROOMY_JOINT_STATES = 4_096  # what is optional is added only up to here, so that fits stay quick
_MOST_PREDICTORS = 3
_MOST_AUXILIARY_STATES = 20  # more would spread the cases too thinly to predict anything
_LEVEL = 0.01


def complete_graph(order: Iterable[str]) -> dict[str, list[str]]:
    """The parents of each variable: all those before it."""
    names = list(order)
    return {name: names[:place] for place, name in enumerate(names)}


def choose_variables(
    columns: BeliefNet, codes: np.ndarray, asked: Sequence[Outline], adjust: Sequence[str]
) -> dict[str, str]:
    """The chosen variables in order, each with the reason that it is there.

    `columns` holds the states and prices of all the candidates, and `codes` (N, V) their cases.
    """
    core = _core(asked, adjust)
    search = _Search(columns, codes, list(core))
    if search.joint_states() > MAX_JOINT_STATES:
        raise TooLargeError(
            f"Together, {listing(core, 20)} have {search.joint_states():,} combinations of states, "
            f"and the limit is {MAX_JOINT_STATES:,}. Adjust for fewer variables, or give some of "
            "them fewer states."
        )
    auxiliary = search.deciders_of_gaps()
    auxiliary |= search.predictors()
    if any(outline.interventions for outline in asked):
        after = " It comes after the outcome, so that do() does not adjust for it."
        return core | {name: reason + after for name, reason in auxiliary.items()}
    return auxiliary | core


def _core(asked: Sequence[Outline], adjust: Sequence[str]) -> dict[str, str]:
    outcomes = [name for outline in asked for name in outline.outcomes]
    exposures = [name for outline in asked for name in outline.interventions]
    if clash := [name for name in adjust if name in outcomes + exposures]:
        raise BDLError(
            f"{listing(clash)} is an outcome or an intervention of the question, so it cannot "
            "also be adjusted for."
        )
    if adjust and not exposures:
        warn(
            f"The question has no do(), so its answer is not adjusted for {listing(adjust)}. For "
            "an adjusted comparison, write P(outcome | do(exposure)) in place of the condition."
        )
    conditions = [name for outline in asked for name in outline.conditions]
    core = dict.fromkeys(adjust, "It is adjusted for, so it comes before the exposure.")
    for name in conditions:
        if name not in outcomes + exposures:
            core[name] = "It is a condition of the question."
    core |= dict.fromkeys(exposures, "It is the exposure, which do() sets.")
    # An outcome that is a condition elsewhere goes before the others.
    for name in sorted(outcomes, key=lambda name: name not in conditions):
        core.setdefault(name, "It is an outcome of the question.")
    return core


class _Search:
    """Forward selection: each column is tested within the strata of those that are already in."""

    def __init__(self, columns: BeliefNet, codes: np.ndarray, core: list[str]) -> None:
        self.columns, self.codes, self.core, self.chosen = columns, codes, core, list(core)
        self.cells = dict(zip(columns.variables, codes.T, strict=True))
        self.gaps = {name: np.sum(own < 0) / max(len(own), 1) for name, own in self.cells.items()}

    def joint_states(self, *more: str) -> int:
        return math.prod(len(self.columns.states[name]) for name in (*self.chosen, *more))

    def deciders_of_gaps(self) -> dict[str, str]:
        def evidence(candidate: str, variable: str) -> float:
            # Another gappy variable is often empty in the same cases, and would hide the cause.
            strata = [name for name in self.chosen if self.gaps[name] < MANY_GAPS]
            is_empty = (self.cells[variable] < 0).astype(int)
            return log_p_value(self.cells[candidate], is_empty, self._strata(strata, variable))

        reasons = {}
        gappy = [name for name in self.core if 0 < self.gaps[name] < 1]
        while best := self._strongest(gappy, evidence):
            candidate, variable = best
            if self.joint_states(candidate) > MAX_JOINT_STATES:
                warn(
                    f"{candidate} predicts which cells of {variable} are empty, but the net has no "
                    "room for it, so those gaps may bias the answer. Adjust for fewer variables, "
                    "or give some of them fewer states."
                )
                break
            self.chosen.append(candidate)
            reasons[candidate] = (
                f"It predicts which cells of {variable} are empty. Without it, those gaps could "
                "bias the answer."
            )
        return reasons

    def predictors(self) -> dict[str, str]:
        costs, gaps = self.columns.costs, self.gaps

        def evidence(candidate: str, variable: str) -> float:
            is_easier = costs[candidate] < costs[variable] or gaps[candidate] < gaps[variable]
            if not is_easier or self.joint_states(candidate) > ROOMY_JOINT_STATES:
                return 0.0
            strata = self._strata(self.chosen, variable)
            return log_p_value(self.cells[candidate], self.cells[variable], strata)

        reasons: dict[str, str] = {}
        costly = [v for v in self.core if costs[v] > DEFAULT_COST or gaps[v] >= MANY_GAPS]
        while len(reasons) < _MOST_PREDICTORS and (best := self._strongest(costly, evidence)):
            candidate, variable = best
            self.chosen.append(candidate)
            reasons[candidate] = f"It predicts {variable}, and is cheaper or more often known."
        return reasons

    def _strongest(
        self, variables: list[str], evidence: Callable[[str, str], float]
    ) -> tuple[str, str] | None:
        """The candidate and the variable with the smallest p-value, if that passes the level."""
        tests = {
            (candidate, variable): evidence(candidate, variable)
            for candidate, states in self.columns.states.items()
            if candidate not in self.chosen and len(states) <= _MOST_AUXILIARY_STATES
            for variable in variables
        }
        best = min(tests, key=tests.__getitem__, default=None)
        return best if best and tests[best] < math.log(_LEVEL) else None

    def _strata(self, names: list[str], but: str) -> np.ndarray:
        return self.codes[:, [self.columns.index(name) for name in names if name != but]]
