"""The study's answers and fitted propensities, as a trace holds them.

The draws of the answers are the variable `answer` of the posterior group, where ArviZ finds them,
and its attributes hold the rest. A digest ties them to the draws, the net and the cases. If any of
those has changed, as slicing changes the draws, they are worked out again.

Shapes: N cases, and S draws.
"""

import json
import zlib
from collections.abc import Container
from typing import NamedTuple

import numpy as np
import xarray as xr

from bdl_pymc.network.family import frozen
from bdl_pymc.posterior.draws import Posterior
from bdl_pymc.questions.estimator import Caveats
from bdl_pymc.two_phase.estimator import Propensities

_RECORD = "bdl_answers"  # the attribute that marks the variable
_GROUP = "propensities"


class Reported(NamedTuple):
    label: str
    estimator: str
    draws: np.ndarray  # (S,)
    # The worst among the sampled quantities behind it; NaN if its draws are such a quantity.
    r_hat: float
    ess_bulk: float
    mcse: float = 0.0  # from the number of imputed tables, which the draws' order does not show


class Stored(NamedTuple):
    answers: dict[str, Reported]  # by formula
    caveats: dict[tuple[str, ...], Caveats]  # by the formulas that were asked together
    propensities: Propensities


def read(idata: xr.DataTree, posterior: Posterior) -> Stored:
    """Nothing, if the trace holds none, or none that still belong to it."""
    name = variable_in(idata)
    nothing = Stored({}, {}, {})
    if name is None:
        return nothing
    variable = idata["posterior"][name].transpose("chain", "draw", ...)
    fitted = np.empty((0, len(posterior.cases.ids)))
    if _GROUP in idata.children:
        fitted = np.atleast_2d(idata[_GROUP]["propensity"].to_numpy())
    draws = variable.to_numpy().reshape(len(posterior.draws), -1)
    record = json.loads(variable.attrs[_RECORD])
    if record["digest"] != _digest(idata, posterior, draws, fitted):
        return nothing
    answers = {
        formula: Reported(draws=frozen(np.array(column)), **details)
        for (formula, details), column in zip(record["answers"].items(), draws.T, strict=True)
    }
    phases = [(tuple(columns), tuple(earlier)) for columns, earlier in record["phases"]]
    caveats = {tuple(answers): Caveats(*record["caveats"])}
    return Stored(answers, caveats, dict(zip(phases, fitted, strict=True)))


def write(
    idata: xr.DataTree,
    posterior: Posterior,
    answers: dict[str, Reported],
    caveats: Caveats,
    propensities: Propensities,
) -> None:
    """Put them in a trace that has none."""
    draws = np.column_stack([answer.draws for answer in answers.values()])
    fitted = np.reshape(list(propensities.values()), (len(propensities), len(posterior.cases.ids)))
    details = {formula: answer._asdict() for formula, answer in answers.items()}
    for fields in details.values():
        del fields["draws"]
    record = {
        "digest": _digest(idata, posterior, draws, fitted),
        "answers": details,
        "caveats": caveats,
        "phases": list(propensities),
    }
    estimators = ", ".join(dict.fromkeys(answer.estimator for answer in answers.values()))

    group = idata["posterior"].to_dataset()
    taken = {*group.variables, *group.dims}
    name, dim = _unused("answer", taken), _unused("question", taken)
    values = draws.reshape(*posterior.theta.shape[:2], -1)
    attrs = {"estimator": estimators, _RECORD: json.dumps(record)}
    group[name] = ("chain", "draw", dim), values, attrs
    idata["posterior"] = group.assign_coords({dim: [each.label for each in answers.values()]})
    if propensities:
        labels = [_phase_in_words(*phase) for phase in propensities]
        coords = {"phase": labels, "case": idata["study"]["case"].to_numpy()}
        idata[_GROUP] = xr.Dataset({"propensity": (("phase", "case"), fitted)}, coords)


def remove(idata: xr.DataTree) -> None:
    if (name := variable_in(idata)) is not None:
        group = idata["posterior"].to_dataset()
        questions = set(group[name].dims) - {"chain", "draw"}
        idata["posterior"] = group.drop_vars([name, *questions], errors="ignore")
        if _GROUP in idata.children:
            del idata[_GROUP]


def variable_in(idata: xr.DataTree) -> str | None:
    """The name of the answers' variable, which is `answer` unless the model has taken that."""
    variables = idata["posterior"].to_dataset().variables
    return next((str(name) for name, each in variables.items() if _RECORD in each.attrs), None)


def _digest(idata: xr.DataTree, posterior: Posterior, *arrays: np.ndarray) -> int:
    study = idata["study"].to_dataset()
    of_cases = [study[name].to_numpy() for name in sorted(map(str, study.data_vars))]
    digest = zlib.crc32(study.attrs["net"].encode())
    for array in (posterior.parameters, *of_cases, *arrays):
        if array.dtype.kind in "fiub":
            digest = zlib.crc32(repr(array.shape).encode(), digest)
            digest = zlib.crc32(np.ascontiguousarray(array, dtype=float), digest)
    return digest


def _phase_in_words(columns: tuple[str, ...], earlier: tuple[str, ...]) -> str:
    words = ", ".join(columns)
    return f"{words}, given {', '.join(earlier)}" if earlier else words


def _unused(name: str, taken: Container[object]) -> str:
    while name in taken:
        name = f"study_{name}"
    return name
