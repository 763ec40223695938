"""The costly variables that still await their first results, and what to say in place of an answer.

An answer from the cases would then come from the outcome model's prior alone. For a number it would
also rest on cut points that were chosen before any value was seen. Shapes: V variables.
"""

from collections.abc import Sequence

import numpy as np

from bdl_pymc.constants import FOLDS
from bdl_pymc.data.scales import Numbers
from bdl_pymc.errors import listing
from bdl_pymc.network.beliefnet import BeliefNet
from bdl_pymc.posterior.trace import Posterior
from bdl_pymc.propagation.layout import MISSING, with_ancestors
from bdl_pymc.questions.confounders import columns_behind
from bdl_pymc.questions.question import Question

WHAT_TO_DO = (
    "Choose the first cases to test with `bdl next --budget` (plan_probes), record their results, "
    "and fit again."
)


def unmeasured_behind(
    posterior: Posterior, questions: Sequence[Question], fewest: int = FOLDS
) -> list[str]:
    """The variables that some questions read, and that have under the `fewest` results.

    One that is known through its descendants, a stated prior or a user's model is not among them.
    """
    net, size = posterior.net, len(posterior.cases.ids)
    if not size or posterior.evidence:
        return []
    # A number's bins cannot be given values from a handful of results.
    needed = [FOLDS if isinstance(states, Numbers) else fewest for states in net.states.values()]
    is_measured = _results(posterior) >= np.minimum(needed, size)
    is_known = with_ancestors(net.layout, is_measured)
    unknown = [name for name, known in zip(net.variables, is_known, strict=True) if not known]
    if not unknown:
        return []
    read = columns_behind(net, questions)
    return [name for name in unknown if name in read and not _has_stated_prior(net, name)]


def results_in_words(posterior: Posterior, variables: Sequence[str]) -> str:
    """A sentence that says how little of some unmeasured variables there is."""
    results = _results(posterior)
    counts = {name: results[posterior.net.index(name)] for name in variables}
    if not any(counts.values()):
        return f"Nothing is measured yet: no case has {listing(variables)}."
    so_far = listing(f"{name} in {count}" for name, count in counts.items())
    return f"Too little is measured yet: {so_far} of the cases, where {FOLDS} are needed."


def _has_stated_prior(net: BeliefNet, variable: str) -> bool:
    """Whether its table is known, is tied to another, or has counts above a flat prior's."""
    kind = net.specification[variable].prior
    if not kind.is_learned or kind.source:
        return True
    return kind.is_dirichlet and bool((kind.counts > 1).any())


def _results(posterior: Posterior) -> np.ndarray:
    """How many cases (V,) have each variable."""
    return (posterior.cases.codes != MISSING).sum(axis=0)
