"""From the text of a question to a tree. This needs no net, and nothing is ever evaluated as code.

Names need no quotes unless they hold the grammar's own signs. Even then they need none if the
caller lists them, since the lexer tries those names first.
"""

import itertools
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache

import lark

from bdl_pymc.data.labels import column_key, number
from bdl_pymc.errors import BDLError, TooLargeError
from bdl_pymc.questions import r_forms

MAX_LENGTH = 10_000  # characters; a condition on each variable of a large net fits
MAX_NESTING = 32  # brackets and signs within each other; far from Python's limit on recursion
SET_OPERATORS = ("in", "not in")
RANGE_OPERATORS = ("<", "<=", ">", ">=")

_GRAMMAR = r"""
formula: sum
?sum: product ((PLUS | MINUS) product)*
?product: factor ((TIMES | OVER) factor)*
?factor: NUMBER                     -> number
       | MINUS factor               -> negation
       | "(" sum ")"                -> group
       | "log"i "(" sum ")"         -> log
       | "exp"i "(" sum ")"         -> exp
       | "odds"i "(" probability ")" -> odds
       | "P"i "(" probability ")"
       | SUMMARY "(" amount ("," NUMBER)? ("|" given)? ")"                  -> call
       | RISK "(" argument ("," argument)+ ("|" given)? ")"                 -> call
       | MODEL "(" argument ("," argument)* "~" terms ("|" given)? ")" TERM? -> call
       | ARC "(" end _ARROW end ")"                                         -> call
       | JOINED "(" end "," end ")"                                         -> call

end: (END | QUOTED) -> measure
?argument: amount
         | (COLUMN | QUOTED) (COMPARISON (LEVEL | QUOTED) | MEMBERSHIP members) -> clause
         | _COMPETING (clause ("," clause)*)? ")"                               -> competing
?amount: amount_product ((PLUS | MINUS) amount_product)*
?amount_product: signed ((TIMES | OVER) signed)*
?signed: power | MINUS signed -> negated
?power: base (_POWER signed)?
?base: measure | "(" amount ")"
measure: (COLUMN | QUOTED) | TRANSFORM amount ("," amount)* ")"
terms: crossing ("+" crossing)*
crossing: interaction (TIMES interaction)*
interaction: scaled (":" scaled)*
?scaled: measure | measure OVER measure -> quotient | measure _POWER measure -> power

probability: event ("|" given)?
event: clause ("," clause)*
given: (clause | do) ("," (clause | do))*
do: _DO clause ("," clause)* ")"
clause: (VARIABLE | QUOTED) (COMPARISON (STATE | QUOTED) | MEMBERSHIP members)?
members: "{" (MEMBER | QUOTED) ("," (MEMBER | QUOTED))* "}"

PLUS: "+"
MINUS: /[-\u2212\u2013]/
TIMES: /[*\u00d7]/
OVER: "/"
NUMBER: /([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?/
COMPARISON: /[<>!=]=|[<>=\u2264\u2265\u2260]/
MEMBERSHIP: /(not\s+)?in\b/
SUMMARY: /mean|median|quantile/i
RISK: /risk/i
ARC: /arc/i
JOINED: /joined/i
_ARROW: /->|\u2192/
END: /set by _parser for an arc/
MODEL.2: /linear|logistic|poisson|cox/i
TRANSFORM.2: /set by _parser, so that it yields to the names of columns/
_COMPETING.2: /competing\s*\(/i
_POWER.2: /\^|\*\*/
TERM: /\[.+?\](?=\s*([-+*\/)\u2212\u2013\u00d7]|$))/
_DO.2: /do\s*\(/i
QUOTED.2: /"([^"]|"")*"|'([^']|'')*'|`([^`]|``)*`|\u201c[^\u201d]*\u201d/
VARIABLE: /set by _parser/
STATE: /also set by _parser/
MEMBER: /set by _parser too/
COLUMN: /set by _parser as well/
LEVEL: /likewise set by _parser/
%ignore /\s+/
"""
_NO_QUOTE = r"""(?!["'`\u201c\s=])"""
_ASIDE = r"\([^=|,(){}]*\)"  # as in "weight (kg)"
_BEFORE_SET = r"\s+(?:not\s+)?in\s*\{"
_VARIABLE = rf"{_NO_QUOTE}(?:(?!{_BEFORE_SET}|!=)[^=<>\u2264\u2265\u2260|,(){{}}]|{_ASIDE})+"
_STATE = rf"{_NO_QUOTE}(?:[^|,(){{}}]|{_ASIDE})+"
# In a regression's formula, more signs end a name.
_COLUMN = (
    rf"{_NO_QUOTE}(?!\()(?:(?!{_BEFORE_SET}|!=)[^-\u2212/^=<>\u2264\u2265\u2260|,(){{}}~+*:]"
    rf"|(?<=\s){_ASIDE})+"
)
_SIGNS_IN_NAMES = re.compile(r"[-\u2212/^]")  # a listed name is read whole, so these need no quotes
_WITH_EXPONENT = r"[0-9.]+[eE][-+][0-9]+"
_TRANSFORM = r"(?i:(?:log|spline|factor)\s*\(|(?:log2|log10|sqrt|exp|value|strata|offset)\()"
_LEVEL = rf"{_NO_QUOTE}(?:[^|,(){{}}~]|{_ASIDE})+"
_END = rf"{_NO_QUOTE}(?:(?!->)[^\u2192,()]|{_ASIDE})+"
_AFTER_COLUMN = rf"(?=\s*(?:[-\u2212/^=<>\u2264\u2265\u2260|,)~+*:]|!=)|{_BEFORE_SET})"
_AFTER_VARIABLE = rf"(?=\s*(?:[=<>\u2264\u2265\u2260|,)]|!=|$)|{_BEFORE_SET})"
_AFTER_STATE = r"(?=\s*(?:[|,)]|$))"
_CALLS = "mean|median|quantile|risk|linear|logistic|poisson|cox|arc|joined"
_FUNCTION = re.compile(
    rf"[-\u2212\u2013+*\u00d7/(\s\d.e]*(?:p|odds|log|exp|{_CALLS})\s*\(", re.IGNORECASE
)
_SYNONYMS = {"==": "=", "\u2264": "<=", "\u2265": ">=", "\u2260": "!="}
_NESTS = ("group", "log", "exp", "negation")
_OPERATIONS = {
    "amount": "sum",
    "negated": "sum",
    "amount_product": "product",
    "quotient": "product",
}
_MOST_CROSSED = 8  # columns joined by *, which make 255 terms
_EXCERPT = 60  # characters shown on either side of a fault


