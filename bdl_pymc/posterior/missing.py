"""The probabilities of some variables' states in each case, given its cells, draw by draw."""

import math

import numpy as np
import pandas as pd
from scipy.special import softmax

from bdl_pymc.network.beliefnet import BeliefNet
from bdl_pymc.network.case_tables import Evidence, in_batches
from bdl_pymc.propagation import inference
from bdl_pymc.propagation.program import compile_cases, wanting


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
