"""The cheapest two-phase design for a goal, at assumed rates. Its work does not grow with money.

Some variables are measured in all n cases, and their results make the strata. The others are then
measured with the stratum's inclusion probability pi. If psi is one case's influence on the answer,

    n Var(answer) = Var(psi) + E[ Var(psi | stratum) (1 / pi - 1) ]

With pi = 1 that is the textbook's formula. Neyman's pi is proportional to sd(psi | stratum),
so one multiplier is left to choose, and a grid finds it. A local search gives each variable its
phase. The second term does not lean on any arc being absent, so a fit that does may do better.

For a power, the variance is taken halfway to the nearest rates that show no effect, which is close
to the textbook's arcsine formula. Taken at the rates themselves, it would miss the power by 0.1 in
a lopsided cohort, and in opposite directions for a difference and for its ratio.

Shapes: O joint states, H strata, L multipliers, S draws, F entries, V variables, and Q questions.

References
----------
Robins, Rotnitzky and Zhao (1994), "Estimation of regression coefficients when some regressors are
not always observed", JASA 89.
McIsaac and Cook (2014), "Response-dependent two-phase sampling designs for biomarker studies",
Canadian Journal of Statistics 42.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from bdl_pymc.buying import neyman
from bdl_pymc.buying.goal import Goal
from bdl_pymc.buying.problem import Problem
from bdl_pymc.constants import LEAST_INCLUSION_PROBABILITY
from bdl_pymc.errors import BDLError, listing, warn
from bdl_pymc.network.beliefnet import BeliefNet
from bdl_pymc.propagation.layout import with_ancestors
from bdl_pymc.questions.arithmetic import on_its_scale
from bdl_pymc.questions.question import Question, estimands_of
from bdl_pymc.two_phase.rates import Rates

MOST_STATES = 20_000  # of the questions' variables and their ancestors
_MOST_STATES_WITH_SCREENS, _MOST_STRATA = 1_024, 32
# Each is the inclusion probability of the most varied stratum, before that is capped at 1.
_MULTIPLIERS = np.geomspace(LEAST_INCLUSION_PROBABILITY, 1_000, 800)
_WORK, _FEWEST_DRAWS, _BLOCKS = 2e9, 32, 8  # states times entries squared times draws
_TAIL = 0.99  # a weak prior allows rates so near zero that the mean width would be endless
_MOST_TILT = 4  # in the logarithm of a rate
_LEAST_SAVING = 0.01  # for which a more intricate design is worth having
_LEAST_SINGULAR_VALUE, _LEAST_REMAINDER = 1e-10, 1e-6

type Variables = frozenset[int]


@dataclass(frozen=True)
class Design:
    """What a sum of money buys. By default, nothing reaches the goal."""

    cost: float = math.inf
    mcse: float = math.nan
    cases: float = math.nan  # on which money is spent
    enrolled: float = math.nan  # the new ones among them
    tests: dict[str, int] = field(default_factory=dict)
    strata: list[dict[str, Any]] = field(default_factory=list)  # of a two-phase design
    rarest: float = math.inf  # the expected cases with the rarest result that matters


def named_by(net: BeliefNet, questions: Sequence[Question]) -> np.ndarray:
    """A mask (V,) of the questions' variables."""
    named = [name for estimand in estimands_of(questions) for name in estimand.columns]
    return np.isin(net.variables, named)


def needed_by(net: BeliefNet, questions: Sequence[Question]) -> np.ndarray:
    return with_ancestors(net.layout, named_by(net, questions))


def count_states(net: BeliefNet, variables: np.ndarray) -> int:
    return math.prod(net.layout.cards[variables].tolist())