@dataclass(frozen=True)
class Word:
    text: str  # without its quotes
    place: int  # where it starts in the question


@dataclass(frozen=True)
class Clause:
    """A condition such as `stage >= II`. A lone variable has no operator and no values."""

    variable: Word
    operator: str | None = None
    values: tuple[Word, ...] = ()


@dataclass(frozen=True)
class Clauses:
    """What stands inside one P() or odds()."""

    event: tuple[Clause, ...]
    given: tuple[Clause, ...] = ()
    interventions: tuple[Clause, ...] = ()


@dataclass(frozen=True)
class Column:
    variable: Word


@dataclass(frozen=True)
class Applied:
    """A "sum", "product" or "power" of amounts, or a function such as log() or strata() of them."""

    function: Word
    operands: tuple["Amount", ...]
    inverted: tuple[bool, ...] = ()  # what follows - or /


type Amount = Column | Applied | float


@dataclass(frozen=True)
class Call:
    """A function such as mean(), risk() or cox(). Its `arguments` are those before any ~."""

    function: Word
    arguments: tuple[Amount | Clause, ...]
    number: float | None
    terms: tuple[tuple[Amount, ...], ...]
    chosen: Word | None  # what stands in [ ]
    given: tuple[Clause, ...] = ()
    interventions: tuple[Clause, ...] = ()
    competing: tuple[Clause, ...] | None = None

    @property
    def event(self) -> tuple[Clause, ...]:
        return tuple(argument for argument in self.arguments if isinstance(argument, Clause))


