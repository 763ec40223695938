"""The rates that a design assumes before any data, and a net from rates that are written in words.

A net's `tables` are the assumption. Its prior then says only how sure the user is, and is not
counted as data. A net with no tables may state its rates through its prior alone.

Shapes: F entries, and S draws.

References
----------
O'Hagan, Stevens and Campbell (2005), "Assurance in clinical trial design", Pharmaceutical
Statistics 4.
"""

import itertools
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

from bdl_pymc.data.cells import lacks_value
from bdl_pymc.data.labels import evident_positive, find_state, states_from_frame
from bdl_pymc.data.parsing import measurement
from bdl_pymc.data.words import PLAIN_OPPOSITES
from bdl_pymc.errors import BDLError, listing, suggest
from bdl_pymc.network.beliefnet import BeliefNet
from bdl_pymc.network.tables.dirichlet import beta_counts
from bdl_pymc.questions.grammar import Clause, Clauses, estimands_in, parse

_DRAWS = 800
_SURE = 1e9  # the cases that a rate is worth, if no range comes with it
_SMALLEST = 1e-9  # of a drawn rate, since a weak prior gives exact zeros
_RATE = re.compile(r"(?P<what>.+\))\s*=\s*(?:(?P<low>\S+)\s+to\s+)?(?P<high>[\d.]+%?)")
# These are in standard deviations, from the point midway between the two means.
_SCORE_CUTS = np.array([-1.2, -0.4, 0.4, 1.2])
_SCORE_STATES = ("lowest", "low", "middle", "high", "highest")


class Rates(NamedTuple):
    centre: np.ndarray  # (F,) at which a design is chosen
    draws: np.ndarray  # (S, F) over which it is judged; only the centre, if the user is sure


def unstated(net: BeliefNet) -> list[str]:
    """Return the variables of whose rates the net says nothing."""
    if net.tables is not None:
        return []
    kinds = {name: variable.prior for name, variable in net.specification.items()}
    return [
        name
        for name, kind in kinds.items()
        if kind.is_learned
        and not kind.source
        and len(net.states[name]) > 1
        and (not kind.is_dirichlet or np.isin(kind.counts, (0, 1)).all())
    ]


def stated_rates(net: BeliefNet, rng: np.random.Generator) -> Rates:
    centre = net.centre if net.tables is None else net.flatten(net.tables)
    totals = net.layout.row_totals(net.flat_prior)
    is_unsure = np.zeros(len(centre), dtype=bool)
    for place, variable in enumerate(net.specification.values()):
        entries = net.layout.table(place)
        counts = net.flat_prior[entries][net.allowed[entries]]
        # Even counts are a default, and no statement about uneven rates.
        is_centred = np.allclose(net.centre[entries], centre[entries]) and (counts != 1).any()
        is_unsure[entries] = variable.prior.is_dirichlet and (is_centred or np.ptp(counts) > 0)
    is_unsure &= net.free & (centre > 0)
    if not is_unsure.any():
        return Rates(centre, centre[None])
    weights = np.maximum(rng.gamma(totals * centre, size=(_DRAWS, len(centre))), _SMALLEST)
    draws = net.layout.normalize(np.where(is_unsure, weights, centre))
    return Rates(centre, draws[:, net.source_entries])


class _Rate(NamedTuple):
    variable: str
    state: str
    given: dict[str, str]
    value: float
    worth: float  # in cases
    text: str


def net_from_rates(
    lines: Sequence[str],
    questions: Sequence[str] = (),
    aucs: Mapping[str, float] | None = None,
    sheet: pd.DataFrame | None = None,
) -> BeliefNet:
    """Build a net from lines that state rates, as "P(ill=yes | exposed=no) = 6% to 10%" does.

    A variable that has no rate takes its shares from the `sheet`. Each of the `aucs` adds a free
    score that predicts a variable so well.
    """
    rates = [_rate(line) for line in lines]
    named = [(rate.variable, rate.state) for rate in rates]
    named += [pair for rate in rates for pair in rate.given.items()]
    estimands = [estimand for text in questions for estimand in estimands_in(parse(text))]
    for estimand in estimands:
        for clause in estimand.event + estimand.given + estimand.interventions:
            named += [(clause.variable.text, word.text) for word in clause.values]
    sheet = pd.DataFrame() if sheet is None else sheet
    sheet = sheet[[name for name, cells in sheet.items() if not all(map(lacks_value, cells))]]
    states = {name: _states(name, named, sheet) for name, _ in named}

    parents, tables, prior, counted = {}, {}, {}, list[str]()
    for name in states:
        stated = [rate for rate in rates if rate.variable == name]
        if stated:
            parents[name] = list(dict.fromkeys(parent for rate in stated for parent in rate.given))
            tables[name], worth = _table(name, parents[name], states, stated)
            if (worth < _SURE).any():
                prior[name] = tables[name] * worth
        elif name in sheet:
            parents[name] = list(counted)  # so that the sheet's joint shares are kept
            counted.append(name)
            tables[name] = _shares(sheet, {member: states[member] for member in counted})
        else:
            raise BDLError(
                f'{name} has no rate. State one, as in "P({name}={states[name][-1]})=0.2".'
            )
    costs = {}
    for name, auc in (aucs or {}).items():
        if len(states.get(name, ())) != 2:
            raise BDLError(f"An AUC is for a variable with two states. {suggest(name, states)}")
        score = f"{name}_score"
        states[score], parents[score], costs[score] = list(_SCORE_STATES), [name], 0.0
        tables[score] = _score_table(auc)
        if evident_positive(states[name]) == 0:  # a high score goes with "yes"
            tables[score] = tables[score][::-1]
    return BeliefNet(states, parents, prior, costs, tables)


