"""The conjugate Gibbs sampler as a PyMC step method.

It draws the tables given the rest of the point, and leaves all else to other steps. `conjugacy.py`
finds what it can take. The sweep is that of `posterior/sweep.py`:

    each study's empty cells   ~  p(cells | its observed cells, its tables)
    each kind's hyperparameters, by that kind's own step
    each Dirichlet row         ~  Dirichlet(its counts + the completed counts)

Here the counts, and any table that is not conjugate, are whatever the other variables now make
them. A marginalised study then forgets its completed cells, so the other steps see the marginal
likelihood. An explicit study's Categorical nodes are drawn last, as `explicit.py` describes.

Shapes: the Dirichlets hold M numbers in R rows, end to end, and a study has F CPT entries.
"""

import math
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.pytensorf import compile as compile_function
from pymc.pytensorf import extract_obs_data
from pymc.step_methods.compound import BlockedStep
from pytensor.graph.replace import graph_replace
from pytensor.graph.traversal import graph_inputs

from bdl_pymc.backend.conjugacy import (
    ELSEWHERE,
    Conjugacy,
    Hyperparameters,
    evaluate,
    find_conjugacy,
    shape_of,
    sources,
)
from bdl_pymc.backend.explicit import ExplicitStudy, size_of
from bdl_pymc.backend.observed import tables_of
from bdl_pymc.backend.standardised import Standardised, log_rows, standardise
from bdl_pymc.errors import BDLError, listing, warn, whole_number
from bdl_pymc.posterior.sweep import hyperpriors, warm_up_sweeps
from bdl_pymc.propagation import sweeps
from bdl_pymc.propagation.inference import impute
from bdl_pymc.propagation.program import Program, compile_cases, wanting
from bdl_pymc.validation import generator

Point = dict[str, np.ndarray]

_WORK_A_STEP = 300_000  # table entries that take about as long as one transition of PyMC's NUTS
_MOST_AUTOMATIC_THINNING = 5  # each sweep is also a call from Python, however small the net


class ConjugateGibbs(BlockedStep):
    """A step method for the tables of `build_model`, and for its empty cells.

    From the current point it imputes the empty cells, and then draws each table from its
    Dirichlet, whose counts may depend on your own variables. It also draws the hyperparameters of
    pooled and regression tables, as `fit` does. `pm.sample` gives the rest to NUTS. A table that
    something else in the model depends on is left to NUTS too, with a warning. The empty cells
    of a Categorical node that something else depends on are left to PyMC's own step.
    The step of a regression adapts only during the `tune` steps of `pm.sample`.

    Parameters
    ----------
    vars
        The tables, hyperparameters and unobserved nodes to take. By default, all that it can.
    thin
        Sweeps in each step. By default up to 5, while they cost less than a step of NUTS.
    model
        By default, the model in context.
    rng
        A seed or a generator, for stepping by hand. `pm.sample` seeds each chain itself.

    Examples
    --------
    >>> import bdl_pymc as bdl
    >>> net = bdl.BeliefNet({"A": ["no", "yes"], "B": ["no", "yes"]}, {"B": ["A"]})
    >>> with bdl.build_model(net):
    ...     bdl.ConjugateGibbs()  # for pm.sample(step=[...])
    <ConjugateGibbs: theta_A, theta_B>
    """

    name = "conjugate_gibbs"
    stats_dtypes_shapes: ClassVar[dict[str, Any]] = {"sweeps": (np.int64, [])}

    def __init__(
        self,
        vars: Sequence[Any] | None = None,
        *,
        thin: int | None = None,
        model: pm.Model | None = None,
        rng: Any = None,
    ) -> None:
        model = pm.modelcontext(model).root
        self.thin = 1 if thin is None else whole_number("thin", thin, 1)
        self.rng = generator(rng)
        taken = _taken(model, vars)
        drawn = [
            *taken.dirichlets,
            *(rv for group in taken.hyperparameters for rv in group.parameters),
            *taken.cells,
        ]
        self._conditional = Conditional(model, taken) if drawn else None
        if thin is None and self._conditional is not None and self._conditional.imputes:
            affordable = _WORK_A_STEP // self._conditional.work
            self.thin = int(np.clip(affordable, 1, _MOST_AUTOMATIC_THINNING))
        self.vars = [model.rvs_to_values[rv] for rv in drawn]
        self._names = [rv.name for rv in drawn]
        self._model: Any = weakref.ref(model)
        self._size = size_of(model)

    def _refuse_if_model_grew(self) -> None:
        model = self._model and self._model()
        if model is not None and size_of(model) != self._size:
            raise BDLError(
                "The model has grown since this ConjugateGibbs was made, which would ignore what "
                "was added. Make the step last."
            )

    def __getstate__(self) -> dict[str, Any]:
        """A copy for another process cannot see the model, so that is checked now."""
        self._refuse_if_model_grew()
        return vars(self) | {"_model": None}

    def setup_chain(self, rng: np.random.Generator, tune: int, draws: int) -> None:
        self._refuse_if_model_grew()
        super().setup_chain(rng, tune, draws)
        if self._conditional is not None:
            self._conditional.start_chain(warm_up_sweeps(tune, self.thin))

    def step(self, point: Point) -> tuple[Point, list[dict[str, int]]]:
        if self._conditional is not None:
            point = self._conditional.draw(point, self.thin, self.rng)
        return point, [{"sweeps": self.thin}]

    def __repr__(self) -> str:
        return f"<ConjugateGibbs: {listing(self._names) or 'no tables'}>"


