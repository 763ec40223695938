"""A belief net and its cases as a PyMC model.

    theta_X[u] ~ Dirichlet(counts[u])         for each variable X and states u of its parents
    cells_X[n] ~ Categorical(theta_X[u_n])    for each case n

The explicit model has both lines, and its empty cells are unknowns. The marginalised model sums
them out, and has one observed variable, `likelihood`, of N cases by V variables. A user's
`evidence` multiplies each case's probability by a likelihood that depends on its cells.
"""

import math
import warnings
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from pytensor.compile import SharedVariable
from pytensor.graph.basic import Constant
from pytensor.graph.traversal import graph_inputs
from pytensor.tensor.random.type import RandomType

from bdl_pymc.backend.conjugacy import shape_of
from bdl_pymc.backend.distributions import HYPERPRIORS, DirichletRows
from bdl_pymc.backend.explicit import ExplicitStudy, remember, remember_as_plain, size_of
from bdl_pymc.backend.likelihood import Programs
from bdl_pymc.backend.observed import IncompleteCases
from bdl_pymc.backend.standardised import Standardised
from bdl_pymc.data.cases import Cases
from bdl_pymc.errors import BDLError
from bdl_pymc.network.beliefnet import BeliefNet
from bdl_pymc.network.case_tables import CaseTables
from bdl_pymc.posterior.feasibility import checked_cases
from bdl_pymc.posterior.names import hyperparameter_names, names_of, state_coords, table_dims
from bdl_pymc.propagation.program import wanting
from bdl_pymc.validation import ROW_SUM_TOLERANCE

HAS_EVIDENCE = "evidence[pieces]"  # a constant of a marginalised model that has any


def build_model(
    net: BeliefNet,
    cases: pd.DataFrame | None = None,
    marginalize: bool = False,
    *,
    prior: Mapping[str, Any] | None = None,
    cpts: Mapping[str, Any] | None = None,
    evidence: Mapping[Any, Any] | None = None,
    name: str = "",
) -> pm.Model:
    """Build an ordinary PyMC model of the net and its cases.

    Each variable X has a Dirichlet `theta_X` with dimensions (*parents, X). Called inside
    `with pm.Model():`, this adds to that model, so your own variables can serve as priors. A pooled
    table also has `standardised_coefficients[X]`, `scale[X]` and `concentration[X]`. A known or
    tied table is a Deterministic. So is a regression, for a typical case, of
    `standardised_effects[X]`, `standardised_coefficients[X]` and `scale[X]`. `attach` adds their
    log odds ratios, as `coefficients[X]`. Chains start from the families that are fully observed.

    Parameters
    ----------
    net
        The belief net, with its prior.
    cases
        One row a case, with empty cells where nothing is known. None gives the prior.
    marginalize
        If false, each variable also has a partially observed Categorical node `cells_X`. If true,
        the missing cells are summed out, with an exact gradient for NUTS. `ConjugateGibbs` takes
        either. The marginalised cases are the observed variable `likelihood`, which holds state
        positions (case, variable), with -1 for an empty cell, for the cases that have any cell.
    prior
        By variable, Dirichlet counts that replace the net's prior. They may be PyMC variables.
    cpts
        By variable, a tensor (*parents, variable) that replaces the Dirichlet altogether. If it is
        constant, its rows must be distributions that keep the net's structural zeros.
    evidence
        By variable, the log-likelihood (case, state) of your own data, for each row of `cases` and
        each state that the variable might have. A tuple of variables takes (case, *their states).
        It joins the model's density, so do not also give those data as `observed`. A case without
        such data takes zeros. In the marginalised model it is part of `likelihood`.
    name
        A prefix for the model's variables, so that one model can hold several studies.

    Returns
    -------
    pymc.Model
        Pass its trace through `attach` to query, score or plan with it.

    Examples
    --------
    >>> import pandas as pd
    >>> import bdl_pymc as bdl
    >>> net = bdl.BeliefNet({"A": ["no", "yes"], "B": ["no", "yes"]}, {"B": ["A"]})
    >>> cases = pd.DataFrame({"A": ["no", "yes", None], "B": ["no", "yes", "yes"]})
    >>> model = bdl.build_model(net, cases, marginalize=True)
    >>> model.free_RVs, model.observed_RVs
    ([theta_A, theta_B], [likelihood])
    """
    encoded = checked_cases(net, cases)
    if not all(isinstance(given, Mapping | None) for given in (prior, cpts)):
        raise BDLError('`prior` and `cpts` map variables to values, as in prior={"B": counts}.')
    log_likelihoods = _given_evidence(net, len(encoded.ids), {} if evidence is None else evidence)
    model = pm.Model(name=name)
    is_plain = not (size_of(model) or prior or cpts or evidence)
    with model:
        add_study(net, encoded, marginalize, prior or {}, cpts or {}, log_likelihoods)
    if is_plain:
        remember_as_plain(model)
    return model


