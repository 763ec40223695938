"""The roles that a question gives to its columns."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from bdl_pymc.data.doubts import Use
from bdl_pymc.data.labels import number
from bdl_pymc.errors import suggest
from bdl_pymc.questions.grammar import (
    RANGE_OPERATORS,
    Applied,
    Call,
    Clause,
    columns_in,
    error_at,
    estimands_in,
    parse,
    variable_meant,
)

_OF_EVENTS = ("logistic", "cox", "risk")


class Threshold(NamedTuple):
    operator: str  # one of RANGE_OPERATORS
    number: float


@dataclass(frozen=True)
class Outline:
    """Each list is in order of appearance. A variable may have several roles."""

    variables: tuple[str, ...]
    outcomes: tuple[str, ...]
    conditions: tuple[str, ...]
    interventions: tuple[str, ...]
    thresholds: dict[str, list[Threshold]]  # for variables in a range with a number
    states: dict[str, list[str]]  # all else that variables are compared with, as it was typed
    numbers: tuple[str, ...]  # the variables that can only be numbers, as in mean() or log()
    levels: dict[str, list[str]]  # the states that stand in [ ], as in [marker=pos]
    is_of_numbers: bool  # whether it asks for more than probabilities


def outline(text: str, columns: Sequence[str]) -> Outline:
    """Read a question with nothing but the names of a table's columns.

    Examples
    --------
    >>> found = outline("P(death=1 | do(qsmk=1), age >= 55)", ["age", "death", "qsmk", "sex"])
    >>> found.outcomes, found.conditions, found.interventions
    (('death',), ('age',), ('qsmk',))
    >>> found.thresholds
    {'age': [Threshold(operator='>=', number=55.0)]}
    """
    estimands = estimands_in(parse(text, columns))
    calls = [estimand for estimand in estimands if isinstance(estimand, Call)]
    event = [clause for estimand in estimands for clause in estimand.event]
    for call in calls:
        event += [Clause(word) for each in call.arguments[::-1] for word in columns_in(each)]
        event += call.competing or ()
    given = [clause for estimand in estimands for clause in estimand.given]
    predictors = [amount for call in calls for term in call.terms for amount in term]
    given += [Clause(word) for amount in predictors for word in columns_in(amount)]
    interventions = [clause for estimand in estimands for clause in estimand.interventions]
    clauses = sorted(event + given + interventions, key=lambda clause: clause.variable.place)
    thresholds: dict[str, list[Threshold]] = {}
    states: dict[str, list[str]] = {}
    for clause in clauses:
        name = clause.variable.text
        if name not in columns:
            fault = f"The table has no column {name!r}. {suggest(name, columns)}"
            raise error_at(text, clause.variable.place, fault)
        for word in clause.values:
            value = number(word.text)
            if clause.operator in RANGE_OPERATORS and value is not None:
                thresholds.setdefault(name, []).append(Threshold(clause.operator, float(value)))
            else:
                states.setdefault(name, []).append(word.text)
    return Outline(
        variables=_variables(clauses),
        outcomes=_variables(event),
        conditions=_variables(given),
        interventions=_variables(interventions),
        thresholds={name: list(dict.fromkeys(found)) for name, found in thresholds.items()},
        states={name: list(dict.fromkeys(found)) for name, found in states.items()},
        numbers=tuple(dict.fromkeys(name for call in calls for name in _numbers(call, columns))),
        levels=_levels(calls, columns),
        is_of_numbers=bool(calls),
    )


def use_of(column: str, outlines: Sequence[Outline]) -> Use:
    return Use(
        named=[state for each in outlines for state in each.states.get(column, [])],
        has_threshold=any(column in each.thresholds for each in outlines),
        is_of_numbers=any(each.is_of_numbers for each in outlines),
    )


def _numbers(call: Call, columns: Sequence[str]) -> list[str]:
    # The last argument of these says whether the event happened.
    amounts = list(call.arguments[:-1] if call.function.text in _OF_EVENTS else call.arguments)
    for amount in (amount for term in call.terms for amount in term):
        if isinstance(amount, Applied) and amount.function.text not in ("factor", "strata"):
            amounts.append(amount)
    # A term that is asked for with no level has one coefficient, which is a slope.
    slopes = [name for name, level in _chosen(call, columns) if not level]
    return [word.text for amount in amounts for word in columns_in(amount)] + slopes


def _levels(calls: Iterable[Call], columns: Sequence[str]) -> dict[str, list[str]]:
    levels: dict[str, list[str]] = {}
    for call in calls:
        for name, level in _chosen(call, columns):
            if level:
                levels.setdefault(name, []).append(level)
    return levels


def _chosen(call: Call, columns: Sequence[str]) -> list[tuple[str, str]]:
    """List the columns that stand in [ ], each with its level or with ""."""
    found = []
    for part in call.chosen.text.split(":") if call.chosen else []:
        typed, _, level = part.partition("=")
        if (name := variable_meant(typed.strip(), columns)) in columns:
            found.append((name, level.strip()))
    return found


def _variables(clauses: Iterable[Clause]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(clause.variable.text for clause in clauses))