class _Outcomes:
    """Every joint state of the variables that can matter, under each of some tables (S, F)."""

    def __init__(
        self, net: BeliefNet, modelled: np.ndarray, questions: Sequence[Question], draws: np.ndarray
    ) -> None:
        self.net, self.draws, self._modelled, layout = net, draws, modelled, net.layout
        states = map(range, np.where(modelled, layout.cards, 1))
        self.codes = np.array(list(itertools.product(*states)))
        self._entries = np.column_stack(
            [layout.entries(self.codes, variable) for variable in np.flatnonzero(modelled).tolist()]
        )
        # Each joint state's probability (S, O) is the product of the entries that it uses.
        self.probabilities = np.array([theta[self._entries].prod(axis=1) for theta in draws])
        self._questions = questions  # each on its scale
        self.answers = np.column_stack(
            [question.values(net, draws) for question in self._questions]
        )
        self._gradients = [
            theta * np.array([question.gradient(net, theta) for question in self._questions])
            for theta in draws
        ]
        # The parameters are the logarithms of the free entries, of which tied ones share one.
        is_used = net.free & modelled[layout.entry_variable]
        sources = np.unique(net.source_entries[is_used])
        has_source = net.source_entries[:, None] == sources
        self._parameters = (is_used[:, None] & has_source).astype(float)
        self._used = np.zeros((len(self.codes), layout.size))
        np.put_along_axis(self._used, self._entries, 1, axis=1)
        self.influences = cache(self._influences)

    def groups(self, variables: Variables) -> np.ndarray:
        """Which result (O,) of some variables each joint state shows."""
        columns = sorted(variables)
        if not columns:
            return np.zeros(len(self.codes), dtype=int)
        return np.ravel_multi_index(self.codes[:, columns].T, self.net.layout.cards[columns])

    def _influences(self, measured: Variables) -> tuple[np.ndarray, bool]:
        """Return psi (S, O, Q) if just these are measured, and whether they identify the answers.

        It is the least function of the results whose covariance with the scores is the gradient.
        """
        groups, found, is_identified = self.groups(measured), [], True
        for theta, probabilities, gradients in zip(
            self.draws, self.probabilities, self._gradients, strict=True
        ):
            roots = np.sqrt(np.maximum(np.bincount(groups, probabilities), 1e-300))[:, None]
            counts = _totals(groups, probabilities[:, None] * self._used)
            scores, slopes = self._slopes(counts, theta) / roots, self._slopes(gradients, theta).T
            solution = np.linalg.lstsq(scores.T, slopes, rcond=_LEAST_SINGULAR_VALUE)[0]
            remainders = np.linalg.norm(scores.T @ solution - slopes, axis=0)
            is_identified &= (remainders <= _LEAST_REMAINDER * np.linalg.norm(slopes, axis=0)).all()
            found.append((solution / roots)[groups])
        return np.array(found), bool(is_identified)

    def _slopes(self, by_log_entry: np.ndarray, theta: np.ndarray) -> np.ndarray:
        """Turn slopes in the log entries into slopes in the parameters. Each row keeps its sum."""
        return (by_log_entry - theta * self.net.layout.row_totals(by_log_entry)) @ self._parameters

    def halfway_to(self, null: float, measured: Variables) -> "_Outcomes":
        """Keep the same `answers`, but tilt each table in the way that is hardest to detect."""
        net, psi = self.net, self.influences(measured)[0][:, :, 0]
        pooled = self._used @ (net.source_entries[:, None] == net.source_entries)
        weighted = (self.probabilities * psi) @ pooled
        direction = weighted / np.maximum(self.probabilities @ pooled, 1e-300)
        half = (self.answers - null) / 2
        variance = (self.probabilities * psi**2).sum(axis=1, keepdims=True)
        direction *= -half / np.maximum(variance, 1e-300)

        def tilted(steps: np.ndarray) -> np.ndarray:
            factors = np.exp(np.clip(steps * direction, -_MOST_TILT, _MOST_TILT))
            return net.layout.normalize(self.draws * np.where(net.free, factors, 1))

        steps = np.zeros_like(half)  # a step of 1 would do, if the answer were linear
        for step in 2.0 ** np.arange(2, -10, -1):
            left = self._questions[0].values(net, tilted(steps + step))[:, None] - null
            steps += np.where(left * half > half**2, step, 0)
        moved = _Outcomes(net, self._modelled, self._questions, tilted(steps))
        moved.answers = self.answers
        return moved

    def variances(self, first: Variables, measured: Variables) -> tuple[np.ndarray, np.ndarray]:
        """Var(psi) (S, Q), and each stratum's share (H, S, Q) of the variance within strata."""
        influences = self.influences(measured)[0].transpose(1, 0, 2)
        probabilities, strata = self.probabilities.T[:, :, None], self.groups(first)
        shares, sums, squares = (_totals(strata, probabilities * influences**k) for k in range(3))
        return squares.sum(axis=0), np.maximum(squares - sums**2 / np.maximum(shares, 1e-300), 0)


