"""The tests that a logistic or Cox study needs for a power, from a ratio that the user states.

This file checks what was stated, and words the result. `two_phase/regression_power.py` gives the
variances. Shapes: N cases, of which M take part.
"""

import bisect
import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bdl_pymc.buying.goal import Goal, power_at
from bdl_pymc.buying.problem import Problem
from bdl_pymc.display import with_caveats
from bdl_pymc.errors import BDLError, listing
from bdl_pymc.posterior.draws import Posterior
from bdl_pymc.questions.arithmetic import on_its_scale
from bdl_pymc.questions.regressions import Coefficient, Predictor
from bdl_pymc.study.budgets.designs import about, for_each_policy, roughness, table_of
from bdl_pymc.two_phase.grant import Design
from bdl_pymc.two_phase.regression_power import Exposure, RegressionPower
from bdl_pymc.two_phase.unmeasured import unmeasured_behind
from bdl_pymc.validation import checked_price

HOW_TO_STATE = (
    "To size a logistic or Cox study for a power, give the cohort (cases=, --cases), the ratio to "
    "detect (ratio=, --ratio), and the exposure's share (share=, --rate) or standard deviation "
    "(spread=, --spread)."
)
_LARGEST_EFFECT = 20  # as a ratio between the two states, or for one standard deviation


class StatedRatio(NamedTuple):
    """As `budget_needed` describes them, and not checked yet."""

    ratio: Any
    share: Any
    spread: Any


def from_ratio(
    posterior: Posterior, problem: Problem, goal: Goal, stated: StatedRatio
) -> pd.DataFrame:
    coefficient = _coefficient(goal)
    predictor = _unmeasured_predictor(posterior, coefficient)
    name = predictor.measure.variables[0]
    exposure, log_ratio = _assumptions(posterior, predictor, stated)
    usable = _usable(posterior, problem, coefficient, name)
    study = RegressionPower(posterior, coefficient, predictor, exposure, log_ratio, usable)
    price = float(problem.costs[posterior.net.index(name)])

    def power(inclusion: np.ndarray) -> float:
        return float(power_at(log_ratio / math.sqrt(study.variance(inclusion))))

    def design(inclusion_for: Callable[[int], np.ndarray]) -> Design:
        counts = range(1, study.size + 1)
        place = bisect.bisect_left(counts, goal.level, key=lambda n: power(inclusion_for(n)))
        if place == len(counts):
            return Design()
        tests = counts[place]
        inclusion = inclusion_for(tests)
        strata = _strata(coefficient, study.has_event, inclusion)
        return Design(tests * price, 0.0, tests, 0, {name: tests}, strata, study.rarest(inclusion))

    planned = design(partial(study.planned, explore=problem.explore))
    random = design(study.at_random)
    result = table_of({"cohort": for_each_policy({"planned": planned, "whole_cases": random})})
    everyone = study.at_random(study.size)
    cohort = f"{study.size:,} cases ({study.has_event.sum():,} have the event)"
    if np.isfinite(planned.cost):
        verdict = (
            f"A plan reaches {goal} for {about(planned.cost)}. It measures {name} in "
            f"{planned.cases:,} of the {cohort}. Testing at random needs {random.cases:,}, for "
            f"{about(random.cost)}."
        )
    else:
        one_case = np.array([[study.size * study.variance(everyone)]])
        needed = goal.cases_for_power(one_case, np.array([[log_ratio]])).item()
        verdict = (
            f"This cohort is too small for {goal}. Measuring {name} in all {cohort}, for "
            f"{about(study.size * price)}, gives a power of {power(everyone):.2f}. The goal needs "
            f"{about(needed)} such cases, all of them tested."
        )
    result.attrs |= {"method": "ratio", "cohort_best": power(everyone), "verdict": verdict}
    result.attrs |= {"floor": 0.0, "floor_mcse": 0.0, "remedies": []}

    caveats = [_assumptions_in_words(coefficient, stated)]
    if len(coefficient.regression.terms) > 1:
        caveats.append(
            f"It also assumes that the other terms do not predict {name}. If they explain a share "
            "R2 of its variance, the study needs about 1 / (1 - R2) times as many tests, or more."
        )
    if not usable.all():
        caveats.append(
            f"{(~usable).sum():,} cases have gaps or cannot be tested, and are left out."
        )
    return with_caveats(result, caveats + roughness({"planned": planned, "random": random}))


def _coefficient(goal: Goal) -> Coefficient:
    if goal.kind != "power":
        raise BDLError("A stated ratio goes with a goal for the power (power=, --goal-power).")
    question = on_its_scale(goal.questions[0])
    if isinstance(question, Coefficient) and question.regression.family in ("logistic", "cox"):
        return question
    raise BDLError(
        "A stated ratio is for one term of a logistic or Cox regression, such as "
        f'"cox(years, died=yes ~ marker + age)[marker]", and {goal.questions[0]} is none. For a '
        "question made of P() and odds(), state rates. For any other, fit a pilot."
    )


