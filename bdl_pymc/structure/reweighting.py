"""What a nearby DAG would score on the observed cells, from completions that another net made.

The two nets differ in a few families. With x_1 ... x_C the completions of one case,

    p_rival(observed) / p_learned(observed) ~ mean over c of p_rival(x_c) / p_learned(x_c)

which is importance sampling, and in which the other families cancel. EM on the weighted completions
fits the families that differ. The score is then that of `structural_em.py`, for a small part of the
cost of exact inference.

The logarithm of a mean of C ratios is too low by about v / 2C, where v is their relative variance.
Halving the completions doubles that bias, which measures it. The variance is twice the bias.

Shapes: C completions of N cases, which show J joint states of the variables in those families.
"""

import math
from typing import NamedTuple

import numpy as np
import pandas as pd

from bdl_pymc.network.constraints import Dag, changed_families, members_of_families
from bdl_pymc.propagation.layout import Layout
from bdl_pymc.structure.scores import Scores
from bdl_pymc.structure.structural_em import Fitted

_EM_STEPS = 12


class EstimatedLoss(NamedTuple):
    """How far a DAG scores below the learned one, in nats."""

    mean: float
    mcse: float


def estimated_loss(scores: Scores, copies: int, learned: Fitted, rival: Dag) -> EstimatedLoss:
    """Estimate a rival's loss. The `scores` hold `copies` completions from the learned net."""
    children = changed_families(learned.dag, rival)
    joint_state = np.zeros(len(scores.codes), dtype=np.int64)
    for member in members_of_families(children, learned.dag, rival):
        joint_state, _ = pd.factorize(joint_state * scores.cards[member] + scores.codes[:, member])
    example_rows = np.empty(joint_state.max() + 1, dtype=np.int64)
    example_rows[joint_state] = np.arange(len(joint_state))
    examples = scores.codes[example_rows]  # one completion (J, V) with each joint state
    by_completion = joint_state.reshape(copies, -1)

    def entries_in(layout: Layout) -> np.ndarray:
        return np.array([layout.entries(examples, child) for child in children])

    proposal = learned.theta[entries_in(learned.layout)].prod(axis=0)  # (J,)

    def score_and_bias(dag: Dag, layout: Layout) -> tuple[float, float]:
        entries, prior = entries_in(layout), scores.prior_counts(dag, layout)
        ratios = np.ones(by_completion.shape)
        for _ in range(_EM_STEPS):
            weights = np.bincount(joint_state, (ratios / ratios.sum(axis=0)).ravel())
            counts = np.bincount(entries.ravel(), np.tile(weights, len(children)), layout.size)
            theta = layout.normalize(counts + prior)
            ratios = (theta[entries].prod(axis=0) / proposal)[by_completion]
        log_ratio = np.log(ratios.mean(axis=0)).sum()
        by_half = [np.log(half.mean(axis=0)).sum() for half in np.array_split(ratios, 2)]
        bias = max(log_ratio - np.mean(by_half), 0)
        score = scores.of_counts(layout, counts, prior) - counts @ np.log(theta)
        return float(score + log_ratio + bias), float(bias)

    learned_score, _ = score_and_bias(learned.dag, learned.layout)
    rival_score, bias = score_and_bias(rival, Layout.of(scores.cards.tolist(), rival))
    return EstimatedLoss(learned_score - rival_score, math.sqrt(2 * bias))
