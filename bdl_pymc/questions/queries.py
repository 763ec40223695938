"""Any conditional probability of the net, draw by draw."""

import itertools
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bdl_pymc.errors import BDLError, TooLargeError
from bdl_pymc.network.beliefnet import BeliefNet
from bdl_pymc.network.labels import find_state
from bdl_pymc.posterior.summary import describe
from bdl_pymc.posterior.trace import Posterior, from_trace, sample_labels
from bdl_pymc.propagation.inference import case_log_likelihoods, log_likelihood_and_counts
from bdl_pymc.propagation.layout import MISSING
from bdl_pymc.propagation.program import compile_cases

MAX_QUERIES = 1_000
_ROUNDING = 1e-12
Terms = list[tuple[str, str | None]]  # variables, each with a state or None for every state


@dataclass(frozen=True)
class Query:
    """P(event | given), with both as (variable, state) pairs."""

    event: tuple[tuple[str, str], ...]
    given: tuple[tuple[str, str], ...]

    def __str__(self) -> str:
        sides = (", ".join(map("=".join, side)) for side in (self.event, self.given) if side)
        return f"P({' | '.join(sides)})"

    def draws(self, posterior: Posterior) -> np.ndarray:
        """Its value (S,) under each draw."""
        net, draws = posterior.net, posterior.draws
        both, given = case_log_likelihoods(compile_cases(net.layout, self._cases(net)), draws)
        if np.isneginf(given).any():
            raise BDLError(f"{self} is undefined: the structural zeros rule out its condition.")
        return np.minimum(np.exp(both - given), 1)

    def gradient(self, net: BeliefNet, theta: np.ndarray) -> np.ndarray:
        """Its slope (F,) in the CPT entries, along changes that keep each row's sum."""
        (log_both, both), (log_given, given) = (
            log_likelihood_and_counts(compile_cases(net.layout, case[None]), theta)
            for case in self._cases(net)
        )
        return np.exp(log_both - log_given) * (both - given) / np.where(theta > 0, theta, np.inf)

    def depends_on(self, posterior: Posterior) -> np.ndarray:
        """A mask (F,) of the entries that move it. The graph leaves the others no slope at all."""
        net, theta = posterior.net, posterior.mean
        slope = theta * self.gradient(net, theta)
        within_row = np.abs(slope - theta * net.layout.row_totals(slope))
        return within_row > _ROUNDING * self.draws(posterior).mean()

    def outcomes(self, net: BeliefNet) -> int:
        """How many joint states its event's variables have."""
        return math.prod(len(net.states[variable]) for variable, _ in self.event)

    def _cases(self, net: BeliefNet) -> np.ndarray:
        cases = np.full((2, len(net.variables)), MISSING, dtype=np.int16)
        for case, terms in zip(cases, (self.event + self.given, self.given), strict=True):
            for variable, state in terms:
                case[net.index(variable)] = net.state_index(variable, state)
        return cases


def query(
    idata: xr.DataTree, event: Mapping[str, Any] | str, given: Mapping[str, Any] | None = None
) -> xr.DataArray:
    """The draws (chain, draw) of P(event | given).

    Give both as {variable: state}, or write the whole query as text: "P(A=yes | B=high)".
    """
    posterior = from_trace(idata)
    found = queries_of(posterior.net, event, given)
    if len(found) > 1:
        raise BDLError(
            f"{event!r} stands for {len(found)} probabilities. Give every variable a state, as in "
            f"{str(found[0])!r}, or use `query_summary`."
        )
    values = found[0].draws(posterior).reshape(posterior.theta.shape[:2])
    return xr.DataArray(values, sample_labels(idata), ("chain", "draw"), str(found[0]))


def query_summary(
    idata: xr.DataTree, queries: str | Sequence[str], ci_prob: float = 0.95
) -> pd.DataFrame:
    """The columns of `summary` for queries written as text.

    A variable without a state stands for each of its states, as in "P(relapse=yes | central)".
    """
    posterior = from_trace(idata)
    found = all_queries(posterior.net, queries)
    values = [q.draws(posterior).reshape(posterior.theta.shape[:2]) for q in found]
    return describe(np.stack(values, axis=-1), list(map(str, found)), ci_prob)


def all_queries(net: BeliefNet, texts: str | Sequence[str]) -> list[Query]:
    texts = [texts] if isinstance(texts, str) or not np.iterable(texts) else list(texts)
    if not texts:
        raise BDLError('Give at least one query, such as "P(A=yes | B=high)".')
    return list(dict.fromkeys(found for text in texts for found in queries_of(net, text)))


def queries_of(
    net: BeliefNet, event: Mapping[str, Any] | str, given: Mapping[str, Any] | None = None
) -> list[Query]:
    if not isinstance(event, Mapping | str) or not isinstance(given, Mapping | None):
        raise BDLError('Write a query as "P(A=yes | B=high)", or as {variable: state} mappings.')
    asked, known = _parse(net, event) if isinstance(event, str) else (_labelled(net, event), [])
    terms = asked + known + _labelled(net, given or {})
    variables = [variable for variable, _ in terms]
    if not asked:
        raise BDLError("A query needs at least one variable to ask about.")
    if repeated := [variable for variable in variables if variables.count(variable) > 1]:
        raise BDLError(f"The query names {repeated[0]} more than once.")
    options = [net.states[variable] if state is None else [state] for variable, state in terms]
    combinations = list(itertools.islice(itertools.product(*options), MAX_QUERIES + 1))
    if len(combinations) > MAX_QUERIES:
        raise TooLargeError(f"{event!r} stands for more than {MAX_QUERIES:,} probabilities.")
    pairs = (tuple(zip(variables, states, strict=True)) for states in combinations)
    return [Query(each[: len(asked)], each[len(asked) :]) for each in pairs]


def _labelled(net: BeliefNet, states: Mapping[str, Any]) -> Terms:
    positions = {v: net.state_index(v, state) for v, state in states.items()}
    return [(v, net.states[v][position]) for v, position in positions.items()]


def _parse(net: BeliefNet, text: str) -> tuple[Terms, Terms]:
    """Names may hold "," or "|" themselves, so a term runs on until the net recognises it."""
    wrapped = re.fullmatch(r"\s*[Pp]\s*\((.*)\)\s*", text, re.DOTALL)
    pieces = re.split(r"([,|])", wrapped[1] if wrapped else text)
    sides: tuple[Terms, Terms] = ([], [])
    start, side = 0, 0
    while start < len(pieces):
        runs = (
            (stop, _term(net, "".join(pieces[start:stop])))
            for stop in range(len(pieces), start, -2)
        )
        stop, term = next((run for run in runs if run[1]), (start, None))
        if term is None:
            variable, _, state = pieces[start].partition("=")
            net.state_index(variable.strip(), state.strip())  # refuses, with the nearest name
            raise BDLError(f"The query {text!r} cannot be read.")
        sides[side].append(term)
        side |= pieces[stop : stop + 1] == ["|"]
        start = stop + 1
    return sides


def _term(net: BeliefNet, text: str) -> tuple[str, str | None] | None:
    if text.strip() in net.states:
        return text.strip(), None
    for sign in re.finditer("=", text):
        variable, state = text[: sign.start()].strip(), text[sign.end() :].strip()
        if (
            variable in net.states
            and (found := find_state(state, net.states[variable])) is not None
        ):
            return variable, net.states[variable][found]
    return None