def _unmeasured_predictor(posterior: Posterior, coefficient: Coefficient) -> Predictor:
    """The asked term, which must be all that the regression reads of an unmeasured variable."""
    cases, formula = posterior.cases, coefficient.regression
    if not len(cases.ids):
        raise BDLError(f"The cohort's outcomes are needed too. {HOW_TO_STATE}")
    if any(part is not None for part in (cases.weights, cases.clusters, cases.strata)):
        raise BDLError("A stated ratio cannot allow for weights, clusters or strata. Fit a pilot.")
    if (lack := unmeasured_behind(posterior, [coefficient])) is None:
        raise BDLError(
            "A stated ratio is for an exposure that is not measured yet, but all that "
            f"{coefficient} reads has results. Fit those, and ask the trace with no ratio."
        )
    if len(lack.variables) > 1:
        raise BDLError(
            f"A stated ratio is for one empty column, not for {listing(lack.variables)}."
        )
    (name,) = lack.variables
    terms = [term for term in formula.terms if any(name in each.measure.variables for each in term)]
    elsewhere = [formula.outcome, formula.time, *formula.offsets, *coefficient.given]
    is_read_elsewhere = any(part and name in part.variables for part in elsewhere)
    is_read_elsewhere |= name in formula.strata
    if is_read_elsewhere or len(terms) != 1 or len(terms[0]) > 1 or terms[0][0].is_spline:
        raise BDLError(
            f"With a stated ratio, {name} must be one plain term of the regression. It cannot be "
            "in an interaction, a spline, the outcome or a condition. For those, fit a pilot."
        )
    (predictor,) = terms[0]
    if predictor.measure.variables != (name,):
        raise BDLError(f"With a stated ratio, the term of {name} can hold no other column.")
    if coefficient.term not in predictor.labels(in_full=False):
        raise BDLError(f"A stated ratio is for the term of {name}, not for {coefficient.term}.")
    return predictor


def _assumptions(
    posterior: Posterior, predictor: Predictor, stated: StatedRatio
) -> tuple[Exposure, float]:
    """The exposure's distribution, and the log ratio for one unit of its values."""
    net, name = posterior.net, predictor.measure.variables[0]
    if stated.ratio is None:
        raise BDLError(f"The ratio is missing. {HOW_TO_STATE}")
    ratio = checked_price("The ratio", stated.ratio, finite=True)
    if ratio in (0, 1):
        raise BDLError(f"The ratio is {ratio:g}. State the least that would matter, such as 1.5.")
    if net.is_number(name):
        if stated.spread is None or stated.share is not None:
            raise BDLError(
                f"{name} is a number, so give the standard deviation of {predictor.text} (spread=, "
                "--spread), and no share. For a ratio per standard deviation, that is 1."
            )
        unit = checked_price("The spread", stated.spread, finite=True)
        if unit == 0:
            raise BDLError("The spread must be above 0.")
        exposure = Exposure.normal(unit)
    else:
        exposure, unit = _binary(posterior, predictor, stated), 1.0
    if abs(math.log(ratio)) * unit > math.log(_LARGEST_EFFECT):
        raise BDLError(
            f"That effect is beyond a ratio of {_LARGEST_EFFECT} between two states or for one "
            "standard deviation, where large-sample formulas fail. Check the ratio and its unit."
        )
    return exposure, math.log(ratio)


def _binary(posterior: Posterior, predictor: Predictor, stated: StatedRatio) -> Exposure:
    name = predictor.measure.variables[0]
    states = posterior.net.states[name]
    if len(states) != 2:
        raise BDLError(
            f"A stated ratio is for a number or for two states, and {name} has {len(states)}."
        )
    if stated.share is None or stated.spread is not None:
        raise BDLError(
            f"{name} has two states, so give the share with {name}={states[1]} (share=0.2, --rate "
            f'"P({name}={states[1]})=0.2"), and no spread.'
        )
    share = checked_price("The share", stated.share, finite=True)
    if not 0 < share < 1:
        raise BDLError(f"The share must lie between 0 and 1, but is {share:g}.")
    # States that spell numbers enter the regression as those numbers.
    if not predictor.levels:
        step = np.diff(posterior.numbers_of_states(name)).item()
        if abs(step) != 1 or not predictor.measure.column:
            raise BDLError(f"Write factor({name}), so that the ratio compares its two states.")
        if step < 0:
            share = 1 - share
    return Exposure.binary(share)


def _usable(
    posterior: Posterior, problem: Problem, coefficient: Coefficient, name: str
) -> np.ndarray:
    """A mask (N,) of the cases that lack nothing but the exposure, and that can have it."""
    place = posterior.net.index(name)
    if np.isinf(problem.costs[place]):
        raise BDLError(f"{name} is not for sale. Give it a price (costs=, --cost {name}=PRICE).")
    usable = problem.for_sale[:, place] | (posterior.positions(name) >= 0)
    for column in set(coefficient.columns) - {name}:
        usable &= posterior.positions(column) >= 0
    return usable


def _strata(
    coefficient: Coefficient, has_event: np.ndarray, inclusion: np.ndarray
) -> list[dict[str, Any]]:
    """The cases with and without the event. Within each, the probabilities differ too."""
    outcome = coefficient.regression.outcome
    return [
        {
            "stratum": words,
            "cases": int(members.sum()),
            "chance": float(inclusion[members].mean()),
            "tested": float(inclusion[members].sum()),
        }
        for words, members in ((str(outcome), has_event), ("the others", ~has_event))
        if members.any()
    ]


def _assumptions_in_words(coefficient: Coefficient, stated: StatedRatio) -> str:
    ratio = f"This assumes that the {coefficient.ratio_name} is {stated.ratio:g}"
    if stated.spread is not None:
        return (
            f"{ratio} for each unit of {coefficient.term}, which is normal with a standard "
            f"deviation of {stated.spread:g}."
        )
    return f"{ratio} for {coefficient.term}, at a share of {100 * stated.share:.3g}%."
