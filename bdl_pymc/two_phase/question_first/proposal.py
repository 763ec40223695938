"""`net_for`: a net for a question that uses every column, with the reason for each choice.

What is costly, or is asked about and has gaps, is a variable. Each variable is a regression on the
variables that are seen more often, and on all the other columns as covariates. Nothing is selected,
since any column may have decided who was tested.
"""

import math
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bdl_pymc.constants import MANY_GAPS
from bdl_pymc.data.cases import encode_table, open_cases, states_from_table
from bdl_pymc.data.cells import opposite, says_no_value, state_meant
from bdl_pymc.data.formats.sources import TableSource
from bdl_pymc.data.id_column import names_a_case
from bdl_pymc.data.labels import column_key, find_state, label, natural_order
from bdl_pymc.data.measurements import amounts_in, normal_cuts
from bdl_pymc.data.scales import Numbers, Ordered
from bdl_pymc.data.settling import doubts_about_codes, refuse_doubts, settled, value_counts
from bdl_pymc.data.study import Study
from bdl_pymc.data.table import SURVEY_WEIGHTS, may_name_weights
from bdl_pymc.errors import BDLError, listing, suggest, warn
from bdl_pymc.network.beliefnet import BeliefNet
from bdl_pymc.network.tables.pooled import Pooled
from bdl_pymc.network.tables.regression import Regression
from bdl_pymc.network.variable import DEFAULT_COST, checked_costs
from bdl_pymc.questions.applicability import does_not_apply
from bdl_pymc.questions.binding import all_queries
from bdl_pymc.questions.grammar import Call, estimands_in, parse
from bdl_pymc.questions.outline import outline
from bdl_pymc.two_phase.question_first.columns import ColumnProfile, describe_left_out
from bdl_pymc.two_phase.question_first.leaks import leak_in
from bdl_pymc.validation import as_tuple

_BINS, _FEW_BINS = 12, 6  # for the net's guesses at a number; fewer where there are several
_CASES_A_BIN = 8
_MOST_JOINT_STATES = 200  # of a question's variables; past that, its small gaps stay in covariates
# A regression holds its whole table for each case, so among many variables not all can be parents.
_MOST_ENTRIES = 64
_FEW_SUBJECTS = 10
_CHANCE = 1e-3
_ON_REQUEST = "on request"


@dataclass(frozen=True)
class Proposal:
    net: BeliefNet
    reasons: dict[str, list[str]]  # by variable
    left_out: dict[str, str]  # by column, why
    notes: list[str]  # on how the table was read


def net_for(
    question: str | Sequence[str],
    cases: TableSource,
    adjust: Sequence[str] = (),
    states: Mapping[str, Any] | None = None,
    costs: Mapping[str, float] | None = None,
    *,
    leave_out: Sequence[str] = (),
    **study: Any,
) -> BeliefNet:
    """Build a net for a question, from every column of a table.

    The columns that have a price, or that are asked about and have gaps, become its variables. The
    rest are their covariates, but for ids, free text, and whatever was written after a costly test.
    Its answers are corrected for each case's chance of being tested.

    Parameters
    ----------
    question
        One question, or several.
    cases
        The raw table: a frame or a file.
    adjust
        The common causes for which do() must adjust.
    states
        States, `Ordered` or `Bins` for any column, which then is a variable too.
    costs
        The price of one cell, by column. The default for a variable is 1.
    leave_out
        Columns that must not be used.
    **study
        Other settings for the net to carry, such as `id_column`, and `missing`, `spellings` and
        `literal` as in `read_cases`. `applies` gives the condition under which a column applies,
        as {"cigarettes": "smoker=yes"}.

    Returns
    -------
    BeliefNet
        A net with regression tables, ready for `fit`.

    Examples
    --------
    >>> import bdl_pymc as bdl
    >>> _, cases = bdl.load_example("wilms")
    >>> net = bdl.net_for("P(central=unfavourable)", cases)
    >>> net.variables, sorted(net.covariates)
    (('central',), ['age', 'local', 'relapse', 'stage'])
    """
    settings = Study.of(study | {"question": question})
    proposal = propose(cases, settings, adjust, states, costs, leave_out)
    unasked = {name: why for name, why in proposal.left_out.items() if why != _ON_REQUEST}
    for sentence in describe_left_out(unasked):
        warn(sentence)
    return proposal.net


