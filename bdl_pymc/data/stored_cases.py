"""Cases as they are kept in a trace."""

import json
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
import xarray as xr

from bdl_pymc.data import covariates
from bdl_pymc.data.cases import Cases
from bdl_pymc.data.design import Round
from bdl_pymc.data.row_order import ORDER, Numbering, order_of
from bdl_pymc.data.scales import Bins, Numbers
from bdl_pymc.data.table import Roster, Table
from bdl_pymc.data.typed_cells import Typed
from bdl_pymc.errors import BDLError
from bdl_pymc.propagation.layout import MISSING


def to_dataset(cases: Cases, variables: Sequence[str]) -> xr.Dataset:
    study = xr.Dataset(
        {"cases": (("case", "variable"), cases.codes), **covariates.to_arrays(cases.covariates)},
        {"case": case_coordinate(cases), "variable": list(variables)},
    )
    for name in ("weights", "clusters", "strata"):
        if getattr(cases, name) is not None:
            study[name] = ("case", getattr(cases, name))
    if cases.typed:
        study["covariates"].attrs["typed"] = json.dumps(cases.typed)
    if cases.numbers is not None:
        study["numbers"] = (("case", "number"), cases.numbers.to_numpy())
    if cases.limits is not None:
        study["limits"] = (("case", "number", "end"), cases.limits)
    if cases.pending is not None:
        study["pending"] = (("case", "variable"), cases.pending.astype(np.int8))
    if cases.rounds:
        names = {"rounds": json.dumps([each[:3] for each in cases.rounds])}
        study["inclusion"] = (("round", "case"), [each.inclusion for each in cases.rounds], names)
        study["status"] = (("round", "case"), [each.status for each in cases.rounds])
    if cases.numbering is not None:
        study["cases"].attrs["order"] = cases.numbering.order
        if cases.numbering.rows is not None:
            study["rows"] = ("case", cases.numbering.rows)
    return study


def from_dataset(study: xr.Dataset, states: Mapping[str, Sequence[str]]) -> Cases:
    if "cases" not in study or set(study["cases"].dims) != {"case", "variable"}:
        raise BDLError("it has no table of cases by variable")
    if tuple(study["variable"].to_numpy()) != tuple(states):
        raise BDLError("the variables of its cases are not the net's, in the same order")
    ids = pd.Index(study["case"].to_numpy(), name="case")
    if "case" not in study.coords or not ids.is_unique:
        raise BDLError("its case ids are lost or repeated")
    codes = study["cases"].transpose("case", "variable").to_numpy()
    if codes.dtype.kind not in "fiu" or (codes.dtype.kind == "f" and (codes % 1 != 0).any()):
        raise BDLError("its cases are not state positions")
    if (outside := (codes < MISSING) | (codes >= list(map(len, states.values())))).any():
        row, column = np.argwhere(outside)[0]
        raise BDLError(f"case {ids[row]} has a state of {list(states)[column]} that the net lacks")
    codes = np.array(codes, dtype=np.int16, order="C")
    numbering = _numbering(study)
    if numbering is None and _was_numbered(study, ids):
        numbering = Numbering(None, _order_of_states(codes, ids, states))
    numbers = None
    if measured := [name for name, scale in states.items() if isinstance(scale, Numbers)]:
        if "numbers" not in study or study["numbers"].shape != (len(ids), len(measured)):
            raise BDLError("it has lost the numbers of its cases")
        numbers = pd.DataFrame(study["numbers"].to_numpy(), ids, measured)
    clusters, strata = (
        pd.factorize(study[name].to_numpy())[0] if name in study else None
        for name in ("clusters", "strata")
    )
    return Cases(
        codes,
        ids,
        numbering,
        _weights(study),
        covariates.from_dataset(study, ids),
        numbers,
        clusters,
        strata,
        limits=_checked(study, "limits", (len(ids), len(measured), 2), float),
        pending=_checked(study, "pending", codes.shape, bool),
        rounds=_rounds(study, len(ids)),
        typed=_typed(study),
    )


def _typed(study: xr.Dataset) -> tuple[Typed, ...]:
    if "covariates" not in study:
        return ()
    try:
        return tuple(
            Typed(*each) for each in json.loads(study["covariates"].attrs.get("typed", "[]"))
        )
    except (TypeError, ValueError):
        raise BDLError("its notes on how the covariates were typed cannot be read") from None


def _rounds(study: xr.Dataset, size: int) -> tuple[Round, ...]:
    if "inclusion" not in study:
        return ()
    names = json.loads(study["inclusion"].attrs.get("rounds", "[]"))
    inclusion = _checked(study, "inclusion", (len(names), size), float)
    status = _checked(study, "status", (len(names), size), np.int8)
    if inclusion is None or status is None:
        raise BDLError("it has lost part of its sampling design")
    return tuple(
        Round(*name, *arrays) for name, *arrays in zip(names, inclusion, status, strict=True)
    )


def _checked(study: xr.Dataset, name: str, shape: tuple[int, ...], kind: type) -> np.ndarray | None:
    if name in study and study[name].shape != shape:
        raise BDLError(f"its array {name!r} does not fit its cases")
    return study[name].to_numpy().astype(kind) if name in study else None


def _numbering(study: xr.Dataset) -> Numbering | None:
    if (order := study["cases"].attrs.get("order")) is None:
        return None
    rows = study["rows"].to_numpy() if "rows" in study else None
    is_digest = isinstance(order, str) and (not order or ORDER.fullmatch(order))
    if not is_digest or (rows is not None and rows.shape != (study.sizes["case"],)):
        raise BDLError("the numbers or the order of its rows cannot be read")
    return Numbering(None if rows is None else rows.astype(np.int64), str(order))


def _was_numbered(study: xr.Dataset, ids: pd.Index) -> bool:
    """Whether an older trace's ids are positions. Format 1 does not say, but they start at 0."""
    if ids.empty or ids.dtype.kind != "i":
        return False
    return "fingerprints" in study or (study.attrs.get("bdl_format") == 1 and ids[0] == 0)


def _order_of_states(codes: np.ndarray, ids: pd.Index, states: Mapping[str, Sequence[str]]) -> str:
    columns = {
        variable: pd.Categorical.from_codes(column, list(states[variable]))
        for variable, column in zip(states, codes.T, strict=True)
    }
    binned = [at for at, scale in enumerate(states.values()) if isinstance(scale, Bins)]
    return order_of(Table(pd.DataFrame(columns)), Roster(ids, None, None, None), binned)


def _weights(study: xr.Dataset) -> np.ndarray | None:
    if "weights" not in study:
        return None
    weights = study["weights"].to_numpy()
    is_numeric = study["weights"].dims == ("case",) and weights.dtype.kind in "fiu"
    if not is_numeric or not (np.isfinite(weights) & (weights >= 0)).all():
        raise BDLError("its survey weights are negative, or are not numbers")
    return weights.astype(float)


def case_coordinate(cases: Cases) -> np.ndarray:
    return cases.ids.to_numpy(dtype=np.int64 if cases.ids.dtype.kind in "iu" else str)
