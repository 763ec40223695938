"""The cells for sale, and the probability of each of their outcomes under each draw.

Cells of one *kind* are the same variable in the same group of empty cells. They have the same
outcome probabilities in every draw, and so are scored once. A new case has one kind a variable.
"""

from collections.abc import Iterator

import numpy as np

from bdl_pymc.acquisition.problem import Problem
from bdl_pymc.posterior.dependence import informative_cells
from bdl_pymc.posterior.trace import Posterior
from bdl_pymc.propagation.inference import cell_probabilities, in_chunks
from bdl_pymc.propagation.layout import MISSING
from bdl_pymc.propagation.program import compile_cases, ranges, wanting

BLOCKS = 10  # of the jackknife behind a gain; each costs one more pass over all the terms


class OpenCells:
    """Each cell's `case`, `variable`, `cost` and `kind`. A new case has the row number N."""

    def __init__(self, posterior: Posterior, problem: Problem) -> None:
        self.posterior, self.problem, cases = posterior, problem, problem.cases
        wanted = wanting(cases.codes, problem.for_sale)
        self.program = compile_cases(problem.net.layout, wanted, cases.ids)
        steps = self.program.steps
        self._variable_of_kind = steps.variable[steps.group_step].astype(int)
        self._old_kinds = len(self._variable_of_kind)
        self.kinds = self._old_kinds + len(problem.net.variables)

        case, kind = self.program.cells()
        variable = self._variable_of_kind[kind]
        order = np.lexsort((variable, case))
        old = order[problem.for_sale[case[order], variable[order]]]
        new = problem.variables if problem.new_cases else problem.variables[:0]
        self.case = np.append(case[old], np.full(len(new), len(cases.codes)))
        self.variable = np.append(variable[old], new)
        self.kind = np.append(kind[old], self._old_kinds + new)
        self.cost = problem.cell_prices(self.variable, enrols=self.case == len(cases.codes))

    def informative(self) -> np.ndarray:
        """A mask of the kinds that are for sale, less those that the graph says gain nothing."""
        net, codes = self.problem.net, self.problem.cases.codes
        kinds, example = np.unique(self.kind, return_index=True)
        entries = self.problem.loss.depends_on(self.posterior)
        mask = np.zeros(self.kinds, dtype=bool)
        if entries[net.free].all():
            mask[kinds] = True
            return mask
        with_new_case = np.vstack([codes, np.full((1, codes.shape[1]), MISSING, codes.dtype)])
        examples = with_new_case[self.case[example]]
        mask[kinds] = informative_cells(self.posterior, entries, examples, self.variable[example])
        return mask

    def outcomes(self, wanted: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """In chunks: some kinds, where each one's outcomes start, and their chances (R, S)."""
        layout, draws = self.posterior.net.layout, self.posterior.draws
        start, cards = self.program.steps.group_start, layout.cards[self._variable_of_kind]
        group_of_kind = np.repeat(np.arange(len(start) - 1), np.diff(start))
        groups = np.unique(group_of_kind[wanted[: self._old_kinds]])
        for chunk in in_chunks(self.program, groups, len(draws)):
            kinds = ranges(start[chunk], np.diff(start)[chunk])
            chances = cell_probabilities(self.program, chunk, draws)
            if not wanted[kinds].all():
                chances = chances[np.repeat(wanted[kinds], cards[kinds])]
                kinds = kinds[wanted[kinds]]
            yield kinds, np.cumsum(cards[kinds]) - cards[kinds], chances

        new = np.flatnonzero(wanted[self._old_kinds :])
        if len(new):
            margins = [self.posterior.margin(variable).T for variable in new.tolist()]
            sizes = layout.cards[new]
            yield self._old_kinds + new, np.cumsum(sizes) - sizes, np.concatenate(margins)
