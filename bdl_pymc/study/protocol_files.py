"""Protocols as JSON files, in which variables and states go by their names."""

import itertools
import json
import math
from collections.abc import Mapping
from typing import Any

from bdl_pymc.buying.protocol import PredictedWidth, Protocol
from bdl_pymc.buying.rules import Branch, Rule, Step
from bdl_pymc.errors import BDLError, listing
from bdl_pymc.files import SEAL, PathLike, as_path, read_bytes, sealed, unless_sealed, write_bytes
from bdl_pymc.network.beliefnet import BeliefNet
from bdl_pymc.validation import checked_price

FORMAT = 3  # adds the covariates
PROTOCOL = "protocol"  # its kind, for the seal
FORMAT_KEY = "bdl_protocol"
MAX_BYTES = 200_000_000
_FIGURES = ("budget", "cost_per_case", "expected_kl", "predicted_kl", "mcse", "lead", "gap")
_TOTAL_TOLERANCE = 1e-6


def write_protocol(protocol: Protocol, path: PathLike, *, overwrite: bool = False) -> None:
    """Save a protocol as JSON. A failed write leaves any earlier file as it was.

    Parameters
    ----------
    protocol
        The result of `design_protocol`.
    path
        The file to write.
    overwrite
        Replace the file even if it is anything but an unedited protocol.

    Examples
    --------
    >>> import bdl_pymc as bdl
    >>> idata = bdl.fit(bdl.BeliefNet({"A": ["no", "yes"]}), None, "exact", random_seed=1)
    >>> bdl.write_protocol(bdl.design_protocol(idata, 100), "protocol.json")
    """
    if not isinstance(protocol, Protocol):
        raise BDLError(
            f"Expected the result of `design_protocol`, not a {type(protocol).__name__}."
        )
    figures = {name: getattr(protocol, name) for name in _FIGURES}
    plain = {
        FORMAT_KEY: FORMAT,
        "rule": _plain_rule(protocol.first, protocol.net),
        **_finite(figures),
        "loss": protocol.loss,
        "widths": {question: width._asdict() for question, width in protocol.widths.items()},
        "covers": protocol.covers,
        "notes": protocol.notes,
        "covariates": protocol.covariates,
        "net": protocol.net.to_dict() | {"costs": _finite(protocol.net.costs)},
        "seal": SEAL,
    }
    text = json.dumps(plain, indent=1, ensure_ascii=False) + "\n"
    write_bytes(path, sealed(text.encode(), PROTOCOL), unless_sealed(PROTOCOL), overwrite)


def read_protocol(path: PathLike) -> Protocol:
    """Load a protocol that `write_protocol` or `bdl protocol` saved.

    Parameters
    ----------
    path
        The JSON file to read.

    Returns
    -------
    Protocol
        The protocol, as `design_protocol` returned it.

    Examples
    --------
    >>> import bdl_pymc as bdl
    >>> idata = bdl.fit(bdl.BeliefNet({"A": ["no", "yes"]}), None, "exact", random_seed=1)
    >>> bdl.write_protocol(bdl.design_protocol(idata, 100), "protocol.json")
    >>> bdl.read_protocol("protocol.json").choices({})
    {'A': 1.0}
    """
    content = read_bytes(as_path(path), MAX_BYTES)
    try:
        return _protocol_of(json.loads(content))
    except BDLError as error:
        raise BDLError(f"{path}: {error}") from None
    except (ValueError, KeyError, TypeError, IndexError, AttributeError, RecursionError) as error:
        raise BDLError(
            f"{path} is not a protocol, or is damaged. `bdl protocol` writes one."
        ) from error


def _protocol_of(plain: Any) -> Protocol:
    if plain[FORMAT_KEY] > FORMAT:
        raise BDLError(
            f"This protocol has format {plain[FORMAT_KEY]}, but this version reads formats up to "
            f"{FORMAT}. Upgrade bdl_pymc."
        )
    net = BeliefNet(**plain["net"] | {"costs": _infinite(plain["net"]["costs"])})
    figures = _infinite({name: plain[name] for name in _FIGURES})
    if net.tables is None or not figures["cost_per_case"] > 0:
        raise BDLError("The protocol has lost its net's tables, or its cost.")
    covariates = plain.get("covariates")
    if covariates is not None:
        for name, state in covariates.items():
            net.state_index(name, state)  # refuses one that the net lacks
    return Protocol(
        net=net,
        first=_rule_of(plain["rule"], net, frozenset()),
        loss=str(plain["loss"]),
        widths={question: PredictedWidth(**width) for question, width in plain["widths"].items()},
        covers=str(plain["covers"]),
        notes=tuple(map(str, plain["notes"])),
        covariates=covariates,
        **figures,
    )


def _finite(numbers: Mapping[str, float]) -> dict[str, float | None]:
    """JSON has no infinity, so null stands for it."""
    return {name: value if math.isfinite(value) else None for name, value in numbers.items()}


def _infinite(numbers: Mapping[str, float | None]) -> dict[str, Any]:
    return {name: math.inf if value is None else float(value) for name, value in numbers.items()}


def _plain_rule(rule: Rule, net: BeliefNet) -> list[dict[str, Any]]:
    steps = []
    for step in rule:
        branches = []
        for branch in step.branches:
            named = ((net.variables[variable], states) for variable, states in branch.condition)
            when = {name: [net.states[name][state] for state in states] for name, states in named}
            branches.append({"when": when, "rule": _plain_rule(branch.rule, net)})
        names = [net.variables[variable] for variable in step.measure]
        steps.append({"chance": step.chance, "measure": names, "then": branches})
    return steps


def _rule_of(plain: Any, net: BeliefNet, measured: frozenset[str]) -> Rule:
    steps = []
    for step in plain:
        names, branches = step["measure"], []
        if len(measured.union(names)) < len(measured) + len(names):
            raise BDLError(f"The step that measures {listing(names)} measures something twice.")
        for branch in step["then"]:
            condition = tuple(
                (net.index(name), tuple(net.state_index(name, state) for state in states))
                for name, states in branch["when"].items()
            )
            branches.append(Branch(condition, _rule_of(branch["rule"], net, measured.union(names))))
        inclusion = checked_price("A step's chance", step["chance"])
        steps.append(Step(inclusion, tuple(map(net.index, names)), tuple(branches)))
        if branches and not _covers_each_result_once(steps[-1], net):
            raise BDLError(f"Any results of {listing(names)} must lead to exactly one rule.")
    total = sum(step.chance for step in steps)
    if abs(total - 1) > _TOTAL_TOLERANCE:
        raise BDLError(f"The chances of a rule add up to {total:g}, and not to 1.")
    return tuple(step for step in steps if step.chance > 0)


def _covers_each_result_once(step: Step, net: BeliefNet) -> bool:
    conditions, cards = [dict(branch.condition) for branch in step.branches], net.layout.cards
    overlap = any(
        all(set(one[v]) & set(other[v]) for v in one.keys() & other.keys())
        for one, other in itertools.combinations(conditions, 2)
    )
    shares = (math.prod(len(set(when[v])) / cards[v] for v in when) for when in conditions)
    is_measured = all(when.keys() <= set(step.measure) for when in conditions)
    return is_measured and not overlap and math.isclose(sum(shares), 1)
