"""Whether any amount of data could settle a question.

A pattern is a set of variables that are seen together in a case. The Fisher information of some
patterns has the same span as the scores, d log p(outcome) / d theta, of their outcomes. A question
is identified, locally, if its gradient lies in that span. Otherwise some change of the tables moves
the answer and leaves every observable probability as it is, so the prior decides it.

The scores are exact, and the rank is the same at almost all tables, so it is taken at random
ones, far from any boundary.
Shapes: V variables, F entries, and D directions in which the tables are free to move.

References
----------
Rothenberg (1971), "Identification in parametric models", Econometrica 39.
Goodman (1974), "Exploratory latent structure analysis using both identifiable and unidentifiable
models", Biometrika 61.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from bdl_pymc.errors import BDLError, listing
from bdl_pymc.network.beliefnet import BeliefNet
from bdl_pymc.posterior.draws import Posterior
from bdl_pymc.propagation.information import FisherInformation
from bdl_pymc.propagation.layout import MISSING, with_ancestors
from bdl_pymc.questions.question import Estimand, Question

MAX_ENTRIES = 400  # in the net; with more, the rank would take many seconds, and is not taken
MAX_PATTERNS = 64
_OUTCOMES_AN_ENTRY = 20  # enough random outcomes to reach every entry of a table
_LEAST_SINGULAR_VALUE = 1e-8  # as a share of the largest
_ROUNDING = 1e-10
_OUTCOMES_A_BATCH = 5_000
_LEAST_REMAINDER = 1e-4  # the share of a gradient that must lie outside the span


class Identification:
    """What endless cases would settle, if each showed one of the `patterns` (any number, V)."""

    def __init__(self, net: BeliefNet, patterns: np.ndarray) -> None:
        self.net, self.patterns = net, np.unique(patterns, axis=0)

    def unsettled(self, questions: Sequence[Question]) -> list[Question]:
        """Those that are shown not to be identified. Past the limits, none is."""
        doubtful = [question for question in questions if not self._is_seen_directly(question)]
        if not doubtful or self._scores is None:
            return []
        return list(filter(self._moves_freely, doubtful))

    def leaves_open(self, entries: np.ndarray) -> bool:
        """Whether some of the entries under a mask (F,) are shown not to be identified."""
        if self.patterns.all(axis=1).any() or self._scores is None:
            return False
        return bool(self._is_outside_span(self._directions.T[entries]).any())

    @cached_property
    def outcomes(self) -> np.ndarray | None:
        """Cases (any number, V) whose probabilities fix all that can be known; None if too many."""
        net, rng = self.net, np.random.default_rng(0)
        largest: list[np.ndarray] = []  # a pattern within another adds nothing
        for pattern in self.patterns[np.argsort(-self.patterns.sum(axis=1))]:
            if not any((kept >= pattern).all() for kept in largest):
                largest.append(pattern)
            if len(largest) > MAX_PATTERNS:
                return None
        if net.layout.size > MAX_ENTRIES or not largest:
            return None
        even = net.layout.normalize(net.allowed.astype(float))
        cases = net.layout.sample_cases(even, _OUTCOMES_AN_ENTRY * max(net.layout.size, 50), rng)
        return np.vstack([np.unique(np.where(seen, cases, MISSING), axis=0) for seen in largest])

    @cached_property
    def span(self) -> np.ndarray:
        """An orthonormal basis (rank, D) of the scores."""
        assert self._scores is not None
        _, sizes, basis = np.linalg.svd(self._scores, full_matrices=False)
        return basis[sizes > _LEAST_SINGULAR_VALUE * max(sizes.max(), 1)]

    def _is_seen_directly(self, question: Question) -> bool:
        """A short cut: whether each of its probabilities is a frequency within one pattern."""
        for part in question.parts():
            if isinstance(part, Estimand):
                cells = np.isin(self.net.variables, part.columns)
                needed = with_ancestors(self.net.layout, cells) if part.is_causal else cells
                if not self.patterns[:, needed].all(axis=1).any():
                    return False
        return True

    def _moves_freely(self, question: Question) -> bool:
        if not question.is_function_of_tables or self.net.covariates:
            return any(map(self._moves_freely, question.operands))
        try:
            gradient = self._directions @ question.gradient(self.net, self._tables)
        except BDLError:  # such as the log of a difference that is negative at these tables
            return any(map(self._moves_freely, question.operands))
        return bool(self._is_outside_span(gradient[None])[0])

    def _is_outside_span(self, gradients: np.ndarray) -> np.ndarray:
        remainders = np.linalg.norm(gradients - gradients @ self.span.T @ self.span, axis=1)
        return remainders > _LEAST_REMAINDER * np.linalg.norm(gradients, axis=1) + _ROUNDING

    @cached_property
    def _tables(self) -> np.ndarray:
        net = self.net
        uneven = net.allowed * np.exp(np.random.default_rng(0).uniform(-1.5, 1.5, net.layout.size))
        return np.where(net.free, net.layout.normalize(uneven), net.centre)[net.source_entries]

    @cached_property
    def _directions(self) -> np.ndarray:
        """(D, F). Each moves mass between two entries of a row, and likewise in its ties."""
        net, entries = self.net, np.arange(self.net.layout.size)
        learned = entries[net.free & (net.source_entries == entries)]
        same_row = np.diff(net.layout.entry_row[learned]) == 0
        unit = np.eye(len(entries))
        return (unit[learned[1:][same_row]] - unit[learned[:-1][same_row]])[:, net.source_entries]

    @cached_property
    def _scores(self) -> np.ndarray | None:
        """(D or more, D), with the span of all the outcomes' scores."""
        if self.outcomes is None or not len(self._directions):
            return None
        variables = np.flatnonzero((self.outcomes != MISSING).any(axis=0)).tolist()
        if not variables:
            return np.zeros((1, len(self._directions)))
        fisher = FisherInformation(self.net.layout, self._tables)
        triangle = np.empty((0, len(self._directions)))
        for batch in np.array_split(self.outcomes, 1 + len(self.outcomes) // _OUTCOMES_A_BATCH):
            _, scores = fisher.scores(variables, batch[:, variables])
            along_directions = scores.rows @ self._directions[:, scores.entries].T
            triangle = np.linalg.qr(np.vstack([triangle, along_directions]), mode="r")
        return triangle


def identification_doubts(posterior: Posterior, questions: Sequence[Question]) -> list[str]:
    """A sentence about any questions that more cases like the present ones could never settle."""
    seen = posterior.cases.codes >= 0
    if posterior.net.varying or not seen.any():
        return []
    unsettled = Identification(posterior.net, seen).unsettled(questions)
    if not unsettled:
        return []
    return [
        f"The data cannot identify {listing(unsettled, 3)}: other tables fit any number of such "
        "cases equally well and give another answer, so the prior decides between them. "
        "`budget_needed` says how narrow the interval can get, and what else to measure."
    ]
