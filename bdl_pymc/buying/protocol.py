"""A protocol as its user meets it: rules to read, choices to look up, and what it should bring."""

import itertools
import math
import textwrap
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import optimize

from bdl_pymc.buying.rules import (
    Condition,
    Rule,
    Step,
    Visit,
    ever_measured,
    length,
    results_meeting,
)
from bdl_pymc.data.covariates import covariate
from bdl_pymc.data.labels import is_missing, label
from bdl_pymc.data.measurements import state_of_cell
from bdl_pymc.data.scales import Bins
from bdl_pymc.errors import BDLError, listing
from bdl_pymc.network.beliefnet import BeliefNet
from bdl_pymc.propagation.information import FisherInformation

_LINE = 100  # characters
_LONGEST_CELL = 36
_MOST_NAMED = 8  # variables in a step, if its price describes it as well


class PredictedWidth(NamedTuple):
    """The width of a question's 95% interval."""

    now: float
    predicted: float
    mcse: float


def relative_efficiency(loss: float, loss_of_whole_cases: Callable[[float], float]) -> float:
    """The multiple of a budget at which whole cases leave some loss. This is a protocol's lead."""

    def excess(logarithm: float) -> float:
        return loss_of_whole_cases(np.exp(logarithm)) - loss

    least, most = np.log([1e-2, 1e6])
    if excess(least) * excess(most) >= 0:
        return np.inf
    return float(np.exp(optimize.brentq(excess, least, most, xtol=1e-4)))