def dirichlet_entries(net: BeliefNet) -> dict[str, dict[str, np.ndarray]]:
    """Name each variable's Dirichlets, and give the flat entries that each of them holds.

    PyMC refuses a count of zero. So a table with structural zeros has one Dirichlet for each
    number of possible states that its rows have, and none for rows with a single one.
    """
    found: dict[str, dict[str, np.ndarray]] = {}
    names = names_of(net)
    for variable, entries in net.unflatten(np.arange(net.layout.size)).items():
        allowed, table = net.allowed[entries], names[variable].table
        if allowed.all() and allowed.shape[-1] > 1:
            found[variable] = {table: entries}
            continue
        support = allowed.sum(axis=-1, keepdims=True)
        found[variable] = {
            f"{table}[rows of {size}]": entries[allowed & (support == size)].reshape(-1, size)
            for size in np.unique(support[support > 1])
        }
    return found


def add_study(
    net: BeliefNet,
    cases: Cases,
    marginalize: bool,
    prior: Mapping[str, Any],
    cpts: Mapping[str, Any],
    evidence: Mapping[tuple[str, ...], Any],
) -> None:
    """Add the tables and the cases to the model in context."""
    net = net.beside_hidden(cases.codes).for_cases(cases.covariates)
    if marginalize and not evidence:
        # A wholly empty case has a likelihood of one in every draw, which `az.loo` refuses.
        rows = (cases.codes >= 0).any(axis=1)
        covariates = None if cases.covariates is None else cases.covariates[rows]
        cases = Cases(cases.codes[rows], cases.ids[rows], covariates=covariates)
    for variable in (*prior, *cpts):
        net.index(variable)
    codes = cases.codes if marginalize else wanting(cases.codes)
    case_tables = CaseTables(net, codes, cases.covariates, evidence if marginalize else ())
    tables = _ModelTables(case_tables, family_counts(net, cases), prior, cpts)
    if marginalize:
        _add_marginalised_cases(tables, cases, evidence)
        return
    nodes, gaps = _add_cells(tables, cases, evidence) if len(cases.codes) else ([], {})
    model = pm.modelcontext(None)
    twin = partial(_marginalised_twin, tables, cases.codes, model.name_for("likelihood"))
    remember(model, ExplicitStudy(cases.codes, nodes, gaps, twin))


