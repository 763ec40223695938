"""The plug-in estimator: an answer is a function of each draw's tables.

Its interval is a posterior credible interval, which is right if the graph and the prior are.
"""

from collections.abc import Sequence

import numpy as np

from bdl_pymc.errors import listing
from bdl_pymc.model_based.forced import forced_doubts
from bdl_pymc.questions.confounders import adjustment_in_words, confounders
from bdl_pymc.questions.estimator import Estimator
from bdl_pymc.questions.question import Estimand, Question, estimands_of


class PlugIn(Estimator):
    name = "plug-in"
    description = (
        "The answer is read from the net's tables, so it rests on the graph and the prior."
    )

    def _estimand_draws(self, estimand: Estimand) -> np.ndarray:
        return estimand.values(self.posterior.net, self.posterior.draws)

    def doubts_about_aims(self, questions: Sequence[Question]) -> list[str]:
        return super().doubts_about_aims(questions) + forced_doubts(self.posterior.net, questions)

    def adjustments(self, questions: Sequence[Question]) -> list[str]:
        """What the graph adjusts each effect for. Other estimators say that among their caveats."""
        sentences = []
        for estimand in estimands_of(questions):
            if estimand.interventions:
                adjusted = listing(confounders(self.posterior.net, estimand), 20)
                sentences.append(
                    f"The effect of {listing(estimand.exposures)} is adjusted for "
                    f"{adjusted or 'nothing, as if it had been randomised'}."
                )
        return list(dict.fromkeys(sentences))

    def methods(self, questions: Sequence[Question]) -> list[str]:
        sentences = [
            "Each estimate was computed from the network's tables in each draw (a plug-in "
            "estimator), and assumes its graph."
        ]
        for estimand in estimands_of(questions):
            sentences += adjustment_in_words(self.posterior.net, estimand, "the network")
        return sentences
