"""Exact inference in many nets that have the same variables, each with a graph of its own.

Some of them side by side make one large net with no arc between its parts, in which a case is the
same cells over and over. So a single program of elimination steps serves them all.

Shapes: S nets of V variables, and N cases. A net's tables lie end to end, as in a `Layout`, with
each variable's parents in the order of the variables. Zeros pad them to the F entries of the
largest net.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.special import rel_entr

from bdl_pymc.compiled import kernel
from bdl_pymc.propagation import inference
from bdl_pymc.propagation.layout import Layout
from bdl_pymc.propagation.program import WANTED, Program, compile_cases, ranges

_CELLS_AT_ONCE = 100_000  # cases times variables times nets, in one program
_MOST_AT_ONCE = 256  # nets, whose groups may be wide


@dataclass(frozen=True, eq=False)
class Nets:
    cards: np.ndarray  # (V,)
    arcs: np.ndarray  # (S, V, V) true at [net, parent, child]
    theta: np.ndarray  # (S, F)

    def __len__(self) -> int:
        return len(self.arcs)

    def __getitem__(self, places: slice | np.ndarray | list[int]) -> "Nets":
        return Nets(self.cards, self.arcs[places], self.theta[places])

    @cached_property
    def table_sizes(self) -> np.ndarray:
        """The number of entries (S, V) in each table."""
        sizes = np.tile(self.cards, (len(self), 1))
        for parent, card in enumerate(self.cards):
            sizes[self.arcs[:, parent]] *= card
        return sizes

    @cached_property
    def table_starts(self) -> np.ndarray:
        """Where each table (S, V) starts in its net's entries."""
        return self.table_sizes.cumsum(axis=1) - self.table_sizes

    @cached_property
    def depths(self) -> np.ndarray:
        """The length (S, V) of the longest path to each variable; V, if it follows a cycle."""
        depths = np.zeros(self.arcs.shape[:2], dtype=np.int64)
        is_deeper = np.ones_like(depths, dtype=bool)
        for _ in self.cards:
            is_deeper = (self.arcs & is_deeper[:, :, None]).any(axis=1)
            if not is_deeper.any():
                break
            depths += is_deeper
        return depths

    @cached_property
    def layout(self) -> Layout:
        """Of all the nets side by side. Variable v of net s is number s V + v."""
        size, cards = len(self.cards), np.tile(self.cards, len(self))
        is_parent = self.arcs.swapaxes(1, 2).reshape(-1, size)
        child, place = np.nonzero(np.column_stack([is_parent, np.ones(len(cards), bool)]))
        members = np.where(place == size, child, child // size * size + place)
        family_start = np.append(0, np.bincount(child).cumsum())
        strides, later = np.ones(len(members), dtype=np.int64), np.arange(len(members)) + 1
        while (is_inside := later < family_start[child + 1]).any():
            strides[is_inside] *= cards[members[later[is_inside]]]
            later += 1
        sizes = self.table_sizes.ravel()
        return Layout(
            cards=cards,
            order=np.argsort(self.depths.ravel(), kind="stable"),
            table_start=np.append(0, sizes.cumsum()),
            row_start=np.append(0, np.repeat(cards, sizes // cards).cumsum()),
            family_start=family_start,
            family_member=members,
            family_stride=strides,
        )

    @cached_property
    def entries(self) -> np.ndarray:
        """All the tables without their padding, in the order of `layout`."""
        return self.theta[np.arange(self.theta.shape[1]) < self.table_sizes.sum(axis=1)[:, None]]

    def are_sound(self) -> bool:
        """Whether each is a DAG, whose tables have rows that add up to 1."""
        ends = self.table_sizes.sum(axis=1)
        if (
            not len(self)
            or self.depths.max() >= len(self.cards)
            or ends.max() > self.theta.shape[1]
        ):
            return False
        rows = (self.table_sizes // self.cards).sum(axis=1)
        is_positive = (self.theta > 0) == (np.arange(self.theta.shape[1]) < ends[:, None])
        return bool(is_positive.all()) and np.allclose(self.theta.sum(axis=1), rows)

    def table_entries(self, child: int, codes: np.ndarray) -> np.ndarray:
        """p(child | its parents) in each net and complete case (N, V), as (S, N)."""
        rows = np.zeros((len(self), len(codes)), dtype=np.int64)
        for parent, card in enumerate(self.cards):
            has_it = self.arcs[:, parent, child]
            rows[has_it] = rows[has_it] * card + codes[:, parent]
        entries = self.table_starts[:, [child]] + rows * self.cards[child] + codes[:, child]
        return np.take_along_axis(self.theta, entries, axis=1)

    def without_tables(self, variables: list[int]) -> "Nets":
        """Give some variables a factor of 1. Observing one is then the same as setting it."""
        theta, entry = self.theta.copy(), np.arange(self.theta.shape[1])
        for variable in variables:
            start = self.table_starts[:, [variable]]
            theta[(entry >= start) & (entry < start + self.table_sizes[:, [variable]])] = 1
        return replace(self, theta=theta)

    def log_likelihoods(self, codes: np.ndarray) -> np.ndarray:
        """log p(observed cells) for each case (N, V) and net, as (N, S)."""
        result, is_whole = np.empty((len(codes), len(self))), (codes >= 0).all(axis=1)
        columns = np.ascontiguousarray(codes[is_whole].T, dtype=np.int32)
        arcs, theta = np.ascontiguousarray(self.arcs), np.ascontiguousarray(self.theta)
        result[is_whole] = _of_complete_cases(self.cards, arcs, theta, columns).T
        for places, part, program in self._programs(codes[~is_whole]):
            layout, steps = program.layout, program.steps
            by_group = inference.group_log_likelihoods(program, part.entries)
            net_of_group = steps.variable[steps.group_step[steps.group_start[:-1]]] // len(
                self.cards
            )
            net_of_entry = layout.entry_variable // len(self.cards)
            total = program.case_groups @ _by_net(by_group, net_of_group, len(part))
            total += program.case_entries @ _by_net(np.log(part.entries), net_of_entry, len(part))
            result[~is_whole, places] = total.toarray()
        return result

    def cell_probabilities(self, codes: np.ndarray) -> np.ndarray:
        """p(cell = state | its case) as (the states of each WANTED cell, case by case, S)."""
        size, states = len(self.cards), np.where(codes == WANTED, self.cards, 0)
        first_state = (states.cumsum() - states.ravel()).reshape(codes.shape)
        result = np.empty((states.sum(), len(self)))
        for places, part, program in self._programs(codes):
            steps, (case, place) = program.steps, program.cells()
            found = inference.cell_probabilities(
                program, np.arange(len(steps.weight)), part.entries[None]
            )
            cards = steps.card[steps.group_step].astype(np.int64)
            net, variable = np.divmod(
                steps.variable[steps.group_step[place]].astype(np.int64), size
            )
            counts = states[case, variable]  # zero for a cell that is only summed out
            rows = ranges(first_state[case, variable], counts)
            source = ranges((cards.cumsum() - cards)[place], counts)
            result[rows, places.start + np.repeat(net, counts)] = found[source, 0]
        return result

    def completed(self, codes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Fill the WANTED cells of each case (S, V) under its own net."""
        filled = np.empty_like(codes)
        for start in range(0, len(self), _MOST_AT_ONCE):
            places = slice(start, start + _MOST_AT_ONCE)
            part, case = self[places], codes[places].reshape(1, -1)
            drawn = inference.impute(compile_cases(part.layout, case), case, part.entries, rng)
            filled[places] = drawn.reshape(len(part), -1)
        return filled

    def sample_cases(self, rng: np.random.Generator) -> np.ndarray:
        """One complete case (S, V) from each net, drawn from the parents down."""
        codes = np.zeros(self.depths.shape, dtype=np.int16)
        for variables in np.argsort(self.depths, axis=1).T:
            cumulative = self._rows(variables, codes).cumsum(axis=1)
            threshold = rng.random((len(self), 1)) * cumulative[:, -1:]
            codes[np.arange(len(self)), variables] = np.count_nonzero(cumulative <= threshold, 1)
        return codes

    def divergences(self, others: "Nets", rng: np.random.Generator) -> np.ndarray:
        """Unbiased estimates (S,) of the KL divergence from each net to another of the same graph.

        Each adds up the divergences of the rows that one random case passes through.
        """
        codes, total = self.sample_cases(rng), np.zeros(len(self))
        for variable in range(len(self.cards)):
            variables = np.full(len(self), variable)
            total += rel_entr(self._rows(variables, codes), others._rows(variables, codes)).sum(1)
        return total

    def _rows(self, variables: np.ndarray, codes: np.ndarray) -> np.ndarray:
        """The row (S, the most states) of one variable (S,) in each net, for its case (S, V)."""
        nets, states = np.arange(len(self)), np.arange(self.cards.max())
        row = np.zeros(len(self), dtype=np.int64)
        for parent, card in enumerate(self.cards):
            row = np.where(self.arcs[nets, parent, variables], row * card + codes[:, parent], row)
        cards = self.cards[variables, None]
        first = self.table_starts[nets, variables, None] + row[:, None] * cards
        return self.theta[nets[:, None], first + np.minimum(states, cards - 1)] * (states < cards)

    def _programs(self, codes: np.ndarray) -> Iterator[tuple[slice, "Nets", Program]]:
        if not len(codes):
            return
        count = int(np.clip(_CELLS_AT_ONCE // codes.size, 1, _MOST_AT_ONCE))
        for start in range(0, len(self), count):
            part = self[start : start + count]
            program = compile_cases(part.layout, np.tile(codes, len(part)))
            yield slice(start, start + len(part)), part, program


def _by_net(values: np.ndarray, net: np.ndarray, count: int) -> sparse.csr_array:
    """A matrix (values, count) with each value in the column of its net."""
    return sparse.csr_array((values, net, np.arange(len(values) + 1)), (len(values), count))


@kernel
def _of_complete_cases(
    cards: np.ndarray, arcs: np.ndarray, theta: np.ndarray, columns: np.ndarray
) -> np.ndarray:
    """The log-likelihoods (S, N) of complete cases, which come as columns (V, N)."""
    result = np.zeros((len(arcs), columns.shape[1]))
    entries = np.empty(columns.shape[1], np.int32)
    for net in range(len(arcs) if len(entries) else 0):
        start, logarithms, total = 0, np.log(theta[net]), result[net]
        for child in range(len(cards)):
            entries[:] = columns[child]
            stride = np.int32(cards[child])
            for parent in range(len(cards) - 1, -1, -1):
                if arcs[net, parent, child]:
                    column = columns[parent]
                    for case in range(len(entries)):
                        entries[case] += column[case] * stride
                    stride = np.int32(stride * cards[parent])
            table = logarithms[start : start + stride]
            for case in range(len(entries)):
                total[case] += table[np.uint32(entries[case])]
            start += int(stride)
    return result
