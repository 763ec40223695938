"""`net_for`: a net for a question that uses every column, with the reason for each choice.

What is costly is a variable. Each variable is a regression on the variables that are seen more
often, and on all the other columns as covariates. Nothing is selected, since any column may have
decided who was tested. If no column has a price, those that the question reads and that have gaps
are taken to be the costly ones.
"""

import math
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from bdl_pymc.data.cases import encode_table, open_cases, states_from_table, with_id_column
from bdl_pymc.data.cells import opposite, says_no_value, state_meant
from bdl_pymc.data.covariates import is_factor
from bdl_pymc.data.formats.sources import TableSource
from bdl_pymc.data.id_column import names_a_case
from bdl_pymc.data.labels import column_key, label, natural_order
from bdl_pymc.data.measurements import amounts_in
from bdl_pymc.data.scales import Ordered
from bdl_pymc.data.settling import doubts_about_codes, refuse_doubts, settled, value_counts
from bdl_pymc.data.study import Study
from bdl_pymc.data.table import OWN_ID_COLUMN, Table, may_name_weights
from bdl_pymc.errors import BDLError, listing, suggest, warn
from bdl_pymc.network.beliefnet import BeliefNet
from bdl_pymc.network.tables.pooled import Pooled
from bdl_pymc.network.tables.regression import Regression
from bdl_pymc.network.variable import DEFAULT_COST, checked_costs
from bdl_pymc.posterior.draws import Posterior
from bdl_pymc.questions.applicability import does_not_apply
from bdl_pymc.questions.binding import all_queries
from bdl_pymc.questions.outline import outline, use_of
from bdl_pymc.questions.question import estimands_of
from bdl_pymc.questions.times import refuse_unsound_times
from bdl_pymc.two_phase.question_first import cuts
from bdl_pymc.two_phase.question_first.columns import ColumnProfile, Unusable, describe_left_out
from bdl_pymc.two_phase.question_first.date_columns import date_orders, refuse_mixed_units
from bdl_pymc.two_phase.question_first.design_columns import design_stop
from bdl_pymc.two_phase.question_first.predictors import Predictors, choose_predictors
from bdl_pymc.two_phase.question_first.stops import Stop, ask
from bdl_pymc.two_phase.question_first.unmeasured import (
    is_asked_as_number,
    says_number,
    states_asked,
)
from bdl_pymc.validation import as_tuple

_MOST_JOINT_STATES = 200  # of a question's variables; past that, its small gaps stay in covariates
# A regression holds its whole table for each case, so among many variables not all can be parents.
_MOST_ENTRIES = 64
_CHANCE = 1e-3
_ON_REQUEST = "on request"


@dataclass(frozen=True)
class Proposal:
    net: BeliefNet
    reasons: dict[str, list[str]]  # by variable
    left_out: dict[str, str]  # by column, why
    notes: list[str]  # on how the table was read
    cautions: list[str]  # on the columns that are only partly used


