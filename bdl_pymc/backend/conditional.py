"""The conjugate Dirichlets of a PyMC model, drawn given the rest of a point. One sweep is

    each study's empty cells  ~  p(cells | its observed cells, its tables)
    each Dirichlet row        ~  Dirichlet(its counts at this point + the completed counts)

These are the two steps of `posterior/samplers/gibbs.py`, by the same kernels. Here the counts, and
any table that is not conjugate, are whatever the other variables now make them. The completed
cells are then forgotten, so the other steps see the marginal likelihood.

Shapes: the Dirichlets hold M numbers in R rows, end to end, and a study has F CPT entries.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.pytensorf import compile as compile_function
from pymc.pytensorf import extract_obs_data
from pytensor.graph.replace import graph_replace
from pytensor.graph.traversal import graph_inputs

from bdl_pymc.backend.conjugacy import ELSEWHERE, evaluate, shape_of, sources
from bdl_pymc.backend.observed import tables_of
from bdl_pymc.backend.standardised import Standardised, log_rows, standardise
from bdl_pymc.errors import BDLError
from bdl_pymc.propagation import sweeps
from bdl_pymc.propagation.program import Program

Point = dict[str, np.ndarray]
_SMALLEST_COUNT = 1e-300  # a count that has underflowed is still no structural zero


@dataclass(frozen=True, eq=False)
class _Study:
    program: Program
    drawn: np.ndarray  # the entries that the Dirichlets supply
    places: np.ndarray  # for each of those, its place among the M numbers


class Conditional:
    def __init__(self, model: Any, dirichlets: list[Any], studies: list[Any]) -> None:
        places, self._size = {}, 0
        for rv in dirichlets:
            shape = shape_of(rv)
            places[rv] = self._size + np.arange(np.prod(shape)).reshape(shape)
            self._size += places[rv].size
        self._values = _Values(model, places)

        counts = [pt.broadcast_to(_counts_of(rv), own.shape) for rv, own in places.items()]
        given = [pt.concatenate([own.ravel() for own in counts]).astype("float64")]
        self._studies = []
        for study in studies:
            source = sources(model, study, places)
            drawn = np.flatnonzero(source != ELSEWHERE)
            if len(drawn):
                program = study.owner.op.programs.of(extract_obs_data(model.rvs_to_values[study]))
                self._studies.append(_Study(program, drawn, source[drawn]))
                # Where every entry is drawn, there is no need to compile the tables' graph.
                all_drawn = len(drawn) == len(source)
                given.append(pt.zeros(len(source)) if all_drawn else tables_of(study))
        self._given = _FunctionOfPoint(model, given, places)

    @property
    def work(self) -> int:
        """The table entries that one sweep handles."""
        steps = [study.program.steps for study in self._studies]
        return sum(int((own.rows * own.card).sum()) for own in steps) + 2 * self._size

    @property
    def imputes(self) -> bool:
        return any(len(study.program.steps.rows) for study in self._studies)

    def start_chain(self) -> None:
        self._given.forget()

    def draw(self, point: Point, sweep_count: int, rng: np.random.Generator) -> Point:
        """The point, with the Dirichlets as they are after some sweeps."""
        prior, *tables = self._given(point)
        if not (np.isfinite(prior) & (prior >= 0)).all():
            raise BDLError(
                "The model gives a table prior counts that are negative or not finite. Give the "
                "variables behind them priors, and starting values, that keep them positive."
            )
        prior = np.maximum(prior, _SMALLEST_COUNT)
        rows = self._values.read(point, prior)
        tables = [np.array(theta, dtype=float) for theta in tables]
        for _ in range(sweep_count):
            counts = prior.copy()
            for study, theta in zip(self._studies, tables, strict=True):
                theta[study.drawn] = rows[study.places]
                completed = sweeps.sampled_counts(study.program.steps, theta, rng)
                completed += study.program.observed_counts
                counts += np.bincount(study.places, completed[study.drawn], self._size)
            sweeps.draw_tables(self._values.row_start, counts, rng, rows)
        return point | self._values.write(rows, prior, rng)


def _counts_of(dirichlet: Any) -> Any:
    (counts,) = dirichlet.owner.op.dist_params(dirichlet.owner)
    return counts


class _FunctionOfPoint:
    """Tensors of a model, with stand-ins for the Dirichlets that are about to be drawn.

    If no other variable moves them, they are evaluated once for each chain.
    """

    def __init__(self, model: Any, tensors: list[Any], drawn: Mapping[Any, np.ndarray]) -> None:
        stand_ins = {}
        for rv in drawn:
            value = model.rvs_to_values[rv]
            shape = drawn[rv].shape
            if model.rvs_to_transforms[rv] is not None:
                shape = (*shape[:-1], shape[-1] - 1)
            stand_ins[value] = pt.as_tensor(np.zeros(shape, dtype=value.dtype))
        of_values = model.replace_rvs_by_values(tensors)
        self._tensors = graph_replace(of_values, stand_ins, strict=False)
        needed = set(graph_inputs(self._tensors))
        inputs = [value for value in model.value_vars if value in needed]
        self._names = [value.name for value in inputs]
        self._compiled = compile_function(inputs, self._tensors) if inputs else None
        self._constant: list[np.ndarray] | None = None

    def forget(self) -> None:
        self._constant = None  # `pm.set_data` may have changed it

    def __call__(self, point: Point) -> list[np.ndarray]:
        if self._compiled is not None:
            return list(self._compiled(*[point[name] for name in self._names]))
        if self._constant is None:
            self._constant = evaluate(self._tensors)
        return self._constant


class _Values:
    """Between the M probabilities and a point's values, which may be transformed.

    PyMC's simplex transform holds a row's logarithms less their mean, and leaves out the last.
    The rows of a pooled table are `Standardised`, which depends on their `prior` counts (M,).
    """

    def __init__(self, model: Any, places: Mapping[Any, np.ndarray]) -> None:
        self._held, self._dtypes, lengths, transformed = {}, {}, [], []
        self._standardised = {}
        for rv, own in places.items():
            value, transform = model.rvs_to_values[rv], model.rvs_to_transforms[rv]
            is_transformed = transform is not None
            if isinstance(transform, Standardised):
                self._standardised[value.name] = own, transform.seen
            self._held[value.name] = own[..., :-1] if is_transformed else own
            self._dtypes[value.name] = value.dtype
            lengths += [own.shape[-1]] * own[..., 0].size
            transformed += [is_transformed] * own.size
        self.row_start = np.cumsum([0, *lengths])
        self._lengths, self._transformed = np.array(lengths), np.array(transformed)
        self._all_held = np.concatenate(list(self._held.values()), axis=None)

    def read(self, point: Point, prior: np.ndarray) -> np.ndarray:
        values = np.zeros(len(self._transformed))
        values[self._all_held] = np.concatenate([point[name] for name in self._held], axis=None)
        logarithms = values.copy()
        logarithms[self.row_start[1:] - 1] = -np.add.reduceat(values, self.row_start[:-1])
        weights = np.exp(logarithms - self._by_row(np.maximum, logarithms))
        rows = np.where(self._transformed, weights / self._by_row(np.add, weights), values)
        for name, (own, seen) in self._standardised.items():
            rows[own] = np.exp(log_rows(point[name], prior[own] + seen))
        return np.maximum(rows, sweeps.SMALLEST_ENTRY)

    def write(self, rows: np.ndarray, prior: np.ndarray, rng: np.random.Generator) -> Point:
        logarithms = np.log(rows)
        means = self._by_row(np.add, logarithms) / np.repeat(self._lengths, self._lengths)
        values = np.where(self._transformed, logarithms - means, rows)
        for name, (own, seen) in self._standardised.items():
            # The kernel floors an entry. Below the floor, its logarithm has an exponential tail.
            depths = rng.standard_exponential(own.shape) / prior[own]
            unfloored = logarithms[own] - np.where(rows[own] > sweeps.SMALLEST_ENTRY, 0, depths)
            values[self._held[name]] = standardise(unfloored, prior[own] + seen)
        return {
            name: values[held].astype(self._dtypes[name], copy=False)
            for name, held in self._held.items()
        }

    def _by_row(self, operation: np.ufunc, values: np.ndarray) -> np.ndarray:
        return np.repeat(operation.reduceat(values, self.row_start[:-1]), self._lengths)