def _rate(line: str) -> _Rate:
    found = _RATE.fullmatch(line.strip())
    what = parse(found["what"]) if found else None
    if not (found and isinstance(what, Clauses) and _is_plain(what)):
        raise BDLError(
            f'{line!r} is no rate. Write one as "P(ill=yes | exposed=no)=0.08", or as a range, '
            '"P(exposed=yes)=10% to 16%".'
        )
    value, worth = _share(found["high"], line), _SURE
    if found["low"]:
        counts = beta_counts(found["what"], f"between {found['low']} and {found['high']}")
        value, worth = counts[0] / sum(counts), sum(counts)
    given = dict(map(_pair, what.given))
    return _Rate(*_pair(what.event[0]), given, value, worth, line)


def _is_plain(what: Clauses) -> bool:
    is_exact = all(clause.operator == "=" for clause in what.event + what.given)
    return is_exact and len(what.event) == 1 and not what.interventions


def _pair(clause: Clause) -> tuple[str, str]:
    return clause.variable.text, clause.values[0].text


def _share(text: str, line: str) -> float:
    amount = measurement(text.removesuffix("%"))
    whole = 100 if text.endswith("%") else 1
    if amount is None or not 0 <= amount <= whole:
        raise BDLError(f"In {line!r}, the rate must lie between 0 and 1, or be a percentage.")
    return amount / whole


def _states(name: str, named: list[tuple[str, str]], sheet: pd.DataFrame) -> list[str]:
    """Give the states in a variable's column, or those named. A lone one gets its opposite."""
    states = list(states_from_frame(sheet, [name])[name]) if name in sheet else []
    for state in (state for variable, state in named if variable == name):
        if find_state(state, states) is None:
            if name in sheet:
                raise BDLError(f"The column {name} has no {state!r}. {suggest(state, states)}")
            states.append(state)
    if len(states) > 1:
        return states
    for pair in PLAIN_OPPOSITES:
        if find_state(states[0], pair) is not None:
            return [pair.no, pair.yes]
    return [f"not {states[0]}", *states]


def _table(
    name: str, parents: list[str], states: Mapping[str, list[str]], rates: list[_Rate]
) -> tuple[np.ndarray, np.ndarray]:
    """Return a table, and what each row is worth.

    A rate holds for every state of a parent it omits.
    """
    table = np.full([len(states[member]) for member in (*parents, name)], np.nan)
    worth = np.full((*table.shape[:-1], 1), _SURE)
    for rate in rates:
        row = tuple(
            find_state(rate.given[parent], states[parent]) if parent in rate.given else slice(None)
            for parent in parents
        )
        entry = (*row, find_state(rate.state, states[name]))
        if not np.isnan(table[entry]).all():
            raise BDLError(f"{rate.text!r} overlaps an earlier rate of {name}. Keep one of them.")
        table[entry] = rate.value
        worth[row] = np.minimum(worth[row], rate.worth)
    clauses = [[f"{parent}={state}" for state in states[parent]] for parent in parents]
    conditions = itertools.product(*clauses)
    for row, condition in zip(np.ndindex(table.shape[:-1]), conditions, strict=True):
        given = f" | {', '.join(condition)}" if condition else ""
        is_open = np.isnan(table[row])
        if is_open.sum() > 1:
            absent = (f"P({name}={state}{given})" for state in np.array(states[name])[is_open])
            raise BDLError(f"Some rates are missing. State all but one of {listing(absent)}.")
        table[row][is_open] = max(1 - np.nansum(table[row]), 0)
        if not np.isclose(total := table[row].sum(), 1):
            raise BDLError(f"The rates P({name}{given}) add up to {total:g}, and not to 1.")
    return table, worth


def _shares(sheet: pd.DataFrame, states: Mapping[str, list[str]]) -> np.ndarray:
    """Return the table of the last of some columns, given the others."""
    counts = np.full([len(names) for names in states.values()], _SMALLEST)
    for cells, count in sheet[list(states)].value_counts().to_dict().items():
        places = tuple(map(find_state, cells, states.values()))
        if None not in places:  # a marker for missing, such as NA
            counts[places] += count
    return counts / counts.sum(axis=-1, keepdims=True)


def _score_table(auc: float) -> np.ndarray:
    """Give the table of a score with this AUC: two normals of equal spread, cut into bins."""
    if not 0.5 <= auc < 1:
        raise BDLError(f"An AUC is at least 0.5, which is chance, and below 1. Here it is {auc:g}.")
    means = np.array([[-0.5], [0.5]]) * np.sqrt(2) * ndtri(auc)
    return np.diff(ndtr(_SCORE_CUTS - means), prepend=0, append=1)