def propose(
    source: TableSource,
    study: Study,
    adjust: Sequence[str] = (),
    states: Mapping[str, Any] | None = None,
    costs: Mapping[str, float] | None = None,
    leave_out: Sequence[str] = (),
) -> Proposal:
    if not study.question:
        raise BDLError('Give a question, such as "P(relapse=yes | stage=IV)".')
    for what, given in (("states", states), ("costs", costs)):
        if not isinstance(given, Mapping | None):
            raise BDLError(f"`{what}` must map columns to their {what}, but is {given!r:.80}.")
    columns = _Columns(
        source, study, _names(adjust, "`adjust`"), dict(states or {}), dict(costs or {})
    )
    left_out = columns.unusable(_names(leave_out, "`leave_out`") + study.left_out)
    columns.ask_about_the_cells()
    columns.ask_about_the_design(left_out)
    roles = columns.variables()
    covariates = columns.covariates(roles, left_out)
    found = columns.states(list(roles))
    # A priced number that every case has stays a number, and a new case pays for it on enrolment.
    fees = [columns.costs.get(name, 0) for name in set().union(*covariates.values())]
    priors = {
        name: Regression(predictors) if predictors and len(found[name]) > 1 else Pooled()
        for name, predictors in covariates.items()
    }
    net = BeliefNet(
        found,
        _parents(found, columns.asked),
        priors,
        {name: columns.costs.get(name, DEFAULT_COST) for name in roles},
        study=columns.study.but(
            left_out=list(left_out),
            adjust=columns.adjust,
            corrected=True,
            per_cluster=columns.study.per_cluster or list(filter(columns.is_per_cluster, roles)),
            enrolment_cost=study.enrolment_cost + sum(filter(math.isfinite, fees)),
        ),
    )
    # A state that the table lacks, or a regression that is too large, is refused now.
    cases = encode_table(net, columns.table, net.study).cases
    does_not_apply(net, cases)
    all_queries(net.for_cases(cases.covariates), study.question)
    columns.warn_of_doubts(net)
    reasons = {name: [role, columns.reason(name, found[name])] for name, role in roles.items()}
    return Proposal(net, reasons, left_out, columns.table.notes)


def _names(given: Any, what: str) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else as_tuple(given, what)


def _parents(states: Mapping[str, Sequence[str]], asked: set[str]) -> dict[str, list[str]]:
    """Give each variable as many earlier ones as fit for parents, the question's first."""
    names, parents = list(states), {}
    for place, name in enumerate(names):
        chosen: list[str] = []
        entries = len(states[name])
        for other in sorted(names[:place], key=lambda other: other not in asked):
            if not chosen or entries * len(states[other]) <= _MOST_ENTRIES:
                chosen.append(other)
                entries *= len(states[other])
        parents[name] = sorted(chosen, key=names.index)
    return parents


