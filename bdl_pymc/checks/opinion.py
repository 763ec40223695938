"""A second answer to a question, by AIPW, which need not trust the graph.

Both answers come from the same cases. If the first graph is right, its answer is the more precise,
and the difference between the two has the variance of the second less that of the first:

    z = (first - second) / sqrt(var(second) - var(first) + their Monte Carlo variances)

A ratio is compared on the log scale. The sum of z^2 over Q questions is taken as a scaled
chi-squared with the mean Q and the variance 2 trace(R^2), for the second answers' correlation R.

References
----------
Hausman (1978), "Specification tests in econometrics", Econometrica 46.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import chdtrc

from bdl_pymc.errors import BDLError, listing
from bdl_pymc.estimation.answers import Answers
from bdl_pymc.network.beliefnet import BeliefNet
from bdl_pymc.posterior.draws import Posterior
from bdl_pymc.posterior.summary import describe
from bdl_pymc.posterior.trace import from_trace
from bdl_pymc.questions.arithmetic import on_its_scale
from bdl_pymc.questions.binding import all_queries
from bdl_pymc.questions.confounders import columns_behind
from bdl_pymc.questions.estimator import Answering
from bdl_pymc.questions.question import Question
from bdl_pymc.two_phase.aipw import AIPW
from bdl_pymc.validation import as_tuple

LEVEL = 0.05
_MUCH_WIDER = 2  # an interval that many times as wide cannot vouch for the narrower one
# The two priors differ too, so the answers are allowed to differ even where their variances do not.
_LEAST_SHARE_OF_VARIANCE = 0.25


@dataclass(frozen=True, eq=False)
class SecondOpinion:
    """Two answers to each question.

    Attributes
    ----------
    table
        By question and net ("fitted" or "question first"): `mean`, `lower`, `upper`, `mcse_mean`.
    z
        By question, the difference over what chance allows.
    p_value
        For all the questions together. They agree unless it is below 0.05.
    net
        The same net, with the study that corrects its answers.
    """

    table: pd.DataFrame
    z: pd.Series
    p_value: float
    net: BeliefNet

    @property
    def agrees(self) -> bool:
        return self.p_value >= LEVEL

    @property
    def verdict(self) -> str:
        if self.agrees:
            widths = (self.table["upper"] - self.table["lower"]).unstack("net")
            vague = widths.index[widths["question first"] > _MUCH_WIDER * widths["fitted"]]
            verdict = "An answer that does not trust the graph agrees, as far as chance allows."
            if len(vague):
                verdict += (
                    f" But it is far less sure of {listing(vague, 3)}, so the fitted net's "
                    "precision comes from its graph, and not from the cases."
                )
            return verdict
        worst = self.z.abs().idxmax()
        first, second = self.table.loc[worst].itertuples()
        return (
            f"An answer that does not trust the graph gives {second.mean:.3g} "
            f"({second.lower:.3g} to {second.upper:.3g}) for {worst}, where this one gives "
            f"{first.mean:.3g}. That is more than chance allows, so doubt this graph or its prior. "
            "With `corrected = true` in the study, the answer does not rest on them."
        )

    def __repr__(self) -> str:
        return f"{self.table.to_string(float_format='{:.4f}'.format)}\n{self.verdict}"


def second_opinion(
    idata: xr.DataTree,
    question: str | Sequence[str],
    *,
    adjust: Sequence[str] | None = None,
    random_seed: Any = None,
) -> SecondOpinion:
    """Answer a question again by AIPW, the estimator that the nets of `net_for` have.

    Agreement does not prove a graph right: with few cases, only a large error can be seen.
    If the trace's own answers are by AIPW, they are the second, and the first trusts its net.

    Parameters
    ----------
    idata
        A trace from `fit`, `attach` or `read_trace`.
    question
        One question, or several. If the graph is right, about 5% of such checks still disagree.
    adjust
        The variables that do() adjusts for. The default is the parents of what it sets.
    random_seed
        Without it, the same trace gives the same result.

    Returns
    -------
    SecondOpinion
        Its `table` holds both answers to each question, and `net` is the net that gave the second.
        `agrees` is true unless the `p_value` for all the questions is below 0.05, and `verdict`
        says so in words.

    Examples
    --------
    >>> import pandas as pd
    >>> import bdl_pymc as bdl
    >>> cases = pd.DataFrame({"A": [0] * 50 + [1] * 50, "B": [0] * 40 + [1] * 50 + [0] * 10})
    >>> no_arc = bdl.fit(bdl.BeliefNet({"A": [0, 1], "B": [0, 1]}), cases, "exact", random_seed=1)
    >>> bdl.checks.second_opinion(no_arc, "P(B=1 | A=1)").agrees
    False
    """
    posterior = from_trace(idata)
    if adjust is not None:
        adjust = [adjust] if isinstance(adjust, str) else as_tuple(adjust, "`adjust`")
    net = posterior.net
    questions = all_queries(net, question)
    for name in adjust or ():
        net.values_of(name)  # which refuses an unknown one
    cases = replace(posterior.cases, weights=None, clusters=None, strata=None)
    trusted = net.replace(study=net.study.but(corrected=False))
    first = Answers(replace(posterior, net=trusted, cases=cases))
    if isinstance(first.case_estimator, AIPW):
        raise BDLError(
            "A net that keeps its numbers, or whose columns apply only to some cases, is never "
            "trusted: all of its answers are corrected, so there is no second opinion."
        )
    corrected = net.replace(study=net.study.but(corrected=True, adjust=adjust))
    seed = int(posterior.generator(random_seed).integers(2**63))
    second = AIPW(replace(first.posterior, net=corrected, seed=seed), propensities={})
    if unseen := unseen_behind(second.posterior, questions):
        raise BDLError(
            f"No case has a value for {listing(unseen)}, so only the graph and the prior can "
            "answer this question, and there is no second opinion."
        )
    return compared(first, second, questions)


def unseen_behind(posterior: Posterior, questions: Sequence[Question]) -> list[str]:
    """The variables that some questions need, and that no case has."""
    net, is_seen = posterior.net, (posterior.cases.codes >= 0).any(axis=0)
    needed = columns_behind(net, questions)
    return [name for name in net.variables if name in needed and not is_seen[net.index(name)]]


def compared(first: Answering, second: Answering, questions: Sequence[Question]) -> SecondOpinion:
    names = list(map(str, questions))
    by_net = {
        "fitted": _estimates(first, questions, names),
        "question first": _estimates(second, questions, names),
    }
    table = pd.concat(by_net, names=["net", "question"]).swaplevel().loc[names]
    scaled = [on_its_scale(question) for question in questions]
    one, other = _estimates(first, scaled, names), _estimates(second, scaled, names)
    larger = np.maximum(one["sd"], other["sd"]) ** 2
    variance = np.maximum(abs(other["sd"] ** 2 - one["sd"] ** 2), _LEAST_SHARE_OF_VARIANCE * larger)
    variance += one["mcse_mean"].fillna(0) ** 2 + other["mcse_mean"].fillna(0) ** 2
    z = ((one["mean"] - other["mean"]) / np.sqrt(variance)).fillna(0).rename("z")
    draws = pd.DataFrame([second.draws(question) for question in scaled]).T
    spread = max(np.sum(draws.corr().fillna(0).to_numpy() ** 2) / len(z), 1)
    p_value = float(chdtrc(len(z) / spread, np.sum(z**2) / spread))
    columns = ["mean", "lower", "upper", "mcse_mean"]
    return SecondOpinion(table[columns], z, p_value, second.posterior.net)


def _estimates(answers: Answering, questions: Sequence[Question], names: list[str]) -> pd.DataFrame:
    draws = np.stack([answers.draws(question) for question in questions], axis=-1)
    return describe(draws.reshape(*answers.posterior.theta.shape[:2], -1), names)
