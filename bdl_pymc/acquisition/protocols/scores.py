"""The scores of partly measured cases, at the posterior mean.

The score s(e) of a partial case e is the gradient of log P(e) in the F CPT entries: the expected
counts given e, over the entries. A protocol's Fisher information is the sum of P(e) s(e) s(e)' over
the partial cases in which it ends. That holds although it chose what to measure, since it looked
only at what it had measured already.

References
----------
Rubin (1976), "Inference and missing data", Biometrika 63.
"""

import math
from collections.abc import Sequence

import numpy as np

from bdl_pymc.acquisition.planning.information import Information
from bdl_pymc.acquisition.protocols.trees import Ending, Results
from bdl_pymc.propagation.inference import case_log_likelihoods, impute, outcome_counts
from bdl_pymc.propagation.layout import MISSING, Layout
from bdl_pymc.propagation.program import WANTED, compile_cases

SAMPLES = 4_096  # cases that stand for the outcomes of a panel that has more than this many
_FEWEST_SAMPLES = 64  # for an ending, however rare


class Scorer:
    def __init__(self, layout: Layout, theta: np.ndarray) -> None:
        self.layout, self.theta = layout, theta
        self.rng = np.random.default_rng(0)  # so that one trace always gives one protocol
        self._inverse = 1 / np.where(theta > 0, theta, np.inf)

    def of_cases(
        self, variables: Sequence[int], states: np.ndarray
    ) -> tuple[np.ndarray, Information]:
        """P(e) (R,) and the rows s(e), for the `states` (R, variables), which may be MISSING."""
        codes = np.full((1 + len(states), len(self.layout.cards)), MISSING, dtype=np.int16)
        codes[0, variables] = WANTED
        program = compile_cases(self.layout, codes[:1])
        codes[0], codes[1:, variables] = MISSING, states  # the empty case, whose score is zero
        log_chances, entries, scores = np.zeros(len(states)), [], []
        for group in range(len(program.steps.weight)):
            evidence = codes[:, program.group_variables(group)].T
            read, log_likelihood, counts = outcome_counts(program, group, self.theta, evidence)
            log_chances += log_likelihood[1:]
            entries.append(read)
            scores.append((counts[:, 1:] - counts[:, :1]) * self._inverse[read, None])
        return np.exp(log_chances), Information(np.concatenate(entries), np.vstack(scores).T)

    def chance(self, results: Results) -> float:
        program = compile_cases(self.layout, self._case(results)[None])
        return float(np.exp(case_log_likelihoods(program, self.theta[None])).item())

    def information(self, ending: Ending) -> Information:
        """The rows sqrt(P(e)) s(e), over the outcomes of the panel or a fresh sample of them."""
        variables, panel = sorted(ending.variables), sorted(ending.panel)
        cards, case = self.layout.cards[panel].tolist(), self._case(ending.results)
        if math.prod(cards) <= SAMPLES:
            cases = np.tile(case, (math.prod(cards), 1))
            cases[:, panel] = np.indices(cards).reshape(len(panel), len(cases)).T
            weights, scores = self.of_cases(variables, cases[:, variables])
        else:
            chance = self.chance(ending.results)
            case[panel] = WANTED
            cases = np.tile(case, (max(_FEWEST_SAMPLES, round(chance * SAMPLES)), 1))
            cases = impute(compile_cases(self.layout, cases), cases, self.theta, self.rng)
            _, scores = self.of_cases(variables, cases[:, variables])
            weights = np.full(len(cases), chance / len(cases))
        return Information(scores.entries, scores.rows * np.sqrt(weights)[:, None])

    def _case(self, results: Results) -> np.ndarray:
        case = np.full(len(self.layout.cards), MISSING, dtype=np.int16)
        for variable, state in results:
            case[variable] = state
        return case