class _ModelTables:
    """Every CPT, added to the model in context. `seen` (F,) gives their starting values."""

    def __init__(
        self,
        case_tables: CaseTables,
        seen: np.ndarray,
        prior: Mapping[str, Any],
        cpts: Mapping[str, Any],
    ) -> None:
        self.net = net = case_tables.net
        self.case_tables, self._prior, self._cpts = case_tables, prior, cpts
        self.names, self.dirichlets = names_of(net), dirichlet_entries(net)
        self.hyperparameter_names = hyperparameter_names(net, self.names)
        is_tied = net.source_entries != np.arange(net.layout.size)
        self.seen = np.where(is_tied, seen, net.tied_counts(seen))
        self.hyperparameters: dict[str, list[str]] = {}  # those that were added, by variable
        self.by_case: dict[str, Any] = {}
        self._added: dict[str, Any] = {}
        pm.modelcontext(None).add_coords(state_coords(net, self.names))
        for variable in net.variables:
            self.table_of(variable)

    def table_of(self, variable: str) -> Any:
        """Add a table on first use, since a tied one may ask for its source before its turn."""
        if variable not in self._added:
            builder = _OneTable(self, variable)
            if variable in self._cpts:
                table = builder.computed(_given_table(self.net, variable, self._cpts[variable]))
            elif variable in self._prior:
                table = builder.dirichlet_rows(
                    _given_counts(self.net, variable, self._prior[variable])
                )
            else:
                table = self.net.specification[variable].prior.in_model(builder)
            self._added[variable] = table
        return self._added[variable]

    def as_cases_see(self, variable: str) -> Any:
        """The table, with an axis of patterns in front if the net's varies by case."""
        if variable not in self.case_tables.varying:
            return self._added[variable]
        shape = self.net.shape(variable)
        table = self.by_case.get(variable, self._added[variable]).reshape((-1, *shape))
        return pt.broadcast_to(table, (int(self.case_tables.layout.cards[-1]), *shape))


class _OneTable:
    """The `TableBuilder` that a kind of table builds on."""

    math = pt

    def __init__(self, tables: _ModelTables, variable: str) -> None:
        self.tables, self.variable, self.table_of = tables, variable, tables.table_of
        self.name = tables.names[variable].table
        self.dims = table_dims(tables.net, tables.names, variable)

    @property
    def features(self) -> Any:
        return self.tables.case_tables.varying[self.variable].features

    def hyperparameter(self, name: str, distribution: str, *parameters: Any) -> Any:
        of_table = [
            named for named in self.tables.hyperparameter_names if named.variable == self.variable
        ]
        (named,) = (named for named in of_table if named.name.startswith(f"{name}["))
        model = pm.modelcontext(None)
        model.add_coords(named.coords)
        self.tables.hyperparameters[self.variable] = [
            model.name_for(each.name) for each in of_table
        ]
        return HYPERPRIORS[distribution](named.name, *parameters, dims=tuple(named.coords) or None)

    def dirichlet_rows(self, counts: Any, learned_counts: bool = False) -> Any:
        net, seen = self.tables.net, self.tables.seen
        place = net.layout.table(net.index(self.variable))
        table = pt.as_tensor(net.allowed[place].astype(float))
        for part, entries in self.tables.dirichlets[self.variable].items():
            options = {"default_transform": Standardised(seen[entries])} if learned_counts else {}
            if part == self.name:  # no entry is a structural zero
                return DirichletRows(part, counts, seen[entries], dims=self.dims, **options)
            within_table = entries - place.start
            rows = DirichletRows(part, counts.ravel()[within_table], seen[entries], **options)
            table = table[within_table.ravel()].set(rows.ravel())
        return self.computed(table.reshape(net.shape(self.variable)))

    def computed(self, table: Any, by_case: Any = None) -> Any:
        if by_case is not None:
            self.tables.by_case[self.variable] = by_case
        return pm.Deterministic(self.name, pt.as_tensor(table), dims=self.dims)


def family_counts(net: BeliefNet, cases: Cases) -> np.ndarray:
    """Count, for each entry (F,), the cases that use it and have its whole family observed."""
    layout, counts = net.layout, np.zeros(net.layout.size)
    for variable in range(len(net.variables)):
        whole = (cases.codes[:, layout.family(variable)] >= 0).all(axis=1)
        counts += np.bincount(layout.entries(cases.codes[whole], variable), minlength=layout.size)
    return counts


def _add_marginalised_cases(
    tables: _ModelTables, cases: Cases, evidence: Mapping[tuple[str, ...], Any]
) -> None:
    net, case_tables = tables.net, tables.case_tables
    programs = Programs(case_tables, tables.hyperparameters)
    programs.of(cases.codes, cases.ids)  # a case that is too wide is refused here, by its id
    dims = _dimension("case", list(cases.ids)), _dimension("variable", list(net.variables))
    if evidence:  # so that the trace shows it, even without the model
        pm.Data(HAS_EVIDENCE, np.array(len(evidence)))
    theta, seen = _all_entries(tables, evidence), cases.codes >= 0
    IncompleteCases(
        "likelihood", programs, theta, seen, [*evidence.values()], observed=cases.codes, dims=dims
    )