def net_for(
    question: str | Sequence[str],
    cases: TableSource,
    adjust: Sequence[str] = (),
    states: Mapping[str, Any] | None = None,
    costs: Mapping[str, float] | None = None,
    *,
    leave_out: Sequence[str] = (),
    keep: Sequence[str] = (),
    **study: Any,
) -> BeliefNet:
    """Build a net for a question, from every column of a table.

    The columns that have a price become its variables; with no prices, those that are asked about
    and have gaps do. The rest are their covariates, but for ids and free text. A column that
    predicts who was tested is used, or else this stops and asks. The net's answers are corrected
    for who was tested, and impute any gaps in the covariates that they read.

    Parameters
    ----------
    question
        One question, or several.
    cases
        The raw table: a frame or a file.
    adjust
        The common causes for which do() must adjust.
    states
        States, `Ordered` or `Bins` for any column, which then is a variable too. "number" says
        that a column with few results or none is a number.
    costs
        The price of one cell, by column. Only these are sold. With no prices, each variable's is 1.
    leave_out
        Columns that must not be used.
    keep
        Columns that are to be used as covariates, whatever else they look like.
    **study
        Other settings for the net to carry, such as `id_column`, and `missing`, `spellings` and
        `literal` as in `read_cases`. `applies` gives the condition under which a column applies,
        as {"cigarettes": "smoker=yes"}. `dates` gives the order of day, month and year where a
        column does not show it, as {"seen": "dmy"}. `levels` orders a covariate's levels, and so
        sets a regression's reference, as {"smoking": ["never", "former"]}.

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
    settings = Study.of(study | {"question": question, "keep": keep})
    proposal = propose(cases, settings, adjust, states, costs, leave_out)
    for note in proposal.cautions:
        warn(note)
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
    study = study.but(left_out=[*study.left_out, *_names(leave_out, "`leave_out`")])
    columns = _Columns(
        source, study, _names(adjust, "`adjust`"), dict(states or {}), dict(costs or {})
    )
    columns.ask_about_the_cells()
    roles = columns.variables()
    per_cluster = columns.study.per_cluster or list(filter(columns.is_per_cluster, roles))
    predictors = columns.predictors(list(roles), per_cluster)
    ask([*columns.stops_by_heading(), *predictors.stops])
    covariates = predictors.by_variable
    never_read = {columns.ids, *columns.table.unnamed}
    left_out = {name: why for name, why in predictors.left_out.items() if name not in never_read}
    left_out |= dict.fromkeys(study.left_out, _ON_REQUEST)
    found = columns.states(list(roles))
    # A priced number that every case has stays a number, and a new case pays for it on enrolment.
    fees = [columns.costs.get(name, 0) for name in set().union(*covariates.values())]
    priors = {
        name: Regression(names) if names and len(found[name]) > 1 else Pooled()
        for name, names in covariates.items()
    }
    recut = columns.with_few_results(found)
    sizes = {name: len(states) for name, states in found.items()}
    sizes |= dict.fromkeys(recut, columns.most_bins(list(found)))
    net = BeliefNet(
        found,
        _parents(sizes, columns.asked),
        priors,
        {name: columns.price(name) for name in roles},
        study=columns.study.but(
            left_out=list(left_out),
            adjust=columns.adjust,
            corrected=True,
            per_cluster=per_cluster,
            recut=recut,
            levels=columns.level_orders(set().union(*covariates.values())),
            enrolment_cost=study.enrolment_cost + sum(filter(math.isfinite, fees)),
        ),
    )
    # A state that the table lacks, or a regression that is too large, is refused now.
    cases = encode_table(net, columns.table, net.study).cases
    does_not_apply(net, cases)
    unfitted = Posterior(net, cases, theta=np.empty((0, 0, net.layout.size)))
    for estimand in estimands_of(all_queries(unfitted.net, study.question)):
        if time := estimand.follow_up:
            refuse_mixed_units(time, {name: column.values for name, column in columns.all.items()})
        refuse_unsound_times(unfitted, estimand)
    columns.warn_of_doubts(net)
    reasons = {name: [role, columns.reason(name, found[name])] for name, role in roles.items()}
    unpriced = [name for name in roles if name not in columns.costs and math.isinf(net.costs[name])]
    cautions = [
        f"{name} has gaps and no price, so it is not for sale, and no new case is enrolled for a "
        "question that reads it. Give it a price if it can be bought."
        for name in unpriced
    ]
    return Proposal(net, reasons, left_out, columns.table.notes, predictors.notes + cautions)


def _names(given: Any, what: str) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else as_tuple(given, what)


def _with_left_out_ids(study: Study, table: Table) -> Study:
    """A plain id that is left out of the predictors still names the cases, unless it cannot."""
    plain_ids = list(filter(names_a_case, study.left_out))
    if study.id_column or not plain_ids:
        return study
    others = [name for name in table.names if name not in (*plain_ids, *table.repeated)]
    with suppress(BDLError):
        return with_id_column(study.but(left_out=[]), table, others).but(left_out=study.left_out)
    return study


def _parents(sizes: Mapping[str, int], asked: set[str]) -> dict[str, list[str]]:
    """Give each variable as many earlier ones as fit for parents, the question's first."""
    names, parents = list(sizes), {}
    for place, name in enumerate(names):
        chosen: list[str] = []
        entries = sizes[name]
        for other in sorted(names[:place], key=lambda other: other not in asked):
            if not chosen or entries * sizes[other] <= _MOST_ENTRIES:
                chosen.append(other)
                entries *= sizes[other]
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
        self._numbers = {name for name, states in given.items() if says_number(states)}
        has_named_ids = study.id_column is not None
        # The question cannot be parsed before the headings are known, but its words will do.
        texts = [*study.question, *study.applies.values()]
        words = [*re.findall(r"\w+", " ".join(texts)), *adjust, *given, *costs]
        not_ids = {column_key(label(word)): label(word) for word in words}.values()
        table, study, headings = open_cases(
            source, study, not_ids=not_ids, skips_repeated=True, missing=study.missing
        )
        study = _with_left_out_ids(study, table)
        # The clusters may predict too, and so may the ids and the weights if the user says so.
        kept = [name for name in (study.id_column, study.weight_column) if name in study.keep]
        also = [study.cluster_column, *kept]
        headings += [label(table.names[at]) for at in table.find(filter(None, also)).values()]
        names = list(dict.fromkeys([*headings, *given, *table.repeated]))
        self.outlines = [outline(text, names) for text in study.question]
        self._uses = [outline(text, names) for text in texts]
        self.asked = {name for use in self._uses for name in use.variables}
        prices = checked_costs(dict.fromkeys(names, DEFAULT_COST), costs)
        self.costs = {name: prices[name] for name in costs}
        self._check_adjusters(names)
        table.find([*self.wanted, *study.keep])  # a heading that is repeated cannot be used
        for name in [
            *study.applies,
            *study.keep,
            *study.dates,
            *study.levels,
            *study.literal.keys() - {"*"},
        ]:
            if name not in names:
                raise BDLError(f"There is no column {name!r}. {suggest(name, names)}")

        # A state that the question names is a state, whatever it looks like.
        self.study = study.but(
            literal={name: list(filter(says_no_value, self._named(name))) for name in self.asked}
        )
        self.for_sale = {name for name, price in self.costs.items() if math.isfinite(price)}
        declared = given.keys() - self._numbers
        self._in_use = [
            n for n in headings if n in self.asked | self.for_sale and n not in declared
        ]
        self.table = settled(table, self._in_use, self.study)
        self._check_left_out(headings)
        positions = self.table.find(name for name in headings if name not in study.left_out)
        numbers = [name for each in self.outlines for name in each.numbers]
        self.study = self.study.but(dates=date_orders(self.table, positions, self.study, numbers))
        self.all = {
            name: ColumnProfile.of(name, self.table, positions[name], self.study)
            for name in headings
            if name in positions
        }
        self.cluster = self._heading_of(study.cluster_column)
        self.ids = self._heading_of(study.id_column)
        self._are_ids_guessed = not has_named_ids and self.ids != OWN_ID_COLUMN

    def _heading_of(self, name: str | None) -> str | None:
        """Give the table's own spelling of a column that a setting names."""
        found = self.table.find([name]) if name else {}
        return label(self.table.names[found[name]]) if name in found else None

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
            doubts[column.name] = column.by_kind.doubts(named, behind, self._is_number(column.name))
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

    def _check_left_out(self, headings: list[str]) -> None:
        for name in self.study.left_out:
            if name not in self.table.names:
                raise BDLError(
                    f"There is no column {name!r} to leave out. {suggest(name, headings)}"
                )
            if name in self.wanted or name in self.study.keep:
                raise BDLError(
                    f"{name} cannot be left out, since the question or an option names it."
                )

    def stops_by_heading(self) -> list[Stop]:
        """Ask about weights and clusters that were not named."""
        ids = self.table.column(self.table.require(self.ids, "for the ids")) if self.ids else None
        found = []
        for name, column in self.all.items():
            if name in self.study.keep:
                continue
            if name not in self.wanted and (stop := design_stop(column, self.study, ids)):
                found.append(stop)
        return found

    def predictors(self, variables: list[str], per_cluster: Sequence[str]) -> Predictors:
        """Choose each variable's covariates, among the columns that are not left out."""
        columns = list(self.all.values())
        for position, name in enumerate(self.table.names):
            if name in self.study.left_out:
                continue
            if name in self.table.repeated:
                barred = Unusable.SHARES_HEADING
            elif label(name) == self.ids and self._are_ids_guessed:
                barred = Unusable.TAKEN_AS_ID
            elif name in self.table.unnamed and name not in (*self.all, *self._with_roles()):
                barred = Unusable.NO_HEADING
            else:
                continue
            column = ColumnProfile.of(label(name), self.table, position, self.study)
            # Labels that only count the rows say no more than a table without them would, and a
            # pilot is often the first rows. Numbers under some other heading may be a rank.
            is_label = name in self.table.unnamed or names_a_case(name) or bool(column.words)
            if barred is Unusable.SHARES_HEADING or not (is_label and column.follows_the_rows):
                columns.append(column._replace(barred=barred))
        return choose_predictors(
            columns, variables, self.wanted, self.study.keep, self.cluster, per_cluster
        )

    def _with_roles(self) -> list[str | None]:
        """List the columns that hold the ids, the counts, the weights or the probabilities."""
        study = self.study
        names = [study.id_column, study.count_column, study.weight_column]
        return [self._heading_of(name) for name in (*names, *study.probability_column.values())]

    def level_orders(self, covariates: set[str]) -> dict[str, tuple[str, ...]]:
        """Keep each order that plain text would lose, since results may be recorded into that."""
        orders = {}
        for name, column in self.all.items():
            if name in covariates and is_factor(column.as_covariate):
                levels = list(column.as_covariate.cat.categories)
                for level in self.study.levels.get(name, ()):
                    if level not in levels:
                        raise BDLError(f"{name} has no level {level!r}. {suggest(level, levels)}")
                if levels != sorted(levels, key=natural_order):
                    orders[name] = tuple(levels)
            elif name in self.study.levels:
                raise BDLError(
                    f"`levels` orders a covariate's words, and {name} is no such column. For a "
                    "variable, give its `states`."
                )
        return orders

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
            is_adjuster = name in self.adjust and name not in self.study.applies
            if name in self.for_sale and (share or not is_number):
                roles[name] = "It has a price."
            elif name in self.asked and share and not self._is_cheap(name):
                roles[name] = "It is asked about, and has gaps."
            elif name in self.asked and self._has_ranges(name):
                roles[name] = "It is asked about, and some of its results are ranges."
            elif is_adjuster and share and not self._is_cheap(name):
                roles[name] = "It is adjusted for, and has gaps."
            elif name in self.given:
                roles[name] = "It was declared."
        joint_states = 1
        for name in sorted(
            {*self.asked, *self.adjust} & set(roles),
            key=lambda name: (name not in self.costs, -gaps[name], name),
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

    def _is_cheap(self, name: str) -> bool:
        """Say whether an unpriced column was there before the priced ones, and so is a covariate.

        One that is seen less often than a priced one may have followed its result.
        """
        if name in self.study.dates:  # which only a covariate can hold
            return True
        if not self.for_sale or name not in self.all:
            return False
        column = self.all[name]
        priced = [self.all[other] for other in self.for_sale if other in self.all]
        return all(column.gaps < other.gaps for other in priced if other.gaps) and column.seen > 0

    def price(self, variable: str) -> float:
        has_gaps = variable not in self.all or self.all[variable].gaps
        return self.costs.get(variable, math.inf if self.for_sale and has_gaps else DEFAULT_COST)

    def _state_count(self, name: str) -> int:
        """Guess how many states a variable will have."""
        if name not in self.all:
            return 2
        if self.all[name].is_measurement:
            return cuts.FEW_BINS
        return max(len(self.all[name].values), 1)

    def most_bins(self, variables: list[str]) -> int:
        numbers = [name for name in variables if self._stays_a_number(name)]
        return cuts.bins_for(len(numbers))

    def _stays_a_number(self, name: str) -> bool:
        if name in self.given:
            return name in self._numbers
        return self._is_number(name)

    def with_few_results(self, states: Mapping[str, Any]) -> list[str]:
        """List the numbers that have too few results yet to fill all their bins."""
        enough = cuts.CASES_A_BIN * self.most_bins(list(states))
        return [
            name
            for name in states
            if self._stays_a_number(name) and (name not in self.all or self.all[name].seen < enough)
        ]

    def states(self, names: list[str]) -> dict[str, Any]:
        bins = self.most_bins(names)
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
        if self._stays_a_number(name):
            amounts = np.empty(0)
            if name in self.all:
                amounts = amounts_in(self.table, name, self.table.require(name, "for its numbers"))
            return cuts.cut(amounts, bins, self._thresholds(name))
        if name in self.given:
            return self.given[name]
        column = self.all[name]
        if not column.values:
            is_declared = self.table.declares_levels(self.table.require(name, "for its states"))
            if is_declared and len(column.as_covariate.cat.categories) > 1:
                return None
            return states_asked(name, self._uses)
        states = list(column.values)
        for state in self._named(name):  # a rare state may not have been seen yet
            if state_meant(state, states) is None:
                states.append(state)
        return sorted(states) if len(column.values) < 2 <= len(states) else None

    def _is_number(self, name: str) -> bool:
        column = self.all[name]
        if name in self._numbers:
            return True
        if not column.values:
            return is_asked_as_number(name, self._uses)
        return column.by_kind.is_number(use_of(name, self._uses))

    def _has_ranges(self, name: str) -> bool:
        return name in self.all and bool(self.all[name].ranges) and self._is_number(name)

    def _thresholds(self, name: str) -> list[float]:
        return cuts.thresholds(name, self._uses)

    def reason(self, name: str, states: Any) -> str:
        if self._stays_a_number(name):
            return "It stays a number. These cut points serve only the guesses at its empty cells."
        if name in self.given:
            return "Its states were given."
        if not self.all[name].values:
            return "It has no result yet. Add any state that is lacking here."
        if isinstance(states, Ordered):
            return "Its states are its column's values. Delete `ordered` if they have no order."
        return "Its states are its column's values."

    def warn_of_doubts(self, net: BeliefNet) -> None:
        for name, column in self.all.items():
            if name in self.wanted or name in self.study.keep:
                continue
            if not net.study.count_column and column.may_hold_counts:
                warn(
                    f"Each row is read as one case. If {name!r} says how many cases a row stands "
                    "for, give it as the count column (count_column=, --count-column)."
                )
            if not net.study.weight_column and may_name_weights(name):
                warn(
                    f"Every case counts equally. If {name!r} holds survey weights, give it as the "
                    "weight column (weight_column=, --weight-column)."
                )
