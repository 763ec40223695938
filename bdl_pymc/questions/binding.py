"""From a user's text to questions about one net: names are looked up, and ranges become states.

A variable without a state stands for each of its states in turn, the same one wherever it appears.
"""

import itertools
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from bdl_pymc.data.labels import column_key, find_state, folded, label, number
from bdl_pymc.data.scales import Bins, Ordered
from bdl_pymc.errors import BDLError, TooLargeError, listing, suggest
from bdl_pymc.network.beliefnet import BeliefNet
from bdl_pymc.network.unknown_graph import FIT_A_CHOSEN_GRAPH
from bdl_pymc.questions import grammar
from bdl_pymc.questions.arcs import Arc
from bdl_pymc.questions.arithmetic import Exp, Log, Number, Odds, Product, Sum
from bdl_pymc.questions.formulas import NOT_IN_TEXT, Formulas, pointing_at
from bdl_pymc.questions.grammar import RANGE_OPERATORS, Call, Clause, Clauses, Node, Word
from bdl_pymc.questions.means import Mean, Quantile
from bdl_pymc.questions.probability import Probability
from bdl_pymc.questions.question import Question, estimands_of
from bdl_pymc.questions.regressions import INTERCEPT, Coefficient
from bdl_pymc.questions.terms import COMPARISONS, Term
from bdl_pymc.questions.undecided import refuse_unfounded_effects

MAX_QUERIES = 1_000

_EXACT_ON_BINS = {">": ">=", "<=": "<"}  # the nearest range that bins closed on the left can give
_ABOUT_ARCS = ("arc", "joined")
_TERM = ""  # in place of a variable: a regression with no term named stands for each in turn


def all_queries(net: BeliefNet, texts: str | Sequence[str]) -> list[Question]:
    texts = [texts] if isinstance(texts, str) or not np.iterable(texts) else list(texts)
    if not texts:
        raise BDLError('Give at least one query, such as "P(A=yes | B=high)".')
    return list(dict.fromkeys(found for text in texts for found in queries_of(net, text)))


def one_query(
    net: BeliefNet, event: Mapping[str, Any] | str, given: Mapping[str, Any] | None = None
) -> Question:
    found = queries_of(net, event, given)
    if len(found) > 1:
        raise BDLError(
            f"{event!r} stands for {len(found)} answers. Name every state and term, as in "
            f"{str(found[0])!r}, or use `query_summary` to see them all."
        )
    return found[0]


def queries_of(
    net: BeliefNet, event: Mapping[str, Any] | str, given: Mapping[str, Any] | None = None
) -> list[Question]:
    """The questions that a text or a mapping stands for. `given` joins every condition in it."""
    if not isinstance(event, Mapping | str) or not isinstance(given, Mapping | None):
        raise BDLError('Write a query as "P(A=yes | B=high)", or as {variable: state} mappings.')
    if isinstance(event, str):
        text, tree = event, _tree(net, event)
    elif event:
        text, tree = "", Clauses(_clauses_of(net, event))
    else:
        raise BDLError("A query needs at least one variable to ask about.")
    questions = _Binder(net, text, _clauses_of(net, given or {})).questions(tree)
    if net.graph:
        _refuse_questions_of_the_cases(questions)
    else:
        refuse_unfounded_effects(net, questions)
    return questions


def _refuse_questions_of_the_cases(questions: Sequence[Question]) -> None:
    for estimand in estimands_of(questions):
        if not estimand.is_function_of_tables and not isinstance(estimand, Arc):
            raise BDLError(
                f"{estimand} is answered from the cases, as is any mean, regression or effect "
                "among "
                "the exposed, and an unknown graph cannot do that. " + FIT_A_CHOSEN_GRAPH
            )


def _tree(net: BeliefNet, text: str) -> Node:
    columns = net.variables + net.covariates
    typed = column_key(text)
    named = (
        net.values_of(name)
        for name in columns
        if name in net.states or (net.knows_cases and column_key(name) in typed)
    )
    states = (state for values in named if isinstance(values, tuple) for state in values)
    return grammar.parse(text, columns, states)