class _Columns:
    """A table's columns, with what the user has said of them."""

    def __init__(
        self,
        source: TableSource,
        study: Study,
        adjust: tuple[str, ...],
        given: dict[str, Any],
        costs: dict[str, float],
    ) -> None:
        self.adjust, self.given = adjust, given
        # The question cannot be parsed before the headings are known, but its words will do.
        texts = [*study.question, *study.applies.values()]
        not_ids = [*adjust, *given, *costs, *re.findall(r"\w+", " ".join(texts))]
        table, study, headings = open_cases(
            source, study, not_ids=not_ids, skips_repeated=True, missing=study.missing
        )
        names = list(dict.fromkeys([*headings, *given, *table.repeated]))
        self.outlines = [outline(text, names) for text in study.question]
        self._uses = [outline(text, names) for text in texts]
        self.asked = {name for use in self._uses for name in use.variables}
        self._is_of_numbers = any(
            isinstance(estimand, Call)
            for text in texts
            for estimand in estimands_in(parse(text, names))
        )
        prices = checked_costs(dict.fromkeys(names, DEFAULT_COST), costs)
        self.costs = {name: prices[name] for name in costs}
        self._check_adjusters(names)
        table.find([*self.wanted])  # a heading that is repeated cannot be used
        for name in [*study.applies, *study.literal.keys() - {"*"}]:
            if name not in names:
                raise BDLError(f"There is no column {name!r}. {suggest(name, names)}")

        # A state that the question names is a state, whatever it looks like.
        self.study = study.but(
            literal={name: list(filter(says_no_value, self._named(name))) for name in self.asked}
        )
        for_sale = {name for name, price in self.costs.items() if math.isfinite(price)}
        self._in_use = [n for n in headings if n in self.asked | for_sale and n not in given]
        self.table = settled(table, self._in_use, self.study)
        positions = self.table.find(headings)
        self.all = {name: ColumnProfile.of(name, self.table, positions[name]) for name in headings}

    def _named(self, name: str) -> list[str]:
        return [state for use in self._uses for state in use.states.get(name, [])]

    def ask_about_the_cells(self) -> None:
        """Stop at any value whose meaning is uncertain, in the columns that the answer rests on."""
        used = [self.all[name] for name in self._in_use]
        words = [
            name
            for name, column in self.all.items()
            if len(column.amounts) > 1
            and len(column.words) == 1
            and column.may_start_with_a_heading
        ]
        is_heading = used and all(column.may_start_with_a_heading for column in used)
        # One word in one column is more likely a result.
        if words and is_heading and len({*words, *self._in_use}) > 1:
            raise self.table.error(
                f"This seems to be another heading row, since only here does {listing(words, 3)} "
                "hold a word. Delete the row or, if it is a case, correct it.",
                0,
            )
        doubts = {
            name: doubts_about_codes(value_counts(self.all[name].cells))
            for name in self.adjust
            if name in self.all and name not in self.given
        }
        for column in used:
            named = self._named(column.name)
            behind = self.table.value_codes.get(column.name, {})
            found = column.doubts(named, behind, self._is_number(column.name))
            # What the question names is meant, though another value may be a spelling of it.
            doubts[column.name] = [
                doubt for doubt in found if doubt.alike or find_state(doubt.value, named) is None
            ]
        refuse_doubts(self.table, self.study, doubts)

    def _check_adjusters(self, names: list[str]) -> None:
        for name in self.adjust:
            if name not in names:
                raise BDLError(f"There is no column {name!r} to adjust for. {suggest(name, names)}")
        outcomes = [name for question in self.outlines for name in question.outcomes]
        exposures = [name for question in self.outlines for name in question.interventions]
        if clash := [name for name in self.adjust if name in outcomes + exposures]:
            raise BDLError(
                f"{listing(clash)} is an outcome or an intervention of the question, so it cannot "
                "also be adjusted for."
            )
        if self.adjust and not exposures:
            warn(
                "The question has no do(), so its answer is not adjusted for "
                f"{listing(self.adjust)}. For an adjusted comparison, write "
                "P(outcome | do(exposure)) in place of the condition."
            )

    @property
    def wanted(self) -> set[str]:
        return {*self.asked, *self.adjust, *self.given, *self.costs}

    def unusable(self, leave_out: tuple[str, ...]) -> dict[str, str]:
        """Return the columns that are left out on sight, each with the reason."""
        for name in leave_out:
            if name not in self.table.names:
                raise BDLError(
                    f"There is no column {name!r} to leave out. {suggest(name, self.all)}"
                )
            if name in self.wanted:
                raise BDLError(
                    f"{name} cannot be left out, since the question or an option names it."
                )
        reasons = {
            name: column.why_unusable()
            for name, column in self.all.items()
            if name not in self.wanted
        }
        reasons |= dict.fromkeys(sorted(self.table.repeated), "several columns have this heading")
        unusable = {name: why for name, why in reasons.items() if why}
        return unusable | dict.fromkeys(leave_out, _ON_REQUEST)

    def ask_about_the_design(self, left_out: dict[str, str]) -> None:
        """To pass over survey weights, or repeated subjects, would give a wrong answer."""
        for name, column in self.all.items():
            if name in self.wanted or left_out.get(name) == _ON_REQUEST:
                continue
            is_repeated = _FEW_SUBJECTS <= len(column.values) < column.seen
            if not self.study.weight_column and SURVEY_WEIGHTS.fullmatch(column_key(name)):
                doubt, flag = "seems to hold survey weights", "weight"
            elif not self.study.cluster_column and is_repeated and self._names_subjects(column):
                doubt = "seems to name subjects or items that have several rows each"
                flag = "cluster"
            else:
                continue
            raise BDLError(
                f"The column {name!r} {doubt}. If so, name it as the {flag} column "
                f"({flag}_column={name!r}, --{flag}-column {shlex.quote(name)}). If not, "
                f"leave it out (leave_out=[{name!r}], --leave-out {shlex.quote(name)})."
            )

    def _names_subjects(self, column: ColumnProfile) -> bool:
        """Tell a column of subjects from one that names each row's match, in a matched cohort."""
        if not names_a_case(column.name) or not self.study.id_column:
            return names_a_case(column.name)
        ids = self.table.column(self.table.require(self.study.id_column, "for the ids")).map(label)
        is_named = ids.isin(column.values).to_numpy()
        cells = column.cells[is_named].map(label).to_numpy(str)
        names_itself = ids[is_named].to_numpy(str) == cells
        return bool(names_itself.sum() < max(_FEW_SUBJECTS, len(names_itself) / 2))

    def is_per_cluster(self, name: str) -> bool:
        """Say whether a variable plainly belongs to the cluster, as a genotype to its subject."""
        if not self.study.cluster_column or name not in self.all or not self.all[name].gaps:
            return False
        cells = self.all[name].as_covariate
        clusters = self.table.column(
            self.table.require(self.study.cluster_column, "for the clusters")
        )
        by_cluster = cells.groupby(clusters.to_numpy()).agg(["count", "nunique", "size"])
        if (by_cluster["nunique"] > 1).any():
            return False
        agreement = (cells.value_counts(normalize=True) ** 2).sum()
        repeats = (by_cluster["count"] - 1).clip(0).sum()
        return bool(agreement**repeats < _CHANCE)

    def variables(self) -> dict[str, str]:
        """Choose the variables, each with its reason, from the most often seen to the least."""
        gaps = dict.fromkeys(self.given, 1.0) | {
            name: column.gaps for name, column in self.all.items()
        }
        roles = {}
        for name, share in gaps.items():
            is_number = name in self.all and self.all[name].is_measurement
            if math.isfinite(self.costs.get(name, math.inf)) and (share or not is_number):
                roles[name] = "It has a price."
            elif name in self.asked and share:
                roles[name] = "It is asked about, and has gaps."
            elif name in self.asked and self._has_ranges(name):
                roles[name] = "It is asked about, and some of its results are ranges."
            elif name in self.adjust and share >= MANY_GAPS and name not in self.study.applies:
                roles[name] = "It is adjusted for, and has many gaps."
            elif name in self.given:
                roles[name] = "It was declared."
        joint_states = 1
        for name in sorted(
            self.asked & set(roles), key=lambda name: (name not in self.costs, -gaps[name], name)
        ):
            count = self._state_count(name)
            if (
                joint_states > 1
                and joint_states * count > _MOST_JOINT_STATES
                and name not in {**self.costs, **self.given}
                and not self._has_ranges(name)
            ):
                del roles[name]
            else:
                joint_states *= count
        outcome = "It is the question's outcome, and nothing that is asked about has gaps."
        roles = roles or {self.outlines[0].outcomes[0]: outcome}
        order = sorted(roles, key=lambda name: (gaps[name], self.costs.get(name, DEFAULT_COST)))
        return {name: roles[name] for name in order}

    def _state_count(self, name: str) -> int:
        """Guess how many states a variable will have."""
        if name not in self.all:
            return 2
        if self.all[name].is_measurement:
            return _FEW_BINS
        return len(self.all[name].values)

    def covariates(self, roles: dict[str, str], left_out: dict[str, str]) -> dict[str, list[str]]:
        """Choose each variable's covariates. Columns that give a result away join `left_out`."""
        cells = {
            name: column.as_covariate for name, column in self.all.items() if name not in left_out
        }
        names = [name for name in cells if name not in roles]
        reasons, chosen = {}, {}
        for variable in reversed(roles):  # what comes with one result is unknown before it too
            for name in names:
                if variable not in cells or name in self.wanted:
                    continue
                if leak := leak_in(cells[name], cells[variable]):
                    reasons[name] = leak.reason
                    if not leak.only_with_result:
                        left_out[name] = leak.reason
            names = [name for name in names if name not in reasons]
            chosen[variable] = names
        used = {name for predictors in chosen.values() for name in predictors}
        left_out |= {name: why for name, why in reasons.items() if name not in used}
        return {
            variable: [name for name in chosen[variable] if name not in left_out]
            for variable in roles
        }

    def states(self, names: list[str]) -> dict[str, Any]:
        numbers = sum(name in self.all and self.all[name].is_measurement for name in names)
        bins = _BINS if numbers == 1 else _FEW_BINS
        found = {name: self._declared(name, bins) for name in names}
        declared = {name: states for name, states in found.items() if states is not None}
        ids, counts = self.study.id_column, self.study.count_column
        states = states_from_table(self.table, names, ids, counts, declared, self.study)
        for name in names:
            if name not in declared and len(states[name]) == 1:  # the other is yet to be seen
                states[name] = sorted([*states[name], opposite(*states[name])], key=natural_order)
            if name not in declared and self.all[name].is_ordered:
                states[name] = Ordered(states[name])
        return states

    def _declared(self, name: str, bins: int) -> Any:
        """Give a variable's states, or None if they are simply its column's values."""
        if name in self.given:
            return self.given[name]
        column, cuts = self.all[name], self._thresholds(name)
        if not self._is_number(name):  # a rare state may not have been seen yet
            states = list(column.values)
            for state in self._named(name):
                if state_meant(state, states) is None:
                    states.append(state)
            return sorted(states) if len(column.values) < 2 <= len(states) else None
        amounts = amounts_in(self.table, name, self.table.require(name, "for its numbers"))
        amounts = amounts[~np.isnan(amounts)]
        bins = int(np.clip(len(amounts) // _CASES_A_BIN, 2, bins))
        if len(amounts):
            cuts = sorted({*cuts, *normal_cuts(amounts, bins)})
        return Numbers(cuts or amounts[:1].tolist())

    def _is_number(self, name: str) -> bool:
        column = self.all[name]
        if self._named(name):
            return False
        # A small pilot may have shown only a few of a measurement's values.
        is_measured = self._thresholds(name) or any(amount % 1 for amount in column.amounts)
        is_censored = column.ranges and column.amounts and self._is_of_numbers
        has_few_words = len(column.words) <= len(column.amounts) / 2
        return column.is_measurement or bool((is_measured or is_censored) and has_few_words)

    def _has_ranges(self, name: str) -> bool:
        return name in self.all and bool(self.all[name].ranges) and self._is_number(name)

    def _thresholds(self, name: str) -> list[float]:
        return sorted({cut.number for use in self._uses for cut in use.thresholds.get(name, [])})

    def reason(self, name: str, states: Any) -> str:
        if name in self.given:
            return "Its states were given."
        if isinstance(states, Numbers):
            return "It stays a number. These cut points serve only the guesses at its empty cells."
        if isinstance(states, Ordered):
            return "Its states are its column's values. Delete `ordered` if they have no order."
        return "Its states are its column's values."

    def warn_of_doubts(self, net: BeliefNet) -> None:
        for name, column in self.all.items():
            if name not in self.wanted and not net.study.count_column and column.may_hold_counts:
                warn(
                    f"Each row is read as one case. If {name!r} says how many cases a row stands "
                    "for, give it as the count column (count_column=, --count-column)."
                )
            if name not in self.wanted and not net.study.weight_column and may_name_weights(name):
                warn(
                    f"Every case counts equally. If {name!r} holds survey weights, give it as the "
                    "weight column (weight_column=, --weight-column)."
                )
