"""Bayesian model averaging: a question is answered in each draw's own graph and tables.

With L the likelihood of a case in which the tables of the variables under do() are left out,

    P(event | do(interventions), conditions)
        = L(event, conditions, interventions) / L(conditions, interventions)

Shapes: S draws and V variables.

References
----------
Madigan and York (1995), "Bayesian graphical models for discrete data", International Statistical
Review 63.
"""

import itertools
import math
from collections.abc import Sequence

import numpy as np
from scipy.special import logsumexp

from bdl_pymc.errors import TooLargeError, listing
from bdl_pymc.model_based.plug_in import PlugIn
from bdl_pymc.posterior.arcs import disagreement
from bdl_pymc.posterior.draws import Posterior
from bdl_pymc.posterior.graph_draws import GraphPosterior
from bdl_pymc.propagation.layout import MISSING
from bdl_pymc.propagation.nets import Nets
from bdl_pymc.questions.arcs import Arc
from bdl_pymc.questions.estimator import Caveats
from bdl_pymc.questions.probability import Probability
from bdl_pymc.questions.question import Estimand, Question, estimands_of
from bdl_pymc.questions.terms import Term

_MOST_COMBINATIONS = 2_000  # of the states that a probability's sets and ranges allow
_EFFECTS = (
    "do() was answered in each draw's own graph, which assumes that there is no hidden common "
    "cause. Where the cases cannot decide an arc's direction, the answer mixes both, and more such "
    "cases will not narrow it."
)


class GraphAverage(PlugIn):
    name = "graph average"
    description = (
        "The answer is read from each draw's own graph and tables, so its interval includes the "
        "doubt about the graph."
    )
    posterior: GraphPosterior

    def _estimand_draws(self, estimand: Estimand) -> np.ndarray:
        net, nets = self.posterior.net, self.posterior.nets
        if isinstance(estimand, Arc):
            return np.sum(
                [nets.arcs[:, *arc] for arc in estimand.directions(net)], axis=0, dtype=float
            )
        assert isinstance(estimand, Probability)
        if estimand.interventions:
            nets = nets.without_tables([net.index(name) for name in estimand.exposures])
        conditions = estimand.interventions + estimand.given
        both = self._log_likelihood(nets, estimand.event + conditions)
        return np.minimum(np.exp(both - self._log_likelihood(nets, conditions)), 1)

    def _log_likelihood(self, nets: Nets, terms: Sequence[Term]) -> np.ndarray:
        """Of some terms (S,), added up over the combinations of states that meet them."""
        net, allowed = self.posterior.net, dict[int, frozenset[int]]()
        for term in terms:
            variable = net.index(term.variable)
            allowed[variable] = allowed.get(variable, term.states) & term.states
        if (count := math.prod(map(len, allowed.values()))) > _MOST_COMBINATIONS:
            raise TooLargeError(
                f"The sets and ranges in this question allow {count:,} combinations of states. "
                f"Under an unknown graph the limit is {_MOST_COMBINATIONS:,}."
            )
        if not count or not terms:
            return np.full(len(nets), 0 if count else -np.inf)
        codes = np.full((count, len(net.variables)), MISSING, dtype=np.int16)
        codes[:, list(allowed)] = list(itertools.product(*map(sorted, allowed.values())))
        return logsumexp(nets.log_likelihoods(codes), axis=0)

    def caveats(self, questions: Sequence[Question]) -> Caveats:
        doubts = self.doubts_about_aims(questions)
        if problem := disagreement(self.posterior):
            doubts.append(problem)
        net, seen = self.posterior.net, self.posterior.cases.codes >= 0
        for estimand in estimands_of(questions):
            names = list(dict.fromkeys(estimand.columns))
            if len(seen) and not seen[:, list(map(net.index, names))].all(axis=1).any():
                doubts.append(
                    f"No case shows {listing(names)}{' together' if len(names) > 1 else ''}, so "
                    f"{estimand} rests mostly on the prior."
                )
        is_causal = any(question.is_causal for question in questions)
        return Caveats(doubts, [_EFFECTS] if is_causal else [])

    def adjustments(self, questions: Sequence[Question]) -> list[str]:
        return []

    def methods(self, questions: Sequence[Question]) -> list[str]:
        sentences = [
            "Each estimate was computed from each draw's own graph and tables, and so averages "
            "over the graphs [Madigan and York 1995]."
        ]
        if any(question.is_causal for question in questions):
            sentences.append(
                "Effects took each graph's arcs as causal, which assumes no hidden common cause."
            )
        return sentences


def plug_in(posterior: Posterior) -> PlugIn:
    """The estimator that reads answers from the draws, whether or not their graph varies."""
    return GraphAverage(posterior) if isinstance(posterior, GraphPosterior) else PlugIn(posterior)
