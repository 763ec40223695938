"""The tables as each case sees them, which is how evidence about one case reaches the kernels.

A table that varies by case gets one more parent, the *pattern*, which is always observed and which
numbers the different rows of covariates. Elimination then takes each case's own slice as one more
operand, and nothing in `propagation` needs to know of covariates.

*Evidence* is the likelihood of something outside the net, for each case and each of the C joint
states of some variables. It is the table of one more variable, which has a single state and is a
child of those and of the pattern. Each case then has a pattern of its own.

Shapes: N cases with U patterns, V variables, F entries and H hyperparameters. The *appended*
entries are the F, then (U, R, K) for each table that varies by case, then (U, C) for each piece of
evidence, and then the pattern's own U.
"""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from bdl_pymc.errors import BDLError, TooLargeError, listing
from bdl_pymc.network.beliefnet import BeliefNet
from bdl_pymc.network.tables.kind import Placed
from bdl_pymc.propagation.layout import Layout, with_ancestors

MAX_VALUES = 250_000_000  # in the features and the tables of all patterns: 2 GB
_VALUES_A_BATCH = 4_000_000
_LARGEST_LOGARITHM = 300.0  # only a state that the cells rule out can reach it

type Evidence = Mapping[tuple[str, ...], np.ndarray]  # by its variables, log-likelihoods (S, N, C)


def evidence_at(evidence: Evidence, draws: Any = slice(None), rows: Any = slice(None)) -> Evidence:
    return {variables: values[draws][:, rows] for variables, values in evidence.items()}


