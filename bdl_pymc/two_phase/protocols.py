"""Protocols for answers that come from the cases: the classical two-phase design.

A new case is enrolled, and its covariates and cheap variables are seen, for c1 in all. They put it
in one of a few strata, where the costly variables are measured, for c2, with the probability

    q = min(k s, 1)

for the stratum's deviation s, as in `aims.py`. With no cases so far, the best k is
sqrt(c1 / (c2 var E[influence | what is seen])). Here it is found by a search, since the study's
cases count too: with g new cases for each of them, those like case i have had the probability
(p_i + g q_i) / (1 + g), and the variance is as in `buying/neyman.py`.

Shapes: N cases so far, which stand for the new ones, and A aims.

References
----------
Cochran (1977). Sampling Techniques, third edition, section 12.3.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bdl_pymc.buying import neyman
from bdl_pymc.buying.groups import (
    KnownColumn,
    StratumOfRules,
    deviations,
    known_columns,
    stratifications,
)
from bdl_pymc.buying.problem import Problem
from bdl_pymc.buying.protocol import PredictedWidth, Protocol, relative_efficiency
from bdl_pymc.buying.rules import Branch, Rule, Step, rounded
from bdl_pymc.constants import LEAST_INCLUSION_PROBABILITY, SMALL_PILOT
from bdl_pymc.data.scales import Bins
from bdl_pymc.errors import BDLError, listing
from bdl_pymc.network.beliefnet import BeliefNet
from bdl_pymc.propagation.layout import MISSING
from bdl_pymc.questions.question import causal_caveats
from bdl_pymc.two_phase.aims import Aims, aim_of
from bdl_pymc.two_phase.aipw import AIPW
from bdl_pymc.two_phase.bundles import VariableBundle
from bdl_pymc.two_phase.estimator import Imputation

_LEVELS = 60  # of k, in the search
_TIERS = 4  # of prices, up to which everything may be measured in every case
_WELL_KNOWN = 0.8  # a variable can lead to a stratum only if this share of the cases has it
_GAP = 0.01


class _Choice(NamedTuple):
    values: np.ndarray  # the loss, and then each question's width
    inclusion: np.ndarray  # (N,) q
    cost: float  # of one case, on average

    @property
    def loss(self) -> float:
        return self.values[0]


class _Option(NamedTuple):
    phases: "_TwoPhases"
    strata: list[StratumOfRules]
    choice: _Choice


def two_phase_protocol(
    estimator: AIPW | Imputation, aims: Aims, budget: float, cap: float, max_gap: float | None
) -> Protocol:
    """The fewest strata within the gap, or else within a hundredth of the best strata found."""
    problem = aims.problem
    net, questions = problem.net, problem.loss.queries
    if not (needed := aims.measured_in_new_cases):
        unsold = np.array(net.variables)[np.isinf(problem.costs)]
        raise BDLError(
            f"A new case is of no use for this aim unless {listing(unsold)} can be measured in it. "
            "Give that a price in `costs`, which may be 0."
        )
    options, bound = [], np.inf
    for first, second in _divisions(problem, needed):
        phases = _TwoPhases(estimator, aims, first, second, budget, cap)
        bound = min(bound, phases.best(phases.deviations).loss)
        variances = phases.deviations**2
        for strata in stratifications(phases.columns, variances):
            options.append(_Option(phases, strata, phases.best(deviations(strata, variances))))
    least = min(option.choice.loss for option in options)
    limit = max(bound * (1 + (max_gap or _GAP)), least * (1 + _GAP))
    good_enough = [option for option in options if option.choice.loss <= limit]
    phases, strata, choice = min(good_enough, key=lambda option: len(option.strata))

    in_rules = {name for stratum in strata for name in stratum.states}
    used = [column for column in phases.columns if column.name in in_rules]
    rules_net, first_rule = _rules(phases, strata, choice.inclusion, used)
    typical = {}
    for column in used:
        if column.name in net.covariates:
            states, positions = _merged(column, strata)
            typical[column.name] = states[positions[column.typical]]
    now, after = aims.after(phases.start, phases.start), choice.values
    loss, *widths = np.column_stack([now, after, after * aims.relative_errors]).tolist()
    return Protocol(
        net=rules_net,
        first=first_rule,
        budget=budget,
        cost_per_case=choice.cost,
        loss=problem.loss.kind,
        expected_kl=loss[0],
        predicted_kl=loss[1],
        mcse=loss[2],
        widths=dict(zip(map(str, questions), map(PredictedWidth._make, widths), strict=True)),
        lead=relative_efficiency(choice.loss, phases.loss_of_whole_cases),
        gap=max(float(choice.loss / bound) - 1, 0) if bound > 0 else 0.0,
        covers="the two-phase designs that give each case a chance of its own",
        notes=(*phases.notes(cap), *aims.new_case_caveats, *causal_caveats(questions)),
        covariates=typical if net.covariates else None,
    )


def _divisions(problem: Problem, needed: list[int]) -> list[tuple[list[int], list[int]]]:
    """Ways to divide the variables: those for every case, and those that are sampled."""
    is_known = (problem.cases.codes != MISSING).mean(axis=0) >= _WELL_KNOWN
    on_sale = problem.variables.tolist()
    free = tuple(variable for variable in on_sale if not problem.costs[variable])
    first_phases = [free]
    for tier in problem.price_tiers(on_sale, _TIERS):
        first_phases.append(tuple(each for each in tier if is_known[each] or each in free))
    divisions = []
    for first in dict.fromkeys(first_phases):
        if second := [variable for variable in needed if variable not in first]:
            divisions.append((list(first), second))
    return divisions or [([], needed)]


class _TwoPhases:
    """The forecast when the variables `first` are measured in all, and `second` in some."""

    def __init__(
        self,
        estimator: AIPW | Imputation,
        aims: Aims,
        first: list[int],
        second: list[int],
        budget: float,
        cap: float,
    ) -> None:
        self.aims, self.first, self.second = aims, first, second
        self._budget, self._cap = budget, cap or np.inf
        self._first_price = aims.problem.price(first, enrols=True)
        self._second_price = aims.problem.price(second)
        posterior = estimator.posterior
        net, codes = posterior.net, posterior.cases.codes.copy()
        seen = {*net.covariates, *(net.variables[variable] for variable in first)}
        self.columns = [column for column in known_columns(posterior) if column.name in seen]

        # An estimate tells what other results would do to it only for variables that have a gap.
        each = aims.each
        if (codes[:, second] != MISSING).all(axis=0).any():
            codes[0, second] = MISSING
            with_gap = replace(posterior, cases=replace(posterior.cases, codes=codes))
            estimator = type(estimator)(with_gap, propensities={})
            each = [aim_of(estimator, subject) for subject in aims.subjects]
        bought = {net.variables[variable] for variable in second}
        self._bundle = VariableBundle(estimator, bought.union(*aims.bundles), bought, first)
        by_aim = [aim.variances([self._bundle]) for aim in each]
        self._complete = np.array([variances.complete for variances in by_aim]) / len(codes) ** 2
        self._within = np.array([variances.bought[0] for variances in by_aim]) / len(codes) ** 2
        self.start = self._variances(0, 0)
        self.deviations = aims.deviations(self.start, self._within)

    def best(self, deviations: np.ndarray) -> _Choice:
        """With probabilities in whole percents, in proportion to some deviations (N,)."""
        merits = deviations / deviations.max() if deviations.any() else np.ones(len(deviations))
        choices = []
        for level in np.geomspace(LEAST_INCLUSION_PROBABILITY, 1 / merits.min(), _LEVELS):
            inclusion = neyman.allocation(level * merits, LEAST_INCLUSION_PROBABILITY).round(2)
            cost = float(self._first_price + self._second_price * inclusion.mean())
            if not cost:
                raise BDLError(
                    "All that this aim needs is free, so no budget limits the study. Give an "
                    "`enrolment_cost`."
                )
            choices.append(_Choice(self._after(self._budget / cost, inclusion), inclusion, cost))
        allowed = [choice for choice in choices if self._budget / choice.cost <= self._cap]
        return min(allowed or choices[-1:], key=lambda choice: choice.loss)

    def loss_of_whole_cases(self, multiple: float) -> float:
        """For a multiple of the budget."""
        return self._after(multiple * self._budget / self.aims.problem.case_cost, 1)[0]

    def notes(self, cap: float) -> Iterator[str]:
        if not self._first_price and cap in (0, np.inf):
            yield (
                "Enrolling is free here, so very many cases are screened. If it is not, give its "
                "price (enrolment_cost, --enrolment-cost)."
            )
        if self._bundle.tested < SMALL_PILOT:
            yield (
                f"Fewer than {SMALL_PILOT} cases are tested so far, so the forecast is rough. Fit "
                "and design again after about an eighth of the budget."
            )

    def _after(self, enrolled: float, inclusion: np.ndarray | float) -> np.ndarray:
        return self.aims.after(self.start, self._variances(enrolled, inclusion))

    def _variances(self, enrolled: float, inclusion: np.ndarray | float) -> np.ndarray:
        so_far = self._bundle.propensities
        growth = enrolled / len(so_far)
        return neyman.variance(self._complete, self._within.T, so_far, growth, inclusion)


def _merged(
    column: KnownColumn, strata: list[StratumOfRules]
) -> tuple[tuple[str, ...], np.ndarray]:
    """A column's states with only the cut points in use, and the new position of each old state."""
    if not isinstance(column.states, Bins):
        return column.states, np.arange(len(column.states))
    masks = [stratum.states[column.name] for stratum in strata if column.name in stratum.states]
    is_used = np.diff(masks).any(axis=0)
    return Bins(np.array(column.states.cuts)[is_used]), np.append(0, is_used.cumsum())