def _taken(model: pm.Model, asked: Any) -> Conjugacy:
    found = find_conjugacy(model)
    if not found.studies:
        raise BDLError(
            "ConjugateGibbs finds no study in this model. Add one with `build_model` first. For a "
            "model that `pm.do` or the like will copy, give that `marginalize=True`."
        )
    if asked is None:
        if found.obstacles:
            reasons = [f"{table.name} ({why})" for table, why in found.obstacles.items()]
            warn(f"These tables are not conjugate, and are left to NUTS: {listing(reasons)}.")
        return found
    asked = asked if isinstance(asked, list | tuple) else [asked]
    wanted = [model.values_to_rvs.get(variable, variable) for variable in asked]
    # A table's hyperparameters move together, with its rows summed out.
    whole = [
        group
        for group in found.hyperparameters
        if {*group.parameters, *group.dirichlets} <= {*wanted}
    ]
    for rv in wanted:
        is_hyperparameter = any(rv in group.parameters for group in whole)
        if rv not in [*found.dirichlets, *found.cells] and not is_hyperparameter:
            why = "it is no table or cell that only a study uses, or part of its table is left out"
            raise BDLError(f"ConjugateGibbs cannot take {rv}: {found.obstacles.get(rv, why)}.")
    dirichlets = [rv for rv in found.dirichlets if rv in wanted]
    cells = [rv for rv in found.cells if rv in wanted]
    return replace(found, cells=cells, dirichlets=dirichlets, hyperparameters=whole)


_SMALLEST_COUNT = 1e-300  # a count that has underflowed is still no structural zero


