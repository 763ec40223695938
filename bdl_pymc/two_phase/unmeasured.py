"""The costly variables that still await their first results, and what to say in place of an answer.

An answer from the cases would then come from the outcome model's prior alone. For a number it would
also rest on cut points that were chosen before any value was seen. Shapes: V variables.
"""

from collections.abc import Sequence
from typing import NamedTuple

from bdl_pymc.constants import FOLDS
from bdl_pymc.errors import listing
from bdl_pymc.network.beliefnet import BeliefNet
from bdl_pymc.posterior.draws import Posterior
from bdl_pymc.propagation.layout import MISSING, with_ancestors
from bdl_pymc.questions.confounders import columns_behind
from bdl_pymc.questions.question import Question

WHAT_TO_DO = (
    "Choose cases to test with `bdl next --budget` (plan_probes), record their results, and fit "
    "again."
)


class Lack(NamedTuple):
    """Why nothing can be forecast for some questions yet."""

    variables: list[str]  # whose results could mend that
    reason: str  # in sentences
    has_answer: bool = False  # a few results of a factor give one, by the net alone


def unmeasured_behind(posterior: Posterior, questions: Sequence[Question]) -> Lack | None:
    """The variables that some questions read, and that have next to no results.

    One that is known through its descendants, a stated prior or a user's model is not among them.
    """
    net, size = posterior.net, len(posterior.cases.ids)
    if not size or posterior.evidence:
        return None
    results = (posterior.cases.codes != MISSING).sum(axis=0)
    is_known = with_ancestors(net.layout, results >= min(FOLDS, size))
    if is_known.all():
        return None
    read = columns_behind(net, questions)
    counts = {
        name: count
        for name, count, known in zip(net.variables, results, is_known, strict=True)
        if not known and name in read and not _has_stated_prior(net, name)
    }
    if not counts:
        return None
    if not any(counts.values()):
        return Lack(list(counts), f"Nothing is measured yet: no case has {listing(counts)}.")
    so_far = listing(f"{name} in {count}" for name, count in counts.items())
    reason = f"There are too few results yet: {so_far} of the cases, where {FOLDS} are needed."
    # A number's bins cannot be given values from a handful of results.
    has_answer = all(counts.values()) and not any(map(net.is_number, counts))
    return Lack(list(counts), reason, has_answer)


def _has_stated_prior(net: BeliefNet, variable: str) -> bool:
    """Whether its table is known, is tied to another, or has counts above a flat prior's."""
    kind = net.specification[variable].prior
    if not kind.is_learned or kind.source:
        return True
    return kind.is_dirichlet and bool((kind.counts > 1).any())