def _rules(
    phases: _TwoPhases, strata: list[StratumOfRules], inclusion: np.ndarray, used: list[KnownColumn]
) -> tuple[BeliefNet, Rule]:
    """The protocol's own net, in which the covariates in use are free variables, and its rules."""
    problem, study = phases.aims.problem, phases.aims.problem.net
    merged_states, new_positions = {}, {}
    for column in used:
        merged_states[column.name], new_positions[column.name] = _merged(column, strata)
    states = merged_states | dict(study.states)
    names = list(states)

    # The tables serve only to count the cases in each stratum, so the other variables' are flat.
    counts = np.full([len(states[name]) for name in merged_states], 1e-9)
    if used:
        cells = [new_positions[column.name][column.without_gaps().positions] for column in used]
        np.add.at(counts, tuple(cells), 1)
    tables = {name: np.full(len(levels), 1 / len(levels)) for name, levels in states.items()}
    for name in reversed(merged_states):
        tables[name] = counts / counts.sum(axis=-1, keepdims=True)
        counts = counts.sum(axis=-1)
    parents = {name: names[:place] for place, name in enumerate(merged_states)}
    costs = dict.fromkeys(names, 0.0) | dict(zip(study.variables, problem.costs, strict=True))
    net = BeliefNet(states, parents, 1, costs, tables)

    first = [names.index(study.variables[variable]) for variable in phases.first]
    second = tuple(names.index(study.variables[variable]) for variable in phases.second)
    branches = []
    for stratum in strata:
        probability = float(inclusion[stratum.members][0])
        steps = [Step(probability, second), Step(1 - probability, ())]
        condition = tuple(
            (names.index(name), tuple(np.unique(new_positions[name][mask]).tolist()))
            for name, mask in stratum.states.items()
        )
        branches.append(Branch(condition, rounded([step for step in steps if step.chance])))
    seen = tuple(sorted({*range(len(used)), *first}))
    if not seen:
        return net, branches[0].rule
    return net, (Step(1.0, seen, tuple(branches)),)
