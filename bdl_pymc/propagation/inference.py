"""Exact inference as plain functions. `theta` is (F,) for one set of tables, `draws` (S, F).

    log p(case | theta) = sum of log theta over its fully observed families
                          + sum of log p(group | theta) over its groups of missing cells

An entry's expected count is the sum over cases of p(its family's states | case, theta).
"""

from collections.abc import Iterator

import numpy as np

from bdl_pymc.propagation import lanes, sweeps
from bdl_pymc.propagation.layout import MISSING, Layout
from bdl_pymc.propagation.program import (
    MAX_GROUP_ENTRIES,
    WANTED,
    Program,
    TooWideError,
    compile_what_fits,
)

_VECTOR_WIDTH = 8  # doubles in the widest vector register; blocks are multiples of it
_MOST_LANES = 128  # more no longer fit the processor's cache
_CHUNK_VALUES = 4_000_000  # 32 MB
_LANE_ENTRIES = 2_000_000  # table entries times lanes, held at one time


def log_likelihood_and_counts(program: Program, theta: np.ndarray) -> tuple[float, np.ndarray]:
    """The log-likelihood of all cases, and their expected counts (F,), barren families aside."""
    hidden, counts = sweeps.expected_counts(program.steps, np.array(theta, dtype=float))
    seen = program.observed_counts > 0
    with np.errstate(divide="ignore"):
        observed = program.observed_counts[seen] @ np.log(theta[seen])
    return float(hidden + observed), counts + program.observed_counts


def impute(
    program: Program, codes: np.ndarray, theta: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """The program's cases (N, V), with the cells that it sums out drawn jointly given `theta`."""
    filled, groups = np.array(codes, dtype=np.int32, order="C"), program.case_groups
    start, members = groups.indptr.astype(np.int64), groups.indices.astype(np.int64)
    sweeps.impute(program.steps, start, members, np.array(theta, dtype=float), rng, filled)
    return filled.astype(codes.dtype)


def sample_group(
    program: Program, group: int, theta: np.ndarray, size: int, rng: np.random.Generator
) -> np.ndarray:
    """Joint draws of one group's cells, as (the group's variables, size)."""
    codes = np.zeros((size, len(program.layout.cards)), dtype=np.int32)
    sweeps.impute(
        program.steps, np.arange(size + 1), np.full(size, group), theta.copy(), rng, codes
    )
    return codes[:, program.group_variables(group)].T


def case_log_likelihoods(program: Program, draws: np.ndarray) -> np.ndarray:
    """log p(observed cells | theta) for each case and draw, (N, S)."""
    groups = np.arange(len(program.steps.weight))
    with np.errstate(divide="ignore"):
        result = program.case_entries @ np.log(draws.T)
    for block, log_likelihood, _, _ in _by_block(program, groups, draws) if len(groups) else ():
        result[:, block] += program.case_groups @ log_likelihood
    return result


def group_log_likelihoods(program: Program, theta: np.ndarray) -> np.ndarray:
    """log p(group | theta) for each group (G,)."""
    groups = np.arange(len(program.steps.weight))
    _, log_likelihoods, _, _ = next(_by_block(program, groups, theta[None]))
    return log_likelihoods[:, 0]


def cell_probabilities(program: Program, groups: np.ndarray, draws: np.ndarray) -> np.ndarray:
    """p(cell = state | its case, theta) as (states of each step of each group, S)."""
    rows = int(program.group_states[groups].sum())
    result = np.empty((rows, len(draws)))
    for block, _, marginals, _ in _by_block(program, groups, draws, marginal_rows=rows):
        result[:, block] = marginals
    return result


def in_chunks(program: Program, groups: np.ndarray, draws: int) -> list[np.ndarray]:
    """Split groups into runs whose `cell_probabilities` take little memory."""
    chunk = np.cumsum(program.group_states[groups]) * draws // _CHUNK_VALUES
    return np.split(groups, np.flatnonzero(np.diff(chunk)) + 1) if len(groups) else []


def family_probabilities(layout: Layout, draws: np.ndarray) -> np.ndarray:
    """p(variable = x, parents = u | theta) for each draw and entry, (S, F)."""
    program = _covering_program(layout)
    groups, result = np.arange(len(program.steps.weight)), np.empty(draws.shape)
    for block, _, _, counts in _by_block(program, groups, draws, count=True):
        result[block] = counts.T
    # A table that lies in several groups has been counted once for each.
    repeats = np.add.reduceat(result[0], layout.table_start[:-1]).round()
    result /= repeats[layout.entry_variable]
    return result


def outcome_counts(
    program: Program, group: int, theta: np.ndarray, evidence: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """One group under B further sets of evidence, given as (the group's variables, B).

    Returns the E entries that the group reads, the log-likelihood (B,) of each set together with
    the group's observed cells, and the expected counts (E, B).
    """
    read = lanes.entries_of(program.steps, group, len(theta))
    entries, slot = np.flatnonzero(read), np.cumsum(read) - 1
    total, groups = evidence.shape[1], np.array([group])
    log_likelihoods, counts = np.zeros(total), np.empty((len(entries), total))
    for block in _blocks(total, int(program.group_sizes[group])):
        given = np.ascontiguousarray(evidence[:, block], dtype=np.int64)
        tables = np.repeat(theta[entries, None], given.shape[1], axis=1)
        found = np.zeros_like(tables)
        lanes.propagate(
            program.steps,
            groups,
            tables,
            slot,
            given,
            log_likelihoods[None, block],
            found[:0],
            found,
        )
        counts[:, block] = found
    return entries, log_likelihoods, counts


def _covering_program(layout: Layout) -> Program:
    """The cheaper way to reach every family: the whole net, or each leaf with its ancestors."""
    count = len(layout.cards)
    leaves = np.flatnonzero(np.bincount(layout.family_member, minlength=count) == 1)
    by_leaf = np.full((len(leaves), count), MISSING, dtype=np.int16)
    by_leaf[np.arange(len(leaves)), leaves] = WANTED
    programs = []
    for codes in (np.full((1, count), WANTED), by_leaf):
        program = compile_what_fits(layout, codes, MAX_GROUP_ENTRIES)
        if not program.too_wide.any():
            programs.append(program)
    if not programs:
        raise TooWideError("this net")
    return min(programs, key=lambda program: program.group_sizes.sum())


def _blocks(total: int, entries: int) -> Iterator[slice]:
    vectors = _LANE_ENTRIES // max(entries, 1) // _VECTOR_WIDTH
    width = min(max(vectors, 1) * _VECTOR_WIDTH, _MOST_LANES)
    return (slice(start, start + width) for start in range(0, total, width))


def _by_block(
    program: Program,
    groups: np.ndarray,
    draws: np.ndarray,
    marginal_rows: int = 0,
    count: bool = False,
) -> Iterator[tuple[slice, np.ndarray, np.ndarray, np.ndarray]]:
    slot = np.arange(program.layout.size)
    for block in _blocks(len(draws), int(program.group_sizes[groups].max(initial=1))):
        theta = np.array(draws[block].T, dtype=float, order="C")
        width = theta.shape[1]
        log_likelihood = np.zeros((len(groups), width))
        marginals = np.zeros((marginal_rows, width))
        counts = np.zeros((len(slot) if count else 0, width))
        no_evidence = np.empty((0, width), dtype=np.int64)
        lanes.propagate(
            program.steps, groups, theta, slot, no_evidence, log_likelihood, marginals, counts
        )
        yield block, log_likelihood, marginals, counts