@dataclass(frozen=True)
class Operation:
    """A "sum", "product", "log", "exp" or "odds". `inverted` marks what follows - or /."""

    name: str
    operands: tuple["Node", ...]
    inverted: tuple[bool, ...] = ()


type Node = Operation | Clauses | Call | float


def parse(text: str, variables: Iterable[str] = (), states: Iterable[str] = ()) -> Node:
    """Return the tree of a question.

    The `variables` and `states` listed may stand without quotes. A variable may be in any letter
    case, and the tree spells it as it is listed.
    """
    check_length(text)
    if not text.strip():
        raise BDLError('The question names no variable. Write it as in "P(A=yes | B=high)".')
    if fault := r_forms.outer_fault(text):
        raise error_at(text, 0, fault)
    variables = list(variables)
    states = list(states)
    states += [state.replace(".", ",") for state in states]  # as in 2,5
    parser = _parser(
        _awkward(variables, _VARIABLE), _awkward(variables, _COLUMN), _awkward(states, _LEVEL)
    )
    try:
        tree = parser.parse(text, "formula" if _FUNCTION.match(text) else "probability")
    except lark.UnexpectedInput as error:
        raise _unreadable(text, error) from None
    _respell_variables(tree, variables)
    node = _node(text, tree, depth=0)
    if not estimands_in(node):
        raise BDLError(
            f"{text!r:.80} asks nothing of the net: it holds no P(), mean() or the like."
        )
    return node


def variable_meant(typed: str, variables: Sequence[str]) -> str:
    """Return the one variable that a name matches as a heading would, or else the name."""
    if typed in variables:
        return typed
    alike = [name for name in variables if column_key(name) == column_key(typed)]
    return alike[0] if len(alike) == 1 else typed


def _respell_variables(tree: lark.Tree, variables: Sequence[str]) -> None:
    for part in tree.iter_subtrees():
        if part.data not in ("clause", "measure") or not isinstance(part.children[0], lark.Token):
            continue
        first = part.children[0]
        if first.type != "TRANSFORM":
            typed = _word(first).text
            if (name := variable_meant(typed, variables)) != typed:
                part.children[0] = first.update("QUOTED", _quoted(name))
            elif first.type == "COLUMN" and part.data == "measure" and typed not in variables:
                part.data = "measure" if number(typed) is None else "constant"


def estimands_in(node: Node) -> list[Clauses | Call]:
    if isinstance(node, Operation):
        return [found for operand in node.operands for found in estimands_in(operand)]
    return [node] if isinstance(node, Clauses | Call) else []


def columns_in(amount: Amount | Clause) -> list[Word]:
    """The names in an amount, in order. A clause is no amount, and has none."""
    if isinstance(amount, Applied):
        return [word for operand in amount.operands for word in columns_in(operand)]
    return [amount.variable] if isinstance(amount, Column) else []


def check_length(text: str) -> None:
    if len(text) > MAX_LENGTH:
        raise TooLargeError(
            f"The question has {len(text):,} characters, and the limit is {MAX_LENGTH:,}."
        )


def error_at(text: str, place: int, fault: object) -> BDLError:
    """An error that shows the question with a mark under one place."""
    start = max(place - _EXCERPT, 0)
    excerpt = re.sub(r"\s", " ", text[start : place + _EXCERPT])
    mark = " " * (place - start) + "^"
    return BDLError(f"{fault} See character {place + 1}:\n  {excerpt}\n  {mark}")


def spelled_variable(name: str) -> str:
    is_plain = re.fullmatch(_VARIABLE, name) and not re.search(r"(?i)^do\s*\(|!$", name)
    return name if is_plain else _quoted(name)


def spelled_column(name: str) -> str:
    """Spell a name as a regression's formula needs it."""
    return name if re.fullmatch(_COLUMN, _SIGNS_IN_NAMES.sub("_", name)) else _quoted(name)


