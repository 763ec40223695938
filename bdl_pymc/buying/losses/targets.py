"""From a user's `target` to its loss, and that loss's present value.

Nothing else asks what kind of target it is. One that names several things has the sum of their
losses.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bdl_pymc.buying.losses.graphs import ArcVariance, JointKL
from bdl_pymc.buying.losses.kl import QueryKL, TableKL
from bdl_pymc.buying.losses.loss import Average, Curvature, Gains, Loss
from bdl_pymc.buying.losses.variance import Variance
from bdl_pymc.display import as_html
from bdl_pymc.errors import BDLError, warn
from bdl_pymc.network.beliefnet import BeliefNet
from bdl_pymc.posterior.covariance import Covariance
from bdl_pymc.posterior.draws import Posterior
from bdl_pymc.posterior.jackknife import Blocks
from bdl_pymc.questions.arcs import is_about_arcs
from bdl_pymc.questions.binding import all_queries
from bdl_pymc.questions.estimator import Answering
from bdl_pymc.questions.probability import Probability, meaning

Target = str | Loss | np.ndarray | xr.DataArray | Sequence[Any] | None


def loss_of(net: BeliefNet, target: Target = None) -> Loss:
    """With no target, the loss is J. Parameters must have been through `with_parameters`."""
    if isinstance(target, Loss):
        return target
    if target is None:
        return _kl_of(net, net.variables)
    items = [target] if isinstance(target, str) or not np.iterable(target) else list(target)
    if (
        isinstance(target, dict)
        or not items
        or not all(isinstance(item, str | Loss) for item in items)
    ):
        raise BDLError(
            'A target is a variable, a query such as "P(A=yes | B=high)", or a list of these, '
            f"not {target!r}."
        )
    variables = [variable for variable in net.variables if variable in items]
    texts = [item for item in items if isinstance(item, str) and item not in net.states]
    questions = all_queries(net, texts) if texts else []
    probabilities = [question for question in questions if isinstance(question, Probability)]
    losses: list[Loss] = [_kl_of(net, variables)] if variables else []
    losses += [QueryKL(net, outcomes) for outcomes in _by_distribution(probabilities)]
    for question in questions:
        if question not in probabilities:
            losses.append(ArcVariance(question) if is_about_arcs(question) else Variance(question))
    losses += [item for item in items if isinstance(item, Loss)]
    return losses[0] if len(losses) == 1 else TotalLoss(losses)


def _kl_of(net: BeliefNet, variables: Sequence[str]) -> Loss:
    if not net.graph:
        return TableKL(net, variables)
    if len(variables) < len(net.variables):
        raise BDLError(
            f"Under an unknown graph, {variables[0]} has no one table to aim at. Aim at a "
            f'question, such as "P({variables[0]})", or at the whole net.'
        )
    return JointKL()


def _by_distribution(queries: Sequence[Probability]) -> list[list[Probability]]:
    """P(A=no) and P(A=yes) are outcomes of one distribution, whose loss counts once."""
    distributions: dict[object, dict[object, Probability]] = {}
    for query in queries:
        event = meaning(query.event)
        variables = frozenset(term.variable for term in query.event)
        is_one_outcome = len(variables) == len(query.event) and all(
            term.is_exact for term in query.event
        )
        # Sets of states may overlap, so each stands against its own complement.
        over = variables if is_one_outcome else event
        key = (over, meaning(query.given), meaning(query.interventions))
        distributions.setdefault(key, {}).setdefault(event, query)
    return [list(outcomes.values()) for outcomes in distributions.values()]


class TotalLoss(Loss):
    def __init__(self, losses: Sequence[Loss]) -> None:
        self.losses = losses
        kinds = {loss.kind for loss in losses}
        self.kind = kinds.pop() if len(kinds) == 1 else "loss"
        self.names = tuple(name for loss in losses for name in loss.names)
        self.queries = tuple(query for loss in losses for query in loss.queries)
        self.arc_questions = tuple(each for loss in losses for each in loss.arc_questions)
        self.most_correction = min(loss.most_correction for loss in losses)
        self.is_of_tables = all(loss.is_of_tables for loss in losses)

    def quantities(self, answers: Answering) -> np.ndarray:
        return np.hstack([loss.quantities(answers) for loss in self.losses])

    def shares(self, answers: Answering, average: Average) -> np.ndarray:
        return np.hstack([loss.shares(answers, average) for loss in self.losses])

    def realised(self, answers: Answering, average: Average, truth: Answering) -> np.ndarray:
        return np.sum([loss.realised(answers, average, truth) for loss in self.losses], axis=0)

    def curvature(self, answers: Answering, covariance: Covariance) -> Curvature:
        parts = [loss.curvature(answers, covariance) for loss in self.losses]
        weights = np.sum([part.weights for part in parts], axis=0)
        return Curvature(weights, np.vstack([part.slopes for part in parts]))

    def gains(self, answers: Answering, blocks: Blocks) -> Gains:
        return _TotalGains([loss.gains(answers, blocks) for loss in self.losses])

    def depends_on(self, posterior: Posterior) -> np.ndarray:
        return np.any([loss.depends_on(posterior) for loss in self.losses], axis=0)


class _TotalGains:
    def __init__(self, parts: Sequence[Gains]) -> None:
        self.parts = parts

    def by_block(self, outcomes: np.ndarray) -> np.ndarray:
        return np.sum([part.by_block(outcomes) for part in self.parts], axis=0)

    def roughly(self, outcomes: np.ndarray) -> np.ndarray:
        return np.sum([part.roughly(outcomes) for part in self.parts], axis=0)


@dataclass(frozen=True, eq=False)
class ExpectedKL:
    """J in nats with its Monte Carlo error, and the same for each variable's share of it."""

    mean: float
    mcse: float
    by_variable: pd.Series
    mcse_by_variable: pd.Series
    kind: str = "J"  # "variance" or "loss" where the target makes it something else

    def __float__(self) -> float:
        return self.mean

    def __repr__(self) -> str:
        unit = " nats" if self.kind == "J" else ""
        return f"{self.kind} = {self.mean:.4g}{unit} (MCSE {self.mcse:.2g})"

    def _repr_html_(self) -> str:
        shares = pd.DataFrame({"share": self.by_variable, "mcse": self.mcse_by_variable})
        return as_html(self, shares.sort_values("share", ascending=False))


def measured(answers: Answering, loss: Loss) -> ExpectedKL:
    blocks = Blocks(len(answers.posterior.draws))
    by_block = loss.shares(answers, blocks.means)
    shares, errors = blocks.correct(by_block)
    if answers.posterior.method == "prior_imputation":
        shares = by_block[0]
    if (shares - by_block[0]).sum() > loss.most_correction:
        warn(
            f"The loss is too large for {len(answers.posterior.draws):,} draws to show, so "
            f"{shares.sum():.3g} is only a lower bound, whatever its MCSE. Take more draws."
        )
    index = pd.Index(loss.names, name="variable")
    return ExpectedKL(
        mean=float(shares.sum()),
        mcse=float(blocks.correct(by_block.sum(axis=1))[1]),
        by_variable=pd.Series(shares, index, name="expected_kl"),
        mcse_by_variable=pd.Series(errors, index, name="mcse"),
        kind=loss.kind,
    )