def _clauses_of(net: BeliefNet, states: Mapping[str, Any]) -> tuple[Clause, ...]:
    clauses = []
    for variable, state in states.items():
        if net.is_number(variable):
            text = label(state)
        else:
            text = net.values_of(variable)[net.state_index(variable, state)]
        value = Word(text, NOT_IN_TEXT)
        clauses.append(Clause(Word(variable, NOT_IN_TEXT), "=", (value,)))
    return tuple(clauses)


class _Binder:
    def __init__(self, net: BeliefNet, text: str, given: tuple[Clause, ...]) -> None:
        self.net, self.text, self.given = net, text, given
        self._formulas = Formulas(net, text, self._term)

    def questions(self, tree: Node) -> list[Question]:
        probabilities = grammar.estimands_in(tree)
        open_states: dict[str, Sequence[Any]] = {}
        for estimand in probabilities:
            self._check_variables(estimand)
            names = []
            if isinstance(estimand, Call):
                with pointing_at(self.text, estimand.function):
                    _check_form(estimand)
            if isinstance(estimand, Call) and estimand.terms:
                names = self._coefficients(estimand)
            if len(names) > 1 and open_states.setdefault(_TERM, names) != names:
                raise BDLError("The regressions have different terms, so name one of each in [ ].")
            for clause in estimand.event + estimand.interventions + estimand.given:
                if clause.operator is None:
                    name = clause.variable.text
                    open_states[name] = range(len(self.net.values_of(name)))
        if len(probabilities) * math.prod(map(len, open_states.values())) > MAX_QUERIES:
            raise TooLargeError(f"{self.text!r:.200} stands for more than {MAX_QUERIES:,} answers.")
        return [
            self._question(tree, dict(zip(open_states, states, strict=True)))
            for states in itertools.product(*open_states.values())
        ]

    def _check_variables(self, estimand: Clauses | Call) -> None:
        """Only sets and ranges may name a variable again, as in P(stage=IV | stage >= II).

        So may a condition on what do() sets, which asks for the effect among the treated.
        """
        intervened = [clause.variable.text for clause in estimand.interventions]
        fixed: set[tuple[str, bool]] = set()
        for clause in estimand.event + estimand.interventions + estimand.given + self.given:
            name = clause.variable.text
            with pointing_at(self.text, clause.variable):
                is_bound = clause.operator in RANGE_OPERATORS and number(name) is not None
                if is_bound and name not in self.net.states:
                    raise BDLError("A range starts with its variable, as in: age >= 40, age < 55.")
                self.net.values_of(name)
                if clause.operator in ("=", None) or name in intervened:
                    role = name, name in intervened and clause in estimand.given + self.given
                    if role in fixed:
                        raise BDLError(f"The query names {name} more than once.")
                    fixed.add(role)

    def _question(self, node: Node, chosen: dict[str, Any]) -> Question:
        if isinstance(node, float):
            return Number(node)
        if isinstance(node, Clauses):
            return self._probability(node, chosen)
        if isinstance(node, Call):
            return self._call(node, chosen)
        operands = tuple(self._question(operand, chosen) for operand in node.operands)
        match node.name, operands:
            case "odds", [Probability() as probability]:
                return Odds(probability)
            case "log", [operand]:
                return Log(operand)
            case "exp", [operand]:
                return Exp(operand)
            case "sum", _:
                return Sum(operands, node.inverted)
        return Product(operands, node.inverted)

    def _probability(self, clauses: Clauses, chosen: dict[str, Any]) -> Probability:
        return Probability(
            event=self._terms(clauses.event, chosen, "event"),
            given=self._terms(clauses.given + self.given, chosen, "condition"),
            interventions=self._terms(clauses.interventions, chosen, "intervention"),
        )

    def _call(self, call: Call, chosen: dict[str, Any]) -> Question:
        if call.function.text in _ABOUT_ARCS:
            return self._arc(call)
        given = self._terms(call.given + self.given, chosen, "condition")
        if call.terms:
            names = self._coefficients(call)
            term = chosen[_TERM] if len(names) > 1 else names[0]
            return Coefficient(self._formulas.regression(call), term, given)
        if call.function.text == "risk":
            return self._formulas.risk(call, given)
        measure = self._formulas.of_cases(call, call.arguments[0])
        interventions = self._terms(call.interventions, chosen, "intervention")
        if call.function.text == "mean":
            return Mean(measure, given, interventions)
        return Quantile(measure, call.number or 0.5, given, interventions)

    def _arc(self, call: Call) -> Arc:
        ends = [word for end in call.arguments for word in grammar.columns_in(end)]
        for word in ends:
            with pointing_at(self.text, word):
                self.net.index(word.text)
        parent, child = (word.text for word in ends)
        with pointing_at(self.text, call.function):
            if not self.net.graph:
                raise BDLError(
                    "This net's graph is given, so its arcs are not in question. Fit it with "
                    "`UnknownGraph()` as its parents (`bdl fit --unknown-graph`)."
                )
            if parent == child or self.given:
                raise BDLError("An arc joins two different variables, and takes no condition.")
        return Arc(parent, child, directed=call.function.text == "arc")

    def _coefficients(self, call: Call) -> list[str]:
        """List the coefficients that are meant: the named term's, or all but the intercept."""
        labels = self._formulas.regression(call).labels()
        if call.chosen is None:
            return [name for _, name in labels if name != INTERCEPT] or [INTERCEPT]
        wanted = _term_key(call.chosen.text)
        for column in (1, 0):
            names = [label[1] for label in labels if _term_key(label[column]) == wanted]
            if names:
                return names
        fault = f"The regression has no term {call.chosen.text!r}. "
        raise grammar.error_at(
            self.text,
            call.chosen.place,
            fault + suggest(call.chosen.text, [name for _, name in labels]),
        )

    def _terms(
        self, clauses: tuple[Clause, ...], chosen: dict[str, Any], role: str
    ) -> tuple[Term, ...]:
        terms: list[Term] = []
        for clause in clauses:
            terms.append(self._term(clause, chosen))
            # A range of a covariate, or of a number, stands for being exposed or not.
            is_variable = clause.variable.text in self.net.states and not terms[-1].numbers
            if role == "intervention" and is_variable and len(terms[-1].states) > 1:
                with pointing_at(self.text, clause.variable):
                    raise BDLError(
                        f"do() sets a variable to one state, but {terms[-1]} holds for "
                        f"{len(terms[-1].states)} of its states."
                    )
            alike = [term for term in terms if term.variable == clause.variable.text]
            may_be_unseen = terms[-1].numbers or (role == "event" and not is_variable)
            if not may_be_unseen and not frozenset.intersection(*(term.states for term in alike)):
                with pointing_at(self.text, clause.variable):
                    raise BDLError(
                        f"The {role} {', '.join(map(str, alike))} is impossible: no state of "
                        f"{clause.variable.text} meets it."
                    )
        return tuple(terms)

    def _term(self, clause: Clause, chosen: dict[str, Any]) -> Term:
        net, variable, operator = self.net, clause.variable.text, clause.operator
        if net.is_number(variable):
            return self._numeric_term(clause, chosen)
        if operator is None:
            state = chosen[variable]
            return Term(variable, frozenset([state]), "=", (net.values_of(variable)[state],))
        if operator in RANGE_OPERATORS:
            (bound,) = clause.values
            with pointing_at(self.text, bound):
                states = _states_in_range(net, variable, operator, bound.text)
            return Term(variable, states, operator, (bound.text,))

        named = []
        for word in clause.values:
            with pointing_at(self.text, word):
                named.append(net.state_index(variable, word.text))
        states = frozenset(named)
        if operator in ("!=", "not in"):
            states = frozenset(range(len(net.values_of(variable)))) - states
        return Term(variable, states, operator, tuple(net.values_of(variable)[k] for k in named))

    def _numeric_term(self, clause: Clause, chosen: dict[str, Any]) -> Term:
        """Make a term about a number. Its `states` are the values, or bins, where it can hold."""
        variable, values = clause.variable.text, self.net.values_of(clause.variable.text)
        words = tuple(word.text for word in clause.values)
        with pointing_at(self.text, clause.values[0] if words else clause.variable):
            if isinstance(values, Bins) and not words:
                raise BDLError(f"{variable} is a number. Ask for its mean(), or for a range.")
            words = words or (label(values[chosen[variable]]),)
            numbers = tuple(float(parsed) for parsed in map(number, words) if parsed is not None)
            if len(numbers) < len(words):
                raise BDLError(
                    f"{variable} holds numbers, but {listing(map(repr, words))} is not one."
                )
        term = Term(variable, frozenset(), clause.operator or "=", words, numbers)
        if isinstance(values, Bins):
            edges = np.array([*values.cuts, *numbers])
            trials = np.concatenate(
                [edges, np.nextafter(edges, -np.inf), np.nextafter(edges, np.inf)]
            )
            states = values.positions(trials[term.holds_for(trials)])
        else:
            states = np.flatnonzero(term.holds_for(np.asarray(values)))
        return replace(term, states=frozenset(states.tolist()))