def spelled_end(name: str) -> str:
    """Spell a name as the end of an arc needs it."""
    return name if re.fullmatch(_END, name) else _quoted(name)


def spelled_state(name: str) -> str:
    return name if re.fullmatch(_STATE, name) else _quoted(name)


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _awkward(names: Iterable[str], plain: str) -> tuple[str, ...]:
    """Return the names that the pattern would cut short, the longest first."""
    found = {name for name in names if name.strip() and not re.fullmatch(plain, name)}
    return tuple(sorted(found, key=lambda name: (-len(name), name)))


@lru_cache(maxsize=16)
def _parser(
    variables: tuple[str, ...], columns: tuple[str, ...], states: tuple[str, ...]
) -> lark.Lark:
    listed_columns = [f"(?i:{re.escape(name)}){_AFTER_COLUMN}" for name in columns]
    patterns = {
        "VARIABLE": [
            *(f"(?i:{re.escape(name)}){_AFTER_VARIABLE}" for name in variables),
            _VARIABLE,
        ],
        "STATE": [*(f"(?i:{re.escape(name)}){_AFTER_STATE}" for name in states), _STATE],
        "COLUMN": [*listed_columns, _WITH_EXPONENT + _AFTER_COLUMN, _COLUMN],
        "TRANSFORM": ["".join(f"(?!{name})" for name in listed_columns) + _TRANSFORM],
        "LEVEL": [*(rf"(?i:{re.escape(name)})(?=\s*[~,])" for name in states), _LEVEL],
        "END": [*(rf"(?i:{re.escape(name)})(?=\s*(?:->|[\u2192,)]))" for name in variables), _END],
        "MEMBER": [_STATE],  # in a set a comma always separates, even if "a, b" is a state too
    }

    def set_pattern(terminal: lark.lexer.TerminalDef) -> None:
        if terminal.name in patterns:
            terminal.pattern = lark.lexer.PatternRE("|".join(patterns[terminal.name]))

    starts = ["formula", "probability"]
    return lark.Lark(_GRAMMAR, parser="lalr", start=starts, edit_terminals=set_pattern)


def _unreadable(text: str, error: lark.UnexpectedInput) -> BDLError:
    if isinstance(error, lark.UnexpectedToken) and error.token.type == "$END":
        fault = "The question ends too soon: a state, a term or a closing bracket is missing."
        return error_at(text, len(text.rstrip()), fault)
    place = error.pos_in_stream or 0
    fault = r_forms.fault_at(text, place) or (
        f"The question cannot be read: {text[place:]!r:.30} is not expected here. A name that "
        "holds brackets, commas or other signs may need quotes."
    )
    return error_at(text, place, fault)


def _node(text: str, tree: lark.Tree, depth: int) -> Node:
    if tree.data == "probability":
        event, *conditions = tree.children
        return Clauses(tuple(map(_clause, event.children)), *_conditions(conditions))
    if tree.data == "call":
        return _call(text, tree)
    if tree.data in _NESTS:
        depth += 1
    if depth > MAX_NESTING:
        raise TooLargeError(f"The question is nested deeper than the limit of {MAX_NESTING}.")
    tokens = [child for child in tree.children if isinstance(child, lark.Token)]
    operands = [
        _node(text, child, depth) for child in tree.children if isinstance(child, lark.Tree)
    ]
    match tree.data:
        case "number":
            if float(tokens[0]) == float("inf"):
                raise error_at(text, _word(tokens[0]).place, "This number is too large.")
            return float(tokens[0])
        case "formula" | "group":
            return operands[0]
        case "negation":
            return Operation("sum", tuple(operands), (True,))
        case "sum" | "product":
            inverted = [token.type in ("MINUS", "OVER") for token in tokens]
            return Operation(str(tree.data), tuple(operands), (False, *inverted))
    return Operation(str(tree.data), tuple(operands))


