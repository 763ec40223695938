"""The plan for exact inference in a whole table of cases.

Given its observed cells, a case's missing cells fall into *groups* that share no CPT, and so are
independent. A missing cell with no observed descendant is barren, and is left out unless it is
marked WANTED. Each group is summed out one variable at a time. One such *step* multiplies its
*operands* (slices of CPTs, and messages of earlier steps) into a table of shape (rows, states),
and sums each row into a message. The last step of a group has one row: the group's likelihood.

Equal groups, and equal steps of unequal groups, are stored and run once for all cases.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from bdl_pymc.errors import TooLargeError
from bdl_pymc.propagation.elimination import build
from bdl_pymc.propagation.layout import MISSING, Layout

WANTED = -2
MAX_GROUP_ENTRIES = 4_000_000
MAX_PROGRAM_ENTRIES = 100_000_000


class Steps(NamedTuple):
    """What the kernels run. They hold the F CPT entries and then all messages in one vector.

    Entry j of a step's table takes, from an operand, the value at `base + maps[map + j]`.
    """

    variable: np.ndarray  # by step
    card: np.ndarray
    message: np.ndarray  # where its message starts
    rows: np.ndarray
    operand_start: np.ndarray  # by step, and one more
    base: np.ndarray  # by operand
    map: np.ndarray
    child: np.ndarray  # the step that sends it, or -1 for a CPT
    maps: np.ndarray
    group_start: np.ndarray  # by group, and one more
    group_step: np.ndarray  # each group's steps, in elimination order
    weight: np.ndarray  # by group: how many cases have it


@dataclass(frozen=True, eq=False)
class Program:
    layout: Layout
    steps: Steps
    case_groups: sparse.csr_array  # (N, G) ones
    case_entries: sparse.csr_array  # (N, F) ones, for the fully observed families
    too_wide: np.ndarray  # (N,) cases with a group that was left out

    @cached_property
    def observed_counts(self) -> np.ndarray:
        return np.bincount(self.case_entries.indices, minlength=self.layout.size).astype(float)

    @cached_property
    def group_sizes(self) -> np.ndarray:
        """The table entries (G,) of each group."""
        return self._by_group(self.steps.rows * self.steps.card)

    @cached_property
    def group_states(self) -> np.ndarray:
        """The states (G,) of each group's variables, added up."""
        return self._by_group(self.steps.card)

    def _by_group(self, by_step: np.ndarray) -> np.ndarray:
        running = np.cumsum(by_step[self.steps.group_step], dtype=np.int64)
        return np.diff(np.concatenate([[0], running])[self.steps.group_start])

    def group_variables(self, group: int) -> np.ndarray:
        start, stop = self.steps.group_start[group : group + 2]
        return self.steps.variable[self.steps.group_step[start:stop]].astype(np.int64)

    def cells(self) -> tuple[np.ndarray, np.ndarray]:
        """Every cell that is summed out, as its case and its position in `group_step`."""
        pairs = self.case_groups.tocoo()
        start = self.steps.group_start
        lengths = np.diff(start)[pairs.col]
        return np.repeat(pairs.row, lengths), ranges(start[pairs.col], lengths)


def ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The runs start, start + 1, ... of the given lengths, end to end."""
    return np.repeat(starts - (np.cumsum(lengths) - lengths), lengths) + np.arange(lengths.sum())


def wanting(codes: np.ndarray, cells: np.ndarray | bool = True) -> np.ndarray:
    """Mark missing cells as WANTED: all of them, or those under a mask."""
    return np.where((codes == MISSING) & cells, WANTED, codes).astype(np.int16)


def compile_what_fits(layout: Layout, codes: np.ndarray, group_limit: int) -> Program:
    """Plan the cases (N, V), leaving out any group with more table entries than the limit."""
    codes = np.array(codes, dtype=np.int16, order="C")
    steps, operands, maps, groups, used, seen, too_wide = build(
        layout, codes, group_limit, MAX_PROGRAM_ENTRIES
    )
    group_count = len(groups[0]) - 1

    def unsigned(values: np.ndarray) -> np.ndarray:
        return values.astype(np.uint32)  # spares the kernels their checks for negative indices

    def ones(start: np.ndarray, columns: np.ndarray, width: int) -> sparse.csr_array:
        return sparse.csr_array((np.ones(len(columns)), columns, start), (len(codes), width))

    arrays = Steps(
        variable=unsigned(steps[:, 0]),
        card=unsigned(steps[:, 1]),
        message=unsigned(steps[:, 2]),
        rows=unsigned(steps[:, 3]),
        operand_start=unsigned(np.append(steps[:, 4], len(operands))),
        base=unsigned(operands[:, 0]),
        map=unsigned(operands[:, 1]),
        child=operands[:, 2].astype(np.int32),
        maps=maps,
        group_start=groups[0],
        group_step=groups[1],
        weight=np.bincount(used[1], minlength=group_count).astype(float),
    )
    case_groups = ones(used[0], used[1], group_count)
    return Program(layout, arrays, case_groups, ones(seen[0], seen[1], layout.size), too_wide)


class TooWideError(TooLargeError):
    def __init__(self, subject: str) -> None:
        super().__init__(
            f"Exact inference for {subject} needs a junction tree past the limit of "
            f"{MAX_GROUP_ENTRIES:,} entries (or {MAX_PROGRAM_ENTRIES:,} for all cases together). "
            "Use fewer arcs or fewer states."
        )
        self.subject = subject

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return type(self), (self.subject,)


def compile_cases(layout: Layout, codes: np.ndarray, ids: object = None) -> Program:
    """Plan the cases (N, V) in full. `ids` names a case that has to be refused."""
    program = compile_what_fits(layout, codes, MAX_GROUP_ENTRIES)
    if program.too_wide.any():
        row = int(np.argmax(program.too_wide))
        raise TooWideError("this net" if ids is None else f"case {np.asarray(ids)[row]}")
    return program
