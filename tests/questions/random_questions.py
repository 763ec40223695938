"""Random questions, each as text and as a function that answers it by enumeration."""

import itertools
import operator

import numpy as np

import bdl_pymc as bdl
from tests import oracles

SIGNS = {
    "=": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
ARITHMETIC = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}


def ordered_net(seed, **options):
    net = oracles.lopsided_net(seed, most_states=4, **options)
    return net.replace(states={v: bdl.Ordered(states) for v, states in net.states.items()})


def enumerated(net, tables, event, given=(), do=None):
    """`event` and `given` list (variable, allowed positions), and `do` maps to a position."""
    do, both, condition = do or {}, 0.0, 0.0
    for full in itertools.product(*(range(len(states)) for states in net.states.values())):
        state = dict(zip(net.variables, full, strict=True))
        if all(state[v] == k for v, k in do.items()) and all(state[v] in ks for v, ks in given):
            factors = [tables[v][oracles.cell_of(net, v, full)] for v in state if v not in do]
            condition += np.prod(factors)
            if all(state[v] in ks for v, ks in event):
                both += np.prod(factors)
    return both / condition


def random_term(net, variable, rng):
    """Its text, and the positions that it allows: some, but never all."""
    count = len(net.states[variable])
    while True:
        sign, bound = rng.choice([*SIGNS, "=", "in", "not in"]), rng.integers(count)
        if sign in SIGNS:
            text = f"{variable}{sign}s{bound}"
            allowed = {k for k in range(count) if SIGNS[sign](k, bound)}
        else:
            listed = rng.permutation(count)[: 1 + bound]
            text = f"{variable} {sign} {{{', '.join(f's{k}' for k in listed)}}}"
            allowed = {k for k in range(count) if (k in listed) == (sign == "in")}
        if 0 < len(allowed) < count:
            return text, (variable, allowed)


def random_probability(net, rng):
    """What goes inside P(), and its answer."""
    first, *others = rng.permutation(net.variables).tolist()
    event, given, do = dict([random_term(net, first, rng)]), {}, {}
    for variable in others:
        role = rng.choice(["event", "given", "do", "none"], p=[0.15, 0.35, 0.25, 0.25])
        if role == "do":
            do[variable] = rng.integers(len(net.states[variable]))
        elif role != "none":
            (event if role == "event" else given).update([random_term(net, variable, rng)])
    conditions = [*given, *(f"do({v}=s{k})" for v, k in do.items())]
    text = " | ".join(", ".join(side) for side in (event, conditions) if side)
    return text, lambda tables: enumerated(net, tables, event.values(), given.values(), do)


def random_question(net, rng, depth=3):
    kind = rng.choice(["P", "odds"] if depth == 0 else [*ARITHMETIC, "log", "minus", "P"])
    if kind in ("P", "odds"):
        text, chance = random_probability(net, rng)
        return f"{kind}({text})", chance if kind == "P" else lambda t: 1 / (1 / chance(t) - 1)
    text, left = random_question(net, rng, depth - 1)
    if kind == "log":
        return f"log(.5 + ({text}) * ({text}))", lambda t: np.log(0.5 + left(t) ** 2)
    if kind == "minus":
        return f"1e1 - 2 - -({text}) / 4 * 3", lambda t: 8 + 0.75 * left(t)
    other, right = random_question(net, rng, depth - 1)
    return f"({text}) {kind} ({other})", lambda t: ARITHMETIC[kind](left(t), right(t))
