"""Where a column applies, as the study's `applies` says, and so which cells cannot be bought."""

from collections.abc import Iterable

import numpy as np

from bdl_pymc.data.cases import Cases
from bdl_pymc.data.covariates import levels_of, positions_in
from bdl_pymc.errors import BDLError
from bdl_pymc.network.beliefnet import BeliefNet
from bdl_pymc.questions.binding import one_query
from bdl_pymc.questions.probability import Probability
from bdl_pymc.questions.terms import Term


def conditions_of(net: BeliefNet, column: str) -> tuple[Term, ...]:
    """Those under which a column applies; none if it always does."""
    if (text := net.study.applies.get(column)) is None:
        return ()
    found = one_query(net, text)
    if not isinstance(found, Probability) or found.given or found.interventions:
        raise BDLError(f"{column} must apply under a condition such as smoker=yes, not {text!r}.")
    if column in found.subject:
        raise BDLError(f"Whether {column} applies cannot depend on {column} itself.")
    return found.event


def conditions_of_all(net: BeliefNet, columns: Iterable[str]) -> tuple[Term, ...]:
    """Those under which some columns all apply."""
    return tuple(term for column in columns for term in conditions_of(net, column))


def does_not_apply(net: BeliefNet, cases: Cases) -> np.ndarray:
    """A mask (N, V) of the cells whose condition is known to fail."""
    net, mask = net.for_cases(cases.covariates), np.zeros(cases.codes.shape, dtype=bool)
    for name in net.study.applies:
        net.values_of(name)  # a misspelt name must not pass
    for place, name in enumerate(net.variables):
        mask[:, place] = fails_to_apply(net, cases, name)
    return mask


def fails_to_apply(net: BeliefNet, cases: Cases, column: str) -> np.ndarray:
    """A mask (N,) of the same, for any one column of a net that knows its cases."""
    mask = np.zeros(len(cases.ids), dtype=bool)
    for term in conditions_of(net, column):
        mask |= _fails(net, cases, term)
    return mask


def cannot_be_bought(net: BeliefNet, cases: Cases) -> np.ndarray:
    """A mask (N, V) of the cells that do not apply, or whose results are on their way."""
    mask = does_not_apply(net, cases)
    return mask if cases.pending is None else mask | cases.pending


def _fails(net: BeliefNet, cases: Cases, term: Term) -> np.ndarray:
    held = cases.numbers if term.variable in net.states else cases.covariates
    if term.variable in net.states and not term.numbers:
        positions = cases.codes[:, net.index(term.variable)]
    else:
        assert held is not None
        cells = held[term.variable]
        if term.numbers:
            return cells.notna().to_numpy() & ~term.holds_for(cells.to_numpy())
        positions = positions_in(levels_of(cells), cells)
    return (positions >= 0) & ~np.isin(positions, list(term.states))
