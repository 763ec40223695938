"""The roles that a question gives to its columns."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from bdl_pymc.data.labels import number
from bdl_pymc.errors import suggest
from bdl_pymc.questions.grammar import (
    RANGE_OPERATORS,
    Call,
    Clause,
    Column,
    error_at,
    estimands_in,
    parse,
)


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
    event += [
        Clause(argument.variable)
        for call in calls
        for argument in call.arguments[::-1]
        if isinstance(argument, Column)
    ]
    given = [clause for estimand in estimands for clause in estimand.given]
    given += [Clause(column.variable) for call in calls for term in call.terms for column in term]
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
    )


def _variables(clauses: Iterable[Clause]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(clause.variable.text for clause in clauses))