def _check_form(call: Call) -> None:
    name = call.function.text
    if call.interventions and (call.terms or name == "risk"):
        raise BDLError(f"{name}() takes no do(). Put the confounders in a regression's formula.")
    if call.competing is not None and name != "risk":
        raise BDLError(
            "Only risk() takes competing(). A hazard ratio is that of its own event among the "
            "cases still followed, so cox() needs none."
        )
    if call.terms and len(call.arguments) not in ((2, 3) if name == "cox" else (1,)):
        raise BDLError(
            "Only cox() takes a time, and it needs one: cox(years, relapse=yes ~ age), or "
            "cox(entry, exit, relapse=yes ~ age)."
        )
    if name == "risk" and (call.number is None or len(call.arguments) not in (2, 3)):
        raise BDLError(
            "risk() takes a time, an event and a number: risk(years, relapse=yes, 5), or "
            "risk(entry, exit, relapse=yes, 5)."
        )
    if name in ("mean", "median") and call.number is not None:
        raise BDLError(f"{name}() takes one column. For another point, write quantile(crp, 0.9).")
    if name == "quantile" and not 0 < (call.number or 0) < 1:
        raise BDLError("quantile() takes a level between 0 and 1, as in quantile(crp, 0.9).")


def _term_key(text: str) -> frozenset[str]:
    """Reduce a term to a key that ignores its spaces, its quotes, its order, and any factor()."""
    bare = re.sub(r"""[\s"'`]""", "", folded(text)).replace("**", "^")
    return frozenset(re.sub(r"factor\((.*?)\)", r"\1", bare).split(":"))