class Conditional:
    def __init__(self, model: Any, taken: Conjugacy) -> None:
        places, self._size = {}, 0
        for rv in taken.dirichlets:
            shape = shape_of(rv)
            places[rv] = self._size + np.arange(np.prod(shape)).reshape(shape)
            self._size += places[rv].size
        self._values = _Values(model, places)

        counts = [
            pt.broadcast_to(_counts_of(rv), positions.shape) for rv, positions in places.items()
        ]
        given = [
            pt.concatenate([pt.zeros(0), *(of_table.ravel() for of_table in counts)]).astype(
                "float64"
            )
        ]
        self._studies = []
        for rv in taken.studies:
            of_study = [each for each in taken.hyperparameters if each.study is rv]
            nodes = _Nodes(model, taken.explicit[rv], taken.cells) if rv in taken.explicit else None
            study = _Study(model, rv, sources(model, rv, places), of_study, nodes)
            if len(study.drawn) or of_study or (nodes and nodes.drawn):
                self._studies.append(study)
                # Where every entry is drawn, there is no need to compile the tables' graph.
                size = study.program.layout.size
                given.append(pt.zeros(size) if len(study.drawn) == size else tables_of(rv))
        self._given = _FunctionOfPoint(model, given, places)

    @property
    def work(self) -> int:
        """The table entries that one sweep handles."""
        steps = [study.program.steps for study in self._studies]
        return (
            sum(int((of_study.rows * of_study.card).sum()) for of_study in steps) + 2 * self._size
        )

    @property
    def imputes(self) -> bool:
        return any(len(study.program.steps.rows) for study in self._studies)

    def start_chain(self, warm_up: int) -> None:
        self._given.forget()
        for study in self._studies:
            study.start_chain(warm_up)

    def draw(self, point: Point, sweep_count: int, rng: np.random.Generator) -> Point:
        """The point, with the variables that were taken as they are after some sweeps."""
        prior, *tables = self._given(point)
        if not (np.isfinite(prior) & (prior >= 0)).all():
            raise BDLError(
                "The model gives a table prior counts that are negative or not finite. Give the "
                "variables behind them priors, and starting values, that keep them positive."
            )
        prior = np.maximum(prior, _SMALLEST_COUNT)
        rows = self._values.read(point, prior)
        for study, theta in zip(self._studies, tables, strict=True):
            study.read(point, theta)
        for _ in range(sweep_count):
            counts = np.zeros(self._size)
            for study in self._studies:
                counts += study.impute(rows, rng)
            for study in self._studies:
                study.move_hyperparameters(counts, prior, rng)
            sweeps.draw_tables(self._values.row_start, prior + counts, rng, rows)
        point = point | self._values.write(rows, prior, rng)
        for study in self._studies:
            point |= study.write() | study.draw_nodes(rows, rng)
        return point


