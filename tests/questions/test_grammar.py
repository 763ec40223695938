import itertools
import re

import numpy as np
import pytest

import bdl_pymc as bdl
from bdl_pymc.data.labels import find_state
from bdl_pymc.errors import TooLargeError
from bdl_pymc.questions.binding import queries_of
from bdl_pymc.questions.outline import outline

AWKWARD = [
    *("a", "b", "1", "1.5", "a, b", "a|b", "a b", "x-ray", "-", ">=5", "<5", "a>=1", "a=b"),
    *("(40, 55]", "w (kg)", "{a, b}", "a in {b}", "it's"),
    *("log", "in", "1,000", "|", "a + b", "\u22655", "\u00e9"),
]
NET = bdl.BeliefNet(
    {
        "age": bdl.Bins([40, 55]),
        "stage": bdl.Ordered(["I", "II", "III", "IV"]),
        "dose": [10, 2.5, 0],
        "grade": bdl.Ordered([1, 2, 4]),
        "blood group": ["A-", "B+", "O, rare"],
    }
)


def first_release_reading(net, text):
    """The labels of the queries that 0.1.0 read in a text, or None if it refused the text."""

    def term(run):
        if run.strip() in net.states:
            return run.strip(), net.states[run.strip()]
        for sign in re.finditer("=", run):
            variable, state = run[: sign.start()].strip(), run[sign.end() :].strip()
            if (
                variable in net.states
                and (k := find_state(state, net.states[variable])) is not None
            ):
                return variable, [net.states[variable][k]]

    wrapped = re.fullmatch(r"\s*[Pp]\s*\((.*)\)\s*", text, re.DOTALL)
    pieces = re.split(r"([,|])", wrapped[1] if wrapped else text)
    sides, start, side = ([], []), 0, 0
    while start < len(pieces):
        runs = ((stop, term("".join(pieces[start:stop]))) for stop in range(len(pieces), start, -2))
        stop, found = next((run for run in runs if run[1]), (start, None))
        if found is None:
            return None
        sides[side].append(found)
        side |= pieces[stop : stop + 1] == ["|"]
        start = stop + 1
    variables, options = zip(*sides[0], *sides[1], strict=True)
    if len(set(variables)) < len(variables):
        return None
    pairs = (list(zip(variables, own, strict=True)) for own in itertools.product(*options))
    return [(own[: len(sides[0])], own[len(sides[0]) :]) for own in pairs]


def awkward_net(rng):
    names = rng.permutation(AWKWARD)[:4].tolist()
    return bdl.BeliefNet({v: rng.permutation(AWKWARD)[:3].tolist() for v in names})


def named(net, terms):
    return [(term.variable, net.states[term.variable][min(term.states)]) for term in terms]


@pytest.mark.slow
def test_names_that_hold_the_grammars_signs_need_no_quotes():
    rng, accepted = np.random.default_rng(0), 0
    for _ in range(100):
        net = awkward_net(rng)
        for _ in range(10):
            text = ""
            for v in rng.permutation(net.variables)[: rng.integers(1, 5)]:
                state = rng.choice(net.states[v])
                state = rng.choice([state, state.upper(), state.replace(".", ",")])
                text += rng.choice([",", " , ", "|", " | "]) if text else ""
                text += rng.choice([v, f"{v}={state}", f" {v} = {state}"])
            text = rng.choice(["{}", "P({})", " p ( {} )\n"]).format(text)
            if text.count("|") < 2 and (expected := first_release_reading(net, text)):
                found = queries_of(net, text)
                assert [(named(net, q.event), named(net, q.given)) for q in found] == expected, text
                sides = [", ".join(map("=".join, side)) for side in expected[0] if side]
                assert str(found[0]) == f"P({' | '.join(sides)})"
                accepted += 1
    assert accepted > 500


def test_any_name_can_be_quoted_and_every_label_reads_back():
    def quoted(name):
        return "'" + name.replace("'", "''") + "'"

    rng = np.random.default_rng(1)
    for _ in range(12):
        net = awkward_net(rng)
        a, b, c, _ = net.variables
        members = ", ".join(map(quoted, net.states[a][:2]))
        conditions = f"do({quoted(b)}={quoted(net.states[b][1])}), {quoted(c)}"
        found = queries_of(net, f"odds({quoted(a)} in {{{members}}} | {conditions})")
        assert named(net, found[2].probability.given) == [(c, net.states[c][2])]
        assert named(net, found[2].probability.interventions) == [(b, net.states[b][1])]
        assert found[2].probability.event[0].states == {0, 1}
        assert [queries_of(net, str(own))[0] for own in found] == found


