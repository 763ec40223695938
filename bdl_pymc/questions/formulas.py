"""From the amounts in a call to the measures, predictors and times of one net."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from bdl_pymc.data.labels import label, number
from bdl_pymc.data.scales import Bins
from bdl_pymc.data.units import numbers_spelled
from bdl_pymc.errors import BDLError, TooLargeError, listing
from bdl_pymc.network.beliefnet import BeliefNet
from bdl_pymc.questions.grammar import Amount, Applied, Call, Clause, Column, Word, error_at
from bdl_pymc.questions.measures import FUNCTIONS, FollowUp, Measure
from bdl_pymc.questions.regressions import Formula, Predictor, Risk
from bdl_pymc.questions.terms import Term

MAX_LEVELS = 1_000
NOT_IN_TEXT = -1  # the place of a word that came in a mapping
_WHOLE_TERMS = ("strata", "offset")


@contextmanager
def pointing_at(text: str, word: Word) -> Iterator[None]:
    """Show any error's place in the question."""
    try:
        yield
    except BDLError as error:
        if word.place == NOT_IN_TEXT:
            raise
        raise error_at(text, word.place, error) from None


class Formulas:
    """`term` makes a term of a clause, given the state of any variable that stands alone."""

    def __init__(
        self, net: BeliefNet, text: str, term: Callable[[Clause, dict[str, int]], Term]
    ) -> None:
        self.net, self.text, self._term = net, text, term

    def regression(self, call: Call) -> Formula:
        terms: dict[frozenset[Predictor], tuple[Predictor, ...]] = {}
        strata, offsets = list[str](), list[Measure]()
        for term in call.terms:
            match term:
                case [Applied(Word("strata") as function, operands)]:
                    strata += [self._stratum(call, function, operand) for operand in operands]
                case [Applied(Word("offset"), [operand])]:
                    offsets.append(self.measure(operand))
                case _:
                    predictors = tuple(dict.fromkeys(self._predictor(call, each) for each in term))
                    terms.setdefault(frozenset(predictors), predictors)
        if not terms and call.function.text == "cox":
            raise self._fault(call.function, "cox() needs a term, beside any strata() or offset().")
        time = self._follow_up(call)
        for predictor in (each for term in terms.values() for each in term):
            if time and set(time.exit.variables) <= set(predictor.measure.variables):
                raise self._fault(
                    call.function,
                    f"{predictor.text} is known only when follow-up ends, so it cannot be a term. "
                    "For an effect that changes with time, give each period a row and a column "
                    "that names it.",
                )
        return Formula(
            call.function.text,
            self._outcome(call, call.arguments[-1]),
            tuple(terms.values()),
            time,
            tuple(dict.fromkeys(strata)),
            tuple(offsets),
        )

    def risk(self, call: Call, given: tuple[Term, ...]) -> Risk:
        event, time = self._outcome(call, call.arguments[-1]), self._follow_up(call)
        assert call.number is not None
        assert time is not None
        if call.competing is None:
            self._ask_what_competes(call, event)
            return Risk(time, event, call.number, given)
        competing: list[Measure | Term] = []
        for clause in call.competing:
            other = self._outcome(call, clause if clause.operator else Column(clause.variable))
            if _overlap(event, other):
                raise self._fault(clause.variable, f"{other} cannot compete with {event} itself.")
            competing.append(other)
        return Risk(time, event, call.number, given, tuple(competing))

    def measure(self, amount: Amount) -> Measure:
        if isinstance(amount, float):
            return Measure("constant", constant=amount)
        if isinstance(amount, Column):
            with pointing_at(self.text, amount.variable):
                return self._column(amount.variable.text)
        name = amount.function.text
        if name in ("spline", "factor", *_WHOLE_TERMS):
            fault = f"{name}() can only be a term of a regression, and holds one column."
            if name in _WHOLE_TERMS:
                fault = f"{name}() must be a whole term of a regression, and in no interaction."
            raise self._fault(amount.function, fault)
        if name in ("value", *FUNCTIONS) and len(amount.operands) > 1:
            raise self._fault(amount.function, f"{name}() takes one number.")
        operands = tuple(map(self.measure, amount.operands))
        return operands[0] if name == "value" else Measure(name, operands, amount.inverted)

    def _column(self, name: str) -> Measure:
        states = self.net.values_of(name)
        if self.net.is_number(name):
            return Measure.of(name)
        if isinstance(states, Bins):
            raise BDLError(
                f"{name} is cut into bins, so this net has lost its numbers. Start the study "
                "without bins for it, with `net_for` or `bdl init`."
            )
        if None in numbers_spelled(states):
            raise BDLError(
                f"{name} holds no numbers, or holds them in several units. Write plain numbers, or "
                f"name a state, as in {name}={states[-1]}."
            )
        return Measure.of(name)

    def _outcome(self, call: Call, argument: Amount | Clause) -> Measure | Term:
        if isinstance(argument, Clause):
            return self._term(argument, {})
        return self.of_cases(call, argument)

    def of_cases(self, call: Call, amount: Amount | Clause) -> Measure:
        """A measure that must read some column."""
        if isinstance(amount, Clause):
            raise self._fault(amount.variable, "This must be a time, and not an event.")
        if not (measure := self.measure(amount)).variables:
            raise self._fault(
                call.function,
                f"The number {measure} stands where a column must. A regression has its intercept "
                "already, and cannot go without. To multiply a term, write value(2 * dose).",
            )
        return measure

    def _predictor(self, call: Call, amount: Amount) -> Predictor:
        match amount:
            case Column(word) if not self._is_numeric(word):
                return self._factor(word, "{}")
            case Applied(Word("factor"), [Column(word)]):
                return self._factor(word, "factor({})")
            case Applied(Word("spline"), [operand]):
                measure = self.of_cases(call, operand)
                return Predictor(measure, f"spline({measure})", is_spline=True)
            case Applied(Word("product" | "power") as sign, [_, last]) if type(last) is not float:
                fault = "Nesting terms with / is not supported, and ^ takes a number. For "
                raise self._fault(sign, f"{fault}arithmetic on two columns, write value(a / b).")
        measure = self.of_cases(call, amount)
        is_wrapped = isinstance(amount, Applied) and amount.function.text == "value"
        return Predictor(measure, f"value({measure})" if is_wrapped else str(measure))

    def _is_numeric(self, word: Word) -> bool:
        """Doses such as "5 mg" and "10 mg" are levels, unless the question computes with them."""
        with pointing_at(self.text, word):
            states = self.net.values_of(word.text)
        return self.net.is_number(word.text) or None not in map(number, states)

    def _factor(self, word: Word, form: str) -> Predictor:
        name, count = word.text, self._level_count(word)
        if count > MAX_LEVELS:
            raise TooLargeError(f"{name} has too many levels for a regression: {count:,}.")
        levels = tuple(self._term(Clause(word), {name: state}) for state in range(count))
        return Predictor(Measure.of(name), form.format(Measure.of(name)), levels)

    def _level_count(self, word: Word) -> int:
        with pointing_at(self.text, word):
            count = len(self.net.values_of(word.text))
        if word.text in self.net.states and self.net.is_number(word.text):
            fault = f"{word.text} is a measured number. Use it as it is, or with spline()."
            raise self._fault(word, fault)
        return count

    def _stratum(self, call: Call, function: Word, operand: Amount) -> str:
        if call.function.text != "cox":
            raise self._fault(function, "Only cox() takes strata(). Elsewhere, write factor().")
        if not isinstance(operand, Column):
            raise self._fault(function, "strata() takes the names of columns.")
        self._level_count(operand.variable)
        return operand.variable.text

    def _follow_up(self, call: Call) -> FollowUp | None:
        if len(call.arguments) < 2:
            return None
        *first, last, _ = call.arguments
        entry = None
        for amount in first:
            entry = self.measure(amount) if type(amount) is float else self.of_cases(call, amount)
        follow_up = FollowUp(self.of_cases(call, last), entry)
        for time in filter(None, (follow_up.exit, entry)):
            if self._dates_in(time):
                dates = [name for name in time.variables if name in self.net.study.dates]
                raise self._fault(
                    call.function,
                    f"{listing(dates)} holds dates, but {time} must be a duration. Subtract the "
                    f"date from which time is counted, as in {dates[0]} - enrolled, which gives "
                    "days.",
                )
        return follow_up

    def _dates_in(self, measure: Measure) -> float:
        """One for a date, and none for a difference of two; NaN for such as a date's logarithm."""
        if measure.operation == "sum":
            return sum(self._dates_in(part) * (-1 if minus else 1) for part, minus in measure.steps)
        if any(map(self._dates_in, measure.operands)):
            return math.nan
        return float(measure.column in self.net.study.dates)

    def _ask_what_competes(self, call: Call, event: Measure | Term) -> None:
        """With one other state, that is the end of follow-up. With more, only the user knows."""
        if not isinstance(event, Term):
            return
        states = self.net.values_of(event.variable)
        others = [place for place in range(len(states)) if place not in event.states]
        if len(others) < 2:
            return
        alone = Clause(Word(event.variable, NOT_IN_TEXT))
        example = (
            "..." if isinstance(states, Bins) else self._term(alone, {event.variable: others[-1]})
        )
        raise self._fault(
            call.function,
            f"Beside {event}, {event.variable} has the values "
            f"{listing(label(states[place]) for place in others)}. Say which of them compete, "
            "in that the event can no longer follow, as it cannot after death. Add "
            f"competing({example}) after the time, or competing() if all are mere censoring.",
        )

    def _fault(self, word: Word, fault: str) -> BDLError:
        return error_at(self.text, word.place, fault)


def _overlap(event: Measure | Term, other: Measure | Term) -> bool:
    if isinstance(event, Term) and isinstance(other, Term):
        return event.variable == other.variable and bool(event.states & other.states)
    return event.variables == other.variables
