"""A slice of the gauntlet, and checks that its judge and its truths can be trusted."""

from itertools import count

import numpy as np
import pytest

import bdl_pymc as bdl
from tests.benchmarks.gauntlet import reference, verdicts
from tests.benchmarks.gauntlet.product import LateError
from tests.benchmarks.gauntlet.questions import MEAN, QUESTIONS
from tests.benchmarks.gauntlet.recipe import ROWS, Recipe
from tests.benchmarks.gauntlet.reference import Answer
from tests.benchmarks.gauntlet.study import Study
from tests.benchmarks.gauntlet.summary import Tally
from tests.benchmarks.gauntlet.world import World, independent_people

BY_NAME = {question.name: question for question in QUESTIONS}


def first_recipe(question):
    """The first that asks it and has no excuse to stop, whatever the product then makes of it."""
    for recipe in map(Recipe, count()):
        may_stop = recipe.is_thin or recipe.writing.may_stop
        # Gaps make a regression or an effect several times as slow, so the whole run has those.
        is_slow = recipe.gap_column and ("~" in question.text or question.adjust)
        if recipe.question is question and not (may_stop or is_slow):
            return recipe


@pytest.mark.slow
@pytest.mark.parametrize("name", BY_NAME)
def test_each_kind_of_question_is_answered_with_no_fault(name):
    findings = verdicts.judge(first_recipe(BY_NAME[name]).seed)
    assert name in [finding.rows[0] for finding in findings]
    assert [str(finding) for finding in findings if finding.verdict in verdicts.FAULTS] == []


def test_the_default_run_reaches_every_row():
    recipes = [Recipe(seed) for seed in range(200)]
    reached = {name for recipe in recipes for name in [recipe.question.name, *recipe.conditions]}
    assert sorted(reached) == sorted(ROWS)


@pytest.mark.parametrize(
    ("shift", "stretch", "verdict"),
    [
        (0, 1, "covers"),
        (1.5, 1, "misses"),
        (2.1, 1, "wrong"),
        (0, 4.1, "absurd"),
        (np.nan, 1, "wrong"),
    ],
)
def test_a_shifted_or_stretched_answer_is_called_so(shift, stretch, verdict):
    recipe = first_recipe(MEAN)
    weighted = reference.weighted(Study(recipe), MEAN)
    truth, half = weighted.value, weighted.upper - weighted.value
    value = truth + shift * half
    answer = Answer(value, value - stretch * half, value + stretch * half)
    assert verdicts.judge_answer(recipe, MEAN, answer, truth, weighted).verdict == verdict


@pytest.mark.parametrize(
    ("error", "verdict"),
    [
        (LateError(bdl.BDLError("'age' has gaps. Run `bdl init` again."), ["age"]), "deferred"),
        (LateError(bdl.BDLError("'stage' has gaps. Run `bdl init` again."), ["age"]), "refused"),
        (LateError(bdl.BDLError("'age' is not finite."), ["age"]), "refused"),
        (bdl.BDLError("'age' has gaps. Run `bdl init` again."), "refused"),
        (LateError(KeyError("age, init"), ["age"]), "crashed"),
    ],
)
def test_only_a_late_question_may_be_sent_back_and_only_with_a_reason(error, verdict):
    assert verdicts.judge_error(first_recipe(MEAN), MEAN, error).verdict == verdict


@pytest.mark.parametrize(
    ("others", "width", "passes"),
    [
        (["wrong"], 1, True),
        (["wrong", "crashed"], 1, False),
        (["misses"] * 20, 1, False),
        ([], 1.1, False),
        (["stopped"], 1, False),
    ],
)
def test_a_run_fails_on_faults_cover_width_or_stops(others, width, passes):
    findings = [verdicts.Finding("covers", "", [], width)] * 150
    findings += [verdicts.Finding(verdict, "", ["thin"]) for verdict in others]
    assert Tally(findings).passes == passes


def test_the_routes_to_the_truth_agree_with_statsmodels():
    import statsmodels.api as sm
    import statsmodels.formula.api as smf

    table = independent_people(World("binary"), np.random.default_rng(0), 3000)
    women, marked = table.query("male == 0"), table.query("marker == 1")
    rate = smf.poisson("visits ~ marker + age", table).fit(cov_type="HC0", disp=False)
    hazard = sm.PHReg(women["years"], women[["marker", "age"]], women["died"], ties="efron").fit()
    terms = women[["marker", "age"]]
    tied = sm.PHReg(women["visit"], terms, women["died"], ties="efron").fit()
    entry = table["entry"] + 1e-9  # statsmodels counts a case as at risk at its entry
    late = sm.PHReg(
        table["exit"], table[["marker", "age"]], table["onset"], entry, ties="efron"
    ).fit()
    curve = sm.SurvfuncRight(marked["years"], marked["died"])
    last = np.searchsorted(curve.surv_times, 5, "right") - 1
    expected = [
        ("rate", table, rate.params["marker"], rate.bse["marker"]),
        ("hazard in women", women, hazard.params[0], hazard.bse[0]),
        ("tied times", women.assign(marker=np.exp(women["marker"])), tied.params[0], tied.bse[0]),
        ("late entry", table, late.params[0], late.bse[0]),
        ("risk", marked, 1 - curve.surv_prob[last], curve.surv_prob_se[last]),
    ]
    for name, rows, value, error in expected:
        solution = BY_NAME[name].route(rows, np.full(len(rows), 1 / len(rows)))
        assert solution.value == pytest.approx(value, rel=1e-4)
        # Ours are robust errors, and statsmodels's for Cox are the model's.
        assert np.linalg.norm(solution.influence) / len(rows) == pytest.approx(error, rel=0.05)
