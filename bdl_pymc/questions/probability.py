"""One probability, P(event | do(interventions), conditions), and its value under some tables.

The value comes by exact inference in a derived net. There, a variable under do() loses its
parents and is certain to take its state. A term that allows several states becomes an observed
child, which is true in just those states. Only the ancestors of the variables named are kept. With
L the likelihood of a case in that net, and n the case's expected counts (F,),

    P = L(event, conditions) / L(conditions)
    dP / d theta = P (n(event, conditions) - n(conditions)) / theta

References
----------
Pearl (2009). Causality, second edition, section 3.2.
Darwiche (2003), "A differential approach to inference in Bayesian networks", Journal of the ACM 50.
"""

import math
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bdl_pymc.errors import BDLError
from bdl_pymc.network.beliefnet import BeliefNet
from bdl_pymc.propagation.inference import case_log_likelihoods, log_likelihood_and_counts
from bdl_pymc.propagation.layout import MISSING, Layout
from bdl_pymc.propagation.program import compile_cases
from bdl_pymc.questions.question import Estimand
from bdl_pymc.questions.terms import Term

# The derived net takes each entry from the original, or from one of these two constants.
_ZERO, _ONE = -2, -1
_TRUE = 1  # the state in which a term's child is observed


def meaning(terms: Iterable[Term]) -> Hashable:
    """What some terms say, apart from their order and their words."""
    return frozenset(
        (term.variable, term.states, term.numbers and (term.operator, term.numbers))
        for term in terms
    )


@dataclass(frozen=True)
class Probability(Estimand):
    event: tuple[Term, ...]
    given: tuple[Term, ...] = ()
    interventions: tuple[Term, ...] = ()

    is_positive = True

    @property
    def subject(self) -> tuple[str, ...]:
        return tuple(term.variable for term in self.event)

    def formula(self) -> str:
        return f"P({', '.join(map(str, self.event))}{self.conditions_text()})"

    def in_words(self) -> str:
        event = " and ".join(map(Term.in_words, self.event))
        return f"the probability that {event}{self.conditions_in_words()}"

    def __str__(self) -> str:
        if self.interventions or any(term.operator != "=" for term in self.event + self.given):
            return self.formula()
        # Standing alone, a plain query needs no quotes, and is labelled as a CPT entry is.
        event = [f"{term.variable}={term.words[0]}" for term in self.event]
        return _written(event, [f"{term.variable}={term.words[0]}" for term in self.given])

    @property
    def is_function_of_tables(self) -> bool:
        """An effect among the exposed needs each case's outcome under another exposure."""
        return not self.among_exposed

    def values(self, net: BeliefNet, draws: np.ndarray) -> np.ndarray:
        derived = self._derived(net)
        program = compile_cases(derived.layout, derived.cases)
        both, given = case_log_likelihoods(program, derived.tables(draws))
        self._refuse_if_impossible(given)
        return np.minimum(np.exp(both - given), 1)

    def gradient(self, net: BeliefNet, theta: np.ndarray) -> np.ndarray:
        derived = self._derived(net)
        tables = derived.tables(theta[None])[0]
        (log_both, both), (log_given, given) = (
            log_likelihood_and_counts(compile_cases(derived.layout, case[None]), tables)
            for case in derived.cases
        )
        self._refuse_if_impossible(log_given)
        slope = np.zeros(len(theta))
        if log_both > -np.inf:
            is_used = (derived.source >= 0) & (tables > 0)
            probability = np.exp(log_both - log_given)
            slope[derived.source[is_used]] = probability * (both - given)[is_used] / tables[is_used]
        return slope

    def outcomes(self, net: BeliefNet) -> int:
        """How many joint states its event's variables have."""
        return math.prod(len(net.values_of(term.variable)) for term in self.event)

    def ancestors(self, net: BeliefNet) -> set[str]:
        """The variables of its event and conditions, and their ancestors once do() has cut arcs."""
        cut = set(self.exposures)
        waiting, found = [term.variable for term in self.event + self.given], set()
        while waiting:
            variable = waiting.pop()
            if variable not in found and variable not in cut:
                waiting += net.parents[variable]
            found.add(variable)
        return found

    def graph(self, net: BeliefNet) -> dict[str, tuple[str, ...]]:
        """The parents of each variable of the derived net."""
        cut = set(self.exposures)
        kept = sorted(self.ancestors(net) | cut, key=net.index)
        return {variable: () if variable in cut else net.parents[variable] for variable in kept}

    def _derived(self, net: BeliefNet) -> "_Derived":
        if self.among_exposed:
            super().values(net, np.empty(0))
        if net.covariates:
            raise BDLError(
                f"Under a regression table, {self} is a question of the cases, and not of the "
                "tables alone. So this needs a net without covariates, or some cases."
            )
        graph = self.graph(net)
        place = {variable: position for position, variable in enumerate(graph)}
        cards = [len(net.states[variable]) for variable in graph]
        parents = [[place[parent] for parent in names] for names in graph.values()]
        entries = np.arange(net.layout.size)
        sources = [entries[net.layout.table(net.index(variable))] for variable in graph]
        for term in self.interventions:
            sources[place[term.variable]] = np.where(_holds(net, term), _ONE, _ZERO)

        observed: dict[int, int] = {}

        def observe(term: Term) -> None:
            if term.is_exact and place[term.variable] not in observed:
                observed[place[term.variable]] = min(term.states)
                return
            observed[len(cards)] = _TRUE
            cards.append(2)
            parents.append([place[term.variable]])
            rows = np.where(_holds(net, term)[:, None], [_ZERO, _ONE], [_ONE, _ZERO])
            sources.append(rows.ravel())

        for term in self.interventions + self.given:
            observe(term)
        conditions = dict(observed)
        for term in self.event:
            observe(term)

        cases = np.full((2, len(cards)), MISSING, dtype=np.int16)
        for case, cells in zip(cases, (observed, conditions), strict=True):
            case[list(cells)] = list(cells.values())
        return _Derived(Layout.of(cards, parents), np.concatenate(sources), cases)

    def _refuse_if_impossible(self, log_condition: np.ndarray | float) -> None:
        if np.isneginf(log_condition).any():
            raise BDLError(
                f"{self} is undefined: the structural zeros rule out its condition, "
                f"{', '.join(map(str, self.given))}, so that is impossible."
            )


class _Derived(NamedTuple):
    layout: Layout
    source: np.ndarray  # for each of its entries, the original's entry, or _ZERO or _ONE
    cases: np.ndarray  # (2, its variables) the event with the conditions, and the conditions alone

    def tables(self, draws: np.ndarray) -> np.ndarray:
        tables = draws[:, np.maximum(self.source, 0)]
        tables[:, self.source == _ZERO] = 0
        tables[:, self.source == _ONE] = 1
        return tables


def _holds(net: BeliefNet, term: Term) -> np.ndarray:
    """A mask of the variable's states."""
    return np.array([state in term.states for state in range(len(net.states[term.variable]))])


def _written(event: list[str], conditions: list[str]) -> str:
    sides = [", ".join(side) for side in (event, conditions) if side]
    return f"P({' | '.join(sides)})"
