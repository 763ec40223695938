"""Which case of the table each line of a worklist means, and whether it is still the same one.

Positions look like ids, and ids like other columns of numbers. Taking one for another would put
every result in the wrong row, so whatever a check does not settle is refused.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from bdl_pymc.data.cases import COUNT_NAMES, Net, encode_column, with_id_column, with_named_states
from bdl_pymc.data.labels import folded, label
from bdl_pymc.data.row_order import is_in_order, row_names, row_numbers
from bdl_pymc.data.scales import Bins
from bdl_pymc.data.settling import respelled
from bdl_pymc.data.study import Study
from bdl_pymc.data.table import NEW_CASE, OWN_PLAN_COLUMN, MissingCodes, Roster, Table, roster
from bdl_pymc.data.worklists.lines import Check, Result, texts
from bdl_pymc.data.worklists.old_checks import old_checks_hold
from bdl_pymc.data.worklists.purchases import new_case_ids
from bdl_pymc.errors import listing, warn

_PLACE = re.compile(r"row \d+( #\d+)?|index -?\d+")
_GIVE_OPTION = "Give the option that you fitted with, or --by-position if there was none."
_MAY_BE_IDS = f"The worklist's cases could be the ids here (--id-column). {_GIVE_OPTION}"
_MAY_BE_COUNTS = f"This looks like a count column (--count-column). {_GIVE_OPTION}"


def planned_cases(
    table: Table,
    study: Study,
    net: Net | None,
    worklist: Table,
    results: list[Result],
    by_position: bool,
) -> Roster:
    """Return the table's cases, under the ids that the worklist was planned with."""
    variables = [*net.variables, *net.covariates] if net else [r.variable for r in results]
    by_digest = [result for result in results if result.is_by_position]
    others = [result for result in results if not (result.is_by_position or result.is_new)]
    is_settled = by_digest or study.id_column or by_position or any(map(_is_bare_place, others))
    if by_digest:
        cases = _unmoved_cases(table, study, net, worklist, by_digest)
    elif is_settled:
        cases = _cases_by(study.id_column, table, study)
    else:
        cases = _found_cases(table, study, variables, others)
        _refuse_rival_ids(table, cases, variables, others)
    if others and not by_position and cases.id_column is None:
        _refuse_forgotten_option(table, cases, variables, others)
    return cases


def _cases_by(id_column: str | None, table: Table, study: Study) -> Roster:
    return roster(table, id_column, study.count_column, len(table.names))


def _unmoved_cases(
    table: Table, study: Study, net: Net | None, worklist: Table, results: list[Result]
) -> Roster:
    checks = [(result.spellings[-1], result.check) for result in results if result.check]
    old = {case: check.old for case, check in checks if check.old}
    for id_column in dict.fromkeys([study.id_column, None]):  # the fit may not have used it
        cases = _cases_by(id_column, table, study)
        orders = {check.order for _, check in checks if check.order}
        if cases.id_column is not None:  # `record` kept these, with the ids that they stood for
            orders -= set(" ".join(texts(table, OWN_PLAN_COLUMN)).split())
        for view in _views(table, study, net):
            is_ordered = all(is_in_order(view, cases, order) for order in orders)
            if is_ordered and (not old or old_checks_hold(view, cases, old)):
                return cases
    raise worklist.error(
        "Its cases are row numbers, and the table's rows have been sorted, added, deleted or "
        "changed since the plan. Nothing was recorded. Put the rows and columns back as they "
        "were fitted, and give the same net and options. If you only corrected cells and no row "
        "has moved, delete the worklist's column bdl_check."
    )


def _views(table: Table, study: Study, net: Net | None) -> Iterator[Table]:
    """Yield the table as the fit may have seen it: as typed, without its codes, or with bins."""
    yield table
    table = with_named_states(table, net.states if net else {})
    variables = [*net.variables, *net.covariates] if net else table.names
    table = respelled(MissingCodes(table, study.missing).emptied(variables), study)
    yield table
    if net is not None:
        frame = table.frame.copy(deep=False)
        for variable, position in table.find(net.variables).items():
            if isinstance(states := net.states[variable], Bins):
                codes = encode_column(net, variable, table, position, {})
                frame.isetitem(position, pd.Categorical.from_codes(codes, list(states)))
        yield replace(table, frame=frame)


def _found_cases(
    table: Table, study: Study, variables: Sequence[str], results: list[Result]
) -> Roster:
    """Know the cases by the id column that the reader finds, unless the lines mean positions."""
    cases = _cases_by(with_id_column(study, table, variables).id_column, table, study)
    unchecked = [result for result in results if result.check is None]
    if not unchecked:
        return cases
    by_position = _cases_by(None, table, study)
    ids, positions = _id_texts(cases), _id_texts(by_position)
    if ids == positions or not all(_are_among(unchecked, positions)):
        return cases
    if any(_are_among(unchecked, ids)):
        raise table.error(_MAY_BE_IDS, None, cases.id_column)
    return by_position


def _refuse_rival_ids(
    table: Table, cases: Roster, variables: Sequence[str], results: list[Result]
) -> None:
    """Refuse if the worklist's cases could as well be the values of another column."""
    if not results:
        return
    for position, cells in _other_columns(table, cases, variables):
        names_each_row = len(set(cells)) == len(cells)
        if names_each_row and all(_are_among(results, cells)) and cells != _id_texts(cases):
            raise table.error(_MAY_BE_IDS, None, position)


