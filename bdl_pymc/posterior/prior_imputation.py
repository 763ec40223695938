"""The paper's Figure 6, as printed. It is a baseline, and does not target the posterior."""

from bdl_pymc.data.cases import Cases
from bdl_pymc.errors import warn
from bdl_pymc.network.beliefnet import BeliefNet
from bdl_pymc.posterior.draws import Posterior
from bdl_pymc.posterior.sweep import Run, draw_tables
from bdl_pymc.propagation import sweeps
from bdl_pymc.propagation.program import compile_cases, wanting


def sample_prior_imputation(net: BeliefNet, cases: Cases, run: Run) -> Posterior:
    """For each draw, fill every empty cell from the prior mean, and then draw the tables."""
    net.require_dirichlet("The paper's Figure 6", 'Use method="gibbs".')
    warn(
        "prior_imputation is kept only as a baseline. It fills the empty cells "
        "from the prior, so it does not target the posterior."
    )
    program = compile_cases(net.layout, wanting(cases.codes))
    initial, rounds = net.centre, run.chains * run.draws
    imputed = [sweeps.sampled_counts(program.steps, initial, run.rng) for _ in range(rounds)]
    theta = draw_tables(net.layout, net.flat_prior + program.observed_counts + imputed, run.rng)
    return Posterior(net, cases, theta.reshape(run.chains, run.draws, -1), "prior_imputation")
