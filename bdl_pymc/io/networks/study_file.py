"""A study file as `bdl init` writes it: the native format, with a comment on each choice."""

import textwrap
from collections.abc import Iterable, Mapping

from bdl_pymc.io.networks.native_writer import Section, assignment, document, sections
from bdl_pymc.network.beliefnet import BeliefNet
from bdl_pymc.network.variable import DEFAULT_COST

_WIDTH = 100
_SETTINGS = {
    "question": "What the study is for. Plans narrow its interval, and the report leads with it.",
    "id_column": "The column that names each case. Worklists use it.",
    "count_column": "The column that says how many cases each row stands for.",
    "weight_column": "Survey weights: questions are answered for the population.",
    "new_cases": "Whether a plan may enrol new cases: true, false, or at most how many.",
    "enrolment_cost": "The price of enrolling one new case, on top of its cells.",
    "explore": "This share of each budget is spent at random, so that every cell has a chance.",
}
_MISSING = 'Codes that stand for an empty cell, by column; "*" means every column.'
_PRIOR = (
    "In a pooled table, a row with few cases follows a regression on its parents. Each variable "
    "below has all earlier ones as parents, so the graph assumes nothing about the answer."
)


def commented(net: BeliefNet, reasons: Mapping[str, list[str]], left_out: list[str]) -> str:
    """`net` is pooled and has a study. `reasons` are by variable, and `left_out` is on the rest."""
    study = ["[study]"]
    always = {name: getattr(net.study, name) for name in ("new_cases", "enrolment_cost")}
    settings = net.study.to_plain() | always
    missing = settings.pop("missing", {})
    for name, value in settings.items():
        notes = left_out if name == "left_out" else [_SETTINGS.get(name, "")]
        study += [*_comment(notes), assignment(name, value)]
    codes = ["[study.missing]", *_comment([_MISSING])]
    codes += [assignment(name, own) for name, own in missing.items()]

    prior, *variables = sections(net)
    parts = [study, codes, [*_comment([_PRIOR]), *prior]]
    for name, lines in zip(net.variables, variables, strict=True):
        if net.costs[name] == DEFAULT_COST:  # shown, so that it can be changed
            lines.append(assignment("cost", DEFAULT_COST))
        parts.append([*_comment([" ".join(reasons[name])]), *lines])
    return document(net.file_format, parts)


def _comment(paragraphs: Iterable[str]) -> Section:
    """A column's name may hold a line break, which would end the comment."""
    plain = ("".join(c if c.isprintable() else " " for c in text) for text in paragraphs)
    return [f"# {line}" for text in plain for line in textwrap.wrap(text, _WIDTH - 2)]
