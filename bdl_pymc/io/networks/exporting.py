"""What the writers of other programs' formats share."""

import re
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import numpy as np

from bdl_pymc.data.scales import Bins, Ordered
from bdl_pymc.errors import BDLError, listing, warn
from bdl_pymc.network.beliefnet import BeliefNet

_CONTROL = re.compile("[\x00-\x1f\x7f\x85\u2028\u2029\ud800-\udfff\ufffe\uffff]")


def exported_tables(
    net: BeliefNet, kind: str, *, holds_prior: bool = False
) -> dict[str, np.ndarray]:
    """Return the tables to write, after saying what a format of this kind cannot hold."""
    refuse_covariates(net, kind)
    lost = []
    if not holds_prior and (stated := stated_priors(net)):
        special = [
            prior.description for prior in stated.values() if not isinstance(prior, np.ndarray)
        ]
        lost.append(f"the prior ({', '.join(dict.fromkeys(special))})" if special else "the prior")
    if any(cost != 1 for cost in net.costs.values()):
        lost.append("the costs")
    if binned := [v for v, states in net.states.items() if isinstance(states, Bins)]:
        lost.append(f"the cut points of {listing(binned)}")
    if ordered := [v for v, states in net.states.items() if type(states) is Ordered]:
        lost.append(f"the ordered scale of {listing(ordered)}")
    if net.study:
        lost.append("the study's question and settings")
    if lost:
        warn(f"{kind} cannot hold {' or '.join(lost)}. A .toml file holds everything.")
    if net.undecided:
        warn(
            f"{kind} gives every arc a direction. Other programs will take these as decided, "
            f"though they are guesses: {listing(map(' -> '.join, net.undecided))}."
        )
    if net.tables is not None:
        return dict(net.tables)
    warn(f"{kind} needs probabilities and this net has no tables, so the prior's mean is written.")
    return net.unflatten(net.centre)


def refuse_covariates(net: BeliefNet, kind: str) -> None:
    if net.covariates:
        raise BDLError(
            f"{kind} cannot hold this net, whose tables depend on columns outside the graph: "
            f"{listing(net.covariates)}. Write a .toml file."
        )


def stated_priors(net: BeliefNet) -> dict[str, Any]:
    """Return the priors that differ from what the net would have if it were read back with none."""
    default = net.replace(prior=None).specification
    return {
        name: net.prior[name]
        for name, variable in net.specification.items()
        if variable.prior != default[name].prior
    }


def warn_of_bare_graph(net: BeliefNet, kind: str) -> None:
    refuse_covariates(net, kind)
    warn(f"{kind} holds no states, tables, prior or costs. A .toml file holds everything.")


def check_names(net: BeliefNet, kind: str, *, outer_spaces: bool = True) -> None:
    for variable in net.variables:
        for name in (variable, *net.states[variable]):
            if _CONTROL.search(name) or not (outer_spaces or name == name.strip()):
                raise BDLError(
                    f"{kind} cannot hold the name {name!r}, in the variable {variable!r}. "
                    "Rename it, or write a .toml file."
                )


def identifiers(names: Sequence[str], reserved: Collection[str] = ()) -> dict[str, str]:
    """Return a distinct ASCII identifier for each name: the name itself where it is one."""
    plain = {n for n in names if re.fullmatch(r"[A-Za-z]\w*", n, re.ASCII) and n not in reserved}
    chosen, taken = {}, {*plain, *reserved}
    for name in names:
        candidate = name
        if name not in plain:
            stem = re.sub(r"\W", "_", name, flags=re.ASCII)
            if not stem[0].isalpha():
                stem = "x" + stem
            candidate = stem
            suffix = 1
            while candidate in taken:
                suffix += 1
                candidate = f"{stem}_{suffix}"
            taken.add(candidate)
        chosen[name] = candidate
    return chosen


def say_renamed(kind: str, renamed: Iterable[tuple[str, str]]) -> None:
    if changes := [f"{name!r} as {new}" for name, new in renamed if name != new]:
        warn(
            f"{kind} takes only identifiers as names, so other programs will see "
            f"{listing(dict.fromkeys(changes), 4)}. This package reads the true names back."
        )


def spelled(values: np.ndarray, separator: str = " ") -> str:
    """Spell numbers in the shortest form that reads back to the same bits."""
    return separator.join(map(repr, np.ravel(values).tolist()))


def quoted(name: str) -> str:
    return '"' + name.replace("\\", "\\\\").replace('"', '\\"') + '"'


def unquoted(word: str) -> str:
    is_quoted = len(word) > 1 and word[0] == word[-1] == '"'
    return re.sub(r'\\(["\\])', r"\1", word[1:-1]) if is_quoted else str(word)


def positions(net: BeliefNet) -> dict[str, tuple[int, int]]:
    """Place each node for an editor, with a row for each generation from the top."""
    depth: dict[str, int] = {}
    row_length: dict[int, int] = {}
    placed = {}
    for variable in (net.variables[index] for index in net.layout.order):
        row = depth[variable] = max((depth[p] + 1 for p in net.parents[variable]), default=0)
        row_length[row] = row_length.get(row, 0) + 1
        placed[variable] = (140 * row_length[row] - 100, 100 * row + 40)
    return placed