def test_the_nets_own_names_need_no_quotes_in_a_formula():
    net = bdl.BeliefNet({"age, years": ["(40, 55]", "(55, 80]"], "x-ray (a=b)": ["<5", ">=5"]})
    one, other = (f"P(x-ray (a=b)=>=5 | age, years={state})" for state in net.states["age, years"])
    (difference,) = queries_of(net, f"{one} - {other}")
    assert list(difference.items) == queries_of(net, one) + queries_of(net, other)


@pytest.mark.parametrize(
    ("text", "states"),
    [
        ("age >= 55", {2}),
        ("P(age<55.0)", {0, 1}),
        ("age \u2265 40", {1, 2}),
        ("age <= 40 to 55", {0, 1}),
        ("stage > II", {2, 3}),
        ("stage == ii", {1}),
        ("stage not in {I,IV}", {1, 2}),
        ("dose >= 1", {0, 1}),
        ("dose > -1", {0, 1, 2}),
        ("grade < 3", {0, 1}),
        ("blood group != O, rare", {0, 1}),
        ('P(blood group in {B+, "O, rare"})', {1, 2}),
    ],
)
def test_sets_and_ranges(text, states):
    assert queries_of(NET, text)[0].event[0].states == states


@pytest.mark.parametrize(
    ("text", "message", "marked"),
    [
        ("P(age >= 50)", "cut points are 40, 55", "50)"),
        ("P(age > 55)", "cannot be answered exactly.*age >= 55", "55)"),
        ("P(age <= 40)", "cannot be answered exactly.*age < 40", "40)"),
        ("P(blood group < B+)", "Declare them as Ordered", "B+)"),
        ("P(dose < high)", "are numbers", "high)"),
        ("P(40 <= age < 55)", "age >= 40, age < 55", "40 <= age < 55)"),
        ("P(stage=I) - P(stag=II)", "Did you mean 'stage'", "stag=II)"),
        ("P(stage in {I, V})", "no state 'V'", "V})"),
        ("P(dose=0 | stage > II, stage < III)", "condition .* is impossible", "stage < III)"),
        ("P(dose=0 | do(stage > II))", "one state", "stage > II))"),
        ("P(dose > 0 | do(dose=0))", "more than once", "dose=0))"),
        ("P(stage=I) - * P(stage=II)", "not expected", "* P(stage=II)"),
        ("P(stage=I) ** 2", "not expected", "* 2"),
        ("P(stage=I) + __import__('os')", "not expected", "__import__('os')"),
        ("1e999 * P(stage=I)", "too large", "1e999 * P(stage=I)"),
        ("log(P(stage=I)", "ends too soon", ""),
    ],
)
def test_a_fault_is_named_and_marked(text, message, marked):
    with pytest.raises(bdl.BDLError, match=message) as caught:
        queries_of(NET, text)
    *_, shown, mark = str(caught.value).split("\n")
    assert shown[mark.index("^") :] == marked


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("P(stage=I)" + " + 1" * 2500, "limit is 10,000"),
        ("(" * 4000 + "P(stage=I)" + ")" * 4000, "limit of 32"),
        ("-" * 33 + "P(stage=I)", "limit of 32"),
        ("+".join(["P(stage, age)"] * 84), "more than 1,000"),
    ],
    ids=["length", "brackets", "signs", "probabilities"],
)
def test_the_limits(text, message):
    with pytest.raises(TooLargeError, match=message):
        queries_of(NET, text)


def test_questions_at_the_limits_are_answered():
    theta = NET.layout.normalize(np.ones(NET.layout.size))
    nested, long = "1 + 1 * (" * 32 + "P(stage=I)" + ")" * 32, "P(stage=I)" + "+1" * 4000
    values = [queries_of(NET, text)[0].value(NET, theta) for text in (nested, long)]
    assert values == pytest.approx([32.25, 4000.25])


def test_an_outline_needs_only_the_columns():
    columns = ["id", "sbp (mm, Hg)", "death", "qsmk", "age"]
    text = (
        "odds(death=1 | do(qsmk=1), sbp (mm, Hg) >= 140) / odds(death | sbp (mm, Hg)<140, age>II)"
    )
    found = outline(text, columns)
    assert found.variables == ("death", "qsmk", "sbp (mm, Hg)", "age")
    assert (found.outcomes, found.interventions) == (("death",), ("qsmk",))
    assert found.conditions == ("sbp (mm, Hg)", "age")
    assert found.thresholds == {"sbp (mm, Hg)": [(">=", 140), ("<", 140)]}
    assert found.states == {"death": ["1"], "qsmk": ["1"], "age": ["II"]}
    with pytest.raises(bdl.BDLError, match=r"no column 'deth'\. Did you mean 'death'"):
        outline("deth=1 | age", columns)
