"""One judge for every policy: what the cells bought by each checkpoint leave unknown.

Where the posterior is a product of Dirichlets and the loss has a closed form, the answer is exact.
Elsewhere it comes from Gibbs draws of the evaluator's own, so that no policy is scored on the draws
that it chose by. It scores the tables, so its estimator is always the plug-in.

Shapes: C checkpoints and Q queries.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from bdl_pymc.buying.losses.loss import Estimate
from bdl_pymc.buying.problem import spendable
from bdl_pymc.data.cases import Cases
from bdl_pymc.estimation.sampling import sample_posterior
from bdl_pymc.model_based.plug_in import PlugIn
from bdl_pymc.model_based.unknown_graph.estimator import plug_in
from bdl_pymc.posterior.draws import Posterior
from bdl_pymc.posterior.exact import conjugate_counts
from bdl_pymc.posterior.jackknife import BLOCKS, Blocks
from bdl_pymc.posterior.labelling import Labelling, aligned
from bdl_pymc.posterior.summary import interval_width
from bdl_pymc.posterior.sweep import GIBBS_TUNE, Run
from bdl_pymc.propagation.layout import MISSING
from bdl_pymc.questions.question import Question
from bdl_pymc.study.state import Purchase, Setup

_CHAINS = 2
_THINNINGS = (1, 4, 16, 64)  # tried in turn, until the chains mix
_MOST_AUTOCORRELATION = 0.6  # which leaves about a quarter of the draws effective
_LEAST_MEMORY = 2.5  # an autocorrelation time that always passes, since its estimate is noisy


class Evaluation(NamedTuple):
    expected_kl: np.ndarray  # (C,)
    mcse: np.ndarray
    true_kl: np.ndarray
    interval_width: np.ndarray  # (C, Q)


class Evaluator:
    """Evaluates runs of one study in one world, whose `truth` is a single draw."""

    def __init__(
        self,
        setup: Setup,
        truth: Posterior,
        queries: Sequence[Question],
        seed: np.random.SeedSequence,
    ) -> None:
        problem = setup.problem
        self.net, self.loss, self.start = problem.net, problem.loss, problem.cases.codes
        self.draws, self.queries, self._seed = setup.draws, queries, seed.generate_state(4)
        self.truth = truth
        self.hidden = problem.hidden
        self.unmixed = 0  # tables whose chains were still slow at the most thinning
        self._known: dict[bytes, list[float]] = {}

    def evaluate(self, purchases: Sequence[Purchase], checkpoints: np.ndarray) -> Evaluation:
        """At each checkpoint, the result of the purchases that it pays for."""
        cells = [
            (bought.row, self.net.index(bought.variable), bought.state) for bought in purchases
        ]
        rows, columns, states = np.array(cells, dtype=int).reshape(-1, 3).T
        spent = [purchase.spent for purchase in purchases]
        paid_for = np.searchsorted(spent, spendable(checkpoints), side="right")
        if self.net.is_dirichlet and not self.net.arcs and not self.queries:
            counts = self._counts_without_arcs(columns, states, paid_for)
            exact = self.loss.closed_form(counts, self.truth)
            if exact is not None:
                return Evaluation(exact[:, 0], np.zeros(len(exact)), exact[:, 1], exact[:, :0])

        size = max(len(self.start), rows.max(initial=-1) + 1)
        codes = np.full((size, len(self.net.variables)), MISSING, dtype=np.int16)
        codes[: len(self.start)] = self.start
        found = np.empty((len(paid_for), 3 + len(self.queries)))
        for place, count in enumerate(paid_for):
            codes[rows[:count], columns[:count]] = states[:count]
            table = codes[(codes >= 0).any(axis=1)]
            key = table.tobytes()
            if key not in self._known:
                self._known[key] = self._of_table(table)
            found[place] = self._known[key]
        return Evaluation(found[:, 0], found[:, 1], found[:, 2], found[:, 3:])

    def _counts_without_arcs(
        self, columns: np.ndarray, states: np.ndarray, paid_for: np.ndarray
    ) -> np.ndarray:
        """The posterior's counts (C, F) at all the checkpoints at once."""
        layout = self.net.layout
        starting_entries = (self.start + layout.table_start[:-1])[self.start >= 0]
        seen = np.bincount(starting_entries, minlength=layout.size)
        added = np.zeros((len(paid_for) + 1, layout.size))
        first_checkpoint = np.searchsorted(paid_for, np.arange(len(columns)), side="right")
        np.add.at(added, (first_checkpoint, layout.table_start[columns] + states), 1)
        return self.net.flat_prior + seen + added[:-1].cumsum(axis=0)

    def _of_table(self, codes: np.ndarray) -> list[float]:
        """One checkpoint's part of each field of `Evaluation`."""
        counts, exact = conjugate_counts(self.net, codes), None
        labelling = Labelling(self.net, codes, self.hidden)
        if counts is not None and not labelling.rules:
            exact = self.loss.closed_form(counts[None], self.truth)
        if exact is not None and not self.queries:
            return [exact[0, 0], 0.0, exact[0, 1]]
        answers, estimate = self._mixed_draws(codes, GIBBS_TUNE if counts is None else 0)
        widths = [interval_width(answers.draws(query)) for query in self.queries]
        if exact is not None:
            return [exact[0, 0], 0.0, exact[0, 1], *widths]
        blocks = Blocks(len(answers.posterior.draws))
        truth = replace(self.truth, theta=labelling.align(self.truth.draws)[None])
        realised, _ = blocks.correct(self.loss.realised(answers, blocks.means, plug_in(truth)))
        return [estimate.mean, estimate.mcse, float(realised), *widths]

    def _mixed_draws(self, codes: np.ndarray, tune: int) -> tuple[PlugIn, Estimate]:
        """Draws whose memory is much shorter than a block of the jackknife, which needs that."""
        rng, cases = np.random.default_rng(self._seed), Cases(codes, pd.RangeIndex(len(codes)))
        longest_memory = max(self.draws / BLOCKS / 4, _LEAST_MEMORY)
        for thin in _THINNINGS:
            run = Run(rng, self.draws // _CHAINS, tune, _CHAINS, thin)
            answers = plug_in(aligned(sample_posterior(self.net, cases, run), self.hidden))
            estimate = self.loss.estimate(answers)
            # The plain average falls short of the loss by the share (autocorrelation time) / draws.
            shortfall = estimate.mean - estimate.plug_in
            has_mixed = shortfall <= estimate.mean * longest_memory / self.draws + 1e-14
            if has_mixed and (thin == _THINNINGS[-1] or not self._creeps(answers)):
                break
        else:
            self.unmixed += 1
        return answers, estimate

    def _creeps(self, answers: PlugIn) -> bool:
        """Whether a query moves so slowly along a ridge that its interval comes out too narrow."""
        if not self.hidden.any():
            return False
        for query in self.queries:
            values = answers.draws(query)
            values = values - values.mean()
            if values[1:] @ values[:-1] > _MOST_AUTOCORRELATION * (values @ values):
                return True
        return False