def _totals(groups: np.ndarray, values: np.ndarray) -> np.ndarray:
    totals = np.zeros((groups.max() + 1, *values.shape[1:]))
    np.add.at(totals, groups, values)
    return totals


class _Phases(NamedTuple):
    first: Variables
    second: Variables


class Grant:
    """The designs for a problem whose cases, if it has any, hold only their cheap columns."""

    def __init__(self, problem: Problem, goal: Goal, rates: Rates, counts_rates: bool) -> None:
        """With `counts_rates`, the rates are draws of what is known already, and no mere guess."""
        self.problem, net = problem, problem.net
        self.questions = questions = goal.questions
        self.assumed = np.array([question.value(net, rates.centre) for question in questions])
        variances = [
            on_its_scale(question).values(net, rates.draws).var() for question in questions
        ]
        known = 1 / np.maximum(variances, 1e-100) if counts_rates else 0
        self._size = goal.sample_size(self.assumed, known)
        # A variance from S draws has the relative error sqrt(2 / S).
        self._shifted_size = goal.sample_size(
            self.assumed, known * (1 - (2 / len(rates.draws)) ** 0.5)
        )
        codes = problem.cases.codes
        is_seen = (codes >= 0).any(axis=0)
        self.cohort = int(np.where(is_seen, codes >= 0, True).all(axis=1).sum())
        self._prices = np.where(is_seen, 0, problem.costs)
        self._fee = problem.price(np.flatnonzero(is_seen), enrols=True)

        # Any other variable may serve as a screen, the cheapest first.
        modelled = needed_by(net, questions)
        for variable in np.argsort(self._prices, kind="stable"):
            more = with_ancestors(net.layout, modelled | (np.arange(len(modelled)) == variable))
            if count_states(net, more) <= _MOST_STATES_WITH_SCREENS:
                modelled = more
        self._seen = frozenset(np.flatnonzero(modelled & is_seen).tolist())
        self._offered = frozenset(np.flatnonzero(modelled & np.isfinite(self._prices)).tolist())
        self._modelled = frozenset(np.flatnonzero(modelled).tolist())
        work = count_states(net, modelled) * net.layout.size**2
        draws = rates.draws[:: math.ceil(len(rates.draws) / max(_WORK / work, _FEWEST_DRAWS))]
        scaled = [on_its_scale(question) for question in questions]
        self.centre = _Outcomes(net, modelled, scaled, rates.centre[None])
        # A design is chosen by the variances under the first, and judged by those under the second.
        self._typical, self._drawn = self.centre, _Outcomes(net, modelled, scaled, draws)
        if goal.kind == "power" and self.is_identified:
            self._typical = self.centre.halfway_to(goal.null, self._offered)
            self._drawn = self._drawn.halfway_to(goal.null, self._offered)
        if len(codes):
            self._check_sheet(is_seen)

    def _check_sheet(self, is_seen: np.ndarray) -> None:
        net, codes = self.problem.net, self.problem.cases.codes
        if self.cohort < len(codes) / 2:
            sparse = np.array(net.variables)[is_seen & (codes < 0).any(axis=0)]
            raise BDLError(
                f"Most of these cases lack {listing(sparse)}, and some have it. That is a pilot: "
                "fit it, and ask for the budget from its trace."
            )
        if self.cohort < len(codes):
            warn(f"{len(codes) - self.cohort:,} cases have gaps, so the design does not use them.")
        for variable in self._seen:
            assumed = np.bincount(self.centre.codes[:, variable], self.centre.probabilities[0])
            cells = codes[codes[:, variable] >= 0, variable]
            found = np.bincount(cells, minlength=len(assumed)) / len(cells)
            state, name = np.argmax(abs(found - assumed)), net.variables[variable]
            errors = np.sqrt(assumed * (1 - assumed) / len(cells))
            if abs(found - assumed)[state] > 4 * errors[state]:
                warn(
                    f"The rates imply {name}={net.states[name][state]} in {assumed[state]:.1%} of "
                    f"cases, but the table has {found[state]:.1%}. The design follows the rates."
                )

    @property
    def is_identified(self) -> bool:
        return self.centre.influences(self._offered)[1]

    def remedies(self) -> list[str]:
        """Variables of which each, if it were for sale, would identify the answers."""
        return [
            self.problem.net.variables[variable]
            for variable in sorted(self._modelled - self._offered)
            if self.centre.influences(self._offered | {variable})[1]
        ]

    def whole_cases(self, most_enrolled: float) -> Design:
        """Design a study that measures everything for sale, in every case."""
        phases = _Phases(self._offered, frozenset())
        unused = frozenset(np.flatnonzero(np.isfinite(self._prices)).tolist()) - self._offered
        return self._design(phases, self._drawn, most_enrolled, unused)

    def designs(self, most_enrolled: float) -> dict[str, Design]:
        whole = self.whole_cases(most_enrolled)
        best = min(whole, self._planned(most_enrolled), key=lambda design: design.cost)
        return {"planned": best, "whole_cases": whole}

    def _planned(self, most_enrolled: float) -> Design:
        @cache
        def cost(phases: _Phases) -> float:
            return self._design(phases, self._typical, most_enrolled).cost

        bought = self._offered - self._seen
        dearer = [
            frozenset(v for v in bought if self._prices[v] >= self._prices[cheapest])
            for cheapest in sorted(bought)
        ]
        starts = [_Phases(self._offered - second, second) for second in (frozenset[int](), *dearer)]
        with threadpool_limits(1):
            best = starts[0]
            while True:
                rival = min([*starts, *self._neighbours(best)], key=cost)
                is_cheaper = cost(rival) < (1 - _LEAST_SAVING) * cost(best)
                if not is_cheaper:
                    break
                best = rival
            return self._design(best, self._drawn, most_enrolled)

    def _neighbours(self, phases: _Phases) -> list[_Phases]:
        """List the designs with one variable left out, or moved to either phase."""
        found = []
        for variable in sorted(self._offered - self._seen):
            first, second = phases.first - {variable}, phases.second - {variable}
            found += [
                _Phases(first, second),
                _Phases(first | {variable}, second),
                _Phases(first, second | {variable}),
            ]
        return found

    def _design(
        self,
        phases: _Phases,
        outcomes: _Outcomes,
        most_enrolled: float,
        unused: Variables = frozenset(),
    ) -> Design:
        (first, second), measured = phases, phases.first | phases.second
        shares = np.bincount(self.centre.groups(first), self.centre.probabilities[0])
        is_too_fine = second and first != self._seen and len(shares) > _MOST_STRATA
        if is_too_fine or not self.centre.influences(measured)[1]:
            return Design()
        if second:
            inclusion = self._inclusion_probabilities(first, measured, shares)
        else:
            inclusion = np.ones((1, len(shares)))
        whole, within = outcomes.variances(first, measured)
        variances = neyman.variance(whole, within, inclusion)  # (L, S, Q)
        variances = np.minimum(variances, np.quantile(variances, _TAIL, axis=1, keepdims=True))
        cases = np.ceil(self._size(variances, outcomes.answers).max(axis=-1))
        if np.isinf(cases).all():
            return Design()
        enrolled = np.maximum(cases - self.cohort, 0)
        each = self._price(first | unused) + self._price(second) * (inclusion @ shares)
        fees = enrolled * np.where(enrolled > 0, self._fee, 0)
        costs = cases * each + fees
        costs[enrolled > most_enrolled] = np.inf
        best = np.lexsort((cases, costs))[0]
        if not np.isfinite(costs[best]):
            return Design()

        count, names = int(cases[best]), self.problem.net.variables
        tested = math.ceil(count * (inclusion[best] @ shares) - 1e-6)
        tests = dict.fromkeys(sorted(first | unused), count) | dict.fromkeys(sorted(second), tested)
        tests |= dict.fromkeys(self._seen, int(enrolled[best]))
        cost = count * self._price(first | unused) + tested * self._price(second) + fees[best]
        return Design(
            float(cost),
            float(cost * self._error(variances[best], outcomes.answers) / max(count, 1)),
            count,
            int(enrolled[best]),
            {names[variable]: number for variable, number in tests.items() if number},
            self._strata(first, count * shares, inclusion[best]) if second else [],
            self._rarest(measured, count * inclusion[best][self.centre.groups(first)]),
        )

    def _error(self, variances: np.ndarray, answers: np.ndarray) -> float:
        """The MCSE of the number of cases, from the draws (S, Q) and from what is known already."""
        if len(answers) == 1:
            return 0.0
        blocks = np.array_split(np.arange(len(answers)), _BLOCKS)
        sizes = [self._size(variances[block], answers[block]).max() for block in blocks]
        shift = self._size(variances, answers).max() - self._shifted_size(variances, answers).max()
        return math.hypot(np.std(sizes, ddof=1) / np.sqrt(_BLOCKS), shift)

    def _price(self, variables: Variables) -> float:
        return float(self._prices[list(variables)].sum())

    def _inclusion_probabilities(
        self, first: Variables, measured: Variables, shares: np.ndarray
    ) -> np.ndarray:
        """Return Neyman's allocations (L, H), up to the one that tests everyone.

        Each question counts by the number of cases that it needs.
        """
        whole, within = self._typical.variances(first, measured)
        weights = self._size(whole, self.centre.answers) / np.maximum(whole[0], 1e-300)
        deviations = np.sqrt(within[:, 0] @ weights / np.maximum(shares, 1e-300))
        wanted = np.outer(_MULTIPLIERS, deviations / (deviations.max() or 1))
        inclusion = neyman.allocation(wanted, LEAST_INCLUSION_PROBABILITY)
        inclusion += self.problem.explore * ((inclusion @ shares)[:, None] - inclusion)
        return np.vstack([inclusion, np.ones(len(shares))])

    def _strata(
        self, first: Variables, cases: np.ndarray, inclusion: np.ndarray
    ) -> list[dict[str, Any]]:
        net = self.problem.net
        names = [net.variables[variable] for variable in sorted(first)]
        results = itertools.product(*([f"{v}={state}" for state in net.states[v]] for v in names))
        return [
            {"stratum": ", ".join(result) or "all", "cases": n, "chance": pi, "tested": n * pi}
            for result, n, pi in zip(results, cases.tolist(), inclusion.tolist(), strict=True)
            if n > 0
        ]

    def _rarest(self, measured: Variables, tested: np.ndarray) -> float:
        """Count the cases expected with the rarest result of the questions' variables.

        `tested` (O,) is the number of cases times each joint state's inclusion probability.
        """
        named = np.flatnonzero(named_by(self.problem.net, self.questions))
        groups = self.centre.groups(measured.intersection(named.tolist()))
        counts = np.bincount(groups, tested * self.centre.probabilities[0])
        return float(counts[counts > 0].min(initial=math.inf))
