"""The paper's Figure 6, as printed. It is a baseline, and does not target the posterior."""

import numpy as np

from bdl_pymc.network.beliefnet import BeliefNet
from bdl_pymc.posterior.samplers.gibbs import draw_tables
from bdl_pymc.propagation import sweeps
from bdl_pymc.propagation.program import compile_cases, wanting


def prior_imputation(
    net: BeliefNet, codes: np.ndarray, rounds: int, rng: np.random.Generator
) -> np.ndarray:
    """In each round, fill every empty cell from the prior mean and draw the tables: (rounds, F)."""
    program = compile_cases(net.layout, wanting(codes))
    initial = net.layout.normalize(net.flat_prior)
    imputed = [sweeps.sampled_counts(program.steps, initial, rng) for _ in range(rounds)]
    return draw_tables(net.layout, net.flat_prior + program.observed_counts + imputed, rng)
