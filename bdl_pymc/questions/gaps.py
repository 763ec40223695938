"""Which empty cells lie behind an answer."""

from collections.abc import Sequence

import numpy as np

from bdl_pymc.posterior.trace import Posterior
from bdl_pymc.propagation.layout import MISSING
from bdl_pymc.questions.outline import outline_of
from bdl_pymc.questions.question import Question

MANY_GAPS = 0.05  # a smaller share of empty cells can hardly turn an answer


def gaps_behind(posterior: Posterior, questions: Sequence[Question]) -> dict[str, float]:
    """The share of empty cells, where it is large, in what the questions name or adjust for."""
    net, codes, asked = posterior.net, posterior.cases.codes, outline_of(questions)
    adjusters = [parent for name in asked.interventions for parent in net.parents[name]]
    shares = np.sum(codes == MISSING, axis=0) / max(len(codes), 1)
    gaps = {name: float(shares[net.index(name)]) for name in (*asked.variables, *adjusters)}
    return {name: share for name, share in gaps.items() if share >= MANY_GAPS}