class CaseTables:
    """A `layout` and `codes` for the kernels. Where no table varies, they are the net's own."""

    def __init__(
        self,
        net: BeliefNet,
        codes: np.ndarray,
        covariates: pd.DataFrame | None = None,
        evidence: Iterable[tuple[str, ...]] = (),
    ) -> None:
        self.net, self.layout = net, net.layout
        self.varying: dict[str, Placed] = {}  # each with its place among the appended entries
        self.patterns = np.zeros(len(codes), dtype=np.int32)
        self._sources: np.ndarray | slice = slice(None)  # the appended entry behind each of ours
        self._appended = net.layout.size
        # For each piece of evidence, a mask (N, C) of the states that a case's cells leave open.
        self.open_states = {
            variables: _open_states(net, codes, variables) for variables in evidence
        }
        self.has_patterns = bool(net.varying or self.open_states)
        if self.open_states:
            self.patterns = np.arange(len(codes), dtype=np.int32)
            self._expand(pd.DataFrame(index=self.patterns) if covariates is None else covariates)
        elif net.varying:
            self._expand(self._distinct(codes, covariates))
        self.codes = self.with_patterns(codes)

    def with_patterns(self, codes: np.ndarray) -> np.ndarray:
        """Put other codes (N, V) for the same cases in the form that `layout` takes."""
        if not self.has_patterns:
            return codes
        observed = np.zeros((len(codes), len(self.open_states)), dtype=np.int32)
        patterns = np.resize(self.patterns, len(codes))
        return np.column_stack([codes, observed, patterns]).astype(np.int32)

    def tables(self, states: np.ndarray, evidence: Evidence | None = None) -> np.ndarray:
        """Turn states (S, F + H), and any evidence, into the entries (S, any) of `layout`."""
        theta, values = np.split(states, [self.net.layout.size], axis=1)
        if not self.has_patterns:
            return theta
        tables = np.ones((len(states), self.layout.size))
        for place, variable in enumerate(self.net.variables):
            if variable in self.varying:
                table = self.case_rows(variable, values)
            else:
                table = theta[:, self.net.layout.table(place)]
            tables[:, self.layout.table(place)] = table.reshape(len(states), -1)
        for place, (variables, log_likelihoods) in enumerate(
            (evidence or {}).items(), len(self.net.variables)
        ):
            table, _ = self.scaled(variables, log_likelihoods.astype(float))
            tables[:, self.layout.table(place)] = table.reshape(len(states), -1)
        return tables

    def scaled(self, variables: tuple[str, ...], evidence: Any, xp: Any = np) -> tuple[Any, Any]:
        """Turn log-likelihoods (..., N, C) into a table, and give the logs (..., N) taken out.

        Each case's likeliest open state gets a one, so that it cannot underflow. `xp` is NumPy or
        `pytensor.tensor`.
        """
        largest = xp.where(self.open_states[variables], evidence, -np.inf).max(axis=-1)
        largest = xp.where(xp.isinf(largest), 0, largest)
        return xp.exp(xp.minimum(evidence - largest[..., None], _LARGEST_LOGARITHM)), largest

    def case_rows(self, variable: str, values: np.ndarray) -> np.ndarray:
        """A varying table (S, U, R, K) under some hyperparameters (S, H)."""
        table = self.varying[variable]
        return table.kind.case_rows(values[:, table.hyperparameters], table.features)

    def appended(self, counts: np.ndarray) -> np.ndarray:
        """Turn counts of the entries of `layout` into counts of the appended entries."""
        result = np.zeros(self._appended)
        result[self._sources] = counts
        return result

    def _distinct(self, codes: np.ndarray, covariates: pd.DataFrame | None) -> pd.DataFrame:
        """Number the patterns, and give one case of each. Barren cases need none of their own."""
        net = self.net
        if covariates is None:
            if net.covariates and len(codes):
                raise BDLError(
                    f"This does not work for a regression table, such as that of {net.varying[0]}, "
                    f"which needs each case's {listing(net.covariates, 3)}."
                )
            return pd.DataFrame(np.nan, range(1), list(net.covariates))
        varying = [net.index(variable) for variable in net.varying]
        matters = with_ancestors(net.layout, codes != -1)[:, varying].any(axis=1)
        if not matters.any():  # the tables still need one pattern
            matters[:1] = True
        hashes = pd.util.hash_pandas_object(covariates[matters], index=False).to_numpy()
        _, first, self.patterns[matters] = np.unique(hashes, return_index=True, return_inverse=True)
        return covariates[matters].iloc[first] if len(first) else covariates.reindex([0])

    def _expand(self, examples: pd.DataFrame) -> None:
        net, count = self.net, len(examples)
        kinds = {variable: net.specification[variable].prior for variable in net.varying}
        each = sum(
            kind.counts.size + kind.features(examples[:0]).shape[1] for kind in kinds.values()
        )
        if count * each > MAX_VALUES:
            raise TooLargeError(
                f"The regressions would hold {each:,} numbers for each of {count:,} cases, and the "
                f"limit is {MAX_VALUES:,} in all. Leave out some columns, or merge some levels."
            )
        parents, sources, end = [], [], net.layout.size
        pattern = len(net.variables) + len(self.open_states)
        for place, variable in enumerate(net.variables):
            its_parents, entries = net.layout.family(place)[:-1].tolist(), net.layout.table(place)
            if kind := kinds.get(variable):
                its_parents = [pattern, *its_parents]
                entries = slice(end, end + count * kind.counts.size)
                places = net.hyperparameter_places[variable]
                self.varying[variable] = Placed(kind, entries, places, kind.features(examples))
                end = entries.stop
            parents.append(its_parents)
            sources.append(np.arange(entries.start, entries.stop))
        parents += [[pattern, *map(net.index, variables)] for variables in self.open_states]
        self.layout = Layout.of(
            [*net.layout.cards, *[1] * len(self.open_states), count], [*parents, []]
        )
        self._appended = end + count + sum(is_open.size for is_open in self.open_states.values())
        self._sources = np.concatenate([*sources, np.arange(end, self._appended)])


def _open_states(net: BeliefNet, codes: np.ndarray, variables: tuple[str, ...]) -> np.ndarray:
    columns = [net.index(variable) for variable in variables]
    joint = np.indices(net.layout.cards[columns].tolist()).reshape(len(columns), -1).T
    cells = codes[:, None, columns]
    return ((cells == joint) | (cells < 0)).all(axis=2)


def in_batches(
    net: BeliefNet,
    states: np.ndarray,
    codes: np.ndarray,
    covariates: pd.DataFrame | None,
    results: int = 0,
    evidence: Evidence | None = None,
) -> Iterator[tuple[slice, CaseTables, np.ndarray]]:
    """Yield some of the cases at a time, with their tables under all of the states (S, F + H).

    A batch is small enough to hold those, and as many `results` for each case and state.
    """
    entries = sum(net.specification[variable].prior.counts.size for variable in net.varying)
    evidence = evidence or {}
    entries += sum(piece.shape[-1] for piece in evidence.values())
    size = _VALUES_A_BATCH // ((entries + results) * len(states) + codes.shape[1]) + 1
    for start in range(0, max(len(codes), 1), size):
        rows = slice(start, start + size)
        of_batch = None if covariates is None else covariates.iloc[rows]
        tables = CaseTables(net, codes[rows], of_batch, evidence)
        yield rows, tables, tables.tables(states, evidence_at(evidence, rows=rows))
