"""The default sampler of each model, and the doubts about what it drew."""

from bdl_pymc.data.cases import Cases
from bdl_pymc.errors import listing, warn
from bdl_pymc.network.beliefnet import BeliefNet
from bdl_pymc.posterior import summary
from bdl_pymc.posterior.arcs import disagreement
from bdl_pymc.posterior.draws import Posterior
from bdl_pymc.posterior.graph_draws import GraphPosterior
from bdl_pymc.posterior.labelling import warn_about_labelling
from bdl_pymc.posterior.prior_shift import warn_about_prior_shift
from bdl_pymc.posterior.sweep import Run, sample_gibbs


def sample_posterior(net: BeliefNet, cases: Cases, run: Run) -> Posterior:
    if not net.graph:
        return sample_gibbs(net, cases, run)
    from bdl_pymc.structure.mcmc.sampler import sample_graphs  # the searches are slow to import

    return sample_graphs(net, cases, run)


def warn_about_draws(posterior: Posterior, are_independent: bool = False) -> None:
    """Give the warnings that any fit should."""
    if isinstance(posterior, GraphPosterior):
        _warn_about_graphs(posterior)
        return
    warn_about_labelling(posterior)
    if not are_independent:
        summary.warn_about_convergence(posterior)
    if posterior.method != "prior_imputation":
        warn_about_prior_shift(posterior)


def _warn_about_graphs(posterior: GraphPosterior) -> None:
    if problem := disagreement(posterior):
        warn(problem)
    is_seen = (posterior.cases.codes >= 0).any(axis=0)
    unseen = [name for name, seen in zip(posterior.net.variables, is_seen, strict=True) if not seen]
    if unseen and is_seen.any():
        warn(
            f"No case shows {listing(unseen)}. Until some do, a graph can use such a variable as a "
            "hidden cause of any others, so its arcs mean nothing."
        )