def _states_in_range(net: BeliefNet, variable: str, sign: str, bound: str) -> frozenset[int]:
    """Bins go by their cut points, ordered states by their order, and numbers by their value."""
    states, compare, value = net.values_of(variable), COMPARISONS[sign], number(bound)
    if isinstance(states, Bins) and value is not None:
        first_above = _bin_starting_at(variable, states, sign, float(value))
        return frozenset(k for k in range(len(states)) if compare(k, first_above))

    numbers = [found for found in map(number, states) if found is not None]
    are_numbers = len(numbers) == len(states)
    if isinstance(states, Ordered):
        lies_between = are_numbers and value is not None and find_state(bound, states) is None
        if not (lies_between and numbers == sorted(numbers)):
            position = net.state_index(variable, bound)
            return frozenset(k for k in range(len(states)) if compare(k, position))
    if not are_numbers:
        raise BDLError(
            f"The states of {variable} have no order, so {sign} means nothing. Declare them as "
            f"Ordered, from lowest to highest, or list those you mean: {variable} in {{...}}."
        )
    if value is None:
        raise BDLError(f"The states of {variable} are numbers, but {bound!r} is not.")
    return frozenset(k for k, state_value in enumerate(numbers) if compare(state_value, value))


def _bin_starting_at(variable: str, bins: Bins, sign: str, value: float) -> int:
    if value not in bins.cuts:
        raise BDLError(
            f"{value:.15g} is not a cut point of {variable}, so its bins cannot answer this. The "
            f"cut points are {listing((f'{cut:.15g}' for cut in bins.cuts), 20)}."
        )
    if sign in _EXACT_ON_BINS:
        raise BDLError(
            f"{variable} {sign} {value:.15g} cannot be answered exactly, because a bin holds "
            f"{value:.15g} together with the numbers above it. Ask for {variable} "
            f"{_EXACT_ON_BINS[sign]} {value:.15g}, or move the cut point."
        )
    return bins.position(value)
