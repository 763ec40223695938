"""Which Dirichlets of a PyMC model are conjugate to its cases, and which entries each supplies.

A Dirichlet is conjugate if its numbers are only copied into the tables of studies: to
any places, in any number of studies. Given completed cases, its conditional is then

    Dirichlet(its counts + the completed counts of every place that it is copied to)

Any other use in the model's density, even arithmetic on the way to a table, breaks that. All this
is read from the model's graph, so it holds for a user's own `pm.Dirichlet`, and after `pm.do`.
An explicit study takes part by its twin, which `explicit.py` describes.

Shapes: the conjugate Dirichlets hold M numbers, end to end, and a study has F CPT entries.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pytensor
import pytensor.tensor as pt
from pymc.logprob.transforms import SimplexTransform
from pytensor.compile.ops import ViewOp
from pytensor.graph.replace import graph_replace
from pytensor.graph.traversal import walk
from pytensor.scalar import Identity
from pytensor.tensor.basic import Alloc, Join
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.random.basic import DirichletRV
from pytensor.tensor.shape import Reshape, Shape, Shape_i, SpecifyShape
from pytensor.tensor.subtensor import AdvancedIncSubtensor, AdvancedSubtensor, Subtensor

from bdl_pymc.backend import distributions
from bdl_pymc.backend.explicit import ExplicitStudy, explicit_studies
from bdl_pymc.backend.observed import BeliefNetRV, evidence_of, tables_of
from bdl_pymc.backend.standardised import Standardised
from bdl_pymc.posterior.names import names_of

ELSEWHERE = -1  # the source of an entry that no conjugate Dirichlet supplies
_REARRANGING = (Alloc, AdvancedSubtensor, DimShuffle, Reshape, SpecifyShape, Subtensor, ViewOp)


@dataclass(frozen=True, eq=False)
class Conjugacy:
    studies: list[Any]  # the variables that hold marginalised cases, twins included
    explicit: dict[Any, ExplicitStudy]  # by its twin
    cells: list[Any]  # their unobserved nodes on which nothing else depends
    dirichlets: list[Any]  # the conjugate ones, in the model's order
    obstacles: dict[Any, str]  # for each table that is not conjugate, why not
    hyperparameters: list["Hyperparameters"]  # those that their own kind's step can draw


class Hyperparameters(NamedTuple):
    """One table's hyperparameters, on which only its Dirichlets or its study depend."""

    study: Any
    variable: str
    parameters: list[Any]
    dirichlets: list[Any]


def find_conjugacy(model: Any) -> Conjugacy:
    studies = [rv for rv in model.observed_RVs if isinstance(rv.owner.op, BeliefNetRV)]
    explicit = {study.twin: study for study in explicit_studies(model)}
    studies += explicit
    random, nodes = set(model.basic_RVs), {rv for each in explicit.values() for rv in each.nodes}
    uses = {rv: list(rv.owner.inputs) for rv in model.basic_RVs if rv not in nodes}
    uses |= {potential: [potential] for potential in model.potentials}
    copied = set()
    for study in studies:
        origins = _origins(tables_of(study), random)
        copied.update(origins)
        uses[study] = [origin for origin in origins if origin not in random]
        uses |= {evidence: [evidence] for evidence in evidence_of(study).values()}
    users: dict[Any, list[Any]] = {}
    for user, inputs in uses.items():
        for parent in random_parents(inputs, random):
            users.setdefault(parent, []).append(user)

    dirichlets, obstacles = [], {}
    for rv in model.free_RVs:
        is_table = isinstance(
            rv.owner.op, DirichletRV if rv in copied else distributions.DirichletRV
        )
        if not is_table:
            continue
        if rv in users:
            obstacles[rv] = f"{users[rv][0].name} also depends on it"
        elif not isinstance(model.rvs_to_transforms[rv], SimplexTransform | Standardised | None):
            obstacles[rv] = "it has a transform of its own"
        else:
            dirichlets.append(rv)
    hyperparameters = []
    for study in studies:
        programs = study.owner.op.programs
        for variable, names in programs.hyperparameters.items():
            parameters = [model.named_vars.get(name) for name in names]
            if not all(parameter in model.free_RVs for parameter in parameters):
                continue
            dependants = {user for parameter in parameters for user in users.get(parameter, [])} - {
                *parameters
            }
            prefix = study.name.removesuffix("likelihood")
            table = prefix + names_of(programs.tables.net)[variable].table
            of_table = [rv for rv in dirichlets if rv.name.partition("[rows")[0] == table]
            if dependants == ({study} if variable in programs.tables.varying else {*of_table}):
                hyperparameters.append(Hyperparameters(study, variable, parameters, of_table))
    cells = [rv for study in explicit.values() for rv in study.gaps if rv not in users]
    return Conjugacy(studies, explicit, cells, dirichlets, obstacles, hyperparameters)


def sources(model: Any, study: Any, places: dict[Any, np.ndarray]) -> np.ndarray:
    """Give each of a study's entries (F,) its place among the M numbers, or ELSEWHERE.

    `places` gives each Dirichlet's places in its own shape. They are sent through the graph that
    copies the Dirichlets, in the stead of their values.
    """
    theta, labels = tables_of(study), {}
    for origin in _origins(theta, set(model.basic_RVs)):
        if origin in places:
            labels[origin] = pt.as_tensor(places[origin].astype(origin.dtype))
        else:
            labels[origin] = pt.full(shape_of(origin), ELSEWHERE, dtype=origin.dtype)
    labelled = graph_replace(theta, labels, strict=False)
    return evaluate([labelled])[0].astype(np.int64)


def shape_of(tensor: Any) -> tuple[int, ...]:
    if None not in tensor.type.shape:
        return tuple(tensor.type.shape)
    return tuple(evaluate([tensor.shape])[0].tolist())


def evaluate(tensors: Sequence[Any]) -> list[np.ndarray]:
    """Values that are needed once, and so are not worth compiling."""
    mode = pytensor.compile.Mode("py", "fast_compile").including("ShapeOpt", "canonicalize")
    return list(pytensor.function([], list(tensors), mode=mode)())


def _origins(theta: Any, random: Collection[Any]) -> list[Any]:
    """The tensors whose numbers are copied into `theta`, and which are no copies themselves."""
    reached = walk([theta], lambda tensor: _copied_inputs(tensor, random))
    return [tensor for tensor in reached if not _copied_inputs(tensor, random)]


def _copied_inputs(tensor: Any, random: Collection[Any]) -> list[Any]:
    """The inputs that a tensor merely rearranges, in a way that never changes; otherwise none."""
    if tensor.owner is None:
        return []
    op, inputs = tensor.owner.op, tensor.owner.inputs
    if isinstance(op, Join):
        copied = [piece for piece in inputs if piece.ndim]
    elif isinstance(op, AdvancedIncSubtensor) and op.set_instead_of_inc:
        copied = inputs[:2]
    elif isinstance(op, _REARRANGING):
        copied = inputs[:1]
    elif isinstance(op, Elemwise) and isinstance(op.scalar_op, Identity):
        copied = inputs
    else:
        return []
    positions = [given for given in inputs if given not in copied]
    return [] if random_parents(positions, random) else list(copied)


def random_parents(tensors: Iterable[Any], random: Collection[Any]) -> list[Any]:
    """The nearest random variables on whose values the tensors depend."""

    def inputs(tensor: Any) -> list[Any]:
        if tensor in random or tensor.owner is None or isinstance(tensor.owner.op, Shape | Shape_i):
            return []
        return list(tensor.owner.inputs)

    return [tensor for tensor in walk(tensors, inputs) if tensor in random]