class _Study:
    """One study's cases, with the hyperparameters that are to be drawn from them."""

    def __init__(
        self,
        model: Any,
        rv: Any,
        source: np.ndarray,
        hyperparameters: list[Hyperparameters],
        nodes: "_Nodes | None",
    ) -> None:
        self._programs = programs = rv.owner.op.programs
        self._nodes = nodes
        self._of_every_gap: Program | None = None
        codes = nodes.codes if nodes else extract_obs_data(model.rvs_to_values[rv])
        self.program: Program = programs.of(codes)
        self.tables, self.net = programs.tables, programs.tables.net
        self.drawn = np.flatnonzero(source != ELSEWHERE)  # the entries that Dirichlets supply
        self.places = source[self.drawn]  # for each of those, its place among the M numbers
        self.variables = [group.variable for group in hyperparameters]
        if not hyperparameters:
            return
        # The F entries whose Dirichlet counts the hyperparameters set, and their places.
        place_of_entry = self.tables.appended(source)[: self.net.layout.size].astype(int)
        with_rows = [
            self.net.index(group.variable) for group in hyperparameters if group.dirichlets
        ]
        is_set = np.isin(self.net.layout.entry_variable, with_rows) & (place_of_entry != ELSEWHERE)
        self._set_entries, self._set_places = np.flatnonzero(is_set), place_of_entry[is_set]
        self._held = np.r_[tuple(self.net.hyperparameter_places[name] for name in self.variables)]
        parameters = [parameter for group in hyperparameters for parameter in group.parameters]
        self._coordinates = _Coordinates(model, parameters)
        self.start_chain(warm_up=0)

    def start_chain(self, warm_up: int) -> None:
        self._steps = hyperpriors(self.net, self.tables.varying, self.variables, warm_up)

    def read(self, point: Point, theta: np.ndarray) -> None:
        self._theta = np.array(theta, dtype=float)
        if self._nodes and self._nodes.held:
            self._refuse_zeros_beside(list(self._nodes.held.values()))
            self._nodes.read(point)
            self.program, self._of_every_gap = self._programs.of(self._nodes.codes), None
        if self.variables:
            self._values = np.zeros(self.net.hyperparameter_count)
            self._values[self._held] = self._coordinates.read(point)

    def _refuse_zeros_beside(self, held: list[int]) -> None:
        """A node that moves on its own cannot cross a zero, and no diagnostic would show that."""
        layout, is_zero = self.tables.layout, self._theta == 0
        is_zero[self.drawn] = False
        for table in np.unique(layout.entry_variable[is_zero]):
            if stuck := [variable for variable in held if variable in layout.family(table)]:
                raise BDLError(
                    f"PyMC must move the empty cells of {self.net.variables[stuck[0]]} one at a "
                    "time, and would stick at the zeros in the table of "
                    f"{self.net.variables[table]}. Use `marginalize=True`, with your likelihood as "
                    "`evidence=`."
                )

    def write(self) -> Point:
        return self._coordinates.write(self._values[self._held]) if self.variables else {}

    def draw_nodes(self, rows: np.ndarray, rng: np.random.Generator) -> Point:
        """Draw an explicit study's empty cells, the barren ones too, given the new tables."""
        if not self._nodes or not self._nodes.drawn:
            return {}
        self._theta[self.drawn] = rows[self.places]
        codes = self.tables.with_patterns(wanting(self._nodes.codes))
        if self._of_every_gap is None:
            self._of_every_gap = compile_cases(self.tables.layout, codes)
        return self._nodes.write(impute(self._of_every_gap, codes, self._theta, rng))

    def impute(self, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Draw the study's empty cells, and give the completed counts of the M numbers."""
        self._theta[self.drawn] = rows[self.places]
        self._completed = sweeps.sampled_counts(self.program.steps, self._theta, rng)
        self._completed += self.program.observed_counts
        return np.bincount(self.places, self._completed[self.drawn], len(rows))

    def move_hyperparameters(
        self, counts: np.ndarray, prior: np.ndarray, rng: np.random.Generator
    ) -> None:
        """Move them given all the studies' `counts` (M,), and set their part of `prior` (M,)."""
        if not self.variables:
            return
        self._completed[self.drawn] = counts[self.places]
        appended, study_prior = self.tables.appended(self._completed), self.net.flat_prior.copy()
        for step in self._steps:
            step.update(appended, self._values, study_prior, rng)
        prior[self._set_places] = study_prior[self._set_entries]
        for variable in self.tables.varying.keys() & self.variables:
            entries = self.tables.layout.table(self.net.index(variable))
            self._theta[entries] = self.tables.case_rows(variable, self._values[None]).ravel()


class _Nodes:
    """This converts between an explicit study's `codes` (N, V) and a point's unobserved nodes."""

    def __init__(self, model: Any, study: ExplicitStudy, taken: list[Any]) -> None:
        self.codes, self._is_gap = study.codes.copy(), study.codes < 0
        self.drawn: dict[str, int] = {}  # the variable behind each node's value
        self.held: dict[str, int] = {}
        for rv, variable in study.gaps.items():
            (self.drawn if rv in taken else self.held)[model.rvs_to_values[rv].name] = variable

    def read(self, point: Point) -> None:
        for name, variable in self.held.items():
            self.codes[self._is_gap[:, variable], variable] = point[name]

    def write(self, filled: np.ndarray) -> Point:
        return {
            name: filled[self._is_gap[:, variable], variable].astype(np.int64)
            for name, variable in self.drawn.items()
        }


class _Coordinates:
    """This converts between variables' plain values, end to end, and a point's transformed ones."""

    def __init__(self, model: Any, variables: list[Any]) -> None:
        inputs = [model.rvs_to_values[rv] for rv in variables]
        self._names = [value.name for value in inputs]
        plain = pt.concatenate(
            [untransformed.ravel() for untransformed in model.replace_rvs_by_values(variables)]
        )
        self._read = compile_function(inputs, plain)

        vector, stand_ins, transformed, start = pt.dvector(), {}, [], 0
        for rv in variables:
            shape = shape_of(rv)
            untransformed = vector[start : start + math.prod(shape)].reshape(shape, ndim=len(shape))
            stand_ins[rv] = rv.type.filter_variable(untransformed)
            start += math.prod(shape)
        for rv, untransformed in stand_ins.items():
            transform = model.rvs_to_transforms[rv]
            transformed.append(
                untransformed
                if transform is None
                else transform.forward(untransformed, *rv.owner.inputs)
            )
        self._write = compile_function(
            [vector], graph_replace(transformed, stand_ins, strict=False)
        )

    def read(self, point: Point) -> np.ndarray:
        return self._read(*[point[name] for name in self._names])

    def write(self, values: np.ndarray) -> Point:
        return dict(zip(self._names, map(np.array, self._write(values)), strict=True))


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
    """This converts between the M probabilities and a point's values, which may be transformed.

    PyMC's simplex transform holds a row's logarithms less their mean, and leaves out the last.
    The rows of a pooled table are `Standardised`, which depends on their `prior` counts (M,).
    """

    def __init__(self, model: Any, places: Mapping[Any, np.ndarray]) -> None:
        self._held, self._dtypes, lengths, transformed = {}, {}, [], []
        self._standardised = {}
        for rv, positions in places.items():
            value, transform = model.rvs_to_values[rv], model.rvs_to_transforms[rv]
            is_transformed = transform is not None
            if isinstance(transform, Standardised):
                self._standardised[value.name] = positions, transform.seen
            self._held[value.name] = positions[..., :-1] if is_transformed else positions
            self._dtypes[value.name] = value.dtype
            lengths += [positions.shape[-1]] * positions[..., 0].size
            transformed += [is_transformed] * positions.size
        self.row_start = np.cumsum([0, *lengths])
        self._lengths, self._transformed = np.array(lengths), np.array(transformed)
        self._all_held = np.concatenate([np.arange(0), *self._held.values()], axis=None)

    def read(self, point: Point, prior: np.ndarray) -> np.ndarray:
        values = np.zeros(len(self._transformed))
        if not self._held:
            return values
        values[self._all_held] = np.concatenate([point[name] for name in self._held], axis=None)
        logarithms = values.copy()
        logarithms[self.row_start[1:] - 1] = -np.add.reduceat(values, self.row_start[:-1])
        weights = np.exp(logarithms - self._by_row(np.maximum, logarithms))
        rows = np.where(self._transformed, weights / self._by_row(np.add, weights), values)
        for name, (positions, seen) in self._standardised.items():
            rows[positions] = np.exp(log_rows(point[name], prior[positions] + seen))
        return np.maximum(rows, sweeps.SMALLEST_ENTRY)

    def write(self, rows: np.ndarray, prior: np.ndarray, rng: np.random.Generator) -> Point:
        if not self._held:
            return {}
        logarithms = np.log(rows)
        means = self._by_row(np.add, logarithms) / np.repeat(self._lengths, self._lengths)
        values = np.where(self._transformed, logarithms - means, rows)
        for name, (positions, seen) in self._standardised.items():
            # The kernel floors an entry. Below the floor, its logarithm has an exponential tail.
            depths = rng.standard_exponential(positions.shape) / prior[positions]
            unfloored = logarithms[positions] - np.where(
                rows[positions] > sweeps.SMALLEST_ENTRY, 0, depths
            )
            values[self._held[name]] = standardise(unfloored, prior[positions] + seen)
        return {
            name: values[held].astype(self._dtypes[name], copy=False)
            for name, held in self._held.items()
        }

    def _by_row(self, operation: np.ufunc, values: np.ndarray) -> np.ndarray:
        return np.repeat(operation.reduceat(values, self.row_start[:-1]), self._lengths)