def _conditions(trees: list[lark.Tree]) -> tuple[tuple[Clause, ...], tuple[Clause, ...]]:
    """Return what is given, and what do() sets."""
    given: list[Clause] = []
    interventions: list[Clause] = []
    if not trees:
        return (), ()
    for item in trees[0].children:
        if item.data == "do":
            interventions += map(_clause, item.children)
        else:
            given.append(_clause(item))
    return tuple(given), tuple(interventions)


def _call(text: str, tree: lark.Tree) -> Call:
    function, *parts = tree.children
    tokens = {part.type: part for part in parts if isinstance(part, lark.Token)}
    trees = [part for part in parts if isinstance(part, lark.Tree)]
    name, competing = _word(function), None
    amount = float(tokens["NUMBER"]) if "NUMBER" in tokens else None
    arguments: list[Amount | Clause] = []
    terms: list[tuple[Amount, ...]] = []
    for part in trees:
        if part.data == "competing":
            competing = (*(competing or ()), *map(_clause, part.children))
        elif part.data == "clause":
            arguments.append(_clause(part))
        elif part.data == "terms":
            for crossing in part.children:
                terms += _crossed(crossing)
        elif part.data != "given":
            arguments.append(_amount(part))
    if name.text.lower() == "risk" and arguments and isinstance(arguments[-1], float):
        amount = arguments[-1]
        del arguments[-1]
    chosen = None
    if "TERM" in tokens:
        bracketed = _word(tokens["TERM"])
        chosen = Word(bracketed.text[1:-1].strip(), bracketed.place)
    given, interventions = _conditions([part for part in trees if part.data == "given"])
    return Call(
        function=Word(name.text.lower(), name.place),
        arguments=tuple(arguments),
        number=amount,
        terms=tuple(sorted(terms, key=len)),
        chosen=chosen,
        given=given,
        interventions=interventions,
        competing=competing,
    )


def _crossed(crossing: lark.Tree) -> list[tuple[Amount, ...]]:
    """Expand a * b into the terms a, b and a:b."""
    factors = [tuple(map(_amount, interaction.children)) for interaction in crossing.children[::2]]
    if len(factors) > _MOST_CROSSED:
        raise TooLargeError(f"At most {_MOST_CROSSED} columns can be crossed by *.")
    return [
        tuple(itertools.chain.from_iterable(combination))
        for size in range(1, len(factors) + 1)
        for combination in itertools.combinations(factors, size)
    ]


def _amount(tree: lark.Tree, depth: int = 0) -> Amount:
    if depth > MAX_NESTING:
        raise TooLargeError(f"The question is nested deeper than the limit of {MAX_NESTING}.")
    tokens = [child for child in tree.children if isinstance(child, lark.Token)]
    if tree.data == "constant":
        return float(number(_word(tokens[0]).text) or 0)
    parts = [child for child in tree.children if isinstance(child, lark.Tree)]
    if not parts:
        return Column(_word(tokens[0]))
    operands = tuple(_amount(part, depth + 1) for part in parts)
    place = _word(next(tree.scan_values(lambda value: isinstance(value, lark.Token)))).place
    if tree.data == "measure":
        return Applied(Word(tokens[0].rstrip("( ").lower(), place), operands)
    inverted = [token.type in ("MINUS", "OVER") for token in tokens]
    if len(inverted) < len(operands):
        inverted.insert(0, False)
    return Applied(Word(_OPERATIONS.get(tree.data, "power"), place), operands, tuple(inverted))


def _clause(tree: lark.Tree) -> Clause:
    if len(tree.children) == 1:
        return Clause(_word(tree.children[0]))
    variable, sign, value = tree.children
    operator = " ".join(str(sign).split())
    values = value.children if isinstance(value, lark.Tree) else [value]
    return Clause(_word(variable), _SYNONYMS.get(operator, operator), tuple(map(_word, values)))


def _word(token: object) -> Word:
    assert isinstance(token, lark.Token)
    text = str(token).strip()
    if token.type == "QUOTED":
        text = text[1:-1].replace(2 * text[-1], text[-1])
    return Word(text, token.start_pos or 0)
