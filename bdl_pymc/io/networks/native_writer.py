"""Writing the native format: a net, or a study file with a comment on each choice.

tomlkit spells each key and value. The lines are then simply joined, because its documents take
minutes to gather a few hundred dotted keys, and a table has one for each row.
"""

import itertools
import math
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
import tomlkit

from bdl_pymc.data.scales import Bins, Ordered
from bdl_pymc.files import SEAL
from bdl_pymc.network.beliefnet import BeliefNet
from bdl_pymc.network.tables.pooled import Pooled
from bdl_pymc.network.variable import DEFAULT_COST, FLAT_COUNT

FORMAT = 4

type Section = list[str]

_WIDTH = 100
_SETTINGS = {
    "question": "What the study is for. Plans narrow its interval, and the report leads with it.",
    "id_column": "The column that names each case. Worklists use it.",
    "count_column": "The column that says how many cases each row stands for.",
    "weight_column": "Survey weights: questions are answered for the population.",
    "cluster_column": "Cases in one cluster are not taken as independent.",
    "strata_column": "The strata in which the survey drew its clusters or cases.",
    "probability_column": "The column of the probabilities with which cases were tested.",
    "per_cluster": "These have one value for a whole cluster, which is bought once.",
    "keep": "These columns predict the others, whatever else they look like.",
    "recut": "These numbers had few results or none, so each fit chooses their cut points afresh.",
    "dates": 'Columns of dates, with the order of their parts: "dmy", "mdy", "ymd" or "evident".',
    "levels": "The order of these columns' levels. The first is a regression's reference.",
    "adjust": "The confounders for which do() adjusts.",
    "corrected": "Answers allow for who was tested, and so need not trust the net.",
    "new_cases": "Whether a plan may enrol new cases: true, false, or at most how many.",
    "enrolment_cost": "The price of enrolling one new case, on top of its cells.",
    "explore": "This share of each budget is spent at random, so that every cell has a chance.",
    "missing": 'Codes that stand for an empty cell, by column; "*" means every column.',
    "spellings": "Other ways in which a column spells its states.",
    "literal": "These values mean what they say, though they look like codes for an empty cell.",
    "applies": "A column is bought and filled in only where its condition holds.",
}
_PRIOR = (
    "Each variable below is a regression on its parents and on the columns listed, or else is "
    "pooled: a row with few cases then follows a regression on its parents."
)
_UNDECIDED = (
    "The arcs from these parents might point the other way. To decide one, delete it from this "
    "list. To turn it, also make this variable a parent of that one instead."
)


def write(net: BeliefNet) -> str:
    if net.graph:
        settings = {name: value for name, value in asdict(net.graph).items() if value is not None}
        graph = [_heading("graph"), *itertools.starmap(_line, settings.items())]
        variables = [[*_states(net, v), *_cost(net, v)] for v in net.variables]
        return _document([*_study(net.study.to_plain(), {}), graph, *variables])
    shared, defaults = _shared_prior(net)
    variables = [_variable(net, v, defaults[v]) for v in net.variables]
    return _document([*_study(net.study.to_plain(), {}), shared, *variables])


def commented(net: BeliefNet, reasons: Mapping[str, list[str]], left_out: list[str]) -> str:
    """As `bdl init` writes it. `reasons` are by variable, and `left_out` is on the other columns.

    Settings that a user is likely to change are shown even where they have their default.
    """
    settings = net.study.to_plain()
    settings |= {name: getattr(net.study, name) for name in ("new_cases", "enrolment_cost")}
    settings.setdefault("missing", {})
    notes = {name: [text] for name, text in _SETTINGS.items()} | {"left_out": left_out}
    shared, defaults = _shared_prior(net)
    sections = [*_study(settings, notes), [*_comment(_PRIOR), *shared]]
    for name in net.variables:
        lines = _variable(net, name, defaults[name])
        if net.costs[name] == DEFAULT_COST:
            lines.append(_line("cost", DEFAULT_COST))
        sections.append([*_comment(" ".join(reasons[name])), *lines])
    return _document(sections)


def _document(sections: Iterable[Section]) -> str:
    whole = [[_line("format", FORMAT)], *sections, _comment(SEAL)]
    return "\n\n".join(map("\n".join, whole)) + "\n"


def _study(settings: Mapping[str, Any], notes: Mapping[str, list[str]]) -> list[Section]:
    """A setting that is a mapping has a section of its own."""
    sections = [[_heading("study")]]
    for name, value in settings.items():
        comment = _comment(*notes.get(name, []))
        if isinstance(value, Mapping):
            lines = itertools.starmap(_line, value.items())
            sections.append([_heading("study", name), *comment, *lines])
        else:
            sections[0] += [*comment, _line(name, value)]
    return sections if settings else []


