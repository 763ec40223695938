"""The conjugate Gibbs sampler as a PyMC step method.

It draws the Dirichlet tables given the rest of the point, and leaves all else to other steps.
`conjugacy.py` finds the tables, and `conditional.py` has the sweep. In `fit` nothing else moves,
and the draws come from `ahead.py`.

References
----------
Tanner and Wong (1987), "The calculation of posterior distributions by data augmentation", JASA 82.
"""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import pymc as pm
from pymc.step_methods.compound import BlockedStep

from bdl_pymc.backend.ahead import DrawsAhead
from bdl_pymc.backend.conditional import Conditional, Point
from bdl_pymc.backend.conjugacy import find_conjugacy
from bdl_pymc.errors import BDLError, listing, warn, whole_number

_WORK_A_STEP = 300_000  # table entries that take about as long as one transition of PyMC's NUTS
_MOST_AUTOMATIC_THINNING = 5  # each sweep is also a call from Python, however small the net


class ConjugateGibbs(BlockedStep):
    """A step method for the tables of `build_model(..., marginalize=True)`.

    From the current point it imputes the empty cells, and then draws each table from its
    Dirichlet, whose counts may depend on your own variables. `pm.sample` gives the rest to NUTS.
    A table that something else in the model depends on is left to NUTS too, with a warning.

    Parameters
    ----------
    vars
        The tables to take. By default, all that are conjugate, in every study of the model.
    thin
        Sweeps in each step. By default up to 5, while they cost less than a step of NUTS.
    model
        By default, the model in context.

    Examples
    --------
    >>> import bdl_pymc as bdl
    >>> net = bdl.BeliefNet({"A": ["no", "yes"], "B": ["no", "yes"]}, {"B": ["A"]})
    >>> with bdl.build_model(net, marginalize=True):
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
        _ahead: DrawsAhead | None = None,
    ) -> None:
        model = pm.modelcontext(model).root
        self.thin = 1 if thin is None else whole_number("thin", thin, 1)
        self.rng = np.random.default_rng()
        self._ahead, self._conditional = _ahead, None
        tables = model.free_RVs
        if _ahead is None:
            tables, studies = _tables_and_studies(model, vars)
            self._conditional = Conditional(model, tables, studies) if tables else None
        if thin is None and self._conditional is not None and self._conditional.imputes:
            affordable = _WORK_A_STEP // self._conditional.work
            self.thin = int(np.clip(affordable, 1, _MOST_AUTOMATIC_THINNING))
        self.vars = [model.rvs_to_values[table] for table in tables]
        self._names = [table.name for table in tables]

    def setup_chain(self, rng: np.random.Generator, tune: int, draws: int) -> None:
        super().setup_chain(rng, tune, draws)
        if self._ahead is not None:
            self._ahead.start_chain(tune + draws)
        elif self._conditional is not None:
            self._conditional.start_chain()

    def step(self, point: Point) -> tuple[Point, list[dict[str, int]]]:
        if self._ahead is not None:
            point = self._ahead.next_point()
        elif self._conditional is not None:
            point = self._conditional.draw(point, self.thin, self.rng)
        return point, [{"sweeps": self.thin}]

    def __repr__(self) -> str:
        return f"<ConjugateGibbs: {listing(self._names) or 'no tables'}>"


def _tables_and_studies(model: pm.Model, asked: Any) -> tuple[list[Any], list[Any]]:
    found = find_conjugacy(model)
    if not found.studies:
        raise BDLError(
            "ConjugateGibbs finds no study in this model. Add one with "
            "`build_model(net, cases, marginalize=True)` first."
        )
    if asked is None:
        if found.obstacles:
            reasons = [f"{table.name} ({why})" for table, why in found.obstacles.items()]
            warn(f"These tables are not conjugate, and are left to NUTS: {listing(reasons)}.")
        return found.dirichlets, found.studies
    asked = asked if isinstance(asked, list | tuple) else [asked]
    tables = [model.values_to_rvs.get(variable, variable) for variable in asked]
    for table in tables:
        if table not in found.dirichlets:
            why = found.obstacles.get(table, "it is no Dirichlet of a marginalised study")
            raise BDLError(f"ConjugateGibbs cannot take {table}: {why}.")
    return [table for table in found.dirichlets if table in tables], found.studies