@dataclass(frozen=True, eq=False, repr=False)
class Protocol:
    """Rules for new cases, from `design_protocol`. Printing it gives them with their forecast.

    Attributes
    ----------
    rules
        A table with one row for each step: the `rule`'s number, `when` it applies, the step's
        `chance`, what to `measure`, the expected number of `cases`, and what comes `then`.
        A case stops where no rule fits it, or with the chance that a rule's steps leave over.
    budget, cost_per_case, cases
        The money, the mean cost of a case with its enrolment, and how many cases that buys.
    loss, expected_kl, predicted_kl, mcse
        What the loss is ("J", a "variance" or a mixed "loss"), its value now and after the budget
        is spent, and the Monte Carlo error of that.
    widths
        For each question in the target, its 95% interval's width `now`, as `predicted`, and `mcse`.
    lead
        The money that whole cases would need for the same loss, over the budget.
    gap, covers
        The predicted loss is at most the share `gap` above the best, among the designs that
        `covers` describes.
    notes
        What else must be said with it.
    covariates
        For each covariate that the rules read, the state that an empty cell counts as. None if the
        study has no covariates.
    """

    net: BeliefNet  # with the prices that were used, and tables by which to count the cases
    first: Rule
    budget: float
    cost_per_case: float
    loss: str
    expected_kl: float
    predicted_kl: float
    mcse: float
    widths: Mapping[str, PredictedWidth]
    lead: float
    gap: float
    covers: str
    notes: tuple[str, ...]
    covariates: Mapping[str, str] | None = None

    @property
    def cases(self) -> float:
        return self.budget / self.cost_per_case

    def choices(self, case: Mapping[str, Any] | pd.Series | None = None) -> dict[str | None, float]:
        """The probability of measuring each variable next, given a case's results. None stops.

        A case may hold results that the rules would not have asked for yet. It then goes through
        them from the start, and nothing is measured twice. In a study with covariates, give the
        case's whole row as it stands in the table: columns that no rule reads are passed over.
        """
        known = self._states_of({} if case is None else case)
        routes = list(_routes(self.first, known))
        exact = [route for route in routes if route.read == known.keys()]
        weights: dict[str | None, float] = defaultdict(float)
        for route in exact or routes:
            choice = None if route.next is None else self.net.variables[route.next]
            weights[choice] += route.inclusion
        total = sum(weights.values())
        return {choice: round(weight / total, 12) for choice, weight in weights.items()}

    @cached_property
    def rules(self) -> pd.DataFrame:
        rows, numbers = [], itertools.count(2)
        waiting = deque([(1, Visit(self.first))])
        while waiting:
            number, visit = waiting.popleft()
            if number == 1:
                when = "every new case"
            else:
                when = self.describe(visit.condition) or "any results"
            for step in visit.rule:
                if not step.measure:
                    continue
                going_on = [
                    (next(numbers), later) for later in visit.after(step) if length(later.rule)
                ]
                waiting += going_on
                then = _reference([later for later, _ in going_on])
                measure, cases = self.panel(visit, step), self.cases_at(visit, step)
                rows.append((number, when, step.chance, measure, cases, then))
        return pd.DataFrame(rows, columns=["rule", "when", "chance", "measure", "cases", "then"])

    def panel(self, visit: Visit, step: Step) -> str:
        """Say in words what a step measures."""
        prices = list(self.net.costs.values())
        if len(step.measure) > _MOST_NAMED:
            ceiling = max(prices[variable] for variable in step.measure)
            tier = {variable for variable, price in enumerate(prices) if price <= ceiling}
            if tier <= visit.measured.union(step.measure):
                what = "all the rest" if visit.measured else "everything"
                return what if len(tier) == len(prices) else f"{what} at a price up to {ceiling:g}"
        return ", ".join(self.net.variables[variable] for variable in step.measure)

    def cases_at(self, visit: Visit, step: Step) -> float:
        """The expected number of cases that take a step."""
        share = sum(map(self._fisher.probability, results_meeting(visit.condition)))
        return self.cases * share * visit.inclusion * step.chance

    def describe(self, condition: Condition) -> str:
        terms = []
        for variable, states in condition:
            name = self.net.variables[variable]
            bins = self.net.states[name]
            if name in (self.covariates or ()) and isinstance(bins, Bins):
                terms.append(_range(name, bins, states))
                continue
            labels = ", ".join(self.net.states[name][state] for state in states)
            terms.append(f"{name}={labels}" if len(states) == 1 else f"{name} in {{{labels}}}")
        return ", ".join(terms)

    def __repr__(self) -> str:
        sentences = [textwrap.fill(sentence, _LINE) for sentence in self._forecast()]
        return "\n".join([*self._table(), "", *sentences])

    def _table(self) -> Iterator[str]:
        rows, earlier = [list(self.rules.columns)], None
        for rule, when, inclusion, measure, cases, then in self.rules.itertuples(index=False):
            heading = ["", ""] if rule == earlier else [str(rule), when]
            row = [*heading, f"{100 * inclusion:.3g}%", measure, f"{cases:,.0f}", then]
            wrapped = [textwrap.wrap(cell, _LONGEST_CELL, break_on_hyphens=False) for cell in row]
            rows += map(list, itertools.zip_longest(*wrapped, fillvalue=""))
            earlier = rule
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        for row in rows:
            cells = zip(row, "><><><", widths, strict=True)
            yield "  ".join(f"{cell:{side}{width}}" for cell, side, width in cells).rstrip()

    def _forecast(self) -> Iterator[str]:
        if len(self.rules) > 1:
            yield "Stop where no rule fits the results, or the chance falls to none of its lines."
        if self.covariates:
            gaps = ", and ".join(f"{name} as {state}" for name, state in self.covariates.items())
            yield f"Where a cell is empty, count {gaps}."
        measured = ever_measured(self.first)
        prices = enumerate(self.net.costs.items())
        skipped = [name for v, (name, cost) in prices if v not in measured and cost < math.inf]
        if skipped:
            yield (
                f"No rule measures {listing(skipped)}. An analysis without this net, such as a "
                "regression, may need more than these rules collect."
            )
        yield (
            f"A budget of {self.budget:,.10g} buys about {self.cases:,.0f} cases, at "
            f"{self.cost_per_case:,.4g} each on average."
        )
        if self.loss == "J":
            yield (
                f"J should fall from {self.expected_kl:.4g} to {self.predicted_kl:.4g} nats "
                f"(MCSE {self.mcse:.2g})."
            )
        for question, width in self.widths.items():
            yield (
                f"The 95% interval of {question} should narrow from a width of {width.now:.3g} to "
                f"{width.predicted:.3g} (MCSE {width.mcse:.2g})."
            )
        if math.isfinite(self.lead):
            yield f"Whole cases would need {self.lead:.2f} times the money to do as well."
        gap = np.ceil(1000 * self.gap) / 10
        yield f"The predicted loss is at most {gap:g}% above the best of {self.covers}."
        yield from self.notes

    @cached_property
    def _fisher(self) -> FisherInformation:
        assert self.net.tables is not None
        return FisherInformation(self.net.layout, self.net.flatten(self.net.tables))

    def _states_of(self, case: Any) -> dict[int, int]:
        if not isinstance(case, Mapping | pd.Series):
            raise BDLError(
                f"Give a case as {{variable: result}}, with any of {listing(self.net.variables)}; "
                f"not {case!r:.80}."
            )
        known = {}
        for name, value in dict(case).items():  # a Series' own items give a float32 false digits
            if self.covariates is not None and name not in self.net.states:
                continue
            if self.covariates and name in self.covariates:
                value = self._covariate(str(name), value, self.covariates[name])
            variable = self.net.index(name)
            state = state_of_cell(value, self.net.states[name])
            if state is not None:
                known[variable] = state
            elif not is_missing(value):
                known[variable] = self.net.state_index(name, value)  # which says what is wrong
        return known

    def _covariate(self, name: str, value: Any, if_empty: str) -> Any:
        """Read a cell as `fit` does, so that `<0.1` and a date are numbers."""
        if is_missing(value) and str(value) not in self.net.states[name]:
            return if_empty
        if not isinstance(self.net.states[name], Bins):
            return value
        return covariate(pd.Series([value]))[0]


def _range(name: str, bins: Bins, states: tuple[int, ...]) -> str:
    """Describe some neighbouring bins, as in "4 <= psa < 10"."""
    edges = [0, *bins.cuts, 0]  # the outer two are never shown
    low, high = label(edges[min(states)]), label(edges[max(states) + 1])
    if max(states) == len(bins.cuts):
        return f"{name} >= {low}"
    return f"{low} <= {name} < {high}" if min(states) else f"{name} < {high}"


def _reference(rules: list[int]) -> str:
    if len(rules) > 1:
        return f"rules {rules[0]}-{rules[-1]}"
    return f"rule {rules[0]}" if rules else "stop"


class _Route(NamedTuple):
    inclusion: float  # the probability that the rules send a case this way
    read: frozenset[int]  # the known results that it passed
    next: int | None


def _routes(
    rule: Rule, known: dict[int, int], inclusion: float = 1.0, read: frozenset[int] = frozenset()
) -> Iterator[_Route]:
    """Each way through the rules, as far as the known results lead."""
    for step in rule:
        passed = tuple(itertools.takewhile(known.__contains__, step.measure))
        left = step.measure[len(passed) :]
        inclusion_after = inclusion * step.chance
        if left or not step.branches:
            yield _Route(inclusion_after, read.union(passed), left[0] if left else None)
        else:
            following = step.rule_after(known)
            yield from _routes(following, known, inclusion_after, read.union(passed))