def _marginalised_twin(tables: _ModelTables, codes: np.ndarray, name: str) -> Any:
    programs = Programs(tables.case_tables, tables.hyperparameters)
    twin = IncompleteCases.dist(programs, _all_entries(tables, {}), codes >= 0, [])
    twin.name = name
    return twin


def _all_entries(tables: _ModelTables, evidence: Mapping[tuple[str, ...], Any]) -> Any:
    """The tables and any evidence, end to end, as the kernels take them."""
    case_tables = tables.case_tables
    pieces = [tables.as_cases_see(variable).ravel() for variable in tables.net.variables]
    pieces += [case_tables.scaled(*piece, pt)[0].ravel() for piece in evidence.items()]
    if case_tables.has_patterns:
        pieces.append(np.ones(case_tables.layout.cards[-1]))
    return pt.concatenate(pieces)


def _dimension(stem: str, labels: list[Any]) -> str:
    """Add a dimension of this study to the model, under a name that means nothing else there."""
    model = pm.modelcontext(None)
    name = f"{model.name}_{stem}" if model.name else stem
    while name in model.root.named_vars or model.coords.get(name, tuple(labels)) != tuple(labels):
        name += "_2"
    model.add_coord(name, labels)
    return name


def _add_cells(
    tables: _ModelTables, cases: Cases, evidence: Mapping[tuple[str, ...], Any]
) -> tuple[list[Any], dict[Any, int]]:
    """Returns the `nodes` and the `gaps` of an `ExplicitStudy`."""
    model, nodes, gaps = pm.modelcontext(None), [], {}
    net, names, dim = tables.net, tables.names, _dimension("case", list(cases.ids))
    cells: dict[str, Any] = {}
    for position in net.layout.order:
        variable, column = net.variables[position], cases.codes[:, position].astype(np.int64)
        pattern = [tables.case_tables.patterns] if variable in net.varying else []
        parents = [cells[parent] for parent in net.parents[variable]]
        rows = tables.as_cases_see(variable)[(*pattern, *parents)]
        missing = column < 0
        masked = np.ma.masked_array(column, missing) if missing.any() else column
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", pm.exceptions.ImputationWarning)
            cells[variable] = pm.Categorical(
                names[variable].cells, p=rows, observed=None if missing.all() else masked, dims=dim
            )
        parts = [cells[variable]]
        if missing.any() and not missing.all():  # PyMC splits such a column in two
            parts = [
                model[f"{names[variable].cells}_{part}"] for part in ("observed", "unobserved")
            ]
        nodes += parts
        if missing.any():
            gaps[parts[-1]] = int(position)
    for variables, log_likelihoods in evidence.items():
        state = 0
        for variable in variables:
            state = state * len(net.states[variable]) + cells[variable]
        label = ", ".join(names[variable].dim for variable in variables)
        pm.Potential(f"evidence[{label}]", log_likelihoods[np.arange(len(cases.ids)), state])
    return nodes, gaps


def _given_evidence(net: BeliefNet, size: int, evidence: Any) -> dict[tuple[str, ...], Any]:
    """Check each piece of evidence, and give it as a tensor (N, C) under its variables."""
    if not isinstance(evidence, Mapping):
        raise BDLError('`evidence` maps variables to log-likelihoods, as in evidence={"X": logp}.')
    found: dict[tuple[str, ...], Any] = {}
    for key, given in evidence.items():
        variables = key if isinstance(key, tuple) else (key,)
        what = f"The evidence given for {key}"
        shape = size, *(int(net.layout.cards[net.index(variable)]) for variable in variables)
        if not size or not variables or len(set(variables)) < len(variables):
            raise BDLError(f"{what} needs some cases, and one or more different variables.")
        tensor = _tensor(given, what).astype("float64")
        if shape_of(tensor) != shape:
            raise BDLError(
                f"{what} has shape {shape_of(tensor)}, but needs {shape}: a row for each case, "
                "and a log-likelihood for each state."
            )
        values = _constant_values(tensor)
        if values is not None and not (values < np.inf).all():
            raise BDLError(f"{what} holds NaN or infinity. Give zeros for a case that has none.")
        flat = size, math.prod(shape[1:])
        found[variables] = found.get(variables, 0) + tensor.reshape(flat)
    return found