def _refuse_forgotten_option(
    table: Table, cases: Roster, variables: Sequence[str], results: list[Result]
) -> None:
    """Refuse lines with no digest, in a table with no ids, if an option seems forgotten."""
    if table.source and any(result.check for result in results):
        raise table.error(f"The worklist names its cases by id (--id-column). {_GIVE_OPTION}")
    for position, cells in _other_columns(table, cases, variables):
        are_counts = all(map(str.isdigit, cells)) and set(cells) - {"1"}
        if cases.counts is None and folded(table.names[position]) in COUNT_NAMES and are_counts:
            raise table.error(_MAY_BE_COUNTS, None, position)


def _other_columns(
    table: Table, cases: Roster, variables: Sequence[str]
) -> Iterator[tuple[int, list[str]]]:
    taken = {*table.find(variables).values(), cases.id_column, cases.count_column}
    for position, name in enumerate(table.names):
        if position not in taken and name not in table.unnamed:
            yield position, list(map(label, table.column(position)))


def _id_texts(cases: Roster) -> list[str]:
    return cases.ids.astype(str).tolist()


def _are_among(results: list[Result], ids: list[str]) -> list[bool]:
    known = set(ids)
    return [not known.isdisjoint(result.spellings) for result in results]


def _is_bare_place(result: Result) -> bool:
    """Say whether a line reads like "row 7" and has no check, so it is taken at its word."""
    return result.check is None and bool(_PLACE.fullmatch(folded(result.listed_as)))


def _by_place(table: Table, cases: Roster) -> dict[str, str]:
    ids, rows = _id_texts(cases), row_numbers(table, cases)
    by_row = {} if rows is None else dict(zip(row_names(rows, range(len(ids))), ids, strict=True))
    return by_row | {f"index {case}": case for case in ids}


def _enrolling_plans(table: Table, cases: Roster) -> dict[str, str]:
    """Give, for each id, the tag of the plan that enrolled its case, or "" if there is none."""
    tags = np.array(texts(table, OWN_PLAN_COLUMN), dtype=object)
    return dict(zip(map(str, cases.ids), cases.expand(tags), strict=True))


def with_new_case_named(
    table: Table, cases: Roster, worklist: Table, results: list[Result]
) -> list[Result]:
    """Give all the lines for a ranking's "new" one id, which no other case has.

    Only the tag of a written worklist can show that their case was enrolled by an earlier
    recording. Equal results cannot, since two subjects may well have the same.
    """
    unnamed = [result for result in results if result.is_unnamed]
    if not unnamed:
        return results
    tags = {result.plan for result in unnamed if result.plan}
    if len(tags) > 1:
        raise worklist.error(
            f"Its lines for the case {NEW_CASE!r} come from several worklists, and so may be "
            "different subjects. Record each list by itself."
        )
    tag = tags.pop() if tags else ""
    plan_of = _enrolling_plans(table, cases)
    enrolled = [case for case, plan in plan_of.items() if tag and plan == tag]
    if enrolled:
        name = enrolled[0]
    else:
        listed = [folded(result.spellings[0]) for result in results]
        name = next(new_case_ids(pd.Index([*plan_of, *listed])))
    check = Check(plan=tag) if tag else None
    return [
        result._replace(spellings=(name,), check=check) if result.is_unnamed else result
        for result in results
    ]


def case_ids(table: Table, cases: Roster, worklist: Table, results: list[Result]) -> dict[int, str]:
    """Give, for each line of the worklist, the id that its case has in the table, or will have."""
    plan_of = _enrolling_plans(table, cases)
    listed = _by_place(table, cases) if any(map(_is_bare_place, results)) else {}
    ids, renamed = {}, {}
    for result in results:
        name = _spelling(result, plan_of, listed, worklist, cases)
        if result.plan and result.tagged_id in plan_of:
            name = result.tagged_id
        elif result.plan and plan_of.setdefault(name, result.plan) != result.plan:
            if not plan_of[name]:
                raise worklist.error(
                    f"The table already has a case {name}, and no {OWN_PLAN_COLUMN} says which "
                    "plan enrolled it. If it is this same subject, empty this line's check. If "
                    "not, give this one an unused name of the same form.",
                    result.row,
                )
            renamed[name] = result.tagged_id
            name = result.tagged_id
        ids[result.row] = name
    if renamed:
        changes = listing(f"{old} is recorded as {new}" for old, new in renamed.items())
        warn(f"Another plan has used the same names for other new cases, so {changes}.")
    return ids


def _spelling(
    result: Result, known: dict[str, str], listed: dict[str, str], worklist: Table, cases: Roster
) -> str:
    typed = result.spellings[0]
    for spelling in (*result.spellings, listed.get(folded(typed))):
        if spelling in known:
            return spelling
    if result.is_new:
        return folded(typed)
    hint = "Was a row deleted? Give the id and count columns that you fitted with."
    if cases.id_column is not None:
        alike = [name for name in known if folded(name).lstrip("0") == folded(typed).lstrip("0")]
        hint = f"Did a spreadsheet change {alike[0]!r}?" if alike else hint
    raise worklist.error(f"The table has no case {result.listed_as!r}. {hint}", result.row)