def _shared_prior(net: BeliefNet) -> tuple[Section, Mapping[str, float | str]]:
    """The section [prior], and the count or the kind's key that it gives each variable."""
    counts = {v: own for v, own in net.prior.items() if isinstance(own, np.ndarray)}
    if not counts:
        shared = [_heading("prior"), _line(Pooled.key, True)]
        return shared, dict.fromkeys(net.variables, Pooled.key)
    strength = float(f"{next(iter(counts.values())).sum():.12g}")
    bdeu = {v: strength / math.prod(net.shape(v)) for v in net.variables}
    is_bdeu = all(v in counts and np.all(counts[v] == count) for v, count in bdeu.items())
    if is_bdeu and set(bdeu.values()) != {FLAT_COUNT}:
        return [_heading("prior"), _line("strength", strength)], bdeu
    return [_heading("prior"), _line("count", FLAT_COUNT)], dict.fromkeys(net.variables, FLAT_COUNT)


def _states(net: BeliefNet, variable: str) -> Section:
    states, lines = net.states[variable], [_heading("variables", variable)]
    if isinstance(states, Bins):
        lines.append(_line(*states.to_plain().popitem()))
    else:
        lines.append(_line("states", states))
        if isinstance(states, Ordered):
            lines.append(_line("ordered", True))
    return lines


def _cost(net: BeliefNet, variable: str) -> Section:
    return [] if net.costs[variable] == DEFAULT_COST else [_line("cost", net.costs[variable])]


def _variable(net: BeliefNet, variable: str, default_prior: float | str) -> Section:
    lines = _states(net, variable)
    if net.parents[variable]:
        lines.append(_line("parents", net.parents[variable]))
    if undecided := [parent for parent, child in net.undecided if child == variable]:
        lines += [*_comment(_UNDECIDED), _line("undecided", undecided)]
    lines += _cost(net, variable)
    lines += _prior(net, variable, default_prior)
    if net.tables is not None:
        lines += itertools.starmap(_line, _rows(net, variable, "table", net.tables[variable]))
    return lines


def _prior(net: BeliefNet, variable: str, default: float | str) -> Iterator[str]:
    """A kind of table is written under its key, and what it holds says in which form."""
    plain = net.specification[variable].prior.to_plain()
    ((key, value),) = plain.items() if isinstance(plain, dict) else [("prior", plain)]
    table = np.asarray(value)
    if table.dtype == bool:  # a switch, or the entries that are possible
        if key != default:
            yield _line(key, True)
        allowed = np.broadcast_to(table, net.shape(variable))
        for label, row in _rows(net, variable, "impossible", allowed):
            if impossible := [
                s for s, is_on in zip(net.states[variable], row, strict=True) if not is_on
            ]:
                yield _line(label, impossible)
    elif key == "prior" and np.all(table == table.flat[0]):
        if table.flat[0] != default:
            yield _line(key, table.flat[0].item())
    elif table.dtype == float and table.shape == net.shape(variable):
        yield from itertools.starmap(_line, _rows(net, variable, key, table))
    else:
        yield _line(key, value)


def _rows(
    net: BeliefNet, variable: str, key: str, table: np.ndarray
) -> Iterator[tuple[tuple[str, ...], list[Any]]]:
    """Each row of a table, under a dotted key that names its parents' states."""
    labels = itertools.product([key], *(net.states[parent] for parent in net.parents[variable]))
    return zip(labels, table.reshape(-1, table.shape[-1]).tolist(), strict=True)


def _heading(*names: str) -> str:
    return f"[{tomlkit.key(names).as_string()}]"


def _line(key: str | Sequence[str], value: Any) -> str:
    return f"{tomlkit.key(key).as_string()} = {tomlkit.item(_tidy(value)).as_string()}"


def _tidy(value: Any) -> Any:
    """Whole numbers are written as a person would write them: 5, and not 5.0."""
    if isinstance(value, list | tuple):
        return list(map(_tidy, value))
    is_whole = isinstance(value, float) and value.is_integer() and abs(value) < 2**53
    return int(value) if is_whole else value


def _comment(*paragraphs: str) -> Section:
    """A column's name may hold a line break, which would end the comment."""
    plain = ("".join(c if c.isprintable() else " " for c in text) for text in paragraphs)
    return [f"# {line}" for text in plain for line in textwrap.wrap(text, _WIDTH - 2)]
