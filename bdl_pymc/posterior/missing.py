"""The probabilities of some variables' states in each case, given its cells, draw by draw."""

import math
from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy.special import softmax

from bdl_pymc.data.cases import Cases
from bdl_pymc.errors import BDLError
from bdl_pymc.network.beliefnet import BeliefNet
from bdl_pymc.network.case_tables import Evidence, in_batches
from bdl_pymc.propagation import inference
from bdl_pymc.propagation.layout import MISSING
from bdl_pymc.propagation.program import WANTED, Program, compile_cases, ranges, wanting

type Summariser = Callable[[np.ndarray], np.ndarray]  # from values (X, S) to some figures (X, C)


def cell_summaries(
    net: BeliefNet, states: np.ndarray, cases: Cases, summarise: Summariser, evidence: Evidence
) -> np.ndarray:
    """Summarise p(cell = state | its case) for each state of each WANTED cell, case by case."""
    parts = []
    batches = in_batches(net, states, cases.codes, cases.covariates, evidence=evidence)
    for rows, tables, draws in batches:
        program = compile_cases(tables.layout, tables.codes, cases.ids[rows])
        if not evidence and not draws[0].all():  # all draws have the same zeros
            is_impossible = np.isneginf(inference.case_log_likelihoods(program, draws[:1])[:, 0])
            _refuse_impossible(net, Cases(cases.codes[rows], cases.ids[rows]), is_impossible)
        parts.append(_summaries(program, tables.codes, draws, summarise))
    return np.concatenate(parts)


def _summaries(
    program: Program, codes: np.ndarray, draws: np.ndarray, summarise: Summariser
) -> np.ndarray:
    """Cases that share a group of empty cells share its probabilities, which are found once."""
    steps, (case, place) = program.steps, program.cells()
    variables = steps.variable[steps.group_step].astype(int)
    is_wanted = codes[case, variables[place]] == WANTED
    case, place = case[is_wanted], place[is_wanted]
    is_used = np.bincount(place, minlength=len(variables)) > 0
    cards, lengths = program.layout.cards[variables], np.diff(steps.group_start)
    groups = np.unique(np.repeat(np.arange(len(lengths)), lengths)[is_used])

    found = [summarise(np.empty((0, len(draws))))]
    for chunk in inference.in_chunks(program, groups, len(draws)):
        places = ranges(steps.group_start[chunk], lengths[chunk])
        probabilities = inference.cell_probabilities(program, chunk, draws)
        if not is_used[places].all():
            probabilities = probabilities[np.repeat(is_used[places], cards[places])]
        found.append(summarise(probabilities))
    place = place[np.lexsort((variables[place], case))]
    first = np.cumsum(cards * is_used) - cards
    return np.concatenate(found)[ranges(first[place], cards[place])]


def _refuse_impossible(net: BeliefNet, cases: Cases, is_impossible: np.ndarray) -> None:
    if is_impossible.any():
        row = int(is_impossible.argmax())
        cells = zip(net.variables, cases.codes[row], strict=True)
        seen = ", ".join(f"{v}={net.states[v][state]}" for v, state in cells if state > MISSING)
        raise BDLError(
            f"Case {cases.ids[row]} is impossible, so nothing can be predicted for it: the zeros "
            f"in the tables rule out {seen}. Correct the case, or leave it out."
        )


def joint_probabilities(
    net: BeliefNet,
    states: np.ndarray,
    codes: np.ndarray,
    covariates: pd.DataFrame | None,
    variables: list[int],
    evidence: Evidence | None = None,
) -> np.ndarray:
    """Give the probabilities of some variables' C joint states, given each case's cells (N, V).

    They come as (N, C, S), for the chain's `states` (S, F + H), with the last variable fastest.
    """
    cards = net.layout.cards[variables].tolist()
    joint = np.indices(cards).reshape(len(cards), math.prod(cards)).T
    result = np.ones((len(codes), len(joint), len(states)), dtype=np.float32)
    if not variables:
        return result
    asked = wanting(codes, np.isin(range(codes.shape[1]), variables))
    for rows, tables, draws in in_batches(net, states, asked, covariates, len(joint), evidence):
        filled = np.repeat(tables.codes[:, None], len(joint), axis=1)
        is_possible = ((filled[..., variables] == joint) | (filled[..., variables] < 0)).all(axis=2)
        filled[..., variables] = joint
        logarithms = np.full((*is_possible.shape, len(states)), -np.inf, dtype=np.float32)
        program = compile_cases(tables.layout, filled[is_possible])
        logarithms[is_possible] = inference.case_log_likelihoods(program, draws)
        result[rows] = softmax(logarithms, axis=1)
    return result