def _given_table(net: BeliefNet, variable: str, given: Any) -> Any:
    """A CPT as a tensor (*parents, variable). A constant one must hold distributions."""
    what = f"The CPT given for {variable}"
    tensor, table = _checked(net, variable, given, what)
    if table is None:
        return tensor
    totals = table.sum(axis=-1)
    wrong_totals = totals[np.abs(totals - 1) > ROW_SUM_TOLERANCE]
    if wrong_totals.size:
        raise BDLError(f"{what} has a row that sums to {wrong_totals[0]:.6g}, not to 1.")
    ruled_out = (table > 0) & (net.specification[variable].prior.counts == 0)
    if ruled_out.any():
        raise BDLError(f"{what} allows {_first(net, variable, ruled_out)}, a structural zero.")
    if np.allclose(totals, 1, rtol=0, atol=1e-12):
        return tensor
    return tensor / tensor.sum(axis=-1, keepdims=True)  # rounded rows, as in a net's known tables


def _given_counts(net: BeliefNet, variable: str, given: Any) -> Any:
    """Dirichlet counts as a tensor (*parents, variable). The net's structural zeros stay."""
    what = f"The prior given for {variable}"
    tensor, counts = _checked(net, variable, given, what)
    if counts is None:
        return tensor
    new_zeros = (counts == 0) & (net.specification[variable].prior.counts > 0)
    if new_zeros.any():
        raise BDLError(
            f"{what} has a count of 0 for {_first(net, variable, new_zeros)}. To rule an entry "
            "out, put the zero in the net's own prior, with `net.replace(prior=...)`."
        )
    return tensor


def _checked(net: BeliefNet, variable: str, given: Any, what: str) -> tuple[Any, np.ndarray | None]:
    """The tensor in the table's shape, and its values unless they are random."""
    tensor = _tensor(given, what)
    values = _constant_values(tensor)
    shape = net.shape(variable)
    given_shape = tensor.type.shape if values is None else values.shape
    trailing_sizes = zip(given_shape[::-1], shape[::-1], strict=False)
    if tensor.ndim > len(shape) or any(got not in (None, 1, size) for got, size in trailing_sizes):
        raise BDLError(f"{what} has shape {given_shape}, but needs {shape}.")
    if values is not None:
        values = np.broadcast_to(values, shape)
        unusable = ~np.isfinite(values) | (values < 0)
        if unusable.any():
            raise BDLError(
                f"{what} has {values[unusable][0]:g} for {_first(net, variable, unusable)}. "
                "Entries must be finite and not negative."
            )
    return pt.broadcast_to(tensor, shape), values


def _tensor(given: Any, what: str) -> Any:
    try:
        return pt.as_tensor(given)
    except (NotImplementedError, TypeError, ValueError):
        raise BDLError(f"{what} must be numbers or a PyTensor variable, not {given!r}.") from None


def _constant_values(tensor: Any) -> np.ndarray | None:
    """The value of an expression in constants and `pm.Data`; None for anything else."""
    if isinstance(tensor, Constant):
        return np.asarray(tensor.data)
    for source in graph_inputs([tensor]):
        if isinstance(source.type, RandomType) or not isinstance(source, Constant | SharedVariable):
            return None
    return np.asarray(tensor.eval(mode="FAST_COMPILE"))


def _first(net: BeliefNet, variable: str, marked: np.ndarray) -> str:
    start = net.layout.table(net.index(variable)).start
    return net.entry_labels()[start + np.flatnonzero(marked)[0]]
